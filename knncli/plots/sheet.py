"""A sheet is one set of axes, ruled in inches from the top left, for a chart of many small things.

A set of axes for each would take seconds to draw.
"""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from knncli.plots.lettering import fitted
from knncli.plots.page import add_axes

WIDEST_HEADING = 12.0


def add_sheet(figure: Figure) -> Axes:
    axes = add_axes(figure, 0, 0, 1, 1)
    axes.set_axis_off()
    axes.set_autoscale_on(False)
    return axes


def fit_sheet(axes: Axes, width: float, height: float) -> None:
    """Give the sheet its size, which must hold all that was drawn on it."""
    axes.set_position((0, -height, width, height))
    axes.set(xlim=(0, width), ylim=(height, 0), aspect="auto")


def write(axes: Axes, left: float, baseline: float, text: str, size: float, **style: Any) -> None:
    """Write a text that is known to fit, which spares the page from measuring it."""
    if text:
        axes.text(left, baseline, text, size=size, in_layout=False, **style)


def write_heading(axes: Axes, top: float, heading: str) -> None:
    axes.text(0, top + 0.16, fitted(heading, WIDEST_HEADING, 10), size=10, weight="bold")
