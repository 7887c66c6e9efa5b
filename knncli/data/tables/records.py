"""From a text file to records: one string for each row, with all quoting undone."""

import csv
import io
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from importlib import import_module
from itertools import chain
from pathlib import Path
from typing import IO, Any

from knncli.data.tables.table import quoted
from knncli.errors import InputError

# Joins the cells of a record. No text file holds it, so splitting a record needs no parser.
JOINT = "\0"
Record = tuple[int, str]  # the line that it starts on, and its cells

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma"}
MAX_LINE = 10_000_000
MAX_TEXT = 4_000_000_000
MAX_ROWS = 20_000_000
TOO_LARGE = (
    f"is past the limit for a table ({MAX_ROWS:,} rows, {MAX_TEXT // 10**9} GB). "
    "Save it as a folder of .npy files, which need not fit in memory."
)


def cells_of(record: str) -> list[str]:
    return [cell.strip() for cell in record.split(JOINT)]


def is_blank(record: str) -> bool:
    return not record.lstrip(JOINT + " \t\u00a0")


def read_lines(path: str, source: str, encoding: str | None) -> Iterator[str]:
    """The lines of a file, compressed or not, or of standard input, whatever their ends."""
    count = size = 0
    unpack = "If it is compressed, pipe it through zcat or name the file. " if path == "-" else ""
    wrong_encoding = (
        f"is not {quoted(encoding or 'UTF-8')} text. {unpack}Save it as CSV in UTF-8, or name "
        "its encoding, such as --encoding cp1252 or --encoding utf-16."
    )
    try:
        with ExitStack() as stack:
            text = io.TextIOWrapper(_open(path, stack), encoding or "utf-8")
            stack.callback(text.detach)  # or dropping it would close standard input
            while line := text.readline(MAX_LINE + 1):
                count += 1
                size += len(line)
                if JOINT in line:
                    raise InputError(f"{source}, line {count} {wrong_encoding}")
                if len(line) > MAX_LINE:
                    raise InputError(
                        f"{source}, line {count} is past the limit of {MAX_LINE:,} characters. "
                        "A table has one row on each line."
                    )
                if size > MAX_TEXT or count > MAX_ROWS:
                    raise InputError(f"{source} {TOO_LARGE}")
                yield line.removeprefix("\ufeff")
    except InputError:
        raise
    except UnicodeError as error:
        if isinstance(error, UnicodeDecodeError):  # text is decoded many lines ahead
            count += error.object[: error.start].count(b"\n")
        raise InputError(f"{source}, line {count + 1} {wrong_encoding}") from error
    except LookupError as error:
        raise InputError(
            f"--encoding {encoding!r} is not a text encoding. Try utf-8, cp1252 or utf-16."
        ) from error
    except MemoryError:
        raise
    except Exception as error:  # each decompressor has error classes of its own
        raise unreadable(source, error) from error


def unreadable(source: str, error: Exception) -> InputError:
    reason = getattr(error, "strerror", None) or str(error)
    return InputError(
        f"Cannot read {source}: {quoted(reason, 200)}. "
        "Check that the file is whole and readable, and that its ending names its format."
    )


def _open(path: str, stack: ExitStack) -> IO[Any]:
    if path == "-":
        if sys.stdin is None:
            raise InputError("Standard input is closed. Pipe a table in, or name a file.")
        return sys.stdin.buffer
    file = Path(path).expanduser()
    ending = file.suffix.lower()
    if ending in COMPRESSIONS:
        return stack.enter_context(import_module(COMPRESSIONS[ending]).open(file))
    if ending == ".zip":
        from zipfile import ZipFile

        archive = stack.enter_context(ZipFile(file))
        members = [
            name
            for name in archive.namelist()
            if not name.endswith("/") and not name.startswith("__MACOSX/")
        ]
        if len(members) != 1:
            raise InputError(f"{path!r} holds {len(members)} files. Unpack it and name the table.")
        return stack.enter_context(archive.open(members[0]))
    return stack.enter_context(file.open("rb"))


def split_records(
    lines: Iterable[str], separator: str, source: str, first_line: int = 1
) -> Iterator[Record]:
    """Blank lines give no record. A space as the separator is any run of spaces and tabs."""
    if separator == " ":
        lines = (" ".join(line.split()) + "\n" for line in lines)
    lines = iter(lines)
    number = first_line
    for line in lines:
        if '"' not in line:
            if separator in line or line.strip():
                yield number, line.removesuffix("\n").replace(separator, JOINT)
            number += 1
            continue
        try:
            cells, line_count = _quoted_row(line, lines, separator)
        except csv.Error as error:
            raise InputError(
                f"{source}, line {number}: a quote is not closed, or a quoted cell is over "
                f"{csv.field_size_limit():,} characters: {quoted(line.strip())}. "
                'Close the quote, and write "" for a quote within a cell.'
            ) from error
        yield number, JOINT.join(cells)
        number += line_count


def _quoted_row(line: str, later: Iterator[str], separator: str) -> tuple[list[str], int]:
    """The cells of the row that starts on this line, and how many lines it takes."""
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    if not cells[-1].endswith("\n"):
        return cells, 1
    # The quote runs on. Be strict now, or a stray one would swallow the rows after it.
    reader = csv.reader(
        chain([line], later), delimiter=separator, skipinitialspace=True, strict=True
    )
    return next(reader), reader.line_num
