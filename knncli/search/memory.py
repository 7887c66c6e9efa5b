"""Refuse a job whose neighbour lists cannot fit in memory, before it starts."""

from contextlib import suppress

from knncli.errors import InputError
from knncli.search.threads import CONTROL_GROUPS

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
