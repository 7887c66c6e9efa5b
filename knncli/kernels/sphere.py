"""Great circles, from arithmetic and square roots alone. NumPy runs these functions as they stand.

The sines and arcsines of NumPy and of C libraries differ in their last bits, so these are series.
"""

import math
from typing import Any

import numpy as np

EARTH_RADIUS = 6371.0088  # the mean, in kilometres
# Highest power first. The terms that are left out are under 2^-56 of the sum.
SINE_SERIES = np.array([(-1) ** n / math.factorial(2 * n + 1) for n in reversed(range(11))])
ARCTANGENT_SERIES = np.array([(-1) ** n / (2 * n + 1) for n in reversed(range(12))])


def odd_series(x: Any, coefficients: np.ndarray) -> Any:
    result = x * 0.0
    for at in range(len(coefficients)):
        result = result * (x * x) + coefficients[at]
    return result * x


def sine(angle: Any, turn: float) -> Any:
    """Take the sine of up to a right angle, in the unit of which a full circle has `turn`."""
    return odd_series(angle * (2 * math.pi / turn), SINE_SERIES)


def arc(north: Any, east: Any, other_north: Any, other_east: Any, turn: float) -> Any:
    """Return the radians between two places, by the haversine formula.

    It starts from differences, so places that lie equally far east and west tie exactly.
    """
    apart = np.abs(east - other_east)
    for _ in range(2):  # the short way round
        apart = np.minimum(apart, np.abs(apart - turn))
    along, across = sine((north - other_north) / 2, turn), sine(apart / 2, turn)
    cosines = sine(turn / 4 - np.abs(north), turn) * sine(turn / 4 - np.abs(other_north), turn)
    haversine = np.minimum(np.abs(along * along + cosines * (across * across)), 1.0)
    tangent = np.sqrt(haversine) / (1 + np.sqrt(1 - haversine))  # of a quarter of the arc
    for _ in range(2):  # each halves the angle, which shortens the series
        tangent = tangent / (1 + np.sqrt(1 + tangent * tangent))
    return 16 * odd_series(tangent, ARCTANGENT_SERIES)


def radians_apart(north: Any, east: Any, other_north: Any, other_east: Any) -> Any:
    """Measure between places that are given in radians."""
    return arc(north, east, other_north, other_east, 2 * math.pi)


def kilometres_apart(north: Any, east: Any, other_north: Any, other_east: Any) -> Any:
    """Measure between places that are given in degrees."""
    return EARTH_RADIUS * arc(north, east, other_north, other_east, 360.0)


def chord_of_radians(distance: Any, columns: int) -> Any:
    """Turn an arc into a distance between unit vectors; docs/search.md derives the margin."""
    return 2 * odd_series(np.minimum(distance, math.pi) / 2, SINE_SERIES) + 2.0**-44


def chord_of_kilometres(distance: Any, columns: int) -> Any:
    return chord_of_radians(distance / EARTH_RADIUS, columns)
