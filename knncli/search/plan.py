"""Estimate which method is fastest for a job, from its shape alone.

Costs are nanoseconds on one core, fitted to `benchmarks/suite_grid.py`. They choose between methods
that give the same answer, so on another machine an error in them costs only time.
"""

import math
from typing import NamedTuple

import numpy as np

from knncli.search.methods.method import Workload
from knncli.search.metrics import Space

NUMPY_BUDGET = 5e8
"""The wait that a whole job may have in NumPy. A first compile takes about twice as long."""

LARGEST_TREE_POWER = 16  # higher powers of a box's gaps soon leave the range of a float
BOUNDED_SETUP = 4e5


class Bounding(NamedTuple):
    """A method that bounds every pair in NumPy, and its cost for each coordinate of a pair."""

    method: str
    coordinate_cost: float


BOUNDING = {
    1: Bounding("differences", 0.15),
    2: Bounding("product", 0.02),
    math.inf: Bounding("differences", 0.15),
}
"""The keys are the metric's p, which is 2 for cosine."""


def direct_cost(space: Space, rows: np.ndarray, workload: Workload) -> float:
    """Estimate the wait for NumPy's scan, which gains little from threads."""
    term = 3 if space.metric.p in (1, 2, math.inf) else 8 if space.whole_p else 20
    term += 20 * (rows.size > 2**19)  # its temporaries no longer fit the processor's cache
    return workload.queries * len(rows) * term * (rows.shape[1] + 5)


def bounded_cost(
    bounding: Bounding, rows: np.ndarray, workload: Workload, width: int, measured: float
) -> float:
    """Estimate the wait for bounds from points this wide, that leave a query `measured` rows."""
    count, columns = rows.shape
    query = count * (0.25 + bounding.coordinate_cost * width) + measured * (100 + 4 * columns)
    return BOUNDED_SETUP + 6 * rows.size + workload.queries * query / min(workload.threads, 3)


def pair_cost(space: Space, rows: np.ndarray) -> float:
    """Estimate measuring one pair in a kernel."""
    columns = rows.shape[1]
    if space.metric.p in (1, 2, math.inf):
        column = 0.04 if rows.itemsize == 1 else 0.12
    else:
        column = 0.4 if space.whole_p else 15
    return (0.7 if columns <= 4 else 3) + columns * column + space.categories


def list_cost(k: int, rows: int) -> float:
    """Estimate keeping one query's list, as the rows come in no special order."""
    return k * (1 + math.log(max(1, rows / k))) * (10 + 8 * math.log2(k))


def tree_query_cost(space: Space, rows: np.ndarray, k: int) -> float:
    """Estimate one query in a kd-tree."""
    (count, columns), levels = rows.shape, _levels(rows)
    visited = min(count, (k / 2 + 24) * 2.0 ** min(columns - 1, 40) * max(1, levels / 6))
    return (
        20 * levels
        + (1.2 if columns <= 4 else 3) * visited * pair_cost(space, rows)
        + list_cost(k, k)
    )


def fastest_kernel(space: Space, rows: np.ndarray, workload: Workload) -> str:
    """Name the compiled method that would finish first, its build included."""
    (count, columns), (queries, k, threads) = rows.shape, workload
    pair, levels = pair_cost(space, rows), _levels(rows)
    if queries * count * pair < 3e5:  # less than any build costs
        return "scan"
    builders = min(threads, 1 + count / 20_000, 2)
    each_query = {
        "scan": count * pair + list_cost(k, count),
        "pruned": 500 + count * (0.01 + columns * 0.006) + 2 * k * pair + list_cost(k, k),
    }
    build = {"scan": 0.0, "pruned": 5e5 + count * (9 * levels + 1.5 * columns) / builders}
    if space.metric.is_lp and 1 <= space.metric.p <= LARGEST_TREE_POWER:
        each_query["kdtree"] = tree_query_cost(space, rows, k)
        build["kdtree"] = 2e4 * levels + count * levels * (4 + columns) / builders
    return min(build, key=lambda name: build[name] + queries * each_query[name] / threads)


def _levels(rows: np.ndarray) -> float:
    return math.log2(max(2, len(rows) / 24))
