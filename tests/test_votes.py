"""Search and vote together, on data full of ties, against exact fractions."""

import tracemalloc
from fractions import Fraction
from itertools import cycle, product

import numpy as np
import oracle
import pytest

import knncli
from knncli import KNNClassifier, KNNRegressor
from knncli.search import index as shards

KS = [1, 2, 3, 6, 11]
WEIGHTS = ["uniform", "distance", "triangular", "softmax"]
TEMPERATURE = 3.0


def tied_case(values, leave_one_out):
    """Training rows, 15 queries, and all the L1 distances between them."""
    rng = np.random.default_rng(values)
    train = rng.integers(0, values, (120, 2))
    queries = train[:15] if leave_one_out else rng.integers(-1, values + 1, (15, 2))
    distances = np.abs(queries[:, None] - train).sum(axis=2).astype(object)
    if leave_one_out:
        np.fill_diagonal(distances, np.inf)
    return train, queries, distances.tolist()


@pytest.fixture
def in_small_pieces(monkeypatch):
    monkeypatch.setattr(shards, "SHARD_ROWS", 50)
    monkeypatch.setattr("knncli.model.neighbourhood.MOST_TIE_TOTALS", 100)
    monkeypatch.setattr("knncli.model.neighbourhood.CHUNK_NEIGHBOURS", 100)


def as_options(weights, distance_tie):
    options = {"metric": "l1", "scale": "none", "task": "classify", "quiet": True, "threads": 2}
    options |= {"weights": weights, "distance_tie": distance_tie}
    return options | ({"temperature": TEMPERATURE} if "softmax" in weights else {})


@pytest.mark.parametrize("distance_tie", ["share", "first"])
@pytest.mark.parametrize(("values", "classes"), [(1, 60), (2, 3), (2, 90), (4, 40), (30, 4)])
@pytest.mark.parametrize("leave_one_out", [False, True])
def test_votes_equal_exact_fractions(distance_tie, values, classes, leave_one_out, in_small_pieces):
    train, queries, all_distances = tied_case(values, leave_one_out)
    labels = np.random.default_rng(0).integers(0, classes, 120)
    split = {"folds": "loo"} if leave_one_out else {"test": (queries, labels[-15:])}
    rules = [("nearest", False), ("lowest", False), ("highest", False), ("nearest", True)]
    settings = product(WEIGHTS, ["none", "balanced"], rules)
    for k, (weights, class_weights, (vote_tie, proba)) in zip(cycle(KS), settings):
        options = as_options(weights, distance_tie) | split | {"class_weights": class_weights}
        result = knncli.evaluate((train, labels), k=k, vote_tie=vote_tie, proba=proba, **options)
        found, tied = result.predictions.set_index("row"), 0
        for query, distances in enumerate(all_distances):
            cast = oracle.votes_of_rows(distances, k, weights, distance_tie, TEMPERATURE)
            cast = oracle.balanced(cast, labels.tolist()) if class_weights == "balanced" else cast
            exact = oracle.class_probabilities(cast, labels)
            winner = oracle.winner(exact, cast, labels, distances, vote_tie)
            assert found.prediction[query] == winner
            tied += len(oracle.leaders(exact)) > 1
            if proba:
                expected = [float(exact[label]) for label in np.unique(labels)]
                assert list(found.filter(like="proba_").loc[query]) == pytest.approx(
                    expected, abs=1e-12
                )
        assert leave_one_out or result.document()["tied_votes"] == tied


@pytest.mark.parametrize("distance_tie", ["share", "first"])
@pytest.mark.parametrize("values", [1, 2, 4, 30])
def test_one_search_serves_every_k_and_weighting(distance_tie, values, in_small_pieces):
    train, queries, all_distances = tied_case(values, leave_one_out=False)
    labels, options = np.arange(120) % 7, as_options(WEIGHTS, distance_tie)
    swept = knncli.sweep(
        (train, labels), test=(queries, labels[-15:]), k=KS, score="brier", **options
    )
    assert len(swept.table) == len(KS) * len(WEIGHTS)
    for row in swept.table.itertuples():
        errors = []
        for distances, truth in zip(all_distances, labels[-15:], strict=True):
            cast = oracle.votes_of_rows(distances, row.k, row.weights, distance_tie, TEMPERATURE)
            exact = oracle.class_probabilities(cast, labels)
            errors += [float(exact[label] - int(label == truth)) for label in range(7)]
        assert row.brier == pytest.approx(np.square(errors).sum() / 15, rel=1e-12)


@pytest.mark.parametrize("distance_tie", ["share", "first"])
@pytest.mark.parametrize("values", [2, 4, 30])
@pytest.mark.parametrize("leave_one_out", [False, True])
def test_means_equal_exact_fractions(method, distance_tie, values, leave_one_out, in_small_pieces):
    train, queries, all_distances = tied_case(values, leave_one_out)
    rng = np.random.default_rng(0)
    targets = rng.normal(size=120) * 10.0 ** rng.integers(-3, 3, 120)
    model = KNNRegressor(metric="l1", distance_tie=distance_tie, search=method).fit(train, targets)
    for weights, k in product(WEIGHTS, KS):
        model.set_params(n_neighbors=k, weights=weights)
        found = model.predict(None if leave_one_out else queries)
        for mean, distances in zip(found[:15], all_distances, strict=True):
            cast = oracle.votes_of_rows(distances, k, weights, distance_tie)
            total = sum(vote * Fraction(targets[row]) for row, vote in cast.items())
            assert mean == pytest.approx(float(total / sum(cast.values())), rel=1e-12)


@pytest.mark.parametrize("weights", WEIGHTS)
def test_row_order_changes_no_bit_of_a_regression(method, weights):
    rng = np.random.default_rng(0)
    train, targets = rng.integers(0, 3, (3000, 3)), rng.lognormal(0, 5, 3000)
    queries, order = rng.integers(0, 7, (50, 3)) / 2, rng.permutation(3000)
    for k in (1, 11):
        model = KNNRegressor(k, weights=weights, metric="l1", search=method)
        expected = model.fit(train, targets).predict(queries)
        assert (model.fit(train[order], targets[order]).predict(queries) == expected).all()


def test_more_tied_pairs_than_fit_one_buffer(method):
    steps = np.arange(30_000)
    train, labels = np.column_stack([steps, steps[::-1]]), steps % 3 // 2  # all as far from (-n, 0)
    model = KNNClassifier(11, metric="l1", search=method).fit(train, labels)
    found = model.predict_proba(np.outer(range(40), [-1, 0]))
    np.testing.assert_allclose(found, [[2 / 3, 1 / 3]] * 40, rtol=1e-12)


def test_every_copy_of_a_repeated_row_votes(method):
    rng = np.random.default_rng(0)
    train, labels = rng.integers(0, 5, (4000, 1)), rng.integers(0, 4, 4000)
    labels[train[:, 0] == 2] = 3
    queries = np.arange(9)[:, None] / 2
    found = KNNClassifier(11, metric="l1", search=method).fit(train, labels).predict_proba(queries)
    counts = np.array([np.bincount(labels[abs(train[:, 0] - q) <= 0.5]) for q in queries])
    np.testing.assert_allclose(found, counts / counts.sum(axis=1, keepdims=True), rtol=1e-12)


def test_a_vote_takes_memory_for_its_neighbours_not_for_every_class():
    labels, train = np.random.default_rng(0).integers(0, 8700, 20_000), np.zeros((20_000, 1))
    model = KNNClassifier(metric="l1").fit(train, labels)
    assert set(model.predict(train[:500]).tolist()) == {np.bincount(labels).argmax()}
    tracemalloc.start()
    model.predict(train[:500])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 500 * len(model.classes_) * 8 / 4
