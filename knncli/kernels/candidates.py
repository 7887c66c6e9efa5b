"""Measure one query's candidates in rounds of rising bounds, until its limit rules out the rest."""

from typing import NamedTuple

import numpy as np

from knncli.kernels.bounds import NORM
from knncli.kernels.compiling import out_of_line
from knncli.kernels.distance import COSINE, Operands, distance, sum_ceiling
from knncli.kernels.lists import Lists, offer, reach, settle
from knncli.kernels.vectors import (
    CACHE_LINE,
    at_most,
    bit_count,
    bits,
    load,
    lowest_bit,
    maximum,
    minimum,
    prefetch,
    repeat,
    square_root,
    store,
    where,
)

NO_LIMIT = 2**31 - 1
WORD = 64  # candidates that are compared at once, for one mask
FETCH_AHEAD = 8  # rows


class Margins(NamedTuple):
    """What turns a distance into a limit on bounds; derived in docs/search.md."""

    stretch: float
    slack: float
    cosine_error: float


class Candidates(NamedTuple):
    """The rows that wait to be measured.

    Args:
        counts: (queries,) how many each query has.
        bounds: (queries, room), where the room is for `enough`, a tile and a `WORD`.
        places: The same shape: where the candidates are in `Tiles.row_ids`.
        enough: How many are worth measuring.
        rows: (room,) working memory for one round.
        distances: The same.
    """

    counts: np.ndarray
    bounds: np.ndarray
    places: np.ndarray
    enough: int
    k: int
    rows: np.ndarray
    distances: np.ndarray


@out_of_line
def measure(
    operands: Operands,
    lists: Lists,
    row_ids: np.ndarray,
    query: int,
    margins: Margins,
    waiting: Candidates,
) -> int:
    """Offer a query what matters of its candidates, and return its new limit."""
    rows, distances, count = waiting.rows, waiting.distances, waiting.counts[query]
    waiting.counts[query] = 0
    store(waiting.bounds, (query, count), repeat(np.int32(NO_LIMIT), WORD))
    lowest, wanted = -NO_LIMIT - 1, waiting.k
    while True:
        limit = limit_for(reach(lists, query), margins)
        if lowest > limit:
            return limit
        highest = cut_off(waiting.bounds, query, count, wanted, maximum(lowest, 0), limit)
        chosen = pick_rows(waiting, query, count, lowest, highest, row_ids)
        # Measuring them all before any is offered lets the processor overlap the work.
        ceiling = sum_ceiling(reach(lists, query))
        for at in range(-FETCH_AHEAD, chosen):
            if at + FETCH_AHEAD < chosen:
                fetch_row(operands.rows, rows[at + FETCH_AHEAD])
            if at >= 0:
                distances[at] = distance(operands, rows[at], query, ceiling)
        for at in range(chosen):
            offer(lists, query, distances[at], rows[at])
        settle(lists, query)
        lowest, wanted = highest + 1, 2 * wanted


def cut_off(bounds: np.ndarray, query: int, count: int, wanted: int, low: int, high: int) -> int:
    """Bisect for a value up to `high` with about `wanted` of the first `count` bounds within."""
    value = high
    while count > wanted:
        within = first = 0
        while first < count:
            is_within = at_most(load(bounds, (query, first), WORD), repeat(np.int32(value), WORD))
            within, first = within + bit_count(bits(is_within)), first + WORD
        low, high = where(within < wanted, value + 1, low), where(within < wanted, high, value)
        if (wanted <= within) & (within <= wanted + wanted // 8 + 2) | (
            high - low <= high // 256 + 1
        ):
            break
        value = int(square_root((low + 1.0) * high))  # bounds can be of any size
    return high


def pick_rows(
    waiting: Candidates, query: int, count: int, lowest: int, highest: int, row_ids: np.ndarray
) -> int:
    """List the rows whose bounds lie from `lowest` to `highest`, and return how many they are."""
    chosen = first = 0
    while first < count:
        some = load(waiting.bounds, (query, first), WORD)
        is_above = at_most(repeat(np.int32(lowest), WORD), some)
        mask = bits(is_above & at_most(some, repeat(np.int32(highest), WORD)))
        mask &= ~(-2 << (minimum(count - first, WORD) - 1))  # since `1 << 64` is undefined
        while mask:
            row = row_ids[waiting.places[query, first + lowest_bit(mask)]]
            waiting.rows[chosen] = row
            chosen, mask = chosen + (row >= 0), mask & (mask - 1)
        first += WORD
    return chosen


def fetch_row(rows: np.ndarray, row: int) -> None:
    """Start fetching a row from memory."""
    column = 0
    while column < rows.shape[1]:
        prefetch(rows, (row, column))
        column += CACHE_LINE // rows.itemsize


def limit_for(distance: float, margins: Margins) -> int:
    """Return the largest bound that a row within `distance` can have."""
    if COSINE:
        distance = square_root(2 * (distance + margins.cosine_error))
    limit = distance * margins.stretch + margins.slack
    if NORM == 2:
        limit *= limit
    return int(limit) if limit < NO_LIMIT else NO_LIMIT
