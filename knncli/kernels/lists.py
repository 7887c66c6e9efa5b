"""Each query's best rows so far, in order of (distance, row).

A short list takes each new row at once. A long one lets new rows wait, and merges many at a time.
"""

from typing import NamedTuple

import numpy as np

from knncli.kernels import machine
from knncli.kernels.compiling import PER_JOB, out_of_line
from knncli.kernels.sorting import ENTRY, sort_entries
from knncli.kernels.vectors import (
    below,
    equal,
    float_bits,
    from_float_bits,
    load,
    maximum,
    minimum,
    pair_below,
    repeat,
    slid,
    store,
    where,
)

LONG_LISTS: bool = PER_JOB

STRIDE = 8 if machine.has_wide_registers() else 4  # entries in one vector
LAST_LANE = STRIDE - 1


class Backlog(NamedTuple):
    """The rows that wait to enter long lists. The entries are those of `sorting.py`."""

    lengths: np.ndarray  # (queries,) in words
    words: np.ndarray  # (queries, k * ENTRY)
    scratch: np.ndarray  # for `sort_entries`


class Lists(NamedTuple):
    """What a kernel has found.

    Args:
        distances: (queries, padding + k). The padding is row 0 at distance 0, which nothing
            precedes. It makes a short list a multiple of `STRIDE`, and ends a long one's merge.
        rows: The same shape.
        next_duplicate: (rows,) the next row with the same values, or -1. It may be empty.
        radii: (queries,), or empty. Only rows past its radius enter a query's list.
        ties: A count, and then `query << 32 | row` for as many as fit of the rows that lie exactly
            at a radius. Their duplicates are not listed.
        backlog: Empty for short lists.
    """

    distances: np.ndarray
    rows: np.ndarray
    next_duplicate: np.ndarray
    radii: np.ndarray
    ties: np.ndarray
    backlog: Backlog


def reach(lists: Lists, query: int) -> float:
    """Return a distance past which no row can enter the query's list."""
    return lists.distances[query, lists.distances.shape[1] - 1]


def offer(lists: Lists, query: int, distance: float, row: int) -> None:
    """Put `row`, and then its duplicates, in the query's list for as long as they belong there."""
    distances, rows, next_duplicate, radii, ties, backlog = lists
    if len(radii) and distance <= radii[query]:
        if distance == radii[query]:
            ties[0] += 1
            if ties[0] < len(ties):
                ties[ties[0]] = query << 32 | row
        return
    last = distances.shape[1] - 1
    while pair_below(
        float_bits(distance), row, float_bits(distances[query, last]), rows[query, last]
    ):
        if LONG_LISTS:
            end = backlog.lengths[query]
            backlog.words[query, end], backlog.words[query, end + 1] = float_bits(distance), row
            backlog.lengths[query] = end + ENTRY
            if end + ENTRY == backlog.words.shape[1]:
                merge_backlog(distances, rows, backlog, query)
        else:
            insert(distances, rows, query, distance, row)
        if len(next_duplicate) == 0 or next_duplicate[row] < 0:
            break
        row = next_duplicate[row]


def settle(lists: Lists, query: int) -> None:
    """Bring a query's list, and so its reach, up to date with all that was offered."""
    if LONG_LISTS:
        merge_backlog(lists.distances, lists.rows, lists.backlog, query)


def settle_all(lists: Lists) -> None:
    """Bring every list up to date."""
    for query in range(len(lists.rows)):
        settle(lists, query)


def insert(distances: np.ndarray, rows: np.ndarray, query: int, distance: float, row: int) -> None:
    """Insert in order, and push the last entry out, with no branch on the values."""
    new, new_row = repeat(distance, STRIDE), repeat(np.int64(row), STRIDE)
    earlier, earlier_rows = new, new_row
    for place in range(0, distances.shape[1], STRIDE):
        old, old_rows = load(distances, (query, place), STRIDE), load(rows, (query, place), STRIDE)
        # An entry that precedes the new one stays. Each other place takes the later of the new
        # entry and the one before it.
        stays = below(old, new) | (equal(old, new) & below(old_rows, new_row))
        later, later_rows = maximum(old, new), where(stays, new_row, old_rows)
        store(distances, (query, place), minimum(old, slid(earlier, later, LAST_LANE)))
        store(
            rows, (query, place), where(stays, old_rows, slid(earlier_rows, later_rows, LAST_LANE))
        )
        earlier, earlier_rows = later, later_rows


@out_of_line
def merge_backlog(distances: np.ndarray, rows: np.ndarray, backlog: Backlog, query: int) -> None:
    """Sort the waiting rows, and merge them into the list from the far end."""
    length, words = backlog.lengths[query], backlog.scratch
    backlog.lengths[query] = 0
    for at in range(length):
        words[at] = backlog.words[query, at]
    first = sort_entries(words, length)
    old, new = distances.shape[1] - 1, first + length - ENTRY
    place = old + length // ENTRY
    while new >= first:
        old_bits, old_row = float_bits(distances[query, old]), rows[query, old]
        is_old = pair_below(words[new], words[new + 1], old_bits, old_row)
        if place < distances.shape[1]:
            distances[query, place] = from_float_bits(maximum(old_bits, words[new]))
            rows[query, place] = is_old & old_row | ~is_old & words[new + 1]
        old, new, place = old - (is_old & 1), new - (~is_old & ENTRY), place - 1
