"""Halve the rows again and again at the median of their widest column, into equal leaves."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from knncli.resources import in_threads, slices
from knncli.search.duplicates import Duplicates

ROWS_PER_TASK = 2**15
MOST_LEVELS_AT_ONCE = 4
SPREAD_SAMPLE = 32  # rows of a node that decide its widest column


@dataclass(frozen=True)
class Partition:
    """Node 1 is the root, and node n has children 2n and 2n+1.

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
