"""The neighbour graph is exact, is the same in every form, and is made only as it is written."""

import io
from pathlib import Path

import numpy as np
import oracle
import pandas as pd
import pytest
from scipy import sparse
from scipy.sparse import csgraph
from scipy.spatial.distance import cdist
from sklearn.manifold import Isomap
from sklearn.neighbors import KNeighborsClassifier, LocalOutlierFactor

import knncli
from knncli.commands import graph
from knncli.console import Console
from knncli.errors import ResourceError
from knncli.evaluation import runner
from knncli.search.index import Index


@pytest.fixture
def in_small_batches(monkeypatch):
    monkeypatch.setattr(runner, "BATCH_NEIGHBOURS", 100)
    monkeypatch.setattr(graph, "CHUNK_EDGES", 40)
    monkeypatch.setattr(graph, "CHUNK_BYTES", 64)


@pytest.fixture
def grid(tmp_path):
    """Rows of small whole numbers, so that many tie, and many are repeated more than k times."""
    rows = np.random.default_rng(0).integers(0, 3, (70, 2))
    np.save(tmp_path / "grid.npy", rows)
    return rows


@pytest.mark.parametrize("metric", ["l1", "l2"])
def test_a_row_is_not_its_own_neighbour_but_its_copies_are(knn, grid, in_small_batches, metric):
    edges = knn(f"nearest --dataset grid.npy --k 8 --metric {metric}").csv
    everything = oracle.nearest_rows(grid, grid, len(grid), metric)
    expected = [
        (query, rank, row)
        for query, rows in enumerate(everything)
        for rank, row in enumerate([row for row in rows if row != query][:8], start=1)
    ]
    assert list(edges[0]) == ["query", "rank", "row", "distance"]
    assert [(int(e["query"]), int(e["rank"]), int(e["row"])) for e in edges] == expected
    lengths = [np.linalg.norm(grid[q] - grid[row], int(metric[1])) for q, _, row in expected]
    assert [float(edge["distance"]) for edge in edges] == pytest.approx(lengths)


def test_every_form_holds_the_same_edges_with_zeros_kept(knn, grid, in_small_batches):
    for ending in ("csv", "parquet", "npz"):
        assert knn(f"nearest --dataset grid.npy --k 8 --out g.{ending}").code == 0
    result = knncli.graph(grid, k=8, quiet=True)
    pd.testing.assert_frame_equal(pd.read_parquet("g.parquet"), result.table)
    pd.testing.assert_frame_equal(pd.read_csv("g.csv", dtype={"distance": float}), result.table)
    assert (result.table.distance == 0).sum() > 100
    for matrix in (sparse.load_npz("g.npz"), result.matrix):
        assert matrix.shape == (70, 70) and matrix.indptr.tolist() == list(range(0, 561, 8))
        assert matrix.indices.tolist() == result.table.row.tolist()
        assert matrix.data.tolist() == result.table.distance.tolist()
    assert Path("g.npz").read_bytes() == result.render("npz")


@pytest.mark.filterwarnings("error")
def test_scikit_learn_takes_the_matrices_as_precomputed(knn):
    random = np.random.default_rng(0)
    rows, labels = random.normal(size=(90, 3)), random.integers(0, 2, 60)
    np.save("train.npy", rows[:60])
    np.save("new.npy", rows[50:])
    knn("nearest --dataset train.npy --out train.npz")
    knn("nearest --dataset train.npy --input new.npy --out new.npz")
    model = KNeighborsClassifier(metric="precomputed").fit(sparse.load_npz("train.npz"), labels)
    expected = KNeighborsClassifier().fit(rows[:60], labels).predict_proba(rows[50:])
    assert (model.predict_proba(sparse.load_npz("new.npz")) == expected).all()


def test_a_row_may_come_before_its_neighbours_even_its_earlier_copies(knn, grid, in_small_batches):
    others = knncli.graph(grid, k=8, quiet=True).table
    result = knncli.graph(grid, k=8, include_self=True, quiet=True)
    first, rest = (result.table[(result.table["rank"] == 1) == is_own] for is_own in (True, False))
    assert first.row.tolist() == list(range(70)) and not first.distance.any()
    pd.testing.assert_frame_equal(
        rest.reset_index(drop=True), others.assign(rank=others["rank"] + 1)
    )
    assert knn("nearest --dataset grid.npy --k 8 --out typed.npz --include-self").code == 0
    keys = 'dataset = "grid.npy"\nk = 8\ninclude-self = true\nout = "kept.npz"\n'
    Path("own.toml").write_text(f'[[run]]\ncommand = "nearest"\n{keys}')
    assert knn("run own.toml --out-dir .").code == 0
    assert Path("typed.npz").read_bytes() == Path("kept.npz").read_bytes() == result.render("npz")
    done = knn("nearest --dataset grid.npy --input grid.npy --include-self")
    assert done.code == 2 and "--include-self" in done.err


@pytest.mark.filterwarnings("error")
def test_scikit_learn_finds_the_true_neighbours_in_a_graph_that_includes_each_row():
    rows = np.random.default_rng(0).normal(size=(80, 3))
    matrix = knncli.graph(rows, k=7, include_self=True, quiet=True).matrix
    given, own = (
        LocalOutlierFactor(7, metric=metric).fit(data).negative_outlier_factor_
        for metric, data in (("precomputed", matrix), ("euclidean", rows))
    )
    assert given == pytest.approx(own)
    paths = Isomap(n_neighbors=7, metric="precomputed").fit(matrix).dist_matrix_
    assert paths == pytest.approx(Isomap(n_neighbors=7).fit(rows).dist_matrix_)


@pytest.mark.parametrize("include_self", [False, True])
def test_scipy_finds_the_same_paths_in_either_graph(include_self):
    rows = np.random.default_rng(0).normal(size=(80, 3))
    rows[1] = rows[0]
    lengths = cdist(rows, rows)
    np.fill_diagonal(lengths, np.inf)
    np.put_along_axis(lengths, lengths.argsort(kind="stable")[:, 7:], np.inf, axis=1)
    expected = csgraph.shortest_path(csgraph.csgraph_from_dense(lengths, null_value=np.inf))
    matrix = knncli.graph(rows, k=7, include_self=include_self, quiet=True).matrix
    assert csgraph.shortest_path(matrix) == pytest.approx(expected)


def test_the_search_goes_only_as_far_as_the_output_is_read(grid, in_small_batches, monkeypatch):
    asked, nearest = [], Index.nearest
    monkeypatch.setattr(
        Index,
        "nearest",
        lambda self, rows, *more: asked.append(len(rows)) or nearest(self, rows, *more),
    )
    job = graph.GraphJob(graph.GraphOptions(grid, k=9), Console(quiet=True))
    for form in ("csv", "parquet", "npz"):
        asked.clear()
        chunks = iter(job.run().chunks(form))
        assert next(chunks) and asked == [10]
        list(chunks)
        assert asked == [10] * 7


def test_labels_and_ids_are_shown_and_no_target_is_guessed(knn, table):
    rows = [["=a", 0, "x"], ["007", 1, ""], ["c", 5, "y"]]
    table("named.csv", "key,size,label", rows)
    table("new.csv", "size,key", [[4, "n"]])
    assert knn("nearest --dataset named.csv --id key --k 1").out.splitlines() == [
        "query,rank,row,distance,query_label,row_label,query_id,row_id",
        "0,1,1,1,x,,'=a,007",
        "1,1,0,1,,x,007,'=a",
        "2,1,1,4,y,,c,007",
    ]
    assert knn("nearest --dataset named.csv --id key --k 1 --input new.csv").out.splitlines() == [
        "query,rank,row,distance,row_label,query_id,row_id",
        "0,1,2,1,y,n,c",
    ]
    table("plain.csv", "width,height", [[0.5, 0], [3.5, 4], [9, 7]])
    assert knn("nearest --dataset plain.csv --k 1 --scale none").csv[0] == {
        "query": "0",
        "rank": "1",
        "row": "1",
        "distance": "5",
    }


def test_parquet_takes_a_file_name_that_is_not_utf8():
    chunks = graph._parquet_chunks([{"row_id": np.array(["caf\udce9", "é"], object)}])
    assert pd.read_parquet(io.BytesIO(b"".join(chunks))).row_id.tolist() == [r"caf\udce9", "é"]


def test_rows_keep_their_numbers_in_a_slice():
    result = knncli.graph(np.array([[0.0], [9], [4], [5], [7]]), train_rows="2:", k=1, quiet=True)
    assert result.table[["query", "row"]].to_numpy().tolist() == [[2, 3], [3, 2], [4, 3]]
    assert result.matrix.indices.tolist() == [1, 0, 1]


def test_a_shifted_image_is_listed_once_and_never_for_itself():
    images = np.zeros((4, 7, 7), np.uint8)
    images[0, 3, 3] = images[1, 3, 4] = 200
    images[2, 3, 3], images[3, 1, 1] = 150, 255
    table = knncli.graph(images, shift=1, k=3, quiet=True).table
    assert table.row[:3].tolist() == [1, 2, 3] and table.distance[:2].tolist() == [0, 50]
    assert all({*rows.row, query} == {0, 1, 2, 3} for query, rows in table.groupby("query"))


def test_a_learned_distance_never_sees_the_label_of_the_row_that_it_serves(in_small_batches):
    noise = np.random.default_rng(0).normal(size=(100, 60)), np.arange(100) % 2
    table = knncli.graph(noise, learn="full", k=5, quiet=True).table
    assert (table.query_label == table.row_label).mean() < 0.62
    assert (table["query"] != table.row).all() and table["query"].is_monotonic_increasing


def test_a_config_sets_the_distance_and_k(knn):
    Path("best.toml").write_text('metric = "l1"\nk = 2\nweights = "distance"\n')
    words = "nearest --dataset wine"
    assert knn(words, "--config", "best.toml").csv == knn(words, "--metric", "l1", "--k", 2).csv


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("--k 150", "149"),
        ("--k 1..3", "one value of k"),
        ("--weights distance", "No such option"),
        ("--out g.npy", ".npz"),
    ],
)
def test_bad_options(knn, words, said):
    done = knn(f"nearest --dataset iris {words}")
    assert done.code == 2 and said in done.err and not list(Path().iterdir())


def test_a_file_that_changes_while_the_graph_streams_gives_no_result(
    tmp_path, in_small_batches, monkeypatch
):
    monkeypatch.setattr("knncli.io.arrays.MAPPED_FROM_BYTES", 0)
    np.save(path := tmp_path / "rows.npy", np.random.default_rng(0).normal(size=(50, 3)))
    job = graph.GraphJob(graph.GraphOptions(path), Console(quiet=True))
    chunks = iter(job.run().chunks("csv"))
    assert len(pd.read_csv(io.BytesIO(next(chunks)))) == 40
    with path.open("ab") as stream:
        stream.write(b"more")
    with pytest.raises(ResourceError):
        list(chunks)
