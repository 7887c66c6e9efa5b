"""`knn audit`: what the neighbours say of wrong labels, duplicates, leaks and outliers.

An audit numbers all rows in one run: first the training rows, and then the test rows.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from knncli.columns.dataset import Dataset
from knncli.commands import wording
from knncli.commands.config import ConfigOptions
from knncli.commands.formats import Columns, rows_of
from knncli.commands.job import Files, Job, Provenance, ReportOptions, Result, load_data
from knncli.errors import InputError
from knncli.evaluation.dependence import Dependence
from knncli.evaluation.experiment import Row, make_models, scores_named
from knncli.evaluation.options import ScoreOptions, SpeedOptions, SplitOptions
from knncli.evaluation.runner import Runner, check_k, check_memory, open_runner
from knncli.evaluation.scores import Score
from knncli.evaluation.splits import Fold, each_row_from_the_others, is_training_data, make_split
from knncli.io.options import DataOptions, TestSetOptions
from knncli.model.copies import LISTED, Copies, Spacing
from knncli.model.findings import (
    Findings,
    class_issues,
    isolation,
    medians_and_spreads,
    outlier_scores,
    regression_issues,
)
from knncli.model.model import Model, with_truth
from knncli.model.neighbourhood import without_own_rows
from knncli.model.options import ModelOptions
from knncli.model.predictions import Predictions
from knncli.options import ONE_K, SWITCH, Option, Section, list_of, one_of
from knncli.plots.rows import Example, RowLabels
from knncli.search.api import open_searcher
from knncli.search.metrics import Space
from knncli.search.searcher import Neighbours

if TYPE_CHECKING:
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
LARGEST_DEFAULT_K, LARGEST_REGRESSION_K = 50, 20
PRINTED = 5


@dataclass(frozen=True, eq=False, kw_only=True)
class AuditOptions(
    ReportOptions,
    SpeedOptions,
    ScoreOptions,
    SplitOptions,
    ConfigOptions,
    ModelOptions,
    TestSetOptions,
    DataOptions,
):
    omitted = (
        "rule",
        "threshold",
        "vote_tie",
        "distance_tie",
        "class_weights",
        "folds",
        "independent",
    )

    k: Option[tuple[int, ...]] = Option(
        Section.COMMON,
        ONE_K,
        "How many neighbours check each label. By default 50, or fewer in a small data set.",
        (),
        reads_config=False,  # the k that predicts best is often far too few to judge by
    )
    weights: Option[str] = ModelOptions.variant(
        "weights", default="triangular", section=Section.MODEL, reads_config=False
    )
    temperature: Option[float] = ModelOptions.variant("temperature", reads_config=False)
    config: Option[str | None] = ConfigOptions.variant(
        "config",
        help="A TOML file of settings, as `knn tune` writes. Its k and weights are not taken.",
    )
    fail_on: Option[tuple[str, ...]] = Option(
        Section.COMMON,
        list_of(one_of(ISSUES), "KIND,..."),
        f"Exit with 3 on findings of these kinds. The kinds are {', '.join(ISSUES)}.",
        (),
    )
    unlabelled: Option[bool] = Option(
        Section.COLUMNS,
        SWITCH,
        "Treat the data as having no target, and skip the check for wrong labels.",
        False,
    )
    group: Option[str | None] = DataOptions.variant(
        "group",
        help="A column of groups, such as patients' IDs, which --test-size keeps together. A test "
        "row whose group has training rows is a leak. It is never a feature.",
    )
    time: Option[str | None] = DataOptions.variant(
        "time",
        help="A column of dates or numbers, by which --test-size holds out the latest rows. It "
        "is never a feature.",
    )


class SearchSummary(NamedTuple):
    """What an audit keeps of its searches, with an entry for each row of both parts.

    Args:
        lists: (rows, n) the nearest training rows, besides the row itself.
        predictions: The vote of k training rows.
        medians: In regression, (2, rows) the median and the spread of those rows' targets.
        among_test: (test rows, n) each one's nearest other test rows, numbered from 0.
    """

    lists: Neighbours
    predictions: Predictions
    medians: np.ndarray | None
    among_test: Neighbours | None


class AuditJob(Job):
    """Find likely wrong labels, duplicate rows, leaks and outliers.

    They are candidates, for you to check. A leak is a test row that has a copy, or a near copy,
    among the training rows, or that shares its --group with some of them.

    \b
    Example:
      knn audit --dataset train.csv --test test.csv --fail-on leak,duplicate
    """

    options: AuditOptions

    def check(self) -> None:
        options = self.options
        self.data = data = self._load()
        self.rows = RowLabels(data, data.test)
        (self.model,) = make_models(options, data, options.search)
        voters = len(data.train.rows) - 1
        (self.k,) = options.k or [max(1, min(_default_k(data), voters))]
        check_k(self.k, voters, "other than the row itself")
        check_memory(len(data.train.rows), max(self.k, LISTED))
        self.scores = scores_named(options.score, self.model.task)
        lacking = {}
        if not data.target:
            lacking["label"] = "the data has no labels"
        if data.test is None:
            lacking["leak"] = "there is no test set; give --test or --test-size"
        for issue in (issue for issue in options.fail_on if issue in lacking):
            said = f"--fail-on {issue} can never fail, since {lacking[issue]}."
            if lacking.keys() >= set(options.fail_on):
                raise InputError(said)
            self.console.note(said)
        self.issues = [issue for issue in ISSUES if issue not in lacking]
        self.provenance = Provenance(options.changed(), [data], [self.model], [self.k])

    def files(self) -> Files:
        usual_ks, is_unlabelled = () if self.options.k else [self.k], self.options.unlabelled
        stem = self.provenance.default_stem("audit", usual_ks, is_unlabelled or None)
        return self.options.files(stem)

    def run(self) -> "Audit":
        with open_runner(self.options, self.console, len(self.rows)) as runner:
            searched = self._search(runner)
        findings, by_chance = self._copies(searched)
        shared = self._in_training_groups(searched.lists)
        if shared is not None:
            is_new = ~np.isin(shared.positions, findings["leak"].positions)
            findings["leak"] = findings["leak"].joined(shared := shared.take(is_new))
        findings["outlier"] = self._outliers(searched.lists)
        if "label" in self.issues:
            findings["label"] = self._labels(searched)
        self.data.check_unchanged()
        return Audit(
            self.rows,
            self.model,
            self.k,
            findings={issue: _surest_first(findings[issue]) for issue in self.issues},
            lists=searched.lists,
            by_chance=by_chance,
            leaked_by_group=np.empty(0, int) if shared is None else shared.positions,
            scores=self._scores(searched.predictions, findings),
            measures=self.scores,
            fails_on=self.options.fail_on,
            provenance=self.provenance,
        )

    def _load(self) -> Dataset:
        """Give the data, whose test part is what `evaluate` would score under the same options."""
        options = self.options
        data = load_data(options, self.console, "none" if options.unlabelled else "optional")
        if options.test_size is None:
            return data
        if data.test is not None:
            self.console.note("The test set is not used: --test-size holds out training rows.")
        (fold,) = make_split(
            Dependence(replace(data, is_independent=True), self.console), options
        ).folds()
        train, test = fold.training_positions(data), np.sort(fold.tested_positions(data))
        return replace(data, train=data.train.take(train), test=data.train.take(test))

    def _search(self, runner: Runner) -> SearchSummary:
        """Search for each training row among the others, and then for each test row."""
        data, model, k, trained = self.data, self.model, self.k, self.rows.trained
        folds = each_row_from_the_others(data, model.reads_labels, self.options.seed)
        listed = min(LISTED, trained - 1)
        places, distances, rows, medians, test_rows = [], [], [], [], []
        predictions: list[Predictions] = []
        for fold in [*folds, *([Fold(part="test")] if data.test else [])]:
            places.append(fold.tested_positions(data) + trained * (fold.part == "test"))
            for found in runner.search(data, fold, [model], max(k, listed), needs_proba=True):
                distances.append(found.near.distances[:, :listed].copy())
                rows.append(found.training_positions(listed))
                predictions += model.predict(found, [k])
                if data.target and not data.classes:
                    targets = data.train.targets[found.training_positions(k)]
                    medians.append(medians_and_spreads(targets))
                if fold.part == "test":
                    test_rows.append(found.queries)
                space = found.rows.pipeline.space
        order = np.argsort(np.concatenate(places))
        return SearchSummary(
            Neighbours(np.concatenate(distances)[order], np.concatenate(rows)[order]),
            Predictions.joined(predictions).take(order),
            np.hstack(medians)[:, order] if medians else None,
            _among_themselves(runner, space, np.concatenate(test_rows)) if test_rows else None,
        )

    def _labels(self, searched: SearchSummary) -> Findings:
        targets, (distances, rows) = self.rows.targets, searched.lists
        if searched.medians is None:
            assert searched.predictions.probabilities is not None
            apart = isolation(self._lengths(searched.lists), self.rows.trained)
            issues = class_issues(
                searched.predictions.probabilities, targets, apart, self.rows.trained
            )
        else:
            issues = regression_issues(
                searched.medians[0], searched.medians[1], targets, self.rows.trained
            )
        found = np.flatnonzero(issues.is_issue)
        suggested = issues.suggested[found].astype(float)
        # The row to compare with is the nearest row of the suggested class, or else the nearest of all.
        is_suggested = (targets[rows[found]] == suggested[:, None]) & bool(self.data.classes)
        at = found, is_suggested.argmax(axis=1)
        return Findings(found, issues.scores[found], rows[at], distances[at], suggested)

    def _outliers(self, lists: Neighbours) -> Findings:
        scores, is_outlier = outlier_scores(self._lengths(lists).distances, self.rows.trained)
        found = np.flatnonzero(is_outlier)
        nearest = lists.rows[found, 0], lists.distances[found, 0]
        return Findings(found, scores[found], *nearest, np.full(len(found), np.nan))

    def _copies(self, searched: SearchSummary) -> tuple[dict[str, Findings], dict[str, int]]:
        """Find duplicates and leaks, and count the equal rows of each kind that chance explains."""
        train, test, start = self.data.train, self.data.test, self.rows.trained
        own = searched.lists.of(slice(start))
        spacing = Spacing(train.features, self._lengths(own), bool(self.data.texts))
        duplicates = spacing.duplicates()
        found_copies = [("duplicate", duplicates, own, 0, 0)]
        if test is not None:
            lists = searched.lists.of(slice(start, None))
            leaks = spacing.leaks(
                test.features, self._lengths(lists), is_training_data(test, train)
            )
            found_copies.append(("leak", leaks, lists, start, 0))
            if searched.among_test is not None:
                among_test = Spacing(
                    test.features, self._lengths(searched.among_test), spacing.has_text
                )
                copies = among_test.duplicates(repeats_by_chance=duplicates.by_chance > 0)
                found_copies.append(("duplicate", copies, searched.among_test, start, start))
        findings: dict[str, Findings] = {}
        by_chance: dict[str, int] = {}
        for issue, copies, lists, first_row, first_other in found_copies:
            found = self._as_findings(copies, lists, first_row, first_other)
            findings[issue] = findings[issue].joined(found) if issue in findings else found
            by_chance[issue] = by_chance.get(issue, 0) + copies.by_chance
        return findings, by_chance

    def _as_findings(
        self, copies: Copies, lists: Neighbours, first_row: int, first_other: int
    ) -> Findings:
        """The lists are those of the rows from `first_row`, and count from `first_other`."""
        at, targets = (copies.positions, copies.places), self.rows.targets
        found, others = copies.positions + first_row, lists.rows[at] + first_other
        conflicting = np.where(targets[found] == targets[others], np.nan, targets[others])
        return Findings(found, 1 - copies.ratios, others, lists.distances[at], conflicting)

    def _in_training_groups(self, lists: Neighbours) -> Findings | None:
        """Find the test rows whose `--group` has training rows too; None if there is no telling."""
        train, test = self.data.train, self.data.test
        if not self.options.group or test is None or train.groups is None:
            return None
        if test.groups is None:
            self.console.note("The test set has no --group column, so its groups are not checked.")
            return None
        groups, firsts = np.unique(train.groups, return_index=True)
        first_of = {train.group_names[group]: at for group, at in zip(groups, firsts, strict=True)}
        others = np.array([first_of.get(name, -1) for name in test.group_names])[test.groups]
        found, others = np.flatnonzero(others >= 0) + self.rows.trained, others[others >= 0]
        # The row to compare with is the nearest of the group, or else its first, at no known distance.
        is_kin = train.groups[lists.rows[found]] == train.groups[others, None]
        at, is_listed = (found, is_kin.argmax(axis=1)), is_kin.any(axis=1)
        others, unknown = np.where(is_listed, lists.rows[at], others), np.full(len(found), np.nan)
        distances = np.where(is_listed, lists.distances[at], unknown)
        return Findings(found, np.ones(len(found)), others, distances, unknown)

    def _lengths(self, lists: Neighbours) -> Neighbours:
        """Make the distances grow in step with a small difference, as a length does."""
        is_squared = self.model.options.metric.is_squared
        return lists._replace(distances=np.sqrt(lists.distances)) if is_squared else lists

    def _scores(self, predictions: Predictions, findings: dict[str, Findings]) -> dict[str, Row]:
        """Score the test rows, or else the training rows, with and without those that are copies."""
        if "label" not in self.issues:
            return {}
        is_scored = np.arange(len(self.rows)) >= (self.rows.trained if self.data.test else 0)
        is_new = is_scored.copy()
        copies = findings["leak" if self.data.test else "duplicate"]
        is_new[copies.positions] = is_new[copies.others] = False
        rows: dict[str, Row] = {}
        for name, is_kept in (("all", is_scored), ("without_copies", is_new)):
            rows[name] = {"total": int(is_kept.sum())}
            kept = np.flatnonzero(is_kept)
            truths = self.rows.targets[kept]
            found = with_truth(self.model.task, predictions.take(kept), truths)
            for score in self.scores:
                rows[name][score.column] = score.measure(found).value if len(found) else math.nan
        return rows


@dataclass(repr=False)
class Audit(Result):
    """Candidates that a model ranked, for a person to judge. Rows go by their positions in `rows`.

    Args:
        findings: For each kind that the data allows, the findings, surest first.
        lists: (rows, n) each row's nearest training rows.
        by_chance: How many duplicates and leaks are not listed, because chance explains them.
        leaked_by_group: The leaks that are no copies, but share a group with training rows.
        scores: The vote's `measures` on "all" the scored rows, and "without_copies".
        fails_on: The kinds of finding that miss the gate.
    """

    rows: RowLabels
    model: Model
    k: int
    findings: dict[str, Findings]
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
            said = (f"{ISSUES[issue].heading.lower()}: {self.counts[issue]:,}" for issue in failed)
            self.missed_gate = (
                f"The audit found problems that --fail-on {','.join(failed)} forbids "
                f"({'; '.join(said)})."
            )

    @property
    def counts(self) -> dict[str, int]:
        """The number of findings of each kind that was looked for."""
        return {issue: len(found.positions) for issue, found in self.findings.items()}

    def classes(self) -> Sequence[str]:
        return self.model.task.classes

    def columns(self) -> Columns:
        rows = self.rows
        found = Findings(*map(np.concatenate, zip(*self.findings.values(), strict=True)))
        columns: dict = {
            "issue": [issue for issue, count in self.counts.items() for _ in range(count)],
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
        return columns

    def document(self) -> dict:
        details = {
            "counts": self.counts,
            "conflicts": {issue: self._conflicts(issue) for issue in self.by_chance},
            "equal_by_chance": self.by_chance,
            "leaked_by_group": len(self.leaked_by_group),
            "scores": self.scores,
        }
        return details | {"rows": rows_of(self.columns())} | self.provenance.document()

    def summary(self) -> list[str]:
        return [*map(self._headline, self.findings), *self._about_scores()]

    def report(self) -> str:
        data = self.rows.data
        test = f"; {len(data.test.rows):,} test rows" if data.test else ""
        lines = [wording.about_rows(data) + test, f"Model: {', '.join(self._settings())}"]
        lines += ["", *self.summary()]
        if any(self.counts.values()):
            lines += ["", "The most likely problems of each kind, for you to check:", self._worst()]
        return "\n".join(lines)

    def figure(self) -> "Chart":
        """Draw the surest findings of each kind beside their neighbours."""
        from knncli.plots.neighbours import draw_neighbours

        data, sections = self.rows.data, []
        for issue, count in self.counts.items():
            most, each = ISSUES[issue].pictured if data.image_shape else ISSUES[issue].tabulated
            heading = self._headline(issue) + (f"; the surest {most}" if most < count else "")
            sections.append((heading, [self._example(issue, n, each) for n in range(count)[:most]]))
        title = [
            f"Audit of {wording.title_of(data.name)}: candidates to check",
            " · ".join(self._settings()),
        ]
        return draw_neighbours(self.rows, sections, [*title, *self._about_scores()])

    def _settings(self) -> list[str]:
        return [f"k = {self.k}", *wording.about_models([self.model])]

    def _headline(self, issue: str) -> str:
        count, rows = self.counts[issue], self.rows
        in_test = int((self.findings[issue].positions >= rows.trained).sum())
        said = f"{ISSUES[issue].heading}: {f'{count:,}' if count else 'none'}"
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
            for row, score, other, distance, suggested in zip(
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
        row, _, other, distance, suggested = (column[number] for column in self.findings[issue])
        if issue == "leak" and row in self.leaked_by_group:
            return Example("same group", row, [other], [] if np.isnan(distance) else [distance])
        if issue in COPIES:
            caption = "near copy" if distance else "exact copy"
            return Example(
                caption if np.isnan(suggested) else "labels conflict", row, [other], [distance]
            )
        caption = (
            f"may be {self.rows.target_text(suggested)}"
            if issue == "label"
            else "far from all rows"
        )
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


def _default_k(data: Dataset) -> int:
    """More neighbours rank better, until they reach past the rows that resemble the one judged."""
    root = math.isqrt(len(data.train.rows))
    if not data.target:
        return LISTED
    if not data.classes:
        return min(LARGEST_REGRESSION_K, root)
    usual_class = np.median(np.bincount(data.train.targets)[data.train.targets])
    return min(LARGEST_DEFAULT_K, 2 * root, max(3, int(usual_class)))


def _surest_first(findings: Findings) -> Findings:
    """Of equally sure copies, those whose labels conflict come first."""
    keys = findings.positions, np.isnan(findings.suggested), -findings.scores
    return findings.take(np.lexsort(keys))


def _among_themselves(runner: Runner, space: Space, rows: np.ndarray) -> Neighbours | None:
    """List the nearest others of the preprocessed (rows, columns); None if there is only one."""
    if not (listed := min(LISTED, len(rows) - 1)):
        return None
    searcher = open_searcher(space, rows, runner.options, total_queries=len(rows))
    found = searcher.nearest(rows, listed + 1)
    return without_own_rows(found, np.arange(len(rows))[:, None], listed)
