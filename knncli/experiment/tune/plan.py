"""Tune on the training rows, and score the outcome on rows that had no part in it."""

from dataclasses import dataclass, replace

import numpy as np

from knncli.columns.dataset import Dataset
from knncli.console import Console
from knncli.errors import InputError
from knncli.experiment import gates
from knncli.experiment.evaluate import EvaluationPlan
from knncli.experiment.experiment import Experiment, plan_experiment
from knncli.experiment.planning import check_k, check_memory, left_by, load_data
from knncli.experiment.runner import open_runner
from knncli.experiment.tune.candidates import KS, Candidate, candidates
from knncli.experiment.tune.choice import Search, aim_for
from knncli.experiment.tune.columns import column_importance, shuffled_queries
from knncli.experiment.tune.marks import marks_of
from knncli.experiment.tune.trials import Bench, verdicts_of
from knncli.model.model import Model
from knncli.model.options import ModelOptions
from knncli.model.predictions import Predictions
from knncli.options import LEAVE_ONE_OUT
from knncli.report.evaluation import Evaluation
from knncli.report.tuning import Tuning
from knncli.search.metrics import check_method
from knncli.spec.jobs import EvaluateOptions
from knncli.spec.tune import NARROWING, TuneOptions

OUTER_FOLDS, MOST_OUTER_FOLDS = 5, 50
MOST_FOLDED_ROWS = 5000  # a hold-out from more is large enough, and takes a sixth of the time
HELD_OUT_SHARE, MOST_HELD_OUT = 0.2, 10_000
FEWEST_ROWS = 30  # among fewer, the best of many settings is mostly the luckiest


@dataclass(frozen=True)
class TuningPlan:
    """The experiment's one model is the default, and `outer` has a search for each of its folds.

    Args:
        pool: The rows that make the reported choice; None means all the training rows.
        final: The search among them. With a single fold, it is that fold's.
    """

    spec: TuneOptions
    console: Console
    experiment: Experiment
    outer: list[Search]
    pool: np.ndarray | None
    final: Search

    def run(self) -> Tuning:
        data, split, is_single = self.experiment.data, self.experiment.split, len(self.outer) == 1
        searches = self.outer if is_single else [*self.outer, self.final]
        queries = sum(search.queries for search in searches) + len(split.positions)
        bench, guide = self.final.bench, aim_for(self.final.score).guide
        queries += shuffled_queries(bench) if bench else 0
        with open_runner(self.spec, self.console, queries) as runner:
            # Each candidate may need a kernel of its own, which only its own queries can repay.
            runner.total_queries //= len(self.final.candidates)
            outcomes = [search.run(runner) for search in searches]
            verdicts = [
                verdicts_of(runner, data, fold, model, model.options.k[0])
                for fold, (model, _) in zip(split.folds(), outcomes, strict=False)
            ]
            model, trials = outcomes[-1]
            importance = column_importance(runner, bench, model, guide) if bench else {}
        data.check_unchanged()
        return Tuning(
            self,
            model=model,
            trials=trials,
            guide=guide,
            evaluation=self._evaluation(model, Predictions.joined(verdicts)),
            importance=importance,
            marks=marks_of(data, self.pool) if trials else [],
        )

    def _evaluation(self, model: Model, verdicts: Predictions) -> Evaluation:
        """Score the outer folds' verdicts as `evaluate` does."""
        experiment, (k,) = replace(self.experiment, models=[model]), model.options.k
        positions = experiment.split.positions
        found = experiment.with_truth(verdicts, positions)
        columns, terms = experiment.measure(found)
        row = experiment.row(model, k, columns)
        spec = EvaluateOptions.of(experiment.spec, **vars(model.options))
        return Evaluation(
            EvaluationPlan(spec, self.console, experiment, []),
            row=row,
            found=found,
            positions=positions,
            neighbours=np.empty((len(positions), 0), np.intp),
            chosen_ks=[k],
            counts={},
            baseline=experiment.baseline(positions, row[experiment.scores[0].column], terms),
            missed_gate=gates.missed(experiment.gates, row),
        )


def plan_tuning(spec: TuneOptions, console: Console) -> TuningPlan:
    """Load the data, and check all that can be checked without a search."""
    if "auto" in spec.scale:
        raise InputError(
            "`knn tune` chooses the scaling itself, so it does not take --scale auto. Leave "
            "that out, or list some to try, as in --scale none,standard."
        )
    data = load_data(spec, console)
    first_listed = {name: (getattr(spec, name) or [None])[0] for name in NARROWING}
    scoring = EvaluateOptions.of(spec, k=1, **first_listed, **_outer_split(spec, data))
    experiment = plan_experiment(scoring, data, console)
    split, score, task = experiment.split, experiment.scores[0], experiment.task
    if len(split.held_out or ()) > MOST_OUTER_FOLDS or split.leaves_own_out:
        raise InputError(
            f"Tuning again in each of over {MOST_OUTER_FOLDS} folds would take too long, and so "
            f"would --folds {LEAVE_ONE_OUT}. Use --folds {OUTER_FOLDS}."
        )
    folds = list(split.folds())
    check_k(min(spec.k, default=1), split.fewest_voters(), left_by(split.name))
    check_memory(len(split.positions), max(spec.k or KS))

    (default,) = experiment.models
    k = min(spec.k or (*ModelOptions().k, split.fewest_voters()))
    default = replace(default, options=replace(default.options, k=k))
    base = ModelOptions(positive=spec.positive, class_weights=aim_for(score).class_weights)
    tried = candidates(spec, base, data, task)

    spec = _with_search_for_all(spec, tried, console)

    # With one fold, its choice is the one that is reported. With more, all the rows make another.
    pools = [fold.train for fold in folds] + ([None] if len(folds) > 1 else [])
    searches = [Search(default, tried, score, *_bench(spec, data, pool)) for pool in pools]
    count = len(data.train.rows if pools[-1] is None else pools[-1])
    if count < FEWEST_ROWS or not all(search.bench for search in searches):
        searches = [replace(search, bench=None) for search in searches]
    return TuningPlan(spec, console, experiment, searches[: len(folds)], pools[-1], searches[-1])


def _bench(
    spec: TuneOptions, data: Dataset, pool: np.ndarray | None
) -> tuple[Bench | None, list[int]]:
    """Split the `pool` for trials, if it can be, and list the ks that its folds have rows for."""
    try:
        bench = Bench.within(data, pool, spec.seed)
    except InputError:  # there is only one group or time
        return None, []
    voters = bench.fewest_voters()
    if spec.k:
        check_k(spec.k[0], voters, "that are left while k is being chosen")
    ks = [k for k in spec.k if k <= voters] or [k for k in KS if k <= voters / 2]
    return bench if ks else None, ks


def _with_search_for_all(
    spec: TuneOptions, tried: list[Candidate], console: Console
) -> TuneOptions:
    """Give up a `--search` that some metric cannot use, since it must not change the result."""
    try:
        for models in tried:
            check_method(spec.search, models[0].options.metric)
    except InputError:
        console.note(
            f"--search {spec.search} does not work with every metric that is tried, so --search "
            "auto is used."
        )
        return replace(spec, search="auto")
    return spec


def _outer_split(spec: TuneOptions, data: Dataset) -> dict:
    """Give the option that splits the rows, where neither the user nor the data does."""
    if spec.folds or spec.test_size or data.test is not None:
        return {}
    count, groups = len(data.train.rows), data.train.groups
    if count > MOST_FOLDED_ROWS and (groups is None or len(np.unique(groups)) > MOST_OUTER_FOLDS):
        return {"test_size": float(f"{min(HELD_OUT_SHARE, MOST_HELD_OUT / count):.1g}")}
    units = count - (data.train.times is not None) if groups is None else len(np.unique(groups))
    return {"folds": max(2, min(OUTER_FOLDS, units))}
