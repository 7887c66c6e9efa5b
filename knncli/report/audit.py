"""The result of an audit. Its findings are candidates that a model ranked, for a person to judge."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from knncli.model.findings import Findings
from knncli.plots.rows import Example
from knncli.report import wording
from knncli.report.formats import Columns, Row, rows_of
from knncli.report.result import Result
from knncli.search.searcher import Neighbours

if TYPE_CHECKING:
    from knncli.experiment.audit import AuditPlan
    from knncli.plots.style import Chart

HEADINGS = {
    "label": "Doubtful labels",
    "duplicate": "Duplicates",
    "leak": "Leaked test rows",
    "outlier": "Outliers",
}
COPIES = ("duplicate", "leak")
PRINTED = 5
# For each kind, how many findings a chart shows, and with how many neighbours.
PICTURED = {"label": (12, 4), "duplicate": (5, 1), "leak": (5, 1), "outlier": (3, 4)}
TABULATED = {"label": (4, 3), "duplicate": (3, 1), "leak": (3, 1), "outlier": (3, 2)}


@dataclass(repr=False)
class Audit(Result):
    """Rows go by their positions in `plan.roster`.

    Args:
        findings: For each kind that the data allows, the findings, surest first.
        lists: (rows, n) each row's nearest training rows.
        by_chance: How many duplicates and leaks are not listed, because chance explains them.
        scores: The vote's scores on "all" the scored rows, and "without_copies".
    """

    plan: "AuditPlan"
    findings: dict[str, Findings]
    lists: Neighbours
    by_chance: dict[str, int]
    scores: dict[str, Row]

    has_chart = True

    @property
    def counts(self) -> dict[str, int]:
        """Count the findings of each kind that was looked for."""
        return {issue: len(found.positions) for issue, found in self.findings.items()}

    @property
    def missed_gate(self) -> str | None:  # type: ignore[override]
        failed = [issue for issue in self.plan.spec.fail_on if self.counts.get(issue)]
        said = "; ".join(f"{HEADINGS[issue].lower()}: {self.counts[issue]:,}" for issue in failed)
        return (
            f"The audit found problems that --fail-on {','.join(failed)} forbids ({said})."
            if failed
            else None
        )

    def classes(self) -> Sequence[str]:
        return self.plan.model.task.classes

    def columns(self) -> Columns:
        roster = self.plan.roster
        found = Findings(*map(np.concatenate, zip(*self.findings.values(), strict=True)))
        columns: dict = {
            "issue": [issue for issue, count in self.counts.items() for _ in range(count)],
            "part": np.where(found.positions < roster.trained, "train", "test").tolist(),
            "row": roster.rows[found.positions],
            "label": self._spelt(roster.targets[found.positions].astype(float)),
            "suggested": self._spelt(found.suggested),
            "score": found.scores,
            "other_row": roster.rows[found.others],
            "distance": found.distances,
        }
        if roster.ids is not None:
            columns |= {"id": roster.ids[found.positions], "other_id": roster.ids[found.others]}
        return columns

    def document(self) -> dict:
        details = {
            "counts": self.counts,
            "conflicts": {issue: self._conflicts(issue) for issue in self.by_chance},
            "equal_by_chance": self.by_chance,
            "scores": self.scores,
        }
        return details | {"rows": rows_of(self.columns())} | self.plan.record

    def summary(self) -> list[str]:
        return [*map(self._headline, self.findings), *self._about_scores()]

    def report(self) -> str:
        plan, lines = self.plan, []
        test = f"; {len(plan.data.test.rows):,} test rows" if plan.data.test else ""
        lines += [wording.about_rows(plan.data) + test, f"Model: {', '.join(self._settings())}"]
        lines += ["", *self.summary()]
        if any(self.counts.values()):
            lines += ["", "The most likely problems of each kind, for you to check:", self._worst()]
        return "\n".join(lines)

    def figure(self) -> "Chart":
        """Draw the surest findings of each kind beside their neighbours."""
        from knncli.plots.neighbours import draw_neighbours

        data, shelves = self.plan.data, []
        for issue, found in self.findings.items():
            most, neighbours = (PICTURED if data.image_shape else TABULATED)[issue]
            shown = min(most, len(found.positions))
            heading = self._headline(issue)
            heading += f"; the surest {shown}" if shown < len(found.positions) else ""
            shelves.append((heading, [self._card(issue, n, neighbours) for n in range(shown)]))
        title = [
            f"Audit of {data.name}: candidates to check",
            " · ".join(self._settings()),
            *self._about_scores(),
        ]
        return draw_neighbours(self.plan.roster, shelves, title)

    def _settings(self) -> list[str]:
        return [f"k = {self.plan.k}", *wording.about_models([self.plan.model])]

    def _headline(self, issue: str) -> str:
        count, roster = self.counts[issue], self.plan.roster
        in_test = int((self.findings[issue].positions >= roster.trained).sum())
        said = f"{HEADINGS[issue]}: {f'{count:,}' if count else 'none'}"
        asides = [f"{in_test:,} in the test set"] if in_test and issue != "leak" else []
        if issue in COPIES:
            if exact := int((self.findings[issue].distances == 0).sum()):
                asides.append(f"{exact:,} exact")
            if conflicts := self._conflicts(issue):
                asides.append(f"{conflicts:,} with conflicting labels")
            if self.by_chance[issue]:
                asides.append(
                    f"not counting {self.by_chance[issue]:,} equal to another row by chance"
                )
        return f"{said} ({', '.join(asides)})" if asides else said

    def _conflicts(self, issue: str) -> int:
        return int((~np.isnan(self.findings[issue].suggested)).sum())

    def _about_scores(self) -> list[str]:
        if not self.scores:
            return []
        every, new, lines = self.scores["all"], self.scores["without_copies"], []
        where, copies = "on the test rows", "the leaked rows"
        if self.plan.data.test is None:
            where, copies = "by leave-one-out", "rows that have a duplicate"
        for score in self.plan.scores:
            line = f"{wording.sentence(score.label)} {where}: "
            line += wording.figure(every[score.column], score)
            if not new["total"]:
                line += f"; no row is left after removing {copies}"
            elif new["total"] < every["total"]:
                line += f"; without {copies}: {wording.figure(new[score.column], score)}"
            lines.append(line)
        return lines

    def _worst(self) -> str:
        roster = self.plan.roster
        rows = [["issue", "row", "label", "suggested", "score", "compare with", "distance"]]
        for issue, found in self.findings.items():
            for row, score, other, distance, suggested in zip(
                *found.take(slice(PRINTED)), strict=True
            ):
                labels = (
                    roster.label(row),
                    "" if np.isnan(suggested) else roster.target_text(suggested),
                )
                compared = roster.name(other), f"{distance:z.4g}"
                rows.append([issue, roster.name(row), *labels, f"{score:z.3f}", *compared])
        if not self.plan.data.target:
            return wording.table([row[:2] + row[4:] for row in rows], "<<><>")
        return wording.table(rows, "<<<<><>")

    def _card(self, issue: str, number: int, neighbours: int) -> Example:
        roster = self.plan.roster
        row, _, other, distance, suggested = (column[number] for column in self.findings[issue])
        if issue in COPIES:
            verdict = "near copy" if distance else "exact copy"
            verdict = verdict if np.isnan(suggested) else "labels conflict"
            return Example(verdict, row, [other], [distance])
        verdict = (
            f"may be {roster.target_text(suggested)}" if issue == "label" else "far from all rows"
        )
        distances, rows = (part[row, :neighbours].tolist() for part in self.lists)
        return Example(verdict, row, rows, distances)

    def _spelt(self, targets: np.ndarray) -> list[Any]:
        """Give (rows,) class numbers or amounts as a file shows them, with None for NaN."""
        cells: list[Any] = [None] * len(targets)
        known = np.flatnonzero(~np.isnan(targets) & bool(self.plan.data.target))
        spelt = self.plan.model.task.as_text(targets[known].astype(self.plan.roster.targets.dtype))
        for place, cell in zip(known.tolist(), spelt, strict=True):
            cells[place] = cell
        return cells
