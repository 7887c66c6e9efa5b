"""Draw cards among the rows of two features: each query, with a line to each neighbour."""

from collections.abc import Mapping, Sequence
from itertools import chain

import numpy as np
from matplotlib.artist import Artist
from matplotlib.collections import LineCollection
from matplotlib.patheffects import withStroke

from knncli.plots.cards import Card
from knncli.plots.colours import palette
from knncli.plots.lettering import fitted
from knncli.plots.page import (
    INK,
    MANY_POINTS,
    Chart,
    add_axes,
    add_grid,
    add_legend,
    blank_page,
    finish,
)

_WIDTH, _HEIGHT = 6.0, 4.6


def draw_neighbourhoods(
    cards: Sequence[Card],
    points: Mapping[str, np.ndarray],
    axis_names: Sequence[str],
    title: Sequence[str],
    is_to_scale: bool,
) -> Chart:
    """Draw the cards over named (rows, 2) sets of points, each in a colour of its own.

    A chart that `is_to_scale` gives both axes the same unit, so that what is near looks near.
    """
    names = [card.subject.name for card in cards]
    with blank_page(chain(title, axis_names, points, names)) as figure:
        axes = add_axes(figure, 0, 0, _WIDTH, _HEIGHT)
        is_many = sum(map(len, points.values())) >= MANY_POINTS
        legend: list[tuple[Artist, str]] = []
        for (name, rows), colour in zip(points.items(), palette(len(points)), strict=True):
            look: dict = {"s": 6 if is_many else 22, "alpha": 0.6, "lw": 0, "rasterized": is_many}
            legend.append((axes.scatter(*rows.T, color=colour, **look), fitted(name, 2, 9)))

        spokes = [[c.subject.features, near.features] for c in cards for near in c.neighbours]
        (xs, ys), (end_xs, end_ys) = np.array(spokes, float).transpose(1, 2, 0)
        axes.add_collection(LineCollection(spokes, colors=INK, linewidths=0.7))
        stars = axes.scatter(xs, ys, s=130, marker="*", color=INK, ec="white", lw=0.6, zorder=4)
        rings = axes.scatter(end_xs, end_ys, s=48, facecolor="none", ec=INK, lw=0.7)
        for card in cards:
            axes.annotate(
                fitted(card.subject.name, 1.5, 8),
                tuple(card.subject.features),
                xytext=(7, 7),
                textcoords="offset points",
                size=8,
                zorder=5,
                path_effects=[withStroke(linewidth=2.5, foreground="white")],
            )
        axes.set_xlabel(fitted(axis_names[0], _WIDTH, 10))
        axes.set_ylabel(fitted(axis_names[1], _HEIGHT, 10))
        if is_to_scale:
            axes.set_aspect("equal", adjustable="datalim")
        add_grid(axes, "both")
        add_legend(
            figure, [(stars, "query"), (rings, "neighbour"), *legend], _WIDTH + 0.12, _HEIGHT
        )
        return finish(figure, title)
