"""Rule rows out by a `float32` matrix product, with nothing to compile, for L2 and cosine.

A bound is a little under the squared distance between two points.
docs/search.md derives the margins.
"""

import math

import numpy as np

from knncli.search.methods import frame
from knncli.search.methods.bounded import Bounded
from knncli.search.methods.method import Workload
from knncli.search.values import TrainingRows

LARGEST = 2.0**40  # coordinates are clipped here, so that no sum of squares overflows
MOST_INDICATORS = 16  # columns for one category; further codes share them


class Product(Bounded):
    """Holds the rows' points and squared lengths as `right`, a (width + 2, rows) matrix."""

    name = "product"

    def __init__(self, training: TrainingRows, workload: Workload) -> None:
        super().__init__(training, workload)
        training.check()
        space, rows = self.space, self.rows
        self.centre, self.weights, self.scale = frame.fit(space, rows, extent=1)
        codes = rows[:, len(self.centre) :]
        self.indicators = np.clip(codes.max(axis=0) + 1.0, 2, MOST_INDICATORS).astype(int)
        self.width = len(self.centre) + int(self.indicators.sum())
        points, squares = self._points(rows)
        self.right = np.vstack([points.T, squares, np.ones_like(squares)])

    def _points(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the (rows, width) points, and their squared lengths less all that can round."""
        with np.errstate(over="ignore"):
            numbers = (frame.numeric_points(self.space, rows) - self.centre) * self.weights
        points = np.zeros((len(rows), self.width), np.float32)
        points[:, : len(self.centre)] = numbers.clip(-LARGEST, LARGEST, out=numbers)
        if self.space.categories:
            # Codes with different indicators are 1 apart, as they should be; the others count as 0.
            codes = (rows[:, len(self.centre) :] % self.indicators).astype(int) % self.indicators
            firsts = len(self.centre) + self.indicators.cumsum() - self.indicators
            np.put_along_axis(points, firsts + codes, self.scale * math.sqrt(0.5), axis=1)
        squares = np.einsum("ij,ij->i", points, points, dtype=float)
        squares *= 1 - math.expm1((points.shape[1] + 8) * 2.0**-23)
        return points, squares.astype(np.float32)

    def _bounds(self, queries: np.ndarray) -> np.ndarray:
        """Return the (queries, rows) bounds, as x² + q² - 2xq."""
        points, squares = self._points(queries)
        return np.column_stack([-2 * points, np.ones_like(squares), squares]) @ self.right

    def _limits(self, reach: np.ndarray) -> np.ndarray:
        if self.space.metric.is_angle:
            reach = np.sqrt(2 * (reach + frame.cosine_error(self.rows.shape[1])))
        with np.errstate(over="ignore"):
            return np.square(reach * self.scale * frame.WIDENING + 2.0**-50).astype(np.float32)
