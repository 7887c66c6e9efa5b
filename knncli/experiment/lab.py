"""The path from a fold's rows to its predictions: prepare, search once, vote for every k."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from knncli.data.dataset import Dataset
from knncli.experiment.folds import Fold
from knncli.experiment.prepared import PreparedRows, deskewed_data
from knncli.experiment.settings import Machinery, Settings
from knncli.model import votes
from knncli.model.rules import Rule
from knncli.neighbours import Ballots, Neighbourhood
from knncli.search.definition import Space
from knncli.search.metrics import Metric
from knncli.search.neighbourhood import neighbourhoods
from knncli.search.open import open_searcher
from knncli.search.searcher import Rows, Searcher, SearchOptions
from knncli.search.threads import usable_cores


class Found(NamedTuple):
    """A run of queries' neighbourhoods, and the ballots of the rows that they name."""

    hood: Neighbourhood
    ballots: Ballots
    fold: Fold
    originals: int  # how many training rows there are before their shifted copies

    def training_positions(self, k: int) -> np.ndarray:
        """(queries, k): where the neighbours, or the rows they are copies of, are in the data."""
        rows = self.hood.rows[:, :k] % self.originals
        return rows if self.fold.train is None else self.fold.train[rows]


class Lab:
    """One data set and the means to search it. Use it in a `with` block."""

    def __init__(
        self, data: Dataset, settings: Settings, machinery: Machinery, queries: int
    ) -> None:
        """`queries` is how many will be searched in all, for the progress bar."""
        self.data, self.settings, self.machinery = data, settings, machinery
        threads = machinery.threads or usable_cores()
        self.effort = SearchOptions(machinery.search, threads, machinery.batch_size)
        self._queries, self._client = queries, None
        self._methods: dict[str, None] = {}

    def __enter__(self) -> "Lab":
        self._started = time.perf_counter()
        with ExitStack() as stack:
            if self.machinery.scheduler:
                from knncli.search.cluster import connect

                cluster = connect(self.machinery.scheduler, self.effort.threads)
                self._client = stack.enter_context(cluster)
            self._advance = stack.enter_context(self.machinery.progress(self._queries))
            if self.settings.deskew:
                self.data = deskewed_data(self.data, self.effort.threads)
            self._open = stack.pop_all()
        return self

    def __exit__(self, failure: object, *_: Any) -> None:
        self._open.close()
        if failure is None:
            seconds = time.perf_counter() - self._started
            self.machinery.note(f"Search: {', '.join(self._methods)}; {seconds:.2f} s.")

    def search(
        self, fold: Fold, features: np.ndarray, k: int, metric: Metric, scale: str
    ) -> Iterator[Found]:
        """The neighbourhoods, in order, of the fold's test rows, which are rows of `features`."""
        data = self.data
        rows = PreparedRows(data, fold.train, metric, scale, self.settings.shift)
        targets = data.train.targets if fold.train is None else data.train.targets[fold.train]
        copies = len(rows.moves)
        ballots = votes.ballots_for(
            np.tile(targets, copies), len(data.classes) if data.classes else None
        )
        searcher = self._searcher(rows.space, rows)
        for hood in neighbourhoods(
            searcher,
            rows.like_training(features if fold.test is None else features[fold.test]),
            k,
            ballots,
            share=self.settings.distance_tie == "share",
            own_rows=np.arange(rows.shape[0]).reshape(copies, -1).T if fold.leave_one_out else None,
            progress=self._advance,
        ):
            yield Found(hood, ballots, fold, rows.count)
        self._methods[searcher.method] = None

    def rule(self, weights: str) -> Rule:
        return Rule(weights, self.settings.vote_tie, self.settings.distance_tie)

    def vote(self, found: Found, ks: Sequence[int], weights: str) -> tuple[np.ndarray, np.ndarray]:
        """(len(ks), queries): the predictions, and whether the vote was tied."""
        if self.data.classes:
            return votes.classify(found.hood, found.ballots, ks, self.rule(weights))
        means = votes.regress(found.hood, found.ballots, ks, self.rule(weights))
        return means, np.zeros(means.shape, bool)

    def _searcher(self, space: Space, rows: Rows) -> Searcher:
        space = replace(space, image_shape=self.data.image_shape)
        options = self.effort._replace(cluster=self._client)
        return open_searcher(space, rows, options, total_queries=self._queries)
