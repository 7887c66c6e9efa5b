"""The definition of distance, compiled: bit for bit what `search/definition.py` gives.

`job` is the tuple (rows, queries, units), and has one unit for each numeric column.
"""

import math
from typing import Any

import numpy as np

from knncli.kernels.vectors import as_float64, largest, load, maximum, power, repeat, total
from knncli.search.definition import (
    LANES,
    SMALLEST_SAFE_SUM,
    cosine_from_sums,
    polish_root,
    whole_power,
)

Job = tuple[np.ndarray, np.ndarray, np.ndarray]

# Set for each job when it is compiled.
P = 2.0
WHOLE_P = 2  # or 0 where powers are not products
COSINE = False
BYTES = False  # rows and queries are `uint8`, and their sums fit 32 bits
SCALED = False
CATEGORIES = False
FEW_COLUMNS = 0  # their number, where loops over them are worth unrolling

INFINITY = math.inf
MARGIN = 1 + 2.0**-28  # derived in docs/search.md


def distance(job: Job, row: int, query: int, ceiling: float) -> float:
    """Or infinity, saving the root, where the sum of powers is above `ceiling`."""
    if COSINE:
        dot, squares = cosine_sums(job, row, query)
        return cosine_from_sums(dot, squares) if squares > 0 else 1.0
    powers = power_sum(job, row, query, 1.0)
    return distance_from_sum(job, row, query, powers) if powers <= ceiling else INFINITY


def sum_ceiling(reach: float) -> float:
    """A sum of powers that no row within `reach` exceeds, however its root was rounded."""
    return add_power(0.0, reach * MARGIN + SMALLEST_SAFE_SUM) * MARGIN + SMALLEST_SAFE_SUM


def power_sum(job: Job, row: int, query: int, unit: float) -> float:
    """The sum of (gap / unit) ** p over the columns; for L-infinity, the widest gap."""
    rows, queries, units = job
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
                exact = max(exact, np.int32(abs(step)))
        return float(exact)
    in_lanes = 0 if FEW_COLUMNS else len(units) - len(units) % LANES
    result = 0.0
    if in_lanes:
        lanes = repeat(0.0, LANES)
        for column in range(0, in_lanes, LANES):
            gaps = abs(
                as_float64(load(rows, (row, column), LANES)) - load(queries, (query, column), LANES)
            )
            if SCALED:
                gaps = gaps / load(units, (column,), LANES)
            lanes = add_power(lanes, gaps / repeat(unit, LANES))
        result = largest(lanes) if P == INFINITY else total(lanes)
    for column in range(in_lanes, FEW_COLUMNS or rows.shape[1]):
        result = add_power(
            result, gap(rows[row, column], queries[query, column], units, column) / unit
        )
    return result


def gap(a: float, b: float, units: np.ndarray, column: int) -> float:
    result = abs(np.float64(a) - b)
    if CATEGORIES and column >= len(units):
        return np.float64(result != 0)
    if SCALED:
        return result / units[column]
    return result


def add_power(so_far: Any, gaps: Any) -> Any:
    """Of two floats, or lane by lane of two vectors."""
    if P == INFINITY:
        return maximum(so_far, gaps)
    if WHOLE_P:
        return so_far + whole_power(gaps, WHOLE_P)
    return so_far + power(gaps, P)


def distance_from_sum(job: Job, row: int, query: int, powers: float) -> float:
    if P == 1:
        return powers
    if P == INFINITY:
        return powers
    if BYTES:
        return root(powers)
    if SMALLEST_SAFE_SUM <= powers <= 1 / SMALLEST_SAFE_SUM:
        return root(powers)
    rows, queries, units = job
    widest = 0.0
    for column in range(rows.shape[1]):
        widest = max(widest, gap(rows[row, column], queries[query, column], units, column))
    if widest == 0:
        return 0.0
    unit = math.ldexp(0.5, math.frexp(widest)[1]) if WHOLE_P else widest
    return unit * root(power_sum(job, row, query, unit))


def root(powers: float) -> float:
    if P == 2:
        return math.sqrt(powers)
    guess = power(powers, 1 / P)
    return polish_root(guess, powers, WHOLE_P) if WHOLE_P else guess


def cosine_sums(job: Job, row: int, query: int) -> tuple[float, float]:
    """The dot product, and the product of the two squared lengths."""
    rows, queries, _ = job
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
