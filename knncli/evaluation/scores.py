"""The table of scores. The order of the rows changes no digit of any of them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from knncli.evaluation import stats
from knncli.evaluation.stats import Design, Estimate, Interval, mean_of
from knncli.model.exact import group_sums, mean, root_mean_square
from knncli.model.predictions import SAME_PROBABILITY, LabelledPredictions

ClassScore = Callable[[np.ndarray, np.ndarray, int, int], tuple[float, np.ndarray]]


def over_classes(score: ClassScore, found: LabelledPredictions) -> Estimate:
    """Score the positive class of two, or else average over every class that has rows."""
    assert found.probabilities is not None
    count, supports = len(found), found.class_counts[0]
    # Every member is listed, even one that gave its own class nothing.
    missed = np.flatnonzero(found.probabilities.of_class(found.truths, count) == 0)
    rows = np.append(found.probabilities.rows, missed)
    classes = np.append(found.probabilities.classes, found.truths[missed])
    probabilities = np.append(found.probabilities.values, np.zeros(len(missed)))
    order = np.argsort(classes, kind="stable")
    starts = classes[order].searchsorted(np.arange(found.classes + 1))

    wanted = range(found.classes) if found.positive is None else [found.positive]
    scored = [label for label in wanted if 0 < supports[label] < count]
    if not scored:
        return Estimate(np.nan, np.zeros(count))
    values, changes = [], np.zeros(len(rows) + 1)
    for label in scored:
        listed = order[starts[label] : starts[label + 1]]
        is_member, members = found.truths[rows[listed]] == label, int(supports[label])
        value, changes[listed] = score(probabilities[listed], is_member, members, count - members)
        values.append(value)
    influence = group_sums(changes, np.append(rows, count - 1)) * (count / len(scored))
    value, trials = (
        mean(np.array(values)),
        int(np.minimum(supports, count - supports)[scored].sum()),
    )
    return Estimate(value, value + influence - mean(influence), trials=trials)


def area_under_roc(
    probabilities: np.ndarray, is_member: np.ndarray, members: int, others: int
) -> tuple[float, np.ndarray]:
    """Give the chance that a member outranks another row, with DeLong's influences."""
    level_of, members_at, others_at = _levels(probabilities, is_member, others)
    others_below = (others_at.cumsum() - others_at / 2) / others
    members_above = 1 - (members_at.cumsum() - members_at / 2) / members
    area = float((members_at * others_below).sum()) / members
    of_members, of_others = (others_below - area) / members, (members_above - area) / others
    return area, np.where(is_member, of_members[level_of], of_others[level_of]) - of_others[0]


def average_precision(
    probabilities: np.ndarray, is_member: np.ndarray, members: int, others: int
) -> tuple[float, np.ndarray]:
    """Give the mean, over the members, of the precision at each one's probability."""
    level_of, members_at, others_at = _levels(probabilities, is_member, others)
    called = (members_at + others_at)[::-1].cumsum()[::-1]
    precisions = members_at[::-1].cumsum()[::-1] / called
    average = float((members_at * precisions).sum()) / members
    # A row counts in the precision of every member at or below its level.
    of_others = -(members_at * precisions / called).cumsum() / members
    of_members = of_others + ((members_at / called).cumsum() + precisions - average) / members
    return average, np.where(is_member, of_members[level_of], of_others[level_of]) - of_others[0]


def _levels(
    probabilities: np.ndarray, is_member: np.ndarray, others: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Number the distinct probabilities from 0 up, and count the members and the others at each."""
    values, value_of = np.unique(np.append(probabilities, 0.0), return_inverse=True)
    levels = np.append(0, np.cumsum(np.diff(values) > SAME_PROBABILITY * values[1:]))
    level_of = levels[value_of[:-1]]
    members_at = np.bincount(level_of[is_member], minlength=levels[-1] + 1)
    others_at = np.bincount(level_of[~is_member], minlength=levels[-1] + 1)
    others_at[0] += others - others_at.sum()
    return level_of, members_at, others_at


TOP = 5


@dataclass(frozen=True)
class Score:
    """One choice of `--score`.

    Args:
        label: The name in a sentence.
        task: "classify" or "regress".
        measure: Gives the value. For the mean of a number for each row, it ends in `mean_of`.
        interval: Gives the 95% interval; see `stats.py`.
        test: Gives the p-value that two models are equally good, from each one's `paired`.
        is_loss: Lower is better.
        needs_proba: It reads `LabelledPredictions.probabilities`.
        is_about_positive: Of two classes, it scores only the positive one.
        is_percentage: A chart shows it as one, and its complement is an error rate.
        bounds: The lowest and highest values that it can take.
    """

    name: str
    label: str
    task: str
    measure: Callable[[LabelledPredictions], Estimate]
    interval: Callable[[Estimate, Design], Interval] = stats.mean_interval
    test: Callable[[np.ndarray, np.ndarray, Design], float] = stats.p_value
    is_loss: bool = False
    needs_proba: bool = False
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

    def interval_of(self, estimate: Estimate, design: Design) -> Interval:
        if math.isnan(estimate.value):
            return math.nan, math.nan
        low, high = self.interval(estimate, design)
        return max(low, self.bounds[0]), min(high, self.bounds[1])

    def loss(self, value: float) -> float:
        """Turn a value so that lower is better. Values that print alike are equal."""
        if math.isnan(value):
            return math.inf
        return float(f"{value if self.is_loss else -value:.9g}")


def accuracy(found: LabelledPredictions) -> Estimate:
    return mean_of(found.is_right)


def balanced_accuracy(found: LabelledPredictions) -> Estimate:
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


def f1(found: LabelledPredictions) -> Estimate:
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


def brier(found: LabelledPredictions) -> Estimate:
    """Average the squared errors of the probabilities: of all classes, or of one of two."""
    assert found.probabilities is not None
    own = found.probabilities.of_class(found.truths, len(found))
    squares = group_sums(np.square(found.probabilities.values), found.probabilities.rows)
    errors = np.maximum(squares - 2 * own + 1, 0)
    return mean_of(errors / 2 if found.classes == 2 else errors)


def top5(found: LabelledPredictions) -> Estimate:
    """Count the rows whose class is among the five with the most votes, and has some."""
    assert found.probabilities is not None
    rows, classes, values = proba = found.probabilities
    own = proba.of_class(found.truths, len(found))
    places = np.arange(len(rows))
    own_places = np.bincount(rows, places * (classes == found.truths[rows]), len(found))
    is_tied = np.abs(values - own[rows]) <= SAME_PROBABILITY * values
    is_ahead = np.where(is_tied, places < own_places[rows], values > own[rows])
    return mean_of((own > 0) & (np.bincount(rows[is_ahead], minlength=len(found)) < TOP))


def rmse(found: LabelledPredictions) -> Estimate:
    return Estimate(root_mean_square(found.errors), np.square(found.errors))


def mae(found: LabelledPredictions) -> Estimate:
    return mean_of(np.abs(found.errors))


def r2(found: LabelledPredictions) -> Estimate:
    """Give the fraction of the variance that is explained; NaN if the truths do not vary."""
    if found.truths.min() == found.truths.max():
        return Estimate(math.nan, np.zeros(len(found)))
    offsets = found.truths - mean(found.truths)
    spread = root_mean_square(offsets)
    ratio = root_mean_square(found.errors) / spread
    with np.errstate(over="ignore", invalid="ignore"):
        influence = np.square(ratio * offsets / spread) - np.square(found.errors / spread)
    return Estimate(1 - ratio * ratio, 1 - ratio * ratio + influence)


_proportion = partial(Score, task="classify", interval=stats.wilson_interval, bounds=(0.0, 1.0))
_error = partial(Score, task="regress", is_loss=True, bounds=(0.0, math.inf))

SCORES = {
    score.name: score
    for score in (
        _proportion("accuracy", "accuracy", measure=accuracy, is_percentage=True),
        _proportion(
            "balanced-accuracy",
            "balanced accuracy",
            measure=balanced_accuracy,
            test=stats.weighted_sign_test,
            is_percentage=True,
        ),
        _proportion("f1", "F1", measure=f1, is_about_positive=True),
        _proportion(
            "auc",
            "AUC",
            measure=partial(over_classes, area_under_roc),
            needs_proba=True,
        ),
        _proportion(
            "average-precision",
            "average precision",
            measure=partial(over_classes, average_precision),
            is_about_positive=True,
            needs_proba=True,
        ),
        Score(
            "brier",
            "Brier score",
            "classify",
            brier,
            is_loss=True,
            needs_proba=True,
            bounds=(0.0, 2.0),
        ),
        _proportion("top5", "top-5 accuracy", measure=top5, needs_proba=True, is_percentage=True),
        _error("rmse", "RMSE", measure=rmse, interval=stats.root_interval),
        _error("mae", "MAE", measure=mae),
        Score("r2", "R2", "regress", r2, bounds=(-math.inf, 1.0)),
    )
}
