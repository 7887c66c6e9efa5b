"""Steps that map the rows linearly: principal components, and learned distances.

`--learn` is neighbourhood components analysis (Goldberger and others, 2004), a small batch at a
time. Each row of a batch picks another at random, with a probability that falls as exp(-distance²).
The distance is moved so that the picked row is likely to have the same class or, in regression, so
that the expected target is close (Weinberger and Tesauro, 2007). The work does not grow with the
number of rows, and the noise of small batches keeps the fit from following single rows.
"""

from collections.abc import Iterator

import numpy as np

from knncli.columns.dataset import Dataset
from knncli.errors import InputError
from knncli.model import text
from knncli.model.pipeline import Step, Training
from knncli.model.preprocessing import extremes
from knncli.resources import in_threads, single_threaded_blas, slices
from knncli.search.metrics import Metric, Space

MOST_LEVELS = 32  # values of one category column that get a column each
CHUNK_VALUES = 2**17


class LinearStep(Step):
    """A step that mixes or weighs *coordinates*: a row's numbers, and its categories one-hot.

    Attributes:
        numeric: How many of the columns, and so of the coordinates, are numbers.
        levels: (width - numeric,) the category code that each further coordinate stands for.
        sources: (width,) the column that each coordinate comes from.
        units: (width,) what each is divided by, to keep the distances as they were.
        origin: (width,) a point among the rows. Measuring from it keeps large values precise.
        reach: The largest scaled offset of a training row from the origin.
        centre, coarse, fine: The map that `set_map` describes.
    """

    def __init__(self, metric: Metric, option: str) -> None:
        if metric.needs_images:
            raise InputError(f"--metric {metric} compares pixels as they are. Leave out {option}.")

    def fit_coordinates(self, train: Training) -> None:
        space, columns = train.space, train.rows.shape[1]
        self.numeric = columns - space.categories
        codes = train.rows[:][:, self.numeric :].T if space.categories else ()
        levels = [_common_values(column) for column in codes]
        self.levels = np.concatenate([np.empty(0), *levels])
        widths = [1] * self.numeric + [len(values) for values in levels]
        self.sources = np.arange(columns).repeat(widths)
        # Two values of a category differ in two coordinates, and must still be 1 apart.
        self.units = np.full(self.width, 2 ** (1 / space.metric.p))
        self.units[: self.numeric] = 1 if space.units is None else space.units
        self.origin, (low, high) = np.zeros(self.width), extremes(train)
        self.origin[: self.numeric] = 0 if space.metric.is_angle else low
        reaches = np.maximum(high - self.origin[: self.numeric], self.origin[: self.numeric] - low)
        self.reach = float((reaches / self.units[: self.numeric]).max(initial=bool(levels))) or 1.0

    @property
    def width(self) -> int:
        return len(self.sources)

    def unscaled(self, rows: np.ndarray) -> np.ndarray:
        """Give the (n, width) coordinates of (n, columns) rows, in their own units."""
        if not len(self.levels):
            return rows
        one_hot = rows.take(self.sources[self.numeric :], axis=1) == self.levels
        return np.hstack([rows[:, : self.numeric], one_hot])

    def scaled(self, rows: np.ndarray) -> np.ndarray:
        """Give the (n, width) coordinates on a common scale. A training row's lie within ±1."""
        return (self.unscaled(rows) - self.origin) / (self.units * self.reach)

    def chunks(self, train: Training, chosen: np.ndarray, size: int = 0) -> Iterator[np.ndarray]:
        """Yield the scaled coordinates of the (n,) chosen rows, at least `size` rows at a time."""
        for chunk in slices(len(chosen), max(size, CHUNK_VALUES // self.width)):
            yield self.scaled(train.rows[chosen[chunk]])

    def order(self, train: Training) -> np.ndarray:
        """Sort the training rows by their content, so that a fit does not depend on their order."""
        mixture = np.random.RandomState(0).uniform(1, 2, self.width)
        chunks = self.chunks(train, np.arange(train.rows.shape[0]))
        keys = np.concatenate([np.multiply(c, mixture, order="C").sum(axis=1) for c in chunks])
        return np.lexsort([keys] if train.targets is None else [train.targets, keys])

    def set_map(self, centre: np.ndarray, matrix: np.ndarray) -> None:
        """Have `transform` multiply the coordinates, less a (width,) centre, by (width, n).

        BLAS rounds a row's sums differently by where the row stands in its batch, which would part
        identical rows. So both factors are cut into pieces whose products it adds without rounding.
        """
        self.centre = centre
        self.coarse, self.fine = (piece.T for piece in _in_two_pieces(matrix.T))

    def transform(self, rows: np.ndarray) -> np.ndarray:
        result = np.empty((len(rows), self.coarse.shape[1]))

        def fill(chunk: slice) -> None:
            coarse, fine = _in_two_pieces(self.scaled(rows[chunk]) - self.centre)
            product = coarse @ self.coarse + (coarse @ self.fine + fine @ self.coarse)
            result[chunk] = product * self.reach

        with single_threaded_blas():
            list(in_threads(fill, slices(len(rows), CHUNK_VALUES // self.width), self.threads))
        return result


def _common_values(codes: np.ndarray) -> np.ndarray:
    values, counts = np.unique(codes, return_counts=True)
    return values[np.argsort(-counts, kind="stable")[:MOST_LEVELS]]


def _in_two_pieces(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give the leading bits of each of (n, width) rows, counted from its largest, and the next."""
    bits = (52 - rows.shape[1].bit_length()) // 2  # so that a sum of products fits a float
    lift = np.ldexp(1.5, np.frexp(np.abs(rows).max(axis=1, keepdims=True))[1] + 52 - bits)
    coarse = (rows + lift) - lift
    lift /= 2**bits
    return coarse, ((rows - coarse) + lift) - lift


LARGEST_SIDE = 5000  # of the square matrix that is decomposed
CHUNK_ROWS = 2048  # enough for BLAS to reach its speed


class Pca(LinearStep):
    """Principal components. `explained` holds each one's (components,) fraction of the variance."""

    def __init__(self, components: int, metric: Metric, data: Dataset) -> None:
        super().__init__(metric, "--pca")
        count, width = len(data.train.rows), coordinate_count(data)
        if components > min(count, width):
            raise InputError(
                f"--pca {components} asks for too many principal components: {count:,} rows of "
                f"{width:,} numbers have only {min(count, width):,}. Use {min(count, width)} or "
                "less."
            )
        if min(count, width) > LARGEST_SIDE:
            raise InputError(
                f"--pca needs either the rows or the columns to number at most {LARGEST_SIDE:,}, "
                f"and {data.name} has {count:,} rows of {width:,} columns. Use fewer --features "
                "or --train-rows."
            )
        self.components = components

    def fit(self, train: Training) -> Space:
        self.fit_coordinates(train)
        order = self.order(train)
        sums = [chunk.sum(axis=0) for chunk in self.chunks(train, order)]
        centre = np.sum(sums, axis=0) / len(order)
        offsets = (chunk - centre for chunk in self.chunks(train, order, CHUNK_ROWS))
        with single_threaded_blas():  # the last digits would vary with the number of threads
            if len(order) < self.width:
                _, lengths, directions = np.linalg.svd(np.vstack(list(offsets)), False)
                variances = np.square(lengths)
            else:
                variances, columns = np.linalg.eigh(sum(chunk.T @ chunk for chunk in offsets))
                variances, directions = variances[::-1], columns.T[::-1]
        directions = directions[: self.components]
        # Either way along a direction would do, and libraries differ in which they give.
        largest = np.take_along_axis(directions, np.abs(directions).argmax(axis=1)[:, None], 1)
        self.set_map(centre, (directions * np.sign(largest)).T)
        self.explained = variances[: self.components].clip(0) / (variances.sum() or 1)
        return Space(train.space.metric)


def coordinate_count(data: Dataset) -> int:
    """Count the numbers that a training row becomes, once its categories are one-hot."""
    numeric = len(data.feature_names) - data.categories
    columns = [at for at in range(numeric, len(data.feature_names)) if at not in data.texts]
    levels = (min(len(np.unique(data.train.features[:, at])), MOST_LEVELS) for at in columns)
    return numeric + sum(levels) + (text.COMPONENTS if data.texts else 0)


WIDEST_MAP = 2048
MOST_ROWS, MOST_VALUES = 20_000, 2**23  # of the sample that is learned from


class _Learn(LinearStep):
    """A step that learns a distance from the targets."""

    reads_labels = True

    def __init__(self, metric: Metric, data: Dataset) -> None:
        super().__init__(metric, "--learn")
        if not data.target:
            raise InputError("--learn needs a target to learn from. Name one with --target.")
        self.has_classes = bool(data.classes)

    def _sample(self, train: Training) -> tuple[np.ndarray, np.ndarray]:
        """Draw (rows, width) centred points and their (rows,) targets, whatever the rows' order."""
        assert train.targets is not None
        self.fit_coordinates(train)
        order = self.order(train)
        size = min(MOST_ROWS, max(LARGEST_BATCH, MOST_VALUES // self.width))
        chosen = order[np.random.RandomState(0).permutation(len(order))[:size]]
        points = np.ascontiguousarray(self.scaled(train.rows[chosen]))
        if train.space.metric.is_angle:  # between rows of length 1, L2 ranks as the angle does
            points /= np.linalg.norm(points, axis=1, keepdims=True).clip(np.finfo(float).tiny)
        return points - points.mean(axis=0), train.targets[chosen]


class LearnWeights(_Learn):
    """A weight for each coordinate. `importances` has the (columns,) fractions of the variance."""

    def fit(self, train: Training) -> Space:
        (points, targets), metric = self._sample(train), train.space.metric
        with single_threaded_blas():  # the last digits would vary with the number of threads
            weights = learn_weights(points, targets, has_classes=self.has_classes)
        weights *= _same_size(points, points * weights)
        variances = np.square(points * weights).sum(axis=0)
        self.importances = np.bincount(self.sources, variances / (variances.sum() or 1))
        # As in `Scale`, an Lp metric divides the differences, which keeps exact ties.
        self.divisors, self.keeps_values = self.units / weights, metric.takes_units
        return Space(metric, self.divisors if self.keeps_values else None)

    def transform(self, rows: np.ndarray) -> np.ndarray:
        values = self.unscaled(rows)
        return values if self.keeps_values else values / self.divisors


class LearnMap(_Learn):
    """A linear map of all the coordinates, or of the principal `components` if there are any."""

    def __init__(self, components: int, metric: Metric, data: Dataset) -> None:
        super().__init__(metric, data)
        if (width := components or coordinate_count(data)) > WIDEST_MAP:
            raise InputError(
                f"--learn full takes at most {WIDEST_MAP:,} columns, not {width:,}. "
                "Add --pca 100, or use --learn weights."
            )

    def fit(self, train: Training) -> Space:
        points, targets = self._sample(train)
        with single_threaded_blas():
            matrix = learn_map(points, targets, has_classes=self.has_classes)
            matrix *= _same_size(points, points @ matrix)
        self.set_map(np.zeros(len(matrix)), matrix)
        return Space(train.space.metric)


def _same_size(before: np.ndarray, after: np.ndarray) -> float:
    """Give the factor that keeps centred points as far apart as they were, for --temperature."""
    return float(np.sqrt(np.square(before).sum() / np.square(after).sum())) if after.any() else 1.0


FEWEST_STEPS, MOST_STEPS = 40, 120
ROWS_PER_STEP = 50  # more rows can support a longer fit
SMALLEST_BATCH, USUAL_BATCH, LARGEST_BATCH = 128, 256, 1024
ROWS_PER_CLASS = 8  # a row learns nothing from a batch that holds no other of its class
STARTING_VARIANCE = 4.0  # summed over the columns; at this, every row has many likely picks
WEIGHT_RATE, SHARPNESS_RATE, MIXING_RATE = 0.15, 0.1, 0.04
WEIGHT_PULL, MIXING_PULL = 1.0, 10.0  # back to the plain distance, against the loss of all rows
REGRESSION_PULL = 4  # times as strong in regression, where a few large errors can steer the fit
LEAST_PROBABILITY = (
    0.01  # added to a row's probability, so that a wrong label cannot pull without limit
)
LEAST_RIDGE, RIDGE_ROWS = 0.01, 10  # with this many rows a column, whitening is half trusted
TARGET_BINS = 8
LOWEST_LOGIT = -40  # lower ones would make denormal numbers, which are slow


class Adam:
    """Moves an array against its gradients, in steps of about `rate` (Kingma and Ba, 2015)."""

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
        slopes_of, pull = _regression_slopes, REGRESSION_PULL / count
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
        gradient = _point_gradient(mapped, slopes_of(_pick_probabilities(mapped), targets[batch]))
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
    fewer the rows for each column, the less it changes. A regression target is first binned.
    """
    count, width = points.shape
    if not has_classes:
        targets = np.quantile(targets, np.arange(1, TARGET_BINS) / TARGET_BINS).searchsorted(
            targets
        )
    _, labels, sizes = np.unique(targets, return_inverse=True, return_counts=True)
    means = np.column_stack([np.bincount(labels, column) / sizes for column in points.T])
    offsets = points - means[labels]
    spreads, directions = np.linalg.eigh(offsets.T @ offsets)
    if not spreads.mean() > 0:
        return np.eye(width)
    ridge = LEAST_RIDGE + RIDGE_ROWS * width / count
    return (directions / np.sqrt(spreads / spreads.mean() + ridge)) @ directions.T


def _pick_probabilities(points: np.ndarray) -> np.ndarray:
    """Give the (n, n) probability that each of (n, width) points picks each other one."""
    logits = (2 * points) @ points.T
    logits -= np.square(points).sum(axis=1)  # a row's own length is the same for all its picks
    np.fill_diagonal(logits, -np.inf)
    logits -= logits.max(axis=1, keepdims=True)
    picks = np.exp(np.maximum(logits, LOWEST_LOGIT, out=logits), out=logits)
    picks /= picks.sum(axis=1, keepdims=True)
    return picks


def _class_slopes(picks: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Differentiate -log(the probability of picking one's own class) by the (n, n) logits."""
    right = picks * (targets[:, None] == targets)
    own = right.sum(axis=1, keepdims=True)
    return (picks * own - right) / (own + LEAST_PROBABILITY)


def _regression_slopes(picks: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Differentiate the log of the mean squared error by the (n, n) logits."""
    expected = (picks * targets).sum(axis=1, keepdims=True)
    errors = expected - targets[:, None]
    return picks * (targets - expected) * (errors / (np.square(errors).mean() + 1e-6))


def _point_gradient(points: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """Carry (n, n) slopes, whose rows sum to 0, back to the (n, width) points, as a mean."""
    pulls = slopes @ points + slopes.T @ points - slopes.sum(axis=0)[:, None] * points
    return pulls * (2 / len(points))
