"""Rule rows out by their sketches, which suits many columns."""

import math
from typing import NamedTuple

import numpy as np

from knncli.kernels.bounds import GROUP, GroupBounds, Probes, Tiles
from knncli.kernels.candidates import Candidates, Margins
from knncli.kernels.compiling import run
from knncli.kernels.pruned import WORD, Route, TileScratch, search_tiles
from knncli.kernels.sketch import lay_out
from knncli.kernels.vectors import aligned_empty
from knncli.neighbours import NO_ROW
from knncli.search.methods.compiled import Compiled, answer_in
from knncli.search.methods.method import LONGEST_CALL, Answer, Question, Workload
from knncli.search.methods.partition import Partition, partition
from knncli.search.methods.sketch import Sketcher
from knncli.search.plan import list_cost
from knncli.search.threads import in_threads, single_threaded_blas, slices, unless_abandoned
from knncli.search.values import TrainingRows

TILE_ROWS, WIDE_TILE_ROWS = 384, 512  # at most, and at least half as many
TILE_BYTES = 3 * 2**16  # of sketches, which stay in the second-level cache
LEAVES_PER_WIDE_TILE = 8
TILE_BATCH = 512  # queries that share each read of a tile
WAITING = 2  # times k candidates are gathered before they are measured
HEAD_COLUMNS = 16  # sketch coordinates that tiles are cut by and boxed in
FEWEST_NARROWED_COLUMNS = 64


class SketchedQueries(NamedTuple):
    """The (queries, ...) fields of `Probes`, for all the batches."""

    sketches: np.ndarray
    squares: np.ndarray
    heads: np.ndarray  # (queries, head columns) `int16`
    homes: np.ndarray
    margins: Margins


class Pruned(Compiled):
    name = "pruned"
    most_unrolled_columns = 0

    @single_threaded_blas()
    def __init__(self, training: TrainingRows, workload: Workload, spans_all: bool = False) -> None:
        if training.values.shape[1] >= FEWEST_NARROWED_COLUMNS:
            training = training.narrowed()
        super().__init__(training, workload)
        training.check()
        rows = self._distinct_rows()
        self.sketcher = sketcher = Sketcher(self.space, rows, workload.queries, spans_all)
        self.block = sketcher.block
        sketches, self.rounding = sketcher.sketch(rows, self.threads)
        self.head = np.argsort(-sketcher.spreads, kind="stable")[:HEAD_COLUMNS]
        heads, is_code = sketches.take(self.head, axis=1), self.head >= sketcher.numeric_width
        weights = sketcher.cut_weights[self.head]
        # Wide sketches are cut finer than their tiles, so that a block's rows drop out together.
        is_wide = len(sketcher.stage_ends) > 1 and len(rows) > 2 * WIDE_TILE_ROWS
        self.leaves_per_tile = LEAVES_PER_WIDE_TILE if is_wide else 1
        self.leaves = leaves = self._partition(heads, weights)
        cells = leaves.merged(self.leaves_per_tile)
        self.tile_rows = cells.points.shape[1]
        self.centres = cells.points[:, ::16].mean(axis=1, dtype=np.float32) * weights
        box_rules = np.where(is_code, [[1], [sketcher.mismatch]], [[2**15 - 1], [1]])
        self.coarse = None
        if sketcher.horizon < math.inf and not self.space.metric.is_angle:
            few = workload._replace(queries=1 + workload.queries // 8)
            self.coarse = Pruned(training, few, spans_all=True)
        self.tiles = Tiles(
            *self._blocks(sketches.view(np.int32)),
            self._row_ids(cells),
            cells.leaf_boxes().view(np.int32),
            box_rules.astype(np.int16).view(np.int32),
            sketcher.stage_ends // 2,
            sketcher.mismatch,
        )

    def _partition(self, heads: np.ndarray, weights: np.ndarray) -> Partition:
        """Cut the rows by their (rows, head columns) most telling coordinates."""
        leaves = self.leaves_per_tile
        most = TILE_ROWS if leaves == 1 else WIDE_TILE_ROWS
        most = max(2 * self.block, min(most, TILE_BYTES // (2 * self.sketcher.width)))
        return partition(heads, most // leaves, self.threads, self.block // leaves, weights)

    def _blocks(self, sketches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Turn the (rows, steps) sketches into the `blocks` and `squares` of `Tiles`."""
        members, ends = self.leaves.sources.reshape(-1, self.block), self.sketcher.stage_ends // 2
        blocks = aligned_empty((len(members), sketches.shape[1] * self.block), np.int32)
        squares = aligned_empty((len(members), len(ends) * self.block), np.int32)

        def fill(part: slice) -> None:
            run(
                lay_out,
                sketches,
                members[part],
                ends,
                blocks[part],
                squares[part],
                BLOCK=self.block,
            )

        fill(slice(0))  # compiles in this thread
        list(in_threads(fill, slices(len(blocks), 2**19 // blocks[0].size), self.threads))
        return blocks, squares

    def prepare(self, question: Question) -> tuple[Question, np.ndarray]:
        question, sketcher = self._narrowed(question), self.sketcher
        sketches, rounding = sketcher.sketch(question.queries, self.threads)
        heads, numbers = sketches.take(self.head, axis=1), sketches[:, : sketcher.numeric_width]
        stages = np.append(0, sketcher.stage_ends[:-1])
        squares = np.add.reduceat(np.square(numbers, dtype=np.int32), stages, 1, np.int32)
        if sketcher.norm == 2:
            numbers *= -2
        leaves = self.leaves.locate(heads)
        homes = (leaves // self.leaves_per_tile).astype(np.int32)
        margins = Margins(sketcher.stretch, self.rounding + rounding, sketcher.cosine_error)
        sketched = SketchedQueries(sketches.view(np.int32), squares, heads, homes, margins)
        return question._replace(prepared=sketched), np.argsort(leaves)

    def batch_size(self, question: Question) -> int:
        count, k, rows = len(question.queries), question.k, len(self.rows)
        small = max(1, 2**18 // (rows + self.tiles.blocks.size + 3000 * k))
        # One visit may measure a tile and all that was waiting, for every query.
        visit = (self.tile_rows + WAITING * k) * self.pair_cost + list_cost(k, rows)
        most = max(1, min(TILE_BATCH * small, int(LONGEST_CALL / visit)))
        batches = self.threads * math.ceil(count / most / self.threads)
        return max(min(32, most), math.ceil(count / batches))

    def search(self, question: Question, members: np.ndarray) -> Answer:
        """Where many rows have wild values, coarse sketches serve the queries far from all rows."""
        if self.coarse is None or question.radii is not None:
            return self._search(question, members, math.inf)
        horizon = self.sketcher.horizon
        found = self._search(question, members, horizon).neighbours
        far = np.flatnonzero((found.rows[:, -1] == NO_ROW) & (question.reach[members] > horizon))
        if len(far):
            rest = Question(
                question.queries[members[far]], question.k, question.reach[members[far]]
            )
            again = self.coarse.search(self.coarse.prepare(rest)[0], np.arange(len(far)))
            found.distances[far], found.rows[far] = again.neighbours
        return Answer(found)

    def _search(self, question: Question, members: np.ndarray, horizon: float) -> Answer:
        sketched, count, block = question.prepared, len(members), self.block
        operands = self._operands(self.rows, question, members)
        best = self._best_rows(question, members, horizon)
        padded = np.append(members, np.zeros(-count % block, np.intp))
        probes = Probes(
            sketched.sketches[members],
            sketched.squares[members],
            np.ascontiguousarray(sketched.heads[padded].view(np.int32).T),
            sketched.homes[padded],
            np.zeros(len(padded), np.int32),
        )
        tile_rows = self.tile_rows
        words = np.zeros((GROUP, math.ceil(tile_rows / WORD)), np.int64)
        bounds = aligned_empty((GROUP, tile_rows), np.int32)
        found = GroupBounds(bounds, words.view(f"u{block // 8}"), words)
        scratch = TileScratch(np.zeros(count + GROUP, np.intp), found)
        waiting = self._no_candidates(count, question.k)
        visits = self._visits(sketched, members)
        worst_visit = max(1, count) * tile_rows * self.pair_cost
        for part in unless_abandoned(slices(len(visits), int(LONGEST_CALL / worst_visit))):
            route = Route(visits[part], part.stop == len(visits), sketched.margins)
            arguments = self.tiles, probes, route, waiting, scratch
            self._run(
                search_tiles, operands, best, *arguments, NORM=self.sketcher.norm, BLOCK=block
            )
        return answer_in(best)

    def _no_candidates(self, queries: int, k: int) -> Candidates:
        enough = self.block * math.ceil(min(WAITING * k + 16, len(self.rows)) / self.block)
        first = enough + self.tile_rows + self.block
        bounds, places = aligned_empty((2, first + queries * enough), np.int32)
        counts, rows = np.zeros(queries, np.intp), np.empty(first, np.intp)
        return Candidates(counts, bounds, places, first, enough, k, rows, np.empty(first))

    def _visits(self, sketched: SketchedQueries, members: np.ndarray) -> np.ndarray:
        """List the batch's home tiles, and then all the tiles from the nearest to the farthest."""
        middle = sketched.heads[members].sum(axis=0, dtype=np.float32) / max(1, len(members))
        offsets = self.centres - middle * self.sketcher.cut_weights[self.head]
        homes = np.flatnonzero(np.bincount(sketched.homes[members]))
        return np.append(~homes, np.argsort(np.einsum("ij,ij->i", offsets, offsets)))
