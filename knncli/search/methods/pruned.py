"""Rule rows out by their sketches, which suits many columns."""

import math

import numpy as np

from knncli.kernels.bounds import Probes, Sieve
from knncli.kernels.candidates import WORD, Candidates
from knncli.kernels.pruned import Route, search_tiles
from knncli.kernels.sketch import LARGEST
from knncli.kernels.vectors import GROUP, aligned_empty
from knncli.resources import single_threaded_blas, slices, unless_abandoned
from knncli.search.methods.compiled import Compiled, answer_in
from knncli.search.methods.method import LONGEST_CALL, Answer, Question, Workload
from knncli.search.methods.sketch import Sketcher
from knncli.search.methods.tiles import SketchedQueries, TiledRows
from knncli.search.plan import list_cost
from knncli.search.searcher import NO_ROW
from knncli.search.values import TrainingRows

BATCH = 512  # queries that share each read of a tile
WAITING = 4  # times k candidates are gathered before they are measured
FEWEST_NARROWED_COLUMNS = 64


class Pruned(Compiled):
    """Looks as far as its `horizon` first, and farther only for the queries that need it.

    Two kinds of data have a horizon, past which their sketches rule out next to nothing. Where many
    rows have wild values, those are clipped, and a second, `coarse` search serves what lies beyond.
    Where all columns are categories, the rows that share none with a query all tie.
    """

    name = "pruned"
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
        if self.sketcher.clips_many and self.space.metric.is_lp:
            self.horizon = 0.75 * LARGEST / self.sketcher.stretch
            few = workload._replace(queries=1 + workload.queries // 8)
            self.coarse = Pruned(training, few, spans_all=True)
        elif self.space.categories == rows.shape[1] and self.space.metric.p >= 1:
            self.horizon = (self.space.categories - 0.5) ** (1 / self.space.metric.p)

    def prepare(self, question: Question) -> tuple[Question, np.ndarray]:
        question = self._narrowed(question)
        sketched, order = self.tiled.place(question.queries)
        return question._replace(prepared=sketched), order

    def batch_size(self, question: Question) -> int:
        count, k = len(question.queries), question.k
        # One visit may measure a tile and all that was waiting, for every query.
        visit = (self.tiled.size + WAITING * k) * self.pair_cost + list_cost(k, len(self.rows))
        most = max(1, min(BATCH, int(LONGEST_CALL / visit)))
        batches = self.threads * math.ceil(count / most / self.threads)
        return max(min(32, most), math.ceil(count / batches))

    def search(self, question: Question, members: np.ndarray) -> Answer:
        if math.isinf(self.horizon) or question.radii is not None:
            return self._search_within(math.inf, question, members)
        horizon, reach = self.horizon, question.reach[members]
        found = self._search_within(horizon, question, members).neighbours
        far = np.flatnonzero((found.rows[:, -1] == NO_ROW) & (reach > horizon))
        if len(far):
            rest = Question(question.queries[members[far]], question.k, reach[far])
            farther = self.coarse or self
            rest, order = farther.prepare(rest)
            again = farther._search_within(math.inf, rest, order).neighbours
            found.distances[far[order]], found.rows[far[order]] = again
        return Answer(found)

    def _search_within(self, horizon: float, question: Question, members: np.ndarray) -> Answer:
        sketched = question.prepared
        operands = self._operands(self.rows, question, members)
        best = self._best_rows(question, members, horizon)
        probes, sieve = self._probes(sketched, members), self._sieve(len(members))
        waiting = self._no_candidates(len(members), question.k)
        constants = {"NORM": self.sketcher.norm, "BLOCK": self.block}
        visits = self.tiled.visits(sketched, members)
        worst_visit = max(1, len(members)) * self.tiled.size * self.pair_cost
        for part in unless_abandoned(slices(len(visits), int(LONGEST_CALL / worst_visit))):
            route = Route(visits[part], part.stop == len(visits), sketched.margins)
            arguments = self.tiled.tiles, probes, route, waiting, sieve
            self._run(search_tiles, operands, best, *arguments, **constants)
        return answer_in(best)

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
