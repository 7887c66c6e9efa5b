"""Whole commands, from start to exit, beside scripts that do the same job."""

import os
import sys
import tempfile
from pathlib import Path

import measure
import numpy as np
import pandas as pd
import workloads

import knncli
from knncli.data.load import load
from knncli.spec.data import LoadSpec

HERE = Path(__file__).parent.resolve()


def knn(words):
    return [measure.KNN, *words.split()]


def script(words):
    return [sys.executable, str(HERE / "peer_scripts.py"), *words.split()]


def first_run(command, folder):
    """With nothing cached: no kernels, no unpacked data, no font list."""

    def cold():
        with tempfile.TemporaryDirectory() as cache:
            empty = os.environ | {"KNN_DATA_DIR": cache, "MPLCONFIGDIR": cache}
            measure.output_of(command, folder, empty)

    return measure.seconds(cold, budget=8, most=3)


def race(work, words, scripts, folder, target="", first_target=None):
    ours = measure.command_seconds(knn(words), folder, budget=8)
    theirs = {
        name: measure.command_seconds(script(job), folder, budget=8)
        for name, job in scripts.items()
    }
    measure.print_race(work, ours, theirs, target)
    if first_target is not None:
        measure.print_race(
            "The same, knn's first run", first_run(knn(words), folder), theirs, first_target
        )


def write_table(path, features, labels):
    pd.DataFrame(features).add_prefix("x").assign(label=labels).to_csv(path, index=False)


def reading(folder):
    data = load(LoadSpec("mnist"), print)
    parts, path = (data.train, data.test), str(folder / "mnist.csv")
    write_table(path, np.vstack([p.features for p in parts]), np.hstack([p.targets for p in parts]))
    ours = measure.seconds(lambda: load(LoadSpec(path), print), budget=5)
    theirs = measure.seconds(lambda: pd.read_csv(path), budget=5)
    measure.print_race("Reading MNIST as a CSV", ours, {"`pandas.read_csv`": theirs}, "0.8x")
    from_csv, embedded = (
        measure.seconds(lambda x=x: knncli.nearest(x[:60_000], data.test.features, 20))
        for x in (load(LoadSpec(path), print).train.features, data.train.features)
    )
    measure.print_race("Searching that CSV's rows", from_csv, {"the embedded set": embedded}, "1x")


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        measure.print_race_head()
        main_job = "sweep-k --dataset mnist --k 1..20"
        scripts = {name: f"mnist_sweep {job}" for name, job in (
            ("Panorama script", "faiss_panorama"), ("FAISS flat script", "faiss_flat"), ("intelex script", "intelex"),
        )}  # fmt: skip
        race(f"`{main_job}`", main_job, scripts, folder, "2.5x", "1x")
        (folder / "job.toml").write_text('[[run]]\ncommand = "sweep-k"\ndataset = "mnist"\n')
        race("That job by `run`", "run job.toml", dict([next(iter(scripts.items()))]), folder)
        iris = "--dataset iris"
        race(
            f"`evaluate {iris}`", f"evaluate {iris}", {"script": "evaluate_iris"}, folder, "3x", ""
        )
        race(
            f"`plot confusion {iris}`",
            f"plot confusion {iris}",
            {"script": "evaluate_iris draw"},
            folder,
        )
        regions = f"plot boundary {iris} --features 2,4"
        race(f"`plot boundary {iris}`", regions, {"script": "iris_boundary"}, folder)

        features = workloads.generated("clusters", 20_000, 16)
        labels = (features[:, :3] + workloads.generated("noise", 20_000, 3) > 0) @ [1, 2, 4]
        write_table(folder / "table.csv", features, labels)
        sweep = "sweep-k --dataset table.csv"
        race(
            "10-fold `sweep-k`, 20,000 x 16 table",
            sweep,
            {"`GridSearchCV`": "grid_search table.csv"},
            folder,
            "10x",
        )
        race(
            "The same",
            sweep,
            {"one search a fold": "search_once_a_fold table.csv"},
            folder,
            "2x",
            "",
        )
        predict = "predict --dataset table.csv --input table.csv --out new.csv"
        race("`predict` for that table", predict, {"script": "predict table.csv table.csv"}, folder)
        for k in (1, 5):
            measure.output_of(
                knn(f"evaluate --dataset table.csv --k {k} --predictions {k}.csv"), folder
            )
        race(
            "`compare`, 20,000 rows",
            "compare 1.csv 5.csv",
            {"script": "compare 1.csv 5.csv"},
            folder,
        )
        reading(folder)

        loo = measure.command_seconds(knn("sweep-k --dataset mnist --folds loo"), folder)
        print(
            f"\nLeave-one-out on MNIST's 60,000 rows, k = 1..20, whole command: {measure.duration(loo)}."
        )
        ours, theirs = (
            measure.peak_megabytes(c, folder)
            for c in (knn(main_job), script("mnist_sweep faiss_panorama"))
        )
        print(
            f"Peak memory of the main job: {ours:.0f} MB; of the Panorama script: {theirs:.0f} MB."
        )
