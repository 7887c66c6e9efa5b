"""Place rows as points whose plain differences are the metric's, whatever its units."""

import numpy as np

from knncli.search.metrics import Space

GOLDEN_RATIO = 0.6180339887498949
HALF = 0.501  # how far rounding to a whole number moves a value, with the errors of `float64`
WIDENING = 1 + 2.0**-20  # of a distance, to cover the definition's own rounding


def spread_sample(rows: np.ndarray, count: int) -> np.ndarray:
    """Take `count` rows in steps of the golden ratio, which suit data of any period."""
    return rows[(np.arange(count) * GOLDEN_RATIO % 1 * len(rows)).astype(np.intp)]


def numeric_points(space: Space, rows: np.ndarray) -> np.ndarray:
    """Return the (rows, numeric columns) values; for an angle, scaled to a length of 1."""
    if not space.metric.is_angle:
        return rows[:, : rows.shape[1] - space.categories]
    points = rows.astype(float)
    lengths = np.sqrt(np.einsum("ij,ij->i", points, points))
    points *= (1 / np.where(lengths > 0, lengths, np.inf))[:, None]
    return points


def centre_and_weights(space: Space, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a rough median of some `numeric_points`, and the factor for each column."""
    some = np.sort(points[:31], axis=0)
    weights = np.ones(points.shape[1]) if space.units is None else 1 / space.units
    return some[len(some) // 2].astype(float), weights


def fit(space: Space, rows: np.ndarray, extent: float) -> tuple[np.ndarray, np.ndarray, float]:
    """Return a centre, the columns' factors, and the scale that those factors include.

    At that scale, the largest coordinate of a typical row is about `extent`.
    """
    sample = numeric_points(space, spread_sample(rows, min(len(rows), 64)))
    centre, weights = centre_and_weights(space, sample)
    extents = np.sort(np.abs((sample - centre) * weights).max(axis=1, initial=0))
    typical = max(extents[len(extents) // 2], float(space.categories > 0), 1e-280)
    scale = min(extent / typical, 1e300 / weights.max(initial=1))
    return centre, weights * scale, scale


def cosine_error(columns: int) -> float:
    """Bound how far a cosine distance can be from half the squared distance between its points."""
    return (columns + 8) * 2.0**-48
