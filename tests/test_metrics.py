"""The metrics for bits, places and series, against SciPy, scikit-learn and a plain double loop."""

import pickle
import tracemalloc

import numpy as np
import oracle
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import haversine_distances
from sklearn.neighbors import KNeighborsClassifier
from test_search import assert_same, by_definition

from knncli import KNNClassifier, nearest
from knncli.search.index import Index
from knncli.search.metrics import parse_metric
from knncli.search.searcher import SearchOptions
from knncli.search.space import Space

KILOMETRES = 6371.0088


@pytest.fixture
def treeless(method):
    if method == "kdtree":
        pytest.skip("no kd-tree for this metric")
    return method


def smallest(distances, k):
    rows = np.argsort(distances, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(distances, rows, axis=1), rows


@pytest.mark.parametrize("metric", ["hamming", "jaccard"])
@pytest.mark.parametrize(("columns", "k"), [(1, 3), (13, 40), (200, 5), (700, 150)])
def test_bits_give_scipys_very_distances(treeless, metric, columns, k):
    rng = np.random.default_rng(columns)
    rows = rng.random((1140, columns)) < rng.choice([0, 0.03, 0.1, 0.5, 1], (1140, 1))
    train, queries = rows[:1100], rows[1100:]
    expected = smallest(cdist(queries, train, metric), k)
    for dtype in (bool, float):
        found = nearest(train.astype(dtype), queries, k, metric=metric, search=treeless)
        assert_same(found, expected)


def test_values_that_are_no_bits(treeless):
    rng = np.random.default_rng(0)
    bits, others = rng.integers(0, 2, (600, 20)), rng.choice([0, 1, -2.5, 7], (600, 20))
    for train, queries in ((bits, others[:30]), (others, bits[:30])):
        found = nearest(train, queries, 6, metric="hamming", search=treeless)
        assert_same(found, smallest(cdist(queries, train, "hamming"), 6))
        found = nearest(train, queries, 6, metric="tanimoto", search=treeless)
        assert_same(found, smallest(cdist(queries != 0, train != 0, "jaccard"), 6))


@pytest.mark.parametrize("metric", ["hamming", "jaccard", "dtw", "haversine"])
def test_rows_that_tie_share_the_vote(method, metric):
    if method == "kdtree" and metric != "haversine":
        pytest.skip("no kd-tree for this metric")
    rng, columns = np.random.default_rng(0), 2 if metric == "haversine" else 9
    rows, labels = rng.integers(0, 2, (1230, columns)), rng.integers(0, 3, 1200)
    train, queries = rows[:1200], rows[1200:]
    model = KNNClassifier(7, metric=metric, search=method).fit(train, labels)
    distances, order = model.kneighbors(queries, 1200)
    for found, near, listed in zip(model.predict_proba(queries), distances, order, strict=True):
        votes = oracle.votes_of_rows(near.tolist(), 7, "uniform", "share")
        expected = oracle.class_probabilities(votes, labels[listed])
        assert found == pytest.approx([float(expected[label]) for label in range(3)])


def peak_bytes(work):
    work()  # compiles
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_bits_are_held_packed():
    rows = np.random.default_rng(0).integers(0, 20, (20_000, 1024), np.uint8) == 0
    peak = peak_bytes(lambda: nearest(rows, rows[:20], 3, metric="jaccard", threads=1))
    assert peak < rows.nbytes / 4


def test_rows_with_nothing_to_divide_by(treeless):
    rows = [[0, 0, 0], [0.1, 0.1, 0.1], [1, 2, 4], [-1, -2, -4]]
    found = nearest(rows, rows, 4, metric="correlation", search=treeless)
    assert found.distances.tolist() == [[1] * 4, [1] * 4, [0, 1, 1, 2], [0, 1, 1, 2]]
    found = nearest(rows, rows, 4, metric="braycurtis", search=treeless)
    assert found.distances[0].tolist() == [0, 1, 1, 1]
    assert found.distances[2, -1] == 2.0**100


def test_whole_numbers_that_correlate_alike_tie():
    rows = np.array([[1, 2, 4]]) * [[1], [3], [7]] + [[0], [10], [-5]]
    assert len(set(nearest(rows, [[5, 1, 9]], 3, metric="correlation").distances[0])) == 1


def places(kind, rng, count):
    anywhere = rng.uniform([-90, -180], [90, 180], (count, 2))
    return {
        "anywhere": anywhere,
        "grid": np.round(anywhere / 15) * 15,
        "one street": [48.85, 2.35] + anywhere * 1e-7,
        "date line": anywhere * 0.01 + rng.choice([-180, 180], (count, 1)) * [0, 1],
        "antipodes": anywhere * 1e-9 + np.where(np.arange(count)[:, None] < 1300, 0, [0, 180]),
        "two turns": anywhere * [1, 2],
    }[kind]


@pytest.mark.parametrize("kind", ["anywhere", "grid", "one street", "date line", "antipodes", "two turns"])  # fmt: skip
def test_places_give_scikit_learns_distances(method, kind):
    rows = places(kind, np.random.default_rng(0), 1340)
    train, queries = rows[:1300], rows[1290:]
    found = nearest(train, queries, 12, metric="haversine", search=method)
    assert_same(found, by_definition(Space(parse_metric("haversine")), train, queries, 12))
    expected = KILOMETRES * haversine_distances(np.radians(queries), np.radians(train))
    for distances in (np.sort(expected)[:, :12], np.take_along_axis(expected, found.rows, 1)):
        np.testing.assert_allclose(found.distances, distances, 1e-7 if kind == "antipodes" else 1e-13, 1e-11)  # fmt: skip


def test_places_equally_far_either_way_tie():
    found = nearest([[51, 179], [51, -177], [53, -179], [49, -179]], [[51, -179]], 4, metric="haversine")  # fmt: skip
    assert found.rows.tolist() == [[0, 1, 2, 3]]
    assert found.distances[0, ::2].tolist() == found.distances[0, 1::2].tolist()


def series(rng, count, columns, is_ragged):
    rows = rng.integers(-2, 3, (count, columns)).cumsum(axis=1) * rng.choice([1, 0.1], (count, 1))
    rows[::11] = 0
    lengths = rng.integers(1 if is_ragged else columns, columns + 1, (count, 1))
    return np.where(np.arange(columns) < lengths, rows, np.nan)


@pytest.mark.parametrize("is_ragged", [False, True])
@pytest.mark.parametrize(("columns", "window"), [(1, 0.1), (11, 0), (25, 0.28), (19, 0.1), (9, 1)])
def test_warping_gives_the_bits_of_a_double_loop(treeless, columns, window, is_ragged):
    rows = series(np.random.default_rng(columns), 86, columns, is_ragged)
    train, queries = rows[:80], rows[77:]
    expected = np.array([[oracle.time_warping(a, b, window) for a in train] for b in queries])
    for k in (1, 80):
        found = nearest(train, queries, k, metric="dtw", window=window, search=treeless)
        assert_same(found, smallest(expected, k))


@pytest.mark.parametrize("is_ragged", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_bounds_and_abandoning_lose_no_series(is_ragged, dtype):
    rows = series(np.random.default_rng(0), 2330, 30, is_ragged).astype(dtype)
    train, queries, space = rows[:2300], rows[2300:], Space(parse_metric("dtw"), window=0.15)
    distances, order = by_definition(space, train, queries, 120)
    for k in (1, 9, 120):
        found = Index(space, train, SearchOptions("pruned", 2, 7), None).nearest(queries, k)
        assert_same(found, (distances[:, :k], order[:, :k]))


def test_warping_needs_no_whole_table(treeless):
    rows = np.random.default_rng(0).normal(size=(2, 1000))
    peak = peak_bytes(lambda: nearest(rows, rows[:1], 1, metric="dtw", window=1, search=treeless))
    assert peak < 1000 * 1000


@pytest.mark.parametrize(
    ("train", "options", "message"),
    [
        ([[0, 0], [90.5, 0]], {"metric": "haversine"}, "90.5 at row 1, column 0 .* latitude"),
        ([[0, np.nan]], {"metric": "haversine"}, "NaN at row 0, column 1"),
        ([[0, 0, 0]], {"metric": "haversine"}, "two features.* 3 features"),
        ([[1, 2, 3], [1, np.nan, 3]], {"metric": "dtw"}, "NaN at row 1, column 1"),
        ([[1, 2], [np.nan, np.nan]], {"metric": "dtw"}, "NaN at row 1, column 0"),
        ([[1, np.inf]], {"metric": "dtw"}, "inf at row 0, column 1"),
        ([[1, 1e300, np.nan]], {"metric": "dtw"}, "would not fit a float"),
        (np.zeros((1, 10_001)), {"metric": "dtw"}, "1 to 10,000 .* 10,001 features"),
        ([[1]], {"metric": "dtw", "window": 2}, "from 0 to 1"),
        ([[1]], {"window": 0.1}, "only to the metric dtw"),
    ],
)
def test_what_a_metric_cannot_take(train, options, message):
    with pytest.raises(ValueError, match=message):
        nearest(train, train, 1, **options)


@pytest.mark.parametrize(
    "metric", ["hamming", "jaccard", "braycurtis", "correlation", "haversine", "mahalanobis"]
)
def test_estimators_agree_with_scikit_learns(metric):
    rng, params = np.random.default_rng(0), None
    rows = rng.random((230, 2 if metric == "haversine" else 12))
    rows, labels = rows < 0.3 if metric in ("hamming", "jaccard") else rows, rng.integers(0, 3, 200)
    if metric == "mahalanobis":
        rows = rows @ rng.normal(size=(12, 12))
        params = {"VI": np.linalg.inv(np.cov(rows.T))}
    ours, theirs = (
        kind(metric=metric, metric_params=params, algorithm="brute").fit(rows[:200], labels)
        for kind in (KNNClassifier, KNeighborsClassifier)
    )
    found = pickle.loads(pickle.dumps(ours)).kneighbors(rows[200:])[0]
    np.testing.assert_allclose(found, theirs.kneighbors(rows[200:])[0], rtol=1e-9)
    if params:
        ours.set_params(metric_params={"V": np.cov(rows.T)}).fit(rows[:200], labels)
        np.testing.assert_allclose(ours.kneighbors(rows[200:])[0], found, rtol=1e-9)


@pytest.mark.parametrize("params", [None, {"V": np.ones((2, 2))}, {"VI": -np.eye(2)}, {"V": [1]}])
def test_mahalanobis_needs_a_covariance(params):
    with pytest.raises(ValueError, match="2 x 2 covariance"):
        KNNClassifier(1, metric="mahalanobis", metric_params=params).fit(np.eye(2), [0, 1])


def test_an_estimator_takes_a_window():
    rows = series(np.random.default_rng(0), 20, 15, is_ragged=True)
    model = KNNClassifier(3, metric="dtw", metric_params={"window": 0.4}).fit(rows, [0, 1] * 10)
    assert_same(model.kneighbors(rows), nearest(rows, rows, 3, metric="dtw", window=0.4))
