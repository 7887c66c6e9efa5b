"""Each peer's exact search, build included, on all cores: (train, queries, k, p) -> rows.

Peers import their libraries when called, so that a script that uses one pays for that one alone.
"""

import os

import numpy as np

COSINE = "cosine"


def faiss_flat(train, queries, k, p=2):
    import faiss

    kinds = {
        1: faiss.METRIC_L1,
        2: faiss.METRIC_L2,
        np.inf: faiss.METRIC_Linf,
        COSINE: faiss.METRIC_INNER_PRODUCT,
    }
    if p == COSINE:
        train, queries = _unit_rows(train), _unit_rows(queries)
    # Unlike an index, this function does not copy the training rows.
    return faiss.knn(queries, train, k, kinds.get(p, faiss.METRIC_Lp), 0.0 if p in kinds else p)[1]


def faiss_panorama(train, queries, k, p=2, levels=16, batch=512):
    import faiss

    if p == COSINE:
        train, queries = _unit_rows(train), _unit_rows(queries)
    # NumPy finds and applies the same rotation faster than faiss.PCAMatrix does.
    sample = train[:: max(1, len(train) // 6000)]
    centre = sample.mean(axis=0)
    axes = np.linalg.eigh((sample - centre).T @ (sample - centre))[1][:, ::-1].copy()
    index = faiss.IndexFlatL2Panorama(train.shape[1], levels, batch)
    index.add(train @ axes - centre @ axes)
    return index.search(queries @ axes - centre @ axes, k)[1]


def faiss_bytes(train, queries, k, p=2):
    """For whole numbers from 0 to 255, which this index stores and compares as they are."""
    import faiss

    index = faiss.IndexScalarQuantizer(train.shape[1], faiss.ScalarQuantizer.QT_8bit_direct)
    index.add(train)
    return index.search(queries, k)[1]


def import_numkong():
    import numkong

    if os.environ.get("FAISS_SIMD_LEVEL") == "AVX2":  # it has no variable of its own
        for name in ("alder", "skylake", "icelake", "genoa", "turin", "sapphire", "sapphireamx"):
            numkong.disable_capability(name)
    return numkong


def numkong_bytes(train, queries, k, p=2):
    """For `uint8` rows. NumKong gives the products, and NumPy picks the nearest from them."""
    from concurrent.futures import ThreadPoolExecutor

    numkong = import_numkong()
    packed = numkong.dots_pack(train)
    squares = np.einsum("ij,ij->i", train, train, dtype=np.int32)

    def search(some):
        scores = np.asarray(numkong.dots_packed(some, packed)).view(np.int32)
        scores *= -2
        scores += squares
        best = np.argpartition(scores, k - 1, axis=1)[:, :k]
        return np.take_along_axis(best, np.take_along_axis(scores, best, 1).argsort(axis=1), 1)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return np.vstack(list(pool.map(search, np.array_split(queries, 1 + len(queries) // 64))))


def scikit_learn(train, queries, k, p=2):
    from sklearn.neighbors import NearestNeighbors

    return _brute_force(NearestNeighbors, train, queries, k, p)


def intelex(train, queries, k, p=2):
    from sklearnex.neighbors import NearestNeighbors

    return _brute_force(NearestNeighbors, train, queries, k, p)


def scipy_tree(train, queries, k, p=2):
    from scipy.spatial import KDTree

    tree = KDTree(train, balanced_tree=False, compact_nodes=False)
    return tree.query(queries, k, p=p, workers=-1 if len(queries) > 100 else 1)[1]


def pykdtree(train, queries, k, p=2):
    from pykdtree.kdtree import KDTree

    return KDTree(train).query(queries, k)[1]


def _brute_force(estimator, train, queries, k, p):
    metric = {COSINE: {"metric": "cosine"}, np.inf: {"metric": "chebyshev"}}.get(p, {"p": p})
    model = estimator(n_neighbors=k, algorithm="brute", n_jobs=-1, **metric)
    return model.fit(train).kneighbors(queries, return_distance=False)


def _unit_rows(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


FLAT = {"FAISS flat": faiss_flat, "intelex": intelex, "scikit-learn": scikit_learn}
TREES = {"pykdtree": pykdtree, "SciPy": scipy_tree}
