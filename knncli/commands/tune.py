"""`knn tune`: choose a model on the training rows, and score it on rows that had no part in that."""

import re
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from knncli.columns.dataset import Dataset
from knncli.commands import wording
from knncli.commands.config import as_toml, column_settings, hashes_to_store, model_settings
from knncli.commands.evaluate import EvaluateOptions, Evaluation
from knncli.commands.fit import FitJob, FitOptions, FittedModel
from knncli.commands.formats import Columns, columns_of
from knncli.commands.job import (
    Files,
    Job,
    JsonOptions,
    Provenance,
    ReportOptions,
    Result,
    csv_path,
    files_of_stem,
    load_data,
    out_option,
)
from knncli.console import Console
from knncli.errors import InputError
from knncli.evaluation import importance, tuning
from knncli.evaluation.dependence import Dependence
from knncli.evaluation.experiment import Row, make_experiment
from knncli.evaluation.importance import Curve
from knncli.evaluation.options import ExperimentOptions, SpeedOptions, SplitOptions
from knncli.evaluation.runner import Runner, check_memory, open_runner
from knncli.evaluation.scores import Score
from knncli.evaluation.selection import InnerFolds, with_options
from knncli.evaluation.splits import OWN_ROWS, Fold, inner_split
from knncli.evaluation.tuning import Trial, Tuner
from knncli.model.model import Model
from knncli.model.options import GRID, ModelOptions, several
from knncli.model.piecewise import VOTERS
from knncli.model.predictions import Predictions
from knncli.options import KS, LEAVE_ONE_OUT, Option, Section
from knncli.search.metrics import check_method

if TYPE_CHECKING:
    import pandas as pd

    from knncli.plots.style import Chart

NARROWING = (*GRID, "learn", "window")
OUTER_FOLDS, MOST_OUTER_FOLDS = 5, 50
MOST_FOLDED_ROWS = 5000  # a hold-out from more is large enough, and takes a sixth of the time
HELD_OUT_SHARE, MOST_HELD_OUT = 0.2, 10_000
FEWEST_ROWS = 30  # among fewer, the best of many settings is mostly the luckiest
INNER_FOLDS, SHARED_FOLDS = 4, range(4, 7)
MOST_INNER_ROWS = 5000  # scoring more would cost time, and seldom change the choice
MOST_LEARNING_ROWS = 2000  # where each further fold takes another fit
PRINTED_TRIALS, PRINTED_COLUMNS, DRAWN_BARS, DRAWN_CURVES = 6, 8, 20, 9
TOO_SMALL = (
    "There are too few training rows, groups or times to tune on, so these are the defaults."
)


def _narrowing(name: str, what: str, example: str) -> Option[Any]:
    option = several(ModelOptions.declared()[name])
    return replace(
        option, section=Section.MODEL, default=(), help=f"Try only these {what}, as in {example}."
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class TuneOptions(JsonOptions, ExperimentOptions):
    omitted = ("sample", "sample_per_class")

    k: Option[tuple[int, ...]] = Option(
        Section.MODEL, KS, "Try only these numbers of neighbours, as in 1..9 or 1,3,5.", ()
    )
    metric: Option[tuple[Any, ...]] = _narrowing("metric", "distances", "l1,l2,cosine")
    weights: Option[tuple[str, ...]] = _narrowing("weights", "vote weights", "uniform,distance")
    scale: Option[tuple[str, ...]] = _narrowing("scale", "scalings", "none,standard")
    learn: Option[tuple[str, ...]] = _narrowing(
        "learn", "ways to learn the distance", "none,weights"
    )
    window: Option[tuple[float, ...]] = _narrowing("window", "windows of dtw", "0,0.05,0.1")
    positive: Option[str | None] = ModelOptions.variant("positive")
    folds: Option[int | str | None] = SplitOptions.variant(
        "folds",
        help=(
            "Score the choice by nested cross-validation, which tunes again in each of N folds. "
            "By default, the test set is scored if there is one; otherwise 5 folds are used, or "
            "one hold-out if there are over 5,000 rows."
        ),
    )
    out: Option[str | None] = out_option(
        "Save the chosen settings as PATH.toml. All that were tried go in PATH-trials.csv, and "
        "the chart in PATH.png; end PATH in .svg or .pdf for that kind. By default, the files "
        "go in results/."
    )
    plot: Option[bool] = ReportOptions.variant("plot")
    predictions: Option[str | None] = EvaluateOptions.variant("predictions")


class TuneJob(Job):
    """Find the best k, metric, scaling and vote weights for a data set.

    The choice is scored on rows that played no part in it, and saved in a file that other
    commands take with --config.

    \b
    Example:
      knn tune --dataset wine --out best.toml
    """

    options: TuneOptions
    default_ending = "toml"

    def check(self) -> None:
        options = self.options
        if "auto" in options.scale:
            raise InputError(
                "`knn tune` chooses the scaling itself, so it does not take --scale auto. Leave "
                "that out, or list some to try, as in --scale none,standard."
            )
        data = load_data(options, self.console)
        dependence = Dependence(data, self.console, options.threads)
        own_split = _outer_split(options, dependence)
        self.scoring = ExperimentOptions.of(options, **own_split)
        first_listed = {name: (getattr(options, name) or [None])[0] for name in NARROWING}
        if any(metric.is_for_series for metric in options.metric[1:]):
            first_listed["window"] = None  # the first metric may have no use for one
        default = ModelOptions(positive=options.positive, **first_listed)
        experiment = make_experiment(dependence, self.scoring, default, bool(own_split))
        self.experiment = experiment
        split, score = experiment.split, experiment.scores[0]
        if len(split.held_out or ()) > MOST_OUTER_FOLDS or split.leaves_own_out:
            raise InputError(
                f"Tuning again in each of over {MOST_OUTER_FOLDS} folds would take too long, and "
                f"so would --folds {LEAVE_ONE_OUT}. Use --folds {OUTER_FOLDS}."
            )
        experiment.check_k(min(options.k, default=1), voters := split.fewest_voters())
        check_memory(len(split.positions), max(options.k or [VOTERS]))
        self.default = with_options(experiment.models[0], k=min(options.k or (*default.k, voters)))

        class_weights = tuning.objective_of(score).class_weights
        base = ModelOptions(positive=options.positive, class_weights=class_weights)
        narrowed = {name: getattr(options, name) for name in ("k", *NARROWING)}
        self.candidates = tuning.candidate_models(data, experiment.task, base, narrowed)
        for added in _additions(options, data):
            with suppress(InputError):  # what nobody asked for must not stop the job
                settings = column_settings(options, data, experiment.task) | added
                wider = load_data(TuneOptions.of(options, **settings), Console(quiet=True))
                self.candidates += tuning.candidate_models(wider, experiment.task, base, narrowed)
                flags = (f"--{option} {','.join(names)}" for option, names in added.items())
                self.console.note(f"Also trying {' '.join(flags)}.")
        self._give_up_unsuited_search()
        # With one fold, its choice is the one that is saved. With more, all the rows make another.
        self.pools = [fold.train for fold in split.folds()]
        self.pools += [None] if len(self.pools) > 1 else []
        tuners = [tuner for at in range(len(self.pools)) if (tuner := self._tuner(at))]
        is_enough = Fold(self.pools[-1]).voters(data) >= FEWEST_ROWS
        self.tuners = tuners if is_enough and len(tuners) == len(self.pools) else []

    def files(self) -> Files:
        options, experiment, given = self.options, self.experiment, self.options.changed()
        narrowed = [f"{name} {tuple(map(str, given[name]))}" for name in NARROWING if name in given]
        provenance = Provenance(given, [experiment.data], experiment.models, options.k)
        out = options.out and re.sub(r"(?i)(?<=[^/\\])\.toml$", "", options.out)
        stem = provenance.default_stem("tune", (), *narrowed)
        (settings, _), chart = files_of_stem(out, stem, ["toml", "png"])
        files = [(settings, "toml"), (Path(f"{settings.with_suffix('')}-trials.csv"), "csv")]
        if options.plot and self.tuners:
            files.append(chart)
        if options.predictions:
            files.append((csv_path(options.predictions), "predictions"))
        return files

    def run(self) -> "Tuning":
        data, split = self.experiment.data, self.experiment.split
        inner, folds = self.tuners[-1].inner if self.tuners else None, list(split.folds())
        selection_score = tuning.objective_of(self.experiment.scores[0]).selection_score
        harms, curves = dict[int, float](), []
        queries = len(split.positions) + importance.importance_queries(data) * bool(inner)
        with self._runner(self.tuners, queries) as runner:
            trials = tuning.race(runner, self.tuners, self.candidates) if inner else []
            models = [each[0].model for each in trials] or [self.default] * len(self.pools)
            predictions = runner.in_parallel(
                lambda pair: runner.predict_once(
                    pair[1].data, pair[0], pair[1], pair[1].options.k[0]
                ),
                list(zip(folds, models, strict=False)),
                data,
            )
            model, data = models[-1], models[-1].data
            if inner:
                # A fold that the saved model has not seen may have too few rows for its k.
                fit = with_options(model, k=min(model.options.k[0], folds[-1].voters(data)))
                harms = importance.permutation_importance(
                    runner, data, folds[-1], fit, selection_score
                )
            if model.options.learn == "curves":
                mattered = [column for column, harm in harms.items() if harm > 0][:DRAWN_CURVES]
                curves = [
                    importance.learned_curve(runner, data, folds[-1], model, c) for c in mattered
                ]
        data.check_unchanged()
        given, ks = self.scoring.changed() | model.options.changed(), model.options.k
        evaluation = Evaluation(
            replace(self.experiment, split=replace(split, data=data), models=[model]),
            Predictions.joined(predictions),
            list(ks),
            Provenance(given, [data], [model], ks),
        )
        return Tuning(
            model,
            trials[-1] if trials else [],
            inner,
            selection_score,
            evaluation,
            {data.feature_names[column]: harm for column, harm in harms.items()},
            curves,
            column_settings(self.options, data, model.task),
            hashes_to_store(data, self.pools[-1]) if trials else [],
            self.options,
        )

    def settings_and_model(self) -> tuple[dict[str, Any], FittedModel]:
        """Give those of the result of `run`, without the work of scoring them."""
        model = self.default
        if self.tuners:
            with self._runner(self.tuners[-1:], 0) as runner:
                model = tuning.race(runner, self.tuners[-1:], self.candidates)[0][0].model
        settings = column_settings(self.options, model.data, model.task) | model_settings(model)
        return settings, _fit_choice(self.options, model.data, settings)

    def _runner(self, tuners: Sequence[Tuner], more_queries: int) -> AbstractContextManager[Runner]:
        queries = more_queries + sum(tuner.queries(len(self.candidates)) for tuner in tuners)
        return open_runner(self.scoring, self.console, queries, len(self.candidates))

    def _tuner(self, place: int) -> Tuner | None:
        """Split one pool's rows for trials, if they can be, at the ks that they allow."""
        asked, seed, outer = self.options.k, self.options.seed, self.experiment.split
        try:
            fold, least = Fold(self.pools[place]), min(asked, default=2)
            split = inner_split(self.experiment.dependence, fold, seed, least, INNER_FOLDS)
        except InputError:  # there is only one group or time
            return None
        held_out = outer.held_out or ()
        is_alike = split.constraints is outer.constraints and split.constraints.times is None
        if is_alike and len(held_out) in SHARED_FOLDS:
            # With the other outer folds as inner ones, a fit without two folds serves the choice
            # for each of them. Folds that pair off in this way share their heats too.
            others = sorted(set(range(len(held_out))) - {place}, key=lambda at: at == place ^ 1)
            split = replace(split, held_out=[held_out[at] for at in others])
        learns = any(models[0].reads_labels for models in self.candidates)
        most_rows = MOST_LEARNING_ROWS if learns else MOST_INNER_ROWS
        inner = InnerFolds.of(split.unseen_by_steps(seed, INNER_FOLDS), seed, most_rows)
        voters = inner.fewest_voters()
        if asked:
            inner.check_k(asked[0])
        ks = [k for k in asked if k <= voters] or [k for k in tuning.KS if k <= voters / 2]
        return Tuner(self.experiment.scores[0], inner, ks, bool(asked), seed) if ks else None

    def _give_up_unsuited_search(self) -> None:
        """Drop a `--search` that some metric cannot use, since it must not change the result."""
        try:
            for models in self.candidates:
                check_method(self.scoring.search, models[0].options.metric)
        except InputError:
            self.console.note(
                f"--search {self.scoring.search} does not work with every metric that is tried, "
                "so --search auto is used."
            )
            self.scoring = replace(self.scoring, search="auto")


@dataclass(repr=False)
class Tuning(Result):
    """`.table` lists what was tried. Its scores made the choice; `.evaluation` has a fair one.

    Args:
        trials: The chosen one, the other finalists, and those that the heat dropped.
        inner: The folds that they were tried on; None if there were too few rows for any.
        selection_score: The score that they were ranked by.
        evaluation: The score on rows that took no part in the choice that predicted them.
        importance: How much worse the selection score gets when a column is shuffled.
        curves: Those of the columns that mattered, if the model learned any.
        column_options: Those that say how the columns were read.
        hashes: Those of some rows that made the choice.
    """

    choice: Model
    trials: list[Trial]
    inner: InnerFolds | None
    selection_score: Score
    evaluation: Evaluation
    importance: dict[str, float]
    curves: list[Curve]
    column_options: dict[str, Any]
    hashes: list[int]
    options: TuneOptions

    def __post_init__(self) -> None:
        self.missed_gate, self.has_chart = self.evaluation.missed_gate, bool(self.trials)

    @property
    def settings(self) -> dict[str, Any]:
        """All that the config file holds, as keywords for `predict` or any other call."""
        return self.column_options | model_settings(self.choice)

    @cached_property
    def model(self) -> FittedModel:
        """The choice, fitted on all the training rows, as `knn fit --config` would."""
        return _fit_choice(self.options, self.choice.data, self.settings)

    @property
    def score(self) -> float:
        """The first score, on rows that took no part in the choice."""
        return self.evaluation.row[self._score.column]

    @property
    def predictions(self) -> "pd.DataFrame":
        """The predictions that `score` rests on."""
        return self.evaluation.predictions

    @property
    def toml(self) -> str:
        """The text of the file for `--config`."""
        data = self.evaluation.experiment.data
        remarks = [
            f"Chosen by `knn tune` on {data.name}. Give this file to a command with --config."
        ]
        remarks.append(f"{self._fair_rows()}: {self._fair_score()}." if self.trials else TOO_SMALL)
        return as_toml(remarks, [self.column_options, model_settings(self.choice)], self.hashes)

    def render(self, form: str) -> bytes:
        if form == "predictions":
            return self.evaluation.render(form)
        return self.toml.encode() if form == "toml" else super().render(form)

    def columns(self) -> Columns:
        return columns_of(self._rows)

    def document(self) -> dict:
        document = {"choice": model_settings(self.choice), "is_tuned": bool(self.trials)}
        document |= self.evaluation.document()
        return document | {"trials": self._rows, "importance": self.importance}

    def summary(self) -> list[str]:
        lines = [f"Choice: {_described(self.choice)}", *([] if self.trials else [TOO_SMALL]), ""]
        return [*lines, f"{self._fair_rows()}:", *self.evaluation.summary()[1:]]

    def report(self) -> str:
        experiment, inner = self.evaluation.experiment, self.inner
        lines = [wording.about_data(experiment.data, experiment.task), ""]
        if inner:
            lines += [
                f"Tried {len(self.trials)} settings, each at its best k; the {len(self._finalists)} "
                f"best on {len(inner.positions):,} training rows ({inner.name}).",
                "These scores were used to choose, so they are optimistic. * marks the choice: "
                "the simplest setting that is about as good as the best.",
                self._leaders(),
                "",
            ]
        if self.importance:
            leading = list(self.importance.items())[:PRINTED_COLUMNS]
            harms = [["", name, f"{harm:z.3g}"] for name, harm in leading]
            lines += [f"Columns that mattered ({self._harm()}):", wording.table(harms, "<<<"), ""]
        return "\n".join([*lines, *self.summary()])

    def figure(self) -> "Chart":
        """Draw the columns that mattered or, for images, the settings that were tried."""
        from knncli.plots.evaluation import draw_bars

        if not self.trials:
            raise TypeError(f"There is no chart. {TOO_SMALL}")
        name = wording.title_of(self.evaluation.experiment.data.name)
        cautions = self.evaluation.cautions()
        title = [f"Choice: {_described(self.choice)}", f"{self._fair_rows()}: {self._fair_score()}"]
        if not self.importance:
            trials = self._finalists[:DRAWN_BARS]
            return draw_bars(
                [(_described(trial.model), trial.selection.value) for trial in trials],
                f"{wording.sentence(self.selection_score.label)} on training rows "
                f"({'lower' if self.selection_score.is_loss else 'higher'} is better)",
                [f"Settings tried on {name}", *title],
                cautions,
            )
        count, drawn = len(self.evaluation.experiment.data.feature_names), len(self.importance)
        which = f"The {drawn} of {count:,} columns" if count > drawn else "Columns"
        heading = f"{which} that mattered in {name}"
        axis_name = wording.sentence(self._harm())
        return draw_bars(
            list(self.importance.items()), axis_name, [heading, *title], cautions, self.curves
        )

    @property
    def _score(self) -> Score:
        return self.evaluation.experiment.scores[0]

    @property
    def _finalists(self) -> list[Trial]:
        """The trials that were scored on the same rows as the choice."""
        return [each for each in self.trials if not each.is_dropped]

    @cached_property
    def _rows(self) -> list[Row]:
        """Lay out the trials. A setting has a column only if some trial uses it."""
        models = [trial.model for trial in self.trials] or [self.choice]
        names = dict.fromkeys(name for model in models for name in model_settings(model))
        rows = [{"chosen": model is self.choice} | model_settings(model, names) for model in models]
        used = dict.fromkeys(name for model in models for name in model.data.requested)
        for row, model in zip(rows, models, strict=True):
            row |= {name: ",".join(model.data.requested.get(name, ())) for name in used}
        for row, trial in zip(rows, self.trials, strict=False):
            row[f"tuning_{self.selection_score.column}"] = trial.selection.value
            row[f"tuning_{self._score.column}"] = trial.score.value
            row["tuning_rows"] = len(trial.score.terms)
        return rows

    def _leaders(self) -> str:
        scores = list(dict.fromkeys([self.selection_score, self._score]))
        lines = [["", *(score.label for score in scores), "setting"]]
        for trial in self._finalists[:PRINTED_TRIALS]:
            figures = map(wording.figure, (trial.selection.value, trial.score.value), scores)
            lines.append(["*" * (trial.model is self.choice), *figures, _described(trial.model)])
        return wording.table(lines, f"<{'>' * len(scores)}<")

    def _harm(self) -> str:
        change = "rise" if self.selection_score.is_loss else "fall"
        return f"{change} in {self.selection_score.label} when the column is shuffled"

    def _fair_rows(self) -> str:
        split = self.evaluation.experiment.split
        if split.name == OWN_ROWS:
            return f"On {len(split.positions):,} of the training rows"
        again = ", tuned afresh in each" if len(split.held_out or ()) > 1 and self.trials else ""
        return f"On {len(split.positions):,} unseen rows ({split.name}{again})"

    def _fair_score(self) -> str:
        return wording.about_score(self._score, self.evaluation.row)


def _fit_choice(options: TuneOptions, data: Dataset, settings: dict[str, Any]) -> FittedModel:
    """Fit the settings on data that is loaded already, and so has its columns as they say."""
    of_model = {name: value for name, value in settings.items() if name in ModelOptions.declared()}
    shared = {name: getattr(options, name) for name in ("seed", *SpeedOptions.declared())}
    asked = FitOptions(data, **of_model, **shared | {"search": "auto"})
    saved = FitJob(asked, Console(options.quiet)).run().saved
    return FittedModel(replace(saved, given=settings | saved.given))


def _described(model: Model) -> str:
    leaving_out = ["weights"] if model.options.rule != "vote" else []
    phrases = [f"k = {model.options.k[0]}", *wording.about_models([model], leaving_out)]
    return ", ".join(phrases + [f"with {option}" for option in model.data.requested])


def _additions(options: TuneOptions, data: Dataset) -> list[dict[str, list[str]]]:
    """List each way to add the dates and text that were left out, if the data can be read again."""
    paths = (each for each in (options.data, options.test) if isinstance(each, str))
    is_stream = any(each == "-" or Path(each).is_fifo() for each in paths)
    if data.encoder is None or is_stream or isinstance(options.data, Dataset):
        return []
    unused = [
        (option, [*data.requested.get(option, ()), *names])
        for option, names in data.encoder.unused.items()
    ]
    return [dict(some) for count in (1, 2) for some in combinations(unused, count)]


def _outer_split(options: TuneOptions, dependence: Dependence) -> dict:
    """Give the option that splits the rows, where neither the user nor the data does."""
    if options.folds or options.test_size or dependence.data.test is not None:
        return {}
    count, constraints = len(dependence.data.train.rows), dependence.inferred
    groups = constraints.blocks
    if count > MOST_FOLDED_ROWS and (groups is None or len(np.unique(groups)) > MOST_OUTER_FOLDS):
        return {"test_size": float(f"{min(HELD_OUT_SHARE, MOST_HELD_OUT / count):.1g}")}
    units = count - (constraints.times is not None) if groups is None else len(np.unique(groups))
    return {"folds": max(2, min(OUTER_FOLDS, units))}
