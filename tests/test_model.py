"""Scores, splits and scaling, against SciPy and scikit-learn."""

import numpy as np
import pytest
from scipy import stats
from sklearn.model_selection import train_test_split

from knncli.model import scaling, scores, splits


@pytest.mark.parametrize(("correct", "total"), [(0, 7), (7, 7), (30, 45), (9717, 10_000)])
def test_wilson_interval(correct, total):
    score = scores.accuracy_scores(np.ones(total), np.arange(total) < correct)
    expected = stats.binomtest(correct, total).proportion_ci(method="wilson")
    assert (score["ci_low"], score["ci_high"]) == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize(("wins", "losses"), [(0, 6), (5, 5), (12, 3), (40_000, 40_700)])
def test_mcnemar(wins, losses):
    first = np.arange(wins + losses) < wins
    assert scores.mcnemar(first, ~first) == pytest.approx(
        stats.binomtest(wins, wins + losses).pvalue
    )


@pytest.mark.parametrize("count", [2, 3, 10, 98, 50_000])
def test_t_interval(count):
    values = np.random.default_rng(count).normal(size=count)
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert scores.mean_interval(values) == pytest.approx(expected, abs=1e-4 * values.std())


def test_a_constant_target_has_no_r2():
    assert scores.error_scores(np.full(3, 0.1), np.array([0.1, 0.1, 0.4]))["r2"] is None


@pytest.mark.parametrize(
    ("count", "share", "seed"), [(150, 0.2, 666), (392, 0.25, 0), (100, 0.07, 1)]
)
def test_hold_out_is_scikit_learns(count, share, seed):
    _, expected = train_test_split(np.arange(count), test_size=share, random_state=seed)
    assert splits.held_out(count, share, seed, None).tolist() == expected.tolist()


@pytest.mark.parametrize("seed", range(5))
def test_folds_are_even_and_keep_groups_whole(seed):
    rng = np.random.default_rng(seed)
    labels, groups = rng.integers(0, 4, 103) ** 2 // 3, rng.integers(0, 17, 103)
    plain, grouped = (
        splits.stratified_folds(labels, 7, seed),
        splits.grouped_folds(labels, groups, 7, seed),
    )
    assert np.ptp([np.bincount(labels[fold], minlength=4) for fold in plain], axis=0).max() <= 1
    for folds in (plain, grouped):
        assert sorted(np.concatenate(folds)) == list(range(103))
        assert all(map(len, folds))
    for fold in [*grouped, splits.held_out(103, 0.3, seed, groups)]:
        assert not set(groups[fold]) & set(np.delete(groups, fold))


def test_scales_are_accurate_and_the_same_in_any_row_order():
    rng = np.random.default_rng(0)
    rows = rng.lognormal(0, 2, (999, 3)) * [1e-9, 1, 1e9] + [0, 1e6, 0]

    def fit(scale, values, pieces):
        return scaling.fit_scale(scale, lambda: iter(np.array_split(values, pieces)), len(values))

    np.testing.assert_allclose(fit("standard", rows, 1), [rows.mean(0), rows.std(0)], rtol=1e-11)
    np.testing.assert_array_equal(fit("minmax", rows, 3), [rows.min(0), np.ptp(rows, axis=0)])
    np.testing.assert_array_equal(
        fit("standard", rows, 1), fit("standard", rng.permutation(rows), 7)
    )
