"""An experiment scores models on a split of one data set. `sweep-k` and `evaluate` both run one."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from knncli.columns.dataset import Dataset
from knncli.console import Console
from knncli.errors import InputError
from knncli.evaluation import stats
from knncli.evaluation.scores import Score
from knncli.experiment.folds import Sample, Split, make_split
from knncli.experiment.gates import Gate, plan_gates
from knncli.experiment.planning import plan_models, plan_scores
from knncli.experiment.tune.marks import scores_tuned_rows
from knncli.model.model import Model
from knncli.model.predictions import LabelledPredictions, Predictions
from knncli.model.tasks import Task, with_truth
from knncli.report.formats import Row
from knncli.report.record import added_settings
from knncli.spec.config import ConfigPath
from knncli.spec.jobs import EvaluateOptions, SweepOptions

MOST_BASELINE_SHARES = 2**21


class Baseline(NamedTuple):
    """This is the score of ignoring the features, and how the model stands against it.

    Args:
        standing: "better", "not clearly better" or "no better".
    """

    row: Row
    standing: str


@dataclass(frozen=True)
class Experiment:
    """Its data, models, split and scores are known to suit each other."""

    spec: SweepOptions | EvaluateOptions
    data: Dataset
    models: list[Model]
    split: Split
    scores: list[Score]
    gates: list[Gate]

    @property
    def task(self) -> Task:
        return self.models[0].task

    @property
    def needs_proba(self) -> bool:
        return any(score.needs_proba for score in self.scores)

    @cached_property
    def scores_tuned_rows(self) -> bool:
        """Say whether `--config` holds settings that were chosen on rows that are now scored."""
        config = self.spec.config
        return isinstance(config, ConfigPath) and scores_tuned_rows(self.split, config.tuned_on)

    def samples(self) -> list[Sample | None]:
        """List the first draw of each size, smallest first; or None, for all the rows."""
        spec = self.spec
        sizes = sorted(spec.sample or spec.sample_per_class)
        return [Sample(size, not spec.sample, spec.seed) for size in sizes] or [None]

    def with_truth(self, verdicts: Predictions, positions: np.ndarray) -> LabelledPredictions:
        """Pair verdicts with the scored part's rows at the (rows,) `positions`."""
        scored = self.split.scored
        groups = None if scored.groups is None else scored.groups[positions]
        return with_truth(self.task, verdicts, scored.targets[positions], groups)

    def measure(self, found: LabelledPredictions) -> tuple[Row, np.ndarray]:
        """Give the columns of scores, and the first score's (rows,) terms for a paired test."""
        columns, estimates = self.task.columns(found), [s.measure(found) for s in self.scores]
        for score, estimate in zip(self.scores if self.spec.score else (), estimates, strict=False):
            interval = score.interval_of(estimate, found.groups)
            columns[score.column] = estimate.value
            columns.update(zip(score.interval_columns, interval, strict=True))
        return columns, estimates[0].paired

    def row(self, model: Model, k: int, scores: Row) -> Row:
        """Lay out one row of the result CSV. Columns that options add follow the usual ones."""
        spec, usual = model.options, self.task.usual_columns
        row: Row = {"dataset": self.data.name, "metric": spec.metric.name}
        row |= {"weights": spec.weights, "scale": spec.scale, "k": k}
        row |= {name: scores[name] for name in usual}
        row |= {"vote_tie": spec.vote_tie} if self.task.classes else {}
        row |= {"distance_tie": spec.distance_tie, "deskew": spec.deskew, "shift": spec.shift}
        row |= {"split": self.split.name} | added_settings(self.spec, self.task)
        if self.spec.score:
            row["score"] = self.scores[0].name
        return row | scores

    def baseline(self, positions: np.ndarray, value: float, terms: np.ndarray) -> Baseline:
        """Score the best trivial rule, and test a model's first score and terms against it."""
        first = self.scores[0]
        candidates: list[tuple[Row, np.ndarray]] = []
        for rule, verdicts in self._trivial_verdicts().items():
            found = self.with_truth(verdicts, positions)
            columns, trivial_terms = self.measure(found)
            candidates.append(({"rule": rule} | columns, trivial_terms))
            if not self.spec.score:
                break  # the first rule is the one that suits the task's own score
        row, trivial_terms = min(candidates, key=lambda each: first.loss(each[0][first.column]))
        if first.loss(value) >= first.loss(row[first.column]):
            return Baseline(row, "no better")
        is_clear = first.test(trivial_terms, terms, found.groups) < stats.SIGNIFICANCE
        return Baseline(row, "better" if is_clear else "not clearly better")

    def _trivial_verdicts(self) -> dict[str, Predictions]:
        """Predict the scored rows from the training targets alone, by each trivial rule."""
        split, targets = self.split, self.data.train.targets
        # One guess serves all folds: leaving a row out would turn balanced classes against it.
        guesses = [(split.known, len(split.positions))]
        if self.data.train.times is not None:  # but targets drift, and the model sees all the past
            folds = replace(split, sample=None).folds()
            guesses = [(fold.train, len(fold.tested_positions(self.data))) for fold in folds]
        most_shares = MOST_BASELINE_SHARES // len(guesses) if self.needs_proba else 0
        by_guess = [
            self.task.baselines(targets if known is None else targets[known], count, most_shares)
            for known, count in guesses
        ]
        return {rule: Predictions.joined([each[rule] for each in by_guess]) for rule in by_guess[0]}


def plan_experiment(
    spec: SweepOptions | EvaluateOptions, data: Dataset, console: Console
) -> Experiment:
    if spec.sample and spec.sample_per_class:
        raise InputError(
            "--sample and --sample-per-class are two ways to draw rows. Give only one."
        )
    split = make_split(data, spec)
    models = plan_models(spec, data, spec.search, split.known)
    scores = plan_scores(spec.score, models[0].task)
    if any(model.reads_labels for model in models):
        split = split.unseen_by_steps(spec.seed)
    if data.test is not None and split.part != "test":
        console.note(
            "The test set is not used, because the options ask to split the training rows "
            f"instead ({split.name})."
        )
    elif data.test is not None and data.train.groups is not None:
        console.note("--group divides only the training rows; the test set is scored as it is.")
    gates = plan_gates(spec, scores[0], models[0].task)
    experiment = Experiment(spec, data, models, split, scores, gates)
    _check_score_is_defined(experiment)
    return experiment


def with_sample(split: Split, sample: Sample | None, repeat: int = 0) -> Split:
    return replace(split, sample=sample and replace(sample, repeat=repeat))


def _check_score_is_defined(experiment: Experiment) -> None:
    """Try the first score on a trivial prediction, so that no search is spent on a blank."""
    if not experiment.spec.score:
        return
    first, positions = experiment.scores[0], experiment.split.positions
    known = experiment.data.train.targets[:1]
    verdicts, *_ = experiment.task.baselines(known, len(positions), MOST_BASELINE_SHARES).values()
    if np.isnan(first.measure(experiment.with_truth(verdicts, positions)).value):
        raise InputError(
            f"--score {first} is undefined here, since the scored rows all have the same target. "
            "Score more rows, or use another --score."
        )
