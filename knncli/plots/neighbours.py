"""Rows beside their neighbours: as pictures, as lines, as a table, or on a scatter of two features."""

import math
from collections.abc import Iterator, Sequence
from itertools import chain, islice, repeat
from typing import Any, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.collections import LineCollection
from matplotlib.colors import Normalize
from matplotlib.patches import Rectangle
from matplotlib.patheffects import withStroke

from knncli.io.source import as_images
from knncli.plots.rows import Example, RowLabels, distance_text
from knncli.plots.style import (
    BLUE,
    INK,
    MANY_POINTS,
    SOFT_INK,
    VERMILION,
    Chart,
    add_axes,
    add_grid,
    add_legend,
    blank_page,
    finish,
    fitted,
    palette,
    width_of,
)

# Lengths are in inches, and sizes of text in points.
_HEADING, _WIDEST_HEADING = 0.3, 12.0

# Pictures.
_TILE, _TILE_STEP, _AFTER_FIRST_TILE = 0.6, 0.66, 0.08
_CAPTION, _TILE_LINE, _RIGHT_OF_STRIP, _UNDER_STRIP = 0.2, 0.125, 0.3, 0.16
_WIDEST_CAPTION, _NARROWEST_PAGE = 3.0, 6.0
_CAPTION_SIZE, _LABEL_SIZE, _DETAIL_SIZE = 9, 7.0, 6.0

# Tables.
_TABLE_LINE, _UNDER_EXAMPLE, _PADDING, _WIDEST_CELL = 0.19, 0.07, 0.09, 1.7
_WIDEST_WORDS = (_WIDEST_CELL, 2.4, 2.8, 5.4)  # the name, label, caption and text
_CELL_SIZE, _BOLDER = 8.0, 1.15
_BAND = "#FBEFE5"

# Series.
_PANEL_WIDTH, _PANEL_HEIGHT, _RIGHT_OF_PANEL, _MOST_ACROSS, _LISTED = 2.7, 1.15, 0.3, 4, 3
_GREY = "#8a8a8a"

# Scatters.
_WIDTH, _HEIGHT = 6.0, 4.6
_MOST_COLOURS = 20

Section = tuple[str, Sequence[Example]]  # a heading, which may be empty, and what stands under it


def draw_neighbours(rows: RowLabels, sections: Sequence[Section], title: Sequence[str]) -> Chart:
    """Draw images as pictures, series as lines and other rows as a table, under a key."""
    if rows.data.is_series and not rows.data.image_shape:
        return _draw_series(rows, sections, title)
    examples = [example for _, examples in sections for example in examples]
    key = ["Each row, then its neighbours from the nearest, with their distances"] * bool(examples)
    if any(rows.agrees(each.position, near) for each in examples for near in each.neighbours):
        key.append("blue: the same label")
    if rows.data.image_shape:
        with blank_page(chain(title, _texts(rows, sections))) as figure:
            strips = [(name, [_named_strip(rows, e) for e in under]) for name, under in sections]
            _draw_pictures(figure, strips, rows.data.image_shape)
            return finish(figure, [*title, " · ".join(key)])

    columns, count = (
        rows.columns_to_show(examples),
        len(rows.data.feature_names) - len(rows.data.texts),
    )
    if any(rows.stands_out(example)[columns].any() for example in examples):
        key.append("orange: far from the neighbours' values")
    if 0 < len(columns) < count:
        key.append(f"the {len(columns)} most telling of {count:,} columns")
    return _draw_table(rows, sections, columns, [*title, " · ".join(key)])


def draw_mistakes(
    rows: RowLabels, examples: Sequence[Example], title: Sequence[str], cautions: Sequence[str]
) -> Chart:
    """Draw misclassified rows beside their neighbours. Each caption is the predicted label."""
    if not rows.data.image_shape:
        misread = [each._replace(caption=f"read as {each.caption}") for each in examples]
        sections = [("" if examples else "No row was misread.", misread)]
        if not rows.data.texts:
            return _draw_series(rows, sections, title, cautions)
        key = "Each misread text, then its neighbours from the nearest; its true class is blue"
        title = [*title, key] if examples else title
        return _draw_table(rows, sections, rows.columns_to_show(examples), title, cautions)
    key = (
        "Each misread image, then its neighbours from the nearest; those of its true class are blue"
    )
    heading, title = ("", [*title, key]) if examples else ("No image was misread.", title)
    with blank_page(chain(title, _texts(rows, [(heading, examples)]))) as figure:
        strips = [_mistake_strip(rows, example) for example in examples]
        _draw_pictures(figure, [(heading, strips)], rows.data.image_shape)
        return finish(figure, title, cautions)


def suits_scatter(rows: RowLabels, examples: Sequence[Example]) -> bool:
    """Say whether the rows are two numbers each. A missing or a huge one has no place on a chart."""
    data = rows.data
    if len(data.feature_names) != 2 or data.categories or data.image_shape or data.is_series:
        return False
    values = np.array([rows.features(at) for each in examples for at in each.positions], float)
    return bool((np.abs(values) < 1e100).all())


def draw_neighbours_on_scatter(
    rows: RowLabels, examples: Sequence[Example], title: Sequence[str], is_to_scale: bool
) -> Chart:
    """Draw the training rows of two features, and each query with a line to each neighbour.

    A chart that `is_to_scale` gives both axes the same unit, so that what is near looks near.
    """
    data, train = rows.data, rows.data.train
    points = {"rows": train.features}
    if data.classes and len(data.classes) <= _MOST_COLOURS:
        points = {name: train.features[train.targets == at] for at, name in enumerate(data.classes)}
    names = [rows.name(example.position) for example in examples]
    with blank_page(chain(title, data.feature_names, points, names)) as figure:
        axes = add_axes(figure, 0, 0, _WIDTH, _HEIGHT)
        is_many = rows.trained >= MANY_POINTS
        style: dict = {"s": 6 if is_many else 22, "alpha": 0.6, "lw": 0, "rasterized": is_many}
        classes: list[tuple[Artist, str]] = [
            (axes.scatter(*features.T, color=colour, **style), fitted(name, 2, 9))
            for (name, features), colour in zip(points.items(), palette(len(points)), strict=True)
        ]
        lines = [
            [rows.features(example.position), rows.features(neighbour)]
            for example in examples
            for neighbour in example.neighbours
        ]
        (xs, ys), (end_xs, end_ys) = np.array(lines, float).transpose(1, 2, 0)
        axes.add_collection(LineCollection(lines, colors=INK, linewidths=0.7))
        stars = axes.scatter(xs, ys, s=130, marker="*", color=INK, ec="white", lw=0.6, zorder=4)
        rings = axes.scatter(end_xs, end_ys, s=48, facecolor="none", ec=INK, lw=0.7)
        for name, example in zip(names, examples, strict=True):
            axes.annotate(
                fitted(name, 1.5, 8),
                tuple(rows.features(example.position)),
                xytext=(7, 7),
                textcoords="offset points",
                size=8,
                zorder=5,
                path_effects=[withStroke(linewidth=2.5, foreground="white")],
            )
        axes.set_xlabel(fitted(data.feature_names[0], _WIDTH, 10))
        axes.set_ylabel(fitted(data.feature_names[1], _HEIGHT, 10))
        if is_to_scale:
            axes.set_aspect("equal", adjustable="datalim")
        add_grid(axes, "both")
        legend = [(stars, "query"), (rings, "neighbour"), *classes]
        add_legend(figure, legend, _WIDTH + 0.12, _HEIGHT)
        return finish(figure, title)


def _texts(rows: RowLabels, sections: Sequence[Section]) -> Iterator[str]:
    """Give the headings, captions, names and labels, for which the page must have fonts."""
    for heading, examples in sections:
        yield heading
        for example in examples:
            yield example.caption
            yield from map(rows.name, example.positions)
            yield from map(rows.label, example.positions)


def _with_distances(example: Example) -> Iterator[tuple[int, str]]:
    """Pair each neighbour with its distance as text, which is empty if there is none."""
    texts = chain(map(distance_text, example.distances), repeat(""))
    return zip(example.neighbours, texts, strict=False)


class _Canvas:
    """One set of axes, ruled in inches from the top left, for a chart of many small things.

    A set of axes for each would take seconds to draw.
    """

    def __init__(self, figure: Chart) -> None:
        self.axes = add_axes(figure, 0, 0, 1, 1)
        self.axes.set_axis_off()
        self.axes.set_autoscale_on(False)

    def write(self, left: float, baseline: float, text: str, size: float, **style: Any) -> None:
        """Write a text that is known to fit, which spares the page from measuring it."""
        if text:
            self.axes.text(left, baseline, text, size=size, in_layout=False, **style)

    def write_heading(self, top: float, heading: str) -> None:
        self.axes.text(0, top + 0.16, fitted(heading, _WIDEST_HEADING, 10), size=10, weight="bold")

    def resize(self, width: float, height: float) -> None:
        """Set the size, which must hold all that was drawn."""
        self.axes.set_position((0, -height, width, height))
        self.axes.set(xlim=(0, width), ylim=(height, 0), aspect="auto")


class _Tile(NamedTuple):
    """One image, with the colour of its frame if it has one, and the lines of text under it."""

    pixels: np.ndarray
    frame: str | None
    label: str = ""
    details: Sequence[str] = ()

    @property
    def lines(self) -> list[tuple[str, str, float]]:
        """The text, the ink and the size of each line that is not empty."""
        lines = [(self.label, self.frame or INK, _LABEL_SIZE)]
        lines += [(detail, SOFT_INK, _DETAIL_SIZE) for detail in self.details]
        return [line for line in lines if line[0]]


class _Strip(NamedTuple):
    """An example as pictures: a caption over the row's tile, and then its neighbours' tiles."""

    caption: str
    tiles: list[_Tile]


def _named_strip(rows: RowLabels, example: Example) -> _Strip:
    caption = rows.name(example.position)
    if example.caption:
        caption = f"{fitted(caption, 1.6, _CAPTION_SIZE)}: {example.caption}"
    tiles = [_Tile(rows.features(example.position), VERMILION, rows.label(example.position))]
    for neighbour, distance in _with_distances(example):
        tiles.append(_neighbour_tile(rows, example, neighbour, rows.name(neighbour), distance))
    return _Strip(fitted(caption, _WIDEST_CAPTION, _CAPTION_SIZE), tiles)


def _mistake_strip(rows: RowLabels, example: Example) -> _Strip:
    labels = rows.label(example.position), example.caption
    caption = " read as ".join(fitted(label, 1.2, _CAPTION_SIZE) for label in labels)
    tiles = [_Tile(rows.features(example.position), VERMILION)]
    tiles += [_neighbour_tile(rows, example, neighbour) for neighbour in example.neighbours]
    return _Strip(fitted(caption, _WIDEST_CAPTION, _CAPTION_SIZE), tiles)


def _neighbour_tile(rows: RowLabels, example: Example, neighbour: int, *details: str) -> _Tile:
    frame = BLUE if rows.agrees(example.position, neighbour) else None
    return _Tile(rows.features(neighbour), frame, rows.label(neighbour), details)


def _draw_pictures(
    figure: Chart, sections: Sequence[tuple[str, list[_Strip]]], shape: tuple[int, ...]
) -> None:
    """Lay out each section's strips in a grid, on a page that is about as wide as it is tall."""
    tiles = [tile for _, strips in sections for strip in strips for tile in strip.tiles]
    pixels = np.array([tile.pixels for tile in tiles], float)
    pixels = pixels[~np.isnan(pixels)]
    shades = Normalize(pixels.min(), pixels.max()) if pixels.size else Normalize()
    sizes = [_strip_size(strips) for _, strips in sections]
    area = sum(len(strips) * w * h for (_, strips), (w, h) in zip(sections, sizes, strict=True))
    step = max(width for width, _ in sizes)
    page_width = step * math.ceil(max(_NARROWEST_PAGE, math.sqrt(area)) / step)

    canvas, top, right = _Canvas(figure), 0.0, _TILE
    for (heading, strips), (width, height) in zip(sections, sizes, strict=True):
        if heading:
            canvas.write_heading(top, heading)
            top += _HEADING
        columns = max(1, int(page_width / width + 1e-6))
        for number, strip in enumerate(strips):
            row, column = divmod(number, columns)
            left, strip_top = column * width, top + row * height
            canvas.write(left, strip_top + _CAPTION - 0.06, strip.caption, _CAPTION_SIZE)
            for place, tile in enumerate(strip.tiles):
                x = left + place * _TILE_STEP + _AFTER_FIRST_TILE * (place > 0)
                _draw_tile(canvas, tile, shape, shades, x, strip_top + _CAPTION)
            right = max(right, (column + 1) * width - _RIGHT_OF_STRIP)
        top += math.ceil(len(strips) / columns) * height
    canvas.resize(right, top)


def _strip_size(strips: Sequence[_Strip]) -> tuple[float, float]:
    """Give a width and a height that hold any of the strips, and the space that follows it."""
    tiles = max((len(strip.tiles) for strip in strips), default=1)
    captions = {strip.caption for strip in strips}
    caption = max((width_of(text, _CAPTION_SIZE) for text in captions), default=0)
    lines = max((len(tile.lines) for strip in strips for tile in strip.tiles), default=0)
    width = max(tiles * _TILE_STEP + _AFTER_FIRST_TILE, min(caption + 0.01, _WIDEST_CAPTION))
    return width + _RIGHT_OF_STRIP, _CAPTION + _TILE + lines * _TILE_LINE + _UNDER_STRIP


def _draw_tile(
    canvas: _Canvas, tile: _Tile, shape: tuple[int, ...], shades: Normalize, left: float, top: float
) -> None:
    """Draw the image in the middle of its square, with its frame, and its lines under it."""
    image = as_images(tile.pixels.astype(float), shape)[0]
    if len(shape) == 3:  # matplotlib applies the shades only to greys
        image = np.nan_to_num(shades(image))
    height, width = np.multiply(image.shape[:2], _TILE / max(image.shape[:2]))
    x, y = left + (_TILE - width) / 2, top + (_TILE - height) / 2
    extent = (x, x + width, y + height, y)
    canvas.axes.imshow(image, cmap="gray", norm=shades, extent=extent, interpolation="none")
    edge, weight = (tile.frame, 1.2) if tile.frame else ("#cccccc", 0.6)
    outline = Rectangle((x, y), width, height, fill=False, ec=edge, lw=weight, clip_on=False)
    canvas.axes.add_artist(outline).set_in_layout(False)
    for number, (text, ink, size) in enumerate(tile.lines):
        text = fitted(text, _TILE if number else _TILE_STEP - 0.02, size)
        baseline = top + _TILE + (number + 1) * _TILE_LINE
        canvas.write(left + _TILE / 2, baseline, text, size, ha="center", color=ink)


def _draw_series(
    rows: RowLabels, sections: Sequence[Section], title: Sequence[str], cautions: Sequence[str] = ()
) -> Chart:
    """Give each example a panel, in which its line lies over those of its neighbours."""
    examples = [example for _, under in sections for example in under]
    across = min(_MOST_ACROSS, math.ceil(math.sqrt(len(examples))) or 1)
    listed = min(_LISTED, max((len(example.neighbours) for example in examples), default=0))
    width = _PANEL_WIDTH + _RIGHT_OF_PANEL
    height = _CAPTION + _PANEL_HEIGHT + listed * _TILE_LINE + _UNDER_STRIP
    key = "Orange: each series · blue: neighbours with its label · grey: other neighbours"
    with blank_page(chain(title, _texts(rows, sections))) as figure:
        canvas, top = _Canvas(figure), 0.0
        for heading, under in sections:
            if heading:
                canvas.write_heading(top, heading)
                top += _HEADING
            for number, example in enumerate(under):
                line, column = divmod(number, across)
                _draw_panel(canvas, rows, example, column * width, top + line * height)
            top += math.ceil(len(under) / across) * height
        canvas.resize(across * width - _RIGHT_OF_PANEL, top)
        return finish(figure, [*title, key] if examples else title, cautions)


def _draw_panel(
    canvas: _Canvas, rows: RowLabels, example: Example, left: float, top: float
) -> None:
    """Draw the lines on one scale that they fill, with the nearest few named under them."""

    def named(position: int, remark: str, size: float) -> str:
        said = (
            fitted(rows.name(position), 1.2, size),
            rows.label(position) and f"label {rows.label(position)}",
            remark,
        )
        return fitted(", ".join(filter(None, said)), _PANEL_WIDTH, size)

    canvas.write(
        left,
        top + _CAPTION - 0.06,
        named(example.position, example.caption, _CAPTION_SIZE),
        _CAPTION_SIZE,
    )
    top += _CAPTION
    values = np.array([rows.features(at) for at in example.positions], float)
    values = values[:, ~np.isnan(values).all(axis=0)]
    ys = top + _PANEL_HEIGHT * (
        0.95 - 0.9 * Normalize(np.nanmin(values), np.nanmax(values))(values)
    )
    xs = np.linspace(left, left + _PANEL_WIDTH, values.shape[1])
    inks = [BLUE if rows.agrees(example.position, at) else _GREY for at in example.neighbours]
    for line, ink in zip(ys[1:], inks, strict=True):
        canvas.axes.plot(xs, line, color=ink, lw=0.7, alpha=0.8)
    canvas.axes.plot(xs, ys[0], color=VERMILION, lw=1.2)
    frame = Rectangle(
        (left, top), _PANEL_WIDTH, _PANEL_HEIGHT, fill=False, ec="#cccccc", lw=0.6, clip_on=False
    )
    canvas.axes.add_artist(frame).set_in_layout(False)
    for number, (neighbour, distance) in enumerate(islice(_with_distances(example), _LISTED)):
        text = named(neighbour, distance and f"distance {distance}", _LABEL_SIZE)
        baseline = top + _PANEL_HEIGHT + (number + 1) * _TILE_LINE
        canvas.write(
            left, baseline, text, _LABEL_SIZE, color=BLUE if inks[number] == BLUE else SOFT_INK
        )


class _Cell(NamedTuple):
    text: str
    ink: str = INK
    is_bold: bool = False


def _draw_table(
    rows: RowLabels,
    sections: Sequence[Section],
    columns: Sequence[int],
    title: Sequence[str],
    cautions: Sequence[str] = (),
) -> Chart:
    """Draw each row on a tinted band, with its neighbours under it."""
    features = rows.data.feature_names
    has_distances = any(each.distances for _, examples in sections for each in examples)
    names = ["", rows.data.target, "", " | ".join(features[at] for at in rows.data.texts)]
    names += ["distance" * has_distances, *(features[at] for at in columns)]
    blocks = [[[_Cell(name, SOFT_INK) for name in names]]]
    blocks += [_table_lines(rows, each, columns) for _, examples in sections for each in examples]
    texts = [cell.text for block in blocks for line in block for cell in line]
    with blank_page(chain(title, _texts(rows, sections), texts)) as figure:
        blocks = [list(map(_fitted_line, block)) for block in blocks]
        widths = [_column_width(column) for column in zip(*chain(*blocks), strict=True)]
        edges = np.cumsum([0, *widths]).tolist()
        canvas, top, header, bodies = _Canvas(figure), 0.0, blocks[0], iter(blocks[1:])
        for heading, examples in sections:
            if heading:
                canvas.write_heading(top, heading)
                top += _HEADING - 0.05 * bool(examples)
            if not examples:
                continue
            top = _write_lines(canvas, header, edges, top) + 0.02
            for _ in examples:
                band = Rectangle((0, top), edges[-1], _TABLE_LINE, color=_BAND, lw=0)
                canvas.axes.add_artist(band)
                top = _write_lines(canvas, next(bodies), edges, top) + _UNDER_EXAMPLE
            top += 0.1
        canvas.resize(edges[-1], top)
        return finish(figure, title, cautions)


def _table_lines(rows: RowLabels, example: Example, columns: Sequence[int]) -> list[list[_Cell]]:
    """Give a line for the row and each neighbour: name, label, caption, text, distance, features."""
    row, stands_out = example.position, rows.stands_out(example).tolist()
    first = [
        _Cell(rows.name(row), is_bold=True),
        _Cell(rows.label(row), is_bold=True),
        _Cell(example.caption, VERMILION),
        _Cell(rows.text(row)),
        _Cell(""),
    ]
    for column in columns:
        is_far = stands_out[column]
        first.append(_Cell(rows.feature_text(row, column), VERMILION if is_far else INK, is_far))
    return [first] + [
        [
            _Cell(rows.name(neighbour), SOFT_INK),
            _Cell(rows.label(neighbour), BLUE if rows.agrees(row, neighbour) else INK),
            _Cell(""),
            _Cell(rows.text(neighbour), SOFT_INK),
            _Cell(distance, SOFT_INK),
            *(_Cell(rows.feature_text(neighbour, column), SOFT_INK) for column in columns),
        ]
        for neighbour, distance in _with_distances(example)
    ]


def _fitted_line(line: Sequence[_Cell]) -> list[_Cell]:
    widths = chain(_WIDEST_WORDS, repeat(_WIDEST_CELL))
    return [
        cell._replace(text=fitted(cell.text, width, _CELL_SIZE))
        for cell, width in zip(line, widths, strict=False)
    ]


def _column_width(cells: Sequence[_Cell]) -> float:
    """Measure only the few cells with the most letters, since measuring is slow."""
    longest = sorted({cell for cell in cells if cell.text}, key=lambda c: (-len(c.text), c))[:20]
    widths = [width_of(c.text, _CELL_SIZE) * (_BOLDER if c.is_bold else 1) for c in longest]
    return max(widths) + 2 * _PADDING if widths else 0.0


def _write_lines(
    canvas: _Canvas, lines: Sequence[Sequence[_Cell]], edges: Sequence[float], top: float
) -> float:
    """Write lines between the columns' edges, and say where they end. Words go to the left."""
    for line in lines:
        for column, (text, ink, is_bold) in enumerate(line):
            is_words = column < len(_WIDEST_WORDS)
            x = edges[column] + _PADDING if is_words else edges[column + 1] - _PADDING
            style = {"ha": "left" if is_words else "right", "weight": 700 if is_bold else 400}
            canvas.write(x, top + 0.135, text, _CELL_SIZE, color=ink, **style)
        top += _TABLE_LINE
    return top
