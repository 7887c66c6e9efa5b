"""Dates, text and photos, through the commands: python benchmarks/run.py kinds --data=FOLDER

The folder holds dates/bikeshare.csv.gz, text/banking77-train.csv.gz, text/banking77-test.csv.gz,
and photos/cifar-10.tar.xz, an archive of JPEG files in train/ and test/.
"""

import json
import shutil
import sys
import tempfile
import time
from pathlib import Path

import measure

PEER = """
import sys
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.svm import LinearSVC

train, test = map(pd.read_csv, sys.argv[1:])
words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
runs = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
knn = KNeighborsClassifier(10, weights="distance", metric="cosine", n_jobs=-1)
print(make_pipeline({}).fit(train.text, train.category).score(test.text, test.category))
"""
PEERS = {
    "TF-IDF of words, kNN": "TfidfVectorizer(), knn",
    "TF-IDF of words and runs, kNN": "make_union(words, runs), knn",
    "TF-IDF of words and runs, linear SVM": "make_union(words, runs), LinearSVC()",
}
PHOTO_OPTIONS = ("--grey", "--edges --rule plane --k 60", "--patches 128 --rule plane --k 150")


def main(data=None):
    if data is None:
        print("Skipped: give --data=FOLDER.")
        return
    data = Path(data).resolve()
    measure.print_head("Data", "Command", "Score", "Time", "Target")
    with tempfile.TemporaryDirectory() as folder:
        dates(data / "dates", folder)
        text(data / "text", folder)
        photos(data / "photos", folder)


def dates(data, folder):
    options = "--ignore casual,registered --target count --task regress --test-size 0.25"
    command = ["tune", "--dataset", data / "bikeshare.csv.gz", *options.split()]
    row, seconds = _run(command, folder)
    measure.print_row("Bike rentals", "`tune`", f"RMSE {row['rmse']:.1f}", seconds, "40")


def text(data, folder):
    train, test = (data / f"banking77-{part}.csv.gz" for part in ("train", "test"))
    for words in ("evaluate", "tune --out best.toml", "evaluate --config best.toml"):
        row, seconds = _run([*words.split(), "--dataset", train, "--test", test], folder)
        target = "90%" if words.startswith("tune") else ""
        measure.print_row("Banking77", f"`{words}`", f"{row['accuracy']:.1%}", seconds, target)
    for name, steps in PEERS.items():
        said, seconds = _timed([sys.executable, "-c", PEER.format(steps), train, test], folder)
        measure.print_row("Banking77", f"scikit-learn: {name}", f"{float(said):.1%}", seconds, "")


def photos(data, folder):
    shutil.unpack_archive(data / "cifar-10.tar.xz", Path(folder, "cifar"), filter="data")
    for options in PHOTO_OPTIONS:
        command = ["evaluate", "--dataset", "cifar", *options.split()]
        row, seconds = _run(command, folder)
        target = ""
        if "--patches" in options:
            seconds += f", {measure.peak_megabytes([measure.KNN, *command], folder) / 1000:.1f} GB"
            target = "73%, 60 s, 3 GB"
        cells = f"`evaluate {options}`", f"{row['accuracy']:.1%}", seconds, target
        measure.print_row("CIFAR-10", *cells)


def _run(words, folder):
    said, seconds = _timed([measure.KNN, *words, "--json"], folder)
    return json.loads(said)["rows"][0], seconds


def _timed(command, folder):
    started = time.perf_counter()
    said = measure.output_of(command, folder)
    return said, measure.duration(time.perf_counter() - started)
