"""What a preparation step is."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from knncli.search.definition import Space
from knncli.search.searcher import Rows
from knncli.search.threads import slices

if TYPE_CHECKING:
    from knncli.data.dataset import Dataset
    from knncli.spec.model import ModelSpec

CHUNK_VALUES = 2**16


@dataclass(frozen=True)
class Training:
    """This is what a step is fitted on.

    Args:
        rows: (rows, columns) as the earlier steps left them, made on request: `rows[:]` gives all.
            The numbers come first, and then `space.categories` columns of category codes.
        space: How those rows are compared. `space.units` holds a scale that is not yet applied.
        targets: (rows,) class numbers or amounts; None unless the step declares `reads_labels`.
    """

    rows: Rows
    space: Space
    targets: np.ndarray | None
    threads: int

    def numeric_chunks(self) -> Iterator[np.ndarray]:
        """Yield the numeric columns as `float64`, a few rows at a time, in bounded memory."""
        count, width = self.rows.shape
        for chunk in slices(count, CHUNK_VALUES // width):
            yield self.rows[chunk][:, : width - self.space.categories].astype(float)


class Step:
    """A step learns from a fold's training rows in `fit`, and then changes any rows alike.

    Each fold fits a copy of its own.

    Attributes:
        reads_labels: `fit` needs the targets. No row is then scored by a step that saw it.
        is_per_row: It learns nothing that a fold could leak, so it runs once for all folds.
        copies: How many training rows it makes of each one; see `augment`.
    """

    reads_labels = False
    is_per_row = False
    copies = 1

    @staticmethod
    def is_wanted(model: "ModelSpec", data: "Dataset") -> bool:
        """Say whether the options, or the data, call for this step."""
        raise NotImplementedError

    def __init__(self, model: "ModelSpec", data: "Dataset") -> None:
        """Keep the step's options, or raise `InputError` if they do not suit the data."""

    def fit(self, train: Training) -> Space:
        """Learn from the training rows, and say how the transformed rows are compared."""
        return train.space

    def transform(self, rows: np.ndarray) -> np.ndarray:
        """Map (n, columns) rows to (n, any number of columns), leaving `rows` as it is."""
        return rows

    def augment(self, rows: np.ndarray, copy: int) -> np.ndarray:
        """Make the copy of that number of (n, columns) training rows."""
        return self.transform(rows)
