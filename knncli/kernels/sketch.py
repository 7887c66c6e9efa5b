"""The loops that make sketches, and lay them out in blocks."""

import numpy as np

from knncli.kernels.bounds import BLOCK, ZEROS
from knncli.kernels.vectors import (
    float_bits,
    load,
    maximum,
    minimum,
    pair_products,
    pairs,
    repeat,
    store,
)

LARGEST = 2**14 - 1  # so that the difference of two coordinates fits `int16`
ROUNDER = 1.5 * 2**52  # adding this leaves the nearest whole number in the low bits


def place_points(
    rows: np.ndarray, centre: np.ndarray, weights: np.ndarray, sketches: np.ndarray
) -> None:
    """Sketch the first `len(centre)` of the (rows, columns) as they are, with no projection."""
    for row in range(len(rows)):
        place_row(rows, row, centre, weights, LARGEST, sketches, row)


def place_row(
    rows: np.ndarray,
    row: int,
    centre: np.ndarray,
    weights: np.ndarray,
    largest: int,
    points: np.ndarray,
    point: int,
) -> None:
    """Centre, scale, clip and round a row's numbers into one of the `int16` points."""
    for column in range(len(centre)):
        value = (rows[row, column] - centre[column]) * weights[column]
        points[point, column] = rounded(value, largest)


def rounded(value: float, largest: int) -> np.int16:
    """Return the nearest whole number that is at most `largest` in size."""
    clipped = minimum(maximum(value, -1.0 * largest), 1.0 * largest)
    return np.int16(float_bits(clipped + ROUNDER))


def lay_out(
    sketches: np.ndarray,
    members: np.ndarray,
    stage_ends: np.ndarray,
    blocks: np.ndarray,
    squares: np.ndarray,
) -> None:
    """Fill `Tiles.blocks` and `Tiles.squares` from the (rows, steps) sketches of their members."""
    for block in range(len(blocks)):
        for lane in range(BLOCK):
            row = members[block, lane]
            for step in range(sketches.shape[1]):
                blocks[block, step * BLOCK + lane] = sketches[row, step]
        start = 0
        for stage in range(len(stage_ends)):
            sums = repeat(ZEROS, BLOCK)
            for step in range(start, stage_ends[stage]):
                values = pairs(load(blocks, (block, step * BLOCK), BLOCK))
                sums = sums + pair_products(values, values)
            store(squares, (block, stage * BLOCK), sums)
            start = stage_ends[stage]
