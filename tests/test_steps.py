"""Missing values, `--scale`, `--pca` and `--learn`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from made_up import noisy_table
from scipy.spatial.distance import cdist
from scipy.stats import rankdata
from sklearn.decomposition import PCA

import knncli
from knncli.evaluation.runner import Runner
from knncli.model import linear, nca

LEARNING = ["weights", "full", "curves"]
STEPS = [{"scale": "quantile"}, {"pca": 3}, *({"learn": name} for name in LEARNING)]


def distances(data, queries, **options):
    """Give the (queries, training rows) distances that a model comes to."""
    count = len(data[0] if isinstance(data, tuple) else data)
    table = knncli.predict(data, input=queries, k=count, explain=True, quiet=True, **options).table
    rows, found = (table.filter(regex=rf"\d+_{name}$").to_numpy() for name in ("row", "distance"))
    return np.take_along_axis(found, rows.argsort(axis=1), axis=1)


@pytest.mark.parametrize(("scale", "unit"), [("standard", np.std), ("minmax", np.ptp)])
def test_scales_are_accurate_and_the_same_in_any_row_order(scale, unit, monkeypatch):
    rng = np.random.default_rng(0)
    rows = rng.lognormal(0, 2, (300, 3)) * [1e-9, 1, 1e9] + [0, 1e6, 0]
    labels, order = np.arange(300) % 2, rng.permutation(300)
    found = distances((rows, labels), rows[:3], scale=scale)
    expected = np.linalg.norm((rows[:3, None] - rows) / unit(rows, axis=0), axis=2)
    np.testing.assert_allclose(found, expected, rtol=1e-11)
    monkeypatch.setattr("knncli.model.pipeline.NUMERIC_CHUNK_VALUES", 100)
    assert (distances((rows[order], labels), rows[:3], scale=scale) == found[:, order]).all()


def test_a_missing_value_becomes_the_median_of_the_training_rows():
    rng = np.random.default_rng(0)
    rows = np.where(rng.random((19, 20)) < 0.2, np.nan, rng.normal(size=(19, 20)))
    table = pd.DataFrame(rows).add_prefix("x")
    filled = table.fillna(table[:15].median())
    found = distances(table[:15].assign(label=list("abc") * 5), table[15:], scale="none")
    assert found == pytest.approx(cdist(filled[15:], filled[:15]))


def test_a_column_that_a_folds_training_rows_all_lack_counts_as_0():
    table = pd.DataFrame({"x": [0.5, 9.5, 1.5, 8.5], "late": [None, None, 3.5, 4.5]})
    options = {"time": "day", "test_size": 0.5, "k": 2, "weights": "distance", "scale": "none"}
    table = table.assign(day=[1, 2, 3, 4], label=list("abab"))
    found = knncli.evaluate(table, features="x,late", proba=True, **options).predictions
    near, far = np.hypot([1, 8], 3.5)
    assert found.proba_a[0] == pytest.approx(far / (near + far))


def test_quantile_compares_ranks_and_places_new_values_between_them():
    rows = np.random.RandomState(0).poisson(4, (30, 3)) ** 3.0
    ranks, data = (rankdata(rows, axis=0) - 1) / 29, (rows, np.arange(30) % 2)
    assert distances(data, rows, scale="quantile") == pytest.approx(cdist(ranks, ranks))
    line = np.array([[0.0], [10], [1000]]), np.array([0, 1, 1])
    found = distances(line, np.array([[-5.0], [5], [505], [2000]]), scale="quantile")
    assert found[:, 0].tolist() == [0, 0.25, 0.75, 1]


@pytest.mark.parametrize("shape", [(40, 6), (12, 30)])
@pytest.mark.parametrize("metric", ["l1", "l2", "cosine"])
def test_pca_agrees_with_scikit_learn_after_scaling(shape, metric):
    random = np.random.RandomState(1)
    rows, queries = np.split(random.normal(size=(shape[0] + 5, shape[1])), [shape[0]])
    units = 10 ** random.uniform(-3, 3, shape[1])
    centre, spread = rows.mean(axis=0), rows.std(axis=0)
    oracle = PCA(3, svd_solver="full").fit((rows - centre) / spread)
    points = (oracle.transform((part - centre) / spread) for part in (queries, rows))
    expected = cdist(*points, {"l1": "cityblock", "l2": "euclidean"}.get(metric, metric))
    data = (rows * units + 7, np.arange(len(rows)) % 2)
    found = distances(data, queries * units + 7, pca=3, scale="standard", metric=metric)
    assert found == pytest.approx(expected, abs=1e-7)


def test_all_principal_directions_keep_the_distances_of_a_table_with_categories():
    table = noisy_table(40, noise=1)
    queries = table.drop(columns="label")[:5]
    plain = distances(table, queries, scale="standard")
    assert distances(table, queries, scale="standard", pca=9) == pytest.approx(plain, abs=1e-7)


@pytest.mark.parametrize("learn", LEARNING)
def test_learning_finds_the_columns_that_matter_among_noise(learn):
    def score(table, name, **options):
        return knncli.evaluate(table, folds=3, scale="standard", quiet=True, **options).row[name]

    table = noisy_table()
    assert score(table, "accuracy") < 0.7
    assert score(table, "accuracy", learn=learn) > 0.9
    table["label"] = np.abs(table["a"]) + (table["kind"] == "p")
    assert score(table, "rmse", learn=learn) < 0.4 * score(table, "rmse")


def test_a_full_map_finds_a_direction_that_no_weights_can():
    random = np.random.RandomState(0)
    labels = np.arange(300) % 2
    rows = 30 * random.normal(size=(300, 1)) + random.normal(size=(300, 2)) * 0.1
    rows[:, 0] += labels
    rows = np.column_stack([rows, random.normal(size=(300, 2)) * 30])
    weights, full = (
        knncli.evaluate((rows, labels), folds=3, learn=learn, quiet=True).row["accuracy"]
        for learn in ("weights", "full")
    )
    assert full > weights + 0.1


@pytest.mark.parametrize("has_classes", [True, False])
def test_the_gradient_is_that_of_the_stated_loss(has_classes):
    random = np.random.RandomState(0)
    points = random.normal(size=(12, 3))
    targets = np.arange(12) % 3 if has_classes else random.normal(size=12)

    def loss(points):
        distances = np.sqrt(cdist(points, points, "sqeuclidean") + nca.LEAST_SQUARE)
        weights = (np.exp(-distances) * (1 - np.eye(12)))[:5]
        weights /= weights.sum(axis=1, keepdims=True)
        if has_classes:
            own = (weights * (targets[:5, None] == targets)).sum(axis=1)
            return -np.log(own + nca.LEAST_PROBABILITY).mean()
        return np.log(np.square(weights @ targets - targets[:5]).mean())

    nudges = 1e-6 * np.eye(36).reshape(36, 12, 3)
    expected = [(loss(points + nudge) - loss(points - nudge)) / 2e-6 for nudge in nudges]
    assert nca.loss_gradient(points, targets, 5).ravel() == pytest.approx(expected, abs=1e-5)


def test_curves_learn_a_shape_an_interaction_and_what_a_missing_value_means():
    random = np.random.RandomState(0)
    table = pd.DataFrame(random.uniform(-1, 1, (3000, 12))).add_prefix("x")
    is_blank = random.rand(3000) < 0.2
    table["target"] = np.cos(6 * table.x0) + 2 * table.x1 * table.x2 + 2 * is_blank
    table.loc[is_blank, "x3"] = np.nan
    vote = {"k": 100, "weights": "softmax", "temperature": 0.8, "test_size": 0.3, "quiet": True}
    errors = {each: knncli.evaluate(table, learn=each, **vote).row["rmse"] for each in LEARNING}
    assert errors["curves"] < 0.2 and min(errors["weights"], errors["full"]) > 0.6


@pytest.mark.parametrize("learn", LEARNING)
def test_a_few_rows_or_the_order_of_the_columns_hardly_move_a_fit(learn):
    random = np.random.RandomState(0)
    rows = np.column_stack([random.rand(5000, 2), random.lognormal(0, 1.5, (5000, 5))])
    targets = np.sin(9 * rows[:, 0]) * np.cos(7 * rows[:, 1]) + random.normal(0, 0.3, 5000)
    errors = [
        knncli.evaluate(
            (rows[start:4000, ::step], targets[start:4000]),
            test=(rows[4000:, ::step], targets[4000:]),
            learn=learn,
            k=15,
        ).row["rmse"]
        for start, step in ((0, 1), (24, 1), (0, -1))
    ]
    assert max(errors) < 1.05 * min(errors)


@pytest.mark.parametrize("step", STEPS, ids=str)
def test_identical_rows_stay_identical_and_row_order_changes_no_digit(step):
    table = noisy_table(61, noise=37)
    table = pd.concat([table, table[:10]], ignore_index=True)
    queries = table.drop(columns="label")
    found = distances(table, queries, **step)
    assert (found.diagonal() == 0).all() and (found[:, :10] == found[:, 61:]).all()
    assert (distances(table, queries[7:8], **step) == found[7:8]).all()
    order = np.random.RandomState(0).permutation(len(table))
    shuffled = table.iloc[order].reset_index(drop=True)
    assert (distances(shuffled, queries, **step) == found[:, order]).all()


@pytest.mark.parametrize("step", STEPS, ids=str)
def test_any_search_and_threads_give_the_same_bytes(step):
    table = noisy_table(400, noise=6)
    options = {"input": table.drop(columns="label"), "explain": True, "quiet": True} | step
    results = [
        knncli.predict(table, search=search, threads=threads, **options).table
        for search, threads in [("auto", 1), ("scan", 3), ("auto", 2)]
    ]
    assert results[0].equals(results[1]) and results[0].equals(results[2])


SPLITS = [
    {},
    {"folds": "loo"},
    {"folds": "loo", "sample": 20},
    {"folds": 3, "sample_per_class": 9},
    {"test_size": 0.3},
    {"group": "person"},
    {"group": "person", "folds": "loo"},
    {"time": "day", "folds": 2},
]


@pytest.mark.parametrize("split", SPLITS, ids=str)
@pytest.mark.parametrize(
    ("job", "k"), [(knncli.evaluate, 3), (knncli.evaluate, "1..3"), (knncli.sweep, "1..3")]
)
def test_no_row_is_scored_by_a_step_that_saw_its_label(job, k, split, monkeypatch):
    table = pd.DataFrame({"x": np.arange(30) + 0.5, "label": list("ab") * 15})
    table["person"], table["day"] = np.arange(30) // 5, np.arange(30) // 2
    checked = []

    def fit(step, train):
        step.seen = set(train.rows[:][:, 0])
        return train.space

    def checking(runner, data, fold, model):
        rows, queries = prepare(runner, data, fold, model)
        checked.append(
            bool(seen := rows.pipeline.steps[-1].seen) and seen.isdisjoint(queries[:, 0])
        )
        return rows, queries

    # No output says which rows a step was fitted on, so this one looks inside.
    prepare = Runner.prepare
    monkeypatch.setattr(linear.LearnWeights, "fit", fit)
    monkeypatch.setattr(linear.LearnWeights, "transform", lambda step, rows: rows)
    monkeypatch.setattr(Runner, "prepare", checking)
    job(table, features="x", k=k, learn="weights", quiet=True, **split)
    assert checked and all(checked)


@pytest.mark.parametrize("learn", LEARNING)
def test_a_fitted_step_holds_only_plain_values(learn, monkeypatch):
    steps, prepare = [], Runner.prepare

    def recording(*arguments):
        rows, queries = prepare(*arguments)
        steps.extend(rows.pipeline.steps)
        return rows, queries

    monkeypatch.setattr(Runner, "prepare", recording)
    images = np.random.default_rng(0).integers(0, 256, (20, 6, 6)), np.arange(20) % 2
    knncli.evaluate(images, folds=2, shift=1, edges=True, learn=learn)
    table = noisy_table(40).assign(a=[None, *np.arange(39) % 7 / 2])
    knncli.evaluate(table, folds=2, scale="quantile", pca=3)
    assert len({type(step) for step in steps}) == 7
    assert {np.asarray(v).dtype.kind for step in steps for v in vars(step).values()} <= set("biufU")


@pytest.mark.parametrize("options", [{"folds": "loo"}, {"folds": 3, "k": "1..9"}], ids=str)
def test_learning_from_pure_noise_scores_at_chance(options):
    random = np.random.RandomState(0)
    data = random.normal(size=(300, 100)), np.arange(300) % 2
    row = knncli.evaluate(data, learn="full", quiet=True, **options).row
    assert row["accuracy"] < 0.62
    # Fitted on the rows that it scores, the same step is fooled, so this test can fail.
    own = knncli.sweep(data, learn="full", k=5, folds=2, train_score=True, quiet=True)
    assert own.rows[0]["train_accuracy"] > 0.95


@pytest.mark.parametrize("step", STEPS, ids=str)
@pytest.mark.parametrize("metric", ["l1", "cosine"])
@pytest.mark.parametrize("size", [0, 1e-200, 1e200])
def test_constant_tiny_and_huge_columns_are_served(step, metric, size):
    labels = np.arange(40) % 2
    rows = (np.eye(4)[labels] + np.random.RandomState(0).uniform(0, 0.1, (40, 4))) * size
    row = knncli.evaluate((rows, labels), folds=2, metric=metric, quiet=True, **step).row
    assert row["accuracy"] > 0.7 if size else row["accuracy"] == 0.5


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((20, 4), {"pca": 5}, "Use 4 or less"),
        ((20, 2500), {"learn": "full"}, "Add --pca"),
        ((20, 4, 4), {"pca": 2, "metric": "idm"}, "Leave out --pca"),
        ((20, 4, 4), {"learn": "weights", "metric": "idm"}, "Leave out --learn"),
        (
            (20, 4),
            {"learn": "full", "folds": "loo", "sample": 2, "k": 1, "seed": 1},
            "larger --sample",
        ),
    ],
)
def test_what_cannot_work_is_refused(shape, options, message):
    data = np.random.RandomState(0).uniform(size=shape), np.arange(20) % 2
    with pytest.raises(ValueError, match=message):
        knncli.evaluate(data, quiet=True, **options)


@pytest.mark.parametrize("step", STEPS, ids=str)
def test_nan_in_an_array_is_refused_by_its_row(step):
    rows = np.random.RandomState(0).uniform(size=(80, 4))
    rows[57, 1] = np.nan
    with pytest.raises(ValueError, match="57"):
        knncli.evaluate((rows, np.arange(80) % 2), quiet=True, **step)


@pytest.mark.parametrize(("width", "flags"), [(40, ""), (5, "--pca 2")])
def test_decision_regions_of_wide_rows_lie_on_two_principal_components(knn, width, flags):
    labels = np.arange(80) % 2
    rows = np.random.RandomState(0).normal(size=(80, width)) + labels[:, None]
    oracle = PCA(2).fit(rows)
    np.savez("wide.npz", x_train=rows, y_train=labels)
    np.savez("flat.npz", x_train=oracle.transform(rows), y_train=labels)
    assert knn(f"plot boundary --dataset wide.npz --out wide.svg {flags}").code == 0
    assert knn("plot boundary --dataset flat.npz --scale none --out flat.svg").code == 0
    assert pd.read_csv("wide.csv").cells.tolist() == pd.read_csv("flat.csv").cells.tolist()
    label = f"Principal component 1 ({oracle.explained_variance_ratio_[0]:.0%} of the variance)"
    assert label in Path("wide.svg").read_text("utf-8")
