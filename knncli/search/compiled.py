"""The methods that run kernels: what they share and cost, the scan, and the kd-tree.

`pruned.py` has the pruned search. Importing this module loads llvmlite, which a small job does without.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from knncli.jit.language import aligned_empty
from knncli.jit.machine import run
from knncli.kernels.distances import Operands
from knncli.kernels.topk import (
    CHUNK,
    ENTRY,
    STRIDE,
    Backlog,
    Lists,
    Tree,
    TreeScratch,
    scan_rows,
    search_tree,
    settle_all,
)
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
    numeric_points,
)
from knncli.search.metrics import PLAIN_L2, Norm, Space
from knncli.search.searcher import NO_ROW, Neighbours, merged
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


LEAF_ROWS = 32
MOST_LEAF_ROWS = 512
CACHED_BYTES = 2**19  # rows that stay in the processor's cache in any order of queries
TASK_COST = 4e6  # nanoseconds; far under a second, since a query can cost many times the estimate


class KdTree(Compiled):
    """Passes over boxes of rows that are out of reach, which suits few columns.

    `placed` is a (places, columns) copy of the distinct rows, in leaf order. The boxes hold their
    `points`, which are the same unless the metric's `Bound` has its own.
    """

    name = "kdtree"
    is_costly_to_build = True

    def __init__(self, training: TrainingRows, workload: Workload) -> None:
        super().__init__(training, workload)
        training.check()
        rows, bound = self._distinct_rows(), self.space.bound
        weights = np.append(1 / self.units, np.full(self.space.categories, 1e-3))
        # For few queries, the last levels would cost more to build than they save.
        leaf_rows = min(max(LEAF_ROWS, len(rows) // workload.queries), MOST_LEAF_ROWS)
        self.cells = cells = partition(rows, leaf_rows, self.threads, weights=weights)
        self.points = self.placed = cells.points.reshape(-1, rows.shape[1])
        self.constants |= {"RADIUS": bound.radius}
        if bound.points:
            self.points, norm = self._points_of(self.placed), Norm(bound.p)
            self.units = np.ones(width := self.points.shape[1])
            self.constants |= {"P": norm.p, "WHOLE_P": norm.whole_p, "FEW_COLUMNS": width}
            cells = replace(cells, points=self.points.reshape(len(cells.points), -1, width))
        self.row_ids, self.boxes = (
            cells.row_numbers(self.duplicates),
            _node_boxes(cells.leaf_boxes()),
        )

    def _points_of(self, rows: np.ndarray) -> np.ndarray:
        parts = [rows[part] for part in slices(len(rows), ROWS_PER_TASK)] or [rows]
        return np.vstack(list(in_threads(partial(numeric_points, self.space), parts, self.threads)))

    def prepare(self, request: Request) -> tuple[Request, np.ndarray]:
        request = self._narrowed(request)
        if self.points.nbytes < CACHED_BYTES:
            return super().prepare(request)
        # Neighbouring queries read the same leaves, which are then still in the cache.
        levels = min(10, len(request.queries).bit_length() - 4)
        places = self.cells.locate(request.queries, most_levels=levels)
        return request, np.argsort(places.astype(np.int16), kind="stable")

    def batch_size(self, request: Request) -> int:
        cost = tree_query_cost(self.space, self.placed, request.k)
        even_share = math.ceil(len(request.queries) / self.threads)
        return int(max(min(even_share, TASK_COST / cost), SHORTEST_TASK / cost))

    def search(self, request: Request, members: np.ndarray) -> BatchResult:
        operands = self._operands(self.placed, request, members)
        originals: tuple = ()
        if self.space.bound.points:
            points = self._points_of(operands.queries)
            operands, originals = Operands(self.points, points, self.units), operands
        best, leaf_size = self._best_rows(request, members), self.cells.points.shape[1]
        scratch = TreeScratch(np.empty((64, 2)), np.full(leaf_size + CHUNK, np.nan))
        self._run(search_tree, operands, best, Tree(self.row_ids, self.boxes, originals), scratch)
        return result_in(best)


def _node_boxes(leaf_boxes: np.ndarray) -> np.ndarray:
    """Extend the (leaves, 2, columns) boxes to those of all (2 * leaves) nodes."""
    level = len(leaf_boxes)
    boxes = np.zeros((2 * level, *leaf_boxes.shape[1:]))
    boxes[level:] = leaf_boxes
    while (level := level // 2) > 0:
        left, right = boxes[2 * level : 4 * level : 2], boxes[2 * level + 1 : 4 * level : 2]
        np.minimum(left[:, 0], right[:, 0], out=boxes[level : 2 * level, 0])
        np.maximum(left[:, 1], right[:, 1], out=boxes[level : 2 * level, 1])
    return boxes


ROWS_PER_TASK = 2**15
MOST_LEVELS_AT_ONCE = 4
SPREAD_SAMPLE = 32  # rows of a node that decide its widest column


@dataclass(frozen=True)
class Partition:
    """Rows halved again and again at the median of their widest column, into equal leaves.

    Node 1 is the root, and node n has children 2n and 2n+1.

    Args:
        sources: (leaves, leaf size) the row in each place. Some stand twice, to fill the leaves.
        row_ids: The same, but with -1 for the repeats.
        points: (leaves, leaf size, columns) those rows.
        split_columns: (leaves,) the column that cuts each inner node.
        split_values: (leaves,) the value from which a row goes to the second child.
    """

    sources: np.ndarray
    row_ids: np.ndarray
    points: np.ndarray
    split_columns: np.ndarray
    split_values: np.ndarray

    def locate(self, queries: np.ndarray, most_levels: int = 64) -> np.ndarray:
        """Return each query's leaf or, if that lies deeper, its place on level `most_levels`."""
        levels = max(0, min(most_levels, len(self.sources).bit_length() - 1))
        nodes = np.ones(len(queries), np.intp)
        starts, values = np.arange(len(queries)) * queries.shape[1], queries.ravel()
        for _ in range(levels):
            right = values.take(starts + self.split_columns.take(nodes))
            nodes += nodes + (right >= self.split_values.take(nodes))
        return nodes - (1 << levels)

    def row_numbers(self, duplicates: Duplicates | None) -> np.ndarray:
        """Return the (places,) `row_ids` among all rows, if only the first duplicates were cut."""
        row_ids = self.row_ids.ravel()
        return np.append(duplicates.firsts, -1)[row_ids] if duplicates else row_ids

    def merged(self, leaves: int) -> "Partition":
        """Join each run of so many leaves, a power of two, into one."""
        count = len(self.sources) // leaves
        return Partition(
            self.sources.reshape(count, -1),
            self.row_ids.reshape(count, -1),
            self.points.reshape(count, -1, self.points.shape[2]),
            self.split_columns[:count],
            self.split_values[:count],
        )

    def leaf_boxes(self) -> np.ndarray:
        """Return the (leaves, 2, columns) lowest and highest values in each leaf."""
        lows = highs = self.points
        while (size := lows.shape[1]) > 1:  # many times faster than `min` over a middle axis
            half = (size + 1) // 2
            lows = np.minimum(lows[:, :half], lows[:, -half:])
            highs = np.maximum(highs[:, :half], highs[:, -half:])
        return np.concatenate([lows, highs], axis=1)


def partition(
    rows: np.ndarray, most: int, threads: int, multiple: int = 1, weights: np.ndarray | float = 1.0
) -> Partition:
    """Cut (rows, columns) into leaves of at most `most` rows, a multiple of `multiple`.

    The (columns,) `weights` scale the spreads that decide which column is widest.
    """
    count, columns = rows.shape
    depth = max(0, math.ceil(math.log2(count / most)))
    leaves = 1 << depth
    leaf_size = multiple * math.ceil(count / leaves / multiple)
    fillers = np.linspace(0, count - 1, leaves * leaf_size - count).astype(np.int32)
    points = np.concatenate([rows, rows[fillers]])
    ids = np.concatenate([np.arange(count, dtype=np.int32), ~fillers])
    spare_points, spare_ids = np.empty_like(points), np.empty_like(ids)
    split_columns, split_values = np.zeros(leaves, np.intp), np.zeros(leaves)

    def cut(level: int, levels: int, nodes: slice) -> None:
        """Take these nodes down several levels at once, by one column each."""
        size = len(points) >> level
        span = slice(nodes.start * size, nodes.stop * size)
        members = points[span].reshape(-1, size, columns)
        each = np.arange(len(members))
        sample = members[:, :: max(size // SPREAD_SAMPLE, 4)].transpose(1, 0, 2)
        sample = sample.astype(float, order="C")
        widest = (np.abs(sample - sample.mean(axis=0)).sum(axis=0) * weights).argmax(axis=1)
        # Sorting values with their places in the last bits is several times faster than `argsort`.
        order = (members[each, :, widest] - sample[0, each, widest, None]).view(np.int64)
        order ^= (order >> 63) & (2**63 - 1)  # now negative floats, too, sort as integers do
        place_bits = (1 << size.bit_length()) - 1
        order &= ~place_bits
        order |= np.arange(size)
        order.sort() if levels > 1 else order.partition(size // 2)
        order &= place_bits
        for below in range(levels):
            first, half = ((1 << level) + nodes.start) << below, size >> (below + 1)
            medians = members[each[:, None], order[:, half :: 2 * half], widest[:, None]].ravel()
            split_values[first : first + len(medians)] = medians
            split_columns[first : first + len(medians)] = widest.repeat(1 << below)
        order += each[:, None] * size
        points[span].take(order.ravel(), axis=0, out=spare_points[span], mode="clip")
        ids[span].take(order.ravel(), out=spare_ids[span], mode="clip")

    level = 0
    while level < depth:
        # A column gets no more than its share of the levels left, so the leaves end up compact.
        levels = min(MOST_LEVELS_AT_ONCE, math.ceil((depth - level) / columns))
        tasks = slices(1 << level, (ROWS_PER_TASK << level) // len(points))
        list(in_threads(partial(cut, level, levels), tasks, threads))
        points, spare_points, ids, spare_ids = spare_points, points, spare_ids, ids
        level += levels
    ids = ids.reshape(leaves, leaf_size)
    return Partition(
        np.maximum(ids, ~ids),
        np.maximum(ids, -1, dtype=np.int64),
        points.reshape(leaves, leaf_size, columns),
        split_columns,
        split_values,
    )
