"""What `tune` tries, how it picks the simplest that is about as good as the best, and why."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np

from knncli.columns.dataset import Dataset, Queries
from knncli.errors import InputError
from knncli.evaluation.runner import Runner
from knncli.evaluation.scores import SCORES, Score, brier
from knncli.evaluation.selection import InnerFolds, with_options
from knncli.evaluation.splits import Fold, strata, stratified_sample
from knncli.evaluation.stats import Estimate, mean_of
from knncli.model.linear import LearnWeights, coordinate_count
from knncli.model.model import Model, Task, with_truth
from knncli.model.options import ModelOptions
from knncli.model.predictions import LabelledPredictions
from knncli.model.preprocessing import FEWEST_VECTOR_VALUES
from knncli.model.votes import by_threshold

KS = (1, 2, 3, 5, 7, 10, 15, 20, 30, 45, 70)
WEIGHTS = ("uniform", "distance", "triangular")
WIDE = 256  # from this many columns on, ranks, L1 and a map of them all are not worth their time
LARGEST_PLANE = 200  # its time grows with the cube of k
DIRECTIONS = 64  # that a map of wide rows is learned on

SIMPLICITY_MARGIN = 1.0  # standard errors that the best may be ahead of a simpler choice
RIVAL_MARGIN = 3.0  # the best of hundreds of thresholds must be this far ahead, to rule out luck
_PERCENTS = (1, 2, 3, *range(5, 100, 5), 97, 98, 99)
THRESHOLDS = tuple(n / 100 for n in sorted(_PERCENTS, key=lambda n: abs(n - 50)))

MOST_PERMUTED = 20  # columns
FEWEST_PERMUTED_ROWS = 200  # for each column; fewer rows than this are permuted several times
PERMUTED_FRACTION = (
    0.15  # of the rows, so that all the columns cost about as much as three candidates
)


class Candidate(NamedTuple):
    """A way to preprocess and compare rows. The plane rule is slow, so only some try it."""

    scale: str
    metric: str = "l2"
    learn: str = "none"
    pca: int = 0
    deskew: bool = False
    edges: bool = False
    window: float | None = None
    tries_plane: bool = False


# Every further candidate is a further chance to win by luck. With over twice as many of these
# combinations, the choice is no better.
FOR_TABLES = (
    Candidate("none"),
    Candidate("standard", tries_plane=True),
    Candidate("standard", "l1"),
    Candidate("quantile", "l1"),
    Candidate("standard", learn="weights"),
    Candidate("quantile", "l1", learn="weights"),
    Candidate("standard", learn="full", tries_plane=True),
    Candidate("quantile", learn="full"),
)
FOR_WIDE_TABLES = (
    Candidate("none", tries_plane=True),
    Candidate("standard"),
    Candidate("standard", learn="weights"),
    Candidate("standard", learn="full", pca=DIRECTIONS, tries_plane=True),
)
FOR_EMBEDDINGS = (Candidate("none", "cosine", tries_plane=True),)
FOR_IMAGES = tuple(
    Candidate("none", deskew=deskew, edges=edges, tries_plane=True)
    for edges, deskew in product((False, True), repeat=2)
)


def candidate_models(
    data: Dataset, task: Task, base: ModelOptions, narrowed: Mapping[str, tuple]
) -> list[list[Model]]:
    """List, for each candidate that suits the data, a model for each vote. They share a search.

    Args:
        narrowed: For k, metric, weights, scale, learn and window, the only values to try, if any.
    """
    found: dict[Candidate, list[Model]] = {}
    refusals = []
    may_try_plane = not narrowed["weights"] and max(narrowed["k"], default=0) <= LARGEST_PLANE
    for candidate in _candidates(data, narrowed):
        settings = {
            name: value for name, value in candidate._asdict().items() if name in vars(base)
        }
        try:
            model = Model.of(replace(base, **settings), data, task, None)
        except InputError as refusal:  # as cosine does where there are categories
            refusals.append(refusal)
            continue
        models = [with_options(model, weights=name) for name in narrowed["weights"] or WEIGHTS]
        if candidate.tries_plane and may_try_plane and not model.options.metric.is_for_series:
            models.append(with_options(model, rule="plane"))
        alike = found.setdefault(
            candidate._replace(tries_plane=False, window=model.options.window), []
        )
        alike += models[len(alike) :]
    if not found:
        raise refusals[0]
    return list(found.values())


def _candidates(data: Dataset, narrowed: Mapping[str, tuple]) -> list[Candidate]:
    if data.image_shape:
        usual = list(FOR_IMAGES)
    else:
        usual = list(FOR_WIDE_TABLES if coordinate_count(data) >= WIDE else FOR_TABLES)
        usual += FOR_EMBEDDINGS if data.vector_width >= FEWEST_VECTOR_VALUES else ()
    for name in ("scale", "metric", "learn", "window"):  # a listed value takes the usual's place
        changes: list[dict] = [{name: str(value)} for value in narrowed[name]] or [{}]
        usual = [each._replace(**change) for change in changes for each in usual]
    if len(data.feature_names) == data.categories:  # there is nothing to scale
        usual = [each._replace(scale="none") for each in usual]
    return [each._replace(pca=min(each.pca, len(data.train.rows) // 4)) for each in usual]


def _balanced_brier(found: LabelledPredictions) -> Estimate:
    """Average the Brier scores of the classes that have rows."""
    supports = found.class_counts[0]
    row_weights = len(found) / np.count_nonzero(supports) / supports[found.truths]
    return mean_of(brier(found).terms * row_weights)


class Objective(NamedTuple):
    """How to tune for one score. A score that counts rows moves in jumps, so another selects.

    Args:
        selection_score: The smooth score that picks the distance, k and the vote.
        margin: The standard errors that a threshold or class weights must then gain; None means
            that the score has no use for them.
        class_weights: Those of every candidate.
        balances: Among over two classes, balanced weights are tried on the choice.
    """

    selection_score: Score
    margin: float | None = None
    class_weights: str = "none"
    balances: bool = False


_BRIER = SCORES["brier"]
_BALANCED_BRIER = replace(
    _BRIER, name="balanced-brier", label="balanced Brier score", measure=_balanced_brier
)
OBJECTIVES = {
    "accuracy": Objective(_BRIER, margin=2.0),
    "balanced-accuracy": Objective(_BALANCED_BRIER, margin=2.0, class_weights="balanced"),
    "f1": Objective(_BRIER, margin=0.5, balances=True),
    "top5": Objective(_BRIER),
}


def objective_of(score: Score) -> Objective:
    return OBJECTIVES.get(score.name, Objective(score))


class Trial(NamedTuple):
    """One setting, with a single k, and how it did by the selection score and the user's."""

    model: Model
    selection: Estimate
    score: Estimate


@dataclass(frozen=True)
class Tuner:
    """Tries the candidates at each of the `ks` on one set of inner folds, for the user's `score`."""

    candidates: Sequence[Sequence[Model]]
    score: Score
    inner: InnerFolds
    ks: Sequence[int]

    @property
    def queries(self) -> int:
        return len(self.inner.positions) * len(self.candidates)

    @property
    def objective(self) -> Objective:
        return objective_of(self.score)

    def trials(self, runner: Runner) -> list[Trial]:
        """Give the chosen trial, and then the others, best first."""
        inner, score, objective = self.inner, self.score, self.objective
        selection, has_classes = objective.selection_score, bool(inner.data.classes)
        pairs = [
            (self._trial(model, found), self._at_best_threshold(model, found))
            for models in self.candidates
            for model, found in inner.best_ks(runner, models, self.ks, selection, has_classes)
        ]
        pairs.sort(key=lambda pair: selection.loss(pair[0].selection.value))
        best = pairs[0][0].selection
        as_good = (
            pair
            for pair in pairs
            if not inner.lead(selection, best, pair[0].selection) > SIMPLICITY_MARGIN
        )
        chosen, moved = min(as_good, key=lambda pair: _complexity(pair[0].model.options))
        if objective.balances and not moved:
            balanced = with_options(chosen.model, class_weights="balanced")
            (tried,) = inner.best_ks(runner, [balanced], balanced.options.k, score, has_classes)
            moved = self._trial(*tried)
        # Probabilities that rank the rows well may all lean one way, which only a threshold reveals.
        rivals = (trial for _, trial in pairs if trial)
        rival = min(rivals, key=lambda trial: score.loss(trial.score.value), default=None)
        for other, margin in ((moved, objective.margin), (rival, RIVAL_MARGIN)):
            if other and inner.lead(score, other.score, chosen.score) > (margin or 0):
                chosen = other
        return [chosen, *(trial for trial, _ in pairs if trial is not chosen)]

    def _trial(self, model: Model, found: LabelledPredictions) -> Trial:
        return Trial(
            model, self.objective.selection_score.measure(found), self.score.measure(found)
        )

    def _at_best_threshold(self, model: Model, found: LabelledPredictions) -> Trial | None:
        """Move the threshold of the positive class, if there is one and the score cares."""
        score, positive = self.score, model.task.positive
        if positive is None or self.objective.margin is None:
            return None
        assert found.probabilities is not None
        probabilities = found.probabilities.of_class(positive, len(found))

        def at(threshold: float) -> LabelledPredictions:
            return replace(found, predicted=by_threshold(probabilities, threshold, positive))

        best = min(THRESHOLDS, key=lambda tried: score.loss(score.measure(at(tried)).value))
        moved = with_options(model, positive=model.task.classes[positive], threshold=best)
        return self._trial(moved, at(best))


def _complexity(options: ModelOptions) -> tuple[int, ...]:
    """Rank a setting by how much there is to understand in it. Lower is simpler."""
    learning = ("none", "weights", "full").index(options.learn)
    return learning + options.deskew + options.edges, options.rule != "vote"


def importance_queries(inner: InnerFolds) -> int:
    """Count the queries that `permutation_importance` makes."""
    columns = min(len(inner.data.feature_names), MOST_PERMUTED)
    return (
        0
        if inner.data.image_shape or inner.data.is_series
        else _permuted_rows(inner) * (columns + 1)
    )


def permutation_importance(
    runner: Runner, inner: InnerFolds, model: Model, score: Score
) -> dict[str, float]:
    """Give how much worse the score gets when a column is shuffled, by name, largest first.

    The rows are some that the inner folds test. They are taken out of the training rows.
    """
    data, fold, count = inner.data, inner.folds[0], _permuted_rows(inner)
    if data.image_shape or data.is_series:
        return {}
    tested = fold.tested_positions(data)
    tested = tested[stratified_sample(strata(data)[tested], count, [0])]
    train = np.setdiff1d(fold.training_positions(data), tested)
    tested, columns = np.resize(tested, count), _worth_permuting(runner, data, model.task, train)
    donors = np.random.RandomState(0).choice(train, count)
    copies = np.tile(data.train.features[tested], (len(columns) + 1, 1, 1))
    for copy, column in zip(copies[1:], columns, strict=True):
        copy[:, column] = data.train.features[donors, column]
    permuted = replace(data, queries=Queries(np.concatenate(copies)))
    k = min(model.options.k[0], len(train))
    predictions = runner.predict_once(permuted, Fold(train, part="queries"), model, k)
    values = []
    for rows in np.arange(len(copies) * count).reshape(-1, count):
        found = with_truth(model.task, predictions.take(rows), data.train.targets[tested])
        values.append(score.measure(found).value)
    harms = np.nan_to_num(np.subtract(values[1:], values[0]) * (1 if score.is_loss else -1)) + 0
    order = np.argsort(-harms, kind="stable")
    return {data.feature_names[columns[at]]: float(harms[at]) for at in order}


def _permuted_rows(inner: InnerFolds) -> int:
    return max(FEWEST_PERMUTED_ROWS, int(PERMUTED_FRACTION * len(inner.positions)))


def _worth_permuting(runner: Runner, data: Dataset, task: Task, train: np.ndarray) -> np.ndarray:
    """List all the columns or, of many, those that get the most weight from `--learn weights`."""
    if len(data.feature_names) <= MOST_PERMUTED:
        return np.arange(len(data.feature_names))
    model = Model.of(ModelOptions(scale="standard", learn="weights"), data, task, train)
    rows, _ = runner.prepare(data, Fold(train, train[:1]), model)
    (learned,) = (step for step in rows.pipeline.steps if isinstance(step, LearnWeights))
    return np.argsort(-learned.importances, kind="stable")[:MOST_PERMUTED]
