"""The loops that make sketches, and lay them out in blocks."""

import numpy as np

from knncli.kernels.bounds import BLOCK, ZEROS
from knncli.kernels.compiling import PER_JOB
from knncli.kernels.vectors import load, maximum, minimum, pair_products, pairs, repeat, store

ROUND: bool = PER_JOB

LARGEST = 2**14 - 1  # so that the difference of two coordinates fits `int16`


def place_points(
    rows: np.ndarray, centre: np.ndarray, weights: np.ndarray, points: np.ndarray
) -> None:
    """Centre, scale and clip the first `len(centre)` columns of `rows` into those of `points`."""
    for row in range(len(rows)):
        for column in range(len(centre)):
            value = (rows[row, column] - centre[column]) * weights[column]
            value = minimum(maximum(value, -1.0 * LARGEST), 1.0 * LARGEST)
            points[row, column] = np.rint(value) if ROUND else value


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
