"""`--interval`: a range for each regression prediction, by normalised conformal prediction.

Training rows that were held out show how large an error is beside the *spread* of the nearest
targets. A new row's range is that ratio's quantile, times its own spread (Papadopoulos and others,
2011). It holds the truth as often as asked, on average over rows like the training rows.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from knncli.errors import InputError
from knncli.evaluation.dependence import Dependence
from knncli.evaluation.runner import Runner
from knncli.evaluation.selection import InnerFolds
from knncli.evaluation.splits import Fold, inner_split
from knncli.model.model import Model
from knncli.model.votes import SearchResult

SPREAD_ROWS = 10  # the nearest, whatever k is
MOST_ROWS, FOLDS = 3000, 4  # so many rows put the coverage within about 1% of what was asked
FLOOR = 0.3  # of the mean spread is added to each, since ten rows may agree by luck


class Calibration(NamedTuple):
    """`ratios` holds the sorted (rows,) errors of held-out rows, over their spreads plus `floor`."""

    ratios: np.ndarray
    floor: float

    def half_widths(self, spreads: np.ndarray, level: float) -> np.ndarray:
        """Give how far either side of each prediction its range goes, as (queries,)."""
        rank = math.ceil((len(self.ratios) + 1) * level - 1e-9)
        if rank > len(self.ratios):
            raise InputError(
                f"--interval {level:g} needs the errors of {math.ceil(level / (1 - level) - 1e-9):,} "
                f"held-out training rows, and there are {len(self.ratios):,}. Ask for less."
            )
        return self.ratios[rank - 1] * (spreads + self.floor)


class Ranges:
    """Gathers the ranges of a job's predictions, fold after fold. With no `level`, it does nothing.

    `kept` is the calibration of a model that was fitted before.
    """

    def __init__(
        self, level: float | None, dependence: Dependence, seed: int, kept: Calibration | None
    ) -> None:
        self.level, self.dependence, self.seed, self.kept = level, dependence, seed, kept
        self._batches: list[np.ndarray] = []

    def prepare(self, runner: Runner, fold: Fold, model: Model) -> int:
        """Calibrate for a fold, and say how many neighbours its search must list."""
        (k,) = model.options.k
        if not self.level:
            return k
        self._calibration = self.kept or calibrate(runner, self.dependence, fold, model, self.seed)
        return _listed(k, fold.voters(self.dependence.data))

    def add(self, found: SearchResult, predicted: np.ndarray) -> None:
        if self.level:
            spreads = _spreads(found, predicted)
            self._batches.append(self._calibration.half_widths(spreads, self.level))

    def half_widths(self) -> np.ndarray | None:
        return np.concatenate(self._batches) if self._batches else None


def _listed(k: int, voters: int) -> int:
    """How many neighbours to search for, to predict at k and measure the spread too."""
    return max(k, min(SPREAD_ROWS, voters))


def _spreads(found: SearchResult, predicted: np.ndarray) -> np.ndarray:
    """Give the (queries,) mean distance of the nearest targets from each prediction."""
    nearest = found.targets[found.near.rows[:, :SPREAD_ROWS] % found.rows.originals]
    return np.abs(nearest - predicted[:, None]).mean(axis=1)


def calibrate(
    runner: Runner, dependence: Dependence, fold: Fold, model: Model, seed: int
) -> Calibration:
    """Predict some of the fold's training rows, each by a model that has not seen it."""
    data, (k,) = dependence.data, model.options.k
    if fold.voters(data) < 2:
        return Calibration(np.empty(0), 0.0)
    split = inner_split(dependence, fold, seed, k, FOLDS)
    split = split.unseen_by_steps(seed, FOLDS) if model.reads_labels else split
    inner, predicted, spreads = InnerFolds.of(split, seed, MOST_ROWS), [], []
    k = min(k, voters := inner.fewest_voters())
    for each in inner.folds:
        each = replace(each, is_trial=False)
        for found in runner.search(data, each, [model], _listed(k, voters)):
            predicted.append(next(model.predict(found, [k])).predicted)
            spreads.append(_spreads(found, predicted[-1]))
    errors = np.abs(np.concatenate(predicted) - data.train.targets[inner.positions])
    widths = np.concatenate(spreads)
    floor = FLOOR * float(widths.mean()) or 1.0
    return Calibration(np.sort(errors / (widths + floor)), floor)
