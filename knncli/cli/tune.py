"""`knn tune`."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from knncli.cli.evaluate import EvaluateCommand
from knncli.cli.flags import JobCommand
from knncli.cli.job import Command, FilesAndChart, Job, JsonOption, out_option
from knncli.cli.paths import csv_path, files_of_stem
from knncli.console import Console
from knncli.experiment.tune.plan import plan_tuning
from knncli.options import Option
from knncli.report.record import default_stem, provenance
from knncli.spec.tune import NARROWING, TuneOptions


@dataclass(frozen=True, eq=False, kw_only=True)
class TuneCommand(JsonOption, Command, TuneOptions):
    """Find the best k, metric, scaling and vote weights for a data set.

    The choice is scored on rows that played no part in it, and saved in a file that other
    commands take with --config.

    \b
    Example:
      knn tune --dataset wine --out best.toml
    """

    default_ending: ClassVar[str] = "toml"
    out: Option[str | None] = out_option(
        "Save the chosen settings as PATH.toml, all that were tried as PATH-trials.csv, and the "
        "chart as PATH.png. End PATH in .svg or .pdf for that kind of chart. By default, the "
        "files go in results/."
    )
    plot: Option[bool] = FilesAndChart.declared()["plot"]
    predictions: Option[str | None] = EvaluateCommand.declared()["predictions"]

    def plan(self, console: Console) -> Job:
        plan = plan_tuning(self, console)
        data, models = plan.experiment.data, plan.experiment.models
        narrowed = [
            f"{name} {given}" for name, given in self.changed().items() if name in NARROWING
        ]
        stem = default_stem(
            "tune", self, data, provenance(self, [data], models, self.k), (), *narrowed
        )
        out = self.out and re.sub(r"(?i)(?<=[^/\\])\.toml$", "", self.out)
        (settings, _), chart = files_of_stem(out, stem, ["toml", "png"])
        files = [(settings, "toml"), (Path(f"{settings.with_suffix('')}-trials.csv"), "csv")]
        if self.plot and plan.final.bench:
            files.append(chart)
        if self.predictions:
            files.append((csv_path(self.predictions), "predictions"))
        return Job(plan, files, "json" if self.json else "report")


command = JobCommand("tune", TuneCommand)
