"""The two tasks. All that differs between classes and amounts is here."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from knncli.evaluation.scores import SCORES, Score
from knncli.model import exact, votes
from knncli.model.predictions import LabelledPredictions, Predictions, Probabilities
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
    default_score: ClassVar[Score] = SCORES["accuracy"]
    compared_scores: ClassVar = (SCORES["accuracy"], SCORES["balanced-accuracy"])
    usual_columns: ClassVar = ("correct", "total", "accuracy", "ci_low", "ci_high")

    def __str__(self) -> str:
        return f"classify ({len(self.classes):,} classes)"

    @property
    def shown_scores(self) -> tuple[str, ...]:
        """Name the scores that an evaluation always shows."""
        return "accuracy", "balanced-accuracy", *(() if self.positive is None else ("f1", "auc"))

    def ballots(self, targets: np.ndarray) -> Votes:
        return votes.class_votes(targets, len(self.classes))

    def vote(
        self, poll: votes.VoteCounter, weighting: Weighting, ks: Sequence[int]
    ) -> Iterator[Predictions]:
        return votes.classify(poll, weighting, ks)

    def as_text(self, targets: np.ndarray) -> list:
        """Give (rows,) targets as a file shows them."""
        return [self.classes[code] for code in targets.tolist()]

    def columns(self, found: LabelledPredictions) -> dict[str, Any]:
        """Give the `usual_columns`, which every row of results has."""
        score = self.default_score
        estimate = score.measure(found)
        low, high = score.interval_of(estimate, found.groups)
        counts = {"correct": int(found.is_right.sum()), "total": len(found)}
        return counts | {"accuracy": estimate.value, "ci_low": low, "ci_high": high}

    def outcomes(self, found: LabelledPredictions) -> dict[str, np.ndarray]:
        """Give the (rows,) column that judges each prediction."""
        return {"correct": found.is_right}

    def baselines(self, known: np.ndarray, count: int, most_shares: int) -> dict[str, Predictions]:
        """Predict `count` rows from the (rows,) training targets alone, in each trivial way.

        About `most_shares` shares of the vote are kept, which may be 0.
        """
        priors = np.bincount(known, minlength=len(self.classes)) / len(known)
        commonest = np.argsort(-priors, kind="stable")[: np.count_nonzero(priors)]
        shares = None
        if most_shares:
            # Among very many classes the rarest get no share, so that the memory stays small.
            kept = commonest[: max(5, most_shares // count)]
            rows = np.arange(count).repeat(len(kept))
            shares = Probabilities(rows, np.tile(kept, count), np.tile(priors[kept], count))
        guesses = {"majority class": commonest[0], "positive class": self.positive}
        return {
            rule: Predictions(np.full(count, guess), np.zeros(count, bool), shares)
            for rule, guess in guesses.items()
            if guess is not None
        }


@dataclass(frozen=True)
class Regression:
    """The targets are amounts. The methods are those of `Classification`."""

    classes: ClassVar[tuple[str, ...]] = ()
    positive: ClassVar[None] = None
    name: ClassVar = "regress"
    noun: ClassVar = "regression"
    default_score: ClassVar[Score] = SCORES["rmse"]
    compared_scores: ClassVar = (SCORES["rmse"],)
    usual_columns: ClassVar = ("total", "rmse", "mae", "r2")
    shown_scores: ClassVar = ("rmse", "mae", "r2")

    def __str__(self) -> str:
        return self.name

    def ballots(self, targets: np.ndarray) -> Votes:
        return votes.regression_votes(targets)

    def vote(
        self, poll: votes.VoteCounter, weighting: Weighting, ks: Sequence[int]
    ) -> Iterator[Predictions]:
        return votes.regress(poll, weighting, ks)

    def as_text(self, targets: np.ndarray) -> list:
        return list(map(RegressionTarget, targets.tolist()))

    def columns(self, found: LabelledPredictions) -> dict[str, Any]:
        scores = {name: SCORES[name].measure(found).value for name in ("rmse", "mae", "r2")}
        return {"total": len(found)} | scores

    def outcomes(self, found: LabelledPredictions) -> dict[str, np.ndarray]:
        return {"error": found.errors}

    def baselines(self, known: np.ndarray, count: int, most_shares: int) -> dict[str, Predictions]:
        guesses = {"mean": exact.mean(known), "median": float(np.median(known))}
        return {
            rule: Predictions(np.full(count, guess), np.zeros(count, bool), None)
            for rule, guess in guesses.items()
        }


Task = Classification | Regression


def with_truth(
    task: Task, verdicts: Predictions, truths: np.ndarray, groups: np.ndarray | None
) -> LabelledPredictions:
    """Pair verdicts with the (rows,) truths and groups of the same rows, ready to be scored."""
    return LabelledPredictions(
        truths, verdicts.predicted, verdicts.probabilities, groups, len(task.classes), task.positive
    )
