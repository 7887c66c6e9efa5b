"""Bound distances from below by sketches, for a block of rows and a group of queries at once.

A sketch is a row of `int16`, handled here in pairs, as one `int32` a *step*. Its numeric steps come
first, and then the codes of its categories. A *bound* is the distance between two sketches in the
norm `NORM` (squared for L2), or any part of that sum. A bound that overflows comes out too small,
which costs time but never a neighbour.
"""

from typing import Any, NamedTuple

import numpy as np

from knncli.kernels.compiling import PER_JOB
from knncli.kernels.distance import CATEGORIES, INFINITY
from knncli.kernels.vectors import (
    any_lane,
    at_most,
    bits,
    broadcast,
    broadcast_pair,
    equal,
    lesser_half,
    load,
    load_pairs,
    magnitude,
    maximum,
    minimum,
    pair_maxima,
    pair_products,
    pairs,
    repeat,
    store,
    where,
)

NORM: float = PER_JOB
BLOCK: int = PER_JOB  # the rows whose bounds fill two vector registers

GROUP = 4  # queries that share each load of a block
ZEROS, ONES = np.int32(0), np.int32(0x10001)  # as pairs of `int16`


class Tiles(NamedTuple):
    """The sketches of the rows, in tiles of near rows. All tiles have the same number of blocks.

    Args:
        blocks: (blocks, steps * BLOCK) the sketches.
        squares: (blocks, stages * BLOCK) the sum of squares in each stage, which only L2 reads.
        row_ids: (blocks * BLOCK,) the number of the row in each place, or -1.
        boxes: (tiles, 2, head steps) the lowest and highest of the most telling coordinates.
        box_rules: (2, head steps) a cap and then a factor for the gap to a box, so that any gap in
            a category counts as one mismatch.
        stage_ends: (stages,) the steps before which a block is abandoned if no pair is within its
            limit. The last is the number of numeric steps.
        mismatch: The gap between two different categories.
    """

    blocks: np.ndarray
    squares: np.ndarray
    row_ids: np.ndarray
    boxes: np.ndarray
    box_rules: np.ndarray
    stage_ends: np.ndarray
    mismatch: int


class Probes(NamedTuple):
    """The sketches of a batch of queries. The last three are padded to a multiple of `BLOCK`.

    Args:
        sketches: (queries, steps). For L2 the numeric steps are multiplied by -2.
        squares: (queries, stages) as for the rows, before that multiplication.
        heads: (head steps, queries) the coordinates that the boxes have.
        homes: (queries,) the tile that each query falls in.
        limits: (queries,) the largest bound that a row can have and still matter.
    """

    sketches: np.ndarray
    squares: np.ndarray
    heads: np.ndarray
    homes: np.ndarray
    limits: np.ndarray


class GroupBounds(NamedTuple):
    """What one tile comes to for one group of queries.

    Args:
        bounds: (GROUP, tile rows), filled at least where the masks are set.
        masks: (GROUP, blocks) of `BLOCK` bits each, set for the rows within the query's limit.
        words: (GROUP, words) the same memory, 64 bits at a time.
    """

    bounds: np.ndarray
    masks: np.ndarray
    words: np.ndarray


def reach_box(tiles: Tiles, tile: int, probes: Probes, first: int) -> int:
    """Return a mask of the `BLOCK` queries from `first` on whose limits reach the tile's box."""
    bounds = zeros = repeat(ZEROS, BLOCK)
    for step in range(len(probes.heads)):
        values = pairs(load(probes.heads, (step, first), BLOCK))
        below = pairs(broadcast(tiles.boxes, (tile, 0, step), BLOCK)) - values
        above = values - pairs(broadcast(tiles.boxes, (tile, 1, step), BLOCK))
        gaps = maximum(maximum(below, above), pairs(zeros))
        if CATEGORIES:
            gaps = minimum(gaps, pairs(broadcast(tiles.box_rules, (0, step), BLOCK)))
            gaps = gaps * pairs(broadcast(tiles.box_rules, (1, step), BLOCK))
        bounds = add_gaps(bounds, gaps)
    return bits(at_most(bounds, load(probes.limits, (first,), BLOCK)))


def bound_tile(
    tiles: Tiles, tile: int, probes: Probes, active: np.ndarray, first: int, found: GroupBounds
) -> bool:
    """Bound a tile for four queries from `active[first]` on. Tell whether any row is in reach."""
    sketches, squares, limits = probes.sketches, probes.squares, probes.limits
    q0, q1, q2, q3 = active[first], active[first + 1], active[first + 2], active[first + 3]
    l0, l1, l2, l3 = limits[q0], limits[q1], limits[q2], limits[q3]
    blocks, any_within = len(tiles.blocks) // len(tiles.boxes), False
    for number in range(blocks):
        block = tile * blocks + number
        b0 = b1 = b2 = b3 = repeat(ZEROS, BLOCK)
        if CATEGORIES:
            b0, b1, b2, b3 = bound_categories(tiles, block, sketches, (q0, q1, q2, q3))
        stage = step = 0
        is_within = True
        while is_within and stage < len(tiles.stage_ends):
            if NORM == 2:
                row_squares = load(tiles.squares, (block, stage * BLOCK), BLOCK)
                b0 = b0 + (row_squares + broadcast(squares, (q0, stage), BLOCK))
                b1 = b1 + (row_squares + broadcast(squares, (q1, stage), BLOCK))
                b2 = b2 + (row_squares + broadcast(squares, (q2, stage), BLOCK))
                b3 = b3 + (row_squares + broadcast(squares, (q3, stage), BLOCK))
            while step < tiles.stage_ends[stage]:
                values = load_pairs(tiles.blocks, (block, step * BLOCK), BLOCK)
                b0 = add_step(b0, values, broadcast_pair(sketches, (q0, step), BLOCK))
                b1 = add_step(b1, values, broadcast_pair(sketches, (q1, step), BLOCK))
                b2 = add_step(b2, values, broadcast_pair(sketches, (q2, step), BLOCK))
                b3 = add_step(b3, values, broadcast_pair(sketches, (q3, step), BLOCK))
                step += 1
            stage += 1
            is_within = any_lane(
                may_pass(b0, l0) | may_pass(b1, l1) | may_pass(b2, l2) | may_pass(b3, l3)
            )
        if is_within:
            any_within = True
            store(found.bounds, (0, number * BLOCK), b0)
            store(found.bounds, (1, number * BLOCK), b1)
            store(found.bounds, (2, number * BLOCK), b2)
            store(found.bounds, (3, number * BLOCK), b3)
        for member in range(GROUP):
            mask = 0
            if is_within:
                bounds = load(found.bounds, (member, number * BLOCK), BLOCK)
                mask = bits(at_most(bounds, broadcast(limits, (active[first + member],), BLOCK)))
            found.masks[member, number] = mask
    return any_within


def may_pass(bounds: Any, limit: int) -> Any:
    """Compare two rows in each lane, since flags that fill just one register are cheap to test."""
    return at_most(lesser_half(bounds), lesser_half(repeat(limit, BLOCK)))


def bound_categories(tiles: Tiles, block: int, sketches: np.ndarray, group: tuple) -> tuple:
    """Return four queries' bounds from the codes alone. Each `int16` lane counts mismatches."""
    q0, q1, q2, q3 = group
    first = tiles.stage_ends[len(tiles.stage_ends) - 1]
    m0 = m1 = m2 = m3 = pairs(repeat(np.int32((sketches.shape[1] - first) * ONES), BLOCK))
    for step in range(first, sketches.shape[1]):
        codes = load(tiles.blocks, (block, step * BLOCK), BLOCK)
        m0 = less_matches(m0, codes, broadcast(sketches, (q0, step), BLOCK))
        m1 = less_matches(m1, codes, broadcast(sketches, (q1, step), BLOCK))
        m2 = less_matches(m2, codes, broadcast(sketches, (q2, step), BLOCK))
        m3 = less_matches(m3, codes, broadcast(sketches, (q3, step), BLOCK))
    gap = tiles.mismatch
    return as_bounds(m0, gap), as_bounds(m1, gap), as_bounds(m2, gap), as_bounds(m3, gap)


def less_matches(counts: Any, codes: Any, query: Any) -> Any:
    """Take 1 from each count whose code is the query's."""
    return where(equal(pairs(codes), pairs(query)), counts - pairs(repeat(ONES, BLOCK)), counts)


def as_bounds(counts: Any, gap: int) -> Any:
    """Turn pairs of counts of mismatches into bounds."""
    mismatches = pair_products(counts, pairs(repeat(ONES, BLOCK)))
    if NORM == INFINITY:
        mismatches = minimum(mismatches, repeat(np.int32(1), BLOCK))
    return mismatches * repeat(np.int32(gap * gap if NORM == 2 else gap), BLOCK)


def add_step(bounds: Any, values: Any, query: Any) -> Any:
    """Add two coordinates. L2 needs only -2xq here, since (x - q)² = x² + q² - 2xq."""
    if NORM == 2:
        return bounds + pair_products(values, query)
    return add_gaps(bounds, magnitude(values - query))


def add_gaps(bounds: Any, gaps: Any) -> Any:
    """Add two `int16` gaps, which are not negative, to each `int32` bound."""
    if NORM == 2:
        return bounds + pair_products(gaps, gaps)
    if NORM == INFINITY:
        return maximum(bounds, pair_maxima(gaps))
    return bounds + pair_products(gaps, pairs(repeat(ONES, BLOCK)))
