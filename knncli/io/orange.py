"""Orange's tab-separated tables have three header rows: names, types and roles."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import islice

from knncli.io.delimited import Parser
from knncli.io.records import Record, Shape, split_records
from knncli.io.source import Request, Source

CATEGORY_TYPES = {"d", "discrete"}
TYPES = {"c", "continuous", "s", "string", "text", "t", "time", *CATEGORY_TYPES}
TARGET_ROLES = {"c", "class"}
ASIDE_ROLES = {"m", "meta", "i", "ignore", "w", "weight"}


def is_orange(request: Request) -> bool:
    lines = request.text.first_lines[:10]
    return request.spec.skip_rows is None and _header(lines) is not None


def read_orange(request: Request) -> Source:
    header = _header(islice(request.text.lines(), 10))
    assert header is not None
    names, types, roles, first_line = header
    is_input = request.option == "--input"
    shape = Shape("\t", len(names), first_line, "the header", keeps_empty_rows=is_input)
    records = split_records(request.text.lines(), "\t", request.source)
    # Orange leaves off the tabs of the missing cells at the end of a row.
    padded = (
        Record(line, text + "\t" * (len(names) - width), max(width, len(names)))
        for line, text, width in records
    )
    table = Parser(names, shape, ".", request).parse_evened(padded)
    for column, kind, role in zip(table.columns, types, roles, strict=True):
        column.gap_marks = frozenset("?")
        column.is_coded = kind in CATEGORY_TYPES or " " in kind
        column.aside = (
            "values that the file's third row marks as not being features"
            if role in ASIDE_ROLES
            else ""
        )
    declared = next((index for index, role in enumerate(roles) if role in TARGET_ROLES), None)
    return Source(replace(table, declared_target=declared))


def _header(lines: Iterable[str]) -> tuple[list[str], list[str], list[str], int] | None:
    """Give the names, types and roles, and the line below them, if the file starts with these."""
    filled = [(number, line) for number, line in enumerate(lines, 1) if line.strip('\t\n "')]
    if len(filled) < 3:
        return None
    width = filled[0][1].rstrip().count("\t") + 1
    names, types, roles = (
        ([cell.strip().strip('"') for cell in line.split("\t")] + [""] * width)[:width]
        for _, line in filled[:3]
    )
    # In place of a type, a column may list its categories with spaces between them.
    has_types = bool(TYPES.intersection(types)) and all(t in TYPES or " " in t for t in types)
    if width == 1 or not has_types:
        return None
    if set(roles) <= {"", *TARGET_ROLES, *ASIDE_ROLES} and ("" in roles or "class" in roles):
        return names, types, roles, filled[2][0] + 1
    has_blank_roles = filled[2][0] > filled[1][0] + 1
    return (names, types, [""] * width, filled[2][0]) if has_blank_roles else None
