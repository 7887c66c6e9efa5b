"""What every searcher takes and gives, and how the results for two spans of rows are joined."""

from collections.abc import Callable, Sequence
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
    """Row r adds `values[r, j]` to the total numbered `bins[r, j]`, of `width` totals.

    The values must add up without rounding, so that the order of the rows cannot matter.
    A row's first value is always 1.
    """

    bins: np.ndarray
    values: np.ndarray
    width: int

    def of(self, rows: slice | np.ndarray) -> "Votes":
        return Votes(self.bins[rows], self.values[rows], self.width)


def merged(earlier: Neighbours, later: Neighbours, first_row: int, k: int) -> Neighbours:
    """The best k of both. The later lists number their rows from `first_row`."""
    distances = np.hstack([earlier.distances, later.distances])
    rows = np.hstack([earlier.rows, np.minimum(later.rows, NO_ROW - first_row) + first_row])
    order = np.argsort(distances, axis=1, kind="stable")[:, :k]  # so earlier rows win ties
    return Neighbours(np.take_along_axis(distances, order, 1), np.take_along_axis(rows, order, 1))


Progress = Callable[[float], object]
"""Called with the number of further queries that are done."""


class SearchOptions(NamedTuple):
    """Settings that change the time, never the result."""

    search: str = "auto"
    threads: int = 1
    batch_size: int | None = None
    cluster: Any = None  # a Dask client, from `cluster.connect`


class Ties(NamedTuple):
    """The rows that lie exactly at each query's radius, and the first rows past it.

    Args:
        cells: (n,) sorted, unique numbers `query * votes.width + bin`, one for each bin that a
            tied row votes in.
        values: (n,) the exact sum of the tied rows' votes in each of those cells.
        beyond: (queries, beyond) the nearest rows that are strictly farther than the radius.
            Infinity and `NO_ROW` fill a list where there are too few.
    """

    cells: np.ndarray
    values: np.ndarray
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
        """The method that the latest search used, in the words of `--search`."""

    def nearest(self, queries: np.ndarray, k: int, progress: Progress | None = None) -> Neighbours:
        """Return the (queries, k) nearest rows, ordered by distance and then by row."""

    def ties(self, queries: np.ndarray, radii: np.ndarray, votes: Votes, beyond: int) -> Ties:
        """Sum the votes of the rows at the (queries,) radii, and list `beyond` farther rows."""

    def measure(self, queries: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return the distance from each query to each of its (queries, n) rows."""


# The votes of tied rows are summed at a cost that follows the rows, not the number of classes.

MOST_VOTES = 2**20  # that are laid out at once


class Tally(NamedTuple):
    """The (n,) sorted, unique cells `query * width + bin`, and the (n,) sum in each."""

    cells: np.ndarray
    values: np.ndarray


EMPTY = Tally(np.empty(0, np.int64), np.empty(0))


def tally(queries: np.ndarray, rows: np.ndarray, votes: Votes) -> Tally:
    """Add the vote of each of the (n,) rows to the cells of the query that is paired with it."""
    cells = queries[:, None].astype(np.int64) * votes.width + votes.bins[rows]
    return _summed(cells.ravel(), votes.values[rows].ravel())


def added(parts: Sequence[Tally | Ties]) -> Tally:
    """Add several tallies cell by cell."""
    cells = np.concatenate([part.cells for part in (EMPTY, *parts)])
    return _summed(cells, np.concatenate([part.values for part in (EMPTY, *parts)]))


def no_ties(queries: int, beyond: int) -> Ties:
    """Return what a search of no rows would find."""
    shape = queries, beyond
    return Ties(*EMPTY, Neighbours(np.full(shape, np.inf), np.full(shape, NO_ROW)))


def joined(earlier: Ties, later: Ties, first_row: int) -> Ties:
    """Join the ties in two spans of rows. The later span numbers its rows from `first_row`."""
    beyond = merged(earlier.beyond, later.beyond, first_row, earlier.beyond.rows.shape[1])
    return Ties(*added([earlier, later]), beyond)


class GroupVotes:
    """Lets the first row of each group of duplicates cast the votes of the whole group."""

    def __init__(self, votes: Votes, first_of: np.ndarray) -> None:
        """`first_of` names, for each of the (rows,), the first row of its group."""
        rows = np.arange(len(first_of))
        cells, self.values = tally(first_of, rows, votes)
        owners, self.bins = np.divmod(cells, votes.width)
        self.counts = np.bincount(owners, minlength=len(rows))
        self.starts, self.width = self.counts.cumsum() - self.counts, votes.width

    def tally(self, queries: np.ndarray, firsts: np.ndarray) -> Tally:
        """Do as `tally` does, for the (n,) first rows of groups."""
        rounds = self.counts[firsts].cumsum() // MOST_VOTES
        cuts, total = np.flatnonzero(np.diff(rounds)) + 1, EMPTY
        for asking, groups in zip(np.split(queries, cuts), np.split(firsts, cuts), strict=True):
            counts = self.counts[groups]
            offsets = self.starts[groups] - (counts.cumsum() - counts)
            places = offsets.repeat(counts) + np.arange(counts.sum())
            cells = asking.repeat(counts) * self.width + self.bins[places]
            total = added([total, Tally(cells, self.values[places])])
        return total


def _summed(cells: np.ndarray, values: np.ndarray) -> Tally:
    if len(cells) == 0:
        return EMPTY
    if cells.max() < 4 * len(cells):  # then counting is cheaper than sorting
        used = np.flatnonzero(np.bincount(cells))
        return Tally(used, np.bincount(cells, values)[used])
    used, places = np.unique(cells, return_inverse=True)
    return Tally(used, np.bincount(places, values))
