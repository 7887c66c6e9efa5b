"""`knncli.nearest` beside every peer that could be fastest, across shapes and kinds of data."""

import itertools
import statistics
from functools import partial
from pathlib import Path

import measure
import numpy as np
import peers
import workloads
from race import race

import knncli

ROWS = (3000, 100_000, 1_000_000)
COLUMNS = (2, 8, 16, 32, 128, 784)
MOST_VALUES = 2 * 10**8
KINDS = ("noise", "clusters", "pixels", "small whole", "duplicates")
KS = (1, 20, 200)
CHART = Path(__file__).parent.parent / "docs" / "grid.png"


def cells():
    """Every size twice, once with one query. Kinds and k take turns."""
    turns = zip(itertools.cycle(KINDS), itertools.cycle(KS), strict=False)
    for rows, columns in itertools.product(ROWS, COLUMNS):
        many = min(rows, 10_000, max(500, 4 * 10**10 // (rows * columns)))
        for queries in (1, many) if rows * columns <= MOST_VALUES else ():
            kind, k = next(turns)
            if rows * queries >= 10**6:  # the others take well under a millisecond
                yield rows, columns, kind, k, queries


def rivals(rows, columns, queries):
    """A peer is left out only where its kind of method is many times slower than another's."""
    chosen = dict(peers.FLAT) if columns > 8 or rows * queries < 10**9 else {}
    if queries > 1 and columns <= 32:
        chosen |= peers.TREES
    if columns >= 128 and rows >= 100_000 and queries > 1:
        chosen["FAISS Panorama"] = peers.faiss_panorama
    return chosen


def our_best_method(train, queries, k):
    """Return the least time of the methods that could win, to judge the choice that `auto` made."""
    (rows, columns), times = train.shape, []
    methods = ["scan"] if rows * len(queries) * (columns + 8) < 10**9 else []
    methods += ["pruned"] if len(queries) > 1 else []
    methods += ["kdtree"] if len(queries) > 1 and columns <= 8 else []
    for method in methods:
        search = partial(knncli.nearest, train, queries, k, search=method)
        search()  # compiles
        times.append(measure.seconds(search, budget=0.1, most=30))
    return min(times)


def main():
    """Draw every cell, and print only those that lose."""
    measure.print_race_head()
    results = []
    for rows, columns, kind, k, count in cells():
        train, queries = workloads.split(kind, rows, count, columns)
        ours, theirs = race(train, queries, k, rivals(rows, columns, count), budget=0.1)
        ratio, regret = min(theirs.values()) / ours, ours / our_best_method(train, queries, k)
        results.append((rows, columns, count, ratio, regret))
        if ratio < 1:
            work = f"{rows:,} x {columns} {kind}, {count:,} queries, k = {k}"
            measure.print_race(work, ours, theirs)
    ratios = [result[3] for result in results]
    print(
        f"\nGeometric mean {statistics.geometric_mean(ratios):.1f}x. Of {len(ratios)} cells, "
        f"{sum(ratio < 1 for ratio in ratios)} lose to the fastest peer, and in "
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
        axes.yaxis.set_minor_formatter("{x:g}x")
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("Speed relative to the fastest peer")
    figure.legend(*panels[-1].get_legend_handles_labels(), frameon=False, loc="outside right upper")
    figure.savefig(CHART, dpi=130)
