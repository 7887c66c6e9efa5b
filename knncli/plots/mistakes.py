"""Misread images, each beside the neighbours that misled the vote."""

from collections.abc import Sequence

import numpy as np

from knncli.plots.cards import Card, Exhibit, Shelf
from knncli.plots.gallery import draw_gallery
from knncli.plots.lettering import fitted
from knncli.plots.page import Chart, blank_page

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
    shape = images.shape[1], images.shape[2]
    if len(images) == 0:
        return draw_gallery([Shelf("No image was misread.", [])], shape, title, cautions)
    with blank_page([*truths, *predictions]):  # so that labels are measured in their own fonts
        captions = [
            f"{fitted(truth, 1.2, 9)} read as {fitted(prediction, 1.2, 9)}"
            for truth, prediction in zip(truths, predictions, strict=True)
        ]
    cards = []
    for number, caption in enumerate(captions):
        near = zip(neighbour_images[number], neighbour_labels[number], strict=True)
        neighbours = [Exhibit(image.ravel(), label) for image, label in near]
        cards.append(Card(caption, Exhibit(images[number].ravel(), truths[number]), neighbours))
    return draw_gallery([Shelf("", cards)], shape, [*title, _KEY], cautions)
