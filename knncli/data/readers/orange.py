"""Orange's tab-separated tables have three header rows: names, types and roles."""

from dataclasses import replace
from itertools import islice

from knncli.data.readers.delimited import Parser
from knncli.data.readers.records import Record, Shape, split_records
from knncli.data.readers.request import Request, Source

CATEGORY_TYPES = {"d", "discrete"}
TYPES = {"c", "continuous", "s", "string", "text", "t", "time", *CATEGORY_TYPES}
TARGET_ROLES = {"c", "class"}
ASIDE_ROLES = {"m", "meta", "i", "ignore", "w", "weight"}


def is_orange(request: Request) -> bool:
    if len(request.text.first_lines) < 4 or request.spec.skip_rows is not None:
        return False
    names, types, roles = _header_rows(request.text.first_lines)
    # In place of a type, a column may list its categories with spaces between them.
    has_types = bool(TYPES.intersection(types)) and all(t in TYPES or " " in t for t in types)
    has_roles = set(roles) <= {"", *TARGET_ROLES, *ASIDE_ROLES}
    return len(names) > 1 and has_types and has_roles and ("" in roles or "class" in roles)


def read_orange(request: Request) -> Source:
    names, types, roles = _header_rows(list(islice(request.text.lines(), 3)))
    shape = Shape("\t", len(names), 4, "the header", keeps_empty_rows=request.option == "--input")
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
        column.aside = "not a feature, by the third row" if role in ASIDE_ROLES else ""
    declared = next((index for index, role in enumerate(roles) if role in TARGET_ROLES), None)
    return Source(replace(table, declared_target=declared))


def _header_rows(lines: list[str]) -> list[list[str]]:
    """Split the first three lines, each to the width of the first."""
    width = lines[0].rstrip().count("\t") + 1
    rows = ([cell.strip() for cell in line.split("\t")] + [""] * width for line in lines[:3])
    return [row[:width] for row in rows]
