"""`knn sweep-k`."""

from dataclasses import replace
from itertools import groupby
from typing import TYPE_CHECKING, Any

import click

from knncli.cli import options, terminal, wording
from knncli.cli.job import Job, JobCommand, Outcome, result_paths
from knncli.experiment.settings import Settings

if TYPE_CHECKING:
    from knncli.experiment.sweep import Experiment, Row, Sweep

GRID = ("metric", "weights", "scale")


@click.command("sweep-k", cls=JobCommand)
@options.data
@options.model("5, 1..20, 1..21:2 or 1,3,5. By default 1..20.", default_k=None, lists=GRID)
@options.out("Write PATH.csv, PATH.png and PATH.json. By default, in results/.")
@options.images
@options.split
@options.option(options.REPORT, "--plot/--no-plot", None, "Draw the chart.", default=True)
@options.together(options.style, options.colors, options.json, options.quiet, options.speed)
@click.pass_context
def sweep_k(ctx: click.Context, /, **given: Any) -> Job:
    """Score every k from one search; print a table and write a CSV, a chart and a JSON record.

    \b
    Example:
      knn sweep-k --dataset wine --k 1..20 --scale none,standard
    """
    from knncli.cli.drawing import drawer

    # `knn run` plans many sweeps before it runs any, so there the charts are drawn in this process.
    draw = ctx.with_resource(drawer()) if given["plot"] and ctx.parent else _draw_here

    from knncli.experiment import results
    from knncli.experiment.sweep import plan, run_sweep

    if given["colors"]:
        from knncli.plots.colours import check_colours

        check_colours(given["colors"])
    data, data_options, settings, machinery = options.load_data(given)
    experiment = plan(data, settings, machinery)
    settings = replace(settings, k=experiment.ks)
    record = results.provenance(data, data_options, settings)
    is_default = settings == Settings(k=tuple(range(1, 21)))
    stem = results.default_stem("sweep", data_options, record, is_default)
    paths = result_paths(
        given["out"], stem, ["csv", "png", "json"] if given["plot"] else ["csv", "json"]
    )

    def work() -> Outcome:
        sweep = run_sweep(experiment)
        summary = {"best": sweep.best, "as_good_as_best": [_name(row) for row in sweep.as_good]}
        document = results.json_of(
            {"rows": sweep.rows, **summary, "baseline": sweep.baseline} | record
        )
        makers = {
            "csv": lambda: results.csv_of_rows(sweep.rows),
            "png": lambda: draw(
                sweep.rows, ending="png", style=given["style"], colors=given["colors"] or ()
            ),
            "json": lambda: document,
        }
        shown = document if given["json"] else _report(experiment, sweep)
        return Outcome(shown, {path: makers[ending] for ending, path in paths.items()})

    return Job(list(paths.values()), work)


def _draw_here(*arguments: Any, **settings: Any) -> bytes:
    from knncli.plots.sweep import draw_sweep

    return draw_sweep(*arguments, **settings)


def _name(row: "Row") -> dict:
    return {key: row[key] for key in (*GRID, "k")}


def _report(experiment: "Experiment", sweep: "Sweep") -> str:
    varied = [key for key in GRID if len(getattr(experiment.settings, key)) > 1]

    def setting(row: "Row") -> str:
        return f" ({', '.join(row[key] for key in varied)})" if varied else ""

    best = f"k = {sweep.best['k']}{setting(sweep.best)}, {wording.about_score(sweep.best)}"
    lines = [wording.about_experiment(experiment), "", _table(sweep, varied), ""]
    lines.append(wording.about_baseline(sweep.baseline))
    if len(sweep.rows) > 1:
        others = "; ".join(
            f"k = {wording.k_list([row['k'] for row in rows])}{label}"
            for label, rows in groupby(sweep.as_good, setting)
        )
        lines.append(f"Best: {best}. Being the best of {len(sweep.rows)}, its score is optimistic.")
        lines.append(
            f"The data cannot tell it from: {others or 'none of the others'} (paired test, 5%)."
        )
    return "\n".join(lines)


def _table(sweep: "Sweep", varied: list[str]) -> str:
    score = "accuracy" if "accuracy" in sweep.best else "rmse"
    low, high = (extreme(row[score] for row in sweep.rows) for extreme in (min, max))
    heads = (
        ["correct", "accuracy", "95% interval"] if score == "accuracy" else ["RMSE", "MAE", "R2"]
    )
    lines = [[*varied, "k", *heads, "", f"{low:.4g} to {high:.4g}"]]
    for row in sweep.rows:
        if score == "accuracy":
            cells = [
                row["correct"],
                f"{row[score]:.4f}",
                f"{row['ci_low']:.4f}-{row['ci_high']:.4f}",
            ]
        else:
            cells = [f"{row['rmse']:#.7g}", f"{row['mae']:#.7g}", wording.figure(row["r2"])]
        bar = terminal.bar((row[score] - low) / (high - low) if high > low else 1)
        mark = "*" if row is sweep.best else ""
        lines.append([*(row[key] for key in varied), row["k"], *cells, mark, bar])
    return terminal.table(lines, "<" * len(varied) + ">>>><<")
