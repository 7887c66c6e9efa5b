"""The arrays in which kernels keep each query's best rows; see `kernels/lists.py`."""

import numpy as np

from knncli.kernels.compiling import run
from knncli.kernels.lists import STRIDE, Backlog, Lists, settle_all
from knncli.kernels.sorting import ENTRY
from knncli.kernels.vectors import aligned_empty
from knncli.search.duplicates import Duplicates
from knncli.search.searcher import NO_ROW, Neighbours

LONGEST_SHORT_LIST = 12 * STRIDE


def _backlog(queries: int, k: int) -> Backlog:
    scratch = np.empty(2 * ENTRY << int(k).bit_length(), np.int64)
    return Backlog(np.zeros(queries, np.int64), np.empty((queries, k * ENTRY), np.int64), scratch)


# None in their place would be a further variant to compile.
NO_NUMBERS, NO_RADII, NO_BACKLOG = np.empty(0, np.int64), np.empty(0), _backlog(0, 0)


class BestRows:
    """Empty lists of k rows, for a kernel to fill."""

    def __init__(
        self,
        reach: np.ndarray,
        k: int,
        duplicates: Duplicates | None = None,
        radii: np.ndarray | None = None,
        most_ties: int = 0,
    ) -> None:
        """Any row within a query's entry in the (queries,) `reach` can enter its list."""
        self.k, self.are_long = k, k > LONGEST_SHORT_LIST
        padding = 1 if self.are_long else -k % STRIDE
        distances, rows = aligned_empty((2, len(reach), padding + k), np.float64)
        rows = rows.view(np.int64)
        distances[:], rows[:] = reach[:, None], NO_ROW
        distances[:, :padding] = rows[:, :padding] = 0
        next_duplicate = duplicates.next_of if duplicates else NO_NUMBERS
        ties, backlog = NO_NUMBERS, NO_BACKLOG
        if radii is not None:
            ties = np.empty(1 + most_ties, np.int64)
            ties[0] = 0
        if self.are_long:
            backlog = _backlog(len(reach), k)
        radii = NO_RADII if radii is None else radii
        self.lists = Lists(distances, rows, next_duplicate, radii, ties, backlog)

    def finish(self) -> Neighbours:
        """Return the (queries, k) lists, nearest first."""
        if self.are_long:
            run(settle_all, self.lists, LONG_LISTS=True)
        return Neighbours(self.lists.distances[:, -self.k :], self.lists.rows[:, -self.k :])
