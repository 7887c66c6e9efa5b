"""What neighbour lists say about the data itself: wrong labels, copies and outliers."""

from typing import NamedTuple

import numpy as np


class Findings(NamedTuple):
    """These are findings of one kind. Each array has shape (findings,).

    Args:
        positions: The rows that were found.
        scores: How sure each finding is, from 0 to 1.
        others, distances: A row to compare each with, and how far off that is.
        suggested: Another class number or amount, as a float; NaN where there is none.
    """

    positions: np.ndarray
    scores: np.ndarray
    others: np.ndarray
    distances: np.ndarray
    suggested: np.ndarray

    def take(self, chosen: np.ndarray | slice) -> "Findings":
        return Findings(*(column[chosen] for column in self))

    def joined(self, more: "Findings") -> "Findings":
        return Findings(*map(np.concatenate, zip(self, more, strict=True)))
