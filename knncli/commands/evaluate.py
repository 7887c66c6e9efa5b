"""`knn evaluate`: score one model, choosing k within each fold if there are several."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from knncli.commands import wording
from knncli.commands.charts import CHARTS, MOST_CONFUSION_CLASSES, ChartData
from knncli.commands.config import ConfigOptions, scores_tuned_rows
from knncli.commands.formats import Columns, as_csv, as_frame, columns_of, probability_columns
from knncli.commands.job import (
    Files,
    Job,
    JsonOptions,
    Provenance,
    Result,
    csv_path,
    files_of_stem,
    load_data,
    out_option,
)
from knncli.commands.saved import SavedChoice, SavedOptions, given_of, with_saved
from knncli.errors import InputError
from knncli.evaluation.conformal import Ranges
from knncli.evaluation.dependence import Dependence
from knncli.evaluation.experiment import USUAL_SCORES, Experiment, Row, make_experiment
from knncli.evaluation.options import ExperimentOptions
from knncli.evaluation.runner import check_memory, open_runner
from knncli.evaluation.scores import SCORES, Score
from knncli.evaluation.selection import Chooser
from knncli.evaluation.splits import DEFAULT_FOLDS, Split
from knncli.io.options import DataOptions
from knncli.model import exact
from knncli.model.model import Task
from knncli.model.options import ChoosingOptions
from knncli.model.predictions import Predictions
from knncli.options import SWITCH, Option, Options, Section, number_where
from knncli.text import printable

if TYPE_CHECKING:
    import pandas as pd

    from knncli.plots.style import Chart

MOST_NESTED_SEARCHES = 2000
KEPT_NEIGHBOURS = 5  # for the chart of mistakes
MOST_PRINTED_CLASSES = 20
_COUNTS = {
    "tied_votes": "Predictions decided by a tied vote",
    "tied_distances": "Predictions with a tie at the k-th distance",
    "identical_rows": "Test rows with an identical training row",
}


@dataclass(frozen=True, eq=False, kw_only=True)
class ProbaOptions(Options):
    """How sure each prediction is."""

    proba: Option[bool] = Option(
        Section.OUTPUT,
        SWITCH,
        "Add each class's probability (its share of the vote) to the predictions.",
        False,
    )

    interval: Option[float | None] = Option(
        Section.OUTPUT,
        number_where(lambda x: 0 < x < 1, "a fraction between 0 and 1, such as 0.9 for 90%"),
        "In regression, give each prediction a range that holds the truth this often, as in 0.9.",
    )

    def check_suits(self, task: Task) -> None:
        if self.interval and task.classes:
            raise InputError(
                "--interval gives a range for a number, and these are classes. Use --proba, or "
                "pass --task regress."
            )
        if self.proba and not task.classes:
            raise InputError(
                "--proba gives the probability of each class, and a regression has no classes. "
                "Leave it out, or pass --task classify."
            )


@dataclass(frozen=True, eq=False)
class EvaluateOptions(
    JsonOptions, ProbaOptions, SavedOptions, ConfigOptions, ChoosingOptions, ExperimentOptions
):
    data: Option[Any] = DataOptions.variant("data", is_required=False)
    _: KW_ONLY
    out: Option[str | None] = out_option("Also save the results as PATH.csv and PATH.json.")
    predictions: Option[str | None] = out_option(
        "Save each scored row's prediction in this CSV file, which `knn compare` can read.",
        Section.OUTPUT,
    )


def range_columns(task: Task, predicted: np.ndarray, half_widths: np.ndarray) -> dict[str, list]:
    ends = {"low": predicted - half_widths, "high": predicted + half_widths}
    return {f"prediction_{end}": task.as_text(values) for end, values in ends.items()}


class EvaluateJob(Job):
    """Score one model on rows that it was not trained on.

    The report has a 95% confidence interval, the scores of each class, and a baseline that
    ignores the features.

    \b
    Example:
      knn evaluate --dataset wine --k 1..20 --min-accuracy 0.9
    """

    options: EvaluateOptions

    def check(self) -> None:
        if self.options.model is not None and self.options.test is None:
            raise InputError("--model needs rows to be scored on. Give them with --test.")
        options, self.saved = with_saved(self.options)
        self.options, data = options, load_data(options, self.console)
        dependence = Dependence(data, self.console, options.threads)
        experiment = make_experiment(dependence, options, options)
        options.check_suits(experiment.task)
        models, (sample, *others) = experiment.models, experiment.samples
        if others:
            raise InputError(
                "This command takes one sample size. To compare several, use `knn sweep-k`."
            )
        split = experiment.split.sampled(sample)
        if len(options.k) > 1 or len(models) > 1 or options.interval:
            split = _for_nested_choice(split, dependence, models[0].reads_labels)
        experiment.check_k(options.k[-1], split.fewest_voters())
        check_memory(len(split.positions), options.k[-1])
        self.experiment = replace(experiment, split=split)
        self.chooser: Chooser | SavedChoice = (
            SavedChoice(self.saved.restored(models, data))
            if self.saved
            else Chooser(dependence, models, experiment.scores[0], options.seed)
        )
        self.queries = len(split.positions) + sum(map(self.chooser.check, split.folds()))
        self.provenance = Provenance(given_of(options, self.saved), [data], models, options.k)

    def files(self) -> Files:
        out, predictions, files = self.options.out, self.options.predictions, []
        if out:
            files += files_of_stem(
                out, self.provenance.default_stem("evaluate", ()), ["csv", "json"]
            )
        return files + ([(csv_path(predictions), "predictions")] if predictions else [])

    def run(self) -> "Evaluation":
        options, experiment, split = self.options, self.experiment, self.experiment.split
        has_positive = experiment.task.positive is not None
        needs_proba = experiment.needs_proba or options.proba or has_positive
        batches: list[Predictions] = []
        chosen, windows, neighbours, tied_distances = [], [], [], 0
        kept = self.saved.calibration if self.saved else None
        ranges = Ranges(options.interval, experiment.dependence, options.seed, kept)
        with open_runner(options, self.console, self.queries) as runner:
            for fold in split.folds():
                model = self.chooser.choose(runner, fold)
                chosen.append(k := model.options.k[0])
                windows.append(model.options.window)
                listed = ranges.prepare(runner, fold, model)
                for found in runner.search(split.data, fold, [model], listed, needs_proba):
                    batches += model.predict(found, [k])
                    ranges.add(found, batches[-1].predicted)
                    neighbours.append(found.training_positions(min(KEPT_NEIGHBOURS, k)))
                    tied_distances += int((found.near.voter_counts(k) > k).sum())
        split.data.check_unchanged()
        predictions = Predictions.joined(batches)
        return Evaluation(
            experiment,
            predictions,
            chosen,
            self.provenance,
            chosen_windows=windows if len(experiment.models) > 1 else [],
            neighbours=np.concatenate([rows[:, : min(chosen)] for rows in neighbours]),
            counts={
                "tied_votes": int(predictions.is_tied.sum()),
                "tied_distances": tied_distances,
                "identical_rows": split.identical_rows(),
            },
            half_widths=ranges.half_widths(),
            lists_proba=options.proba,
            is_tuned_on=scores_tuned_rows(options, split) if options.config else None,
            threads=options.threads,
        )


@dataclass(repr=False)
class Evaluation(Result):
    """The scores of an experiment's one model. Arrays follow its tested rows, fold after fold.

    Args:
        chosen_ks: The k of each fold.
        chosen_windows: The window of each fold, where the experiment has a model for several.
        neighbours: (rows, a few) the nearest voters, as places in the training part.
        counts: How many rows were tied or identical, by the keys of `_COUNTS`.
        half_widths: (rows,) how far each `--interval` goes on either side of its prediction.
        lists_proba: The file of predictions has a probability for each class.
        is_tuned_on: `--config` was tuned on rows that are scored. None means that there is none.
    """

    experiment: Experiment
    predicted: Predictions
    chosen_ks: list[int]
    provenance: Provenance
    chosen_windows: list = field(default_factory=list)
    neighbours: np.ndarray = field(default_factory=lambda: np.empty((0, 0), np.intp))
    counts: dict[str, int] = field(default_factory=dict)
    half_widths: np.ndarray | None = None
    lists_proba: bool = False
    is_tuned_on: bool | None = None
    threads: int | None = None

    def __post_init__(self) -> None:
        experiment, model, split = self.experiment, self.experiment.models[0], self.experiment.split
        self.found = experiment.with_truth(self.predicted)
        columns, terms = experiment.measure(self.found)
        usual_k = _commonest(self.chosen_ks)
        if self.chosen_windows:
            window = _commonest(self.chosen_windows)
            model = next(each for each in experiment.models if each.options.window == window)
            columns = {"chosen_window": window} | columns
        if len(model.options.k) > 1:
            columns = {"chosen_k": usual_k} | columns
        if self.half_widths is not None:
            columns["interval"] = self.provenance.given["interval"]
            columns["coverage"] = float(np.mean(np.abs(self.found.errors) <= self.half_widths))
            columns["width"] = 2 * exact.mean(self.half_widths)
        if split.sample:
            columns["train_rows"] = split.fewest_voters() + split.leaves_own_out
        self.row = experiment.row(model, usual_k, columns)
        self.baseline = experiment.baseline(self.row, terms)
        self.missed_gate = experiment.missed_gates(self.row)
        self.has_chart = len(self.classes()) <= MOST_CONFUSION_CLASSES

    @cached_property
    def predictions(self) -> "pd.DataFrame":
        """The rows of the `--predictions` file, as a data frame."""
        return as_frame(self._prediction_columns(), self.classes())

    def classes(self) -> Sequence[str]:
        return self.experiment.task.classes

    def columns(self) -> Columns:
        return columns_of([self.row])

    def render(self, form: str) -> bytes:
        return as_csv(self._prediction_columns()) if form == "predictions" else super().render(form)

    def figure(self, chart: str | None = None) -> "Chart":
        """Draw "confusion", "mistakes" or "fit"; by default, the first that suits the task."""
        chart = chart or ("confusion" if self.classes() else "fit")
        if chart not in CHARTS:
            raise InputError(f"There is no chart {chart!r}. Use one of: {', '.join(CHARTS)}.")
        CHARTS[chart].check(self.experiment)
        shown = self.experiment, self.found, self.row, self.neighbours, self.cautions()
        return CHARTS[chart].draw(ChartData(*shown, self.threads))

    def document(self) -> dict:
        details: dict = {"baseline": self.baseline.row, "against_baseline": self.baseline.standing}
        details |= self.counts | {"cautions": self.cautions()}
        if self.is_tuned_on is not None:
            details["scores_tuned_rows"] = self.is_tuned_on
        if "chosen_k" in self.row:
            details |= {"chosen_k": self.row["k"], "chosen_k_by_fold": self.chosen_ks}
        if windows := self.chosen_windows:
            details |= {"chosen_window": self.row["window"], "chosen_window_by_fold": windows}
        for score, (value, interval) in self._scores.items():
            details |= {score.column: value, f"{score.column}_interval": interval}
        if classes := self.classes():
            positive, is_few = self.found.positive, len(classes) <= MOST_CONFUSION_CLASSES
            details |= {} if positive is None else {"positive": classes[positive]}
            details["per_class"] = self._per_class()
            details["confusion"] = self.found.confusion().tolist() if is_few else None
        return {"rows": [self.row]} | details | self.provenance.document()

    def summary(self) -> list[str]:
        lines, ks = [f"k: {self.row['k']}"], self.experiment.models[0].options.k
        if len(ks) > 1:
            lines = [
                f"k: {self.row['k']}, chosen from {wording.k_list(ks)} using only the training rows"
            ]
        if len(chosen := sorted(set(self.chosen_ks))) > 1:
            lines[0] += f" (the most common choice; the folds chose {wording.k_list(chosen)})"
        if windows := set(self.chosen_windows):
            lines.append(
                f"Window: {self.row['window']:g}, chosen using only the training rows"
                + " (the most common choice of the folds)" * (len(windows) > 1)
            )
        for score, (value, interval) in self._scores.items():
            said = wording.about_score(score, self.row | {score.column: value})
            if score.is_about_positive and self.found.positive is not None:
                said += printable(f" for {self.classes()[self.found.positive]!r}")
            low, high = (wording.figure(end, score) for end in interval)
            lines.append(f"{wording.sentence(said)}, 95% interval {low} to {high}")
        if self.half_widths is not None:
            lines.append(
                f"{self.row['interval'] * 100:g}% prediction intervals: coverage "
                f"{wording.figure(self.row['coverage'])}, mean width "
                f"{wording.figure(self.row['width'], SCORES['rmse'])}"
            )
        lines.append(wording.about_baseline(self.baseline, self.experiment.scores[0]))
        lines += [f"{_COUNTS[name]}: {count}" for name, count in self.counts.items() if count]
        return lines + self.cautions()

    def brief(self) -> list[str]:
        score = wording.about_score(self.experiment.scores[0], self.row)
        return [f"k = {self.row['k']}, {score}", *self.cautions()]

    def cautions(self) -> list[str]:
        return wording.cautions(self.baseline, [self.experiment], bool(self.is_tuned_on))

    def report(self) -> str:
        lines = [*wording.about_experiments([self.experiment]), "", *self.summary()]
        if classes := self.classes():
            entries = [
                [
                    each["class"],
                    each["rows"],
                    *map(wording.figure, (each["precision"], each["recall"])),
                ]
                for each in self._per_class()
            ]
            lines += [
                "",
                wording.table([["class", "rows", "precision", "recall"], *entries], "<>>>"),
            ]
        if 0 < len(classes) <= MOST_PRINTED_CLASSES:
            counts = [
                [name, *row] for name, row in zip(classes, self.found.confusion(), strict=True)
            ]
            lines += ["", "Confusion matrix (true class in rows, predicted class in columns)"]
            lines.append(wording.table([["", *classes], *counts], "<" + ">" * len(classes)))
        return "\n".join(lines)

    @cached_property
    def _scores(self) -> dict[Score, tuple[float, tuple[float, float]]]:
        """Measure the scores that were asked for and those always shown, with their intervals."""
        task, measured = self.experiment.task, {}
        always = [*USUAL_SCORES[task.name], *(["balanced-accuracy"] if task.classes else [])]
        always += [] if task.positive is None else ["f1", "auc"]
        for score in dict.fromkeys([*self.experiment.scores, *(SCORES[name] for name in always)]):
            estimate = score.measure(self.found)
            measured[score] = (
                estimate.value,
                score.interval_of(estimate, self.experiment.split.design),
            )
        return measured

    def _per_class(self) -> list[Row]:
        supports, calls, hits = (counts.tolist() for counts in self.found.class_counts)
        return [
            {
                "class": name,
                "rows": support,
                "precision": hit / called if called else None,
                "recall": hit / support if support else None,
            }
            for name, support, called, hit in zip(
                self.classes(), supports, calls, hits, strict=True
            )
        ]

    def _prediction_columns(self) -> Columns:
        """Give the file that `knn compare` reads, in the order of the data."""
        task, split, found = self.experiment.task, self.experiment.split, self.found
        order = np.argsort(split.positions)
        columns: dict = {
            "row": split.scored.rows[split.positions[order]],
            "truth": task.as_text(found.truths[order]),
            "prediction": task.as_text(found.predicted[order]),
        }
        if task.classes:
            columns["correct"] = found.is_right[order]
        else:
            columns["error"] = found.errors[order]
        if self.half_widths is not None:
            columns |= range_columns(task, found.predicted[order], self.half_widths[order])
        if split.groups is not None:
            columns["group"] = [split.group_names[code] for code in split.groups[order].tolist()]
        if self.lists_proba and found.probabilities:
            by_class = probability_columns(found.probabilities, len(found), task.classes)
            columns |= {name: values[order] for name, values in by_class.items()}
        return columns


def _commonest(values: Sequence[Any]) -> Any:
    """Of equally common values, the smallest."""
    return Counter(sorted(values)).most_common(1)[0][0]


def _for_nested_choice(split: Split, dependence: Dependence, learns: bool) -> Split:
    """A row's k must be chosen without that row, so in leave-one-out each is a fold of its own."""
    train = split.data.train
    folds = len(train.rows) if split.leaves_own_out else max(1, len(split.held_out or ()))
    inner = dependence.given if split.leaves_own_out else dependence.inferred
    each = 1 if inner.blocks is None and inner.times is None else DEFAULT_FOLDS // 2
    each = DEFAULT_FOLDS if learns else each  # each of its searches begins with a fit
    if folds * each > MOST_NESTED_SEARCHES:
        raise InputError(
            f"Choosing k or an --interval again in each of {folds:,} folds would take too long (the limit is "
            f"{MOST_NESTED_SEARCHES // each:,}). Use --folds 10, or give one --k (and --window)."
        )
    if not split.leaves_own_out:
        return split
    return replace(split, held_out=list(np.arange(folds)[:, None]), leaves_own_out=False)
