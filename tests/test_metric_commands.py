"""Bits, places and time series through the commands."""

from pathlib import Path

import numpy as np
import oracle
import pytest
from scipy.spatial.distance import cdist

import knncli

WINDOWS = (0, 0.1, 0.5)


def bumps(rng, count, is_ragged):
    """Each class has a bump of its own height, which may come at any time."""
    labels, places = np.arange(count) % 3 + 1, np.arange(20)
    rows = labels[:, None] * np.exp(-((places - rng.integers(2, 14, (count, 1))) ** 2))
    rows = (rows + rng.normal(0, 0.15, rows.shape)).round(4)
    lengths = rng.integers(16, 20, (count, 1)) if is_ragged else 20
    return np.where(places < lengths, rows, np.nan), labels


@pytest.fixture(params=[False, True], ids=["equal", "ragged"])
def archive(request, tmp_path):
    """Writes files as the UCR archive has them. Only a test series reaches the last column."""
    rng = np.random.default_rng(0)
    parts = bumps(rng, 45, request.param), bumps(rng, 21, request.param)
    parts[1][0][0] = np.nan_to_num(parts[1][0][0], nan=2.5)
    for name, (rows, labels) in zip(("TRAIN", "TEST"), parts, strict=True):
        lines = (
            "\t".join(map(str, [label, *row])) for label, row in zip(labels, rows, strict=True)
        )
        (tmp_path / f"Bumps_{name}.tsv").write_text("\n".join(lines).replace("nan", "NaN") + "\n")
    return parts


BOTH = "--dataset Bumps_TRAIN.tsv --test Bumps_TEST.tsv"


def warped(queries, train, window):
    return np.array(
        [[oracle.time_warping(row, query, window) for row in train] for query in queries]
    )


def test_a_sweep_has_a_line_for_each_window(knn, archive):
    (train, labels), (test, truths) = archive
    done = knn(f"sweep-k {BOTH} --metric dtw,l2 --window 0,0.1,0.5 --k 1 --json --out s.svg")
    expected = [(labels[warped(test, train, w).argmin(1)] == truths).sum() for w in WINDOWS]
    assert done.column("correct")[:3] == expected
    assert [row.get("window") for row in done.json["rows"]] == [*WINDOWS, None]
    assert {row["scale"] for row in done.json["rows"]} == {"none"}
    assert knn("plot sweep s.csv --out again.svg").code == 0
    for chart in ("s.svg", "again.svg"):
        assert all(f"DTW, window {window}" in Path(chart).read_text() for window in WINDOWS)


def test_the_window_is_chosen_on_the_training_rows(knn, archive):
    (train, labels), (test, _) = archive
    others = [warped(train, train, w) + np.diag([np.inf] * len(train)) for w in WINDOWS]
    best = WINDOWS[np.argmax([(labels[each.argmin(1)] == labels).sum() for each in others])]
    options = "--metric dtw --window 0.5,0,0.1 --k 1"
    assert best > 0
    assert knn(f"evaluate {BOTH} {options} --json").json["chosen_window_by_fold"] == [best]
    rows = knn(f"predict --dataset Bumps_TRAIN.tsv --input Bumps_TEST.tsv {options}").csv
    assert {float(row["chosen_window"]) for row in rows} == {best}
    assert [int(row["prediction"]) for row in rows] == list(
        labels[warped(test, train, best).argmin(1)]
    )
    tuned = knn(f"tune {BOTH} {options} --json --no-plot --out best.toml").json
    assert {trial["window"] for trial in tuned["trials"]} == set(WINDOWS)
    assert knn(f"evaluate {BOTH} --config best.toml --json").column("window") == [tuned["choice"]["window"]]  # fmt: skip


def test_no_series_is_filled_in_or_cut_short(knn, archive):
    (train, labels), (test, _) = archive
    expected = warped(test, train, 0.1).min(axis=1)
    rows = knn("nearest --dataset Bumps_TRAIN.tsv --input Bumps_TEST.tsv --metric dtw --k 1").csv
    assert [float(row["distance"]) for row in rows] == pytest.approx(expected)
    found = knncli.predict((train, labels), input=test, metric="dtw", k=1, explain=True)
    assert found.table["neighbour_1_distance"].tolist() == expected.tolist()


def test_dtw_settles_the_target_of_any_such_file(knn, archive):
    Path("Bumps_TRAIN.tsv").rename("bumps.tsv")
    assert knn("evaluate --dataset bumps.tsv").code == 2
    assert knn("evaluate --dataset bumps.tsv --metric dtw --json").json["settings"]["target"] == "column_1"  # fmt: skip


def test_series_are_drawn_as_lines(knn, archive, tmp_path):
    _, (test, _) = archive
    files = tmp_path / "Bumps_TRAIN.tsv", tmp_path / "Bumps_TEST.tsv"
    result = knncli.evaluate(files[0], test=files[1], metric="dtw", window=0, k=3)
    mistakes = len(test) - result.row["correct"]
    assert len(result.figure("mistakes").axes[0].lines) == 4 * mistakes > 0
    assert knn("plot nearest --dataset Bumps_TRAIN.tsv --metric dtw --out near.svg").code == 0
    assert "row 0, label 1" in Path("near.svg").read_text()


@pytest.mark.parametrize("metric", ["hamming", "tanimoto", "braycurtis", "correlation", "haversine", "dtw"])  # fmt: skip
def test_every_command_takes_the_metric(knn, table, metric):
    rng, columns = np.random.default_rng(0), 2 if metric == "haversine" else 9
    rows = rng.random((60, columns)) * np.geomspace(89, 2, columns)
    rows = (rows > rows.mean(axis=0)) * 1 if metric in ("hamming", "tanimoto") else rows
    header = ",".join([*"abcdefghi"[:columns], "label"])
    data = table("data.csv", header, np.column_stack([rows, np.arange(60) % 2]).tolist())
    for command in ("sweep-k --no-plot", "evaluate", "tune --no-plot", "audit", f"predict --input {data}"):  # fmt: skip
        done = knn(f"{command} --dataset {data} --metric {metric}")
        assert done.code == 0, done.err
    found = knn(f"nearest --dataset {data} --input {data} --metric {metric} --k 3").csv
    expected = knncli.nearest(rows, rows, 3, metric=metric).distances.ravel()
    assert [float(row["distance"]) for row in found] == pytest.approx(expected)


def test_hamming_compares_categories(knn, table):
    codes = np.random.default_rng(0).integers(0, 3, (30, 4))
    data = table("data.csv", "a,b,c,d", np.array(["red", "green", "blue"])[codes].tolist())
    found = knn(f"nearest --dataset {data} --input {data} --metric hamming --k 30").csv
    expected = np.sort(cdist(codes, codes, "hamming")).ravel()
    assert [float(row["distance"]) for row in found] == expected.tolist()


def test_regions_of_places_stop_at_the_poles(knn, table):
    data = table("data.csv", "lat,lon,label", [[89.5, 0, "a"], [-90, 5, "b"], [0.5, 170, "a"]])
    assert knn(f"plot boundary --dataset {data} --metric haversine --k 1").code == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--metric haversine --features lon,lat", "row 1 (counting from 0), column 'lon': the value is 151.2"),
        ("--metric haversine", "But data has 3 features"),
        ("--metric dtw", "row 2 (counting from 0), column 'gap': the value is missing"),
        ("--metric jaccard --scale standard", "Leave out --scale"),
        ("--metric dtw --ignore gap --pca 1", "Leave out --pca"),
        ("--metric dtw --ignore gap --rule plane", "Leave out --rule plane"),
        ("--metric dtw --window 5", "from 0 to 1"),
        ("--window 0", "--window applies only to --metric dtw"),
    ],
)  # fmt: skip
def test_what_is_refused(knn, table, options, message):
    rows = [
        [51.5, 1.5, -0.1, "a"],
        [-33.9, 2.5, 151.2, "b"],
        [40.7, "", -74.5, "a"],
        [1.5, 2, 3, "b"],
    ]
    data = table("data.csv", "lat,gap,lon,label", rows)
    done = knn(f"evaluate --dataset {data} --k 1 --folds loo {options}")
    assert done.code == 2
    assert message in " ".join(done.err.split())
