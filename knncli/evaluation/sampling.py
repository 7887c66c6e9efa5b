"""Which rows are tested in each fold. `RandomState` keeps its stream in every NumPy release."""

import math

import numpy as np


def held_out(count: int, share: float, seed: int, groups: np.ndarray | None) -> np.ndarray:
    """Give the rows that scikit-learn's `train_test_split` tests, or enough whole groups."""
    wanted = math.ceil(share * count)
    if groups is None:
        return np.random.RandomState(seed).permutation(count)[:wanted]
    _, groups, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    order = np.random.RandomState(seed).permutation(len(sizes))
    return np.flatnonzero(np.isin(groups, order[: sizes[order].cumsum().searchsorted(wanted) + 1]))


def stratified_folds(strata: np.ndarray, folds: int, seed: int) -> list[np.ndarray]:
    """Shuffle the rows, then deal those of each of the (rows,) strata round the folds in turn."""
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


def latest_blocks(times: np.ndarray, blocks: int, size: int) -> list[np.ndarray]:
    """Cut the latest rows, by their (rows,) times, into blocks of about `size`.

    Rows of one time stay together, and the earliest time is in no block, so there may be fewer.
    """
    in_order = np.sort(times)
    later = in_order[in_order > in_order[0]]
    if not len(later):
        return []
    starts = np.unique(later[np.maximum(len(later) - size * np.arange(1, blocks + 1), 0)])
    block_of = starts.searchsorted(times, side="right") - 1
    return [np.flatnonzero(block_of == block) for block in range(len(starts))]


def stratified_sample(strata: np.ndarray, size: int, seed: list[int]) -> np.ndarray:
    """Draw `size` rows in proportion to their (rows,) strata. A larger sample holds a smaller."""
    order, ranks = _shuffled_ranks(strata, seed)
    progress = (ranks + 0.5) / np.bincount(strata)[strata[order]]
    progress[ranks == 0] -= 1  # every stratum has a row before any has two
    return np.sort(order[np.argsort(progress, kind="stable")[:size]])


def even_sample(strata: np.ndarray, size: int, seed: list[int]) -> np.ndarray:
    """Draw `size` rows of each of the (rows,) strata. A larger sample holds a smaller."""
    order, ranks = _shuffled_ranks(strata, seed)
    return np.sort(order[ranks < size])


def _shuffled_ranks(strata: np.ndarray, seed: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """Shuffle the rows, and number those of each stratum from 0 in that order."""
    order = np.random.RandomState(seed).permutation(len(strata))
    by_stratum, sizes = np.argsort(strata[order], kind="stable"), np.bincount(strata)
    ranks = np.empty(len(strata), np.intp)
    ranks[by_stratum] = np.arange(len(strata)) - (sizes.cumsum() - sizes).repeat(sizes)
    return order, ranks
