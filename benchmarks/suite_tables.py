"""`knncli.nearest` on tables, points and embeddings, once compiled, at k = 20 unless stated.

Set BENCHMARK_TABLES to a folder of CSV files to race on your own tables too. Their numeric columns
but the last are standardised, and every row is a query.
"""

import os
import statistics
from pathlib import Path

import measure
import numpy as np
import peers
import workloads
from race import best_of, race

from knncli.resources import usable_cores
from knncli.search.api import open_searcher
from knncli.search.metrics import L2, PLAIN_L2
from knncli.search.searcher import SearchOptions
from knncli.search.space import Space

K = 20
FEWEST_ROWS = 4000
TABLES = [
    ("skewed", 4000, 5),
    ("skewed", 7000, 12),
    ("clusters", 10_000, 20),
    ("skewed", 20_000, 60),
    ("noise", 7000, 20),
    ("noise", 20_000, 60),
    ("spectrum", 20_000, 384),
]
LARGER_TABLES = [
    ("skewed", 160_000, 5),
    ("long tails", 100_000, 5),
    ("long tails", 50_000, 9),
    ("skewed", 60_000, 12),
    ("clusters", 50_000, 20),
    ("skewed", 40_000, 40),
    ("noise", 30_000, 50),
]


def tables():
    for kind, rows, columns in TABLES:
        yield f"{rows:,} x {columns} {kind}", workloads.generated(kind, rows, columns)
    if folder := os.environ.get("BENCHMARK_TABLES"):
        import pandas as pd

        for path in sorted(Path(folder).glob("*.csv*")):
            values = pd.read_csv(path).iloc[:, :-1].select_dtypes("number").to_numpy(float)
            if len(values) >= FEWEST_ROWS:
                values = (values - values.mean(axis=0)) / (values.std(axis=0) + 1e-300)
                name = f"{path.name.partition('.')[0]}, {len(values):,} x {values.shape[1]}"
                yield name, np.ascontiguousarray(values, np.float32)


def larger_tables():
    """By `auto`, and the narrow ones also by the kd-tree."""
    ratios = []
    for kind, count, columns in LARGER_TABLES:
        name, rows = f"{count:,} x {columns} {kind}", workloads.generated(kind, count, columns)
        rivals = (peers.FLAT if columns > 5 else {}) | (peers.TREES if columns <= 20 else {})
        ours, theirs = race(rows, rows, K, rivals)
        measure.print_race(name, ours, theirs, "1.3x; mean 4.5x")
        ratios.append(min(theirs.values()) / ours)
        if columns <= 12:
            times = race(rows, rows, K, {"pykdtree": peers.pykdtree}, method="kdtree")
            measure.print_race(f"{name}, by `kdtree`", *times, "1x")
    return ratios


def awkward_data():
    """Our own time on data that defeats simple bounds, beside ordinary data of the same shape."""
    rng = np.random.default_rng(0)

    def seconds(space, rows):
        def search():
            options = SearchOptions(threads=usable_cores())
            searcher = open_searcher(space, rows[10_000:], options, total_queries=None)
            return searcher.nearest(rows[:10_000], K)

        return best_of(search, runs=3)[0]

    plain = workloads.generated("noise", 110_000, 30)
    marked = np.where(rng.random(plain.shape) < 0.01, np.float32(-999999), plain)
    codes = rng.integers(0, 5000, (110_000, 20)).astype(np.float32)
    for work, space, rows, ordinary in (
        ("100,000 x 30 with 1% of cells at -999999", PLAIN_L2, marked, plain),
        (
            "100,000 x 20 columns of 5,000 categories",
            Space(L2, None, 20),
            codes,
            plain[:, :20].copy(),
        ),
    ):
        ours, usual = seconds(space, rows), seconds(PLAIN_L2, ordinary)
        print(f"{work}: {measure.duration(ours)}, {ours / usual:.1f}x our time on noise.")


def main():
    measure.print_race_head()
    ratios = []
    for name, rows in tables():
        rivals = peers.FLAT | (peers.TREES if rows.shape[1] <= 60 else {})
        ours, theirs = race(rows, rows, K, rivals, budget=0.3)
        measure.print_race(name, ours, theirs, "1x; mean 3x")
        ratios.append(min(theirs.values()) / ours)
    for kind, rows, queries, columns in (
        ("uniform", 10**6, 200_000, 3),
        ("clusters", 10**6, 200_000, 3),
        ("uniform", 200_000, 20_000, 8),
    ):
        times = race(*workloads.split(kind, rows, queries, columns), K, peers.TREES)
        measure.print_race(f"{rows:,} x {columns} {kind}, {queries:,} queries", *times, "2.5x")
    times = race(*workloads.split("spectrum", 200_000, 10_000, 384), 228, peers.FLAT, "cosine")
    measure.print_race("200,000 x 384 spectrum, 10,000 queries, cosine, k = 228", *times, "2x")
    for name, some in (
        (f"The first {len(ratios)} rows", ratios),
        ("The larger tables", larger_tables()),
    ):
        mean = statistics.geometric_mean(some)
        print(f"\n{name}: geometric mean {mean:.1f}x, worst {min(some):.1f}x.")
    awkward_data()
