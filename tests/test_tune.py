"""`knn tune`: what it chooses, that its score is fair, and what it writes."""

import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from made_up import noisy_table
from sklearn.datasets import load_digits
from sklearn.metrics import f1_score

import knncli
from knncli.commands import tune
from knncli.errors import InputError
from knncli.evaluation.runner import Runner
from knncli.evaluation.tuning import Tuner

QUICK = {"k": [1, 5], "weights": "uniform", "quiet": True}


def test_it_finds_what_matters_and_its_file_gives_the_same_model(knn):
    table = noisy_table(400)
    table[:300].to_csv("history.csv", index=False)
    table[300:].to_csv("new.csv", index=False)
    done = knn("tune --dataset history.csv --test new.csv --out best.toml --json")
    result, written = done.json, tomllib.loads(Path("best.toml").read_text())
    assert result["accuracy"] > 0.9 and written["learn"] in ("weights", "full", "curves")
    assert set(list(result["importance"])[:2]) == {"a", "kind"}
    assert written.items() >= (result["choice"] | {"target": "label"}).items()
    assert Path("best.png").read_bytes().startswith(b"\x89PNG")
    assert pd.read_csv("best-trials.csv")["chosen"].tolist().count(True) == 1

    predicted = knn("predict --config best.toml --dataset history.csv --input new.csv").csv
    right = [row["prediction"] for row in predicted] == table["label"][300:]
    assert right.mean() == pytest.approx(result["accuracy"])


def test_a_trial_has_the_score_that_evaluate_gives_its_setting():
    tuned = knncli.tune("wine", test_size=0.2, learn="none", quiet=True)
    data = knncli.load("wine")
    pool = np.setdiff1d(data.train.rows, tuned.predictions.row)
    rows = data.train.features[pool], data.train.targets[pool]
    finalists = tuned.table[tuned.table.tuning_rows == len(pool)]
    assert len(finalists) > 3
    for trial in finalists[::2].to_dict("records"):
        settings = {name: trial[name] for name in ("k", "metric", "weights", "scale", "rule")}
        row = knncli.evaluate(rows, folds="loo", score="brier", quiet=True, **settings).row
        assert row["brier"] == pytest.approx(trial["tuning_brier"])


@pytest.mark.parametrize("kind", ["shuffled labels", "pure noise", "noise to regress"])
def test_the_score_stays_at_chance_where_nothing_can_be_learned(kind):
    random = np.random.RandomState(0)
    if kind == "shuffled labels":
        train = knncli.load("breast-cancer").train
        data, split = (train.features[:300], random.permutation(300) % 2), {"folds": 3}
    else:
        targets = random.normal(size=300) if "regress" in kind else np.arange(300) % 2
        data, split = (random.normal(size=(300, 200)), targets), {"test_size": 0.6}
    tuned = knncli.tune(data, score="r2" if "regress" in kind else None, quiet=True, **split)
    assert tuned.score < (0.02 if "regress" in kind else 0.59)
    assert "than the baseline" in tuned.report()


@pytest.mark.parametrize(
    "split",
    [{"folds": 2}, {}, {"test_size": 0.3}, {"group": "person"}, {"time": "day", "folds": 2}],
)
def test_scored_rows_take_no_part_in_the_choice_that_predicts_them(split, monkeypatch):
    table = pd.DataFrame({"x": np.sin(np.arange(90)), "label": list("ab") * 45})
    table["person"], table["day"] = np.arange(90) // 6, np.arange(90) // 2
    folds, choices, prepare, run = [], [], Runner.prepare, Tuner.final

    def recording(runner, data, fold, model):
        if fold.part == "train":
            trained, tested = fold.training_positions(data), fold.tested_positions(data)
            folds.append((trained, tested))
            assert not model.reads_labels or not fold.leaves_own_out or {*tested} <= {*fold.unseen}
        return prepare(runner, data, fold, model)

    def choosing(tuner, runner, entry):
        start, outcome = len(folds), run(tuner, runner, entry)
        choices.append({row for fold in folds[start:] for rows in fold for row in rows})
        return outcome

    monkeypatch.setattr(Runner, "prepare", recording)
    monkeypatch.setattr(Tuner, "final", choosing)
    tuned = knncli.tune(
        table, features="x", learn="weights", scale="none", metric="l2", threads=1, **QUICK, **split
    )
    for used, scored in zip(choices, tuned.evaluation.experiment.split.held_out, strict=False):
        assert used and used.isdisjoint(scored)
    for trained, tested in folds:
        assert "group" not in split or {*trained // 6}.isdisjoint(tested // 6)
        assert "time" not in split or trained.max() // 2 < tested.min() // 2


def test_the_test_labels_do_not_move_the_choice():
    table = noisy_table(160, noise=2)
    train, test = table[:100], table[100:]
    one, other = (
        knncli.tune(train, test=rows, **QUICK)
        for rows in (test, test.assign(label=test["label"].to_numpy()[::-1]))
    )
    assert one.table.equals(other.table) and one.score > other.score


def test_any_search_and_threads_write_the_same_bytes(knn):
    words = "tune --dataset penguins --test-size 0.3 --no-plot --json --out"
    one, other = (
        knn(words, "a", "--threads", 1),
        knn(words, "b", "--threads", 3, "--search", "scan"),
    )
    assert one.json == other.json
    for ending in (".toml", "-trials.csv"):
        assert Path(f"a{ending}").read_bytes() == Path(f"b{ending}").read_bytes()


def test_of_settings_that_do_equally_well_it_takes_the_simplest():
    labels = np.arange(60) % 2
    rows = np.random.RandomState(0).normal(size=(60, 2)) + 50 * labels[:, None]
    settings = knncli.tune((rows, labels), test_size=0.2, quiet=True).settings
    assert settings == {
        "task": "classify",
        "k": 1,
        "metric": "l2",
        "weights": "uniform",
        "scale": "none",
    }


def test_a_rare_class_gets_a_threshold_or_class_weights_as_the_score_calls_for():
    random = np.random.RandomState(0)
    labels = (np.arange(2400) % 20 == 0).astype(int)
    rows = random.normal(size=(2400, 2)) + 0.7 * labels[:, None]
    parts = {"data": (rows[:1200], labels[:1200]), "test": (rows[1200:], labels[1200:])}
    by_f1, balanced = (
        knncli.tune(**parts, score=score, learn="none", metric="l2", quiet=True)
        for score in ("f1", "balanced-accuracy")
    )
    assert by_f1.settings["threshold"] < 0.5 and by_f1.settings["positive"] == "1"
    predicted = knncli.predict(parts["data"], input=rows[1200:], **by_f1.settings).table
    assert by_f1.score == pytest.approx(f1_score(labels[1200:], predicted["prediction"]))
    assert by_f1.score > knncli.evaluate(**parts, score="f1").row["f1"] + 0.08
    assert balanced.settings["class_weights"] == "balanced" and balanced.score > 0.62


def test_regression_beats_the_defaults():
    tuned = knncli.tune("auto-mpg", test_size=0.3, quiet=True)
    assert tuned.score < knncli.evaluate("auto-mpg", test_size=0.3, quiet=True).row["rmse"]
    assert "model_year" in list(tuned.importance)[:3]


def test_images_get_the_image_options_and_a_chart_of_the_trials():
    digits = load_digits()
    tuned = knncli.tune((digits.images[:200], digits.target[:200]), test_size=0.2, **QUICK)
    assert len(tuned.table[["deskew", "edges"]].drop_duplicates()) == 4 and tuned.score > 0.9
    assert len(tuned.figure().axes[0].patches) == (tuned.table.tuning_rows > 50).sum()


def test_the_chart_draws_each_column_with_its_harm():
    tuned = knncli.tune("iris", test_size=0.2, **QUICK)
    (axes,) = tuned.figure().axes
    names = [label.get_text() for label in axes.get_yticklabels()]
    assert (
        dict(zip(names, (bar.get_width() for bar in axes.patches), strict=True)) == tuned.importance
    )
    assert names[0].startswith("petal")


def test_many_rows_get_a_hold_out_and_only_some_are_tried_on(monkeypatch):
    monkeypatch.setattr(tune, "MOST_FOLDED_ROWS", 200)
    monkeypatch.setattr(tune, "MOST_LEARNING_ROWS", 50)
    report = knncli.tune(noisy_table(), **QUICK).report()
    assert "on 50 training rows" in report and "60 unseen rows (20% hold-out)" in report


@pytest.mark.parametrize(
    ("rows", "more"), [(4, ""), (20, ""), (60, "--group g --test new.csv"), (60, "--group half")]
)
def test_a_table_too_small_gets_the_defaults_and_is_told_so(knn, table, rows, more):
    cells = [[row % 2 + row / 99, "one", row // 30, "ab"[row % 2]] for row in range(rows)]
    table("t.csv", "x,g,half,label", cells)
    table("new.csv", "x,g,half,label", [[0.5, "two", 1, "a"], [1.5, "two", 1, "b"]])
    done = knn(f"tune --dataset t.csv --out best.toml {more}")
    assert done.code == 0 and "too few" in done.out
    written = tomllib.loads(Path("best.toml").read_text())
    assert (written["k"], written["metric"], written["weights"]) == (
        min(5, rows - 1),
        "l2",
        "uniform",
    )
    assert knn("predict --dataset t.csv --input t.csv --config best.toml").code == 0


def test_a_missed_gate_exits_3_with_the_files_written(knn):
    done = knn("tune --dataset iris --test-size 0.5 --k 70 --learn none --min-score 0.99 --no-plot")
    assert done.code == 3 and len(list(Path("results").glob("iris-tune-*.toml"))) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": "loo"}, "--folds 5"),
        ({"score": "rmse"}, "cannot apply"),
        ({"metric": "idm"}, "images"),
        ({"k": 500}, "k = 500"),
        ({"k": 120}, "k = 120"),
    ],
)
def test_what_cannot_work_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        knncli.tune("iris", quiet=True, **options)


def test_a_search_that_one_candidate_cannot_use_changes_nothing():
    data = np.random.RandomState(0).normal(size=(50, 32)), np.arange(50) % 2
    auto, tree = (
        knncli.tune(data, test_size=0.2, learn="none", search=search, **QUICK).table
        for search in ("auto", "kdtree")
    )
    assert "cosine" in set(auto["metric"]) and auto.equals(tree)


def test_a_threshold_rescues_a_vote_that_leans_to_the_denser_class():
    labels = np.arange(1000) % 2
    rows = np.random.RandomState(0).normal(size=(1000, 20)) * (1 + labels[:, None])
    tuned = knncli.tune((rows, labels), test_size=0.3, learn="none", quiet=True)
    assert "threshold" in tuned.settings and tuned.score > 0.9


def test_weak_candidates_are_dropped_early_and_curves_are_drawn():
    random = np.random.RandomState(0)
    table = pd.DataFrame(random.uniform(-1, 1, (1500, 6))).add_prefix("x")
    table["$kind$"] = random.choice(list("abc"), 1500)
    table["target"] = (table.x0 > 0.5) * 2 + np.cos(6 * table.x1) + (table["$kind$"] == "b")
    tuned = knncli.tune(table, test_size=0.2, quiet=True)
    assert (tuned.settings["learn"], tuned.settings["weights"]) == ("curves", "softmax")
    assert (tuned.table.tuning_rows < 1200).sum() >= 6
    curves = {curve.name: curve for curve in tuned.curves}
    steepest = np.diff(curves["x0"].distances).argmax()
    assert abs(curves["x0"].values[steepest] - 0.5) < 0.2
    assert "Learned curves" in tuned.render("svg").decode() and "$kind$" in curves
