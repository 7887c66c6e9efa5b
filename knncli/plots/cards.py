"""A card is one row beside its neighbours. Charts draw shelves of them, as pictures or a table."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np


class Exhibit(NamedTuple):
    """This is one row, with its (columns,) features. Texts that are empty are not drawn."""

    features: np.ndarray
    label: str
    name: str = ""
    distance: float | None = None

    @property
    def distance_text(self) -> str:
        if self.distance is None:
            return ""
        return f"{self.distance:.0f}" if 100 <= self.distance < 1e6 else f"{self.distance:z.3g}"


class Card(NamedTuple):
    """The `caption` says what is to be seen. The neighbours come from the nearest."""

    caption: str
    subject: Exhibit
    neighbours: Sequence[Exhibit]

    @property
    def exhibits(self) -> list[Exhibit]:
        return [self.subject, *self.neighbours]

    def agrees(self, neighbour: Exhibit) -> bool:
        return bool(self.subject.label) and neighbour.label == self.subject.label


class Shelf(NamedTuple):
    """These cards go together, under a heading that may be empty."""

    heading: str
    cards: Sequence[Card]


def texts_of(shelves: Sequence[Shelf]) -> Iterator[str]:
    for heading, cards in shelves:
        yield heading
        for card in cards:
            yield card.caption
            yield from (text for each in card.exhibits for text in (each.label, each.name))
