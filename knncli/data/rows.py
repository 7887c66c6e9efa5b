"""Rows are chosen in the same way from the training data and from a test set."""

from typing import TypeVar

from knncli.console import Note
from knncli.data import targets
from knncli.data.arrays import Arrays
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


def labelled(data: Data, schema: TargetSchema, note: Note) -> Data:
    """Leave out the rows that have no target."""
    assert data.target is not None
    is_kept = targets.labelled_rows(data.target, schema, data.layout.row_shape is not None, note)
    return data if is_kept is None else data.take(is_kept)  # type: ignore[return-value]


def no_labels(source: str, option: str) -> InputError:
    return InputError(
        f"{source} has features but no labels. Name the file that holds them with {option}, or "
        "give a table, an .npz file, a folder or a pair (X, y) that holds both."
    )
