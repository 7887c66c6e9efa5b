"""The numbers in a table show whether its decimal mark is a point or a comma."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import islice

from knncli.columns.cells import OTHER_MARK, number
from knncli.errors import InputError
from knncli.io.layout import HEAD_ROWS
from knncli.io.records import Record, cells_of
from knncli.io.source import Request
from knncli.text import quoted

ENOUGH_VOTES = 300
_HUNDREDS = re.compile("[1-9][0-9]{2}")


def find_decimal(
    records: Callable[[], Iterable[Record]], marks: set[str], separator: str, request: Request
) -> str:
    """Go by the numbers that only one mark explains.

    `records` gives the data rows afresh, and `marks` holds the punctuation that they may have.
    """

    def cells_with(mark: str, most_rows: int | None = None) -> Iterator[tuple[int, int, str]]:
        marked = (
            record for record in islice(records(), most_rows) if _has(record, mark, separator)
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
        whole = (column for _, column, cell in cells_with("") if _HUNDREDS.fullmatch(cell))
        doubt = next((pointed[column] for column in whole if column in pointed), None)
    if doubt and not is_like_training:
        line, cell = doubt
        raise InputError(
            f"{request.source}, line {line}: {quoted(cell)} could be {re.sub('[.,]', '', cell)} "
            "or a fraction. Save it without thousands marks, or name the decimal mark of all your "
            "tables: --decimal . or --decimal ,"
        )
    return "," if doubt else "."


def _has(record: Record, mark: str, separator: str) -> bool:
    """Say whether the mark stands within a cell, and not just between cells."""
    between = record.width - 1 if mark == separator else 0
    return mark in record.text and record.text.count(mark) > between
