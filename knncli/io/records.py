"""A record is the text of one row. pandas forgives rows of the wrong width, so we check them."""

import csv
from collections.abc import Iterable, Iterator
from itertools import chain, islice, tee
from typing import NamedTuple

from knncli.console import Note
from knncli.errors import InputError
from knncli.text import counted, quoted


class Record(NamedTuple):
    line: int  # where it starts
    text: str  # without the line end
    width: int  # how many cells it has


def split_records(
    lines: Iterable[str], separator: str, source: str, first_line: int = 1
) -> Iterator[Record]:
    """Blank lines give no record. A space as the separator is any run of spaces and tabs."""
    if separator == " ":
        lines = (" ".join(line.split()) + "\n" for line in lines)
    lines = iter(lines)
    number = first_line
    for line in lines:
        if '"' not in line:
            if separator in line or line.strip():
                yield Record(number, line.removesuffix("\n"), line.count(separator) + 1)
            number += 1
            continue
        try:
            spanned, width = _quoted_row(line.removesuffix("\n") + "\n", lines, separator)
        except csv.Error as error:
            raise InputError(
                f"{source}, line {number}: a quote is not closed, or a quoted cell is over "
                f"{csv.field_size_limit():,} characters: {quoted(line.strip())}. "
                'Close the quote, and write "" for a quote within a cell.'
            ) from error
        yield Record(number, "".join(spanned).removesuffix("\n"), width)
        number += len(spanned)


def _quoted_row(line: str, later: Iterator[str], separator: str) -> tuple[list[str], int]:
    """Give the lines of the row that starts on this one, and how many cells it has."""
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    if not cells[-1].endswith("\n"):
        return [line], len(cells)
    # The quote runs on. Be strict now, or a stray one would swallow the rows after it.
    lines, copies = tee(chain([line], later))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    width = len(next(reader))
    return list(islice(copies, reader.line_num)), width


def cells_of(record: Record, separator: str) -> list[str]:
    if '"' not in record.text:
        return list(map(str.strip, record.text.split(separator)))
    cells = next(csv.reader([record.text], delimiter=separator, skipinitialspace=True))
    return list(map(str.strip, cells))


def record_of(line: int, cells: list[str], separator: str = ",") -> Record:
    def written(cell: str) -> str:
        is_plain = cell.isprintable() and separator not in cell and '"' not in cell
        return (
            cell if is_plain and (cell or separator != " ") else '"' + cell.replace('"', '""') + '"'
        )

    return Record(line, separator.join(map(written, cells)), len(cells))


def is_blank(record: Record, separator: str) -> bool:
    start = record.text.lstrip(separator + ' "')[:1]
    return not start.strip() and not any(cells_of(record, separator))


class Shape(NamedTuple):
    """This says where a table's rows start, and what each must look like.

    Attributes:
        model: The line that shows the width, for messages.
        header: The header's cells, if rows that repeat it are to be left out.
        keeps_empty_rows: An input's empty rows stay, to keep the predictions in line.
    """

    separator: str
    width: int
    first_line: int
    model: str
    header: list[str] | None = None
    keeps_empty_rows: bool = False


def even_rows(records: Iterable[Record], shape: Shape, source: str, note: Note) -> list[Record]:
    """Leave out what is not a data row, cut off trailing separators, and refuse ragged rows."""
    separator, width = shape.separator, shape.width
    header_word = max(shape.header or [""], key=len).split('"')[0]
    rows, empties, repeats = [], [], 0
    for record in records:
        if record.line < shape.first_line:
            continue
        if is_blank(record, separator):
            empties.append(record)
        elif (
            shape.header
            and header_word in record.text
            and cells_of(record, separator) == shape.header
        ):
            repeats += 1
        else:
            rows.append(record if record.width == width else _trimmed(record, shape, source))
    if repeats:
        note(f"{source}: left out {counted(repeats, 'repeat')} of the header.")
    if shape.keeps_empty_rows:
        # Spreadsheets pad the end with `,,,`, but a lone `""` is always a missing value.
        end = rows[-1].line if rows else 0
        kept = [empty.line for empty in empties if empty.line < end or empty.width == width == 1]
        if kept:
            note(f"{source}: kept {counted(len(kept), 'empty row')}, with every value missing.")
            text = separator.join(['""'] * width)
            rows = sorted(rows + [Record(line, text, width) for line in kept])
    if rows and (spare := rows[-1].line - rows[0].line + 1 - len(rows) - repeats) > 0:
        blanks = spare - sum(row.text.count("\n") for row in rows[:-1])
        if blanks > 0:
            note(f"{source}: left out {counted(blanks, 'blank row')}.")
    return rows


def _trimmed(record: Record, shape: Shape, source: str) -> Record:
    cells = cells_of(record, shape.separator)
    if len(cells) < shape.width or any(cells[shape.width :]):
        raise InputError(
            f"{source}, line {record.line} has {counted(len(cells), 'cell')}, but {shape.model} "
            f"has {shape.width:,}: {quoted(record.text)}. Correct the row, and put quotes around "
            f"any cell that holds {shape.separator!r}. If the row is right, check --sep and "
            "--skip-rows."
        )
    return record_of(record.line, cells[: shape.width], shape.separator)
