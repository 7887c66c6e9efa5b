"""The result of scoring one model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from knncli.errors import InputError
from knncli.evaluation.scores import SCORES, Score
from knncli.model.predictions import LabelledPredictions
from knncli.report import wording
from knncli.report.charts import CHARTS, MOST_CONFUSION_CLASSES
from knncli.report.formats import Columns, Row, as_csv, columns_of
from knncli.report.prediction import share_columns
from knncli.report.result import Result, as_frame
from knncli.text import printable

if TYPE_CHECKING:
    import pandas as pd

    from knncli.experiment.evaluate import EvaluationPlan
    from knncli.experiment.experiment import Baseline
    from knncli.plots.style import Chart

MOST_PRINTED_CLASSES = 20
_COUNTS = {
    "tied_votes": "Predictions decided by a tied vote",
    "tied_distances": "Predictions with a tie at the k-th distance",
    "identical_rows": "Test rows with an identical training row",
}


@dataclass(repr=False)
class Evaluation(Result):
    """The arrays have an entry for each scored row, fold after fold.

    Args:
        row: The one row of the CSV.
        positions: (rows,) places in the scored part.
        neighbours: (rows, a few) the nearest voters, as places in the training part.
        chosen_ks: The k of each fold.
        find_curve: For regression on one number, it gives the (2, points) line that the model fits.
    """

    plan: "EvaluationPlan"
    row: Row
    found: LabelledPredictions
    positions: np.ndarray
    neighbours: np.ndarray
    chosen_ks: list[int]
    counts: dict[str, int]
    baseline: "Baseline"
    find_curve: Callable[[], np.ndarray] | None = None
    missed_gate: str | None = None

    @property
    def has_chart(self) -> bool:  # type: ignore[override]
        return len(self.classes()) <= MOST_CONFUSION_CLASSES

    @cached_property
    def predictions(self) -> "pd.DataFrame":
        """The rows of the `--predictions` file make a data frame."""
        return as_frame(self.prediction_columns(), self.classes())

    def classes(self) -> Sequence[str]:
        return self.plan.experiment.task.classes

    def columns(self) -> Columns:
        return columns_of([self.row])

    def prediction_columns(self) -> Columns:
        """Give the file that `knn compare` reads, in the order of the data."""
        task, scored, found = (
            self.plan.experiment.task,
            self.plan.experiment.split.scored,
            self.found,
        )
        order = np.argsort(self.positions)
        columns: dict = {
            "row": scored.rows[self.positions[order]],
            "truth": task.as_text(found.truths[order]),
            "prediction": task.as_text(found.predicted[order]),
        }
        columns |= {name: values[order] for name, values in task.outcomes(found).items()}
        if found.groups is not None:
            columns["group"] = [scored.group_names[code] for code in found.groups[order].tolist()]
        if self.plan.spec.proba and found.probabilities:
            shares = share_columns(found.probabilities, len(found), task.classes)
            columns |= {name: values[order] for name, values in shares.items()}
        return columns

    def render(self, form: str) -> bytes:
        return as_csv(self.prediction_columns()) if form == "predictions" else super().render(form)

    def figure(self, chart: str | None = None) -> "Chart":
        """Draw "confusion", "mistakes" or "fit"; by default, the first that suits the task."""
        chart = chart or ("confusion" if self.classes() else "fit")
        if chart not in CHARTS:
            raise InputError(f"There is no chart {chart!r}. Use one of: {', '.join(CHARTS)}.")
        CHARTS[chart].check(self.plan.experiment)
        return CHARTS[chart].draw(self)

    def document(self) -> dict:
        details: dict = {"baseline": self.baseline.row, "against_baseline": self.baseline.standing}
        details |= self.counts
        if self.plan.spec.config:
            details["scores_tuned_rows"] = self.plan.experiment.scores_tuned_rows
        if "chosen_k" in self.row:
            details |= {"chosen_k": self.row["k"], "chosen_k_by_fold": self.chosen_ks}
        for score, (value, interval) in self._scores.items():
            details |= {score.column: value, f"{score.column}_interval": interval}
        if classes := self.classes():
            positive, is_few = self.found.positive, len(classes) <= MOST_CONFUSION_CLASSES
            details |= {} if positive is None else {"positive": classes[positive]}
            details["per_class"] = self._per_class()
            details["confusion"] = self.found.confusion().tolist() if is_few else None
        return {"rows": [self.row]} | details | self.plan.record

    def summary(self) -> list[str]:
        lines, ks = [f"k: {self.row['k']}"], self.plan.spec.k
        if len(ks) > 1:
            lines = [
                f"k: {self.row['k']}, chosen from {wording.k_list(ks)} using only the training rows"
            ]
        if len(chosen := sorted(set(self.chosen_ks))) > 1:
            lines[0] += f" (the most common choice; the folds chose {wording.k_list(chosen)})"
        for score, (value, interval) in self._scores.items():
            said = wording.about_score(score, self.row | {score.column: value})
            if score.is_about_positive and self.found.positive is not None:
                said += printable(f" for {self.classes()[self.found.positive]!r}")
            low, high = (wording.figure(end, score) for end in interval)
            lines.append(f"{wording.sentence(said)}, 95% interval {low} to {high}")
        lines.append(wording.about_baseline(self.baseline, self.plan.experiment.scores[0]))
        lines += [f"{_COUNTS[name]}: {count}" for name, count in self.counts.items() if count]
        return lines + self.cautions()

    def cautions(self) -> list[str]:
        is_tuned_on = self.plan.experiment.scores_tuned_rows
        return wording.cautions(self.baseline, [self.row["split"]], is_tuned_on)

    def report(self) -> str:
        lines = [*wording.about_experiments([self.plan.experiment]), "", *self.summary()]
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
        experiment, measured = self.plan.experiment, {}
        for score in (*experiment.scores, *map(SCORES.__getitem__, experiment.task.shown_scores)):
            if score not in measured:
                estimate = score.measure(self.found)
                measured[score] = estimate.value, score.interval_of(estimate, self.found.groups)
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
