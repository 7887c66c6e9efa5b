"""How a row is shown beside its neighbours: its name, its label, and which of its columns.

Printed reports use this as well as charts, so it does not import matplotlib.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, zip_longest
from typing import NamedTuple

import numpy as np

from knncli.columns.dataset import Dataset, Part, Queries
from knncli.model.preprocessing import FEWEST_VECTOR_VALUES

MOST_COLUMNS = 7
SHOWN_CHARACTERS = 90  # of a text
SAMPLE_ROWS = 2000  # enough to judge a column's spread
FAR_APART = 2.0  # standard deviations


class Example(NamedTuple):
    """One row and its neighbours from the nearest, as positions in a `RowLabels`.

    The `caption` says what is to be seen. It may be empty, and so may the `distances`.
    """

    caption: str
    position: int
    neighbours: Sequence[int]
    distances: Sequence[float] = ()

    @property
    def positions(self) -> list[int]:
        return [self.position, *self.neighbours]


@dataclass(frozen=True)
class RowLabels:
    """The names, labels and values of rows, by position.

    Positions count the training rows from 0, and go on through the rows of one `later` part: the
    test set or the input.
    """

    data: Dataset
    later: Part | Queries | None

    def __len__(self) -> int:
        return sum(len(part.features) for part in self._parts)

    @property
    def trained(self) -> int:
        """The number of training rows, and so the first position of the later part."""
        return len(self.data.train.rows)

    @cached_property
    def targets(self) -> np.ndarray:
        """The (rows,) targets. An input has none, so its rows are not among them."""
        return np.concatenate([part.targets for part in self._parts if isinstance(part, Part)])

    @cached_property
    def rows(self) -> np.ndarray:
        """The (rows,) numbers that the rows have in their own files."""
        return np.concatenate(
            [p.rows if isinstance(p, Part) else np.arange(len(p.features)) for p in self._parts]
        )

    @cached_property
    def ids(self) -> np.ndarray | None:
        """The (rows,) IDs, with None in a part that has none; or None if neither has."""
        if all(part.ids is None for part in self._parts):
            return None
        return np.concatenate(
            [np.full(len(p.features), None) if p.ids is None else p.ids for p in self._parts]
        )

    @cached_property
    def texts(self) -> np.ndarray:
        """The (rows,) free texts in full, if the data has any."""
        return np.array(
            [t for part in self._parts for t in self.data.text_of(part.features)], object
        )

    def name(self, position: int) -> str:
        """Name a row by its ID, or else by its number."""
        name = None if self.ids is None else self.ids[position]
        if position < self.trained:
            return name or f"row {self.rows[position]}"
        if isinstance(self.later, Queries):
            return name or f"input {self.rows[position]}"
        return f"test {name or f'row {self.rows[position]}'}"

    def label(self, position: int) -> str:
        """Write a row's target, or nothing if it has none."""
        has_label = self.data.target and position < len(self.targets)
        return self.target_text(self.targets[position]) if has_label else ""

    def target_text(self, value: float) -> str:
        """Write a class number or a regression target for the eye."""
        if self.data.classes:
            return self.data.classes[int(value)]
        return "" if np.isnan(value) else f"{value:z.7g}"

    def agrees(self, position: int, neighbour: int) -> bool:
        """Say whether a row has a label, and its neighbour the same one."""
        return self.label(position) == self.label(neighbour) != ""

    def features(self, position: int) -> np.ndarray:
        """Give a row's (columns,) features as they were loaded, before any preprocessing."""
        if position < self.trained:
            return self.data.train.features[position]
        return self._parts[-1].features[position - self.trained]

    def text(self, position: int, limit: int = SHOWN_CHARACTERS) -> str:
        """Give the start of a row's free text on one line, or nothing if the data has none."""
        line = " ".join(self.texts[position].split()) if self.data.texts else ""
        return line if len(line) <= limit else f"{line[: limit - 1]}…"

    def feature_text(self, position: int, column: int) -> str:
        """Write one feature of a row: a number, a category's name, or a dash if it is missing."""
        value = float(self.features(position)[column])
        if np.isnan(value):
            return "–"
        if column >= self._numeric_columns:
            return self.data.category_names[column - self._numeric_columns][int(value)] or "–"
        return f"{value:.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:z.5g}"

    def columns_to_show(self, examples: Sequence[Example]) -> list[int]:
        """Choose the few columns that best explain the rows' neighbours.

        Numbers and categories have no common scale, so they take turns, and neither can crowd the
        other out. The numbers of an embedding would tell a reader nothing, and `text` has the
        free text.
        """
        if not examples:
            return []
        ranked = np.argsort(-np.max(list(map(self._interest, examples)), axis=0), kind="stable")
        ranked = ranked[~np.isin(ranked, list(self.data.texts))]
        is_category = ranked >= self._numeric_columns
        numbers = ranked[~is_category & (self.data.vector_width < FEWEST_VECTOR_VALUES)]
        in_turns = chain(*zip_longest(ranked[is_category], numbers))
        return sorted([int(column) for column in in_turns if column is not None][:MOST_COLUMNS])

    def stands_out(self, example: Example) -> np.ndarray:
        """Flag the (columns,) in which a row is far from every one of its neighbours."""
        return self._differences(example) >= FAR_APART

    def _interest(self, example: Example) -> np.ndarray:
        """Rate the (columns,) by their differences.

        A category also decides by being shared, if the neighbours have it more often than most rows.
        """
        interest, categories = self._differences(example), slice(self._numeric_columns, None)
        row, *neighbours = (self.features(at)[categories] for at in example.positions)
        near, usual = (
            np.mean(row == rows, axis=0) for rows in (neighbours, self._sample[:, categories])
        )
        interest[categories] += np.abs(near - usual)
        return interest

    def _differences(self, example: Example) -> np.ndarray:
        """Give the (columns,) least differences from a neighbour, in standard deviations."""
        row, *neighbours = np.array([self.features(at) for at in example.positions], float)
        with np.errstate(all="ignore"):
            least = np.nan_to_num(np.abs(neighbours - row).min(axis=0) / self._deviations)
        least[self._numeric_columns :] = (least[self._numeric_columns :] > 0) * FAR_APART
        return least

    @cached_property
    def _sample(self) -> np.ndarray:
        return self.data.train.features[:: 1 + self.trained // SAMPLE_ROWS]

    @cached_property
    def _deviations(self) -> np.ndarray:
        sample = np.ma.masked_invalid(self._sample.astype(float))
        with np.errstate(all="ignore"):
            deviations = np.ma.filled(sample.std(axis=0), 0)
        return np.where(deviations > 0, deviations, 1.0)

    @property
    def _numeric_columns(self) -> int:
        return len(self.data.feature_names) - self.data.categories

    @property
    def _parts(self) -> list[Part | Queries]:
        return [self.data.train, *([] if self.later is None else [self.later])]


def distance_text(distance: float) -> str:
    """Write a distance to about three digits."""
    return f"{distance:.0f}" if 100 <= distance < 1e6 else f"{distance:z.3g}"
