"""`knn audit` beside cleanlab's Datalab on planted label errors, and the cost of an audit and a graph.

cleanlab brings many packages of its own. To keep it in another environment, set CLEANLAB_PYTHON
to that environment's interpreter.
"""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import measure
import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score

import knncli
from knncli.io import fetch
from knncli.io.registry import REGISTRY

ROWS, CHANGED, TABLE_DRAWS = slice(20_000, 40_000), 0.02, 10
IMAGE_OPTIONS = {"mnist": {"deskew": True, "edges": True}, "fashion-mnist": {"patches": 128}}
"""What docs/audit.md advises for each."""
PEER = os.environ.get("CLEANLAB_PYTHON", sys.executable)
DATALAB = """
import numpy as np
from cleanlab import Datalab
data = np.load("planted.npz")
lab = Datalab({{"label": data["y"]}}, label_name="label", verbosity=0)
lab.find_issues(features=data["X"].astype(np.float32), issue_types={})
np.save("datalab.npy", 1 - lab.get_issues("label")["label_score"].to_numpy())
"""
DATALAB_SETTINGS = {
    "Datalab, defaults": None,
    "Datalab, our three checks, k = 50": {
        "label": {"k": 50},
        "near_duplicate": {},
        "outlier": {},
    },
}
SKLEARN_GRAPH = """
import numpy as np, scipy.sparse
from sklearn.neighbors import kneighbors_graph
rows = np.load("planted.npz")["X"].astype(np.float32)
graph = kneighbors_graph(rows, 10, mode="distance", n_jobs=-1)
scipy.sparse.save_npz("peer.npz", graph, compressed=False)
"""


def planted(features, labels, is_similar, seed=0):
    """Change some labels, at random or to the class that their own most often lies beside."""
    random, count, classes = np.random.default_rng(seed), len(labels), labels.max() + 1
    is_changed = random.permutation(count) < round(CHANGED * count)
    others = (labels + random.integers(1, classes, count)) % classes
    if is_similar:
        edges = knncli.graph(features, quiet=True).table
        meetings = np.zeros((classes, classes))
        np.add.at(meetings, (labels[edges["query"]], labels[edges.row]), 1)
        np.fill_diagonal(meetings, -1)
        others = meetings.argmax(axis=1)[labels]
    return np.where(is_changed, others, labels), is_changed


def precision_of(findings, is_changed):
    """Only listed rows are ranked; all the others share the last place."""
    doubted, scores = findings[findings.issue == "label"], np.zeros(len(is_changed))
    scores[doubted.row] = doubted.score
    return average_precision_score(is_changed, scores)


def training_rows(name, rows=None):
    train = knncli.load(name, train_rows=rows, quiet=True).train
    is_whole = ~np.isnan(train.features).any(axis=1)
    return train.features[is_whole], train.targets[is_whole].astype(int)


def race(name, folder):
    features, labels = training_rows(name, ROWS)
    labels, is_changed = planted(features, labels, is_similar=False)
    np.savez(folder / "planted.npz", X=features, y=labels)
    once = partial(measure.command_seconds, folder=folder, most=1)
    audit = [measure.KNN, "audit", "--dataset", "planted.npz", "--no-plot", "--out", "found"]
    measure.output_of(audit, folder)  # compiles
    ours, precision = once(audit), precision_of(pd.read_csv(folder / "found.csv"), is_changed)
    measure.print_head(f"{len(labels):,} rows of {name}", "Average precision", "Time", "Ratio")
    measure.print_row("`knn audit --no-plot`", f"{precision:.2f}", measure.duration(ours), "")
    if subprocess.run([PEER, "-c", "import cleanlab"], capture_output=True).returncode:
        print("\ncleanlab is not installed.")
        return
    for peer, settings in DATALAB_SETTINGS.items():
        theirs = once([PEER, "-c", DATALAB.format(settings)])
        precision = average_precision_score(is_changed, np.load(folder / "datalab.npy"))
        times = measure.duration(theirs), f"{theirs / ours:.1f}x"
        measure.print_row(peer, f"{precision:.2f}", *times)


def precisions(images):
    measure.print_head("Data set", "At random", "To a similar class", "Doubted when clean")
    sets = [(name, ROWS, 1, options) for name in images for options in ({}, IMAGE_OPTIONS[name])]
    tables = ("wine", "breast-cancer", "penguins", "iris")
    sets += [(name, None, TABLE_DRAWS, {}) for name in tables]
    for name, rows, draws, options in sets:
        (features, labels), cells = training_rows(name, rows), []
        audit = partial(
            knncli.audit, quiet=True, image_shape="28x28" if options else None, **options
        )
        for is_similar in (False, True):
            found = []
            for seed in range(draws):
                changed, is_changed = planted(features, labels, is_similar, seed)
                table = audit((features, changed)).table
                found.append(precision_of(table, is_changed))
            cells.append(f"{np.mean(found):.2f}")
        clean = audit((features, labels)).counts["label"] / len(labels)
        flags = [f"--{flag} {value}".removesuffix(" True") for flag, value in options.items()]
        measure.print_row(" ".join([name, *flags]), *cells, f"{clean:.1%}")


def costs(folder):
    timed = partial(measure.command_seconds, folder=folder, budget=60, most=2)
    measure.print_race_head()
    for k in ("10", "50"):
        options = ["--dataset", "mnist", "--k", k]
        ours = timed([measure.KNN, "audit", *options])
        sweep = timed([measure.KNN, "sweep-k", "--folds", "loo", *options])
        work = f"Audit all of MNIST, k = {k}"
        measure.print_race(work, ours, {"our leave-one-out sweep": sweep}, "0.67x")
    graph = [measure.KNN, "nearest", "--dataset", "planted.npz", "--out", "graph.npz"]
    peers = {"scikit-learn": timed([sys.executable, "-c", SKLEARN_GRAPH])}
    measure.print_race("Save the graph of those 20,000 rows, k = 10", timed(graph), peers)

    np.save(folder / "points.npy", np.random.default_rng(0).random((200_000, 3)))
    graph = [measure.KNN, "nearest", "--dataset", "points.npy", "--out", "graph.npz", "--k"]
    measure.output_of([*graph, "10"], folder)  # compiles
    peaks = (f"{measure.peak_megabytes([*graph, k], folder):.0f} MB" for k in ("10", "100"))
    print("\nPeak memory for graphs of 2 and 20 million edges:", " and ".join(peaks))


def main():
    images = ["mnist", *["fashion-mnist"] * fetch.is_cached(REGISTRY["fashion-mnist"])]
    with tempfile.TemporaryDirectory() as folder:
        race(images[-1], Path(folder))
        print()
        precisions(images)
        print()
        costs(Path(folder))
