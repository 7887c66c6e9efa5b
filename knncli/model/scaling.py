"""What training rows say about each column: a centre, a unit, and a value for missing cells."""

from collections.abc import Callable, Iterator

import numpy as np

from knncli.model.exact import two_part_sums

Chunks = Callable[[], Iterator[np.ndarray]]
"""Goes through the training rows' numeric columns, as `float64`, a few rows at a time."""


def fit_scale(scale: str, chunks: Chunks, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each column's (centre, unit) for "standard" or "minmax". A constant column's unit is 1.

    The same bits come out in any order of the rows.
    """
    low, high = np.array(np.inf), np.array(-np.inf)
    for chunk in chunks():
        low, high = np.fmin(low, np.fmin.reduce(chunk)), np.fmax(high, np.fmax.reduce(chunk))
    varies = high > low
    width = np.where(varies, high - low, 1.0)
    if scale == "minmax":
        return low, width

    def mean(term: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        sums = np.zeros((2, len(width)))
        for chunk in chunks():
            sums += two_part_sums(term((chunk - low) / width), count)
        return (sums[0] + sums[1]) / count

    middle = mean(lambda share: share)
    variance = mean(lambda share: np.square(share - middle))
    return low + middle * width, np.where(varies, np.sqrt(variance) * width, 1.0)


def medians(rows: np.ndarray) -> np.ndarray:
    """Of the cells that are not missing in each column; 0 where all are."""
    present = (values[~np.isnan(values)] for values in rows.T)
    return np.array([np.median(values) if len(values) else 0.0 for values in present])


def most_telling(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The columns, from the one whose variance the classes explain most to the one least."""
    counts = np.maximum(np.bincount(labels), 1)
    explained = []
    for column in features.T:
        present = ~np.isnan(column)
        offsets = np.where(present, column - (column[present].mean() if present.any() else 0), 0)
        offsets /= np.abs(offsets).max() or 1
        between = (np.bincount(labels, offsets) ** 2 / counts).sum()
        explained.append(round(between / (np.square(offsets).sum() or 1), 9))
    return np.argsort(-np.array(explained), kind="stable")
