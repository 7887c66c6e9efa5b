"""Faults that kNN tools are known for, each in its smallest form, under every search method."""

from pathlib import Path

import numpy as np
import pytest

from knncli.io.registry import REGISTRY

WHITE = [255] * 783
CASES = {
    "tied vote": ([(1, "z"), (3, "a")], 0, "--k 2", "z"),
    "three-way tie": ([(1, "c"), (2, "b"), (3, "a")], 0, "--k 3", "c"),
    "lowest": ([(1, "10"), (3, "9")], 0, "--k 2 --vote-tie lowest --task classify", "9"),
    "highest": ([(1, "a"), (3, "z")], 0, "--k 2 --vote-tie highest", "z"),
    "equal distances": ([(4, "a"), (2, "b"), (2, "b"), (9, "c")], 3, "", "b"),
    "first of equals": ([(4, "a"), (2, "b"), (2, "b"), (9, "c")], 3, "--distance-tie first", "a"),
    "equal when scaled": ([(4, "a"), (2, "b"), (2, "b"), (9, "c")], 3, "--scale standard", "b"),
    "near is not tied": ([(1000.01, "b"), (1000, "a")], 0, "--vote-tie highest", "a"),
    "cancellation": ([(1700000003, "far"), (1700000001, "near")], 1700000000, "", "near"),
    "float32 limit": ([(*WHITE, 1, "far"), (*WHITE, 0, "near")], [0] * 784, "", "near"),
    "wrap-around below": ([(9, "near"), (60, "far")], 10, "", "near"),
    "wrap-around above": ([(26, "far"), (13, "near")], 10, "", "near"),
    "large p": ([(900, 900, "x"), (200, 200, "y"), (100, 100, "z")], (0, 0), "--metric l200", "z"),
    "underflow": ([(0.002, 0.002, "y"), (0.001, 0.001, "z")], (0, 0), "--metric l200", "z"),
    "p below 1": ([(1, 1, "a"), (3, 0, "b")], (0, 0), "--metric l0.5", "b"),
    "p of 1": ([(1, 1, "a"), (3, 0, "b")], (0, 0), "--metric l1", "a"),
    "exact match": ([(2, 10), (2, 20), (3, 900)], 2, "--k 3 --weights distance --task regress", "15"),
    "constant column": ([(0.1, 0, "a"), (0.1, 5, "b"), (0.1, 9, "c")], (0.2, 9), "--scale standard", "c"),
}  # fmt: skip
DISTANCES = {"cancellation": 1, "large p": pytest.approx(100.347, abs=5e-4)}


@pytest.fixture
def ask(knn, table, method):
    def predict(train, queries, flags):
        if method == "kdtree" and ("l0.5" in flags or "cosine" in flags):
            pytest.skip("no kd-tree for this metric")
        header = ",".join(f"x{column}" for column in range(len(queries[0])))
        table("train.csv", f"{header},label", train)
        table("new.csv", header, queries)
        command = f"predict --dataset train.csv --input new.csv --search {method}"
        command += " --k 1" * ("--k" not in flags) + " --scale none" * ("--scale" not in flags)
        return knn(f"{command} {flags}").csv

    return predict


@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_case(ask, name, padded):
    train, query, flags, answer = CASES[name]
    query = np.ravel(query).tolist()
    if padded:
        far = max(max(row[:-1]) for row in train) + 100
        distant = [(*[far + n % 90] * len(query), train[0][-1]) for n in range(500)]
        train = [(*row[:-1], *[7] * 20, row[-1]) for row in [*train, *distant]]
        query += [7] * 20
    (row,) = ask(train, [query], f"{flags} --explain")
    assert row["prediction"] == answer
    if name in DISTANCES:
        assert float(row["neighbour_1_distance"]) == DISTANCES[name]


@pytest.mark.parametrize("scale", ["none", "standard", "minmax"])
def test_equal_distances_share_the_vote(ask, scale):
    (row,) = ask(CASES["equal distances"][0], [[3]], f"--proba --explain --scale {scale}")
    assert (row["proba_a"], row["proba_b"], row["voters"]) == ("0.333333333", "0.666666667", "3")


def test_zero_rows_are_at_cosine_distance_1(ask):
    rows = ask([(0, 0, "a"), (3, 4, "b")], [(0, 0), (6, 8)], "--metric cosine --k 2 --explain")
    distances = [(row["neighbour_1_distance"], row["neighbour_2_distance"]) for row in rows]
    assert distances == [("1", "1"), ("0", "1")]


def test_duplicates_in_a_tree(ask):
    (row,) = ask([(1, "a")] * 50_000 + [(2, "b")] * 50_000, [[1.2]], "--k 3 --explain")
    assert (row["prediction"], row["voters"]) == ("a", "50000")


@pytest.mark.parametrize("scale", ["standard", "minmax"])
def test_test_rows_do_not_move_the_scale(ask, scale):
    for queries in ([(3, 1)], [(3, 1), (0, 100)]):
        assert ask([(0, 0, "a"), (10, 1, "b")], queries, f"--scale {scale}")[0]["prediction"] == "b"


def test_a_gap_takes_the_training_median_and_a_new_category_matches_nothing(ask):
    train = [
        (0, "red", "a"),
        (4, "red", "b"),
        (100, "blue", "c"),
        (100, "blue", "c"),
        (1, "red", "a"),
    ]
    rows = ask(train, [("", "red"), (1000, "red"), (4, "green")], "--explain")
    assert [row["neighbour_1_distance"] for row in rows[::2]] == ["0", "1"]
    assert rows[0]["prediction"] == "b"


def test_row_order_changes_no_prediction(ask):
    rng = np.random.default_rng(0)
    train = [(*row[:3], "abc"[row[3]]) for row in rng.integers(0, 3, (300, 4)).tolist()]
    queries = (rng.integers(0, 5, (60, 3)) / 2).tolist()
    flags = "--k 7 --proba --scale standard --weights distance"
    assert ask(train, queries, flags) == ask(
        [train[i] for i in rng.permutation(300)], queries, flags
    )


def test_sorted_by_class(knn, table, method):
    table("t.csv", "x,label", [(0, "a")] * 400 + [(0, "b")] * 1600)
    for seed in (0, 1):
        done = knn(
            f"sweep-k --dataset t.csv --k 1,5,25 --no-plot --json --search {method} --seed {seed}"
        )
        assert done.column("accuracy") == [0.8] * 3


def test_same_bytes_for_any_search_threads_and_batches(knn, table, method):
    rows = np.random.default_rng(0).integers(0, 3, (600, 5))
    table("t.csv", "a,b,c,d,label", rows.tolist())
    command = "sweep-k --dataset t.csv --k 1..10 --weights uniform,distance --no-plot --out"
    knn(f"{command} plain --search scan --threads 1")
    for speed in ("--threads 1 --batch-size 1", "--threads 3 --batch-size 7", "--threads 2"):
        assert knn(f"{command} other --search {method} {speed}").code == 0
        for ending in ("csv", "json"):
            assert Path(f"other.{ending}").read_bytes() == Path(f"plain.{ending}").read_bytes()


def test_one_search_serves_every_k(knn, table, method):
    table("t.csv", "x,label", [(1, "a"), (2, "b"), (3, "b"), (4, "a"), (5, "a")])
    table("q.csv", "x,label", [(0, "a")])
    data = f"--dataset t.csv --test q.csv --features x --json --search {method}"
    sweep = knn(f"sweep-k {data} --k 1,3,5 --no-plot")
    assert sweep.column("correct") == [1, 0, 1]
    for row in sweep.json["rows"]:
        assert knn(f"evaluate {data} --k {row['k']}").json["rows"] == [row]


def test_leave_one_out_with_twins(knn, table, method):
    table("t.csv", "x,label", [(0, "a"), (0, "b"), (7, "a"), (7, "b")])
    done = knn(f"evaluate --dataset t.csv --k 1 --folds loo --json --search {method}")
    assert (done.column("accuracy"), done.json["identical_rows"]) == ([0], 4)


@pytest.mark.parametrize(("count", "flags", "left"), [(3, "--test t.csv", 3), (6, "--folds 3", 4)])
def test_k_too_large(knn, table, count, flags, left):
    table("t.csv", "x,label", [(n * n, "ab"[n % 2]) for n in range(count)])
    done = knn(f"evaluate --dataset t.csv --k 5 {flags}")
    assert done.code == 2
    assert f"k = 5 is more than the {left} training rows" in done.err


def test_column_order(knn, table):
    table("t.csv", "x,y,label", [(0, 9, "a"), (9, 0, "b")])
    table("q.csv", "y,x", [(9, 0)])
    assert knn("predict --dataset t.csv --input q.csv --k 1").csv == [{"prediction": "a"}]


def test_row_counter(knn, table):
    header, *lines = REGISTRY["iris"].table.read_text().splitlines()
    table("t.csv", f"Id,{header}", [(n, *line.split(",")) for n, line in enumerate(lines, 1)])
    with_counter, plain = (
        knn("sweep-k --no-plot --json --dataset", name) for name in ("t.csv", "iris")
    )
    assert with_counter.column("correct") == plain.column("correct")
