"""Statistics, splits and scaling, against SciPy and scikit-learn."""

import numpy as np
import pytest
from scipy import stats as scipy_stats
from sklearn.model_selection import TimeSeriesSplit, train_test_split

from knncli.evaluation import sampling, stats
from knncli.model.pipeline import Training
from knncli.model.scaling import SCALES, medians
from knncli.search.metrics import L2, Space


@pytest.mark.parametrize(("correct", "total"), [(0, 7), (7, 7), (30, 45), (9717, 10_000)])
def test_wilson_interval(correct, total):
    interval = stats.share_interval(stats.mean_of(np.arange(total) < correct), None)
    expected = scipy_stats.binomtest(correct, total).proportion_ci(method="wilson")
    assert interval == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize(("wins", "losses"), [(0, 6), (5, 5), (12, 3), (40_000, 40_700)])
def test_mcnemar(wins, losses):
    first = np.arange(wins + losses) < wins
    expected = scipy_stats.binomtest(wins, wins + losses).pvalue
    assert stats.p_value(first, ~first, None) == pytest.approx(expected)


@pytest.mark.parametrize("count", [2, 3, 10, 98, 50_000])
def test_t_interval(count):
    values = np.random.default_rng(count).normal(size=count)
    expected = scipy_stats.ttest_1samp(values, 0).confidence_interval()
    interval = stats.mean_interval(stats.mean_of(values), None)
    assert interval == pytest.approx(expected, abs=1e-4 * values.std())


def test_equal_groups_are_tested_by_their_means():
    rng, groups = np.random.default_rng(0), np.arange(1600) % 8
    before, after = rng.normal(size=(2, 1600)) + rng.normal(size=(2, 8))[:, groups]
    means = [[terms[groups == group].mean() for group in range(8)] for terms in (after, before)]
    expected, difference = scipy_stats.ttest_rel(*means), stats.paired_test(before, after, groups)
    assert difference.p_value == pytest.approx(expected.pvalue)
    assert difference[1:3] == pytest.approx(expected.confidence_interval(), abs=1e-4)


def test_an_interval_over_eight_people_covers_the_truth_as_often_as_it_says():
    rng, groups = np.random.default_rng(0), np.arange(1600) % 8
    covered = {"groups": 0, "rows": 0}
    for _ in range(400):
        estimate = stats.mean_of(rng.random(1600) < rng.beta(4, 2, 8)[groups])
        for name, counted in (("groups", groups), ("rows", None)):
            low, high = stats.share_interval(estimate, counted)
            covered[name] += low <= 4 / 6 <= high
    assert covered["groups"] >= 368
    assert covered["rows"] < 200


@pytest.mark.parametrize(
    ("count", "share", "seed"), [(150, 0.2, 666), (392, 0.25, 0), (100, 0.07, 1)]
)
def test_hold_out_is_scikit_learns(count, share, seed):
    _, expected = train_test_split(np.arange(count), test_size=share, random_state=seed)
    assert sampling.held_out(count, share, seed, None).tolist() == expected.tolist()


@pytest.mark.parametrize("seed", range(5))
def test_folds_are_even_and_keep_groups_whole(seed):
    rng = np.random.default_rng(seed)
    labels, groups = rng.integers(0, 4, 103) ** 2 // 3, rng.integers(0, 17, 103)
    plain = sampling.stratified_folds(labels, 7, seed)
    grouped = sampling.grouped_folds(labels, groups, 7, seed)
    assert np.ptp([np.bincount(labels[fold], minlength=4) for fold in plain], axis=0).max() <= 1
    for folds in (plain, grouped):
        assert sorted(np.concatenate(folds)) == list(range(103))
        assert all(map(len, folds))
    for fold in [*grouped, sampling.held_out(103, 0.3, seed, groups)]:
        assert not set(groups[fold]) & set(np.delete(groups, fold))


def test_blocks_in_time_are_scikit_learns_and_never_divide_one_time():
    expected = [test.tolist() for _, test in TimeSeriesSplit(4).split(np.arange(103))]
    assert [b.tolist() for b in sampling.latest_blocks(np.arange(103), 4, 103 // 5)] == expected
    times = np.random.default_rng(0).integers(0, 6, 103)
    blocks = sampling.latest_blocks(times, 9, 10)
    for block in blocks:
        assert not set(times[block]) & set(np.delete(times, block))
    assert 0 not in times[np.concatenate(blocks)]


@pytest.mark.parametrize("seed", range(3))
def test_samples_are_stratified_and_nested(seed):
    labels = np.random.default_rng(seed).permutation(np.repeat([0, 1, 2], [700, 280, 20]))
    small, large = (sampling.stratified_sample(labels, size, [seed, 0]) for size in (5, 100))
    assert set(small) < set(large)
    assert set(labels[small]) == {0, 1, 2}
    assert np.bincount(labels[large]).tolist() == [70, 28, 2]
    assert set(large) != set(sampling.stratified_sample(labels, 100, [seed, 1]))
    few, more = (sampling.even_sample(labels, size, [seed, 0]) for size in (2, 9))
    assert set(few) < set(more)
    assert np.bincount(labels[more]).tolist() == [9, 9, 9]


def test_scales_are_accurate_and_the_same_in_any_row_order(monkeypatch):
    rng = np.random.default_rng(0)
    rows = rng.lognormal(0, 2, (999, 3)) * [1e-9, 1, 1e9] + [0, 1e6, 0]

    def fit(scale, values, chunk_values):
        monkeypatch.setattr("knncli.model.pipeline.CHUNK_VALUES", chunk_values)
        return SCALES[scale](Training(values, Space(L2), None, 1))

    np.testing.assert_allclose(fit("standard", rows, 9999), [rows.mean(0), rows.std(0)], rtol=1e-11)
    np.testing.assert_array_equal(fit("minmax", rows, 999), [rows.min(0), np.ptp(rows, axis=0)])
    np.testing.assert_array_equal(
        fit("standard", rows, 9999), fit("standard", rng.permutation(rows), 400)
    )


def test_medians_skip_gaps():
    rng = np.random.default_rng(0)
    rows = np.where(rng.random((9, 50)) < 0.3, np.nan, rng.normal(size=(9, 50)))
    np.testing.assert_array_equal(medians(rows), np.nanmedian(rows, axis=0))
    assert medians(np.full((3, 1), np.nan)).tolist() == [0]
