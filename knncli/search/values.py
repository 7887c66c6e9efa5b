"""Check rows, and bring them to a type that the kernels read, without changing any distance."""

import copy
import math
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from knncli.errors import InputError
from knncli.resources import in_threads, slices
from knncli.search.metrics import PLAIN_L2
from knncli.search.space import Metric, Space

CHUNK_VALUES = 2**18
LARGEST_EXACT_INTEGER = 2**53


class TrainingRows:
    """Training rows in a type that the kernels read, with what is needed to compare queries.

    Attributes:
        values: (rows, columns), as `converted` gives them.
    """

    def __init__(self, space: Space, rows: np.ndarray, threads: int, first_row: int = 0) -> None:
        """`first_row` is where these rows start among all of them, for messages."""
        self.space, self.threads, self.first_row = space, threads, first_row
        self.origin = origin_for(space, rows)
        self.values = converted(space, rows, self.origin, "training rows", first_row)
        self._are_checked = False

    def check(self) -> None:
        """Refuse rows that have no finite distances. They are read only the first time."""
        if not self._are_checked:
            check_finite(self.space, self.values, self.threads, "training rows", self.first_row)
            self._are_checked = True

    def comparable(self, queries: np.ndarray) -> np.ndarray:
        """Convert (queries, columns) as the rows were, and check them."""
        queries = converted(self.space, queries, self.origin, "queries")
        check_finite(self.space, queries, self.threads, "queries")
        return queries

    def narrowed(self) -> "TrainingRows":
        """Return the same rows, held as bytes if that loses nothing."""
        result = copy.copy(self)
        result.values = narrowed(self.values, self.threads)
        return result


def as_matrix(values: Any, name: str) -> np.ndarray:
    """Return a caller's (rows, columns) numbers as an array, or say what is wrong with them."""
    try:
        matrix = np.asarray(values)
        if matrix.dtype == object:
            values = matrix.tolist()
            matrix = np.array(values)  # whole numbers stay whole if they fit 64 bits
            matrix = matrix if matrix.dtype.kind in "biuf" else np.array(values, float)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"The {name} must be a rectangular array of numbers: {error}") from None
    if matrix.dtype.kind not in "biuf":
        raise InputError(f"The {name} must be real numbers, not {matrix.dtype}.")
    if matrix.ndim != 2 or matrix.shape[1] == 0:
        raise InputError(
            f"The {name} must have the shape (rows, columns), not {matrix.shape}. "
            "For one row use reshape(1, -1), and for one column reshape(-1, 1)."
        )
    if matrix.dtype.kind == "f" and isinstance(values, list | tuple):
        _check_not_rounded(values, matrix, name)
    return matrix


def _check_not_rounded(lists: Any, matrix: np.ndarray, name: str, first_row: int = 0) -> None:
    """Refuse whole numbers that NumPy silently rounded as it made a `matrix` of floats of them."""
    for row, column in np.argwhere(np.abs(matrix) >= np.float64(LARGEST_EXACT_INTEGER)):
        given = np.asarray(lists[row], object)[column]
        if isinstance(given, Integral) and int(given) != int(matrix[row, column]):
            raise InputError(
                f"The {name} hold {given} at row {first_row + row}, column {column} (from 0), which "
                "cannot be compared exactly. Convert it to a float to accept the rounding."
            )


def origin_for(space: Space, rows: np.ndarray) -> np.ndarray | None:
    """Return the (columns,) to subtract from whole numbers too large for a float, if any are."""
    if space.metric.large_integers != "shift" or not _has_64_bit_integers(rows):
        return None
    is_large = max(-int(rows.min(initial=0)), int(rows.max(initial=0))) > LARGEST_EXACT_INTEGER
    return (rows.min(axis=0) >> 11 << 11).astype(float) if is_large else None  # 53 bits are left


def _has_64_bit_integers(values: np.ndarray) -> bool:
    return values.dtype.kind in "iu" and values.itemsize == 8


def converted(
    space: Space, values: np.ndarray, origin: np.ndarray | None, name: str, first_row: int = 0
) -> np.ndarray:
    """Return (rows, columns) less their origin, as C-ordered `uint8`, `float32` or `float64`."""
    check_domain(space.metric, values, name, first_row)
    if values.dtype == bool:
        values = values.view(np.uint8)
    elif space.formula.is_for_bits:
        values = narrowed(values, threads=1)
    if space.metric.large_integers == "refuse" and _has_64_bit_integers(values):
        _check_not_rounded(values, values.astype(float), name, first_row)
    if origin is None and origin_for(space, values) is not None:
        origin = np.zeros(values.shape[1])  # queries far beyond the training rows
    if origin is not None:
        whole = _has_64_bit_integers(values)
        low_bits = values & 2047 if whole else 0
        values = (values - low_bits) - origin + low_bits
        if whole and np.abs(values).max(initial=0) >= LARGEST_EXACT_INTEGER:
            raise InputError(
                f"A column of the {name} has whole numbers more than 2^53 apart, which cannot be "
                "compared exactly. Convert them to floats to accept the rounding."
            )
    kind, size = values.dtype.kind, values.itemsize
    is_short = size <= (4 if kind == "f" else 2)
    values = np.ascontiguousarray(
        values, "u1" if kind == "u" and size == 1 else "f4" if is_short else "f8"
    )
    return space.metric.prepare(values) if space.metric.prepare else values


def check_domain(metric: Metric, values: np.ndarray, name: str, first_row: int = 0) -> None:
    """Refuse (rows, columns) that the metric has no distance for."""
    if place := metric.first_outside(values, f"the {name} have"):
        row, column = place
        raise InputError(
            f"The {name} hold {str(values[place]).replace('nan', 'NaN')} at row {first_row + row}, "
            f"column {column} (from 0). {metric.needs}"
        )


def check_finite(
    space: Space, values: np.ndarray, threads: int, name: str, first_row: int = 0
) -> None:
    """Refuse values from `converted` for which a distance could fail to be finite."""
    if space.metric.is_for_series:  # `check_domain` has seen that NaN only pads them
        values = np.fmax.reduce(np.abs(values), axis=0, keepdims=True, initial=0)
    widest = 255.0 if values.dtype == np.uint8 else _largest_magnitude(values.ravel(), threads)
    if not math.isfinite(widest):
        row, column = divmod(int(np.isfinite(values).argmin()), values.shape[1])
        raise InputError(
            f"The {name} hold {str(values[row, column]).replace('nan', 'NaN')} at row "
            f"{first_row + row}, column {column} (from 0). Distances need finite numbers: "
            "fill in or drop NaN and infinite values."
        )
    unit = 1.0 if space.units is None else float(space.units.min(initial=1.0))
    exponent = math.log2(max(widest, 1.0)) - math.log2(unit)
    if exponent > space.formula.largest_exponent(values.shape[1]):
        raise InputError(
            f"{space.metric.name} distances over {values.shape[1]} columns with values up to "
            f"{widest:g} would not fit a float. Use smaller values or, for Lp, a larger p."
        )


def as_pixels(values: np.ndarray, threads: int, name: str) -> np.ndarray:
    """Check (rows, pixels) values, and return them as bytes where that loses nothing."""
    values = narrowed(converted(PLAIN_L2, values, None, name), threads)
    check_finite(PLAIN_L2, values, threads, name)
    return values


def _largest_magnitude(flat: np.ndarray, threads: int) -> float:
    """Return the largest absolute value, or NaN if there is one."""
    if len(flat) <= CHUNK_VALUES:  # the second pass finds them in the processor's cache
        return float(max(flat.max(initial=0), -flat.min(initial=0)))
    size = 16 * CHUNK_VALUES if len(flat) > 16 * CHUNK_VALUES else CHUNK_VALUES
    parts = [flat[part] for part in slices(len(flat), size)]
    threads = threads if size > CHUNK_VALUES else 1
    return float(np.max(list(in_threads(partial(_largest_magnitude, threads=1), parts, threads))))


def narrowed(values: np.ndarray, threads: int) -> np.ndarray:
    """Return (rows, columns) as `uint8` if all are whole numbers from 0 to 255, as pixels are."""
    if values.dtype == np.uint8:
        return values
    result = np.empty(values.shape, np.uint8)

    def fits(chunk: slice) -> bool:
        with np.errstate(invalid="ignore"):
            result[chunk] = values[chunk]
        return np.array_equal(result[chunk], values[chunk])

    chunks = slices(len(values), CHUNK_VALUES // values.shape[1])
    return result if fits(slice(8)) and all(in_threads(fits, chunks, threads)) else values
