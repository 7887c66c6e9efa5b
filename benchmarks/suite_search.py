"""`knncli.nearest` and the estimator, once compiled, at k = 20 with the build included."""

import time
from functools import partial

import measure
import numpy as np
import peers
import workloads

import knncli
from knncli.errors import ResourceError

K = 20
DENSE = {
    "FAISS Panorama": peers.faiss_panorama,
    "FAISS Panorama, 28 levels": partial(peers.faiss_panorama, levels=28, batch=256),
    "FAISS flat": peers.faiss_flat,
    "intelex": peers.intelex,
    "scikit-learn": peers.scikit_learn,
}
FLAT = {name: DENSE[name] for name in ("FAISS flat", "intelex", "scikit-learn")}
TREES = {"pykdtree": peers.pykdtree, "SciPy": peers.scipy_tree}


def race(work, train, queries, metric, rivals, target, sample=None):
    """Slow peers are timed on `sample` queries and scaled up, less their time for one query."""
    p = metric if metric == "cosine" else float(metric[1:])
    found = knncli.nearest(train, queries, K, metric=metric)
    ours = measure.seconds(lambda: knncli.nearest(train, queries, K, metric=metric))
    floats, asked = train.astype("f4", copy=False), queries[:sample].astype("f4", copy=False)
    times = {}
    for name, search in rivals.items():
        rows = search(floats, asked[:20], K, p)
        # Ties and float32 let a peer differ here and there, but it must be doing the same job.
        assert np.mean(rows[:, 0] == found.rows[:20, 0]) >= 0.5, (work, name)
        times[name] = measure.seconds(partial(search, floats, asked, K, p))
        if sample:
            fixed = measure.seconds(partial(search, floats, asked[:1], K, p), most=1)
            times[name] = fixed + (times[name] - fixed) * len(queries) / sample
        time.sleep(0.3)  # its idle threads spin for a while
    measure.print_race(work, ours, times, target)


def estimators(train, queries):
    from sklearn.datasets import load_iris
    from sklearn.neighbors import KNeighborsClassifier

    labels = np.arange(len(train)) % 10
    for dtype in ("float32", "float64"):
        rows, asked = train.astype(dtype), queries.astype(dtype)
        ours, theirs = (
            measure.seconds(lambda m=model, x=rows, q=asked: m.fit(x, labels).predict(q), budget=6)
            for model in (knncli.KNNClassifier(), KNeighborsClassifier(n_jobs=-1))
        )
        measure.print_race(
            f"`fit` and `predict`, MNIST as {dtype}", ours, {"scikit-learn": theirs}, "15x"
        )
    iris, species = load_iris(return_X_y=True)
    for name, x, y, singles in (("iris", iris, species, iris), ("MNIST", rows, labels, asked)):
        ours, theirs = (
            measure.seconds(lambda m=model, q=singles: [m.predict(q[i : i + 1]) for i in range(50)])
            / 50
            for model in (knncli.KNNClassifier().fit(x, y), KNeighborsClassifier().fit(x, y))
        )
        measure.print_race(
            f"`predict`, one {name} row a call", ours, {"scikit-learn": theirs}, "1x"
        )


def main():
    measure.print_race_head()
    mnist = workloads.image_set("mnist")
    race("MNIST, L2", *mnist, "l2", DENSE, "8x")
    try:
        race("Fashion-MNIST, L2", *workloads.image_set("fashion-mnist"), "l2", DENSE, "5x")
    except ResourceError:
        measure.print_row("Fashion-MNIST, L2", "not fetched", "", "", "")
    race(
        "MNIST / 255 as float32, L2", *(part / np.float32(255) for part in mnist), "l2", DENSE, "5x"
    )
    race("MNIST, cosine", *mnist, "cosine", {n: DENSE[n] for n in list(DENSE)[:4]}, "3x")
    race("MNIST, L1", *mnist, "l1", FLAT, "30x", sample=256)
    race("MNIST, L-infinity", *mnist, "linf", FLAT, "30x", sample=256)
    race("MNIST, L3", *mnist, "l3", FLAT, "30x", sample=32)
    race(
        "1,000,000 uniform 3-D, 200,000 queries",
        *workloads.split("uniform", 10**6, 200_000, 3),
        "l2",
        TREES,
        "2x",
    )
    race(
        "200,000 uniform 8-D, 20,000 queries",
        *workloads.split("uniform", 200_000, 20_000, 8),
        "l2",
        TREES,
        "2x",
    )
    race(
        "100,000 Gaussian 128-D, 10,000 queries",
        *workloads.split("noise", 100_000, 10_000, 128),
        "l2",
        FLAT,
        "1x",
    )
    estimators(*mnist)
