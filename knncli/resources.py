"""The machine's cores and memory: batches on threads, and a check that a job fits."""

import math
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, TypeVar

from knncli.errors import InputError

Item = TypeVar("Item")
Result = TypeVar("Result")

CONTROL_GROUPS = Path("/sys/fs/cgroup")  # where Linux shows a container's limits
WAKE_SECONDS = 0.1  # on Windows, a wait with no end cannot be interrupted
_task = threading.local()  # has the attribute `abandoned` in the threads of a pool


class Abandoned(Exception):
    """Ends a task whose result nobody waits for."""


def usable_cores() -> int:
    """Count the cores that this process may run on, up to its container's quota.

    `joblib.cpu_count` does the same, but importing it would add about 50 ms to every run.
    """
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    return min(cores, _cpu_quota(CONTROL_GROUPS) or cores)


def threads_of_jobs(n_jobs: int | None) -> int:
    """Read scikit-learn's `n_jobs`, in which -1 is all the cores. So is None, here."""
    n_jobs = -1 if n_jobs is None else n_jobs
    return max(1, usable_cores() + 1 + n_jobs) if n_jobs < 0 else n_jobs


@cache
def _cpu_quota(folder: Path) -> int | None:
    """Read the cores' worth of time that either version of control groups allows."""
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):  # absent, or "max"
            words = b" ".join((folder / name).read_bytes() for name in names).split()
            allowed, period = map(int, words)
            if allowed > 0:
                return math.ceil(allowed / period)
    return None


def slices(length: int, size: int) -> list[slice]:
    """Cut `range(length)` into pieces of `size`, or of 1 if that is less."""
    size = max(1, size)
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]


def in_threads(
    work: Callable[[Item], Result], items: Sequence[Item], threads: int
) -> Iterator[Result]:
    """Do as `map` does, on several threads.

    Leaving early, as Ctrl-C does, drops the items not yet begun. Python waits for the others
    before it exits, so each must be short, or else loop over `unless_abandoned`.
    """
    is_in_pool = hasattr(_task, "abandoned")  # then the pool would wait for itself
    if threads == 1 or len(items) <= 1 or is_in_pool:
        return map(work, items)
    return _in_pool(work, items, _pool(threads, os.getpid()))


def unless_abandoned(steps: Iterable[Item]) -> Iterator[Item]:
    """Yield the steps of a long task, for as long as the caller of `in_threads` still waits."""
    for step in steps:
        if hasattr(_task, "abandoned") and _task.abandoned.is_set():
            raise Abandoned
        yield step


def _in_pool(work: Callable[[Item], Result], items: Sequence[Item], pool: Any) -> Iterator[Result]:
    abandoned, futures = threading.Event(), []

    def task(item: Item) -> Result:
        _task.abandoned = abandoned
        return work(item)

    try:
        with suppress(RuntimeError):  # Python ends all pools with its main thread
            for item in items:
                futures.append(pool.submit(task, item))
        left_over = items[len(futures) :]
        futures.reverse()
        while futures:
            with suppress(TimeoutError):
                futures[-1].exception(WAKE_SECONDS)
            if futures[-1].done():
                yield futures.pop().result()  # popped, so that the caller can free each result
        yield from map(work, left_over)
    finally:
        abandoned.set()
        for future in futures:
            future.cancel()


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Hold BLAS to one thread. Ours fill the cores, and its own would only compete with them."""
    blas, lock, limits = _blas(os.getpid(), "scipy.linalg._fblas" in sys.modules)
    with lock:
        limits.append(blas.limit(limits=1))
    try:
        yield
    finally:
        with lock:
            limits.pop().restore_original_limits()


# Both are kept for each process, since a fork inherits neither threads nor a usable lock.


@lru_cache(maxsize=2)
def _pool(threads: int, process: int) -> Any:
    """Keep the threads, since starting them takes longer than a small search."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(threads, "knncli")


@cache
def _blas(process: int, has_scipy: bool) -> tuple[Any, Any, list]:
    """The list has a limit for each search under way; the first knows the old setting.

    SciPy brings a BLAS of its own, which a controller from before its import would not know.
    """
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas"), threading.Lock(), []


ALWAYS_FITS = 2**27  # bytes


def check_fits_in_memory(queries: int, k: int, bytes_each: int) -> None:
    """Raise `InputError` if k neighbours of `bytes_each`, for every query, would not fit."""
    needed = queries * int(k) * bytes_each
    if needed > ALWAYS_FITS and needed > (limit := _memory_limit()):
        raise InputError(
            f"{k:,} neighbours for each of {queries:,} rows need about {needed / 1e9:,.1f} GB of "
            f"memory, and there is {limit / 1e9:,.1f} GB. Use a smaller k, or fewer rows at a time."
        )


def _memory_limit() -> int:
    """Return the least of the machine's memory, the process's limit and its container's."""
    import psutil

    limits = [psutil.virtual_memory().total]
    if hasattr(psutil, "RLIMIT_AS"):
        limits.append(psutil.Process().rlimit(psutil.RLIMIT_AS)[0])
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):  # absent, or "max"
            limits.append(int((CONTROL_GROUPS / name).read_bytes()))
    return min(limit for limit in limits if limit > 0)
