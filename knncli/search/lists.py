"""The arrays in which kernels keep each query's best rows; see `kernels/lists.py`."""

import numpy as np

from knncli.kernels.compiling import run
from knncli.kernels.lists import STRIDE, Lists, sort_heaps
from knncli.kernels.vectors import aligned_empty
from knncli.neighbours import NO_ROW, Neighbours
from knncli.search.duplicates import Duplicates

LONGEST_ORDERED_LIST = 512  # past this, a heap is faster
# None in their place would be a further variant to compile.
NO_NUMBERS, NO_RADII = np.empty(0, np.int64), np.empty(0)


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
        self.k, self.as_heaps = k, k > LONGEST_ORDERED_LIST
        padding = 0 if self.as_heaps else -k % STRIDE
        distances, rows = aligned_empty((2, len(reach), padding + k), np.float64)
        rows = rows.view(np.int64)
        distances[:], rows[:] = reach[:, None], NO_ROW
        distances[:, :padding] = -np.inf
        next_duplicate = duplicates.next_of if duplicates else NO_NUMBERS
        if radii is None:
            self.lists = Lists(distances, rows, next_duplicate, NO_RADII, NO_NUMBERS)
        else:
            ties = np.empty(1 + most_ties, np.int64)
            ties[0] = 0
            self.lists = Lists(distances, rows, next_duplicate, radii, ties)

    def finish(self) -> Neighbours:
        """Return the (queries, k) lists, nearest first."""
        distances, rows = self.lists.distances, self.lists.rows
        if self.as_heaps:
            run(sort_heaps, distances, rows)
            return Neighbours(distances[:, ::-1], rows[:, ::-1])
        return Neighbours(distances[:, -self.k :], rows[:, -self.k :])
