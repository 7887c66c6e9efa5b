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
        return len(gappy_columns(data)) > 0

    def __init__(self, model: "ModelSpec", data: Dataset) -> None:
        self.columns = gappy_columns(data)

    def fit(self, train: Training) -> Space:
        self.medians = np.zeros(train.rows.shape[1])
        self.medians[self.columns] = medians(train.rows[:][:, self.columns])
        return train.space

    def transform(self, rows: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(rows), self.medians, rows) if rows.dtype.kind == "f" else rows


def gappy_columns(data: Dataset) -> np.ndarray:
    """List the columns with a gap in any part of a table. In arrays, NaN is an error instead."""
    has_gap = np.zeros(len(data.feature_names), bool)
    for part in (data.train, data.test, data.queries):
        if data.is_table and part is not None and part.features.dtype.kind == "f":
            has_gap |= np.isnan(part.features).any(axis=0)
    return np.flatnonzero(has_gap)


def medians(rows: np.ndarray) -> np.ndarray:
    """Give the (columns,) medians of the cells of (rows, columns) that are there; 0 if none is."""
    in_order, counts = np.sort(rows, axis=0), (~np.isnan(rows)).sum(axis=0)  # NaN sorts last
    each = np.arange(rows.shape[1])
    lower, upper = in_order[(counts - 1) // 2, each], in_order[counts // 2, each]
    return np.where(counts > 0, lower / 2 + upper / 2, 0.0)
