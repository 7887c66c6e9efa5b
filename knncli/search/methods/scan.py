"""Measure every row with a kernel."""

import math

import numpy as np

from knncli.kernels.scan import scan_rows
from knncli.resources import in_threads, slices, unless_abandoned
from knncli.search.methods.compiled import Compiled, answer_in
from knncli.search.methods.method import LONGEST_CALL, SHORTEST_TASK, Answer, Question, Workload
from knncli.search.plan import list_cost
from knncli.search.searcher import merged
from knncli.search.values import TrainingRows

SUSPICIOUS_SUM = 1e300  # just under the values that `check_finite` refuses


class Scan(Compiled):
    """Builds nothing, so it suits few queries."""

    name = "scan"

    def __init__(self, training: TrainingRows, workload: Workload) -> None:
        super().__init__(training, workload)
        self.training, metric = training, self.space.metric
        # Checking the rows takes as long as one query, so L1 and L2 do it only on suspicion.
        if not (metric.is_lp and metric.p in (1, 2)) or self.space.categories:
            training.check()

    def prepare(self, question: Question) -> tuple[Question, np.ndarray]:
        return super().prepare(self._narrowed(question))

    def batch_size(self, question: Question) -> int:
        """Take enough queries to share each read of the rows, unless their lists are very long."""
        listing = list_cost(question.k, len(self.rows))
        cost = len(self.rows) * self.pair_cost + listing
        most = min(max(16, 1e7 / cost), LONGEST_CALL / listing)
        return int(
            max(min(most, math.ceil(len(question.queries) / self.threads)), SHORTEST_TASK / cost)
        )

    def search(self, question: Question, members: np.ndarray) -> Answer:
        count = len(self.rows)
        is_long = count * self.pair_cost > 2 * SHORTEST_TASK
        if not (len(question.queries) == len(members) == 1 and is_long and question.radii is None):
            return self._search_span(question, members, slice(0, count))
        # A lone query cannot be shared among threads, but its rows can.
        self._search_span(question, members, slice(0, 0))  # compiles in this thread
        spans = slices(count, math.ceil(count / self.threads))
        best, *others = in_threads(
            lambda span: self._search_span(question, members, span).neighbours, spans, self.threads
        )
        for other in others:
            best = merged(best, other, 0, question.k)
        return Answer(best)

    def _search_span(self, question: Question, members: np.ndarray, span: slice) -> Answer:
        operands = self._operands(self.rows, question, members)
        best = self._best_rows(question, members)
        step = max(1, int(LONGEST_CALL / self.pair_cost / max(1, len(members))))
        for start in unless_abandoned(range(span.start, span.stop + 1, step)):
            checksum = self._run(scan_rows, operands, best, start, min(start + step, span.stop))
            if not checksum < SUSPICIOUS_SUM:
                self.training.check()
        return answer_in(best)
