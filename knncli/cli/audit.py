"""`knn audit`."""

from dataclasses import dataclass

from knncli.cli.flags import JobCommand
from knncli.cli.job import Command, Job, JsonOption, out_option
from knncli.cli.paths import files_of_stem
from knncli.console import Console
from knncli.experiment.audit import plan_audit
from knncli.report.record import default_stem
from knncli.spec import values
from knncli.spec.audit import AuditSpec
from knncli.spec.option import Option, Section


@dataclass(frozen=True, eq=False, kw_only=True)
class AuditCommand(JsonOption, Command, AuditSpec):
    """Rank candidates for wrong labels, duplicates, test rows that leak, and outliers.

    \b
    Example:
      knn audit --dataset train.csv --test test.csv --fail-on leak,duplicate
    """

    out: Option[str | None] = out_option(
        "Write PATH.csv, PATH.json and PATH.png, or the .svg or .pdf named. By default, in results/."
    )
    plot: Option[bool] = Option(Section.OUTPUT, values.SWITCH, "Draw the chart.", True)

    def plan(self, console: Console) -> Job:
        plan = plan_audit(self, console)
        usual_ks = () if self.k else [plan.k]
        stem = default_stem(
            "audit", self, plan.data, plan.record, usual_ks, self.unlabelled or None
        )
        forms = ["csv", "png", "json"] if self.plot else ["csv", "json"]
        return Job(plan, files_of_stem(self.out, stem, forms), "json" if self.json else "report")


command = JobCommand("audit", AuditCommand)
