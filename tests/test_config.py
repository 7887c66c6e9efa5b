"""`--config`."""

from pathlib import Path

import pandas as pd
import pytest

import knncli
from knncli.io.registry import REGISTRY

SETTINGS = 'k = 3\nmetric = "l1"\nscale = "quantile"\nignore = ["sepal_width"]\n'
FLAGS = "--k 3 --metric l1 --scale quantile --ignore sepal_width"
WARNING = "tuned on rows that are scored here"


@pytest.fixture
def best(knn):
    Path("best.toml").write_text(SETTINGS)


@pytest.mark.parametrize(
    "command",
    ["evaluate", "sweep-k --no-plot", "predict --input new.csv --explain", "plot boundary"],
)
def test_a_config_does_what_its_flags_do(knn, best, command):
    Path("new.csv").write_bytes(REGISTRY["iris"].table.read_bytes())
    by_file = knn(f"{command} --dataset iris --config best.toml")
    assert by_file.code == 0 and by_file.out == knn(f"{command} --dataset iris {FLAGS}").out
    assert by_file.out != knn(f"{command} --dataset iris").out


def test_flags_keywords_and_run_keys_replace_its_values_even_with_defaults(knn, best):
    expected = knn("evaluate --dataset iris --scale quantile --ignore sepal_width --json").json
    flags = knn("evaluate --dataset iris --config best.toml --k 5 --metric l2 --json").json
    assert flags["rows"] == expected["rows"]
    called = knncli.evaluate("iris", config=Path("best.toml"), k=5, metric="l2", scale=None)
    assert (called.row["k"], called.row["metric"], called.row["scale"]) == (5, "l2", "quantile")
    Path("runs").mkdir()
    Path("best.toml").rename("runs/best.toml")
    run = 'command = "evaluate"\ndataset = "iris"\nconfig = "best.toml"\nk = 5\nmetric = "l2"'
    Path("runs/check.toml").write_text(f"[[run]]\n{run}\njson = true")
    done = knn("run runs")
    assert done.json["rows"] == expected["rows"] and "Skipped" in done.err
    assert "--config" in knn("run runs/best.toml").err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('metirc = "l1"', "Unknown key 'metirc'. Did you mean 'metric'?"),
        ('scale = "standrad"', "'standrad'"),
        ("k = 0", "--k"),
        ("k = 1..3", "in quotes"),
        ('target = "kind"', "has no column 'kind'"),
        ('ignore = ["sepal_width", "stem"]', "has no column 'stem'"),
        ('dataset = "wine"', "Unknown key 'dataset'"),
        ('[[run]]\ncommand = "evaluate"', "knn run"),
        ('tuned-on = "x"', "Delete that line"),
        ("# nothing", "no option"),
        (None, "Cannot read"),
    ],
)
def test_a_bad_config_exits_2_and_says_which_part(knn, text, message):
    if text:
        Path("bad.toml").write_text(text)
    done = knn("evaluate --dataset iris --config bad.toml")
    assert done.code == 2 and "'bad.toml'" in done.err and message in done.err


def test_a_config_is_an_input_that_no_output_may_replace(knn):
    Path("best.json").write_text(SETTINGS)
    assert knn("evaluate --dataset iris --config best.json --out best").code == 2


def test_a_run_cannot_read_the_config_that_an_earlier_one_is_yet_to_write(knn):
    runs = ['command = "tune"\nout = "best.toml"', 'command = "evaluate"\nconfig = "best.toml"']
    Path("both.toml").write_text("".join(f'[[run]]\ndataset = "iris"\n{run}\n' for run in runs))
    done = knn("run both.toml")
    assert done.code == 2 and "earlier run" in done.err


def test_evaluate_knows_the_rows_that_were_tuned_on(knn):
    table = pd.read_csv(REGISTRY["penguins"].table).sample(frac=1, random_state=0)
    table[:200].to_csv("old.csv", index=False)
    table[200:].to_csv("new.csv", index=False)
    table.iloc[0, table.columns.get_loc("island")] = "Anvers"  # this moves every island's code
    table[::-1].to_csv("grown.csv", index=False, sep=";")
    tuning = "tune --dataset old.csv --target species --test-size 0.25 --k 3 --learn none"
    assert knn(f"{tuning} --no-plot --out best.toml").code == 0

    def warns(words):
        done = knn(f"{words} --config best.toml")
        assert done.code == 0, done.err
        return WARNING in done.out

    assert warns("evaluate --dataset old.csv") and warns("evaluate --dataset grown.csv")
    assert warns("sweep-k --dataset old.csv --no-plot")
    assert warns("evaluate --dataset new.csv --test old.csv")
    assert not warns("evaluate --dataset old.csv --test-size 0.25")
    assert not warns("evaluate --dataset old.csv --test new.csv")
    assert not warns("evaluate --dataset new.csv")


@pytest.mark.parametrize("name", ['a "b"\\c', "x,y", "größe 🌸", "two\nlines", "\x7f"])
def test_any_column_name_survives_the_file(tmp_path, name):
    table = pd.read_csv(REGISTRY["iris"].table)
    table = table.rename(columns={"species": name, "sepal_width": f"{name}2"})
    options = {"target": name, "ignore": [f"{name}2"], "test_size": 0.3, "quiet": True}
    tuned = knncli.tune(table, k=3, learn="none", **options)
    (tmp_path / "best.toml").write_text(tuned.toml, "utf-8")
    again = knncli.evaluate(table, config=tmp_path / "best.toml", test_size=0.3, quiet=True)
    assert again.row == tuned.evaluation.row
