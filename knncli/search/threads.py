"""Run batches on several cores."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_blas_lock = threading.Lock()
_blas_limits: list[Any] = []  # one for each search under way; the first knows the old setting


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
    """`map`, in order. Leaving early drops the items not yet begun. Work may not nest it."""
    if threads == 1 or len(items) <= 1:
        yield from map(work, items)
        return
    yield from _pool(threads, os.getpid()).map(work, items)


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Our own threads fill the cores, and BLAS's would only compete with them."""
    with _blas_lock:
        _blas_limits.append(_blas().limit(limits=1))
    try:
        yield
    finally:
        with _blas_lock:
            _blas_limits.pop().restore_original_limits()


@lru_cache(maxsize=2)
def _pool(threads: int, process: int) -> Any:
    """Kept, since starting threads takes longer than a small search; a fork gets its own."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(threads)


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")
