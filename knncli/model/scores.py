"""Scores, their intervals, and paired tests. The order of the rows changes no digit."""

import math

import numpy as np

from knncli.model.exact import two_part_sums

Z_95 = 1.959963984540054
SIGNIFICANCE = 0.05


def accuracy_scores(truths: np.ndarray, predictions: np.ndarray) -> dict:
    """With the 95% Wilson interval."""
    correct, total = int((truths == predictions).sum()), len(truths)
    z_squared = Z_95 * Z_95
    middle = (correct + z_squared / 2) / (total + z_squared)
    half = (
        Z_95 * math.sqrt(correct * (total - correct) / total + z_squared / 4) / (total + z_squared)
    )
    return {
        "correct": correct,
        "total": total,
        "accuracy": correct / total,
        "ci_low": middle - half if correct else 0.0,
        "ci_high": middle + half if correct < total else 1.0,
    }


def error_scores(truths: np.ndarray, predictions: np.ndarray) -> dict:
    """R² is None where the truths do not vary."""
    errors = predictions - truths
    rmse, spread = root_mean_square(errors), root_mean_square(truths - mean(truths))
    varies = truths.min() < truths.max()
    return {
        "total": len(truths),
        "rmse": rmse,
        "mae": mean(np.abs(errors)),
        "r2": 1 - (rmse / spread) * (rmse / spread) if varies else None,
    }


def mean(values: np.ndarray) -> float:
    return _power_mean(values, 1)


def root_mean_square(values: np.ndarray) -> float:
    return _power_mean(values, 2)


def _power_mean(values: np.ndarray, power: int) -> float:
    unit = math.ldexp(1, min(1023, math.frexp(max(values.max(), -values.min()))[1]))
    chunks = np.array_split(values, 1 + len(values) // 2**14)  # each fits the processor's cache
    sums = sum(
        (two_part_sums((chunk / unit) ** power, len(values)) for chunk in chunks), np.zeros(2)
    )
    average = float(sums[0] + sums[1]) / len(values)
    return unit * (math.sqrt(average) if power == 2 else average)


def rmse_interval(errors: np.ndarray) -> tuple[float, float]:
    """The root of the 95% t interval for the mean squared error."""
    unit = root_mean_square(errors) or 1.0
    low, high = mean_interval(np.square(errors / unit))
    return unit * math.sqrt(max(low, 0)), unit * math.sqrt(high)


def confusion_counts(truths: np.ndarray, predictions: np.ndarray, classes: int) -> np.ndarray:
    """(classes, classes), with the true class in rows."""
    cells = truths.astype(np.int64) * classes + predictions
    return np.bincount(cells, minlength=classes * classes).reshape(classes, classes)


def mcnemar(first_right: np.ndarray, second_right: np.ndarray) -> float:
    """The exact two-sided p-value that two classifiers are equally accurate on the same rows."""
    differing = int((first_right != second_right).sum())
    wins = int((first_right & ~second_right).sum())
    steps = np.arange(1, min(wins, differing - wins) + 1)
    log_ways = np.append(0, np.log((differing - steps + 1) / steps).cumsum())
    return min(1.0, 2 * float(np.exp(log_ways - differing * math.log(2)).sum()))


def squared_error_change(before: np.ndarray, after: np.ndarray) -> tuple[float, float, float]:
    """The rise in mean squared error between two sets of errors, and its paired 95% interval."""
    unit = max(np.abs(before).max(), np.abs(after).max()) or 1.0
    changes = np.square(after / unit) - np.square(before / unit)
    change, low, high = (float(x * unit * unit) for x in (mean(changes), *mean_interval(changes)))
    return change, low, high


def mean_interval(values: np.ndarray) -> tuple[float, float]:
    """Student's 95% interval."""
    if len(values) < 2:
        return -math.inf, math.inf
    centre, freedom = mean(values), len(values) - 1
    half = _t_quantile(freedom) * root_mean_square(values - centre) / math.sqrt(freedom)
    return centre - half, centre + half


def _t_quantile(freedom: int) -> float:
    """For t = sqrt(freedom) tan(a), the density of the angle a is cos(a) ** (freedom - 1)."""
    angles = np.linspace(0, min(math.pi / 2, 9 / math.sqrt(freedom)), 4001)
    density = np.cos(angles) ** (freedom - 1)
    mass = np.append(0, (density[1:] + density[:-1]).cumsum())
    angle = np.interp((1 - SIGNIFICANCE) * mass[-1], mass, angles)
    return round(math.sqrt(freedom) * math.tan(angle), 4)
