"""What a preprocessing step is, and how a list of them is fitted and applied."""

import copy
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from knncli.resources import slices
from knncli.search.searcher import Rows
from knncli.search.space import Space

NUMERIC_CHUNK_VALUES = 2**16


@dataclass(frozen=True)
class Training:
    """The training rows that a step is fitted on.

    Args:
        rows: (rows, columns) as the earlier steps left them, made on request: `rows[:]` gives all.
            The numbers come first, and then `space.categories` columns of category codes.
        space: How those rows are compared. `space.units` holds a scale that is not yet applied.
        targets: (rows,) class numbers or regression targets; None unless the step `reads_labels`.
    """

    rows: Rows
    space: Space
    targets: np.ndarray | None

    def numeric_chunks(self) -> Iterator[np.ndarray]:
        """Yield the numeric columns as `float64`, a few rows at a time, in bounded memory."""
        count, width = self.rows.shape
        for chunk in slices(count, NUMERIC_CHUNK_VALUES // width):
            yield self.rows[chunk][:, : width - self.space.categories].astype(float)


class Step:
    """A step learns from a fold's training rows in `fit`, and then changes any rows alike.

    Its constructor raises `InputError` if it does not suit the data. Each fold fits a copy of its
    own. Whatever it keeps is a plain array, number, string or tuple of numbers.

    Attributes:
        reads_labels: `fit` needs the targets. No row is then scored by a step that saw it.
        is_per_row: It learns nothing that a fold could leak, so it runs once for all folds.
        is_slow: The training rows that it makes are kept, and not made again on each request.
        copies: How many training rows it makes of each one; see `augment`.
        threads: How many it may use. `fit_steps` sets this, and it changes no result.
    """

    reads_labels = False
    is_per_row = False
    is_slow = False
    copies = 1
    threads = 1

    def quick(self) -> "Step":
        """A version that is cheaper to fit and nearly as good, for trying settings out."""
        return self

    def fit(self, train: Training) -> Space:
        """Learn from the training rows, and say how the transformed rows are compared."""
        return train.space

    def transform(self, rows: np.ndarray) -> np.ndarray:
        """Map (n, columns) rows to (n, any number of columns), leaving `rows` as it is."""
        return rows

    def augment(self, rows: np.ndarray, copy: int) -> np.ndarray:
        """Make the copy of that number of (n, columns) training rows."""
        return self.transform(rows)


MOST_KEPT_VALUES = 2**22
CHUNK_VALUES = 2**19  # so that the temporaries of a shifted copy stay in the cache


@dataclass(frozen=True)
class Pipeline:
    """Fitted steps, and the `space` in which the rows that leave them are compared."""

    steps: tuple[Step, ...]
    space: Space

    @property
    def copies(self) -> int:
        return math.prod(step.copies for step in self.steps)

    def transform(self, rows: np.ndarray) -> np.ndarray:
        """Prepare (n, columns) queries."""
        for step in self.steps:
            rows = step.transform(rows)
        return rows

    def augment(self, rows: np.ndarray, number: int) -> np.ndarray:
        """Prepare the copy of that number of (n, columns) training rows."""
        for step in self.steps:
            number, own = divmod(number, step.copies)
            rows = step.augment(rows, own)
        return rows


class PreparedRows:
    """A lazy array of the chosen rows, preprocessed, followed by any augmented copies of them.

    Unless they are few or a step `is_slow`, rows are made only when they are asked for, so that a
    search can go through them shard by shard.
    """

    def __init__(
        self,
        stored: np.ndarray,
        chosen: np.ndarray | None,
        pipeline: Pipeline,
        copies: int = 1,
        kept: np.ndarray | None = None,
    ) -> None:
        """`chosen` holds positions in the (rows, columns) `stored`; None means all.

        `kept` holds all the prepared rows, if they were made before.
        """
        self.stored, self.chosen, self.pipeline, self.copies = stored, chosen, pipeline, copies
        self.originals = len(stored if chosen is None else chosen)
        self._first = pipeline.transform(self._read(slice(1))) if kept is None else kept[:1]
        self.shape = self.originals * copies, self._first.shape[1]
        self.kept = kept

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        if self.kept is None and self._is_worth_keeping():
            self.kept = self._made(slice(None))
        return self._made(rows) if self.kept is None else self.kept[rows]

    def _is_worth_keeping(self) -> bool:
        steps, is_small = self.pipeline.steps, math.prod(self.shape) <= MOST_KEPT_VALUES
        return any(step.is_slow for step in steps) or (is_small and len(steps) > 0)

    def _made(self, rows: slice | np.ndarray) -> np.ndarray:
        if self.copies == 1:
            return self.pipeline.transform(self._read(rows))
        numbers, originals = np.divmod(np.arange(self.shape[0])[rows], self.originals)
        result = np.empty((len(numbers), self.shape[1]), self._first.dtype)
        for chunk in slices(len(result), CHUNK_VALUES // self.shape[1]):
            for number in np.unique(numbers[chunk]).tolist():
                places = chunk.start + np.flatnonzero(numbers[chunk] == number)
                result[places] = self.pipeline.augment(self._read(originals[places]), number)
        return result

    def _read(self, rows: slice | np.ndarray) -> np.ndarray:
        return self.stored[rows if self.chosen is None else self.chosen[rows]]


class Fitted(NamedTuple):
    """All the training rows of a model that was fitted before.

    `searchers` keeps their indexes from one job to the next, by search options; or is None.
    """

    rows: PreparedRows
    searchers: dict | None


def fit_steps(
    steps: Sequence[Step],
    stored: np.ndarray,
    targets: np.ndarray,
    chosen: np.ndarray | None,
    space: Space,
    threads: int,
) -> Pipeline:
    """Fit a copy of each step on the `chosen` of the (rows, columns) and their (rows,) targets."""
    pipeline = Pipeline((), space)
    for step in map(copy.copy, steps):
        step.threads, labels = threads, None
        if step.reads_labels:
            labels = targets if chosen is None else targets[chosen]
        rows = PreparedRows(stored, chosen, pipeline)
        space = step.fit(Training(rows, pipeline.space, labels))
        pipeline = Pipeline((*pipeline.steps, step), space)
    return pipeline
