"""The compiled search methods. Each orders the queries, and then fills one batch's lists."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from knncli.kernels import kdtree, pruned, scan
from knncli.kernels.compiling import run
from knncli.kernels.lists import Found
from knncli.search.definition import Space
from knncli.search.partition import Partition, partition
from knncli.search.sketch import Sketcher
from knncli.search.threads import in_threads, slices

Fill = Callable[[np.ndarray, Found], None]
"""Given the numbers of some queries, fills their lists."""

MOST_BYTE_COLUMNS = (2**31 - 1) // 255**2
LEAF_ROWS = 16
TILE_ROWS = 384
BATCH = 256
HEAD_COLUMNS = 16  # sketch coordinates that tiles are cut by and boxed in


class Scan:
    """Measures every row. The other methods inherit how a kernel is given its job."""

    name = "scan"

    def __init__(self, space: Space, rows: np.ndarray) -> None:
        self.space, self.rows = space, rows
        numeric = rows.shape[1] - space.categories
        self.units = np.ones(numeric) if space.units is None else space.units

    def batch_size(self, queries: int, k: int, threads: int) -> int:
        """Small enough to share among the threads, large enough to be worth handing to one."""
        worthwhile = 2**20 // (self.rows.size + 8 * len(self.rows) + 400 * k)
        return max(min(16, math.ceil(queries / threads)), worthwhile)

    def prepare(self, queries: np.ndarray, threads: int) -> tuple[np.ndarray, Fill]:
        def fill(members: np.ndarray, found: Found) -> None:
            self._run(scan.scan_rows, queries[members], found, np.empty(len(members)))

        return np.arange(len(queries)), fill

    def all_distances(self, queries: np.ndarray) -> np.ndarray:
        result = np.empty((len(queries), len(self.rows)))
        self._run(scan.all_distances, queries, result)
        return result

    def _run(self, kernel: Callable, queries: np.ndarray, *arguments: Any, **more: Any) -> None:
        space, rows = self.space, self.rows
        in_bytes = (
            rows.dtype == queries.dtype == np.uint8
            and space.metric.p in (1, 2, np.inf)
            and space.units is None
            and not space.categories
            and rows.shape[1] <= MOST_BYTE_COLUMNS
        )
        run(
            kernel,
            (rows, np.ascontiguousarray(queries, None if in_bytes else float), self.units),
            *arguments,
            P=space.metric.p,
            WHOLE_P=space.whole_p,
            COSINE=space.metric.name == "cosine",
            BYTES=in_bytes,
            SCALED=space.units is not None,
            CATEGORIES=space.categories > 0,
            **more,
        )


class KdTree(Scan):
    name = "kdtree"

    def __init__(
        self, space: Space, rows: np.ndarray, chosen: np.ndarray | None, threads: int
    ) -> None:
        """`chosen` are the rows to index, or None for all."""
        super().__init__(space, rows)
        rows = rows if chosen is None else rows[chosen]
        weights = np.append(1 / self.units, np.full(space.categories, 1e-3))
        self.cells = cells = partition(rows, LEAF_ROWS, threads, weights=weights)
        self.rows = cells.points.reshape(-1, rows.shape[1])
        self.row_ids = _row_ids(cells, chosen).ravel()
        leaves = len(cells.points)
        self.boxes = boxes = np.zeros((2 * leaves, 2, rows.shape[1]))
        boxes[leaves:] = cells.leaf_boxes()
        while (leaves := leaves // 2) > 0:
            left, right = boxes[2 * leaves : 4 * leaves : 2], boxes[2 * leaves + 1 : 4 * leaves : 2]
            np.minimum(left[:, 0], right[:, 0], out=boxes[leaves : 2 * leaves, 0])
            np.maximum(left[:, 1], right[:, 1], out=boxes[leaves : 2 * leaves, 1])

    def batch_size(self, queries: int, k: int, threads: int) -> int:
        return max(64, 2**18 // (k + 20) >> min(8, max(0, self.rows.shape[1] - 3)))

    def prepare(self, queries: np.ndarray, threads: int) -> tuple[np.ndarray, Fill]:
        def fill(members: np.ndarray, found: Found) -> None:
            stack = np.empty((64, 2))
            batch = queries.take(members, axis=0)
            self._run(kdtree.walk_tree, batch, found, self.row_ids, self.boxes, stack)

        # Neighbouring queries read the same leaves, which are then still in the cache.
        places = self.cells.locate(queries, most_levels=min(12, len(queries).bit_length() - 4))
        return np.argsort(places.astype(np.int16), kind="stable"), fill


class Pruned(Scan):
    name = "pruned"

    def __init__(
        self, space: Space, rows: np.ndarray, chosen: np.ndarray | None, threads: int, queries: int
    ) -> None:
        super().__init__(space, rows)
        rows = rows if chosen is None else rows[chosen]
        self.sketcher = Sketcher(space, rows, queries)
        sketches, self.rounding = self.sketcher.sketch(rows, threads)
        widest = np.argsort(-self.sketcher.spreads)[:HEAD_COLUMNS]
        # Kernels read pairs, so an odd number of columns is joined by the sketch's last, of zeros.
        self.head = np.append(widest, -1) if len(widest) % 2 else widest
        heads = sketches.take(self.head, axis=1)
        self.cells = cells = partition(heads, TILE_ROWS, threads, multiple=pruned.BLOCK)
        tiles, steps = len(cells.points), sketches.shape[1] // 2
        members = cells.sources.reshape(tiles, -1, pruned.BLOCK)
        blocks = np.empty((tiles, members.shape[1], steps, pruned.BLOCK), np.int32)

        def lay_out(task: slice) -> None:
            blocks[task] = sketches.view(np.int32).take(members[task], axis=0).swapaxes(2, 3)

        list(in_threads(lay_out, slices(tiles, 2**18 // blocks[0].size), threads))
        boxes = cells.leaf_boxes()
        self.index = blocks, _row_ids(cells, chosen), boxes.view(np.int32)
        self.centres = cells.points[:, :: pruned.BLOCK // 2].mean(axis=1, dtype=np.float32)

    def batch_size(self, queries: int, k: int, threads: int) -> int:
        return min(BATCH, max(32, math.ceil(queries / threads)))

    def prepare(self, queries: np.ndarray, threads: int) -> tuple[np.ndarray, Fill]:
        sketcher = self.sketcher
        sketches, rounding = sketcher.sketch(queries, threads)
        margins = sketcher.stretch, self.rounding + rounding, sketcher.cosine_error
        heads = sketches.take(self.head, axis=1)
        homes = self.cells.locate(heads).astype(np.int32)

        def fill(members: np.ndarray, found: Found) -> None:
            padded = np.resize(members, len(members) + -len(members) % pruned.BLOCK)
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
            arguments = found, self.index, batch, scratch
            self._run(pruned.search_tiles, queries[members], *arguments, NORM=sketcher.norm)

        return np.argsort(homes), fill


def _row_ids(cells: Partition, chosen: np.ndarray | None) -> np.ndarray:
    return cells.row_ids if chosen is None else np.append(chosen, -1)[cells.row_ids]
