"""Find repeated rows, so that each is measured once."""

import numpy as np

from knncli.search.threads import slices

SAMPLE_ROWS = 1024


def group_copies(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An order that puts copies side by side, earliest first, and the places that start a group.

    A clash of hashes can split a group, which costs time; different rows never share one.
    """
    weights = np.sin(np.arange(1, rows.shape[1] + 1.0) ** 2) / rows.shape[1]
    chunks = slices(len(rows), 2**17 // rows.shape[1])
    sums = np.concatenate([np.einsum("ij,j->i", rows[chunk], weights) for chunk in chunks])
    # Sorting hashes with the row in their low bits is far faster than a stable argsort.
    low_bits = np.uint64((1 << len(rows).bit_length()) - 1)
    hashes = sums.view(np.uint64) * np.uint64(0x9E3779B97F4A7C15) & ~low_bits
    keys = np.sort(hashes | np.arange(len(rows), dtype=np.uint64))
    order = (keys & low_bits).view(np.intp)
    starts = np.ones(len(rows), bool)
    suspects = np.flatnonzero(keys[1:] ^ keys[:-1] <= low_bits) + 1
    as_bytes = np.ascontiguousarray(rows).view(f"V{rows[0].nbytes}").ravel()
    for chunk in chunks:
        places = suspects[chunk]
        starts[places] = as_bytes.take(order[places]) != as_bytes.take(order[places - 1])
    return order, starts


def has_many_copies(rows: np.ndarray) -> bool:
    step = max(1, len(rows) // min(SAMPLE_ROWS, 2**17 // rows.shape[1] + 64))
    return len(rows) >= SAMPLE_ROWS and group_copies(rows[::step])[1].mean() < 0.95


def chain_copies(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first row of each group of copies; and for each row, its next copy or -1."""
    order, starts = group_copies(rows)
    next_copy = np.full(len(rows), -1)
    next_copy[order[:-1]] = np.where(starts[1:], -1, order[1:])
    return order[starts], next_copy
