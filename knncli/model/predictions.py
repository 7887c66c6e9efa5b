"""What a vote gives, and what a score reads."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

SAME_PROBABILITY = 2.0**-46  # the relative difference that the order of a sum can make


class Probabilities(NamedTuple):
    """A sparse matrix: row `rows[i]` has the probability `values[i]` of class `classes[i]`.

    Each has shape (n,), and zeros are left out. They are sorted by row, and a row's are in the
    order that settles a tied vote.
    """

    rows: np.ndarray
    classes: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, dense: np.ndarray) -> "Probabilities":
        """Take the entries of a (rows, classes) matrix."""
        rows, classes = np.nonzero(dense)
        return cls(rows, classes, dense[rows, classes])

    def of_class(self, chosen: int | np.ndarray, count: int) -> np.ndarray:
        """Give the (count,) probabilities of one class, or of a (count,) class for each row."""
        is_chosen = self.classes == np.broadcast_to(chosen, count)[self.rows]
        return np.bincount(self.rows[is_chosen], self.values[is_chosen], count).astype(float)

    def dense(self, count: int, classes: int) -> np.ndarray:
        """Give a (count, classes) matrix."""
        matrix = np.zeros((count, classes))
        matrix[self.rows, self.classes] = self.values
        return matrix


class Predictions(NamedTuple):
    """The predictions for some rows at one k.

    Args:
        predicted: (rows,) class numbers, or values in regression.
        is_tied: (rows,) whether the tie rule had to name the winner.
        probabilities: Each class's fraction of the vote, if it was asked for.
    """

    predicted: np.ndarray
    is_tied: np.ndarray
    probabilities: Probabilities | None

    @classmethod
    def joined(cls, parts: Sequence["Predictions"]) -> "Predictions":
        """Put the predictions for several batches of rows end to end."""
        predicted, is_tied, _ = zip(*parts, strict=True)
        starts = np.cumsum([0, *map(len, predicted)])
        moved = [
            part.probabilities._replace(rows=part.probabilities.rows + start)
            for part, start in zip(parts, starts, strict=False)
            if part.probabilities
        ]
        proba = Probabilities(*map(np.concatenate, zip(*moved, strict=True))) if moved else None
        return cls(np.concatenate(predicted), np.concatenate(is_tied), proba)

    def dense(self, classes: int) -> np.ndarray:
        """Give the (rows, classes) probabilities.

        With over two classes, scikit-learn's checks need `argmax` to agree with the predictions, so
        a tied vote's winner that it would miss gets one bit more.
        """
        assert self.probabilities is not None
        matrix = self.probabilities.dense(len(self.predicted), classes)
        missed = np.flatnonzero((matrix.argmax(axis=1) != self.predicted) & (classes > 2))
        matrix[missed, self.predicted[missed]] = np.nextafter(matrix[missed].max(axis=1), 1)
        return matrix

    def take(self, chosen: np.ndarray) -> "Predictions":
        """Keep the rows at the (n,) distinct positions, in that order."""
        proba = self.probabilities
        if proba:
            places = np.full(len(self.predicted), -1)
            places[chosen] = np.arange(len(chosen))
            rows = places[proba.rows]
            kept = np.flatnonzero(rows >= 0)
            kept = kept[np.argsort(rows[kept], kind="stable")]
            proba = Probabilities(rows[kept], proba.classes[kept], proba.values[kept])
        return Predictions(self.predicted[chosen], self.is_tied[chosen], proba)


@dataclass(frozen=True)
class LabelledPredictions:
    """Predictions beside the true targets, ready to be scored.

    Args:
        truths, predicted: (rows,) class numbers, or values in regression.
        probabilities: None unless a score needs them.
        classes: How many classes there are; 0 in regression.
        positive: The class of interest, where there are two.
    """

    truths: np.ndarray
    predicted: np.ndarray
    probabilities: Probabilities | None = None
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
