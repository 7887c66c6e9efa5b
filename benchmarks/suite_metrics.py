"""`knncli.nearest` under the metrics for series, bits and places, and the other scanned ones.

Builds are included, on all cores. The peers get their bits packed already, and we pack ours on the
clock. Series are made up, unless `UCR_FOLDER` names a folder of the UCR archive's .tsv files.
"""

import math
import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import measure
import numpy as np
import peers
import workloads
from race import best_of

import knncli
from knncli.kernels.sphere import EARTH_RADIUS

K = 10
ROUNDS = 2


def race(work, ours, rivals, target):
    """Each entry gives its (queries, k) distances, which must be ours."""
    expected, times = ours(), {}
    for name, search in [("knn", ours), *rivals.items()] * ROUNDS:
        if times.get(name, 0) < 5:  # by then imports and compiling count for little
            seconds, found = best_of(search, 3 if times.get(name, 1) < 0.5 else 1)
            times[name] = min(seconds, times.get(name, math.inf))
            if not np.allclose(found, expected, rtol=1e-4, atol=1e-6):
                raise SystemExit(f"{name} found other neighbours than knn did.")
    measure.print_race(work, times.pop("knn"), times, target)


def knn(train, queries, k, **options):
    return knncli.nearest(train, queries, k, **options).distances


def scikit_learn(train, queries, **options):
    from sklearn.neighbors import NearestNeighbors

    return NearestNeighbors(n_neighbors=K, n_jobs=-1, **options).fit(train).kneighbors(queries)[0]


def dtaidistance(train, queries, steps):
    from dtaidistance import dtw

    both = np.vstack([queries, train])
    block = (0, len(queries)), (len(queries), len(both))
    found = dtw.distance_matrix_fast(both, block=block, compact=True, window=steps + 1)
    return np.reshape(found, (len(queries), -1)).min(axis=1, keepdims=True)


def aeon(train, queries, steps):
    from aeon.classification.distance_based import KNeighborsTimeSeriesClassifier

    window = {"window": min(1.0, (steps + 0.5) / train.shape[1])}  # it rounds down
    model = KNeighborsTimeSeriesClassifier(distance="dtw", distance_params=window, n_jobs=-1)
    return np.sqrt(model.fit(train, np.arange(len(train)) % 2).kneighbors(queries)[0])


def series_sets():
    walks = np.random.default_rng(0).normal(size=(2100, 256)).cumsum(axis=1)
    walks = (walks - walks.mean(axis=1, keepdims=True)) / walks.std(axis=1, keepdims=True)
    yield "random walks", walks[:2000], walks[2000:], 0.1
    if folder := os.environ.get("UCR_FOLDER"):
        for name, window in (("CricketX", 0.1), ("CBF", 0.11), ("FaceFour", 1), ("ECG200", 1)):
            files = (next(Path(folder).rglob(f"{name}_{part}.tsv*")) for part in ("TRAIN", "TEST"))
            yield name, *(np.loadtxt(path)[:, 1:].copy() for path in files), window


def series():
    for name, train, queries, window in series_sets():
        steps = math.ceil(window * train.shape[1])
        rivals = {
            peer.__name__: partial(peer, train, queries, steps) for peer in (dtaidistance, aeon)
        }
        work = f"DTW, window {window}, k = 1: {name}, {shapes(train, queries)}"
        ours = partial(knn, train, queries, 1, metric="dtw", window=window)
        race(work, ours, rivals, "10x dtaidistance; goal 50x")


def faiss_binary(train, queries):
    import faiss

    return faiss.knn_hamming(queries, train, K)[0] / (8 * train.shape[1])


def faiss_jaccard(train, queries):
    """Its Jaccard is a similarity, for floats, and so slow that `bits` gives it few queries."""
    import faiss

    return 1 - faiss.knn(queries, train, K, faiss.METRIC_Jaccard)[0]


def numkong_jaccard(train, queries):
    numkong = peers.import_numkong()
    packed = numkong.hammings_pack(train, dtype="uint1")

    def search(some):
        distances = np.asarray(numkong.jaccards_packed(some, packed))
        distances.partition(K - 1, axis=1)
        return np.sort(distances[:, :K])

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return np.vstack(list(pool.map(search, np.array_split(queries, len(queries) // 16))))


def bits():
    rng = np.random.default_rng(0)
    for name, share in (("sparse", 0.05), ("dense", 0.5)):
        rows = rng.integers(0, 100, (101_000, 1024), np.uint8) < 100 * share
        train, queries = rows[:100_000], rows[100_000:]
        packed = np.packbits(train, axis=1), np.packbits(queries, axis=1)
        for metric, rivals in (
            ("hamming", {"FAISS binary": partial(faiss_binary, *packed)}),
            ("jaccard", {"NumKong": partial(numkong_jaccard, *packed)}),
        ):
            work = f"{metric}, {name} bits ({share:.0%} set), {shapes(train, queries)}"
            ours = partial(knn, train, queries, K, metric=metric)
            race(work, ours, rivals, "1.5x" if name == "sparse" else "")
    train, queries = train.astype("f4"), queries[:16].astype("f4")
    ours, theirs = (
        partial(f, train, queries) for f in (partial(knn, k=K, metric="jaccard"), faiss_jaccard)
    )
    race(f"jaccard, bits as `float32`, {shapes(train, queries)}", ours, {"FAISS": theirs}, "")


def places():
    """Most lie in towns of all sizes, and the rest anywhere."""
    rng, count = np.random.default_rng(0), 1_100_000
    towns = rng.uniform([-55, -180], [70, 180], (3000, 2))
    spreads = np.where(rng.random((count, 1)) < 0.8, 0.1, 3)
    rows = (
        towns[(rng.random(count) ** 3 * 3000).astype(int)] + rng.normal(size=(count, 2)) * spreads
    )
    train = rows.clip([-90, -360], [90, 360])[:1_000_000]
    for queries in (rows[-10_000:], rows[-100_000:]):
        ours = partial(knn, train, queries, K, metric="haversine")
        radians = np.radians(train), np.radians(queries)
        tree = partial(scikit_learn, *radians, metric="haversine", algorithm="ball_tree")
        rivals = {"scikit-learn ball tree": lambda tree=tree: tree() * EARTH_RADIUS}
        race(f"haversine, {shapes(train, queries)}", ours, rivals, "10x")


def others():
    train, queries = (
        np.abs(part, dtype=float) for part in workloads.split("clusters", 50_000, 500, 64)
    )
    for metric in ("correlation", "braycurtis", "canberra", "mahalanobis"):
        options = {"metric": metric}
        ours = partial(knn, train, queries, K, **options)
        if metric == "mahalanobis":
            queries, options["metric_params"] = queries[:50], {"VI": np.linalg.inv(np.cov(train.T))}
            model = knncli.KNNRegressor(K, **options)
            ours = lambda m=model, q=queries: m.fit(train, train[:, 0]).kneighbors(q)[0]  # noqa: E731
        rivals = {"scikit-learn": partial(scikit_learn, train, queries, **options)}
        race(f"{metric}, {shapes(train, queries)}", ours, rivals, "1x")


def shapes(train, queries):
    return f"{len(train):,} x {train.shape[1]:,}, {len(queries):,} queries"


def main():
    measure.print_race_head()
    for part in (series, bits, places, others):
        part()
