"""The arrays in which kernels keep each query's best rows; see `kernels/lists.py`."""

import numpy as np

from knncli.kernels.compiling import run
from knncli.kernels.lists import STRIDE, Found, sort_heaps
from knncli.kernels.vectors import aligned_empty
from knncli.neighbours import NO_ROW, Neighbours

LONGEST_ORDERED_LIST = 512  # past this, a heap is faster


class Lists:
    def __init__(
        self,
        queries: int,
        k: int,
        reach: np.ndarray | float = np.inf,
        ties: np.ndarray | None = None,
        next_copy: np.ndarray | None = None,
    ) -> None:
        """Any row within `reach`, which may be (queries, 1), can enter."""
        self.k, self.as_heaps = k, k > LONGEST_ORDERED_LIST
        padding = 0 if self.as_heaps else -k % STRIDE
        distances, rows = aligned_empty((2, queries, padding + k), np.float64)
        rows = rows.view(np.int64)
        distances[:], rows[:] = reach, NO_ROW
        distances[:, :padding] = -np.inf
        self.found: Found = distances, rows, _or_empty(next_copy), _or_empty(ties)

    def in_order(self) -> Neighbours:
        distances, rows = self.found[:2]
        if self.as_heaps:
            run(sort_heaps, distances, rows)
            return Neighbours(distances[:, ::-1], rows[:, ::-1])
        return Neighbours(distances[:, -self.k :], rows[:, -self.k :])


def _or_empty(values: np.ndarray | None) -> np.ndarray:
    """None would be a further signature to compile."""
    return np.empty(0, np.int64) if values is None else values
