"""From records to a `Table`: apply the layout, check each row's width, parse the numbers."""

import warnings
from collections.abc import Iterable
from functools import cache
from itertools import compress
from operator import itemgetter

import numpy as np

from knncli.console import Note
from knncli.data.tables import layout
from knncli.data.tables.cells import is_number, is_word
from knncli.data.tables.records import JOINT, Record, cells_of, is_blank
from knncli.data.tables.table import Table, Texts, counted, quoted
from knncli.errors import InputError
from knncli.spec.data import LoadSpec

BLOCK_CELLS = 200_000


def parse_records(
    numbered: Iterable[Record],
    separator: str,
    source: str,
    options: LoadSpec,
    training: Table | None,
    is_input: bool,
    note: Note,
) -> Table:
    """`training` is the table that this one is a test set or an input for."""
    lines, records, empties = [], [], []
    for line, record in numbered:
        if not is_blank(record):
            lines.append(line)
            records.append(record)
        elif is_input:
            empties.append((line, record))
    if not records:
        after = f" after --skip-rows {options.skip_rows}" if options.skip_rows else ""
        raise InputError(f"{source} is empty{after}. A table needs one row for each example.")

    rows = [cells_of(record) for record in layout.head_of(records)]
    start, has_header = _find_start(rows, lines, source, options, training, note)
    first, *below = rows[start:]
    if has_header:
        first = _column_names(first, below)
    width = min(len(first), max(map(layout.used_width, [first, *below])))
    model = f"{'the header on ' if has_header else ''}line {lines[start]} has {width:,}"

    # An input's empty rows keep the predictions in line. Spreadsheets pad the end with `,,,`,
    # but a lone `""` is always a missing value.
    top = lines[start] if has_header or start else 0
    empty_rows = [
        (line, JOINT * (width - 1))
        for line, record in empties
        if top < line and (line < lines[-1] or (width == 1 and JOINT not in record))
    ]

    is_data = [index >= start + has_header for index in range(len(records))]
    if has_header and any(map(is_word, first)):
        is_data = [d and r != records[start] for d, r in zip(is_data, records, strict=True)]
        if repeats := is_data.count(False) - start - 1:
            note(f"{source}: left out {counted(repeats, 'repeat')} of the header.")
    lines, records = list(compress(lines, is_data)), list(compress(records, is_data))
    if empty_rows:
        note(f"{source}: kept {counted(len(empty_rows), 'empty row')}, with every value missing.")
        merged = sorted([*zip(lines, records, strict=True), *empty_rows])
        lines, records = [line for line, _ in merged], [record for _, record in merged]
    if not records:
        raise InputError(
            f"{source} has a header and no rows. Add some, or pass --no-header if that is data."
        )
    if blanks := _inner_blank_rows(lines, records):
        note(f"{source}: left out {counted(blanks, 'blank row')}.")
    _even_out(records, lines, width, separator, source, model)

    # A file with another separator was saved with other settings, so its mark may differ too.
    usual = "," if training and (training.decimal, training.separator) == (",", separator) else None
    decimal = options.decimal or layout.find_decimal(records, lines, separator, source, usual)
    if decimal == "," and not options.decimal:
        note(f"{source}: read the comma as the decimal mark; --decimal overrides.")
    numbers, plain = _plain_numbers(records, width, decimal)
    slots = {column: slot for slot, column in enumerate(plain)}
    texts = _texts(records, width, [column for column in range(width) if column not in slots])

    @cache
    def text(column: int) -> Texts:
        return texts.get(column) or _texts(records, width, [column])[column]

    header = tuple(first[:width]) if has_header else None
    return Table(source, header, width, numbers, slots, text, lines, decimal, separator)


def _find_start(
    rows: list[layout.Row],
    lines: list[int],
    source: str,
    options: LoadSpec,
    training: Table | None,
    note: Note,
) -> tuple[int, bool]:
    """The table's first row, and whether that is a header."""
    known = layout.known_header(rows, (training.header or ()) if training else ())
    start = known or 0
    if known is None and options.skip_rows is None:
        start = layout.count_titles(rows)
    if start:
        note(f"{source}: skipped {counted(start, 'title row')}; --skip-rows overrides.")
    first, *below = rows[start:]
    has_header = True if known is not None else options.header
    if has_header is None:
        place = f"{source}, line {lines[start]}"
        may_be_numbered = training is None or "0" in training.names
        is_familiar = training is not None and _holds_training_values(first, training)
        has_header = not is_familiar and layout.is_header(first, below, place, may_be_numbered)
        if not has_header:
            note(f"{place} was taken as data, not as a header; --header overrides.")
        elif training is not None or any(map(is_number, first)):
            note(f"{place} was taken as a header, not as data; --no-header overrides.")
    return start, has_header


def _holds_training_values(row: layout.Row, training: Table) -> bool:
    """An input may be too short for its values to recur, but the training table has them."""
    worded = (column for column in range(training.width) if column not in training.slots)
    values = {value for column in worded for value in training.text(column).values}
    return 2 * sum(is_word(cell) and cell in values for cell in row) > len(row)


def _even_out(
    records: list[str], lines: list[int], width: int, separator: str, source: str, model: str
) -> None:
    """Cut off trailing separators, in place, and refuse any other row of the wrong width."""
    for row, record in enumerate(records):
        if record.count(JOINT) + 1 == width:
            continue
        cells = record.split(JOINT)
        if len(cells) < width or not is_blank("".join(cells[width:])):
            raise InputError(
                f"{source}, line {lines[row]} has {counted(len(cells), 'cell')}, but {model}: "
                f"{quoted(separator.join(cells))}. Mend the row, quoting any cell that holds "
                f"{separator!r}, or set --sep or --skip-rows."
            )
        records[row] = JOINT.join(cells[:width])


def _column_names(header: layout.Row, below: list[layout.Row]) -> layout.Row:
    if below and header[0] == "#" and len(header) == len(below[0]) + 1:
        return header[1:]  # NumPy writes the header as a comment
    has_row_names = len(below) > 1 and all(
        layout.used_width(row) <= len(header) + 1 == len(row) and row[0] == str(number)
        for number, row in enumerate(below, 1)
    )
    if has_row_names and any(row[-1] for row in below):
        return ["", *header]  # R writes no name above its row numbers
    return [header[0].removeprefix("# "), *header[1:]]


def _inner_blank_rows(lines: list[int], records: list[str]) -> int:
    spare_lines = lines[-1] - lines[0] + 1 - len(lines)
    return spare_lines and spare_lines - sum(record.count("\n") for record in records[:-1])


def _plain_numbers(records: list[str], width: int, decimal: str) -> tuple[np.ndarray, list[int]]:
    """The columns that hold only finite numbers, plainly written, and their values.

    This is a short cut: `cells.number` gives the same values, one cell at a time.
    """
    columns = list(range(width))
    numbers = np.empty((len(records), width), np.uint8)
    step = max(1, BLOCK_CELLS // width)
    start, stop = 0, min(step, 20)  # a few rows are enough to rule out most text columns
    while columns and start < len(records):
        # NumPy would skip an empty record.
        block = [row.replace("\n", " ").replace("\r", " ") or "?" for row in records[start:stop]]
        if decimal == ",":
            block = [record.replace(".", "x").replace(",", ".") for record in block]
        values = _load(block, columns, numbers.dtype.type)
        if values is None and numbers.dtype == np.uint8:
            values = _load(block, columns, np.float64)
        if values is None:
            cells = list(zip(*(record.split(JOINT) for record in block), strict=True))
            is_plain = [
                all(map(str.strip, cells[column]))
                and _load(cells[column], [0], np.float64) is not None
                for column in columns
            ]
            columns = list(compress(columns, is_plain))
            numbers = _regrown(numbers[:start, is_plain], len(records), numbers.dtype)
            continue
        if values.dtype != numbers.dtype:
            numbers = _regrown(numbers[:start], len(records), values.dtype)
        numbers[start:stop] = values
        start, stop = stop, stop + step
    return numbers, columns


def _regrown(filled: np.ndarray, rows: int, dtype: np.dtype) -> np.ndarray:
    numbers = np.empty((rows, filled.shape[1]), dtype)
    numbers[: len(filled)] = filled
    return numbers


def _load(records: Iterable[str], columns: list[int], dtype: type) -> np.ndarray | None:
    with warnings.catch_warnings():
        warnings.simplefilter("error")  # before 2.3, NumPy only warns as it cuts 1.5 to 1
        try:
            values: np.ndarray = np.loadtxt(
                records, dtype, comments=None, delimiter=JOINT, usecols=columns, ndmin=2
            )
        except (ValueError, Warning):
            return None
    return values if dtype is np.uint8 or np.isfinite(values).all() else None


def _texts(records: list[str], width: int, columns: list[int]) -> dict[int, Texts]:
    """Split no more of each row than it takes: a label is at one end, and rows may be wide."""
    if not columns:
        return {}
    from_left, from_right = columns[-1] + 1, width - columns[0]
    if from_left <= from_right:
        rows, offset = (record.split(JOINT, from_left) for record in records), 0
    else:
        rows, offset = (record.rsplit(JOINT, from_right) for record in records), width
    pick = itemgetter(*(column - offset for column in columns))
    cells = np.array(list(map(pick, rows)), dtype=object).reshape(len(records), -1)
    return {
        column: Texts.of(texts).map(str.strip)
        for column, texts in zip(columns, cells.T, strict=True)
    }
