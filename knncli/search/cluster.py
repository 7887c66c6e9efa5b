"""Search on a Dask cluster: each worker searches its own span of the training rows."""

import logging
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from knncli import __version__
from knncli.errors import KnnError, MissingExtraError, ResourceError
from knncli.neighbours import Ballots, Neighbours, merged
from knncli.search.definition import Space
from knncli.search.searcher import Progress, Rows, SearchOptions, Ties
from knncli.search.shards import Shards, even_spans
from knncli.search.ties import joined, no_ties

try:
    import dask.sizeof
    import distributed
except ImportError as error:
    raise MissingExtraError("--scheduler", "dask") from error

CONNECT_SECONDS = 3
WORKER_WAIT_SECONDS = 30


@contextmanager
def connect(address: str, cores: int) -> Iterator[Any]:
    """A client of the scheduler at `address`; "local" starts one, with a worker for each core."""
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    settings = {
        "distributed.admin.large-graph-warning-threshold": "1TB",
        "distributed.admin.system-monitor.gil.enabled": False,
        "distributed.worker.profile.enabled": False,
        # Dask's default hands freed memory back at once, which slows every large NumPy temporary.
        "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 2**28,
    }
    local = {
        "n_workers": cores,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        "memory_limit": 0,  # Dask would count mapped files as memory in use
        "silence_logs": logging.CRITICAL,
    }
    with dask.config.set(settings):
        try:
            if address == "local":
                client = distributed.Client(set_as_default=False, **local)
            else:
                client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError, RuntimeError) as error:
            raise ResourceError(
                f"Cannot reach the Dask scheduler at {address!r}: {error}. "
                "Start one with `dask scheduler`, or use --scheduler local."
            ) from error
        with client:
            with _cluster_errors():
                client.wait_for_workers(1, timeout=WORKER_WAIT_SECONDS)
            yield client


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
        answers = self._on_each(
            [(queries, min(k, span.stop - span.start)) for span in self.spans], _nearest
        )
        for span, (found, method) in zip(self.spans, answers, strict=True):
            best, self.method = merged(best, found, span.start, k), method
            if progress:
                progress(len(queries) / len(self.spans))
        return best

    def ties(self, queries: np.ndarray, radii: np.ndarray, ballots: Ballots, beyond: int) -> Ties:
        result = no_ties(len(queries), beyond)
        arguments = [(queries, radii, ballots.of(span), beyond) for span in self.spans]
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
                yield future.result()

    def _loader(self, span: slice) -> Callable[[], np.ndarray]:
        """Local workers map the same file as we do; others are sent the rows."""
        rows = root = self.rows[span]
        while isinstance(root.base, np.ndarray):
            root = root.base
        if self.client.cluster and isinstance(root, np.memmap) and rows.flags.c_contiguous:
            offset = root.offset + rows.ctypes.data - root.ctypes.data
            return partial(np.memmap, root.filename, rows.dtype, "r", offset, rows.shape)
        return partial(np.asarray, rows)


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
    """Tells Dask that shards are costly to move, so it sends the work to them."""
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
