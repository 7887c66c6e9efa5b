"""Run batches on several cores."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

POOL_NAME = "knncli-pool"


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def slices(length: int, size: int) -> list[slice]:
    size = max(1, size)
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]


def in_threads(
    work: Callable[[Item], Result], items: Sequence[Item], threads: int
) -> Iterator[Result]:
    """`map`, in order. Leaving early drops the items not yet begun."""
    if (
        threads == 1
        or len(items) <= 1
        or threading.current_thread().name.startswith(POOL_NAME)  # it would wait for itself
    ):
        return map(work, items)
    try:
        return _pool(threads, os.getpid()).map(work, items)
    except RuntimeError as error:
        if "shutdown" not in str(error):  # Python ends all pools with its main thread
            raise
        return map(work, items)


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Our own threads fill the cores, and BLAS's would only compete with them."""
    blas, lock, limits = _blas(os.getpid())
    with lock:
        limits.append(blas.limit(limits=1))
    try:
        yield
    finally:
        with lock:
            limits.pop().restore_original_limits()


# These two are kept for each process, since a fork inherits neither threads nor a usable lock.


@lru_cache(maxsize=2)
def _pool(threads: int, process: int) -> Any:
    """Starting threads takes longer than a small search."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(threads, POOL_NAME)


@cache
def _blas(process: int) -> tuple[Any, Any, list]:
    """The list has a limit for each search under way; the first knows the old setting."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas"), threading.Lock(), []
