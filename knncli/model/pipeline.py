"""Fit a list of steps in turn, and make the prepared training rows only when they are read."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from knncli.model.steps.step import Step, Training
from knncli.search.definition import Space
from knncli.search.threads import slices

CHUNK_VALUES = 2**19  # so that the temporaries of a shifted copy stay in the cache


@dataclass(frozen=True)
class Pipeline:
    """These steps are fitted, and `space` says how the rows that leave them are compared."""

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
    """This reads as an array of the chosen rows, prepared, followed by any copies of them all.

    Nothing is made until it is asked for, so that a search can go through it shard by shard.
    """

    def __init__(
        self, stored: np.ndarray, chosen: np.ndarray | None, pipeline: Pipeline, copies: int = 1
    ) -> None:
        """`chosen` holds positions in the (rows, columns) `stored`; None means all."""
        self.stored, self.chosen, self.pipeline, self.copies = stored, chosen, pipeline, copies
        self.originals = len(stored if chosen is None else chosen)
        self._first = pipeline.transform(self._read(slice(1)))
        self.shape = self.originals * copies, self._first.shape[1]

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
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
        labels = None
        if step.reads_labels:
            labels = targets if chosen is None else targets[chosen]
        rows = PreparedRows(stored, chosen, pipeline)
        space = step.fit(Training(rows, pipeline.space, labels, threads))
        pipeline = Pipeline((*pipeline.steps, step), space)
    return pipeline
