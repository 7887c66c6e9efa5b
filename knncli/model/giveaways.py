"""Columns that give the target away, because one was worked out from the other.

Only the user knows whether such a column will be there at prediction, so they are named and kept.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from knncli.columns.dataset import Dataset
from knncli.resources import single_threaded_blas
from knncli.text import listed

FEWEST_ROWS, FEWEST_OF_A_CLASS = 50, 10  # with fewer, an exact rule may be luck
SAMPLE_ROWS = 2000
GLANCE_ROWS = 32  # of each of two classes, which overlap there in nearly every column
THINNEST = 1.5  # how many times sparser than within a class the values may be around a threshold
WIDEST_GAP = 8  # at a threshold, in steps between the values around it
MOST_TERMS, ROWS_PER_TERM = 200, 3
MOST_MISSING = 0.1  # the fraction of a column, if it is to be in the linear fit
LEAST_ROUNDING, MOST_ROUNDING = 0.001, 0.04  # as fractions of the target's interquartile range


class Giveaway(NamedTuple):
    """Feature columns, named as `--ignore` takes them, and how they give the target away."""

    columns: tuple[str, ...]
    reason: str


def giveaways(data: Dataset) -> list[Giveaway]:
    """Look for a threshold that gives the class, or a linear formula that gives the target.

    Nothing is said if no other column is left, since there is then nothing else to try.
    """
    encoder, train = data.encoder, data.train
    if encoder is None or data.image_shape or not data.target or len(train.rows) < FEWEST_ROWS:
        return []
    numeric = len(data.feature_names) - data.categories
    names = {
        span.start: encoder.names[column]
        for column, span in encoder.spans.items()
        if span.stop == span.start + 1 <= numeric
    }
    columns = np.array(list(names), int)
    if data.classes:
        found = [[each] for each in _cut_into_classes(train.features, columns, train.targets)]
        reason = "A threshold on {} gives the class exactly"
    else:
        with single_threaded_blas():  # threads take longer to start than so small a fit
            found = [_linear_terms(train.features, columns, train.targets)]
        reason = "The target is an exact linear function of {}"
    named = [tuple(names[column] for column in each) for each in found if each]
    if sum(map(len, named)) == len(encoder.features):
        return []
    return [Giveaway(each, reason.format(listed(each))) for each in named]


def _cut_into_classes(features: np.ndarray, columns: np.ndarray, labels: np.ndarray) -> list[int]:
    """Give those of the (n,) columns that thresholds cut into the (rows,) labels' classes."""
    sizes = np.bincount(labels)
    if np.count_nonzero(sizes >= FEWEST_OF_A_CLASS) < 2:
        return []
    one, other = (
        features[_spread(np.flatnonzero(labels == label), GLANCE_ROWS)][:, columns]
        for label in np.argsort(sizes)[-2:]
    )
    overlaps = np.fmax.reduce(one) >= np.fmin.reduce(other)
    overlaps &= np.fmax.reduce(other) >= np.fmin.reduce(one)
    if overlaps.all():
        return []
    classes = np.split(np.argsort(labels, kind="stable"), sizes.cumsum()[:-1])
    samples = [_spread(rows, SAMPLE_ROWS) for rows in classes]
    return [
        column
        for column in columns[~overlaps].tolist()
        if all(_is_cut([features[rows, column] for rows in each]) for each in (samples, classes))
    ]


def _is_cut(by_class: list[np.ndarray]) -> bool:
    """Say whether the classes' (rows,) values lie in ranges that meet, but do not overlap."""
    known = (values[~np.isnan(values)].astype(float) / 4 for values in by_class)  # for gaps to fit
    pairs = list(pairwise(sorted(filter(len, known), key=np.min)))
    if any(low.max() >= high.min() for low, high in pairs):
        return False
    judged = [pair for pair in pairs if min(map(len, pair)) >= FEWEST_OF_A_CLASS]
    return bool(judged) and not any(_has_margin(*map(np.unique, pair)) for pair in judged)


def _has_margin(low: np.ndarray, high: np.ndarray) -> bool:
    """Say whether two classes' rising, distinct values thin out, or stop, before they meet.

    Those of two real kinds of thing do. A threshold cuts through values as dense as any near them.
    """
    near = math.ceil(min(len(low), len(high)) / 4)
    step = (high[near - 1] - low[-near]) / (2 * near - 1)
    usual = max(2 * _middle_half(values) / max(len(values) - 1, 1) for values in (low, high))
    widest = min(WIDEST_GAP, (near + 1) / 2) * step  # among few values, a gap is much of the step
    return bool(step > THINNEST * usual or high[0] - low[-1] > widest)


def _linear_terms(features: np.ndarray, columns: np.ndarray, targets: np.ndarray) -> list[int]:
    """Give a few of the (n,) columns of which the (rows,) targets are a linear function, or none."""
    if len(columns) > MOST_TERMS:
        return []
    rows = _spread(np.arange(len(targets)), SAMPLE_ROWS)
    sample = features[rows][:, columns]
    is_full = np.isnan(sample).mean(axis=0) <= MOST_MISSING
    table = np.column_stack([sample[:, is_full], targets[rows]]).astype(float)
    table, columns = table[~np.isnan(table).any(axis=1)], columns[is_full]
    if len(table) < max(FEWEST_ROWS, ROWS_PER_TERM * len(columns)):
        return []
    table /= np.abs(table).max(axis=0).clip(min=np.finfo(float).tiny)  # so that squares fit
    table -= table.mean(axis=0)
    values = np.unique(table[:, -1])
    if len(values) == 1:
        return []
    # Rounding the target and its parts leaves an error of under one step between its values.
    spread = _middle_half(values)
    rounding = np.clip(np.diff(values).min(), LEAST_ROUNDING * spread, MOST_ROUNDING * spread)
    triangle = np.linalg.qr(table).R  # which has the same fits, in far fewer rows

    def is_exact(terms: list[int]) -> bool:
        given, wanted = triangle[:, terms], triangle[:, -1]
        errors = wanted - given @ np.linalg.lstsq(given, wanted, rcond=None)[0]
        return bool(np.linalg.norm(errors) <= rounding * math.sqrt(len(table) - len(terms)))

    terms = list(range(len(columns)))
    if not is_exact(terms):
        return []
    for term in terms[::-1]:
        if is_exact(others := [each for each in terms if each != term]):
            terms = others
    return columns[terms].tolist()


def _spread(rows: np.ndarray, most: int) -> np.ndarray:
    """Take up to `most` of the (n,) rows, at even steps."""
    return rows[:: max(1, math.ceil(len(rows) / most))]


def _middle_half(values: np.ndarray) -> float:
    return float(np.ptp(np.quantile(values, [0.25, 0.75])))
