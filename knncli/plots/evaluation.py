"""Charts of one model's results: the confusion matrix, a regression's fit, and bars."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, Normalize, PowerNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from knncli.evaluation.importance import Curve
from knncli.plots.style import (
    BLUE,
    INK,
    MANY_POINTS,
    SOFT_INK,
    TEXT_SIZE,
    VERMILION,
    Chart,
    add_axes,
    add_grid,
    add_legend,
    blank_page,
    finish,
    fitted,
    width_of,
)

_MOST_CLASSES = 150
_MOST_WITH_COUNTS = 30
_RIGHT = LinearSegmentedColormap.from_list("right", ["#e3eff7", BLUE])
_WRONG = LinearSegmentedColormap.from_list("wrong", ["#fce3cf", VERMILION])

# In inches.
_SCATTER_SIDE, _CURVE_WIDTH, _CURVE_HEIGHT = 4.2, 6.0, 3.7
_BARS_WIDTH, _BAR_STEP, _WIDEST_NAME = 4.8, 0.24, 4.5


def draw_confusion(
    counts: np.ndarray,
    *,
    classes: Sequence[str],
    title: Sequence[str],
    cautions: Sequence[str] = (),
) -> Chart:
    """Draw (classes, classes) counts, with the true class in rows.

    Errors have a colour scale of their own, since one shared with the diagonal would hide them.
    """
    counts = np.asarray(counts)
    recall = counts.diagonal() / np.maximum(counts.sum(axis=1), 1)
    if len(classes) > _MOST_CLASSES:
        title = [*title, f"The {_MOST_CLASSES} most confused of {len(classes):,} classes"]
        involved = counts.sum(axis=0) + counts.sum(axis=1) - 2 * counts.diagonal()
        shown = np.sort(np.argsort(-involved.astype(float), kind="stable")[:_MOST_CLASSES])
        counts, recall = counts[np.ix_(shown, shown)], recall[shown]
        classes = [classes[index] for index in shown]
    size = len(classes)
    on_diagonal = np.eye(size, dtype=bool)
    most_errors = int(counts[~on_diagonal].max(initial=0))
    right = ScalarMappable(Normalize(0, 1), _RIGHT)
    # A stray error or two should show, but not look like a disaster.
    darkest = max(most_errors, 0.05 * counts.max(), 3)
    wrong = ScalarMappable(PowerNorm(0.7, 1, darkest), _WRONG)
    cells = wrong.to_rgba(counts)
    cells[on_diagonal] = right.to_rgba(recall)
    cells[counts == 0] = 1

    with blank_page([*title, *classes]) as figure:
        if size <= _MOST_WITH_COUNTS:
            cell = max(3.2 / size, 0.34, width_of(f"{counts.max():,}", TEXT_SIZE) + 0.12)
        else:
            cell = max(7.0 / size, 0.11)
        side = cell * size
        axes = add_axes(figure, 0, 0, side, side)
        axes.imshow(cells, interpolation="none")
        _name_classes(axes, classes, cell)
        if size <= _MOST_WITH_COUNTS:
            for truth, predicted in np.argwhere(counts):
                ink = "white" if cells[truth, predicted, :3].mean() < 0.46 else INK
                count = f"{counts[truth, predicted]:,}"
                axes.text(predicted, truth, count, ha="center", va="center_baseline", color=ink)
        height = min(side / 2 - 0.2, 2.0)
        right_bar = _add_scale(figure, right, "Share of the class right", side, 0, height)
        right_bar.yaxis.set_major_formatter(PercentFormatter(1))
        if most_errors:
            wrong_bar = _add_scale(figure, wrong, "Errors", side, height + 0.4, height)
            wrong_bar.yaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
        return finish(figure, title, cautions)


def _name_classes(axes: Axes, classes: Sequence[str], cell: float) -> None:
    size = min(TEXT_SIZE, cell * 72 * 0.8)
    labels = [fitted(name, 1.8, size) for name in classes]
    places = np.arange(len(classes))
    axes.set_yticks(places, labels, size=size)
    if all(width_of(label, size) < 0.9 * cell for label in labels):
        axes.set_xticks(places, labels, size=size)
    elif len(classes) <= _MOST_WITH_COUNTS:
        axes.set_xticks(places, labels, size=size, rotation=45, ha="right", rotation_mode="anchor")
    else:
        axes.set_xticks(places, labels, size=size, rotation=90)
    axes.tick_params(length=0, labelcolor=INK)
    ends = -0.5, len(classes) - 0.5
    axes.hlines(places[1:] - 0.5, *ends, color="#e9e9e9", linewidth=0.5)
    axes.vlines(places[1:] - 0.5, *ends, color="#e9e9e9", linewidth=0.5)
    axes.spines[:].set_color("#bbbbbb")
    axes.set_xlabel("Predicted class")
    axes.set_ylabel("True class")


def _add_scale(
    figure: Figure, scale: ScalarMappable, label: str, side: float, top: float, height: float
) -> Axes:
    axes = add_axes(figure, side + 0.2, top, 0.12, height)
    figure.colorbar(scale, cax=axes).set_label(label, size=8)
    axes.tick_params(labelsize=8)
    axes.spines[:].set_visible(False)
    return axes


def draw_predicted(
    truths: np.ndarray,
    predicted: np.ndarray,
    target: str,
    title: Sequence[str],
    cautions: Sequence[str],
) -> Chart:
    """Draw (rows,) predictions against the true values, about the line where the two are equal."""
    with blank_page([*title, target]) as figure:
        axes = add_axes(figure, 0, 0, _SCATTER_SIDE, _SCATTER_SIDE)
        ends = [min(truths.min(), predicted.min()), max(truths.max(), predicted.max())]
        dots = _scatter(axes, np.stack([truths, predicted]), BLUE)
        (equal,) = axes.plot(ends, ends, color=SOFT_INK, linewidth=1, linestyle="--")
        axes.set_xlabel(fitted(f"True {target}", _SCATTER_SIDE, 10))
        axes.set_ylabel(fitted(f"Predicted {target}", _SCATTER_SIDE, 10))
        add_grid(axes, "both")
        add_legend(
            figure,
            [(dots, "scored rows"), (equal, "no error")],
            _SCATTER_SIDE + 0.12,
            _SCATTER_SIDE,
        )
        return finish(figure, title, cautions)


def draw_curve(
    curve: np.ndarray,
    points: Mapping[str, np.ndarray],
    axis_names: tuple[str, str],
    title: Sequence[str],
    cautions: Sequence[str],
) -> Chart:
    """Draw a (2, n) fitted curve over named (2, rows) sets of points, of which the last is blue."""
    with blank_page([*title, *axis_names]) as figure:
        axes = add_axes(figure, 0, 0, _CURVE_WIDTH, _CURVE_HEIGHT)
        colours = ["#999999"] * (len(points) - 1) + [BLUE]
        legend = [
            (_scatter(axes, rows, colour), name)
            for (name, rows), colour in zip(points.items(), colours, strict=True)
        ]
        (line,) = axes.plot(*curve, color=VERMILION, linewidth=1.6, drawstyle="steps-mid")
        axes.set_xlabel(fitted(axis_names[0], _CURVE_WIDTH, 10))
        axes.set_ylabel(fitted(axis_names[1], _CURVE_HEIGHT, 10))
        add_grid(axes, "both")
        add_legend(figure, [(line, "prediction"), *legend], _CURVE_WIDTH + 0.12, _CURVE_HEIGHT)
        return finish(figure, title, cautions)


def _scatter(axes: Axes, points: np.ndarray, colour: str) -> Artist:
    is_many = points.shape[1] >= MANY_POINTS  # as pixels, these keep SVG and PDF files small
    size, opacity = (5, 0.25) if is_many else (14, 0.55)
    return axes.scatter(
        points[0], points[1], s=size, color=colour, alpha=opacity, lw=0, rasterized=is_many
    )


def draw_bars(
    bars: Sequence[tuple[str, float]],
    axis_name: str,
    title: Sequence[str],
    cautions: Sequence[str],
    curves: Sequence[Curve] = (),
) -> Chart:
    """Draw a bar for each name, from the top down, and beside them any learned curves."""
    names, values = zip(*bars, strict=True)
    decimals = min(max(0, 2 - math.floor(math.log10(max(map(abs, values)) or 1))), 12)
    categories = [name for each in curves if isinstance(each.values, list) for name in each.values]
    with blank_page([*title, *names, *categories]) as figure:
        if curves:
            _draw_curves(figure, curves, _BARS_WIDTH + 0.4)
        axes = add_axes(figure, 0, 0, _BARS_WIDTH, _BAR_STEP * (len(bars) + 1))
        axes.barh(range(len(bars)), values, 0.7, color=BLUE)
        axes.set_yticks(range(len(bars)), [fitted(name, _WIDEST_NAME, TEXT_SIZE) for name in names])
        axes.tick_params("y", length=0)
        axes.set_ylim(len(bars) - 0.4, -0.6)
        axes.set_xlabel(axis_name)
        axes.spines[["top", "right", "left"]].set_visible(False)
        axes.margins(x=0.12)
        axes.axvline(0, color=SOFT_INK, linewidth=0.8)
        for place, value in enumerate(values):
            label = f" {value:z,.{decimals}f}".replace("-", "−")
            axes.text(max(value, 0), place, label, color=SOFT_INK, va="center_baseline")
        return finish(figure, title, cautions)


_CURVES_ACROSS, _CURVE_WIDTH, _CURVE_HEIGHT = 3, 1.55, 0.8
_CURVE_STEP_X, _CURVE_STEP_Y, _SMALL_TEXT = 1.9, 1.4, 7.5


def _draw_curves(figure: Chart, curves: Sequence[Curve], left: float) -> None:
    """Draw small panels on one scale. They share one pair of axes, which is several times as quick."""
    width = _CURVE_STEP_X * min(len(curves), _CURVES_ACROSS)
    height = _CURVE_STEP_Y * math.ceil(len(curves) / _CURVES_ACROSS) + 0.35
    axes = add_axes(figure, left, 0, width, height)
    axes.set(xlim=(0, width), ylim=(height, 0))
    axes.set_axis_off()
    axes.text(0, 0.15, "Learned curves: small differences count where one is steep", color=SOFT_INK)
    longest = max(curve.distances.max() for curve in curves) or 1
    for place, (name, values, distances) in enumerate(curves):
        down, across = divmod(place, _CURVES_ACROSS)
        x, top = across * _CURVE_STEP_X, down * _CURVE_STEP_Y + 0.6
        bottom, sizes = top + _CURVE_HEIGHT, distances / longest
        axes.text(x, top - 0.07, fitted(name, _CURVE_WIDTH, TEXT_SIZE))
        if isinstance(values, list):  # each category's distance from the commonest
            for row, (value, size) in enumerate(zip(values, sizes, strict=True)):
                y, start = top + 0.07 + 0.125 * row, x + 0.75
                said = fitted(value, 0.7, _SMALL_TEXT)
                axes.text(x, y, said, color=SOFT_INK, size=_SMALL_TEXT, va="center_baseline")
                axes.plot(
                    [start, start + size * _CURVE_HEIGHT],
                    [y, y],
                    "o-",
                    color=BLUE,
                    markersize=3,
                    markevery=[1],
                )
            continue
        axes.plot([x, x, x + _CURVE_WIDTH], [top, bottom, bottom], color="#bbbbbb", linewidth=0.7)
        along = (values - values[0]) / (np.ptp(values) or 1)
        axes.plot(x + along * _CURVE_WIDTH, bottom - sizes * _CURVE_HEIGHT, color=BLUE)
        for value, end, side in ((values[0], x, "left"), (values[-1], x + _CURVE_WIDTH, "right")):
            said = f"{float(f'{value:.4g}'):z,g}".replace("-", "−")
            axes.text(end, bottom + 0.14, said, color=SOFT_INK, size=_SMALL_TEXT, ha=side)
