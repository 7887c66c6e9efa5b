"""The two tasks: all that differs between voting on classes and on numbers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from knncli.model.predictions import LabelledPredictions, Predictions
from knncli.model.votes import VoteCounter, class_votes, classify, regress, regression_votes
from knncli.model.weights import Weighting
from knncli.search.searcher import Votes
from knncli.text import RegressionTarget


@dataclass(frozen=True)
class Classification:
    """The targets are numbers of `classes`. Where there are two, one is `positive`."""

    classes: tuple[str, ...]
    positive: int | None = None

    name: ClassVar = "classify"
    noun: ClassVar = "classification"

    def __str__(self) -> str:
        return f"classify ({len(self.classes):,} classes)"

    def votes(self, targets: np.ndarray) -> Votes:
        return class_votes(targets, len(self.classes))

    def vote(
        self, counter: VoteCounter, weighting: Weighting, ks: Sequence[int]
    ) -> Iterator[Predictions]:
        return classify(counter, weighting, ks)

    def as_text(self, targets: np.ndarray) -> list:
        """Give (rows,) targets as a file shows them."""
        return [self.classes[code] for code in targets.tolist()]


@dataclass(frozen=True)
class Regression:
    """The targets are numbers. The methods are those of `Classification`."""

    classes: ClassVar[tuple[str, ...]] = ()
    positive: ClassVar[None] = None
    name: ClassVar = "regress"
    noun: ClassVar = "regression"

    def __str__(self) -> str:
        return self.name

    def votes(self, targets: np.ndarray) -> Votes:
        return regression_votes(targets)

    def vote(
        self, counter: VoteCounter, weighting: Weighting, ks: Sequence[int]
    ) -> Iterator[Predictions]:
        return regress(counter, weighting, ks)

    def as_text(self, targets: np.ndarray) -> list:
        return list(map(RegressionTarget, targets.tolist()))


Task = Classification | Regression


def with_truth(
    task: Task, predictions: Predictions, truths: np.ndarray, groups: np.ndarray | None
) -> LabelledPredictions:
    """Pair predictions with the (rows,) truths and groups of the same rows, ready to be scored."""
    return LabelledPredictions(
        truths,
        predictions.predicted,
        predictions.probabilities,
        groups,
        len(task.classes),
        task.positive,
    )
