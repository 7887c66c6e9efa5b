"""Misread images, each beside the neighbours that misled the vote."""

import math
from collections.abc import Sequence
from itertools import chain

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.patches import Rectangle

from knncli.plots.colours import BLUE, VERMILION
from knncli.plots.lettering import fitted, width_of
from knncli.plots.page import SOFT_INK, Chart, add_axes, blank_page, finish

# In inches. A card is one misread image and its neighbours.
_TILE, _TILE_STEP, _AFTER_QUERY = 0.56, 0.62, 0.08
_CARD_GAP, _CARD_HEIGHT, _CAPTION = 0.3, 1.08, 0.2
_KEY = "Each misread image, then its neighbours from the nearest; those of its true class are blue"


def draw_mistakes(
    images: np.ndarray,
    truths: Sequence[str],
    predictions: Sequence[str],
    neighbour_images: np.ndarray,
    neighbour_labels: Sequence[Sequence[str]],
    *,
    title: Sequence[str],
    cautions: Sequence[str] = (),
) -> Chart:
    """Draw (m, h, w) images, each beside its (m, j, h, w) neighbours with their m lists of labels."""
    with blank_page(chain(title, truths, predictions, *neighbour_labels)) as figure:
        if len(images) == 0:
            axes = add_axes(figure, 0, 0, 4.5, 0.8)
            axes.set_axis_off()
            axes.text(0.5, 0.5, "No image was misread.", size=11, ha="center", va="center")
            return finish(figure, title, cautions)

        tiles = np.concatenate([images[:, None], neighbour_images], axis=1, dtype=float)
        shades = Normalize(np.nanmin(tiles), np.nanmax(tiles))
        captions = [
            f"{fitted(truth, 1.2, 9)} read as {fitted(prediction, 1.2, 9)}"
            for truth, prediction in zip(truths, predictions, strict=True)
        ]
        widest_caption = max(width_of(caption, 9) for caption in set(captions))
        card_width = max(tiles.shape[1] * _TILE_STEP + _AFTER_QUERY, widest_caption)
        step = card_width + _CARD_GAP
        page_width = max(6.0, math.sqrt(len(images) * _CARD_HEIGHT * step * 4 / 3))  # about 4:3
        columns = min(len(images), math.ceil(page_width / step))
        width, height = columns * step - _CARD_GAP, math.ceil(len(images) / columns) * _CARD_HEIGHT
        # One set of axes, ruled in inches: a set for each image would take seconds to draw.
        axes = add_axes(figure, 0, 0, width, height)
        axes.set(xlim=(0, width), ylim=(height, 0), autoscale_on=False)
        axes.set_axis_off()
        for index, (card, truth) in enumerate(zip(tiles, truths, strict=True)):
            left, top = index % columns * step, index // columns * _CARD_HEIGHT + _CAPTION
            axes.text(left, top - 0.06, captions[index], size=9)
            _draw_tile(axes, card[0], shades, left, top, VERMILION)
            for place, label in enumerate(neighbour_labels[index], start=1):
                x = left + _AFTER_QUERY + place * _TILE_STEP
                agrees = label == truth
                _draw_tile(axes, card[place], shades, x, top, BLUE if agrees else None)
                axes.text(
                    x + _TILE / 2,
                    top + _TILE + 0.13,
                    fitted(label, _TILE_STEP - 0.03, 7.5),
                    size=7.5,
                    ha="center",
                    color=BLUE if agrees else SOFT_INK,
                )
        return finish(figure, [*title, _KEY], cautions)


def _draw_tile(
    axes: Axes, image: np.ndarray, shades: Normalize, left: float, top: float, frame: str | None
) -> None:
    height, width = np.multiply(image.shape, _TILE / max(image.shape))
    left, top = left + (_TILE - width) / 2, top + (_TILE - height) / 2
    extent = (left, left + width, top + height, top)
    axes.imshow(image, cmap="gray_r", norm=shades, extent=extent, interpolation="none")
    edge, weight = (frame, 1.2) if frame else ("#cccccc", 0.6)
    axes.add_artist(
        Rectangle((left, top), width, height, fill=False, ec=edge, lw=weight, clip_on=False)
    )
