"""What every searcher takes and gives: one index, shards, a cluster, or the image model."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

NO_ROW = 2**63 - 1  # fills a list that too few rows could enter


class Neighbours(NamedTuple):
    """Each of shape (queries, k), ordered by distance and then by row."""

    distances: np.ndarray
    rows: np.ndarray

    def of(self, queries: slice | np.ndarray) -> "Neighbours":
        return Neighbours(self.distances[queries], self.rows[queries])


class Votes(NamedTuple):
    """Row r adds `amounts[r, j]` to the total numbered `bins[r, j]`, of `width` totals.

    The amounts must add up without rounding, so that the order of the rows cannot matter.
    A ballot's first amount is always 1.
    """

    bins: np.ndarray
    amounts: np.ndarray
    width: int

    def of(self, rows: slice | np.ndarray) -> "Votes":
        return Votes(self.bins[rows], self.amounts[rows], self.width)


def merged(earlier: Neighbours, later: Neighbours, first_row: int, k: int) -> Neighbours:
    """The best k of both. The later lists number their rows from `first_row`."""
    distances = np.hstack([earlier.distances, later.distances])
    rows = np.hstack([earlier.rows, np.minimum(later.rows, NO_ROW - first_row) + first_row])
    order = np.argsort(distances, axis=1, kind="stable")[:, :k]  # so earlier rows win ties
    return Neighbours(np.take_along_axis(distances, order, 1), np.take_along_axis(rows, order, 1))


Progress = Callable[[float], object]
"""It is told how many more queries are done."""


class SearchOptions(NamedTuple):
    """Settings that change the time, never the result."""

    search: str = "auto"
    threads: int = 1
    batch_size: int | None = None
    cluster: Any = None  # a Dask client, from `cluster.connect`


class Ties(NamedTuple):
    """The rows that lie exactly at each query's radius, and the first rows past it.

    Args:
        cells: (n,) sorted, unique numbers `query * ballots.width + bin`, one for each bin that a
            tied row votes in.
        amounts: (n,) the exact sum of the tied rows' ballots in each of those cells.
        beyond: (queries, beyond) the nearest rows that are strictly farther than the radius.
            Infinity and `NO_ROW` fill a list where there are too few.
    """

    cells: np.ndarray
    amounts: np.ndarray
    beyond: Neighbours


class Rows(Protocol):
    """An array, or something that makes the rows of one when asked for them."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, rows: slice | np.ndarray, /) -> np.ndarray: ...


class Searcher(Protocol):
    """Finds training rows for (queries, columns) arrays. `open_searcher` makes one."""

    @property
    def method(self) -> str:
        """This names the method that the latest search used."""

    def nearest(self, queries: np.ndarray, k: int, progress: Progress | None = None) -> Neighbours:
        """Return the (queries, k) nearest rows, ordered by distance and then by row."""

    def ties(self, queries: np.ndarray, radii: np.ndarray, ballots: Votes, beyond: int) -> Ties:
        """Sum the ballots of the rows at the (queries,) radii, and list `beyond` farther rows."""

    def measure(self, queries: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return the distance from each query to each of its (queries, n) rows."""
