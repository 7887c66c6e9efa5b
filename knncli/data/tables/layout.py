"""Work out a table's separator, title rows, header and decimal mark."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from itertools import islice

from knncli.data.tables.cells import OTHER_MARK, TARGET_NAMES, is_number, is_word, number
from knncli.data.tables.records import cells_of, is_blank, split_records
from knncli.data.tables.table import folded, quoted
from knncli.errors import InputError

Row = list[str]

SEPARATORS = "\t;|, "  # the first wins a tie: a comma is the likeliest to be part of a cell
HEAD_ROWS = 200
HEAD_CHARACTERS = 100_000
_HUNDREDS = re.compile(r"(?<![^\0 ])[1-9][0-9]{2}(?![^\0 ])")


def head_of(lines: Iterable[str]) -> list[str]:
    """The first lines: enough to show the layout, and fewer where they are long."""
    head: list[str] = []
    size = filled = 0
    for line in lines:
        head.append(line)
        size += len(line)
        filled += not line.isspace()
        if filled >= HEAD_ROWS or (size > HEAD_CHARACTERS and filled >= 10):
            break
    return head


def find_separator(head: list[str]) -> str:
    """The one that gives rows of one width, and cells that are numbers."""

    def score(separator: str) -> float:
        rows = []
        with suppress(InputError):  # the head may end within quotes
            for _, record in split_records(head, separator, ""):
                if not is_blank(record):
                    rows.append(cells_of(record))
        widths = Counter(len(row) for row in rows if len(row) > 1)
        if 2 * widths.total() < len(rows) or not rows:
            return 0
        cells = [cell for row in rows[-10:] for cell in row[:100]]
        numbers = sum(map(is_number, cells)) / len(cells)
        if separator == " " and not numbers:
            return 0  # words with spaces between them are more likely one column
        if separator == " " and all(any(map(_holds_cells, row)) for row in rows[-10:]):
            return 0  # the space in `12 kg,a` is within a cell
        return max(widths.values()) / len(rows) + numbers

    text = "".join(head)
    scores = {separator: score(separator) for separator in SEPARATORS if separator in text}
    best = max(scores, key=scores.__getitem__, default=",")
    return best if scores.get(best) else ","


def known_header(rows: list[Row], known_names: Collection[str]) -> int | None:
    """The first row that repeats the training table's column names."""
    known = {folded(name) for name in known_names if is_word(name)}
    for index, row in enumerate(rows if known else ()):
        if 2 * len(known.intersection(map(folded, row))) > min(len(known), len(row)):
            return index
    return None


def count_titles(rows: list[Row]) -> int:
    """How many rows stand above the table."""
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


def is_header(row: Row, below: list[Row], place: str, may_be_numbered: bool) -> bool:
    """`may_be_numbered`: whether even a bare `0,1` counts as the header that pandas writes."""
    numbers = [cell for cell in row if is_number(cell)]
    words = {column: cell for column, cell in enumerate(row) if is_word(cell)}
    values = {column: Counter(_column(below, column)) for column in words}
    recurring = sum(cell in values[column] for column, cell in words.items())
    if any(cell.casefold() in TARGET_NAMES for cell in words.values()) and not recurring:
        return True
    if not numbers:
        return _names_numbers(row, below) or 2 * recurring < len(words)
    if recurring:
        return False
    is_from_pandas = numbers == [str(column) for column in range(len(numbers))]
    least = 2 if may_be_numbered and not words else 3
    if _names_numbers(row, below) or (is_from_pandas and len(numbers) >= least):
        return True
    for column, cell in words.items():
        if len(below) >= 20 and min(values[column].values(), default=0) >= 5:
            raise InputError(
                f"{place} could be names or data: it holds numbers, but {quoted(cell)} is unlike "
                "the values below it. Pass --header or --no-header."
            )
    return False


def find_decimal(
    records: Sequence[str], lines: Sequence[int], separator: str, source: str, usual: str | None
) -> str:
    """The mark that the numbers show. `usual` settles a file with nothing but `1,234`."""
    if separator == "," and not any("," in record for record in records):
        return "."
    votes: Counter[str] = Counter()
    doubt = None
    pointed: dict[int, tuple[int, str]] = {}  # by column, the first cell like 1.234
    for mark, other in OTHER_MARK.items():
        marked = (pair for pair in zip(lines, records, strict=True) if mark in pair[1])
        for line, record in islice(marked, HEAD_ROWS):
            for column, cell in enumerate(cells_of(record)):
                if mark not in cell or number(cell, mark) is None:
                    continue
                if number(cell, other) is None:
                    votes[mark] += 1
                elif mark == "," or separator == ";" or usual:
                    doubt = doubt or (line, cell)
                elif separator != ",":
                    pointed.setdefault(column, (line, cell))
            if votes[mark] > 1000:
                break
    if votes:
        return "," if votes[","] > votes["."] and not (votes["."] and separator == ",") else "."
    # 1.184 is an ordinary fraction, unless its column also has the likes of 692.
    for record in islice(filter(_HUNDREDS.search, records), HEAD_ROWS if pointed else 0):
        for column, cell in enumerate(cells_of(record)):
            if _HUNDREDS.fullmatch(cell):
                doubt = doubt or pointed.get(column)
    if doubt and not usual:
        line, cell = doubt
        raise InputError(
            f"{source}, line {line}: {quoted(cell)} could be {re.sub('[.,]', '', cell)} or a "
            "fraction. Save it without thousands marks, or name the decimal mark of all your "
            "tables: --decimal . or --decimal ,"
        )
    return usual if doubt and usual else "."


def used_width(row: Row) -> int:
    """Without the empty cells that trailing separators leave."""
    return next((width for width in range(len(row), 0, -1) if row[width - 1]), 0)


def _holds_cells(cell: str) -> bool:
    return " " not in cell and any(mark in cell for mark in ",;|") and not is_number(cell)


def _names_numbers(row: Row, below: list[Row]) -> bool:
    """Whether the row has a word at the top of a column of numbers."""
    for column, cell in enumerate(row):
        if is_word(cell):
            cells = _column(below[:20], column)
            numbers = sum(map(is_number, cells))
            if numbers > 4 * sum(map(is_word, cells)):
                return True
    return False


def _column(rows: list[Row], column: int) -> list[str]:
    return [row[column] for row in rows if column < len(row)]


def _filled(row: Row) -> int:
    return sum(map(bool, row))


def _commonest(widths: Iterable[int]) -> int:
    return max(Counter(widths).items(), key=lambda item: (item[1], item[0]))[0]
