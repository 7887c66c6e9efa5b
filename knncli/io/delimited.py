"""pandas parses CSV and its relatives, once the layout is known."""

import io
import re
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NamedTuple

import numpy as np

from knncli.columns import cells
from knncli.columns.column import Column, Rows, Texts
from knncli.columns.table import Layout, Table, column_names, words_of
from knncli.errors import InputError
from knncli.io import frames, layout, limits
from knncli.io.decimals import find_decimal
from knncli.io.records import Record, Shape, cells_of, even_rows, record_of, split_records
from knncli.io.source import Request, Source
from knncli.io.streams import TextFile

if TYPE_CHECKING:
    import pandas as pd

SEPARATOR_NAMES = {"\\t": "\t", "tab": "\t", "space": " ", "\\s+": " "}
PREVIEW_ROWS = 30

Records = Callable[[], Iterable[Record]]


def read_delimited(request: Request) -> Source:
    text, skipped = request.text, request.spec.skip_rows or 0
    if request.spec.sep is None:
        separator = layout.find_separator(islice(text.lines(), skipped, None))
    else:
        separator = _given_separator(request.spec.sep)

    def records() -> Iterator[Record]:
        lines = islice(text.lines(), skipped, None)
        return split_records(lines, separator, request.source, skipped + 1)

    return Source(read_records(records, separator, request, text))


def read_cells(path: Path) -> tuple["pd.DataFrame", str]:
    """Every cell of a CSV with a header, as stripped text, and the separator that was found.

    The frame's columns are the header, and its index is the line number of each row.
    """
    import pandas as pd

    text = TextFile(path, repr(str(path)), None)
    separator = layout.find_separator(text.lines())
    records = list(split_records(text.lines(), separator, text.source))
    head = layout.head_of(records, separator)
    if not head:
        raise InputError(f"{text.source} is empty.")
    header, line = cells_of(head[0], separator), head[0].line
    header = header[: layout.used_width(header)]
    shape = Shape(separator, len(header), line + 1, f"the header on line {line}", header)
    rows = even_rows(records, shape, text.source, lambda _: None)
    cells = [cells_of(row, separator) for row in rows]
    return pd.DataFrame(cells, [row.line for row in rows], header, dtype=object), separator


def read_records(
    records: Records, separator: str, request: Request, text: TextFile | None = None
) -> Table:
    """Work out the layout and parse. `text` is the file, if the records are its very lines."""
    head = layout.head_of(records(), separator)
    header, shape = layout.find_shape(head, separator, request.spec.skip_rows, request)

    def data_records() -> Iterator[Record]:
        return (record for record in records() if record.line >= shape.first_line)

    decimal = request.spec.decimal
    if decimal not in (None, ".", ","):
        raise InputError(f"--decimal must be '.' or ',', not {decimal!r}.")
    if decimal is None:
        marks = text.punctuation if text else set('".,')
        may_hold_commas = separator != "," or '"' in marks
        decimal = find_decimal(data_records, marks, separator, request) if may_hold_commas else "."
        if decimal == ",":
            note = "read the comma as the decimal mark. If that is wrong, pass --decimal '.'."
            request.note(f"{request.source}: {note}")

    sample = [record for record in head if record.line >= shape.first_line]
    parser = Parser(header, shape, decimal, request)
    table = parser.parse_as_it_is(text, sample) if text else None
    table = table or parser.parse_evened(records())
    if not _ends_in_totals(table):
        return table
    if request.option == "--input":  # every row of an input gets its prediction
        request.note(f"{table.rows.place(-1)} looks like a row of totals, so ignore its result.")
        return table
    request.note(f"{table.rows.place(-1)} was left out, because it is a row of totals.")
    return table.take(slice(-1))


def _ends_in_totals(table: Table) -> bool:
    """Tell whether the last row is headed `Total`, and does add up the rows above it."""
    heading = table.columns[0].take(slice(-1, None)).texts.values[0]
    if len(table.rows) < 3 or not re.fullmatch(r"(?i)(grand )?(totals?|sum):?", heading):
        return False
    amounts = (column.numbers for column in table.columns[1:] if column.is_numeric)
    return any(np.isclose(np.nansum(numbers[:-1]), numbers[-1]) for numbers in amounts)


class Preview(NamedTuple):
    """The first rows foretell how to read each column. A miss only costs a second pass.

    Attributes:
        words: The columns of text, in which `NA` may be a label.
        codes: The columns that may be a target, in which `01` is not `1`.
        gap_marks: How each other column spells its missing numbers.
    """

    words: set[int]
    codes: set[int]
    gap_marks: dict[int, set[str]]


@dataclass(frozen=True)
class Parser:
    """A parser holds a table's layout, and has pandas read its rows."""

    header: list[str] | None
    shape: Shape
    decimal: str
    request: Request

    def parse_as_it_is(self, text: TextFile, sample: list[Record]) -> Table | None:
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
        last = table.columns[-1].values
        if self.shape.header and isinstance(last, Texts) and self.shape.header[-1] in last.values:
            return None
        # A space within quotes adds a word, and so could hide a short row from the count.
        is_doubtful = separator == " " and '"' in text.punctuation
        return (
            None if _has_blank_row(table.columns[-1:] if is_doubtful else table.columns) else table
        )

    def parse_evened(self, records: Iterable[Record]) -> Table:
        source, separator = self.request.source, self.shape.separator
        rows = even_rows(records, self.shape, source, self.request.note)
        if not rows:
            raise InputError(
                f"{source} has a header and no rows. Add some, or pass --no-header if that is data."
            )
        limits.check_table(source, cells=len(rows) * self.shape.width)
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
        separator, width = self.shape[:2]

        def read(**options: Any) -> Any:
            frame = self._read_csv(content(), skiprows=skipped, **options)
            if len(frame) != len(lines):
                raise InputError(f"{self.request.source} has stray quotes. Close or remove them.")
            return frame

        def reread(indices: Sequence[int]) -> list[Texts]:
            typed = read(usecols=indices, dtype=object, na_filter=False).to_numpy()
            return [frames.texts_of(column) for column in typed.T]

        preview = self._preview(sample)
        marks: set[str] = set().union(*preview.gap_marks.values())
        as_typed = preview.codes | preview.words if marks else preview.codes
        # Converters keep the text as `dtype` would, and cost a wide table much less.
        frame = read(na_values=["", *marks], converters=dict.fromkeys(as_typed, sys.intern))
        values: dict[int, Any] = frames.numeric_columns(frame)
        for index in (preview.words | preview.codes).difference(values):
            if _is_as_typed(frame[index], has_marks=bool(marks)):
                values[index] = frames.texts_of(frame[index])
        if leftover := [index for index in range(width) if index not in values]:
            values.update(zip(leftover, reread(leftover), strict=True))
        rows = Rows.all_of(self.request.source, len(lines), lines)
        names = column_names(self.header, width)
        columns = [Column(names[at], values[at], rows, self.decimal) for at in range(width)]
        for index, marks in preview.gap_marks.items():
            columns[index].gap_marks = frozenset(map(str.casefold, marks))
        header = tuple(self.header) if self.header else None
        found = Layout(header, separator, self.decimal, words_of(columns))
        return Table(columns, rows, found, reread=reread)

    def _read_csv(self, content: Path | IO[bytes], **options: Any) -> Any:
        import pandas as pd

        if tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1):
            options["float_precision"] = "round_trip"  # its default was off by a bit
        separator = self.shape.separator if self.shape.separator.isascii() else ","
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)  # such columns are read again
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

    def _preview(self, sample: list[Record]) -> Preview:
        separator, width = self.shape[:2]
        rows = [cells_of(record, separator) for record in sample[:PREVIEW_ROWS]]
        preview = Preview(set(), set(), {})
        for index in layout.judged_columns(width):
            seen = {row[index] for row in rows if index < len(row)} - {""}
            gaps = {cell for cell in seen if cell.casefold() in cells.MISSING}
            name = self.header[index].casefold() if self.header else ""
            may_be_target = index in (0, width - 1) or name in cells.TARGET_NAMES
            is_few = len(seen) <= PREVIEW_ROWS * 2 / 3
            if any(map(cells.is_word, seen)):
                preview.words.add(index)
            elif may_be_target and is_few and all(cell.lstrip("+-").isdigit() for cell in seen):
                preview.codes.add(index)
            elif gaps and gaps != seen:
                preview.gap_marks[index] = gaps
        return preview


def _is_as_typed(series: Any, has_marks: bool) -> bool:
    """pandas may have taken some of a column's cells for booleans, numbers or gaps."""
    from pandas.api.types import infer_dtype

    return infer_dtype(series) == "string" and not (has_marks and series.hasnans)


def _has_blank_row(columns: list[Column]) -> bool:
    suspects = np.arange(len(columns[0]))
    for column in reversed(columns):
        if isinstance(column.values, Texts):
            suspects = suspects[column.values.where(lambda cell: not cell)[suspects]]
        else:
            suspects = suspects[np.isnan(column.values[suspects])]
        if not len(suspects):
            return False
    return True


def _given_separator(sep: str) -> str:
    separator = SEPARATOR_NAMES.get(sep.lower(), sep)
    if len(separator) != 1 or separator in '"\r\n\0':
        raise InputError(f"--sep must be one character, 'tab' or 'space', not {sep!r}.")
    return separator
