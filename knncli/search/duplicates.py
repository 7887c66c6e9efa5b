"""Find repeated rows, so that each is measured once."""

from typing import NamedTuple

import numpy as np

from knncli.resources import in_threads, slices

FEWEST_ROWS = 1000
SAMPLE_ROWS = 2048


def row_hashes(rows: np.ndarray) -> np.ndarray:
    """Hash (rows, columns) to (rows,) `uint64` numbers, which equal rows of one type share.

    Config files store the hashes of `float64` rows, so those must never change.
    """
    result = np.empty(len(rows), np.uint64)
    for chunk in slices(len(rows), 2**18 // (rows.shape[1] * rows.itemsize)):
        values = rows[chunk]
        if values.dtype.kind == "f":
            values = np.where(np.isnan(values), np.pi, values + 0)  # one NaN, and no -0.0
        raw = np.ascontiguousarray(values).view(np.uint8)
        words = np.pad(raw, [(0, 0), (0, -raw.shape[1] % 8)]).view(np.uint64)
        words += np.arange(words.shape[1], dtype=np.uint64)
        for _ in range(2):
            words = (words ^ (words >> 32)) * np.uint64(0x9E3779B97F4A7C15)
        result[chunk] = (words ^ (words >> 32)).sum(axis=1)
    return result


def _grouped(rows: np.ndarray, threads: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """Return a (rows,) order with duplicates side by side, and whether each place starts a group.

    A clash of hashes can split a group, which costs time; different rows never share one.
    """
    weights = np.sin(np.arange(1, rows.shape[1] + 1.0) ** 2) / rows.shape[1]
    chunks = slices(len(rows), 2**17 // rows.shape[1])
    sums = np.concatenate(
        list(in_threads(lambda part: np.einsum("ij,j->i", rows[part], weights), chunks, threads))
    )
    # Sorting hashes with the row in their low bits is far faster than a stable argsort.
    low_bits = np.uint64((1 << len(rows).bit_length()) - 1)
    hashes = (
        sums.astype(float, copy=False).view(np.uint64) * np.uint64(0x9E3779B97F4A7C15) & ~low_bits
    )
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


def has_many_duplicates(rows: np.ndarray) -> bool:
    """Tell, from a sample of the (rows, columns), whether grouping them would pay."""
    if len(rows) < FEWEST_ROWS:
        return False
    step = max(8, len(rows) // min(SAMPLE_ROWS, 2**17 // rows.shape[1] + 64))
    return bool(_grouped(rows[::step])[1].mean() < 0.95)


def distinct(rows: np.ndarray, threads: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """Group equal rows. Return the (groups,) first rows, and the (rows,) group of each row."""
    order, starts = _grouped(rows, threads)
    groups = np.empty_like(order)
    groups[order] = starts.cumsum() - 1
    return order[starts], groups


class Duplicates(NamedTuple):
    """The groups of equal rows."""

    firsts: np.ndarray  # (groups,) the first row of each
    first_of: np.ndarray  # (rows,) the first row of each row's group
    next_of: np.ndarray  # (rows,) the next row of each row's group, or -1


def find_duplicates(rows: np.ndarray, threads: int) -> Duplicates | None:
    """Group the (rows, columns), or return None where a sample shows few duplicates."""
    if not has_many_duplicates(rows):
        return None
    order, starts = _grouped(rows, threads)
    firsts, first_of, next_of = order[starts], np.empty_like(order), np.full(len(rows), -1)
    first_of[order] = firsts[starts.cumsum() - 1]
    next_of[order[:-1]] = np.where(starts[1:], -1, order[1:])
    return Duplicates(firsts, first_of, next_of)
