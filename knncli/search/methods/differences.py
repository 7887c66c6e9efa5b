"""Rule rows out by differences in 16 bits, with nothing to compile, for L1 and L-infinity.

A bound is the distance between two rounded points. docs/search.md derives the margins.
"""

import numpy as np

from knncli.resources import slices
from knncli.search.methods import frame
from knncli.search.methods.bounded import Bounded
from knncli.search.methods.method import Workload
from knncli.search.values import TrainingRows

LARGEST = 2**14 - 1  # so that the difference of two coordinates fits `int16`
SUMMED_AT_ONCE = 32  # columns, whose sum must fit `uint16`
HEADROOM = 8  # points are clipped at so many times their usual extent


class Differences(Bounded):
    """Holds the rows' points as `columns`, a (width, rows) matrix. Codes stay as they are."""

    name = "differences"

    def __init__(self, training: TrainingRows, workload: Workload) -> None:
        super().__init__(training, workload)
        training.check()
        self.width = self.rows.shape[1]
        terms = min(self.width, SUMMED_AT_ONCE) if self.space.metric.p == 1 else 1
        self.largest = min(LARGEST, (2**15 - 1) // terms)
        self.centre, self.weights, self.scale = frame.fit(
            self.space, self.rows, self.largest / HEADROOM
        )
        self.columns = self._points(self.rows)

    def _points(self, rows: np.ndarray) -> np.ndarray:
        """Return the (width, rows) points of some (rows, columns)."""
        points, numeric = rows.astype(float), len(self.centre)
        with np.errstate(over="ignore"):
            numbers = (points[:, :numeric] - self.centre) * self.weights
        points[:, :numeric] = numbers.clip(-self.largest, self.largest)
        # Codes that are too large for `int16` merge, which can only hide a mismatch.
        return np.rint(points.clip(-LARGEST, LARGEST)).T.astype(np.int16, order="C")

    def _bounds(self, queries: np.ndarray) -> np.ndarray:
        points, mismatch = self._points(queries), np.int16(min(self.scale, self.largest))
        combine = np.add if self.space.metric.p == 1 else np.maximum
        bounds = np.zeros((len(queries), len(self.rows)), np.int32)
        gaps = np.empty(bounds.shape, np.int16)
        for part in slices(self.width, SUMMED_AT_ONCE):
            some = np.zeros_like(gaps)
            for column in range(part.start, part.stop):
                values, asked = self.columns[column], points[column, :, None]
                if column < len(self.centre):
                    np.abs(np.subtract(values, asked, out=gaps), out=gaps)
                else:
                    np.multiply(values != asked, mismatch, out=gaps)
                combine(some, gaps, out=some)
            combine(bounds, some.view(np.uint16), out=bounds)
        return bounds

    def _limits(self, reach: np.ndarray) -> np.ndarray:
        rounding = 2 * frame.HALF * len(self.centre) ** (1 / self.space.metric.p)
        with np.errstate(over="ignore"):
            limits = reach * self.scale * frame.WIDENING + rounding
        return np.minimum(limits, 2**31 - 1).astype(np.int32)
