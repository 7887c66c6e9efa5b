"""Which method is fastest for a job of this shape.

The costs are nanoseconds on one core, fitted to `benchmarks/suite_grid.py`. They choose between methods
that give the same answer, so on another machine an error in them costs only time.
"""

import math
import sys

import numpy as np

from knncli.search.definition import Space

KERNEL_LOADING_COST = 0.2e9
LARGEST_TREE_POWER = 16  # higher powers of a box's gaps soon leave the range of a float
NEGLIGIBLE_VALUES = 2**15  # training values that one query scans in a moment
_spent_in_numpy = 0.0


def numpy_suffices(space: Space, rows: np.ndarray, queries: int) -> bool:
    """True until this process's small jobs have together cost as much as loading the kernels."""
    global _spent_in_numpy
    term = 3 if space.metric.p in (1, 2, math.inf) else 8 if space.whole_p else 20
    term += 20 * (rows.size > 2**19)  # its temporaries no longer fit the processor's cache
    cost = 1e5 + queries * len(rows) * (term * rows.shape[1] + 5 * term)
    if "knncli.kernels.compiling" in sys.modules or _spent_in_numpy + cost > KERNEL_LOADING_COST:
        return False
    _spent_in_numpy += cost
    return True


def fastest_method(space: Space, rows: np.ndarray, queries: int, k: int, threads: int) -> str:
    count, columns = rows.shape
    p = space.metric.p
    column_cost = 0.04 if rows.itemsize == 1 else 0.12
    pair = (0.7 if columns <= 4 else 3) + columns * (
        column_cost if p in (1, 2, math.inf) else 0.4 if space.whole_p else 15
    )
    if queries * count * pair < 3e5:  # less than any build costs
        return "scan"
    levels, builders = math.log2(max(2, count / 24)), min(threads, 1 + count / 20_000, 2)
    each_query = {
        "scan": count * pair + 15 * k * math.log(count / k),
        "pruned": 800 + count * (0.01 + columns * 0.006) + k * (20 + 2 * pair),
    }
    build = {"scan": 0.0, "pruned": 5e5 + count * (9 * levels + 1.5 * columns) / builders}
    if space.metric.is_lp and 1 <= p <= LARGEST_TREE_POWER:
        visited = min(count, (k / 2 + 24) * 2.0 ** min(columns - 1, 40) * max(1, levels / 6))
        each_query["kdtree"] = 20 * levels + (1.2 if columns <= 4 else 3) * visited * pair
        build["kdtree"] = 2e4 * levels + count * levels * (4 + columns) / builders
    return min(build, key=lambda name: build[name] + queries * each_query[name] / threads)
