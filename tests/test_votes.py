"""Search and vote together, on data full of ties, against exact fractions."""

from fractions import Fraction
from itertools import product

import numpy as np
import oracle
import pytest

from knncli.model import votes
from knncli.model.rules import CHOICES, Rule
from knncli.search import neighbourhood, shards
from knncli.search.definition import Space
from knncli.search.metrics import parse_metric
from knncli.search.neighbourhood import neighbourhoods
from knncli.search.searcher import SearchOptions

KS = [1, 2, 3, 6, 11]


def search(train, queries, ballots, distance_tie, method, own_rows=None):
    searcher = shards.Shards(
        Space(parse_metric("l1")), train, SearchOptions(method, threads=2), None
    )
    share = distance_tie == "share"
    return list(neighbourhoods(searcher, queries, max(KS), ballots, share=share, own_rows=own_rows))


@pytest.mark.parametrize("distance_tie", CHOICES["distance_tie"])
@pytest.mark.parametrize(("values", "classes"), [(2, 3), (4, 40), (30, 4)])
@pytest.mark.parametrize("leave_one_out", [False, True])
def test_votes_equal_exact_fractions(
    method, distance_tie, values, classes, leave_one_out, monkeypatch
):
    monkeypatch.setattr(shards, "SHARD_ROWS", 50)
    monkeypatch.setattr(neighbourhood, "MOST_TOTALS", 400)
    rng = np.random.default_rng(values)
    train, labels = rng.integers(0, values, (120, 2)), rng.integers(0, classes, 120)
    targets = rng.normal(size=120) * 10.0 ** rng.integers(-3, 3, 120)
    queries = train[:15] if leave_one_out else rng.integers(-1, values + 1, (15, 2))
    own_rows = np.arange(15)[:, None] if leave_one_out else None
    all_distances = np.abs(queries[:, None] - train).sum(axis=2)
    if leave_one_out:
        np.fill_diagonal(all_distances, 10**6)
    by_class, by_value = votes.ballots_for(labels, classes), votes.ballots_for(targets, None)
    class_hoods, value_hoods = (
        search(train, queries, ballots, distance_tie, method, own_rows)
        for ballots in (by_class, by_value)
    )
    for weights, vote_tie in product(CHOICES["weights"], CHOICES["vote_tie"]):
        rule = Rule(weights, vote_tie, distance_tie)
        winners, tied = np.concatenate(
            [votes.classify(h, by_class, KS, rule) for h in class_hoods], axis=2
        )
        means = np.hstack([votes.regress(hood, by_value, KS, rule) for hood in value_hoods])
        shares = np.vstack(
            [votes.vote_shares(hood, by_class, KS[-1], rule) for hood in class_hoods]
        )
        for (at, k), (query, distances) in product(
            enumerate(KS), enumerate(all_distances.tolist())
        ):
            cast = oracle.votes_of_rows(distances, k, weights, distance_tie)
            exact = oracle.class_shares(cast, labels)
            assert winners[at, query] == oracle.winner(cast, labels, distances, vote_tie)
            assert tied[at, query] == (list(exact.values()).count(max(exact.values())) > 1)
            mean = sum(vote * Fraction(targets[row]) for row, vote in cast.items()) / sum(
                cast.values()
            )
            assert means[at, query] == pytest.approx(float(mean), rel=1e-12)
            if k == KS[-1]:
                assert shares[query] == pytest.approx([float(exact[c]) for c in range(classes)])


def test_row_order_changes_no_bit_of_a_regression(method):
    rng = np.random.default_rng(0)
    train, targets = rng.integers(0, 3, (3000, 3)), rng.lognormal(0, 5, 3000)
    queries = rng.integers(0, 7, (50, 3)) / 2
    results = []
    for order in (np.arange(3000), rng.permutation(3000)):
        ballots = votes.ballots_for(targets[order], None)
        (hood,) = search(train[order], queries, ballots, "share", method)
        results.append(votes.regress(hood, ballots, KS, Rule("distance", "nearest", "share")))
    np.testing.assert_array_equal(*results)


def test_more_tied_pairs_than_fit_one_buffer(method):
    steps = np.arange(30_000)
    train, labels = np.column_stack([steps, steps[::-1]]), steps % 3 // 2  # all as far from (-n, 0)
    ballots = votes.ballots_for(labels, 2)
    (hood,) = search(train, np.outer(range(40), [-1, 0]), ballots, "share", method)
    assert hood.tallies.tolist() == [[20_000, 10_000]] * 40


def test_tallies_of_repeated_rows(method):
    rng = np.random.default_rng(0)
    train, labels = rng.integers(0, 5, (4000, 1)), rng.integers(0, 4, 4000)
    labels[train[:, 0] == 2] = 3
    queries = np.arange(9)[:, None] / 2
    (hood,) = search(train, queries, votes.ballots_for(labels, 4), "share", method)
    expected = [np.bincount(labels[abs(train[:, 0] - q) <= 0.5], minlength=4) for q in queries]
    np.testing.assert_array_equal(hood.tallies, expected)
