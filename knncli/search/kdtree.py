"""The kd-tree, which suits few columns: pass over the boxes of rows that are out of reach.

Nodes are cut at midpoints, not at medians. In skewed data, medians leave long, thin boxes, and a
query in the tail reaches a great many of those.
"""

import math
from functools import partial

import numpy as np

from knncli.kernels.tree import LANES, Tree, Walk, search_tree
from knncli.resources import in_threads, slices
from knncli.search.compiled import Compiled, result_in, tree_query_cost
from knncli.search.methods import (
    LONGEST_CALL,
    NONE,
    SHORTEST_TASK,
    BatchResult,
    Request,
    Workload,
    numeric_points,
)
from knncli.search.space import Norm
from knncli.search.values import TrainingRows

LEAF_ROWS, MOST_LEAF_ROWS = 64, 512
BATCH = 1024  # takes far under a second, even where a query costs many times the estimate
ROWS_PER_TASK = 2**15
MOST_SORTS = 16  # of one row; after that, a node stays a leaf however large it is
MOST_KEY_COLUMNS = 12
MOST_CELL_BITS = 10  # of a key, for each of its columns


class KdTree(Compiled):
    """Its boxes hold the distinct rows, or their points if the metric's `Bound` has its own."""

    name = "kdtree"
    is_costly_to_build = True
    most_unrolled_columns = 7  # with more, the formula sums in another order

    def __init__(self, training: TrainingRows, workload: Workload) -> None:
        super().__init__(training, workload)
        training.check()
        points, bound = self._points_of(self._distinct_rows()), self.space.bound
        # A higher norm is never longer, and a whole power is far quicker than any other.
        power = Norm(float(np.ceil(bound.p))).whole_p
        is_exact = power == bound.p and self.constants["FEW_COLUMNS"] and not self.space.categories
        self.constants |= {"RADIUS": bound.radius, "POWER": power, "SUMS_ARE_EXACT": bool(is_exact)}
        if bound.points:
            self.units = np.ones(width := points.shape[1])
            self.constants |= {"FEW_COLUMNS": width, "SUMS_ARE_EXACT": False}
        self.weights = np.append(1 / self.units, np.full(self.space.categories, 1e-3))
        # For few queries, the last levels would cost more to build than they save.
        leaf_rows = min(max(LEAF_ROWS, len(points) // workload.queries), MOST_LEAF_ROWS)
        placed, row_ids, spans, parents = cut_into_nodes(points, self.weights, leaf_rows)
        if self.duplicates:
            row_ids = self.duplicates.firsts[row_ids]
        children, inner = np.zeros(len(spans), np.intp), np.concatenate([NONE, *parents])
        children[inner] = 2 + 2 * np.arange(len(inner))
        boxes = node_boxes(placed[:, : len(points)], spans, children, parents)
        self.tree, self.depth = Tree(placed, row_ids, spans, children, boxes), len(parents)

    def _points_of(self, rows: np.ndarray) -> np.ndarray:
        if not self.space.bound.points:
            return rows
        parts = [rows[part] for part in slices(len(rows), ROWS_PER_TASK)] or [rows]
        return np.vstack(list(in_threads(partial(numeric_points, self.space), parts, self.threads)))

    def prepare(self, request: Request) -> tuple[Request, np.ndarray]:
        """Order the queries as a tree of their own would, so that a packet's lie close together."""
        request = self._narrowed(request)
        points = self._points_of(request.queries)
        return request._replace(prepared=points), cut_into_nodes(points, self.weights, LEAF_ROWS)[1]

    def batch_size(self, request: Request) -> int:
        cost = tree_query_cost(self.space, self.rows, request.k)
        even_share = math.ceil(len(request.queries) / self.threads)
        return int(max(min(even_share, BATCH, LONGEST_CALL / cost), SHORTEST_TASK / cost))

    def search(self, request: Request, members: np.ndarray) -> BatchResult:
        operands = self._operands(self.rows, request, members)
        best = self._best_rows(request, members)
        points = np.zeros((len(self.weights), len(members) + LANES))
        points[:, : len(members)] = request.prepared.take(members, axis=0).T
        ceilings, room = np.full(points.shape[1], -1.0), 2 * self.depth + 1
        walk = Walk(points, self.units, ceilings, np.empty(room, np.intp), np.empty((room, LANES)))
        self._run(search_tree, operands, best, self.tree, walk)
        return result_in(best)


def cut_into_nodes(
    rows: np.ndarray, weights: np.ndarray, leaf_rows: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[np.ndarray]]:
    """Cut (rows, columns), whose widths the (columns,) `weights` scale, down to `leaf_rows`.

    Returns:
        The `points`, `row_ids` and `spans` of a `Tree`, and the nodes that each step has cut. Their
        children are numbered in that order.
    """
    count, columns = rows.shape
    points, row_ids = np.zeros((columns, count + LANES), rows.dtype), np.arange(count)
    points[:, :count] = rows.T
    spans, parents = np.array([[0, 0], [0, count]]), []
    crowded = [1] if count > leaf_rows else []  # too large, but the keys cannot cut them
    for _ in range(MOST_SORTS):
        if not crowded:
            break
        nodes, crowded = np.array(crowded)[spans[crowded, 0].argsort()], []
        keys = sort_in_z_order(points, row_ids, spans[nodes], weights)
        while len(nodes):
            starts, stops = spans[nodes].T
            differing = keys[starts] ^ keys[stops - 1]
            crowded += nodes[differing == 0].tolist()
            nodes, starts, stops, differing = np.array([nodes, starts, stops, differing])[
                :, differing > 0
            ]
            highest_bit = np.frexp(differing)[1] - 1
            cuts = keys.searchsorted(keys[stops - 1] >> highest_bit << highest_bit)
            halves = np.column_stack([starts, cuts, cuts, stops]).reshape(-1, 2)
            parents.append(nodes)
            nodes = len(spans) + np.flatnonzero(halves[:, 1] - halves[:, 0] > leaf_rows)
            spans = np.concatenate([spans, halves])
    return points, row_ids, spans, parents


@np.errstate(all="ignore")  # a poor order costs time, never a neighbour
def sort_in_z_order(
    points: np.ndarray, row_ids: np.ndarray, spans: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Sort the places within some rising (nodes, 2) spans, and return the (places,) rising keys.

    Each bit of a key halves the cube around a node's points, in each of the widest columns in turn.
    So one sort makes many levels of cuts.
    """
    sizes = spans[:, 1] - spans[:, 0]
    firsts, count = sizes.cumsum() - sizes, int(sizes.sum())
    places = (spans[:, 0] - firsts).repeat(sizes) + np.arange(count)
    some = points.take(places, axis=1)
    lows = np.minimum.reduceat(some, firsts, axis=1).astype(float)
    widths = (np.maximum.reduceat(some, firsts, axis=1) - lows) * weights[:, None]
    sides = widths.max(axis=0).clip(1e-300)
    columns = np.argsort((widths / sides * sizes).sum(axis=1))[-MOST_KEY_COLUMNS:]

    # Sorting keys with their places in the last bits is several times faster than `argsort`.
    place_bits = count.bit_length()
    bits = min((63 - place_bits - len(spans).bit_length()) // len(columns), MOST_CELL_BITS)
    spread = sum((np.arange(2**bits) >> bit & 1) << (bit * len(columns)) for bit in range(bits))
    keys = (np.arange(len(spans)) << (bits * len(columns) + place_bits)).repeat(sizes)
    keys |= np.arange(count)
    for rank, column in enumerate(columns):
        cells = some[column] - lows[column].repeat(sizes)
        cells *= (2**bits * weights[column] / sides).repeat(sizes)
        keys |= np.take(spread << (rank + place_bits), cells.astype(np.intp), mode="clip")
    keys.sort()

    order, all_keys = keys & (2**place_bits - 1), np.zeros_like(row_ids)
    for values, unsorted in zip([*points, row_ids], [*some, row_ids[places]], strict=True):
        values[places] = unsorted.take(order)
    all_keys[places] = keys >> place_bits
    return np.maximum.accumulate(all_keys)


def node_boxes(
    points: np.ndarray, spans: np.ndarray, children: np.ndarray, parents: list[np.ndarray]
) -> np.ndarray:
    """Return the (nodes, 2, columns) lowest and highest of the (columns, places) points."""
    leaves = np.flatnonzero(children == 0)[1:]
    leaves = leaves[spans[leaves, 0].argsort()]
    boxes = np.zeros((len(spans), 2, len(points)))
    for side, extreme in zip(boxes.swapaxes(0, 1), [np.minimum, np.maximum], strict=True):
        side[leaves] = extreme.reduceat(points, spans[leaves, 0], axis=1).T
        for nodes in reversed(parents):
            side[nodes] = extreme(side[children[nodes]], side[children[nodes] + 1])
    return boxes
