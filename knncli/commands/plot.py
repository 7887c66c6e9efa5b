"""`knn plot`: the table of its charts, and the jobs that draw what another command finds."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from knncli.commands import wording
from knncli.commands.boundary import BoundaryJob
from knncli.commands.charts import CHARTS
from knncli.commands.curves import CurveOptions, sweep_figure
from knncli.commands.evaluate import EvaluateJob, EvaluateOptions, Evaluation
from knncli.commands.formats import read_sweep
from knncli.commands.graph import (
    GraphJob,
    GraphOptions,
    Neighbourhoods,
    asking_part,
    chosen_queries,
)
from knncli.commands.job import (
    ChartOptions,
    Files,
    Job,
    Provenance,
    Result,
    chart_file,
    out_option,
    short_hash,
)
from knncli.errors import InputError
from knncli.evaluation.experiment import Row
from knncli.evaluation.options import QuietOptions
from knncli.evaluation.scores import SCORES, Score
from knncli.options import INPUTS, Option, Section, any_text, list_of, one_of
from knncli.search.searcher import Neighbours

if TYPE_CHECKING:
    from knncli.plots.style import Chart

USUAL_KS = (5,)


@dataclass(frozen=True, eq=False, kw_only=True)
class SavedSweepOptions(CurveOptions, QuietOptions):
    files: Option[tuple[str, ...]] = Option(
        Section.COMMON,
        INPUTS,
        "Name a CSV that `knn sweep-k` wrote.",
        is_required=True,
        is_argument=True,
        is_repeatable=True,
    )
    score: Option[str | None] = Option(
        Section.COMMON, one_of(SCORES, "NAME"), "The score to draw. By default, the sweep's first."
    )
    out: Option[str | None] = out_option(
        "Save the chart as this file. It may end in .png, .svg or .pdf. By default, a PNG goes "
        "beside the first CSV."
    )


class SavedSweepJob(Job):
    """Draw CSV files from `knn sweep-k` on one chart.

    \b
    Example:
      knn plot sweep results/iris-sweep.csv --style dots --out iris.pdf
    """

    options: SavedSweepOptions
    default_ending = "png"

    def check(self) -> None:
        self.options.check_colours()

    def check_input(self, path: Path) -> None:
        read_sweep(path)

    def files(self) -> Files:
        files, first = self.options.files, Path(self.options.files[0])
        name = first.stem if len(files) == 1 else f"overlay-{short_hash(files)}"
        return [chart_file(self.options.out, first.parent / name)]

    def run(self) -> "SavedSweeps":
        by_file = [(Path(name), read_sweep(Path(name))) for name in self.options.files]
        first = by_file[0][1][0]
        name = self.options.score or first.get(
            "score", "accuracy" if "accuracy" in first else "rmse"
        )
        if name not in SCORES:
            raise InputError(f"There is no score {name!r}. Use one of: {', '.join(SCORES)}.")
        for path, rows in by_file:
            if not all(SCORES[name].column in row for row in rows):
                raise InputError(
                    f"'{path}' has no {SCORES[name].label} for some or all of its rows, and one "
                    "chart shows one score. Plot the sweeps separately, or name a score that they "
                    "all have with --score."
                )
        sourced = [row | {"source": path.stem} for path, rows in by_file for row in rows]
        return SavedSweeps(sourced, SCORES[name], self.options)


@dataclass(repr=False)
class SavedSweeps(Result):
    rows: list[Row]
    score: Score
    style: CurveOptions

    def figure(self) -> "Chart":
        return sweep_figure(self.rows, self.score, self.style)


@dataclass(frozen=True, eq=False, kw_only=True)
class NeighboursOptions(ChartOptions, GraphOptions):
    omitted = (*GraphOptions.omitted, "include_self")

    k: Option[tuple[int, ...]] = GraphOptions.variant(
        "k", help="How many neighbours to draw, by default 5."
    )
    queries: Option[tuple[str, ...]] = Option(
        Section.COMMON,
        list_of(any_text(""), "A,B"),
        "The rows to draw, as in 0,50,100. Give IDs, file names or numbers from 0. By default, "
        "a few are picked.",
        (),
    )
    out: Option[str | None] = ChartOptions.variant("out")


class NeighboursJob(GraphJob):
    """Draw a few rows beside their nearest neighbours.

    They are shown as pictures, as lines with --metric dtw, as a table or, if there are two features, as a scatter plot.

    \b
    Example:
      knn plot nearest --dataset mnist --input my-digit.png
    """

    options: NeighboursOptions
    default_ending, default_k = "png", USUAL_KS[0]

    def check(self) -> None:
        super().check()
        self.chosen = chosen_queries(self.data, self.options.queries)

    def files(self) -> Files:
        options, drawn = self.options, None
        if options.queries or options.input is not None:  # others must not replace this chart
            drawn = asking_part(self.data).features[self.chosen].tolist()
        provenance = Provenance(options.changed(), [self.data], [self.model], [self.k])
        return [chart_file(options.out, provenance.default_stem("nearest", USUAL_KS, drawn))]

    def printed(self) -> str:
        return "report"

    def run(self) -> Neighbourhoods:
        rising, places = np.unique(self.chosen, return_inverse=True)
        parts = zip(*self.search(rising), strict=True)
        lists = Neighbours(*(np.concatenate(batches)[places] for batches in parts))
        return Neighbourhoods(self.data, self.model, self.chosen, lists)


@dataclass(frozen=True, eq=False, kw_only=True)
class EvaluationChartOptions(EvaluateOptions):
    omitted = ("json", "predictions", "interval")

    out: Option[str | None] = ChartOptions.variant("out")


class EvaluationChartJob(Job):
    """Evaluates a model and draws one of the `CHARTS`. Each has a subclass that names it."""

    options: EvaluationChartOptions
    default_ending = "png"
    chart: ClassVar[str]

    def check(self) -> None:
        self.evaluating = EvaluateJob(self.options, self.console)
        CHARTS[self.chart].check(self.evaluating.experiment)

    def files(self) -> Files:
        stem = self.evaluating.provenance.default_stem(self.chart, USUAL_KS)
        return [chart_file(self.options.out, stem)]

    def run(self) -> "ChartedEvaluation":
        evaluation = self.evaluating.run()
        return ChartedEvaluation(evaluation, self.chart, evaluation.missed_gate)


@dataclass(repr=False)
class ChartedEvaluation(Result):
    evaluation: Evaluation
    chart: str
    missed_gate: str | None = None

    def summary(self) -> list[str]:
        about = wording.about_experiments([self.evaluation.experiment])
        return [*about, "", *self.evaluation.summary()]

    def brief(self) -> list[str]:
        return self.evaluation.brief()

    def figure(self) -> "Chart":
        return self.evaluation.figure(self.chart)


def _chart_job(name: str) -> type[Job]:
    text = f"{CHARTS[name].help}\n\n\b\nExample:\n  knn plot {name} {CHARTS[name].example}"
    return type(name, (EvaluationChartJob,), {"chart": name, "__doc__": text})


PLOTS: dict[str, type[Job]] = {
    "sweep": SavedSweepJob,
    "boundary": BoundaryJob,
    "nearest": NeighboursJob,
    **{name: _chart_job(name) for name in CHARTS},
}
