"""Scores, rare classes, groups, time, samples and probes, through the commands."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.model_selection import LeaveOneOut, TimeSeriesSplit, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier

import knncli
from knncli.evaluation.runner import Runner

pytestmark = pytest.mark.usefixtures("knn")  # for its empty folder


def rare(count, seed):
    rng = np.random.default_rng(seed)
    leaves = rng.random(count) < 0.07
    frame = pd.DataFrame(rng.normal(size=(count, 2)) + 1.1 * leaves[:, None], columns=["x", "y"])
    return frame.assign(label=np.where(leaves, "left", "stayed"))


TRAIN, TEST = rare(900, 0), rare(700, 1)
X, QUERIES = TRAIN[["x", "y"]].to_numpy(), TEST[["x", "y"]].to_numpy()
LEFT, TRUTHS = (TRAIN.label == "left").to_numpy(), (TEST.label == "left").to_numpy()


@pytest.fixture
def churn():
    TRAIN.to_csv("train.csv", index=False)
    TEST.to_csv("test.csv", index=False)
    return "--dataset train.csv --test test.csv"


def svg_text(name):
    return Path(name).read_text()


def test_each_score_of_a_sweep_is_scikit_learns(knn, churn):
    scores = "f1,auc,average-precision,brier,balanced-accuracy"
    done = knn(f"sweep-k {churn} --k 3,15 --weights distance --score {scores} --out a.svg --json")
    for row in done.json["rows"]:
        model = KNeighborsClassifier(row["k"], weights="distance").fit(X, LEFT)
        guesses, shares = model.predict(QUERIES), model.predict_proba(QUERIES)[:, 1]
        expected = {
            "f1": metrics.f1_score(TRUTHS, guesses),
            "auc": metrics.roc_auc_score(TRUTHS, shares),
            "average_precision": metrics.average_precision_score(TRUTHS, shares),
            "brier": metrics.brier_score_loss(TRUTHS, shares),
            "balanced_accuracy": metrics.balanced_accuracy_score(TRUTHS, guesses),
        }
        for name, value in expected.items():
            assert row[f"{name}_low"] < row[name] == pytest.approx(value)
            assert row[f"{name}_high"] > value
    assert done.json["best"]["k"] == max(done.json["rows"], key=lambda row: row["f1"])["k"]
    assert "F1 against k" in svg_text("a.svg")
    for flags, heading in (("", "F1 against"), ("--score brier", "Brier score against")):
        knn(f"plot sweep a.csv --out b.svg {flags}")
        assert heading in svg_text("b.svg")


def test_class_weights_and_the_threshold_are_plain_arithmetic():
    shares = KNeighborsClassifier(20).fit(X, LEFT).predict_proba(QUERIES)
    weighted = shares / np.bincount(LEFT)

    def finds(**options):
        return knncli.predict(TRAIN, input=TEST, k=20, **options).table.prediction == "left"

    assert (finds(class_weights="balanced") == weighted.argmax(axis=1)).all()
    assert (finds(threshold=0.15) == (shares[:, 1] >= 0.15)).all()
    assert (finds(threshold=0.85, positive="STAYED") == (shares[:, 0] < 0.85)).all()


def test_k_is_chosen_by_the_named_score_on_training_rows():
    ks = [1, 5, 15, 45]
    shares = [
        cross_val_predict(
            KNeighborsClassifier(k), X[:250], LEFT[:250], cv=LeaveOneOut(), method="predict_proba"
        )
        for k in ks
    ]
    best = ks[np.argmax([metrics.roc_auc_score(LEFT[:250], each[:, 1]) for each in shares])]
    assert knncli.evaluate(TRAIN[:250], test=TEST, k=ks, score="auc").row["chosen_k"] == best
    assert knncli.predict(TRAIN[:250], input=TEST, k=ks, score="auc").k == best
    assert knncli.evaluate(TRAIN[:250], test=TEST, k=ks, score="f1").row["chosen_k"] != best


def test_two_classes_always_get_the_rare_ones_f1_and_the_auc(knn, churn):
    model = KNeighborsClassifier().fit(X, LEFT)
    report = knn(f"evaluate {churn} --proba --predictions p.csv").out
    assert f"F1 {metrics.f1_score(TRUTHS, model.predict(QUERIES)):.4f} for 'left'" in report
    assert f"AUC {metrics.roc_auc_score(TRUTHS, model.predict_proba(QUERIES)[:, 1]):.4f}" in report
    np.testing.assert_allclose(pd.read_csv("p.csv").proba_left, model.predict_proba(QUERIES)[:, 1])


def test_compare_never_calls_a_model_that_finds_nobody_better(knn, churn):
    knn(f"evaluate {churn} --k 41 --class-weights balanced --proba --predictions finds.csv")
    knn(f"evaluate {churn} --k 899 --predictions blind.csv")
    for pair in ("finds.csv blind.csv", "blind.csv finds.csv"):
        assert knn(f"compare {pair} --json").json["verdict"] == "mixed"
        assert knn(f"compare {pair} --fail-if-worse").code == 3
    named = knn("compare finds.csv blind.csv --score accuracy --fail-if-worse --json")
    assert named.json["verdict"] == "better"
    lacking = knn("compare finds.csv blind.csv --score auc")
    assert (lacking.code, "--proba" in lacking.err) == (2, True)
    auc = knn(f"evaluate {churn} --k 1 --proba --predictions one.csv --json").json["auc"]
    (test,) = knn("compare one.csv finds.csv --score auc --json").json["tests"]
    assert (test["baseline"], test["verdict"]) == (auc, "better")


def test_the_two_default_tests_share_the_five_percent(knn, table):
    for name, wrong in (("old.csv", 0), ("new.csv", 6)):  # McNemar's p is 1/32
        rows = [(n, "ab"[n % 2], "ab"[(n + (n < wrong)) % 2], n >= wrong) for n in range(100)]
        table(name, "row,truth,prediction,correct", rows)
    assert knn("compare old.csv new.csv --fail-if-worse --score accuracy").code == 3
    assert knn("compare old.csv new.csv --fail-if-worse").code == 0


@pytest.mark.parametrize(
    ("flags", "code"),
    [
        ("--score auc --min-score 0.5", 0),
        ("--score auc --min-score 0.99", 3),
        ("--score brier --max-score 0.2", 0),
        ("--score brier --max-score 0.01", 3),
        ("--score f1 --min-accuracy 0.8", 0),
    ],
)
@pytest.mark.parametrize("command", ["evaluate", "sweep-k --no-plot"])
def test_gates_judge_the_first_score(knn, churn, command, flags, code):
    assert knn(f"{command} {churn} {flags}").code == code


def test_groups_are_counted_in_intervals_and_in_compare(knn):
    rng, people = np.random.default_rng(0), np.arange(1600) % 8
    labels = rng.integers(0, 2, 1600)
    # For two of the people, `y` tells the class and `x` does not.
    x, y = (labels * tells + rng.normal(size=1600) / 4 for tells in (people > 1, people >= 0))
    pd.DataFrame({"x": x, "y": y, "who": people, "label": labels}).to_csv("t.csv", index=False)
    verdicts, widths = {}, {}
    for flags in ("", "--group who"):
        for name in "yx":
            words = f"evaluate --dataset t.csv --features {name} --predictions {name}.csv {flags}"
            (row,) = knn(f"{words} --json").json["rows"]
        widths[flags] = row["ci_high"] - row["ci_low"]
        result = knn("compare x.csv y.csv --cross-validated --json").json
        verdicts[flags] = result["verdict"]
        assert (result["baseline"]["ci_low"], result["baseline"]["ci_high"]) == (
            row["ci_low"],
            row["ci_high"],
        )
    assert widths["--group who"] > 5 * widths[""]
    assert verdicts == {"": "better", "--group who": "no clear difference"}
    assert set(pd.read_csv("x.csv").group) == set(range(8))


def test_a_model_no_better_than_the_baseline_is_called_that(knn, table):
    rng = np.random.default_rng(0)
    table("t.csv", "x,label", [(rng.random(), "ab"[n % 9 == 0]) for n in range(400)])
    swept = knn("sweep-k --dataset t.csv --k 1..9 --out a.svg").out
    assert "No k beats the baseline" in swept and "Best" not in swept
    assert "no better than the baseline" in knn("plot confusion --dataset t.csv --out b.svg").out
    assert all("no better than the baseline" in svg_text(name) for name in ("a.svg", "b.svg"))
    assert "<!-- baseline -->" in svg_text("a.svg")
    assert "than the baseline" not in knn("sweep-k --dataset iris --out c.svg").out
    assert "baseline" not in svg_text("c.svg")


@pytest.mark.parametrize("rows", [slice(None), slice(None, None, -3)])
def test_a_test_set_of_training_rows_is_called_that(knn, churn, rows):
    TRAIN[rows].to_csv("again.csv", index=False)
    done = knn("sweep-k --dataset train.csv --test again.csv --out a")
    assert "own training rows" in done.out and "test set" not in done.out
    knn("plot sweep a.csv --out a.svg")
    assert "own training rows" in svg_text("a.svg")


def test_rows_that_repeat_by_chance_are_still_a_test_set():
    rows = np.random.default_rng(0).integers(0, 2, (600, 3))
    result = knncli.evaluate((rows[:500], rows[:500, 0]), test=(rows[500:], rows[500:, 0]))
    assert (result.row["split"], result.counts["identical_rows"]) == ("test set", 100)


@pytest.fixture
def drifting():
    """The class flips every few days, so a row is easy from its future and hard from its past."""
    days = np.random.default_rng(0).permutation(330)
    dates = np.datetime64("2020-01-01") + days
    frame = pd.DataFrame({"when": dates, "x": days + 0.01 * days**0.5, "label": days // 6 % 2})
    frame.to_csv("t.csv", index=False)
    return frame.sort_values("when")


def test_time_folds_train_on_the_past_as_scikit_learns_do(knn, drifting):
    assert knn("evaluate --dataset t.csv --k 1 --json").column("accuracy")[0] > 0.8
    knn("evaluate --dataset t.csv --time when --k 3 --predictions p.csv")
    rows, labels, expected = drifting[["x"]].to_numpy(), drifting.label.to_numpy(), {}
    for past, next_block in TimeSeriesSplit(10).split(rows):
        guesses = KNeighborsClassifier(3).fit(rows[past], labels[past]).predict(rows[next_block])
        expected |= dict(zip(drifting.index[next_block], guesses, strict=True))
    assert pd.read_csv("p.csv").set_index("row").prediction.to_dict() == expected


@pytest.mark.parametrize("options", [{"test_size": 0.2}, {"folds": 3}, {"folds": 3, "sample": 40}])
def test_no_search_for_a_score_or_a_k_sees_the_future(drifting, monkeypatch, options):
    from knncli.evaluation.runner import Runner

    search, gaps = Runner.search, []

    def watched(runner, data, fold, *rest):
        gaps.append(data.train.times[fold.test].min() - data.train.times[fold.train].max())
        return search(runner, data, fold, *rest)

    monkeypatch.setattr(Runner, "search", watched)
    result = knncli.evaluate("t.csv", time="when", k=range(1, 6), **options)
    assert len(gaps) > 5 and min(gaps) > 0
    if "test_size" in options:
        assert set(result.predictions.row) == set(drifting.index[-66:])


def test_the_probe_is_dinos_vote_for_several_checkpoints(knn):
    rng, labels = np.random.default_rng(0), np.arange(1500) % 30
    expected = []
    for name, noise in (("early", 3.0), ("late", 1.5)):
        rows = rng.normal(size=(30, 48))[labels] + noise * rng.normal(size=(1500, 48))
        Path(name).mkdir()
        parts = {
            "x_train": rows[300:],
            "y_train": labels[300:],
            "x_test": rows[:300],
            "y_test": labels[:300],
        }
        np.savez(f"{name}/features.npz", **parts)
        unit = rows / np.linalg.norm(rows, axis=1, keepdims=True)
        similar = unit[:300] @ unit[300:].T
        for k in (10, 200):
            near, votes = np.argsort(-similar, axis=1)[:, :k], np.zeros((300, 30))
            np.add.at(
                votes,
                (np.arange(300)[:, None], labels[300:][near]),
                np.exp(np.take_along_axis(similar, near, 1) / 0.07),
            )
            own = votes[np.arange(300), labels[:300], None]
            ranks = np.where(own[:, 0] > 0, (votes > own).sum(axis=1), 99)
            expected.append(
                (name, k, pytest.approx((ranks < 1).mean()), pytest.approx((ranks < 5).mean()))
            )
    done = knn(
        "sweep-k --dataset early/features.npz --dataset late/features.npz --metric cosine "
        "--weights softmax --k 10,200 --score accuracy,top5 --out a.svg --json"
    )
    assert (
        list(zip(*map(done.column, ("dataset", "k", "accuracy", "top5")), strict=True)) == expected
    )
    assert "early: " in svg_text("a.svg") and "late: " in svg_text("a.svg")


def test_a_learning_curve(knn):
    words = "sweep-k --dataset wine --k 1,5 --test-size 0.3 --json"
    curve = knn(f"{words} --sample 124,3,30 --errors --legend one,five --out a.svg")
    assert list(zip(curve.column("train_rows"), curve.column("k"), strict=True)) == [
        (3, 1), (30, 1), (30, 5), (124, 1), (124, 5)
    ]  # fmt: skip
    assert curve.column("correct")[-2:] == knn(f"{words} --no-plot").column("correct")
    assert all(said in svg_text("a.svg") for said in ("Error against training rows", "five: "))
    knn("plot sweep a.csv --x k --out b.svg")
    assert "30 training rows: " in svg_text("b.svg")


def test_repeats_give_a_mean_and_a_deviation_and_pool_nothing():
    from knncli.evaluation.splits import even_sample

    options = {"test": TEST, "k": 1, "sample_per_class": 4, "score": "accuracy,auc"}
    (row,) = knncli.sweep(TRAIN, repeats=6, **options).rows
    draws = [even_sample((~LEFT).astype(int), 4, [0, repeat]) for repeat in range(6)]
    scores = [
        KNeighborsClassifier(1).fit(X[rows], LEFT[rows]).score(QUERIES, TRUTHS) for rows in draws
    ]
    assert (row["total"], row["train_rows"]) == (700, 8)
    assert (row["accuracy"], row["accuracy_sd"]) == pytest.approx(
        (np.mean(scores), np.std(scores, ddof=1))
    )
    assert row["ci_high"] - row["ci_low"] > 2 * row["accuracy_sd"] / 6**0.5
    assert row["auc_sd"] > 0


def test_a_sampled_row_never_votes_on_itself():
    rows = np.random.default_rng(0).integers(0, 3, (60, 2))
    swept = knncli.sweep(
        (rows, [f"c{n}" for n in range(60)]), folds="loo", sample=[5, 60], k=[1, 4]
    )
    assert swept.table.correct.tolist() == [0] * 4


@pytest.mark.parametrize("options", [{}, {"test": TEST}])
def test_the_training_score_counts_a_row_as_its_own_neighbour(options):
    result = knncli.sweep(TRAIN, k=[1, 3, 9], train_score=True, **options)
    expected = [KNeighborsClassifier(k).fit(X, LEFT).score(X, LEFT) for k in (1, 3, 9)]
    assert result.table.train_accuracy.tolist() == pytest.approx(expected)
    dashed = [line for line in result.figure().axes[0].lines if line.is_dashed()]
    assert dashed[0].get_ydata() == pytest.approx(expected)


def test_plot_fit_draws_the_models_own_predictions(knn):
    from sklearn.neighbors import KNeighborsRegressor

    x = np.random.default_rng(0).random((80, 1))
    (line,) = knncli.evaluate((x, np.sin(6 * x[:, 0])), k=4).figure().axes[0].lines
    model = KNeighborsRegressor(4).fit(x, np.sin(6 * x[:, 0]))
    np.testing.assert_allclose(line.get_ydata(), model.predict(line.get_xdata()[:, None]))
    result = knncli.evaluate("auto-mpg")
    points = result.figure().axes[0].collections[0].get_offsets()
    assert sorted(map(tuple, points)) == sorted(
        result.predictions[["truth", "prediction"]].itertuples(False, None)
    )
    assert knn("plot fit --dataset auto-mpg").code == 0


def test_the_fitted_curve_is_searched_for_only_when_it_is_drawn(monkeypatch):
    parts, search = [], Runner.search

    def recorded(runner, data, fold, *more, **named):
        parts.append(fold.part)
        return search(runner, data, fold, *more, **named)

    monkeypatch.setattr(Runner, "search", recorded)
    result = knncli.evaluate("auto-mpg", features="weight", folds=2)
    assert parts == ["train", "train"]
    result.figure()
    assert parts == ["train", "train", "queries"]


def test_a_score_that_rounds_to_zero_has_no_minus_sign():
    train = pd.DataFrame({"x": [0.0, 1.0], "target": [0.001, 0.001]})
    test = pd.DataFrame({"x": [0.2, 0.8], "target": [-1.0, 1.0]})
    result = knncli.evaluate(train, test=test, k=1, task="regress")
    assert result.row["r2"] == pytest.approx(-1e-6)
    assert "R2 0.0000," in result.report()


def test_a_gap_made_in_loaded_data_between_two_jobs_is_filled():
    data = knncli.load("iris")
    assert knncli.evaluate(data).experiment.models[0].steps == ()
    data.train.features[0, 0] = np.nan
    (filling,) = knncli.evaluate(data).experiment.models[0].steps
    assert filling.columns.tolist() == [0]


@pytest.mark.parametrize(
    ("name", "flags", "scale"),
    [
        ("wine", "", ["standard"]),
        ("penguins", "", ["standard"]),
        ("iris", "", ["none"]),
        ("mnist", "--train-rows 99 --test-rows 9", ["none"]),
        ("wine", "--metric cosine,l1", ["none", "standard"]),
        ("wine", "--scale auto,standard,none", ["standard", "none"]),
    ],
)
def test_the_automatic_scale_is_recorded_as_what_it_came_to(knn, name, flags, scale):
    assert knn(f"sweep-k --dataset {name} --k 5 --no-plot --json {flags}").column("scale") == scale


@pytest.mark.parametrize(("width", "scale"), [(31, "standard"), (32, "none")])
def test_wide_arrays_keep_their_own_scale_and_tables_do_not(width, scale):
    rows = np.random.default_rng(0).normal(size=(40, width)) * np.geomspace(1, 100, width)
    labels = np.arange(40) % 2
    assert knncli.evaluate((rows, labels)).row["scale"] == scale
    assert knncli.evaluate(pd.DataFrame(rows).assign(label=labels)).row["scale"] == "standard"


def test_two_columns_in_different_units_are_standardised():
    rows = np.random.default_rng(0).random((40, 2)) * [1, 9]
    assert knncli.evaluate((rows, np.arange(40) % 2)).row["scale"] == "standard"


def test_held_out_rows_do_not_decide_the_scale():
    from sklearn.model_selection import train_test_split

    rows, labels = np.random.default_rng(0).random((50, 3)), np.arange(50) % 2
    rows[train_test_split(np.arange(50), test_size=0.2, random_state=0)[1][0], 0] = 1000
    assert knncli.evaluate((rows, labels), test_size=0.2).row["scale"] == "none"
    assert knncli.evaluate((rows, labels)).row["scale"] == "standard"


def test_the_defaults_score_wine_and_penguins_well():
    assert knncli.evaluate("wine").row["accuracy"] > 0.95
    assert knncli.evaluate("penguins").row["accuracy"] > 0.98


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("evaluate --dataset iris --score rmse", "the task is classification"),
        ("sweep-k --dataset auto-mpg --score r2,auc", "the task is regression"),
        ("evaluate --dataset iris --score acc", "is not one of"),
        ("evaluate --dataset iris --score auc --test-size 0.005", "undefined"),
        ("evaluate --dataset breast-cancer --positive malign", "Did you mean 'malignant'"),
        ("evaluate --dataset iris --threshold 0.3", "needs two classes"),
        ("evaluate --dataset auto-mpg --class-weights balanced", "needs classes"),
        ("evaluate --dataset iris --temperature 1", "applies only to --weights softmax"),
        ("evaluate --dataset iris --max-score 0.9", "Use --min-score"),
        ("evaluate --dataset iris --score f1 --min-score 90", "runs from 0 to 1"),
        ("sweep-k --dataset iris --sample 10,136", "more than the 135 training rows"),
        ("sweep-k --dataset iris --sample-per-class 46", "45 training rows of class"),
        ("sweep-k --dataset auto-mpg --sample-per-class 3", "needs classes"),
        ("sweep-k --dataset iris --sample 4 --k 5", "4 training rows of the sample"),
        ("sweep-k --dataset iris --repeats 3", "Add --sample"),
        ("evaluate --dataset iris --sample 9,20", "one sample size"),
        ("sweep-k --dataset iris --x train-rows", "needs a sweep with --sample"),
        ("sweep-k --dataset iris --legend a,b", "2 names, and the chart has 1"),
        ("sweep-k --dataset auto-mpg --errors", "does not apply to rmse"),
        ("sweep-k --dataset iris --dataset auto-mpg", "mix classification and regression"),
        ("plot fit --dataset iris", "is for regression"),
        ("evaluate --dataset penguins --time year --folds loo", "predict rows from later ones"),
        ("evaluate --dataset penguins --time body_mass_g", "body_mass_g"),
        ("evaluate --dataset t.csv --time when --test t.csv", "from their future"),
    ],
)
def test_bad_input_exits_2_before_any_search(knn, drifting, words, message):
    done = knn(words)
    assert (done.code, done.out, "Found the neighbours" in done.err) == (2, "", False)
    assert message in done.err


@pytest.mark.parametrize(
    "options",
    [{"k": [2, 4], "folds": "loo"}, {"k": 2, "folds": 67}, {"k": 2, "folds": "loo", "group": "g"}],
)
def test_class_weights_do_not_give_away_the_class_of_a_held_out_row(options):
    rng = np.random.default_rng(0)
    noise = pd.DataFrame(rng.normal(size=(200, 2)), columns=["x", "y"])
    noise["label"] = np.arange(200) % 2
    if "group" in options:
        noise["g"] = np.arange(200) % 100
    plain = knncli.evaluate(noise, **options).predictions
    assert knncli.evaluate(noise, class_weights="balanced", **options).predictions.equals(plain)


def test_nor_do_the_class_weights_of_a_sample():
    noise = np.random.default_rng(0).normal(size=(200, 2)), np.arange(200) % 2
    options = {"k": 2, "folds": 200, "sample": 101, "class_weights": "balanced"}
    assert knncli.evaluate(noise, **options).row["accuracy"] < 0.58


def test_the_baseline_in_time_learns_from_each_blocks_past():
    rng, days = np.random.default_rng(0), np.arange(550)
    trend = days / 100 + rng.normal(size=550)
    frame = pd.DataFrame({"day": days, "noise": rng.normal(size=550), "target": trend})
    result = knncli.evaluate(frame, time="day", k=20)
    folds = TimeSeriesSplit(10).split(days)
    errors = np.concatenate([trend[block] - trend[past].mean() for past, block in folds])
    assert result.baseline.row["rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)))
    assert result.baseline.standing == "no better"


@pytest.mark.parametrize("options", [{}, {"sample_per_class": 2}])
def test_groups_that_span_all_the_time_are_refused_with_advice_that_works(options):
    frame = TRAIN.assign(day=np.arange(900), shop=np.arange(900) % 3)
    with pytest.raises(ValueError, match="Leave out --group"):
        knncli.evaluate(frame, time="day", group="shop", k=1, **options)
    assert knncli.evaluate(frame, time="day", k=1, **options).row["total"] == 810


def test_a_sample_of_a_hold_out_that_leaves_no_rows_is_refused():
    with pytest.raises(ValueError, match="Leave more rows"):
        knncli.evaluate(TRAIN.assign(g=1), group="g", test_size=0.2, sample_per_class=2)


@pytest.mark.filterwarnings("error")
def test_repeats_on_one_test_row_leave_blank_what_is_undefined():
    options = {"test_size": 0.001, "sample": 9, "repeats": 3, "score": "rmse,r2", "k": 1}
    (row,) = knncli.sweep("auto-mpg", **options).rows
    assert (row["rmse_low"], row["rmse_high"]) == (0, np.inf)
    assert np.isnan([row["r2"], row["r2_sd"], row["r2_low"]]).all()


@pytest.mark.parametrize("count", range(40, 70, 3))
def test_equal_shares_tie_however_their_fractions_were_added_up(count):
    """With every training row voting, all queries get the same shares, by different sums."""
    rng = np.random.default_rng(count)
    rows, labels = rng.integers(0, 4, (200, 3)), rng.integers(0, 7, 200)
    train, test = (rows[:count], labels[:count]), (rows[count:], labels[count:])
    row = knncli.evaluate(train, test=test, k=count, score="auc,average-precision").row
    assert (row["auc"], row["average_precision"]) == pytest.approx((1 / 2, 1 / 7))


def test_the_positive_class_may_be_spelt_as_the_data_spells_it():
    assert knncli.evaluate((X, LEFT * 1.0), positive=0.0).row["positive"] == "0"


def test_the_whole_table_as_a_test_set_is_called_training_rows():
    result = knncli.sweep(TRAIN.sample(frac=0.8, random_state=0), test=TRAIN, k=1)
    assert "own training rows" in result.report()


def test_data_sets_of_one_name_go_by_their_paths(knn):
    Path("new").mkdir()
    for name in ("t.csv", "new/t.csv"):
        TRAIN.to_csv(name, index=False)
    done = knn("sweep-k --dataset t.csv --dataset new/t.csv --k 1 --no-plot --json")
    assert done.column("dataset") == ["t.csv", "new/t.csv"]
    paths = [Path("t.csv"), Path("new/t.csv")]
    assert knncli.sweep(paths, k=1).table.dataset.tolist() == ["t.csv", "new/t.csv"]


def test_rows_of_small_whole_numbers_are_not_taken_for_each_other():
    import knncli

    train, test = np.array([[2, 0, 0], [3, 3, 3]]), np.array([[1, 1, 0], [3, 3, 3], [0, 0, 1]])
    found = knncli.evaluate((train, [0, 1]), test=(test, [0, 1, 0]), k=1, quiet=True)
    assert found.document()["identical_rows"] == 1
