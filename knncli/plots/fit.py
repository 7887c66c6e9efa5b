"""How well a regression fits."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from knncli.plots.colours import BLUE, VERMILION
from knncli.plots.lettering import fitted
from knncli.plots.page import (
    MANY_POINTS,
    SOFT_INK,
    Chart,
    add_axes,
    add_grid,
    add_legend,
    blank_page,
    finish,
)

_SIDE, _WIDTH, _HEIGHT = 4.2, 6.0, 3.7


def draw_predicted(
    truths: np.ndarray,
    predicted: np.ndarray,
    target: str,
    title: Sequence[str],
    cautions: Sequence[str],
) -> Chart:
    """Draw (rows,) predictions against their truths, about the line where the two are equal."""
    with blank_page([*title, target]) as figure:
        axes = add_axes(figure, 0, 0, _SIDE, _SIDE)
        ends = [min(truths.min(), predicted.min()), max(truths.max(), predicted.max())]
        dots = _scatter(axes, np.stack([truths, predicted]), BLUE)
        (equal,) = axes.plot(ends, ends, color=SOFT_INK, linewidth=1, linestyle="--")
        axes.set_xlabel(fitted(f"True {target}", _SIDE, 10))
        axes.set_ylabel(fitted(f"Predicted {target}", _SIDE, 10))
        add_grid(axes, "both")
        add_legend(figure, [(dots, "scored rows"), (equal, "no error")], _SIDE + 0.12, _SIDE)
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
        axes = add_axes(figure, 0, 0, _WIDTH, _HEIGHT)
        colours = ["#999999"] * (len(points) - 1) + [BLUE]
        legend = [
            (_scatter(axes, rows, colour), name)
            for (name, rows), colour in zip(points.items(), colours, strict=True)
        ]
        (line,) = axes.plot(*curve, color=VERMILION, linewidth=1.6, drawstyle="steps-mid")
        axes.set_xlabel(fitted(axis_names[0], _WIDTH, 10))
        axes.set_ylabel(fitted(axis_names[1], _HEIGHT, 10))
        add_grid(axes, "both")
        add_legend(figure, [(line, "prediction"), *legend], _WIDTH + 0.12, _HEIGHT)
        return finish(figure, title, cautions)


def _scatter(axes: Axes, points: np.ndarray, colour: str) -> Artist:
    is_many = points.shape[1] >= MANY_POINTS  # as pixels, these keep SVG and PDF files small
    size, opacity = (5, 0.25) if is_many else (14, 0.55)
    return axes.scatter(
        points[0], points[1], s=size, color=colour, alpha=opacity, lw=0, rasterized=is_many
    )
