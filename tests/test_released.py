"""Files that each release wrote still open, and the same experiments still give their bytes."""

import json
import pickle
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

RELEASED = Path(__file__).parent / "released"


WIDENED = re.compile("_low$|_high$|_interval$|^as_good_as_best$|^against_baseline$")


def unpack(release):
    shutil.copytree(RELEASED / release, ".", dirs_exist_ok=True)


def holds(new, old):
    """All but the intervals, and the tests that go with them, which have widened for folds."""
    if isinstance(old, dict):
        kept = {name: value for name, value in old.items() if not WIDENED.search(str(name))}
        return all(name in new and holds(new[name], value) for name, value in kept.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


@pytest.mark.parametrize(("release", "tables"), [("371af3a", 11), ("48037f9", 8)])
def test_its_config_gives_the_same_scores_and_its_json_only_gains_keys(knn, release, tables):
    unpack(release)
    assert knn("run format-1.toml --out-dir fresh").code == 0
    written = list(Path("fresh").glob("*.csv"))
    assert len(written) == tables
    for path in (each for each in written if "trials" not in each.name):  # `tune` tries others now
        old, new = (pd.read_csv(file, dtype=str).fillna("") for file in (path.name, path))
        assert list(new) == list(old) and holds(new.to_dict(), old.to_dict()), path.name
    for path in (RELEASED / release).glob("*.json"):
        old, new = (json.loads(file.read_text()) for file in (path, Path("fresh", path.name)))
        assert holds(new, old | {"version": new["version"]}), path.name


@pytest.mark.parametrize(
    ("release", "files", "words"),
    [
        ("48037f9", "samples.csv", "Training rows"),
        ("371af3a", "iris.csv", "cosine, distance weights"),
        ("371af3a", "cars.csv", "RMSE on Auto MPG: from 2.914"),
        ("371af3a", "digits.csv penguins.csv", "deskewed"),
    ],
)
def test_its_sweeps_are_drawn(knn, release, files, words):
    unpack(release)
    assert knn(f"plot sweep {files} --out chart.svg").code == 0
    assert words in Path("chart.svg").read_text()


def test_its_predictions_are_compared(knn):
    unpack("371af3a")
    result = knn("compare penguins-unscaled.csv penguins-scaled.csv --json").json
    stored = json.loads(Path("penguins.json").read_text())["rows"][0]
    assert (result["verdict"], result["candidate"]["correct"]) == ("better", stored["correct"])
    result = knn("compare cars-predictions.csv cars-predictions.csv --json").json
    stored = json.loads(Path("cars-ties.json").read_text())["rows"][0]
    assert (result["baseline"]["rmse"], result["mse_change"]) == (stored["rmse"], 0)


def test_its_predictions_with_groups_and_probabilities_are_compared(knn):
    unpack("48037f9")
    result = knn("compare groups-predictions.csv groups-predictions.csv --score auc --json").json
    (test,), stored = result["tests"], json.loads(Path("groups.json").read_text())
    assert [test["baseline"], *test["baseline_interval"]] == pytest.approx(
        [stored["auc"], *stored["auc_interval"]]
    )


def test_its_tuned_config_sets_the_model_and_still_knows_its_rows(knn):
    unpack("48037f9")
    result = knn("evaluate --dataset fruit.csv --config tuned.toml --json").json
    chosen = pd.read_csv("tuned-trials.csv").iloc[0]
    assert all(result["rows"][0][name] == chosen[name] for name in ("k", "metric", "scale"))
    assert result["settings"]["features"] == ["size", "weight", "colour"]
    assert result["scores_tuned_rows"]


def test_its_graph_files_are_written_again(knn):
    unpack("48037f9")
    assert knn("run format-1.toml --out-dir fresh").code == 0
    assert Path("fresh/graph.npz").read_bytes() == Path("graph.npz").read_bytes()
    assert sparse.load_npz("graph.npz").shape == (93, 93)
    assert pd.read_parquet("fresh/graph.parquet").equals(pd.read_parquet("graph.parquet"))


@pytest.mark.filterwarnings("ignore:Trying to unpickle")
@pytest.mark.parametrize("name", ["classifier", "cosine", "weighted", "integers"])
def test_its_pickled_estimators_give_their_answers(name):
    folder = RELEASED / "48037f9"
    estimator = pickle.loads((folder / f"{name}.pickle").read_bytes())
    with np.load(folder / "answers.npz") as answers:
        distances, rows = estimator.kneighbors(answers["queries"])
        assert np.array_equal(estimator.predict(answers["queries"]), answers[name])
        assert np.array_equal(distances, answers[f"{name}_distances"])
        assert np.array_equal(rows, answers[f"{name}_rows"])


@pytest.mark.filterwarnings("ignore:Trying to unpickle")
def test_its_unfitted_estimator_keeps_its_parameters():
    estimator = pickle.loads((RELEASED / "48037f9/unfitted.pickle").read_bytes())
    assert (estimator.n_neighbors, estimator.vote_tie) == (7, "lowest")
