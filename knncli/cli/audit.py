"""`knn audit`."""

from dataclasses import dataclass

from knncli.cli.flags import JobCommand
from knncli.cli.job import Command, FilesAndChart, Job, JsonOption
from knncli.console import Console
from knncli.experiment.audit import plan_audit
from knncli.report.record import default_stem
from knncli.spec.audit import AuditOptions


@dataclass(frozen=True, eq=False, kw_only=True)
class AuditCommand(FilesAndChart, JsonOption, Command, AuditOptions):
    """Find likely wrong labels, duplicate rows, leaks and outliers, for you to check.

    A leak is a test row that has a copy, or a near copy, among the training rows.

    \b
    Example:
      knn audit --dataset train.csv --test test.csv --fail-on leak,duplicate
    """

    def plan(self, console: Console) -> Job:
        plan = plan_audit(self, console)
        usual_ks = () if self.k else [plan.k]
        stem = default_stem(
            "audit", self, plan.data, plan.record, usual_ks, self.unlabelled or None
        )
        return Job(plan, self.files(stem), "json" if self.json else "report")


command = JobCommand("audit", AuditCommand)
