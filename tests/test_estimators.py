import io
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from knncli import KNNClassifier, KNNRegressor
from knncli.search import pruned

RNG = np.random.default_rng(0)
X, QUERIES = RNG.normal(size=(6000, 8)), RNG.normal(size=(80, 8))
LABELS, TARGETS = RNG.choice(["a", "b", "c"], 6000), RNG.normal(size=6000)


@parametrize_with_checks([KNNClassifier(), KNNRegressor()])
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"p": 1, "n_neighbors": 4},
        {"metric": "cosine", "weights": "distance"},
        {"metric": "canberra"},
    ],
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


@pytest.mark.filterwarnings("ignore:A column-vector y")
def test_a_column_of_targets_gives_a_column_of_predictions():
    for column in (TARGETS[:, None], pd.DataFrame({"price": TARGETS})):
        ours = pickle.loads(pickle.dumps(KNNRegressor().fit(X, column))).predict(QUERIES)
        assert ours.shape == (80, 1)
        np.testing.assert_allclose(ours, KNeighborsRegressor().fit(X, column).predict(QUERIES))


def test_fit_builds_once_and_a_pickle_builds_again(monkeypatch):
    builds, partition = [], pruned.partition
    monkeypatch.setattr(pruned, "partition", lambda *a, **k: builds.append(1) or partition(*a, **k))
    model = KNNClassifier().fit(X, LABELS)
    assert len(builds) == 1
    singly = [model.predict(row[None])[0] for row in QUERIES]
    assert len(builds) == 1
    restored = pickle.loads(pickle.dumps(model))
    assert [restored.predict(row[None])[0] for row in QUERIES] == singly
    assert len(builds) == 2


@pytest.mark.parametrize("kind", [KNNClassifier, KNNRegressor])
@pytest.mark.parametrize(
    "settings", [{}, {"metric": "cosine"}, {"metric_params": {"w": X[0] ** 2}}]
)
def test_a_pickle_names_no_class_of_ours_but_the_estimator(kind, settings):
    named = set()

    class Listing(pickle.Unpickler):
        def find_class(self, module, name):
            named.add(f"{module}.{name}")
            return super().find_class(module, name)

    model = kind(**settings).fit(X, TARGETS.round())
    restored = Listing(io.BytesIO(pickle.dumps(model))).load()
    ours = {name for name in named if not name.startswith("numpy")}
    assert ours == {f"knncli.estimators.{kind.__name__}"}
    np.testing.assert_array_equal(restored.predict(QUERIES), model.predict(QUERIES))


def test_a_pickle_keeps_the_fit_and_not_the_parameters_set_since():
    model = KNNRegressor(metric="cosine").fit(X, TARGETS)
    expected = model.predict(QUERIES)
    restored = pickle.loads(pickle.dumps(model.set_params(metric="l1", search="kdtree")))
    np.testing.assert_array_equal(restored.predict(QUERIES), expected)


@pytest.mark.parametrize("has_moved", [False, True])
def test_an_old_pickle_loads_in_a_new_process_wherever_its_classes_now_live(has_moved):
    script = f"""
import pickle, sys, numpy as np
if {has_moved}:
    from knncli import estimators
    for module, name in (path.rsplit(".", 1) for path in estimators.OLD_CLASSES):
        delattr(sys.modules[module], name)
    estimators._provide_old_classes()
model, answers = pickle.load(open("weighted.pickle", "rb")), np.load("answers.npz")
print((model.predict(answers["queries"]) == answers["weighted"]).all())
"""
    folder = Path(__file__).parent / "released" / "48037f9"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=folder).split() == [b"True"]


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
    ("settings", "message"),
    [
        ({"weights": "gauss"}, "weights must be one of uniform"),
        ({"p": 0}, "p must be above 0"),
        ({"n_neighbors": 0}, "n_neighbors must be a whole number"),
        ({"metric": "idm"}, "idm needs images"),
        ({"n_jobs": 0}, "n_jobs must be a whole number"),
        ({"algorithm": "tree"}, "algorithm must be one of auto"),
        ({"metric_params": {"VI": 1}}, "takes no 'VI'"),
        ({"metric_params": {"w": [1, 2]}}, "w must hold a number above 0 for each column"),
    ],
)
def test_bad_parameters(settings, message):
    with pytest.raises(ValueError, match=message):
        KNNClassifier(**settings).fit(X, LABELS)


@pytest.mark.parametrize(
    "settings",
    [
        {"algorithm": "ball_tree", "leaf_size": 5},
        {"algorithm": "kd_tree", "metric": "cityblock"},
        {"p": 3, "weights": lambda distances: np.exp(-distances / distances.max(axis=1)[:, None])},
        {"p": 1, "metric_params": {"w": np.arange(1.0, 9)}},
        {"metric": "seuclidean", "metric_params": {"V": np.arange(1.0, 9)}},
    ],
)
def test_changing_the_import_is_enough(settings):
    ours, theirs = (
        kind(4, **settings).fit(X[:300], TARGETS[:300])
        for kind in (KNNRegressor, KNeighborsRegressor)
    )
    np.testing.assert_allclose(ours.predict(QUERIES), theirs.predict(QUERIES))
    assert ours.effective_metric_ == theirs.effective_metric_
    np.testing.assert_equal(ours.effective_metric_params_, theirs.effective_metric_params_)
    assert theirs.get_params().keys() <= ours.get_params().keys()
    for arguments in ((), (QUERIES, 2, "distance")):
        graphs = (model.kneighbors_graph(*arguments).toarray() for model in (ours, theirs))
        np.testing.assert_allclose(*graphs)


def test_tied_votes_of_two_classes_rank_as_scikit_learns_do():
    ours, theirs = (
        kind(4).fit(X[:500], LABELS[:500] == "a") for kind in (KNNClassifier, KNeighborsClassifier)
    )
    assert (theirs.predict_proba(QUERIES) == 0.5).any()
    np.testing.assert_array_equal(ours.predict_proba(QUERIES), theirs.predict_proba(QUERIES))


@pytest.mark.parametrize("kind", [KNNClassifier, KNNRegressor])
def test_editing_the_training_array_after_fit_changes_nothing(method, kind):
    rows, targets = X[:900].copy(), np.arange(900) % 3.0
    model = kind(search=method).fit(rows, targets)
    before = model.predict(QUERIES)
    rows[:], targets[:] = rows[::-1] * 3, 0
    np.testing.assert_array_equal(model.predict(QUERIES), before)


def test_a_missing_target():
    with pytest.raises(ValueError, match=r"missing values|NaN"):
        KNNRegressor().fit(X[:9], [1.0] * 8 + [None])
