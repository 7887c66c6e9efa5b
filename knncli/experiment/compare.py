"""Test whether two sets of predictions for the same rows differ by more than chance."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from knncli.columns.column import Texts
from knncli.errors import InputError
from knncli.evaluation import stats
from knncli.evaluation.scores import Score
from knncli.experiment.planning import plan_scores
from knncli.model.model import two_class_task
from knncli.model.predictions import LabelledPredictions, Predictions, Probabilities
from knncli.model.tasks import Classification, Regression, Task, with_truth
from knncli.report.comparison import Comparison, Judgement
from knncli.report.saved import SavedPredictions, read_predictions
from knncli.spec.jobs import CompareOptions

SAME_TARGET = 1e-5  # of the targets' range; a spreadsheet saves fewer digits than it was given


@dataclass(frozen=True)
class ComparisonPlan:
    """The files are read only when it runs, since an earlier run of a config may write them."""

    spec: CompareOptions

    def check_input(self, path: Path) -> None:
        read_predictions(path)

    def run(self) -> Comparison:
        spec = self.spec
        files = [read_predictions(Path(name)) for name in (spec.baseline, spec.candidate)]
        files = list(map(_with_plain_booleans, files))
        _check_same_rows(*files)
        task = _task_of(files, spec.positive)
        scores = plan_scores(spec.score, task) if spec.score else list(task.compared_scores)
        groups = _groups_of(*files)
        if spec.fail_if_worse and groups is not None and groups.max() == 0:
            raise InputError(
                "--fail-if-worse cannot apply: the rows are all of one group, and a test needs two "
                "or more. Evaluate with --folds, or with a larger --test-size."
            )
        needs_proba = any(score.needs_proba for score in scores)
        before, after = (_predictions(file, task, groups, needs_proba) for file in files)
        deciding = 1 if spec.score else len(scores)
        judgements = [_judge(score, before, after, deciding) for score in scores]
        return Comparison(self, task, before, after, judgements, deciding)


def _judge(
    score: Score, before: LabelledPredictions, after: LabelledPredictions, tests: int
) -> Judgement:
    """Test one score. The `tests` that decide together share the 5% between them."""
    old, new = score.measure(before), score.measure(after)
    if np.isnan(old.value):
        raise InputError(
            f"--score {score} is undefined here, since all the rows have the same target. Use "
            "another --score."
        )
    difference = stats.paired_test(old.paired, new.paired, before.groups)
    p_value = score.test(old.paired, new.paired, before.groups)
    gain = score.loss(old.value) - score.loss(new.value)
    is_clear = p_value < stats.SIGNIFICANCE / tests and gain != 0
    return Judgement(score, old, new, difference._replace(p_value=p_value), gain, is_clear)


def _with_plain_booleans(file: SavedPredictions) -> SavedPredictions:
    """Put the labels true and false in lower case, since pandas and spreadsheets respell them."""
    labels = {*file.truths, *file.predicted} if file.has_classes else set()
    if not labels or not {label.lower() for label in labels} <= {"true", "false"}:
        return file
    if len({label.lower() for label in labels}) < len(labels):  # they are classes of their own
        return file
    lower = np.frompyfunc(str.lower, 1, 1)
    shares = {label.lower(): values for label, values in file.shares.items()}
    return replace(file, truths=lower(file.truths), predicted=lower(file.predicted), shares=shares)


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
        "Evaluate both on the same data, with the same split and --seed."
    )


def _task_of(files: list[SavedPredictions], positive: str | None) -> Task:
    if not files[0].has_classes:
        return Regression()
    labels = [label for file in files for label in (*file.shares, *file.truths, *file.predicted)]
    classes = tuple(sorted(set(labels)))
    if len(classes) != 2:
        if positive is not None:
            raise InputError(f"--positive needs two classes, and the files have {len(classes):,}.")
        return Classification(classes)
    return two_class_task(classes, positive, Texts.of(files[0].truths).coded_as(classes))


def _groups_of(old: SavedPredictions, new: SavedPredictions) -> np.ndarray | None:
    """Number the (rows,) groups. One file's are enough, since both hold the same rows."""
    named = [file.groups for file in (old, new) if file.groups is not None]
    if len(named) == 2 and (named[0] != named[1]).any():
        raise InputError(
            f"'{old.path}' and '{new.path}' differ in their groups. Evaluate both with the same "
            "--group."
        )
    return Texts.of(named[0]).coded_as(sorted(set(named[0]))) if named else None


def _predictions(
    file: SavedPredictions, task: Task, groups: np.ndarray | None, needs_proba: bool
) -> LabelledPredictions:
    truths, predicted, shares = file.truths, file.predicted, None
    if task.classes:
        truths, predicted = (Texts.of(each).coded_as(task.classes) for each in (truths, predicted))
    if needs_proba:
        if lacking := {*file.truths, *file.predicted} - file.shares.keys():
            raise InputError(
                f"This --score needs the shares of the vote, and '{file.path}' has no column "
                f"{'proba_' + min(lacking)[:60]!r}. "
                "Write it again with `knn evaluate --proba --predictions`."
            )
        nothing = np.zeros(len(truths))
        shares = Probabilities.of(
            np.column_stack([file.shares.get(c, nothing) for c in task.classes])
        )
        winner_first = np.lexsort((shares.classes != predicted[shares.rows], shares.rows))
        shares = Probabilities(*(part[winner_first] for part in shares))
    return with_truth(task, Predictions(predicted, np.zeros(0, bool), shares), truths, groups)
