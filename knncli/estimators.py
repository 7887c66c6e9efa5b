"""scikit-learn estimators, over the search and the vote that the command uses."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

import numpy as np

from knncli.errors import InputError, MissingExtraError
from knncli.model import votes
from knncli.model.neighbourhood import neighbourhoods, without_own_rows
from knncli.model.predictions import Predictions
from knncli.model.weights import DISTANCE_TIES, VOTE_TIES, WEIGHTS, VoteRule, Weighting
from knncli.resources import check_fits_in_memory, usable_cores
from knncli.search.api import open_searcher, whole
from knncli.search.metrics import Space, check_method, parse_metric
from knncli.search.searcher import SearchOptions, Votes

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise MissingExtraError("Using KNNClassifier or KNNRegressor", "sklearn") from error

ALGORITHMS = ("auto", "ball_tree", "kd_tree", "brute")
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
        queries, k, own_rows = self._question(X, n_neighbors)
        found = self.index_.nearest(queries, k + (X is None))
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

    def _fit(self, rows: np.ndarray, ballots: Votes) -> Self:
        _check_choice("algorithm", self.algorithm, ALGORITHMS)
        whole(self.leaf_size, "leaf_size")
        self._vote_settings(needs_proba=False)
        space, cores = self._space(rows.shape[1]), usable_cores()
        check_method(self.search, space.metric)
        jobs = cores if self.n_jobs is None else self.n_jobs
        threads = whole(max(1, cores + 1 + jobs) if jobs < 0 else jobs, "n_jobs")
        k = min(whole(self.n_neighbors, "n_neighbors"), len(rows))
        self.rows_, options = rows, SearchOptions(self.search, threads)
        self.index_ = open_searcher(space, rows, options, total_queries=None, ready_for=k)
        self.ballots_, self.n_samples_fit_, self.outputs_2d_ = ballots, len(rows), False
        return self

    def _space(self, columns: int) -> Space:
        """Read scikit-learn's way of naming a distance, and set the attributes that report it."""
        extra = dict(self.metric_params or {})
        is_minkowski = self.metric in ("minkowski", "p")
        allowed = {"p", "w"} if is_minkowski else {"V"} if self.metric == "seuclidean" else set()
        if unknown := sorted(extra.keys() - allowed):
            raise InputError(f"metric_params: the metric {self.metric!r} takes no {unknown[0]!r}.")
        p, column_weights = extra.get("p", self.p), extra.get("w")
        self.effective_metric_, self.effective_metric_params_ = self.metric, extra
        if self.metric == "seuclidean":
            p, column_weights = 2, 1 / _for_each_column(extra.get("V"), "V", columns)
        elif not is_minkowski:
            metric = parse_metric(self.metric)
            if metric.needs_images:
                raise InputError(f"The metric {metric} needs images: use knncli.evaluate.")
            return Space(metric)
        elif column_weights is None and p in MINKOWSKI_NAMES:
            self.effective_metric_ = MINKOWSKI_NAMES[p]
            extra.pop("p", None)
        else:
            extra |= {"p": p, "w": column_weights}
        metric = parse_metric(f"l{p}")
        if column_weights is None:
            return Space(metric)
        return Space(metric, _for_each_column(column_weights, "w", columns) ** (-1 / metric.p))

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

    def _question(self, X: Any, n_neighbors: int | None) -> tuple[np.ndarray, int, Any]:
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

    def _verdicts(
        self, X: Any, vote: Callable[..., Iterator[Predictions]], needs_proba: bool = False
    ) -> Predictions:
        queries, k, own_rows = self._question(X, None)
        rule, weighting = self._vote_settings(needs_proba)
        runs = neighbourhoods(self.index_, queries, k, self.ballots_, rule, own_rows)
        polls = (votes.VoteCounter(near, self.ballots_, rule) for near in runs)
        return Predictions.joined([next(vote(poll, weighting, [k])) for poll in polls])


class KNNClassifier(ClassifierMixin, _Neighbours):
    """This classifies by exact nearest neighbours, in place of `KNeighborsClassifier`.

    Args:
        n_neighbors, weights, p, metric, metric_params: As in scikit-learn. `weights` may also be
            any name that the command takes, and so may `metric`, apart from "idm".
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
        return self._fit(X, votes.class_votes(labels, len(self.classes_)))

    def predict(self, X: Any) -> np.ndarray:
        """Give the (queries,) labels."""
        winners = self._verdicts(X, votes.classify).predicted
        return self.classes_[winners]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Give the (queries, classes) shares of the vote, in the order of `classes_`.

        With over two classes, scikit-learn's checks need `argmax` to agree with `predict`, so a
        tied vote's winner that it would miss gets one bit more.
        """
        winners, _, shares = self._verdicts(X, votes.classify, needs_proba=True)
        assert shares is not None
        matrix = shares.dense(len(winners), len(self.classes_))
        missed = np.flatnonzero((matrix.argmax(axis=1) != winners) & (len(self.classes_) > 2))
        matrix[missed, winners[missed]] = np.nextafter(matrix[missed].max(axis=1), 1)
        return matrix


class KNNRegressor(RegressorMixin, _Neighbours):
    """This regresses one target by exact nearest neighbours, with `KNNClassifier`'s parameters."""

    def fit(self, X: Any, y: Any) -> Self:
        """Keep a copy of (rows, columns) `X` and its (rows,) targets, and build the index."""
        X, y = validate_data(self, X, y, ensure_all_finite=False, y_numeric=True, copy=True)
        return self._fit(X, votes.regression_votes(y.astype(float)))

    def predict(self, X: Any) -> np.ndarray:
        """Give the (queries,) weighted means."""
        return self._verdicts(X, votes.regress).predicted


def _check_choice(name: str, value: Any, allowed: Iterable[str]) -> None:
    if not isinstance(value, str) or value not in allowed:
        raise InputError(f"{name} must be one of {', '.join(allowed)}, not {value!r}.")


def _for_each_column(values: Any, name: str, columns: int) -> np.ndarray:
    array = np.asarray(values, float)
    if array.shape != (columns,) or not (np.isfinite(array) & (array > 0)).all():
        raise InputError(f"metric_params: {name} must hold a number above 0 for each column.")
    return array
