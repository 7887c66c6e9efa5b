import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from knncli import KNNClassifier, KNNRegressor
from knncli.search.methods import pruned as methods

RNG = np.random.default_rng(0)
X, QUERIES = RNG.normal(size=(6000, 8)), RNG.normal(size=(80, 8))
LABELS, TARGETS = RNG.choice(["a", "b", "c"], 6000), RNG.normal(size=6000)


@parametrize_with_checks([KNNClassifier(), KNNRegressor()])
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "settings", [{}, {"p": 1, "n_neighbors": 4}, {"metric": "cosine", "weights": "distance"}]
)
def test_equal_to_scikit_learn_where_no_distances_tie(settings):
    ours = KNNClassifier(vote_tie="lowest", **settings).fit(X, LABELS)
    theirs = KNeighborsClassifier(**settings).fit(X, LABELS)
    np.testing.assert_array_equal(ours.predict(QUERIES), theirs.predict(QUERIES))
    np.testing.assert_allclose(ours.predict_proba(QUERIES), theirs.predict_proba(QUERIES))
    np.testing.assert_allclose(ours.kneighbors(QUERIES, 3), theirs.kneighbors(QUERIES, 3))
    ours, theirs = (
        kind(**settings).fit(X[:300], TARGETS[:300]) for kind in (KNNRegressor, KNeighborsRegressor)
    )
    np.testing.assert_allclose(ours.predict(QUERIES), theirs.predict(QUERIES))
    np.testing.assert_allclose(ours.kneighbors(), theirs.kneighbors())


def test_fit_builds_once_and_a_pickle_builds_again(monkeypatch):
    builds, partition = [], methods.partition
    monkeypatch.setattr(
        methods, "partition", lambda *a, **k: builds.append(1) or partition(*a, **k)
    )
    model = KNNClassifier().fit(X, LABELS)
    assert len(builds) == 1
    singly = [model.predict(row[None])[0] for row in QUERIES]
    assert len(builds) == 1
    restored = pickle.loads(pickle.dumps(model))
    assert [restored.predict(row[None])[0] for row in QUERIES] == singly
    assert len(builds) == 2


def test_data_frames_in_a_grid_search():
    frame = pd.DataFrame(X[:200, :2] * [1, 1000], columns=["signal", "noise"])
    pipeline = make_pipeline(StandardScaler().set_output(transform="pandas"), KNNClassifier())
    search = GridSearchCV(pipeline, {"knnclassifier__n_neighbors": [3, 150]}).fit(
        frame, frame.signal > 0
    )
    assert search.best_params_ == {"knnclassifier__n_neighbors": 3}
    with pytest.raises(ValueError, match="feature names"):
        search.best_estimator_[-1].predict(frame[["noise", "signal"]])


@pytest.mark.parametrize(
    "settings",
    [{"weights": "gauss"}, {"p": 0}, {"n_neighbors": 0}, {"metric": "idm"}, {"n_jobs": 0}],
)
def test_bad_parameters(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        KNNClassifier(**settings).fit(X, LABELS)


def test_a_missing_target():
    with pytest.raises(ValueError, match=r"missing values|NaN"):
        KNNRegressor().fit(X[:9], [1.0] * 8 + [None])
