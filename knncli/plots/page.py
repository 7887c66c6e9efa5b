"""What all charts share: the style, the title, and repeatable bytes.

A chart places its axes in inches, and the page then grows around whatever was drawn. That is
quicker than matplotlib's layout engines, and long labels never squeeze the plot.
"""

import io
import logging
import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

from knncli.plots.lettering import fitted, font_families, wrapped

INK = "#222222"
SOFT_INK = "#595959"
TEXT_SIZE = 9.0
_HEADING_SIZE = 12.0
_NARROWEST_TITLE = 4.5
_LEGEND_ROW = 0.2
_DPI = 150

_STYLE: dict[Any, Any] = {
    "font.size": TEXT_SIZE,
    "text.parse_math": False,
    "text.color": INK,
    "axes.labelcolor": INK,
    "axes.labelsize": 10,
    "axes.titlesize": 10,
    "axes.edgecolor": SOFT_INK,
    "axes.formatter.useoffset": False,
    "xtick.color": SOFT_INK,
    "ytick.color": SOFT_INK,
    "legend.frameon": False,
    "svg.hashsalt": "knn",
}
_UNDATED: dict[str, dict[str, Any]] = {
    "png": {"metadata": {"Software": None}, "pil_kwargs": {"compress_level": 3}},
    "svg": {"metadata": {"Creator": None, "Date": None}},
    "pdf": {"metadata": {"Creator": None, "Producer": None, "CreationDate": None}},
}

# It warns whenever a fallback font has no bold face.
logging.getLogger("matplotlib.font_manager").setLevel(logging.ERROR)


@contextmanager
def blank_page(texts: Iterable[str]) -> Iterator[Figure]:
    """A figure in the house style, whatever matplotlibrc says, with fonts for `texts`."""
    with matplotlib.rc_context(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"Glyph \d+ |Matplotlib currently does not support")
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE)
        families = matplotlib.rcParams["font.family"] = font_families(texts)
        # Publishers ask for TrueType (42), but only Type 3 can embed every kind of fallback font.
        matplotlib.rcParams["pdf.fonttype"] = 42 if len(families) == 1 else 3
        yield Figure(figsize=(1, 1), dpi=_DPI)  # so that figure coordinates are inches


def add_axes(figure: Figure, left: float, top: float, width: float, height: float) -> Axes:
    """All in inches; `top` is measured downwards."""
    return figure.add_axes((left, -top - height, width, height))


def add_legend(
    figure: Figure, entries: Sequence[tuple[Artist, str]], left: float, height: float
) -> None:
    """To the right of the plot, in as many columns as its height calls for."""
    legend = figure.legend(
        [handle for handle, _ in entries],
        ["-"] * len(entries),
        loc="upper left",
        bbox_to_anchor=(left, 0),
        borderaxespad=0,
        ncols=math.ceil(len(entries) * _LEGEND_ROW / height),
    )
    # Set afterwards, as matplotlib 3.9 drops an entry whose label starts with an underscore.
    for text, (_, label) in zip(legend.get_texts(), entries, strict=True):
        text.set_text(label)


def finish(figure: Figure, title: str, ending: str) -> bytes:
    """Put the title above what was drawn, and return the file's bytes."""
    drawn = figure.get_tightbbox(FigureCanvasAgg(figure).get_renderer())
    width = max(drawn.width, _NARROWEST_TITLE)
    heading, *settings = title.split("\n")
    lines = [line for text in settings if text for line in wrapped(text, width, TEXT_SIZE)]
    top = drawn.y1 + 0.16
    for line in reversed(lines):
        figure.text(drawn.x0, top, line, color=SOFT_INK)
        top += 0.18
    heading = fitted(heading, width * 1.3, _HEADING_SIZE)
    figure.text(drawn.x0, top + 0.04, heading, size=_HEADING_SIZE, weight="bold")
    to_inches = figure.dpi_scale_trans.inverted()
    titles = [text.get_window_extent().transformed(to_inches) for text in figure.texts]
    page = Bbox.union([drawn, *titles]).padded(0.15)
    file = io.BytesIO()
    figure.savefig(file, format=ending, bbox_inches=page, **_UNDATED[ending])
    return file.getvalue()
