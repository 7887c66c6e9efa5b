"""Rows as plain numbers, an exact matrix product, and principal components."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from knncli.columns.dataset import Dataset
from knncli.errors import InputError
from knncli.model.pipeline import Step, Training
from knncli.model.scaling import extremes
from knncli.resources import in_threads, single_threaded_blas, slices
from knncli.search.metrics import Space

if TYPE_CHECKING:
    from knncli.model.options import ModelOptions

MOST_LEVELS = 32  # values of one category column that get a column each
CHUNK_VALUES = 2**17


class Coordinates:
    """This turns a row into numbers alone: a category becomes a 0 or 1 for each common value.

    Attributes:
        sources: (width,) the column that each coordinate comes from.
        units: (width,) what each is divided by, to keep the distances as they were.
        origin: (width,) a point among the rows. Measuring from it keeps large values precise.
    """

    def __init__(self, train: Training) -> None:
        space, columns = train.space, train.rows.shape[1]
        self.numeric = columns - space.categories
        codes = train.rows[:][:, self.numeric :].T if space.categories else ()
        self.levels = [_common_values(column) for column in codes]
        widths = [1] * self.numeric + [len(values) for values in self.levels]
        self.sources = np.arange(columns).repeat(widths)
        # Two values of a category differ in two coordinates, and must still be 1 apart.
        self.units = np.full(self.width, 2 ** (1 / space.metric.p))
        self.units[: self.numeric] = 1 if space.units is None else space.units
        self.origin, (low, high) = np.zeros(self.width), extremes(train)
        self.origin[: self.numeric] = 0 if space.metric.is_angle else low
        reaches = np.maximum(high - self.origin[: self.numeric], self.origin[: self.numeric] - low)
        self.reach = (reaches / self.units[: self.numeric]).max(initial=bool(self.levels)) or 1.0

    @property
    def width(self) -> int:
        return len(self.sources)

    def unscaled(self, rows: np.ndarray) -> np.ndarray:
        """Give the (n, width) coordinates of (n, columns) rows, in their own units."""
        if not self.levels:
            return rows
        matches = (rows[:, [self.numeric + at]] == values for at, values in enumerate(self.levels))
        return np.hstack([rows[:, : self.numeric], *matches])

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


class LinearMap:
    """This takes the scaled coordinates, less a (width,) centre, through a (width, n) matrix.

    BLAS rounds a row's sums differently by where the row stands in its batch, which would part
    identical rows. So both factors are cut into pieces whose products it adds without rounding.
    """

    def __init__(
        self, coordinates: Coordinates, centre: np.ndarray, matrix: np.ndarray, threads: int
    ) -> None:
        self.coordinates, self.centre, self.threads = coordinates, centre, threads
        self.bits = (52 - coordinates.width.bit_length()) // 2
        self.coarse, self.fine = (piece.T for piece in _in_two_pieces(matrix.T, self.bits))

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        result = np.empty((len(rows), self.coarse.shape[1]))

        def fill(chunk: slice) -> None:
            offsets = self.coordinates.scaled(rows[chunk]) - self.centre
            coarse, fine = _in_two_pieces(offsets, self.bits)
            product = coarse @ self.coarse + (coarse @ self.fine + fine @ self.coarse)
            result[chunk] = product * self.coordinates.reach

        with single_threaded_blas():
            chunks = slices(len(rows), CHUNK_VALUES // self.coordinates.width)
            list(in_threads(fill, chunks, self.threads))
        return result


def refuse_warping(model: "ModelOptions", option: str) -> None:
    if model.metric.needs_images:
        raise InputError(
            f"--metric {model.metric} compares pixels as they are. Leave out {option}."
        )


def _common_values(codes: np.ndarray) -> np.ndarray:
    values, counts = np.unique(codes, return_counts=True)
    return values[np.argsort(-counts, kind="stable")[:MOST_LEVELS]]


def _in_two_pieces(rows: np.ndarray, bits: int) -> tuple[np.ndarray, np.ndarray]:
    """Give the first `bits` of each of (n, width) rows, counted from its largest, and the next."""
    lift = np.ldexp(1.5, np.frexp(np.abs(rows).max(axis=1, keepdims=True))[1] + 52 - bits)
    coarse = (rows + lift) - lift
    lift /= 2**bits
    return coarse, ((rows - coarse) + lift) - lift


LARGEST_SIDE = 5000  # of the square matrix that is decomposed
CHUNK_ROWS = 2048  # enough for BLAS to reach its speed


class Pca(Step):
    """Once fitted, `explained` holds each direction's (directions,) share of the variance."""

    @staticmethod
    def is_wanted(model: "ModelOptions", data: Dataset) -> bool:
        return model.pca > 0

    def __init__(self, model: "ModelOptions", data: Dataset) -> None:
        refuse_warping(model, "--pca")
        count, width = len(data.train.rows), coordinate_count(data)
        if model.pca > min(count, width):
            raise InputError(
                f"--pca {model.pca} asks for too many principal components: {count:,} rows of "
                f"{width:,} numbers have only {min(count, width):,}. Use {min(count, width)} or "
                "less."
            )
        if min(count, width) > LARGEST_SIDE:
            raise InputError(
                f"--pca needs either the rows or the columns to number at most {LARGEST_SIDE:,}, "
                f"and {data.name} has {count:,} rows of {width:,} columns. Use fewer --features "
                "or --train-rows."
            )
        self.count = model.pca

    def fit(self, train: Training) -> Space:
        coordinates = Coordinates(train)
        order = coordinates.order(train)
        sums = [chunk.sum(axis=0) for chunk in coordinates.chunks(train, order)]
        centre = np.sum(sums, axis=0) / len(order)
        offsets = (chunk - centre for chunk in coordinates.chunks(train, order, CHUNK_ROWS))
        with single_threaded_blas():  # the last digits would vary with the number of threads
            if len(order) < coordinates.width:
                _, lengths, directions = np.linalg.svd(np.vstack(list(offsets)), False)
                variances = np.square(lengths)
            else:
                variances, columns = np.linalg.eigh(sum(chunk.T @ chunk for chunk in offsets))
                variances, directions = variances[::-1], columns.T[::-1]
        directions = directions[: self.count]
        # Either way along a direction would do, and libraries differ in which they give.
        largest = np.take_along_axis(directions, np.abs(directions).argmax(axis=1)[:, None], 1)
        self.map = LinearMap(coordinates, centre, (directions * np.sign(largest)).T, train.threads)
        self.explained = variances[: self.count].clip(0) / (variances.sum() or 1)
        return Space(train.space.metric)

    def transform(self, rows: np.ndarray) -> np.ndarray:
        return self.map(rows)


def coordinate_count(data: Dataset) -> int:
    """Count the numbers that a training row becomes, once its categories are spread out."""
    numeric = len(data.feature_names) - data.categories
    codes = data.train.features[:, numeric:].T
    return numeric + sum(min(len(np.unique(column)), MOST_LEVELS) for column in codes)
