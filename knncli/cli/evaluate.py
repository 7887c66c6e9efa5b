"""`knn evaluate`."""

from dataclasses import dataclass

from knncli.cli.flags import JobCommand
from knncli.cli.job import Command, Job, JsonOption, out_option
from knncli.cli.paths import csv_path, files_of_stem
from knncli.console import Console
from knncli.experiment.evaluate import plan_evaluation
from knncli.report.record import default_stem
from knncli.spec import values
from knncli.spec.jobs import EvaluateSpec
from knncli.spec.option import Option, Section


@dataclass(frozen=True, eq=False, kw_only=True)
class EvaluateCommand(JsonOption, Command, EvaluateSpec):
    """Score one setting, with its interval, a trivial baseline and scores for each class.

    \b
    Example:
      knn evaluate --dataset wine --k 1..20 --min-accuracy 0.9
    """

    out: Option[str | None] = out_option("Write PATH.csv and PATH.json.")
    predictions: Option[str | None] = Option(
        Section.OUTPUT,
        values.OUTPUT,
        "Write each scored row's prediction to this CSV, for `knn compare`.",
    )

    def plan(self, console: Console) -> Job:
        plan, files = plan_evaluation(self, console), []
        if self.out:
            stem = default_stem("evaluate", self, plan.experiment.data, plan.record, ks=())
            files += files_of_stem(self.out, stem, ["csv", "json"])
        if self.predictions:
            files.append((csv_path(self.predictions), "predictions"))
        return Job(plan, files, "json" if self.json else "report")


command = JobCommand("evaluate", EvaluateCommand)
