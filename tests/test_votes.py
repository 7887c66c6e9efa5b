"""Search and vote together, on data full of ties, against exact fractions."""

from fractions import Fraction
from itertools import product

import numpy as np
import oracle
import pytest

from knncli.model import neighbourhood, votes
from knncli.model.neighbourhood import neighbourhoods
from knncli.model.predictions import Predictions
from knncli.model.weights import DISTANCE_TIES, VOTE_TIES, WEIGHTS, VoteRule
from knncli.search import index as shards
from knncli.search.api import open_searcher
from knncli.search.metrics import Space, parse_metric
from knncli.search.searcher import SearchOptions

KS = [1, 2, 3, 6, 11]
TEMPERATURE = 3.0


def search(train, queries, ballots, rule, method="auto", own_rows=None):
    space, options = Space(parse_metric("l1")), SearchOptions(method, threads=2)
    searcher = open_searcher(space, train, options, total_queries=len(queries))
    return list(neighbourhoods(searcher, queries, max(KS), ballots, rule, own_rows))


def verdicts(vote, runs, ballots, rule, weights):
    by_run = [vote(votes.VoteCounter(near, ballots, rule), WEIGHTS[weights], KS) for near in runs]
    return list(map(Predictions.joined, zip(*by_run, strict=True)))


def tied_case(values, leave_one_out):
    """Training rows, queries, their own rows, and all the distances between them."""
    rng = np.random.default_rng(values)
    train = rng.integers(0, values, (120, 2))
    queries = train[:15] if leave_one_out else rng.integers(-1, values + 1, (15, 2))
    distances = np.abs(queries[:, None] - train).sum(axis=2).astype(object)
    if leave_one_out:
        np.fill_diagonal(distances, np.inf)
    return train, queries, np.arange(15)[:, None] if leave_one_out else None, distances.tolist()


@pytest.fixture
def in_small_pieces(monkeypatch):
    monkeypatch.setattr(shards, "SHARD_ROWS", 50)
    monkeypatch.setattr(neighbourhood, "MOST_TALLIED", 100)
    monkeypatch.setattr(neighbourhood, "CHUNK_NEIGHBOURS", 100)


@pytest.mark.parametrize("distance_tie", DISTANCE_TIES)
@pytest.mark.parametrize(("values", "classes"), [(1, 60), (2, 3), (2, 90), (4, 40), (30, 4)])
@pytest.mark.parametrize("leave_one_out", [False, True])
def test_votes_equal_exact_fractions(distance_tie, values, classes, leave_one_out, in_small_pieces):
    train, queries, own_rows, all_distances = tied_case(values, leave_one_out)
    labels = np.random.default_rng(0).integers(0, classes, 120)
    ballots, counted = votes.class_votes(labels, classes), np.bincount(labels, minlength=classes)
    for weights, sizes in product(WEIGHTS, (None, np.maximum(counted, 1))):
        casts = [
            [
                oracle.votes_of_rows(each, k, weights, distance_tie, TEMPERATURE)
                for each in all_distances
            ]
            for k in KS
        ]
        if sizes is not None:
            casts = [[oracle.balanced(cast, labels.tolist()) for cast in at_k] for at_k in casts]
        exact = [[oracle.class_shares(cast, labels) for cast in at_k] for at_k in casts]
        for vote_tie, needs_proba in [*product(VOTE_TIES, [False]), ("nearest", True)]:
            rule = VoteRule(
                vote_tie, distance_tie, TEMPERATURE, sizes, None, None, needs_proba, True
            )
            runs = search(train, queries, ballots, rule, own_rows=own_rows)
            for at, found in enumerate(verdicts(votes.classify, runs, ballots, rule, weights)):
                for query, shares in enumerate(exact[at]):
                    winner = oracle.winner(
                        shares, casts[at][query], labels, all_distances[query], vote_tie
                    )
                    assert found.predicted[query] == winner
                    assert found.is_tied[query] == (len(oracle.leaders(shares)) > 1)
                if needs_proba:
                    expected = [[float(row.get(c, 0)) for c in range(classes)] for row in exact[at]]
                    np.testing.assert_allclose(
                        found.probabilities.dense(15, classes), expected, atol=1e-12
                    )


@pytest.mark.parametrize("distance_tie", DISTANCE_TIES)
@pytest.mark.parametrize("values", [2, 4, 30])
@pytest.mark.parametrize("leave_one_out", [False, True])
def test_means_equal_exact_fractions(method, distance_tie, values, leave_one_out, in_small_pieces):
    train, queries, own_rows, all_distances = tied_case(values, leave_one_out)
    rng = np.random.default_rng(0)
    targets = rng.normal(size=120) * 10.0 ** rng.integers(-3, 3, 120)
    ballots = votes.regression_votes(targets)
    rule = VoteRule("nearest", distance_tie, TEMPERATURE, tapers=True)
    runs = search(train, queries, ballots, rule, method, own_rows)
    for weights in WEIGHTS:
        for k, found in zip(KS, verdicts(votes.regress, runs, ballots, rule, weights), strict=True):
            for mean, distances in zip(found.predicted, all_distances, strict=True):
                cast = oracle.votes_of_rows(distances, k, weights, distance_tie, TEMPERATURE)
                total = sum(vote * Fraction(targets[row]) for row, vote in cast.items())
                assert mean == pytest.approx(float(total / sum(cast.values())), rel=1e-12)


@pytest.mark.parametrize("weights", WEIGHTS)
def test_row_order_changes_no_bit_of_a_regression(method, weights):
    rng = np.random.default_rng(0)
    train, targets = rng.integers(0, 3, (3000, 3)), rng.lognormal(0, 5, 3000)
    queries, rule, results = rng.integers(0, 7, (50, 3)) / 2, VoteRule(tapers=True), []
    for order in (np.arange(3000), rng.permutation(3000)):
        ballots = votes.regression_votes(targets[order])
        runs = search(train[order], queries, ballots, rule, method)
        results.append([v.predicted for v in verdicts(votes.regress, runs, ballots, rule, weights)])
    np.testing.assert_array_equal(*results)


def dense_tallies(near, classes):
    tallies = np.zeros((len(near.rows), classes))
    tallies[near.tallies.queries, near.tallies.bins] = near.tallies.amounts
    return tallies


def test_more_tied_pairs_than_fit_one_buffer(method):
    steps = np.arange(30_000)
    train, labels = np.column_stack([steps, steps[::-1]]), steps % 3 // 2  # all as far from (-n, 0)
    ballots = votes.class_votes(labels, 2)
    (near,) = search(train, np.outer(range(40), [-1, 0]), ballots, VoteRule(), method)
    assert dense_tallies(near, 2).tolist() == [[20_000, 10_000]] * 40


def test_tallies_of_repeated_rows(method):
    rng = np.random.default_rng(0)
    train, labels = rng.integers(0, 5, (4000, 1)), rng.integers(0, 4, 4000)
    labels[train[:, 0] == 2] = 3
    queries = np.arange(9)[:, None] / 2
    (near,) = search(train, queries, votes.class_votes(labels, 4), VoteRule(), method)
    expected = [np.bincount(labels[abs(train[:, 0] - q) <= 0.5], minlength=4) for q in queries]
    np.testing.assert_array_equal(dense_tallies(near, 4), expected)


def test_a_vote_holds_totals_for_its_neighbours_not_for_every_class():
    labels = np.random.default_rng(0).integers(0, 8700, 20_000)
    train, ballots = np.zeros((20_000, 1)), votes.class_votes(labels, 8700)
    (near,) = search(train, train[:500], ballots, VoteRule())
    poll = votes.VoteCounter(near, ballots, VoteRule())
    assert len(poll.queries) < 500 * 2 * max(KS)
    (found,) = votes.classify(poll, WEIGHTS["uniform"], [5])
    assert set(found.predicted.tolist()) == {np.bincount(labels).argmax()}
