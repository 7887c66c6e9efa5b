"""Which columns a model rests on: over all rows, for one prediction, and along one column."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from knncli.columns.dataset import Dataset, Queries
from knncli.evaluation.runner import Runner
from knncli.evaluation.scores import Score
from knncli.evaluation.splits import Fold
from knncli.model.model import Model, with_truth
from knncli.model.options import ModelOptions

MOST_PERMUTED = 20  # columns
PERMUTED_ROWS = 200  # for each column; fewer rows than this are permuted several times
PROBES = 24  # rows that are moved, to see how far the model takes them
CURVE_POINTS = 41
MOST_CURVE_CATEGORIES = 8


def importance_queries(data: Dataset) -> int:
    """Count the queries that `permutation_importance` makes."""
    columns = min(len(data.feature_names), MOST_PERMUTED)
    return 0 if data.image_shape or data.is_series else PERMUTED_ROWS * (columns + 1)


def permutation_importance(
    runner: Runner, data: Dataset, fold: Fold, model: Model, score: Score
) -> dict[int, float]:
    """Give how much worse the score of the fold's tested rows gets when a column is shuffled.

    The keys are places among the features, and the largest change comes first.
    """
    if data.image_shape or data.is_series:
        return {}
    part, random = getattr(data, fold.part), np.random.RandomState(0)
    tested = np.resize(random.permutation(fold.tested_positions(data)), PERMUTED_ROWS)
    donors = data.train.features[random.choice(fold.training_positions(data), PERMUTED_ROWS)]
    columns = worth_permuting(runner, data, fold, model)
    permuted = with_columns_of(donors, part.features[tested], columns)
    queries = replace(data, queries=Queries(permuted))
    predictions = runner.predict_once(
        queries, Fold(fold.train, part="queries"), model, model.options.k[0]
    )
    values = []
    for rows in np.arange(len(permuted)).reshape(-1, PERMUTED_ROWS):
        found = with_truth(model.task, predictions.take(rows), part.targets[tested])
        values.append(score.measure(found).value)
    harms = np.nan_to_num(np.subtract(values[1:], values[0]) * (1 if score.is_loss else -1)) + 0
    return {int(columns[at]): float(harms[at]) for at in np.argsort(-harms, kind="stable")}


def with_columns_of(donors: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Stack (n, features) rows as they are, and then with each column in turn from the donors."""
    copies = np.tile(rows.astype(np.result_type(rows, donors)), (len(columns) + 1, 1, 1))
    for copy, column in zip(copies[1:], columns, strict=True):
        copy[:, column] = donors[:, column]
    return np.concatenate(copies)


def worth_permuting(runner: Runner, data: Dataset, fold: Fold, model: Model) -> np.ndarray:
    """List all the columns or, of many, those that move a row the farthest in a learned distance."""
    columns = np.arange(len(data.feature_names))
    if len(columns) <= MOST_PERMUTED:
        return columns
    if not model.reads_labels:
        options = ModelOptions(scale="standard", learn="weights")
        model = Model.of(options, data, model.task, fold.train)
    rows, donors = _probes(data, fold, 0), _probes(data, fold, 1)
    points = _points(runner, data, fold, model, with_columns_of(donors, rows, columns))
    moves = np.linalg.norm(points[1:] - points[0], axis=2).mean(axis=1)
    return np.argsort(-moves, kind="stable")[:MOST_PERMUTED]


class Curve(NamedTuple):
    """How far a learned distance takes a row, on average, as one of its columns changes.

    Args:
        values: Rising numbers, or the names of the commonest categories.
        distances: For a number, the length of the way from the lowest. For a category, the
            distance from the commonest.
    """

    name: str
    values: np.ndarray | list[str]
    distances: np.ndarray


def learned_curve(runner: Runner, data: Dataset, fold: Fold, model: Model, column: int) -> Curve:
    cells = data.train.features[fold.training_positions(data), column].astype(float)
    category = column - (len(data.feature_names) - data.categories)
    if category >= 0:
        values = np.argsort(-np.bincount(cells.astype(int)), kind="stable")[:MOST_CURVE_CATEGORIES]
    else:
        filled = cells[~np.isnan(cells)] if not np.isnan(cells).all() else np.zeros(1)
        values = np.unique(
            np.quantile(filled, np.linspace(0.01, 0.99, CURVE_POINTS), method="lower")
        )
    rows = np.tile(_probes(data, fold, 0).astype(float), (len(values), 1))
    rows[:, column] = values.repeat(PROBES)
    points, name = _points(runner, data, fold, model, rows), data.feature_names[column]
    if category >= 0:
        names = [data.category_names[category][code] or "missing" for code in values]
        return Curve(name, names, np.linalg.norm(points - points[0], axis=2).mean(axis=1))
    steps = np.linalg.norm(np.diff(points, axis=0), axis=2).mean(axis=1)
    return Curve(name, values, np.append(0, steps.cumsum()))


def _probes(data: Dataset, fold: Fold, seed: int) -> np.ndarray:
    chosen = np.random.RandomState(seed).choice(fold.training_positions(data), PROBES)
    return data.train.features[chosen]


def _points(
    runner: Runner, data: Dataset, fold: Fold, model: Model, rows: np.ndarray
) -> np.ndarray:
    """Give the (n, PROBES, dimensions) points that the fold's model makes of (n * PROBES) rows."""
    queries = replace(data, queries=Queries(rows))
    prepared, points = runner.prepare(queries, Fold(fold.train, part="queries"), model)
    units = prepared.pipeline.space.units
    return (points / (1 if units is None else units)).reshape(-1, PROBES, points.shape[1])
