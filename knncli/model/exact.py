"""Sums that do not depend on the order of their terms."""

import math

import numpy as np

CHUNK_VALUES = 2**14  # these fit the processor's cache


def split_off(values: np.ndarray, bound: float, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Split `values`, none above `bound` in size, into a coarse part and what is left.

    The coarse parts lie on one grid, so wide that any `count` of them add up without rounding.
    """
    lift = math.ldexp(1.5, math.frexp(bound)[1] + count.bit_length())
    coarse = (values + lift) - lift
    return coarse, values - coarse


def exact_parts(values: np.ndarray, count: int) -> list[np.ndarray]:
    """Cut (n,) `values` into parts, largest first, any `count` of which sum without rounding."""
    parts = []
    while values.any():
        coarse, values = split_off(values, float(np.abs(values).max()), count)
        parts.append(coarse)
    return parts


def two_part_sums(values: np.ndarray, count: int) -> np.ndarray:
    """Sum (n, ...) values from -1 to 1 into (2, ...): a coarse sum and a fine one.

    Such pairs, of `count` values in all, add up without rounding. Only bits far past a float's
    precision are dropped.
    """
    coarse, rest = split_off(values, 1.0, count)
    fine, _ = split_off(rest, 2.0 ** (count.bit_length() - 51), count)
    return np.array([coarse.sum(axis=0), fine.sum(axis=0)])


def mean(values: np.ndarray) -> float:
    """Average (n,) values, with the same bits in any order."""
    return _power_mean(values, 1)


def root_mean_square(values: np.ndarray) -> float:
    """Take the root of the mean square of (n,) values, with the same bits in any order."""
    return _power_mean(values, 2)


def _power_mean(values: np.ndarray, power: int) -> float:
    unit = math.ldexp(1, min(1023, math.frexp(max(values.max(), -values.min()))[1]))
    sums = np.zeros(2)
    for start in range(0, len(values), CHUNK_VALUES):
        sums += two_part_sums((values[start : start + CHUNK_VALUES] / unit) ** power, len(values))
    average = float(sums[0] + sums[1]) / len(values)
    return unit * (math.sqrt(average) if power == 2 else average)


def group_sums(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Sum (n,) values by their (n,) group numbers, with the same bits in any order."""
    coarse, rest = split_off(values, float(np.abs(values).max()), len(values))
    fine, _ = split_off(rest, float(np.abs(rest).max()), len(values))
    return np.bincount(groups, coarse) + np.bincount(groups, fine)
