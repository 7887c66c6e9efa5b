"""What all charts share: the page, the lettering, the colours, and repeatable bytes.

A chart places its axes in inches, and the page then grows around whatever was drawn. That is
quicker than matplotlib's layout engines, and long labels never squeeze the plot.

Users' text is drawn literally, in a font that has its letters, in the room there is.
"""

import io
import logging
import math
import unicodedata
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import CSS4_COLORS, is_color_like, to_rgb
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, fontManager, get_font
from matplotlib.textpath import text_to_path
from matplotlib.transforms import Bbox, BboxTransformFrom

from knncli.errors import InputError, did_you_mean
from knncli.text import printable

INK = "#222222"
SOFT_INK = "#595959"
_CAUTION_INK = "#B03A00"
TEXT_SIZE = 9.0
MANY_POINTS = 2_000  # from so many, a scatter is drawn as pixels
_HEADING_SIZE = 12.0
_NARROWEST_TITLE = 4.5
_LEGEND_ROW = 0.2
_DPI = 150

# Okabe and Ito's colour-blind-safe set, without the yellow that vanishes on white.
BLUE, VERMILION = "#0072B2", "#D55E00"
_SAFE = (BLUE, VERMILION, "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_BRIGHTNESS = np.array([0.30, 0.59, 0.11])
_VISIBILITY = np.array([3.0, 4.0, 2.0])  # how much a step in red, green or blue shows

MAIN_FONT = "DejaVu Sans"  # ships with matplotlib, so ordinary charts look the same everywhere
_UNASSIGNED = "Cn"  # Unicode's category for a code point that is no letter yet
_LONGEST = 300  # letters in a line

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

Colour = tuple[float, float, float]

# It warns whenever a fallback font has no bold face.
logging.getLogger("matplotlib.font_manager").setLevel(logging.ERROR)


class Chart(Figure):
    """A matplotlib figure that saves in the house style, and that a notebook shows."""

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
    """Make the figure the size of `page`, turning each place in inches into a fraction of it."""
    to_fractions = BboxTransformFrom(page)
    for axes in figure.axes:
        axes.set_position(axes.get_position(original=True).transformed(to_fractions))
    for text in figure.texts:
        text.set_position(tuple(to_fractions.transform(text.get_position())))
    for legend in figure.legends:
        corner = legend.get_bbox_to_anchor().transformed(figure.transFigure.inverted()).p0
        legend.set_bbox_to_anchor(tuple(to_fractions.transform(corner)))
    figure.set_size_inches(page.width, page.height)


def font_families(texts: Iterable[str]) -> list[str]:
    """List the main font, then installed ones for any letters that it lacks."""
    families = [MAIN_FONT]
    lacking = {ord(letter) for text in texts for letter in _escaped(text) if not letter.isascii()}
    if lacking:
        lacking -= _letters_of(MAIN_FONT)
    if not lacking:
        return families
    installed = {font.name for font in fontManager.ttflist if Path(font.fname).exists()}
    for family in sorted(installed, key=lambda name: ("Sans" not in name, name)):
        # Last Resort claims every letter, and draws each as a box.
        if not family.startswith("Last Resort") and (supplied := lacking & _letters_of(family)):
            families.append(family)
            lacking -= supplied
            if not lacking:
                break
    return families


def width_of(text: str, size: float) -> float:
    """Measure a text in inches, for a font size in points."""
    return (
        text_to_path.get_text_width_height_descent(text, FontProperties(size=size), False)[0] / 72
    )


def fitted(text: str, inches: float, size: float) -> str:
    """Make one drawable line. A long one loses its middle, since labels often differ at the end."""
    line = whole = _escaped(text)
    kept = min(len(whole), _LONGEST)
    if kept * size / 72 <= inches and kept == len(whole):
        return line  # measuring is slow, and few letters are wider than they are tall
    while kept > 1:
        if kept < len(whole):
            line = f"{whole[: kept - kept // 2]}…{whole[-(kept // 2) :]}"
        width = width_of(line, size)
        if width <= inches:
            break
        kept = min(kept - 1, int(kept * inches / width))
    return line


def wrapped(text: str, inches: float, size: float) -> list[str]:
    """Break a text into lines between the items of a list where they can, else between words."""
    separator = next((mark for mark in (" · ", "; ", ", ") if mark in text), " ")
    first, *others = _escaped(text).split(separator)
    lines = [first]
    for item in others:
        if width_of(lines[-1] + separator + item, size) <= inches:
            lines[-1] += separator + item
        else:
            lines.append(item)
    if separator == " ":
        return [fitted(line, inches, size) for line in lines]
    return [
        part
        for line in lines
        for part in ([line] if width_of(line, size) <= inches else wrapped(line, inches, size))
    ]


def _escaped(text: str) -> str:
    return "".join(
        ascii(letter)[1:-1] if unicodedata.category(letter) == _UNASSIGNED else letter
        for letter in printable(text)
    )


def _letters_of(family: str) -> set[int]:
    try:
        return set(get_font(findfont(FontProperties(family=[family]))).get_charmap())
    except (OSError, RuntimeError):  # FreeType cannot draw every installed font
        return set()


def check_colours(colors: Sequence[str]) -> None:
    """Raise `InputError` if a value of `--colors` is not a colour."""
    for colour in colors:
        if not is_color_like(colour) or colour.lower() == "none":
            raise InputError(
                f"--colors: '{colour}' is not a colour.{did_you_mean(colour, CSS4_COLORS)} "
                "Use names such as red or steelblue, or codes such as '#0072b2'."
            )


def palette(count: int, colors: Sequence[str] = ()) -> list[Colour]:
    """Take the user's colours or the safe ones, and then each as unlike the rest as it can be."""
    check_colours(colors)
    chosen = [to_rgb(colour) for colour in (colors or _SAFE)[:count]]
    if len(chosen) == count:
        return chosen
    levels = np.linspace(0.1, 0.9, max(6, round(count ** (1 / 3)) + 3))
    candidates = np.stack(np.meshgrid(levels, levels, levels), axis=-1).reshape(-1, 3)
    candidates = candidates[candidates @ _BRIGHTNESS < 0.72]  # paler ones are lost on white
    distances = np.full(len(candidates), np.inf)
    for index in range(count):
        if index == len(chosen):
            red, green, blue = candidates[distances.argmax()].tolist()
            chosen.append((red, green, blue))
        distances = np.minimum(distances, (candidates - chosen[index]) ** 2 @ _VISIBILITY)
    return chosen


def tint(colour: Colour) -> Colour:
    """Take a colour two thirds of the way to white."""
    red, green, blue = ((part + 2) / 3 for part in colour)
    return red, green, blue
