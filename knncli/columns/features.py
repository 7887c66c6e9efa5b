"""The chosen columns of a table become the matrix that is searched."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import prod

import numpy as np

from knncli.columns import amounts, dates
from knncli.columns.column import Column
from knncli.columns.schema import Schema
from knncli.columns.table import Table
from knncli.columns.vocabulary import Vocabulary
from knncli.console import Note
from knncli.errors import InputError
from knncli.text import counted, first_few, listed, quoted

# Columns become rows in tiles that fit the cache. At a power of two, they would evict each other.
TILE_ROWS, TILE_COLUMNS = 4000, 64


def learn(
    table: Table, numeric: list[int], categorical: list[int], is_exact: bool, note: Note
) -> Schema:
    """Record how each feature column of the training table is to be read."""
    schema = Schema(table.source, table.layout, table.names, tuple(numeric))
    for index in numeric:
        column = table.columns[index]
        if column.vectors is not None:
            schema.vectors[index] = prod(column.vectors.shape[1:])
        elif dates.is_dates(column):
            schema.dates[index] = dates.is_day_first(column)
            note(f"Converted the dates in {quoted(column.name)} to numbers of days.")
        elif percents := amounts.percents_in(column):
            schema.percents[index] = percents
    summaries = []
    for index in categorical:
        name, values = table.names[index], table.columns[index].categories
        schema.categories[index] = Vocabulary.learn(values, name, is_exact, note)
        missing = values.where(lambda value: not value).sum()
        gaps = f", including one for {counted(missing, 'missing cell')}" if missing else ""
        count = counted(len(schema.categories[index].values), "value")
        summaries.append(f"{quoted(name)} ({count}{gaps})")
    if summaries:
        note(f"Treated these columns as categories: {first_few(summaries)}.")
    return schema


def encode(
    table: Table,
    places: Mapping[int, int],
    schema: Schema,
    trained: np.ndarray | None,
    is_exact: bool,
    note: Note,
) -> tuple[np.ndarray, Schema]:
    """Build the matrix (rows, features), and add any new categories to the schema.

    Args:
        places: Where this table has each column of the training table.
        trained: The training matrix, or None if this table is the training table.
    """
    blocks = []
    owners: list[int] = []  # the column of `table` that each numeric feature came from
    for index in schema.numeric:
        training_values = None if trained is None else trained[:, len(owners)]
        blocks.append(_numbers(table.columns[places[index]], index, schema, training_values))
        owners += [places[index]] * schema.vectors.get(index, 1)
    categories = {}
    for index, vocabulary in schema.categories.items():
        codes, categories[index] = _codes(table.columns[places[index]], vocabulary, is_exact, note)
        blocks.append(codes)
    matrix = _side_by_side(blocks, _matrix_type(blocks, table, schema))
    if matrix.dtype.kind == "f":
        _check_gaps(matrix, table, owners, note)
    return matrix, replace(schema, categories=categories)


def _numbers(column: Column, index: int, schema: Schema, trained: np.ndarray | None) -> np.ndarray:
    if column.fault:
        raise InputError(f"{column.fault}. Correct it in the data.")
    if index in schema.vectors or column.vectors is not None:
        width = 1 if column.vectors is None else prod(column.vectors.shape[1:])
        if column.vectors is None or width != schema.vectors.get(index):
            raise InputError(
                f"{column.rows.source}, column {quoted(column.name)} holds {counted(width, 'value')} "
                f"on each row, but in training it holds {schema.vectors.get(index, 1):,}."
            )
        return column.vectors.reshape(len(column), width)
    if index in schema.dates:
        return dates.days(column, dates.is_day_first(column, schema.dates[index]))
    if column.parsed is not None and index not in schema.percents:
        return column.parsed
    advice = amounts.NOT_NUMBERS_ADVICE if trained is None else ""
    numbers = column.checked_numbers(advice)
    amounts.check_percents(column, schema.percents.get(index), trained)
    return numbers


def _codes(
    column: Column, vocabulary: Vocabulary, is_exact: bool, note: Note
) -> tuple[np.ndarray, Vocabulary]:
    """A value that is unseen in training gets a new code, so that it matches no training row."""
    place = f"{column.rows.source}, column {quoted(column.name)}"
    texts = vocabulary.respell(column.categories, place, is_exact, note)
    if unseen := set(texts.values).difference(vocabulary.values):
        count = counted(texts.where(unseen.__contains__).sum(), "row")
        note(
            f"{column.rows.source}: on {count}, {quoted(column.name)} has a category that no "
            f"training row has: {listed(sorted(unseen))}."
        )
        added = sorted(unseen.difference(vocabulary.unseen))
        vocabulary = replace(vocabulary, unseen=(*vocabulary.unseen, *added))
    return texts.coded_as(vocabulary.by_code), vocabulary


def _matrix_type(blocks: Sequence[np.ndarray], table: Table, schema: Schema) -> np.dtype:
    if table.layout.row_shape is not None and not schema.categories and not schema.percents:
        return np.result_type(*{block.dtype for block in blocks})
    if all(map(_fits_bytes, blocks)):
        return np.dtype(np.uint8)
    are_embeddings = all(b.ndim == 2 and b.dtype in (np.float16, np.float32) for b in blocks)
    return np.dtype(np.float32 if are_embeddings else np.float64)


def _fits_bytes(values: np.ndarray) -> bool:
    if values.dtype.kind in "biu":  # any negative or larger number sets a higher bit
        return 0 <= int(np.bitwise_or.reduce(values, axis=None)) <= 255
    return bool(values.min() >= 0 and values.max() <= 255 and (values.astype("u1") == values).all())


def _side_by_side(blocks: Sequence[np.ndarray], dtype: np.dtype) -> np.ndarray:
    if len(blocks) == 1 and blocks[0].ndim == 2:  # the reader stacked these vectors anew
        return np.ascontiguousarray(blocks[0], dtype)
    if any(block.ndim == 2 for block in blocks):
        columns = [block.reshape(len(block), -1) for block in blocks]
        return np.concatenate(columns, axis=1, dtype=dtype, casting="unsafe")
    matrix = np.empty((len(blocks[0]), len(blocks)), dtype)
    for left in range(0, len(blocks), TILE_COLUMNS):
        across = slice(left, left + TILE_COLUMNS)
        for top in range(0, len(matrix), TILE_ROWS):
            down = slice(top, top + TILE_ROWS)
            matrix[down, across] = np.array([block[down] for block in blocks[across]], dtype).T
    return matrix


def _check_gaps(matrix: np.ndarray, table: Table, owners: list[int], note: Note) -> None:
    """Refuse an infinity, and report the missing numbers."""
    cells = np.flatnonzero(~np.isfinite(matrix))
    if not len(cells):
        return
    if len(infinite := cells[np.isinf(matrix.ravel()[cells])]):
        row, feature = divmod(int(infinite[0]), matrix.shape[1])
        column = table.with_text([owners[feature]]).columns[owners[feature]]
        place, cell = column.first(np.arange(len(matrix)) == row)
        raise InputError(f"{place}: {quoted(cell)} is infinite. Correct it or leave it blank.")
    counts = np.bincount(np.array(owners)[cells % matrix.shape[1]])
    gaps = [
        f"{counts[at]:,} in {quoted(table.names[at])}" for at in np.flatnonzero(counts).tolist()
    ]
    note(
        f"{table.source}: missing numbers are filled in with their column's median in the "
        f"training rows: {first_few(gaps)}."
    )
