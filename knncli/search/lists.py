"""The arrays in which kernels keep each query's best rows; see `kernels/lists.py`."""

import numpy as np

from knncli.kernels.compiling import run
from knncli.kernels.lists import STRIDE, sort_heaps
from knncli.kernels.vectors import aligned_empty
from knncli.neighbours import NO_ROW, Neighbours
from knncli.search.copies import Copies

NOTHING = np.empty(0, np.int64)  # None would be a further signature to compile
LONGEST_ORDERED_LIST = 512  # past this, a heap is faster


class Lists:
    def __init__(
        self,
        queries: int,
        k: int,
        reach: np.ndarray | float = np.inf,
        ties: tuple[np.ndarray, np.ndarray] | None = None,
        copies: Copies | None = None,
    ) -> None:
        """Any row within `reach`, which may be (queries, 1), can enter."""
        self.k, self.as_heaps = k, k > LONGEST_ORDERED_LIST
        padding = 0 if self.as_heaps else -k % STRIDE
        distances, rows = aligned_empty((2, queries, padding + k), np.float64)
        rows = rows.view(np.int64)
        distances[:], rows[:] = reach, NO_ROW
        distances[:, :padding] = -np.inf
        next_copy = copies.next_copy if copies else NOTHING
        self.found: tuple = distances, rows, next_copy, *(ties or (NOTHING, np.empty(0)))

    def finish(self) -> Neighbours:
        distances, rows = self.found[:2]
        if self.as_heaps:
            run(sort_heaps, distances, rows)
            return Neighbours(distances[:, ::-1], rows[:, ::-1])
        return Neighbours(distances[:, -self.k :], rows[:, -self.k :])
