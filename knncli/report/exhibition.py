"""Choose how to show rows beside their neighbours: as pictures, or as a table of a few columns."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from knncli.columns.dataset import Dataset
from knncli.model.scaling import FEWEST_VECTOR_VALUES
from knncli.plots.cards import Card, Exhibit, Shelf

if TYPE_CHECKING:
    from knncli.plots.page import Chart

MOST_FIELDS = 7
SAMPLE_ROWS = 2000
FAR_APART = 2.0  # standard deviations


def draw_shelves(data: Dataset, shelves: Sequence[Shelf], title: Sequence[str]) -> "Chart":
    """Draw the shelves, and add to the title what their colours mean."""
    cards = [card for shelf in shelves for card in shelf.cards]
    key = ["Each row, then its neighbours from the nearest, with their distances"] if cards else []
    if any(card.agrees(each) for card in cards for each in card.neighbours):
        key.append("blue: the same label")
    if data.image_shape:
        from knncli.plots.gallery import draw_gallery

        return draw_gallery(shelves, data.image_shape, [*title, " · ".join(key)])

    from knncli.plots.ledger import Field, draw_ledger

    gaps = partial(_gaps, data, _deviations(data))
    columns = _telling_columns(data, [gaps(card) for card in cards])
    fields = [
        Field(
            data.feature_names[column],
            partial(_cell, _category_names(data, column), column),
            partial(lambda at, card: bool(gaps(card)[at] >= FAR_APART), column),
        )
        for column in columns
    ]
    if any(field.stands_out(card) for field in fields for card in cards):
        key.append("orange: far from the neighbours' values")
    if 0 < len(columns) < len(data.feature_names):
        key.append(f"the {len(columns)} of {len(data.feature_names):,} columns that differ most")
    return draw_ledger(shelves, data.target, fields, [*title, " · ".join(key)])


def _deviations(data: Dataset) -> np.ndarray:
    """Give each column's standard deviation, as (columns,), from a sample of the rows."""
    features = data.train.features
    sample = np.ma.masked_invalid(features[:: 1 + len(features) // SAMPLE_ROWS].astype(float))
    with np.errstate(all="ignore"):
        deviations = np.ma.filled(sample.std(axis=0), 0)
    return np.where(deviations > 0, deviations, 1.0)


def _gaps(data: Dataset, deviations: np.ndarray, card: Card) -> np.ndarray:
    """Say how far a card's subject is from the closest of its neighbours in each of the (columns,)."""
    others = np.array([each.features for each in card.neighbours], float)
    with np.errstate(all="ignore"):
        gaps = np.nan_to_num(np.abs(others - card.subject.features).min(axis=0) / deviations)
    numeric = len(gaps) - data.categories
    gaps[numeric:] = (gaps[numeric:] > 0) * FAR_APART
    return gaps


def _telling_columns(data: Dataset, gaps: Sequence[np.ndarray]) -> list[int]:
    """Choose the columns with the widest gaps. Those of an embedding would tell nothing."""
    if not gaps or data.vector_width >= FEWEST_VECTOR_VALUES:
        return []
    return sorted(np.argsort(-np.max(gaps, axis=0), kind="stable")[:MOST_FIELDS].tolist())


def _category_names(data: Dataset, column: int) -> Sequence[str]:
    place = column - (len(data.feature_names) - data.categories)
    return () if place < 0 else data.category_names[place]


def _cell(category_names: Sequence[str], column: int, exhibit: Exhibit) -> str:
    value = float(exhibit.features[column])
    if np.isnan(value):
        return "–"
    if category_names:
        return category_names[int(value)] or "–"
    return f"{value:.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:z.5g}"
