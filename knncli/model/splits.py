"""Which rows are tested in each fold. `RandomState` keeps its stream in every NumPy release."""

import math

import numpy as np


def held_out(count: int, share: float, seed: int, groups: np.ndarray | None) -> np.ndarray:
    """The rows that scikit-learn's `train_test_split` tests; with groups, enough whole ones."""
    wanted = math.ceil(share * count)
    if groups is None:
        return np.random.RandomState(seed).permutation(count)[:wanted]
    _, groups, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    order = np.random.RandomState(seed).permutation(len(sizes))
    return np.flatnonzero(np.isin(groups, order[: sizes[order].cumsum().searchsorted(wanted) + 1]))


def stratified_folds(strata: np.ndarray, folds: int, seed: int) -> list[np.ndarray]:
    """Shuffle, then deal each stratum's rows round the folds in turn."""
    order = np.random.RandomState(seed).permutation(len(strata))
    order = order[np.argsort(strata[order], kind="stable")]
    return [np.sort(order[fold::folds]) for fold in range(folds)]


def grouped_folds(
    strata: np.ndarray, groups: np.ndarray, folds: int, seed: int
) -> list[np.ndarray]:
    """Give each group, largest first, to the fold that has the fewest rows of its strata."""
    _, groups, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    members = np.split(np.argsort(groups, kind="stable"), sizes.cumsum()[:-1])
    if folds == len(members):
        return members
    order = np.random.RandomState(seed).permutation(len(sizes))
    order = order[np.argsort(-sizes[order], kind="stable")]
    held, fold_sizes = np.zeros((folds, strata.max() + 1), int), np.zeros(folds, int)
    fold_of = np.empty(len(strata), int)
    for rows in (members[group] for group in order):
        fold = np.lexsort((fold_sizes, held[:, strata[rows]].sum(axis=1)))[0]
        np.add.at(held[fold], strata[rows], 1)
        fold_sizes[fold] += len(rows)
        fold_of[rows] = fold
    return [np.flatnonzero(fold_of == fold) for fold in range(folds)]
