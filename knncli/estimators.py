"""scikit-learn estimators, over the search and the vote that the command uses."""

import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from knncli.errors import InputError
from knncli.model import votes
from knncli.model.neighbourhood import (
    DISTANCE_TIES,
    VOTE_TIES,
    VoteRule,
    neighbourhoods,
    without_own_rows,
)
from knncli.model.predictions import Predictions
from knncli.model.votes import WEIGHTS, Weighting
from knncli.resources import check_fits_in_memory, slices, threads_of_jobs
from knncli.search.api import checked_window, open_searcher, whole
from knncli.search.metrics import FINITE, HAVERSINE_IN_RADIANS, L2, check_method, parse_metric
from knncli.search.searcher import SearchOptions, Votes
from knncli.search.space import Space

ALGORITHMS = ("auto", "ball_tree", "kd_tree", "brute")
MINKOWSKI = ("minkowski", "p")
METRIC_PARAMS = dict.fromkeys(MINKOWSKI, ("p", "w")) | {
    "seuclidean": ("V",),
    "mahalanobis": ("V", "VI"),
    "dtw": ("window",),
}
MINKOWSKI_NAMES = {1: "manhattan", 2: "euclidean", np.inf: "chebyshev"}
BYTES_PER_NEIGHBOUR = 24


class _Neighbours(BaseEstimator):
    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: str | Callable | None = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float = 2,
        metric: str = "minkowski",
        metric_params: dict | None = None,
        n_jobs: int | None = None,
        vote_tie: str = "nearest",
        distance_tie: str = "share",
        search: str = "auto",
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.p = p
        self.metric = metric
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.vote_tie = vote_tie
        self.distance_tie = distance_tie
        self.search = search

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Give (queries, k) `distances, rows`. Without X, each training row gets its other rows."""
        queries, k, own_rows = self._queries(X, n_neighbors)
        found = self._index.nearest(queries, k + (X is None))
        found = found if own_rows is None else without_own_rows(found, own_rows, k)
        return found if return_distance else found.rows

    def kneighbors_graph(
        self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Any:
        """Give a sparse (queries, training rows) matrix with a 1, or a "distance", for each pair."""
        from scipy.sparse import csr_matrix

        _check_choice("mode", mode, ("connectivity", "distance"))
        distances, rows = self.kneighbors(X, n_neighbors)
        values = distances.ravel() if mode == "distance" else np.ones(rows.size)
        starts = np.arange(len(rows) + 1) * rows.shape[1]
        return csr_matrix((values, rows.ravel(), starts), shape=(len(rows), self.n_samples_fit_))

    def __getstate__(self) -> dict[str, Any]:
        """Keep only parameters and arrays. The index suits one processor and one release."""
        state = super().__getstate__()
        return {name: state[name] for name in state if name not in ("_index", "_votes")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(_migrated(state) if "ballots_" in state else state)
        if "_y" in vars(self):
            self._build()

    def _fit(self, rows: np.ndarray, targets: np.ndarray) -> Self:
        _check_choice("algorithm", self.algorithm, ALGORITHMS)
        whole(self.leaf_size, "leaf_size")
        self._vote_settings(needs_proba=False)
        self.effective_metric_, self.effective_metric_params_ = self._effective_metric()
        self.rows_, self._y = rows, targets
        self.n_samples_fit_, self.outputs_2d_ = len(rows), False
        self._fit_params = self.search, self.n_jobs, self.n_neighbors
        self._build()
        return self

    def _build(self) -> None:
        """Make the index and the votes from what `fit` kept, whatever `set_params` did since."""
        (search, jobs, k), count = self._fit_params, len(self.rows_)
        space = _space(self.effective_metric_, self.effective_metric_params_, self.rows_)
        check_method(search, space.metric)
        threads = whole(threads_of_jobs(jobs), "n_jobs")
        k, options = min(whole(k, "n_neighbors"), count), SearchOptions(search, threads)
        self._votes = self._training_votes()
        self._index = open_searcher(space, self.rows_, options, total_queries=None, ready_for=k)

    def _training_votes(self) -> Votes:
        raise NotImplementedError

    def _effective_metric(self) -> tuple[str, dict[str, Any]]:
        """Return the metric and its parameters, as scikit-learn reports them after `fit`."""
        params = dict(self.metric_params or {})
        if unknown := sorted(params.keys() - METRIC_PARAMS.get(self.metric, ())):
            raise InputError(f"metric_params: the metric {self.metric!r} takes no {unknown[0]!r}.")
        if self.metric not in MINKOWSKI:
            return self.metric, params
        p, column_weights = params.pop("p", self.p), params.get("w")
        if column_weights is None and p in MINKOWSKI_NAMES:
            return MINKOWSKI_NAMES[p], params
        return self.metric, {"p": p, "w": column_weights}

    def _vote_settings(self, needs_proba: bool) -> tuple[VoteRule, Weighting]:
        _check_choice("vote_tie", self.vote_tie, VOTE_TIES)
        _check_choice("distance_tie", self.distance_tie, DISTANCE_TIES)
        if callable(self.weights):
            weighting = Weighting(self._called_weights)
        else:
            _check_choice("weights", self.weights or "uniform", WEIGHTS)
            weighting = WEIGHTS[self.weights or "uniform"]
        ties = self.vote_tie, self.distance_tie
        return VoteRule(*ties, needs_proba=needs_proba, tapers=weighting.tapers), weighting

    def _called_weights(self, distances: np.ndarray, temperature: float) -> np.ndarray:
        """Show the user's function just k neighbours, as scikit-learn does."""
        assert callable(self.weights)
        nearest = distances[:, : self.n_neighbors].copy()
        weights = np.broadcast_to(np.asarray(self.weights(nearest), float), nearest.shape)
        if not (np.isfinite(weights).all() and (weights >= 0).all() and weights.any(axis=1).all()):
            raise InputError("weights must be finite, none below 0, and not all 0 for any row.")
        return np.pad(weights, [(0, 0), (0, distances.shape[1] - nearest.shape[1])], "edge")

    def _queries(self, X: Any, n_neighbors: int | None) -> tuple[np.ndarray, int, Any]:
        """Give the (queries, columns) rows, k, and the (queries, 1) own rows or None."""
        check_is_fitted(self)
        queries, own_rows = self.rows_, None
        if X is None:
            own_rows = np.arange(len(queries))[:, None]
        else:  # the search finds NaN itself, on all cores
            queries = validate_data(self, X, reset=False, ensure_all_finite=False)
        k = whole(self.n_neighbors if n_neighbors is None else n_neighbors, "n_neighbors")
        if k > (voters := self.n_samples_fit_ - (X is None)):
            raise InputError(
                f"n_neighbors = {k} is more than the training rows: n_samples = {voters}."
            )
        check_fits_in_memory(len(queries), k, BYTES_PER_NEIGHBOUR)
        return queries, k, own_rows

    def _predictions(
        self, X: Any, vote: Callable[..., Iterator[Predictions]], needs_proba: bool = False
    ) -> Predictions:
        queries, k, own_rows = self._queries(X, None)
        rule, weighting = self._vote_settings(needs_proba)
        runs = neighbourhoods(self._index, queries, k, self._votes, rule, own_rows)
        counters = (votes.VoteCounter(near, self._votes, rule) for near in runs)
        return Predictions.joined([next(vote(each, weighting, [k])) for each in counters])


class KNNClassifier(ClassifierMixin, _Neighbours):
    """Classification by exact nearest neighbours, in place of `KNeighborsClassifier`.

    Args:
        n_neighbors, weights, p, metric, metric_params: As in scikit-learn. `weights` may also be
            any name that the command takes, and so may `metric`, apart from "idm". "haversine"
            takes and gives radians, "mahalanobis" needs `V` or `VI`, and "dtw" takes a `window`.
        algorithm, leaf_size: They are checked and then ignored, since they never change a result.
        n_jobs: Threads; all the usable cores by default.
        vote_tie: "nearest", "lowest" (scikit-learn's rule) or "highest".
        distance_tie: "share" or "first", for rows at the k-th distance.
        search: "auto", "scan", "kdtree" or "pruned". It changes the time, never the result.
    """

    def fit(self, X: Any, y: Any) -> Self:
        """Keep a copy of (rows, columns) `X` and its (rows,) labels, and build the index."""
        X, y = validate_data(self, X, y, ensure_all_finite=False, copy=True)
        check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        return self._fit(X, labels)

    def _training_votes(self) -> Votes:
        return votes.class_votes(self._y, len(self.classes_))

    def predict(self, X: Any) -> np.ndarray:
        """Give the (queries,) labels."""
        winners = self._predictions(X, votes.classify).predicted
        return self.classes_[winners]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Give the (queries, classes) probabilities, in the order of `classes_`."""
        return self._predictions(X, votes.classify, needs_proba=True).dense(len(self.classes_))


class KNNRegressor(RegressorMixin, _Neighbours):
    """Regression of one target by exact nearest neighbours, with `KNNClassifier`'s parameters."""

    def fit(self, X: Any, y: Any) -> Self:
        """Keep a copy of (rows, columns) `X` and its (rows,) or (rows, 1) targets; build the index."""
        X, targets = validate_data(self, X, y, ensure_all_finite=False, y_numeric=True, copy=True)
        return self._fit(X, targets.astype(float).reshape(np.asarray(y).shape))

    def _training_votes(self) -> Votes:
        return votes.regression_votes(self._y.ravel())

    def predict(self, X: Any) -> np.ndarray:
        """Give the weighted means, as (queries,) or (queries, 1) like the targets."""
        return self._predictions(X, votes.regress).predicted.reshape(-1, *self._y.shape[1:])


def _space(name: str, params: dict[str, Any], rows: np.ndarray) -> Space:
    """Translate scikit-learn's way of naming a distance."""
    column_weights, columns = params.get("w"), rows.shape[1]
    if name == "mahalanobis":
        whiten = partial(_mapped, origin=rows[0].astype(float), matrix=_whitening(params, columns))
        return Space(replace(L2, name=name, domain=FINITE, prepare=whiten, large_integers="refuse"))
    if name == "seuclidean":
        name, column_weights = "l2", 1 / _for_each_column(params.get("V"), "V", columns)
    metric = parse_metric(f"l{params['p']}" if name in MINKOWSKI else name)
    if metric.needs_images:
        raise InputError(f"The metric {metric} needs images: use knncli.evaluate.")
    if metric.name == "haversine":
        return Space(HAVERSINE_IN_RADIANS)
    if column_weights is None:
        return Space(metric, window=checked_window(params.get("window"), metric))
    return Space(metric, _for_each_column(column_weights, "w", columns) ** (-1 / metric.p))


def _whitening(params: dict[str, Any], columns: int) -> np.ndarray:
    """Return the (columns, columns) map after which L2 is the Mahalanobis distance."""
    matrix = np.asarray(params.get("VI", params.get("V")), float)
    if len(params) == 1 and matrix.shape == (columns, columns) and np.isfinite(matrix).all():
        values, vectors = np.linalg.eigh(matrix / 2 + matrix.T / 2)
        rounding = columns * np.finfo(float).eps * values[-1]
        if "VI" in params and values[0] >= -rounding:
            return vectors * np.sqrt(values.clip(min=0))
        if values[0] > rounding:
            return vectors / np.sqrt(values)
    raise InputError(
        f"metric_params: mahalanobis needs either V, a {columns} x {columns} covariance matrix "
        "that has an inverse, or VI, that inverse."
    )


def _mapped(rows: np.ndarray, origin: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Multiply in a set order: with BLAS, a row's last bits would depend on the rows beside it."""
    result = np.zeros(rows.shape)
    for part in slices(len(rows), 2**15 // len(matrix)):
        for column, factors in zip((rows[part] - origin).T, matrix, strict=True):
            result[part] += column[:, None] * factors
    return result


def _check_choice(name: str, value: Any, allowed: Iterable[str]) -> None:
    if not isinstance(value, str) or value not in allowed:
        raise InputError(f"{name} must be one of {', '.join(allowed)}, not {value!r}.")


def _for_each_column(values: Any, name: str, columns: int) -> np.ndarray:
    array = np.asarray(values, float)
    if array.shape != (columns,) or not (np.isfinite(array) & (array > 0)).all():
        raise InputError(f"metric_params: {name} must hold a number above 0 for each column.")
    return array


# Pickles of release 48037f9 hold an index and votes, whose classes they name by module.


class _OldTuple(tuple):
    """A stand-in for a named tuple, which a pickle makes from its fields."""

    def __new__(cls, *fields: Any) -> Self:
        return super().__new__(cls, fields)


class _OldObject:
    """A stand-in for any other class."""


OLD_CLASSES = {
    "knncli.neighbours.Ballots": _OldTuple,
    "knncli.search.searcher.SearchOptions": _OldTuple,
    "knncli.search.definition.Space": _OldObject,
    "knncli.search.index.Index": _OldObject,
    "knncli.search.metrics.Metric": _OldObject,
    "knncli.search.values.TrainingRows": _OldObject,
}


def _provide_old_classes() -> None:
    """Put a stand-in wherever one of those names is gone. A pickle imports this module first."""
    for path, stand_in in OLD_CLASSES.items():
        module_name, name = path.rsplit(".", 1)
        try:
            module = import_module(module_name)
        except ModuleNotFoundError:
            module = sys.modules[module_name] = ModuleType(module_name)
        vars(module).setdefault(name, stand_in)


def _migrated(state: dict[str, Any]) -> dict[str, Any]:
    """Drop the old index unread, and recover the targets from the old votes."""
    classes, weights, _ = state.pop("ballots_")
    del state["index_"]
    # A regression vote was 1 and then the target in parts, which add up exactly from the smallest.
    parts = weights.T[:0:-1]
    targets = classes[:, 0] if "classes_" in state else sum(parts, np.zeros(len(weights)))
    fit_params = state["search"], state["n_jobs"], state["n_neighbors"]
    return state | {"_y": targets, "_fit_params": fit_params}


_provide_old_classes()
