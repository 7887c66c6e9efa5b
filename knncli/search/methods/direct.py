"""Measure every row with NumPy, which needs nothing compiled or built."""

import numpy as np

from knncli.search import definition
from knncli.search.methods.method import Answer, Method, Question, Workload
from knncli.search.searcher import NO_ROW, Neighbours
from knncli.search.values import TrainingRows


class Direct(Method):
    """This is the scan of a job that is too small to be worth a kernel."""

    name = "scan"

    def __init__(self, training: TrainingRows, workload: Workload) -> None:
        super().__init__(training, workload)
        training.check()

    def batch_size(self, question: Question) -> int:
        return definition.VALUES_AT_ONCE // self.rows.size

    def search(self, question: Question, members: np.ndarray) -> Answer:
        queries = question.queries[members, None]
        distances = definition.distances(self.space, self.rows[None], queries)
        rows = np.broadcast_to(np.arange(len(self.rows)), distances.shape)
        return answer_from(distances, rows, question, members)


def answer_from(
    distances: np.ndarray, rows: np.ndarray, question: Question, members: np.ndarray
) -> Answer:
    """Pick the answer from the (batch, n) distances to (batch, n) rows, in rising order."""
    if question.radii is None:
        return Answer(_smallest(distances, rows, question.k))
    radii = question.radii[members, None]
    tied, places = np.nonzero(distances == radii)
    farther = _smallest(np.where(distances > radii, distances, np.inf), rows, question.k)
    farther.rows[np.isinf(farther.distances)] = NO_ROW
    return Answer(farther, tied, rows[tied, places])


def _smallest(distances: np.ndarray, rows: np.ndarray, k: int) -> Neighbours:
    """Keep the k smallest in each line of a matrix. Earlier places win ties."""
    each = np.arange(len(distances))[:, None]
    if distances.shape[1] > 2 * k + 32:  # then it pays to sort only those k
        kth = np.partition(distances, k - 1, axis=1)[:, k - 1, None]
        nearer, tied = distances < kth, distances == kth
        room = k - nearer.sum(axis=1, keepdims=True)
        places = np.nonzero(nearer | (tied & (tied.cumsum(axis=1) <= room)))[1].reshape(-1, k)
        distances, rows = distances[each, places], rows[each, places]
    order = np.argsort(distances, axis=1, kind="stable")[:, :k]
    return Neighbours(distances[each, order], rows[each, order])
