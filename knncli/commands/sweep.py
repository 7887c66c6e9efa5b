"""`knn sweep-k`: score every k from one search, for each data set, model and size of sample."""

import math
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from itertools import groupby, product
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from knncli.columns.dataset import Dataset
from knncli.commands import wording
from knncli.commands.config import ConfigOptions, scores_tuned_rows
from knncli.commands.curves import CurveOptions, best_row, lines_of, sweep_figure
from knncli.commands.formats import Columns, columns_of
from knncli.commands.job import Files, Job, Provenance, ReportOptions, Result, load_data
from knncli.errors import InputError
from knncli.evaluation.dependence import Dependence
from knncli.evaluation.experiment import (
    USUAL_COLUMNS,
    USUAL_SCORES,
    Baseline,
    Experiment,
    Row,
    make_experiment,
)
from knncli.evaluation.options import ExperimentOptions
from knncli.evaluation.runner import Runner, check_memory, open_runner
from knncli.evaluation.scores import SCORES, Score
from knncli.evaluation.splits import Fold, Sample, Split
from knncli.evaluation.stats import SIGNIFICANCE, t_quantile
from knncli.io.options import DataOptions
from knncli.model.exact import mean, root_mean_square
from knncli.model.model import Model, with_truth
from knncli.model.options import GRID, GridOptions
from knncli.options import KS, SWITCH, Option, Section, whole_number
from knncli.text import printable

if TYPE_CHECKING:
    from knncli.plots.style import Chart

DEFAULT_KS = range(1, 21)


@dataclass(frozen=True, eq=False)
class SweepOptions(ReportOptions, CurveOptions, ConfigOptions, GridOptions, ExperimentOptions):
    data: Option[Any] = DataOptions.variant(
        "data",
        help=f"{DataOptions.declared()['data'].help} Repeat the option to compare several.",
        is_repeatable=True,
    )
    _: KW_ONLY
    k: Option[tuple[int, ...]] = Option(
        Section.COMMON,
        KS,
        "The values of k to try, by default 1..20. A range may have a step, as in 1..21:2, or "
        "give a list such as 1,3,5.",
        (),
    )
    repeats: Option[int] = Option(
        Section.SPLIT,
        whole_number(1, 1000),
        "Draw each --sample N times, and report the mean score.",
        1,
    )
    train_score: Option[bool] = Option(
        Section.SCORES,
        SWITCH,
        "Also report the score on the training rows, which shows overfitting. Each row then "
        "counts as one of its own neighbours.",
        False,
    )


class Scored(NamedTuple):
    """One row of the results, with the (rows,) terms of its first score."""

    row: Row
    terms: np.ndarray
    experiment: Experiment


class SweepJob(Job):
    """Score a range of values of k, and show which is best.

    This prints a table, and saves a CSV, a chart and a JSON record. One search for neighbours
    serves every k, so a long range costs little more than its largest k.

    \b
    Example:
      knn sweep-k --dataset wine --k 1..20 --scale none,standard
    """

    options: SweepOptions

    def check(self) -> None:
        options, console = self.options, self.console
        if options.repeats > 1 and not (options.sample or options.sample_per_class):
            raise InputError(
                "--repeats needs a random sample to repeat. Add --sample or --sample-per-class."
            )
        options.check_colours()
        sources = _sources(options.data)
        sets = [load_data(options, console, data=source) for source in sources]
        names = _distinct_names(sources, [data.name for data in sets])
        sets = [replace(data, name=name) for data, name in zip(sets, names, strict=True)]
        self.experiments = [
            make_experiment(Dependence(data, console, options.threads), options, options)
            for data in sets
        ]
        if len({experiment.task.name for experiment in self.experiments}) > 1:
            raise InputError(
                "One sweep cannot mix classification and regression data sets. Sweep them "
                "separately, or set --task."
            )
        self.ks = self._checked_ks()
        models = [model for experiment in self.experiments for model in experiment.models]
        self.provenance = Provenance(options.changed(), sets, models, self.ks)

    def files(self) -> Files:
        return self.options.files(self.provenance.default_stem("sweep", DEFAULT_KS))

    def run(self) -> "Sweep":
        with open_runner(self.options, self.console, self._queries()) as runner:
            scored = [
                each
                for experiment in self.experiments
                for models in _sharing_a_search(experiment.models)
                for sample in experiment.samples
                for each in self._score_sample(runner, experiment, models, sample)
            ]
        for experiment in self.experiments:
            experiment.data.check_unchanged()
        first = self.experiments[0].scores[0]
        winner = best_row([each.row for each in scored], first)
        best = next(each for each in scored if each.row is winner)
        is_paired = all(_score_same_rows(best.experiment, other) for other in self.experiments)
        as_good = [
            each.row
            for each in scored
            if each is not best
            and (is_paired or each.experiment is best.experiment)
            and first.test(best.terms, each.terms, best.experiment.split.design) >= SIGNIFICANCE
        ]
        return Sweep(
            self.experiments,
            rows=[each.row for each in scored],
            best=best.row,
            as_good=as_good,
            is_paired=is_paired,
            baseline=best.experiment.baseline(best.row, best.terms),
            is_tuned_on=any(
                scores_tuned_rows(self.options, each.split, data=source)
                for each, source in zip(self.experiments, _sources(self.options.data), strict=True)
            ),
            style=self.options,
            provenance=self.provenance,
            missed_gate=best.experiment.missed_gates(best.row),
        )

    def _checked_ks(self) -> tuple[int, ...]:
        """Give the ks, once they and the chart's options are known to suit every sample."""
        options, blank_rows = self.options, list[Row]()
        voters = [
            [each.split.sampled(sample).fewest_voters() for sample in each.samples]
            for each in self.experiments
        ]
        most = min(by_sample[-1] for by_sample in voters)
        ks = options.k or tuple(DEFAULT_KS[: max(1, most)])
        for experiment, by_sample in zip(self.experiments, voters, strict=True):
            experiment.check_k(ks[-1], by_sample[-1])
            experiment.check_k(ks[0], by_sample[0])
            check_memory(len(experiment.split.positions), ks[-1])
            if options.train_score:
                check_memory(by_sample[-1], ks[-1])
            if options.errors or options.x or options.legend:
                blank_rows += _blank_rows(experiment, by_sample, ks)
        if min(map(min, voters)) < ks[-1]:
            self.console.note(
                "A sample is scored only at the values of k that it has enough rows for."
            )
        if blank_rows:
            lines_of(blank_rows, self.experiments[0].scores[0], options)
        return ks

    def _queries(self) -> int:
        total = 0
        for experiment in self.experiments:
            searches = len(_sharing_a_search(experiment.models)) * self.options.repeats
            for split in map(experiment.split.sampled, experiment.samples):
                total += searches * len(split.positions)
                if self.options.train_score:
                    total += searches * _own_fold(split).voters(experiment.data)
        return total

    def _score_sample(
        self, runner: Runner, experiment: Experiment, models: list[Model], sample: Sample | None
    ) -> Iterator[Scored]:
        draws = [experiment.split.sampled(sample, n) for n in range(self.options.repeats)]
        voters = min(split.fewest_voters() for split in draws)
        ks = [k for k in self.ks if k <= voters]
        by_draw = (self._score_split(runner, experiment, models, split, ks) for split in draws)
        means = _mean_of_draws(by_draw, experiment.scores)
        for (model, k), (columns, terms) in zip(product(models, ks), means, strict=True):
            if sample:
                columns["train_rows"] = voters + experiment.split.leaves_own_out
            yield Scored(experiment.row(model, k, columns), terms, experiment)

    def _score_split(
        self, runner: Runner, experiment: Experiment, models: list[Model], split: Split, ks: list
    ) -> Iterator[tuple[Row, np.ndarray]]:
        """Yield the scores and terms of each model at each k."""
        tested = runner.predict(experiment.data, split.folds(), models, ks, experiment.needs_proba)
        own = []
        if self.options.train_score:
            own = _training_scores(runner, experiment, models, split, ks)
        for place, predictions in enumerate(each for by_k in tested for each in by_k):
            columns, terms = experiment.measure(experiment.with_truth(predictions))
            yield columns | (own[place] if own else {}), terms


@dataclass(repr=False)
class Sweep(Result):
    """A row of scores for each data set, model, size of sample and k.

    Args:
        best: The row with the best first score; of equals, the one with the smallest k.
        as_good: The other rows that a paired test cannot tell from the best.
        is_paired: All the data sets score the same rows, so that test could cover them all.
        is_tuned_on: `--config` was tuned on rows that are scored.
    """

    experiments: list[Experiment]
    rows: list[Row]
    best: Row
    as_good: list[Row]
    is_paired: bool
    baseline: Baseline
    is_tuned_on: bool
    style: CurveOptions
    provenance: Provenance
    missed_gate: str | None = None

    has_chart = True

    def columns(self) -> Columns:
        return columns_of(self.rows)

    def document(self) -> dict:
        naming = dict.fromkeys([*GRID, "k", *self._varied])
        return {
            "rows": self.rows,
            "best": self.best,
            "as_good_as_best": [{name: row.get(name) for name in naming} for row in self.as_good],
            "baseline": self.baseline.row,
            "against_baseline": self.baseline.standing,
            "cautions": self._cautions(),
        } | self.provenance.document()

    def figure(self) -> "Chart":
        return sweep_figure(self.rows, self._score, self.style, self.baseline, self._cautions())

    def report(self) -> str:
        about = wording.about_experiments(self.experiments)
        return "\n".join([*about, "", self._table(), "", *self.summary()])

    def summary(self) -> list[str]:
        lines = [wording.about_baseline(self.baseline, self._score)]
        best, cautions = self._about_best(), self._cautions()
        if len(self.rows) == 1:
            return lines + cautions
        if self.baseline.standing == "no better":
            return [*lines, f"No k beats the baseline. The closest is {best}.", *cautions]
        lines.append(
            f"Best: {best}. This score is optimistic, since it was picked as the best of "
            f"{len(self.rows)}."
        )
        others = "; ".join(
            f"k = {wording.k_list([row['k'] for row in rows])}{setting}"
            for setting, rows in groupby(self.as_good, self._setting)
        )
        test = f"paired test{'' if self.is_paired else ' within its data set'} at the 5% level"
        said = (
            f"Not significantly worse: {others}"
            if others
            else "It is significantly better than every other setting"
        )
        return [*lines, f"{said} ({test}).", *cautions]

    def brief(self) -> list[str]:
        among = f", the best of {len(self.rows)}" if len(self.rows) > 1 else ""
        return [self._about_best() + among, *self._cautions()]

    def _about_best(self) -> str:
        score = wording.about_score(self._score, self.best)
        return f"k = {self.best['k']}{self._setting(self.best)}, {score}"

    def _cautions(self) -> list[str]:
        return wording.cautions(self.baseline, self.experiments, self.is_tuned_on)

    @property
    def _score(self) -> Score:
        return self.experiments[0].scores[0]

    @cached_property
    def _varied(self) -> list[str]:
        names = ("dataset", *GRID, "window", "train_rows")
        return [name for name in names if len({row.get(name) for row in self.rows}) > 1]

    def _setting(self, row: Row) -> str:
        forms = {"train_rows": "{:,} rows", "window": "window {:g}"}
        said = (forms.get(name, "{}").format(row[name]) for name in self._varied if name in row)
        return printable(f" ({', '.join(said)})") if self._varied else ""

    def _table(self) -> str:
        experiment, first = self.experiments[0], self.rows[0]
        usual = [SCORES[name] for name in USUAL_SCORES[experiment.task.name]]
        cells: dict[str, list] = {
            name: [row.get(name, "") for row in self.rows] for name in self._varied
        }
        cells["k"] = [row["k"] for row in self.rows]
        if "correct" in first and not {"score", "repeats"} & first.keys():
            cells["correct"] = [row["correct"] for row in self.rows]
        for score in dict.fromkeys([*experiment.scores, *usual]):
            low, high = score.interval_columns
            cells[score.label] = self._figures(score.column, score)
            if score is self._score and low in first:
                ends = self._figures(low, score), self._figures(high, score)
                cells["95% interval"] = list(map(" to ".join, zip(*ends, strict=True)))
            for column, head in (("{}_sd", "{} sd"), ("train_{}", "train {}")):
                if column.format(score.column) in first:
                    cells[head.format(score.label)] = self._figures(
                        column.format(score.column), score
                    )
        is_marked = len(self.rows) > 1 and self.baseline.standing != "no better"
        cells[""] = ["*" if is_marked and row is self.best else "" for row in self.rows]
        alignment = "".join("<" if name in ("dataset", *GRID) else ">" for name in cells)
        return wording.table([list(cells), *zip(*cells.values(), strict=True)], alignment)

    def _figures(self, column: str, score: Score) -> list[str]:
        return [wording.figure(row[column], score) for row in self.rows]


def _blank_rows(experiment: Experiment, sizes: list[int], ks: Sequence[int]) -> Iterator[Row]:
    """Lay out the rows with no scores yet, so that the chart's options can be checked."""
    blank = dict.fromkeys([*USUAL_COLUMNS[experiment.task.name], experiment.scores[0].column], 0)
    for model, size in product(experiment.models, sizes):
        sized = blank | ({"train_rows": size} if experiment.samples[0] else {})
        yield from (experiment.row(model, k, sized) for k in ks if k <= size)


def _training_scores(
    runner: Runner, experiment: Experiment, models: list[Model], split: Split, ks: list[int]
) -> list[Row]:
    """Score the training rows on themselves, for each model at each k."""
    data, fold = experiment.data, _own_fold(split)
    truths = data.train.targets[fold.tested_positions(data)]
    by_model = runner.predict(data, [fold], models, ks, experiment.needs_proba)
    found = (with_truth(experiment.task, each, truths) for by_k in by_model for each in by_k)
    return [
        {f"train_{score.column}": score.measure(each).value for score in experiment.scores}
        for each in found
    ]


def _own_fold(split: Split) -> Fold:
    """Give the fold that tests its own training rows."""
    train = split.typical_training_rows()
    return Fold(train, train)


def _sharing_a_search(models: list[Model]) -> list[list[Model]]:
    runs = groupby(models, lambda m: (m.options.metric, m.options.window, m.options.scale))
    return [list(same) for _, same in runs]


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


def _mean_of_draws(
    draws: Iterable[Iterable[tuple[Row, np.ndarray]]], scores: Sequence[Score]
) -> Iterator[tuple[Row, np.ndarray]]:
    """Average each setting's columns and (rows,) terms over the draws, holding one at a time."""
    rows: defaultdict[int, list[Row]] = defaultdict(list)
    sums: dict[int, np.ndarray] = {}
    for draw in draws:
        for setting, (row, terms) in enumerate(draw):
            rows[setting].append(row)
            sums[setting] = sums[setting] + terms.astype(float) if setting in sums else terms
    for setting, repeats in rows.items():
        if len(repeats) == 1:
            yield repeats[0], sums[setting]
        else:
            yield _mean_row(repeats, scores), sums.pop(setting) / len(repeats)


def _mean_row(rows: Sequence[Row], scores: Sequence[Score]) -> Row:
    """Average the columns, and add each score's deviation.

    An interval covers the luck of the scored rows. It is widened by that of the draws.
    """
    by_column = {name: np.array([row[name] for row in rows], float) for name in rows[0]}
    columns: Row = {name: _mean(values) for name, values in by_column.items()}
    columns["total"] = rows[0]["total"]
    for score in SCORES.values():
        low, high = score.interval_columns
        if score in scores or low in columns:
            middle = columns[score.column]
            deviation = root_mean_square(by_column[score.column] - middle)
            deviation *= math.sqrt(len(rows) / (len(rows) - 1))
            columns[f"{score.column}_sd"] = deviation
        if low in columns:
            half = t_quantile(len(rows) - 1) * deviation / math.sqrt(len(rows))
            columns[low] = max(middle - math.hypot(middle - columns[low], half), score.bounds[0])
            columns[high] = min(middle + math.hypot(columns[high] - middle, half), score.bounds[1])
    return columns | {"repeats": len(rows)}


def _mean(values: np.ndarray) -> float:
    """Average (draws,) values. An interval that rests on one row or group has an infinite end."""
    return mean(values) if np.isfinite(values).all() else float(values.mean())
