"""scikit-learn estimators that tune themselves: `fit` is `knn tune`, and then `knn fit`."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    check_array,
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from knncli.commands.tune import TuneJob, TuneOptions
from knncli.console import Console
from knncli.model.predictions import Predictions
from knncli.resources import threads_of_jobs


class _Tuned(BaseEstimator):
    task: str

    def __init__(
        self, *, scoring: str | None = None, random_state: int = 0, n_jobs: int | None = None
    ) -> None:
        self.scoring = scoring
        self.random_state = random_state
        self.n_jobs = n_jobs

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _targets(self, X: Any, y: Any) -> np.ndarray:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        y = check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=None, input_name="y")
        check_consistent_length(X, y)
        return y

    def _fit(self, rows: pd.DataFrame, targets: np.ndarray) -> Self:
        options = TuneOptions(
            (rows, targets),
            task=self.task,
            features=self._features,
            exact_labels=True,
            score=self.scoring,
            seed=self.random_state,
            threads=threads_of_jobs(self.n_jobs),
            quiet=True,
        )
        self.settings_, self.model_ = TuneJob(options, Console(quiet=True)).settings_and_model()
        return self

    @property
    def _features(self) -> list[str]:
        """Named columns are judged as a file's are. Every column of a bare array is meant."""
        return (
            []
            if hasattr(self, "feature_names_in_")
            else [f"x{n}" for n in range(self.n_features_in_)]
        )

    def _rows(self, X: Any, *, reset: bool) -> pd.DataFrame:
        """Check the rows, and leave a data frame's categories as they are."""
        if isinstance(X, pd.DataFrame):
            rows = validate_data(self, X, reset=reset, skip_check_array=True)
        else:
            least = 2 if reset else 1
            checks = {"ensure_all_finite": "allow-nan", "ensure_min_samples": least}
            rows = pd.DataFrame(validate_data(self, X, reset=reset, **checks))
        return rows.set_axis(self._features or self.feature_names_in_, axis=1).reset_index(
            drop=True
        )

    def _predictions(self, X: Any, **options: Any) -> Predictions:
        check_is_fitted(self)
        rows, threads = self._rows(X, reset=False), threads_of_jobs(self.n_jobs)
        return self.model_.predict(rows, threads=threads, quiet=True, **options).predicted


class TunedKNNClassifier(ClassifierMixin, _Tuned):
    """A kNN classifier that chooses its own scale, distance, k and vote.

    It takes arrays, or data frames with categories and missing values.

    Args:
        scoring: The score to tune for, as `--score` names it. By default, accuracy.
        random_state: The seed of the folds that settings are tried on.
        n_jobs: Threads; all the usable cores by default.

    Attributes:
        settings_: What was chosen, as keywords for `knncli.predict` or any other call.
        model_: The fitted model, which has `.save(path)`.
    """

    task = "classify"

    def fit(self, X: Any, y: Any) -> Self:
        rows = self._rows(X, reset=True)
        check_classification_targets(y := self._targets(rows, y))
        self.classes_, labels = np.unique(y, return_inverse=True)
        self._fit(rows, y)
        # The model orders its classes as text. This finds each among `classes_`.
        train = self.model_.saved.data.train
        self._places = np.empty(train.targets.max() + 1, np.intp)
        self._places[train.targets] = labels[train.rows]
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Give the (queries,) labels."""
        winners = self._predictions(X).predicted
        return self.classes_[self._places[winners]]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Give the (queries, classes) probabilities, in the order of `classes_`."""
        winners, is_tied, proba = self._predictions(X, proba=True)
        assert proba is not None
        proba = proba._replace(classes=self._places[proba.classes])
        return Predictions(self._places[winners], is_tied, proba).dense(len(self.classes_))


class TunedKNNRegressor(RegressorMixin, _Tuned):
    """A kNN regressor that tunes itself, by default for the RMSE. See `TunedKNNClassifier`."""

    task = "regress"

    def fit(self, X: Any, y: Any) -> Self:
        rows = self._rows(X, reset=True)
        return self._fit(rows, self._targets(rows, y).astype(float))

    def predict(self, X: Any) -> np.ndarray:
        """Give the (queries,) predictions."""
        return self._predictions(X).predicted
