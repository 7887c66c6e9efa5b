"""What the methods share that bound every pair in NumPy, so that they need nothing compiled.

A pair's *bound* is a quick figure that rises with its distance. A row whose bound is over the limit
for some distance must lie beyond that distance, and so need not be measured.
"""

import math
from abc import abstractmethod

import numpy as np

from knncli.resources import single_threaded_blas, slices
from knncli.search import definition
from knncli.search.methods import frame
from knncli.search.methods.direct import answer_from
from knncli.search.methods.method import Answer, Method, Question
from knncli.search.searcher import NO_ROW

BOUNDS_AT_ONCE = 2**21
TRIAL_QUERIES = 24


class Bounded(Method):
    """Turns rows into points of `width` coordinates, whose distances give the bounds."""

    width: int

    @abstractmethod
    def _bounds(self, queries: np.ndarray) -> np.ndarray:
        """Return the (queries, rows) bounds."""

    @abstractmethod
    def _limits(self, reach: np.ndarray) -> np.ndarray:
        """Return the largest bound that a row within each of the (queries,) distances can have."""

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
