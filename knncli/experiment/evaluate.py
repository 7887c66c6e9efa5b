"""Score one model, choosing k within each fold if there are several."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from knncli.columns.dataset import Queries
from knncli.console import Console
from knncli.errors import InputError
from knncli.evaluation.options import SpeedOptions
from knncli.experiment import gates
from knncli.experiment.choose import Choice
from knncli.experiment.experiment import Experiment, plan_experiment, with_sample
from knncli.experiment.folds import DEFAULT_FOLDS, Fold, Split
from knncli.experiment.overlap import fingerprints_of
from knncli.experiment.planning import check_k, check_memory, check_shares, left_by, load_data
from knncli.experiment.runner import open_runner
from knncli.model.predictions import Predictions
from knncli.report.evaluation import Evaluation
from knncli.report.record import provenance
from knncli.spec.jobs import EvaluateOptions

MOST_NESTED_SEARCHES = 2000
KEPT_NEIGHBOURS = 5
CURVE_POINTS = 600


@dataclass(frozen=True)
class EvaluationPlan:
    """`choices` has one entry for each fold of the experiment's split."""

    spec: EvaluateOptions
    console: Console
    experiment: Experiment
    choices: list[Choice]

    @cached_property
    def record(self) -> dict:
        return provenance(self.spec, [self.experiment.data], self.experiment.models, self.spec.k)

    def run(self) -> Evaluation:
        experiment, data, split = self.experiment, self.experiment.data, self.experiment.split
        (model,), positions = experiment.models, split.positions
        needs_proba = experiment.needs_proba or self.spec.proba or model.task.positive is not None
        verdicts: list[Predictions] = []
        chosen, neighbours, tied_distances = [], [], 0
        queries = len(positions) + sum(choice.queries for choice in self.choices)
        with open_runner(self.spec, self.console, queries) as runner:
            for fold, choice in zip(split.folds(), self.choices, strict=True):
                chosen.append(k := choice.make(runner))
                for found in runner.search(data, fold, [model], k, needs_proba):
                    verdicts += model.predict(found, [k])
                    neighbours.append(found.training_positions(min(KEPT_NEIGHBOURS, k)))
                    tied_distances += int((found.near.voter_counts(k) > k).sum())

        data.check_unchanged()
        usual_k = Counter(sorted(chosen)).most_common(1)[0][0]
        has_curve = not data.classes and len(data.feature_names) == 1 and not data.categories

        joined = Predictions.joined(verdicts)
        predictions = experiment.with_truth(joined, positions)
        columns, terms = experiment.measure(predictions)
        if len(model.options.k) > 1:
            columns = {"chosen_k": usual_k} | columns
        if split.sample:
            columns["train_rows"] = split.fewest_voters() + split.leaves_own_out
        row = experiment.row(model, usual_k, columns)
        return Evaluation(
            self,
            row=row,
            found=predictions,
            positions=positions,
            neighbours=np.concatenate([rows[:, : min(chosen)] for rows in neighbours]),
            chosen_ks=chosen,
            counts={
                "tied_votes": int(joined.is_tied.sum()),
                "tied_distances": tied_distances,
                "identical_rows": _identical_rows(split),
            },
            baseline=experiment.baseline(positions, row[experiment.scores[0].column], terms),
            find_curve=partial(self._curve, usual_k) if has_curve else None,
            missed_gate=gates.missed(experiment.gates, row),
        )

    def _curve(self, k: int) -> np.ndarray:
        """Give the (2, points) line that a regression on one number fits, for `plot fit`."""
        data, split = self.experiment.data, self.experiment.split
        low, high = np.nanmin(data.train.features), np.nanmax(data.train.features)
        along = np.linspace(0, 1, CURVE_POINTS)
        xs = low * (1 - along) + high * along
        grid = replace(data, queries=Queries(xs[:, None]))
        fold = Fold(split.typical_training_rows(), part="queries")
        local = SpeedOptions.of(self.spec, scheduler=None)  # the job's cluster may be gone by now
        with open_runner(local, Console(quiet=True), CURVE_POINTS) as runner:
            ((verdicts,),) = runner.predict(grid, [fold], self.experiment.models, [k])
        data.check_unchanged()
        return np.stack([xs, verdicts.predicted])


def plan_evaluation(spec: EvaluateOptions, console: Console) -> EvaluationPlan:
    """Load the data, and check all that can be checked without a search."""
    experiment = plan_experiment(spec, load_data(spec, console), console)
    check_shares(experiment.task, spec.proba)
    sample, *others = experiment.samples()
    if others:
        raise InputError(
            "This command takes one sample size. To compare several, use `knn sweep-k`."
        )
    split = with_sample(experiment.split, sample)
    if len(spec.k) > 1:
        split = _for_nested_choice(split, experiment.models[0].reads_labels)
    check_k(spec.k[-1], split.fewest_voters(), left_by(split.name, bool(sample)))
    check_memory(len(split.positions), spec.k[-1])
    (model,), first = experiment.models, experiment.scores[0]
    choices = [
        Choice.among(experiment.data, fold, model, first, spec.seed) for fold in split.folds()
    ]
    return EvaluationPlan(spec, console, replace(experiment, split=split), choices)


def _for_nested_choice(split: Split, learns: bool) -> Split:
    """A row's k must be chosen without that row, so in leave-one-out each is a fold of its own."""
    train = split.data.train
    folds = len(train.rows) if split.leaves_own_out else max(1, len(split.held_out or ()))
    each = 1 if train.groups is None and train.times is None else DEFAULT_FOLDS // 2
    each = DEFAULT_FOLDS if learns else each  # each of its searches begins with a fit
    if folds * each > MOST_NESTED_SEARCHES:
        raise InputError(
            f"Choosing k again in each of {folds:,} folds would take too long (the limit is "
            f"{MOST_NESTED_SEARCHES // each:,}). Use --folds 10, or give one --k."
        )
    if not split.leaves_own_out:
        return split
    return replace(split, held_out=list(np.arange(folds)[:, None]), leaves_own_out=False)


def _identical_rows(split: Split) -> int:
    """Count the scored rows whose features are those of a row that may vote on them."""
    trained, scored = fingerprints_of(split.data.train, split.scored)
    kinds, kind_of = np.unique(np.append(trained, scored), return_inverse=True)
    trained, scored, count = kind_of[: len(trained)], kind_of[len(trained) :], 0
    for fold in split.folds():
        voting, tested = fold.training_positions(split.data), fold.tested_positions(split.data)
        copies = np.bincount(trained[voting], minlength=len(kinds))[scored[tested]]
        own = np.isin(tested, voting, kind="table") if fold.leaves_own_out else 0
        count += int((copies > own).sum())
    return count
