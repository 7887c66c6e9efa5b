"""`knn plot` and its charts."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from knncli.cli import options, terminal, values, wording
from knncli.cli.evaluate import evaluation_options, planned
from knncli.cli.job import Job, JobCommand, Outcome, chart_path
from knncli.errors import InputError
from knncli.experiment.settings import Settings
from knncli.spec.data import LoadSpec
from knncli.text import printable

if TYPE_CHECKING:
    from knncli.experiment.evaluate import Evaluation
    from knncli.experiment.sweep import Experiment

MOST_MISTAKES = 60
chart_out = options.out("A .png, .svg or .pdf file. By default, a PNG in results/.")


@click.group()
def plot() -> None:
    """Draw saved sweeps, decision regions, a confusion matrix or misread images.

    \b
    Example:
      knn plot boundary --dataset iris
    """


@plot.command(cls=JobCommand)
@click.argument("files", type=values.INPUT, metavar="FILE.csv...", nargs=-1, required=True)
@options.out("A .png, .svg or .pdf file. By default, a PNG beside the first CSV.")
@options.together(options.style, options.colors, options.quiet)
def sweep(
    files: tuple[str, ...], out: str | None, style: str, colors: tuple[str, ...] | None, quiet: bool
) -> Job:
    """Draw saved sweeps, overlaid, without searching again.

    \b
    Example:
      knn plot sweep results/iris-sweep.csv --style dots --out iris.pdf
    """
    from knncli.experiment.results import short_hash
    from knncli.experiment.saved import read_sweep
    from knncli.plots.colours import check_colours
    from knncli.plots.sweep import draw_sweep

    check_colours(colors or ())
    first = Path(files[0])
    stem = first.parent / (first.stem if len(files) == 1 else f"overlay-{short_hash(files)}")
    path, ending = chart_path(out, stem)

    def chart() -> bytes:
        rows = [
            row | {"source": Path(name).stem} for name in files for row in read_sweep(Path(name))
        ]
        return draw_sweep(rows, ending=ending, style=style, colors=colors or ())

    return Job([path], lambda: Outcome(files={path: chart}), read_sweep)


@plot.command(cls=JobCommand)
@options.data
@options.model("One row of panels for each k.", lists=("metric",))
@chart_out
@options.option(
    options.COMMON,
    "--step",
    values.number(lambda x: x > 0, "a number above 0"),
    "The grid's spacing. By default, a round one that gives 100 to 250 cells a side.",
)
@options.together(options.colors, options.quiet, options.speed)
def boundary(**given: Any) -> Job:
    """Draw decision regions over two features, and write a CSV of cells for each class.

    \b
    Example:
      knn plot boundary --dataset iris --features sepal_width,petal_width --k 2,6 --metric l1,l2
    """
    from knncli.experiment import results
    from knncli.experiment.boundary import plan_boundary, run_boundary
    from knncli.plots.boundary import draw_boundary
    from knncli.plots.colours import check_colours

    check_colours(given["colors"] or ())
    loaded, data_options, settings, machinery = options.load_data(given)
    grid = plan_boundary(loaded, settings, machinery, given["step"])
    data = grid.data
    record = results.provenance(data, data_options, settings)
    is_default = settings == Settings(k=(5,)) and given["step"] is None
    stem = results.default_stem("boundary", data_options, record, is_default, given["step"])
    path, ending = chart_path(given["out"], stem)

    cells_path = path.with_suffix(".csv")
    if cells_path.is_file() and not _holds_cells(cells_path):
        raise InputError(
            f"The counts of cells go in '{cells_path}', which is an input or holds something else. "
            "Choose another --out."
        )

    def work() -> Outcome:
        regions, rows = run_boundary(grid, machinery)
        names = [
            metric.name.capitalize() if metric.is_lp else metric.name for metric in settings.metric
        ]
        panels = [
            [(f"k = {k}, {name}", panel) for name, panel in zip(names, by_metric, strict=True)]
            for k, by_metric in zip(given["k"], regions, strict=True)
        ]
        rules = " · ".join(wording.about_model(settings, True)[1:])

        def chart() -> bytes:
            return draw_boundary(
                panels,
                grid.xs,
                grid.ys,
                data.train.features,
                data.train.targets,
                classes=data.classes or (),
                axis_names=data.feature_names,
                title=f"Decision regions on {printable(data.name)}\n{rules}",
                ending=ending,
                colors=given["colors"] or (),
            )

        cells = terminal.table(
            [list(rows[0])[1:], *(list(row.values())[1:] for row in rows)], "<><>"
        )
        files = {path: chart, cells_path: lambda: results.csv_of_rows(rows)}
        return Outcome(f"{wording.about_data(data)}\n\n{cells}", files)

    return Job([path, cells_path], work)


def _holds_cells(path: Path) -> bool:
    with path.open("rb") as stream:
        return stream.readline(1000).rstrip().endswith(b",cells")


@plot.command(cls=JobCommand)
@evaluation_options
@chart_out
def confusion(**given: Any) -> Job:
    """Draw the confusion matrix of one setting.

    \b
    Example:
      knn plot confusion --dataset penguins --scale standard
    """
    from knncli.experiment.evaluate import MOST_CONFUSION_CLASSES
    from knncli.plots.confusion import draw_confusion

    experiment, data_options = planned(given)
    classes = experiment.data.classes or ()
    if len(classes) > MOST_CONFUSION_CLASSES:
        raise InputError(
            f"{len(classes):,} classes are too many for a confusion matrix (the limit is "
            f"{MOST_CONFUSION_CLASSES:,}). `knn evaluate` scores each class."
        )

    def draw(evaluation: "Evaluation", title: str, ending: str) -> bytes:
        return draw_confusion(
            evaluation.details["confusion"], classes=classes, title=title, ending=ending
        )

    return _evaluation_chart(
        "confusion", "Confusion matrix", experiment, data_options, given["out"], draw
    )


@plot.command(cls=JobCommand)
@evaluation_options
@chart_out
def mistakes(**given: Any) -> Job:
    """Draw the first 60 misread images, each beside its nearest neighbours.

    \b
    Example:
      knn plot mistakes --dataset mnist --k 3 --test-rows 1000
    """
    from knncli.experiment.checks import require_images
    from knncli.experiment.results import labelled
    from knncli.plots.mistakes import draw_mistakes

    experiment, data_options = planned(given)
    data = experiment.data
    shape = require_images(data, "plot mistakes")

    def draw(evaluation: "Evaluation", title: str, ending: str) -> bytes:
        wrong = (evaluation.predictions != evaluation.truths).nonzero()[0]
        if len(wrong) > MOST_MISTAKES:
            title += f" · the first {MOST_MISTAKES} of {len(wrong):,} mistakes"
        wrong = wrong[:MOST_MISTAKES]
        neighbours = evaluation.neighbours[wrong]
        if neighbours.shape[1] < evaluation.row["k"]:
            title += f" · the nearest {neighbours.shape[1]} voters shown"
        return draw_mistakes(
            experiment.split.scored.features[evaluation.positions[wrong]].reshape(-1, *shape),
            labelled(data, evaluation.truths[wrong]),
            labelled(data, evaluation.predictions[wrong]),
            data.train.features[neighbours].reshape(*neighbours.shape, *shape),
            [labelled(data, data.train.targets[rows]) for rows in neighbours],
            title=title,
            ending=ending,
        )

    return _evaluation_chart(
        "mistakes", "Misread images", experiment, data_options, given["out"], draw
    )


def _evaluation_chart(
    kind: str,
    heading: str,
    experiment: "Experiment",
    data_options: LoadSpec,
    out: str | None,
    draw: Callable,
) -> Job:
    from knncli.experiment import results
    from knncli.experiment.evaluate import run_evaluation

    data, settings = experiment.data, experiment.settings
    if not data.classes:
        raise InputError(f"plot {kind} needs classes, and {data.target!r} is a regression target.")
    record = results.provenance(data, data_options, settings)
    stem = results.default_stem(kind, data_options, record, settings == Settings(k=(5,)))
    path, ending = chart_path(out, stem)

    def work() -> Outcome:
        evaluation = run_evaluation(experiment)
        score, k = wording.about_score(evaluation.row), f"k = {evaluation.row['k']}"
        rules = " · ".join([experiment.split.name, k, *wording.about_model(settings, True)])
        title = f"{heading} on {printable(data.name)}: {score}\n{rules}"
        shown = f"{wording.about_experiment(experiment)}\n\n{k}: {score}"
        return Outcome(shown, {path: lambda: draw(evaluation, title, ending)})

    return Job([path], work)
