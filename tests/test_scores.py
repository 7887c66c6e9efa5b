"""Each score against scikit-learn, and each interval and test against what it promises."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics

import knncli


def macro(score):
    def averaged(truths, proba, **weights):
        labels = range(proba.shape[1]) if proba.shape[1] > 2 else [1]
        return np.mean([score(truths == c, proba[:, c], **weights) for c in labels])

    return averaged


def f1(truths, proba, **weights):
    average = "macro" if proba.shape[1] > 2 else "binary"
    return metrics.f1_score(truths, proba.argmax(axis=1), average=average, **weights)


def brier(truths, proba, **weights):
    errors = np.square(proba - np.eye(proba.shape[1])[truths])
    return np.average(errors.sum(axis=1) if proba.shape[1] > 2 else errors[:, 1])


def top5(truths, proba):
    ranked = np.argsort(-proba, axis=1, kind="stable")[:, :5]
    return np.mean(
        [t in top and row[t] > 0 for t, top, row in zip(truths, ranked, proba, strict=True)]
    )


ORACLES = {
    "accuracy": lambda t, p, **w: metrics.accuracy_score(t, p.argmax(axis=1), **w),
    "balanced-accuracy": lambda t, p, **w: metrics.balanced_accuracy_score(
        t, p.argmax(axis=1), **w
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


OF_REGRESSION = ["rmse", "mae", "r2"]
OF_CLASSES = [name for name in ORACLES if name not in OF_REGRESSION]


def scores_for(classes):
    return OF_CLASSES if classes else OF_REGRESSION


def drawn(rng, count, classes, models=2):
    """Give truths, and each model's values or, for uneven classes, its many equal probabilities."""
    if not classes:
        truths = rng.normal(size=count)
        return truths, *(0.7 * truths + rng.normal(size=(models, count)) / 2)
    priors = np.linspace(3, 1, classes) / np.linspace(3, 1, classes).sum()
    truths = rng.choice(classes, count, p=priors)
    odds = 0.15 * np.eye(classes)[truths] + 0.85 * priors
    return truths, *(rng.multinomial(9, odds) / 9 for _ in range(models))


@pytest.fixture
def compare(knn):
    """Writes two models' predictions, and gives the tests of `knn compare` by score."""

    def run(scores, truths, *models, groups=None):
        for name, output in zip(("a.csv", "b.csv"), models, strict=True):
            columns = {"row": range(len(truths)), "truth": truths}
            if output.ndim == 1:
                columns |= {"prediction": output, "error": output - truths}
            else:
                columns["prediction"] = output.argmax(axis=1)
                columns["correct"] = columns["prediction"] == truths
                columns |= {f"proba_{n:02}": values for n, values in enumerate(output.T)}
                for labels in ("truth", "prediction"):  # so that they sort as the numbers do
                    columns[labels] = np.char.zfill(columns[labels].astype(str), 2)
            columns |= {} if groups is None else {"group": groups}
            pd.DataFrame(columns).to_csv(name, index=False)
        found = knn("compare a.csv b.csv --json --score", ",".join(scores)).json
        return {test["score"]: test for test in found["tests"]}

    return run


def guesses(is_right):
    """Give the probabilities of two classes, for rows that are all truly of class 0."""
    return np.eye(2)[1 - is_right]


@pytest.mark.parametrize("classes", [0, 2, 3, 12])
def test_values(compare, classes):
    truths, first, second = drawn(np.random.default_rng(classes), 400, classes)
    for name, test in compare(scores_for(classes), truths, first, second).items():
        expected = [ORACLES[name](truths, model) for model in (first, second)]
        assert [test["baseline"], test["candidate"]] == pytest.approx(expected, rel=1e-8), name


@pytest.mark.parametrize(
    ("name", "classes"),
    [*((n, c) for n in ("f1", "auc", "average-precision") for c in (2, 4)), ("r2", 0)],
)
def test_a_paired_test_is_students_on_each_rows_influence(compare, name, classes):
    truths, *models = drawn(np.random.default_rng(0), 40, classes)
    terms = []
    for model in models:
        value, nudged = ORACLES[name](truths, model), 1 + 1e-6 * np.eye(40)
        moved = np.array([ORACLES[name](truths, model, sample_weight=each) for each in nudged])
        terms.append(value + 40 * (moved - value) / 1e-6)
    found = compare([name], truths, *models)[name]["p_value"]
    assert found == pytest.approx(stats.ttest_rel(*terms).pvalue, rel=1e-4)


@pytest.mark.parametrize(("correct", "total"), [(0, 7), (7, 7), (30, 45), (9717, 10_000)])
def test_wilson_interval(compare, correct, total):
    model = guesses(np.arange(total) < correct)
    found = compare(["accuracy"], np.zeros(total, int), model, model)["accuracy"]
    expected = stats.binomtest(correct, total).proportion_ci(method="wilson")
    assert found["baseline_interval"] == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(("wins", "losses"), [(0, 6), (5, 5), (12, 3), (40_000, 40_700)])
def test_mcnemar(compare, wins, losses):
    first = np.arange(wins + losses) < wins
    found = compare(["accuracy"], np.zeros(len(first), int), guesses(first), guesses(~first))
    assert found["accuracy"]["p_value"] == pytest.approx(stats.binomtest(wins, len(first)).pvalue)


@pytest.mark.parametrize("count", [2, 3, 10, 98, 50_000])
def test_t_interval(compare, count):
    errors = 100 + np.random.default_rng(count).normal(size=count)
    found = compare(["mae"], np.zeros(count), errors, errors)["mae"]["baseline_interval"]
    expected = stats.ttest_1samp(errors, 0).confidence_interval()
    assert found == pytest.approx(expected, abs=1e-4 * errors.std())


def test_equal_groups_are_tested_by_their_means(compare, knn):
    rng, groups = np.random.default_rng(0), np.arange(1600) % 8
    before, after = rng.normal(size=(2, 1600)) + rng.normal(size=(2, 8))[:, groups]
    means = [[np.square(e[groups == n]).mean() for n in range(8)] for e in (after, before)]
    expected = stats.ttest_rel(*means)
    found = compare(["rmse"], np.zeros(1600), before, after, groups=groups)["rmse"]
    assert found["p_value"] == pytest.approx(expected.pvalue)
    change = knn("compare a.csv b.csv --json").json
    interval = [change["ci_low"], change["ci_high"]]
    assert interval == pytest.approx(expected.confidence_interval(), abs=1e-4)


def intervals(tests):
    """Give the (2, models) lows and highs of both models of each test."""
    return np.array([t[f"{side}_interval"] for t in tests for side in ("baseline", "candidate")]).T


def test_an_interval_over_eight_people_covers_the_truth_as_often_as_it_says(compare):
    rng, groups = np.random.default_rng(0), np.arange(800) % 8

    def coverage(trials, groups_named):
        tests = []
        for _ in range(trials):
            models = map(guesses, rng.random((2, 800)) < rng.beta(4, 2, (2, 8))[:, groups])
            tests += compare(["accuracy"], groups * 0, *models, groups=groups_named).values()
        lows, highs = intervals(tests)
        return ((lows <= 4 / 6) & (highs >= 4 / 6)).mean()

    assert coverage(100, groups) >= 0.92
    assert coverage(25, None) < 0.65


@pytest.mark.parametrize(
    ("classes", "names"), [(0, OF_REGRESSION), (2, OF_CLASSES[:-1]), (8, ["top5"])]
)
def test_intervals_cover_the_truth_and_are_no_wider_than_they_need_be(compare, classes, names):
    rng = np.random.default_rng(0)
    population = drawn(rng, 100_000, classes, models=1)
    trials = [compare(names, *drawn(rng, 300, classes)) for _ in range(120)]
    for name in names:
        tests, truth = [trial[name] for trial in trials], ORACLES[name](*population)
        lows, highs = intervals(tests)
        spread = np.std([[test["baseline"], test["candidate"]] for test in tests])
        assert ((lows <= truth) & (truth <= highs)).mean() > 0.89, name
        assert (highs - lows).mean() < 1.15 * 2 * 1.96 * spread, name


@pytest.mark.parametrize(
    ("classes", "names"), [(0, OF_REGRESSION), (2, OF_CLASSES[:-1]), (8, ["top5"])]
)
def test_copying_each_row_within_its_group_narrows_nothing(compare, classes, names):
    original, rows = drawn(np.random.default_rng(0), 60, classes), np.arange(60).repeat(20)
    copied = [part[rows] for part in original]
    results = (
        compare(names, *original),
        compare(names, *copied, groups=rows),
        compare(names, *copied),
    )
    for name in names:
        alone, grouped, ungrouped = (np.ptp(each[name]["baseline_interval"]) for each in results)
        assert grouped == pytest.approx(alone, rel=0.2) and ungrouped < alone / 3, name


@pytest.mark.parametrize("classes", [0, 7])
@pytest.mark.parametrize("split", [{"ignore": "person"}, {"group": "person"}], ids=str)
def test_row_order_changes_no_bit(classes, split):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=500), "person": np.arange(500) % 9})
    table["label"] = drawn(rng, 500, classes)[0]
    options = {"folds": "loo", "k": 9, "score": scores_for(classes), "quiet": True} | split
    shuffled = table.sample(frac=1, random_state=0, ignore_index=True)
    assert knncli.evaluate(table, **options).row == knncli.evaluate(shuffled, **options).row


def test_a_rare_class_that_is_never_found_still_widens_the_interval(compare):
    truths, model = np.repeat([0, 1], [5000, 6]), np.tile([1.0, 0], (5006, 1))
    for test in compare(["balanced-accuracy", "f1"], truths, model, model).values():
        assert np.ptp(test["baseline_interval"]) > 0.2


def test_paired_tests_cry_wolf_no_more_than_they_say(compare):
    rng, truths, alarms = np.random.default_rng(0), np.repeat([0, 1], [570, 30]), 0
    for _ in range(200):
        models = np.eye(2)[truths ^ (rng.random((2, 600)) < np.where(truths, 0.5, 0.03))]
        (test,) = compare(["balanced-accuracy"], truths, *models).values()
        alarms += test["p_value"] < 0.05
    assert alarms <= 15


def test_a_constant_target_has_no_r2():
    train, test = ([[0.0], [1], [2]], [0.1, 0.1, 0.4]), ([[0.0], [1.1], [2]], [0.1] * 3)
    assert np.isnan(knncli.evaluate(train, test=test, k=1, task="regress").row["r2"])
