"""Short `int16` stand-ins for rows, whose distance bounds the true distance from below.

docs/search.md derives the margins that make the bound safe under rounding.
"""

import math

import numpy as np

from knncli.kernels import machine
from knncli.kernels.compiling import run
from knncli.kernels.projection import LARGEST_INPUT, Projection, ProjectionScratch, project_rows
from knncli.kernels.sketch import LARGEST, place_points
from knncli.kernels.vectors import GROUP, aligned_empty
from knncli.resources import in_threads, slices
from knncli.search.methods import directions, frame
from knncli.search.metrics import Space

SAMPLE_ROWS = 2304
SAMPLE_VALUES = 2**22
TASK_VALUES = 2**20
CHUNK_VALUES = 2**16  # rows scaled to a length of 1 stay in the processor's cache
LONGEST_INPUT = 2**16 - 2**10  # a little under the radius that a projection allows
WILD = 256  # times the usual size, as a sentinel such as -999999 is
HEADROOM = 3  # how much farther out than the ordinary rows such values are clipped


class Sketcher:
    """Centres, scales, clips, projects and rounds. It is fitted on a sample of the training rows.

    A sketch has `numeric_width` coordinates for the numbers, and then the codes of the categories.
    Kernels read pairs, so each of the two parts is padded with zeros to an even width.

    Attributes:
        block: How many `int32` fill two vector registers.
        norm: The norm that sketches are compared in.
        stretch: How much longer a difference can be between sketches than between rows.
        clips_many: Many rows have wild values, which do not fit the scale.
        mismatch: The gap that two different codes stand for.
        stage_ends: (stages,) the widths at which to look which pairs have dropped out.
        spreads: (width,) how much each coordinate tells rows apart.
        cut_weights: (width,) what makes the coordinates' own deviations comparable.
    """

    def __init__(
        self, space: Space, rows: np.ndarray, expected_queries: int, spans_all: bool
    ) -> None:
        """Fit to (rows, columns). Only if it `spans_all` do wild values help to set the scale."""
        self.space, self.block = space, 32 if machine.has_wide_registers() else 16
        p, columns = space.metric.p, rows.shape[1]
        self.norm = 1.0 if p < 1.5 else 2.0 if p <= 8 else math.inf
        count = min(len(rows), SAMPLE_ROWS, max(SAMPLE_VALUES // columns, 64))
        count = min(count, 32 + len(rows) * expected_queries // 2**14)  # in step with the job
        chosen = frame.spread_sample(rows, count)
        sample = frame.numeric_points(space, chosen)
        self.centre, weights = frame.centre_and_weights(space, sample)
        sample = sample - self.centre
        sample *= weights  # in place, since fresh memory would take longer than the arithmetic
        extent, clips_many = _extent(sample, spans_all)
        sample = sample.clip(-2 * extent, 2 * extent, out=sample)
        sample = np.divide(sample, extent, out=np.empty(sample.shape, np.float32))
        sample -= sample.mean(axis=0)

        matrix = self._directions(sample, rows, expected_queries)
        projected = sample if matrix is None else sample[: SAMPLE_ROWS // 3] @ matrix
        length = _longest(projected)
        span = math.hypot(extent * 1.25 * length, math.sqrt(space.categories))
        scale = LARGEST / span / (HEADROOM if clips_many else 1)
        scale = min(scale, 1e298 / weights.max(initial=1))
        self.weights, self.mismatch = weights * scale, int(scale) if space.categories else 0
        self.numeric_width = max(2, projected.shape[1] + projected.shape[1] % 2)
        self.width = self.numeric_width + space.categories + space.categories % 2
        self.stage_ends = np.append(directions.stage_ends(projected, self.norm), self.numeric_width)
        self.spreads, self.cut_weights = np.zeros(self.width), np.ones(self.width, np.float32)
        self.spreads[: projected.shape[1]] = projected.std(axis=0) * float(extent * scale)
        if space.categories:
            self._weigh_codes(self._codes(chosen))

        self.stretch = scale * max(1.0, columns ** (1 / self.norm - 1 / p)) * frame.WIDENING
        self.projection: Projection | None = None
        self.input_error = 0.0
        if matrix is not None:
            # The points that go in are scaled up as far as they fit, so that they round less.
            room = min(LARGEST_INPUT / 2, LONGEST_INPUT / 1.25 / _longest(sample)) / (
                extent * scale
            )
            self._use_matrix(matrix, gain=2.0 if clips_many else max(2.0, min(room, 64.0)))
        self.cosine_error = frame.cosine_error(columns)
        self.clips_many = clips_many

    def sketch(self, rows: np.ndarray, threads: int) -> tuple[np.ndarray, float]:
        """Return the (rows, width) sketches, and how far rounding can have moved each."""
        sketches = np.zeros((len(rows), self.width), np.int16)

        def fill(part: slice) -> float:
            if not self.space.metric.is_angle:
                return self._fill(rows[part], sketches[part])
            chunks = slices(len(rows[part]), CHUNK_VALUES // rows.shape[1]) or [slice(0)]
            return max(self._fill(rows[part][chunk], sketches[part][chunk]) for chunk in chunks)

        tasks = slices(len(rows), TASK_VALUES // rows.shape[1])
        if len(tasks) > 1:
            fill(slice(0))  # compiles in this thread
        roundings = max(in_threads(fill, tasks, threads))
        output_error = frame.HALF * self.numeric_width ** (1 / self.norm)
        return sketches, roundings * self.input_error + output_error

    def _use_matrix(self, matrix: np.ndarray, gain: float) -> None:
        """Hold a (columns, width) matrix in whole numbers, for points that are scaled by `gain`."""
        unit, radius, lengthening = 1, math.inf, 1.0  # as sums of groups and chosen columns need
        if self.norm == 2:
            unit = LARGEST_INPUT
        whole = np.rint(matrix.clip(-1, 1) * unit)
        if self.norm == 2:
            gram = whole.T.astype(float) @ whole
            lengthening = max(1.0, math.sqrt(np.linalg.eigvalsh(gram)[-1]) / unit)
            radius = (2**31 - 1) / (unit * lengthening) - math.sqrt(len(whole))
        self.weights = self.weights * gain
        self.stretch *= lengthening
        self.input_error = frame.HALF * len(whole) ** (1 / self.norm) * lengthening / gain
        padded = np.pad(
            whole.astype(np.int16), [(0, len(whole) % 2), (0, -whole.shape[1] % self.block)]
        )
        pairs = padded.reshape(-1, 2, padded.shape[1] // self.block, self.block)
        used = np.flatnonzero(pairs.any(axis=(1, 2, 3)))
        blocks = aligned_empty((pairs.shape[2], len(used), 2 * self.block), np.int16)
        blocks[:] = pairs[used].transpose(2, 0, 3, 1).reshape(blocks.shape)
        self.projection = Projection(2 * used, blocks, radius, 1 / (unit * gain))

    def _directions(self, sample: np.ndarray, rows: np.ndarray, queries: int) -> np.ndarray | None:
        """Choose a (numeric columns, width) matrix, or None to keep the columns as they are."""
        if sample.shape[1] < 2:
            return None
        if self.norm == 2:
            matrix = directions.principal_directions(sample, len(rows), queries, rows[0].nbytes)
        elif not directions.may_pay(sample.shape[1], len(rows), queries):
            return None
        elif self.norm == 1:
            matrix = directions.correlated_groups(sample)
        else:
            matrix = directions.widest_columns(sample)
        return None if matrix is None else np.ascontiguousarray(matrix, np.float32)

    def _codes(self, rows: np.ndarray) -> np.ndarray:
        """Return the (rows, categories) codes. Those too large for `int16` merge, which is safe."""
        return (
            rows[:, len(self.centre) :].astype(np.float64).clip(-LARGEST, LARGEST).astype(np.int16)
        )

    def _weigh_codes(self, codes: np.ndarray) -> None:
        """Give a category the spread of a number whose gaps are as wide, on average."""
        places = slice(self.numeric_width, self.numeric_width + codes.shape[1])
        differing = (codes != np.roll(codes, 1, axis=0)).mean(axis=0)
        self.spreads[places] = self.mismatch * np.sqrt(differing / 2)
        self.cut_weights[places] = self.spreads[places] / (codes.std(axis=0) + 1e-3)

    def _fill(self, rows: np.ndarray, sketches: np.ndarray) -> float:
        """Sketch some rows. Return how often each was rounded before its projection, at most."""
        if self.space.categories:
            sketches[:, self.numeric_width :][:, : self.space.categories] = self._codes(rows)
        source = frame.numeric_points(self.space, rows) if self.space.metric.is_angle else rows
        if self.projection is None:
            return run(place_points, source, self.centre, self.weights, sketches)
        points = np.zeros((GROUP, len(self.centre) + len(self.centre) % 2), np.int16)
        products = aligned_empty((GROUP, len(self.projection.blocks) * self.block), np.int32)
        scratch = ProjectionScratch(points, products)
        arguments = self.projection, scratch, sketches, self.numeric_width
        return run(project_rows, source, self.centre, self.weights, *arguments, BLOCK=self.block)


def _longest(points: np.ndarray) -> float:
    """Return the length of the longest of the (rows, width) points, or 1 if that is more."""
    return max(1.0, math.sqrt(np.einsum("ij,ij->i", points, points).max()))


def _extent(sample: np.ndarray, spans_all: bool) -> tuple[float, bool]:
    """Return the size that most values of a (rows, columns) sample stay within.

    The bulk sets the scale, so that outliers cannot blur all the other rows. Also tell whether
    many rows have wild values, which are then left out of account.
    """
    usual = np.sort(np.abs(sample[:256]), axis=0)[int(0.9 * min(len(sample), 256))].max(initial=0)
    extents = np.maximum(sample.max(axis=1, initial=0), -sample.min(axis=1, initial=0))
    is_wild = extents / WILD > usual
    has_wild = bool(usual > 0 and is_wild.mean() > 0.01)
    if has_wild and spans_all:
        extents = extents[is_wild]
    elif has_wild:
        sizes = np.abs(sample)
        extents = np.where(sizes / WILD > usual, 0, sizes).max(axis=1)
    extents = np.sort(extents)
    extent = extents[int(0.98 * len(extents))] or extents[-1] or 1.0
    return max(float(extent), 1e-290), has_wild and not spans_all
