"""A workbook's first visible sheet is read like the CSV file that it would export.

`pandas.read_excel` is not used: it turns `#DIV/0!` and formulas with no stored value into silent
gaps, and pads every row to the width of the farthest cell.
"""

import warnings
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from typing import Any

from knncli.errors import InputError, MissingExtraError
from knncli.io import limits
from knncli.io.delimited import read_records
from knncli.io.frames import cell_text
from knncli.io.layout import HEAD_ROWS, used_width
from knncli.io.records import record_of
from knncli.io.source import Request, Source
from knncli.io.streams import unreadable_as
from knncli.text import quoted

SHEET_ROWS = 2**20  # all that Excel allows


def read_excel(request: Request) -> Source:
    with unreadable_as(request.source), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about styles, which play no part here
        rows: dict[int, list[str]] = {}
        formulas: dict[int, list[int]] = {}
        for line, row in _sheet_rows(request, with_formulas=True):
            rows[line] = [cell_text(cell.value) for cell in row]
            if places := [at for at, cell in enumerate(row) if cell.data_type == "f"]:
                formulas[line] = places
        if formulas:
            _fill_in_results(rows, formulas, request)

    filled = [line for line, row in rows.items() if any(row)]
    width = max((used_width(rows[line]) for line in filled[:HEAD_ROWS]), default=0)
    limits.check_table(request.source, cells=len(filled) * width)
    first, last = (request.spec.skip_rows or 0) + 1, max(filled, default=0)
    records = []
    for line in range(first, last + 1):
        row = rows.get(line, [])
        row = row[: used_width(row)]
        records.append(record_of(line, row + [""] * (width - len(row)) if row else ["", ""]))
    return Source(read_records(lambda: records, ",", request))


def _fill_in_results(
    rows: dict[int, list[str]], formulas: dict[int, list[int]], request: Request
) -> None:
    for line, row in _sheet_rows(request, with_formulas=False):
        for at in formulas.get(line, ()):
            if row[at].value is None and row[at].data_type == "n":  # an empty result is text
                raise InputError(
                    f"{request.source}, cell {row[at].coordinate} is a formula with no stored "
                    "value. Open the workbook in a spreadsheet program and save it."
                )
            rows[line][at] = cell_text(row[at].value)


def _sheet_rows(request: Request, *, with_formulas: bool) -> Iterator[tuple[int, Any]]:
    """Yield the number and the cells of each row that the file lists."""
    try:
        from openpyxl import load_workbook
    except ImportError as error:
        raise MissingExtraError("Reading xlsx", "formats") from error
    with (
        request.path.open("rb") as stream,
        closing(load_workbook(stream, read_only=True, data_only=not with_formulas)) as book,
    ):
        sheet = next(sheet for sheet in book.worksheets if sheet.sheet_state == "visible")
        if with_formulas and (count := len(book.worksheets)) > 1:
            request.note(
                f"{request.source} has {count} sheets. Only the first, {quoted(sheet.title)}, "
                "was read."
            )
        sheet.reset_dimensions()  # some programs record a wrong size
        cells = 0
        for line, row in enumerate(islice(sheet.iter_rows(), SHEET_ROWS), 1):
            if row:
                cells += len(row)
                limits.check_sheet(request.source, cells)
                yield line, row
