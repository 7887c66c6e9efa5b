"""What the methods that run kernels share."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from knncli.kernels.compiling import run
from knncli.kernels.distance import Operands
from knncli.search.duplicates import find_duplicates
from knncli.search.lists import BestRows
from knncli.search.methods.method import NONE, Answer, Method, Question, Workload
from knncli.search.plan import pair_cost
from knncli.search.values import TrainingRows, narrowed

MOST_BYTE_COLUMNS = (2**31 - 1) // 255**2
TIES_AT_ONCE = 2**18


class Compiled(Method):
    """A method whose inner loop is a kernel that takes `Operands` and `Lists` first."""

    most_unrolled_columns = 4  # each number of columns up to this is a variant to compile

    def __init__(self, training: TrainingRows, workload: Workload) -> None:
        super().__init__(training, workload)
        numeric = self.rows.shape[1] - self.space.categories
        self.units = np.ones(numeric) if self.space.units is None else self.space.units
        self.pair_cost = pair_cost(self.space, self.rows)

    def warm_up(self, question: Question) -> None:
        self.search(question, NONE)

    def _narrowed(self, question: Question) -> Question:
        """Hold the queries as bytes, where the rows are bytes and nothing is lost."""
        if self.rows.dtype != np.uint8:
            return question
        return question._replace(queries=narrowed(question.queries, self.threads))

    def _distinct_rows(self) -> np.ndarray:
        """Look for duplicates, and return the (distinct rows, columns) that need indexing."""
        self.duplicates = find_duplicates(self.rows, self.threads)
        return self.rows[self.duplicates.firsts] if self.duplicates else self.rows

    def _operands(self, rows: np.ndarray, question: Question, members: np.ndarray) -> Operands:
        space, queries = self.space, question.queries.take(members, axis=0)
        in_bytes = (
            rows.dtype == queries.dtype == np.uint8
            and space.metric.p in (1, 2, math.inf)
            and space.units is None
            and not space.categories
            and self.most_unrolled_columns < rows.shape[1] <= MOST_BYTE_COLUMNS
        )
        return Operands(
            rows, queries if in_bytes else queries.astype(float, copy=False), self.units
        )

    def _best_rows(
        self, question: Question, members: np.ndarray, horizon: float = math.inf
    ) -> BestRows:
        """Start the batch's lists, for rows up to `horizon` away. One query's ties always fit."""
        return BestRows(
            np.minimum(question.reach[members], horizon),
            question.k,
            self.duplicates,
            None if question.radii is None else question.radii[members],
            most_ties=max(len(self.rows), TIES_AT_ONCE),
        )

    def _run(
        self,
        kernel: Callable,
        operands: Operands,
        best: BestRows,
        *arguments: Any,
        **constants: Any,
    ) -> float:
        space, columns = self.space, self.rows.shape[1]
        is_cheap = space.metric.is_lp and space.metric.p in (1, 2, math.inf)  # so unrolling pays
        return run(
            kernel,
            operands,
            best.lists,
            *arguments,
            P=space.metric.p,
            WHOLE_P=space.whole_p,
            COSINE=space.metric.is_angle,
            BYTES=operands.queries.dtype == np.uint8,
            SCALED=space.units is not None,
            CATEGORIES=space.categories > 0,
            FEW_COLUMNS=columns if is_cheap and columns <= self.most_unrolled_columns else 0,
            LONG_LISTS=best.are_long,
            **constants,
        )


def answer_in(best: BestRows) -> Answer:
    """Read out what a kernel has found."""
    if not len(ties := best.lists.ties):
        return Answer(best.finish())
    if ties[0] >= len(ties):
        return Answer(best.finish(), overflow=2 * ties[0] // len(ties))
    noted = ties[1 : 1 + ties[0]]
    return Answer(best.finish(), noted >> 32, noted & 0xFFFFFFFF)
