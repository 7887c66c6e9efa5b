"""The arrays that pass between the search and the vote."""

from typing import NamedTuple

import numpy as np

NO_ROW = 2**63 - 1  # fills a list that too few rows could enter


class Neighbours(NamedTuple):
    """Each of shape (queries, k), ordered by distance and then by row."""

    distances: np.ndarray
    rows: np.ndarray

    def of(self, queries: slice | np.ndarray) -> "Neighbours":
        return Neighbours(self.distances[queries], self.rows[queries])


class Ballots(NamedTuple):
    """Row r adds `amounts[r, j]` to the total numbered `bins[r, j]`, of `width` totals.

    The amounts must add up without rounding, so that the order of the rows cannot matter.
    A ballot's first amount is always 1.
    """

    bins: np.ndarray
    amounts: np.ndarray
    width: int

    def of(self, rows: slice | np.ndarray) -> "Ballots":
        return Ballots(self.bins[rows], self.amounts[rows], self.width)


def merged(earlier: Neighbours, later: Neighbours, first_row: int, k: int) -> Neighbours:
    """The best k of both. The later lists number their rows from `first_row`."""
    distances = np.hstack([earlier.distances, later.distances])
    rows = np.hstack([earlier.rows, np.minimum(later.rows, NO_ROW - first_row) + first_row])
    order = np.argsort(distances, axis=1, kind="stable")[:, :k]  # so earlier rows win ties
    return Neighbours(np.take_along_axis(distances, order, 1), np.take_along_axis(rows, order, 1))
