"""The definition of distance, in NumPy. `kernels/distance.py` gives the same bits.

Every step is a `float64` operation that IEEE 754 fixes to the last bit, in a set order, so the
result is the same on any machine. Only a fractional p rests on the platform's `pow`.
"""

import math
from typing import Any

import numpy as np

from knncli.resources import slices
from knncli.search.metrics import Space

LANES = 8  # running sums; a vector register holds this many
SMALLEST_SAFE_SUM = 2.0**-900  # terms that underflowed cannot have changed a larger sum
VALUES_AT_ONCE = 2**16  # differences, few enough to stay in the processor's cache


def distances(space: Space, rows: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """Measure between `rows` and `queries`, whose (..., columns) shapes broadcast together."""
    rows, queries = (np.moveaxis(part, -1, 0).astype(float, order="C") for part in (rows, queries))
    numeric = len(rows) - space.categories
    with np.errstate(all="ignore"):
        if space.metric.is_angle:
            return _cosine(rows, queries)
        gaps = np.abs(rows - queries)
        if space.units is not None:
            gaps[:numeric] /= space.units.reshape(-1, *[1] * (gaps.ndim - 1))
        gaps[numeric:] = gaps[numeric:] != 0
        return _norm(space, gaps, numeric)


def distances_to(
    space: Space, rows: np.ndarray, chosen: np.ndarray, queries: np.ndarray
) -> np.ndarray:
    """Measure from each of the (queries, columns) to its (queries, n) chosen rows."""
    result = np.empty(chosen.shape)
    for part in slices(len(chosen), VALUES_AT_ONCE // max(1, chosen.shape[1] * rows.shape[1])):
        result[part] = distances(space, rows.take(chosen[part], axis=0), queries[part, None])
    return result


def _norm(space: Space, gaps: np.ndarray, numeric: int) -> np.ndarray:
    """Reduce (columns, ...) gaps to (...) distances."""
    p, whole = space.metric.p, space.whole_p
    if math.isinf(p):
        return gaps.max(axis=0)

    # Unlike `np.power`, `float_power` is the C library's `pow`, which the kernels call too.
    def power_sum(gaps: np.ndarray) -> np.ndarray:
        return _ordered_sum(whole_power(gaps, whole) if whole else np.float_power(gaps, p), numeric)

    def root(sums: np.ndarray) -> np.ndarray:
        if whole == 2:
            return np.sqrt(sums)
        guess = np.float_power(sums, 1 / p)
        return polish_root(guess, sums, whole) if whole else guess

    sums = power_sum(gaps)
    if whole == 1:
        return sums
    result = root(sums)
    unsafe = (sums < SMALLEST_SAFE_SUM) | (sums > 1 / SMALLEST_SAFE_SUM)
    if unsafe.any():
        gaps = gaps[:, unsafe]
        widest = gaps.max(axis=0)
        # Dividing by a power of two is exact, but only a moderate p can afford its looser fit.
        unit = np.ldexp(0.5, np.frexp(widest)[1]) if whole else widest
        result[unsafe] = np.where(widest > 0, unit * root(power_sum(gaps / unit)), 0)
    return result


def _cosine(rows: np.ndarray, queries: np.ndarray) -> np.ndarray:
    dot, row_square, query_square = (
        _ordered_sum(a * b, len(a)) for a, b in ((rows, queries), (rows, rows), (queries, queries))
    )
    squares = row_square * query_square
    return np.where(squares > 0, cosine_from_sums(dot, squares), 1.0)


def _ordered_sum(terms: np.ndarray, numeric: int) -> np.ndarray:
    """Sum (columns, ...) terms: full sets of numeric columns in `LANES` sums, and then the rest."""
    in_lanes = numeric - numeric % LANES
    result = np.zeros(terms.shape[1:])
    if in_lanes:
        lanes = terms[:LANES].copy()
        for start in range(LANES, in_lanes, LANES):
            lanes += terms[start : start + LANES]
        while (half := len(lanes) // 2) > 0:
            lanes = lanes[:half] + lanes[half:]
        result = lanes[0]
    for term in terms[in_lanes:]:
        result += term
    return result


# The kernels compile the next three functions as they stand.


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


def cosine_from_sums(dot: Any, squares: Any) -> Any:
    """Divide exact products only once, so that whole-number rows at equal angles tie exactly."""
    return 1 - np.copysign(np.sqrt(np.minimum(dot * dot / squares, 1.0)), dot)
