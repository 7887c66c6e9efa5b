"""A model that is fitted once: its file, its Python object, its intervals and its explanation."""

import json
import pickle
import shutil
import sys
import zipfile
from pathlib import Path
from random import Random

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits
from sklearn.utils.estimator_checks import check_estimator

import knncli
from knncli.io.registry import REGISTRY
from knncli.model import pipeline

PENGUINS = pd.read_csv(REGISTRY["penguins"].table)
STORED = Path(__file__).parent / "released" / "models"


@pytest.fixture
def penguins(knn):
    """Training rows with no missing number, and new ones with some and with an unseen category."""
    train = PENGUINS.dropna().assign(tag=lambda frame: [f"bird {n}" for n in frame.index])
    train[::2].to_csv("train.csv", index=False)
    new = train[1::2].copy()
    new.loc[new.index[:5], "body_mass_g"], new.loc[new.index[3:8], "island"] = np.nan, "Anvers"
    new.to_csv("new.csv", index=False)


@pytest.mark.usefixtures("penguins")
@pytest.mark.parametrize(
    "settings",
    [
        'id = "tag"',
        'k = "1..9"\nscale = "quantile"\nmetric = "l1"\nclass-weights = "balanced"',
        'pca = 3\nlearn = "full"\nrule = "plane"',
        'learn = "weights"\nignore = "year"',
        'learn = "curves"\nweights = "softmax"\ntemperature = 0.8\nk = 50',
        'text = "tag"',
        'target = "bill_depth_mm"\nweights = "distance"',
    ],
)
def test_a_model_gives_the_bytes_of_its_data_and_config_and_fits_nothing(
    knn, monkeypatch, settings
):
    Path("c.toml").write_text(settings)
    more = "--interval 0.8" if "target" in settings else "--proba"
    jobs = [
        f"{job} {more}" for job in ("predict --input new.csv --explain", "evaluate --test new.csv")
    ]
    jobs += [f"{job} --json" for job in jobs]
    expected = [knn(f"{job} --dataset train.csv --config c.toml") for job in jobs]
    assert knn("fit --dataset train.csv --config c.toml --out m.knn").code == 0
    Path("train.csv").unlink()
    monkeypatch.setattr(pipeline, "Training", None)
    assert [
        (each.code, knn(f"{job} --model m.knn").out)
        for job, each in zip(jobs, expected, strict=True)
    ] == [(0, each.out) for each in expected]


@pytest.mark.parametrize(
    "options", [{}, {"deskew": True, "shift": 1, "edges": True}, {"patches": 4}]
)
def test_images_in_python(tmp_path, options):
    images, labels = load_digits().images.astype(np.uint8), load_digits().target
    data, new = (images[:200], labels[:200]), images[200:240]
    expected = knncli.predict(data, input=new, explain=True, **options).render("csv")
    (model := knncli.fit(data, **options)).save(tmp_path / "m.knn")
    for each in (model, knncli.load_model(tmp_path / "m.knn"), pickle.loads(pickle.dumps(model))):
        assert each.predict(new, explain=True).render("csv") == expected
        assert each.predict(new[0]).table.prediction.tolist() == [labels[200]]


def test_a_tuning_gives_its_model():
    tuned = knncli.tune(PENGUINS, ignore="year", test_size=0.2, quiet=True)
    expected = knncli.predict(PENGUINS, input=PENGUINS[:30], proba=True, **tuned.settings)
    assert tuned.model.predict(PENGUINS[:30], proba=True).render("json") == expected.render("json")


def test_the_file_is_repeatable_plain_and_names_no_folder(knn, tmp_path):
    shutil.copy(REGISTRY["iris"].table, tmp_path / "flowers.csv")
    for name in "ab":
        knn(f"fit --learn curves --out {name}.knn --dataset", tmp_path / "flowers.csv")
    assert Path("a.knn").read_bytes() == Path("b.knn").read_bytes()
    assert tmp_path.name.encode() not in Path("a.knn").read_bytes()
    with zipfile.ZipFile("a.knn") as archive:
        assert json.loads(archive.read("model.json"))["format"] == 1
        for name in set(archive.namelist()) - {"model.json"}:
            assert np.load(archive.open(name), allow_pickle=False).dtype != object


@pytest.mark.parametrize("name", ["penguins", "cars"])
def test_a_stored_model_of_format_1_still_predicts(knn, name):
    found = knn("predict --model", STORED / f"{name}.knn", "--input", STORED / f"{name}-input.csv")
    assert found.out == (STORED / f"{name}-predictions.csv").read_text()


def rewritten(change):
    with zipfile.ZipFile("m.knn") as old, zipfile.ZipFile("bad.knn", "w") as new:
        for name, content in change({name: old.read(name) for name in old.namelist()}).items():
            new.writestr(name, content)


def newer(members):
    return members | {"model.json": members["model.json"].replace(b'"format": 1', b'"format": 2')}


@pytest.mark.usefixtures("penguins")
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (newer, "it has format 2, and this knn reads format 1"),
        (lambda members: {"a.txt": b""}, "not one that `knn fit` wrote"),
        (lambda members: members | {"0.npy": members["1.npy"]}, "Cannot read the model"),
        (lambda members: members | {"model.json": b"{}"}, "Cannot read the model"),
    ],
)
def test_a_file_that_is_not_a_model_of_this_format_is_refused(knn, change, cause):
    knn("fit --dataset train.csv --out m.knn")
    rewritten(change)
    refused = knn("predict --model bad.knn --input new.csv")
    assert refused.code == 2 and cause in refused.err


@pytest.mark.usefixtures("penguins")
def test_a_damaged_file_is_refused_or_gives_the_same_answer(knn):
    knn("fit --dataset train.csv --out m.knn")
    whole, random = Path("m.knn").read_bytes(), Random(0)
    expected = knn("predict --model m.knn --input new.csv").out
    for _ in range(60):
        at = random.randrange(len(whole))
        rest = random.choice([b"", bytes([whole[at] ^ 4]) + whole[at + 1 :]])
        Path("bad.knn").write_bytes(whole[:at] + rest)
        done = knn("predict --model bad.knn --input new.csv")
        assert (done.code, done.out) in ((2, ""), (0, expected))


@pytest.mark.usefixtures("penguins")
@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (
            "predict --model m.knn --input new.csv --dataset train.csv",
            "--dataset cannot be used with",
        ),
        ("predict --model m.knn --input new.csv --k 5", "--k cannot be used with --model"),
        ("predict --model m.knn --input lacking.csv", "lacks 'island'"),
        ("predict --model m.knn --input new.csv --out m.knn", "m.knn"),
        ("predict --input new.csv", "Missing option '--dataset'"),
        ("predict --model none.knn --input new.csv", "none.knn"),
        ("predict --model m.knn --input new.csv --interval 0.9", "these are classes"),
        ("evaluate --model m.knn", "Give them with --test"),
        ("evaluate --model m.knn --test new.csv --folds 5", "--folds cannot be used with"),
        ("evaluate --dataset auto-mpg --interval 0.999", "needs the errors of 999"),
        ("fit --dataset train.csv --out m.csv", "ends in .knn"),
    ],
)
def test_what_cannot_work_exits_2(knn, words, cause):
    knn("fit --dataset train.csv --out m.knn")
    pd.read_csv("new.csv").drop(columns="island").to_csv("lacking.csv", index=False)
    refused = knn(words)
    assert refused.code == 2 and cause in refused.err


@pytest.mark.parametrize("options", [{"k": 1}, {"k": 20}, {"learn": "curves", "k": 30}])
def test_intervals_cover_and_are_wider_where_the_neighbours_disagree(options):
    random = np.random.default_rng(0)
    rows = random.uniform(0, 1, (6000, 2))
    targets = np.sin(6 * rows[:, 0]) + random.normal(size=6000) * np.where(rows[:, 1] > 0.5, 1, 0.1)
    train, test = (rows[:3000], targets[:3000]), (rows[3000:], targets[3000:])
    table = knncli.predict(train, input=test[0], interval=0.9, **options).table
    is_inside = (table.prediction_low <= test[1]) & (test[1] <= table.prediction_high)
    widths, is_noisy = table.prediction_high - table.prediction_low, test[0][:, 1] > 0.5
    assert (
        0.88 <= is_inside.mean() <= 0.93 and widths[is_noisy].mean() > 2 * widths[~is_noisy].mean()
    )
    row = knncli.evaluate(train, test=test, interval=0.9, **options).row
    assert (row["coverage"], row["width"]) == pytest.approx((is_inside.mean(), widths.mean()))
    assert table.prediction.equals(knncli.predict(train, input=test[0], **options).table.prediction)


def test_a_terminal_gets_an_explanation_and_a_pipe_gets_csv(knn, monkeypatch):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        random.uniform(0, 100, (300, 3)).round(1), columns=["age", "noise", "more"]
    )
    frame["town"] = random.choice(["Ely", "Rye\x1b"], 300)
    frame.assign(label=np.where(frame.age > 50, "old", "young")).to_csv("t.csv", index=False)
    Path("new.csv").write_text("age,noise,more,town\n91.5,20,30,Ely\n")
    words = "predict --dataset t.csv --input new.csv --explain --learn weights"
    (piped,) = knn(words).csv
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    shown = knn(words).out
    assert shown.startswith("input 0: label = old, with 100% of the vote\n  Decided most by age")
    assert f"row {piped['neighbour_1_row']}" in shown and "91.5" in shown and "\x1b" not in shown


@pytest.mark.parametrize("name", ["TunedKNNClassifier", "TunedKNNRegressor"])
@pytest.mark.filterwarnings("ignore")
def test_the_tuned_estimators_pass_the_checks_of_scikit_learn(name):
    results = check_estimator(getattr(knncli, name)(), on_fail=None)
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []


def test_a_tuned_estimator_takes_categories_and_missing_values():
    features, species = (
        PENGUINS.drop(columns="species").astype({"island": "category"}),
        PENGUINS.species,
    )
    model = knncli.TunedKNNClassifier().fit(features[::2], species[::2])
    assert model.score(features[1::2], species[1::2]) > 0.95
    tuned = knncli.tune((features[::2], species[::2]), exact_labels=True, quiet=True)
    assert model.settings_ == tuned.settings
    assert (
        model.classes_[model.predict_proba(features).argmax(axis=1)] == model.predict(features)
    ).all()
