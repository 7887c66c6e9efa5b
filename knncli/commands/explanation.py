"""What `predict --explain` shows a person: each prediction, its neighbours, and what decided it."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from knncli.columns.dataset import Dataset, Queries
from knncli.commands import wording
from knncli.evaluation import importance
from knncli.evaluation.runner import Runner
from knncli.evaluation.splits import Fold
from knncli.model.model import Model
from knncli.model.predictions import Predictions
from knncli.model.preprocessing import has_one_unit
from knncli.plots.rows import RowLabels, distance_text
from knncli.text import counted, printable

MOST_EXPLAINED = 100  # rows; nobody reads more, and each takes a search for every column
MOST_NEIGHBOURS, MOST_COLUMNS = 5, 4
DONORS = 12
LEAST_EFFECT = 0.1  # of the strongest column's
WIDEST_CELL = 40


class Voters(NamedTuple):
    """The neighbours that explain each prediction.

    Args:
        positions, distances: (queries, k) their places in the training part, and how far they are.
        counts: (queries,) how many rows voted, which is over k where a tie shared the last votes.
    """

    positions: np.ndarray
    distances: np.ndarray
    counts: np.ndarray


def deciding_columns(runner: Runner, data: Dataset, model: Model) -> list[list[int]]:
    """For each of the first queries, list the columns that move its prediction most, in order.

    A column's effect is the mean change when its value is taken from other training rows. A pixel
    or one value of an embedding would tell a reader nothing, so such data gets none.
    """
    assert data.queries is not None
    rows, fold = data.queries.features[:MOST_EXPLAINED], Fold(part="queries")
    if has_one_unit(data):
        return [[] for _ in rows]
    columns = importance.worth_permuting(runner, data, fold, model)
    donors = data.train.features[np.random.RandomState(0).choice(len(data.train.rows), DONORS)]
    changed = importance.with_columns_of(
        np.tile(donors, (len(rows), 1)), rows.repeat(DONORS, 0), columns
    )
    found = runner.predict_once(
        replace(data, queries=Queries(changed)), fold, model, model.options.k[0]
    )
    values, count = found.predicted, len(rows) * DONORS
    if found.probabilities:  # of the class that the row itself was given
        values = found.probabilities.of_class(np.resize(values[:count], len(values)), len(values))
    own, *others = values.reshape(-1, len(rows), DONORS)
    effects = np.abs(np.array(others) - own).mean(axis=2).T
    ranked = np.argsort(-effects, axis=1, kind="stable")[:, :MOST_COLUMNS]
    return [
        [int(columns[at]) for at in order if effect[at] > LEAST_EFFECT * effect.max()]
        for order, effect in zip(ranked, effects, strict=True)
    ]


@dataclass(frozen=True)
class Explanation:
    """`half_widths` are those of `--interval`, and `deciding` comes from `deciding_columns`."""

    data: Dataset
    predictions: Predictions
    half_widths: np.ndarray | None
    voters: Voters
    deciding: list[list[int]]

    def text(self) -> str:
        rows, count = RowLabels(self.data, self.data.queries), len(self.predictions.predicted)
        shares = None
        if proba := self.predictions.probabilities:
            shares = proba.of_class(self.predictions.predicted, count)
        headlines = [self._headline(rows, at, shares) for at in range(count)]
        parts = [f"{headlines[at]}\n{self._table(rows, at)}" for at in range(len(self.deciding))]
        if rest := headlines[len(parts) :]:
            advice = f"For the neighbours of the other {counted(len(rest), 'row')}, add --out."
            parts.append("\n".join([*rest, "", advice]))
        return "\n\n".join(parts)

    def _headline(self, rows: RowLabels, at: int, shares: np.ndarray | None) -> str:
        predicted, data = self.predictions.predicted[at], self.data
        assert data.queries is not None
        kept = [f"{name} {cells[at]}" for name, cells in data.queries.kept.items()]
        name = rows.name(rows.trained + at)
        name += f" ({', '.join(kept)})" if kept and data.queries.ids is None else ""
        said = rows.target_text(predicted) if data.classes else _number(predicted)
        if shares is not None:
            said += f", with {shares[at]:.0%} of the vote"
        if self.half_widths is not None:
            low, high = (_number(predicted + side * self.half_widths[at]) for side in (-1, 1))
            said += f", in the range {low} to {high}"
        return printable(f"{name}: {data.target} = {said}")

    def _table(self, rows: RowLabels, at: int) -> str:
        columns, names = self.deciding[at], self.data.feature_names

        def cells(position: int) -> list[str]:
            texts = (rows.feature_text(position, column) for column in columns)
            return [
                text if len(text) <= WIDEST_CELL else text[: WIDEST_CELL - 1] + "…"
                for text in texts
            ]

        lines = [["", "", self.data.target, "distance", *(names[column] for column in columns)]]
        lines += [["", "this row", "", "", *cells(rows.trained + at)]] * bool(columns)
        nearest = (part[at, :MOST_NEIGHBOURS].tolist() for part in self.voters[:2])
        for position, distance in zip(*nearest, strict=True):
            described = rows.name(position), rows.label(position), distance_text(distance)
            lines.append(["", *described, *cells(position)])
        said = [f"  Decided most by {printable(', '.join(names[c] for c in columns))}."] * bool(
            columns
        )
        said.append(wording.table(lines, "<<" + ">" * (len(lines[0]) - 2)))
        if (
            more := int(self.voters.counts[at])
            - min(MOST_NEIGHBOURS, self.voters.positions.shape[1])
        ) > 0:
            said.append(f"  and {counted(more, 'more neighbour')}")
        return "\n".join(said)


def _number(value: float) -> str:
    return f"{value:z.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:z.4g}"
