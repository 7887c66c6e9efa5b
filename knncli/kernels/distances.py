"""Distances, compiled: bit for bit what the formulas of `search/space.py` give in NumPy.

A norm is measured in two steps, a sum of powers and then its root, so that the searches can drop
most rows before the root. Any other metric brings its own `FORMULA`.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from knncli.jit.language import (
    PER_JOB,
    add_each,
    as_float64,
    copies,
    largest,
    load,
    maximum,
    power,
    repeat,
    square_root,
    total,
    total_each,
)


class Operands(NamedTuple):
    """What distances are measured between."""

    rows: np.ndarray  # (rows, columns)
    queries: np.ndarray  # (queries, columns), as `float64` unless `BYTES` is set
    units: np.ndarray  # (numeric columns,); the columns after those hold categories


P: float = PER_JOB
WHOLE_P: int = PER_JOB  # 0 where powers are not products
FORMULA: Callable | None = PER_JOB  # None for a norm. With any other, only a kd-tree needs `P`.
RADIUS: Callable | None = PER_JOB  # that of the metric's `Bound`
TERMS: Callable = PER_JOB  # these three are for `summed_terms`
SUMS: int = PER_JOB
FINISH: Callable = PER_JOB
BETWEEN: Callable = PER_JOB  # for `between_places`
BYTES: bool = PER_JOB  # rows and queries are `uint8`, and their sums fit 32 bits
SCALED: bool = PER_JOB
CATEGORIES: bool = PER_JOB
FEW_COLUMNS: int = PER_JOB  # their number, where loops over them are worth unrolling, or else 0

LANES = 8  # running sums; a vector register holds this many
SMALLEST_SAFE_SUM = 2.0**-900  # terms that underflowed cannot have changed a larger sum
LARGEST_UNIT = 2.0**1023
INFINITY = math.inf
MARGIN = 1 + 2.0**-28  # derived in docs/search.md


def distance(operands: Operands, row: int, query: int, ceiling: float) -> float:
    """Measure a pair, or save the root and give infinity if its sum is above `ceiling`."""
    if FORMULA is not None:
        return FORMULA(operands, row, query)
    powers = power_sum(operands, row, query, 1.0)
    return distance_from_sum(operands, row, query, powers) if powers <= ceiling else INFINITY


def summed_terms(operands: Operands, row: int, query: int) -> float:
    """Sum the `TERMS` of a pair's columns, and `FINISH` them."""
    rows, queries, _ = operands
    if BYTES:
        exact = copies(np.int32(0), SUMS)
        for column in range(rows.shape[1]):
            a, b = np.int32(rows[row, column]), np.int32(queries[query, column])
            exact = add_each(exact, TERMS(a, b))
        return FINISH(*add_each(copies(0.0, SUMS), exact))
    in_lanes = rows.shape[1] - rows.shape[1] % LANES
    lanes = copies(repeat(0.0, LANES), SUMS)
    for column in range(0, in_lanes, LANES):
        x, y = as_float64(load(rows, (row, column), LANES)), load(queries, (query, column), LANES)
        lanes = add_each(lanes, TERMS(x, y))
    sums = total_each(lanes)
    for column in range(in_lanes, rows.shape[1]):
        sums = add_each(sums, TERMS(np.float64(rows[row, column]), queries[query, column]))
    return FINISH(*sums)


def between_places(operands: Operands, row: int, query: int) -> float:
    """Measure between two rows of two columns."""
    rows, queries, _ = operands
    north, east = np.float64(rows[row, 0]), np.float64(rows[row, 1])
    return BETWEEN(north, east, queries[query, 0], queries[query, 1])


def sum_ceiling(reach: float) -> float:
    """Return a sum of powers that no row within `reach` exceeds, however its root was rounded."""
    return add_power(0.0, reach * MARGIN + SMALLEST_SAFE_SUM) * MARGIN + SMALLEST_SAFE_SUM


def power_sum(operands: Operands, row: int, query: int, unit: float) -> float:
    """Sum (difference / unit) ** p over the columns, or for L-infinity find the largest."""
    rows, queries, units = operands
    if BYTES:
        # Casting each step back to 32 bits keeps the loop at its full vector width.
        exact = np.int32(0)
        for column in range(rows.shape[1]):
            a, b = rows[row, column], queries[query, column]
            step = np.int32(np.int32(a) - np.int32(b))
            if P == 2:
                exact = np.int32(exact + np.int32(step * step))
            elif P == 1:
                exact = np.int32(exact + np.int32(abs(step)))
            else:
                exact = maximum(exact, np.int32(abs(step)))
        return float(exact)
    in_lanes = 0 if FEW_COLUMNS else len(units) - len(units) % LANES
    result = 0.0
    if in_lanes:
        lanes = repeat(0.0, LANES)
        for column in range(0, in_lanes, LANES):
            differences = abs(
                as_float64(load(rows, (row, column), LANES)) - load(queries, (query, column), LANES)
            )
            if SCALED:
                differences = differences / load(units, (column,), LANES)
            lanes = add_power(lanes, differences / unit)
        result = largest(lanes) if P == INFINITY else total(lanes)
    numeric = len(units) if CATEGORIES else FEW_COLUMNS or rows.shape[1]
    for column in range(in_lanes, numeric):
        result = add_power(
            result, difference(rows[row, column], queries[query, column], units, column) / unit
        )
    if CATEGORIES:
        # A match adds 0, which changes no bit, so only the number of mismatches matters.
        mismatches = 0
        for column in range(numeric, rows.shape[1]):
            mismatches += rows[row, column] != queries[query, column]
        term = add_power(0.0, 1 / unit)
        for _ in range(mismatches):
            result = maximum(result, term) if P == INFINITY else result + term
    return result


def difference(a: float, b: float, units: np.ndarray, column: int) -> float:
    """Return how far apart two values of a column are."""
    result = abs(np.float64(a) - b)
    if CATEGORIES and column >= len(units):
        return np.float64(result != 0)
    if SCALED:
        return result / units[column]
    return result


def add_power(so_far: Any, differences: Any) -> Any:
    """Add the p-th power of a difference to a sum, for two floats or lane by lane."""
    if P == INFINITY:
        return maximum(so_far, differences)
    if WHOLE_P:
        return so_far + whole_power(differences, WHOLE_P)
    return so_far + power(differences, P)


def distance_from_sum(operands: Operands, row: int, query: int, powers: float) -> float:
    """Take the root, and measure the pair again in a better unit if its sum is unsafe."""
    if P == 1:
        return powers
    if P == INFINITY:
        return powers
    if BYTES:
        return root(powers)
    if SMALLEST_SAFE_SUM <= powers <= 1 / SMALLEST_SAFE_SUM:
        return root(powers)
    rows, queries, units = operands
    widest = 0.0
    for column in range(rows.shape[1]):
        widest = maximum(
            widest, difference(rows[row, column], queries[query, column], units, column)
        )
    if widest == 0:
        return 0.0
    unit = power_of_two_within(widest) if WHOLE_P else widest
    return unit * root(power_sum(operands, row, query, unit))


def power_of_two_within(value: float) -> float:
    """Return the largest power of two that is at most `value`, as `frexp` would need a library."""
    result = LARGEST_UNIT
    while result > value:
        result *= 0.5
    return result


def root(powers: float) -> float:
    """Take the p-th root."""
    if P == 2:
        return square_root(powers)
    guess = power(powers, 1 / P)
    return polish_root(guess, powers, WHOLE_P) if WHOLE_P else guess


# NumPy runs the next two functions as they stand.


def whole_power(base: Any, exponent: int) -> Any:
    """Raise to a power by repeated squaring."""
    result = base
    exponent -= 1
    while exponent:
        if exponent & 1:
            result = result * base
        exponent >>= 1
        if exponent:
            base = base * base
    return result


def polish_root(guess: Any, power: Any, exponent: int) -> Any:
    """Drop the last bits of `pow`, which vary by platform, and win them back by Newton's method."""
    lifted = guess * (2.0**30 + 1)
    root = lifted - (lifted - guess)
    for _ in range(2):
        root = root + root * (power / whole_power(root, exponent) - 1) / exponent
    return root
