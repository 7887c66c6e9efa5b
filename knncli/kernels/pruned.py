"""Gather the rows that their sketches cannot rule out, and measure those, likeliest first.

Measuring a row costs as much as bounding hundreds. So candidates wait until a query has several
times k of them: the likeliest then lower its limit, which rules out most of the others.
"""

from typing import NamedTuple

import numpy as np

from knncli.kernels.bounds import BLOCK, GROUP, GroupBounds, Probes, Tiles, bound_tile, reach_box
from knncli.kernels.candidates import Candidates, Margins, limit_for, measure
from knncli.kernels.distance import Operands
from knncli.kernels.lists import Lists, reach
from knncli.kernels.vectors import (
    bit_count,
    bits,
    equal,
    lane_numbers,
    load,
    lowest_bit,
    maximum,
    minimum,
    repeat,
    store,
)

WORD = 64  # bits of a mask that are read at once


class Route(NamedTuple):
    """Some visits to tiles. A long search comes in several routes, so that it can be interrupted.

    A visit to `~tile` is for the queries whose home it is, so that their limits fall early. A visit
    to `tile` is for all the others.
    """

    visits: np.ndarray  # (visits,)
    is_last: bool  # then no candidate may be left waiting
    margins: Margins


class TileScratch(NamedTuple):
    """Working memory that holds nothing from one tile to the next."""

    active: np.ndarray  # (queries + GROUP,) the queries that the tile concerns
    found: GroupBounds


def search_tiles(
    operands: Operands,
    lists: Lists,
    tiles: Tiles,
    probes: Probes,
    route: Route,
    waiting: Candidates,
    scratch: TileScratch,
) -> None:
    """Gather candidates along the route, and measure them whenever a query has enough."""
    queries, (visits, is_last, margins), (active, found) = len(operands.queries), route, scratch
    for query in range(queries):
        probes.limits[query] = limit_for(reach(lists, query), margins)
    for visit in range(len(visits)):
        at_home, tile = visits[visit] < 0, maximum(visits[visit], ~visits[visit])
        count = list_active(tiles, tile, probes, queries, at_home, active)
        enough = waiting.k if at_home else waiting.enough
        for first in range(0, count, GROUP):
            if not bound_tile(tiles, tile, probes, active, first, found):
                continue
            for member in range(minimum(count - first, GROUP)):
                query = active[first + member]
                ready = gather(found, member, tile, waiting, query, enough)
                if ready:
                    probes.limits[query] = measure(
                        operands, lists, tiles.row_ids, query, margins, waiting, ready
                    )
    for query in range(queries * is_last):
        measure(operands, lists, tiles.row_ids, query, margins, waiting, take_up(waiting, query))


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
    store(active, (count,), repeat(active[0], GROUP))  # so that the last group is full
    return count


def gather(
    found: GroupBounds, member: int, tile: int, waiting: Candidates, query: int, enough: int
) -> int:
    """Add what a tile holds for one member of the group to that query's candidates.

    If they are then enough, move them to where they are measured and return their number, else 0.
    """
    total = waiting.counts[query]
    for word in range(found.words.shape[1]):
        total += bit_count(found.words[member, word])
    if total < enough:
        end = waiting.first_place + query * waiting.enough + waiting.counts[query]
        waiting.counts[query], total = total, 0
    else:
        end = take_up(waiting, query)
    for word in range(found.words.shape[1]):
        mask, start = found.words[member, word], word * WORD
        first = tile * found.bounds.shape[1] + start
        if mask == -1:  # as in all of a query's first tile
            store(waiting.bounds, (end,), load(found.bounds, (member, start), WORD))
            store(waiting.places, (end,), repeat(np.int32(first), WORD) + lane_numbers(WORD))
            mask, end = 0, end + WORD
        while mask:
            waiting.bounds[end] = found.bounds[member, start + lowest_bit(mask)]
            waiting.places[end] = first + lowest_bit(mask)
            mask, end = mask & (mask - 1), end + 1
    return total


def take_up(waiting: Candidates, query: int) -> int:
    """Move a query's candidates to where they are measured, and return their number."""
    count, start, at = waiting.counts[query], waiting.first_place + query * waiting.enough, 0
    waiting.counts[query] = 0
    while at < count:
        store(waiting.bounds, (at,), load(waiting.bounds, (start + at,), BLOCK))
        store(waiting.places, (at,), load(waiting.places, (start + at,), BLOCK))
        at += BLOCK
    return count
