"""Which rows are scored, and from which, against scikit-learn and the documented rules.

Where all rows are equally far from a query, they all vote, so its probabilities show who they are.
"""

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import TimeSeriesSplit, train_test_split

import knncli


def probabilities(data, **options):
    """Give a frame of the class probabilities at k = 1, indexed by the scored rows."""
    options |= {"k": 1, "task": "classify", "scale": "none", "proba": True, "quiet": True}
    return knncli.evaluate(data, **options).predictions.set_index("row").filter(like="proba_")


def folds(count, column=None, **options):
    """Give the set of (training rows, scored rows), by making each row a class of its own."""
    table = pd.DataFrame(np.eye(count)).add_prefix("x").assign(label=range(count), by=column)
    features = list(table.columns[:count])
    voters = probabilities(table, features=features, target="label", **options) > 0
    scored = {}
    for row, votes in zip(voters.index, voters.to_numpy(), strict=True):
        scored.setdefault(tuple(np.flatnonzero(votes)), []).append(row)
    return {(train, tuple(sorted(test))) for train, test in scored.items()}


@pytest.mark.parametrize(
    ("count", "size", "seed"), [(150, 0.2, 666), (392, 0.25, 0), (100, 0.07, 1)]
)
def test_hold_out_is_scikit_learns(count, size, seed):
    parts = train_test_split(np.arange(count), test_size=size, random_state=seed)
    assert folds(count, test_size=size, seed=seed) == {tuple(tuple(sorted(p)) for p in parts)}


@pytest.mark.parametrize("seed", range(5))
def test_folds_are_stratified(seed):
    labels = np.random.default_rng(seed).integers(0, 4, 105) ** 2 // 3
    found = probabilities((np.eye(105), labels), folds=7, seed=seed)
    counts = found.to_numpy() * 90
    assert sorted(found.index) == list(range(105))
    assert counts == pytest.approx(counts.round()) and np.ptp(counts.round(), axis=0).max() <= 1


@pytest.mark.parametrize("seed", range(5))
def test_groups_stay_whole(seed):
    groups = np.random.default_rng(seed).integers(0, 17, 103)
    found = folds(103, groups, group="by", folds=7, seed=seed)
    assert len(found) == 7
    assert sorted(row for _, test in found for row in test) == list(range(103))
    for train, test in found | folds(103, groups, group="by", test_size=0.3, seed=seed):
        assert sorted(train + test) == list(range(103))
        assert not set(groups[list(train)]) & set(groups[list(test)])


def test_blocks_in_time_are_scikit_learns_and_never_divide_one_time():
    expected = {tuple(map(tuple, fold)) for fold in TimeSeriesSplit(4).split(np.arange(103))}
    assert folds(103, np.arange(103), time="by", folds=4) == expected
    times = np.random.default_rng(0).integers(0, 6, 103)
    for train, test in folds(103, times, time="by", folds=9):
        assert not set(times[list(test)]) & set(np.delete(times, test))
        assert list(train) == list(np.flatnonzero(times < times[list(test)].min()))


@pytest.mark.parametrize("seed", range(3))
def test_samples_are_stratified_and_nested(seed):
    labels = np.random.default_rng(seed).permutation(np.repeat([0, 1, 2], [350, 140, 10]))
    data = np.eye(500, dtype=np.uint8), labels

    def drawn(seed=seed, **size):
        """Only a row of the sample finds itself, and so is sure of its class."""
        found = probabilities(data, test=data, seed=seed, **size)
        return list(found.index[found.max(axis=1) == 1])

    small, large = drawn(sample=5), drawn(sample=100)
    assert set(small) < set(large) != set(drawn(seed + 1, sample=100))
    assert set(labels[small]) == {0, 1, 2}
    assert np.bincount(labels[large]).tolist() == [70, 28, 2]
    few, more = drawn(sample_per_class=2), drawn(sample_per_class=9)
    assert set(few) < set(more)
    assert np.bincount(labels[more]).tolist() == [9, 9, 9]
