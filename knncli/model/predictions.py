"""What a vote gives, and what a score reads."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

SAME_SHARE = 2.0**-46  # equal shares differ by less than this part, however they were added up


class Probabilities(NamedTuple):
    """Row `rows[i]` gives the share `values[i]` of its vote to class `classes[i]`.

    Each has shape (n,). Probabilities of 0 are left out. They are sorted by row, and a row's are in the
    order that settles a tied vote.
    """

    rows: np.ndarray
    classes: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, dense: np.ndarray) -> "Probabilities":
        """Take the shares from a (rows, classes) matrix."""
        rows, classes = np.nonzero(dense)
        return cls(rows, classes, dense[rows, classes])

    def of_class(self, chosen: int | np.ndarray, count: int) -> np.ndarray:
        """Give the (count,) shares of one class, or of the (count,) class chosen for each row."""
        is_chosen = self.classes == np.broadcast_to(chosen, count)[self.rows]
        return np.bincount(self.rows[is_chosen], self.values[is_chosen], count).astype(float)

    def dense(self, count: int, classes: int) -> np.ndarray:
        """Give the shares as a (count, classes) matrix."""
        matrix = np.zeros((count, classes))
        matrix[self.rows, self.classes] = self.values
        return matrix


class Predictions(NamedTuple):
    """These are the outcomes of the votes at one k.

    Args:
        predicted: (rows,) class numbers, or values in regression.
        is_tied: (rows,) whether the tie rule had to name the winner.
        probabilities: The classes' shares of the vote, if the rule keeps them.
    """

    predicted: np.ndarray
    is_tied: np.ndarray
    probabilities: Probabilities | None

    @classmethod
    def joined(cls, parts: Sequence["Predictions"]) -> "Predictions":
        """Put the verdicts of several runs of rows end to end."""
        predicted, is_tied, _ = zip(*parts, strict=True)
        starts = np.cumsum([0, *map(len, predicted)])
        moved = [
            part.probabilities._replace(rows=part.probabilities.rows + start)
            for part, start in zip(parts, starts, strict=False)
            if part.probabilities
        ]
        shares = Probabilities(*map(np.concatenate, zip(*moved, strict=True))) if moved else None
        return cls(np.concatenate(predicted), np.concatenate(is_tied), shares)

    def take(self, chosen: np.ndarray) -> "Predictions":
        """Keep the rows at the (n,) distinct positions, in that order."""
        shares = self.probabilities
        if shares:
            places = np.full(len(self.predicted), -1)
            places[chosen] = np.arange(len(chosen))
            rows = places[shares.rows]
            kept = np.flatnonzero(rows >= 0)
            kept = kept[np.argsort(rows[kept], kind="stable")]
            shares = Probabilities(rows[kept], shares.classes[kept], shares.values[kept])
        return Predictions(self.predicted[chosen], self.is_tied[chosen], shares)


@dataclass(frozen=True)
class LabelledPredictions:
    """These are predictions beside the truth.

    Args:
        truths, predicted: (rows,) class numbers, or values in regression.
        probabilities: The classes' shares of the vote, where a score needs them.
        groups: (rows,) the `--group` of each row. Intervals then count groups, not rows.
        classes: How many classes there are; 0 in regression.
        positive: The class of interest, where there are two.
    """

    truths: np.ndarray
    predicted: np.ndarray
    probabilities: Probabilities | None = None
    groups: np.ndarray | None = None
    classes: int = 0
    positive: int | None = None

    def __len__(self) -> int:
        return len(self.truths)

    @cached_property
    def is_right(self) -> np.ndarray:
        return self.predicted == self.truths

    @cached_property
    def errors(self) -> np.ndarray:
        return self.predicted - self.truths

    @cached_property
    def class_counts(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Count each class's true rows, predicted rows and right rows, each as (classes,)."""
        supports, calls, hits = (
            np.bincount(labels, minlength=self.classes)
            for labels in (self.truths, self.predicted, self.truths[self.is_right])
        )
        return supports, calls, hits

    def confusion(self) -> np.ndarray:
        """Count the rows as (classes, classes), with the true class in rows."""
        cells = self.truths.astype(np.int64) * self.classes + self.predicted
        return np.bincount(cells, minlength=self.classes**2).reshape(self.classes, -1)
