"""What `tune` tries, and how it picks the simplest that is about as good as the best.

A cheap heat drops the weak candidates, and the few that are left are tried in full.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product
from typing import NamedTuple

import numpy as np

from knncli.columns.dataset import Dataset
from knncli.errors import InputError
from knncli.evaluation.runner import Runner
from knncli.evaluation.scores import SCORES, Score, brier
from knncli.evaluation.selection import InnerFolds, with_options
from knncli.evaluation.stats import Estimate, mean_of
from knncli.model import piecewise
from knncli.model.linear import coordinate_count
from knncli.model.model import Model, Task
from knncli.model.options import ModelOptions
from knncli.model.predictions import LabelledPredictions
from knncli.model.preprocessing import FEWEST_VECTOR_VALUES
from knncli.model.votes import by_threshold

KS = (1, 2, 3, 5, 7, 10, 15, 20, 30, 45, 70)
LONG_K = 150  # for a plane among texts or patches
WEIGHTS = ("uniform", "distance", "triangular")
WIDE = 256  # from this many columns on, ranks, L1 and a map of them all are not worth their time
LARGEST_PLANE = 200  # its time grows with the cube of k
DIRECTIONS = 64  # that a map of wide rows is learned on

HEAT_KS, HEAT_WEIGHTS = (3, 10, 30), "triangular"
MOST_HEAT_ROWS = 1000
HEAT_MARGIN, FINALISTS = 2.0, 3  # a candidate so many standard errors behind the best is dropped
# From so many rows on, curves are usually the best. Their trial fits one map of the four, which
# understates them, so they may be further behind.
CURVES_FIRST, CURVES_MARGIN = 2000, 2.0
SIMPLICITY_MARGIN = 1.0  # standard errors that the best may be ahead of a simpler choice
RIVAL_MARGIN = 3.0  # the best of hundreds of thresholds must be this far ahead, to rule out luck
_PERCENTS = (1, 2, 3, *range(5, 100, 5), 97, 98, 99)
THRESHOLDS = tuple(n / 100 for n in sorted(_PERCENTS, key=lambda n: abs(n - 50)))


class Candidate(NamedTuple):
    """A way to preprocess and compare rows. The plane rule is slow, so only some try it."""

    scale: str
    metric: str = "l2"
    learn: str = "none"
    pca: int = 0
    deskew: bool = False
    edges: bool = False
    patches: int = 0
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
    Candidate("none", learn="curves"),
)
FOR_WIDE_TABLES = (
    Candidate("none", tries_plane=True),
    Candidate("standard"),
    Candidate("standard", learn="weights"),
    Candidate("standard", learn="full", pca=DIRECTIONS, tries_plane=True),
)
FOR_EMBEDDINGS = (Candidate("none", "cosine", tries_plane=True),)
FOR_TEXT = (
    Candidate("standard", tries_plane=True),
    Candidate("standard", learn="ridge", tries_plane=True),
)
FOR_TEXT_IN_TABLES = (*FOR_TEXT, Candidate("standard", learn="weights"))
FOR_IMAGES = (
    *(
        Candidate("none", deskew=deskew, edges=edges, tries_plane=True)
        for edges, deskew in product((False, True), repeat=2)
    ),
    Candidate("none", patches=128, tries_plane=True),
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
        votes: list[dict] = [{"weights": name} for name in narrowed["weights"] or WEIGHTS]
        if candidate.learn == "curves" and not narrowed["weights"]:  # the vote that they learn for
            votes = [{"weights": "softmax", "temperature": piecewise.TEMPERATURE}]
        models = [with_options(model, **vote) for vote in votes]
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
    elif data.texts:
        usual = list(FOR_TEXT_IN_TABLES if len(data.feature_names) > len(data.texts) else FOR_TEXT)
    else:
        usual = list(FOR_WIDE_TABLES if coordinate_count(data) >= WIDE else FOR_TABLES)
        usual += FOR_EMBEDDINGS if data.vector_width >= FEWEST_VECTOR_VALUES else ()
    for name in ("scale", "metric", "learn", "window"):  # a listed value takes the usual's place
        changes: list[dict] = [{name: str(value)} for value in narrowed[name]] or [{}]
        usual = [each._replace(**change) for change in changes for each in usual]
    if len(data.feature_names) == data.categories:  # there is nothing to scale
        usual = [each._replace(scale="none") for each in usual]
    if not narrowed["scale"]:  # curves have no use for one
        usual = [
            each._replace(scale="none") if each.learn == "curves" and not each.pca else each
            for each in usual
        ]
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
    """One setting, with a single k, and how it did by the selection score and the user's.

    Args:
        moved: The same setting with its best threshold, if the score has a use for one.
        is_dropped: It went no further than the heat, whose scores it has.
    """

    model: Model
    selection: Estimate
    score: Estimate
    moved: "Trial | None" = None
    is_dropped: bool = False


Entry = Sequence[Model]
"""A candidate's models, one for each vote. They share a search."""


@dataclass(frozen=True)
class Tuner:
    """Makes one choice, on one set of inner folds, for the user's `score`.

    Args:
        ks: Those to try. `are_ks_given` says that the user listed them.
    """

    score: Score
    inner: InnerFolds
    ks: Sequence[int]
    are_ks_given: bool
    seed: int

    @property
    def objective(self) -> Objective:
        return objective_of(self.score)

    @cached_property
    def heat_folds(self) -> InnerFolds:
        return self.inner.first(MOST_HEAT_ROWS, self.seed)

    def queries(self, candidates: int) -> int:
        """Count the most queries that the choice among so many candidates takes."""
        heat = len(self.heat_folds.positions) * candidates if candidates > FINALISTS else 0
        return heat + len(self.inner.positions) * min(candidates, FINALISTS)

    def heat(self, runner: Runner, entry: Entry) -> Trial:
        """Try a candidate cheaply: on a few rows, with one vote and a few values of k."""
        wanted = [m for m in entry if m.options.weights == HEAT_WEIGHTS or m.options.rule != "vote"]
        ks = [k for k in HEAT_KS if k in self.ks and not self.are_ks_given] or self.ks
        tried = self._best_ks(runner, self.heat_folds, wanted or entry, ks)
        return self.ranked([self._trial(*each) for each in tried])[0]

    def finalists(self, heats: Sequence[Trial]) -> list[int]:
        """Give the places of the few candidates that the heat does not rule out."""
        selection = self.objective.selection_score
        order = sorted(range(len(heats)), key=lambda at: selection.loss(heats[at].selection.value))
        best = heats[order[0]].selection
        leads = {at: self.heat_folds.lead(selection, best, heats[at].selection) for at in order}
        kept = [at for at in order if not leads[at] > HEAT_MARGIN]
        close = [at for at in order if not leads[at] > self._margin(heats[at].model)]
        # The choice favours the simplest of those that are about as good, so that one stays too.
        simplest = min(close, key=lambda at: self._complexity(heats[at].model))
        return sorted(list(dict.fromkeys([order[0], simplest, *kept]))[:FINALISTS])

    def final(self, runner: Runner, entry: Entry) -> list[Trial]:
        """Try each of a candidate's votes at every k, on all the rows."""
        return [
            self._trial(model, found)._replace(moved=self._at_best_threshold(model, found))
            for model, found in self._best_ks(runner, self.inner, entry, self.ks)
        ]

    def choice(self, runner: Runner, trials: list[Trial]) -> list[Trial]:
        """Give the chosen one of the final trials, and then the others, best first."""
        inner, score, objective = self.inner, self.score, self.objective
        selection, trials = objective.selection_score, self.ranked(trials)
        lead = partial(inner.lead, selection, trials[0].selection)
        as_good = (t for t in trials if not lead(t.selection) > self._margin(t.model))
        chosen = min(as_good, key=lambda trial: self._complexity(trial.model))
        chosen = self._with_longer_plane(runner, chosen)
        moved = chosen.moved
        if objective.balances and not moved:
            balanced = with_options(chosen.model, class_weights="balanced")
            (tried,) = inner.best_ks(runner, [balanced], balanced.options.k, score, True)
            moved = self._trial(*tried)
        # Probabilities that rank the rows well may all lean one way, which only a threshold reveals.
        rivals = (trial.moved for trial in trials if trial.moved)
        rival = min(rivals, key=lambda trial: score.loss(trial.score.value), default=None)
        for other, margin in ((moved, objective.margin), (rival, RIVAL_MARGIN)):
            if other and inner.lead(score, other.score, chosen.score) > (margin or 0):
                chosen = other
        return [chosen, *(trial for trial in trials if trial is not chosen)]

    def _with_longer_plane(self, runner: Runner, trial: Trial) -> Trial:
        """Let the user's score raise the k of a plane among texts or patches.

        In so many dimensions, more neighbours blur its probabilities while its answers still improve.
        """
        model, options = trial.model, trial.model.options
        if options.rule != "plane" or not (options.patches or model.data.texts):
            return trial
        fits = not self.are_ks_given and self.inner.fewest_voters() / 2 >= LONG_K
        ks = [k for k in [*self.ks, *[LONG_K] * fits] if k >= options.k[0]]
        ((longer, found),) = self.inner.best_ks(
            runner, [model], ks, self.score, bool(model.task.classes)
        )
        if longer.options.k == options.k:
            return trial
        return self._trial(longer, found)._replace(moved=self._at_best_threshold(longer, found))

    def _best_ks(
        self, runner: Runner, folds: InnerFolds, models: Entry, ks: Sequence[int]
    ) -> Iterator[tuple[Model, LabelledPredictions]]:
        if models[0].options.weights == "softmax" and not self.are_ks_given:
            ks = [min(piecewise.VOTERS, folds.fewest_voters())]  # the far ones count for little
        selection, has_classes = self.objective.selection_score, bool(folds.data.classes)
        return folds.best_ks(runner, models, ks, selection, has_classes)

    def ranked(self, trials: list[Trial]) -> list[Trial]:
        return sorted(trials, key=lambda t: self.objective.selection_score.loss(t.selection.value))

    def _comes_first(self, model: Model) -> bool:
        return model.options.learn == "curves" and self.inner.fewest_voters() >= CURVES_FIRST

    def _margin(self, model: Model) -> float:
        """Give the standard errors by which a setting may trail the best, and still be chosen."""
        return CURVES_MARGIN if self._comes_first(model) else SIMPLICITY_MARGIN

    def _complexity(self, model: Model) -> tuple[int, ...]:
        """Rank a setting by how much there is to understand in it. Lower is simpler."""
        options = model.options
        steps = (
            options.deskew + options.edges + 3 * bool(options.patches) + len(model.data.requested)
        )
        learning = ("none", "weights", "ridge", "full", "curves").index(options.learn)
        if self._comes_first(model):
            learning = -1
        # The folds hide copies, but new rows may be copies too. These let an exact match decide.
        heeds_matches = options.weights == "distance" or options.rule == "plane"
        misses_copies = self.inner.constraints.has_copies and not heeds_matches
        return learning + steps, misses_copies, options.rule != "vote"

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


def race(runner: Runner, tuners: Sequence[Tuner], entries: Sequence[Entry]) -> list[list[Trial]]:
    """Make each tuner's choice. Give its trials: the chosen one, the finalists, and the dropped."""
    data, everyone = tuners[0].inner.data, list(range(len(entries)))
    heats, finalists = [list[Trial]() for _ in tuners], [everyone] * len(tuners)
    if len(entries) > FINALISTS:
        # The last candidates take the longest, so they start first.
        pairs = list(product(tuners, reversed(entries)))
        done = iter(runner.in_parallel(lambda pair: pair[0].heat(runner, pair[1]), pairs, data))
        heats = [[next(done) for _ in entries][::-1] for _ in tuners]
        finalists = [tuner.finalists(each) for tuner, each in zip(tuners, heats, strict=True)]
    for tuner, places in zip(tuners, finalists, strict=True):
        if runner.progress:
            runner.progress(
                len(tuner.inner.positions) * (min(len(entries), FINALISTS) - len(places))
            )
    pairs = [(t, entries[at]) for t, places in zip(tuners, finalists, strict=True) for at in places]
    finals = iter(runner.in_parallel(lambda pair: pair[0].final(runner, pair[1]), pairs, data))
    results = []
    for tuner, tried, places in zip(tuners, heats, finalists, strict=True):
        trials = tuner.choice(runner, [trial for _ in places for trial in next(finals)])
        dropped = [t._replace(is_dropped=True) for at, t in enumerate(tried) if at not in places]
        results.append(trials + tuner.ranked(dropped))
    return results
