"""Draw cards as a table: each row on a tinted band, with its neighbours under it."""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from knncli.plots.cards import Card, Exhibit, Shelf, texts_of
from knncli.plots.colours import BLUE, VERMILION
from knncli.plots.lettering import fitted, width_of
from knncli.plots.page import INK, SOFT_INK, Chart, blank_page, finish
from knncli.plots.sheet import add_sheet, fit_sheet, write, write_heading

# In inches.
_LINE, _HEADING, _CARD_GAP, _PADDING, _WIDEST_CELL = 0.19, 0.3, 0.07, 0.09, 1.7
_SIZE, _BOLDER = 8.0, 1.15
_BAND = "#FBEFE5"


class Field(NamedTuple):
    """This is a column of features.

    Args:
        text: It writes an exhibit's value.
        stands_out: It says whether a card's subject is far from its neighbours in this column.
    """

    name: str
    text: Callable[[Exhibit], str]
    stands_out: Callable[[Card], bool]


class _Cell(NamedTuple):
    text: str
    ink: str = INK
    is_bold: bool = False


def draw_ledger(
    shelves: Sequence[Shelf], target: str, fields: Sequence[Field], title: Sequence[str]
) -> Chart:
    """Draw shelves of cards, with a column for each field, and for the target unless it is empty."""
    cards = [card for shelf in shelves for card in shelf.cards]
    head = [_Cell(name, SOFT_INK) for name in ("", target, "", "distance")]
    head += [_Cell(field.name, SOFT_INK) for field in fields]
    blocks = [[head], *(_lines(card, fields) for card in cards)]
    texts = [cell.text for block in blocks for line in block for cell in line]
    with blank_page(chain(title, texts_of(shelves), texts)) as figure:
        blocks = [[list(map(_fitted, line)) for line in block] for block in blocks]
        widths = [_width(column) for column in zip(*chain(*blocks), strict=True)]
        edges = np.cumsum([0, *widths]).tolist()
        axes, top, bodies = add_sheet(figure), 0.0, iter(blocks[1:])
        for heading, on_shelf in shelves:
            if heading:
                write_heading(axes, top, heading)
                top += _HEADING - 0.05 * bool(on_shelf)
            if on_shelf:
                top = _draw_lines(axes, blocks[0], edges, top) + 0.02
            for _ in on_shelf:
                axes.add_artist(Rectangle((0, top), edges[-1], _LINE, color=_BAND, lw=0))
                top = _draw_lines(axes, next(bodies), edges, top) + _CARD_GAP
            top += 0.1 * bool(on_shelf)
        fit_sheet(axes, edges[-1], top)
        return finish(figure, title)


def _lines(card: Card, fields: Sequence[Field]) -> list[list[_Cell]]:
    subject = card.subject
    first = [_Cell(subject.name, is_bold=True), _Cell(subject.label, is_bold=True)]
    first += [_Cell(card.caption, VERMILION), _Cell("")]
    for field in fields:
        is_odd = field.stands_out(card)
        first.append(_Cell(field.text(subject), VERMILION if is_odd else INK, is_odd))
    return [first] + [
        [
            _Cell(each.name, SOFT_INK),
            _Cell(each.label, BLUE if card.agrees(each) else INK),
            _Cell(""),
            _Cell(each.distance_text, SOFT_INK),
            *(_Cell(field.text(each), SOFT_INK) for field in fields),
        ]
        for each in card.neighbours
    ]


def _fitted(cell: _Cell) -> _Cell:
    return cell._replace(text=fitted(cell.text, _WIDEST_CELL, _SIZE))


def _width(column: Sequence[_Cell]) -> float:
    longest = sorted({cell for cell in column if cell.text}, key=lambda c: (-len(c.text), c))[:5]
    widths = [width_of(cell.text, _SIZE) * (_BOLDER if cell.is_bold else 1) for cell in longest]
    return max(widths) + 2 * _PADDING if widths else 0.0


def _draw_lines(
    axes: Axes, lines: Sequence[Sequence[_Cell]], edges: Sequence[float], top: float
) -> float:
    """Write lines between the columns' edges, and say where they end. Words go to the left."""
    for line in lines:
        for column, (text, ink, is_bold) in enumerate(line):
            is_words = column < 3
            x = edges[column] + _PADDING if is_words else edges[column + 1] - _PADDING
            style = {"ha": "left" if is_words else "right", "weight": 700 if is_bold else 400}
            write(axes, x, top + 0.135, text, _SIZE, color=ink, **style)
        top += _LINE
    return top
