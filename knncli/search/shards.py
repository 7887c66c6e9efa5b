"""Search any number of rows in bounded memory, by indexing one shard at a time."""

import math

import numpy as np

from knncli.neighbours import Ballots, Neighbours, merged
from knncli.search.definition import Space
from knncli.search.index import Index
from knncli.search.searcher import Progress, Rows, SearchOptions, Ties
from knncli.search.threads import slices
from knncli.search.ties import joined, no_ties

SHARD_VALUES = 2**26
SHARD_ROWS = 2**21


class Shards:
    def __init__(self, space: Space, rows: Rows, effort: SearchOptions, first_row: int = 0) -> None:
        self.space, self.rows, self.effort, self.first_row = space, rows, effort, first_row
        self.spans = even_spans(rows.shape[0], shard_count(rows))
        self.method = "scan"
        self._open: tuple[slice, Index] | None = None

    def nearest(self, queries: np.ndarray, k: int, progress: Progress | None = None) -> Neighbours:
        def report(done: float) -> None:
            if progress:
                progress(done / len(self.spans))

        best = Neighbours(np.empty((len(queries), 0)), np.empty((len(queries), 0), np.int64))
        for span in self.spans:
            # What earlier shards found rules out most of a later one.
            reach = best.distances[:, -1] if best.rows.shape[1] == k else None
            found = self._index(span).nearest(
                queries, min(k, span.stop - span.start), report, reach
            )
            self.method = self._index(span).method
            best = merged(best, found, span.start, k) if span.start else found
        return best

    def tally(self, queries: np.ndarray, radii: np.ndarray, ballots: Ballots) -> np.ndarray:
        parts = (self._index(span).tally(queries, radii, ballots.of(span)) for span in self.spans)
        return sum(parts, np.zeros((len(queries), ballots.width)))

    def ties(self, queries: np.ndarray, radii: np.ndarray, ballots: Ballots, beyond: int) -> Ties:
        result = no_ties(len(queries), beyond)
        for span in self.spans:
            found = self._index(span).ties(queries, radii, ballots.of(span), beyond)
            result = joined(result, found, span.start)
        return result

    def measure(self, queries: np.ndarray, rows: np.ndarray) -> np.ndarray:
        chosen = Index(self.space, self.rows[rows.ravel()], self.effort)
        return chosen.measure(queries, np.arange(rows.size).reshape(rows.shape))

    def _index(self, span: slice) -> Index:
        if self._open is None or self._open[0] != span:
            self._open = None  # freed before the next is built
            first_row = self.first_row + span.start
            self._open = span, Index(self.space, self.rows[span], self.effort, first_row)
        return self._open[1]


def shard_count(rows: Rows) -> int:
    return math.ceil(max(math.prod(rows.shape) / SHARD_VALUES, rows.shape[0] / SHARD_ROWS))


def even_spans(length: int, count: int) -> list[slice]:
    return slices(length, math.ceil(length / count))
