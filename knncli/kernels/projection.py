"""Project rows onto a sketch's directions in whole numbers, which is exact and twice as fast."""

from typing import NamedTuple

import numpy as np

from knncli.kernels.bounds import BLOCK, ZEROS
from knncli.kernels.sketch import LARGEST, place_row, rounded
from knncli.kernels.vectors import (
    GROUP,
    broadcast_pair,
    consecutive,
    for_each,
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
        columns: (pairs,) the first column of each pair that it reads.
        blocks: (blocks, pairs, 2 * BLOCK) those pairs, for `BLOCK` directions at a time.
        radius: Longer points are shortened to this, so that no product leaves 32 bits.
        factor: What turns a product into a coordinate of the sketch.
    """

    columns: np.ndarray
    blocks: np.ndarray
    radius: float
    factor: float


class ProjectionScratch(NamedTuple):
    """Working memory for one group of rows."""

    points: np.ndarray  # (GROUP, columns rounded up to even) `int16`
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
        multiply(scratch.points, projection.columns, projection.blocks, scratch.products)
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
    points: np.ndarray, columns: np.ndarray, blocks: np.ndarray, products: np.ndarray
) -> None:
    """Multiply the group's points by the matrix."""
    members = consecutive(0)
    for block in range(len(blocks)):
        sums = for_each(repeat(ZEROS, BLOCK))
        for pair in range(len(columns)):
            values = broadcast_pair(points, (members, columns[pair]), BLOCK)
            sums = sums + pair_products(load_pairs(blocks, (block, pair, 0), BLOCK), values)
        store(products, (members, block * BLOCK), sums)
