"""Find repeated rows, so that each is measured once."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from knncli.neighbours import Ballots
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


class Copies(NamedTuple):
    firsts: np.ndarray  # of each group of equal rows
    first_of: np.ndarray  # for each row, the first of its group
    next_copy: np.ndarray  # for each row, the next of its group, or -1


def find_copies(rows: np.ndarray, threads: int) -> Copies | None:
    """None where a sample shows few."""
    if not has_many_copies(rows):
        return None
    order, starts = group_copies(rows, threads)
    firsts, first_of, next_copy = order[starts], np.empty_like(order), np.full(len(rows), -1)
    first_of[order] = firsts[starts.cumsum() - 1]
    next_copy[order[:-1]] = np.where(starts[1:], -1, order[1:])
    return Copies(firsts, first_of, next_copy)


def adding_copies(ballots: Ballots, copies: Copies) -> Callable[..., None]:
    """Like `ballots.add_to`, but a group's first row casts the ballots of the whole group."""
    cells = (copies.first_of[:, None] * ballots.width + ballots.bins).ravel()
    cells, cell_of = np.unique(cells, return_inverse=True)
    owners, bins = np.divmod(cells, ballots.width)
    sums = Ballots(
        bins[:, None], np.bincount(cell_of, ballots.amounts.ravel())[:, None], ballots.width
    )

    def add_to(totals: np.ndarray, queries: np.ndarray, firsts: np.ndarray) -> None:
        places = owners.searchsorted(firsts)
        while len(places):  # one round for each bin that a group has votes in
            sums.add_to(totals, queries, places)
            places = places + 1
            more = (places < len(owners)) & (owners.take(places, mode="clip") == firsts)
            queries, firsts, places = queries[more], firsts[more], places[more]

    return add_to
