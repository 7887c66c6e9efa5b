"""Learn a distance from the training rows' targets: a weight for each column, or a linear map."""

from typing import TYPE_CHECKING

import numpy as np

from knncli.data.dataset import Dataset
from knncli.errors import InputError
from knncli.model.steps.linear import Coordinates, LinearMap, refuse_warping
from knncli.model.steps.nca import LARGEST_BATCH, learn_map, learn_weights
from knncli.model.steps.pca import coordinate_count
from knncli.model.steps.step import Step, Training
from knncli.search.definition import Space
from knncli.search.threads import single_threaded_blas

if TYPE_CHECKING:
    from knncli.spec.model import ModelSpec

WIDEST_MAP = 2048
MOST_ROWS, MOST_VALUES = 20_000, 2**23  # of the sample that is learned from


class _Learn(Step):
    reads_labels = True

    def __init__(self, model: "ModelSpec", data: Dataset) -> None:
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
    def is_wanted(model: "ModelSpec", data: Dataset) -> bool:
        return model.learn == "weights"

    def fit(self, train: Training) -> Space:
        (points, targets), metric = self._sample(train), train.space.metric
        with single_threaded_blas():  # the last digits would vary with the number of threads
            weights = learn_weights(points, targets, has_classes=self.has_classes)
        weights *= _same_size(points, points * weights)
        spreads = np.square(points * weights).sum(axis=0)
        self.shares = np.bincount(self.coordinates.sources, spreads / (spreads.sum() or 1))
        # As in `Scale`, an Lp metric divides the differences, which keeps exact ties.
        self.units, self.keeps_values = self.coordinates.units / weights, metric.is_lp
        return Space(metric, self.units if self.keeps_values else None)

    def transform(self, rows: np.ndarray) -> np.ndarray:
        values = self.coordinates.unscaled(rows)
        return values if self.keeps_values else values / self.units


class LearnMap(_Learn):
    @staticmethod
    def is_wanted(model: "ModelSpec", data: Dataset) -> bool:
        return model.learn == "full"

    def __init__(self, model: "ModelSpec", data: Dataset) -> None:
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
