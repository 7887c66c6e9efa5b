"""Rows are chosen, and their labels coded, in the same way for training and for testing."""

from dataclasses import replace
from typing import TypeVar

from knncli.columns import targets
from knncli.columns.arrays import Arrays
from knncli.columns.column import Texts
from knncli.columns.dataset import Dataset, Part
from knncli.columns.schema import TargetSchema
from knncli.columns.table import Table
from knncli.console import Note
from knncli.errors import InputError
from knncli.text import counted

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


def labels_in(dataset: Dataset, part: Part) -> Texts:
    """Turn a part's class numbers back into labels, of only the classes that it holds."""
    return Texts(list(dataset.classes or ()), part.targets).take(slice(None))


def with_classes(dataset: Dataset, trained: Texts, tested: Texts | None = None) -> Dataset:
    """Code the labels of both parts by one list of classes."""
    reading = dataset.schema.target if dataset.schema else None
    present = [*trained.values, *(tested.values if tested else ())]
    classes = targets.in_label_order(present, reading.class_names if reading else ())
    train = replace(dataset.train, targets=trained.coded_as(classes))
    test = dataset.test and tested and replace(dataset.test, targets=tested.coded_as(classes))
    return replace(dataset, train=train, test=test or None, classes=classes)


class NoLabelsError(InputError):
    """Arrays or images came without labels, which some jobs can do without."""

    option = ""  # the one that would give them


def no_labels(source: str, option: str) -> InputError:
    error = NoLabelsError(
        f"{source} has features but no labels. Name the file that holds them with {option}, or "
        "give a table, an .npz file, a folder or a pair (X, y) that holds both."
    )
    error.option = option
    return error
