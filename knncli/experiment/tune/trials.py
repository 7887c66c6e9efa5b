"""Score settings on a part's own training rows, all on the same ones, so that they can be paired."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from knncli.columns.dataset import Dataset
from knncli.evaluation import sampling, stats
from knncli.evaluation.scores import Score
from knncli.evaluation.stats import Estimate
from knncli.experiment.folds import Fold, choosing_split, strata
from knncli.experiment.runner import Runner
from knncli.model.model import Model
from knncli.model.predictions import LabelledPredictions, Predictions
from knncli.model.tasks import with_truth

LEARNING_FOLDS = 3
MOST_SCORED = 5000  # more rows than this would cost time, and seldom change the choice


class Trial(NamedTuple):
    """This is one setting, with a single k, and how it did.

    Args:
        guide: The score that choices go by.
        score: The score that was asked for.
    """

    model: Model
    guide: Estimate
    score: Estimate


def verdicts_of(runner: Runner, data: Dataset, fold: Fold, model: Model, k: int) -> Predictions:
    """Predict at one k. Unlike `Runner.predict`, this holds no run's ballots past its vote."""
    runs = runner.search(data, fold, [model], k, needs_proba=bool(data.classes))
    return Predictions.joined([next(model.predict(found, [k])) for found in runs])


@dataclass(frozen=True)
class Bench:
    """These are the folds that settings are tried on. A learned step never sees a tested row."""

    data: Dataset
    name: str
    folds: list[Fold]

    @classmethod
    def within(cls, data: Dataset, pool: np.ndarray | None, seed: int) -> "Bench":
        """Split the `pool` of training rows, or all of them. Of many, only some are tested."""
        split = choosing_split(data, pool, seed).unseen_by_steps(seed, LEARNING_FOLDS)
        folds, room = [], MOST_SCORED
        for fold in reversed(list(split.folds())):  # in time order, the latest tell the most
            tested = fold.tested_positions(data)
            if len(tested) > room:
                tested = tested[sampling.stratified_sample(strata(data)[tested], room, [seed])]
            if len(tested):
                folds.append(replace(fold, test=tested))
            room -= len(tested)
        return cls(data, split.name, folds)

    @property
    def positions(self) -> np.ndarray:
        return np.concatenate([fold.tested_positions(self.data) for fold in self.folds])

    @property
    def groups(self) -> np.ndarray | None:
        groups = self.data.train.groups
        return None if groups is None else groups[self.positions]

    def fewest_voters(self) -> int:
        return min(fold.voters(self.data) for fold in self.folds)

    def predict(
        self, runner: Runner, models: Sequence[Model], ks: Sequence[int]
    ) -> list[Iterator[LabelledPredictions]]:
        """Give, for each of the models that share a search, its predictions at each k."""
        folds, positions, task = self.folds, self.positions, models[0].task
        if folds[0].leaves_own_out and not models[0].reads_labels:
            folds = [Fold(folds[0].train, positions, leaves_own_out=True)]  # one index serves all
        truths = self.data.train.targets[positions]
        return [
            (with_truth(task, verdicts, truths, None) for verdicts in by_k)
            for by_k in runner.predict(self.data, folds, models, ks, bool(task.classes))
        ]

    def best_ks(
        self, runner: Runner, models: Sequence[Model], ks: Sequence[int], guide: Score
    ) -> Iterator[tuple[Model, LabelledPredictions]]:
        """Yield each model at the k that the guide likes best, which is the smallest of equals."""
        for model, by_k in zip(models, self.predict(runner, models, ks), strict=True):
            tried = zip(ks, by_k, strict=True)
            k, found = min(tried, key=lambda each: guide.loss(guide.measure(each[1]).value))
            yield replace(model, options=replace(model.options, k=k)), found

    def lead(self, score: Score, one: Estimate, other: Estimate) -> float:
        """Say by how many standard errors of their difference one estimate beats another."""
        gains = (one.paired.astype(float) - other.paired) * (-1 if score.is_loss else 1)
        gain, (error, units) = stats.mean_of(gains).value, stats.standard_error(gains, self.groups)
        if self.groups is not None and units > 1:  # a few groups can all agree by chance
            error *= stats.t_quantile(units - 1) / stats.Z_95
        return gain / error if error > 0 else np.sign(gain) * np.sqrt(units)
