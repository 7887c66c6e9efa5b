"""The first step of a sketch, in one pass over the rows."""

import numpy as np

from knncli.kernels.vectors import maximum, minimum

LARGEST = 2**14 - 1  # so that the difference of two coordinates fits `int16`
ROUND = False  # set for each job when it is compiled


def place_points(
    rows: np.ndarray, centre: np.ndarray, weights: np.ndarray, points: np.ndarray
) -> None:
    """Centre, scale and clip."""
    for row in range(rows.shape[0]):
        for column in range(rows.shape[1]):
            value = (rows[row, column] - centre[column]) * weights[column]
            value = minimum(maximum(value, -1.0 * LARGEST), 1.0 * LARGEST)
            points[row, column] = np.rint(value) if ROUND else value
