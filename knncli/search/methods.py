"""What a search method is, and the three that run in NumPy, with nothing to compile.

All methods give the same result, and `Index` takes the one that should be fastest. Costs are
nanoseconds on one core, fitted to `benchmarks/suite_grid.py`; an error in them costs only time.
docs/search.md derives the margins of the bounds.
"""

import math
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from knncli.resources import single_threaded_blas, slices
from knncli.search.duplicates import Duplicates
from knncli.search.searcher import NO_ROW, Neighbours
from knncli.search.space import Space
from knncli.search.values import TrainingRows

# Nanoseconds on one core. Python sees Ctrl-C only between the calls that it makes.
LONGEST_CALL = 2e8
SHORTEST_TASK = 1.5e5  # that is worth handing to a thread
VALUES_AT_ONCE = 2**16  # differences, few enough to stay in the processor's cache
SCANNED_AT_ONCE = 2**19  # values of the rows, which bounds the memory of a formula's steps
NONE = np.empty(0, np.int64)


class Workload(NamedTuple):
    """The search that a method is built for. It may be asked for others later."""

    queries: int
    k: int
    threads: int


class Request(NamedTuple):
    """What to find for some queries.

    Args:
        queries: (queries, columns) checked values.
        k: The length of each list.
        reach: (queries,) rows farther than this may be left out, and `NO_ROW` then fills the list.
        radii: (queries,) if given, rows at this distance are reported as tied, and only rows past
            it are listed.
        prepared: Whatever the method works out for all the queries before it searches a batch.
    """

    queries: np.ndarray
    k: int
    reach: np.ndarray
    radii: np.ndarray | None = None
    prepared: Any = None


class BatchResult(NamedTuple):
    """What was found for one batch.

    Args:
        neighbours: (batch, k) lists.
        tied_queries: (n,) places in the batch.
        tied_rows: (n,) the row that is tied for each. It stands for all its `Method.duplicates`.
        overflow: 0, or else the ties did not fit, and the batch must be cut in this many parts.
    """

    neighbours: Neighbours
    tied_queries: np.ndarray = NONE
    tied_rows: np.ndarray = NONE
    overflow: int = 0


class Method(ABC):
    """Built once for some training rows, and then searched by several threads at a time."""

    name: str  # the value of `--search` that it is a kind of
    is_costly_to_build = False
    duplicates: Duplicates | None = None

    def __init__(self, training: TrainingRows, workload: Workload) -> None:
        self.space, self.rows, self.threads = training.space, training.values, workload.threads

    def prepare(self, request: Request) -> tuple[Request, np.ndarray]:
        """Return the request as `search` needs it, and the (queries,) order to batch them in."""
        return request, np.arange(len(request.queries))

    def warm_up(self, request: Request) -> None:  # noqa: B027
        """Compile what `search` needs now, since Ctrl-C cannot stop that in another thread."""

    @abstractmethod
    def batch_size(self, request: Request) -> int:
        """Return how many queries to search at a time."""

    @abstractmethod
    def search(self, request: Request, members: np.ndarray) -> BatchResult:
        """Find what is requested for the queries with these (batch,) numbers."""


class NumpyScan(Method):
    """The scan of a job that is too small to be worth a kernel, or that can have none."""

    name = "scan"

    def __init__(self, training: TrainingRows, workload: Workload) -> None:
        super().__init__(training, workload)
        training.check()

    @staticmethod
    def cost(space: Space, rows: np.ndarray, workload: Workload) -> float:
        """Estimate the wait, which threads hardly shorten."""
        term, terms = space.formula.cost.numpy, space.formula.terms_per_pair(space, rows.shape[1])
        term += 20 * (rows.size > SCANNED_AT_ONCE)  # they no longer fit the processor's cache
        batches = math.ceil(workload.queries * rows.size / VALUES_AT_ONCE)
        looping = batches * rows.shape[1] * space.formula.cost.numpy_loop
        return workload.queries * len(rows) * term * (terms + 5) + looping

    def batch_size(self, request: Request) -> int:
        return VALUES_AT_ONCE // self.rows.size

    def search(self, request: Request, members: np.ndarray) -> BatchResult:
        queries = request.queries[members, None]
        spans = slices(len(self.rows), SCANNED_AT_ONCE // self.rows.shape[1])
        distances = np.hstack([self.space.distances(self.rows[None, at], queries) for at in spans])
        rows = np.broadcast_to(np.arange(len(self.rows)), distances.shape)
        return select_nearest(distances, rows, request, members)


def distances_to(
    space: Space, rows: np.ndarray, chosen: np.ndarray, queries: np.ndarray
) -> np.ndarray:
    """Measure from each of the (queries, columns) to its (queries, n) chosen rows."""
    result = np.empty(chosen.shape)
    for part in slices(len(chosen), VALUES_AT_ONCE // max(1, chosen.shape[1] * rows.shape[1])):
        result[part] = space.distances(rows.take(chosen[part], axis=0), queries[part, None])
    return result


def select_nearest(
    distances: np.ndarray, rows: np.ndarray, request: Request, members: np.ndarray
) -> BatchResult:
    """Pick the result from the (batch, n) distances to (batch, n) rows, in rising order."""
    if request.radii is None:
        return BatchResult(_smallest(distances, rows, request.k))
    radii = request.radii[members, None]
    tied, places = np.nonzero(distances == radii)
    farther = _smallest(np.where(distances > radii, distances, np.inf), rows, request.k)
    farther.rows[np.isinf(farther.distances)] = NO_ROW
    return BatchResult(farther, tied, rows[tied, places])


def _smallest(distances: np.ndarray, rows: np.ndarray, k: int) -> Neighbours:
    """Keep the k smallest in each line of a matrix. Earlier places win ties."""
    each = np.arange(len(distances))[:, None]
    if distances.shape[1] > 2 * k + 32:  # then it pays to sort only those k
        kth = np.partition(distances, k - 1, axis=1)[:, k - 1, None]
        nearer, tied = distances < kth, distances == kth
        room = k - nearer.sum(axis=1, keepdims=True)
        places = np.nonzero(nearer | (tied & (tied.cumsum(axis=1) <= room)))[1].reshape(-1, k)
        distances, rows = distances[each, places], rows[each, places]
    order = np.argsort(distances, axis=1, kind="stable")[:, :k]
    return Neighbours(distances[each, order], rows[each, order])


# Every bound is a distance between points that stand for the rows; see `space.Bound`.

LARGEST_INT16 = 2**14 - 1  # coordinate, so that the difference of two fits `int16`
GOLDEN_RATIO = 0.6180339887498949
HALF = 0.501  # how far rounding to a whole number moves a value, with the errors of `float64`
WIDENING = 1 + 2.0**-20  # of a distance, to cover the formula's own rounding


def spread_sample(rows: np.ndarray, count: int) -> np.ndarray:
    """Take `count` rows in steps of the golden ratio, which suit data of any period."""
    return rows[(np.arange(count) * GOLDEN_RATIO % 1 * len(rows)).astype(np.intp)]


def numeric_points(space: Space, rows: np.ndarray) -> np.ndarray:
    """Return the (rows, coordinates) points of the metric's bound, without any categories."""
    numbers = rows[:, : rows.shape[1] - space.categories]
    return space.bound.points(numbers) if space.bound.points else numbers


def short_codes(space: Space, rows: np.ndarray) -> np.ndarray:
    """Return the (rows, categories) codes. Those past `int16` merge, which only hides a mismatch."""
    codes = rows[:, rows.shape[1] - space.categories :].astype(float)
    return codes.clip(-LARGEST_INT16, LARGEST_INT16).astype(np.int16)


def centre_and_weights(space: Space, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a rough median of some `numeric_points`, and the factor for each column."""
    some = np.sort(points[:31], axis=0)
    weights = np.ones(points.shape[1]) if space.units is None else 1 / space.units
    return some[len(some) // 2].astype(float), weights


def _fit_points(
    space: Space, rows: np.ndarray, extent: float
) -> tuple[np.ndarray, np.ndarray, float]:
    """Return a centre, the columns' factors, and the scale that those factors include.

    At that scale, the largest coordinate of a typical row is about `extent`.
    """
    sample = numeric_points(space, spread_sample(rows, min(len(rows), 64)))
    centre, weights = centre_and_weights(space, sample)
    extents = np.sort(np.abs((sample - centre) * weights).max(axis=1, initial=0))
    typical = max(extents[len(extents) // 2], float(space.categories > 0), 1e-280)
    scale = min(extent / typical, 1e300 / weights.max(initial=1))
    return centre, weights * scale, scale


BOUNDS_AT_ONCE = 2**21
TRIAL_QUERIES = 24
SETUP_COST = 4e5


class Bounded(Method):
    """Bounds every pair in NumPy, by points of `width` coordinates, and measures those left in.

    A pair's *bound* is a quick figure that rises with its distance. A row whose bound is over the
    limit for some distance must lie beyond that distance, and so need not be measured.
    """

    name = "pruned"
    width: int
    coordinate_cost: float  # of one pair

    @classmethod
    def cost(cls, rows: np.ndarray, workload: Workload, width: int, measured: float) -> float:
        """Estimate the wait, if points are this wide and leave a query `measured` rows."""
        count, columns = rows.shape
        query = count * (0.25 + cls.coordinate_cost * width) + measured * (100 + 4 * columns)
        return SETUP_COST + 6 * rows.size + workload.queries * query / min(workload.threads, 3)

    @abstractmethod
    def _bounds(self, queries: np.ndarray) -> np.ndarray:
        """Return the (queries, rows) bounds."""

    @abstractmethod
    def _limits(self, reach: np.ndarray) -> np.ndarray:
        """Return the largest bound that a row within each of the (queries,) distances can have."""

    def _radii(self, reach: np.ndarray) -> np.ndarray:
        """Turn distances between rows into those between their points, before any scaling."""
        radius = self.space.bound.radius
        return radius(reach, self.rows.shape[1]) if radius else reach

    @single_threaded_blas()
    def measured_per_query(self, k: int) -> float:
        """Try some training rows as queries, and count the rows that their bounds leave in."""
        queries = spread_sample(self.rows, TRIAL_QUERIES)
        bounds = self._bounds(queries)
        likeliest, _ = _lowest(bounds, min(k + 1, len(self.rows)))
        limits = self._limits(self._measure(queries, likeliest).max(axis=1))
        return np.count_nonzero(bounds <= limits[:, None]) / len(queries)

    def batch_size(self, request: Request) -> int:
        return min(BOUNDS_AT_ONCE // len(self.rows), math.ceil(len(request.queries) / self.threads))

    @single_threaded_blas()
    def search(self, request: Request, members: np.ndarray) -> BatchResult:
        """Measure the rows with the lowest bounds, and more for the queries that need more."""
        queries, count = request.queries[members], len(self.rows)
        bounds, wanted = self._bounds(queries), request.k + 1
        if request.radii is not None:
            within = bounds <= self._limits(request.radii[members])[:, None]
            wanted += np.count_nonzero(within, axis=1).max()
        rows, floors = _lowest(bounds, min(wanted, count))
        result = select_nearest(self._measure(queries, rows), rows, request, members)
        found = result.neighbours
        limits = self._limits(np.minimum(found.distances[:, -1], request.reach[members]))
        if len(unsure := np.flatnonzero(floors <= limits)):
            is_within = bounds[unsure] <= limits[unsure, None]
            rows, distances = self._measure_where(queries[unsure], is_within, request.k)
            again = select_nearest(distances, rows, request, members[unsure])
            found.distances[unsure], found.rows[unsure] = again.neighbours
        return result

    def _measure(self, queries: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return the distance from each query to each of its (queries, n) rows."""
        return distances_to(self.space, self.rows, rows, queries)

    def _measure_where(
        self, queries: np.ndarray, is_wanted: np.ndarray, k: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows that a (queries, rows) mask picks, and their distances, padded to k."""
        asking, kept = np.divmod(np.flatnonzero(is_wanted), len(self.rows))
        counts = np.bincount(asking, minlength=len(queries))
        is_used = np.arange(counts.max(initial=k)) < counts[:, None]
        rows, distances = np.full(is_used.shape, NO_ROW), np.full(is_used.shape, np.inf)
        measured = np.empty(len(kept))
        for part in slices(len(kept), VALUES_AT_ONCE // queries.shape[1]):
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


LARGEST_FLOAT32 = 2.0**40  # coordinate, so that no sum of squares overflows
MOST_INDICATORS = 16  # columns for one category; further codes share them


class Product(Bounded):
    """Bounds in L2, a little under the squared distance, from one `float32` matrix product.

    `right` holds the rows' points and squared lengths, as (width + 2, rows).
    """

    coordinate_cost = 0.02

    def __init__(self, training: TrainingRows, workload: Workload) -> None:
        super().__init__(training, workload)
        training.check()
        space, rows = self.space, self.rows
        self.centre, self.weights, self.scale = _fit_points(space, rows, extent=1)
        codes = rows[:, rows.shape[1] - space.categories :]
        self.indicators = np.clip(codes.max(axis=0) + 1.0, 2, MOST_INDICATORS).astype(int)
        self.width = len(self.centre) + int(self.indicators.sum())
        points, squares = self._points(rows)
        self.right = np.vstack([points.T, squares, np.ones_like(squares)])

    def _points(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the (rows, width) points, and their squared lengths less all that can round."""
        with np.errstate(over="ignore"):
            numbers = (numeric_points(self.space, rows) - self.centre) * self.weights
        points = np.zeros((len(rows), self.width), np.float32)
        points[:, : len(self.centre)] = numbers.clip(-LARGEST_FLOAT32, LARGEST_FLOAT32, out=numbers)
        if self.space.categories:
            # Codes with different indicators are 1 apart, as they should be; the others count as 0.
            remainders = rows[:, -self.space.categories :] % self.indicators
            codes = (
                remainders.astype(int) % self.indicators
            )  # a float's can round up to the divisor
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
        with np.errstate(over="ignore"):
            radii = self._radii(reach) * self.scale * WIDENING + 2.0**-50
            return np.square(radii).astype(np.float32)


SUMMED_AT_ONCE = 32  # columns, whose sum must fit `uint16`
HEADROOM = 8  # points are clipped at so many times their usual extent


class Differences(Bounded):
    """Bounds in L1 or L-infinity, as the exact distance between points rounded to 16 bits.

    `columns` holds the rows' points, as (width, rows). Codes stay as they are.
    """

    coordinate_cost = 0.15

    def __init__(self, training: TrainingRows, workload: Workload) -> None:
        super().__init__(training, workload)
        training.check()
        self.width = numeric_points(self.space, self.rows[:1]).shape[1] + self.space.categories
        terms = min(self.width, SUMMED_AT_ONCE) if self.space.bound.p == 1 else 1
        self.largest = min(LARGEST_INT16, (2**15 - 1) // terms)
        self.centre, self.weights, self.scale = _fit_points(
            self.space, self.rows, self.largest / HEADROOM
        )
        self.columns = self._points(self.rows)

    def _points(self, rows: np.ndarray) -> np.ndarray:
        """Return the (width, rows) points of some (rows, columns)."""
        points, numeric = np.empty((self.width, len(rows)), np.int16), len(self.centre)
        with np.errstate(over="ignore"):
            numbers = (numeric_points(self.space, rows) - self.centre) * self.weights
        points[:numeric] = np.rint(numbers.clip(-self.largest, self.largest)).T
        points[numeric:] = short_codes(self.space, rows).T
        return points

    def _bounds(self, queries: np.ndarray) -> np.ndarray:
        points, mismatch = self._points(queries), np.int16(min(self.scale, self.largest))
        combine = np.add if self.space.bound.p == 1 else np.maximum
        bounds = np.zeros((len(queries), len(self.rows)), np.int32)
        sizes = np.empty(bounds.shape, np.int16)
        for part in slices(self.width, SUMMED_AT_ONCE):
            some = np.zeros_like(sizes)
            for column in range(part.start, part.stop):
                values, asked = self.columns[column], points[column, :, None]
                if column < len(self.centre):
                    np.abs(np.subtract(values, asked, out=sizes), out=sizes)
                else:
                    np.multiply(values != asked, mismatch, out=sizes)
                combine(some, sizes, out=some)
            combine(bounds, some.view(np.uint16), out=bounds)
        return bounds

    def _limits(self, reach: np.ndarray) -> np.ndarray:
        rounding = 2 * HALF * len(self.centre) ** (1 / self.space.bound.p)
        with np.errstate(over="ignore"):
            limits = self._radii(reach) * self.scale * WIDENING + rounding
        return np.minimum(limits, 2**31 - 1).astype(np.int32)


BOUNDED: dict[float, type[Bounded]] = {1: Differences, 2: Product, math.inf: Differences}
"""The method that serves a bound in each norm."""
