"""A pandas data frame becomes a `Table`. The frame itself is never changed."""

from collections.abc import Collection
from typing import Any

import numpy as np

from knncli.columns.column import RECORDS, Column, Rows, Texts
from knncli.columns.table import Layout, Table, column_names, words_of
from knncli.errors import InputError
from knncli.text import quoted


def table_of(frame: Any, source: str, coded: Collection[str] | None = None) -> Table:
    """Take the frame's columns, and then any named levels of its index, which are set aside.

    `coded` names the columns that hold categories. By default their types say which do.
    """
    if not frame.size:
        raise InputError(f"{source} is empty. A table needs one row for each example.")
    rows = Rows.all_of(source, len(frame))
    header = [_name(label) for label in frame.columns]
    names = column_names(header, len(header))
    numeric = numeric_columns(frame)
    columns = [
        Column(name, numeric[at], rows)
        if at in numeric
        else column_of(frame.iloc[:, at], name, rows)
        for at, name in enumerate(names)
    ]
    if coded is not None:
        for column in columns:
            column.is_coded = column.name in coded
    for level, label in enumerate(frame.index.names):
        if label is not None and _name(label) not in header:
            header.append(_name(label))
            columns.append(column_of(frame.index.get_level_values(level), header[-1], rows))
            columns[-1].aside = "the data frame's index"
    return Table(columns, rows, Layout(tuple(header), words=words_of(columns)))


def numeric_columns(frame: Any) -> dict[int, np.ndarray]:
    """Give the columns of plain numbers by position, with one pandas call for each type."""
    by_type: dict[np.dtype, list[int]] = {}
    for index, dtype in enumerate(frame.dtypes.tolist()):
        if isinstance(dtype, np.dtype) and dtype.kind in "iuf":
            by_type.setdefault(dtype, []).append(index)
    columns: dict[int, np.ndarray] = {}
    for indices in by_type.values():
        is_run = indices[-1] - indices[0] + 1 == len(indices)  # pandas slices without a copy
        block = frame.iloc[:, slice(indices[0], indices[-1] + 1) if is_run else indices]
        columns.update(zip(indices, block.to_numpy().T, strict=True))
    return columns


def column_of(series: Any, name: str, rows: Rows) -> Column:
    """Make a column from a pandas series or index of any type."""
    kind = series.dtype.kind
    if series.dtype.name == "category":
        return Column(name, texts_of(series), rows, is_coded=True)
    if kind == "f" or (kind in "iu" and not series.hasnans):
        dtype = getattr(series.dtype, "numpy_dtype", None)
        gap = {"na_value": np.nan} if kind == "f" else {}
        return Column(name, np.asarray(series.to_numpy(dtype, **gap)), rows)
    if kind == "M":
        import pandas as pd

        return Column(name, pd.DatetimeIndex(series).tz_localize(None).to_numpy(), rows)
    if kind == "O":
        cells = series.to_numpy(object)
        if any(isinstance(cell, list | tuple | dict | set | np.ndarray) for cell in cells):
            return _nested_column(cells, name, rows)
    return Column(name, texts_of(series), rows)


def texts_of(cells: Any) -> Texts:
    """Spell each distinct value once. A missing value is the empty text."""
    import pandas as pd

    codes, distinct = pd.factorize(cells)
    values = distinct.tolist()
    if codes.min() < 0:  # this is how pandas codes a missing value
        codes, values = np.where(codes < 0, len(values), codes), [*values, None]
    return Texts(values, codes).map(cell_text)


def cell_text(value: object) -> str:
    if isinstance(value, str):
        return value.strip().removeprefix("\ufeff")
    if isinstance(value, bool | np.bool_):
        return str(value).upper()  # as a spreadsheet shows and exports it
    if isinstance(value, bytes):
        return value.decode("utf-8", "backslashreplace").strip()
    return "" if value is None else str(value)


def _name(label: object) -> str:
    parts = label if isinstance(label, tuple) else (label,)
    return " ".join(map(str, parts)).strip()


def _nested_column(cells: np.ndarray, name: str, rows: Rows) -> Column:
    """Stack lists of numbers. Uneven ones are refused later, if they are to be a feature."""
    try:
        vectors = _stacked(cells)
        if vectors.dtype.kind in "buif" and vectors.size:
            return Column(name, vectors, rows)
    except (ValueError, TypeError):
        pass
    column = Column(name, Texts.of(str(cell)[:200] for cell in cells), rows)
    lengths = np.array([len(cell) if hasattr(cell, "__len__") else 0 for cell in cells])
    is_odd = lengths != np.bincount(lengths).argmax()
    if is_odd.any() and not any(isinstance(item, str | dict) for item in cells[lengths.argmax()]):
        at = int(is_odd.argmax())
        column.fault = (
            f"{rows.place(at)}, column {quoted(name)} holds {lengths[at]:,} values, "
            f"where most rows hold {lengths[is_odd.argmin()]:,}"
        )
    else:
        column.aside = RECORDS
        column.fault = f"{rows.source}, column {quoted(name)} holds {RECORDS}"
    return column


def _stacked(cells: np.ndarray) -> np.ndarray:
    stacked = np.array(cells.tolist())
    if stacked.dtype == object and stacked.size and isinstance(stacked.flat[0], np.ndarray):
        inner = _stacked(stacked.ravel())  # Arrow gives a list of lists as an array of arrays
        return inner.reshape(*stacked.shape, *inner.shape[1:])
    return stacked
