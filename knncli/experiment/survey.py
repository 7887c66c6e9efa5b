"""The searches of an audit, and the little that it keeps of them.

An audit numbers all rows in one run: first the training rows, and then the test rows.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from knncli.columns.dataset import Dataset
from knncli.experiment.folds import Fold
from knncli.experiment.runner import Runner
from knncli.model.findings import middles_and_spreads
from knncli.model.model import Model
from knncli.model.neighbourhood import without_own_rows
from knncli.model.predictions import Predictions
from knncli.search.api import open_searcher
from knncli.search.metrics import Space
from knncli.search.searcher import Neighbours

LISTED = 8  # neighbours that copies and outliers are judged by, whatever k is


class Survey(NamedTuple):
    """This has an entry for each row of both parts, in order.

    Args:
        lists: (rows, n) the nearest training rows, besides the row itself.
        verdicts: The vote of k training rows.
        middles: In regression, (2, rows) the median and the spread of those rows' targets.
        among_test: (test rows, n) each one's nearest other test rows, numbered from 0.
    """

    lists: Neighbours
    verdicts: Predictions
    middles: np.ndarray | None
    among_test: Neighbours | None


def survey(runner: Runner, data: Dataset, model: Model, k: int, folds: Sequence[Fold]) -> Survey:
    """Search the `folds`, which between them test each training row, and then the test part."""
    trained = len(data.train.rows)
    listed = min(LISTED, trained - 1)
    places, distances, rows, middles, test_rows = [], [], [], [], []
    verdicts: list[Predictions] = []
    for fold in [*folds, *([Fold(part="test")] if data.test else [])]:
        places.append(fold.tested_positions(data) + trained * (fold.part == "test"))
        for found in runner.search(data, fold, [model], max(k, listed), needs_proba=True):
            distances.append(found.near.distances[:, :listed].copy())
            rows.append(found.training_positions(listed))
            verdicts += model.predict(found, [k])
            if data.target and not data.classes:
                middles.append(middles_and_spreads(data.train.targets[found.training_positions(k)]))
            if fold.part == "test":
                test_rows.append(found.queries)
            space = found.rows.pipeline.space

    order = np.argsort(np.concatenate(places))
    return Survey(
        Neighbours(np.concatenate(distances)[order], np.concatenate(rows)[order]),
        Predictions.joined(verdicts).take(order),
        np.hstack(middles)[:, order] if middles else None,
        _among_themselves(runner, space, np.concatenate(test_rows)) if test_rows else None,
    )


def _among_themselves(runner: Runner, space: Space, rows: np.ndarray) -> Neighbours | None:
    """List the nearest others of the prepared (rows, columns); None if there is only one."""
    if not (listed := min(LISTED, len(rows) - 1)):
        return None
    searcher = open_searcher(space, rows, runner.options, total_queries=len(rows))
    found = searcher.nearest(rows, listed + 1)
    return without_own_rows(found, np.arange(len(rows))[:, None], listed)
