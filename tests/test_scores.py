"""Each score against scikit-learn, and each interval against what it promises."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn import metrics

from knncli.evaluation.scores import SCORES
from knncli.model.predictions import LabelledPredictions, Probabilities


def macro(score):
    def averaged(truths, shares, **weights):
        labels = range(shares.shape[1]) if shares.shape[1] > 2 else [1]
        return np.mean([score(truths == c, shares[:, c], **weights) for c in labels])

    return averaged


def f1(truths, shares, **weights):
    average = "macro" if shares.shape[1] > 2 else "binary"
    return metrics.f1_score(truths, shares.argmax(axis=1), average=average, **weights)


def brier(truths, shares, **weights):
    errors = np.square(shares - np.eye(shares.shape[1])[truths])
    return np.average(errors.sum(axis=1) if shares.shape[1] > 2 else errors[:, 1])


def top5(truths, shares):
    ranked = np.argsort(-shares, axis=1, kind="stable")[:, :5]
    return np.mean(
        [t in top and row[t] > 0 for t, top, row in zip(truths, ranked, shares, strict=True)]
    )


ORACLES = {
    "accuracy": lambda t, s, **w: metrics.accuracy_score(t, s.argmax(axis=1), **w),
    "balanced-accuracy": lambda t, s, **w: metrics.balanced_accuracy_score(
        t, s.argmax(axis=1), **w
    ),
    "f1": f1,
    "auc": macro(metrics.roc_auc_score),
    "average-precision": macro(metrics.average_precision_score),
    "brier": brier,
    "top5": top5,
    "rmse": metrics.root_mean_squared_error,
    "mae": metrics.mean_absolute_error,
    "r2": metrics.r2_score,
}


def drawn(name, rng, count, classes):
    """Predictions with uneven classes and many equal shares, and the oracle's arguments."""
    if SCORES[name].task == "regress":
        truths = rng.normal(size=count)
        predicted = 0.7 * truths + rng.normal(size=count) / 2
        return LabelledPredictions(truths, predicted), (truths, predicted)
    priors = np.linspace(3, 1, classes) / np.linspace(3, 1, classes).sum()
    truths = rng.choice(classes, count, p=priors)
    shares = rng.multinomial(9, 0.15 * np.eye(classes)[truths] + 0.85 * priors) / 9
    positive = 1 if classes == 2 else None
    found = LabelledPredictions(
        truths, shares.argmax(axis=1), Probabilities.of(shares), None, classes, positive
    )
    return found, (truths, shares)


@pytest.mark.parametrize("classes", [2, 3, 12])
@pytest.mark.parametrize("name", SCORES)
def test_values(name, classes):
    found, arguments = drawn(name, np.random.default_rng(classes), 400, classes)
    assert SCORES[name].measure(found).value == pytest.approx(ORACLES[name](*arguments), rel=1e-12)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("name", ["f1", "auc", "average-precision", "r2"])
def test_terms_are_each_rows_influence(name, classes):
    found, arguments = drawn(name, np.random.default_rng(0), 120, classes)
    estimate = SCORES[name].measure(found)
    for row in range(0, 120, 17):
        weights = np.ones(120) + 1e-6 * (np.arange(120) == row)
        slope = (ORACLES[name](*arguments, sample_weight=weights) - estimate.value) / 1e-6
        assert estimate.terms[row] - estimate.value == pytest.approx(120 * slope, abs=1e-4)


@pytest.mark.parametrize("name", SCORES)
def test_intervals_cover_the_truth_and_are_no_wider_than_they_need_be(name):
    rng, score = np.random.default_rng(0), SCORES[name]
    classes = 8 if name == "top5" else 2
    truth = score.measure(drawn(name, rng, 200_000, classes)[0]).value
    estimates = [score.measure(drawn(name, rng, 300, classes)[0]) for _ in range(300)]
    lows, highs = np.array([score.interval_of(each, None) for each in estimates]).T
    assert ((lows <= truth) & (truth <= highs)).mean() > 0.89
    assert (highs - lows).mean() < 1.15 * 2 * 1.96 * np.std([each.value for each in estimates])


@pytest.mark.parametrize("name", SCORES)
def test_copying_each_row_within_its_group_narrows_nothing(name):
    found, _ = drawn(name, np.random.default_rng(0), 60, 2 if name != "top5" else 8)
    rows, score = np.arange(60).repeat(20), SCORES[name]
    shares = found.probabilities and Probabilities.of(
        found.probabilities.dense(60, found.classes)[rows]
    )
    copied = replace(
        found, truths=found.truths[rows], predicted=found.predicted[rows], probabilities=shares
    )
    alone, grouped = score.interval_of(score.measure(found), None), score.measure(copied)
    assert np.ptp(score.interval_of(grouped, rows)) == pytest.approx(np.ptp(alone), rel=0.2)
    assert np.ptp(score.interval_of(grouped, None)) < np.ptp(alone) / 3


@pytest.mark.parametrize("name", SCORES)
def test_row_order_changes_no_bit(name):
    rng, score, results = np.random.default_rng(0), SCORES[name], []
    found, _ = drawn(name, rng, 500, 7)
    for order in (np.arange(500), rng.permutation(500)):
        shares = found.probabilities and Probabilities.of(found.probabilities.dense(500, 7)[order])
        moved = replace(
            found,
            truths=found.truths[order],
            predicted=found.predicted[order],
            probabilities=shares,
        )
        estimate = score.measure(moved)
        results.append(
            [estimate.value, *(score.interval_of(estimate, g) for g in (None, order % 9))]
        )
    assert results[0] == results[1]


def test_a_rare_class_that_is_never_found_still_widens_the_interval():
    found = LabelledPredictions(
        np.repeat([0, 1], [5000, 6]), np.zeros(5006, int), classes=2, positive=1
    )
    for name in ("balanced-accuracy", "f1"):
        assert np.ptp(SCORES[name].interval_of(SCORES[name].measure(found), None)) > 0.2


def test_paired_tests_cry_wolf_no_more_than_they_say():
    rng, alarms = np.random.default_rng(0), 0
    truths = np.repeat([0, 1], [570, 30])
    for _ in range(400):
        before, after = (
            SCORES["balanced-accuracy"].measure(LabelledPredictions(truths, guesses, classes=2))
            for guesses in truths ^ (rng.random((2, 600)) < np.where(truths, 0.5, 0.03))
        )
        alarms += SCORES["balanced-accuracy"].test(before.paired, after.paired, None) < 0.05
    assert alarms <= 30


def test_a_constant_target_has_no_r2():
    assert np.isnan(
        SCORES["r2"].measure(LabelledPredictions(np.full(3, 0.1), np.array([0.1, 0.1, 0.4]))).value
    )
