"""The loops that make sketches, and lay them out in blocks."""

import numpy as np

from knncli.kernels.bounds import BLOCK, STAGE
from knncli.kernels.compiling import PER_JOB
from knncli.kernels.vectors import load, maximum, minimum, pair_products, pairs, store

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
    sketches: np.ndarray, members: np.ndarray, blocks: np.ndarray, squares: np.ndarray, steps: int
) -> None:
    """Fill (blocks, steps, BLOCK) with the (rows, steps) sketches that (blocks, BLOCK) names.

    The squares of the first `steps` steps are added, a stage at a time, to `squares`.
    """
    for block in range(len(blocks)):
        for lane in range(BLOCK):
            row = members[block, lane]
            for step in range(sketches.shape[1]):
                blocks[block, step, lane] = sketches[row, step]
        for step in range(steps):
            values, at = pairs(load(blocks, (block, step, 0), BLOCK)), (block, step // STAGE, 0)
            store(squares, at, load(squares, at, BLOCK) + pair_products(values, values))
