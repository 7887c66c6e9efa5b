"""`knncli.nearest` and the estimator on images, once compiled, at k = 20."""

from functools import partial

import measure
import numpy as np
import peers
import workloads
from race import best_of, race

import knncli
from knncli.errors import ResourceError

K = 20
FLOATS = peers.FLAT | {
    "FAISS Panorama": peers.faiss_panorama,
    "FAISS Panorama, 28 levels": partial(peers.faiss_panorama, levels=28, batch=256),
}
BYTES = FLOATS | {"NumKong": peers.numkong_bytes, "FAISS 8-bit": peers.faiss_bytes}


def bytes_and_floats(name, train, queries):
    measure.print_race(f"{name} as bytes, L2", *race(train, queries, K, BYTES), "15x; AVX2 12x")
    floats = (part / np.float32(255) for part in (train, queries))
    measure.print_race(f"{name} / 255 as `float32`, L2", *race(*floats, K, FLOATS), "10x")


def estimators(train, queries):
    from sklearn.datasets import load_iris
    from sklearn.neighbors import KNeighborsClassifier

    rows, asked, labels = train.astype("f4"), queries.astype("f4"), np.arange(len(train)) % 10
    knncli.KNNClassifier().fit(rows, labels).predict(asked[:2])
    ours, theirs = (
        best_of(lambda m=model: m.fit(rows, labels).predict(asked[:2500]), runs=2)[0]
        for model in (knncli.KNNClassifier(), KNeighborsClassifier(n_jobs=-1))
    )
    work = "`fit`, and `predict` for 2,500 MNIST rows as `float32`"
    measure.print_race(work, ours, {"scikit-learn": theirs})
    iris, species = load_iris(return_X_y=True)
    for name, x, y, singles in (("iris", iris, species, iris), ("MNIST", rows, labels, asked)):
        ours, theirs = (
            best_of(lambda m=model, q=singles: [m.predict(row[None]) for row in q[:20]], 3)[0] / 20
            for model in (knncli.KNNClassifier().fit(x, y), KNeighborsClassifier().fit(x, y))
        )
        measure.print_race(f"`predict`, one {name} row a call", ours, {"scikit-learn": theirs})


def main():
    measure.print_race_head()
    mnist = workloads.image_set("mnist")
    bytes_and_floats("MNIST", *mnist)
    try:
        bytes_and_floats("Fashion-MNIST", *workloads.image_set("fashion-mnist"))
    except ResourceError:
        measure.print_row("Fashion-MNIST", "not fetched", "", "", "")
    measure.print_race("MNIST, cosine", *race(*mnist, K, FLOATS, "cosine"))
    measure.print_race("MNIST, L1", *race(*mnist, K, peers.FLAT, "l1", sample=512))
    measure.print_race("MNIST, L-infinity", *race(*mnist, K, peers.FLAT, "linf", sample=64))
    # The other peers take from 4 to 12 times as long as FAISS for L3, so even a heat is slow.
    measure.print_race("MNIST, L3", *race(*mnist, K, {"FAISS flat": peers.faiss_flat}, "l3", 16))
    estimators(*mnist)
