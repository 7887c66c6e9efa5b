"""Which method is fastest for a job of this shape.

The costs are nanoseconds on one core, fitted to `benchmarks/grid.py`. They choose between methods
that give the same answer, so on another machine an error in them costs only time.
"""

import math
import sys

import numpy as np

from knncli.search.definition import Space

KERNEL_LOADING_COST = 0.2e9
NEGLIGIBLE_VALUES = 2**15  # training values that one query scans in a moment
_spent_in_numpy = 0.0


def numpy_suffices(space: Space, rows: np.ndarray, queries: int) -> bool:
    """True until this process's small jobs have together cost as much as loading the kernels."""
    global _spent_in_numpy
    term = 3 if space.metric.p in (1, 2, math.inf) else 8 if space.whole_p else 20
    cost = 1e5 + queries * len(rows) * (term * rows.shape[1] + 5 * term)
    if "knncli.kernels.compiling" in sys.modules or _spent_in_numpy + cost > KERNEL_LOADING_COST:
        return False
    _spent_in_numpy += cost
    return True


def fastest_method(space: Space, rows: np.ndarray, queries: int, k: int, threads: int) -> str:
    count, columns = rows.shape
    p = space.metric.p
    column_cost = 0.03 if rows.dtype == np.uint8 else 0.15
    pair = 1.5 + columns * (column_cost if p in (1, 2, math.inf) else 0.4 if space.whole_p else 15)
    levels = math.log2(max(2, count / 16))
    cores = min(threads, 1 + queries // 16)
    insertions = k * (1 + math.log(count / k)) * (20 + k / 8)
    costs = {"scan": queries * (count * pair + insertions) / cores}
    costs["pruned"] = (
        6e5
        + (count * (8 * max(0, levels - 4) + 2 * columns) + queries * 2 * columns) / min(threads, 2)
        + queries * (count * (0.01 + columns * 0.005) + 2000 + insertions / 2) / cores
    )
    if space.metric.is_lp and 1 <= p <= 16:
        visited = min(count, (k + 16) * 1.6 ** min(columns, 40))
        costs["kdtree"] = (
            1e5
            + levels * (4e4 + count * (6 + columns) / min(threads, 2))
            + queries * (visited * pair * 2 + k * (60 + k / 4)) / cores
        )
    return min(costs, key=costs.__getitem__)
