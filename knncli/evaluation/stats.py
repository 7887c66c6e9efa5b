"""95% intervals and paired tests. With groups they count groups, since a group's rows are alike.

The order of the rows changes no digit.
"""

import math
from typing import NamedTuple

import numpy as np

from knncli.model.exact import group_sums, mean, root_mean_square

SIGNIFICANCE = 0.05
Z_95 = 1.959963984540054

TAKING_TURNS = 2.0

Interval = tuple[float, float]


class Design(NamedTuple):
    """How the errors of the scored rows are related.

    Args:
        groups: (rows,) the group of each. Intervals and tests then count groups, not rows.
        effect: How many times as large a mean's variance is as that of independent units. Where
            all rows take turns to be tested, two neighbours vote on each other, and so are right or
            wrong together. At worst each such pair counts twice, which is `TAKING_TURNS`.
    """

    groups: np.ndarray | None = None
    effect: float = 1.0


class Estimate(NamedTuple):
    """A score, with what its uncertainty is worked out from.

    Args:
        value: The score; NaN where the rows do not define it.
        terms: (rows,) values whose mean moves as the score does. For a score that is a mean, they
            are what it averages. For another, they are the score plus each row's influence on it.
        variance: A better figure than the terms give for independent rows, if there is one.
        trials: How many rows a proportion of exactly 0 or 1 rests on, if not on all of them.
        contributions: (rows,) what each row adds to the score, if a paired test needs that.
    """

    value: float
    terms: np.ndarray
    variance: float | None = None
    trials: int | None = None
    contributions: np.ndarray | None = None

    @property
    def paired(self) -> np.ndarray:
        """Give the (rows,) values that a paired test compares."""
        return self.terms if self.contributions is None else self.contributions


class Difference(NamedTuple):
    """The change in the mean of the terms, its 95% interval and its two-sided p-value."""

    change: float
    low: float
    high: float
    p_value: float


def mean_of(terms: np.ndarray) -> Estimate:
    """Estimate a score that is the mean of (rows,) numbers or booleans."""
    return Estimate(int(terms.sum()) / len(terms) if terms.dtype == bool else mean(terms), terms)


def wilson_interval(estimate: Estimate, design: Design) -> Interval:
    """Give Wilson's interval for a score from 0 to 1.

    Unless it counts independent rows, it takes the number of trials that would give the same
    standard error, as Korn and Graubard (1998) do.
    """
    proportion, terms, groups = estimate.value, estimate.terms, design.groups
    trials = len(terms) / design.effect
    if terms.dtype != bool or groups is not None:
        error, units = standard_error(terms, design)
        if groups is None and estimate.variance is not None:
            error = math.sqrt(estimate.variance * design.effect)
        if units < 2:
            return 0.0, 1.0
        if error > 1e-12 and 0 < proportion < 1:
            trials = proportion * (1 - proportion) / error**2
            trials = min(trials, len(terms) / design.effect) if terms.dtype == bool else trials
            trials *= 1 if groups is None else (Z_95 / t_quantile(units - 1)) ** 2
        else:  # rows that all agree show nothing of how much they could vary
            trials = min(units, estimate.trials or units) / design.effect
    hits, z_squared = proportion * trials, Z_95 * Z_95
    middle = (hits + z_squared / 2) / (trials + z_squared)
    half = Z_95 * math.sqrt(hits * (1 - proportion) + z_squared / 4) / (trials + z_squared)
    return middle - half if proportion > 0 else 0.0, middle + half if proportion < 1 else 1.0


def mean_interval(estimate: Estimate, design: Design) -> Interval:
    """Give Student's interval."""
    error, units = standard_error(estimate.terms, design)
    half = error * t_quantile(units - 1) if units > 1 else math.inf
    return estimate.value - half, estimate.value + half


def root_interval(estimate: Estimate, design: Design) -> Interval:
    """Give the root of Student's interval, for a score that is the root of its terms' mean."""
    low, high = mean_interval(mean_of(estimate.terms), design)
    return math.sqrt(max(low, 0)), math.sqrt(high)


def paired_test(before: np.ndarray, after: np.ndarray, design: Design) -> Difference:
    """Compare two models by their (rows,) terms on the same rows, with Student's paired test."""
    from scipy.special import stdtr

    changes = mean_of(after.astype(float) - before)
    error, units = standard_error(changes.terms, design)
    if units < 2 or changes.value == 0:
        p_value = 1.0
    elif error == 0:  # all moved alike, which by chance is as likely as so many equal coin tosses
        p_value = 2.0 ** (1 - units)
    else:
        p_value = 2 * float(stdtr(units - 1, -abs(changes.value) / error))
    return Difference(changes.value, *mean_interval(changes, design), p_value)


def p_value(before: np.ndarray, after: np.ndarray, design: Design) -> float:
    """Test two models' (rows,) terms: exactly, where they are independent rights and wrongs."""
    if design.groups is None and before.dtype == after.dtype == bool:
        return mcnemar(before, after, design.effect)
    return paired_test(before, after, design).p_value


def weighted_sign_test(before: np.ndarray, after: np.ndarray, design: Design) -> float:
    """Do as McNemar's test does for (rows,) contributions, where some right rows count for more.

    Student's test would see a clear difference in a handful of rare rows.
    """
    changes = after - before
    if design.groups is not None or not changes.any():
        return p_value(before, after, design)
    spread = root_mean_square(changes)
    step = mean(np.abs(changes) ** 3) / spread**2  # a correction for continuity
    z = max(abs(mean(changes)) * len(changes) - step, 0) / (spread * math.sqrt(len(changes)))
    return math.erfc(z / math.sqrt(2 * design.effect))


def mcnemar(first_right: np.ndarray, second_right: np.ndarray, effect: float) -> float:
    """Give the exact two-sided p-value that two (rows,) sets of answers are equally accurate."""
    # SciPy has this sum, but importing it would add a fifth to the wait for a sweep.
    wins = round((first_right & ~second_right).sum() / effect)
    differing = wins + round((second_right & ~first_right).sum() / effect)
    steps = np.arange(1, min(wins, differing - wins) + 1)
    log_ways = np.append(0, np.log((differing - steps + 1) / steps).cumsum())
    return min(1.0, 2 * float(np.exp(log_ways - differing * math.log(2)).sum()))


def standard_error(terms: np.ndarray, design: Design) -> tuple[float, int]:
    """Give the standard error of the mean of (rows,) terms, and the rows or groups it counts."""
    offsets = terms - mean_of(terms).value
    if (groups := design.groups) is not None:
        offsets = group_sums(offsets, groups)[np.bincount(groups) > 0]
    units = len(offsets)
    if units < 2:
        return math.inf, units
    error = root_mean_square(offsets) * (units / len(terms)) / math.sqrt(units - 1)
    return error * math.sqrt(design.effect), units


def t_quantile(freedom: int) -> float:
    """Give the half-width of Student's 95% interval, rounded so that all machines agree on it."""
    from scipy.special import stdtrit

    return round(float(stdtrit(freedom, 1 - SIGNIFICANCE / 2)), 4)
