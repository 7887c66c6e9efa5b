"""Sum the ballots of tied rows, at a cost that follows the rows and not the number of classes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from knncli.search.searcher import NO_ROW, Neighbours, Ties, Votes, merged

MOST_BALLOTS = 2**20  # that are laid out at once


class Tally(NamedTuple):
    """The (n,) sorted, unique cells `query * width + bin`, and the (n,) sum in each."""

    cells: np.ndarray
    amounts: np.ndarray


EMPTY = Tally(np.empty(0, np.int64), np.empty(0))


def tally(queries: np.ndarray, rows: np.ndarray, ballots: Votes) -> Tally:
    """Add the ballot of each of the (n,) rows to the cells of the query that is paired with it."""
    cells = queries[:, None].astype(np.int64) * ballots.width + ballots.bins[rows]
    return _summed(cells.ravel(), ballots.amounts[rows].ravel())


def added(parts: Sequence[Tally | Ties]) -> Tally:
    """Add several tallies cell by cell."""
    cells = np.concatenate([part.cells for part in (EMPTY, *parts)])
    return _summed(cells, np.concatenate([part.amounts for part in (EMPTY, *parts)]))


def no_ties(queries: int, beyond: int) -> Ties:
    """Return what a search of no rows would find."""
    shape = queries, beyond
    return Ties(*EMPTY, Neighbours(np.full(shape, np.inf), np.full(shape, NO_ROW)))


def joined(earlier: Ties, later: Ties, first_row: int) -> Ties:
    """Join the ties in two spans of rows. The later span numbers its rows from `first_row`."""
    beyond = merged(earlier.beyond, later.beyond, first_row, earlier.beyond.rows.shape[1])
    return Ties(*added([earlier, later]), beyond)


class GroupBallots:
    """Lets the first row of each group of duplicates cast the ballots of the whole group."""

    def __init__(self, ballots: Votes, first_of: np.ndarray) -> None:
        """`first_of` names, for each of the (rows,), the first row of its group."""
        rows = np.arange(len(first_of))
        cells, self.amounts = tally(first_of, rows, ballots)
        owners, self.bins = np.divmod(cells, ballots.width)
        self.counts = np.bincount(owners, minlength=len(rows))
        self.starts, self.width = self.counts.cumsum() - self.counts, ballots.width

    def tally(self, queries: np.ndarray, firsts: np.ndarray) -> Tally:
        """Do as `tally` does, for the (n,) first rows of groups."""
        rounds = self.counts[firsts].cumsum() // MOST_BALLOTS
        cuts, total = np.flatnonzero(np.diff(rounds)) + 1, EMPTY
        for asking, groups in zip(np.split(queries, cuts), np.split(firsts, cuts), strict=True):
            counts = self.counts[groups]
            offsets = self.starts[groups] - (counts.cumsum() - counts)
            places = offsets.repeat(counts) + np.arange(counts.sum())
            cells = asking.repeat(counts) * self.width + self.bins[places]
            total = added([total, Tally(cells, self.amounts[places])])
        return total


def _summed(cells: np.ndarray, amounts: np.ndarray) -> Tally:
    if len(cells) == 0:
        return EMPTY
    if cells.max() < 4 * len(cells):  # then counting is cheaper than sorting
        used = np.flatnonzero(np.bincount(cells))
        return Tally(used, np.bincount(cells, amounts)[used])
    used, places = np.unique(cells, return_inverse=True)
    return Tally(used, np.bincount(places, amounts))
