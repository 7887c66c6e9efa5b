"""Search a kd-tree, which suits few columns."""

import math

import numpy as np

from knncli.kernels.kdtree import CHUNK, Tree, TreeScratch, search_tree
from knncli.search.methods.compiled import Compiled, answer_in
from knncli.search.methods.method import SHORTEST_TASK, Answer, Question, Workload
from knncli.search.methods.partition import partition
from knncli.search.plan import tree_query_cost
from knncli.search.values import TrainingRows

LEAF_ROWS = 32
MOST_LEAF_ROWS = 512
CACHED_BYTES = 2**19  # rows that stay in the processor's cache in any order of queries
TASK_COST = 4e6  # nanoseconds; far under a second, since a query can cost many times the estimate


class KdTree(Compiled):
    """Holds a copy of the distinct rows as (places, columns) `points`, in leaf order."""

    name = "kdtree"

    def __init__(self, training: TrainingRows, workload: Workload) -> None:
        super().__init__(training, workload)
        training.check()
        rows = self._distinct_rows()
        weights = np.append(1 / self.units, np.full(self.space.categories, 1e-3))
        # For few queries, the last levels would cost more to build than they save.
        leaf_rows = min(max(LEAF_ROWS, len(rows) // workload.queries), MOST_LEAF_ROWS)
        self.cells = partition(rows, leaf_rows, self.threads, weights=weights)
        self.points = self.cells.points.reshape(-1, rows.shape[1])
        self.tree = Tree(
            self.cells.row_numbers(self.duplicates), _node_boxes(self.cells.leaf_boxes())
        )

    def prepare(self, question: Question) -> tuple[Question, np.ndarray]:
        question = self._narrowed(question)
        if self.points.nbytes < CACHED_BYTES:
            return super().prepare(question)
        # Neighbouring queries read the same leaves, which are then still in the cache.
        levels = min(10, len(question.queries).bit_length() - 4)
        places = self.cells.locate(question.queries, most_levels=levels)
        return question, np.argsort(places.astype(np.int16), kind="stable")

    def batch_size(self, question: Question) -> int:
        cost = tree_query_cost(self.space, self.points, question.k)
        even_share = math.ceil(len(question.queries) / self.threads)
        return int(max(min(even_share, TASK_COST / cost), SHORTEST_TASK / cost))

    def search(self, question: Question, members: np.ndarray) -> Answer:
        operands = self._operands(self.points, question, members)
        best, leaf_size = self._best_rows(question, members), self.cells.points.shape[1]
        scratch = TreeScratch(np.empty((64, 2)), np.full(leaf_size + CHUNK, np.nan))
        self._run(search_tree, operands, best, self.tree, scratch)
        return answer_in(best)


def _node_boxes(leaf_boxes: np.ndarray) -> np.ndarray:
    """Extend the (leaves, 2, columns) boxes to those of all (2 * leaves) nodes."""
    level = len(leaf_boxes)
    boxes = np.zeros((2 * level, *leaf_boxes.shape[1:]))
    boxes[level:] = leaf_boxes
    while (level := level // 2) > 0:
        left, right = boxes[2 * level : 4 * level : 2], boxes[2 * level + 1 : 4 * level : 2]
        np.minimum(left[:, 0], right[:, 0], out=boxes[level : 2 * level, 0])
        np.maximum(left[:, 1], right[:, 1], out=boxes[level : 2 * level, 1])
    return boxes
