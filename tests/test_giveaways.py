"""A column that was worked out from the target, or the target from it, is named and kept."""

import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import knncli

CASES = Path(__file__).parent / "cases"


def advice(data, **options):
    """Give the `--ignore` values that an evaluation suggests."""
    lines = knncli.evaluate(data, k=3, quiet=True, **options).document()["cautions"]
    return [shlex.split(line.partition("--ignore ")[2])[0] for line in lines if "--ignore " in line]


def measured(rows=300, seed=0):
    return pd.DataFrame(np.random.default_rng(seed).normal(size=(rows, 4)), columns=list("abcd"))


@pytest.mark.parametrize("command", ["evaluate", "sweep-k --no-plot", "tune --no-plot"])
@pytest.mark.parametrize(
    ("case", "columns"),
    [
        ("sign-gives-class/reservoir.csv", "change_cm"),
        ("parts-sum-to-target/ferry.csv", "on_foot,in_cars"),
    ],
)
def test_the_report_gives_the_ignore_to_try(knn, command, case, columns):
    done = knn(command, "--dataset", CASES / case)
    assert done.code == 0 and f"try --ignore {columns}\n" in done.out
    document = knn(command, "--dataset", CASES / case, "--json").json
    assert any(line.endswith(columns) for line in document["cautions"])
    assert set(columns.split(",")) < set(document["settings"]["features"])
    assert advice(CASES / case, ignore=columns) == []


@pytest.mark.parametrize("cuts", [[0], [1.2], [-0.5, 0.5]])
@pytest.mark.parametrize("decimals", [1, 9])
def test_thresholds_on_one_column(cuts, decimals):
    table = measured().round(decimals)
    table["label"] = np.digitize(table.b, cuts)
    table.loc[::7, "b"] = np.nan
    assert advice(table) == ["b"]
    table.loc[table.b.idxmax(), "label"] = 0
    assert advice(table) == []


@pytest.mark.parametrize("rows", [8, 20, 60, 200, 1000])
@pytest.mark.parametrize("apart", [6, 20])
def test_classes_that_lie_well_apart_give_nothing_away(rows, apart):
    for seed in range(5):
        table = measured(rows, seed).assign(label=np.arange(rows) % 2)
        assert advice(table.assign(a=table.a + apart * table.label)) == []


@pytest.mark.parametrize("decimals", [0, 2, 12])
def test_a_linear_formula_is_found_through_rounding_but_not_through_noise(decimals):
    table = measured() * 40
    table["target"] = table.a - table.c + 100
    table.loc[::2, "b"], table.loc[::50, "a"] = np.nan, np.nan
    assert advice(table.round(decimals), task="regress") == ["a,c"]
    table["target"] += np.random.default_rng(1).normal(0, 3, len(table))
    assert advice(table.round(decimals), task="regress") == []


def test_one_wild_row_makes_no_formula():
    table = measured().assign(target=measured(seed=1).a)
    table.loc[0, ["a", "target"]] = 1e9
    assert advice(table) == []


def test_nothing_is_said_if_no_column_would_be_left():
    table = measured()
    assert advice(table.assign(target=table.sum(axis=1))) == []


def test_the_advice_can_be_typed_whatever_the_names():
    table = measured().set_axis(["tax, net", "it's 5\"", "c", "d"], axis=1)
    table["target"] = table.iloc[:, :2].sum(axis=1)
    (columns,) = advice(table)
    assert knncli.load(table, ignore=columns, quiet=True).feature_names == ("c", "d")


@pytest.mark.parametrize("name", ["iris", "wine", "breast-cancer", "penguins", "auto-mpg"])
def test_well_known_tables_give_nothing_away(name):
    assert advice(name) == []
