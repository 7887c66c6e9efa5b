"""Result files are read back as `knn` wrote them, and as pandas or a spreadsheet saves them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from knncli.commands.formats import read_sweep

SAVERS = {
    "pandas": {},
    "spreadsheet": {"index": False, "float_format": "%.9g", "encoding": "utf-8-sig"},
    "european": {"index": False, "sep": ";", "decimal": ","},
    "tabs": {"index": False, "sep": "\t"},
}


@pytest.fixture
def rows(knn):
    rng = np.random.default_rng(0)
    return pd.DataFrame(rng.normal(size=(80, 2)), columns=["x", "y"])


@pytest.mark.parametrize("saver", SAVERS)
@pytest.mark.parametrize("task", ["classify", "regress"])
def test_predictions_saved_again_compare_as_before(knn, rows, saver, task):
    amounts = (rows.x + rows.y**2) / 3000
    target = amounts if task == "regress" else np.where(amounts > 4e-4, "true", "false")
    rows.assign(target=target).to_csv("t.csv", index=False)
    shares, score = ("", "rmse") if task == "regress" else ("--proba", "f1,auc")
    for k in (1, 30):
        knn(f"evaluate --dataset t.csv --k {k} {shares} --predictions {k}.csv")
    pd.read_csv("30.csv").to_csv("again.csv", **SAVERS[saver])
    expected, found = (
        knn(f"compare 1.csv {name} --score {score} --json").json["tests"]
        for name in ("30.csv", "again.csv")
    )
    for name in ("candidate", "p_value"):
        assert [test[name] for test in found] == pytest.approx([test[name] for test in expected])


def test_other_targets_are_still_refused(knn, rows):
    for name, move in (("a", 0), ("b", 0.01)):
        rows.assign(target=1.7e9 + rows.x + move).to_csv("t.csv", index=False)
        knn(f"evaluate --dataset t.csv --features y --predictions {name}.csv")
    assert "different test rows" in knn("compare a.csv b.csv").err


def test_a_missing_column_of_shares_is_not_read_as_no_votes(knn):
    knn("evaluate --dataset iris --proba --predictions a.csv")
    pd.read_csv("a.csv").drop(columns="proba_setosa").to_csv("b.csv")
    done = knn("compare a.csv b.csv --score auc")
    assert (done.code, "'proba_setosa'" in done.err) == (2, True)


@pytest.mark.parametrize("saver", SAVERS)
def test_joined_sweeps_keep_their_own_settings(knn, saver):
    common = "sweep-k --dataset iris --k 1,5 --no-plot"
    knn(f"{common} --out a")
    knn(f"{common} --out b --pca 2 --weights softmax --temperature 0.5 --score f1 --train-score")
    knn(f"{common} --out c --sample 30 --repeats 2")
    paths = [Path(f"{name}.csv") for name in "abc"]
    pd.concat(map(pd.read_csv, paths)).to_csv("all.csv", **SAVERS[saver])
    assert read_sweep(Path("all.csv")) == [row for path in paths for row in read_sweep(path)]
    assert knn("plot sweep all.csv --out all.svg").code == 0
    done = knn("plot sweep all.csv --score F1")
    assert (done.code, "has no F1" in done.err) == (2, True)


def test_an_interval_with_no_end_is_read_back(knn):
    knn("sweep-k --dataset auto-mpg --test-size 0.001 --score mae --k 1,2 --no-plot --out one")
    assert read_sweep(Path("one.csv"))[0]["mae_high"] == np.inf
    assert knn("plot sweep one.csv").code == 0


def test_a_gate_that_one_group_could_never_miss_is_refused(knn, rows):
    rows.assign(person=np.arange(80) % 5, label=rows.x > 0).to_csv("t.csv", index=False)
    for split, code in (("--test-size 0.2", 2), ("--folds 5", 3)):
        for name in "xy":
            words = f"evaluate --dataset t.csv --group person --features {name} {split}"
            knn(f"{words} --predictions {name}.csv")
        assert knn("compare x.csv y.csv --fail-if-worse").code == code


@pytest.mark.parametrize("above", ["sep=,\n", "Results of May\n\n", "# by: me\n# on: iris\n"])
def test_lines_above_the_header_are_skipped(knn, above):
    knn("sweep-k --dataset iris --k 1..3 --no-plot --out plain")
    Path("titled.csv").write_text(above + Path("plain.csv").read_text())
    assert read_sweep(Path("titled.csv")) == read_sweep(Path("plain.csv"))
