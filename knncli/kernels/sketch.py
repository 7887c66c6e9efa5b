"""The loops that make sketches."""

import numpy as np

from knncli.kernels.vectors import float_bits, maximum, minimum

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
