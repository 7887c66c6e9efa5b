"""Search on a Dask cluster: each worker searches its own span of the training rows."""

import logging
import math
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from subprocess import DEVNULL, Popen
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from knncli import __version__
from knncli.errors import KnnError, MissingExtraError, ResourceError
from knncli.files import signals_held
from knncli.search.index import Shards, even_spans
from knncli.search.searcher import (
    Neighbours,
    Progress,
    Rows,
    SearchOptions,
    Ties,
    Votes,
    joined,
    merged,
    no_ties,
)
from knncli.search.space import Space

try:
    import dask.sizeof
    import distributed
except ImportError as error:
    raise MissingExtraError("--scheduler", "dask") from error

CONNECT_SECONDS = 3
WORKER_WAIT_SECONDS = 30
SETTINGS = {
    "distributed.admin.large-graph-warning-threshold": "1TB",
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.worker.profile.enabled": False,
}


@contextmanager
def connect(address: str, cores: int) -> Iterator[Any]:
    """Yield a client of the scheduler at `address`. "local" starts one, with a worker a core."""
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    is_local = address == "local"
    with dask.config.set(SETTINGS), ExitStack() as stack:
        try:
            # An interrupted start would leave things that nothing knows how to close.
            with signals_held() if is_local else nullcontext():
                target = stack.enter_context(_local_cluster(cores)) if is_local else address
                client = distributed.Client(target, timeout=CONNECT_SECONDS, set_as_default=False)
                stack.enter_context(client)
        except (OSError, ValueError, RuntimeError) as error:
            raise ResourceError(
                f"Cannot reach the Dask scheduler at {address!r}: {error}. "
                "Start one with `dask scheduler`, or use --scheduler local."
            ) from error
        with _cluster_errors():
            client.wait_for_workers(cores if is_local else 1, timeout=WORKER_WAIT_SECONDS)
        yield client


@contextmanager
def _local_cluster(cores: int) -> Iterator[Any]:
    """Start a scheduler and workers on loopback, and leave neither them nor their folders behind.

    The workers are plain child processes. Those that Dask starts import the caller's script again,
    print their own tracebacks at Ctrl-C, and take seconds to close while they are busy.
    """
    with ExitStack() as stack:
        folder = stack.enter_context(TemporaryDirectory(prefix="knn-", ignore_cleanup_errors=True))
        settings = SETTINGS | {"temporary-directory": folder}
        stack.enter_context(dask.config.set(settings))
        cluster = distributed.LocalCluster(
            n_workers=0,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            silence_logs=logging.CRITICAL,
        )
        stack.enter_context(cluster)
        command = [
            sys.executable,
            "-P",
            "-m",
            "distributed.cli.dask_worker",
            cluster.scheduler_address,
        ]
        command += ["--no-nanny", "--nthreads", "1", "--death-timeout", str(WORKER_WAIT_SECONDS)]
        command += ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        command += ["--memory-limit", "0"]  # Dask would count mapped files as memory in use
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(sys.path),  # so that they import this same knncli
            "DASK_INTERNAL_INHERIT_CONFIG": dask.config.serialize(settings),
        }
        for _ in range(cores):
            worker = Popen(command, env=environment, stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL)
            stack.enter_context(worker)
            stack.callback(worker.kill)
        yield cluster


class Cluster(Shards):
    """A `Searcher` with one span of the rows on each worker of `options.cluster`."""

    def __init__(
        self, space: Space, rows: Rows, options: SearchOptions, total_queries: int | None
    ) -> None:
        self.client, options = options.cluster, options._replace(cluster=None)
        super().__init__(space, rows, options, total_queries)
        with _cluster_errors():
            self.spans = even_spans(rows.shape[0], max(1, len(self.client.nthreads())))
            opening = partial(_open, space, options, total_queries, __version__)
            # Tasks, unlike scattered data, can be run again when their worker is lost.
            self.shards = [
                self.client.submit(opening, self._loader(span), span.start, pure=False)
                for span in self.spans
            ]

    def nearest(self, queries: np.ndarray, k: int, progress: Progress | None = None) -> Neighbours:
        best = no_ties(len(queries), 0).beyond
        results = self._on_each(
            [(queries, min(k, span.stop - span.start)) for span in self.spans], _nearest
        )
        for span, (found, method) in zip(self.spans, results, strict=True):
            best, self.method = merged(best, found, span.start, k), method
            if progress:
                progress(len(queries) / len(self.spans))
        return best

    def ties(self, queries: np.ndarray, radii: np.ndarray, votes: Votes, beyond: int) -> Ties:
        result = no_ties(len(queries), beyond)
        arguments = [(queries, radii, votes.of(span), beyond) for span in self.spans]
        for span, found in zip(self.spans, self._on_each(arguments, Shards.ties), strict=True):
            result = joined(result, found, span.start)
        return result

    def _on_each(self, arguments: list[tuple], work: Callable) -> Iterator:
        """Call `work(shards, *arguments)` for each span where it lives, and yield the results."""
        with _cluster_errors():
            futures = [
                self.client.submit(work, shards, *given, pure=False)
                for shards, given in zip(self.shards, arguments, strict=True)
            ]
            for future in futures:
                while not _finishes_soon(future):  # Dask would wait for ever for a new worker
                    self.client.wait_for_workers(1, timeout=WORKER_WAIT_SECONDS)
                yield future.result()

    def _loader(self, span: slice) -> Callable[[], np.ndarray]:
        """Return what gets a span on a worker. Local ones map the same file as we do."""
        rows = root = self.rows[span]
        while isinstance(root.base, np.ndarray):
            root = root.base
        if self.client.cluster and isinstance(root, np.memmap) and rows.flags.c_contiguous:
            offset = root.offset + rows.ctypes.data - root.ctypes.data
            return partial(np.memmap, root.filename, rows.dtype, "r", offset, rows.shape)
        return partial(np.asarray, rows)


def _finishes_soon(future: Any) -> bool:
    with suppress(TimeoutError):
        future.exception(timeout=0.5)
    return bool(future.done())


def _open(
    space: Space,
    options: SearchOptions,
    total_queries: int | None,
    version: str,
    load: Callable[[], np.ndarray],
    first_row: int,
) -> Shards:
    """Open a span on a worker, which must have the same `version` of knncli as the client."""
    if version != __version__:
        raise ResourceError(
            f"A Dask worker has knncli {__version__}, but this is {version}. "
            "Install the same version on every worker."
        )
    threads = distributed.get_worker().state.nthreads
    return Shards(space, load(), options._replace(threads=threads), total_queries, first_row)


def _nearest(shards: Shards, queries: np.ndarray, k: int) -> tuple[Neighbours, str]:
    return shards.nearest(queries, k), shards.method


@dask.sizeof.sizeof.register(Shards)
def _size(shards: Shards) -> int:
    """Tell Dask that shards are costly to move, so it sends the work to them."""
    return 2**24 + math.prod(shards.rows.shape)


@contextmanager
def _cluster_errors() -> Iterator[None]:
    try:
        yield
    except KnnError:
        raise
    except Exception as error:  # Dask passes on whatever went wrong on a worker or on the way
        raise ResourceError(
            f"The Dask cluster failed: {type(error).__name__}: {error} "
            "Check that it has workers, each with this version of knncli installed."
        ) from error
