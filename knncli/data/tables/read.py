"""One reader for each kind of table: delimited text, xlsx, Parquet and arrays."""

import warnings
from collections.abc import Iterator
from functools import cache
from itertools import chain, islice
from math import prod
from pathlib import Path

import numpy as np

from knncli.console import Note
from knncli.data.tables.layout import find_separator, head_of
from knncli.data.tables.parse import parse_records
from knncli.data.tables.records import (
    JOINT,
    MAX_ROWS,
    MAX_TEXT,
    TOO_LARGE,
    Record,
    read_lines,
    split_records,
    unreadable,
)
from knncli.data.tables.table import Table, Texts, quoted
from knncli.errors import InputError, MissingExtraError
from knncli.spec.data import LoadSpec

SEPARATOR_NAMES = {"\\t": "\t", "tab": "\t", "space": " ", "\\s+": " "}
SHEET_ROWS = 2**20  # all that Excel allows
UNREAD_ENDINGS = (".xls", ".ods", ".numbers", ".json", ".jsonl", ".arff", ".pkl", ".zst", ".tar")


def read_table(
    path: str,
    options: LoadSpec,
    note: Note,
    training: Table | None = None,
    *,
    is_input: bool = False,
) -> Table:
    """`training` is the table that this one is a test set or an input for."""
    source = "standard input" if path == "-" else repr(path)
    file = Path(path).expanduser()
    ending = file.suffix.lower()
    skipped = min(options.skip_rows or 0, MAX_ROWS)
    if skipped < 0:
        raise InputError(f"--skip-rows must be 0 or more, not {skipped}.")
    if options.decimal not in (None, ".", ","):
        raise InputError(f"--decimal must be '.' or ',', not {options.decimal!r}.")
    if ending in UNREAD_ENDINGS:
        raise InputError(f"{source}: {ending} files are not read. Save it as CSV, xlsx or Parquet.")
    if path != "-" and file.stat().st_size > MAX_TEXT:
        raise InputError(f"{source} {TOO_LARGE}")
    if ending in (".parquet", ".pq"):
        return _read_parquet(file, source)
    if ending in (".xlsx", ".xlsm"):
        rows = islice(_sheet_records(file, source, note), skipped, None)
        return parse_records(rows, ",", source, options, training, is_input, note)
    lines = islice(read_lines(path, source, options.encoding), skipped, None)
    head = head_of(lines)
    separator = find_separator(head) if options.sep is None else _given_separator(options.sep)
    records = split_records(chain(head, lines), separator, source, skipped + 1)
    return parse_records(records, separator, source, options, training, is_input, note)


def array_table(array: np.ndarray, source: str, name: str | None = None) -> Table:
    """A view of an array as rows, which reads none of it. With a name, it is one column."""
    if array.ndim == 0 or array.size == 0:
        raise InputError(f"{source} has shape {array.shape}. It needs one row for each example.")
    is_numeric = array.dtype.kind in "buif"
    if not is_numeric and not (name and array.dtype.kind in "SU"):
        raise InputError(f"{source} holds {array.dtype} values. Save it as integers or floats.")
    width = prod(array.shape[1:])
    if name and width != 1:
        raise InputError(
            f"{source} has shape {array.shape}, but needs one value for each row. "
            "If the labels are one-hot, save y.argmax(axis=1)."
        )
    rows = array.reshape(len(array), width)

    @cache
    def text(column: int) -> Texts:
        values, codes = np.unique(rows[:, column], return_inverse=True)
        if values.dtype.kind == "S":
            values = np.char.decode(values, "utf-8", "backslashreplace")
        return Texts([str(value) for value in values], codes).map(str.strip)

    slots = {column: column for column in range(width if is_numeric else 0)}
    header = (name,) if name else None
    return Table(source, header, width, rows, slots, text, array_shape=array.shape[1:])


def _given_separator(sep: str) -> str:
    separator = SEPARATOR_NAMES.get(sep.lower(), sep)
    if len(separator) != 1 or separator in '"\r\n\0':
        raise InputError(f"--sep must be one character, 'tab' or 'space', not {sep!r}.")
    return separator


def _sheet_records(file: Path, source: str, note: Note) -> Iterator[Record]:
    try:
        from openpyxl import load_workbook
    except ImportError as error:
        raise MissingExtraError("Reading xlsx", "formats") from error
    try:
        with file.open("rb") as stream, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about styles, which play no part here
            sheets = load_workbook(stream, read_only=True, data_only=True).worksheets
            sheet = next(sheet for sheet in sheets if sheet.sheet_state == "visible")
            sheet.reset_dimensions()  # some programs record a wrong size
            rows = list(islice(sheet.iter_rows(values_only=True), SHEET_ROWS))
    except Exception as error:  # openpyxl passes on whatever its zip and XML readers raise
        raise unreadable(source, error) from error
    if len(sheets) > 1:
        note(f"{source} has {len(sheets)} sheets; read the first, {quoted(sheet.title)}.")
    width = max(map(len, rows), default=0)
    for line, row in enumerate(rows, 1):
        record = JOINT.join(map(_cell_text, [*row, *[None] * (width - len(row))]))
        yield line, record or JOINT  # an empty row is padding, even in a sheet of one column


def _read_parquet(file: Path, source: str) -> Table:
    try:
        from pyarrow import ArrowException, parquet, types
    except ImportError as error:
        raise MissingExtraError("Reading Parquet", "formats") from error
    try:
        with parquet.ParquetFile(file) as stored:
            if stored.metadata.num_rows > MAX_ROWS:
                raise InputError(f"{source} {TOO_LARGE}")
            frame = stored.read()
        frame.validate(full=True)
        frame = frame.drop_columns(
            [name for name in frame.column_names if name.startswith("__index_level_")]
        )
    except (ArrowException, OSError, UnicodeError) as error:
        raise unreadable(source, error) from error
    if not frame.num_rows or not frame.num_columns:
        raise InputError(f"{source} is empty. A table needs one row for each example.")

    plain = {}
    for column, field in enumerate(frame.schema):
        if types.is_nested(field.type):
            raise InputError(
                f"{source}, column {quoted(field.name)} holds lists or records. "
                "Save each value in a column of its own."
            )
        if types.is_integer(field.type) or types.is_floating(field.type):
            values = frame.column(column).to_numpy()
            if np.isfinite(values).all():
                plain[column] = values

    @cache
    def text(column: int) -> Texts:
        return Texts.of(map(_cell_text, frame.column(column).to_pylist()))

    numbers = np.array(list(plain.values())).reshape(len(plain), frame.num_rows).T
    slots = {column: slot for slot, column in enumerate(plain)}
    header = tuple(name.strip() for name in frame.column_names)
    return Table(source, header, len(header), numbers, slots, text)


def _cell_text(value: object) -> str:
    if isinstance(value, bool):
        return str(value).upper()  # as a spreadsheet shows and exports it
    return "" if value is None else str(value).strip()
