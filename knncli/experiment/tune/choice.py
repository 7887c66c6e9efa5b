"""Choose one setting from a part's training rows: the simplest that is about as good as the best."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from knncli.evaluation.scores import SCORES, Score, brier
from knncli.evaluation.stats import Estimate, mean_of
from knncli.experiment.runner import Runner
from knncli.experiment.tune.candidates import KS, Candidate, complexity
from knncli.experiment.tune.trials import Bench, Trial
from knncli.model.model import Model
from knncli.model.predictions import LabelledPredictions
from knncli.model.votes import by_threshold

SIMPLICITY_MARGIN = 1.0  # standard errors that the best may be ahead of a simpler choice
RIVAL_MARGIN = 3.0  # the best of hundreds of thresholds must be this far ahead, to rule out luck
_PERCENTS = (1, 2, 3, *range(5, 100, 5), 97, 98, 99)
THRESHOLDS = tuple(n / 100 for n in sorted(_PERCENTS, key=lambda n: abs(n - 50)))


def balanced_brier(found: LabelledPredictions) -> Estimate:
    """Average the Brier scores of the classes that have rows."""
    supports = found.class_counts[0]
    row_weights = len(found) / np.count_nonzero(supports) / supports[found.truths]
    return mean_of(brier(found).terms * row_weights)


class Aim(NamedTuple):
    """This says how to tune for a score that counts rows, and so moves in jumps.

    Args:
        guide: The smoother score that picks the distance, k and the vote.
        margin: The standard errors that a threshold or class weights must then gain; None means
            that the score has no use for them.
        class_weights: Those of every candidate.
        balances: Among over two classes, balanced weights are tried on the choice.
    """

    guide: Score
    margin: float | None = None
    class_weights: str = "none"
    balances: bool = False


_BRIER = SCORES["brier"]
_BALANCED_BRIER = replace(
    _BRIER, name="balanced-brier", label="balanced Brier score", measure=balanced_brier
)
AIMS = {
    "accuracy": Aim(_BRIER, margin=2.0),
    "balanced-accuracy": Aim(_BALANCED_BRIER, margin=2.0, class_weights="balanced"),
    "f1": Aim(_BRIER, margin=0.5, balances=True),
    "top5": Aim(_BRIER),
}


def aim_for(score: Score) -> Aim:
    return AIMS.get(score.name, Aim(score))


class Outcome(NamedTuple):
    """`trials` has the chosen one first, and then the best first. It is empty if none was run."""

    model: Model
    trials: list[Trial]


@dataclass(frozen=True)
class Search:
    """This is a choice, yet to be made. Without a `bench`, it comes to the `default`."""

    default: Model
    candidates: Sequence[Candidate]
    score: Score
    bench: Bench | None
    ks: Sequence[int] = KS

    @property
    def queries(self) -> int:
        return 0 if self.bench is None else len(self.bench.positions) * len(self.candidates)

    def run(self, runner: Runner) -> Outcome:
        if (bench := self.bench) is None:
            return Outcome(self.default, [])
        aim, score = aim_for(self.score), self.score
        pairs = [
            (self._trial(model, found), self._at_best_threshold(model, found))
            for models in self.candidates
            for model, found in bench.best_ks(runner, models, self.ks, aim.guide)
        ]
        pairs.sort(key=lambda pair: aim.guide.loss(pair[0].guide.value))
        trials = [trial for trial, _ in pairs]
        as_good = (
            pair
            for pair in pairs
            if not bench.lead(aim.guide, trials[0].guide, pair[0].guide) > SIMPLICITY_MARGIN
        )
        chosen, moved = min(as_good, key=lambda pair: complexity(pair[0].model.options))

        if aim.balances and not moved:
            balanced = replace(
                chosen.model, options=replace(chosen.model.options, class_weights="balanced")
            )
            ((found,),) = bench.predict(runner, [balanced], balanced.options.k)
            moved = self._trial(balanced, found)
        # Probabilities that rank the rows well may all lean one way, which only a threshold reveals.
        rivals = (trial for _, trial in pairs if trial)
        rival = min(rivals, key=lambda trial: score.loss(trial.score.value), default=None)
        for other, margin in ((moved, aim.margin), (rival, RIVAL_MARGIN)):
            if other and bench.lead(score, other.score, chosen.score) > (margin or 0):
                chosen = other
        return Outcome(chosen.model, [chosen, *(trial for trial in trials if trial is not chosen)])

    def _trial(self, model: Model, found: LabelledPredictions) -> Trial:
        return Trial(model, aim_for(self.score).guide.measure(found), self.score.measure(found))

    def _at_best_threshold(self, model: Model, found: LabelledPredictions) -> Trial | None:
        """Move the share that predicts the positive class, if there is one and the score cares."""
        score, positive = self.score, model.task.positive
        if positive is None or aim_for(score).margin is None:
            return None
        assert found.probabilities is not None
        shares = found.probabilities.of_class(positive, len(found))

        def at(threshold: float) -> LabelledPredictions:
            return replace(found, predicted=by_threshold(shares, threshold, positive))

        best = min(THRESHOLDS, key=lambda share: score.loss(score.measure(at(share)).value))
        spec = replace(model.options, positive=model.task.classes[positive], threshold=best)
        return self._trial(replace(model, options=spec), at(best))
