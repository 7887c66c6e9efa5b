"""`--learn curves`: each column goes through a learned piecewise-linear curve, and all are mapped.

A number is cut into bins, and each bin is a ramp from 0 to 1 (Gorishniy and others, 2022). A sum of
ramps can take any shape, so the distance can be keen where small differences matter, and flat where
they do not. Several small maps are learned from different seeds and set side by side, which
averages out the luck of each.
"""

import copy

import numpy as np

from knncli.columns.dataset import Dataset
from knncli.errors import InputError
from knncli.model import nca
from knncli.model.linear import check_can_learn
from knncli.model.pipeline import Step, Training
from knncli.model.preprocessing import extremes
from knncli.resources import in_threads, single_threaded_blas, slices
from knncli.search.duplicates import row_hashes
from knncli.search.space import Metric, Space

MAPS = 4
TEMPERATURE, VOTERS = 0.8, 100  # of the softmax vote that suits the learned distance
MOST_COLUMNS = 1000
MOST_BINS, FEWEST_BINS, USUAL_WIDTH = 12, 3, 800  # wide tables get fewer bins, to save time
TAILS = (0.01, 0.97, 0.99)  # further cuts, so that a long tail does not fill one bin
VALUES_PER_BIN = 3.5  # a column with few values for its bins is cut at each of them
MOST_LEVELS, FEWEST_LEVEL_ROWS = 64, 5
MOST_ROWS, MOST_VALUES = 50_000, 2**24  # of the sample that is learned from
EPOCHS, FEWEST_STEPS, MOST_STEPS = 11, 60, 600
# The prior weighs less as rows are added. Classes tell less on each row than numbers do.
DECAY_ROWS = {"classes": 480, "numbers": 60}
MOST_DECAY = 0.3
CHUNK_VALUES = 2**17
RAMP_BITS, WEIGHT_BITS = 16, 22


class LearnCurves(Step):
    """Maps (n, columns) rows, which may have missing values, to (n, maps * dimensions) points.

    Attributes:
        ramp_columns, starts, widths: (ramps,) each ramp's column, and the bin that it rises over.
        level_columns, levels: (levels,) each common category's column and code.
        flag_columns: (flags,) the columns that have a flag for a missing value.
        medians: (columns,) what a missing number's ramps are read at.
        matrix, offsets: (inputs, maps * units), (maps * units,) the first layer of all the maps.
        outputs: (maps, hidden units, dimensions) the second.
    """

    reads_labels = is_slow = True

    def __init__(self, metric: Metric, data: Dataset) -> None:
        check_can_learn(metric, data)
        self.has_classes, self.maps = bool(data.classes), MAPS

    def quick(self) -> "LearnCurves":
        step = copy.copy(self)
        step.maps = 1
        return step

    def fit(self, train: Training) -> Space:
        assert train.targets is not None
        count, columns = train.rows.shape
        if columns > MOST_COLUMNS:
            raise InputError(
                f"--learn curves takes at most {MOST_COLUMNS:,} columns, not {columns:,}. Add "
                "--pca 100, or use --learn weights."
            )
        extremes(train)  # the width of a bin must fit a float
        # Hashes shuffle the rows by their content, so that their order cannot matter.
        chunks = slices(count, CHUNK_VALUES // columns)
        hashes = np.concatenate([row_hashes(train.rows[chunk].astype(float)) for chunk in chunks])
        chosen = np.lexsort([train.targets, hashes])[: min(MOST_ROWS, MOST_VALUES // columns)]
        self._cut(train.rows[chosen].astype(float), columns - train.space.categories)
        chosen = chosen[: MOST_VALUES // len(self._sources)]
        self._learn(train.rows[chosen], train.targets[chosen])
        return Space(train.space.metric)

    def transform(self, rows: np.ndarray) -> np.ndarray:
        """Every factor has so few bits that BLAS adds without rounding, and so alike in any batch."""
        maps, hidden_units, dimensions = self.outputs.shape
        result = np.empty((len(rows), maps, dimensions), np.float32)

        def fill(chunk: slice) -> None:
            sums = self._inputs(rows[chunk]) @ self.matrix + self.offsets
            sums = sums.reshape(-1, maps, dimensions + hidden_units).swapaxes(0, 1)
            hidden = _rounded(np.maximum(sums[:, :, dimensions:], 0), self.hidden_bound)
            result[chunk] = (sums[:, :, :dimensions] + hidden @ self.outputs).swapaxes(0, 1)

        with single_threaded_blas():
            list(
                in_threads(fill, slices(len(rows), CHUNK_VALUES // len(self.matrix)), self.threads)
            )
        return result.reshape(len(rows), -1)

    def _cut(self, rows: np.ndarray, numeric: int) -> None:
        """Choose the bins and the categories from (n, columns) rows."""
        bins = int(np.clip(USUAL_WIDTH // rows.shape[1], FEWEST_BINS, MOST_BINS))
        quantiles = [*np.linspace(0, 1, bins + 1), *(TAILS if bins == MOST_BINS else ())]
        knots, levels, self.medians = [], [], np.zeros(rows.shape[1])
        for at, column in enumerate(rows.T):
            filled = np.sort(column[~np.isnan(column)])
            values, counts = np.unique(filled, return_counts=True)
            if at >= numeric:
                commonest = np.argsort(-counts, kind="stable")[:MOST_LEVELS]
                levels.append(values[commonest[counts[commonest] >= FEWEST_LEVEL_ROWS]])
                continue
            if len(values) > VALUES_PER_BIN * bins:
                values = np.unique(filled[(np.array(quantiles) * (len(filled) - 1)).astype(int)])
            self.medians[at] = filled[len(filled) // 2] if len(filled) else 0
            # A constant column gets one ramp all the same, so that there is always an input.
            knots.append(values if len(values) > 1 else np.array([0.0, 1.0]))
        empty = [np.empty(0)]
        self.ramp_columns = np.arange(numeric).repeat([len(each) - 1 for each in knots] or 0)
        self.starts = np.concatenate(empty + [each[:-1] for each in knots])
        self.widths = np.concatenate(empty + [np.diff(each) for each in knots])
        levels = [each if len(each) else np.zeros(1) for each in levels]
        self.level_columns = np.arange(numeric, rows.shape[1]).repeat(list(map(len, levels)) or 0)
        self.levels = np.concatenate(empty + levels)
        self.flag_columns = np.flatnonzero(np.isnan(rows).any(axis=0))

    @property
    def _sources(self) -> np.ndarray:
        """(inputs,) the column that each input comes from."""
        return np.concatenate([self.ramp_columns, self.level_columns, self.flag_columns])

    def _inputs(self, rows: np.ndarray) -> np.ndarray:
        """Give the (n, inputs) ramps, one-hot categories and flags, each from 0 to 1."""
        rows = rows.astype(float)
        is_missing = np.isnan(rows)
        ramps = np.where(is_missing, self.medians, rows).take(self.ramp_columns, axis=1)
        with np.errstate(over="ignore"):
            ramps -= self.starts
            ramps /= self.widths
        ramps = _rounded(ramps.clip(0, 1, out=ramps), 1, RAMP_BITS)
        one_hot = rows.take(self.level_columns, axis=1) == self.levels
        return np.hstack([ramps, one_hot, is_missing[:, self.flag_columns]])

    def _learn(self, rows: np.ndarray, targets: np.ndarray) -> None:
        count, sources = len(rows), self._sources
        # A column's ramps together count as much as one category does.
        scales = np.ones(len(sources))
        ramps = len(self.ramp_columns)
        scales[:ramps] = 2 / np.sqrt(np.bincount(self.ramp_columns))[self.ramp_columns]
        inputs = np.empty((count, len(sources)), np.float32)
        for chunk in slices(count, CHUNK_VALUES // len(sources)):
            inputs[chunk] = self._inputs(rows[chunk]) * scales
        centre = inputs.mean(axis=0, dtype=float)
        inputs -= centre.astype(np.float32)

        batch = int(np.clip(count // 4, 256, 640))
        queries = batch * 3 // 10
        steps = int(np.clip(EPOCHS * count / 192, FEWEST_STEPS, MOST_STEPS))
        decay = min(DECAY_ROWS["classes" if self.has_classes else "numbers"] / count, MOST_DECAY)

        def learn(seed: int) -> nca.Network:
            random = np.random.RandomState(seed)
            network = nca.Network(sources, decay, random)
            schedule = nca.Schedule(steps, queries, batch)
            nca.descend(network, inputs, targets, self.has_classes, schedule, random)
            return network

        with single_threaded_blas():  # the last digits would vary with the number of threads
            networks = list(in_threads(learn, range(self.maps), self.threads))
        # Side by side, the maps must give the distances that one does.
        shrink = 1 / np.sqrt(len(networks))
        matrix = np.hstack([each.matrix.value * each.gates for each in networks]) * shrink
        biases = [np.pad(each.biases.value, (nca.DIMENSIONS, 0)) for each in networks]
        self.offsets = np.concatenate(biases) * shrink - centre @ matrix
        matrix = matrix * scales[:, None]
        self.matrix = _rounded(matrix, np.abs(matrix).max())
        outputs = np.array([each.output.value for each in networks], float)
        self.outputs = _rounded(outputs, np.abs(outputs).max())
        self.hidden_bound = float((np.abs(self.matrix).sum(axis=0) + np.abs(self.offsets)).max())


def _rounded(values: np.ndarray, bound: float, bits: int = WEIGHT_BITS) -> np.ndarray:
    """Round values that lie within ±bound to so many bits, on one grid for all of them."""
    lift = np.ldexp(1.5, int(np.frexp(bound)[1]) + 52 - bits)
    return (values + lift) - lift
