"""`Searcher.ties`, against a count over the whole matrix of distances."""

from collections import Counter

import numpy as np
import pytest

from knncli.search import index
from knncli.search import searcher as searching
from knncli.search.api import open_searcher
from knncli.search.metrics import METRICS
from knncli.search.searcher import NO_ROW, SearchOptions, Votes
from knncli.search.space import Space


def class_votes(labels, classes):
    return Votes(labels[:, None], np.ones((len(labels), 1)), classes)


def assert_ties(searcher, queries, distances, votes, beyond):
    """`distances` is the whole (queries, rows) matrix. Radii run from the nearest to the farthest."""
    ranks = np.linspace(0, 1, len(queries)) ** 4 * (distances.shape[1] - 1)
    radii = np.sort(distances, axis=1)[range(len(queries)), ranks.astype(int)]
    found = searcher.ties(queries, radii, votes, beyond)
    sums = Counter()
    for query, row in zip(*np.nonzero(distances == radii[:, None]), strict=True):
        for place, amount in zip(votes.bins[row], votes.values[row], strict=True):
            sums[query * votes.width + place] += amount
    assert list(zip(found.cells, found.values, strict=True)) == sorted(sums.items())
    for query, radius in enumerate(radii):
        farther = sorted((d, row) for row, d in enumerate(distances[query].tolist()) if d > radius)
        listed = zip(found.beyond.distances[query], found.beyond.rows[query], strict=True)
        assert list(listed) == (farther + [(np.inf, NO_ROW)] * beyond)[:beyond]


@pytest.mark.parametrize("beyond", [0, 3])
@pytest.mark.parametrize(("count", "values"), [(2, 2), (2400, 2), (2400, 40)])
def test_ties_in_shards_with_and_without_duplicates(method, count, values, beyond, monkeypatch):
    monkeypatch.setattr(index, "SHARD_ROWS", 1200)
    monkeypatch.setattr(searching, "MOST_VOTES", 500)
    rng = np.random.default_rng(values)
    train, queries = (rng.integers(0, values, (rows, 5)) * 1.0 for rows in (count, 12))
    distances = np.abs(queries[:, None] - train).sum(axis=2)
    options = SearchOptions(method, threads=2, batch_size=5)
    searcher = open_searcher(Space(METRICS["l1"]), train, options, total_queries=12)
    amounts = np.column_stack([np.ones(count), rng.integers(-2, 3, count) / 4])
    for votes in (
        class_votes(rng.integers(0, 3, count), 3),
        class_votes(rng.integers(0, 10**12, count), 10**12),
        Votes(np.tile([0, 1], (count, 1)), amounts, 2),
    ):
        assert_ties(searcher, queries, distances, votes, beyond)


@pytest.mark.parametrize("beyond", [0, 3])
def test_ties_among_warped_images(beyond):
    rng = np.random.default_rng(0)
    pictures = rng.integers(0, 256, (9, 25), np.uint8)[rng.integers(0, 9, 50)]
    train, queries = pictures[:40], pictures[40:]
    space = Space(METRICS["idm"], image_shape=(5, 5))
    searcher = open_searcher(space, train, SearchOptions(batch_size=4), total_queries=10)
    distances = searcher.measure(queries, np.tile(np.arange(40), (10, 1)))
    assert_ties(searcher, queries, distances, class_votes(rng.integers(0, 4, 40), 4), beyond)
