"""What the steps that weigh or mix columns share: rows as plain numbers, and an exact product."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from knncli.errors import InputError
from knncli.model.steps.scale import extremes
from knncli.model.steps.step import Training
from knncli.search.threads import in_threads, single_threaded_blas, slices

if TYPE_CHECKING:
    from knncli.spec.model import ModelSpec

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


def refuse_warping(model: "ModelSpec", option: str) -> None:
    if model.metric.warps_images:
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
