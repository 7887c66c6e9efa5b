"""Choose, from a sample, the few sums of columns that keep most of the distance between rows.

There is one choice for each norm. It takes a (rows, columns) sample, and returns a (columns, width)
matrix, most telling direction first, or None to keep the columns as they are.
A poor choice costs time, never a neighbour.
"""

from itertools import pairwise

import numpy as np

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
        for width, (bounding, alive) in _pair_costs(points, held_out).items():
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


def _pair_costs(points: np.ndarray, full: np.ndarray) -> dict[int, tuple[float, float]]:
    """Map each width of a `full` sample's `points` to a bound's cost and the share alive."""
    reach = _squared_distances(*np.split(full, [PROBES])).min(axis=1, keepdims=True)
    result, bounds, cost, start, alive = {}, np.zeros_like(reach), 0.0, 0, 1.0
    for width in [*(w for w in WIDTHS if w < points.shape[1]), points.shape[1]]:
        bounds = bounds + _squared_distances(*np.split(points[:, start:width], [PROBES]))
        # A block goes on while any of its many pairs is alive.
        cost += (width - start) * BOUND_COST * min(1.0, 10 * alive)
        start, alive = width, float((bounds < 0.999 * reach).mean())
        result[width] = cost, alive
    return result


def stage_ends(points: np.ndarray, norm: float) -> np.ndarray:
    """Choose the widths at which to drop pairs, so that the (rows, width) sample costs least."""
    whole = points.shape[1]
    if norm != 2 or len(points) < FEWEST_ROWS or whole < STAGE:
        return np.arange(STAGE, whole - STAGE // 4, STAGE)
    points = points[: 3 * FEWEST_ROWS]
    reach = _squared_distances(*np.split(points, [PROBES])).min(axis=1, keepdims=True)
    early = [width for width in (0, 8, 16, 24, 32, 48, 64, 80) if width < whole]
    widths = [*early, *range(3 * STAGE, whole, STAGE), whole]
    bounds, alive = np.zeros_like(reach), [1.0]
    for start, stop in pairwise(widths):
        bounds = bounds + _squared_distances(*np.split(points[:, start:stop], [PROBES]))
        alive.append(1 - (bounds >= reach).mean() ** CHANCES)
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
    """Pick, for L-infinity, the columns most likely to show a wide gap."""
    columns = sample.shape[1]
    if columns <= MOST_PICKS:
        return None
    chosen = np.zeros((columns, MOST_PICKS), np.float32)
    chosen[np.argsort(-sample.var(axis=0))[:MOST_PICKS], range(MOST_PICKS)] = 1
    return chosen
