"""`knn compare`."""

from dataclasses import dataclass

from knncli.cli.flags import JobCommand
from knncli.cli.job import Command, Job, JsonOption
from knncli.console import Console
from knncli.experiment.compare import ComparisonPlan
from knncli.spec.jobs import CompareOptions


@dataclass(frozen=True, eq=False, kw_only=True)
class CompareCommand(JsonOption, Command, CompareOptions):
    """Test whether two models' scores on the same rows differ by more than chance.

    Write both files with `knn evaluate --predictions`: BASELINE.csv for the model that you have,
    and CANDIDATE.csv for the new one. Classifiers are judged on both accuracy and balanced
    accuracy, unless --score names another score.

    \b
    Example:
      knn compare baseline.csv candidate.csv --fail-if-worse
    """

    def plan(self, console: Console) -> Job:
        return Job(ComparisonPlan(self), shown="json" if self.json else "report")


command = JobCommand("compare", CompareCommand)
