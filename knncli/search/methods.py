"""The compiled search methods. Each orders the queries, and then fills one batch's lists."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from knncli.kernels import kdtree, pruned, scan
from knncli.kernels.compiling import run
from knncli.kernels.vectors import aligned_empty
from knncli.neighbours import Neighbours, merged
from knncli.search.copies import Copies, find_copies
from knncli.search.definition import Space
from knncli.search.lists import Lists
from knncli.search.partition import Partition, partition
from knncli.search.sketch import Sketcher
from knncli.search.threads import in_threads, single_threaded_blas, slices

Fill = Callable[[np.ndarray, int, np.ndarray | float, Any], Neighbours]
"""Searches for the queries of the given numbers. The other arguments are those of `Lists`."""

MOST_BYTE_COLUMNS = (2**31 - 1) // 255**2
MOST_UNROLLED_COLUMNS = 4
TASK_COST = 150_000  # nanoseconds of work that are worth handing to a thread
SUSPICIOUS_SUM = 1e300  # just under the values that `check_finite` refuses
LEAF_ROWS = 32
TILE_ROWS = 384
TILE_BATCH = 256
HEAD_COLUMNS = 16  # sketch coordinates that tiles are cut by and boxed in


class Method:
    name: str
    copies: Copies | None = None

    def __init__(self, space: Space, rows: np.ndarray) -> None:
        self.space, self.rows = space, rows
        self.units = (
            np.ones(rows.shape[1] - space.categories) if space.units is None else space.units
        )

    def batch_size(self, queries: int, k: int, threads: int) -> int:
        raise NotImplementedError

    def prepare(self, queries: np.ndarray, threads: int) -> tuple[np.ndarray, Fill]:
        """The order in which to cut the queries into batches, and what searches one batch."""
        raise NotImplementedError

    def _distinct_rows(self, threads: int) -> np.ndarray:
        self.copies = find_copies(self.rows, threads)
        return self.rows[self.copies.firsts] if self.copies else self.rows

    def _row_ids(self, cells: Partition) -> np.ndarray:
        return np.append(self.copies.firsts, -1)[cells.row_ids] if self.copies else cells.row_ids

    def _run(
        self, kernel: Callable, queries: np.ndarray, lists: Lists, *arguments: Any, **more: Any
    ) -> Any:
        space, rows, columns = self.space, self.rows, self.rows.shape[1]
        in_bytes = (
            rows.dtype == queries.dtype == np.uint8
            and space.metric.p in (1, 2, math.inf)
            and space.units is None
            and not space.categories
            and MOST_UNROLLED_COLUMNS < columns <= MOST_BYTE_COLUMNS
        )
        return run(
            kernel,
            (rows, np.ascontiguousarray(queries, None if in_bytes else float), self.units),
            lists.found,
            *arguments,
            P=space.metric.p,
            WHOLE_P=space.whole_p,
            COSINE=space.metric.name == "cosine",
            BYTES=in_bytes,
            SCALED=space.units is not None,
            CATEGORIES=space.categories > 0,
            FEW_COLUMNS=columns if columns <= MOST_UNROLLED_COLUMNS else 0,
            HEAP=lists.as_heaps,
            **more,
        )


class Scan(Method):
    name = "scan"

    def __init__(self, space: Space, rows: np.ndarray, check_rows: Callable[[], None]) -> None:
        """Checking the rows takes as long as one query, so L1 and L2 do it only on suspicion."""
        super().__init__(space, rows)
        self.check_rows, self.query_cost = check_rows, rows.nbytes // 48 + len(rows)
        if space.metric.name not in ("l1", "l2") or space.categories:
            check_rows()

    def batch_size(self, queries: int, k: int, threads: int) -> int:
        even_share = min(math.ceil(queries / threads), max(16, 10**7 // self.query_cost))
        return max(even_share, TASK_COST // (self.query_cost + 30 * k))

    def prepare(self, queries: np.ndarray, threads: int) -> tuple[np.ndarray, Fill]:
        # A lone query cannot be shared among threads, but its rows can.
        parts = min(threads, 1 + self.query_cost // (2 * TASK_COST)) if len(queries) == 1 else 1
        spans = slices(len(self.rows), math.ceil(len(self.rows) / parts))

        def fill(members: np.ndarray, k: int, reach: Any, ties: Any) -> Neighbours:
            def search(span: slice) -> Neighbours:
                lists = Lists(len(members), k, reach, ties)
                if (
                    not self._run(scan.scan_rows, queries[members], lists, span.start, span.stop)
                    < SUSPICIOUS_SUM
                ):
                    self.check_rows()
                return lists.finish()

            best, *others = in_threads(search, spans, threads if ties is None else 1)
            for other in others:
                best = merged(best, other, 0, k)
            return best

        return np.arange(len(queries)), fill


class KdTree(Method):
    name = "kdtree"

    def __init__(self, space: Space, rows: np.ndarray, threads: int, queries: int) -> None:
        super().__init__(space, rows)
        rows = self._distinct_rows(threads)
        weights = np.append(1 / self.units, np.full(space.categories, 1e-3))
        # For few queries, the last levels would cost more to build than they save.
        leaf_rows = min(max(LEAF_ROWS, len(rows) // queries), 512)
        self.cells = cells = partition(rows, leaf_rows, threads, weights=weights)
        self.rows = cells.points.reshape(-1, rows.shape[1])
        self.row_ids = self._row_ids(cells).ravel()
        leaves = len(cells.points)
        self.boxes = boxes = np.zeros((2 * leaves, 2, rows.shape[1]))
        boxes[leaves:] = cells.leaf_boxes()
        while (leaves := leaves // 2) > 0:
            left, right = boxes[2 * leaves : 4 * leaves : 2], boxes[2 * leaves + 1 : 4 * leaves : 2]
            np.minimum(left[:, 0], right[:, 0], out=boxes[leaves : 2 * leaves, 0])
            np.maximum(left[:, 1], right[:, 1], out=boxes[leaves : 2 * leaves, 1])

    def batch_size(self, queries: int, k: int, threads: int) -> int:
        query_cost = 30 * (k + 8) << min(8, max(0, self.rows.shape[1] - 3))
        even_share = min(math.ceil(queries / threads), max(16, 2 * 10**6 // query_cost))
        return max(even_share, TASK_COST // query_cost)

    def prepare(self, queries: np.ndarray, threads: int) -> tuple[np.ndarray, Fill]:
        def fill(members: np.ndarray, k: int, reach: Any, ties: Any) -> Neighbours:
            lists = Lists(len(members), k, reach, ties, self.copies)
            batch, leaf_size = queries.take(members, axis=0), self.cells.points.shape[1]
            scratch = np.empty((64, 2)), np.empty(leaf_size), np.empty(leaf_size, np.intp)
            self._run(kdtree.search_tree, batch, lists, (self.row_ids, self.boxes), scratch)
            return lists.finish()

        if self.rows.nbytes < 2**19:
            return np.arange(len(queries)), fill
        # Neighbouring queries read the same leaves, which are then still in the cache.
        places = self.cells.locate(queries, most_levels=min(10, len(queries).bit_length() - 4))
        return np.argsort(places.astype(np.int16), kind="stable"), fill


class Pruned(Method):
    name = "pruned"

    @single_threaded_blas()
    def __init__(self, space: Space, rows: np.ndarray, threads: int, queries: int) -> None:
        super().__init__(space, rows)
        rows = self._distinct_rows(threads)
        self.sketcher = Sketcher(space, rows, queries)
        sketches, self.rounding = self.sketcher.sketch(rows, threads)
        widest = np.argsort(-self.sketcher.spreads)[:HEAD_COLUMNS]
        # Kernels read pairs, so an odd number of columns is joined by the sketch's last, of zeros.
        self.head = np.append(widest, -1) if len(widest) % 2 else widest
        heads = sketches.take(self.head, axis=1)
        self.cells = cells = partition(heads, TILE_ROWS, threads, multiple=pruned.BLOCK)
        tiles, steps = len(cells.points), sketches.shape[1] // 2
        members = cells.sources.reshape(tiles, -1, pruned.BLOCK)
        blocks = aligned_empty((tiles, members.shape[1], steps, pruned.BLOCK), np.int32)

        def lay_out(task: slice) -> None:
            blocks[task] = sketches.view(np.int32).take(members[task], axis=0).swapaxes(2, 3)

        list(in_threads(lay_out, slices(tiles, 2**17 // blocks[0].size), threads))
        self.index = blocks, self._row_ids(cells), cells.leaf_boxes().view(np.int32)
        self.centres = cells.points[:, :: pruned.BLOCK // 2].mean(axis=1, dtype=np.float32)

    def batch_size(self, queries: int, k: int, threads: int) -> int:
        most = TILE_BATCH * max(1, 2**18 // (len(self.rows) + self.index[0].size + 3000 * k))
        batches = threads * math.ceil(queries / most / threads)
        return max(32, math.ceil(queries / batches))

    @single_threaded_blas()
    def prepare(self, queries: np.ndarray, threads: int) -> tuple[np.ndarray, Fill]:
        sketcher = self.sketcher
        sketches, rounding = sketcher.sketch(queries, threads)
        margins = sketcher.stretch, self.rounding + rounding, sketcher.cosine_error
        heads = sketches.take(self.head, axis=1)
        homes = self.cells.locate(heads).astype(np.int32)

        def fill(members: np.ndarray, k: int, reach: Any, ties: Any) -> Neighbours:
            lists = Lists(len(members), k, reach, ties, self.copies)
            padded = np.append(members, np.zeros(-len(members) % pruned.BLOCK, np.intp))
            offsets = self.centres - heads[members].mean(axis=0, dtype=np.float32)
            batch = (
                sketches[members].view(np.int32),
                np.ascontiguousarray(heads[padded].view(np.int32).T),
                homes[padded],
                np.argsort(np.einsum("ij,ij->i", offsets, offsets)),
                margins,
            )
            scratch = (
                np.zeros(len(padded), np.int32),
                np.empty(len(padded) + pruned.GROUP, np.intp),
                np.empty((pruned.GROUP, pruned.BLOCK), np.int32),
                np.empty((len(members) * pruned.BLOCK, 3), np.intp),
            )
            arguments = lists, self.index, batch, scratch
            self._run(pruned.search_tiles, queries[members], *arguments, NORM=sketcher.norm)
            return lists.finish()

        return np.argsort(homes), fill
