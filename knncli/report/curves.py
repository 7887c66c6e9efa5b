"""From the rows of sweeps, fresh or saved, to their chart."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from knncli.errors import InputError
from knncli.evaluation.scores import Score
from knncli.report import wording
from knncli.report.formats import Row
from knncli.report.series import Series, split_into_series, title_of
from knncli.spec.jobs import CurveOptions

if TYPE_CHECKING:
    from knncli.experiment.experiment import Baseline
    from knncli.plots.style import Chart
    from knncli.plots.sweep import Line

MOST_LINES_OF_K = 6  # on a learning curve; beyond this, each size shows its best k


def check_colours(colors: Sequence[str]) -> None:
    if colors:  # matplotlib is slow to import
        from knncli.plots import style

        style.check_colours(colors)


def best_row(rows: Sequence[Row], score: Score) -> Row:
    """Give the row with the best score: of equals, the one with the smallest k."""
    return min(rows, key=lambda row: (score.loss(row[score.column]), row["k"]))


def lines_of(rows: list[Row], score: Score, spec: CurveOptions) -> tuple[str, list[Series]]:
    """Give the column that runs along the chart, and its series. Refuse what cannot be drawn."""
    if spec.errors and not score.is_percentage:
        raise InputError(
            f"--errors draws an accuracy as an error rate, so it does not apply to {score}. "
            "Leave it out."
        )
    is_sampled = all("train_rows" in row for row in rows)
    if spec.x == "train-rows" and not is_sampled:
        raise InputError("--x train-rows needs a sweep with --sample or --sample-per-class.")
    has_sizes = is_sampled and len({row["train_rows"] for row in rows}) > 1
    x = "train_rows" if spec.x == "train-rows" or (spec.x is None and has_sizes) else "k"
    if x == "train_rows" and len({row["k"] for row in rows}) > MOST_LINES_OF_K:
        by_size = split_into_series(rows, "k")
        rows = [best_row(series.rows, score) | {"k": "the best at each size"} for series in by_size]
    all_series = split_into_series(rows, x)
    if spec.legend and len(spec.legend) != len(all_series):
        raise InputError(
            f"--legend has {len(spec.legend)} names, and the chart has {len(all_series)} lines. "
            "Give one name for each."
        )
    named = [Series(name, each.rows) for name, each in zip(spec.legend, all_series, strict=False)]
    return x, named or all_series


def sweep_figure(
    rows: list[Row], score: Score, spec: CurveOptions, baseline: "Baseline | None" = None
) -> "Chart":
    """Draw one score, with a line for each combination of settings."""
    from knncli.plots.sweep import Axis, draw_sweep

    x, all_series = lines_of(rows, score, spec)
    drawn = [row for series in all_series for row in series.rows]
    name = score.label.replace("accuracy", "error") if spec.errors else score.label
    name = wording.sentence(name)
    heading = f"{name} against {'k' if x == 'k' else 'training rows'}"
    cautions = wording.cautions(baseline, [row.get("split", "") for row in rows])
    overall = min(score.loss(row[score.column]) for row in drawn)
    return draw_sweep(
        [_line(series, score, x, spec.errors, overall) for series in all_series],
        across=Axis("k (number of neighbours)" if x == "k" else "Training rows", is_log=x != "k"),
        up=Axis(name + " (lower is better)" * score.is_loss, is_percentage=score.is_percentage),
        title=title_of(drawn, heading, x),
        cautions=cautions,
        baseline=baseline and _shown(baseline.row[score.column], spec.errors),
        is_baseline_close=baseline is not None and baseline.standing != "better",
        marks_best=x == "k",
        style=spec.style,
        colors=spec.colors,
    )


def _line(series: Series, score: Score, x: str, errors: bool, overall: float) -> "Line":
    from knncli.plots.sweep import Line

    def values(column: str) -> list[float] | None:
        has_all = all(column in row for row in series.rows)
        return [_shown(row[column], errors) for row in series.rows] if has_all else None

    ys, lows, highs = map(values, (score.column, *score.interval_columns))
    assert ys is not None
    marked = series.rows.index(best_row(series.rows, score)) if x == "k" else len(ys) - 1
    value = f"{ys[marked]:z.2%}" if score.is_percentage else f"{ys[marked]:z,.{_digits(score)}g}"
    where = series.rows[marked][x]
    return Line(
        label=series.label,
        xs=[row[x] for row in series.rows],
        ys=ys,
        band=(lows, highs) if lows and highs else None,
        training=values(f"train_{score.column}"),
        marked=marked,
        result=f"{value} at k = {where}" if x == "k" else f"{value} at {where:,}",
        is_best=score.loss(series.rows[marked][score.column]) == overall,
    )


def _shown(value: float, errors: bool) -> float:
    return 1 - value if errors else value


def _digits(score: Score) -> int:
    return 6 if math.isinf(score.bounds[1]) else 4
