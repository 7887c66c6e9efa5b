"""Refuse a job whose neighbour lists cannot fit in memory, before it starts."""

import math
import os
from contextlib import suppress
from pathlib import Path

from knncli.errors import InputError

CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def check_fits_in_memory(queries: int, k: int, bytes_each: int) -> None:
    needed = queries * int(k) * bytes_each
    if needed > 2**27 and needed > (limit := _memory_limit()):
        raise InputError(
            f"{k:,} neighbours for each of {queries:,} rows need about {needed / 1e9:,.1f} GB of "
            f"memory, and there is {limit / 1e9:,.1f} GB. Use a smaller k, or fewer rows at a time."
        )


def _memory_limit() -> float:
    limits = [math.inf]
    if hasattr(os, "sysconf"):
        import resource

        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
        limits.append(resource.getrlimit(resource.RLIMIT_AS)[0])
    for path in CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # absent, or "max"
            limits.append(int(Path(path).read_bytes()))
    return min(limit for limit in limits if limit > 0)
