"""An experiment scores models on a split of one data set, beside a baseline and any gates."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from knncli.columns.dataset import Dataset
from knncli.errors import InputError
from knncli.evaluation.dependence import Dependence
from knncli.evaluation.options import ExperimentOptions, GateOptions
from knncli.evaluation.runner import check_k
from knncli.evaluation.scores import SCORES, Score
from knncli.evaluation.splits import Sample, Split, make_split
from knncli.evaluation.stats import SIGNIFICANCE, Design
from knncli.model import exact
from knncli.model.model import Model, Task, task_of, with_truth
from knncli.model.options import GRID, ModelOptions, SharedModelOptions
from knncli.model.predictions import LabelledPredictions, Predictions, Probabilities
from knncli.search.metrics import check_method

Row = dict[str, Any]
"""One row of a result, by column name."""

USUAL_SCORES = {"classify": ("accuracy",), "regress": ("rmse", "mae", "r2")}
"""The scores that every result of a task has. The first is the default `--score`."""
USUAL_COLUMNS = {
    "classify": ("correct", "total", "accuracy", "ci_low", "ci_high"),
    "regress": ("total", *USUAL_SCORES["regress"]),
}
USUAL_SETTINGS = ("k", *GRID, "vote_tie", "distance_tie", "deskew", "shift")
"""The model's other options have a column only where they are used."""
MOST_BASELINE_PROBABILITIES = 2**21


class Baseline(NamedTuple):
    """The score of ignoring the features, and how the model stands against it.

    Args:
        standing: "better", "not clearly better" or "no better".
    """

    row: Row
    standing: str


class Gate(NamedTuple):
    """A bar that a score must meet, or the command exits with 3."""

    flag: str
    score: Score
    bar: float

    def missed_by(self, row: Row) -> str | None:
        """Say how the row misses the bar, if it does. One copied from a result file is met."""
        value = row[self.score.column]
        if math.isnan(value):
            return f"The {self.score.label} is undefined for these rows, so {self.flag} is not met."
        written = float(f"{value:z.9g}")
        if self.score.is_loss:
            is_met, side = min(value, written) <= self.bar, "above"
        else:
            is_met, side = max(value, written) >= self.bar, "below"
        said = f"The {self.score.label}, {written}, is {side} {self.flag} {self.bar}."
        return None if is_met else said


@dataclass(frozen=True)
class Experiment:
    """A split, with models, scores and gates that are known to suit its data.

    Args:
        scores: The first chooses among settings, and is drawn and gated.
        are_scores_named: `--score` named them, so each gets columns of its own.
        samples: The first draw of each size, smallest first; or None, for all the training rows.
    """

    split: Split
    dependence: Dependence
    models: list[Model]
    scores: list[Score]
    are_scores_named: bool
    gates: list[Gate]
    samples: list[Sample | None]

    @property
    def data(self) -> Dataset:
        return self.split.data

    @property
    def task(self) -> Task:
        return self.models[0].task

    @property
    def needs_proba(self) -> bool:
        return any(score.needs_proba for score in self.scores)

    def check_k(self, k: int, voters: int) -> None:
        """Refuse a k that is more than the `voters` that the split, or a sample, leaves."""
        left_by_split = f"that this split leaves ({self.split.name})"
        check_k(k, voters, "of the sample" if self.samples[0] else left_by_split)

    def with_truth(self, predictions: Predictions) -> LabelledPredictions:
        """Pair the predictions for the split's tested rows with their targets."""
        split = self.split
        return with_truth(self.task, predictions, split.scored.targets[split.positions])

    def measure(self, found: LabelledPredictions) -> tuple[Row, np.ndarray]:
        """Give the columns of scores, and the first score's (rows,) terms for a paired test."""
        design, estimates = self.split.design, [score.measure(found) for score in self.scores]
        columns = usual_columns(found, design)
        if self.are_scores_named:
            for score, estimate in zip(self.scores, estimates, strict=True):
                interval = score.interval_of(estimate, design)
                columns[score.column] = estimate.value
                columns.update(zip(score.interval_columns, interval, strict=True))
        return columns, estimates[0].paired

    def row(self, model: Model, k: int, scores: Row) -> Row:
        """Lay out one row of the result CSV. Columns that options add follow the usual ones."""
        options = model.options
        row: Row = {"dataset": self.data.name, "metric": options.metric.name}
        row |= {"weights": options.weights, "scale": options.scale, "k": k}
        row |= {name: scores[name] for name in USUAL_COLUMNS[self.task.name]}
        row |= {"vote_tie": options.vote_tie} if self.task.classes else {}
        row |= {name: getattr(options, name) for name in ("distance_tie", "deskew", "shift")}
        row |= {"split": self.split.name} | added_settings(options.changed(), self.task)
        if self.are_scores_named:
            row["score"] = self.scores[0].name
        return row | scores

    def missed_gates(self, row: Row) -> str | None:
        return "\n".join(filter(None, (gate.missed_by(row) for gate in self.gates))) or None

    def baseline(self, row: Row, terms: np.ndarray) -> Baseline:
        """Score the best trivial rule, and test a model's row and (rows,) terms against it."""
        first = self.scores[0]
        candidates: list[tuple[Row, np.ndarray]] = []
        for rule, predictions in self._trivial_predictions().items():
            columns, trivial_terms = self.measure(self.with_truth(predictions))
            candidates.append(({"rule": rule} | columns, trivial_terms))
            if not self.are_scores_named:
                break  # the first rule is the one that suits the task's own score
        best, trivial_terms = min(candidates, key=lambda each: first.loss(each[0][first.column]))
        if first.loss(row[first.column]) >= first.loss(best[first.column]):
            return Baseline(best, "no better")
        is_clear = first.test(trivial_terms, terms, self.split.design) < SIGNIFICANCE
        return Baseline(best, "better" if is_clear else "not clearly better")

    def _trivial_predictions(self) -> dict[str, Predictions]:
        """Predict the tested rows from the training targets alone, by each trivial rule."""
        split, targets = self.split, self.data.train.targets
        # One guess serves all folds: leaving a row out would turn balanced classes against it.
        guesses = [(split.known, len(split.positions))]
        if (
            split.constraints.times is not None
        ):  # but targets drift, and the model sees all the past
            folds = replace(split, sample=None).folds()
            guesses = [(fold.train, len(fold.tested_positions(self.data))) for fold in folds]
        most = MOST_BASELINE_PROBABILITIES // len(guesses) if self.needs_proba else 0
        by_guess = [
            _guesses(self.task, targets if known is None else targets[known], count, most)
            for known, count in guesses
        ]
        return {rule: Predictions.joined([each[rule] for each in by_guess]) for rule in by_guess[0]}


def make_experiment(
    dependence: Dependence,
    options: ExperimentOptions,
    wanted: SharedModelOptions,
    is_own_split: bool = False,
) -> Experiment:
    """Split the data for the `wanted` models, and refuse all that cannot work."""
    if options.sample and options.sample_per_class:
        raise InputError(
            "--sample and --sample-per-class are two ways to draw rows. Give only one."
        )
    data, console = dependence.data, dependence.console
    least = max([*wanted.k, *options.sample], default=0) + 1
    split = make_split(dependence, options, least, is_own_split)
    models = make_models(wanted, data, options.search, split.known)
    scores = scores_named(options.score, models[0].task)
    if any(model.reads_labels for model in models):
        split = split.unseen_by_steps(options.seed)
    if data.test is not None and split.part != "test":
        console.note(
            "The test set is not used, because the options ask to split the training rows "
            f"instead ({split.name})."
        )
    sizes = sorted(options.sample or options.sample_per_class)
    samples: list[Sample | None] = [Sample(n, not options.sample, options.seed) for n in sizes]
    gates = _gates(options, scores[0], models[0].task)
    experiment = Experiment(
        split, dependence, models, scores, bool(options.score), gates, samples or [None]
    )
    if options.score:
        _check_score_is_defined(experiment)
    return experiment


def make_models(
    wanted: SharedModelOptions, data: Dataset, search: str, train: np.ndarray | None = None
) -> list[Model]:
    """Check each model that is asked for. Only the `train` rows decide what is automatic."""
    task, models = task_of(wanted, data, train), {}
    for asked in wanted.models():
        check_method(search, asked.metric)
        model = Model.of(asked, data, task, train)
        # The scale "auto" may repeat another, and only some metrics have a window.
        models[asked.metric, model.options.window, model.options.scale, asked.weights] = model
    if "window" in wanted.changed() and not any(metric.is_for_series for metric, *_ in models):
        raise InputError(
            "--window applies only to --metric dtw. Add that option, or leave out --window."
        )
    if "temperature" in wanted.changed() and not any(
        model.weighting.has_temperature for model in models.values()
    ):
        raise InputError(
            "--temperature applies only to --weights softmax. Add that option, or leave out "
            "--temperature."
        )
    return list(models.values())


def scores_named(names: Sequence[str], task: Task, or_else: str = ", or set --task") -> list[Score]:
    """Look up the scores, or give the task's own if none is named."""
    for name in names:
        if SCORES[name].task != task.name:
            fitting = ", ".join(score.name for score in SCORES.values() if score.task == task.name)
            raise InputError(
                f"--score {name} cannot apply: the task is {task.noun}. "
                f"Use one of {fitting}{or_else}."
            )
    return [SCORES[name] for name in names or USUAL_SCORES[task.name][:1]]


def usual_columns(found: LabelledPredictions, design: Design) -> Row:
    """Measure the `USUAL_COLUMNS`."""
    if not found.classes:
        scores = {name: SCORES[name].measure(found).value for name in USUAL_SCORES["regress"]}
        return {"total": len(found)} | scores
    estimate = SCORES["accuracy"].measure(found)
    interval = SCORES["accuracy"].interval_of(estimate, design)
    values = int(found.is_right.sum()), len(found), estimate.value, *interval
    return dict(zip(USUAL_COLUMNS["classify"], values, strict=True))


def added_settings(given: Mapping[str, Any], task: Task) -> Row:
    """Pick, from the options that were `given`, the model's beyond the `USUAL_SETTINGS`."""
    if task.positive is not None and ("positive" in given or "threshold" in given):
        given = {**given, "positive": task.classes[task.positive]}
    added = (name for name in ModelOptions.declared() if name not in USUAL_SETTINGS)
    return {name: given[name] for name in added if name in given}


def _guesses(task: Task, known: np.ndarray, count: int, most: int) -> dict[str, Predictions]:
    """Predict `count` rows from the (rows,) `known` targets alone, by each trivial rule.

    About `most` probabilities are kept, which may be 0.
    """
    probabilities = None
    if task.classes:
        priors = np.bincount(known, minlength=len(task.classes)) / len(known)
        commonest = np.argsort(-priors, kind="stable")[: np.count_nonzero(priors)]
        guesses: dict = {"majority class": commonest[0], "positive class": task.positive}
        if most:
            # Among very many classes the rarest get none, so that the memory stays small.
            kept = commonest[: max(5, most // count)]
            rows = np.arange(count).repeat(len(kept))
            probabilities = Probabilities(rows, np.tile(kept, count), np.tile(priors[kept], count))
    else:
        guesses = {"mean": exact.mean(known), "median": float(np.median(known))}
    return {
        rule: Predictions(np.full(count, guess), np.zeros(count, bool), probabilities)
        for rule, guess in guesses.items()
        if guess is not None
    }


def _check_score_is_defined(experiment: Experiment) -> None:
    """Try the first score on a trivial prediction, so that no search is spent on a blank."""
    first, count = experiment.scores[0], len(experiment.split.positions)
    known = experiment.data.train.targets[:1]
    guess, *_ = _guesses(experiment.task, known, count, MOST_BASELINE_PROBABILITIES).values()
    if np.isnan(first.measure(experiment.with_truth(guess)).value):
        raise InputError(
            f"--score {first} is undefined here, since the scored rows all have the same target. "
            "Score more rows, or use another --score."
        )


def _gates(options: GateOptions, first: Score, task: Task) -> list[Gate]:
    """List the gates that the options set, refusing any that could not fail or could not pass."""
    asked = (
        ("--min-score", first, options.min_score),
        ("--max-score", first, options.max_score),
        ("--min-accuracy", SCORES["accuracy"], options.min_accuracy),
        ("--max-rmse", SCORES["rmse"], options.max_rmse),
    )
    gates = [Gate(flag, score, bar) for flag, score, bar in asked if bar is not None]
    for gate in gates:
        score, (lowest, highest) = gate.score, gate.score.bounds
        fitting = "--max-score" if first.is_loss else "--min-score"
        if score.task != task.name:
            problem = f"the task is {task.noun}. Use {fitting}, or set --task"
        elif gate.flag.startswith("--max") != score.is_loss:
            problem = (
                f"a {'lower' if score.is_loss else 'higher'} {score.label} is better. Use {fitting}"
            )
        elif not lowest <= gate.bar <= highest:
            problem = (
                f"the {score.label} runs from {lowest:g} to {highest:g}, and {gate.bar:g} is "
                "outside that range"
            )
        else:
            continue
        raise InputError(f"{gate.flag} cannot apply: {problem}.")
    return gates
