"""Rule rows out by a `float32` matrix product, with nothing to compile, for L2 and cosine.

The product gives every pair a *bound*, a little under the squared distance between their points.
docs/search.md derives the margins.
"""

import math

import numpy as np

from knncli.neighbours import NO_ROW
from knncli.search import definition
from knncli.search.methods import frame
from knncli.search.methods.direct import answer_from
from knncli.search.methods.method import Answer, Method, Question, Workload
from knncli.search.threads import single_threaded_blas, slices
from knncli.search.values import TrainingRows

BOUNDS_AT_ONCE = 2**21
LARGEST = 2.0**40  # coordinates are clipped here, so that no sum of squares overflows
MOST_INDICATORS = 16  # columns for one category; further codes share them
TRIAL_QUERIES = 24


class Product(Method):
    """Holds the rows' points and squared lengths as `right`, a (width + 2, rows) matrix."""

    name = "product"

    def __init__(self, training: TrainingRows, workload: Workload) -> None:
        super().__init__(training, workload)
        training.check()
        space, rows = self.space, self.rows
        sample = frame.numeric_points(space, frame.spread_sample(rows, min(len(rows), 64)))
        self.centre, weights = frame.centre_and_weights(space, sample)
        extents = np.abs((sample - self.centre) * weights).max(axis=1, initial=0)
        extent = max(np.sort(extents)[len(extents) // 2], float(space.categories > 0), 1e-280)
        self.scale = min(1 / extent, 1e300 / weights.max(initial=1))
        self.weights = weights * self.scale
        codes = rows[:, len(weights) :]
        self.indicators = np.clip(codes.max(axis=0) + 1.0, 2, MOST_INDICATORS).astype(int)
        self.width = len(self.centre) + int(self.indicators.sum())
        points, squares = self._points(rows)
        self.right = np.vstack([points.T, squares, np.ones_like(squares)])

    @single_threaded_blas()
    def measured_per_query(self, k: int) -> float:
        """Try some training rows as queries, and count the rows that their bounds leave in."""
        queries = frame.spread_sample(self.rows, TRIAL_QUERIES)
        bounds = self._bounds(queries)
        likeliest, _ = _lowest(bounds, min(k + 1, len(self.rows)))
        limits = self._limits(self._measure(queries, likeliest).max(axis=1))
        return np.count_nonzero(bounds <= limits[:, None]) / len(queries)

    def batch_size(self, question: Question) -> int:
        return min(
            BOUNDS_AT_ONCE // len(self.rows), math.ceil(len(question.queries) / self.threads)
        )

    @single_threaded_blas()
    def search(self, question: Question, members: np.ndarray) -> Answer:
        """Measure the rows with the lowest bounds, and more for the queries that need more."""
        queries, count = question.queries[members], len(self.rows)
        bounds, wanted = self._bounds(queries), question.k + 1
        if question.radii is not None:
            within = bounds <= self._limits(question.radii[members])[:, None]
            wanted += np.count_nonzero(within, axis=1).max()
        rows, floors = _lowest(bounds, min(wanted, count))
        answer = answer_from(self._measure(queries, rows), rows, question, members)
        found = answer.neighbours
        limits = self._limits(np.minimum(found.distances[:, -1], question.reach[members]))
        if len(unsure := np.flatnonzero(floors <= limits)):
            is_within = bounds[unsure] <= limits[unsure, None]
            rows, distances = self._measure_where(queries[unsure], is_within, question.k)
            again = answer_from(distances, rows, question, members[unsure])
            found.distances[unsure], found.rows[unsure] = again.neighbours
        return answer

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
        """Return the largest bound that a row within each of the (queries,) distances can have."""
        if self.space.metric.is_angle:
            reach = np.sqrt(2 * (reach + frame.cosine_error(self.rows.shape[1])))
        with np.errstate(over="ignore"):
            return np.square(reach * self.scale * (1 + 2.0**-20) + 2.0**-50).astype(np.float32)

    def _measure(self, queries: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return the distance from each query to each of its (queries, n) rows."""
        return definition.distances_to(self.space, self.rows, rows, queries)

    def _measure_where(
        self, queries: np.ndarray, is_wanted: np.ndarray, k: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows that a (queries, rows) mask picks, and their distances, padded to k."""
        asking, kept = np.divmod(np.flatnonzero(is_wanted), len(self.rows))
        counts = np.bincount(asking, minlength=len(queries))
        is_used = np.arange(counts.max(initial=k)) < counts[:, None]
        rows, distances = np.full(is_used.shape, NO_ROW), np.full(is_used.shape, np.inf)
        measured = np.empty(len(kept))
        for part in slices(len(kept), definition.VALUES_AT_ONCE // queries.shape[1]):
            measured[part] = self._measure(queries[asking[part]], kept[part, None])[:, 0]
        rows[is_used], distances[is_used] = kept, measured
        return rows, distances


def _lowest(bounds: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Find the places of the `count` lowest in each line of a matrix, in rising order of place.

    Also return a (lines,) floor for all the others. The lowest lie in the groups with the lowest
    minima, and taking minima is many times faster than selecting.
    """
    lines, length = bounds.shape
    if count == length:
        return np.tile(np.arange(length), (lines, 1)), np.full(lines, np.inf)
    size = max(1, math.isqrt(length // (count + 1)) // 2)
    groups, each = length // size, np.arange(lines)[:, None]
    minima = bounds[:, : size * groups].reshape(lines, size, groups).min(axis=1)
    best = np.argpartition(minima, count, axis=1)[:, : count + 1]
    places = (best[:, None] + np.arange(size)[:, None] * groups).reshape(lines, -1)
    places = np.hstack([places, np.tile(np.arange(size * groups, length), (lines, 1))])
    values = bounds.take(places + each * length)
    order = np.argpartition(values, count, axis=1)
    return np.sort(places[each, order[:, :count]], axis=1), values[each[:, 0], order[:, count]]
