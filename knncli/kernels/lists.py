"""Each query's best rows so far, by (distance, row): in order or, when long, as a heap."""

from typing import Any, NamedTuple

import numpy as np

from knncli.kernels.compiling import PER_JOB
from knncli.kernels.vectors import below, equal, load, maximum, minimum, repeat, slid, store, where
from knncli.neighbours import NO_ROW

HEAP: bool = PER_JOB

STRIDE = 8  # an ordered list is padded in front, with -infinity, to a multiple of this
LAST_LANE = STRIDE - 1
SHORT_LIST = 48


class Lists(NamedTuple):
    """What a kernel has found.

    Args:
        distances: (queries, k or a little more), with the worst in the last place.
        rows: The same shape.
        next_duplicate: (rows,) the next row with the same values, or -1. It may be empty.
        radii: (queries,), or empty. Only rows past its radius enter a query's list.
        ties: A count, and then `query << 32 | row` for as many as fit of the rows that lie exactly
            at a radius. Their duplicates are not listed.
    """

    distances: np.ndarray
    rows: np.ndarray
    next_duplicate: np.ndarray
    radii: np.ndarray
    ties: np.ndarray


def reach(lists: Lists, query: int) -> float:
    """Return the distance past which no row can enter the query's list."""
    return lists.distances[query, lists.distances.shape[1] - 1]


def offer(lists: Lists, query: int, distance: float, row: int) -> None:
    """Put `row`, and then its duplicates, in the query's list for as long as they belong there."""
    distances, rows, next_duplicate, radii, ties = lists
    if len(radii) and distance <= radii[query]:
        if distance == radii[query]:
            ties[0] += 1
            if ties[0] < len(ties):
                ties[ties[0]] = query << 32 | row
        return
    last = distances.shape[1] - 1
    while precedes(distance, row, distances[query, last], rows[query, last]):
        if HEAP:
            sift(distances, rows, query, distance, row, 0)
        else:
            insert(distances, rows, query, distance, row)
        if len(next_duplicate) == 0 or next_duplicate[row] < 0:
            break
        row = next_duplicate[row]


def precedes(distance: float, row: int, other_distance: float, other_row: int) -> bool:
    return (distance < other_distance) | ((distance == other_distance) & (row < other_row))


def insert(distances: np.ndarray, rows: np.ndarray, query: int, distance: float, row: int) -> None:
    """Insert in order, and push the last entry out. A short list takes no branch on its values."""
    start, length = 0, distances.shape[1]
    if length > SHORT_LIST:
        start = length - STRIDE
        while start and precedes(
            distance, row, distances[query, start - 1], rows[query, start - 1]
        ):
            start -= STRIDE
    new, new_row = repeat(distance, STRIDE), repeat(np.int64(row), STRIDE)
    earlier, earlier_rows = repeat(-np.inf, STRIDE), new_row
    for place in range(start, length, STRIDE):
        old, old_rows = load(distances, (query, place), STRIDE), load(rows, (query, place), STRIDE)
        moved, moved_rows = slid(earlier, old, LAST_LANE), slid(earlier_rows, old_rows, LAST_LANE)
        # Each place takes the middle one of its old entry, the entry before that, and the new one.
        store(distances, (query, place), maximum(moved, minimum(old, new)))
        first_rows = where(lanes_precede(old, old_rows, new, new_row), old_rows, new_row)
        store(
            rows,
            (query, place),
            where(lanes_precede(moved, moved_rows, new, new_row), first_rows, moved_rows),
        )
        if length > SHORT_LIST and rows[query, place + LAST_LANE] == NO_ROW:
            break  # the rest is still empty
        earlier, earlier_rows = old, old_rows


def lanes_precede(distances: Any, rows: Any, other: Any, other_row: Any) -> Any:
    return below(distances, other) | (equal(distances, other) & below(rows, other_row))


def sift(
    distances: np.ndarray, rows: np.ndarray, query: int, distance: float, row: int, first: int
) -> None:
    """Replace the root of a heap that runs backwards, from the list's last place to `first`."""
    length = distances.shape[1]
    place = length - 1
    while 2 * place - length >= first:
        child = 2 * place - length
        other = maximum(child - 1, first)
        child -= precedes(
            distances[query, child], rows[query, child], distances[query, other], rows[query, other]
        )
        if not precedes(distance, row, distances[query, child], rows[query, child]):
            break
        distances[query, place], rows[query, place] = distances[query, child], rows[query, child]
        place = child
    distances[query, place], rows[query, place] = distance, row


def sort_heaps(distances: np.ndarray, rows: np.ndarray) -> None:
    """Sort each of the (queries, k) heaps, farthest first."""
    last = distances.shape[1] - 1
    for query in range(len(distances)):
        for place in range(last):
            distance, row = distances[query, place], rows[query, place]
            distances[query, place], rows[query, place] = distances[query, last], rows[query, last]
            sift(distances, rows, query, distance, row, place + 1)
