"""The other formats of tables: Excel, ARFF, Orange and libsvm.

The first three become records, so that their cells are read just as those of a CSV file are.
"""

import io
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from knncli.errors import InputError, MissingExtraError
from knncli.io import limits
from knncli.io.cells import MISSING, TARGET_NAMES, cell_text, folded
from knncli.io.delimited import Parser, read_records
from knncli.io.layout import HEAD_ROWS, Shape, used_width
from knncli.io.source import Declared, Request, Source, Table, from_array, unreadable_as
from knncli.io.textfile import Record, TextFile, record_of, split_records
from knncli.text import counted, quoted

# Excel

SHEET_ROWS = 2**20  # all that Excel allows

Sheet = dict[int, list[str]]
"""The text of the cells of each row that a sheet lists, by the row's number."""


def read_excel(request: Request) -> Source:
    """Read a workbook's first visible sheet like the CSV file that it would export."""
    with unreadable_as(request.source), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about styles, which play no part here
        sheet = _read_xls(request) if request.ending == ".xls" else _read_xlsx(request)
    rows = {line: row[: used_width(row)] for line, row in sheet.items() if any(row)}
    width = max(map(len, islice(rows.values(), HEAD_ROWS)), default=0)
    # Only in an input does an empty row count, since it gets a prediction.
    lines = range(1, max(rows, default=0) + 1) if request.option == "--input" else list(rows)
    limits.check_table(request.source, cells=len(lines) * width)
    records = []
    for line in lines:
        if line > (request.options.skip_rows or 0):
            row = rows.get(line)
            records.append(record_of(line, row + [""] * (width - len(row)) if row else ["", ""]))
    return Source(read_records(lambda: records, ",", request))


def _read_xls(request: Request) -> Sheet:
    import pandas as pd

    try:
        book = pd.ExcelFile(request.path, "xlrd", engine_kwargs={"logfile": io.StringIO()})
    except ImportError as error:
        raise MissingExtraError("Reading xls", "formats") from error
    with book:
        name = next(sheet.name for sheet in book.book.sheets() if not sheet.visibility)
        _note_sheets(request, len(book.sheet_names), name)
        frame = book.parse(name, header=None, dtype=object, na_filter=False)
    # A blank cell is empty text, so what pandas gives as missing is an error such as #DIV/0!.
    rows = frame.mask(frame.isna(), "#ERROR!").to_numpy()
    return {line: list(map(cell_text, row)) for line, row in enumerate(rows, 1)}


def _read_xlsx(request: Request) -> Sheet:
    """Not through pandas, which pads each row to the farthest cell and hides unsaved formulas."""
    sheet: Sheet = {}
    formulas: dict[int, list[int]] = {}
    for line, row in _xlsx_rows(request, with_formulas=True):
        sheet[line] = [cell_text(cell.value) for cell in row]
        if places := [at for at, cell in enumerate(row) if cell.data_type == "f"]:
            formulas[line] = places
    for line, row in _xlsx_rows(request, with_formulas=False) if formulas else ():
        for at in formulas.get(line, ()):
            if row[at].value is None and row[at].data_type == "n":  # an empty result is text
                raise InputError(
                    f"{request.source}, cell {row[at].coordinate} is a formula with no stored "
                    "value. Open the workbook in a spreadsheet program and save it."
                )
            sheet[line][at] = cell_text(row[at].value)
    return sheet


def _xlsx_rows(request: Request, *, with_formulas: bool) -> Iterator[tuple[int, Any]]:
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
        if with_formulas:
            _note_sheets(request, len(book.worksheets), sheet.title)
        sheet.reset_dimensions()  # some programs record a wrong size
        cells = 0
        for line, row in enumerate(islice(sheet.iter_rows(), SHEET_ROWS), 1):
            if row:
                cells += len(row)
                limits.check_sheet(request.source, cells)
                yield line, row


def _note_sheets(request: Request, count: int, title: str) -> None:
    if count > 1:
        request.note(
            f"{request.source} has {count} sheets. Only the first, {quoted(title)}, was read."
        )


# ARFF. SciPy refuses strings and sparse rows, and liac-arff dates, tabs and a comment after a row.

_QUOTED = r"'(?:\\.|[^'\\])*+'|\"(?:\\.|[^\"\\])*+\""
_BEFORE_COMMENT = re.compile(rf"(?:(?<![^\s,{{])(?:{_QUOTED})|[^%])*+")
_ATTRIBUTE = re.compile(rf"(?i)@attribute\s+({_QUOTED}|[^\s{{]+)\s*(\{{.*|\S*)\s*(.*)")
_BETWEEN_COMMAS = re.compile(rf"(?:^|,)\s*((?:\d+\s+)?(?:{_QUOTED})|[^,]*)\s*")
_BETWEEN_SPACES = re.compile(rf"{_QUOTED}|[^\s,]+")
_WEIGHT = re.compile(r"(?<=[\s,}])\{\s*[\d.eE+-]+\s*\}$")
_JAVA_DATE_FIELDS = {
    "yyyy": "%Y", "yy": "%y", "MMMM": "%B", "MMM": "%b", "MM": "%m", "M": "%m", "dd": "%d",
    "d": "%d", "HH": "%H", "H": "%H", "hh": "%I", "mm": "%M", "ss": "%S", "SSS": "%f", "a": "%p",
}  # fmt: skip


class Attribute(NamedTuple):
    name: str
    kind: str  # in lower case; "nominal" if it lists its values
    values: list[str]
    date_format: str


def is_arff(request: Request, text: TextFile) -> bool:
    lines = (line.strip().lower() for line in text.first_lines)
    first = next((line for line in lines if line and not line.startswith("%")), "")
    return request.ending == ".arff" or first.startswith("@relation")


def read_arff(request: Request, text: TextFile) -> Table:
    stripped = enumerate(map(_without_comment, text.lines()), 1)
    lines = ((number, line) for number, line in stripped if line)
    attributes = []
    for _, line in lines:
        if line.lower().startswith("@data"):
            break
        if match := _ATTRIBUTE.match(line):
            is_nominal = match[2].startswith("{")
            values = _arff_values(match[2].strip("{}")) if is_nominal else []
            kind = "nominal" if is_nominal else match[2].lower()
            attributes.append(Attribute(_unquoted(match[1]), kind, values, _unquoted(match[3])))
    limits.check_table(request.source, cells=text.line_count * len(attributes))
    rows = list(_arff_records(lines, attributes, request)) if attributes else []
    if not rows:
        raise InputError(
            f"{request.source} needs @attribute lines, and then @data with rows below."
        )
    shape = Shape(",", len(attributes), rows[0].line, "the list of attributes")
    names = [attribute.name for attribute in attributes]
    return _as_declared(Parser(names, shape, ".", request).parse_records(rows), attributes)


def _arff_records(
    lines: Iterable[tuple[int, str]], attributes: list[Attribute], request: Request
) -> Iterator[Record]:
    # What a sparse row leaves unsaid is 0, or the first category.
    zeros = [attribute.values[0] if attribute.values else "0" for attribute in attributes]
    weighted = 0
    for number, line in lines:
        if line.endswith("}") and (weight := _WEIGHT.search(line)):
            line, weighted = line[: weight.start()].rstrip(", \t"), weighted + 1
        if line.startswith("{"):
            yield record_of(number, _dense(line, zeros, f"{request.source}, line {number}"))
        elif "'" not in line and '"' not in line and line.count(",") + 1 == len(zeros):
            yield Record(number, line, len(zeros))
        else:
            row, spaced = _arff_values(line), _BETWEEN_SPACES.findall(line)
            is_spaced = len(row) < len(spaced) == len(zeros)  # Weka also splits at white space
            yield record_of(number, list(map(_unquoted, spaced)) if is_spaced else row)
    if weighted:
        request.note(f"{request.source}: ignored the weights of {counted(weighted, 'row')}.")


def _as_declared(table: Table, attributes: list[Attribute]) -> Table:
    """Apply the types. As in Weka, the target is last, unless one has a target's usual name."""
    frame: Any = table.values
    categorical, literal, not_features = set(), set(), {}
    for index, attribute in enumerate(attributes):
        if attribute.kind == "date":
            frame[index] = _arff_dates(table, index, attribute.date_format)
        elif attribute.kind in ("nominal", "string", "relational"):
            categorical.add(index)
            if attribute.kind != "nominal" and frame[index].nunique() > max(10, len(frame) / 2):
                not_features[index] = "text that differs on most rows"
        if any(value.casefold() in MISSING - {"?"} for value in attribute.values):
            literal.add(index)
    last = len(attributes) - 1
    is_named = any(folded(attribute.name) in TARGET_NAMES for attribute in attributes)
    is_unfit = attributes[last].kind == "date" or last in not_features
    target = None if is_named or is_unfit else last
    declared = Declared(
        target, frozenset(categorical), frozenset(literal), not_features, frozenset("?")
    )
    return replace(table, declared=declared)


def _arff_dates(table: Table, index: int, java_format: str) -> Any:
    """Parse dates by their declared pattern. If they do not all fit it, they stay as text."""
    import pandas as pd

    assert table.reread is not None
    typed = table.reread([index])[0].str.strip()
    pattern = re.sub(
        r"'([^']*)'|([A-Za-z])\2*",
        lambda field: field[1] or _JAVA_DATE_FIELDS.get(field[0], field[0]),
        java_format,
    )
    try:
        return pd.to_datetime(typed.mask(typed == "?"), format=pattern or "ISO8601", utc=True)
    except (ValueError, re.error):
        return typed


def _dense(line: str, zeros: list[str], place: str) -> list[str]:
    row = list(zeros)
    for entry in filter(None, map(str.strip, _BETWEEN_COMMAS.findall(line.strip("{}")))):
        match = re.fullmatch(r"(\d{1,9})\s+(.*)", entry)
        if not match or int(match[1]) >= len(row):
            raise InputError(
                f"{place}: {quoted(entry)} is not an attribute's number and a value. Correct the "
                "row."
            )
        row[int(match[1])] = _unquoted(match[2])
    return row


def _without_comment(line: str) -> str:
    before = _BEFORE_COMMENT.match(line) if "%" in line else None
    return (before[0] if before else line).strip()


def _arff_values(text: str) -> list[str]:
    return list(map(_unquoted, _BETWEEN_COMMAS.findall(text)))


def _unquoted(value: str) -> str:
    value = value.strip()
    return re.sub(r"\\(.)", r"\1", value[1:-1]) if re.fullmatch(_QUOTED, value) else value


# Orange

_CATEGORY_TYPES = {"d", "discrete"}
_STRING_TYPES = {"s", "string", "text"}
_TYPES = {"c", "continuous", "t", "time", *_CATEGORY_TYPES, *_STRING_TYPES}
_TARGET_FLAGS = {"c", "class"}
_OTHER_FLAGS = {"m", "meta", "i", "ignore", "w", "weight"}


class OrangeHeader(NamedTuple):
    """The three header rows of an Orange table, and the line below them."""

    names: list[str]
    types: list[str]
    flags: list[set[str]]
    first_line: int


def is_orange(request: Request, text: TextFile) -> bool:
    return request.options.skip_rows is None and _orange_header(text) is not None


def read_orange(request: Request, text: TextFile) -> Table:
    header = _orange_header(text)
    assert header is not None
    names, types, flags, first_line = header
    if unknown := sorted(set().union(*flags) - _TARGET_FLAGS - _OTHER_FLAGS):
        raise InputError(
            f"{request.source}, line {first_line - 1}: {quoted(unknown[0])} is not one of "
            "Orange's flags, which are class, meta, ignore and weight. Correct it."
        )
    # Orange leaves off the tabs of the missing cells at the end of a row.
    padded = (
        Record(line, row + "\t" * (len(names) - width), max(width, len(names)))
        for line, row, width in split_records(text.lines(), "\t", request.source)
    )
    shape = Shape("\t", len(names), first_line, "the header")
    table = Parser(names, shape, ".", request).parse_records(padded)
    target = next((at for at, each in enumerate(flags) if each & _TARGET_FLAGS), None)
    categorical = (at for at, kind in enumerate(types) if kind in _CATEGORY_TYPES or " " in kind)
    literal = (at for at, kind in enumerate(types) if MISSING & set(kind.casefold().split()))
    not_features = {
        at: "values that the file's header marks as not being features"
        for at in range(len(names))
        if at != target and (flags[at] & _OTHER_FLAGS or types[at] in _STRING_TYPES)
    }
    declared = Declared(
        target, frozenset(categorical), frozenset(literal), not_features, frozenset("?")
    )
    return replace(table, declared=declared)


def _orange_header(text: TextFile) -> OrangeHeader | None:
    """Read the names, types and flags. Either of the last two rows may be blank, or partly so."""
    head = enumerate(islice(text.lines(), 10), 1)
    filled = [(number, line) for number, line in head if line.strip('\t\n "')]
    if len(filled) < 3 or (width := filled[0][1].rstrip().count("\t") + 1) == 1:
        return None
    names, second, third = (
        ([cell.strip().strip('"') for cell in line.split("\t")] + [""] * width)[:width]
        for _, line in filled[:3]
    )
    name_line, second_line, third_line = (number for number, _ in filled[:3])
    if second_line > name_line + 1 and "class" in second and _are_flags(second):
        return OrangeHeader(names, [""] * width, _flags(second), second_line + 1)
    # In place of a type, a column may list its categories with spaces between them.
    if _TYPES.isdisjoint(second) or not all(t in _TYPES or " " in t or not t for t in second):
        return None
    if _are_flags(third):
        return OrangeHeader(names, second, _flags(third), third_line + 1)
    has_blank_flags = third_line > second_line + 1
    return OrangeHeader(names, second, [set()] * width, third_line) if has_blank_flags else None


def _flags(row: list[str]) -> list[set[str]]:
    """The flags of each column, without remarks such as `unit=mm`. A backslash escapes a space."""
    words = (re.findall(r"(?:\\ |\S)+", cell) for cell in row)
    return [{word for word in cell if "=" not in word} for cell in words]


def _are_flags(row: list[str]) -> bool:
    flags = _flags(row)
    found = set().union(*flags)
    return "class" in found or (set() in flags and found <= _TARGET_FLAGS | _OTHER_FLAGS)


# libsvm: a target and then `index:value` pairs on each line

_NUMBER = r"[-+]?(?:\d++(?:\.\d*+)?|\.\d++)(?:[eE][-+]?\d++)?"
_LIBSVM_START = re.compile(rf"[-+\d.,eE]+\s+(?:qid:\d+\s+)?(?P<index>0|[1-9]\d*):{_NUMBER}(?:\s|$)")
_LIBSVM_LINE = re.compile(rf"{_NUMBER}(?:\s+qid:\d+)?((?:\s+\d{{1,9}}:{_NUMBER})*)")


def is_libsvm(request: Request, text: TextFile) -> bool:
    """Times such as `1 12:30` look like pairs, but they come one to a line."""
    lines = [line for line in map(_libsvm_content, text.first_lines[:20]) if line]
    starts = [match for match in map(_LIBSVM_START.match, lines) if match]
    if request.options.sep is not None or not starts:
        return False
    if request.ending in (".svm", ".libsvm", ".svmlight"):
        return True
    has_several = any(line.count(":") > 1 for line in lines)
    has_first_feature = any(match["index"] == "1" for match in starts)
    return (has_several or has_first_feature) and 2 * len(starts) > len(lines)


def read_libsvm(request: Request, text: TextFile) -> Table:
    from sklearn.datasets import load_svmlight_file

    contents = enumerate(map(_libsvm_content, text.lines()), 1)
    lines = {number: line for number, line in contents if line}
    try:
        content = io.BytesIO("\n".join(lines.values()).encode())
        sparse, targets = load_svmlight_file(content, zero_based=True)
    except (ValueError, OverflowError) as error:
        number = next((number for number, line in lines.items() if not _is_libsvm_line(line)), 1)
        raise InputError(
            f"{request.source}, line {number} is not one target and then index:value pairs with "
            f"rising indices, as libsvm needs: {quoted(lines.get(number, ''))}. Correct that "
            "line."
        ) from error

    # Files count features from 0 or from 1, and a test set may not reach the last.
    start, stop = 0 if (sparse.indices == 0).any() else 1, int(sparse.shape[1])
    if request.training and request.training.row_shape:
        width = int(np.prod(request.training.row_shape))
        start, stop = request.training.sparse_indices or (start, start + width)
        is_unseen = (sparse.indices < start) | (sparse.indices >= stop)
        if unseen := len(np.unique(sparse.indices[is_unseen])):
            request.note(
                f"{request.source}: left out {counted(unseen, 'feature')} that the training data "
                "does not have."
            )
    limits.check_sparse(request.source, len(targets), stop - start)
    sparse.resize(len(targets), stop)

    table = from_array(sparse[:, start:].toarray(), request.source, targets)
    labels = table.labels and replace(table.labels, lines=list(lines))
    layout = replace(table.layout, sparse_indices=(start, stop))
    return replace(table, layout=layout, lines=list(lines), labels=labels)


def _libsvm_content(line: str) -> str:
    return line.partition("#")[0].strip()


def _is_libsvm_line(line: str) -> bool:
    match = _LIBSVM_LINE.fullmatch(line)
    indices = [int(pair.partition(":")[0]) for pair in match[1].split()] if match else []
    return match is not None and indices == sorted(set(indices))
