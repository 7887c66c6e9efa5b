"""The result of comparing two files of predictions."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from knncli.evaluation.scores import Score
from knncli.evaluation.stats import SIGNIFICANCE, Difference, Estimate
from knncli.model.predictions import LabelledPredictions
from knncli.model.tasks import Task
from knncli.report import wording
from knncli.report.result import Result

if TYPE_CHECKING:
    from knncli.experiment.compare import ComparisonPlan

UNCLEAR = "no clear difference"


class Judgement(NamedTuple):
    """This is the paired test of one score. `gain` is above 0 where the candidate is ahead."""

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
    """The first `deciding` judgements make the verdict. Any others are only shown."""

    plan: "ComparisonPlan"
    task: Task
    before: LabelledPredictions
    after: LabelledPredictions
    judgements: list[Judgement]
    deciding: int

    def __post_init__(self) -> None:
        worse = [each.score.label for each in self._deciding if each.verdict == "worse"]
        if worse and self.plan.spec.fail_if_worse:
            self.missed_gate = (
                "The candidate is significantly worse than the baseline in "
                f"{' and '.join(worse)}, at the 5% level."
            )

    @property
    def verdict(self) -> str:
        """It is "better" only if no deciding score is behind, even within chance."""
        verdicts = {each.verdict for each in self._deciding}
        if "worse" in verdicts:
            return "mixed" if "better" in verdicts else "worse"
        is_ahead = "better" in verdicts and all(each.gain >= 0 for each in self._deciding)
        return "better" if is_ahead else UNCLEAR

    def document(self) -> dict:
        first, groups = self.judgements[0], self.before.groups
        result: dict = {"baseline": self.task.columns(self.before)}
        result["candidate"] = self.task.columns(self.after)
        if self.task.classes:
            result["only_baseline_right"], result["only_candidate_right"] = self._disagreements()
        elif first.score is self.task.default_score:
            change, low, high, _ = first.difference
            result |= {"mse_change": change, "ci_low": low, "ci_high": high}
        tests = [
            {
                "score": each.score.name,
                "baseline": each.before.value,
                "baseline_interval": each.score.interval_of(each.before, groups),
                "candidate": each.after.value,
                "candidate_interval": each.score.interval_of(each.after, groups),
                "p_value": each.difference.p_value,
                "verdict": each.verdict,
            }
            for each in self.judgements
        ]
        return result | {
            "p_value": first.difference.p_value,
            "tests": tests,
            "verdict": self.verdict,
        }

    def report(self) -> str:
        groups, rows = self.before.groups, [["", "baseline", "candidate", "p-value", ""]]
        for each in self.judgements:
            cells = [self._with_interval(each.score, side) for side in (each.before, each.after)]
            rows.append([each.score.label, *cells, f"{each.difference.p_value:.3g}", each.verdict])
        units = f"{len(self.before):,} rows" if groups is None else f"{groups.max() + 1:,} groups"
        level = f"{SIGNIFICANCE / self.deciding:g}"
        lines = [wording.table(rows, "<>>><"), ""]
        lines.append(
            "The brackets hold 95% confidence intervals. Each p-value is from a paired test "
            f"over {units}, and is significant below {level}."
        )
        if self.task.classes:
            lost, gained = self._disagreements()
            lines.append(
                f"Rows that only the baseline got right: {lost}; that only the candidate got "
                f"right: {gained}."
            )
        return "\n".join([*lines, f"Verdict: {self.verdict}"])

    @property
    def _deciding(self) -> list[Judgement]:
        return self.judgements[: self.deciding]

    def _with_interval(self, score: Score, estimate: Estimate) -> str:
        interval = score.interval_of(estimate, self.before.groups)
        value, low, high = (wording.figure(each, score) for each in (estimate.value, *interval))
        return f"{value} ({low} to {high})"

    def _disagreements(self) -> tuple[int, int]:
        old, new = self.before.is_right, self.after.is_right
        return int((old & ~new).sum()), int((new & ~old).sum())
