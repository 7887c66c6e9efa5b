"""Sketch the training rows, group near ones into tiles, and lay those out for the kernel."""

from typing import NamedTuple

import numpy as np

from knncli.kernels.bounds import Tiles
from knncli.kernels.candidates import Margins
from knncli.kernels.vectors import aligned_empty
from knncli.resources import in_threads, slices
from knncli.search.duplicates import Duplicates
from knncli.search.methods.partition import Partition, partition
from knncli.search.methods.sketch import Sketcher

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
        margins = Margins(sketcher.stretch, self._rounding + rounding, sketcher.cosine_error)
        sketched = SketchedQueries(sketches, offsets, heads, homes, margins)
        return sketched, np.argsort(leaves)

    def visits(self, sketched: SketchedQueries, members: np.ndarray) -> np.ndarray:
        """List a batch's home tiles, and then all the tiles from the nearest to the farthest."""
        middle = sketched.heads[members].sum(axis=0, dtype=np.float32) / max(1, len(members))
        gaps = (self._centres - middle) * self._weights
        homes = np.flatnonzero(np.bincount(sketched.homes[members]))
        return np.append(~homes, np.argsort(np.einsum("ij,ij->i", gaps, gaps)))

    def _blocks(self, sketches: np.ndarray, cells: Partition) -> tuple[np.ndarray, np.ndarray]:
        """Turn the (rows, width) sketches into the `blocks` and `offsets` of `Tiles`."""
        block, stages = self.sketcher.block, len(self.sketcher.stage_ends)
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
        stages = np.split(sketches, self.sketcher.stage_ends, axis=-1)[:-1]
        if self.sketcher.norm == 2:
            sums = [np.einsum("...j,...j", part, part, dtype=np.int32) for part in stages]
        else:
            sums = [np.einsum("...j->...", part, dtype=np.int32) for part in stages]
        return np.stack(sums, axis=-1)
