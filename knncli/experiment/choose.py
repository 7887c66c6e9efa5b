"""Choose k from a fold's training rows alone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from knncli.columns.dataset import Dataset
from knncli.evaluation.scores import Score
from knncli.experiment.folds import Fold, Split, choosing_split
from knncli.experiment.planning import check_k, check_memory
from knncli.experiment.runner import Runner
from knncli.model.model import Model
from knncli.model.tasks import with_truth


@dataclass(frozen=True)
class Choice:
    """This is a choice of k, yet to be made. With only one k there is no `split` to make it on."""

    model: Model
    ks: Sequence[int]
    score: Score
    split: Split | None

    @classmethod
    def among(cls, data: Dataset, fold: Fold, model: Model, score: Score, seed: int) -> "Choice":
        """Check that the model's ks can be tried on the fold's training rows."""
        ks = model.options.k
        if len(ks) == 1:
            return cls(model, ks, score, None)
        split = replace(choosing_split(data, fold.train, seed), census=fold.census)
        split = split.unseen_by_steps(seed) if model.reads_labels else split
        check_k(ks[-1], split.fewest_voters(), "that are left while k is being chosen")
        check_memory(len(split.positions), ks[-1])
        return cls(model, ks, score, split)

    @property
    def queries(self) -> int:
        return 0 if self.split is None else len(self.split.positions)

    def make(self, runner: Runner) -> int:
        """Give the k with the best score, and the smallest of equals."""
        if self.split is None:
            return self.ks[0]
        data, score = self.split.data, self.score
        (by_k,) = runner.predict(data, self.split.folds(), [self.model], self.ks, score.needs_proba)
        truths = data.train.targets[self.split.positions]
        found = (with_truth(self.model.task, verdicts, truths, None) for verdicts in by_k)
        losses = [score.loss(score.measure(each).value) for each in found]
        return self.ks[losses.index(min(losses))]
