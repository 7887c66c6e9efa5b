"""The review page: one HTML file that shows each finding beside its neighbours, and works offline.

`page.html` has the layout and the script. Jinja2 escapes all that is put into it.
"""

import base64
import io
import re
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.resources import files
from itertools import zip_longest
from typing import NamedTuple

import numpy as np
from jinja2 import Environment, StrictUndefined
from PIL import Image

from knncli.io.source import as_images
from knncli.plots.rows import Example, RowLabels, distance_text

LARGEST_PICTURE = 96  # pixels on the longer side
LONGEST_TEXT = 600
MOST_POINTS = 200  # of a series
ENOUGH_EXAMPLES = 100  # to choose the columns by


class Card(NamedTuple):
    """A finding, with its line in the CSV from 0. One that is about a column has that, and no example."""

    line: int
    issue: str
    remark: str
    example: Example | None = None
    column: str = ""


class _Row(NamedTuple):
    """A row on a card. Its `ink` is "own", "same" for a neighbour with its label, or "other"."""

    position: int
    ink: str
    distance: str


def review_page(
    rows: RowLabels,
    cards: Sequence[Card],
    headings: Mapping[str, str],
    title: Sequence[str],
    findings: str,
    key: str,
) -> bytes:
    """Make the page.

    Args:
        headings: What each kind of finding is called.
        findings: The whole CSV, which the page saves again with the decisions.
        key: Names the data, so that the browser keeps each data set's decisions apart.
    """
    data, examples = rows.data, [card.example for card in cards if card.example]
    form = "pictures" if data.image_shape else "series" if data.is_series else "table"
    sample = examples[:: 1 + len(examples) // ENOUGH_EXAMPLES]
    shades = _range(rows, sample)
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    template = environment.from_string((files(__package__) / "page.html").read_text("utf-8"))
    labels = {rows.label(example.position) for example in examples}
    page = template.render(
        rows=rows,
        cards=cards,
        headings=headings,
        title=title,
        key=key,
        form=form,
        findings=_records(findings),
        classes=[name for name in data.classes or () if name in labels],
        columns=rows.columns_to_show(sample) if form == "table" else [],
        longest_text=LONGEST_TEXT,
        shown=lambda example: _shown(rows, example),
        picture=cache(lambda position: _picture(rows, position, *shades)),
        lines=lambda example: _lines(rows, example),
    )
    return page.encode("utf-8", "backslashreplace")


def _records(text: str) -> list[list[str]]:
    """Split a CSV into cells that keep their quotes. The `csv` module would refuse a long one."""
    lines = re.findall(r'((?:"[^"]*+"|[^"\n]++)*+)\n', text)
    return [re.findall(r'((?:"[^"]*+"|[^",]++)*+),', f"{line},") for line in lines]


def _shown(rows: RowLabels, example: Example) -> list[_Row]:
    neighbours = zip_longest(example.neighbours, map(distance_text, example.distances))
    return [_Row(example.position, "own", "")] + [
        _Row(at, "same" if rows.agrees(example.position, at) else "other", distance or "")
        for at, distance in neighbours
    ]


def _range(rows: RowLabels, examples: Sequence[Example]) -> tuple[float, float]:
    """Give the least value of the examples' rows, and how far the greatest lies above it."""
    values = np.array([rows.features(at) for each in examples for at in each.positions], float)
    values = values[~np.isnan(values)]
    return (values.min(), np.ptp(values) or 1.0) if values.size else (0.0, 1.0)


def _picture(rows: RowLabels, position: int, least: float, spread: float) -> str:
    """Give a row's image as a data URL. Photos are JPEG, at a third of the size."""
    assert rows.data.image_shape
    shades = np.nan_to_num((rows.features(position) - least) / spread).clip(0, 1)
    pixels = as_images((255 * shades).round().astype(np.uint8), rows.data.image_shape)[0]
    image, content = Image.fromarray(pixels), io.BytesIO()
    image.thumbnail((LARGEST_PICTURE, LARGEST_PICTURE))
    form = "jpeg" if pixels.ndim == 3 else "png"
    image.save(content, form, quality=90, subsampling=0, optimize=pixels.ndim == 3)
    return f"data:image/{form};base64,{base64.b64encode(content.getvalue()).decode()}"


def _lines(rows: RowLabels, example: Example) -> list[str]:
    """Give the points of each series, on one scale that they fill, in a box of 999 by 99."""
    least, spread = _range(rows, [example])
    values = np.array([rows.features(at) for at in example.positions], float)
    values = values[:, ~np.isnan(values).all(axis=0)]
    values = values[:, :: 1 + values.shape[1] // MOST_POINTS]
    xs = np.linspace(0, 999, values.shape[1])
    return [
        " ".join(f"{x:.0f},{y:.0f}" for x, y in zip(xs, ys, strict=True) if not np.isnan(y))
        for ys in 99 * (1 - (values - least) / spread)
    ]
