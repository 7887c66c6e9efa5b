"""Learn a distance from the targets, by neighbourhood components analysis.

A row's prediction is the mean of other rows' targets, weighted by softmax(-distance). The points are
moved to make it better, a small batch at a time (Goldberger and others, 2004; Ye and others, 2024).
One loop serves every choice of `--learn`: they differ only in the `Mapping` from rows to points.

The distance is not squared, so an outlier pulls no harder than any other row.
"""

from typing import NamedTuple, Protocol

import numpy as np

from knncli.resources import unless_abandoned

LEAST_PROBABILITY = 0.003  # added to a row's own, so that a wrong label cannot pull without limit
LEAST_SQUARE = 1e-3  # added to a squared distance, whose root has no slope at 0
LOWEST_LOGIT = -30  # lower ones would make denormal numbers, which are slow
ROWS_PER_CLASS, LARGEST_BATCH = 8, 1024  # a row learns nothing from a batch with none of its class
SETTLING = 2 / 3  # the last part of the steps, over which they shrink to nothing


class Adam:
    """Moves an array against its gradients, in steps of about `rate` (Kingma and Ba, 2015)."""

    def __init__(self, start: np.ndarray, rate: float, *, moves_as_one: bool = False) -> None:
        """If the array `moves_as_one`, entries with faint gradients take shorter steps."""
        self.value, self.rate, self.moves_as_one = start.astype(np.float32), rate, moves_as_one
        self.mean, self.square, self.steps = np.zeros_like(self.value), np.float32(0), 0

    def step(self, gradient: np.ndarray, pace: float) -> None:
        self.steps += 1
        square = np.square(gradient).mean() if self.moves_as_one else np.square(gradient)
        self.mean += 0.1 * (gradient - self.mean)
        self.square = 0.99 * self.square + 0.01 * square
        size = np.sqrt(self.square / (1 - 0.99**self.steps)) + 1e-8
        self.value -= self.rate * pace / (1 - 0.9**self.steps) * self.mean / size


class Mapping(Protocol):
    """A function from rows to points, with parameters to learn."""

    def points(self, rows: np.ndarray) -> np.ndarray:
        """Map a batch of (n, width) rows to (n, dimensions)."""

    def improve(self, gradient: np.ndarray, pace: float) -> None:
        """Take one step, given the loss's (n, dimensions) gradient at the latest points."""


class Schedule(NamedTuple):
    """Each of the `steps` predicts `queries` rows from a `batch` that holds them."""

    steps: int
    queries: int
    batch: int


def descend(
    mapping: Mapping,
    rows: np.ndarray,
    targets: np.ndarray,
    has_classes: bool,
    schedule: Schedule,
    random: np.random.RandomState,
) -> None:
    """Fit the mapping to (rows, width) `float32` rows and their (rows,) targets."""
    steps, queries, size = schedule
    if targets.min() == targets.max():
        return
    if has_classes:
        classes, targets = np.unique(targets, return_inverse=True)
        size = max(size, min(ROWS_PER_CLASS * len(classes), LARGEST_BATCH))
    else:
        targets = (targets - targets.min()) / np.ptp(targets)
        targets = ((targets - targets.mean()) / targets.std()).astype(np.float32)
    order = np.empty(0, np.intp)
    for step in unless_abandoned(range(steps)):
        if len(order) < size:
            order = random.permutation(len(rows))
        batch, order = order[:size], order[size:]
        gradient = loss_gradient(mapping.points(rows[batch]), targets[batch], queries)
        mapping.improve(gradient, min(1.0, (1 - step / steps) / SETTLING))


def loss_gradient(points: np.ndarray, targets: np.ndarray, queries: int) -> np.ndarray:
    """Differentiate the loss of the first `queries` of (n, dimensions) points, by all of them.

    For (n,) class numbers it is the log loss, and for floats the log of the mean squared error.
    """
    asking, ones = points[:queries], np.ones((len(points), 1), points.dtype)
    count, squares = len(asking), np.square(points).sum(axis=1, keepdims=True)
    # With these extra columns, one product gives all the squared distances.
    left = np.hstack([-2 * asking, squares[:count] + LEAST_SQUARE, ones[:count]])
    distances = left @ np.hstack([points, ones, squares]).T
    np.sqrt(np.maximum(distances, LEAST_SQUARE, out=distances), out=distances)
    np.fill_diagonal(distances, np.inf)
    weights = distances.min(axis=1, keepdims=True) - distances
    np.exp(np.maximum(weights, LOWEST_LOGIT, out=weights), out=weights)

    # `slopes` becomes the derivative by each pair's logit, over the pair's distance.
    totals = weights @ ones
    if targets.dtype.kind == "f":
        predicted = weights @ targets[:, None] / totals
        errors = predicted - targets[:count, None]
        slopes = targets - predicted
        slopes *= 2 * errors / (np.square(errors).mean() + 1e-6) / totals
    else:
        is_same = (targets[:count, None] == targets).astype(points.dtype)
        own = np.einsum("ij,ij->i", weights, is_same)[:, None] / totals
        slopes = np.subtract(own, is_same, out=is_same)
        slopes /= (own + LEAST_PROBABILITY) * totals
    slopes *= weights
    slopes /= distances

    padded = np.hstack([points, ones])
    on_queries, on_all = slopes @ padded, slopes.T @ padded[:count]
    gradient = on_all[:, :-1] - on_all[:, -1:] * points
    gradient[:count] += on_queries[:, :-1] - on_queries[:, -1:] * asking
    return gradient / count


WEIGHT_RATE, SHARPNESS_RATE, MIXING_RATE = 0.15, 0.1, 0.04
WEIGHT_PULL, MIXING_PULL = 1.0, 10.0  # back to the plain distance, against the loss of all rows


class Linear:
    """A weight for each coordinate and then, if it `mixes` them, a square matrix.

    `pull` says how strongly both are held to the plain distance.
    """

    def __init__(self, width: int, pull: float, mixes: bool) -> None:
        self.log_weights = Adam(np.zeros(width), WEIGHT_RATE)
        self.log_sharpness = Adam(np.zeros(1), SHARPNESS_RATE)
        self.identity = np.eye(width if mixes else 0, dtype=np.float32)
        self.mixing = Adam(self.identity, MIXING_RATE, moves_as_one=True)
        self.pull, self.mixes = pull, mixes

    def points(self, rows: np.ndarray) -> np.ndarray:
        self._weighted = rows * np.exp(self.log_weights.value + self.log_sharpness.value)
        return self._weighted @ self.mixing.value if self.mixes else self._weighted

    def improve(self, gradient: np.ndarray, pace: float) -> None:
        before_mixing = gradient @ self.mixing.value.T if self.mixes else gradient
        by_weight = np.einsum("ij,ij->j", before_mixing, self._weighted)
        self.log_weights.step(by_weight + WEIGHT_PULL * self.pull * self.log_weights.value, pace)
        self.log_sharpness.step(by_weight.sum(keepdims=True), pace)
        if self.mixes:
            back = MIXING_PULL * self.pull * (self.mixing.value - self.identity)
            self.mixing.step(self._weighted.T @ gradient + back, pace)


DIMENSIONS, HIDDEN_UNITS = 12, 48
MATRIX_RATE, GATE_RATE, HIDDEN_RATE = 0.08, 0.05, 0.015


class Network:
    """A matrix with a gate for each column, and a small hidden layer that lets columns interact.

    The matrix decays at each step and the gates do not. So a column that helps opens its gate, and
    one of noise fades away.

    Args:
        sources: (width,) the column that each input comes from.
        decay: The fraction of the matrix that a full step takes away.
    """

    def __init__(self, sources: np.ndarray, decay: float, random: np.random.RandomState) -> None:
        width, self.sources, self.decay = len(sources), sources, decay
        start = random.randn(width, DIMENSIONS + HIDDEN_UNITS) / np.sqrt(width)
        self.matrix = Adam(start, MATRIX_RATE)
        self.log_gates = Adam(np.zeros(sources.max() + 1), GATE_RATE)
        self.biases = Adam(np.zeros(HIDDEN_UNITS), HIDDEN_RATE)
        start = random.randn(HIDDEN_UNITS, DIMENSIONS) * 0.1 / np.sqrt(HIDDEN_UNITS)
        self.output = Adam(start, HIDDEN_RATE)

    @property
    def gates(self) -> np.ndarray:
        """(width, 1) what each row of the matrix is multiplied by."""
        return np.exp(self.log_gates.value)[self.sources, None]

    def points(self, rows: np.ndarray) -> np.ndarray:
        self._rows, self._gated = rows, self.matrix.value * self.gates
        sums = rows @ self._gated
        self._hidden = np.maximum(sums[:, DIMENSIONS:] + self.biases.value, 0)
        return sums[:, :DIMENSIONS] + self._hidden @ self.output.value

    def improve(self, gradient: np.ndarray, pace: float) -> None:
        by_hidden = (gradient @ self.output.value.T) * (self._hidden > 0)
        by_gated = self._rows.T @ np.hstack([gradient, by_hidden])
        by_gate = np.bincount(self.sources, np.einsum("ij,ij->i", by_gated, self._gated))
        self.output.step(self._hidden.T @ gradient, pace)
        self.biases.step(by_hidden.sum(axis=0), pace)
        self.matrix.step(by_gated * self.gates, pace)
        self.log_gates.step(by_gate.astype(np.float32), pace)
        self.matrix.value *= 1 - self.decay * pace
