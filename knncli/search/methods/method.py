"""What `Index` asks of every method."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from knncli.search.duplicates import Duplicates
from knncli.search.searcher import Neighbours
from knncli.search.values import TrainingRows

# Nanoseconds on one core. Python sees Ctrl-C only between the calls that it makes.
LONGEST_CALL = 2e8
SHORTEST_TASK = 1.5e5  # that is worth handing to a thread
NONE = np.empty(0, np.int64)


class Workload(NamedTuple):
    """The search that a method is built for. It may be asked for others later."""

    queries: int
    k: int
    threads: int


class Question(NamedTuple):
    """What to find for some queries.

    Args:
        queries: (queries, columns) checked values.
        k: The length of each list.
        reach: (queries,) rows farther than this may be left out, and `NO_ROW` then fills the list.
        radii: (queries,) if given, rows at this distance are reported as tied, and only rows past
            it are listed.
        prepared: Whatever the method works out for all the queries before it searches a batch.
    """

    queries: np.ndarray
    k: int
    reach: np.ndarray
    radii: np.ndarray | None = None
    prepared: Any = None


class Answer(NamedTuple):
    """What was found for one batch.

    Args:
        neighbours: (batch, k) lists.
        tied_queries: (n,) places in the batch.
        tied_rows: (n,) the row that is tied for each. It stands for all its `Method.duplicates`.
        overflow: 0, or else the ties did not fit, and the batch must be cut in this many parts.
    """

    neighbours: Neighbours
    tied_queries: np.ndarray = NONE
    tied_rows: np.ndarray = NONE
    overflow: int = 0


class Method(ABC):
    """Built once for some training rows, and then searched by several threads at a time."""

    name: str
    duplicates: Duplicates | None = None

    def __init__(self, training: TrainingRows, workload: Workload) -> None:
        self.space, self.rows, self.threads = training.space, training.values, workload.threads

    def prepare(self, question: Question) -> tuple[Question, np.ndarray]:
        """Return the question as `search` needs it, and the (queries,) order to batch them in."""
        return question, np.arange(len(question.queries))

    def warm_up(self, question: Question) -> None:  # noqa: B027
        """Compile what `search` needs now, since Ctrl-C cannot stop that in another thread."""

    @abstractmethod
    def batch_size(self, question: Question) -> int:
        """Return how many queries to search at a time."""

    @abstractmethod
    def search(self, question: Question, members: np.ndarray) -> Answer:
        """Answer the question for the queries with these (batch,) numbers."""
