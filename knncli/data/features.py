"""From the chosen columns to the matrices that are searched."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from knncli.console import Note
from knncli.data.column import Column, check_percents, with_booleans_of
from knncli.data.tables.table import Table, counted, listed, quoted
from knncli.data.targets import note_twins


class Selection(NamedTuple):
    """The cells of one table that are features: the numeric columns, then the categories."""

    table: Table
    rows: np.ndarray
    columns: list[int]


def feature_matrices(
    selections: Sequence[Selection], categories: int, note: Note
) -> list[np.ndarray]:
    """One matrix for each selection. The first holds the training rows."""
    train = selections[0]
    numeric = len(train.columns) - categories
    # For each selection, the columns that are not a plain copy of the table's, by position.
    made = [_parsed_numbers(part, numeric, part is train, note) for part in selections]
    for position in sorted(set().union(*made)):
        check_percents(
            [Column(part.table, part.columns[position], part.rows) for part in selections]
        )
    summaries = []
    for position in range(numeric, len(train.columns)):
        columns = [Column(part.table, part.columns[position], part.rows) for part in selections]
        for part, codes in zip(made, _category_codes(columns, note), strict=True):
            part[position] = codes
        values = columns[0].categories
        missing = values.where(lambda value: not value).sum()
        gaps = f", one for {counted(missing, 'missing cell')}" if missing else ""
        summaries.append(
            f"{quoted(columns[0].name)} ({counted(len(values.values), 'value')}{gaps})"
        )
    if summaries:
        note(f"Categories: {_first_few(summaries)}.")
    matrices = [_matrix(part, columns) for part, columns in zip(selections, made, strict=True)]
    if train.table.array_shape is None and len({matrix.dtype for matrix in matrices}) > 1:
        return [matrix.astype(np.float64, copy=False) for matrix in matrices]
    return matrices


def _parsed_numbers(
    part: Selection, count: int, is_training: bool, note: Note
) -> dict[int, np.ndarray]:
    advice = "Or name the column in --categorical or --ignore." if is_training else ""
    parsed = {}
    gaps = []
    for position, index in enumerate(part.columns[:count]):
        if index not in part.table.slots:
            column = Column(part.table, index, part.rows)
            parsed[position] = column.checked_numbers(advice)
            if missing := np.count_nonzero(np.isnan(column.numbers)):
                gaps.append(f"{missing:,} in {quoted(column.name)}")
    if gaps:
        note(f"{part.table.source}: missing numbers take the training median: {_first_few(gaps)}.")
    return parsed


def _category_codes(columns: list[Column], note: Note) -> list[np.ndarray]:
    """Codes from one vocabulary, so that a value unseen in training matches no training row."""
    name = quoted(columns[0].name)
    trained = set(columns[0].categories.values)
    vocabulary = sorted(trained)
    parts = [with_booleans_of(columns[0].categories, column.categories) for column in columns]
    for column, part in zip(columns, parts, strict=True):
        if unseen := sorted(set(part.values) - trained):
            count = part.where(lambda value: value not in trained).sum()
            note(
                f"{column.table.source}: {name} has values unseen in training, which match "
                f"nothing, on {counted(count, 'row')}: {listed(unseen)}."
            )
            vocabulary += unseen
    code_of = {value: code for code, value in enumerate(dict.fromkeys(vocabulary))}
    note_twins(list(code_of), f"Values of {name}", note)
    return [np.array([code_of[value] for value in values])[codes] for values, codes in parts]


def _matrix(part: Selection, made: dict[int, np.ndarray]) -> np.ndarray:
    table, rows, columns = part
    plain = table.numbers[_as_slice(rows)]
    copied = [position for position in range(len(columns)) if position not in made]
    plain = plain[:, _as_slice(np.array([table.slots[columns[at]] for at in copied], dtype=int))]
    if not made and table.array_shape is not None:
        return plain
    dtype = np.uint8 if all(map(_fits_bytes, [plain, *made.values()])) else np.float64
    if not made:
        return np.ascontiguousarray(plain, dtype)
    matrix = np.empty((len(rows), len(columns)), dtype)
    matrix[:, copied] = plain
    for position, values in made.items():
        matrix[:, position] = values
    return matrix


def _as_slice(indices: np.ndarray) -> slice | np.ndarray:
    """A slice where the indices are evenly spaced, since a slice copies nothing."""
    steps = np.diff(indices)
    step = int(steps[0]) if len(steps) else 1
    if len(indices) and step > 0 and (steps == step).all():
        return slice(indices[0], indices[-1] + 1, step)
    return indices


def _fits_bytes(values: np.ndarray) -> bool:
    if values.dtype == np.uint8 or not values.size:
        return True
    return bool(values.min() >= 0 and values.max() <= 255 and (values.astype("u1") == values).all())


def _first_few(items: list[str], limit: int = 8) -> str:
    more = f" and {counted(len(items) - limit, 'more column')}" if len(items) > limit else ""
    return ", ".join(items[:limit]) + more
