"""The methods that run kernels: what they share and cost, and the scan.

`kdtree.py` and `pruned.py` have the others. Importing this module loads llvmlite, which a small job
does without.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from knncli.jit.language import aligned_empty
from knncli.jit.machine import run
from knncli.kernels.distances import Operands
from knncli.kernels.topk import ENTRY, STRIDE, Backlog, Lists, scan_rows, settle_all
from knncli.resources import in_threads, slices, unless_abandoned
from knncli.search.duplicates import Duplicates, find_duplicates
from knncli.search.methods import (
    LONGEST_CALL,
    NONE,
    SHORTEST_TASK,
    BatchResult,
    Method,
    Request,
    Workload,
)
from knncli.search.metrics import PLAIN_L2
from knncli.search.searcher import NO_ROW, Neighbours, merged
from knncli.search.space import Space
from knncli.search.values import TrainingRows, narrowed


def pair_cost(space: Space, rows: np.ndarray) -> float:
    """Estimate measuring one pair in a kernel."""
    columns, cost = space.formula.terms_per_pair(space, rows.shape[1]), space.formula.cost
    column = cost.kernel_on_bytes if rows.itemsize == 1 else cost.kernel
    return (0.7 if columns <= 4 else 3) + columns * column + space.categories


def list_cost(k: int, rows: int) -> float:
    """Estimate keeping one query's list, as the rows come in no special order."""
    return k * (1 + math.log(max(1, rows / k))) * (10 + 8 * math.log2(k))


def tree_query_cost(space: Space, rows: np.ndarray, k: int) -> float:
    """Estimate one query in a kd-tree."""
    (count, columns), levels = rows.shape, _levels(rows)
    space = PLAIN_L2 if space.bound.points else space  # the formula measures few of those visited
    visited = min(count, (k / 2 + 24) * 2.0 ** min(columns - 1, 40) * max(1, levels / 6))
    return (
        20 * levels
        + (1.2 if columns <= 4 else 3) * visited * pair_cost(space, rows)
        + list_cost(k, k)
    )


MOST_TREE_COLUMNS = 5  # up to here the tree is about level with the pruned search, or far ahead


def fastest_kernel(space: Space, rows: np.ndarray, workload: Workload) -> str:
    """Name the compiled method that would finish first, its build included."""
    (count, columns), (queries, k, threads) = rows.shape, workload
    pair, levels = pair_cost(space, rows), _levels(rows)
    if queries * count * pair < 3e5:  # less than any build costs
        return "scan"
    if "pruned" in space.formula.methods:
        return "pruned" if queries >= space.formula.fewest_queries else "scan"
    builders = min(threads, 1 + count / 20_000, 2)
    build, each_query = {"scan": 0.0}, {"scan": count * pair + list_cost(k, count)}
    if space.metric.bound:
        bounding = count * (0.01 + columns * 0.006)
        each_query["pruned"] = 500 + bounding + 2 * k * pair + list_cost(k, k)
        build["pruned"] = 5e5 + count * (9 * levels + 1.5 * columns) / builders
    if space.metric.kdtree == "if fastest":
        each_query["kdtree"] = tree_query_cost(space, rows, k)
        build["kdtree"] = 2e4 * levels + count * levels * (4 + columns) / builders
        if columns <= MOST_TREE_COLUMNS and not space.categories:
            build.pop("pruned", None)
    return min(build, key=lambda name: build[name] + queries * each_query[name] / threads)


def _levels(rows: np.ndarray) -> float:
    return math.log2(max(2, len(rows) / 24))


LONGEST_SHORT_LIST = 12 * STRIDE


def _backlog(queries: int, k: int) -> Backlog:
    scratch = np.empty(2 * ENTRY << int(k).bit_length(), np.int64)
    return Backlog(np.zeros(queries, np.int64), np.empty((queries, k * ENTRY), np.int64), scratch)


# None in their place would be a further variant to compile.
NO_NUMBERS, NO_RADII, NO_BACKLOG = np.empty(0, np.int64), np.empty(0), _backlog(0, 0)


class BestRows:
    """Empty lists of k rows, for a kernel to fill; `kernels/topk.py` describes the arrays."""

    def __init__(
        self,
        reach: np.ndarray,
        k: int,
        duplicates: Duplicates | None = None,
        radii: np.ndarray | None = None,
        most_ties: int = 0,
    ) -> None:
        """Any row within a query's entry in the (queries,) `reach` can enter its list."""
        self.k, self.are_long = k, k > LONGEST_SHORT_LIST
        padding = 1 if self.are_long else -k % STRIDE
        distances, rows = aligned_empty((2, len(reach), padding + k), np.float64)
        rows = rows.view(np.int64)
        distances[:], rows[:] = reach[:, None], NO_ROW
        distances[:, :padding] = rows[:, :padding] = 0
        next_duplicate = duplicates.next_of if duplicates else NO_NUMBERS
        ties, backlog = NO_NUMBERS, NO_BACKLOG
        if radii is not None:
            ties = np.empty(1 + most_ties, np.int64)
            ties[0] = 0
        if self.are_long:
            backlog = _backlog(len(reach), k)
        radii = NO_RADII if radii is None else radii
        self.lists = Lists(distances, rows, next_duplicate, radii, ties, backlog)

    def finish(self) -> Neighbours:
        """Return the (queries, k) lists, nearest first."""
        if self.are_long:
            run(settle_all, self.lists, LONG_LISTS=True)
        return Neighbours(self.lists.distances[:, -self.k :], self.lists.rows[:, -self.k :])


MOST_BYTE_COLUMNS = (2**31 - 1) // 255**2
TIES_AT_ONCE = 2**18


class Compiled(Method):
    """A method whose inner loop is a kernel that takes `Operands` and `Lists` first."""

    most_unrolled_columns = 4  # each number of columns up to this is a variant to compile

    def __init__(self, training: TrainingRows, workload: Workload) -> None:
        super().__init__(training, workload)
        numeric = self.rows.shape[1] - self.space.categories
        self.units = np.ones(numeric) if self.space.units is None else self.space.units
        self.pair_cost = pair_cost(self.space, self.rows)
        formula, columns = self.space.formula, self.rows.shape[1]
        is_unrolled = formula.unrolls and columns <= self.most_unrolled_columns
        self.constants = formula.constants() | {
            "SCALED": self.space.units is not None,
            "CATEGORIES": self.space.categories > 0,
            "FEW_COLUMNS": columns if is_unrolled else 0,
        }

    def warm_up(self, request: Request) -> None:
        self.search(request, NONE)

    def _narrowed(self, request: Request) -> Request:
        """Hold the queries as bytes, where the rows are bytes and nothing is lost."""
        if self.rows.dtype != np.uint8:
            return request
        return request._replace(queries=narrowed(request.queries, self.threads))

    def _distinct_rows(self) -> np.ndarray:
        """Look for duplicates, and return the (distinct rows, columns) that need indexing."""
        self.duplicates = find_duplicates(self.rows, self.threads)
        return self.rows[self.duplicates.firsts] if self.duplicates else self.rows

    def _operands(self, rows: np.ndarray, request: Request, members: np.ndarray) -> Operands:
        space, queries = self.space, request.queries.take(members, axis=0)
        in_bytes = (
            rows.dtype == queries.dtype == np.uint8
            and space.formula.sums_bytes
            and space.units is None
            and not space.categories
            and self.most_unrolled_columns < rows.shape[1] <= MOST_BYTE_COLUMNS
        )
        return Operands(
            rows, queries if in_bytes else queries.astype(float, copy=False), self.units
        )

    def _best_rows(
        self, request: Request, members: np.ndarray, horizon: float = math.inf
    ) -> BestRows:
        """Start the batch's lists, for rows up to `horizon` away. One query's ties always fit."""
        return BestRows(
            np.minimum(request.reach[members], horizon),
            request.k,
            self.duplicates,
            None if request.radii is None else request.radii[members],
            most_ties=max(len(self.rows), TIES_AT_ONCE),
        )

    def _run(
        self, kernel: Callable, operands: Operands, best: BestRows, *arguments: Any, **kinds: Any
    ) -> float:
        kinds |= {"BYTES": operands.queries.dtype == np.uint8, "LONG_LISTS": best.are_long}
        return run(kernel, operands, best.lists, *arguments, **self.constants, **kinds)


def result_in(best: BestRows) -> BatchResult:
    """Read out what a kernel has found."""
    if not len(ties := best.lists.ties):
        return BatchResult(best.finish())
    if ties[0] >= len(ties):
        return BatchResult(best.finish(), overflow=2 * ties[0] // len(ties))
    noted = ties[1 : 1 + ties[0]]
    return BatchResult(best.finish(), noted >> 32, noted & 0xFFFFFFFF)


SUSPICIOUS_SUM = 1e300  # just under the values that `check_finite` refuses


class Scan(Compiled):
    """Measures every row. It builds nothing, so it suits few queries, and any metric."""

    name = "scan"

    def __init__(self, training: TrainingRows, workload: Workload) -> None:
        super().__init__(training, workload)
        self.training = training
        # Checking the rows takes as long as one query, so it waits for a suspicious sum if it can.
        if not self.space.formula.shows_bad_values or self.space.categories:
            training.check()

    def prepare(self, request: Request) -> tuple[Request, np.ndarray]:
        return super().prepare(self._narrowed(request))

    def batch_size(self, request: Request) -> int:
        """Take enough queries to share each read of the rows, unless their lists are very long."""
        listing = list_cost(request.k, len(self.rows))
        cost = len(self.rows) * self.pair_cost + listing
        most = min(max(16, 1e7 / cost), LONGEST_CALL / listing)
        return int(
            max(min(most, math.ceil(len(request.queries) / self.threads)), SHORTEST_TASK / cost)
        )

    def search(self, request: Request, members: np.ndarray) -> BatchResult:
        count = len(self.rows)
        is_long = count * self.pair_cost > 2 * SHORTEST_TASK
        if not (len(request.queries) == len(members) == 1 and is_long and request.radii is None):
            return self._search_span(request, members, slice(0, count))
        # A lone query cannot be shared among threads, but its rows can.
        self._search_span(request, members, slice(0, 0))  # compiles in this thread
        spans = slices(count, math.ceil(count / self.threads))
        best, *others = in_threads(
            lambda span: self._search_span(request, members, span).neighbours, spans, self.threads
        )
        for other in others:
            best = merged(best, other, 0, request.k)
        return BatchResult(best)

    def _search_span(self, request: Request, members: np.ndarray, span: slice) -> BatchResult:
        operands = self._operands(self.rows, request, members)
        best = self._best_rows(request, members)
        step = max(1, int(LONGEST_CALL / self.pair_cost / max(1, len(members))))
        for start in unless_abandoned(range(span.start, span.stop + 1, step)):
            checksum = self._run(scan_rows, operands, best, start, min(start + step, span.stop))
            if not checksum < SUSPICIOUS_SUM:
                self.training.check()
        return result_in(best)
