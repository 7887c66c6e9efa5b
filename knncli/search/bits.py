"""The pruned search for `hamming` and `jaccard`, which holds rows of bits packed."""

import math

import numpy as np

from knncli.jit.language import aligned_empty
from knncli.jit.machine import run
from knncli.kernels.bits import AT_ONCE, BLOCK_ROWS, Blocks, SetBits, search_blocks
from knncli.kernels.topk import STRIDE
from knncli.resources import in_threads, slices, unless_abandoned
from knncli.search.compiled import Scan, list_cost, result_in
from knncli.search.methods import LONGEST_CALL, BatchResult, Request, Workload
from knncli.search.metrics import Mismatches
from knncli.search.values import TrainingRows

TASK_VALUES = 2**21
BATCH = 512  # queries that share each read of a block
PLACE_VALUES = 1 << np.arange(8, dtype=np.uint8)


class PackedBits(Scan):
    """Rules out the rows that share too few bits with a query. Values that are no bits are scanned."""

    is_costly_to_build = True

    def __init__(self, training: TrainingRows, workload: Workload) -> None:
        super().__init__(training, workload)
        assert isinstance(self.space.formula, Mismatches)
        self.skips_zeros = self.space.formula.skips_zeros
        self.blocks: Blocks | None = None
        parts = [self.rows[at] for at in slices(len(self.rows), TASK_VALUES // self.rows.shape[1])]
        sizes = list(in_threads(self._sizes, parts, self.threads))
        if all(part is not None for part in sizes):
            self.name, self.blocks = "pruned", self._packed(np.hstack(sizes))  # type: ignore[arg-type]

    def _sizes(self, rows: np.ndarray) -> np.ndarray | None:
        """Count the bits that each of the (rows, columns) has set, if they hold nothing but bits."""
        if rows.dtype != np.uint8 or rows.max() > 1:
            if not self.skips_zeros:
                return None
            rows = rows != 0
        return np.bitwise_count(np.packbits(rows, axis=1)).sum(axis=1, dtype=np.int64)

    def _packed(self, sizes: np.ndarray) -> Blocks:
        order, columns = np.argsort(sizes), self.rows.shape[1]
        places = np.pad(order, (0, -len(order) % BLOCK_ROWS)).reshape(-1, BLOCK_ROWS // 8, 8)
        words = aligned_empty((len(places), columns + 1, STRIDE), np.int64)
        words[:, -1] = 0

        def fill(part: slice) -> None:
            for block in range(part.start, part.stop):
                is_set = (self.rows[places[block]] != 0).view(np.uint8)
                # This is `packbits` along the rows, and several times faster.
                words[block, :-1].view(np.uint8).T[:] = np.einsum("gbc,b->gc", is_set, PLACE_VALUES)

        tasks = slices(len(words), TASK_VALUES // (BLOCK_ROWS * columns))
        list(in_threads(fill, tasks, self.threads))
        return Blocks(words, order, sizes[order])

    def prepare(self, request: Request) -> tuple[Request, np.ndarray]:
        request, order = super().prepare(request)
        return request._replace(
            prepared=self._sizes(request.queries) if self.blocks else None
        ), order

    def batch_size(self, request: Request) -> int:
        if request.prepared is None:
            return super().batch_size(request)
        most = min(BATCH, TASK_VALUES // self.rows.shape[1])
        most = min(most, int(LONGEST_CALL / list_cost(request.k, len(self.rows))))
        return min(most, max(16, math.ceil(len(request.queries) / self.threads)))

    def search(self, request: Request, members: np.ndarray) -> BatchResult:
        if request.prepared is None or self.blocks is None:
            return super().search(request, members)
        sizes, columns = request.prepared[members], self.rows.shape[1]
        width = AT_ONCE * math.ceil(sizes.max(initial=1) / AT_ONCE)
        listed = np.full((len(members), width), columns, np.int32)
        set_bits = np.flatnonzero(request.queries[members] != 0)
        listed[np.arange(width) < sizes[:, None]] = set_bits % columns
        queries, best = (
            SetBits(listed, sizes, np.zeros_like(sizes)),
            self._best_rows(request, members),
        )
        arguments = self.blocks, queries, best.lists, aligned_empty((64, STRIDE), np.int64)
        constants = {"SKIPS_ZEROS": self.skips_zeros, "LONG_LISTS": best.are_long}
        worst_block = max(1, len(members)) * (2 * width + 20 * BLOCK_ROWS)  # nanoseconds
        for part in unless_abandoned(
            slices(len(self.blocks.words), int(LONGEST_CALL / worst_block))
        ):
            run(search_blocks, *arguments, part.start, part.stop, **constants)
        return result_in(best)
