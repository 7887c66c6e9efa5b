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
    at_most,
    bits,
    broadcast,
    equal,
    load,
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
STAGE = 16  # steps between two looks at whether the block can be abandoned
ZEROS, ONES = np.int32(0), np.int32(0x10001)  # as pairs of `int16`


class Tiles(NamedTuple):
    """The sketches of the rows, in tiles of near rows. All tiles have the same number of blocks.

    Args:
        blocks: (blocks, steps, BLOCK) the sketches.
        squares: (blocks, stages, BLOCK) the sum of squares in each stage, which only L2 reads.
        row_ids: (blocks * BLOCK,) the number of the row in each place, or -1.
        boxes: (tiles, 2, head steps) the lowest and highest of the most telling coordinates.
        box_rules: (2, head steps) a cap and then a factor for the gap to a box, so that any gap in
            a category counts as one mismatch.
        numeric_steps: How many steps hold numbers.
        mismatch: The gap between two different categories.
    """

    blocks: np.ndarray
    squares: np.ndarray
    row_ids: np.ndarray
    boxes: np.ndarray
    box_rules: np.ndarray
    numeric_steps: int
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


def bound_tile(tiles: Tiles, tile: int, probes: Probes, group: tuple, found: GroupBounds) -> int:
    """Bound a tile's rows for four queries. Return 0 if every pair passes its limit."""
    sketches, squares, _, _, limits = probes
    q0, q1, q2, q3 = group
    blocks, any_within = len(tiles.blocks) // len(tiles.boxes), 0
    for number in range(blocks):
        block = tile * blocks + number
        b0 = b1 = b2 = b3 = repeat(ZEROS, BLOCK)
        if CATEGORIES:
            mismatch = pairs(repeat(np.int32(tiles.mismatch * ONES), BLOCK))
            for step in range(tiles.numeric_steps, sketches.shape[1]):
                codes = load(tiles.blocks, (block, step, 0), BLOCK)
                b0 = add_mismatches(b0, codes, broadcast(sketches, (q0, step), BLOCK), mismatch)
                b1 = add_mismatches(b1, codes, broadcast(sketches, (q1, step), BLOCK), mismatch)
                b2 = add_mismatches(b2, codes, broadcast(sketches, (q2, step), BLOCK), mismatch)
                b3 = add_mismatches(b3, codes, broadcast(sketches, (q3, step), BLOCK), mismatch)
        stage = step = 0
        while True:
            if NORM == 2:
                row_squares = load(tiles.squares, (block, stage, 0), BLOCK)
                b0 = b0 + (row_squares + broadcast(squares, (q0, stage), BLOCK))
                b1 = b1 + (row_squares + broadcast(squares, (q1, stage), BLOCK))
                b2 = b2 + (row_squares + broadcast(squares, (q2, stage), BLOCK))
                b3 = b3 + (row_squares + broadcast(squares, (q3, stage), BLOCK))
            stage += 1
            stop = minimum(stage * STAGE, tiles.numeric_steps)
            while step < stop:
                values = load(tiles.blocks, (block, step, 0), BLOCK)
                b0 = add_step(b0, values, broadcast(sketches, (q0, step), BLOCK))
                b1 = add_step(b1, values, broadcast(sketches, (q1, step), BLOCK))
                b2 = add_step(b2, values, broadcast(sketches, (q2, step), BLOCK))
                b3 = add_step(b3, values, broadcast(sketches, (q3, step), BLOCK))
                step += 1
            m0 = bits(at_most(b0, broadcast(limits, (q0,), BLOCK)))
            m1 = bits(at_most(b1, broadcast(limits, (q1,), BLOCK)))
            m2 = bits(at_most(b2, broadcast(limits, (q2,), BLOCK)))
            m3 = bits(at_most(b3, broadcast(limits, (q3,), BLOCK)))
            if step == tiles.numeric_steps:
                store(found.bounds, (0, number * BLOCK), b0)
                store(found.bounds, (1, number * BLOCK), b1)
                store(found.bounds, (2, number * BLOCK), b2)
                store(found.bounds, (3, number * BLOCK), b3)
                break
            if m0 | m1 | m2 | m3 == 0:
                break
        found.masks[0, number], found.masks[1, number] = m0, m1
        found.masks[2, number], found.masks[3, number] = m2, m3
        any_within |= m0 | m1 | m2 | m3
    return any_within


def add_step(bounds: Any, values: Any, query: Any) -> Any:
    """Add two coordinates. L2 needs only -2xq here, since (x - q)² = x² + q² - 2xq."""
    if NORM == 2:
        return bounds + pair_products(pairs(values), pairs(query))
    return add_gaps(bounds, magnitude(pairs(values) - pairs(query)))


def add_mismatches(bounds: Any, codes: Any, query: Any, mismatch: Any) -> Any:
    """Add two categories."""
    is_same = equal(pairs(codes), pairs(query))
    return add_gaps(bounds, where(is_same, pairs(repeat(ZEROS, BLOCK)), mismatch))


def add_gaps(bounds: Any, gaps: Any) -> Any:
    """Add two `int16` gaps, which are not negative, to each `int32` bound."""
    if NORM == 2:
        return bounds + pair_products(gaps, gaps)
    if NORM == INFINITY:
        return maximum(bounds, pair_maxima(gaps))
    return bounds + pair_products(gaps, pairs(repeat(ONES, BLOCK)))
