"""Short `int16` stand-ins for rows, whose distance bounds the true distance from below.

docs/search.md derives the margins that make the bound safe under rounding.
"""

import math

import numpy as np

from knncli.kernels.compiling import run
from knncli.kernels.sketch import LARGEST, place_points
from knncli.search import directions
from knncli.search.definition import Space
from knncli.search.threads import in_threads, slices

SAMPLE_ROWS = 2304
SAMPLE_VALUES = 2**22
CHUNK_VALUES = 2**17  # a chunk of floats stays in the processor's cache
CATEGORY_BUCKETS = 4


class Sketcher:
    """Centre, scale, clip, project and round; fitted on a sample of the training rows."""

    def __init__(self, space: Space, rows: np.ndarray, expected_queries: int) -> None:
        self.space = space
        p, columns = space.metric.p, rows.shape[1]
        self.norm = 1.0 if p < 1.5 else 2.0 if p <= 8 else math.inf
        count = min(len(rows), SAMPLE_ROWS, max(SAMPLE_VALUES // columns, 64))
        count = min(count, 32 + len(rows) * expected_queries // 2**14)  # in step with the job
        # Steps of the golden ratio spread the sample evenly, whatever period the data has.
        chosen = (np.arange(count) * 0.6180339887498949 % 1 * len(rows)).astype(np.intp)
        sample = self._embed(rows[chosen]).astype(float, copy=False)
        self.centre = np.sort(sample[:31], axis=0)[min(count, 31) // 2]  # a rough median
        self.weights = np.ones(len(self.centre))
        if space.units is not None:
            self.weights[: len(space.units)] /= space.units
        sample = (sample - self.centre) * self.weights
        # The bulk of the rows sets the scale, so that an outlier cannot blur all the others.
        extents = np.sort(np.abs(sample).max(axis=1))
        extent = max(extents[int(0.98 * count)] or extents[-1] or 1.0, 1e-290)
        sample = (np.clip(sample, -2 * extent, 2 * extent) / extent).astype(np.float32)
        sample -= sample.mean(axis=0)

        if self.norm == 2:
            row_bytes = rows[0].nbytes
            matrix = directions.principal_directions(sample, len(rows), expected_queries, row_bytes)
        elif not directions.may_pay(sample.shape[1], len(rows), expected_queries):
            matrix = None
        elif self.norm == 1:
            matrix = directions.correlated_groups(sample)
        else:
            matrix = directions.widest_columns(sample)
        self.matrix = None if matrix is None else np.ascontiguousarray(matrix, np.float32)
        projected = sample if matrix is None else sample @ matrix
        self.width = projected.shape[1] + projected.shape[1] % 2
        self.spreads = projected.std(axis=0)
        length = math.sqrt(np.einsum("ij,ij->i", projected, projected).max())
        scale = LARGEST / (extent * 1.25 * max(length, 1.0))
        scale = min(scale, 1e300 / max(1.0, self.weights.max()))
        self.weights *= scale

        # How much longer a difference can be in the sketches' norm than in the metric's.
        self.stretch = scale * max(1.0, columns ** (1 / self.norm - 1 / p)) * (1 + 2.0**-20)
        self.product_error = 0.0
        if self.matrix is not None:
            exact = self.matrix.astype(float)
            gram = exact.T @ exact
            if self.norm == 2:  # sums of groups and chosen columns lengthen nothing
                self.stretch *= math.sqrt(np.abs(gram).sum(axis=0).max()) or 1.0
            self.product_error = math.expm1((len(exact) + 4) * 2.0**-24)
            self.product_error *= math.sqrt(gram.diagonal().max())
        self.cosine_error = (columns + 8) * 2.0**-48

    def sketch(self, rows: np.ndarray, threads: int) -> tuple[np.ndarray, float]:
        """The (rows, width) sketches, and how far rounding can have moved any one of them."""
        sketches = np.zeros((len(rows), self.width), np.int16)

        def fill(task: slice) -> float:
            return max(
                self._fill(rows[task][chunk], sketches[task][chunk])
                for chunk in slices(task.stop - task.start, chunk_rows)
            )

        chunk_rows = max(CHUNK_VALUES // len(self.centre), 1)
        longest = max(in_threads(fill, slices(len(rows), 8 * chunk_rows), threads))
        coordinate_error = 0.502 + self.product_error * longest
        return sketches, coordinate_error * self.width ** (1 / self.norm)

    def _fill(self, rows: np.ndarray, sketches: np.ndarray) -> float:
        """Returns a bound on the length of the points that went into the matrix product."""
        placing = place_points, self._embed(rows), self.centre, self.weights
        if self.matrix is None:
            run(*placing, sketches, ROUND=True)
            return 0.0
        points = np.empty((len(rows), len(self.centre)), np.float32)
        run(*placing, points, ROUND=False)
        squares = np.einsum("ij,ij->i", points, points).max()
        projected = (points @ self.matrix).clip(-LARGEST, LARGEST)
        sketches[:, : projected.shape[1]] = np.rint(projected, out=projected)
        return math.sqrt(squares) * math.exp(points.shape[1] * 2.0**-23)

    def _embed(self, rows: np.ndarray) -> np.ndarray:
        """Points whose plain differences bound the metric's."""
        if self.space.metric.is_lp and not self.space.categories:
            return rows
        numeric = rows.shape[1] - self.space.categories
        points = rows[:, :numeric].astype(float)
        if self.space.metric.name == "cosine":
            lengths = np.sqrt(np.einsum("ij,ij->i", points, points))
            points *= (1 / np.where(lengths > 0, lengths, np.inf))[:, None]
        if self.space.categories:
            # Codes in different buckets are 1 apart, as they should be; the others count as 0.
            buckets = rows[:, numeric:, None] % CATEGORY_BUCKETS == np.arange(CATEGORY_BUCKETS)
            points = np.hstack([points, buckets.reshape(len(rows), -1) * 0.5 ** (1 / self.norm)])
        return points
