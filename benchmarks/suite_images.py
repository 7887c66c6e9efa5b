"""Accuracy and whole-command time of the image options."""

import json
import tempfile
import time

import measure

from knncli.datasets import store
from knncli.datasets.registry import REGISTRY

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
