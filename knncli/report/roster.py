"""How reports and charts name and show a row, whichever part it is in."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from knncli.columns.dataset import Dataset, Part, Queries
from knncli.model.tasks import Task
from knncli.plots.cards import Card, Exhibit


@dataclass(frozen=True)
class Roster:
    """This numbers the training rows from 0, and the rows of one `later` part after them."""

    data: Dataset
    task: Task
    later: Part | Queries | None

    def __len__(self) -> int:
        return sum(len(part.features) for part in self._parts)

    @property
    def trained(self) -> int:
        return len(self.data.train.rows)

    @cached_property
    def targets(self) -> np.ndarray:
        """Give the (rows,) targets. An input has none, so its rows are not among them."""
        return np.concatenate([part.targets for part in self._parts if isinstance(part, Part)])

    @cached_property
    def rows(self) -> np.ndarray:
        """Give the (rows,) numbers that the rows have in their own files."""
        return np.concatenate(
            [p.rows if isinstance(p, Part) else np.arange(len(p.features)) for p in self._parts]
        )

    @cached_property
    def ids(self) -> np.ndarray | None:
        """Give the (rows,) IDs, with None in a part that has none; or None if neither has."""
        if all(part.ids is None for part in self._parts):
            return None
        return np.concatenate(
            [np.full(len(p.features), None) if p.ids is None else p.ids for p in self._parts]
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
        has_label = self.data.target and position < len(self.targets)
        return self.as_text(self.targets[position]) if has_label else ""

    def as_text(self, target: float) -> str:
        """Write a class number or an amount for the eye."""
        if self.task.classes:
            return self.task.classes[int(target)]
        return "" if np.isnan(target) else f"{target:z.7g}"

    def features(self, position: int) -> np.ndarray:
        if position < self.trained:
            return self.data.train.features[position]
        return self._parts[-1].features[position - self.trained]

    def card(
        self, caption: str, position: int, neighbours: Sequence[int], distances: Sequence[float]
    ) -> Card:
        """Put a row beside its neighbours."""
        subject, *others = (
            Exhibit(self.features(row), self.label(row), self.name(row), distance)
            for row, distance in [(position, None), *zip(neighbours, distances, strict=True)]
        )
        return Card(caption, subject, others)

    @property
    def _parts(self) -> list[Part | Queries]:
        return [self.data.train, *([] if self.later is None else [self.later])]
