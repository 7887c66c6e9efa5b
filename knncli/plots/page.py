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
from typing import Any, Literal

import matplotlib
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox, BboxTransformFrom

from knncli.plots.lettering import fitted, font_families, wrapped

INK = "#222222"
SOFT_INK = "#595959"
_CAUTION_INK = "#B03A00"
TEXT_SIZE = 9.0
MANY_POINTS = 2_000  # from so many, a scatter is drawn as pixels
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


class Chart(Figure):
    """This is a matplotlib figure that saves in the house style, and that a notebook shows."""

    families: list[str]

    def savefig(self, *arguments: Any, **settings: Any) -> None:
        with _house_style(self.families):
            super().savefig(*arguments, **settings)

    def as_bytes(self, ending: str) -> bytes:
        """Give a "png", "svg" or "pdf" file that holds no date."""
        file = io.BytesIO()
        self.savefig(file, format=ending, **_UNDATED[ending])
        return file.getvalue()

    def _repr_png_(self) -> bytes:
        return self.as_bytes("png")


@contextmanager
def blank_page(texts: Iterable[str]) -> Iterator[Chart]:
    """Open a figure in the house style, whatever matplotlibrc says, with fonts for `texts`."""
    families = font_families(texts)
    with _house_style(families):
        figure = Chart(figsize=(1, 1), dpi=_DPI)  # so that figure coordinates are inches
        figure.families = families
        yield figure


@contextmanager
def _house_style(families: list[str]) -> Iterator[None]:
    with matplotlib.rc_context(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"Glyph \d+ |Matplotlib currently does not support")
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE)
        matplotlib.rcParams["font.family"] = families
        # Publishers ask for TrueType (42), but only Type 3 can embed every kind of fallback font.
        matplotlib.rcParams["pdf.fonttype"] = 42 if len(families) == 1 else 3
        yield


def add_axes(figure: Figure, left: float, top: float, width: float, height: float) -> Axes:
    """Place axes, all in inches. `top` is measured downwards."""
    return figure.add_axes((left, -top - height, width, height))


def add_legend(
    figure: Figure, entries: Sequence[tuple[Artist, str]], left: float, height: float
) -> None:
    """Put a legend to the right of the plot, in as many columns as its height calls for."""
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


def add_grid(axes: Axes, along: Literal["both", "y"]) -> None:
    """Rule faint lines behind the plot, and drop the frame's top and right."""
    axes.grid(axis=along, color="#e4e4e4", linewidth=0.7)
    axes.set_axisbelow(True)
    axes.spines[["top", "right"]].set_visible(False)


def finish(figure: Chart, title: Sequence[str], cautions: Sequence[str] = ()) -> Chart:
    """Put the title above what was drawn, and fit the page around it all.

    Args:
        title: The heading, and then lines of settings.
        cautions: Lines that stand out, about what would make the chart misleading.
    """
    drawn = figure.get_tightbbox(FigureCanvasAgg(figure).get_renderer())
    width = max(drawn.width, _NARROWEST_TITLE)
    heading, *settings = title
    top = drawn.y1 + 0.16
    for texts, ink in ((cautions, _CAUTION_INK), (settings, SOFT_INK)):
        lines = [line for text in texts if text for line in wrapped(text, width, TEXT_SIZE)]
        for line in reversed(lines):
            figure.text(drawn.x0, top, line, color=ink)
            top += 0.18
    heading = fitted(heading, width * 1.5, _HEADING_SIZE)
    figure.text(drawn.x0, top + 0.04, heading, size=_HEADING_SIZE, weight="bold")
    to_inches = figure.dpi_scale_trans.inverted()
    titles = [text.get_window_extent().transformed(to_inches) for text in figure.texts]
    _grow_to(figure, Bbox.union([drawn, *titles]).padded(0.15))
    return figure


def _grow_to(figure: Figure, page: Bbox) -> None:
    """Make the figure the size of `page`, turning each place in inches into a share of it."""
    to_shares = BboxTransformFrom(page)
    for axes in figure.axes:
        axes.set_position(axes.get_position(original=True).transformed(to_shares))
    for text in figure.texts:
        text.set_position(tuple(to_shares.transform(text.get_position())))
    for legend in figure.legends:
        corner = legend.get_bbox_to_anchor().transformed(figure.transFigure.inverted()).p0
        legend.set_bbox_to_anchor(tuple(to_shares.transform(corner)))
    figure.set_size_inches(page.width, page.height)
