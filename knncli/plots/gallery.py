"""Draw cards of images: each framed, and followed by its neighbours."""

import math
from collections.abc import Sequence
from itertools import chain

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.patches import Rectangle

from knncli.plots.cards import Card, Exhibit, Shelf, texts_of
from knncli.plots.colours import BLUE, VERMILION
from knncli.plots.lettering import fitted, width_of
from knncli.plots.page import INK, SOFT_INK, Chart, blank_page, finish
from knncli.plots.sheet import add_sheet, fit_sheet, write, write_heading

# In inches.
_TILE, _TILE_STEP, _AFTER_SUBJECT = 0.6, 0.66, 0.08
_CARD_GAP, _HEADING, _CAPTION, _LINE, _ROW_GAP = 0.3, 0.3, 0.2, 0.125, 0.16
_WIDEST_CAPTION, _NARROWEST_PAGE = 3.0, 6.0
_SMALL = 7.0  # points


def draw_gallery(
    shelves: Sequence[Shelf],
    shape: tuple[int, int],
    title: Sequence[str],
    cautions: Sequence[str] = (),
) -> Chart:
    """Draw shelves of cards whose features are the pixels of (height, width) images."""
    with blank_page(chain(title, texts_of(shelves))) as figure:
        cards = [card for shelf in shelves for card in shelf.cards]
        pixels = np.array([each.features for card in cards for each in card.exhibits], float)
        pixels = pixels[~np.isnan(pixels)]
        shades = Normalize(pixels.min(), pixels.max()) if pixels.size else Normalize()
        sizes = [_card_size(shelf.cards) for shelf in shelves]
        area = sum(len(shelf.cards) * w * h for shelf, (w, h) in zip(shelves, sizes, strict=True))
        step = max(width for width, _ in sizes)
        page_width = step * math.ceil(max(_NARROWEST_PAGE, math.sqrt(area)) / step)

        axes, top, right = add_sheet(figure), 0.0, _TILE
        for (heading, on_shelf), (width, height) in zip(shelves, sizes, strict=True):
            if heading:
                write_heading(axes, top, heading)
                top += _HEADING
            columns = max(1, int(page_width / width + 1e-6))
            for number, card in enumerate(on_shelf):
                row, column = divmod(number, columns)
                _draw_card(axes, card, shape, shades, column * width, top + row * height)
                right = max(right, (column + 1) * width - _CARD_GAP)
            top += math.ceil(len(on_shelf) / columns) * height
        fit_sheet(axes, right, top)
        return finish(figure, title, cautions)


def _card_size(cards: Sequence[Card]) -> tuple[float, float]:
    """Give the width and height of a shelf's cards, with the gaps that follow them."""
    tiles = max((len(card.exhibits) for card in cards), default=1)
    caption = max((width_of(text, 9) for text in set(map(_caption, cards))), default=0)
    lines = max((len(_lines(each)) for card in cards for each in card.neighbours), default=0)
    width = max(tiles * _TILE_STEP + _AFTER_SUBJECT, min(caption + 0.01, _WIDEST_CAPTION))
    return width + _CARD_GAP, _CAPTION + _TILE + lines * _LINE + _ROW_GAP


def _caption(card: Card) -> str:
    name = fitted(card.subject.name, 1.6, 9) if card.caption else card.subject.name
    return fitted(": ".join(filter(None, (name, card.caption))), _WIDEST_CAPTION, 9)


def _lines(neighbour: Exhibit) -> list[str]:
    return [text for text in (neighbour.label, neighbour.name, neighbour.distance_text) if text]


def _draw_card(
    axes: Axes, card: Card, shape: tuple[int, int], shades: Normalize, left: float, top: float
) -> None:
    write(axes, left, top + _CAPTION - 0.06, _caption(card), 9)
    top += _CAPTION
    for place, exhibit in enumerate(card.exhibits):
        x = left + place * _TILE_STEP + _AFTER_SUBJECT * (place > 0)
        colour = VERMILION if place == 0 else BLUE if card.agrees(exhibit) else None
        _draw_tile(axes, exhibit.features.reshape(shape), shades, x, top, colour)
        # A caption that names no row speaks of its label instead.
        lines = _lines(exhibit) if place else [exhibit.label] * bool(exhibit.name)
        for number, line in enumerate(lines):
            ink = (colour or INK) if number == 0 and exhibit.label else SOFT_INK
            y, size = top + _TILE + (number + 1) * _LINE, _SMALL - (ink == SOFT_INK)
            text = fitted(line, _TILE if number else _TILE_STEP - 0.02, size)
            write(axes, x + _TILE / 2, y, text, size, ha="center", color=ink)


def _draw_tile(
    axes: Axes, image: np.ndarray, shades: Normalize, left: float, top: float, frame: str | None
) -> None:
    height, width = np.multiply(image.shape, _TILE / max(image.shape))
    left, top = left + (_TILE - width) / 2, top + (_TILE - height) / 2
    extent = (left, left + width, top + height, top)
    axes.imshow(
        image.astype(float), cmap="gray_r", norm=shades, extent=extent, interpolation="none"
    )
    edge, weight = (frame, 1.2) if frame else ("#cccccc", 0.6)
    outline = Rectangle((left, top), width, height, fill=False, ec=edge, lw=weight, clip_on=False)
    axes.add_artist(outline).set_in_layout(False)
