"""Steps that map the rows linearly: principal components, `--learn weights` and `--learn full`."""

from collections.abc import Iterator

import numpy as np

from knncli.columns.dataset import Dataset
from knncli.errors import InputError
from knncli.model import nca, text
from knncli.model.pipeline import Step, Training
from knncli.model.preprocessing import extremes
from knncli.resources import in_threads, single_threaded_blas, slices
from knncli.search.space import Metric, Space

MOST_LEVELS = 32  # values of one category column that get a column each
CHUNK_VALUES = 2**17


def _check_can_mix(metric: Metric, option: str) -> None:
    if metric.needs_images:
        raise InputError(f"--metric {metric} compares pixels as they are. Leave out {option}.")


def check_can_learn(metric: Metric, data: Dataset) -> None:
    _check_can_mix(metric, "--learn")
    if not data.target:
        raise InputError("--learn needs a target to learn from. Name one with --target.")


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
        _check_can_mix(metric, "--pca")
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
        check_can_learn(metric, data)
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
    """A weight for each coordinate."""

    def fit(self, train: Training) -> Space:
        (points, targets), metric = self._sample(train), train.space.metric
        with single_threaded_blas():  # the last digits would vary with the number of threads
            weights = learn_weights(points, targets, has_classes=self.has_classes)
        weights *= _same_size(points, points * weights)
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


RIDGE = 3.0  # the penalty, in rows' worth of variance


class LearnRidge(_Learn):
    """The coordinates, and then what a ridge regression predicts from them, with as much variance.

    With so few parameters, it suits texts and embeddings, where a full map would follow noise.
    """

    is_slow = True

    def __init__(self, metric: Metric, data: Dataset) -> None:
        super().__init__(metric, data)
        if max(coordinate_count(data), len(data.classes or ())) > WIDEST_MAP:
            raise InputError(f"--learn ridge takes at most {WIDEST_MAP:,} columns or classes.")

    def fit(self, train: Training) -> Space:
        (points, targets), identity = self._sample(train), np.eye(self.width)
        wanted = targets[:, None] == np.unique(targets) if self.has_classes else targets[:, None]
        penalty = RIDGE * np.square(points).sum() / len(points) or 1.0
        with single_threaded_blas():
            slopes = np.linalg.solve(points.T @ points + penalty * identity, points.T @ wanted)
            slopes *= _same_size(points, points @ slopes)
        self.set_map(np.zeros(self.width), np.hstack([identity, slopes]) / np.sqrt(2))
        return Space(train.space.metric)


def _same_size(before: np.ndarray, after: np.ndarray) -> float:
    """Give the factor that keeps centred points as far apart as they were, for --temperature."""
    return float(np.sqrt(np.square(before).sum() / np.square(after).sum())) if after.any() else 1.0


FEWEST_STEPS, MOST_STEPS = 40, 160
ROWS_PER_STEP = 40  # more rows can support a longer fit
QUERIES, USUAL_BATCH, LARGEST_BATCH = 128, 256, 640
STARTING_VARIANCE = 16.0  # summed over the columns; at this, many rows have a say in a prediction
REGRESSION_PULL = 4  # times as strong in regression, where a few large errors can steer the fit
LEAST_RIDGE, RIDGE_ROWS = 0.01, 10  # with this many rows a column, whitening is half trusted
TARGET_BINS = 8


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
    mapping = nca.Linear(width, (1 if has_classes else REGRESSION_PULL) / count, mixes)
    if variance := float(np.square(points).sum()) / count:
        points = (points * np.sqrt(STARTING_VARIANCE / variance)).astype(np.float32)
        steps = int(np.clip(count // ROWS_PER_STEP, FEWEST_STEPS, MOST_STEPS))
        schedule = nca.Schedule(
            steps, QUERIES, int(np.clip(count // 8, USUAL_BATCH, LARGEST_BATCH))
        )
        nca.descend(mapping, points, targets, has_classes, schedule, np.random.RandomState(0))
    return np.exp(mapping.log_weights.value.astype(float)), mapping.mixing.value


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
