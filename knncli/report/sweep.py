"""The result of a sweep."""

from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import TYPE_CHECKING

from knncli.evaluation.scores import SCORES, Score
from knncli.model.options import GRID
from knncli.report import wording
from knncli.report.curves import sweep_figure
from knncli.report.formats import Columns, Row, columns_of
from knncli.report.result import Result

if TYPE_CHECKING:
    from knncli.experiment.experiment import Baseline
    from knncli.experiment.sweep import SweepPlan
    from knncli.plots.style import Chart


@dataclass(repr=False)
class SweepResult(Result):
    """This has a row for each data set, model, size of sample and k.

    Args:
        best: The row with the best first score; of equals, the one with the smallest k.
        as_good: The other rows that a paired test cannot tell from the best.
        is_paired: All the data sets score the same rows, so that test could cover them all.
    """

    plan: "SweepPlan"
    rows: list[Row]
    best: Row
    as_good: list[Row]
    is_paired: bool
    baseline: "Baseline"
    missed_gate: str | None = None
    has_chart = True

    def columns(self) -> Columns:
        return columns_of(self.rows)

    def document(self) -> dict:
        naming = dict.fromkeys([*GRID, "k", *self._varied])
        return {
            "rows": self.rows,
            "best": self.best,
            "as_good_as_best": [{name: row[name] for name in naming} for row in self.as_good],
            "baseline": self.baseline.row,
            "against_baseline": self.baseline.standing,
        } | self.plan.record

    def figure(self) -> "Chart":
        return sweep_figure(self.rows, self._score, self.plan.spec, self.baseline)

    def report(self) -> str:
        about = wording.about_experiments(self.plan.experiments)
        return "\n".join([*about, "", self._table(), "", *self.summary()])

    def summary(self) -> list[str]:
        lines = [wording.about_baseline(self.baseline, self._score)]
        is_tuned_on = any(each.scores_tuned_rows for each in self.plan.experiments)
        cautions = wording.cautions(self.baseline, [row["split"] for row in self.rows], is_tuned_on)
        if len(self.rows) == 1:
            return lines + cautions
        best = f"k = {self.best['k']}{self._setting(self.best)}"
        best += f", {wording.about_score(self._score, self.best)}"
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

    @property
    def _score(self) -> Score:
        return self.plan.experiments[0].scores[0]

    @cached_property
    def _varied(self) -> list[str]:
        names = ("dataset", *GRID, "train_rows")
        return [name for name in names if len({row.get(name) for row in self.rows}) > 1]

    def _setting(self, row: Row) -> str:
        said = (f"{row[n]:,} rows" if n == "train_rows" else row[n] for n in self._varied)
        return wording.printable(f" ({', '.join(said)})") if self._varied else ""

    def _table(self) -> str:
        experiment, first = self.plan.experiments[0], self.rows[0]
        usual = [SCORES[name] for name in experiment.task.usual_columns if name in SCORES]
        cells: dict[str, list] = {name: [row[name] for row in self.rows] for name in self._varied}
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
