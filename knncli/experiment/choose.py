"""Choose k from a fold's training rows alone."""

from dataclasses import replace

import numpy as np

from knncli.data.dataset import Dataset
from knncli.experiment.checks import check_k
from knncli.experiment.folds import Fold, cross_validation
from knncli.experiment.lab import Lab
from knncli.experiment.settings import Settings
from knncli.experiment.sweep import BYTES_PER_NEIGHBOUR, pooled, predict_every_k, rank, score
from knncli.search.memory import check_fits_in_memory


def check_choice(data: Dataset, settings: Settings, train: np.ndarray | None) -> int:
    """Returns how many queries choosing will search."""
    assert settings.k is not None
    if len(settings.k) == 1:
        return 0
    count = len(data.train.rows if train is None else train)
    voters = min(
        count - 1 if fold.leave_one_out or fold.train is None else len(fold.train)
        for fold in _inner_folds(data, settings, train)
    )
    check_k(max(settings.k), voters, "that are left while k is being chosen")
    check_fits_in_memory(count, max(settings.k), BYTES_PER_NEIGHBOUR)
    return count


def choose_k(lab: Lab, train: np.ndarray | None) -> int:
    """The best by leave-one-out among these training rows; the smallest of equals."""
    data, settings = lab.data, lab.settings
    ks = settings.k
    assert ks is not None
    if len(ks) == 1:
        return ks[0]
    folds = _inner_folds(data, settings, train)
    (metric,), (scale,) = settings.metric, settings.scale
    (by_k,) = predict_every_k(lab, folds, data.train.features, ks, metric, scale)
    truths = pooled(data.train.targets, folds)
    return min(rank(score(data, truths, found), k) for k, found in zip(ks, by_k, strict=True))[1]


def _inner_folds(data: Dataset, settings: Settings, train: np.ndarray | None) -> list[Fold]:
    groups = data.train.groups
    if groups is None:
        return [Fold(train, train, leave_one_out=True)]
    # Leaving out one row would leave the rest of its group to give the answer away.
    rows = np.arange(len(groups)) if train is None else train
    labels = data.train.targets[rows] if data.classes else None
    held_out = cross_validation(labels, groups[rows], len(rows), replace(settings, folds=None))
    return [Fold(np.delete(rows, test), rows[test]) for test in held_out]
