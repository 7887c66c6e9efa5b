"""The score against k."""

from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator, PercentFormatter, StrMethodFormatter

from knncli.errors import InputError
from knncli.plots.colours import Colour, palette
from knncli.plots.lettering import fitted
from knncli.plots.page import INK, TEXT_SIZE, add_axes, add_legend, blank_page, finish
from knncli.plots.series import Row, Series, split_into_series, title_of

_WIDTH, _HEIGHT = 6.0, 3.5
_MARKERS = "os^DvPX<>"  # shapes tell lines apart where colours cannot
_RING: dict[str, Any] = {"marker": "o", "ms": 11, "mfc": "none", "mew": 1.3, "ls": "none"}
_MOST_BANDS = 3  # more would hide the lines
_MOST_MARKERS = 40
_BAND_OPACITY = 0.15


def draw_sweep(
    rows: list[Row], *, ending: str, style: str = "line", colors: tuple[str, ...] = ()
) -> bytes:
    """Accuracy, or RMSE for regression, with one line for each combination of settings."""
    scores = {"accuracy" if "accuracy" in row else "rmse" for row in rows}
    if len(scores) != 1:
        raise InputError(
            "One chart cannot show both accuracy and RMSE. Plot the two kinds of sweep separately."
            if rows
            else "The sweep has no rows to draw. Run knn sweep-k again."
        )
    score = scores.pop()
    score_name = "Accuracy" if score == "accuracy" else "RMSE"
    all_series = split_into_series(rows)
    title = title_of(rows, score_name)
    overall_best = _best(rows, score)
    ks = sorted({row["k"] for row in rows})
    every_band = len(all_series) <= _MOST_BANDS or len(ks) == 1
    with blank_page([title, *(series.label for series in all_series)]) as figure:
        axes = add_axes(figure, 0, 0, _WIDTH, _HEIGHT)
        colours = palette(len(all_series), colors)
        legend: list[tuple[Artist, str]] = []
        for index, (series, colour) in enumerate(zip(all_series, colours, strict=True)):
            # With one k, the lines are points, which stand side by side.
            nudge = 0.7 * ((index + 0.5) / len(all_series) - 0.5) if len(ks) == 1 else 0
            line = _draw_line(axes, series, score, nudge, style, colour, index)
            best = _best(series.rows, score)
            if len(ks) > 1:
                axes.plot(best["k"], best[score], mec=colour, zorder=4, **_RING)
            if score == "accuracy" and (every_band or best is overall_best):
                _draw_interval(axes, series, nudge, style, colour)
            label = fitted(series.label, 4.0, TEXT_SIZE)
            legend.append((line, f"{label}: {_result(best, score)}"))
        _dress(axes, ks, score_name)

        alone = len(all_series) == 1
        ink = colours[0] if alone else INK
        ring, band = Line2D([], [], mec=ink, **_RING), Patch(fc=ink, alpha=_BAND_OPACITY)
        if alone:
            result = _result(overall_best, score)
            legend = [(ring, f"best: {result}") if len(ks) > 1 else (line, result)]
        elif len(ks) > 1:
            legend.append((ring, "best k"))
        if score == "accuracy":
            legend.append((band, "95% interval" if every_band else "95% interval of the best line"))
        if alone:
            handles, labels = zip(*legend, strict=True)
            axes.legend(
                handles,
                labels,
                loc="lower right",
                bbox_to_anchor=(1, 0.99),
                ncols=2,
                borderaxespad=0,
            )
        else:
            add_legend(figure, legend, _WIDTH + 0.12, _HEIGHT + 0.5)
        return finish(figure, title, ending)


def _best(rows: list[Row], score: str) -> Row:
    """The smallest k among equals."""
    sign = -1 if score == "accuracy" else 1
    return min(rows, key=lambda row: (sign * row[score], row["k"]))


def _result(row: Row, score: str) -> str:
    value = f"{row[score]:.2%}" if score == "accuracy" else f"{row[score]:,.6g}"
    return f"{value} at k = {row['k']}"


def _draw_line(
    axes: Axes, series: Series, score: str, nudge: float, style: str, colour: Colour, index: int
) -> Line2D:
    crowded = len(series.rows) > _MOST_MARKERS
    (line,) = axes.plot(
        [row["k"] + nudge for row in series.rows],
        [row[score] for row in series.rows],
        color=colour,
        linestyle="none" if style == "dots" else "-",
        linewidth=1.4,
        marker=_MARKERS[index % len(_MARKERS)],
        markersize=3 if crowded else 5.5 if style == "dots" or len(series.rows) == 1 else 4,
        markevery=len(series.rows) // 10 if crowded and style != "dots" else 1,
        zorder=3,
    )
    return line


def _draw_interval(axes: Axes, series: Series, nudge: float, style: str, colour: Colour) -> None:
    ks, low, high = np.array([(row["k"], row["ci_low"], row["ci_high"]) for row in series.rows]).T
    if len(ks) == 1 or (style == "dots" and len(ks) <= _MOST_MARKERS):
        axes.vlines(ks + nudge, low, high, colors=[colour], alpha=_BAND_OPACITY, linewidth=6)
    else:
        axes.fill_between(ks, low, high, color=colour, alpha=_BAND_OPACITY, linewidth=0)


def _dress(axes: Axes, ks: list[int], score_name: str) -> None:
    margin = max(0.5, 0.025 * (ks[-1] - ks[0]))
    axes.set_xlim(ks[0] - margin, ks[-1] + margin)
    if ks[-1] < 100 and min(np.diff(ks), default=1) * 25 > ks[-1] - ks[0]:
        axes.set_xticks(ks)  # there is room to name every k
    else:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.yaxis.set_major_locator(MaxNLocator(9, steps=[1, 2, 5, 10]))
    if score_name == "Accuracy":
        low, high = axes.get_ylim()
        ticks = [
            tick for tick in axes.get_yticks() if max(low, 0) <= round(tick, 9) <= min(high, 1)
        ]
        decimals = max(len(f"{100 * tick:g}".partition(".")[2]) for tick in np.round(ticks, 9))
        axes.set_yticks(ticks)  # the margin may pass 100%, but no label does
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals))
    axes.set_xlabel("k (number of neighbours)")
    axes.set_ylabel(score_name if score_name == "Accuracy" else "RMSE (lower is better)")
    axes.grid(axis="y", color="#e4e4e4", linewidth=0.7)
    axes.set_axisbelow(True)
    axes.spines[["top", "right"]].set_visible(False)
