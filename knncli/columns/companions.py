"""A test set or an input joins a data set, in the columns and codes of its training part."""

from dataclasses import replace
from math import prod

import numpy as np

from knncli.columns import features, likeness, matching, tags, targets
from knncli.columns.arrays import FILE_COLUMN, Arrays, image_shape_of
from knncli.columns.dataset import Dataset, Part, Queries
from knncli.columns.rows import labelled, labels_in, no_labels, sliced, with_classes
from knncli.columns.schema import Schema
from knncli.columns.table import Table
from knncli.console import Note
from knncli.errors import InputError
from knncli.io.options import LoadOptions


def with_test(dataset: Dataset, given: Table | Arrays, spec: LoadOptions, note: Note) -> Dataset:
    schema = _schema_of(dataset)
    reading = schema.target
    data = _in_usable_form(given, dataset)
    if reading and data.target is None and data.layout.row_shape is not None:
        raise no_labels(data.source, "--test-labels")
    places: dict[int, int] = {}
    if isinstance(data, Table):
        data, places = _matched_test(data, dataset, spec, note)

    unsliced, data = data.target, sliced(data, spec.test_rows, "--test-rows")
    data = labelled(data, reading, note) if reading else data
    matrix, dataset = _encoded(data, places, dataset, spec, note)
    part = Part(matrix, np.zeros(len(matrix)), data.rows.numbers)
    if isinstance(data, Table):
        part = tags.tagged(part, data, places, schema)
    else:
        part = replace(part, ids=data.file_names)

    target = data.target
    if reading is None or target is None:
        return replace(dataset, test=part)
    if dataset.classes is None:
        values = targets.amounts_of(target, reading, dataset.train.targets)
        return replace(dataset, test=replace(part, targets=values))
    labels = targets.labels_of(target, reading, spec.exact_labels, note)
    if spec.test_rows is not None and unsliced is not None:
        targets.note_lost_classes(unsliced, labels, reading, "--test-rows", note)
    trained = labels_in(dataset, dataset.train)
    if not reading.keeps_gaps:
        targets.check_test_labels(labels, trained, data.source, note)
    return with_classes(replace(dataset, test=part), trained, labels)


def _matched_test(
    table: Table, dataset: Dataset, spec: LoadOptions, note: Note
) -> tuple[Table, dict[int, int]]:
    """Find the training table's columns in a test table, and give the table its target."""
    schema = _schema_of(dataset)
    if schema.target is None or table.target is not None:
        return table, matching.match_columns(table, schema, note)
    if schema.target.column is not None:
        places = matching.match_columns(table, schema, note, needs_target=True)
        index = places[schema.target.column]
    else:
        name = spec.target or (None if table.named(dataset.target) is None else dataset.target)
        found = matching.find_target(table, schema, name, is_needed=True)
        assert found is not None
        index, places = found, matching.match_columns(table, schema, note, spare=[found])
    return table.with_target(index, as_text=dataset.classes is not None), places


def with_queries(dataset: Dataset, given: Table | Arrays, spec: LoadOptions, note: Note) -> Dataset:
    schema = _schema_of(dataset)
    has_kept = bool(spec.keep) and not (
        given.layout.from_image_files and spec.keep == (FILE_COLUMN,)
    )
    data = _in_usable_form(_as_rows(given, dataset), dataset, has_kept)
    if isinstance(data, Arrays):
        matrix, dataset = _encoded(data, {}, dataset, spec, note)
        names = data.file_names
        queries = Queries(matrix, {} if names is None else {FILE_COLUMN: names.tolist()}, names)
        return replace(dataset, queries=queries)

    keep = [data.find(name, "--keep") for name in spec.keep]
    index = None
    if schema.target is None or schema.target.column is None:
        index = matching.find_target(data, schema, spec.target, is_needed=False)
    spare = [] if index is None else [index]
    places = matching.match_columns(data, schema, note, spare=spare, kept=keep)
    named_by = places.get(schema.tags.get("--id", -1))
    matrix, dataset = _encoded(data, places, dataset, spec, note)
    typed = data.with_text([*keep, named_by]).columns
    kept = {typed[index].name: typed[index].texts.by_row().tolist() for index in keep}
    ids = None if named_by is None else typed[named_by].texts.by_row()
    return replace(dataset, queries=Queries(matrix, kept, ids))


def _schema_of(dataset: Dataset) -> Schema:
    if dataset.schema is None:
        raise InputError("Only a data set that `load` made can take a test set or an input.")
    return dataset.schema


def _as_rows(data: Table | Arrays, dataset: Dataset) -> Table | Arrays:
    """An input may be a single row or image, with no axis for the rows."""
    if isinstance(data, Table) or data.target is not None or data.file_names is not None:
        return data
    shape = (len(data.rows), *(data.layout.row_shape or ()))
    schema, width = _schema_of(dataset), len(dataset.feature_names)
    is_flat_row = len(shape) == 1 and width > 1 and shape[0] <= max(width, len(schema.names))
    if is_flat_row or (shape in (schema.layout.row_shape, dataset.image_shape) and prod(shape) > 1):
        return replace(Arrays.of(data.features.reshape(1, *shape), data.source), mapped=data.mapped)
    return data


def _in_usable_form(
    data: Table | Arrays, dataset: Dataset, has_kept: bool = False
) -> Table | Arrays:
    """Arrays stay as they are if they hold just the features, in the same order."""
    if isinstance(data, Table):
        return data
    schema = _schema_of(dataset)
    shape, trained = image_shape_of(data.layout.row_shape), image_shape_of(schema.layout.row_shape)
    if shape and trained and shape != trained:
        raise InputError(
            f"{data.source} holds {shape[0]}x{shape[1]} images, but {schema.source} holds "
            f"{trained[0]}x{trained[1]}. Resize them to match."
        )
    is_plain = not (schema.categories or schema.dates or schema.percents or has_kept)
    is_in_order = list(schema.numeric) == sorted(schema.numeric)
    if is_plain and is_in_order and data.width == len(dataset.feature_names):
        return data
    data.check_finite(allows_gaps=dataset.is_table)
    return data.split_into_columns()


def _encoded(
    data: Table | Arrays, places: dict[int, int], dataset: Dataset, spec: LoadOptions, note: Note
) -> tuple[np.ndarray, Dataset]:
    """Build the matrix, and give the data set that goes with it."""
    schema = _schema_of(dataset)
    if isinstance(data, Arrays):
        data.check_finite(allows_gaps=dataset.is_table)
        matrix = data.features
        dataset = replace(dataset, mapped=dataset.mapped + data.mapped)
    else:
        table = data.with_text(places[index] for index in schema.categories)
        trained = dataset.train.features
        matrix, schema = features.encode(table, places, schema, trained, spec.exact_labels, note)
        dataset = replace(dataset, schema=schema)
        if not dataset.is_table and matrix.dtype.kind == "f":
            Arrays(matrix, table.rows, table.layout).check_finite()
    if isinstance(data, Table) or data.file_names is None:
        likeness.check_alike(matrix, dataset, data.source, note)
    if not dataset.is_table or matrix.dtype == dataset.train.features.dtype:
        return matrix, dataset
    return matrix.astype(np.float64, copy=False), _widened(dataset)


def _widened(dataset: Dataset) -> Dataset:
    """All the parts of a table have one type."""
    parts = {name: getattr(dataset, name) for name in ("train", "test", "queries")}
    wide = {
        name: part and replace(part, features=part.features.astype(np.float64, copy=False))
        for name, part in parts.items()
    }
    return replace(dataset, **wide)
