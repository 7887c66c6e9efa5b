"""The definition of distance, compiled: bit for bit what `search/definition.py` gives."""

import math
from typing import Any, NamedTuple

import numpy as np

from knncli.kernels.compiling import PER_JOB
from knncli.kernels.vectors import (
    as_float64,
    largest,
    load,
    magnitude,
    maximum,
    power,
    repeat,
    square_root,
    total,
)
from knncli.search.definition import (
    LANES,
    SMALLEST_SAFE_SUM,
    cosine_from_sums,
    polish_root,
    whole_power,
)


class Operands(NamedTuple):
    """What distances are measured between."""

    rows: np.ndarray  # (rows, columns)
    queries: np.ndarray  # (queries, columns), as `float64` unless `BYTES` is set
    units: np.ndarray  # (numeric columns,); the columns after those hold categories


P: float = PER_JOB
WHOLE_P: int = PER_JOB  # 0 where powers are not products
COSINE: bool = PER_JOB
BYTES: bool = PER_JOB  # rows and queries are `uint8`, and their sums fit 32 bits
SCALED: bool = PER_JOB
CATEGORIES: bool = PER_JOB
FEW_COLUMNS: int = PER_JOB  # their number, where loops over them are worth unrolling, or else 0

LARGEST_UNIT = 2.0**1023
INFINITY = math.inf
MARGIN = 1 + 2.0**-28  # derived in docs/search.md


def distance(operands: Operands, row: int, query: int, ceiling: float) -> float:
    """Measure a pair, or save the root and give infinity if its sum is above `ceiling`."""
    if COSINE:
        dot, squares = cosine_sums(operands, row, query)
        return cosine_from_sums(dot, squares) if squares > 0 else 1.0
    powers = power_sum(operands, row, query, 1.0)
    return distance_from_sum(operands, row, query, powers) if powers <= ceiling else INFINITY


def sum_ceiling(reach: float) -> float:
    """Return a sum of powers that no row within `reach` exceeds, however its root was rounded."""
    return add_power(0.0, reach * MARGIN + SMALLEST_SAFE_SUM) * MARGIN + SMALLEST_SAFE_SUM


def power_sum(operands: Operands, row: int, query: int, unit: float) -> float:
    """Sum (gap / unit) ** p over the columns, or for L-infinity find the widest gap."""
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
            gaps = magnitude(
                as_float64(load(rows, (row, column), LANES)) - load(queries, (query, column), LANES)
            )
            if SCALED:
                gaps = gaps / load(units, (column,), LANES)
            lanes = add_power(lanes, gaps / repeat(unit, LANES))
        result = largest(lanes) if P == INFINITY else total(lanes)
    numeric = len(units) if CATEGORIES else FEW_COLUMNS or rows.shape[1]
    for column in range(in_lanes, numeric):
        result = add_power(
            result, gap(rows[row, column], queries[query, column], units, column) / unit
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


def gap(a: float, b: float, units: np.ndarray, column: int) -> float:
    """Return how far apart two values of a column are."""
    result = abs(np.float64(a) - b)
    if CATEGORIES and column >= len(units):
        return np.float64(result != 0)
    if SCALED:
        return result / units[column]
    return result


def add_power(so_far: Any, gaps: Any) -> Any:
    """Add the p-th power of a gap to a sum, for two floats or lane by lane."""
    if P == INFINITY:
        return maximum(so_far, gaps)
    if WHOLE_P:
        return so_far + whole_power(gaps, WHOLE_P)
    return so_far + power(gaps, P)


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
        widest = maximum(widest, gap(rows[row, column], queries[query, column], units, column))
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


def cosine_sums(operands: Operands, row: int, query: int) -> tuple[float, float]:
    """Return the dot product, and the product of the two squared lengths."""
    rows, queries, _ = operands
    if BYTES:
        ab = aa = bb = np.int32(0)
        for column in range(rows.shape[1]):
            a, b = np.int32(rows[row, column]), np.int32(queries[query, column])
            ab = np.int32(ab + np.int32(a * b))
            aa = np.int32(aa + np.int32(a * a))
            bb = np.int32(bb + np.int32(b * b))
        return float(ab), float(aa) * float(bb)
    in_lanes = rows.shape[1] - rows.shape[1] % LANES
    xy = xx = yy = repeat(0.0, LANES)
    for column in range(0, in_lanes, LANES):
        x, y = as_float64(load(rows, (row, column), LANES)), load(queries, (query, column), LANES)
        xy, xx, yy = xy + x * y, xx + x * x, yy + y * y
    dot, row_square, query_square = total(xy), total(xx), total(yy)
    for column in range(in_lanes, rows.shape[1]):
        u, v = np.float64(rows[row, column]), queries[query, column]
        dot, row_square, query_square = dot + u * v, row_square + u * u, query_square + v * v
    return dot, row_square * query_square
