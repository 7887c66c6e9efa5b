"""Search rows in bounded memory: one shard at a time, by the fastest method, in batches on threads."""

import math
from collections.abc import Callable, Iterator
from functools import partial, wraps
from importlib import import_module
from typing import Any, TypeVar, cast

import numpy as np

from knncli.console import note_once
from knncli.errors import NoCompilerError
from knncli.resources import in_threads, slices
from knncli.search import duplicates
from knncli.search.methods import (
    BOUNDED,
    BatchResult,
    Bounded,
    Method,
    NumpyScan,
    Request,
    Workload,
    distances_to,
)
from knncli.search.searcher import (
    GroupVotes,
    Neighbours,
    Progress,
    Rows,
    SearchOptions,
    Ties,
    Votes,
    added,
    joined,
    merged,
    no_ties,
    tally,
)
from knncli.search.space import Space
from knncli.search.values import TrainingRows

SHARD_VALUES = 2**26
SHARD_ROWS = 2**21
NUMPY_BUDGET = 5e8  # nanoseconds for a whole job; a first compile takes about twice as long
EXPECTED_CALLS = 500  # of one size, where nobody knows the job's total
NEGLIGIBLE_VALUES = 2**15  # training values that one query scans in a moment
COMPILED = {"scan": "compiled:Scan", "kdtree": "kdtree:KdTree", "pruned": "pruned:Pruned"}

Search = TypeVar("Search", bound=Callable)


def _or_in_numpy(search: Search) -> Search:
    """Start a search again without kernels if one cannot be compiled.

    To ask first would be to import numba, which a run that finds its kernels cached does without.
    """

    @wraps(search)
    def attempt(index: "Index", *arguments: Any, **keywords: Any) -> Any:
        try:
            return search(index, *arguments, **keywords)
        except NoCompilerError as error:
            note_once(f"{error} Searching in NumPy, which is slower and gives the same results.")
            index._can_compile, index._built, index._latest = False, {}, None
            return search(index, *arguments, **keywords)

    return cast(Search, attempt)


class Index:
    """A `Searcher` of rows that are all in memory. It keeps whatever a method has built."""

    def __init__(
        self,
        space: Space,
        rows: np.ndarray,
        options: SearchOptions,
        total_queries: int | None,
        first_row: int = 0,
    ) -> None:
        """`first_row` is where the (rows, columns) start among all the rows, for messages."""
        self.training = TrainingRows(space, rows, options.threads, first_row)
        self.options, self.total_queries = options, total_queries
        self._built: dict[type[Method], Method] = {}
        self._latest: Method | None = None
        self._can_compile = True

    @property
    def method(self) -> str:
        return self._latest.name if self._latest else "scan"

    def __getstate__(self) -> dict:
        """What was built suits only this processor, so a Dask worker that gets this builds again."""
        return vars(self) | {"_built": {}, "_latest": None}

    @_or_in_numpy
    def keep_ready(self, k: int) -> None:
        """Build for a long life of searches, unless a scan of these rows costs next to nothing."""
        rows = self.training.values
        if rows.size > NEGLIGIBLE_VALUES:
            self._method_for(max(1000, len(rows) // 4), k)
        self.training.check()

    @_or_in_numpy
    def nearest(
        self,
        queries: np.ndarray,
        k: int,
        progress: Progress | None = None,
        reach: np.ndarray | None = None,
    ) -> Neighbours:
        """Rows past a query's entry in the (queries,) `reach` may be left out of its list."""
        queries, groups, asked = self.training.comparable(queries), None, len(queries)
        if reach is None and duplicates.has_many_duplicates(queries):
            firsts, groups = duplicates.distinct(queries, self.options.threads)
            if progress:
                progress(len(queries) - len(firsts))
            queries = queries[firsts]
        count = len(queries)
        request = Request(queries, k, np.full(count, np.inf) if reach is None else reach)
        found = Neighbours(np.empty((count, k)), np.empty((count, k), np.int64))
        method = self._method_for(count, k, distinct_share=count / max(1, asked))
        for members, result in self._results(method, request):
            found.distances[members], found.rows[members] = result.neighbours
            if progress:
                progress(len(members))
        if groups is None:
            return found
        return Neighbours(found.distances.take(groups, axis=0), found.rows.take(groups, axis=0))

    @_or_in_numpy
    def ties(self, queries: np.ndarray, radii: np.ndarray, votes: Votes, beyond: int) -> Ties:
        queries, radii = self.training.comparable(queries), np.asarray(radii, float)
        k = min(beyond, len(self.training.values))
        reach = np.full(len(queries), np.inf) if k else radii
        method = self._latest or self._method_for(len(queries), max(k, 1))
        count_votes: Callable = partial(tally, votes=votes)
        if method.duplicates:
            count_votes = GroupVotes(votes, method.duplicates.first_of).tally
        farther, parts = no_ties(len(queries), beyond).beyond, []
        for members, result in self._results(method, Request(queries, max(k, 1), reach, radii)):
            parts.append(count_votes(members[result.tied_queries], result.tied_rows))
            if k:
                farther.distances[members, :k], farther.rows[members, :k] = result.neighbours
        return Ties(*added(parts), farther)

    def measure(self, queries: np.ndarray, rows: np.ndarray) -> np.ndarray:
        training = self.training
        return distances_to(training.space, training.values, rows, training.comparable(queries))

    def _results(
        self, method: Method, request: Request
    ) -> Iterator[tuple[np.ndarray, BatchResult]]:
        """Yield the (batch,) numbers of some queries with their result, until all have one."""
        if not len(request.queries):
            return
        request, order = method.prepare(request)
        size, search = method.batch_size(request), partial(method.search, request)
        batches = [
            order[part] for part in slices(len(order), min(size, self.options.batch_size or size))
        ]
        if len(batches) > 1:
            method.warm_up(request)
        while batches:
            too_large = []
            for at, result in enumerate(in_threads(search, batches, method.threads)):
                members = batches[at]
                if result.overflow:
                    too_large += np.array_split(members, min(len(members), result.overflow))
                else:
                    yield members, result
            batches = too_large

    def _method_for(self, queries: int, k: int, distinct_share: float = 1.0) -> Method:
        workload = Workload(max(1, queries), k, self.options.threads)
        if self.total_queries is None:
            searches = float(EXPECTED_CALLS)
        else:
            searches = max(1.0, self.total_queries * distinct_share / workload.queries)
        self._latest = self._build(self._choose(workload, searches), workload)
        return self._latest

    def _choose(self, workload: Workload, searches: float) -> type[Method]:
        """Choose the method for a job of so many searches of this size."""
        space, rows = self.training.space, self.training.values
        bound, search, budget = space.metric.bound, self.options.search, NUMPY_BUDGET / searches
        if not self._can_compile:
            search, budget = "scan" if search == "scan" else "auto", math.inf
        for kind in self._built:
            if kind.is_costly_to_build:
                return kind
        if search == "kdtree" or (
            search == "pruned" and (bound or search in space.formula.methods)
        ):
            return _compiled(search, space)
        scan_cost = NumpyScan.cost(space, rows, workload)
        if search == "auto" and bound and (bounded := BOUNDED.get(bound.p)):
            cost = partial(bounded.cost, rows, workload)
            if cost(rows.shape[1], measured=workload.k) < min(scan_cost, budget):
                built = self._build(bounded, workload)
                assert isinstance(built, Bounded)
                # Only a trial shows whether its few bits can tell these rows apart.
                measured = built.measured_per_query(workload.k)
                if cost(built.width, measured) < min(scan_cost, 1.5 * budget):
                    return bounded
        if scan_cost < budget:
            return NumpyScan
        from knncli.search.compiled import fastest_kernel

        name = fastest_kernel(space, rows, workload) if search == "auto" else "scan"
        return _compiled(name, space)

    def _build(self, kind: type[Method], workload: Workload) -> Method:
        if kind not in self._built:
            self._built[kind] = kind(self.training, workload)
        return self._built[kind]


def _compiled(name: str, space: Space) -> type[Method]:
    """Import a method that runs kernels, which a job that stays in NumPy need not wait for."""
    module, kind = (COMPILED | space.formula.methods)[name].split(":")
    return getattr(import_module(f"knncli.search.{module}"), kind)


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

    def ties(self, queries: np.ndarray, radii: np.ndarray, votes: Votes, beyond: int) -> Ties:
        result = no_ties(len(queries), beyond)
        for span in self.spans:
            found = self._index(span).ties(queries, radii, votes.of(span), beyond)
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
