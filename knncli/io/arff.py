"""Weka's ARFF is CSV below a list of attributes.

SciPy's reader is not used: it refuses string attributes, sparse rows and text beyond ASCII.
"""

import re
from collections.abc import Iterator
from dataclasses import replace

from knncli.columns import cells
from knncli.errors import InputError
from knncli.io import limits
from knncli.io.delimited import Parser
from knncli.io.records import Record, Shape, record_of
from knncli.io.source import Request, Source
from knncli.text import quoted

_QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*" """.strip()
_ATTRIBUTE = re.compile(rf"(?i)@attribute\s+({_QUOTED}|[^\s{{]+)\s*(.*)")
_VALUE = re.compile(rf"""(?:^|,)\s*((?:\d+\s+)?(?:{_QUOTED})|[^,]*)\s*""")


def is_arff(request: Request) -> bool:
    lines = (line.strip().lower() for line in request.text.first_lines)
    first = next((line for line in lines if line and not line.startswith("%")), "")
    return request.ending == ".arff" or first.startswith("@relation")


def read_arff(request: Request) -> Source:
    """The target is the last attribute, as in Weka, unless one has a target's usual name."""
    stripped = enumerate(map(str.strip, request.text.lines()), 1)
    lines = ((number, line) for number, line in stripped if line and not line.startswith("%"))
    names: list[str] = []
    zeros: list[str] = []  # what a sparse row leaves unsaid: 0, or the first category
    coded = []
    for _, line in lines:
        if line.lower().startswith("@data"):
            break
        if match := _ATTRIBUTE.match(line):
            is_nominal = match[2].startswith("{")
            names.append(_unquoted(match[1]))
            zeros.append(_unquoted(_VALUE.findall(match[2].strip("{}"))[0]) if is_nominal else "0")
            coded.append(is_nominal)
    limits.check_table(request.source, cells=request.text.line_count * len(names))

    def records() -> Iterator[Record]:
        for number, line in lines:
            if line.startswith("{"):
                yield record_of(number, _dense(line, zeros, f"{request.source}, line {number}"))
            elif "'" in line or '"' in line:
                yield record_of(number, list(map(_unquoted, _VALUE.findall(line))))
            else:
                yield Record(number, line, line.count(",") + 1)

    rows = list(records())
    if not names or not rows:
        raise InputError(
            f"{request.source} needs @attribute lines, and then @data with rows below."
        )
    shape = Shape(",", len(names), rows[0].line, "the list of attributes")
    table = Parser(names, shape, ".", request).parse_evened(rows)
    for column, is_nominal in zip(table.columns, coded, strict=True):
        column.is_coded, column.gap_marks = is_nominal, frozenset("?")
    is_named = any(table.named(name) is not None for name in cells.TARGET_NAMES)
    declared = None if is_named else table.width - 1
    return Source(replace(table, declared_target=declared))


def _dense(line: str, zeros: list[str], place: str) -> list[str]:
    row = list(zeros)
    for entry in filter(None, _VALUE.findall(line.strip("{}"))):
        match = re.fullmatch(r"(\d{1,9})\s+(.*)", entry)
        if not match or int(match[1]) >= len(row):
            raise InputError(
                f"{place}: {quoted(entry)} is not an attribute's number and a value. Correct the "
                "row."
            )
        row[int(match[1])] = _unquoted(match[2])
    return row


def _unquoted(value: str) -> str:
    value = value.strip()
    return re.sub(r"\\(.)", r"\1", value[1:-1]) if re.fullmatch(_QUOTED, value) else value
