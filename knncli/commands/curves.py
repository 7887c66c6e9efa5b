"""From the rows of sweeps, fresh or saved, to their chart: a line for each setting."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from knncli.commands import wording
from knncli.errors import InputError
from knncli.evaluation.experiment import Baseline, Row
from knncli.evaluation.scores import Score
from knncli.evaluation.splits import OWN_ROWS
from knncli.options import SWITCH, Option, Options, Section, any_text, list_of, one_of
from knncli.text import counted

if TYPE_CHECKING:
    from knncli.plots.style import Chart
    from knncli.plots.sweep import Line

MOST_LINES_OF_K = 6  # on a learning curve; beyond this, each size shows its best k
_SETTINGS = ("dataset", "split", *wording.MODEL_SETTINGS, "train_rows", "repeats", "k")
_IMAGE_STEPS = {"deskew", "shift", "edges"}


@dataclass(frozen=True)
class Series:
    label: str
    rows: list[Row]  # from left to right


@dataclass(frozen=True, eq=False, kw_only=True)
class ColorOptions(Options):
    colors: Option[tuple[str, ...]] = Option(
        Section.OUTPUT,
        list_of(any_text(""), "A,B", keeps_repeats=True),
        "The colours of the lines or classes, in the order of the results, as in red,#0072b2.",
        (),
    )

    def check_colours(self) -> None:
        if self.colors:  # matplotlib is slow to import
            from knncli.plots.style import check_colours

            check_colours(self.colors)


@dataclass(frozen=True, eq=False, kw_only=True)
class CurveOptions(ColorOptions):
    """How a sweep is drawn."""

    x: Option[str | None] = Option(
        Section.OUTPUT,
        one_of(("k", "train-rows")),
        "What the chart's x-axis shows. By default, train-rows if there are several sample "
        "sizes, and else k.",
    )
    errors: Option[bool] = Option(
        Section.OUTPUT, SWITCH, "Draw the error rate in place of the accuracy.", False
    )
    legend: Option[tuple[str, ...]] = Option(
        Section.OUTPUT,
        list_of(any_text(""), "A,B", keeps_repeats=True),
        "Names for the chart's lines, in the order of the results.",
        (),
    )
    style: Option[str] = Option(
        Section.OUTPUT,
        one_of(("line", "dots")),
        "Draw the scores as a line or as separate dots.",
        "line",
    )


def best_row(rows: Sequence[Row], score: Score) -> Row:
    """Give the row with the best score: of equals, the one with the smallest k."""
    return min(rows, key=lambda row: (score.loss(row[score.column]), row["k"]))


def lines_of(rows: list[Row], score: Score, options: CurveOptions) -> tuple[str, list[Series]]:
    """Give the column that runs along the chart, and its series. Refuse what cannot be drawn."""
    if options.errors and not score.is_percentage:
        raise InputError(
            f"--errors draws an accuracy as an error rate, so it does not apply to {score}. "
            "Leave it out."
        )
    is_sampled = all("train_rows" in row for row in rows)
    if options.x == "train-rows" and not is_sampled:
        raise InputError("--x train-rows needs a sweep with --sample or --sample-per-class.")
    has_sizes = is_sampled and len({row["train_rows"] for row in rows}) > 1
    x = "train_rows" if options.x == "train-rows" or (options.x is None and has_sizes) else "k"
    if x == "train_rows" and len({row["k"] for row in rows}) > MOST_LINES_OF_K:
        by_size = _split_into_series(rows, "k")
        rows = [best_row(series.rows, score) | {"k": "the best at each size"} for series in by_size]
    all_series = _split_into_series(rows, x)
    if options.legend and len(options.legend) != len(all_series):
        raise InputError(
            f"--legend has {len(options.legend)} names, and the chart has {len(all_series)} lines. "
            "Give one name for each."
        )
    named = [
        Series(name, each.rows) for name, each in zip(options.legend, all_series, strict=False)
    ]
    return x, named or all_series


def sweep_figure(
    rows: list[Row],
    score: Score,
    options: CurveOptions,
    baseline: Baseline | None = None,
    cautions: Sequence[str] = (),
) -> "Chart":
    """Draw one score, with a line for each combination of settings."""
    from knncli.plots.sweep import Axis, draw_sweep

    x, all_series = lines_of(rows, score, options)
    drawn = [row for series in all_series for row in series.rows]
    name = score.label.replace("accuracy", "error") if options.errors else score.label
    name = wording.sentence(name)
    if not cautions and any(row.get("split") == OWN_ROWS for row in rows):  # a saved sweep
        cautions = [wording.OWN_ROWS_WARNING]
    overall = min(score.loss(row[score.column]) for row in drawn)
    lines = [_line(series, score, x, options.errors, overall) for series in all_series]
    return draw_sweep(
        lines,
        across=Axis("k (number of neighbours)" if x == "k" else "Training rows", is_log=x != "k"),
        up=Axis(name + " (lower is better)" * score.is_loss, is_percentage=score.is_percentage),
        title=[_heading(name, drawn, x, lines, score), _shared_settings(drawn, x)],
        cautions=cautions,
        baseline=baseline and _shown(baseline.row[score.column], options.errors),
        is_baseline_close=baseline is not None and baseline.standing != "better",
        rings_best=x == "k",
        style=options.style,
        colors=options.colors,
    )


def _line(series: Series, score: Score, x: str, errors: bool, overall: float) -> "Line":
    from knncli.plots.sweep import Line

    def values(column: str) -> list[float] | None:
        has_all = all(column in row for row in series.rows)
        return [_shown(row[column], errors) for row in series.rows] if has_all else None

    ys, lows, highs = map(values, (score.column, *score.interval_columns))
    assert ys is not None
    quoted = series.rows.index(best_row(series.rows, score)) if x == "k" else len(ys) - 1
    value, where = _figure(ys[quoted], score), series.rows[quoted][x]
    return Line(
        label=series.label,
        xs=[row[x] for row in series.rows],
        ys=ys,
        band=(lows, highs) if lows and highs else None,
        training=values(f"train_{score.column}"),
        quoted=quoted,
        result=f"{value} at k = {where}" if x == "k" else f"{value} at {where:,}",
        is_best=score.loss(series.rows[quoted][score.column]) == overall,
    )


def _shown(value: float, errors: bool) -> float:
    return 1 - value if errors else value


def _figure(value: float, score: Score) -> str:
    return f"{value:z.2%}" if score.is_percentage else wording.figure(value, score)


def _split_into_series(rows: list[Row], x: str) -> list[Series]:
    """Make a series along the column `x` for each setting in each `source`, in their order."""
    differing = [name for name in _SETTINGS if name != x and not _is_shared(rows, name)]
    unprepared = "raw pixels" if _IMAGE_STEPS & set(differing) else ""
    groups: dict[tuple[str, str, int], list[Row]] = {}
    seen: Counter[tuple[str, str, int]] = Counter()
    for row in rows:
        said = [wording.phrase(name, row[name]) for name in differing if _is_set(row, name)]
        label, source = ", ".join(said) or unprepared, row.get("source", "")
        seen[label, source, row[x]] += 1  # files in two folders can have one name
        groups.setdefault((label, source, seen[label, source, row[x]]), []).append(row)
    uses = Counter(label for label, _, _ in groups)
    series = []
    for (label, source, copy), members in groups.items():
        if uses[label] > 1:
            label = ", ".join(filter(None, (label, source))) + (f" ({copy})" if copy > 1 else "")
        series.append(Series(label, sorted(members, key=lambda row: row[x])))
    return series


def _heading(name: str, rows: list[Row], x: str, lines: list["Line"], score: Score) -> str:
    """Say what is drawn or, of lines over k that differ, how far apart they come."""
    on = f" on {wording.title_of(rows[0]['dataset'])}" if _is_shared(rows, "dataset") else ""
    ranked = sorted((line.ys[line.quoted], line.label) for line in lines)
    ends = {_figure(value, score): label for value, label in (ranked[0], ranked[-1])}
    if x != "k" or len(ends) == 1 or not all(ends.values()):
        return f"{name} against {'k' if x == 'k' else 'training rows'}{on}"
    return f"{name}{on}: from " + " to ".join(f"{value} ({label})" for value, label in ends.items())


def _shared_settings(rows: list[Row], x: str) -> str:
    first = rows[0]
    shared = [name for name in _SETTINGS if name not in (x, "dataset") and _is_shared(rows, name)]
    said = [name for name in shared if wording.is_worth_saying(name, first)]
    settings = [wording.phrase(name, first[name]) for name in said]
    if _is_shared(rows, "total"):
        settings.insert("split" in said, f"{counted(first['total'], 'row')} scored")
    return " · ".join(settings)


def _is_shared(rows: list[Row], name: str) -> bool:
    return len({row[name] if _is_set(row, name) else None for row in rows}) == 1


def _is_set(row: Row, name: str) -> bool:
    """0 and False turn a setting off, but 0.0 is a window or a threshold like any other."""
    return bool(row.get(name)) or isinstance(row.get(name), float)
