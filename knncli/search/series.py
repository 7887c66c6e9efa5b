"""The compiled searches for `dtw`."""

import math

import numpy as np

from knncli.jit.language import aligned_empty
from knncli.kernels.series import SORTED_ROWS, WIDTH, Scratch, Series, warp_rows
from knncli.kernels.topk import ENTRY
from knncli.resources import slices, unless_abandoned
from knncli.search.compiled import Compiled, result_in
from knncli.search.methods import LONGEST_CALL, SHORTEST_TASK, BatchResult, Request, Workload
from knncli.search.metrics import series_lengths, window_steps
from knncli.search.values import TrainingRows

BATCH = 128  # queries that share each read of the rows


class SeriesScan(Compiled):
    """Warps every row to its end."""

    name = "scan"

    def __init__(self, training: TrainingRows, workload: Workload) -> None:
        super().__init__(training, workload)
        training.check()
        self.lengths = series_lengths(self.rows.T)
        self.steps = window_steps(self.space.window, np.arange(self.rows.shape[1] + 1))
        if np.ptp(self.lengths):  # lanes of unlike lengths can fill the whole table between them
            self.pair_cost *= len(self.steps) / min(len(self.steps), 2 * self.steps[-1] + 1)

    def prepare(self, request: Request) -> tuple[Request, np.ndarray]:
        lengths = series_lengths(request.queries.T)
        both = np.append(self.lengths, lengths)
        return super().prepare(request._replace(prepared=(lengths, both.min(), both.max())))

    def batch_size(self, request: Request) -> int:
        cost = self.pair_cost * min(max(len(self.rows), WIDTH), SORTED_ROWS)  # of a query in a call
        even_share = math.ceil(len(request.queries) / self.threads)
        return int(max(min(BATCH, LONGEST_CALL / cost, even_share), SHORTEST_TASK / cost))

    def search(self, request: Request, members: np.ndarray) -> BatchResult:
        operands = self._operands(self.rows, request, members)
        best, (lengths, shortest, longest) = self._best_rows(request, members), request.prepared
        envelopes = _envelopes(operands.queries, self.steps[longest] + longest - shortest)
        series = Series(self.lengths, lengths[members], self.steps, envelopes)
        values, costs = aligned_empty((2, self.rows.shape[1], WIDTH), np.float64)
        entries = np.empty(2 * ENTRY * SORTED_ROWS, np.int64)
        scratch = Scratch(entries, values, costs, aligned_empty((5, WIDTH), np.float64))
        size = min(SORTED_ROWS, WIDTH * math.ceil(LONGEST_CALL / self.pair_cost / WIDTH))
        kinds = {"PRUNES": self.name == "pruned", "RAGGED": bool(shortest < longest)}
        for span in unless_abandoned(slices(len(self.rows), size)):
            self._run(warp_rows, operands, best, series, scratch, span.start, span.stop, **kinds)
        return result_in(best)


class PrunedSeries(SeriesScan):
    """Warps only the rows whose bounds are in reach, and only while they can still end in reach."""

    name = "pruned"


def _envelopes(queries: np.ndarray, steps: int) -> np.ndarray:
    """Return the (queries, 2, columns) lowest and highest values within `steps` of each place."""
    result, done = np.stack([-queries, queries], axis=1), 0
    while step := min(done + 1, steps - done):
        before = result.copy()
        np.fmax(result[..., step:], before[..., :-step], out=result[..., step:])
        np.fmax(result[..., :-step], before[..., step:], out=result[..., :-step])
        done += step
    result[:, 0] *= -1
    return result
