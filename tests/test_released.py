"""Files that release 0.1.0 wrote still open, and the same experiments still give their bytes."""

import json
import shutil
from pathlib import Path

import pytest

RELEASED = Path(__file__).parent / "released"


@pytest.fixture(autouse=True)
def stored(knn):
    shutil.copytree(RELEASED, ".", dirs_exist_ok=True)


def holds(new, old):
    if isinstance(old, dict):
        return all(name in new and holds(new[name], value) for name, value in old.items())
    return new == old


def test_its_config_passes_the_check_and_its_json_only_gains_keys(knn):
    done = knn("run format-1.toml --out-dir . --check")
    assert (done.code, done.out.count(": the same")) == (0, 11), done.err
    assert knn("run format-1.toml --out-dir fresh").code == 0
    for path in RELEASED.glob("*.json"):
        old, new = (json.loads(file.read_text()) for file in (path, Path("fresh", path.name)))
        assert holds(new, old | {"version": new["version"]}), path.name


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ("iris.csv", "cosine, distance weights"),
        ("cars.csv", "RMSE against k on auto-mpg"),
        ("digits.csv penguins.csv", "deskewed"),
    ],
)
def test_its_sweeps_are_drawn(knn, files, words):
    assert knn(f"plot sweep {files} --out chart.svg").code == 0
    assert words in Path("chart.svg").read_text()


def test_its_predictions_are_compared(knn):
    result = knn("compare penguins-unscaled.csv penguins-scaled.csv --json").json
    stored = json.loads(Path("penguins.json").read_text())["rows"][0]
    assert (result["verdict"], result["candidate"]["correct"]) == ("better", stored["correct"])
    result = knn("compare cars-predictions.csv cars-predictions.csv --json").json
    stored = json.loads(Path("cars-ties.json").read_text())["rows"][0]
    assert (result["baseline"]["rmse"], result["mse_change"]) == (stored["rmse"], 0)
