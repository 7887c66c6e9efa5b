"""Short `int16` stand-ins for rows, whose distance bounds the true distance from below.

docs/search.md derives the margins that make the bound safe under rounding.
"""

import math
from itertools import pairwise

import numpy as np

from knncli.jit import machine
from knncli.jit.language import GROUP, aligned_empty
from knncli.jit.machine import run
from knncli.kernels.bounds import (
    LARGEST_INPUT,
    Projection,
    ProjectionScratch,
    place_points,
    project_rows,
)
from knncli.resources import in_threads, slices
from knncli.search.methods import (
    HALF,
    LARGEST_INT16,
    WIDENING,
    centre_and_weights,
    numeric_points,
    short_codes,
    spread_sample,
)
from knncli.search.space import Space

SAMPLE_ROWS = 2304
SAMPLE_VALUES = 2**22
TASK_VALUES = 2**20
CHUNK_VALUES = 2**16  # of points made from rows, which stay in the processor's cache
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
        mismatch: The difference that two different codes stand for.
        stage_ends: (stages,) the widths at which to look which pairs have dropped out.
        spreads: (width,) how much each coordinate tells rows apart.
        cut_weights: (width,) what makes the coordinates' own deviations comparable.
    """

    def __init__(
        self, space: Space, rows: np.ndarray, expected_queries: int, spans_all: bool
    ) -> None:
        """Fit to (rows, columns). Only if it `spans_all` do wild values help to set the scale."""
        self.space, self.block = space, 32 if machine.has_wide_registers() else 16
        p, columns = space.bound.p, rows.shape[1]
        self.norm = 1.0 if p < 1.5 else 2.0 if p <= 8 else math.inf
        count = min(len(rows), SAMPLE_ROWS, max(SAMPLE_VALUES // columns, 64))
        count = min(count, 32 + len(rows) * expected_queries // 2**14)  # in step with the job
        chosen = spread_sample(rows, count)
        sample = numeric_points(space, chosen)
        self.centre, weights = centre_and_weights(space, sample)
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
        scale = LARGEST_INT16 / span / (HEADROOM if clips_many else 1)
        scale = min(scale, 1e298 / weights.max(initial=1))
        self.weights, self.mismatch = weights * scale, int(scale) if space.categories else 0
        self.numeric_width = max(2, projected.shape[1] + projected.shape[1] % 2)
        self.width = self.numeric_width + space.categories + space.categories % 2
        self.stage_ends = np.append(stage_ends(projected, self.norm), self.numeric_width)
        self.spreads, self.cut_weights = np.zeros(self.width), np.ones(self.width, np.float32)
        self.spreads[: projected.shape[1]] = projected.std(axis=0) * float(extent * scale)
        if space.categories:
            self._weigh_codes(short_codes(space, chosen))

        coordinates = len(self.centre) + space.categories
        self.stretch = scale * max(1.0, coordinates ** (1 / self.norm - 1 / p)) * WIDENING
        self.projection: Projection | None = None
        self.input_error = 0.0
        if matrix is not None:
            # The points that go in are scaled up as far as they fit, so that they round less.
            room = min(LARGEST_INPUT / 2, LONGEST_INPUT / 1.25 / _longest(sample)) / (
                extent * scale
            )
            self._use_matrix(matrix, gain=2.0 if clips_many else max(2.0, min(room, 64.0)))
        self.clips_many = clips_many

    def sketch(self, rows: np.ndarray, threads: int) -> tuple[np.ndarray, float]:
        """Return the (rows, width) sketches, and how far rounding can have moved each."""
        sketches = np.zeros((len(rows), self.width), np.int16)

        def fill(part: slice) -> float:
            if self.space.bound.points is None:
                return self._fill(rows[part], sketches[part])
            chunks = slices(len(rows[part]), CHUNK_VALUES // rows.shape[1]) or [slice(0)]
            return max(self._fill(rows[part][chunk], sketches[part][chunk]) for chunk in chunks)

        tasks = slices(len(rows), TASK_VALUES // rows.shape[1])
        if len(tasks) > 1:
            fill(slice(0))  # compiles in this thread
        roundings = max(in_threads(fill, tasks, threads))
        output_error = HALF * self.numeric_width ** (1 / self.norm)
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
        self.input_error = HALF * len(whole) ** (1 / self.norm) * lengthening / gain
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
            matrix = principal_directions(sample, len(rows), queries, rows[0].nbytes)
        elif not may_pay(sample.shape[1], len(rows), queries):
            return None
        elif self.norm == 1:
            matrix = correlated_groups(sample)
        else:
            matrix = widest_columns(sample)
        return None if matrix is None else np.ascontiguousarray(matrix, np.float32)

    def _weigh_codes(self, codes: np.ndarray) -> None:
        """Give a category the spread of a number whose differences are as wide, on average."""
        places = slice(self.numeric_width, self.numeric_width + codes.shape[1])
        differing = (codes != np.roll(codes, 1, axis=0)).mean(axis=0)
        self.spreads[places] = self.mismatch * np.sqrt(differing / 2)
        self.cut_weights[places] = self.spreads[places] / (codes.std(axis=0) + 1e-3)

    def _fill(self, rows: np.ndarray, sketches: np.ndarray) -> float:
        """Sketch some rows. Return how often each was rounded before its projection, at most."""
        if self.space.categories:
            sketches[:, self.numeric_width :][:, : self.space.categories] = short_codes(
                self.space, rows
            )
        source = numeric_points(self.space, rows) if self.space.bound.points else rows
        if self.projection is None:
            return run(
                place_points, source, self.centre, self.weights, sketches, LARGEST=LARGEST_INT16
            )
        points = np.zeros((GROUP, len(self.centre) + len(self.centre) % 2), np.int16)
        products = aligned_empty((GROUP, len(self.projection.blocks) * self.block), np.int32)
        scratch = ProjectionScratch(points, products)
        constants = {"BLOCK": self.block, "LARGEST": LARGEST_INT16}
        arguments = self.projection, scratch, sketches, self.numeric_width
        return run(project_rows, source, self.centre, self.weights, *arguments, **constants)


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


# Choosing, from a sample, the few sums of columns that keep most of the distance between rows.
# There is one choice for each norm. It takes a (rows, columns) sample, and returns a (columns, width)
# matrix, most telling direction first, or None to keep the columns as they are.
# A poor choice costs time, never a neighbour.

WIDTHS = (32, 64, 96, 128, 160, 192, 256, 384, 512, 768)
ATTEMPTS = (160, 256, 640)  # directions to fit; each is tried only if the last left enough to gain
MOST_SQUARED_COLUMNS = 1024  # up to here, a covariance matrix is quicker to apply than the sample
MOST_PICKS = 256  # coordinates of a sketch for L1 or L-infinity
PROBES = 32  # sample rows that stand in for queries
FEWEST_ROWS = 8 * PROBES
STAGE = 32  # coordinates between two looks at which pairs have dropped out, as a rule
STAGE_COST = 16  # a look costs as much as so many coordinates
CHANCES = 4  # a block's rows lie close, so it survives about as often as any of so many pairs
NEGLIGIBLE_VARIANCE = 0.003  # columns that have this share of it between them are left out
LEAST_CORRELATION = 0.4  # for two groups of columns to be worth adding together
ENOUGH_GROUPS = 100
MOST_GROUPED_COLUMNS = 4096  # their correlations are a square matrix

# Nanoseconds on one core; only their ratios matter.
PRODUCT_COST = 0.03  # for each multiplication of a `float32` matrix product
BOUND_COST = 0.012  # for each sketch coordinate of a pair
MEASURE_COST, MEASURE_BYTE_COST = 15, 0.04  # for a pair that survives, and for each of its bytes


def principal_directions(
    sample: np.ndarray, rows: int, queries: int, row_bytes: int
) -> np.ndarray | None:
    """Find, for L2, as many orthonormal directions of high variance as pay for themselves."""
    columns, pairs = sample.shape[1], rows * queries
    best_cost, best = pairs * columns * BOUND_COST, None
    if len(sample) < FEWEST_ROWS or best_cost < 5 * _fitting_cost(sample, ATTEMPTS[0]):
        return None
    live = _varying_columns(sample)
    held_out, fitted = np.split(sample.take(live, axis=1), [len(sample) // 3])
    covariance = fitted.T @ fitted if len(live) <= min(MOST_SQUARED_COLUMNS, len(fitted)) else None
    each_width = (rows + queries) * len(live) * BOUND_COST
    least_cost = 0.0  # of the bounds alone, as far as the last attempt shows
    for widest in ATTEMPTS:
        if (
            least_cost
            and least_cost + widest * each_width + 2 * _fitting_cost(sample, widest) > best_cost
        ):
            break
        directions = _directions(fitted, covariance, widest)
        points = held_out @ directions
        if columns <= STAGE:
            # Turning a few columns saves no steps, but it fits the tiles' boxes to correlated data.
            variances = points.var(axis=0)
            best = directions if variances[: columns // 2].sum() > 0.8 * variances.sum() else None
            break
        widths = [*(width for width in WIDTHS if width < points.shape[1]), points.shape[1]]
        survival = _survival(points, held_out, widths)
        bound_costs = (np.diff([0, *widths]) * BOUND_COST * _blocks_entering(survival)).cumsum()
        for width, bounding, alive in zip(widths, bound_costs, survival, strict=True):
            least_cost = pairs * bounding
            measuring = pairs * alive * (MEASURE_COST + row_bytes * MEASURE_BYTE_COST)
            if (cost := least_cost + measuring + width * each_width) < best_cost:
                best_cost, best = cost, directions[:, :width]
        if directions.shape[1] == len(live) or alive > 0.9:  # then no direction stands out
            break
    if best is None:
        return None
    matrix = np.zeros((columns, best.shape[1]), np.float32)
    matrix[live] = best
    return matrix


def _fitting_cost(sample: np.ndarray, widest: int) -> float:
    return 1e6 + 10 * sample.size * min(widest, sample.shape[1]) * PRODUCT_COST


def _varying_columns(sample: np.ndarray) -> np.ndarray:
    """List the columns of a centred sample, but for the steadiest of many."""
    variances = np.einsum("ij,ij->j", sample, sample)
    order = np.argsort(variances)
    varying = np.sort(order[variances[order].cumsum() >= NEGLIGIBLE_VARIANCE * variances.sum()])
    return varying if len(varying) > ATTEMPTS[0] else np.arange(len(variances))


def _directions(sample: np.ndarray, covariance: np.ndarray | None, widest: int) -> np.ndarray:
    """Return about `widest` (columns, width) principal directions, or all if that is as cheap."""
    if covariance is not None and len(covariance) <= 1.6 * widest:
        return np.linalg.eigh(covariance)[1][:, ::-1]
    directions = sample[: min(widest, 3 * len(sample) // 4)].T
    for _ in range(2):
        factors = [sample.T, sample] if covariance is None else [covariance]
        directions = _orthonormal(np.linalg.multi_dot([*factors, directions]))
    return directions


def _survival(points: np.ndarray, full: np.ndarray, widths: list[int]) -> np.ndarray:
    """Return the share of pairs that the first so many coordinates leave in, for each rising width.

    `points` are the (rows, width) projections of a `full` sample. A pair is left in if it might be
    the nearest for its query.
    """
    reach = 0.999 * _squared_distances(*np.split(full, [PROBES])).min(axis=1, keepdims=True)
    bounds, shares = np.zeros_like(reach), []
    for start, stop in pairwise([0, *widths]):
        bounds = bounds + _squared_distances(*np.split(points[:, start:stop], [PROBES]))
        shares.append((bounds < reach).mean())
    return np.array(shares)


def _blocks_entering(survival: np.ndarray) -> np.ndarray:
    """Turn the share of pairs that survive each stage into that of the blocks that start it."""
    return np.append(1.0, 1 - (1 - survival[:-1]) ** CHANCES)


def stage_ends(points: np.ndarray, norm: float) -> np.ndarray:
    """Choose the widths at which to drop pairs, so that the (rows, width) sample costs least."""
    whole = points.shape[1]
    if norm != 2 or len(points) < FEWEST_ROWS or whole < STAGE:
        return np.arange(STAGE, whole - STAGE // 4, STAGE)
    points = points[: 3 * FEWEST_ROWS]
    early = [width for width in (0, 8, 16, 24, 32, 48, 64, 80) if width < whole]
    widths = [*early, *range(3 * STAGE, whole, STAGE), whole]
    alive = _blocks_entering(_survival(points, points, widths[1:])).tolist()
    # For each width in turn, find the cheapest stages up to it: their cost, and where they start.
    cheapest: list[tuple[float, list[int]]] = [(0.0, [])]
    for stop in widths[1:]:
        ways = [
            (cost + share * (stop - start + STAGE_COST), [*starts, start])
            for (cost, starts), start, share in zip(cheapest, widths, alive, strict=False)
        ]
        cheapest.append(min(ways))
    return np.array(cheapest[-1][1][1:], int)


def _orthonormal(vectors: np.ndarray) -> np.ndarray:
    """Return the left singular vectors, by the Gram matrix, or zero where rounding lost one."""
    vectors = vectors.astype(float)
    squares, turns = np.linalg.eigh(vectors.T @ vectors)
    lengths = np.sqrt(np.where(squares > 1e-13 * squares[-1], squares, np.inf))
    return (vectors @ (turns / lengths)[:, ::-1]).astype(np.float32)


def _squared_distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", a, a)[:, None] + np.einsum("ij,ij->i", b, b) - 2 * a @ b.T


def may_pay(columns: int, rows: int, queries: int) -> bool:
    """Tell whether a job is worth fitting and applying either of the next two."""
    products = 4 * columns**3 + (rows + queries) * columns * MOST_PICKS // 4
    is_worthwhile = products * PRODUCT_COST < rows * queries * columns * BOUND_COST
    return is_worthwhile and WIDTHS[0] < columns <= MOST_GROUPED_COLUMNS


def correlated_groups(sample: np.ndarray) -> np.ndarray | None:
    """Sum, for L1, groups of columns that rise and fall together, such as nearby pixels."""
    groups = np.eye(sample.shape[1], dtype=np.float32)
    covariance = sample.T @ sample
    while True:
        spread = np.sqrt(np.abs(covariance.diagonal())) + 1e-20
        order = np.argsort(-spread)
        telling = order[: 1 + spread[order].cumsum().searchsorted(0.98 * spread.sum())]
        if len(telling) <= ENOUGH_GROUPS:
            break
        correlation = covariance / spread / spread[:, None]
        np.fill_diagonal(correlation, -1)
        merge = _pair_up(correlation, order)
        if merge.shape[1] > len(merge) - len(telling) // 8:
            break
        groups, covariance = groups @ merge, merge.T @ covariance @ merge
    return groups[:, telling] if len(telling) <= min(MOST_PICKS, sample.shape[1] // 2) else None


def _pair_up(correlation: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Return a matrix that adds each group to the most correlated one that is still single."""
    merge = np.zeros_like(correlation)
    single = np.ones(len(order), bool)
    for group in order:
        if single[group]:
            partner = np.where(single, correlation[group], -1).argmax()
            pair = [group, partner] if correlation[group, partner] > LEAST_CORRELATION else [group]
            merge[pair, group], single[pair] = 1, False
    return merge[:, merge.any(axis=0)]


def widest_columns(sample: np.ndarray) -> np.ndarray | None:
    """Pick, for L-infinity, the columns most likely to show a wide difference."""
    columns = sample.shape[1]
    if columns <= MOST_PICKS:
        return None
    chosen = np.zeros((columns, MOST_PICKS), np.float32)
    chosen[np.argsort(-sample.var(axis=0))[:MOST_PICKS], range(MOST_PICKS)] = 1
    return chosen
