"""Find repeated rows, so that each is measured once."""

from typing import Any

import numpy as np

from knncli.search.threads import in_threads, slices

FEWEST_ROWS = 1000
SAMPLE_ROWS = 2048


def group_copies(rows: np.ndarray, threads: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """An order that puts copies side by side, earliest first, and the places that start a group.

    A clash of hashes can split a group, which costs time; different rows never share one.
    """
    weights = np.sin(np.arange(1, rows.shape[1] + 1.0) ** 2) / rows.shape[1]
    chunks = slices(len(rows), 2**17 // rows.shape[1])
    sums = np.concatenate(
        list(in_threads(lambda part: np.einsum("ij,j->i", rows[part], weights), chunks, threads))
    )
    # Sorting hashes with the row in their low bits is far faster than a stable argsort.
    low_bits = np.uint64((1 << len(rows).bit_length()) - 1)
    hashes = sums.view(np.uint64) * np.uint64(0x9E3779B97F4A7C15) & ~low_bits
    keys = np.sort(hashes | np.arange(len(rows), dtype=np.uint64))
    order = (keys & low_bits).view(np.intp)
    starts = np.ones(len(rows), bool)
    suspects = np.flatnonzero(keys[1:] ^ keys[:-1] <= low_bits) + 1

    def compare(chunk: slice) -> None:
        places = suspects[chunk]
        differs = rows.take(order[places], axis=0) != rows.take(order[places - 1], axis=0)
        if differs.any():
            starts[places] = differs.any(axis=1)

    starts[suspects] = False
    list(in_threads(compare, chunks, threads))
    return order, starts


def has_many_copies(rows: np.ndarray) -> bool:
    if len(rows) < FEWEST_ROWS:
        return False
    step = max(8, len(rows) // min(SAMPLE_ROWS, 2**17 // rows.shape[1] + 64))
    return bool(group_copies(rows[::step])[1].mean() < 0.95)


def distinct(rows: np.ndarray, threads: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """The first row of each group of copies, and for each row the number of its group."""
    order, starts = group_copies(rows, threads)
    groups = np.empty_like(order)
    groups[order] = starts.cumsum() - 1
    return order[starts], groups


def without_copies(rows: np.ndarray, threads: int) -> tuple[np.ndarray, Any, Any]:
    """The distinct rows, their numbers, and for each row its next copy or -1.

    Where a sample shows few copies, all the rows and twice None.
    """
    if not has_many_copies(rows):
        return rows, None, None
    order, starts = group_copies(rows, threads)
    next_copy = np.full(len(rows), -1)
    next_copy[order[:-1]] = np.where(starts[1:], -1, order[1:])
    return rows[order[starts]], order[starts], next_copy
