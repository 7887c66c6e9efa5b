"""Rows are chosen in the same way from the training data and from a test set."""

from typing import TypeVar

import numpy as np

from knncli.console import Note
from knncli.data import targets
from knncli.data.arrays import Arrays
from knncli.data.column import Column, Texts
from knncli.data.schema import TargetSchema
from knncli.data.table import Table
from knncli.data.wording import counted
from knncli.errors import InputError

Data = TypeVar("Data", bound=Table | Arrays)


def check_slice(rows: slice, count: int, option: str, source: str) -> None:
    if not range(count)[rows]:
        raise InputError(
            f"{option} selects none of the {counted(count, 'row')} of {source}. "
            f"Give a range within 0:{count}."
        )


def sliced(data: Data, rows: slice | None, option: str) -> Data:
    if rows is None:
        return data
    check_slice(rows, len(data.rows), option, data.source)
    return data.take(rows)  # type: ignore[return-value]


def target_of(data: Table | Arrays, index: int | None) -> Column | None:
    """Give the column at `index`, or else the targets that came apart from the features."""
    return data.columns[index] if isinstance(data, Table) and index is not None else data.target


def labelled(data: Data, index: int | None, schema: TargetSchema, note: Note) -> Data:
    """Leave out the rows that have no target."""
    target = target_of(data, index)
    assert target is not None
    is_kept = targets.labelled_rows(target, schema, data.layout.row_shape is not None, note)
    return data if is_kept is None else data.take(np.flatnonzero(is_kept))  # type: ignore[return-value]


def note_lost_classes(
    whole: Table | Arrays,
    index: int | None,
    kept: Texts,
    schema: TargetSchema,
    option: str,
    note: Note,
) -> None:
    target = target_of(whole.with_text([index]) if isinstance(whole, Table) else whole, index)
    assert target is not None
    labels = targets.labels_of(target, schema, False, lambda _: None)
    targets.note_lost_classes(labels, kept, schema, option, note)


def no_labels(source: str, option: str) -> InputError:
    return InputError(
        f"{source} has features but no labels. Name the file that holds them with {option}, or "
        "give a table, an .npz file, a folder or a pair (X, y) that holds both."
    )
