"""The first rows of a table show its separator, title rows, header and decimal mark.

The sniffers of `csv`, pandas and DuckDB misread title rows and decimal commas, so this is our own.
"""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from itertools import islice, pairwise
from typing import NamedTuple, TypeVar

from knncli.errors import InputError
from knncli.io.cells import OTHER_MARK, TARGET_NAMES, folded, is_number, is_word, number
from knncli.io.source import Request
from knncli.io.textfile import Record, cells_of, is_blank, split_records
from knncli.text import counted, quoted

Row = list[str]
Item = TypeVar("Item")

SEPARATORS = "\t;|, "  # the first wins a tie: a comma is the likeliest to be part of a cell
HEAD_ROWS = 200
HEAD_CHARACTERS = 100_000
JUDGED_COLUMNS = 100  # at each end of a wide table
ENOUGH_VOTES = 300  # for a decimal mark


class Shape(NamedTuple):
    """Where a table's rows start, and what each must look like.

    Attributes:
        model: The line that shows the width, for messages.
        header: The header's cells, if rows that repeat it are to be left out.
    """

    separator: str
    width: int
    first_line: int
    model: str
    header: list[str] | None = None


def head_of(records: Iterable[Record], separator: str) -> list[Record]:
    filled = (record for record in records if not is_blank(record, separator))
    return _enough(filled, lambda record: len(record.text))


def _enough(rows: Iterable[Item], length: Callable[[Item], int]) -> list[Item]:
    """Take enough rows to show the layout, and fewer where they are long."""
    head, size = [], 0
    for row in islice(rows, HEAD_ROWS):
        head.append(row)
        size += length(row)
        if size > HEAD_CHARACTERS and len(head) >= 10:
            break
    return head


def find_separator(lines: Iterable[str]) -> str:
    """Choose the separator that gives rows of one width, and cells that are numbers."""
    head = _enough(filter(str.strip, lines), len)
    present = [separator for separator in SEPARATORS if any(separator in line for line in head)]
    if present in ([], [","]):
        return ","
    scores = {separator: _score(head, separator) for separator in present}
    best = max(scores, key=scores.__getitem__)
    if present == ["\t"] and len({line.count("\t") for line in head}) > 1:
        is_aligned = len({len(line.split()) for line in head}) == 1  # by runs of tabs
        return " " if is_aligned else "\t"
    return best if scores[best] else ","


def _score(head: list[str], separator: str) -> float:
    """Add the share of rows that have the usual width to the share of cells that are numbers."""
    records = []
    with suppress(InputError):  # the head may end within quotes
        for record in split_records(head, separator, ""):
            if not is_blank(record, separator):
                records.append(record)
    widths = Counter(record.width for record in records if record.width > 1)
    if 2 * widths.total() < len(records) or not records:
        return 0
    rows = [cells_of(record, separator)[:JUDGED_COLUMNS] for record in records[-10:]]
    # Empty cells do not count, or a gap would speak for the spaces, which swallow it.
    numbers = sum(is_number(cell) for row in rows for cell in row) / max(1, sum(map(_filled, rows)))
    if separator == " " and not numbers:
        return 0  # words with spaces between them are more likely one column
    if separator == " " and all(any(map(_holds_cells, row)) for row in rows):
        return 0  # the space in `12 kg,a` is within a cell
    return max(widths.values()) / len(records) + numbers


def find_shape(
    head: list[Record], separator: str, skipped: int | None, request: Request
) -> tuple[Row | None, Shape]:
    """Find the column names, if there are any, and the shape of the rows below them.

    `skipped` is the number of lines above the table, if the user gave it.
    """
    source, training = request.source, request.training
    if not head:
        after = f" after --skip-rows {skipped}" if skipped else ""
        raise InputError(f"{source} is empty{after}. A table needs one row for each example.")
    rows = [cells_of(record, separator) for record in head]
    known = _known_header(rows, training.header or ()) if training else None
    start = _count_titles(rows) if known is None and skipped is None else known or 0
    has_header = True if known is not None else request.options.header
    # A header such as `letter,,,,` looks like a title.
    if known is None and has_header is not False and start and _names_only_labels(rows, start - 1):
        start, has_header = start - 1, True
    if start:
        request.note(
            f"{source}: skipped {counted(start, 'title row')} above the table. Use --skip-rows "
            "to skip a different number."
        )
    first, *below = rows[start:]
    line = head[start].line
    if has_header is None:
        has_header = _guess_header(first, below, f"{source}, line {line}", request)

    names = _column_names(first, below) if has_header else first
    width = min(len(names), max(map(used_width, [names, *below])))
    if not has_header:
        top = line if start or request.option != "--input" else (skipped or 0) + 1
        return None, Shape(separator, width, top, f"line {line}")
    if len(below) > 1:
        _check_header(names, below, source, line, head[start + 1].line)
    repeated = first if any(map(is_word, first)) else None
    top = line + 1 + head[start].text.count("\n")
    return names[:width], Shape(separator, width, top, f"the header on line {line}", repeated)


def _names_only_labels(rows: list[Row], index: int) -> bool:
    """Tell whether a row is as wide as the data below it, and names only a column of labels."""
    row, first, *later = rows[index:]
    if len(row) != len(first) or used_width(row) != 1 or row[0].startswith("#"):
        return False
    labels = _column([first, *later], 0)
    are_labels = all(is_word(cell) or cell.isdecimal() for cell in labels)
    is_data = any(map(is_number, first)) and not _names_numbers(first, later)
    return is_data and are_labels and 2 * len(set(labels)) <= len(labels)


def _check_header(names: Row, below: list[Row], source: str, line: int, next_line: int) -> None:
    """Name a fault of the header, which would otherwise be blamed on the rows below it."""
    if min(map(used_width, below)) > len(names):
        raise InputError(
            f"{source}: the header on line {line} has {counted(len(names), 'name')}, but line "
            f"{next_line} has {len(below[0]):,} cells, and no row below fits it either. Add the "
            f"missing name, or pass --skip-rows {line} --no-header."
        )
    second, *data = below
    if len(data) < 10 or second == names or any(map(is_number, second)):
        return
    numeric = [at for at in judged_columns(len(second)) if _holds_numbers(data, at)]
    if len(numeric) > 1 and all(is_word(second[at]) for at in numeric):
        raise InputError(
            f"{source} has two header rows, on lines {line} and {next_line}. Pass --skip-rows "
            f"{next_line - 1} to use the second, or remove one."
        )


def _guess_header(first: Row, below: list[Row], place: str, request: Request) -> bool:
    training = request.training
    # An input may be too short for its values to recur, but the training table has them.
    known = set(training.words if training else ())
    familiar = sum(cell in known and is_word(cell) for cell in first)
    may_be_numbered = training is None or "0" in (training.header or ())
    has_header = 2 * familiar <= len(first) and _is_header(first, below, place, may_be_numbered)
    if not has_header:
        request.note(
            f"{place} was taken as data, not as a header. If it holds column names, pass --header."
        )
    elif training is not None or any(map(is_number, first[:JUDGED_COLUMNS])):
        request.note(
            f"{place} was taken as a header, not as data. If it is data, pass --no-header."
        )
    return has_header


def _column_names(header: Row, below: list[Row]) -> Row:
    if below and header[0] == "#" and len(header) == len(below[0]) + 1:
        return header[1:]  # NumPy writes the header as a comment
    if len(below) > 1 and _has_row_names(header, below):
        return ["", *header]
    return [header[0].removeprefix("# "), *header[1:]]


def _has_row_names(header: Row, below: list[Row]) -> bool:
    """R writes no name above its row names, which are distinct words or rising whole numbers."""
    if any(len(row) != len(header) + 1 for row in below) or not any(row[-1] for row in below):
        return False
    names = _column(below, 0)
    if all(name.isdecimal() and len(name) < 10 for name in names):
        is_long_or_counts = len(names) >= 20 or names[:2] == ["1", "2"]
        return is_long_or_counts and all(int(a) < int(b) for a, b in pairwise(names))
    return len(set(names)) == len(names) >= 20 and all(map(is_word, names))


def _known_header(rows: list[Row], known_names: Collection[str]) -> int | None:
    """Find the first row that repeats the training table's column names."""
    known = {folded(name) for name in known_names if is_word(name)}
    for index, row in enumerate(rows if known else ()):
        if 2 * len(known.intersection(map(folded, row))) > min(len(known), len(row)):
            return index
    return None


def _count_titles(rows: list[Row]) -> int:
    """Count the rows that stand above the table."""
    lower_half = rows[len(rows) // 2 :]
    width = _commonest(map(used_width, lower_half))
    padded_width = _commonest(map(len, lower_half))
    for index, row in enumerate(rows[:-1]):
        below = rows[index + 1 :]
        if row[0].startswith("#") and _names_numbers(below[0], below[1:]):
            continue
        if len(row) >= width and used_width(row) <= padded_width and 2 * _filled(row) > width:
            if _names_numbers(row, below) or not any(map(is_number, row)):
                return index
            break
    # With no header to go by, skip only what cannot be a damaged row: a lone line of text.
    first_cells = Counter(row[0] for row in rows)
    for index, row in enumerate(rows[:-1]):
        is_lone_text = _filled(row) == 1 and is_word(row[0]) and first_cells[row[0]] == 1
        is_comment = row[0].startswith("#") and _filled(row) < width
        if width == 1 or not (is_lone_text or is_comment):
            return index
    return len(rows) - 1


def _is_header(row: Row, below: list[Row], place: str, may_be_numbered: bool) -> bool:
    """If `may_be_numbered`, even a bare `0,1` counts as the header that pandas writes."""
    judged = judged_columns(len(row))
    numbers = [column for column in judged if is_number(row[column])]
    words = {column: row[column] for column in judged if is_word(row[column])}
    recurring = sum(cell in _column(below, column) for column, cell in words.items())
    if any(cell.casefold() in TARGET_NAMES for cell in words.values()) and not recurring:
        return True
    if not numbers:
        return _names_numbers(row, below) or 2 * recurring < len(words)
    if recurring:
        return False
    first_numbers = [row[column] for column in numbers if column < JUDGED_COLUMNS]
    is_from_pandas = first_numbers == [str(place) for place in range(len(first_numbers))]
    least = 2 if may_be_numbered and not words else 3
    if _names_numbers(row, below) or (is_from_pandas and len(first_numbers) >= least):
        return True
    # Columns may also be numbered from 1 beside a named one, as in `kind,1,2,3`.
    counts_from_one = first_numbers == [str(place + 1) for place in range(len(first_numbers))]
    names_labels = any(2 * len(set(_column(below, column))) <= len(below) for column in words)
    if counts_from_one and names_labels and len(first_numbers) >= 3 and len(below) >= 10:
        return True
    for column, cell in words.items():
        values = Counter(_column(below, column))
        is_stray = folded(cell).rstrip(".") in map(folded, values)
        if len(below) >= 20 and min(values.values(), default=0) >= 5 and not is_stray:
            raise InputError(
                f"{place} could be column names or data: it holds numbers, but {quoted(cell)} is "
                "unlike the values below it. Pass --header if it holds names, or --no-header if "
                "it is data."
            )
    return False


def judged_columns(width: int) -> list[int]:
    return [*range(width)[:JUDGED_COLUMNS], *range(JUDGED_COLUMNS, width)[-JUDGED_COLUMNS:]]


def used_width(row: Row) -> int:
    """Count the cells, without the empty ones that trailing separators leave."""
    return next((width for width in range(len(row), 0, -1) if row[width - 1]), 0)


def _holds_cells(cell: str) -> bool:
    return " " not in cell and any(mark in cell for mark in ",;|") and not is_number(cell)


def _names_numbers(row: Row, below: list[Row]) -> bool:
    """Say whether the row has a word at the top of a column of numbers."""
    return any(is_word(row[at]) and _holds_numbers(below, at) for at in judged_columns(len(row)))


def _holds_numbers(rows: list[Row], column: int) -> bool:
    cells = _column(rows[:20], column)
    return sum(map(is_number, cells)) > 4 * sum(map(is_word, cells))


def _column(rows: list[Row], column: int) -> list[str]:
    return [row[column] for row in rows if column < len(row)]


def _filled(row: Row) -> int:
    return sum(map(bool, row))


def _commonest(widths: Iterable[int]) -> int:
    return max(Counter(widths).items(), key=lambda item: (item[1], item[0]))[0]


def find_decimal(
    records: Callable[[], Iterable[Record]], marks: set[str], separator: str, request: Request
) -> str:
    """Choose the decimal mark by the numbers that only one mark explains.

    `records` gives the data rows afresh, and `marks` holds the punctuation that they may have.
    """

    def cells_with(mark: str, most_rows: int | None = None) -> Iterator[tuple[int, int, str]]:
        marked = (
            record
            for record in islice(records(), most_rows)
            if _is_in_a_cell(record, mark, separator)
        )
        for record in islice(marked, HEAD_ROWS):
            for column, cell in enumerate(cells_of(record, separator)):
                if mark in cell:
                    yield record.line, column, cell

    # A file with another separator was saved with other settings, so its mark may differ too.
    training = request.training
    is_like_training = training and (training.decimal, training.separator) == (",", separator)
    votes: Counter[str] = Counter()
    doubt = None
    pointed: dict[int, tuple[int, str]] = {}  # by column, the first cell like 1.234
    for mark, other in OTHER_MARK.items():
        most_rows = HEAD_ROWS if votes["."] > HEAD_ROWS / 2 else None
        for line, column, cell in cells_with(mark, most_rows) if mark in marks else ():
            if number(cell, mark) is None:
                continue
            if number(cell, other) is None:
                votes[mark] += 1
            elif mark == "," or separator == ";" or is_like_training:
                doubt = doubt or (line, cell)
            elif separator != ",":
                pointed.setdefault(column, (line, cell))
            if votes[mark] > ENOUGH_VOTES:
                break
    if votes:
        return "," if votes[","] > votes["."] and not (votes["."] and separator == ",") else "."
    if pointed and not doubt:  # 1.184 is an ordinary fraction, unless its column also has 692
        whole = (
            column for _, column, cell in cells_with("") if re.fullmatch("[1-9][0-9]{2}", cell)
        )
        doubt = next((pointed[column] for column in whole if column in pointed), None)
    if doubt and not is_like_training:
        line, cell = doubt
        raise InputError(
            f"{request.source}, line {line}: {quoted(cell)} could be {re.sub('[.,]', '', cell)} "
            "or a fraction. Save it without thousands marks, or name the decimal mark of all your "
            "tables: --decimal . or --decimal ,"
        )
    return "," if doubt else "."


def _is_in_a_cell(record: Record, mark: str, separator: str) -> bool:
    """Say whether the mark stands within a cell, and not just between cells."""
    between = record.width - 1 if mark == separator else 0
    return mark in record.text and record.text.count(mark) > between
