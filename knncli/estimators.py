"""scikit-learn estimators, over the search and the vote that the command uses."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from knncli.errors import InputError, MissingExtraError
from knncli.model import votes
from knncli.model.rules import CHOICES, Rule
from knncli.neighbours import Ballots, Neighbourhood
from knncli.search.api import whole
from knncli.search.definition import Space
from knncli.search.memory import check_fits_in_memory
from knncli.search.metrics import check_method, parse_metric
from knncli.search.neighbourhood import neighbourhoods, without_own_rows
from knncli.search.open import open_searcher
from knncli.search.searcher import SearchOptions
from knncli.search.threads import usable_cores

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise MissingExtraError("KNNClassifier and KNNRegressor each", "sklearn") from error


class _Neighbours(BaseEstimator):
    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: str = "uniform",
        metric: str = "minkowski",
        p: float = 2,
        vote_tie: str = "nearest",
        distance_tie: str = "share",
        search: str = "auto",
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.metric = metric
        self.p = p
        self.vote_tie = vote_tie
        self.distance_tie = distance_tie
        self.search = search
        self.n_jobs = n_jobs

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """`(distances, rows)`, nearest first. Without X, each training row's other rows."""
        queries, k = self._question(X, n_neighbors)
        found = self.index_.nearest(queries, k + (X is None))
        if X is None:
            found = without_own_rows(found, np.arange(len(queries))[:, None], k)
        return found if return_distance else found.rows

    def _fit(self, rows: np.ndarray, ballots: Ballots) -> Self:
        self._rule()
        metric = parse_metric(f"l{self.p}" if self.metric == "minkowski" else self.metric)
        if metric.name == "idm":
            raise InputError("The metric idm needs images: use knncli.nearest, or the knn command.")
        check_method(self.search, metric)
        cores = usable_cores()
        jobs = cores if self.n_jobs is None else self.n_jobs
        threads = whole(max(1, cores + 1 + jobs) if jobs < 0 else jobs, "n_jobs")
        k = min(whole(self.n_neighbors, "n_neighbors"), len(rows))
        self.rows_, options = rows, SearchOptions(self.search, threads)
        self.index_ = open_searcher(Space(metric), rows, options, total_queries=None, ready_for=k)
        self.ballots_, self.n_samples_fit_ = ballots, len(rows)
        return self

    def _rule(self) -> Rule:
        rule = Rule(self.weights or "uniform", self.vote_tie, self.distance_tie)
        for name, allowed in CHOICES.items():
            if (value := getattr(rule, name)) not in allowed:
                raise InputError(f"{name} must be one of {', '.join(allowed)}, not {value!r}.")
        return rule

    def _question(self, X: Any, n_neighbors: int | None) -> tuple[np.ndarray, int]:
        check_is_fitted(self)
        if X is None:
            queries = self.rows_
        else:  # the search finds NaN itself, on all cores
            queries = validate_data(self, X, reset=False, ensure_all_finite=False)
        k = whole(self.n_neighbors if n_neighbors is None else n_neighbors, "n_neighbors")
        if k > (voters := self.n_samples_fit_ - (X is None)):
            raise InputError(
                f"n_neighbors = {k} is more than the training rows: n_samples = {voters}."
            )
        check_fits_in_memory(len(queries), k, bytes_each=24)
        return queries, k

    def _neighbourhoods(self, X: Any) -> Iterator[Neighbourhood]:
        queries, k = self._question(X, None)
        own_rows = np.arange(len(queries))[:, None] if X is None else None
        share = self.distance_tie == "share"
        return neighbourhoods(
            self.index_, queries, k, self.ballots_, share=share, own_rows=own_rows
        )


class KNNClassifier(ClassifierMixin, _Neighbours):
    """Exact k-nearest-neighbours classification.

    Args:
        n_neighbors, weights, metric, p: as in scikit-learn. `weights` is "uniform" or "distance",
            and `metric` is "minkowski" or any of the command's names but "idm".
        vote_tie: "nearest", "lowest" (scikit-learn's rule) or "highest".
        distance_tie: "share" or "first", for rows at the k-th distance.
        search: "auto", "scan", "kdtree" or "pruned". Changes the time, never the result.
        n_jobs: threads; all the usable cores by default.
    """

    def fit(self, X: Any, y: Any) -> Self:
        X, y = validate_data(self, X, y, ensure_all_finite=False)
        check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        return self._fit(X, votes.ballots_for(labels, len(self.classes_)))

    def predict(self, X: Any) -> np.ndarray:
        hoods, ks, rule = self._neighbourhoods(X), [self.n_neighbors], self._rule()
        winners = [votes.classify(hood, self.ballots_, ks, rule)[0][0] for hood in hoods]
        return self.classes_[np.concatenate(winners)]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each class's share of the vote, in the order of `classes_`.

        The winner of a tied vote gets the last bit more, so that `argmax` agrees with `predict`.
        """
        hoods, k, rule, parts = self._neighbourhoods(X), self.n_neighbors, self._rule(), []
        for hood in hoods:
            parts.append(shares := votes.vote_shares(hood, self.ballots_, k, rule))
            (winners,), (tied,) = votes.classify(hood, self.ballots_, [k], rule)
            shares[tied, winners[tied]] = np.nextafter(shares[tied].max(axis=1), 1)
        return np.concatenate(parts)


class KNNRegressor(RegressorMixin, _Neighbours):
    """Exact k-nearest-neighbours regression of one target, with `KNNClassifier`'s parameters."""

    def fit(self, X: Any, y: Any) -> Self:
        X, y = validate_data(self, X, y, ensure_all_finite=False, y_numeric=True)
        return self._fit(X, votes.ballots_for(y.astype(float), None))

    def predict(self, X: Any) -> np.ndarray:
        hoods, ks, rule = self._neighbourhoods(X), [self.n_neighbors], self._rule()
        return np.concatenate([votes.regress(hood, self.ballots_, ks, rule)[0] for hood in hoods])
