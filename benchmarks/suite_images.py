"""Accuracy and whole-command time of the image options."""

import json
import tempfile
import time
from functools import partial

import measure
from knncli.experiment.prepared import PreparedRows, deskewed_data

from knncli.data import store
from knncli.data.load import load
from knncli.data.registry import REGISTRY
from knncli.search.definition import PLAIN_L2
from knncli.search.open import open_searcher
from knncli.search.searcher import SearchOptions
from knncli.search.threads import usable_cores
from knncli.spec.data import LoadSpec

SETTINGS = (
    "--k 3",
    "--k 3 --deskew",
    "--k 4 --weights distance",
    "--k 4 --weights distance --shift 1",
    "--k 3 --deskew --metric idm",
)


def main():
    measure.print_head(
        "Data set", "Options", "Errors in 10,000", "`evaluate`", "`sweep-k --no-plot`"
    )
    for name in ("mnist", "fashion-mnist"):
        if REGISTRY[name].mirrors and not store.is_cached(REGISTRY[name]):
            continue
        for options in SETTINGS:
            words = ["--dataset", name, "--json", *options.split()]
            measure.output_of(
                [measure.KNN, "evaluate", *words, "--test-rows", "600"], None
            )  # compiles
            started = time.perf_counter()
            (row,) = json.loads(measure.output_of([measure.KNN, "evaluate", *words], None))["rows"]
            evaluate = time.perf_counter() - started
            with tempfile.TemporaryDirectory() as folder:
                sweep = measure.command_seconds(
                    [measure.KNN, "sweep-k", "--no-plot", *words], folder
                )
            times = map(measure.duration, (evaluate, sweep))
            measure.print_row(name, f"`{options}`", row["total"] - row["correct"], *times)

    data = load(LoadSpec("mnist"), print)
    deskewing = measure.seconds(lambda: deskewed_data(data, usable_cores()))

    def search(shift):
        rows = PreparedRows(data, None, PLAIN_L2.metric, "none", shift)
        open_searcher(
            rows.space, rows, SearchOptions(threads=usable_cores()), total_queries=None
        ).nearest(data.test.features, 4)

    plain, shifted = (measure.seconds(partial(search, shift)) for shift in (0, 1))
    print(f"\nDeskewing 70,000 images takes {measure.duration(deskewing)}.")
    print(f"With `--shift 1`, moving and searching takes {shifted / plain:.1f}x the plain search.")
