"""Decision regions over two features, in a grid of panels."""

from collections.abc import Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from knncli.plots.style import (
    INK,
    MANY_POINTS,
    TEXT_SIZE,
    Chart,
    add_axes,
    add_legend,
    blank_page,
    finish,
    fitted,
    palette,
    tint,
    wrapped,
)

_ACROSS_GAP, _DOWN_GAP = 0.2, 0.5
_MOST_IN_LEGEND = 120


def draw_boundary(
    panels: list[list[tuple[str, np.ndarray]]],
    xs: np.ndarray,
    ys: np.ndarray,
    points: np.ndarray,
    point_labels: np.ndarray,
    *,
    classes: Sequence[str],
    axis_names: Sequence[str],
    title: Sequence[str],
    colors: tuple[str, ...] = (),
) -> Chart:
    """Draw light regions, with the training points over them in the full colours.

    panels: rows of (title, class indices of shape (len(ys), len(xs))).
    xs, ys: the evenly spaced centres of the cells.
    points: (n, 2); point_labels: (n,) class indices.
    """
    columns = max(map(len, panels))
    side = 4.5 if len(panels) == columns == 1 else min(3.0, 13 / columns)
    size = min(10, 4 * side)  # of a panel's title
    names = [name for row in panels for name, _ in row]
    with blank_page([*title, *classes, *axis_names, *names]) as figure:
        colours = palette(len(classes), colors)
        tints = np.round(255 * np.array([tint(colour) for colour in colours])).astype(np.uint8)
        extent = (*_edges(xs), *_edges(ys))
        for down, row in enumerate(panels):
            for across, (name, cells) in enumerate(row):
                left, top = across * (side + _ACROSS_GAP), down * (side + _DOWN_GAP)
                axes = add_axes(figure, left, top, side, side)
                axes.imshow(
                    tints[cells], origin="lower", extent=extent, aspect="auto", interpolation="none"
                )
                axes.autoscale(False)
                axes.scatter(
                    points[:, 0],
                    points[:, 1],
                    c=np.array(colours)[point_labels],
                    s=np.clip(8_000 / max(len(points), 1), 2, 20) * min(1, side / 3) ** 2,
                    edgecolors=INK,
                    linewidths=0.4 if len(points) < MANY_POINTS else 0,
                    rasterized=len(points) >= MANY_POINTS,  # keeps SVG and PDF files small
                )
                axes.set_title("\n".join(wrapped(name, side, size)[:2]), size=size)
                axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
                axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
                is_last_row = down == len(panels) - 1 or across >= len(panels[down + 1])
                axes.tick_params(labelbottom=is_last_row, labelleft=across == 0)
                if is_last_row:
                    axes.set_xlabel(fitted(axis_names[0], side, 10))
                if across == 0:
                    axes.set_ylabel(fitted(axis_names[1], side, 10))

        legend: list[tuple[Artist, str]] = [
            (
                Line2D([], [], ls="none", marker="o", ms=7, mfc=colour, mec=INK, mew=0.4),
                fitted(name, 2.0, TEXT_SIZE),
            )
            for name, colour in zip(classes[:_MOST_IN_LEGEND], colours, strict=False)
        ]
        if len(classes) > _MOST_IN_LEGEND:
            legend[-1] = Line2D([], [], ls="none"), f"and {len(classes) - len(legend) + 1:,} more"
        add_legend(figure, legend, columns * (side + _ACROSS_GAP) - 0.15, len(panels) * side)
        return finish(figure, title)


def _edges(centres: np.ndarray) -> tuple[float, float]:
    half_step = (centres[1] - centres[0]) / 2 if len(centres) > 1 else 0.5
    return float(centres[0] - half_step), float(centres[-1] + half_step)
