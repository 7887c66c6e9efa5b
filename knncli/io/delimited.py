"""CSV and its relatives. Once the layout is known, pandas parses them.

pandas pads a short row and shifts a long one in silence, so the width of each row is checked here.
"""

import io
import re
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NamedTuple

import numpy as np

from knncli.console import Note
from knncli.errors import InputError
from knncli.io import cells, layout, limits
from knncli.io.layout import Shape
from knncli.io.options import LoadOptions
from knncli.io.source import Declared, Layout, Request, Table, check_names, numeric_columns
from knncli.io.textfile import Record, TextFile, cells_of, is_blank, record_of, split_records
from knncli.text import counted, quoted

if TYPE_CHECKING:
    import pandas as pd

SEPARATOR_NAMES = {"\\t": "\t", "tab": "\t", "space": " ", "\\s+": " "}
PREVIEW_ROWS = 30


def read_delimited(request: Request, text: TextFile) -> Table:
    skipped = request.options.skip_rows or 0
    if request.options.sep is None:
        separator = layout.find_separator(islice(text.lines(), skipped, None))
    else:
        separator = _given_separator(request.options.sep)

    def records() -> Iterator[Record]:
        lines = islice(text.lines(), skipped, None)
        return split_records(lines, separator, request.source, skipped + 1)

    return read_records(records, separator, request, text)


def read_records(
    records: Callable[[], Iterable[Record]],
    separator: str,
    request: Request,
    text: TextFile | None = None,
) -> Table:
    """Work out the layout and parse. `text` is the file, if the records are its very lines."""
    head = layout.head_of(records(), separator)
    header, shape = layout.find_shape(head, separator, request.options.skip_rows, request)

    def data_records() -> Iterator[Record]:
        return (record for record in records() if record.line >= shape.first_line)

    decimal = request.options.decimal
    if decimal not in (None, ".", ","):
        raise InputError(f"--decimal must be '.' or ',', not {decimal!r}.")
    if decimal is None:
        marks, decimal = text.punctuation if text else set('".,'), "."
        if separator != "," or '"' in marks:  # otherwise no cell can hold a comma
            decimal = layout.find_decimal(data_records, marks, separator, request)
        if decimal == ",":
            note = "read the comma as the decimal mark. If that is wrong, pass --decimal '.'."
            request.note(f"{request.source}: {note}")

    sample = [record for record in head if record.line >= shape.first_line]
    parser = Parser(header, shape, decimal, request)
    table = parser.parse_file(text, sample) if text else None
    table = table or parser.parse_records(records())
    if not _ends_in_totals(table):
        return table
    if request.option == "--input":  # every row of an input gets its prediction
        request.note(f"{table.place(-1)} looks like a row of totals, so ignore its result.")
        return table
    request.note(f"{table.place(-1)} was left out, because it is a row of totals.")
    return table.take(slice(-1))


def read_cells(path: Path) -> tuple[Table, list[np.ndarray]]:
    """Read a CSV with a header. Give its table, and each column's (rows,) cells as text."""
    options = LoadOptions(str(path), header=True, decimal=".")
    request = Request(str(path), "", options, note=lambda _: None)
    table = read_delimited(request, TextFile(path, request.source, None))
    assert table.reread is not None
    columns = (column.tolist()[: len(table)] for column in table.reread(range(table.width)))
    return table, [np.array(list(map(str.strip, cells)), object) for cells in columns]


class Preview(NamedTuple):
    """What the first rows foretell about each column. A miss only costs a second pass.

    Attributes:
        words: The columns of text, in which `NA` may be a label.
        codes: The columns that may be a target, in which `01` is not `1`.
        missing_marks: How the other columns spell their missing numbers.
    """

    words: set[int]
    codes: set[int]
    missing_marks: set[str]


@dataclass(frozen=True)
class Parser:
    """Has pandas read the rows of a table whose layout is known.

    Each column of the frame holds either numbers, or its cells as they were typed.
    """

    header: list[str] | None
    shape: Shape
    decimal: str
    request: Request

    def parse_file(self, text: TextFile, sample: list[Record]) -> Table | None:
        """Hand pandas the file itself, or give None if any line may not be one whole row."""
        separator, width, first_line = self.shape[:3]
        lines = range(first_line, text.line_count + 1)
        if not sample or width == 1 or not separator.isascii():
            return None
        limits.check_table(text.source, cells=min(len(lines) * width, text.size))
        # pandas refuses a long row and pads a short one, which the count therefore shows.
        if separator == " ":
            is_even = text.count_words(first_line - 1) == len(lines) * width
        else:
            is_even = text.count_separators(separator, first_line - 1) == len(lines) * (width - 1)
        if not is_even or sample[0].width != width:
            return None
        try:
            table = self._parse(text.for_pandas, first_line - 1, lines, sample)
        except ValueError:
            return None
        last, header = table.cells(width - 1), self.shape.header
        if header and not isinstance(last, np.ndarray) and _holds(last, header[-1]).any():
            return None  # the header may be repeated
        # A space within quotes adds a word, and so could hide a short row from the count.
        is_doubtful = separator == " " and '"' in text.punctuation
        return None if _has_blank_row(table, width - 1 if is_doubtful else 0) else table

    def parse_records(self, records: Iterable[Record]) -> Table:
        """Check and tidy each row, and then hand pandas those."""
        request, separator = self.request, self.shape.separator
        is_input = request.option == "--input"
        rows = _even_rows(records, self.shape, request.source, request.note, is_input)
        if not rows:
            raise InputError(
                f"{request.source} has a header and no rows. Add some, or pass --no-header if "
                "that is data."
            )
        limits.check_table(request.source, cells=len(rows) * self.shape.width)
        sample = layout.head_of(rows, separator)
        if not separator.isascii():  # pandas' own parser takes a separator of one byte
            rows = [record_of(row.line, cells_of(row, separator)) for row in rows]
        content = "".join([row.text + "\n" for row in rows]).encode()
        return self._parse(partial(io.BytesIO, content), 0, [row.line for row in rows], sample)

    def _parse(
        self,
        content: Callable[[], Path | IO[bytes]],
        skipped: int,
        lines: Sequence[int],
        sample: list[Record],
    ) -> Table:
        import pandas as pd

        source, (separator, width) = self.request.source, self.shape[:2]
        check_names(self.header or (), source)
        typed: dict[int, pd.Series] = {}

        def read(**options: Any) -> pd.DataFrame:
            frame = self._read_csv(content(), skiprows=skipped, **options)
            if frame is None or len(frame) != len(lines):
                raise InputError(f"{source} has stray quotes. Close or remove them.")
            return frame

        def reread(indices: Sequence[int]) -> list[pd.Series]:
            if unread := sorted(set(indices) - typed.keys()):
                typed.update(read(usecols=unread, dtype=object, na_filter=False).items())
            return [typed[index] for index in indices]

        preview = self._preview(sample)
        marks = preview.missing_marks
        as_typed = preview.codes | preview.words if marks else preview.codes
        # Converters keep the text as `dtype` would, and cost a wide table much less.
        frame = read(na_values=["", *marks], converters=dict.fromkeys(as_typed, sys.intern))
        others = sorted(set(range(width)).difference(chain(*numeric_columns(frame))))
        if misread := [index for index in others if not _is_as_typed(frame[index], bool(marks))]:
            frame = pd.concat([frame.drop(columns=misread), *reread(misread)], axis=1)
            frame = frame.sort_index(axis=1)
        found = Layout(tuple(self.header) if self.header else None, separator, self.decimal)
        declared = Declared(missing_marks=frozenset(map(str.casefold, marks)))
        return Table(frame, source, np.arange(len(lines)), found, declared, lines, reread=reread)

    def _read_csv(self, content: Path | IO[bytes], **options: Any) -> "pd.DataFrame | None":
        import pandas as pd

        if tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1):
            options["float_precision"] = "round_trip"  # its default was off by a bit
        separator = self.shape.separator if self.shape.separator.isascii() else ","
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)  # such columns are read again
            try:
                return pd.read_csv(
                    content,
                    sep=r"\s+" if separator == " " else separator,
                    decimal=self.decimal,
                    header=None,
                    names=range(self.shape.width),
                    index_col=False,
                    compression=None,
                    keep_default_na=False,
                    skipinitialspace=True,
                    skip_blank_lines=self.shape.width > 1,
                    **options,
                )
            except pd.errors.ParserError:
                return None

    def _preview(self, sample: list[Record]) -> Preview:
        separator, width = self.shape[:2]
        rows = [cells_of(record, separator) for record in sample[:PREVIEW_ROWS]]
        preview = Preview(set(), set(), set())
        for index in layout.judged_columns(width):
            seen = {row[index] for row in rows if index < len(row)} - {""}
            marks = {cell for cell in seen if cell.casefold() in cells.MISSING}
            name = self.header[index].casefold() if self.header else ""
            may_be_target = index in (0, width - 1) or name in cells.TARGET_NAMES
            is_few = len(seen) <= PREVIEW_ROWS * 2 / 3
            if any(map(cells.is_word, seen)):
                preview.words.add(index)
            elif may_be_target and is_few and all(cell.lstrip("+-").isdigit() for cell in seen):
                preview.codes.add(index)
            elif marks != seen:
                preview.missing_marks.update(marks)
        return preview


def _even_rows(
    records: Iterable[Record], shape: Shape, source: str, note: Note, is_input: bool = False
) -> list[Record]:
    """Leave out what is not a data row, cut off trailing separators, and refuse ragged rows.

    The empty rows of an input stay, to keep the predictions in line with it.
    """
    separator, width, header = shape.separator, shape.width, shape.header
    header_word = max(header or [""], key=len).split('"')[0]
    rows, empties, repeats = [], [], 0
    for record in records:
        if record.line < shape.first_line:
            continue
        if is_blank(record, separator):
            empties.append(record)
        elif header and header_word in record.text and cells_of(record, separator) == header:
            repeats += 1
        else:
            rows.append(record if record.width == width else _trimmed(record, shape, source))
    if repeats:
        note(f"{source}: left out {counted(repeats, 'repeat')} of the header.")
    if is_input:
        # Spreadsheets pad the end with `,,,`, but a lone `""` is always a missing value.
        end = rows[-1].line if rows else 0
        kept = [empty.line for empty in empties if empty.line < end or empty.width == width == 1]
        if kept:
            note(f"{source}: kept {counted(len(kept), 'empty row')}, with every value missing.")
            text = separator.join(['""'] * width)
            rows = sorted(rows + [Record(line, text, width) for line in kept])
        if padding := len(empties) - len(kept):
            note(
                f"{source}: left out {counted(padding, 'empty row')} at the end. To have one "
                "predicted, write NA in it."
            )
    if rows and (spare := rows[-1].line - rows[0].line + 1 - len(rows) - repeats) > 0:
        blanks = spare - sum(row.text.count("\n") for row in rows[:-1])
        if blanks > 0:
            note(f"{source}: left out {counted(blanks, 'blank row')}.")
    return rows


def _trimmed(record: Record, shape: Shape, source: str) -> Record:
    row = cells_of(record, shape.separator)
    if len(row) < shape.width or any(row[shape.width :]):
        raise InputError(
            f"{source}, line {record.line} has {counted(len(row), 'cell')}, but {shape.model} "
            f"has {shape.width:,}: {quoted(record.text)}. Correct the row, and put quotes around "
            f"any cell that holds {shape.separator!r}. If the row is right, check --sep and "
            "--skip-rows."
        )
    return record_of(record.line, row[: shape.width], shape.separator)


def _is_as_typed(column: "pd.Series", has_marks: bool) -> bool:
    """pandas may have taken some of a column's cells for booleans, numbers or missing values."""
    from pandas.api.types import infer_dtype

    return infer_dtype(column) == "string" and not (has_marks and column.hasnans)


def _holds(column: "pd.Series", text: str) -> np.ndarray:
    """Mark the cells that are this text, apart from the space around them."""
    spellings = [cell for cell in column.dropna().unique().tolist() if cell.strip() == text]
    return (column.isin(spellings) | (column.isna() & (not text))).to_numpy()


def _has_blank_row(table: Table, first_column: int) -> bool:
    suspects = np.arange(len(table))
    for index in reversed(range(first_column, table.width)):
        column = table.cells(index)
        if isinstance(column, np.ndarray):
            suspects = suspects[np.isnan(column[suspects])]
        else:
            suspects = suspects[_holds(column.iloc[suspects], "")]
        if not len(suspects):
            return False
    return True


def _ends_in_totals(table: Table) -> bool:
    """Tell whether the last row is headed `Total`, and does add up the rows above it."""
    heading = cells.cell_text(np.asarray(table.cells(0)[-1:])[0])
    if len(table) < 3 or not re.fullmatch(r"(?i)(grand )?(totals?|sum):?", heading):
        return False
    for index in range(1, table.width):
        column = table.cells(index)
        if not isinstance(column, np.ndarray):
            parsed = [cells.number(cells.cell_text(cell), table.layout.decimal) for cell in column]
            column = np.array(parsed, float)
        with np.errstate(over="ignore", invalid="ignore"):
            if np.isclose(np.nansum(column[:-1], dtype=float), column[-1]):
                return True
    return False


def _given_separator(sep: str) -> str:
    separator = SEPARATOR_NAMES.get(sep.lower(), sep)
    if len(separator) != 1 or separator in '"\r\n\0':
        raise InputError(f"--sep must be one character, 'tab' or 'space', not {sep!r}.")
    return separator
