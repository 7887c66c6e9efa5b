"""Each query's best rows so far, in order of (distance, row).

A short list takes each new row at once. A long one lets new rows wait, and merges many at a time.
"""

from typing import NamedTuple

import numpy as np

from knncli.kernels import machine
from knncli.kernels.compiling import PER_JOB
from knncli.kernels.sorting import precedes, sort_entries
from knncli.kernels.vectors import (
    below,
    equal,
    float_bits,
    from_float_bits,
    load,
    maximum,
    minimum,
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

    counts: np.ndarray  # (queries,)
    entries: np.ndarray  # (queries, k, 2)
    scratch: np.ndarray  # for `sort_entries`


class Lists(NamedTuple):
    """What a kernel has found.

    Args:
        distances: (queries, padding + k). The padding is -infinity. It makes a short list a
            multiple of `STRIDE`, and gives a long one a first entry that nothing precedes.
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
    while precedes(distance, row, distances[query, last], rows[query, last]):
        if LONG_LISTS:
            count = backlog.counts[query]
            backlog.entries[query, count, 0] = float_bits(distance)
            backlog.entries[query, count, 1] = row
            backlog.counts[query] = count + 1
            if count + 1 == backlog.entries.shape[1]:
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


def merge_backlog(distances: np.ndarray, rows: np.ndarray, backlog: Backlog, query: int) -> None:
    """Sort the waiting rows, and merge them into the list from the far end."""
    count, entries = backlog.counts[query], backlog.scratch
    backlog.counts[query] = 0
    for at in range(count):
        store(entries, (at, 0), load(backlog.entries, (query, at, 0), 2))
    first = sort_entries(entries, count)
    old, new = distances.shape[1] - 1, first + count - 1
    while new >= first:
        place = old + new - first + 1
        old_bits, old_row = float_bits(distances[query, old]), rows[query, old]
        is_old = precedes(entries[new, 0], entries[new, 1], old_bits, old_row)
        if place < distances.shape[1]:
            distances[query, place] = from_float_bits(maximum(old_bits, entries[new, 0]))
            rows[query, place] = where(is_old, old_row, entries[new, 1])
        old, new = old - is_old, new - 1 + is_old
