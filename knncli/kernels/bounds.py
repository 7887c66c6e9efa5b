"""Bound distances from below by sketches, for a block of rows and a group of queries at once.

A sketch is a row of `int16`, handled here in pairs, one pair a *step*. Its numeric steps come
first, and then the codes of its categories. A *bound* is the distance between two sketches in the
norm `NORM` (squared for L2), or any part of that sum. A bound that overflows comes out too small,
which costs time but never a neighbour.
"""

from typing import Any, NamedTuple

import numpy as np

from knncli.kernels.compiling import PER_JOB
from knncli.kernels.distance import CATEGORIES, INFINITY
from knncli.kernels.vectors import (
    GROUP,
    any_at_most,
    assume,
    at_most,
    bits,
    broadcast,
    broadcast_pair,
    consecutive,
    element,
    equal,
    for_each,
    load,
    load_pairs,
    magnitude,
    maximum,
    minimum,
    pair_maxima,
    pair_products,
    pair_sums,
    pairs,
    repeat,
    store,
    where,
)

NORM: float = PER_JOB
BLOCK: int = PER_JOB  # the rows whose bounds fill two vector registers

ZEROS, ONES, MINUS_TWOS = np.array([0, 0, 1, 1, -2, -2], np.int16).view(np.int32)  # as pairs


class Tiles(NamedTuple):
    """The sketches of the rows, in tiles of near rows. All tiles have the same number of blocks.

    Args:
        blocks: (blocks, steps, 2 * BLOCK) the sketches.
        offsets: (blocks, stages, BLOCK) the part of each stage's bound that rests on the row alone:
            its sum of squares for L2, and its sum for L1. See `add_step`.
        row_ids: (blocks * BLOCK,) the number of the row in each place, or -1.
        boxes: (tiles, 2, head steps) the lowest and highest of the most telling coordinates.
        box_rules: (2, head steps) a cap and then a factor for the gap to a box, so that any gap in
            a category counts as one mismatch.
        stage_ends: (stages,) the steps before which a query leaves a block if no row of it is
            within reach. The last is the number of numeric steps.
        mismatch: The gap between two different categories.
    """

    blocks: np.ndarray
    offsets: np.ndarray
    row_ids: np.ndarray
    boxes: np.ndarray
    box_rules: np.ndarray
    stage_ends: np.ndarray
    mismatch: int


class Probes(NamedTuple):
    """The sketches of a batch of queries. The last three are padded to a multiple of `BLOCK`.

    Args:
        sketches: (queries, 2 * steps). For L2 the numeric steps are multiplied by -2.
        offsets: (stages, queries) as for the rows, before that multiplication.
        heads: (head steps, queries) the coordinates that the boxes have.
        homes: (queries,) the tile that each query falls in.
        limits: (queries,) the largest bound that a row can have and still matter.
    """

    sketches: np.ndarray
    offsets: np.ndarray
    heads: np.ndarray
    homes: np.ndarray
    limits: np.ndarray


class Sieve(NamedTuple):
    """The working memory in which queries meet a block.

    Args:
        queries: (2 * (queries + GROUP),) lists those that a tile concerns, and then from the middle
            on those that are still within reach of the block.
        is_within: The same shape: 1 where the query in that place has survived a stage.
        bounds: (queries, BLOCK) each query's bounds so far.
    """

    queries: np.ndarray
    is_within: np.ndarray
    bounds: np.ndarray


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


def sift(
    tiles: Tiles, block: int, probes: Probes, sieve: Sieve, first: int, stop: int
) -> tuple[int, int]:
    """Bound a block for `sieve.queries[first:stop]`, and return where the survivors are listed.

    Each stage lists the queries that survive it, and the next takes its groups from that list. So
    no query is carried along by the others of its group, and no branch depends on one bound.
    """
    (queries, is_within, so_far), stage, step = sieve, 0, 0
    assume(so_far.shape[1] == BLOCK)
    while first < stop and stage < len(tiles.stage_ends):
        end, place = tiles.stage_ends[stage], first
        while place < stop:
            # The last group is filled up with repeats of the last query.
            group = element(queries, (minimum(consecutive(place), stop - 1),))
            if stage:
                bounds = load(so_far, (group, 0), BLOCK)
            else:
                bounds = bound_categories(tiles, block, probes.sketches, group)
            if NORM != INFINITY:
                bounds = bounds + load(tiles.offsets, (block, stage, 0), BLOCK)
                bounds = bounds + broadcast(probes.offsets, (stage, group), BLOCK)
            at = step
            while at < end:
                values = load_pairs(tiles.blocks, (block, at, 0), BLOCK)
                asked = broadcast_pair(probes.sketches, (group, 2 * at), BLOCK)
                bounds, at = add_step(bounds, values, asked), at + 1
            store(so_far, (group, 0), bounds)
            limits = element(probes.limits, (group,))
            store(is_within, (consecutive(place),), any_at_most(bounds, limits))
            place += GROUP
        kept = len(queries) // 2
        while first < stop:
            queries[kept] = queries[first]
            kept, first = kept + is_within[first], first + 1
        first, stop, stage, step = len(queries) // 2, kept, stage + 1, end
    return first, stop


def bound_categories(tiles: Tiles, block: int, sketches: np.ndarray, group: Any) -> Any:
    """Return a group's bounds from the codes alone. Each `int16` lane counts mismatches."""
    if not CATEGORIES:
        return for_each(repeat(ZEROS, BLOCK))
    first, stop = tiles.stage_ends[len(tiles.stage_ends) - 1], tiles.blocks.shape[1]
    counts = for_each(pairs(repeat(np.int32((stop - first) * ONES), BLOCK)))
    for step in range(first, stop):
        codes = load_pairs(tiles.blocks, (block, step, 0), BLOCK)
        are_same = equal(codes, broadcast_pair(sketches, (group, 2 * step), BLOCK))
        counts = where(are_same, counts - pairs(repeat(ONES, BLOCK)), counts)
    mismatches, gap = pair_sums(counts), tiles.mismatch
    if NORM == INFINITY:
        mismatches = minimum(mismatches, repeat(np.int32(1), BLOCK))
    return mismatches * repeat(np.int32(gap * gap if NORM == 2 else gap), BLOCK)


def add_step(bounds: Any, values: Any, query: Any) -> Any:
    """Add two coordinates, but for what the offsets hold.

    L2 needs only -2xq here, since (x - q)² = x² + q² - 2xq. Likewise, |x - q| = x + q - 2 min(x, q).
    """
    if NORM == 2:
        return bounds + pair_products(values, query)
    if NORM == 1:
        return bounds + pair_products(minimum(values, query), pairs(repeat(MINUS_TWOS, BLOCK)))
    return add_gaps(bounds, magnitude(values - query))


def add_gaps(bounds: Any, gaps: Any) -> Any:
    """Add two `int16` gaps, which are not negative, to each `int32` bound."""
    if NORM == 2:
        return bounds + pair_products(gaps, gaps)
    if NORM == INFINITY:
        return maximum(bounds, pair_maxima(gaps))
    return bounds + pair_sums(gaps)
