"""The table of scores. The order of the rows changes no digit of any of them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from knncli.model import ranking, stats
from knncli.model.exact import group_sums, mean, root_mean_square
from knncli.model.predictions import SAME_SHARE, Predictions
from knncli.model.stats import Estimate, Interval, mean_of

TOP = 5


@dataclass(frozen=True)
class Score:
    """One entry is one choice of `--score`.

    Args:
        label: The name in a sentence.
        task: "classify" or "regress".
        measure: It gives the value. For the mean of a number for each row, it ends in `mean_of`.
        interval: It gives the 95% interval; see `stats.py`.
        test: It gives the p-value that two models are equally good, from each one's `paired`.
        is_loss: Lower is better.
        needs_shares: It reads `Predictions.shares`.
        is_about_positive: Of two classes, it scores only the positive one.
        is_percentage: A chart shows it as one, and its complement is an error rate.
        bounds: The lowest and highest values that it can take.
    """

    name: str
    label: str
    task: str
    measure: Callable[[Predictions], Estimate]
    interval: Callable[[Estimate, np.ndarray | None], Interval] = stats.mean_interval
    test: Callable[[np.ndarray, np.ndarray, np.ndarray | None], float] = stats.p_value
    is_loss: bool = False
    needs_shares: bool = False
    is_about_positive: bool = False
    is_percentage: bool = False
    bounds: Interval = (-math.inf, math.inf)

    def __str__(self) -> str:
        return self.name

    @property
    def column(self) -> str:
        return self.name.replace("-", "_")

    @property
    def interval_columns(self) -> tuple[str, str]:
        stem = "ci" if self.name == "accuracy" else self.column  # result format 1 names it so
        return f"{stem}_low", f"{stem}_high"

    def interval_of(self, estimate: Estimate, groups: np.ndarray | None) -> Interval:
        if math.isnan(estimate.value):
            return math.nan, math.nan
        low, high = self.interval(estimate, groups)
        return max(low, self.bounds[0]), min(high, self.bounds[1])

    def loss(self, value: float) -> float:
        """Turn a value so that lower is better. Values that print alike are equal."""
        if math.isnan(value):
            return math.inf
        return float(f"{value if self.is_loss else -value:.9g}")


def accuracy(found: Predictions) -> Estimate:
    return mean_of(found.is_right)


def balanced_accuracy(found: Predictions) -> Estimate:
    """Average the recalls of the classes that have rows."""
    supports, _, hits = found.class_counts
    present = supports > 0
    sizes, count = supports[present], int(present.sum())
    value = mean(hits[present] / sizes)
    # A rare class that is all right or all wrong shows no spread. Agresti and Caffo's remedy is
    # one more right row and one more wrong one.
    recalls = (hits[present] + 1) / (sizes + 2)
    variance = mean(recalls * (1 - recalls) / (sizes + 2)) / count
    row_weights = len(found) / count / supports[found.truths]
    influence = (found.is_right - hits[found.truths] / supports[found.truths]) * row_weights
    trials = int(count / mean(1 / sizes))
    return Estimate(value, value + influence, variance, trials, found.is_right * row_weights)


def f1(found: Predictions) -> Estimate:
    """Score the positive class of two, or else average over the true and predicted classes."""
    supports, calls, hits = found.class_counts
    is_scored = supports + calls > 0
    if found.positive is not None:
        is_scored = np.arange(found.classes) == found.positive
    sizes = np.maximum(supports + calls, 1)
    by_class = 2 * hits / sizes
    value, slopes = mean(by_class[is_scored]), is_scored * len(found) / sizes / is_scored.sum()
    influence = (2 * found.is_right - by_class[found.truths]) * slopes[found.truths]
    influence -= (by_class * slopes)[found.predicted]
    return Estimate(value, value + influence, trials=max(1, int(supports[is_scored].sum())))


def brier(found: Predictions) -> Estimate:
    """Average the squared errors of the shares: of all classes, or of one where there are two."""
    assert found.shares is not None
    own = found.shares.of_class(found.truths, len(found))
    squares = group_sums(np.square(found.shares.values), found.shares.rows)
    errors = np.maximum(squares - 2 * own + 1, 0)
    return mean_of(errors / 2 if found.classes == 2 else errors)


def top5(found: Predictions) -> Estimate:
    """Count the rows whose class is among the five with the most votes, and has some."""
    assert found.shares is not None
    rows, classes, values = shares = found.shares
    own = shares.of_class(found.truths, len(found))
    places = np.arange(len(rows))
    own_places = np.bincount(rows, places * (classes == found.truths[rows]), len(found))
    is_tied = np.abs(values - own[rows]) <= SAME_SHARE * values
    is_ahead = np.where(is_tied, places < own_places[rows], values > own[rows])
    return mean_of((own > 0) & (np.bincount(rows[is_ahead], minlength=len(found)) < TOP))


def rmse(found: Predictions) -> Estimate:
    return Estimate(root_mean_square(found.errors), np.square(found.errors))


def mae(found: Predictions) -> Estimate:
    return mean_of(np.abs(found.errors))


def r2(found: Predictions) -> Estimate:
    """Give the share of the variance that is explained, which is NaN if the truths do not vary."""
    if found.truths.min() == found.truths.max():
        return Estimate(math.nan, np.zeros(len(found)))
    offsets = found.truths - mean(found.truths)
    spread = root_mean_square(offsets)
    ratio = root_mean_square(found.errors) / spread
    with np.errstate(over="ignore", invalid="ignore"):
        influence = np.square(ratio * offsets / spread) - np.square(found.errors / spread)
    return Estimate(1 - ratio * ratio, 1 - ratio * ratio + influence)


_share = partial(Score, task="classify", interval=stats.share_interval, bounds=(0.0, 1.0))
_error = partial(Score, task="regress", is_loss=True, bounds=(0.0, math.inf))

SCORES = {
    score.name: score
    for score in (
        _share("accuracy", "accuracy", measure=accuracy, is_percentage=True),
        _share(
            "balanced-accuracy",
            "balanced accuracy",
            measure=balanced_accuracy,
            test=stats.weighted_sign_test,
            is_percentage=True,
        ),
        _share("f1", "F1", measure=f1, is_about_positive=True),
        _share(
            "auc",
            "AUC",
            measure=partial(ranking.over_classes, ranking.area_under_roc),
            needs_shares=True,
        ),
        _share(
            "average-precision",
            "average precision",
            measure=partial(ranking.over_classes, ranking.average_precision),
            is_about_positive=True,
            needs_shares=True,
        ),
        Score(
            "brier",
            "Brier score",
            "classify",
            brier,
            is_loss=True,
            needs_shares=True,
            bounds=(0.0, 2.0),
        ),
        _share("top5", "top-5 accuracy", measure=top5, needs_shares=True, is_percentage=True),
        _error("rmse", "RMSE", measure=rmse, interval=stats.root_interval),
        _error("mae", "MAE", measure=mae),
        Score("r2", "R2", "regress", r2, bounds=(-math.inf, 1.0)),
    )
}
