"""`knncli.nearest` beside every peer that could be fastest, across shapes and kinds of data."""

import itertools
import statistics
import time
from functools import partial
from pathlib import Path

import measure
import numpy as np
import peers
import workloads

import knncli

ROWS = (100, 3000, 100_000, 1_000_000)
COLUMNS = (2, 8, 16, 32, 128, 784)
KINDS = ("noise", "clusters", "pixels", "small whole", "duplicates")
KS = (1, 20, 200)
CHART = Path(__file__).parent.parent / "docs" / "grid.png"


def cells():
    """Every size three times, once with one query; kinds and k take turns, so all pairs meet."""
    turns = zip(itertools.cycle(KINDS), itertools.cycle((*KS, *KS[::-1], 20)), strict=False)
    for rows, columns in itertools.product(ROWS, COLUMNS):
        many = min(rows, 10_000, max(500, 10**11 // (rows * columns)))
        for queries in (1, many, many):
            kind, k = next(turns)
            yield rows, columns, kind, min(k, rows), queries


def rivals(rows, columns, queries):
    """A peer is left out only where its kind of method is many times slower than another's."""
    chosen = {}
    if columns > 8 or rows * queries < 10**9:
        chosen |= {
            "FAISS": peers.faiss_flat,
            "intelex": peers.intelex,
            "scikit-learn": peers.scikit_learn,
        }
    if rows <= 3000 or (columns <= 8 or (columns <= 32 and queries > 1)):
        chosen |= {"SciPy": peers.scipy_tree} | (
            {"pykdtree": peers.pykdtree} if columns < 128 else {}
        )
    if columns >= 128 and rows >= 100_000 and queries > 1:
        chosen["Panorama"] = peers.faiss_panorama
    return chosen


def fastest(searches, train, queries, k):
    """(name, seconds). A trial on a few queries weeds out the searches that cannot win."""
    if len(train) * len(queries) > 10**8:
        few = queries[: len(queries) // 25]
        estimates = {}
        for name, search in searches.items():
            fixed, some = (
                measure.seconds(partial(search, train, q, k), most=1) for q in (few[:1], few)
            )
            estimates[name] = fixed + max(0, some - fixed) * 25, fixed
        best = min(total for total, _ in estimates.values())
        searches = {n: s for n, s in searches.items() if estimates[n][0] < 4 * best + 0.5}
    times = {}
    for name, search in searches.items():
        search(train[: max(k, 50)], queries[:1], k)  # imports
        times[name] = measure.seconds(partial(search, train, queries, k), budget=0.4, most=50)
        time.sleep(0.15)  # its idle threads spin for a while
    return min(times.items(), key=lambda entry: entry[1])


def own_methods(train, queries, k):
    rows, columns = train.shape
    methods = ["pruned"]
    methods += ["scan"] if rows * len(queries) * (columns + 8) < 10**10 else []
    methods += ["kdtree"] if columns <= 8 or rows * len(queries) * columns < 10**9 else []
    return {method: best_of_ours(train, queries, k, method) for method in methods}


def best_of_ours(train, queries, k, method):
    search = partial(knncli.nearest, train, queries, k, search=method)
    search()  # compiles
    return measure.seconds(search, budget=0.6, most=50)


def main():
    measure.print_head(
        "Rows", "Columns", "Data", "k", "Queries", "knn", "Fastest peer", "Ratio", "auto / our best"
    )
    knncli.nearest([[0.0]], [[0.0]], 1, search="kdtree")  # the kernels are loaded from here on
    results = []
    for rows, columns, kind, k, count in cells():
        train, queries = workloads.split(kind, rows, count, columns)
        ours = best_of_ours(train, queries, k, "auto")
        regret = ours / min(ours, *own_methods(train, queries, k).values())
        floats = (part.astype("f4", copy=False) for part in (train, queries))
        peer, theirs = fastest(rivals(rows, columns, count), *floats, k)
        results.append((rows, columns, count, theirs / ours, regret))
        measure.print_row(
            f"{rows:,}", columns, kind, k, f"{count:,}", measure.duration(ours),
            f"{peer} {measure.duration(theirs)}", f"{theirs / ours:.{1 + (theirs < ours)}f}x", f"{regret:.2f}",
        )  # fmt: skip
    ratios = [result[3] for result in results]
    print(
        f"\nGeometric mean {statistics.geometric_mean(ratios):.1f}x. Of {len(ratios)} cells, "
        f"{sum(ratio < 1 for ratio in ratios)} are slower than the fastest peer, and in "
        f"{sum(result[4] > 1.25 for result in results)} `auto` is over 25% behind our best method."
    )
    for rows in ROWS:
        mean = statistics.geometric_mean(result[3] for result in results if result[0] == rows)
        print(f"At {rows:,} rows: {mean:.1f}x.")
    draw(np.array(results))


def draw(results):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.4), layout="constrained")
    panels = figure.subplots(1, len(ROWS), sharey=True)
    for axes, rows in zip(panels, ROWS, strict=True):
        for label, is_many, look in (("many queries", True, "o"), ("one query", False, "x")):
            chosen = results[(results[:, 0] == rows) & ((results[:, 2] > 1) == is_many)]
            colour = "#0072B2" if is_many else "#D55E00"
            axes.plot(
                np.searchsorted(COLUMNS, chosen[:, 1]), chosen[:, 3], look, c=colour, label=label
            )
        axes.axhline(1, color="grey", linewidth=0.8)
        axes.set(title=f"{rows:,} rows", xlabel="columns", yscale="log")
        axes.set_xticks(range(len(COLUMNS)), COLUMNS)
        axes.yaxis.set_major_formatter("{x:g}x")
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("Speed relative to the fastest peer")
    panels[0].legend(frameon=False, loc="upper left")
    figure.savefig(CHART, dpi=130)
