"""`knn plot` and its charts."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import click

from knncli.cli.flags import JobCommand
from knncli.cli.job import Command, Job, out_option
from knncli.cli.paths import chart_file
from knncli.console import Console
from knncli.experiment.boundary import plan_boundary
from knncli.experiment.evaluate import EvaluationPlan, plan_evaluation
from knncli.experiment.graph import plan_lookup
from knncli.experiment.overlay import Overlay
from knncli.options import Option
from knncli.report import wording
from knncli.report.charts import CHARTS
from knncli.report.evaluation import Evaluation
from knncli.report.record import default_stem, short_hash
from knncli.report.result import Result
from knncli.spec.audit import LookupOptions
from knncli.spec.jobs import BoundaryOptions, EvaluateOptions, SavedSweepOptions

if TYPE_CHECKING:
    from knncli.plots.style import Chart

USUAL_KS = (5,)


@dataclass(frozen=True, eq=False, kw_only=True)
class PlotCommand(Command):
    default_ending: ClassVar[str] = "png"
    out: Option[str | None] = out_option(
        "Save the chart as this .png, .svg or .pdf file. By default, a PNG goes in results/."
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class PlotSweep(PlotCommand, SavedSweepOptions):
    """Draw CSV files from `knn sweep-k` on one chart.

    \b
    Example:
      knn plot sweep results/iris-sweep.csv --style dots --out iris.pdf
    """

    out: Option[str | None] = out_option(
        "Save the chart as this .png, .svg or .pdf file. By default, a PNG goes beside the "
        "first CSV."
    )

    def plan(self, console: Console) -> Job:
        first = Path(self.files[0])
        name = first.stem if len(self.files) == 1 else f"overlay-{short_hash(self.files)}"
        return Job(Overlay(self), [chart_file(self.out, first.parent / name)], shown=None)


@dataclass(frozen=True, eq=False, kw_only=True)
class PlotBoundary(PlotCommand, BoundaryOptions):
    """Draw the decision regions of a classifier.

    Each cell of a grid over two features, or two principal components, gets the colour of the
    class that is predicted there. A CSV beside the chart counts the cells of each class.

    \b
    Example:
      knn plot boundary --dataset iris --features sepal_width,petal_width --k 2,6 --metric l1,l2
    """

    def plan(self, console: Console) -> Job:
        plan = plan_boundary(self, console)
        stem = default_stem("boundary", self, plan.data, plan.record, USUAL_KS, self.step)
        path, form = chart_file(self.out, stem)
        for cells in (path.with_suffix(".csv"), path.with_name(f"{path.stem}-cells.csv")):
            if not cells.is_file() or _holds_cells(cells):
                return Job(plan, [(path, form), (cells, "csv")])
        console.note(
            f"The number of grid cells in each class was not saved, since '{cells}' already "
            "holds something else. Choose another --out to save it."
        )
        return Job(plan, [(path, form)])


@dataclass(frozen=True, eq=False, kw_only=True)
class PlotNearest(PlotCommand, LookupOptions):
    """Draw a few rows beside their nearest neighbours.

    They are shown as pictures, as a table or, if there are two features, as a scatter plot.

    \b
    Example:
      knn plot nearest --dataset mnist --input my-digit.png
    """

    def plan(self, console: Console) -> Job:
        plan = plan_lookup(self, console)
        graph, drawn = plan.graph, None
        if self.queries or self.input is not None:  # other queries must not replace this chart
            drawn = graph.asking.features[plan.chosen].tolist()
        stem = default_stem("nearest", self, graph.data, graph.record, USUAL_KS, drawn)
        return Job(plan, [chart_file(self.out, stem)])


@dataclass(frozen=True, eq=False, kw_only=True)
class PlotEvaluation(PlotCommand, EvaluateOptions):
    """A subclass of this names each entry of `CHARTS`."""

    chart: ClassVar[str]

    def plan(self, console: Console) -> Job:
        plan = plan_evaluation(self, console)
        CHARTS[self.chart].check(plan.experiment)
        stem = default_stem(self.chart, self, plan.experiment.data, plan.record, USUAL_KS)
        return Job(_ChartPlan(plan, self.chart), [chart_file(self.out, stem)])


@dataclass(frozen=True)
class _ChartPlan:
    plan: EvaluationPlan
    chart: str

    def run(self) -> Result:
        evaluation = self.plan.run()
        return _ChartResult(evaluation, self.chart, evaluation.missed_gate)


@dataclass(repr=False)
class _ChartResult(Result):
    evaluation: Evaluation
    chart: str
    missed_gate: str | None = None

    def summary(self) -> list[str]:
        about = wording.about_experiments([self.evaluation.plan.experiment])
        return [*about, "", *self.evaluation.summary()]

    def figure(self) -> "Chart":
        return self.evaluation.figure(self.chart)


def _holds_cells(path: Path) -> bool:
    with path.open("rb") as stream:
        return stream.readline(1000).rstrip().endswith(b",cells")


@click.group("plot")
def command() -> None:
    """Draw saved sweeps, decision regions, nearest neighbours, or one model's predictions.

    \b
    Example:
      knn plot boundary --dataset iris
    """


command.add_command(JobCommand("sweep", PlotSweep))
command.add_command(JobCommand("boundary", PlotBoundary))
command.add_command(JobCommand("nearest", PlotNearest))
for name, chart in CHARTS.items():
    text = f"{chart.help}\n\n\b\nExample:\n  knn plot {name} {chart.example}"
    command.add_command(JobCommand(name, type(name, (PlotEvaluation,), {"chart": name}), text))
