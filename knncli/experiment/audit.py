"""Ask what the neighbours say about the data: wrong labels, duplicates, leaks and outliers."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from knncli.columns.dataset import Dataset
from knncli.console import Console
from knncli.errors import InputError
from knncli.evaluation.scores import Score
from knncli.experiment.audited import load_audited
from knncli.experiment.folds import each_row_from_the_others
from knncli.experiment.overlap import is_training_data
from knncli.experiment.planning import check_k, check_memory, plan_models, plan_scores
from knncli.experiment.runner import open_runner
from knncli.experiment.survey import LISTED, Survey, survey
from knncli.model.copies import Copies, Spacing
from knncli.model.findings import Findings, doubt_classes, doubt_targets, isolation, outlier_scores
from knncli.model.model import Model
from knncli.model.predictions import Predictions
from knncli.model.tasks import with_truth
from knncli.plots.rows import RowLabels
from knncli.report.audit import Audit
from knncli.report.formats import Row
from knncli.report.record import provenance
from knncli.search.searcher import Neighbours
from knncli.spec.audit import ISSUES, AuditOptions

MOST_JUDGES, MOST_JUDGES_OF_AMOUNTS = 50, 20


@dataclass(frozen=True)
class AuditPlan:
    """`issues` are the kinds of finding that this data allows."""

    spec: AuditOptions
    console: Console
    data: Dataset
    model: Model
    k: int
    scores: list[Score]
    issues: list[str]

    @cached_property
    def record(self) -> dict:
        return provenance(self.spec, [self.data], [self.model], [self.k])

    @cached_property
    def roster(self) -> RowLabels:
        return RowLabels(self.data, self.data.test)

    @property
    def trained(self) -> int:
        return len(self.data.train.rows)

    def run(self) -> Audit:
        data = self.data
        folds = each_row_from_the_others(data, self.model.reads_labels, self.spec.seed)
        with open_runner(self.spec, self.console, len(self.roster)) as runner:
            seen = survey(runner, data, self.model, self.k, folds)
        findings, by_chance = self._copies(seen)
        findings["outlier"] = self._outliers(seen.lists)
        if "label" in self.issues:
            findings["label"] = self._labels(seen)
        data.check_unchanged()
        ranked = {issue: _surest_first(findings[issue]) for issue in self.issues}
        return Audit(self, ranked, seen.lists, by_chance, self._scores(seen.verdicts, findings))

    def _labels(self, seen: Survey) -> Findings:
        targets, (distances, rows) = self.roster.targets, seen.lists
        if seen.middles is None:
            assert seen.verdicts.probabilities is not None
            aloof = isolation(self._lengths(seen.lists), self.trained)
            doubts = doubt_classes(seen.verdicts.probabilities, targets, aloof, self.trained)
        else:
            doubts = doubt_targets(seen.middles[0], seen.middles[1], targets, self.trained)
        found = np.flatnonzero(doubts.is_doubted)
        suggested = doubts.suggested[found].astype(float)
        # The witness is the nearest row of the suggested class, or else the nearest of all.
        is_witness = (targets[rows[found]] == suggested[:, None]) & bool(self.data.classes)
        at = found, is_witness.argmax(axis=1)
        return Findings(found, doubts.scores[found], rows[at], distances[at], suggested)

    def _outliers(self, lists: Neighbours) -> Findings:
        scores, is_outlier = outlier_scores(self._lengths(lists).distances, self.trained)
        found = np.flatnonzero(is_outlier)
        nearest = lists.rows[found, 0], lists.distances[found, 0]
        return Findings(found, scores[found], *nearest, np.full(len(found), np.nan))

    def _copies(self, seen: Survey) -> tuple[dict[str, Findings], dict[str, int]]:
        """Find duplicates and leaks, and count the equal rows of each kind that chance explains."""
        train, test, start = self.data.train, self.data.test, self.trained
        own = seen.lists.of(slice(start))
        spacing = Spacing(train.features, self._lengths(own))
        searched = [("duplicate", spacing.duplicates(), own, 0, 0)]
        if test is not None:
            lists = seen.lists.of(slice(start, None))
            leaks = spacing.leaks(
                test.features, self._lengths(lists), is_training_data(test, train)
            )
            searched.append(("leak", leaks, lists, start, 0))
            if seen.among_test is not None:
                copies = Spacing(test.features, self._lengths(seen.among_test)).duplicates()
                searched.append(("duplicate", copies, seen.among_test, start, start))
        findings: dict[str, Findings] = {}
        by_chance: dict[str, int] = {}
        for issue, copies, lists, first_row, first_other in searched:
            found = self._as_findings(copies, lists, first_row, first_other)
            findings[issue] = findings[issue].joined(found) if issue in findings else found
            by_chance[issue] = by_chance.get(issue, 0) + copies.by_chance
        return findings, by_chance

    def _as_findings(
        self, copies: Copies, lists: Neighbours, first_row: int, first_other: int
    ) -> Findings:
        """The lists are those of the rows from `first_row`, and count from `first_other`."""
        at, targets = (copies.positions, copies.places), self.roster.targets
        found, others = copies.positions + first_row, lists.rows[at] + first_other
        conflicting = np.where(targets[found] == targets[others], np.nan, targets[others])
        return Findings(found, 1 - copies.gaps, others, lists.distances[at], conflicting)

    def _lengths(self, lists: Neighbours) -> Neighbours:
        """The metrics that are not norms grow as the square of a small difference."""
        is_norm = not self.model.options.metric.is_squared
        return lists if is_norm else lists._replace(distances=np.sqrt(lists.distances))

    def _scores(self, verdicts: Predictions, findings: dict[str, Findings]) -> dict[str, Row]:
        """Score the test rows, or else the training rows, with and without those that are copies."""
        if "label" not in self.issues:
            return {}
        is_scored = np.arange(len(self.roster)) >= (self.trained if self.data.test else 0)
        is_new = is_scored.copy()
        copies = findings["leak" if self.data.test else "duplicate"]
        is_new[copies.positions] = is_new[copies.others] = False
        rows: dict[str, Row] = {}
        for name, is_kept in (("all", is_scored), ("without_copies", is_new)):
            rows[name] = {"total": int(is_kept.sum())}
            kept = np.flatnonzero(is_kept)
            truths = self.roster.targets[kept]
            found = with_truth(self.model.task, verdicts.take(kept), truths, None)
            for score in self.scores:
                rows[name][score.column] = score.measure(found).value if len(found) else math.nan
        return rows


def plan_audit(spec: AuditOptions, console: Console) -> AuditPlan:
    """Load the data, and check all that can be checked without a search."""
    data = load_audited(spec, console)
    (model,) = plan_models(spec, data, spec.search)
    voters = len(data.train.rows) - 1
    (k,) = spec.k or [max(1, min(_default_k(data), voters))]
    check_k(k, voters, "other than the row itself")
    check_memory(len(data.train.rows), max(k, LISTED))
    scores = plan_scores(spec.score, model.task)

    lacking = {}
    if not data.target:
        lacking["label"] = "the data has no labels"
    if data.test is None:
        lacking["leak"] = "there is no test set; give --test or --test-size"
    for issue in (issue for issue in spec.fail_on if issue in lacking):
        said = f"--fail-on {issue} can never fail, since {lacking[issue]}."
        if lacking.keys() >= set(spec.fail_on):
            raise InputError(said)
        console.note(said)
    issues = [issue for issue in ISSUES if issue not in lacking]
    return AuditPlan(spec, console, data, model, k, scores, issues)


def _default_k(data: Dataset) -> int:
    """More judges rank better, until they reach past the rows that resemble the one judged."""
    root = math.isqrt(len(data.train.rows))
    if not data.target:
        return LISTED
    if not data.classes:
        return min(MOST_JUDGES_OF_AMOUNTS, root)
    usual_class = np.median(np.bincount(data.train.targets)[data.train.targets])
    return min(MOST_JUDGES, 2 * root, max(3, int(usual_class)))


def _surest_first(findings: Findings) -> Findings:
    """Of equally sure copies, those whose labels conflict come first."""
    keys = findings.positions, np.isnan(findings.suggested), -findings.scores
    return findings.take(np.lexsort(keys))
