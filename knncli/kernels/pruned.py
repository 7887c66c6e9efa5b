"""Gather the rows that their sketches cannot rule out, and measure those, likeliest first.

Measuring a row costs as much as bounding hundreds. So candidates wait until a query has several
times k of them: the likeliest then lower its limit, which rules out most of the others.
"""

from typing import NamedTuple

import numpy as np

from knncli.kernels.bounds import BLOCK, Probes, Sieve, Tiles, reach_box, sift
from knncli.kernels.candidates import Candidates, Margins, limit_for, measure
from knncli.kernels.distance import Operands
from knncli.kernels.lists import Lists, reach
from knncli.kernels.vectors import (
    at_most,
    bits,
    broadcast,
    equal,
    lane_numbers,
    load,
    lowest_bit,
    maximum,
    minimum,
    repeat,
    store,
)

CHUNK = 128  # queries whose sketches and bounds stay in the first-level cache


class Route(NamedTuple):
    """Some visits to tiles. A long search comes in several routes, so that it can be interrupted.

    A visit to `~tile` is for the queries whose home it is, so that their limits fall early. A visit
    to `tile` is for all the others.
    """

    visits: np.ndarray  # (visits,)
    is_last: bool  # then no candidate may be left waiting
    margins: Margins


def search_tiles(
    operands: Operands,
    lists: Lists,
    tiles: Tiles,
    probes: Probes,
    route: Route,
    waiting: Candidates,
    sieve: Sieve,
) -> None:
    """Gather candidates along the route, and measure them whenever a query has enough."""
    queries, (visits, is_last, margins) = len(operands.queries), route
    blocks = len(tiles.blocks) // len(tiles.boxes)
    for query in range(queries):
        probes.limits[query] = limit_for(reach(lists, query), margins)
    for visit in range(len(visits)):
        at_home, tile = visits[visit] < 0, maximum(visits[visit], ~visits[visit])
        count = list_active(tiles, tile, probes, queries, at_home, sieve.queries)
        enough, first = waiting.k if at_home else waiting.enough, 0
        while first < count:
            stop = minimum(first + CHUNK, count)
            for block in range(tile * blocks, (tile + 1) * blocks):
                start, end = sift(tiles, block, probes, sieve, first, stop)
                for at in range(start, end):
                    gather(sieve.bounds, block, sieve.queries[at], probes.limits, waiting)
            for at in range(first, stop):
                query = sieve.queries[at]
                if waiting.counts[query] >= enough:
                    probes.limits[query] = measure(
                        operands, lists, tiles.row_ids, query, margins, waiting
                    )
            first = stop
    for query in range(queries * is_last):
        measure(operands, lists, tiles.row_ids, query, margins, waiting)


def list_active(
    tiles: Tiles, tile: int, probes: Probes, queries: int, at_home: bool, active: np.ndarray
) -> int:
    """List the queries that a visit concerns, and return how many they are."""
    count = first = 0
    while first < queries:
        mask = bits(equal(load(probes.homes, (first,), BLOCK), repeat(np.int32(tile), BLOCK)))
        if not at_home:
            mask = ~mask & reach_box(tiles, tile, probes, first)
        mask &= (1 << minimum(queries - first, BLOCK)) - 1
        while mask:
            active[count] = first + lowest_bit(mask)
            count += 1
            mask &= mask - 1
        first += BLOCK
    return count


def gather(
    bounds: np.ndarray, block: int, query: int, limits: np.ndarray, waiting: Candidates
) -> None:
    """Add the block's rows that are within the query's limit to its candidates."""
    some, end, start = load(bounds, (query, 0), BLOCK), waiting.counts[query], block * BLOCK
    mask = bits(at_most(some, broadcast(limits, (query,), BLOCK)))
    if mask == (1 << BLOCK) - 1:  # as in all of a query's first tile
        store(waiting.bounds, (query, end), some)
        store(waiting.places, (query, end), repeat(np.int32(start), BLOCK) + lane_numbers(BLOCK))
        mask, end = 0, end + BLOCK
    while mask:
        waiting.bounds[query, end] = bounds[query, lowest_bit(mask)]
        waiting.places[query, end] = start + lowest_bit(mask)
        mask, end = mask & (mask - 1), end + 1
    waiting.counts[query] = end
