"""Score every k from one search, for each data set, model and size of sample."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby, product
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np

from knncli.columns.dataset import Dataset
from knncli.console import Console
from knncli.errors import InputError
from knncli.evaluation import stats
from knncli.experiment import gates
from knncli.experiment.experiment import Experiment, plan_experiment, with_sample
from knncli.experiment.folds import Fold, Sample, Split
from knncli.experiment.planning import check_k, check_memory, left_by, load_data
from knncli.experiment.repeats import mean_of_repeats
from knncli.experiment.runner import Runner, open_runner
from knncli.model.model import Model
from knncli.model.tasks import with_truth
from knncli.report.curves import best_row, check_colours, lines_of
from knncli.report.formats import Row
from knncli.report.record import provenance
from knncli.report.sweep import SweepResult
from knncli.spec.jobs import SweepOptions

DEFAULT_LARGEST_K = 20


class Scored(NamedTuple):
    """This is one row of the results, with the (rows,) terms of its first score."""

    row: Row
    terms: np.ndarray
    experiment: Experiment


@dataclass(frozen=True)
class SweepPlan:
    spec: SweepOptions
    console: Console
    experiments: list[Experiment]
    ks: tuple[int, ...]

    @cached_property
    def record(self) -> dict:
        sets = [experiment.data for experiment in self.experiments]
        models = [model for experiment in self.experiments for model in experiment.models]
        return provenance(self.spec, sets, models, self.ks)

    def run(self) -> SweepResult:
        with open_runner(self.spec, self.console, self._queries()) as runner:
            scored = [
                each
                for experiment in self.experiments
                for models in _sharing_a_search(experiment.models)
                for sample in experiment.samples()
                for each in self._score_sample(runner, experiment, models, sample)
            ]
        for experiment in self.experiments:
            experiment.data.check_unchanged()
        first = self.experiments[0].scores[0]
        winner = best_row([each.row for each in scored], first)
        best = next(each for each in scored if each.row is winner)
        experiment, positions = best.experiment, best.experiment.split.positions
        groups = experiment.split.scored.groups
        groups = None if groups is None else groups[positions]
        is_paired = all(_score_same_rows(experiment, other) for other in self.experiments)
        as_good = [
            each.row
            for each in scored
            if each is not best
            and (is_paired or each.experiment is experiment)
            and first.test(best.terms, each.terms, groups) >= stats.SIGNIFICANCE
        ]
        return SweepResult(
            self,
            rows=[each.row for each in scored],
            best=best.row,
            as_good=as_good,
            is_paired=is_paired,
            baseline=experiment.baseline(positions, best.row[first.column], best.terms),
            missed_gate=gates.missed(experiment.gates, best.row),
        )

    def _score_sample(
        self, runner: Runner, experiment: Experiment, models: list[Model], sample: Sample | None
    ) -> Iterator[Scored]:
        draws = [with_sample(experiment.split, sample, n) for n in range(self.spec.repeats)]
        voters = min(split.fewest_voters() for split in draws)
        ks = [k for k in self.ks if k <= voters]
        by_draw = (self._score_split(runner, experiment, models, split, ks) for split in draws)
        settings = [(model, k) for model in models for k in ks]
        means = mean_of_repeats(by_draw, experiment.scores)
        for (model, k), (columns, terms) in zip(settings, means, strict=True):
            if sample:
                columns["train_rows"] = voters + experiment.split.leaves_own_out
            yield Scored(experiment.row(model, k, columns), terms, experiment)

    def _score_split(
        self, runner: Runner, experiment: Experiment, models: list[Model], split: Split, ks: list
    ) -> Iterator[tuple[Row, np.ndarray]]:
        """Yield the scores and terms of each model at each k."""
        data, positions, shares = experiment.data, split.positions, experiment.needs_proba
        tested = runner.predict(data, split.folds(), models, ks, shares)
        own = (
            _training_scores(runner, experiment, models, split, ks) if self.spec.train_score else []
        )
        for place, verdicts in enumerate(each for by_k in tested for each in by_k):
            columns, terms = experiment.measure(experiment.with_truth(verdicts, positions))
            yield columns | (own[place] if own else {}), terms

    def _queries(self) -> int:
        total = 0
        for experiment in self.experiments:
            searches = len(_sharing_a_search(experiment.models)) * self.spec.repeats
            for sample in experiment.samples():
                split = with_sample(experiment.split, sample)
                total += searches * len(split.positions)
                if self.spec.train_score:
                    total += searches * _own_fold(split).voters(experiment.data)
        return total


def plan_sweep(spec: SweepOptions, console: Console) -> SweepPlan:
    """Load the data, and check all that can be checked without a search."""
    if spec.repeats > 1 and not (spec.sample or spec.sample_per_class):
        raise InputError(
            "--repeats needs a random sample to repeat. Add --sample or --sample-per-class."
        )
    check_colours(spec.colors)
    sources = _sources(spec.data)
    loaded = [load_data(spec, console, data=source) for source in sources]
    names = _distinct_names(sources, [data.name for data in loaded])
    experiments = [
        plan_experiment(spec, replace(data, name=name), console)
        for data, name in zip(loaded, names, strict=True)
    ]
    if len({experiment.task.name for experiment in experiments}) > 1:
        raise InputError(
            "One sweep cannot mix classification and regression data sets. Sweep them "
            "separately, or set --task."
        )

    voters = [
        [with_sample(each.split, sample).fewest_voters() for sample in each.samples()]
        for each in experiments
    ]
    most = min(by_sample[-1] for by_sample in voters)
    ks = spec.k or tuple(range(1, max(1, min(DEFAULT_LARGEST_K, most)) + 1))
    for experiment, by_sample in zip(experiments, voters, strict=True):
        where = left_by(experiment.split.name, is_sampled=experiment.samples() != [None])
        check_k(ks[-1], by_sample[-1], where)
        check_k(ks[0], by_sample[0], where)
        check_memory(len(experiment.split.positions), ks[-1])
        if spec.train_score:
            check_memory(by_sample[-1], ks[-1])
    if min(map(min, voters)) < ks[-1]:
        console.note("A sample is scored only at the values of k that it has enough rows for.")
    if spec.errors or spec.x or spec.legend:
        lines_of(_blank_rows(experiments, voters, ks), experiments[0].scores[0], spec)
    return SweepPlan(spec, console, experiments, ks)


def _blank_rows(
    experiments: list[Experiment], voters: list[list[int]], ks: Sequence[int]
) -> list[Row]:
    """Lay out the rows with no scores yet, so that the chart's options can be checked."""
    rows = []
    for experiment, by_sample in zip(experiments, voters, strict=True):
        blank = dict.fromkeys([*experiment.task.usual_columns, experiment.scores[0].column], 0)
        for model, size in product(experiment.models, by_sample):
            sized = blank | ({} if experiment.samples() == [None] else {"train_rows": size})
            rows += [experiment.row(model, k, sized) for k in ks if k <= size]
    return rows


def _training_scores(
    runner: Runner, experiment: Experiment, models: list[Model], split: Split, ks: list[int]
) -> list[Row]:
    """Score the training rows on themselves, for each model at each k."""
    data, fold = experiment.data, _own_fold(split)
    truths = data.train.targets[fold.tested_positions(data)]
    by_model = runner.predict(data, [fold], models, ks, experiment.needs_proba)
    found = (with_truth(experiment.task, each, truths, None) for by_k in by_model for each in by_k)
    return [
        {f"train_{score.column}": score.measure(each).value for score in experiment.scores}
        for each in found
    ]


def _own_fold(split: Split) -> Fold:
    """Give the fold that tests its own training rows."""
    train = split.typical_training_rows()
    return Fold(train, train)


def _sharing_a_search(models: list[Model]) -> list[list[Model]]:
    return [
        list(same) for _, same in groupby(models, lambda m: (m.options.metric, m.options.scale))
    ]


def _score_same_rows(one: Experiment, other: Experiment) -> bool:
    """Say whether two data sets look like views of the same examples, as checkpoints are."""
    first, second = one.split, other.split
    return (
        one.data.classes == other.data.classes
        and np.array_equal(first.positions, second.positions)
        and np.array_equal(first.scored.targets, second.scored.targets)
    )


def _sources(data: Any) -> list:
    """A list names several data sets, unless it is an (X, y) pair written with brackets."""
    is_list = isinstance(data, list) and len(data) > 0
    is_whole = is_list and (isinstance(data[0], str | os.PathLike | tuple | Dataset))
    is_frames = is_list and all(hasattr(each, "columns") for each in data)
    return data if is_whole or is_frames else [data]


def _distinct_names(sources: Sequence, names: list[str]) -> list[str]:
    """Tell data sets of one name apart by the folders where their paths differ, or by number."""
    if len(set(names)) == len(names):
        return names
    if all(isinstance(source, str | os.PathLike) for source in sources):
        paths = [PurePath(os.path.normpath(source)).parts for source in sources]
        shared = set.intersection(*map(set, paths))
        short = ["/".join(part for part in path if part not in shared) for path in paths]
        for tried in (short, ["/".join(path[-2:]) for path in paths]):
            if all(tried) and len(set(tried)) == len(tried):
                return tried
    return [f"{name} {number}" for number, name in enumerate(names, start=1)]
