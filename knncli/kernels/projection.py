"""Project rows onto a sketch's directions in whole numbers, which is exact and twice as fast."""

from typing import NamedTuple

import numpy as np

from knncli.kernels.bounds import BLOCK, GROUP, ZEROS
from knncli.kernels.sketch import LARGEST, place_row, rounded
from knncli.kernels.vectors import (
    broadcast_pair,
    load_pairs,
    minimum,
    pair_products,
    repeat,
    square_root,
    store,
)

LARGEST_INPUT = 2**15 - 1


class Projection(NamedTuple):
    """A matrix of `int16`, without the pairs of columns that it ignores.

    Args:
        steps: (steps,) which pairs of columns it reads.
        blocks: (blocks, steps * BLOCK) `int32` pairs, for `BLOCK` directions at a time.
        radius: Longer points are shortened to this, so that no product leaves 32 bits.
        factor: What turns a product into a coordinate of the sketch.
    """

    steps: np.ndarray
    blocks: np.ndarray
    radius: float
    factor: float


class ProjectionScratch(NamedTuple):
    """Working memory for one group of rows."""

    points: np.ndarray  # (GROUP, columns rounded up to even) `int16`
    pairs: np.ndarray  # the same memory as `int32`
    products: np.ndarray  # (GROUP, blocks * BLOCK)


def project_rows(
    rows: np.ndarray,
    centre: np.ndarray,
    weights: np.ndarray,
    projection: Projection,
    scratch: ProjectionScratch,
    sketches: np.ndarray,
    width: int,
) -> float:
    """Fill the first `width` columns of `sketches`. Return how often a point has been rounded."""
    roundings, first = 1.0, 0
    while first < len(rows):
        members = minimum(len(rows) - first, GROUP)
        for member in range(members):
            place_row(rows, first + member, centre, weights, LARGEST_INPUT, scratch.points, member)
            if shorten(scratch.points, member, projection.radius):
                roundings = 2.0
        multiply(scratch.pairs, projection.steps, projection.blocks, scratch.products)
        for member in range(members):
            for column in range(width):
                value = scratch.products[member, column] * projection.factor
                sketches[first + member, column] = rounded(value, LARGEST)
        first += GROUP
    return roundings


def shorten(points: np.ndarray, point: int, radius: float) -> bool:
    """Move a point to the nearest within `radius` of the origin, and tell whether it had to."""
    squares = np.int64(0)
    for column in range(points.shape[1]):
        squares += np.int32(points[point, column] * points[point, column])
    factor = radius / square_root(squares + 0.0)
    for column in range(points.shape[1] * (factor < 1)):
        points[point, column] = rounded(points[point, column] * factor, LARGEST_INPUT)
    return factor < 1


def multiply(
    pairs: np.ndarray, steps: np.ndarray, blocks: np.ndarray, products: np.ndarray
) -> None:
    """Multiply the group's points by the matrix."""
    for block in range(len(blocks)):
        p0 = p1 = p2 = p3 = repeat(ZEROS, BLOCK)
        for at in range(len(steps)):
            step, values = steps[at], load_pairs(blocks, (block, at * BLOCK), BLOCK)
            p0 = p0 + pair_products(values, broadcast_pair(pairs, (0, step), BLOCK))
            p1 = p1 + pair_products(values, broadcast_pair(pairs, (1, step), BLOCK))
            p2 = p2 + pair_products(values, broadcast_pair(pairs, (2, step), BLOCK))
            p3 = p3 + pair_products(values, broadcast_pair(pairs, (3, step), BLOCK))
        store(products, (0, block * BLOCK), p0)
        store(products, (1, block * BLOCK), p1)
        store(products, (2, block * BLOCK), p2)
        store(products, (3, block * BLOCK), p3)
