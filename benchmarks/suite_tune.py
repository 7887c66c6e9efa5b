"""`knn tune` beside scikit-learn's usual grid and a random forest, in error and in time.

    python benchmarks/suite_tune.py [FOLDER] [--peers FILE.json]

FOLDER holds CSV tables whose last column is the target. Without it, built-in and generated tables
are used, and large ones are timed too. `--peers` keeps the peers' results for the next run.
"""

import argparse
import json
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import measure
import numpy as np
import pandas as pd
from sklearn import datasets, ensemble, neighbors, preprocessing
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV, KFold, StratifiedKFold
from sklearn.pipeline import Pipeline

import knncli
from knncli.evaluation.stats import Design, p_value
from knncli.io.registry import REGISTRY

MOST_ROWS = 1500
MOST_CLASSES = 30
GRID_KS = [1, 3, 5, 9, 15, 21, 31, 50]


def has_classes(table):
    target = table.iloc[:, -1]
    return not pd.api.types.is_numeric_dtype(target) or target.nunique() <= MOST_CLASSES


def by_tune(train, test, classify):
    task = "classify" if classify else "regress"
    tuned = knncli.tune(train, test=test, target=train.columns[-1], task=task, quiet=True)
    return tuned.predictions["prediction"].to_numpy()


def by_grid(train, test, classify):
    model = neighbors.KNeighborsClassifier() if classify else neighbors.KNeighborsRegressor()
    fitted_rows = len(train) * 4 // 5 - 1
    quantile = preprocessing.QuantileTransformer(n_quantiles=min(1000, fitted_rows), random_state=0)
    grid = {
        "scale": [preprocessing.StandardScaler(), quantile],
        "knn__p": [1, 2],
        "knn__weights": ["uniform", "distance"],
        "knn__n_neighbors": [k for k in GRID_KS if k <= fitted_rows],
    }
    search = GridSearchCV(
        Pipeline([("scale", None), ("knn", model)]),
        grid,
        scoring="accuracy" if classify else "neg_mean_squared_error",
        cv=(StratifiedKFold if classify else KFold)(5, shuffle=True, random_state=0),
        n_jobs=-1,
    )
    return fit_and_predict(search, train, test)


def by_forest(train, test, classify):
    forest = ensemble.RandomForestClassifier if classify else ensemble.RandomForestRegressor
    return fit_and_predict(forest(200, random_state=0, n_jobs=-1), train, test)


def fit_and_predict(model, train, test):
    features = train.iloc[:, :-1]
    numbers = list(features.select_dtypes("number"))
    one_hot = preprocessing.OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    encode = ColumnTransformer(
        [("fill", SimpleImputer(strategy="median"), numbers)], remainder=one_hot
    )
    model.fit(encode.fit_transform(features), train.iloc[:, -1])
    return model.predict(encode.transform(test.iloc[:, :-1]))


METHODS = {"tune": by_tune, "grid": by_grid, "forest": by_forest}


def cross_validate(method, table):
    """Give each row's loss over 5 outer folds, and the mean seconds for a fold."""
    classify, target = has_classes(table), table.iloc[:, -1].to_numpy()
    folds = (StratifiedKFold if classify else KFold)(5, shuffle=True, random_state=1)
    losses, started = np.empty(len(table)), time.perf_counter()
    for train, test in folds.split(table, target):
        predicted = method(table.iloc[train], table.iloc[test], classify)
        if classify:
            # knn reads a label without the spaces around it.
            called, true = (
                np.strings.strip(each.astype(str)) for each in (predicted, target[test])
            )
            losses[test] = called != true
        else:
            losses[test] = np.square(predicted - target[test])
    return {"losses": losses.tolist(), "seconds": (time.perf_counter() - started) / 5}


def frame(features, target):
    return pd.DataFrame(features).add_prefix("x").assign(target=target)


def generated(rows, seed=0):
    """Make three classes in 20 columns, of which 6 matter and 4 are mixtures of those."""
    features, target = datasets.make_classification(
        rows, 20, n_informative=6, n_redundant=4, n_classes=3, random_state=seed
    )
    return frame(features.round(4), target)


def own_tables():
    for name in ("iris", "penguins", "auto-mpg"):
        table = pd.read_csv(REGISTRY[name].table)
        target = table.pop(REGISTRY[name].target)
        yield name, table.assign(target=target)
    yield "digits", frame(*datasets.load_digits(return_X_y=True))
    yield "diabetes", frame(*datasets.load_diabetes(return_X_y=True))
    yield "generated clusters", generated(1000)
    yield "generated Friedman 1", frame(*datasets.make_friedman1(1000, noise=1, random_state=0))


def tables_in(folder):
    for path in sorted(folder.glob("*.csv*")):
        yield path.name.partition(".csv")[0], pd.read_csv(path)


def compare_errors(tables, kept_in=None):
    kept = json.loads(kept_in.read_text()) if kept_in and kept_in.exists() else {}
    measure.print_head("Table", "Rows", *METHODS, *(f"{name}, time" for name in METHODS))
    error_rates = []
    for name, table in tables:
        table = table.sample(min(len(table), MOST_ROWS), random_state=0)
        if name not in kept:
            kept[name] = [cross_validate(peer, table) for peer in (by_grid, by_forest)]
            if kept_in:
                kept_in.write_text(json.dumps(kept))
        results = [cross_validate(by_tune, table), *kept[name]]
        losses = [np.array(result["losses"]) for result in results]
        if has_classes(table):
            losses = [each > 0 for each in losses]
            error_rates.append([each.mean() for each in losses])
            cells = [f"{each.mean():.1%}" for each in losses]
        else:
            cells = [f"RMSE {np.sqrt(each.mean()):.3g}" for each in losses]
        for peer in (1, 2):
            is_ahead = losses[peer].mean() < losses[0].mean()
            if is_ahead and p_value(losses[0], losses[peer], Design()) < 0.05:
                cells[peer] = f"**{cells[peer]}**"
        times = [measure.duration(result["seconds"]) for result in results]
        measure.print_row(name, f"{len(table):,}", *cells, *times)
    if error_rates:
        means = [f"{mean:.1%}" for mean in np.mean(error_rates, axis=0)]
        measure.print_row("Mean error", "", *means, "", "", "")
    print("\nA peer in bold beats tune at the 5% level, by a paired test.\n")


def compare_times():
    """Time whole processes that read the same files, given a test part a quarter the size."""
    measure.print_race_head()
    tune = [
        measure.KNN,
        "tune",
        "--dataset",
        "train.csv",
        "--test",
        "test.csv",
        "--out",
        "best.toml",
    ]
    grid = [sys.executable, str(Path(__file__).resolve()), "--grid-only"]
    with tempfile.TemporaryDirectory() as folder:
        timed = partial(measure.command_seconds, folder=folder, budget=10, most=3)
        for rows, target in ((1000, "2x"), (20_000, "5x"), (200_000, None)):
            table = generated(rows * 5 // 4)
            table[:rows].to_csv(Path(folder, "train.csv"), index=False)
            table[rows:].to_csv(Path(folder, "test.csv"), index=False)
            if target:
                measure.print_race(f"{rows:,} rows", timed(tune), {"grid": timed(grid)}, target)
                continue
            started = time.perf_counter()
            peak = measure.peak_megabytes(tune, folder)
            took = measure.duration(time.perf_counter() - started)
            measure.print_row(f"{rows:,} rows", f"{took}, {peak:.0f} MB", "", "", "120 s, 1 GB")


def main():
    compare_errors(own_tables())
    compare_times()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--peers", type=Path)
    parser.add_argument("--grid-only", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.grid_only:
        by_grid(pd.read_csv("train.csv"), pd.read_csv("test.csv"), classify=True)
    elif given.folder:
        compare_errors(tables_in(given.folder), given.peers)
    else:
        compare_errors(own_tables(), given.peers)
        compare_times()
