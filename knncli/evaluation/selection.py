"""Choose among settings by inner folds: a second split, of a fold's training rows alone.

`evaluate` and `predict` choose k and the window in this way, and `tune` chooses the whole model.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from knncli.columns.dataset import Dataset
from knncli.evaluation import stats
from knncli.evaluation.dependence import Constraints, Dependence
from knncli.evaluation.runner import Runner, check_k, check_memory
from knncli.evaluation.scores import Score
from knncli.evaluation.splits import Fold, Split, inner_split, strata, stratified_sample
from knncli.model.model import Model, with_truth
from knncli.model.predictions import LabelledPredictions


@dataclass(frozen=True)
class InnerFolds:
    """The folds that settings are tried on: the same rows for all, so that they can be paired."""

    data: Dataset
    name: str
    folds: list[Fold]
    constraints: Constraints

    @classmethod
    def of(cls, split: Split, seed: int, most_rows: int | None = None) -> "InnerFolds":
        """Take the folds of an `inner_split`, and test a sample if they have over `most_rows`."""
        data, folds, room = split.data, [], most_rows or len(split.positions)
        for fold in reversed(list(split.folds())):  # in time order, the latest tell the most
            tested = fold.tested_positions(data)
            if len(tested) > room > 0:
                tested = tested[stratified_sample(strata(data)[tested], room, [seed])]
                fold = replace(fold, test=tested)
            if room > 0:
                folds.append(replace(fold, is_trial=True))
            room -= len(tested)
        return cls(data, split.name, folds, split.constraints)

    def first(self, most_rows: int, seed: int) -> "InnerFolds":
        """Keep one fold, and of that a sample."""
        fold = self.folds[0]
        tested = fold.tested_positions(self.data)
        tested = tested[stratified_sample(strata(self.data)[tested], most_rows, [seed])]
        return replace(self, folds=[replace(fold, test=tested)])

    @property
    def positions(self) -> np.ndarray:
        """Give the (rows,) places in the training part of the tested rows, fold after fold."""
        return np.concatenate([fold.tested_positions(self.data) for fold in self.folds])

    def fewest_voters(self) -> int:
        return min(fold.voters(self.data) for fold in self.folds)

    def check_k(self, k: int) -> None:
        check_k(k, self.fewest_voters(), "that are left while k is being chosen")

    def best_ks(
        self,
        runner: Runner,
        models: Sequence[Model],
        ks: Sequence[int],
        score: Score,
        needs_proba: bool,
    ) -> Iterator[tuple[Model, LabelledPredictions]]:
        """Yield each of the models, which share a search, at its best k; the smallest of equals."""
        folds, positions = self.folds, self.positions
        if len(folds) > 1 and folds[0].leaves_own_out and not models[0].reads_labels:
            folds = [replace(folds[0], test=positions, unseen=None)]  # one index serves them all
        truths = self.data.train.targets[positions]
        by_model = runner.predict(models[0].data, folds, models, ks, needs_proba)
        for model, by_k in zip(models, by_model, strict=True):
            tried = zip(ks, (with_truth(model.task, p, truths) for p in by_k), strict=True)
            k, found = min(tried, key=lambda each: score.loss(score.measure(each[1]).value))
            yield with_options(model, k=k), found

    def lead(self, score: Score, one: stats.Estimate, other: stats.Estimate) -> float:
        """Say by how many standard errors of their difference one estimate beats another."""
        groups = self.constraints.groups
        groups = None if groups is None else groups[self.positions]
        gains = (one.paired.astype(float) - other.paired) * (-1 if score.is_loss else 1)
        gain, (error, units) = (
            stats.mean_of(gains).value,
            stats.standard_error(gains, stats.Design(groups)),
        )
        if groups is not None and units > 1:  # a few groups can all agree by chance
            error *= stats.t_quantile(units - 1) / stats.Z_95
        return gain / error if error > 0 else np.sign(gain) * np.sqrt(units)


@dataclass(frozen=True)
class Chooser:
    """Chooses a k, and one of the models that differ in their window, for any fold.

    The earliest of equals wins. With nothing to choose, it searches nothing.
    """

    dependence: Dependence
    models: Sequence[Model]
    score: Score
    seed: int

    def check(self, fold: Fold) -> int:
        """Refuse ks that the fold's training rows cannot try, and count the queries to come."""
        if (inner := self._inner_folds(fold)) is None:
            return 0
        inner.check_k(largest := self.models[0].options.k[-1])
        check_memory(len(inner.positions), largest)
        return len(inner.positions) * len(self.models)

    def choose(self, runner: Runner, fold: Fold) -> Model:
        """Give the best model, with its one k."""
        if (inner := self._inner_folds(fold)) is None:
            return self.models[0]
        score = self.score
        tried = (
            best
            for model in self.models
            for best in inner.best_ks(runner, [model], model.options.k, score, score.needs_proba)
        )
        return min(tried, key=lambda each: score.loss(score.measure(each[1]).value))[0]

    def _inner_folds(self, fold: Fold) -> InnerFolds | None:
        model, *others = self.models
        if len(model.options.k) == 1 and not others:
            return None
        split = inner_split(self.dependence, fold, self.seed, model.options.k[-1])
        split = split.unseen_by_steps(self.seed) if model.reads_labels else split
        return InnerFolds.of(split, self.seed)


def with_options(model: Model, **changes: Any) -> Model:
    """Change a model's k or its vote, which leaves its steps as they are."""
    return replace(model, options=replace(model.options, **changes))
