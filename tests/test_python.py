"""The Python calls take the commands' path, give data frames, and write nothing."""

import inspect
import io
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.image import imread

import knncli
from knncli.io.registry import REGISTRY

IRIS = pd.read_csv(REGISTRY["iris"].table)


def assert_same(frame, path):
    pd.testing.assert_frame_equal(frame, pd.read_csv(path), check_dtype=False, rtol=1e-8)


def test_a_sweep_is_the_commands_csv_and_chart(knn):
    result = knncli.sweep("wine", k=range(1, 8, 2), scale=["none", "standard"], folds=4)
    assert list(Path().iterdir()) == []
    knn("sweep-k --dataset wine --k 1..7:2 --scale none,standard --folds 4 --out a")
    assert_same(result.table, "a.csv")
    figure = result.figure()
    assert isinstance(figure, Figure)
    figure.savefig("mine.png")
    np.testing.assert_array_equal(imread("mine.png"), imread("a.png"))


def test_a_figure_holds_all_that_is_drawn():
    for result in (knncli.sweep("iris", metric="l1,l2"), knncli.evaluate("iris")):
        figure = result.figure()
        drawn = figure.get_tightbbox()
        assert (drawn.min >= 0).all() and (drawn.max <= figure.get_size_inches()).all()


def test_evaluate_and_predict_are_the_commands_csvs(knn):
    result = knncli.evaluate("penguins", k=[1, 3, 5], test_size=0.3, proba=True)
    knn("evaluate --dataset penguins --k 1,3,5 --test-size 0.3 --proba --out a --predictions p.csv")
    assert_same(result.table, "a.csv")
    assert_same(result.predictions, "p.csv")
    IRIS[::40].to_csv("new.csv", index=False)
    knn("predict --dataset iris --input new.csv --proba --explain --k 2 --out b.csv")
    assert_same(
        knncli.predict("iris", input=IRIS[::40], proba=True, explain=True, k=2).table, "b.csv"
    )


@pytest.mark.parametrize(
    "data",
    [
        lambda: REGISTRY["iris"].table,
        lambda: IRIS,
        lambda: (IRIS.iloc[:, :4], IRIS.species),
        lambda: (IRIS.iloc[:, :4].to_numpy(), list(IRIS.species)),
        lambda: knncli.load("iris"),
    ],
    ids=["path", "frame", "frame and series", "arrays", "loaded"],
)
def test_every_kind_of_data(data):
    expected = knncli.sweep("iris").table.correct
    assert knncli.sweep(data()).table.correct.tolist() == expected.tolist()


@pytest.mark.parametrize("labels", [[3, 10], [False, True], ["-ve", "+ve"], ["01", "1"]])
def test_predictions_come_back_as_the_labels_were_given(labels):
    result = knncli.predict(([[0.0], [9.0]], labels), input=[[8.0], [1.0]], k=1)
    assert result.table.prediction.tolist() == labels[::-1]
    assert type(result.table.prediction.tolist()[0]) is type(labels[0])


def test_a_notebook_shows_the_chart_and_the_table_with_text_as_text():
    result = knncli.sweep(IRIS.assign(species="<b>" + IRIS.species), k=[1, 3])
    page = result._repr_html_()
    assert "data:image/png;base64" in page and "<table" in page and "Best: k =" in page
    assert imread(io.BytesIO(result.figure()._repr_png_())).shape[1] > 500
    assert (
        "<b>"
        not in knncli.predict(IRIS.assign(species="<b>" + IRIS.species), input=IRIS)._repr_html_()
    )
    assert "Baseline" in repr(result)


@pytest.mark.parametrize(
    ("call", "command"),
    [("sweep", "sweep-k"), ("graph", "nearest")]
    + [(name, name) for name in ("evaluate", "predict", "tune", "audit")],
)
def test_the_keywords_are_the_commands_options_apart_from_its_files(knn, call, command):
    keywords = list(inspect.signature(getattr(knncli, call)).parameters)
    listed = re.findall(r"^  --([\w-]+)", knn(f"{command} --help").out, re.M)
    flags = {flag.replace("-", "_").replace("dataset", "data") for flag in listed}
    assert keywords[0] == "data"
    assert set(keywords) == flags - {"out", "json", "plot", "predictions"}


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"metrc": "l1"}, TypeError, "Did you mean 'metric'"),
        ({"out": "a.csv"}, TypeError, "no option 'out'"),
        ({"k": 1.5}, ValueError, "'1.5' is not a whole number or a range"),
        ({"k": range(10**12)}, ValueError, "at least 1"),
        ({"seed": True}, ValueError, "--seed"),
        ({"deskew": "no"}, ValueError, "true or false"),
        ({"weights": "gauss"}, ValueError, "'gauss' is not one of"),
    ],
)
def test_bad_options(options, error, message):
    with pytest.raises(error, match=message):
        knncli.sweep("iris", **options)


def test_quiet_drops_the_notes(capsys):
    knncli.evaluate("penguins", quiet=True)
    assert capsys.readouterr() == ("", "")
    knncli.evaluate("penguins")
    assert "as categories" in capsys.readouterr().err
