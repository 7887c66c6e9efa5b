"""Each query's k best rows so far, and the scan, which is the simplest way to fill those lists.

A list is in order of (distance, row). A short one takes each new row at once. A long one lets new
rows wait, and then sorts and merges many at a time.
"""

from typing import NamedTuple

import numpy as np

from knncli.jit import machine
from knncli.jit.language import (
    PER_JOB,
    float_bits,
    from_float_bits,
    load,
    maximum,
    minimum,
    out_of_line,
    pair_below,
    repeat,
    slid,
    store,
    where,
)
from knncli.kernels.distances import (
    FORMULA,
    Operands,
    distance_from_sum,
    power_sum,
    sum_ceiling,
)

LONG_LISTS: bool = PER_JOB

STRIDE = 8 if machine.has_wide_registers() else 4  # entries in one vector
LAST_LANE = STRIDE - 1


class Backlog(NamedTuple):
    """The rows that wait to enter long lists. The entries are those of `sort_entries`."""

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
        stays = (old < new) | ((old == new) & (old_rows < new_row))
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


# Merge sort for entries of two `int64`: the bits of a distance, and a row. Distances are not
# negative, so their bits sort as they do. No branch depends on the values. The entries lie in a flat
# array, and every place and length counts words, not entries.

ENTRY = 2  # words
LAST_WORD = 2**63 - 1  # sorts after every other


def sort_entries(words: np.ndarray, length: int) -> int:
    """Sort the entries in `words[:length]`, and return where they then start.

    Each pass merges from one half of the array into the other. A half is a power of two long.
    """
    source, target, width = 0, len(words) // 2, ENTRY
    while width < length:
        stop = (length + 2 * width - 1) & -(2 * width)
        for place in range(source + length, source + stop):  # so that all the runs are full
            words[place] = LAST_WORD
        start = 0
        while start < stop:
            merge_runs(words, source + start, width, target + start)
            start += 2 * width
        source, target, width = target, source, 2 * width
    return source


def merge_runs(words: np.ndarray, start: int, width: int, front: int) -> None:
    """Merge two neighbouring runs from both ends at once, so that neither can run out."""
    left, right, back = start, start + width, front + 2 * width - ENTRY
    last_left, last_right = right - ENTRY, right + width - ENTRY
    while front < back:
        is_right = is_before(words, right, left)
        is_left = is_before(words, last_right, last_left)
        store(words, (front,), load(words, (left + (is_right & (right - left)),), ENTRY))
        store(
            words, (back,), load(words, (last_right + (is_left & (last_left - last_right)),), ENTRY)
        )
        left, right = left + (~is_right & ENTRY), right + (is_right & ENTRY)
        last_left, last_right = last_left - (is_left & ENTRY), last_right - (~is_left & ENTRY)
        front, back = front + ENTRY, back - ENTRY


def is_before(words: np.ndarray, one: int, other: int) -> int:
    """Return all ones if the entry at `one` comes before that at `other`, and otherwise 0."""
    return pair_below(words[one], words[one + 1], words[other], words[other + 1])


# The scan

CHUNK_BYTES = 2**15  # of rows, which stay in the processor's cache from one query to the next


def scan_rows(operands: Operands, lists: Lists, start: int, stop: int) -> float:
    """Offer a span of rows. For a norm, return the sum of all their sums of powers."""
    rows = operands.rows
    chunk = 1 + CHUNK_BYTES // (rows.shape[1] * rows.itemsize)
    checksum = 0.0
    for number in range((stop - start + chunk - 1) // chunk):
        first = start + number * chunk
        for query in range(len(operands.queries)):
            ceiling = sum_ceiling(reach(lists, query))
            for row in range(first, minimum(first + chunk, stop)):
                if FORMULA is not None:
                    offer(lists, query, FORMULA(operands, row, query), row)
                    continue
                powers = power_sum(operands, row, query, 1.0)
                checksum += powers
                if powers <= ceiling:
                    offer(lists, query, distance_from_sum(operands, row, query, powers), row)
                    ceiling = sum_ceiling(reach(lists, query))
    return checksum
