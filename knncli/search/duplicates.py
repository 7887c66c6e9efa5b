"""Find repeated rows, so that each is measured once."""

import math
from typing import NamedTuple

import numpy as np

from knncli.resources import in_threads, slices

FEWEST_ROWS = 1000
SAMPLE_ROWS = 2048
MIXER = np.uint64(0x9E3779B97F4A7C15)
WORDS_AT_ONCE = 2**14  # few enough to stay in the processor's cache


def row_hashes(rows: np.ndarray) -> np.ndarray:
    """Hash (rows, columns) to (rows,) `uint64` numbers, which equal rows of one type share.

    Config files store the hashes of `float64` rows, so those must never change.
    """
    result, (count, columns) = np.empty(len(rows), np.uint64), rows.shape
    width = math.ceil(columns * rows.itemsize / 8)  # in words
    step = min(count, max(1, WORDS_AT_ONCE // width))
    places = np.tile(np.arange(width, dtype=np.uint64), (step, 1))
    if rows.dtype != np.float64:  # or else a 1 in one column would pass for a 0 in the next
        places *= MIXER
    for chunk in slices(count, step):
        words = np.zeros((chunk.stop - chunk.start, width), np.uint64)
        values = words.view(rows.dtype)[:, :columns]
        np.add(rows[chunk], rows.dtype.type(0), out=values)  # so that -0.0 becomes 0.0
        if values.dtype.kind == "f":
            values[np.isnan(values)] = np.pi  # there are many kinds of NaN
        words += places[: len(words)]
        for _ in range(2):
            words ^= words >> 32
            words *= MIXER
        words ^= words >> 32
        np.einsum("ij->i", words, out=result[chunk])  # faster than `sum` over short rows
    return result


def _grouped(rows: np.ndarray, threads: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """Return a (rows,) order with duplicates side by side, and whether each place starts a group.

    A clash of hashes can split a group, which costs time; different rows never share one.
    """
    chunks = slices(len(rows), 2**17 // rows.shape[1])
    hashes = np.concatenate(list(in_threads(row_hashes, [rows[at] for at in chunks], threads)))
    # Sorting hashes with the row in their low bits is far faster than a stable argsort.
    low_bits = np.uint64((1 << len(rows).bit_length()) - 1)
    keys = np.sort(hashes & ~low_bits | np.arange(len(rows), dtype=np.uint64))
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
