"""`knn predict`."""

from dataclasses import dataclass

from knncli.cli.flags import JobCommand
from knncli.cli.job import Command, Job, JsonOption, out_option
from knncli.cli.paths import csv_path
from knncli.console import Console
from knncli.experiment.predict import plan_prediction
from knncli.options import Option
from knncli.spec.jobs import PredictOptions

JSON_BYTES_PER_CELL = 600  # Python holds each name and value several times over


@dataclass(frozen=True, eq=False, kw_only=True)
class PredictCommand(JsonOption, Command, PredictOptions):
    """Train on a data set and predict new rows, as a CSV with one row for each, in order.

    \b
    Example:
      knn predict --dataset iris --input new-flowers.csv --proba --explain
    """

    out: Option[str | None] = out_option("Write the CSV here instead of printing it.")

    def plan(self, console: Console) -> Job:
        plan = plan_prediction(self, console)
        files = [] if self.out is None or self.out == "-" else [(csv_path(self.out), "csv")]
        if self.json:
            plan.check_output_fits(JSON_BYTES_PER_CELL)
        return Job(plan, files, "json" if self.json else None if files else "csv")


command = JobCommand("predict", PredictCommand)
