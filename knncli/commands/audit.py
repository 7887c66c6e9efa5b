"""`knn audit`: what the neighbours say of wrong labels, duplicates, leaks and outliers.

An audit numbers all rows in one run: first the training rows, and then the test rows.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from knncli.columns.dataset import Dataset
from knncli.commands.config import ConfigOptions
from knncli.commands.findings import COPIES, GIVEAWAY, HEADINGS, ISSUES, KINDS, Audit
from knncli.commands.job import Files, Job, Provenance, ReportOptions, files_of_stem, load_data
from knncli.errors import InputError
from knncli.evaluation.dependence import Dependence
from knncli.evaluation.experiment import Row, make_models, scores_named
from knncli.evaluation.options import ScoreOptions, SpeedOptions, SplitOptions
from knncli.evaluation.runner import Runner, check_k, check_memory, open_runner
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
from knncli.model.giveaways import giveaways
from knncli.model.model import with_truth
from knncli.model.neighbourhood import without_own_rows
from knncli.model.options import ModelOptions
from knncli.model.predictions import Predictions
from knncli.options import ONE_K, SWITCH, Option, Section, whole_number
from knncli.plots.rows import RowLabels
from knncli.search.api import open_searcher
from knncli.search.searcher import Neighbours
from knncli.search.space import Space

LARGEST_DEFAULT_K, LARGEST_REGRESSION_K = 50, 20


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
        KINDS,
        f"Exit with 3 on findings of these kinds. The kinds are {', '.join(HEADINGS)}.",
        (),
    )
    top: Option[int | None] = Option(
        Section.COMMON,
        whole_number(1),
        "List the N likeliest wrong labels and outliers of each part, even below the usual bar. "
        "Those below it have sure false, and never fail --fail-on.",
    )
    out: Option[str | None] = ReportOptions.variant(
        "out",
        help="Save PATH.csv, PATH.json, the chart PATH.png and the review page PATH.html. End "
        "PATH in .svg or .pdf for that kind of chart. By default, the files go in results/.",
    )
    plot: Option[bool] = ReportOptions.variant(
        "plot", help="Whether to save the chart and the review page. By default, they are saved."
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
    among the training rows, or that shares its --group with some of them. A giveaway is a column
    that gives the target away. Review the findings on the page, and apply them with `knn clean`.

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
            lacking["label"] = lacking[GIVEAWAY] = "the data has no labels"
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
        options = self.options
        deciding = [options.unlabelled or None, *([options.top] if options.top else [])]
        stem = self.provenance.default_stem("audit", () if options.k else [self.k], *deciding)
        forms = ["csv", "png", "html", "json"] if options.plot else ["csv", "json"]
        return files_of_stem(options.out, stem, forms)

    def run(self) -> Audit:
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
        ranked = {issue: _surest_first(findings[issue]) for issue in self.issues}
        return Audit(
            self.rows,
            self.model,
            self.k,
            sure={issue: found.take(found.is_sure) for issue, found in ranked.items()},
            findings={
                issue: found if issue in COPIES else self._listed(found)
                for issue, found in ranked.items()
            },
            giveaways=_giveaway_columns(self.data),
            top=self.options.top,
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
        found = np.flatnonzero(issues.is_issue | bool(self.options.top))
        suggested = issues.suggested[found].astype(float)
        # The row to compare with is the nearest row of the suggested class, or else the nearest of all.
        is_suggested = (targets[rows[found]] == suggested[:, None]) & bool(self.data.classes)
        at = found, is_suggested.argmax(axis=1)
        suggested[suggested == targets[found]] = np.nan  # no neighbour disagrees
        scores, is_sure = issues.scores[found], issues.is_issue[found]
        return Findings(found, scores, rows[at], distances[at], suggested, is_sure)

    def _outliers(self, lists: Neighbours) -> Findings:
        scores, is_outlier = outlier_scores(self._lengths(lists).distances, self.rows.trained)
        found = np.flatnonzero(is_outlier | bool(self.options.top))
        nearest = lists.rows[found, 0], lists.distances[found, 0]
        unknown = np.full(len(found), np.nan)
        return Findings(found, scores[found], *nearest, unknown, is_outlier[found])

    def _listed(self, ranked: Findings) -> Findings:
        """Keep the first `--top` findings of each part, or all of them."""
        is_test = ranked.positions >= self.rows.trained
        firsts = [np.flatnonzero(is_in)[: self.options.top] for is_in in (~is_test, is_test)]
        return ranked.take(np.sort(np.concatenate(firsts)))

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
        is_sure = np.ones(len(found), bool)
        return Findings(found, 1 - copies.ratios, others, lists.distances[at], conflicting, is_sure)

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
        scores = np.ones(len(found))
        return Findings(found, scores, others, distances, unknown, is_sure=scores > 0)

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


def _default_k(data: Dataset) -> int:
    """More neighbours rank better, until they reach past the rows that resemble the one judged."""
    root = math.isqrt(len(data.train.rows))
    if not data.target:
        return LISTED
    if not data.classes:
        return min(LARGEST_REGRESSION_K, root)
    usual_class = np.median(np.bincount(data.train.targets)[data.train.targets])
    return min(LARGEST_DEFAULT_K, 2 * root, max(3, int(usual_class)))


def _giveaway_columns(data: Dataset) -> dict[str, str]:
    """Say how each such column gives the target away. One that restates it is no feature."""
    restated = data.encoder.restated if data.encoder and data.target else []
    return {name: f"{name!r} maps one to one onto the classes" for name in restated} | {
        name: found.reason for found in giveaways(data) for name in found.columns
    }


def _surest_first(findings: Findings) -> Findings:
    """Of equally sure copies, those whose labels conflict come first."""
    keys = findings.positions, np.isnan(findings.suggested), -findings.scores, ~findings.is_sure
    return findings.take(np.lexsort(keys))


def _among_themselves(runner: Runner, space: Space, rows: np.ndarray) -> Neighbours | None:
    """List the nearest others of the preprocessed (rows, columns); None if there is only one."""
    if not (listed := min(LISTED, len(rows) - 1)):
        return None
    searcher = open_searcher(space, rows, runner.options, total_queries=len(rows))
    found = searcher.nearest(rows, listed + 1)
    return without_own_rows(found, np.arange(len(rows))[:, None], listed)
