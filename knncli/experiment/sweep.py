"""Score every k, for each combination of metric, scale and weights."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from knncli.data.dataset import Dataset
from knncli.experiment.checks import check_k, check_settings, hint_at_scaling
from knncli.experiment.folds import Fold, Split, make_split
from knncli.experiment.lab import Lab
from knncli.experiment.results import as_written
from knncli.experiment.settings import Machinery, Settings
from knncli.model import scores
from knncli.search.memory import check_fits_in_memory
from knncli.search.metrics import Metric

DEFAULT_LARGEST_K = 20
BYTES_PER_NEIGHBOUR = 48  # its distance and row, its label, a prediction, and working copies

Row = dict[str, Any]


@dataclass(frozen=True)
class Experiment:
    """Data, settings and a split that are known to suit each other."""

    data: Dataset
    settings: Settings
    split: Split
    machinery: Machinery

    @property
    def ks(self) -> tuple[int, ...]:
        fewest = self.split.fewest_voters(self.data.train)
        return self.settings.k or tuple(range(1, max(1, min(DEFAULT_LARGEST_K, fewest)) + 1))

    def scored_features(self, data: Dataset) -> np.ndarray:
        """Those of the scored part, from `data`, which is ours or a prepared copy of it."""
        is_test = self.split.scored is self.data.test
        return (data.test if is_test and data.test else data.train).features

    def row(self, metric: Metric, weights: str, scale: str, k: int, score: Row) -> Row:
        """One row of the result CSV."""
        settings = self.settings
        head = {
            "dataset": self.data.name,
            "metric": metric.name,
            "weights": weights,
            "scale": scale,
        }
        rules = {"vote_tie": settings.vote_tie} if self.data.classes else {}
        rest = {
            "distance_tie": settings.distance_tie,
            "deskew": settings.deskew,
            "shift": settings.shift,
            "split": self.split.name,
        }
        return head | {"k": k} | score | rules | rest


@dataclass(frozen=True)
class Sweep:
    rows: list[Row]
    best: Row
    as_good: list[Row]  # the other rows that a paired test cannot tell from the best
    baseline: Row


def plan(data: Dataset, settings: Settings, machinery: Machinery) -> Experiment:
    check_settings(data, settings, machinery.search)
    experiment = Experiment(data, settings, make_split(data, settings), machinery)
    split, largest = experiment.split, max(experiment.ks)
    check_k(largest, split.fewest_voters(data.train), f"(split: {split.name})")
    check_fits_in_memory(split.scored_count(), largest, BYTES_PER_NEIGHBOUR)
    if data.test is not None and split.scored is not data.test:
        machinery.note(f"The test set is not used: the training rows are scored ({split.name}).")
    elif data.test is not None and data.train.groups is not None:
        machinery.note("--group divides only the training rows; the test set is scored as it is.")
    hint_at_scaling(data, settings, machinery.note)
    return experiment


def run_sweep(experiment: Experiment) -> Sweep:
    data, settings, split, ks = (
        experiment.data,
        experiment.settings,
        experiment.split,
        experiment.ks,
    )
    searches = list(product(settings.metric, settings.scale))
    truths = pooled(split.scored.targets, split.folds())
    rows, predictions = [], []
    with Lab(data, settings, experiment.machinery, len(searches) * len(truths)) as lab:
        features = experiment.scored_features(lab.data)
        for metric, scale in searches:
            by_weights = predict_every_k(lab, split.folds(), features, ks, metric, scale)
            for weights, by_k in zip(settings.weights, by_weights, strict=True):
                for k, predicted in zip(ks, by_k, strict=True):
                    rows.append(
                        experiment.row(metric, weights, scale, k, score(data, truths, predicted))
                    )
                    predictions.append(predicted)
    best = min(range(len(rows)), key=lambda at: rank(rows[at], rows[at]["k"]))
    as_good = [
        row
        for row, predicted in zip(rows, predictions, strict=True)
        if row is not rows[best] and not _differ(data, truths, predictions[best], predicted)
    ]
    return Sweep(rows, rows[best], as_good, baseline(experiment))


def predict_every_k(
    lab: Lab,
    folds: Iterable[Fold],
    features: np.ndarray,
    ks: Sequence[int],
    metric: Metric,
    scale: str,
) -> np.ndarray:
    """(weights, ks, test rows of all the folds), from one search of each fold."""
    parts = [
        [lab.vote(found, ks, weights)[0] for weights in lab.settings.weights]
        for fold in folds
        for found in lab.search(fold, features, max(ks), metric, scale)
    ]
    return np.concatenate(parts, axis=2)


def pooled(values: np.ndarray, folds: Iterable[Fold]) -> np.ndarray:
    return np.concatenate([values if fold.test is None else values[fold.test] for fold in folds])


def score(data: Dataset, truths: np.ndarray, predictions: np.ndarray) -> Row:
    return (scores.accuracy_scores if data.classes else scores.error_scores)(truths, predictions)


def rank(score: Row, k: int) -> tuple[float, int]:
    """Smaller is better. Scores that print alike are equal, and then the smaller k wins."""
    return -score["correct"] if "correct" in score else as_written(score["rmse"]), k


def baseline(experiment: Experiment) -> Row:
    """The score of ignoring the features: the training rows' commonest class, or their mean."""
    data, split = experiment.data, experiment.split
    known, truths = data.train.targets, pooled(split.scored.targets, split.folds())
    # One guess serves all folds: leaving a row out would turn balanced classes against it.
    if split.held_out and len(split.held_out) == 1:
        known = np.delete(known, split.held_out[0])
    guess = np.bincount(known).argmax() if data.classes else scores.mean(known)
    result = score(data, truths, np.full(len(truths), guess))
    return {"rule": "majority class" if data.classes else "mean"} | result


def _differ(data: Dataset, truths: np.ndarray, best: np.ndarray, other: np.ndarray) -> bool:
    if data.classes:
        return scores.mcnemar(best == truths, other == truths) < scores.SIGNIFICANCE
    return scores.squared_error_change(best - truths, other - truths)[1] > 0
