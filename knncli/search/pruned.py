"""The pruned search, which suits many columns: rule rows out by their sketches, a tile at a time."""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from knncli.jit.language import GROUP, aligned_empty
from knncli.kernels.bounds import (
    WORD,
    Candidates,
    Margins,
    Probes,
    Route,
    Sieve,
    Tiles,
    search_tiles,
)
from knncli.resources import in_threads, single_threaded_blas, slices, unless_abandoned
from knncli.search.compiled import Compiled, list_cost, result_in
from knncli.search.duplicates import Duplicates
from knncli.search.methods import LARGEST_INT16, LONGEST_CALL, BatchResult, Request, Workload
from knncli.search.searcher import NO_ROW
from knncli.search.sketches import Sketcher
from knncli.search.values import TrainingRows

BATCH = 512  # queries that share each read of a tile
WAITING = 4  # times k candidates are gathered before they are measured
FEWEST_NARROWED_COLUMNS = 64
TILE_ROWS, WIDE_TILE_ROWS = 384, 512  # at most, and at least half as many
TILE_BYTES = 3 * 2**16  # of sketches, which stay in the second-level cache
LEAVES_PER_WIDE_TILE = 8
HEAD_COLUMNS = 16  # sketch coordinates that tiles are cut by and boxed in
TASK_VALUES = 2**19


class SketchedQueries(NamedTuple):
    """What `Probes` holds for one batch, for all the queries."""

    sketches: np.ndarray  # (queries, width)
    offsets: np.ndarray  # (queries, stages)
    heads: np.ndarray  # (queries, head columns), as `int16`
    homes: np.ndarray  # (queries,)
    margins: Margins


class Pruned(Compiled):
    """Looks as far as its `horizon` first, and farther only for the queries that need it.

    Two kinds of data have a horizon, past which their sketches rule out next to nothing. Where many
    rows have wild values, those are clipped, and a second, `coarse` search serves what lies beyond.
    Where all columns are categories, the rows that share none with a query all tie.
    """

    name = "pruned"
    is_costly_to_build = True
    most_unrolled_columns = 0

    @single_threaded_blas()
    def __init__(self, training: TrainingRows, workload: Workload, spans_all: bool = False) -> None:
        if training.values.shape[1] >= FEWEST_NARROWED_COLUMNS:
            training = training.narrowed()
        super().__init__(training, workload)
        training.check()
        rows = self._distinct_rows()
        self.sketcher = Sketcher(self.space, rows, workload.queries, spans_all)
        self.tiled = TiledRows(self.sketcher, rows, self.duplicates, self.threads)
        self.block, self.horizon = self.sketcher.block, math.inf
        self.coarse: Pruned | None = None
        bound = self.space.bound
        self.constants |= {"NORM": self.sketcher.norm, "BLOCK": self.block, "RADIUS": bound.radius}
        if self.sketcher.clips_many and bound.radius is None:
            self.horizon = 0.75 * LARGEST_INT16 / self.sketcher.stretch
            few = workload._replace(queries=1 + workload.queries // 8)
            self.coarse = Pruned(training, few, spans_all=True)
        elif self.space.categories == rows.shape[1] and bound.p >= 1:
            self.horizon = (self.space.categories - 0.5) ** (1 / bound.p)

    def prepare(self, request: Request) -> tuple[Request, np.ndarray]:
        request = self._narrowed(request)
        sketched, order = self.tiled.place(request.queries)
        return request._replace(prepared=sketched), order

    def batch_size(self, request: Request) -> int:
        count, k = len(request.queries), request.k
        # One visit may measure a tile and all that was waiting, for every query.
        visit = (self.tiled.size + WAITING * k) * self.pair_cost + list_cost(k, len(self.rows))
        most = max(1, min(BATCH, int(LONGEST_CALL / visit)))
        batches = self.threads * math.ceil(count / most / self.threads)
        return max(min(32, most), math.ceil(count / batches))

    def search(self, request: Request, members: np.ndarray) -> BatchResult:
        if math.isinf(self.horizon) or request.radii is not None:
            return self._search_within(math.inf, request, members)
        horizon, reach = self.horizon, request.reach[members]
        found = self._search_within(horizon, request, members).neighbours
        far = np.flatnonzero((found.rows[:, -1] == NO_ROW) & (reach > horizon))
        if len(far):
            rest = Request(request.queries[members[far]], request.k, reach[far])
            farther = self.coarse or self
            rest, order = farther.prepare(rest)
            again = farther._search_within(math.inf, rest, order).neighbours
            found.distances[far[order]], found.rows[far[order]] = again
        return BatchResult(found)

    def _search_within(self, horizon: float, request: Request, members: np.ndarray) -> BatchResult:
        sketched = request.prepared
        operands = self._operands(self.rows, request, members)
        best = self._best_rows(request, members, horizon)
        probes, sieve = self._probes(sketched, members), self._sieve(len(members))
        waiting = self._no_candidates(len(members), request.k)
        visits = self.tiled.visits(sketched, members)
        worst_visit = max(1, len(members)) * self.tiled.size * self.pair_cost
        for part in unless_abandoned(slices(len(visits), int(LONGEST_CALL / worst_visit))):
            route = Route(visits[part], part.stop == len(visits), sketched.margins)
            arguments = self.tiled.tiles, probes, route, waiting, sieve
            self._run(search_tiles, operands, best, *arguments)
        return result_in(best)

    def _probes(self, sketched: SketchedQueries, members: np.ndarray) -> Probes:
        padded = np.append(members, np.zeros(-len(members) % self.block, np.intp))
        return Probes(
            sketches=sketched.sketches.take(members, axis=0),
            offsets=np.ascontiguousarray(sketched.offsets[members].T),
            heads=np.ascontiguousarray(sketched.heads.take(padded, axis=0).view(np.int32).T),
            homes=sketched.homes[padded],
            limits=np.zeros(len(padded), np.int32),
        )

    def _sieve(self, queries: int) -> Sieve:
        places = 2 * (queries + GROUP)
        bounds = aligned_empty((queries, self.block), np.int32)
        return Sieve(np.empty(places, np.intp), np.empty(places, np.int64), bounds)

    def _no_candidates(self, queries: int, k: int) -> Candidates:
        enough = self.block * math.ceil(min(WAITING * k + 16, len(self.rows)) / self.block)
        # An odd number of cache lines keeps the queries' rows from competing for the same ones.
        room = (enough + self.tiled.size + WORD) | 16
        bounds, places = aligned_empty((2, queries, room), np.int32)
        counts, rows = np.zeros(queries, np.intp), np.empty(room, np.intp)
        return Candidates(counts, bounds, places, enough, k, rows, np.empty(room))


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

    def locate(self, queries: np.ndarray) -> np.ndarray:
        """Return each query's leaf."""
        levels = len(self.sources).bit_length() - 1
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
    rows: np.ndarray, most: int, threads: int, multiple: int, weights: np.ndarray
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


class TiledRows:
    """The kernel's `tiles`, of `size` rows each, and the means to place queries among them."""

    def __init__(
        self, sketcher: Sketcher, rows: np.ndarray, duplicates: Duplicates | None, threads: int
    ) -> None:
        """Of `duplicates`, the (rows, columns) hold only the first of each group."""
        self.sketcher, self.threads = sketcher, threads
        sketches, self._rounding = sketcher.sketch(rows, threads)
        self._head = np.argsort(-sketcher.spreads, kind="stable")[:HEAD_COLUMNS]
        self._weights = sketcher.cut_weights[self._head]

        # Wide sketches are cut finer than their tiles, so that a block's rows drop out together.
        is_wide = len(sketcher.stage_ends) > 1 and len(rows) > 2 * WIDE_TILE_ROWS
        most, self._leaves_each = (
            (WIDE_TILE_ROWS, LEAVES_PER_WIDE_TILE) if is_wide else (TILE_ROWS, 1)
        )
        most = max(2 * sketcher.block, min(most, TILE_BYTES // sketches[0].nbytes))
        leaf_rows, multiple = most // self._leaves_each, sketcher.block // self._leaves_each
        heads = sketches.take(self._head, axis=1)
        self._leaves = partition(heads, leaf_rows, threads, multiple, self._weights)

        cells = self._leaves.merged(self._leaves_each)
        self.size = cells.points.shape[1]
        self._centres = cells.points[:, ::16].mean(axis=1, dtype=np.float32)
        is_code = self._head >= sketcher.numeric_width
        box_rules = np.where(is_code, [[1], [sketcher.mismatch]], [[2**15 - 1], [1]])
        self.tiles = Tiles(
            *self._blocks(sketches, cells),
            row_ids=cells.row_numbers(duplicates),
            boxes=cells.leaf_boxes().view(np.int32),
            box_rules=box_rules.astype(np.int16).view(np.int32),
            stage_ends=sketcher.stage_ends // 2,
            mismatch=sketcher.mismatch,
        )

    def place(self, queries: np.ndarray) -> tuple[SketchedQueries, np.ndarray]:
        """Sketch (queries, columns), and also return an order that puts near ones together."""
        sketcher = self.sketcher
        sketches, rounding = sketcher.sketch(queries, self.threads)
        heads, numbers = sketches.take(self._head, axis=1), sketches[:, : sketcher.numeric_width]
        offsets = self._offsets(sketches)
        if sketcher.norm == 2:
            numbers *= -2
        leaves = self._leaves.locate(heads)
        homes = (leaves // self._leaves_each).astype(np.int32)
        margins = Margins(sketcher.stretch, self._rounding + rounding, queries.shape[1])
        sketched = SketchedQueries(sketches, offsets, heads, homes, margins)
        return sketched, np.argsort(leaves)

    def visits(self, sketched: SketchedQueries, members: np.ndarray) -> np.ndarray:
        """List a batch's home tiles, and then all the tiles from the nearest to the farthest."""
        middle = sketched.heads[members].sum(axis=0, dtype=np.float32) / max(1, len(members))
        differences = (self._centres - middle) * self._weights
        homes = np.flatnonzero(np.bincount(sketched.homes[members]))
        return np.append(~homes, np.argsort(np.einsum("ij,ij->i", differences, differences)))

    def _blocks(self, sketches: np.ndarray, cells: Partition) -> tuple[np.ndarray, np.ndarray]:
        """Turn the (rows, width) sketches into the `blocks` and `offsets` of `Tiles`."""
        block, stages = self.sketcher.block, self._offsets(sketches[:0]).shape[1]
        members = cells.sources.reshape(-1, block)
        blocks = aligned_empty((len(members), sketches.shape[1] // 2, 2 * block), np.int16)
        offsets = aligned_empty((len(members), stages, block), np.int32)

        def fill(part: slice) -> None:
            some = sketches.take(members[part], axis=0)
            blocks[part].view(np.int32)[:] = some.view(np.int32).swapaxes(1, 2)
            offsets[part] = self._offsets(some).swapaxes(1, 2)

        list(in_threads(fill, slices(len(blocks), TASK_VALUES // blocks[0].size), self.threads))
        return blocks, offsets

    def _offsets(self, sketches: np.ndarray) -> np.ndarray:
        """Turn (..., width) sketches into their (..., stages) offsets, modulo 2^32."""
        if math.isinf(self.sketcher.norm):  # a maximum has no part that rests on one point alone
            return np.empty((*sketches.shape[:-1], 0), np.int32)
        stages = np.split(sketches, self.sketcher.stage_ends, axis=-1)[:-1]
        if self.sketcher.norm == 2:
            sums = [np.einsum("...j,...j", part, part, dtype=np.int32) for part in stages]
        else:
            sums = [np.einsum("...j->...", part, dtype=np.int32) for part in stages]
        return np.stack(sums, axis=-1)
