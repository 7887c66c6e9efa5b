"""`knn sweep-k`."""

from dataclasses import dataclass

from knncli.cli.flags import JobCommand
from knncli.cli.job import Command, FilesAndChart, Job, JsonOption
from knncli.console import Console
from knncli.experiment.sweep import DEFAULT_LARGEST_K, plan_sweep
from knncli.report.record import default_stem
from knncli.spec.jobs import SweepOptions


@dataclass(frozen=True, eq=False, kw_only=True)
class SweepCommand(FilesAndChart, JsonOption, Command, SweepOptions):
    """Score a range of values of k, and show which is best.

    This prints a table, and saves a CSV, a chart and a JSON record. One search for neighbours
    serves every k, so a long range costs little more than its largest k.

    \b
    Example:
      knn sweep-k --dataset wine --k 1..20 --scale none,standard
    """

    def plan(self, console: Console) -> Job:
        plan = plan_sweep(self, console)
        usual_ks = range(1, DEFAULT_LARGEST_K + 1)
        stem = default_stem("sweep", self, plan.experiments[0].data, plan.record, usual_ks)
        return Job(plan, self.files(stem), "json" if self.json else "report")


command = JobCommand("sweep-k", SweepCommand)
