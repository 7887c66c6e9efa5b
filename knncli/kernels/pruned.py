"""Rule rows out by their sketches, a block at a time, and measure the few that are left.

A sketch is a row of `int16`, handled here in pairs, as one `int32` a step. A *bound* is the
distance between two sketches in the norm `NORM` (squared for L2), or any part of that sum.
A bound that overflows comes out too small, which costs time but never a neighbour.
"""

from typing import Any

import numpy as np

from knncli.kernels.distance import COSINE, INFINITY, Job, distance, sum_ceiling
from knncli.kernels.lists import Found, offer
from knncli.kernels.vectors import (
    CACHE_LINE,
    HAS_WIDE_REGISTERS,
    at_most,
    bits,
    equal,
    load,
    lowest_bit,
    maximum,
    pair_maxima,
    pair_products,
    pairs,
    prefetch,
    repeat,
    store,
)

NORM = 2.0  # set for each job when it is compiled

BLOCK = 32 if HAS_WIDE_REGISTERS else 16  # rows in two vector registers
PAIRED_LANES = 2 * BLOCK
GROUP = 4  # queries that share each load of a block
STAGE = 16  # steps between two looks at whether the block can be abandoned
NO_LIMIT = 2**31 - 1


def search_tiles(job: Job, found: Found, index: tuple, batch: tuple, scratch: tuple) -> None:
    """Visit each query's home tile, so that its limit falls early, and then all the others.

    index: blocks (tiles, blocks, steps, BLOCK), row_ids (tiles, rows), boxes (tiles, 2, steps).
    batch: sketches (queries, steps), heads (steps, queries) for the boxes, each query's home tile,
        the order of the tiles, and the margins for `limit_for`.
    """
    blocks, _, boxes = index
    sketches, heads, homes, tile_order, margins = batch
    limits, active, _, survivors = scratch
    distances = found[0]
    for query in range(len(distances)):
        limits[query] = limit_for(distances[query, -1], margins)

    for visit in range(2 * len(tile_order)):
        at_home = visit < len(tile_order)
        tile = tile_order[visit if at_home else visit - len(tile_order)]
        count = 0  # of the queries that this tile concerns, listed in `active`
        for first in range(0, len(distances), BLOCK):
            mask = bits(equal(load(homes, (first,), BLOCK), repeat(np.int32(tile), BLOCK)))
            if not at_home:
                mask = ~mask & reach_box(heads, first, boxes, tile, limits)
            mask &= (1 << min(BLOCK, len(distances) - first)) - 1
            while mask:
                active[count] = first + lowest_bit(mask)
                count += 1
                mask &= mask - 1

        for block in range(blocks.shape[1] if count else 0):
            for kept in range(screen_block(job[0], index, tile, block, sketches, count, scratch)):
                query, row, bound = survivors[kept, 0], survivors[kept, 1], survivors[kept, 2]
                if row >= 0 and bound <= limits[query]:  # the limit may have fallen meanwhile
                    measured = distance(job, row, query, sum_ceiling(distances[query, -1]))
                    if measured <= distances[query, -1]:
                        offer(found, query, measured, row)
                        limits[query] = limit_for(distances[query, -1], margins)


def screen_block(
    rows: np.ndarray,
    index: tuple,
    tile: int,
    block: int,
    sketches: np.ndarray,
    count: int,
    scratch: tuple,
) -> int:
    """List the (query, row, bound) that the sketches cannot rule out, and start fetching the rows."""
    blocks, row_ids, _ = index
    limits, active, bounds, survivors = scratch
    for spare in range(GROUP):  # so that the last group is full
        active[count + spare] = active[0]
    kept, fetched, line = 0, 0, CACHE_LINE // rows.itemsize
    for first in range(0, count, GROUP):
        group = active[first], active[first + 1], active[first + 2], active[first + 3]
        if not bound_block(blocks, tile, block, sketches, group, limits, bounds):
            continue
        for member in range(min(GROUP, count - first)):
            query = active[first + member]
            mask = bits(at_most(load(bounds, (member, 0), BLOCK), repeat(limits[query], BLOCK)))
            fresh = mask & ~fetched
            fetched |= mask
            while fresh:
                row = row_ids[tile, block * BLOCK + lowest_bit(fresh)]
                for column in range(0, rows.shape[1], line):
                    prefetch(rows, (row, column))
                fresh &= fresh - 1
            while mask:
                lane = lowest_bit(mask)
                survivors[kept, 0], survivors[kept, 1] = query, row_ids[tile, block * BLOCK + lane]
                survivors[kept, 2] = bounds[member, lane]
                kept += 1
                mask &= mask - 1
    return kept


def limit_for(reach: float, margins: tuple[float, float, float]) -> int:
    """The largest bound that a row within `reach` can have; derived in docs/search.md."""
    stretch, slack, cosine_error = margins
    if COSINE:
        reach = np.sqrt(2 * (reach + cosine_error))
    limit = reach * stretch + slack
    if NORM == 2:
        limit *= limit
    return int(limit) if limit < NO_LIMIT else NO_LIMIT


def add_gaps(bounds: Any, gaps: Any) -> Any:
    if NORM == 2:
        return bounds + pair_products(gaps, gaps)
    if NORM == INFINITY:
        return maximum(bounds, pair_maxima(abs(gaps)))
    return bounds + pair_products(abs(gaps), repeat(np.int16(1), PAIRED_LANES))


def reach_box(
    heads: np.ndarray, first: int, boxes: np.ndarray, tile: int, limits: np.ndarray
) -> int:
    """A mask of the `BLOCK` queries from `first` on whose limits reach the tile's box."""
    bounds = repeat(np.int32(0), BLOCK)
    for step in range(len(heads)):
        values = pairs(load(heads, (step, first), BLOCK))
        below = pairs(repeat(boxes[tile, 0, step], BLOCK)) - values
        above = values - pairs(repeat(boxes[tile, 1, step], BLOCK))
        bounds = add_gaps(bounds, maximum(maximum(below, above), repeat(np.int16(0), PAIRED_LANES)))
    return bits(at_most(bounds, load(limits, (first,), BLOCK)))


def bound_block(
    blocks: np.ndarray,
    tile: int,
    block: int,
    sketches: np.ndarray,
    group: tuple,
    limits: np.ndarray,
    bounds: np.ndarray,
) -> bool:
    """Fill `bounds` for four queries and one block, unless every pair passes its limit."""
    q0, q1, q2, q3 = group
    b0 = b1 = b2 = b3 = repeat(np.int32(0), BLOCK)
    for start in range(0, blocks.shape[2], STAGE):
        for step in range(start, min(start + STAGE, blocks.shape[2])):
            values = pairs(load(blocks, (tile, block, step, 0), BLOCK))
            b0 = add_gaps(b0, values - pairs(repeat(sketches[q0, np.uintp(step)], BLOCK)))
            b1 = add_gaps(b1, values - pairs(repeat(sketches[q1, np.uintp(step)], BLOCK)))
            b2 = add_gaps(b2, values - pairs(repeat(sketches[q2, np.uintp(step)], BLOCK)))
            b3 = add_gaps(b3, values - pairs(repeat(sketches[q3, np.uintp(step)], BLOCK)))
        if not bits(
            at_most(b0, repeat(limits[q0], BLOCK))
            | at_most(b1, repeat(limits[q1], BLOCK))
            | at_most(b2, repeat(limits[q2], BLOCK))
            | at_most(b3, repeat(limits[q3], BLOCK))
        ):
            return False
    store(bounds, (0, 0), b0)
    store(bounds, (1, 0), b1)
    store(bounds, (2, 0), b2)
    store(bounds, (3, 0), b3)
    return True
