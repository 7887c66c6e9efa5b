"""A score against k, or against the number of training rows."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator, PercentFormatter, StrMethodFormatter

from knncli.plots.style import (
    INK,
    SOFT_INK,
    TEXT_SIZE,
    Chart,
    Colour,
    add_axes,
    add_grid,
    add_legend,
    blank_page,
    finish,
    fitted,
    palette,
)

_WIDTH, _HEIGHT = 6.0, 3.5
_MARKERS = "os^DvPX<>"  # shapes tell lines apart where colours cannot
_RING: dict[str, Any] = {"marker": "o", "ms": 11, "mfc": "none", "mew": 1.3, "ls": "none"}
_DASHED: dict[str, Any] = {"linestyle": (0, (4, 2)), "linewidth": 1.3}
_DOTTED: dict[str, Any] = {"linestyle": ":", "linewidth": 1.3, "color": SOFT_INK}
_MOST_BANDS = 3  # more would hide the lines
_MOST_MARKERS = 40
_BAND_OPACITY = 0.15
_WIDE_RANGE = 100  # from this ratio of the largest k to the smallest, uneven ks get a log axis

Legend = list[tuple[Artist, str]]


class Axis(NamedTuple):
    """What one axis is called, and how its ticks are spaced and written."""

    label: str
    is_log: bool = False
    is_percentage: bool = False


class Line(NamedTuple):
    """One line of a chart, whose lists have an entry for each point, from left to right.

    Args:
        band: The lows and the highs of the 95% intervals.
        training: The score on the training rows.
        quoted, result: The place of the point that the legend quotes, and what it says.
        is_best: That point is the best of the chart.
    """

    label: str
    xs: list[int]
    ys: list[float]
    band: tuple[list[float], list[float]] | None
    training: list[float] | None
    quoted: int
    result: str
    is_best: bool


def draw_sweep(
    lines: Sequence[Line],
    *,
    across: Axis,
    up: Axis,
    title: Sequence[str],
    cautions: Sequence[str] = (),
    baseline: float | None = None,
    is_baseline_close: bool = False,
    rings_best: bool = True,
    style: str = "line",
    colors: tuple[str, ...] = (),
) -> Chart:
    """Draw the lines with their intervals, and the baseline if it is near them or a close rival."""
    xs = sorted({x for line in lines for x in line.xs})
    has_rings, has_all_bands = rings_best and len(xs) > 1, len(lines) <= _MOST_BANDS or len(xs) == 1
    banded = list(lines) if has_all_bands else [line for line in lines if line.is_best][:1]
    with blank_page([*title, *(line.label for line in lines)]) as figure:
        axes = add_axes(figure, 0, 0, _WIDTH, _HEIGHT)
        # Among several lines, a training score takes its line's colour, to show whose it is.
        *colours, spare = palette(len(lines) + 1, colors)
        legend: Legend = []
        for index, (line, colour) in enumerate(zip(lines, colours, strict=True)):
            # With one k, the lines are points, which stand side by side.
            nudge = 0.7 * ((index + 0.5) / len(lines) - 0.5) if len(xs) == 1 else 0
            places = np.add(line.xs, nudge)
            drawn = _draw_line(axes, places, line, style, colour, _MARKERS[index % len(_MARKERS)])
            if line.training:
                dashes = {"color": colour if len(lines) > 1 else spare, **_DASHED}
                axes.plot(places, line.training, marker="_" if len(xs) == 1 else "", **dashes)
            if has_rings:
                axes.plot(places[line.quoted], line.ys[line.quoted], mec=colour, zorder=4, **_RING)
            if line.band and any(line is each for each in banded):
                _draw_band(axes, places, line.band, style, colour)
            label = fitted(line.label or ("on new rows" if line.training else ""), 4.0, TEXT_SIZE)
            legend.append((drawn, f"{label}: {line.result}" if label else line.result))
        # The legend stands by the lines' right ends, and follows them from the top down.
        legend = [legend[at] for at in np.argsort([-line.ys[-1] for line in lines], kind="stable")]

        ink, training_ink = (colours[0], spare) if len(lines) == 1 else (INK, INK)
        ring = Line2D([], [], mec=ink, **_RING)
        if has_rings and len(lines) == 1 and not lines[0].label and not lines[0].training:
            legend = [(ring, f"best: {lines[0].result}")]
            has_rings = False
        if any(line.training for line in lines):
            legend.append((Line2D([], [], color=training_ink, **_DASHED), "on the training rows"))
        if has_rings:
            legend.append((ring, "best k"))
        if any(line.band for line in banded):
            name = "95% interval" if has_all_bands else "95% interval of the best line"
            legend.append((Patch(fc=ink, alpha=_BAND_OPACITY), name))
        if baseline is not None and (is_baseline_close or _is_near(axes, baseline)):
            legend.append((axes.axhline(baseline, **_DOTTED), "baseline"))
            axes.update_datalim([(xs[0], baseline)])
            axes.autoscale_view()
        _label_x_axis(axes, xs, across)
        _label_y_axis(axes, up)
        _place_legend(figure, axes, legend, is_above=len(lines) == 1 and len(legend) <= 3)
        return finish(figure, title, cautions)


def _draw_line(
    axes: Axes, xs: np.ndarray, line: Line, style: str, colour: Colour, marker: str
) -> Line2D:
    crowded = len(xs) > _MOST_MARKERS
    (drawn,) = axes.plot(
        xs,
        line.ys,
        color=colour,
        linestyle="none" if style == "dots" else "-",
        linewidth=1.4,
        marker=marker,
        markersize=3 if crowded else 5.5 if style == "dots" or len(xs) == 1 else 4,
        markevery=len(xs) // 10 if crowded and style != "dots" else 1,
        zorder=3,
    )
    return drawn


def _draw_band(axes: Axes, xs: np.ndarray, band: tuple, style: str, colour: Colour) -> None:
    if len(xs) == 1 or (style == "dots" and len(xs) <= _MOST_MARKERS):
        axes.vlines(xs, band[0], band[1], colors=[colour], alpha=_BAND_OPACITY, linewidth=6)
    else:
        axes.fill_between(xs, *band, color=colour, alpha=_BAND_OPACITY, linewidth=0)


def _is_near(axes: Axes, level: float) -> bool:
    """Say whether the lines would keep two thirds of the height beside this level."""
    low, high = axes.get_ylim()
    return max(high, level) - min(low, level) <= 1.5 * (high - low)


def _label_x_axis(axes: Axes, xs: list[int], axis: Axis) -> None:
    is_uneven = xs[0] > 0 and xs[-1] >= _WIDE_RANGE * xs[0] and len(set(np.diff(xs))) > 2
    if len(xs) > 1 and xs[0] > 0 and (axis.is_log or is_uneven):
        axes.set_xscale("log")
        axes.minorticks_off()
        if np.diff(np.log(xs)).min() * 16 > np.log(xs[-1] / xs[0]):
            axes.set_xticks(xs)  # there is room to name every one
    else:
        margin = max(0.5, 0.025 * (xs[-1] - xs[0]))
        axes.set_xlim(xs[0] - margin, xs[-1] + margin)
        if min(np.diff(xs), default=1) * (25 if xs[-1] < 100 else 20) > xs[-1] - xs[0]:
            axes.set_xticks(xs)
        else:
            locator = MaxNLocator(integer=True, steps=[1, 2, 5, 10], min_n_ticks=1)
            axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.set_xlabel(axis.label)


def _label_y_axis(axes: Axes, axis: Axis) -> None:
    axes.yaxis.set_major_locator(MaxNLocator(9, steps=[1, 2, 5, 10]))
    if axis.is_percentage:
        low, high = axes.get_ylim()
        ticks = [t for t in axes.get_yticks() if max(low, 0) <= round(t, 9) <= min(high, 1)]
        decimals = (len(f"{100 * tick:g}".partition(".")[2]) for tick in np.round(ticks, 9))
        axes.set_yticks(ticks)  # the margin may pass 100%, but no label does
        axes.yaxis.set_major_formatter(PercentFormatter(1, max(decimals, default=0)))
    axes.set_ylabel(axis.label)
    add_grid(axes, "y")


def _place_legend(figure: Chart, axes: Axes, legend: Legend, is_above: bool) -> None:
    if is_above and not legend[0][1].startswith("_"):
        handles, labels = zip(*legend, strict=True)
        axes.legend(
            handles, labels, loc="lower right", bbox_to_anchor=(1, 0.99), ncols=3, borderaxespad=0
        )
    else:
        add_legend(figure, legend, _WIDTH + 0.12, _HEIGHT + 0.5)
