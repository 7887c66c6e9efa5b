"""`knn sweep-k`."""

from dataclasses import dataclass

from knncli.cli.flags import JobCommand
from knncli.cli.job import Command, Job, JsonOption, out_option
from knncli.cli.paths import files_of_stem
from knncli.console import Console
from knncli.experiment.sweep import DEFAULT_LARGEST_K, plan_sweep
from knncli.report.record import default_stem
from knncli.spec import values
from knncli.spec.jobs import SweepSpec
from knncli.spec.option import Option, Section


@dataclass(frozen=True, eq=False, kw_only=True)
class SweepCommand(JsonOption, Command, SweepSpec):
    """Score every k from one search; print a table and write a CSV, a chart and a JSON record.

    \b
    Example:
      knn sweep-k --dataset wine --k 1..20 --scale none,standard
    """

    out: Option[str | None] = out_option(
        "Write PATH.csv, PATH.json and PATH.png, or the .svg or .pdf named. By default, in results/."
    )
    plot: Option[bool] = Option(Section.OUTPUT, values.SWITCH, "Draw the chart.", True)

    def plan(self, console: Console) -> Job:
        plan = plan_sweep(self, console)
        usual_ks = range(1, DEFAULT_LARGEST_K + 1)
        stem = default_stem("sweep", self, plan.experiments[0].data, plan.record, usual_ks)
        forms = ["csv", "png", "json"] if self.plot else ["csv", "json"]
        return Job(plan, files_of_stem(self.out, stem, forms), "json" if self.json else "report")


command = JobCommand("sweep-k", SweepCommand)
