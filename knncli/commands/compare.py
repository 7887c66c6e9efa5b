"""`knn compare`: test whether two sets of predictions differ by more than chance."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from knncli.commands import wording
from knncli.commands.formats import SavedPredictions, read_predictions
from knncli.commands.job import Job, JsonOptions, Result
from knncli.errors import InputError
from knncli.evaluation.experiment import scores_named, usual_columns
from knncli.evaluation.options import QuietOptions, ScoreOptions
from knncli.evaluation.scores import Score
from knncli.evaluation.stats import (
    SIGNIFICANCE,
    TAKING_TURNS,
    Design,
    Difference,
    Estimate,
    paired_test,
)
from knncli.model.model import Classification, Regression, Task, two_class_task, with_truth
from knncli.model.options import ModelOptions
from knncli.model.predictions import LabelledPredictions, Predictions, Probabilities
from knncli.options import INPUT, SWITCH, Option, Section

DEFAULT_SCORES = {"classify": ("accuracy", "balanced-accuracy"), "regress": ("rmse",)}
SAME_TARGET = 1e-5  # of the targets' range; a spreadsheet saves fewer digits than it was given
UNCLEAR = "no clear difference"


def _predictions_file(whose: str) -> Option[Any]:
    text = f"Name the {whose}'s file from `knn evaluate --predictions`."
    return Option(Section.COMMON, INPUT, text, is_required=True, is_argument=True)


@dataclass(frozen=True, eq=False, kw_only=True)
class CompareOptions(JsonOptions, QuietOptions):
    baseline: Option[str] = _predictions_file("baseline")
    candidate: Option[str] = _predictions_file("candidate")
    score: Option[tuple[str, ...]] = ScoreOptions.variant(
        "score",
        section=Section.COMMON,
        help=(
            "The scores to compare, as in f1,auc. The first gives the verdict. By default, "
            "accuracy and balanced-accuracy give it together, or rmse for regression."
        ),
    )
    positive: Option[str | None] = ModelOptions.variant("positive")
    cross_validated: Option[bool] = Option(
        Section.COMMON,
        SWITCH,
        "The predictions come from folds, not a test set. Intervals and tests then allow for rows "
        "that voted on each other, as those of `knn evaluate` do.",
        False,
    )
    fail_if_worse: Option[bool] = Option(
        Section.COMMON,
        SWITCH,
        "Exit with 3 if the candidate is worse. It must be significantly so, at the 5% level.",
        False,
    )


class CompareJob(Job):
    """Test whether two models' scores differ by more than chance.

    Write both files with `knn evaluate --predictions`: BASELINE.csv for the model that you have,
    and CANDIDATE.csv for the new one. Classifiers are judged on both accuracy and balanced
    accuracy, unless --score names another score.

    \b
    Example:
      knn compare baseline.csv candidate.csv --fail-if-worse
    """

    options: CompareOptions

    def check_input(self, path: Path) -> None:
        read_predictions(path)

    def run(self) -> "Comparison":
        options = self.options
        files = [read_predictions(Path(name)) for name in (options.baseline, options.candidate)]
        files = list(map(_with_plain_booleans, files))
        _check_same_rows(*files)
        task = _task_of(files, options.positive)
        scores = scores_named(options.score or DEFAULT_SCORES[task.name], task, or_else="")
        groups = _groups_of(*files)
        if options.fail_if_worse and groups is not None and groups.max() == 0:
            raise InputError(
                "--fail-if-worse cannot apply: the rows are all of one group, and a test needs two "
                "or more. Evaluate with --folds, or with a larger --test-size."
            )
        needs_proba = any(score.needs_proba for score in scores)
        before, after = (_predictions(file, task, needs_proba) for file in files)
        design = Design(groups, TAKING_TURNS if options.cross_validated else 1.0)
        deciding = 1 if options.score else len(scores)
        tests = [_test(score, before, after, design, deciding) for score in scores]
        return Comparison(before, after, design, tests, deciding, options.fail_if_worse)


class PairedTest(NamedTuple):
    """The paired test of one score. `gain` is above 0 where the candidate is ahead."""

    score: Score
    before: Estimate
    after: Estimate
    difference: Difference
    gain: float
    is_clear: bool

    @property
    def verdict(self) -> str:
        return UNCLEAR if not self.is_clear else "better" if self.gain > 0 else "worse"


@dataclass(repr=False)
class Comparison(Result):
    """The first `deciding` tests make the verdict. Any others are only shown."""

    before: LabelledPredictions
    after: LabelledPredictions
    design: Design
    tests: list[PairedTest]
    deciding: int
    fails_if_worse: bool

    def __post_init__(self) -> None:
        worse = [each.score.label for each in self._deciding if each.verdict == "worse"]
        if worse and self.fails_if_worse:
            self.missed_gate = (
                "The candidate is significantly worse than the baseline in "
                f"{' and '.join(worse)}, at the 5% level."
            )

    @property
    def verdict(self) -> str:
        """The outcome: "better" only if no deciding score is behind, even within chance."""
        outcomes = {each.verdict for each in self._deciding}
        if "worse" in outcomes:
            return "mixed" if "better" in outcomes else "worse"
        is_ahead = "better" in outcomes and all(each.gain >= 0 for each in self._deciding)
        return "better" if is_ahead else UNCLEAR

    def document(self) -> dict:
        first, design = self.tests[0], self.design
        result: dict = {"baseline": usual_columns(self.before, design)}
        result["candidate"] = usual_columns(self.after, design)
        if self.before.classes:
            result["only_baseline_right"], result["only_candidate_right"] = self._disagreements()
        elif first.score.name == "rmse":
            change, low, high, _ = first.difference
            result |= {"mse_change": change, "ci_low": low, "ci_high": high}
        tests = [
            {
                "score": each.score.name,
                "baseline": each.before.value,
                "baseline_interval": each.score.interval_of(each.before, design),
                "candidate": each.after.value,
                "candidate_interval": each.score.interval_of(each.after, design),
                "p_value": each.difference.p_value,
                "verdict": each.verdict,
            }
            for each in self.tests
        ]
        return result | {
            "p_value": first.difference.p_value,
            "tests": tests,
            "verdict": self.verdict,
        }

    def report(self) -> str:
        groups, rows = self.design.groups, [["", "baseline", "candidate", "p-value", ""]]
        for each in self.tests:
            cells = [self._with_interval(each.score, side) for side in (each.before, each.after)]
            rows.append([each.score.label, *cells, f"{each.difference.p_value:.3g}", each.verdict])
        units = f"{len(self.before):,} rows" if groups is None else f"{groups.max() + 1:,} groups"
        level = f"{SIGNIFICANCE / self.deciding:g}"
        lines = [wording.table(rows, "<>>><"), ""]
        lines.append(
            "The brackets hold 95% confidence intervals. Each p-value is from a paired test "
            f"over {units}, and is significant below {level}."
        )
        if self.before.classes:
            lost, gained = self._disagreements()
            lines.append(
                f"Rows that only the baseline got right: {lost}; that only the candidate got "
                f"right: {gained}."
            )
        return "\n".join([*lines, f"Verdict: {self.verdict}"])

    @property
    def _deciding(self) -> list[PairedTest]:
        return self.tests[: self.deciding]

    def _with_interval(self, score: Score, estimate: Estimate) -> str:
        interval = score.interval_of(estimate, self.design)
        value, low, high = (wording.figure(each, score) for each in (estimate.value, *interval))
        return f"{value} ({low} to {high})"

    def _disagreements(self) -> tuple[int, int]:
        old, new = self.before.is_right, self.after.is_right
        return int((old & ~new).sum()), int((new & ~old).sum())


def _test(
    score: Score,
    before: LabelledPredictions,
    after: LabelledPredictions,
    design: Design,
    deciding: int,
) -> PairedTest:
    """Test one score. The tests that are `deciding` together share the 5% between them."""
    with np.errstate(over="ignore", invalid="ignore"):
        old, new = score.measure(before), score.measure(after)
    if np.isnan(old.value):
        raise InputError(
            f"--score {score} is undefined here, since all the rows have the same target. Use "
            "another --score."
        )
    if not (np.isfinite(old.paired).all() and np.isfinite(new.paired).all()):
        raise InputError(
            f"The two cannot be compared by {score.label}: an error is too large to compute with. "
            "Look for a runaway prediction."
        )
    difference = paired_test(old.paired, new.paired, design)
    p_value = score.test(old.paired, new.paired, design)
    gain = score.loss(old.value) - score.loss(new.value)
    is_clear = p_value < SIGNIFICANCE / deciding and gain != 0
    return PairedTest(score, old, new, difference._replace(p_value=p_value), gain, is_clear)


def _with_plain_booleans(file: SavedPredictions) -> SavedPredictions:
    """Put the labels true and false in lower case, since pandas and spreadsheets respell them."""
    labels = {*file.truths, *file.predicted} if file.has_classes else set()
    if not labels or not {label.lower() for label in labels} <= {"true", "false"}:
        return file
    if len({label.lower() for label in labels}) < len(labels):  # they are classes of their own
        return file
    lower = np.frompyfunc(str.lower, 1, 1)
    probabilities = {label.lower(): values for label, values in file.probabilities.items()}
    return replace(
        file,
        truths=lower(file.truths),
        predicted=lower(file.predicted),
        probabilities=probabilities,
    )


def _unlike_truths(old: SavedPredictions, new: SavedPredictions) -> np.ndarray:
    if old.has_classes:
        return np.flatnonzero(old.truths != new.truths)
    return np.flatnonzero(np.abs(old.truths - new.truths) > SAME_TARGET * np.ptp(old.truths))


def _check_same_rows(old: SavedPredictions, new: SavedPredictions) -> None:
    if old.has_classes != new.has_classes:
        reason = "one holds classes and the other regression"
    elif len(old.rows) != len(new.rows):
        reason = f"they have {len(old.rows):,} and {len(new.rows):,} rows"
    elif len(unlike := np.flatnonzero(old.rows != new.rows)):
        reason = f"only one has row {min(old.rows[unlike[0]], new.rows[unlike[0]])}"
    elif len(unlike := _unlike_truths(old, new)):
        first, second = (repr(str(file.truths[unlike[0]])[:60]) for file in (old, new))
        reason = f"row {old.rows[unlike[0]]} is {first} in one and {second} in the other"
    else:
        return
    raise InputError(
        f"'{old.path}' and '{new.path}' come from different test rows: {reason}. "
        "Evaluate both on the same data, with the same split and --seed. If only one was split by "
        "the order of its dates, evaluate it again with --independent."
    )


def _task_of(files: list[SavedPredictions], positive: str | None) -> Task:
    if not files[0].has_classes:
        return Regression()
    labels = [
        label for file in files for label in (*file.probabilities, *file.truths, *file.predicted)
    ]
    classes = tuple(sorted(set(labels)))
    if len(classes) != 2:
        if positive is not None:
            raise InputError(f"--positive needs two classes, and the files have {len(classes):,}.")
        return Classification(classes)
    return two_class_task(classes, positive, _codes(files[0].truths, classes))


def _groups_of(old: SavedPredictions, new: SavedPredictions) -> np.ndarray | None:
    """Number the (rows,) groups. One file's are enough, since both hold the same rows."""
    named = [file.groups for file in (old, new) if file.groups is not None]
    if len(named) == 2 and (named[0] != named[1]).any():
        raise InputError(
            f"'{old.path}' and '{new.path}' differ in their groups. Evaluate both with the same "
            "--group, or with --independent."
        )
    return _codes(named[0], sorted(set(named[0]))) if named else None


def _predictions(file: SavedPredictions, task: Task, needs_proba: bool) -> LabelledPredictions:
    truths, predicted, probabilities = file.truths, file.predicted, None
    if task.classes:
        truths, predicted = (_codes(each, task.classes) for each in (truths, predicted))
    if needs_proba:
        if lacking := {*file.truths, *file.predicted} - file.probabilities.keys():
            raise InputError(
                f"This --score needs probabilities, and '{file.path}' has no column "
                f"{'proba_' + min(lacking)[:60]!r}. "
                "Write it again with `knn evaluate --proba --predictions`."
            )
        nothing = np.zeros(len(truths))
        probabilities = Probabilities.of(
            np.column_stack([file.probabilities.get(c, nothing) for c in task.classes])
        )
        winner_first = np.lexsort(
            (probabilities.classes != predicted[probabilities.rows], probabilities.rows)
        )
        probabilities = Probabilities(*(part[winner_first] for part in probabilities))
    return with_truth(task, Predictions(predicted, np.zeros(0, bool), probabilities), truths)


def _codes(texts: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """Give each of the (rows,) texts its place among the names."""
    places = {name: place for place, name in enumerate(names)}
    return np.array([places[text] for text in texts])
