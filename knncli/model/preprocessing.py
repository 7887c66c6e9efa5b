"""Steps that impute missing values and scale the columns."""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise

import numpy as np

from knncli.columns.dataset import Dataset
from knncli.errors import InputError
from knncli.model.exact import two_part_sums
from knncli.model.pipeline import Step, Training
from knncli.search.space import Metric, Space


class Impute(Step):
    """Replaces a missing value with the median of its column."""

    def __init__(self, data: Dataset) -> None:
        self.columns = data.columns_with_missing

    def fit(self, train: Training) -> Space:
        self.medians = np.zeros(train.rows.shape[1])
        self.medians[self.columns] = medians(train.rows[:][:, self.columns])
        return train.space

    def transform(self, rows: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(rows), self.medians, rows) if rows.dtype.kind == "f" else rows


def medians(rows: np.ndarray) -> np.ndarray:
    """Give the (columns,) medians of (rows, columns), skipping NaN; 0 where all are NaN."""
    in_order, counts = np.sort(rows, axis=0), (~np.isnan(rows)).sum(axis=0)  # NaN sorts last
    each = np.arange(rows.shape[1])
    lower, upper = in_order[(counts - 1) // 2, each], in_order[counts // 2, each]
    return np.where(counts > 0, lower / 2 + upper / 2, 0.0)


UNEVEN_RANGES = 4  # the widest column's range, over the lower quartile of them all
FEWEST_VECTOR_VALUES = 32  # from this width, an array is an embedding with a scale of its own


def by_range(train: Training) -> tuple[np.ndarray, np.ndarray]:
    """Give each column's lowest value and range, as (columns,). A constant one's range is 1."""
    low, high = extremes(train)
    return low, np.where(high > low, high - low, 1.0)


def by_deviation(train: Training) -> tuple[np.ndarray, np.ndarray]:
    """Give each column's mean and standard deviation, with the same bits in any row order."""
    (low, high), count = extremes(train), train.rows.shape[0]
    width = np.where(high > low, high - low, 1.0)

    def mean(term: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        sums = np.zeros((2, len(width)))
        for chunk in train.numeric_chunks():
            sums += two_part_sums(term((chunk - low) / width), count)
        return (sums[0] + sums[1]) / count

    middle = mean(lambda values: values)
    variance = mean(lambda values: np.square(values - middle))
    return low + middle * width, np.where(high > low, np.sqrt(variance) * width, 1.0)


def by_rank(train: Training) -> tuple[np.ndarray, np.ndarray]:
    """Give the (columns,) middle and range of the ranks that `Rank` has made of the values."""
    count, width = train.rows.shape
    whole = np.full(width - train.space.categories, max(count - 1.0, 1.0))
    return whole / 2, whole


SCALES = {"standard": by_deviation, "minmax": by_range, "quantile": by_rank}
"""The choices of `--scale`. Each gives the (columns,) centres and units of the numeric columns."""


class Rank(Step):
    """A number becomes its rank among the training rows, from 0. Equal ones share their mean rank.

    A new value is placed between its two neighbours, or at the end that it lies beyond.

    Attributes:
        values, ranks: (n,) each numeric column's distinct values and their ranks, end to end.
        ends: (numeric columns,) where each column's part of those ends.
    """

    def fit(self, train: Training) -> Space:
        extremes(train)  # the difference between two values must fit a float
        columns = train.rows[:].T[: train.rows.shape[1] - train.space.categories]
        distinct = [np.unique(column.astype(float), return_counts=True) for column in columns]
        self.values = np.concatenate([values for values, _ in distinct])
        self.ranks = np.concatenate([counts.cumsum() - (counts + 1) / 2 for _, counts in distinct])
        self.ends = np.cumsum([len(values) for values, _ in distinct])
        return train.space

    def transform(self, rows: np.ndarray) -> np.ndarray:
        result = rows.astype(float)
        for column, (start, end) in zip(result.T, pairwise([0, *self.ends]), strict=False):
            order = np.argsort(column)  # in order, each is found next to the one before
            column[order] = np.interp(column[order], self.values[start:end], self.ranks[start:end])
        return result


class Scale(Step):
    """Puts the numeric columns on one of the `SCALES`.

    Where the metric can divide the differences instead, the values are left as they are, since
    rounding them would break exact ties.
    """

    def __init__(self, scale: str, metric: Metric) -> None:
        if metric.needs_images:
            raise InputError(
                f"--metric {metric} compares grey levels as they are. Leave out --scale."
            )
        self.scale, self.keeps_values = scale, metric.takes_units

    def fit(self, train: Training) -> Space:
        self.centres, self.units = SCALES[self.scale](train)
        return replace(train.space, units=self.units) if self.keeps_values else train.space

    def transform(self, rows: np.ndarray) -> np.ndarray:
        if self.keeps_values:
            return rows
        numbers, codes = np.hsplit(rows, [len(self.units)])
        return np.hstack([(numbers - self.centres) / self.units, codes])


def has_one_unit(data: Dataset) -> bool:
    """Say whether a row is an image, a series or an embedding, and not separate measurements."""
    return bool(data.image_shape) or data.is_series or data.vector_width >= FEWEST_VECTOR_VALUES


def automatic_scale(data: Dataset, metric: Metric, train: np.ndarray | None) -> str:
    """Choose "standard" where the columns seem to be in different units, and else "none".

    `train` holds the positions of the training rows; None means all. No label is read.
    """
    if has_one_unit(data) or not metric.takes_units:
        return "none"
    rows = data.train.features if train is None else data.train.features[train]
    with np.errstate(over="ignore"):
        ranges = np.fmax.reduce(rows).astype(float) - np.fmin.reduce(rows)
    numeric = len(ranges) - data.categories
    ranges[numeric:] = ranges[numeric:] > 0
    ranges = ranges[ranges > 0]
    # An interpolated quartile of two columns would always be over a quarter of the wider one.
    ranges.sort()
    is_uneven = len(ranges) > 1 and ranges[-1] / UNEVEN_RANGES > ranges[(len(ranges) - 1) // 4]
    return "standard" if is_uneven else "none"


def extremes(train: Training) -> tuple[np.ndarray, np.ndarray]:
    """Give each numeric column's lowest and highest value, as (columns,)."""
    low, high = np.array(np.inf), np.array(-np.inf)
    for chunk in train.numeric_chunks():
        low, high = np.fmin(low, np.fmin.reduce(chunk)), np.fmax(high, np.fmax.reduce(chunk))
    check_ranges(low, high)
    return low, high


def check_ranges(low: np.ndarray, high: np.ndarray) -> None:
    """Refuse (columns,) lowest and highest values whose difference does not fit a float."""
    with np.errstate(over="ignore"):
        too_wide = np.flatnonzero(np.isinf((high - low) * 2))
    if len(too_wide):
        raise InputError(
            f"A column runs from {low[too_wide[0]]:g} to {high[too_wide[0]]:g}, which is too "
            "wide a range to compute with. If such values mean missing, leave them blank; or "
            "leave the column out with --ignore."
        )
