"""`knn evaluate`."""

from dataclasses import dataclass

from knncli.cli.flags import JobCommand
from knncli.cli.job import Command, Job, JsonOption, out_option
from knncli.cli.paths import csv_path, files_of_stem
from knncli.console import Console
from knncli.experiment.evaluate import plan_evaluation
from knncli.options import OUTPUT, Option, Section
from knncli.report.record import default_stem
from knncli.spec.jobs import EvaluateOptions


@dataclass(frozen=True, eq=False, kw_only=True)
class EvaluateCommand(JsonOption, Command, EvaluateOptions):
    """Score one model on rows that it was not trained on.

    The report has a 95% confidence interval, the scores of each class, and a baseline that
    ignores the features.

    \b
    Example:
      knn evaluate --dataset wine --k 1..20 --min-accuracy 0.9
    """

    out: Option[str | None] = out_option("Also save the results as PATH.csv and PATH.json.")
    predictions: Option[str | None] = Option(
        Section.OUTPUT,
        OUTPUT,
        "Save each scored row's prediction in this CSV file, which `knn compare` can read.",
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
