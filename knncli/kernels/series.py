"""Dynamic time warping, of one query against a vector of rows at once.

Each lane does the steps of `metrics.Warping` for one row, and so gives the same bits. Rows are taken
in the order of their LB_Keogh bounds, and are abandoned early, as in Rakthanmanon and others,
"Searching and Mining Trillions of Time Series Subsequences under Dynamic Time Warping", 2012.
"""

from typing import Any, NamedTuple

import numpy as np

from knncli.jit.language import (
    PER_JOB,
    as_float64,
    bits,
    float_bits,
    from_float_bits,
    load,
    maximum,
    minimum,
    repeat,
    square_root,
    store,
    total,
    where,
)
from knncli.kernels.distances import INFINITY, LANES, Operands, sum_ceiling
from knncli.kernels.topk import ENTRY, STRIDE, Lists, offer, reach, settle, sort_entries

PRUNES: bool = PER_JOB
RAGGED: bool = PER_JOB  # the series differ in length, so each lane has its own band

WIDTH = 4 * STRIDE  # rows at once: a cell waits for the one before, so one register would idle
SORTED_ROWS = 1024  # that are bounded and put in order at a time
LENGTH, BEHIND, AHEAD, BOUND, RESULT = range(5)  # the lines of `Scratch.lanes`


class Series(NamedTuple):
    """What is known of the rows and the queries, beside their values."""

    row_lengths: np.ndarray  # (rows,)
    query_lengths: np.ndarray  # (queries,)
    steps: np.ndarray  # (columns + 1,) the window in steps, by the length of the longer series
    envelopes: (
        np.ndarray
    )  # (queries, 2, columns) the lowest and highest that a row's value can meet


class Scratch(NamedTuple):
    """The working memory of one call."""

    entries: np.ndarray  # (2 * ENTRY * SORTED_ROWS,) bounds and rows, for `sort_entries`
    values: np.ndarray  # (columns, WIDTH) the rows in the lanes
    costs: np.ndarray  # (columns, WIDTH) of the best paths to each of the query's places
    lanes: np.ndarray  # (5, WIDTH)


def warp_rows(
    operands: Operands, lists: Lists, series: Series, scratch: Scratch, start: int, stop: int
) -> None:
    """Offer a span of at most `SORTED_ROWS` rows."""
    entries, lanes = scratch.entries, scratch.lanes
    for query in range(len(operands.queries)):
        end, ceiling = 0, sum_ceiling(reach(lists, query)) if PRUNES else INFINITY
        for row in range(start, stop):
            bound = lower_bound(operands.rows, row, series, query) if PRUNES else 0.0
            entries[end], entries[end + 1] = float_bits(bound), row
            end += ENTRY * (bound <= ceiling)
        at = sort_entries(entries, end)
        end += at
        while at < end and from_float_bits(entries[at]) <= ceiling:
            count = minimum(WIDTH, (end - at) // ENTRY)
            fill_lanes(operands.rows, series, scratch, query, at, count)
            warp(operands.queries, series, scratch, query, ceiling)
            for lane in range(count):
                if lanes[RESULT, lane] <= ceiling:
                    distance = square_root(lanes[RESULT, lane])
                    offer(lists, query, distance, entries[at + ENTRY * lane + 1])
            at += ENTRY * count
            if PRUNES:
                settle(lists, query)
                ceiling = sum_ceiling(reach(lists, query))


def lower_bound(rows: np.ndarray, row: int, series: Series, query: int) -> float:
    """Sum the least that each of a row's values can cost."""
    length, envelopes = series.row_lengths[row], series.envelopes
    in_lanes, sums = length - length % LANES, repeat(0.0, LANES)
    for at in range(0, in_lanes, LANES):
        low, high = load(envelopes, (query, 0, at), LANES), load(envelopes, (query, 1, at), LANES)
        sums = sums + least_cost(as_float64(load(rows, (row, at), LANES)), low, high)
    result = total(sums)
    for at in range(in_lanes, length):
        value = np.float64(rows[row, at])
        result += least_cost(value, envelopes[query, 0, at], envelopes[query, 1, at])
    return result


def least_cost(value: Any, low: Any, high: Any) -> Any:
    outside = value - minimum(maximum(value, low), high)
    return outside * outside


def fill_lanes(
    rows: np.ndarray, series: Series, scratch: Scratch, query: int, first: int, count: int
) -> None:
    """Lay out the rows of `count` entries. The last of them also fills any spare lanes."""
    entries, values, _, lanes = scratch
    for lane in range(WIDTH):
        entry = first + ENTRY * minimum(lane, count - 1)
        row = entries[entry + 1]
        length, other = series.row_lengths[row], series.query_lengths[query]
        longer = maximum(length, other)
        lanes[LENGTH, lane], lanes[BOUND, lane] = length, from_float_bits(entries[entry])
        lanes[BEHIND, lane] = series.steps[longer] + longer - other
        lanes[AHEAD, lane] = series.steps[longer] + longer - length
        for at in range(rows.shape[1]):
            values[at, lane] = rows[row, at]


def warp(queries: np.ndarray, series: Series, scratch: Scratch, query: int, ceiling: float) -> None:
    """Find each lane's least sum of squares. One that is over `ceiling` may come out larger still.

    Only the latest line of the table of costs is kept, and each cell overwrites the one above it.
    """
    _, values, costs, lanes = scratch
    length, never = series.query_lengths[query], repeat(INFINITY, WIDTH)
    longest = most_behind = most_ahead = 0
    for lane in range(WIDTH):
        longest = maximum(longest, int(lanes[LENGTH, lane]))
        most_behind = maximum(most_behind, int(lanes[BEHIND, lane]))
        most_ahead = maximum(most_ahead, int(lanes[AHEAD, lane]))
    for place in range(length):
        store(costs, (place, 0), never)
    store(lanes, (RESULT, 0), never)
    allowed, first, corner = ceiling - load(lanes, (BOUND, 0), WIDTH), 0, repeat(0.0, WIDTH)
    for at in range(longest):
        value, left = load(values, (at, 0), WIDTH), never
        if first < at - most_behind:
            corner, first = load(costs, (first, 0), WIDTH), first + 1
        stop = minimum(length, at + most_ahead + 1)
        for place in range(first, stop):
            above, step = load(costs, (place, 0), WIDTH), value - queries[query, place]
            left, corner = step * step + minimum(minimum(corner, above), left), above
            if RAGGED:
                is_inside = load(lanes, (BEHIND, 0), WIDTH) >= at - place
                is_inside = is_inside & (load(lanes, (AHEAD, 0), WIDTH) >= place - at)
                left = where(is_inside, left, never)
            store(costs, (place, 0), left)
        is_last, corner = load(lanes, (LENGTH, 0), WIDTH) == at + 1, never
        store(lanes, (RESULT, 0), where(is_last, left, load(lanes, (RESULT, 0), WIDTH)))
        if PRUNES:
            # A cell is dead if it costs more than is `allowed` by the bound of the values to come.
            low, high = series.envelopes[query, 0, at], series.envelopes[query, 1, at]
            allowed = allowed + least_cost(value, repeat(low, WIDTH), repeat(high, WIDTH))
            while first < stop and not bits(load(costs, (first, 0), WIDTH) <= allowed):
                first += 1
            if first == stop:
                return
