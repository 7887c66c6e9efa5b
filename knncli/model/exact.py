"""Sums that do not depend on the order of their terms."""

import math

import numpy as np


def split_off(values: np.ndarray, bound: float, count: int) -> tuple[np.ndarray, np.ndarray]:
    """`values`, none above `bound` in size, as a coarse part and what is left.

    The coarse parts lie on one grid, so wide that any `count` of them add up without rounding.
    """
    lift = math.ldexp(1.5, math.frexp(bound)[1] + count.bit_length())
    coarse = (values + lift) - lift
    return coarse, values - coarse


def exact_parts(values: np.ndarray, count: int) -> list[np.ndarray]:
    """Arrays that add up to `values`, largest first, each of which sums without rounding."""
    parts = []
    while values.any():
        coarse, values = split_off(values, float(np.abs(values).max()), count)
        parts.append(coarse)
    return parts


def two_part_sums(values: np.ndarray, count: int) -> np.ndarray:
    """Of values from -1 to 1, along the first axis: a coarse sum and a fine one.

    Such pairs, of `count` values in all, add up without rounding. Only bits far past a float's
    precision are dropped.
    """
    coarse, rest = split_off(values, 1.0, count)
    fine, _ = split_off(rest, 2.0 ** (count.bit_length() - 51), count)
    return np.array([coarse.sum(axis=0), fine.sum(axis=0)])
