"""A data set that is loaded already may serve again, as the data, a test set or an input."""

from dataclasses import replace

import numpy as np

from knncli.columns import targets
from knncli.columns.arrays import Arrays
from knncli.columns.column import Column, Rows, Texts
from knncli.columns.dataset import Dataset, Part
from knncli.columns.rows import check_slice, labels_in, with_classes
from knncli.columns.table import Layout, Table, folded
from knncli.columns.training import with_image_shape
from knncli.console import Note
from knncli.errors import InputError
from knncli.io.options import LoadOptions
from knncli.text import quoted

SETTLED_OPTIONS = [
    "target",
    "task",
    "features",
    "ignore",
    "categorical",
    "labels",
    "group",
    "time",
    "id",
]


def as_training(dataset: Dataset, spec: LoadOptions, note: Note, needs_target: bool) -> Dataset:
    """Apply the options that still can, and refuse those that needed the source."""
    _refuse_settled_options(dataset, spec)
    reading = dataset.schema.target if dataset.schema else None
    if needs_target and (not dataset.target or (reading and reading.keeps_gaps)):
        raise InputError(f"{quoted(dataset.name)} was loaded with no target. Load it with one.")
    test_rows = spec.test_rows if spec.test is None else None
    if spec.train_rows is None and test_rows is None:
        # A copy looks for gaps afresh, since the caller may have edited the arrays between jobs.
        return with_image_shape(replace(dataset), spec.image_shape)

    train = _sliced(dataset.train, spec.train_rows, "--train-rows", dataset.name)
    test = dataset.test and _sliced(dataset.test, test_rows, "--test-rows", dataset.name)
    narrowed = replace(dataset, train=train, test=test)
    if dataset.classes is not None:
        trained, tested = labels_in(dataset, train), test and labels_in(dataset, test)
        if reading and spec.train_rows is not None:
            whole = Column(
                dataset.target, labels_in(dataset, dataset.train), Rows("", dataset.train.rows)
            )
            targets.note_lost_classes(whole, trained, reading, "--train-rows", note)
        if needs_target:
            targets.check_training_labels(trained, quoted(dataset.name), dataset.target, note)
        if needs_target and tested and spec.test is None:
            targets.check_test_labels(tested, trained, quoted(dataset.name), note)
        narrowed = with_classes(narrowed, trained, tested or None)
    return with_image_shape(narrowed, spec.image_shape)


def as_companion(dataset: Dataset) -> Table | Arrays:
    """Turn the test part, or else the training part, back into values that can be coded anew."""
    part, schema = dataset.test or dataset.train, dataset.schema
    rows = Rows(f"the loaded {quoted(dataset.name)}", part.rows)
    values = part.targets if dataset.classes is None else labels_in(dataset, part)
    target = Column(dataset.target, values, rows) if dataset.target else None
    if schema is None or not (dataset.is_table or dataset.categories):
        layout = Layout(row_shape=dataset.image_shape or part.features.shape[1:])
        return Arrays(part.features, rows, layout, target, dataset.mapped)

    columns, start = [], 0
    for index in schema.features:
        width = schema.vectors.get(index, 1)
        block = part.features[:, start : start + width]
        start += width
        held: np.ndarray | Texts = block if index in schema.vectors else block[:, 0]
        if vocabulary := schema.categories.get(index):
            held = Texts(vocabulary.by_code, block[:, 0].astype(np.intp)).take(slice(None))
        elif index in schema.dates:
            held = _as_dates(block[:, 0])
        columns.append(Column(schema.names[index], held, rows))
    tags = {
        "--group": part.groups is not None and Texts(list(part.group_names), part.groups),
        "--id": part.ids is not None and Texts.of(part.ids),
    }
    for option, index in schema.tags.items():
        if texts := tags.get(option):
            columns.append(Column(schema.names[index], texts, rows))
    columns = list({column.name: column for column in columns}.values())
    return Table(columns, rows, Layout(tuple(column.name for column in columns)), target)


def _as_dates(days: np.ndarray) -> np.ndarray:
    return np.datetime64(0, "us") + days * np.timedelta64(86_400_000_000, "us")


def _refuse_settled_options(dataset: Dataset, spec: LoadOptions) -> None:
    schema = dataset.schema
    settled = {
        "target": dataset.target,
        "task": "regress" if dataset.classes is None else "classify",
    }
    if schema is not None:
        settled |= {option[2:]: schema.names[index] for option, index in schema.tags.items()}
    for name, value in spec.changed().items():
        is_same = isinstance(value, str) and folded(value) == folded(settled.get(name, ""))
        if name in SETTLED_OPTIONS and not is_same:
            raise InputError(
                f"--{name} cannot change a data set that is loaded already. Give it to `load`, or "
                "pass the path or the data frame here."
            )


def _sliced(part: Part, rows: slice | None, option: str, name: str) -> Part:
    if rows is None:
        return part
    check_slice(rows, len(part.rows), option, quoted(name))
    part = part.take(rows)
    if part.groups is None:
        return part
    names, groups = Texts(list(part.group_names), part.groups).take(slice(None))
    return replace(part, groups=groups, group_names=tuple(names))
