"""Score one setting, and keep what is needed to say why."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from knncli.data.dataset import Dataset
from knncli.errors import InputError
from knncli.experiment.choose import check_choice, choose_k
from knncli.experiment.folds import Fold
from knncli.experiment.lab import Lab
from knncli.experiment.prepared import PreparedRows
from knncli.experiment.results import labelled
from knncli.experiment.settings import Machinery, Settings
from knncli.experiment.sweep import Experiment, Row, baseline, plan, pooled, score
from knncli.model import scores
from knncli.search.definition import PLAIN_L2
from knncli.search.open import open_searcher
from knncli.search.searcher import SearchOptions

MOST_NESTED_ROWS = 2000
MOST_CONFUSION_CLASSES = 1000
KEPT_NEIGHBOURS = 5


@dataclass(frozen=True)
class Evaluation:
    """The arrays have one entry for each scored row, in the order of the data."""

    row: Row
    details: dict
    positions: np.ndarray  # in the scored part
    truths: np.ndarray
    predictions: np.ndarray
    neighbours: np.ndarray  # the first few, as positions in the training part


def plan_evaluation(data: Dataset, settings: Settings, machinery: Machinery) -> Experiment:
    experiment = plan(data, settings, machinery)
    split, count = experiment.split, len(data.train.rows)
    if split.leave_one_out and len(experiment.ks) > 1:
        # Each row's k must be chosen without that row, so each is a fold of its own.
        if count > MOST_NESTED_ROWS:
            raise InputError(
                f"Choosing k again for each of {count:,} left-out rows would take as many searches "
                f"(the limit is {MOST_NESTED_ROWS:,}). Use --folds 10, or give one --k."
            )
        split = replace(split, held_out=list(np.arange(count)[:, None]), leave_one_out=False)
    for fold in split.folds():
        check_choice(data, settings, fold.train)
    return replace(experiment, split=split)


def run_evaluation(experiment: Experiment) -> Evaluation:
    data, settings, split = experiment.data, experiment.settings, experiment.split
    (metric,), (weights,), (scale,) = settings.metric, settings.weights, settings.scale
    queries = split.scored_count()
    queries += sum(check_choice(data, settings, fold.train) for fold in split.folds())
    is_exact_lp = metric.is_lp and not settings.deskew and not settings.shift
    chosen, parts, counts = [], [], Counter[str]()
    with Lab(data, settings, experiment.machinery, queries) as lab:
        features = experiment.scored_features(lab.data)
        for fold in split.folds():
            chosen.append(k := choose_k(lab, fold.train))
            for found in lab.search(fold, features, k, metric, scale):
                (predicted,), (tied,) = lab.vote(found, [k], weights)
                parts.append((predicted, found.training_positions(min(KEPT_NEIGHBOURS, k))))
                distances = found.hood.distances
                counts["tied_votes"] += int(tied.sum())
                counts["tied_distances"] += int(
                    (distances[:, k : k + 1] == distances[:, k - 1 : k]).sum()
                )
                if is_exact_lp:
                    counts["identical_rows"] += int((distances[:, 0] == 0).sum())
            if not is_exact_lp:
                counts["identical_rows"] += _identical_rows(experiment, fold, lab.effort)

    positions = pooled(np.arange(len(split.scored.rows)), split.folds())
    order = np.argsort(positions)
    truths = split.scored.targets[positions[order]]
    predictions = np.concatenate([predicted for predicted, _ in parts])[order]
    neighbours = np.concatenate([rows[:, : min(chosen)] for _, rows in parts])[order]
    usual_k = Counter(sorted(chosen)).most_common(1)[0][0]
    row = experiment.row(metric, weights, scale, usual_k, score(data, truths, predictions))
    details: dict = {"baseline": baseline(experiment), **counts}
    if len(experiment.ks) > 1:
        row["chosen_k"] = usual_k
        details |= {"chosen_k": usual_k, "chosen_k_by_fold": chosen}
    if data.classes:
        details |= _by_class(data.classes, truths, predictions)
    else:
        details["rmse_interval"] = scores.rmse_interval(predictions - truths)
    return Evaluation(row, details, positions[order], truths, predictions, neighbours)


def _identical_rows(experiment: Experiment, fold: Fold, effort: SearchOptions) -> int:
    """For the settings under which a distance of 0 does not mean the same values."""
    rows = PreparedRows(experiment.data, fold.train, PLAIN_L2.metric, "none", shift=0)
    queries = rows.like_training(pooled(experiment.split.scored.features, [fold]))
    searcher = open_searcher(
        rows.space, rows, effort._replace(search="auto"), total_queries=len(queries)
    )
    return int((searcher.nearest(queries, 1 + fold.leave_one_out).distances[:, -1] == 0).sum())


def _by_class(classes: tuple[str, ...], truths: np.ndarray, predictions: np.ndarray) -> dict:
    supports, calls, hits = (
        np.bincount(labels, minlength=len(classes)).tolist()
        for labels in (truths, predictions, truths[truths == predictions])
    )
    per_class = [
        {
            "class": name,
            "rows": support,
            "precision": hit / called if called else None,
            "recall": hit / support if support else None,
        }
        for name, support, called, hit in zip(classes, supports, calls, hits, strict=True)
    ]
    recalls = np.array([entry["recall"] for entry in per_class if entry["rows"]])
    confusion = None
    if len(classes) <= MOST_CONFUSION_CLASSES:
        confusion = scores.confusion_counts(truths, predictions, len(classes)).tolist()
    return {
        "balanced_accuracy": scores.mean(recalls),
        "per_class": per_class,
        "confusion": confusion,
    }


def prediction_columns(experiment: Experiment, evaluation: Evaluation) -> dict[str, list]:
    """The file that `knn compare` reads."""
    data, truths, predictions = experiment.data, evaluation.truths, evaluation.predictions
    verdict = (
        {"correct": predictions == truths} if data.classes else {"error": predictions - truths}
    )
    return {
        "row": experiment.split.scored.rows[evaluation.positions].tolist(),
        "truth": labelled(data, truths),
        "prediction": labelled(data, predictions),
    } | {name: values.tolist() for name, values in verdict.items()}
