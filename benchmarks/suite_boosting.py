"""`knn tune` beside default CatBoost and scikit-learn's histogram boosting, in error and in time.

    python benchmarks/suite_boosting.py FOLDER [--alone]

FOLDER has the sub-folders `classify` and `regress`, of CSV tables whose last column is the target.
The first two thirds of each train, and the rest are scored: by the RMSE, or by the root of the Brier
score summed over the classes. `knn tune` is timed as a whole command, chart included, and CatBoost
by its `fit` alone. `--alone` takes the peers' errors from FOLDER/peers.csv, and does not run them.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import measure
import numpy as np
import pandas as pd

import knncli

TURNS = 2
LEVEL = 0.9


def by_tune(train, test, task, folder):
    """Give the error, the seconds, the choice, and for regression what its intervals cover."""
    for name, part in (("train", train), ("test", test)):
        part.to_csv(folder / f"{name}.csv", index=False)
    score = "brier" if task == "classify" else "rmse"
    words = (
        f"tune --dataset train.csv --test test.csv --task {task} --score {score} --out best --json"
    )
    command, seconds = [measure.KNN, *words.split()], []
    for _ in range(TURNS):
        started = time.perf_counter()
        result = json.loads(measure.output_of(command, folder))
        seconds.append(time.perf_counter() - started)
    error, covered = result[score], ""
    if task == "classify":  # of two classes, knn scores only one
        error = np.sqrt(error * (2 if train.iloc[:, -1].nunique() == 2 else 1))
    else:
        options = {"config": folder / "best.toml", "interval": LEVEL, "quiet": True}
        covered = f"{knncli.evaluate(train, test=test, **options).row['coverage']:.1%}"
    return error, min(seconds), result["choice"].get("learn", "none"), covered


def by_peers(train, test, task):
    """Give the errors of CatBoost and of histogram boosting, and the seconds of CatBoost's `fit`."""
    import catboost
    from sklearn import ensemble

    features, truths = pd.concat([train, test]).iloc[:, :-1], test.iloc[:, -1].to_numpy()
    words = list(features.select_dtypes(exclude="number"))
    features[words] = features[words].fillna("").astype(str).astype("category")
    noun, count = "Classifier" if task == "classify" else "Regressor", len(train)
    cat = getattr(catboost, f"CatBoost{noun}")(
        verbose=0, cat_features=words, allow_writing_files=False
    )
    hist = getattr(ensemble, f"HistGradientBoosting{noun}")(random_state=0)
    seconds = measure.seconds(lambda: cat.fit(features[:count], train.iloc[:, -1]), 60, TURNS)
    hist.fit(features[:count], train.iloc[:, -1])
    errors = []
    for model in (cat, hist):
        if task == "classify":
            misses = model.predict_proba(features[count:]) - (truths[:, None] == model.classes_)
        else:
            misses = (model.predict(features[count:]) - truths)[:, None]
        errors.append(np.sqrt(np.square(misses).sum(axis=1).mean()))
    return *errors, seconds


def main(top, is_alone):
    heads = (
        "Error of tune",
        "Of histogram boosting",
        "tune",
        "CatBoost's `fit`",
        "Learned",
        "Covered",
    )
    measure.print_head("Table", "Training rows", *heads)
    ratios = []
    for path in sorted(top.glob("*/*.csv*")):
        table, task, name = pd.read_csv(path), path.parent.name, path.name.partition(".")[0]
        train, test = table[: len(table) * 2 // 3], table[len(table) * 2 // 3 :]
        with tempfile.TemporaryDirectory() as folder:
            error, seconds, *more = by_tune(train, test, task, Path(folder))
        if is_alone:
            stored = pd.read_csv(top / "peers.csv", index_col=0).loc[name]
            cat, hist, cat_seconds = stored.catboost, stored.histgb, np.nan
        else:
            cat, hist, cat_seconds = by_peers(train, test, task)
        ratios.append([error / cat, hist / cat, seconds, cat_seconds])
        measure.print_row(name, f"{len(train):,}", *cells(ratios[-1]), *more)
    measure.print_row("Geometric mean", "", *cells(np.exp(np.log(ratios).mean(axis=0))), "", "")
    print("\nErrors are ratios to CatBoost's.")


def cells(row):
    return [f"{row[0]:.3f}", f"{row[1]:.3f}", *(f"{seconds:.1f} s" for seconds in row[2:])]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--alone", action="store_true")
    given = parser.parse_args()
    main(given.folder, given.alone)
