"""Neighbourhood components analysis (Goldberger and others, 2004), a small batch at a time.

Each row of a batch picks another at random, with a chance that falls as exp(-distance²). The
distance is moved so that the picked row is likely to have the same class or, in regression, so
that the expected target is close (Weinberger and Tesauro, 2007). The work does not grow with the
number of rows, and the noise of small batches keeps the fit from following single rows.
"""

from typing import TYPE_CHECKING

import numpy as np

from knncli.columns.dataset import Dataset
from knncli.errors import InputError
from knncli.model.linear import Coordinates, LinearMap, coordinate_count, refuse_warping
from knncli.model.pipeline import Step, Training
from knncli.resources import single_threaded_blas
from knncli.search.metrics import Space

if TYPE_CHECKING:
    from knncli.model.options import ModelOptions

FEWEST_STEPS, MOST_STEPS = 40, 120
ROWS_PER_STEP = 50  # more rows can support a longer fit
SMALLEST_BATCH, USUAL_BATCH, LARGEST_BATCH = 128, 256, 1024
ROWS_PER_CLASS = 8  # a row learns nothing from a batch that holds no other of its class
STARTING_VARIANCE = 4.0  # summed over the columns; at this, every row has many likely picks
WEIGHT_RATE, SHARPNESS_RATE, MIXING_RATE = 0.15, 0.1, 0.04
WEIGHT_PULL, MIXING_PULL = 1.0, 10.0  # back to the plain distance, against the loss of all rows
AMOUNT_PULL = 4  # times as strong in regression, where a few large errors can steer the fit
LEAST_CHANCE = 0.01  # added to a row's chance, so that a wrong label cannot pull without limit
LEAST_RIDGE, RIDGE_ROWS = 0.01, 10  # with this many rows a column, whitening is half trusted
SLICES = 8
LOWEST_LOGIT = -40  # lower ones would make denormal numbers, which are slow


class Adam:
    """This moves an array against its gradients, in steps of about `rate` (Kingma and Ba, 2015)."""

    def __init__(self, start: np.ndarray, rate: float, *, moves_as_one: bool = False) -> None:
        """If the array `moves_as_one`, entries with faint gradients take shorter steps."""
        self.value, self.rate, self.moves_as_one = start.astype(np.float32), rate, moves_as_one
        self.mean, self.square, self.steps = np.zeros_like(self.value), np.float32(0), 0

    def step(self, gradient: np.ndarray, pace: float) -> None:
        self.steps += 1
        square = np.square(gradient).mean() if self.moves_as_one else np.square(gradient)
        self.mean, self.square = (
            0.8 * self.mean + 0.2 * gradient,
            0.99 * self.square + 0.01 * square,
        )
        size = np.sqrt(self.square / (1 - 0.99**self.steps)) + 1e-8
        self.value -= self.rate * pace / (1 - 0.8**self.steps) * self.mean / size


def learn_weights(points: np.ndarray, targets: np.ndarray, *, has_classes: bool) -> np.ndarray:
    """Learn (width,) weights from (rows, width) centred points and their (rows,) targets."""
    return _descend(points, targets, has_classes, mixes=False)[0]


def learn_map(points: np.ndarray, targets: np.ndarray, *, has_classes: bool) -> np.ndarray:
    """Learn a (width, width) matrix that such points are to be multiplied by."""
    start = _whitening(points, targets, has_classes)
    weights, mixing = _descend(points @ start, targets, has_classes, mixes=True)
    return (start * weights) @ mixing


def _descend(
    points: np.ndarray, targets: np.ndarray, has_classes: bool, *, mixes: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Give the (width,) weights and, if it `mixes`, the (width, width) matrix that follows them."""
    count, width = points.shape
    identity = np.eye(width if mixes else 0, dtype=np.float32)
    variance = float(np.square(points).sum()) / count
    if variance == 0 or targets.min() == targets.max():
        return np.ones(width), identity
    points = (points * np.sqrt(STARTING_VARIANCE / variance)).astype(np.float32)
    if has_classes:
        size = min(max(USUAL_BATCH, ROWS_PER_CLASS * len(np.unique(targets))), LARGEST_BATCH)
        slopes_of, pull = _class_slopes, 1 / count
    else:
        size = min(max(SMALLEST_BATCH, count // 8), USUAL_BATCH)
        slopes_of, pull = _amount_slopes, AMOUNT_PULL / count
        targets = (targets - targets.min()) / np.ptp(targets)
        targets = ((targets - targets.mean()) / targets.std()).astype(np.float32)

    log_weights, log_sharpness = (
        Adam(np.zeros(width), WEIGHT_RATE),
        Adam(np.zeros(1), SHARPNESS_RATE),
    )
    mixing = Adam(identity, MIXING_RATE, moves_as_one=True)
    steps = min(max(FEWEST_STEPS, count // ROWS_PER_STEP), MOST_STEPS)
    random = np.random.RandomState(0)
    for step in range(steps):
        batch = random.permutation(count)[:size]
        weighted = points[batch] * np.exp(log_weights.value + log_sharpness.value)
        mapped = weighted @ mixing.value if mixes else weighted
        gradient = _point_gradient(mapped, slopes_of(_chances(mapped), targets[batch]))
        by_weight = ((gradient @ mixing.value.T if mixes else gradient) * weighted).sum(axis=0)
        pace = min(1.0, 2 * (1 - step / steps))  # the second half slows down, to settle
        log_weights.step(by_weight + WEIGHT_PULL * pull * log_weights.value, pace)
        log_sharpness.step(by_weight.sum(keepdims=True), pace)
        if mixes:
            back = MIXING_PULL * pull * (mixing.value - identity)
            mixing.step(weighted.T @ gradient + back, pace)
    return np.exp(log_weights.value.astype(float)), mixing.value


def _whitening(points: np.ndarray, targets: np.ndarray, has_classes: bool) -> np.ndarray:
    """Give a (width, width) matrix that evens out how (rows, width) points vary within a class.

    A full map starts from it, since gradients do not find a telling direction that is thin. The
    fewer the rows for each column, the less it changes. Amounts are first cut into a few classes.
    """
    count, width = points.shape
    if not has_classes:
        targets = np.quantile(targets, np.arange(1, SLICES) / SLICES).searchsorted(targets)
    _, labels, sizes = np.unique(targets, return_inverse=True, return_counts=True)
    means = np.column_stack([np.bincount(labels, column) / sizes for column in points.T])
    offsets = points - means[labels]
    spreads, directions = np.linalg.eigh(offsets.T @ offsets)
    if not spreads.mean() > 0:
        return np.eye(width)
    ridge = LEAST_RIDGE + RIDGE_ROWS * width / count
    return (directions / np.sqrt(spreads / spreads.mean() + ridge)) @ directions.T


def _chances(points: np.ndarray) -> np.ndarray:
    """Give the (n, n) chance that each of (n, width) points picks each other one."""
    logits = (2 * points) @ points.T
    logits -= np.square(points).sum(axis=1)  # a row's own length is the same for all its picks
    np.fill_diagonal(logits, -np.inf)
    logits -= logits.max(axis=1, keepdims=True)
    chances = np.exp(np.maximum(logits, LOWEST_LOGIT, out=logits), out=logits)
    chances /= chances.sum(axis=1, keepdims=True)
    return chances


def _class_slopes(chances: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Differentiate -log(the chance of picking one's own class) by the (n, n) logits."""
    right = chances * (targets[:, None] == targets)
    own = right.sum(axis=1, keepdims=True)
    return (chances * own - right) / (own + LEAST_CHANCE)


def _amount_slopes(chances: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Differentiate the log of the mean squared error by the (n, n) logits."""
    expected = (chances * targets).sum(axis=1, keepdims=True)
    errors = expected - targets[:, None]
    return chances * (targets - expected) * (errors / (np.square(errors).mean() + 1e-6))


def _point_gradient(points: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """Carry (n, n) slopes, whose rows sum to 0, back to the (n, width) points, as a mean."""
    pulls = slopes @ points + slopes.T @ points - slopes.sum(axis=0)[:, None] * points
    return pulls * (2 / len(points))


WIDEST_MAP = 2048
MOST_ROWS, MOST_VALUES = 20_000, 2**23  # of the sample that is learned from


class _Learn(Step):
    reads_labels = True

    def __init__(self, model: "ModelOptions", data: Dataset) -> None:
        refuse_warping(model, "--learn")
        if not data.target:
            raise InputError("--learn needs a target to learn from. Name one with --target.")
        self.has_classes = bool(data.classes)

    def _sample(self, train: Training) -> tuple[np.ndarray, np.ndarray]:
        """Draw (rows, width) centred points and their (rows,) targets, whatever the rows' order."""
        assert train.targets is not None
        self.coordinates = coordinates = Coordinates(train)
        order = coordinates.order(train)
        size = min(MOST_ROWS, max(LARGEST_BATCH, MOST_VALUES // coordinates.width))
        chosen = order[np.random.RandomState(0).permutation(len(order))[:size]]
        points = np.ascontiguousarray(coordinates.scaled(train.rows[chosen]))
        if train.space.metric.is_angle:  # between rows of length 1, L2 ranks as the angle does
            points /= np.linalg.norm(points, axis=1, keepdims=True).clip(np.finfo(float).tiny)
        return points - points.mean(axis=0), train.targets[chosen]


class LearnWeights(_Learn):
    """Once fitted, `shares` holds each column's (columns,) share of the squared distances."""

    @staticmethod
    def is_wanted(model: "ModelOptions", data: Dataset) -> bool:
        return model.learn == "weights"

    def fit(self, train: Training) -> Space:
        (points, targets), metric = self._sample(train), train.space.metric
        with single_threaded_blas():  # the last digits would vary with the number of threads
            weights = learn_weights(points, targets, has_classes=self.has_classes)
        weights *= _same_size(points, points * weights)
        spreads = np.square(points * weights).sum(axis=0)
        self.shares = np.bincount(self.coordinates.sources, spreads / (spreads.sum() or 1))
        # As in `Scale`, an Lp metric divides the differences, which keeps exact ties.
        self.units, self.keeps_values = self.coordinates.units / weights, metric.takes_units
        return Space(metric, self.units if self.keeps_values else None)

    def transform(self, rows: np.ndarray) -> np.ndarray:
        values = self.coordinates.unscaled(rows)
        return values if self.keeps_values else values / self.units


class LearnMap(_Learn):
    @staticmethod
    def is_wanted(model: "ModelOptions", data: Dataset) -> bool:
        return model.learn == "full"

    def __init__(self, model: "ModelOptions", data: Dataset) -> None:
        super().__init__(model, data)
        if (width := model.pca or coordinate_count(data)) > WIDEST_MAP:
            raise InputError(
                f"--learn full takes at most {WIDEST_MAP:,} columns, not {width:,}. "
                "Add --pca 100, or use --learn weights."
            )

    def fit(self, train: Training) -> Space:
        points, targets = self._sample(train)
        with single_threaded_blas():
            matrix = learn_map(points, targets, has_classes=self.has_classes)
            matrix *= _same_size(points, points @ matrix)
        self.map = LinearMap(self.coordinates, np.zeros(len(matrix)), matrix, train.threads)
        return Space(train.space.metric)

    def transform(self, rows: np.ndarray) -> np.ndarray:
        return self.map(rows)


def _same_size(before: np.ndarray, after: np.ndarray) -> float:
    """Give the factor that keeps centred points as far apart as they were, for --temperature."""
    return float(np.sqrt(np.square(before).sum() / np.square(after).sum())) if after.any() else 1.0
