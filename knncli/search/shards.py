"""Search any number of rows in bounded memory, by indexing one shard at a time."""

import math

import numpy as np

from knncli.resources import slices
from knncli.search.index import Index
from knncli.search.metrics import Space
from knncli.search.searcher import Neighbours, Progress, Rows, SearchOptions, Ties, Votes, merged
from knncli.search.ties import joined, no_ties

SHARD_VALUES = 2**26
SHARD_ROWS = 2**21


class Shards:
    """A `Searcher` that asks for one span of the rows at a time, and keeps the latest's index."""

    def __init__(
        self,
        space: Space,
        rows: Rows,
        options: SearchOptions,
        total_queries: int | None,
        first_row: int = 0,
    ) -> None:
        """`first_row` is where the (rows, columns) start among all the rows, for messages."""
        self.space, self.rows, self.options, self.first_row = space, rows, options, first_row
        count = max(math.prod(rows.shape) / SHARD_VALUES, rows.shape[0] / SHARD_ROWS)
        self.spans = even_spans(rows.shape[0], math.ceil(count))
        self.total_queries = total_queries and total_queries * len(self.spans)
        self.method = "scan"
        self._latest: tuple[slice, Index] | None = None

    def nearest(self, queries: np.ndarray, k: int, progress: Progress | None = None) -> Neighbours:
        def report(done: float) -> None:
            if progress:
                progress(done / len(self.spans))

        best = no_ties(len(queries), 0).beyond
        for span in self.spans:
            # What earlier shards found rules out most of a later one.
            reach = best.distances[:, -1] if best.rows.shape[1] == k else None
            length = min(k, span.stop - span.start)
            found = self._index(span).nearest(queries, length, report, reach)
            self.method = self._index(span).method
            best = merged(best, found, span.start, k) if span.start else found
        return best

    def ties(self, queries: np.ndarray, radii: np.ndarray, ballots: Votes, beyond: int) -> Ties:
        result = no_ties(len(queries), beyond)
        for span in self.spans:
            found = self._index(span).ties(queries, radii, ballots.of(span), beyond)
            result = joined(result, found, span.start) if span.start else found
        return result

    def measure(self, queries: np.ndarray, rows: np.ndarray) -> np.ndarray:
        chosen = Index(self.space, self.rows[rows.ravel()], self.options, self.total_queries)
        return chosen.measure(queries, np.arange(rows.size).reshape(rows.shape))

    def _index(self, span: slice) -> Index:
        if self._latest is None or self._latest[0] != span:
            self._latest = None  # freed before the next is built
            first_row = self.first_row + span.start
            index = Index(self.space, self.rows[span], self.options, self.total_queries, first_row)
            self._latest = span, index
        return self._latest[1]


def even_spans(length: int, count: int) -> list[slice]:
    """Cut `range(length)` into at most `count` spans of about one size."""
    return slices(length, math.ceil(length / count))
