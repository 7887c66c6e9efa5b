"""Whole commands and Python calls, from start to exit, beside scripts that do the same job."""

import os
import sys
import tempfile
from functools import partial
from pathlib import Path

import measure
import numpy as np
import pandas as pd
import workloads

import knncli

HERE = Path(__file__).parent.resolve()
MAIN_JOB = "sweep-k --dataset mnist --k 1..20"
MAIN_SCRIPTS = {"Panorama script": "faiss_panorama", "FAISS flat script": "faiss_flat", "intelex script": "intelex"}  # fmt: skip


def knn(words):
    return [sys.executable, "-c", words] if "knncli" in words else [measure.KNN, *words.split()]


def script(words):
    return [sys.executable, str(HERE / "peer_scripts.py"), *words.split()]


def run_once(command, folder, is_first):
    """A first run has nothing cached: no kernels, no unpacked data, no font list."""
    with tempfile.TemporaryDirectory() as cache:
        empty = os.environ | {"KNN_DATA_DIR": cache, "MPLCONFIGDIR": cache}
        measure.output_of(command, folder, empty if is_first else None)


def race(folder, work, words, scripts, target="", is_first=False, rounds=3):
    """Everyone runs equally often, in turn, and keeps their best time."""
    commands = {"knn": knn(words)} | {name: script(job) for name, job in scripts.items()}
    if not is_first:
        run_once(commands["knn"], folder, False)  # fills the cache
    best = dict.fromkeys(commands, np.inf)
    for _ in range(rounds):
        for name, command in commands.items():
            taken = measure.seconds(partial(run_once, command, folder, is_first), most=1)
            best[name] = min(best[name], taken)
    measure.print_race(work, best.pop("knn"), best, target)


def write_table(path, rows, columns, kind="skewed", share=None):
    """The labels follow the first columns: eight classes, or one rare class of that share."""
    features = workloads.generated(kind, rows, columns)
    signs = features[:, :3] + workloads.generated("noise", rows, 3) / 2
    labels = (signs > 0) @ [1, 2, 4]
    if share:
        labels = (signs.sum(axis=1) > np.quantile(signs.sum(axis=1), 1 - share)).astype(int)
    frame = pd.DataFrame(features * np.geomspace(1, 100, columns)).round(3).add_prefix("x")
    frame.assign(label=labels).to_csv(path, index=False)


def main_job(folder):
    data = knncli.load("mnist")
    for name, part in (("train", data.train), ("t10k", data.test)):
        np.save(folder / f"{name}-images.npy", part.features)
        np.save(folder / f"{name}-labels.npy", part.targets)
    scripts = {name: f"mnist_sweep {peer}" for name, peer in MAIN_SCRIPTS.items()}
    race(folder, f"`{MAIN_JOB}`", MAIN_JOB, scripts, "5x")
    packed = {name: f"{job} packed" for name, job in scripts.items()}
    race(folder, "The same, as a first run", MAIN_JOB, packed, "2.5x", is_first=True)
    best = dict([next(iter(scripts.items()))])
    (folder / "job.toml").write_text('[[run]]\ncommand = "sweep-k"\ndataset = "mnist"\n')
    race(folder, "That job by `run`", "run job.toml", best)
    call = "import knncli; r = knncli.sweep('mnist'); r.table; r.figure().savefig('a.png')"
    race(folder, "That job by `knncli.sweep`", call, best)
    curve = "sweep-k --dataset mnist --sample 100,1000,10000,60000 --k 1..5"
    race(folder, "A learning curve on MNIST, 4 sizes", curve, {"FAISS script": "mnist_curve"})


def small_jobs(folder):
    iris = "--dataset iris"
    race(folder, f"`evaluate {iris}`", f"evaluate {iris}", {"script": "evaluate_iris"})
    race(
        folder,
        f"`plot confusion {iris}`",
        f"plot confusion {iris}",
        {"script": "evaluate_iris draw"},
    )
    regions = f"plot boundary {iris} --features 2,4"
    race(folder, f"`plot boundary {iris}`", regions, {"script": "iris_boundary"})
    race(
        folder,
        "`plot fit --dataset auto-mpg`",
        "plot fit --dataset auto-mpg",
        {"script": "fit_cars"},
    )


def table_jobs(folder):
    for rows, columns in ((7_000, 20), (20_000, 16), (33_000, 10)):
        write_table(folder / "table.csv", rows, columns)
        work = f"First run of `evaluate`, {rows:,} x {columns} table"
        peer = {"script": "evaluate_table table.csv"}
        race(folder, work, "evaluate --dataset table.csv", peer, "1.5x", is_first=True)
        by_l1 = "evaluate --dataset table.csv --metric l1"
        peer = {"script": "evaluate_table table.csv 1"}
        race(folder, "The same by L1", by_l1, peer, is_first=True)
    write_table(folder / "table.csv", 20_000, 16)
    scripts = {"one search a fold": "search_once_a_fold table.csv"}
    race(folder, "10-fold `sweep-k`, 20,000 x 16 table", "sweep-k --dataset table.csv", scripts)
    predict = "predict --dataset table.csv --input table.csv --out new.csv"
    race(folder, "`predict` for that table", predict, {"script": "predict table.csv table.csv"})
    for k in (1, 5):
        measure.output_of(
            knn(f"evaluate --dataset table.csv --k {k} --predictions {k}.csv"), folder
        )
    race(folder, "`compare`, 20,000 rows", "compare 1.csv 5.csv", {"script": "compare 1.csv 5.csv"})
    write_table(folder / "rare.csv", 10_000, 12, share=0.07)
    rare = (
        "sweep-k --dataset rare.csv --k 1..100 --score balanced-accuracy --class-weights balanced"
    )
    race(folder, "A rare class in 10,000 rows, k = 1..100", rare, {"script": "rare_sweep rare.csv"})


def many_classes(folder):
    rng = np.random.default_rng(0)
    rows, labels = rng.integers(0, 4, (22_000, 3)), rng.integers(0, 8700, 22_000)
    parts = {"x_train": rows[2000:], "y_train": labels[2000:], "x_test": rows[:2000], "y_test": labels[:2000]}  # fmt: skip
    np.savez(folder / "tied.npz", **parts)
    tied = "evaluate --dataset tied.npz --task classify"
    race(
        folder,
        "20,000 tied rows in 8,700 classes",
        tied,
        {"scikit-learn": "evaluate_arrays tied.npz"},
    )

    (folder / "probe").mkdir()
    labels = rng.integers(0, 1000, 210_000)
    rows = workloads.generated("spectrum", 211_000, 384)
    rows = rows[1000:] + rows[labels] / 2
    for part, span in (("train", slice(200_000)), ("test", slice(200_000, None))):
        np.save(folder / f"probe/x_{part}.npy", rows[span])
        np.save(folder / f"probe/y_{part}.npy", labels[span])
    probe = "sweep-k --dataset probe --metric cosine --weights softmax --k 10,20,100,200"
    probe += " --score accuracy,top5 --no-plot"
    work = "The probe: 200,000 x 384, 1,000 classes, 10,000 queries"
    race(folder, work, probe, {"FAISS and a NumPy vote": "probe probe"}, "2x", rounds=2)


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        measure.print_race_head()
        for jobs in (main_job, small_jobs, table_jobs, many_classes):
            jobs(folder)
        commands = knn(MAIN_JOB), script("mnist_sweep faiss_panorama")
        ours, theirs = (measure.peak_megabytes(command, folder) for command in commands)
        print(
            f"\nPeak memory of the main job: {ours:.0f} MB; of the Panorama script: {theirs:.0f} MB."
        )
