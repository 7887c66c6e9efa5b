"""Gather the rows that their sketches cannot rule out, and measure those, likeliest first.

Measuring a row costs as much as bounding hundreds. So candidates wait until a query has several
times k of them: the likeliest then lower its limit, which rules out most of the others.
"""

from typing import NamedTuple

import numpy as np

from knncli.kernels.bounds import (
    BLOCK,
    GROUP,
    NORM,
    ZEROS,
    GroupBounds,
    Probes,
    Tiles,
    bound_tile,
    reach_box,
)
from knncli.kernels.distance import COSINE, Operands, distance, sum_ceiling
from knncli.kernels.lists import Lists, offer, reach
from knncli.kernels.vectors import (
    CACHE_LINE,
    at_most,
    bits,
    equal,
    lane_numbers,
    load,
    lowest_bit,
    maximum,
    minimum,
    prefetch,
    repeat,
    square_root,
    store,
    total,
    where,
)

NO_LIMIT = 2**31 - 1
WORD = 64  # bits of a mask that are read at once
FETCH_AHEAD = 4  # rows


class Margins(NamedTuple):
    """What turns a distance into a limit on bounds; derived in docs/search.md."""

    stretch: float
    slack: float
    cosine_error: float


class Route(NamedTuple):
    """Some visits to tiles. A long search comes in several routes, so that it can be interrupted.

    A visit to `~tile` is for the queries whose home it is, so that their limits fall early. A visit
    to `tile` is for all the others.
    """

    visits: np.ndarray  # (visits,)
    is_last: bool  # then no candidate may be left waiting


class Candidates(NamedTuple):
    """The rows that wait to be measured. There is room for `enough`, a tile and a block more."""

    counts: np.ndarray  # (queries,)
    bounds: np.ndarray  # (queries, room)
    places: np.ndarray  # (queries, room) in `Tiles.row_ids`
    k: int
    enough: int  # how many are worth measuring


class TileScratch(NamedTuple):
    """Working memory that holds nothing from one tile to the next."""

    active: np.ndarray  # (queries + GROUP,) the queries that the tile concerns
    found: GroupBounds
    rows: np.ndarray  # (room,) the candidates that are being measured
    distances: np.ndarray  # (room,)


def search_tiles(
    operands: Operands,
    lists: Lists,
    tiles: Tiles,
    probes: Probes,
    route: Route,
    margins: Margins,
    waiting: Candidates,
    scratch: TileScratch,
) -> None:
    """Gather candidates along the route, and measure them whenever a query has enough."""
    queries, visits, active = len(operands.queries), route.visits, scratch.active
    for query in range(queries):
        probes.limits[query] = limit_for(reach(lists, query), margins)
    for visit in range(len(visits) + route.is_last):
        if visit < len(visits):
            at_home, tile = visits[visit] < 0, maximum(visits[visit], ~visits[visit])
            count = list_active(tiles, tile, probes, queries, at_home, active)
            gather(tiles, tile, probes, count, waiting, scratch)
            enough = waiting.k if at_home else waiting.enough
        else:
            count, enough = queries, 1
            for query in range(queries):
                active[query] = query
        for at in range(count):
            query = active[at]
            if waiting.counts[query] >= enough:
                limit = measure(operands, lists, tiles.row_ids, query, margins, waiting, scratch)
                probes.limits[query], waiting.counts[query] = limit, 0


def list_active(
    tiles: Tiles, tile: int, probes: Probes, queries: int, at_home: bool, active: np.ndarray
) -> int:
    """List the queries that a visit concerns, and return how many they are."""
    count = 0
    for first in range(0, queries, BLOCK):
        mask = bits(equal(load(probes.homes, (first,), BLOCK), repeat(np.int32(tile), BLOCK)))
        if not at_home:
            mask = ~mask & reach_box(tiles, tile, probes, first)
        mask &= first_lanes(queries - first)
        while mask:
            active[count] = first + lowest_bit(mask)
            count += 1
            mask &= mask - 1
    for spare in range(GROUP):  # so that the last group is full
        active[count + spare] = active[0]
    return count


def gather(
    tiles: Tiles, tile: int, probes: Probes, count: int, waiting: Candidates, scratch: TileScratch
) -> None:
    """Add the tile's rows that are within their limits to the active queries' candidates."""
    active, found = scratch.active, scratch.found
    first_place = tile * found.bounds.shape[1]
    for first in range(0, count, GROUP):
        group = active[first], active[first + 1], active[first + 2], active[first + 3]
        if not bound_tile(tiles, tile, probes, group, found):
            continue
        for member in range(minimum(count - first, GROUP)):
            query = active[first + member]
            end = waiting.counts[query]
            for word in range(found.words.shape[1]):
                mask, start = found.words[member, word], word * WORD
                if mask == -1:  # as in all of a query's first tile
                    places = repeat(np.int32(first_place + start), WORD) + lane_numbers(WORD)
                    store(waiting.bounds, (query, end), load(found.bounds, (member, start), WORD))
                    store(waiting.places, (query, end), places)
                    mask, end = 0, end + WORD
                while mask:
                    row = start + lowest_bit(mask)
                    waiting.bounds[query, end] = found.bounds[member, row]
                    waiting.places[query, end] = first_place + row
                    mask, end = mask & (mask - 1), end + 1
            waiting.counts[query] = end


def measure(
    operands: Operands,
    lists: Lists,
    row_ids: np.ndarray,
    query: int,
    margins: Margins,
    waiting: Candidates,
    scratch: TileScratch,
) -> int:
    """Offer a query its candidates, in rounds of rising bounds, and return its new limit."""
    bounds, count, rows = waiting.bounds, waiting.counts[query], scratch.rows
    store(bounds, (query, count), repeat(np.int32(NO_LIMIT), BLOCK))
    lowest, wanted = -NO_LIMIT - 1, waiting.k
    limit = limit_for(reach(lists, query), margins)
    while lowest <= limit:
        highest, chosen = cut_off(bounds, query, count, wanted, maximum(lowest, 0), limit), 0
        for first in range(0, count, BLOCK):
            some = load(bounds, (query, first), BLOCK)
            is_above = at_most(repeat(np.int32(lowest), BLOCK), some)
            mask = bits(is_above & at_most(some, repeat(np.int32(highest), BLOCK)))
            mask &= first_lanes(count - first)
            while mask:
                rows[chosen] = row_ids[waiting.places[query, first + lowest_bit(mask)]]
                chosen += rows[chosen] >= 0
                mask &= mask - 1
        # Measuring them all before any is offered lets the processor overlap the work.
        ceiling = sum_ceiling(reach(lists, query))
        for at in range(-FETCH_AHEAD, chosen):
            if at + FETCH_AHEAD < chosen:
                fetch_row(operands.rows, rows[at + FETCH_AHEAD])
            if at >= 0:
                scratch.distances[at] = distance(operands, rows[at], query, ceiling)
        for at in range(chosen):
            offer(lists, query, scratch.distances[at], rows[at])
        lowest, wanted = highest + 1, 2 * wanted
        limit = limit_for(reach(lists, query), margins)
    return limit


def cut_off(bounds: np.ndarray, query: int, count: int, wanted: int, low: int, high: int) -> int:
    """Bisect for a value up to `high` that about `wanted` of a query's `count` bounds are within."""
    value, ones = high, repeat(np.int32(1), BLOCK)
    while True:
        tallies = repeat(ZEROS, BLOCK)
        for first in range(0, count, BLOCK):
            is_within = at_most(load(bounds, (query, first), BLOCK), repeat(np.int32(value), BLOCK))
            tallies = where(is_within, tallies + ones, tallies)
        within = total(tallies)
        if within < wanted:
            low = value + 1
        else:
            high = value
        if wanted <= within <= wanted + wanted // 4 + 1 or high - low <= high // 256:
            return high
        value = (low + high) // 2


def fetch_row(rows: np.ndarray, row: int) -> None:
    """Start fetching a row from memory."""
    per_line = CACHE_LINE // rows.itemsize
    for line in range((rows.shape[1] + per_line - 1) // per_line):
        prefetch(rows, (row, line * per_line))


def first_lanes(count: int) -> int:
    """Return the mask of a block's first `count` lanes."""
    return (1 << minimum(count, BLOCK)) - 1


def limit_for(distance: float, margins: Margins) -> int:
    """Return the largest bound that a row within `distance` can have."""
    if COSINE:
        distance = square_root(2 * (distance + margins.cosine_error))
    limit = distance * margins.stretch + margins.slack
    if NORM == 2:
        limit *= limit
    return int(limit) if limit < NO_LIMIT else NO_LIMIT
