"""Each peer's exact search, build included, on all cores: (train, queries, k, p) -> rows.

Peers import their libraries when called, so that a script that uses one pays for that one alone.
"""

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
