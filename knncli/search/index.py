"""Search one block of training rows: choose a method, and run its batches on threads."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module

import numpy as np

from knncli.resources import in_threads, slices
from knncli.search import definition, duplicates, plan, ties
from knncli.search.methods.bounded import Bounded
from knncli.search.methods.method import Answer, Method, Question, Workload
from knncli.search.metrics import Space
from knncli.search.searcher import Neighbours, Progress, SearchOptions, Ties, Votes
from knncli.search.values import TrainingRows

METHODS = {
    "direct": "Direct",
    "product": "Product",
    "differences": "Differences",
    "scan": "Scan",
    "kdtree": "KdTree",
    "pruned": "Pruned",
}
"""Each module of `methods/` with its class. Only the one that a job needs is imported."""

EXPECTED_CALLS = 500  # of one size, where nobody knows the job's total
NEGLIGIBLE_VALUES = 2**15  # training values that one query scans in a moment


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
        self._built: dict[str, Method] = {}
        self._latest: Method | None = None

    @property
    def method(self) -> str:
        return self._latest.name if self._latest else "scan"

    def __getstate__(self) -> dict:
        """What was built suits only this processor, so it is built again after a pickle."""
        return vars(self) | {"_built": {}, "_latest": None}

    def keep_ready(self, k: int) -> None:
        """Build for a long life of searches, unless a scan of these rows costs next to nothing."""
        rows = self.training.values
        if rows.size > NEGLIGIBLE_VALUES:
            self._method_for(max(1000, len(rows) // 4), k)
        self.training.check()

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
        question = Question(queries, k, np.full(count, np.inf) if reach is None else reach)
        found = Neighbours(np.empty((count, k)), np.empty((count, k), np.int64))
        method = self._method_for(count, k, distinct_share=count / max(1, asked))
        for members, answer in self._answers(method, question):
            found.distances[members], found.rows[members] = answer.neighbours
            if progress:
                progress(len(members))
        if groups is None:
            return found
        return Neighbours(found.distances.take(groups, axis=0), found.rows.take(groups, axis=0))

    def ties(self, queries: np.ndarray, radii: np.ndarray, ballots: Votes, beyond: int) -> Ties:
        queries, radii = self.training.comparable(queries), np.asarray(radii, float)
        k = min(beyond, len(self.training.values))
        reach = np.full(len(queries), np.inf) if k else radii
        method = self._latest or self._method_for(len(queries), max(k, 1))
        tally: Callable = partial(ties.tally, ballots=ballots)
        if method.duplicates:
            tally = ties.GroupBallots(ballots, method.duplicates.first_of).tally
        farther, parts = ties.no_ties(len(queries), beyond).beyond, []
        for members, answer in self._answers(method, Question(queries, max(k, 1), reach, radii)):
            parts.append(tally(members[answer.tied_queries], answer.tied_rows))
            if k:
                farther.distances[members, :k], farther.rows[members, :k] = answer.neighbours
        return Ties(*ties.added(parts), farther)

    def measure(self, queries: np.ndarray, rows: np.ndarray) -> np.ndarray:
        training = self.training
        return definition.distances_to(
            training.space, training.values, rows, training.comparable(queries)
        )

    def _answers(self, method: Method, question: Question) -> Iterator[tuple[np.ndarray, Answer]]:
        """Yield the (batch,) numbers of some queries with their answer, until all have one."""
        if not len(question.queries):
            return
        question, order = method.prepare(question)
        size, search = method.batch_size(question), partial(method.search, question)
        batches = [
            order[part] for part in slices(len(order), min(size, self.options.batch_size or size))
        ]
        if len(batches) > 1:
            method.warm_up(question)
        while batches:
            too_large = []
            for at, answer in enumerate(in_threads(search, batches, method.threads)):
                members = batches[at]
                if answer.overflow:
                    too_large += np.array_split(members, min(len(members), answer.overflow))
                else:
                    yield members, answer
            batches = too_large

    def _method_for(self, queries: int, k: int, distinct_share: float = 1.0) -> Method:
        workload = Workload(max(1, queries), k, self.options.threads)
        if self.total_queries is None:
            searches = float(EXPECTED_CALLS)
        else:
            searches = max(1.0, self.total_queries * distinct_share / workload.queries)
        self._latest = self._build(self._choose(workload, searches), workload)
        return self._latest

    def _choose(self, workload: Workload, searches: float) -> str:
        """Name the method for a job of so many searches of this size."""
        space, rows, search = self.training.space, self.training.values, self.options.search
        for name in ("kdtree", "pruned"):
            if name == search or name in self._built:
                return name
        budget = plan.NUMPY_BUDGET / searches
        direct = plan.direct_cost(space, rows, workload)
        if search == "scan":
            return "direct" if direct < budget else "scan"
        if bounding := plan.BOUNDING.get(space.metric.p):
            cost = partial(plan.bounded_cost, bounding, rows, workload)
            if cost(rows.shape[1], measured=workload.k) < min(direct, budget):
                built = self._build(bounding.method, workload)
                assert isinstance(built, Bounded)
                # Only a trial shows whether its few bits can tell these rows apart.
                measured = built.measured_per_query(workload.k)
                if cost(built.width, measured) < min(direct, 1.5 * budget):
                    return bounding.method
        return "direct" if direct < budget else plan.fastest_kernel(space, rows, workload)

    def _build(self, name: str, workload: Workload) -> Method:
        if name not in self._built:
            kind = getattr(import_module(f"knncli.search.methods.{name}"), METHODS[name])
            self._built[name] = kind(self.training, workload)
        return self._built[name]
