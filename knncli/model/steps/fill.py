"""Fill a table's missing numbers with the training rows' medians."""

from typing import TYPE_CHECKING

import numpy as np

from knncli.data.dataset import Dataset
from knncli.model.steps.step import Step, Training
from knncli.search.definition import Space

if TYPE_CHECKING:
    from knncli.spec.model import ModelSpec


class FillGaps(Step):
    @staticmethod
    def is_wanted(model: "ModelSpec", data: Dataset) -> bool:
        return len(data.gappy_columns) > 0

    def __init__(self, model: "ModelSpec", data: Dataset) -> None:
        self.columns = data.gappy_columns

    def fit(self, train: Training) -> Space:
        self.medians = np.zeros(train.rows.shape[1])
        self.medians[self.columns] = medians(train.rows[:][:, self.columns])
        return train.space

    def transform(self, rows: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(rows), self.medians, rows) if rows.dtype.kind == "f" else rows


def medians(rows: np.ndarray) -> np.ndarray:
    """Give the (columns,) medians of the cells of (rows, columns) that are there; 0 if none is."""
    in_order, counts = np.sort(rows, axis=0), (~np.isnan(rows)).sum(axis=0)  # NaN sorts last
    each = np.arange(rows.shape[1])
    lower, upper = in_order[(counts - 1) // 2, each], in_order[counts // 2, each]
    return np.where(counts > 0, lower / 2 + upper / 2, 0.0)
