"""Project the rows onto the directions in which the training rows vary most."""

from typing import TYPE_CHECKING

import numpy as np

from knncli.data.dataset import Dataset
from knncli.errors import InputError
from knncli.model.steps.linear import MOST_LEVELS, Coordinates, LinearMap, refuse_warping
from knncli.model.steps.step import Step, Training
from knncli.search.definition import Space
from knncli.search.threads import single_threaded_blas

if TYPE_CHECKING:
    from knncli.spec.model import ModelSpec

LARGEST_SIDE = 5000  # of the square matrix that is decomposed
CHUNK_ROWS = 2048  # enough for BLAS to reach its speed


class Pca(Step):
    """Once fitted, `explained` holds each direction's (directions,) share of the variance."""

    @staticmethod
    def is_wanted(model: "ModelSpec", data: Dataset) -> bool:
        return model.pca > 0

    def __init__(self, model: "ModelSpec", data: Dataset) -> None:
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
