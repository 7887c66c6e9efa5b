"""The result of an audit: its findings as a table, a report, a chart and a page to review."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from knncli.columns.dataset import Dataset, Part
from knncli.commands import wording
from knncli.commands.config import hashes_of_rows
from knncli.commands.formats import Columns, as_csv, rows_of
from knncli.commands.job import Provenance, Result, short_hash
from knncli.evaluation.experiment import Row
from knncli.evaluation.scores import Score
from knncli.model.findings import Findings
from knncli.model.model import Model
from knncli.options import list_of, one_of
from knncli.plots.rows import Example, RowLabels
from knncli.search.searcher import Neighbours
from knncli.text import printable

if TYPE_CHECKING:
    import pandas as pd

    from knncli.plots.style import Chart


class Issue(NamedTuple):
    """A kind of finding. A chart shows (findings, neighbours of each) as pictures, or in a table."""

    heading: str
    pictured: tuple[int, int]
    tabulated: tuple[int, int]


ISSUES = {
    "label": Issue("Doubtful labels", (12, 4), (4, 3)),
    "duplicate": Issue("Duplicates", (5, 1), (3, 1)),
    "leak": Issue("Leaked test rows", (5, 1), (3, 1)),
    "outlier": Issue("Outliers", (3, 4), (3, 2)),
}
COPIES = ("duplicate", "leak")
GIVEAWAY = "giveaway"  # the one kind that is about a column, and not about a row
HEADINGS = {name: issue.heading for name, issue in ISSUES.items()} | {GIVEAWAY: "Giveaway columns"}
KINDS = list_of(one_of(HEADINGS), "KIND,...")
PRINTED = 5
ON_PAGE, NEIGHBOURS_ON_PAGE = 2000, 4


def hash_cells(data: Dataset, part: Part, positions: np.ndarray) -> list[str]:
    """For some rows, hash the columns in use and then, after a dash, the row's values in them."""
    columns = short_hash(data.feature_names, data.target, data.image_shape)
    values = hashes_of_rows(data, part.take(positions)).astype(np.uint32)
    return [f"{columns}-{value:08x}" for value in values.tolist()]


@dataclass(repr=False)
class Audit(Result):
    """Candidates that a model ranked, for a person to judge. Rows go by their positions in `rows`.

    Args:
        sure: For each kind of row that the data allows, those above the usual bar, surest first.
        findings: Those that are listed: the same, unless there is a `top`.
        giveaways: The columns that give the target away, each with how it does.
        lists: (rows, n) each row's nearest training rows.
        by_chance: How many duplicates and leaks are not listed, because chance explains them.
        leaked_by_group: The leaks that are no copies, but share a group with training rows.
        scores: The vote's `measures` on "all" the scored rows, and "without_copies".
        fails_on: The kinds of finding that miss the gate.
    """

    rows: RowLabels
    model: Model
    k: int
    sure: dict[str, Findings]
    findings: dict[str, Findings]
    giveaways: dict[str, str]
    top: int | None
    lists: Neighbours
    by_chance: dict[str, int]
    leaked_by_group: np.ndarray
    scores: dict[str, Row]
    measures: list[Score]
    fails_on: Sequence[str]
    provenance: Provenance

    has_chart = True

    def __post_init__(self) -> None:
        if failed := [issue for issue in self.fails_on if self.counts.get(issue)]:
            said = (f"{HEADINGS[issue].lower()}: {self.counts[issue]:,}" for issue in failed)
            self.missed_gate = (
                f"The audit found problems that --fail-on {','.join(failed)} forbids "
                f"({'; '.join(said)})."
            )

    @property
    def counts(self) -> dict[str, int]:
        """The number of sure findings of each kind of row, and of giveaways if there are any."""
        counts = {issue: len(found.positions) for issue, found in self.sure.items()}
        return counts | ({GIVEAWAY: len(self.giveaways)} if self.giveaways else {})

    @property
    def listed(self) -> dict[str, int]:
        """The number of lines that each kind has in the CSV."""
        return self.counts | {issue: len(found.positions) for issue, found in self.findings.items()}

    @cached_property
    def table(self) -> "pd.DataFrame":
        """The rows of the CSV, as a data frame."""
        numbers = dict.fromkeys(("row", "other_row"), "Int64") if self.giveaways else {}
        return super().table.astype(numbers)

    def classes(self) -> Sequence[str]:
        return self.model.task.classes

    def columns(self) -> Columns:
        rows = self.rows
        found = Findings(*map(np.concatenate, zip(*self.findings.values(), strict=True)))
        columns: dict = {
            "issue": [issue for issue, each in self.findings.items() for _ in each.positions],
            "part": np.where(found.positions < rows.trained, "train", "test").tolist(),
            "row": rows.rows[found.positions],
            "label": self._cells(rows.targets[found.positions].astype(float)),
            "suggested": self._cells(found.suggested),
            "score": found.scores,
            "other_row": rows.rows[found.others],
            "distance": [None if math.isnan(each) else each for each in found.distances.tolist()],
        }
        if rows.ids is not None:
            columns |= {"id": rows.ids[found.positions], "other_id": rows.ids[found.others]}
        if rows.data.texts:
            columns |= {"text": rows.texts[found.positions], "other_text": rows.texts[found.others]}
        if self.top:
            columns["sure"] = found.is_sure.tolist()
        if not self.giveaways:
            return columns
        columns["column"] = [None] * len(found.positions)
        common = {"issue": GIVEAWAY, "part": "train", "score": 1.0, "sure": True}
        added = [common | {"column": name} for name in self.giveaways]
        return {
            name: [*np.asarray(cells, object), *(line.get(name) for line in added)]
            for name, cells in columns.items()
        }

    def render(self, form: str) -> bytes:
        """Give the bytes of one form, which may also be "html", the review page."""
        return self._page() if form == "html" else super().render(form)

    def document(self) -> dict:
        details: dict = {
            "counts": self.counts,
            "conflicts": {issue: self._conflicts(issue) for issue in self.by_chance},
            "equal_by_chance": self.by_chance,
            "leaked_by_group": len(self.leaked_by_group),
            "scores": self.scores,
        }
        details |= {"top": self.top} if self.top else {}
        return details | {"rows": rows_of(self.columns())} | self.provenance.document()

    def summary(self) -> list[str]:
        lines = [self._headline(issue) for issue in self.counts]
        lines += [printable(f"  {reason}.") for reason in dict.fromkeys(self.giveaways.values())]
        return [*lines, *self._about_scores()]

    def report(self) -> str:
        data = self.rows.data
        test = f"; {len(data.test.rows):,} test rows" if data.test else ""
        lines = [wording.about_rows(data) + test, f"Model: {', '.join(self._settings())}"]
        lines += ["", *self.summary()]
        if any(len(found.positions) for found in self.findings.values()):
            lines += ["", "The most likely problems of each kind, for you to check:", self._worst()]
        return "\n".join(lines)

    def figure(self) -> "Chart":
        """Draw the surest findings of each kind beside their neighbours."""
        from knncli.plots.neighbours import draw_neighbours

        data, sections = self.rows.data, []
        for issue, found in self.findings.items():
            count = len(found.positions)
            most, each = ISSUES[issue].pictured if data.image_shape else ISSUES[issue].tabulated
            heading = self._headline(issue) + (f"; the surest {most}" if most < count else "")
            sections.append((heading, [self._example(issue, n, each) for n in range(count)[:most]]))
        sections += [
            (f"Giveaway: {reason}", []) for reason in dict.fromkeys(self.giveaways.values())
        ]
        return draw_neighbours(self.rows, sections, self._title())

    def _page(self) -> bytes:
        """Show the surest findings of each kind in turns, so that no kind crowds out another."""
        from knncli.plots.page import Card, review_page

        lines = [(issue, n) for issue, count in self.listed.items() for n in range(count)]
        shown = sorted(range(len(lines)), key=lambda line: lines[line][1])[:ON_PAGE]
        cards = []
        for line in sorted(shown):
            issue, number = lines[line]
            if issue == GIVEAWAY:
                column, reason = list(self.giveaways.items())[number]
                cards.append(Card(line, issue, reason, column=column))
                continue
            found = self.findings[issue]
            remark = f"score {found.scores[number]:z.3f}"
            remark += "" if found.is_sure[number] else ", below the usual bar"
            cards.append(
                Card(line, issue, remark, self._example(issue, number, NEIGHBOURS_ON_PAGE))
            )
        headings = {issue: HEADINGS[issue] for issue, count in self.listed.items() if count}
        # A browser saves its CSV far from the audit's JSON, so it must know its data by itself.
        findings = as_csv({**self.columns(), "hash": self._hashes()}).decode()
        key = self.provenance.data_hash
        return review_page(self.rows, cards, headings, self._title(), findings, key)

    def _hashes(self) -> list[str]:
        data, trained = self.rows.data, self.rows.trained
        positions = np.concatenate([found.positions for found in self.findings.values()])
        cells, is_test = np.empty(len(positions), object), positions >= trained
        cells[~is_test] = hash_cells(data, data.train, positions[~is_test])
        if data.test:
            cells[is_test] = hash_cells(data, data.test, positions[is_test] - trained)
        return [*cells, *[""] * len(self.giveaways)]

    def _title(self) -> list[str]:
        name = f"Audit of {wording.title_of(self.rows.data.name)}: candidates to check"
        return [name, " · ".join(self._settings()), *self._about_scores()]

    def _settings(self) -> list[str]:
        return [f"k = {self.k}", *wording.about_models([self.model])]

    def _headline(self, issue: str) -> str:
        count, rows = self.counts[issue], self.rows
        said = f"{HEADINGS[issue]}: {f'{count:,}' if count else 'none'}"
        if issue == GIVEAWAY:
            return said
        in_test = int((self.sure[issue].positions >= rows.trained).sum())
        asides = [f"{in_test:,} in the test set"] if in_test and issue != "leak" else []
        if issue in COPIES:
            if exact := int((self.findings[issue].distances == 0).sum()):
                asides.append(f"{exact:,} exact")
            if issue == "leak" and len(self.leaked_by_group):
                asides.append(f"{len(self.leaked_by_group):,} in a group that has training rows")
            if conflicts := self._conflicts(issue):
                asides.append(f"{conflicts:,} with conflicting labels")
            if self.by_chance[issue]:
                asides.append(
                    f"not counting {self.by_chance[issue]:,} equal to another row by chance"
                )
        elif self.top:
            asides.append(f"the likeliest {self.listed[issue]:,} are listed")
        return f"{said} ({', '.join(asides)})" if asides else said

    def _conflicts(self, issue: str) -> int:
        return int((~np.isnan(self.findings[issue].suggested)).sum())

    def _about_scores(self) -> list[str]:
        if not self.scores:
            return []
        every, new, lines = self.scores["all"], self.scores["without_copies"], []
        where, copies = "on the test rows", "the leaked rows"
        if self.rows.data.test is None:
            where, copies = "by leave-one-out", "rows that have a duplicate"
        for score in self.measures:
            line = f"{wording.sentence(score.label)} {where}: "
            line += wording.figure(every[score.column], score)
            if not new["total"]:
                line += f"; no row is left after removing {copies}"
            elif new["total"] < every["total"]:
                line += f"; without {copies}: {wording.figure(new[score.column], score)}"
            lines.append(line)
        return lines

    def _worst(self) -> str:
        rows = self.rows
        lines = [["issue", "row", "label", "suggested", "score", "compare with", "distance"]]
        lines[0].append("text" if rows.data.texts else "")
        for issue, found in self.findings.items():
            for row, score, other, distance, suggested, _ in zip(
                *found.take(slice(PRINTED)), strict=True
            ):
                labels = rows.label(row), "" if np.isnan(suggested) else rows.target_text(suggested)
                compared = rows.name(other), "" if np.isnan(distance) else f"{distance:z.4g}"
                lines.append(
                    [issue, rows.name(row), *labels, f"{score:z.3f}", *compared, rows.text(row, 60)]
                )
        if not self.rows.data.target:
            return wording.table([row[:2] + row[4:] for row in lines], "<<><><")
        return wording.table(lines, "<<<<><><")

    def _example(self, issue: str, number: int, neighbours: int) -> Example:
        row, _, other, distance, suggested, _ = (column[number] for column in self.findings[issue])
        if issue == "leak" and row in self.leaked_by_group:
            return Example("same group", row, [other], [] if np.isnan(distance) else [distance])
        if issue in COPIES:
            caption = "near copy" if distance else "exact copy"
            return Example(
                caption if np.isnan(suggested) else "labels conflict", row, [other], [distance]
            )
        caption = "far from all rows" if issue == "outlier" else "no neighbour disagrees"
        if not np.isnan(suggested):
            caption = f"may be {self.rows.target_text(suggested)}"
        distances, others = (part[row, :neighbours].tolist() for part in self.lists)
        return Example(caption, row, others, distances)

    def _cells(self, targets: np.ndarray) -> list[Any]:
        """Give (rows,) targets as a file shows them, with None for NaN."""
        cells: list[Any] = [None] * len(targets)
        known = np.flatnonzero(~np.isnan(targets) & bool(self.rows.data.target))
        texts = self.model.task.as_text(targets[known].astype(self.rows.targets.dtype))
        for place, cell in zip(known.tolist(), texts, strict=True):
            cells[place] = cell
        return cells
