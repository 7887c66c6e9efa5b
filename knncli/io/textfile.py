"""A file, a compressed file or standard input as checked UTF-8 text, and its lines as records.

pandas can unpack a file too, but only whole: here the limits are checked while it streams.
"""

import codecs
import csv
import io
import re
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import cached_property, partial
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from knncli.errors import InputError
from knncli.files import record_reads
from knncli.io import limits
from knncli.io.source import COMPRESSIONS, unreadable_as
from knncli.text import quoted

CHUNK_BYTES = 1 << 18
LARGE_BYTES = 1 << 27
_QUOTED_CELL = r'"(?:[^"]++|"")*+"'
_TABBED_ROW = re.compile(rf'(?: *+(?:{_QUOTED_CELL} *|[^"\t\n][^\t\n]*+)?[\t\n])*+')
_SAVE_AS_TABLE = "Save the table as CSV, xlsx or Parquet"
_NOT_TEXT = {
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP|II\*\0|MM\0\*": (
        "an image (PNG, JPEG or the like), not a table. Give a folder of images, with a sub-folder "
        "for each class"
    ),
    rb"%PDF-": f"a PDF document. {_SAVE_AS_TABLE}",
    rb"PAR1": "a Parquet file. End its name with .parquet",
    rb"PK\x03\x04": "a zip archive. End its name with .xlsx, .npz or .zip, whichever it is",
    rb"\x1f\x8b": "compressed with gzip. End its name with .gz, or pipe it through zcat",
    rb"BZh[1-9]1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a": "compressed. Unpack it first",
    rb"\x93NUMPY": "a NumPy array. End its name with .npy",
    rb"\xd0\xcf\x11\xe0": "an old Office file. If it is a workbook, end its name with .xls",
    rb"\x89HDF": "an HDF5 file. Save its arrays with numpy.savez",
    rb"MATLAB \d": "a MATLAB file. End its name with .mat",
    rb'(\xef\xbb\xbf)?[\s\[]*\{\s*"[^"\n]*"\s*:': f"JSON, which is not read. {_SAVE_AS_TABLE}",
    rb"SQLite format 3": f"an SQLite database. {_SAVE_AS_TABLE}",
    rb"ARROW1\0": f"an Arrow or Feather file. {_SAVE_AS_TABLE}",
    rb"\x80[\x02-\x05]": f"a pickle, which could run code and is never loaded. {_SAVE_AS_TABLE}",
    rb"(?i:\s*<(!doctype html|html))": "a web page, not the data. Download the raw file",
    rb"version https://git-lfs": "a Git LFS pointer, not the data. Run `git lfs pull`",
}


class TextFile:
    """Text that can be read many times. Only a plain UTF-8 file stays on disk.

    Opening one checks its encoding and its size. A `path` of None is standard input.
    """

    def __init__(self, path: Path | None, source: str, encoding: str | None) -> None:
        self.path, self.source, self.encoding = path, source, encoding
        self.line_count = self.size = 0  # blank lines at the end are not counted
        self.punctuation: set[str] = set()  # which of the quote, point and comma occur
        self._content: bytes | None = None
        record_reads([path] if path else [])
        with unreadable_as(source):
            is_file = path is not None and path.is_file()  # a pipe can be read only once
            if path and is_file:
                limits.check_table(source, size=path.stat().st_size)
            if path and is_file and not encoding and path.suffix.lower() not in COMPRESSIONS:
                self._check_all()
                return
            chunks = self._checked_chunks()
            start = list(islice(chunks, LARGE_BYTES // CHUNK_BYTES))
            if is_file and len(start) == LARGE_BYTES // CHUNK_BYTES:
                self._check_all()  # a file past the limit is then refused in little memory
            self._content = b"".join([*start, *chunks])

    def for_pandas(self) -> Path | IO[bytes]:
        """Give the path where that will do, since pandas reads a path on several threads."""
        return self.path if self.path and self._content is None else self._open()

    def lines(self) -> Iterator[str]:
        with io.TextIOWrapper(self._open(), "utf-8") as text:
            for line in text:
                yield line.removeprefix("\ufeff")

    @cached_property
    def first_lines(self) -> list[str]:
        """Enough lines to tell one text format from another."""
        with self._open() as stream:
            return re.split(r"\r\n?|\n", stream.read(1 << 16).decode("utf-8-sig", "ignore"))

    def count_separators(self, separator: str, skipped_lines: int) -> int | None:
        """Count those that are not within quotes. None if a quote between tabs may be text."""
        count, starts_quoted = 0, False
        for chunk in self._chunks_after(skipped_lines):
            found = _marks(chunk, separator)
            if '"' in self.punctuation:
                is_quote = _marks(chunk, '"')
                is_quoted = np.logical_xor.accumulate(is_quote) ^ starts_quoted
                if separator == "\t":
                    after_closing = np.frombuffer(chunk, np.uint8)[1:][(is_quote & ~is_quoted)[:-1]]
                    if after_closing.tobytes().translate(None, b'\t\r\n"'):
                        return None
                found, starts_quoted = found & ~is_quoted, is_quoted[-1]
            count += int(np.count_nonzero(found))
        return count

    def count_words(self, skipped_lines: int) -> int:
        """Count the runs of characters between white space."""
        count, was_in_word = 0, False
        for chunk in self._chunks_after(skipped_lines):
            in_word = np.frombuffer(chunk, np.uint8) > ord(" ")
            count += int(np.count_nonzero(in_word[1:] > in_word[:-1]) + (in_word[0] > was_in_word))
            was_in_word = in_word[-1]
        return count

    def _chunks_after(self, skipped_lines: int) -> Iterator[bytes]:
        with self._open() as stream:
            deque(islice(stream, skipped_lines), maxlen=0)
            yield from _chunks(stream)

    def _open(self) -> IO[bytes]:
        if self.path and self._content is None:
            return self.path.open("rb")
        return io.BytesIO(self._content or b"")

    def _check_all(self) -> None:
        deque(self._checked_chunks(), maxlen=0)

    def _checked_chunks(self) -> Iterator[bytes]:
        """Yield the content as UTF-8, and count its lines on the way."""
        decoder = _decoder(self.encoding or "utf-8")
        lines = size = open_line = 0
        chunk = b""
        with ExitStack() as stack:
            try:
                for chunk in _chunks(_unpacked(self.path, stack)):
                    if not size:
                        self._refuse_other_formats(chunk)
                    if self.encoding or not chunk.isascii():
                        chunk = decoder.decode(chunk).encode()
                    if b"\0" in chunk:
                        raise self._not_text(lines + chunk.count(b"\n", 0, chunk.index(b"\0")))
                    end = "\n" if b"\n" in chunk else "\r"
                    first, last = chunk.find(end.encode()), chunk.rfind(end.encode())
                    if open_line + (len(chunk) if first < 0 else first) > limits.MAX_LINE_BYTES:
                        raise InputError(
                            f"{self.source}, line {lines + 1} is past the limit of "
                            f"{limits.MAX_LINE_BYTES:,} bytes. A table has one row on each line."
                        )
                    open_line = open_line + len(chunk) if last < 0 else len(chunk) - 1 - last
                    lines += int(np.count_nonzero(_marks(chunk, end)))
                    size += len(chunk)
                    self.punctuation.update(mark for mark in '".,' if ord(mark) in chunk)
                    limits.check_table(self.source, rows=lines, size=size)
                    yield chunk
                decoder.decode(b"", final=True)
            except UnicodeError as error:
                if isinstance(error, UnicodeDecodeError):
                    lines += error.object.count(b"\n", 0, error.start)
                raise self._not_text(lines) from error
        final_ends = chunk[len(chunk.rstrip(b"\r\n")) :].count(b"\n")
        self.line_count, self.size = lines + 1 - final_ends, size

    def _refuse_other_formats(self, start: bytes) -> None:
        for signature, what in _NOT_TEXT.items():
            if re.match(signature, start, re.DOTALL):
                raise InputError(f"{self.source} is {what}.")
        # Text in any encoding has few control codes, apart from white space and UTF-16's zeros.
        if not self.encoding and len(set(re.findall(rb"[\x01-\x08\x0e-\x1a]", start[:1000]))) > 12:
            raise InputError(f"{self.source} is a binary file, not a table. {_SAVE_AS_TABLE}.")

    def _not_text(self, lines_before: int) -> InputError:
        return InputError(
            f"{self.source}, line {lines_before + 1} is not {quoted(self.encoding or 'UTF-8')} "
            "text. Save it as CSV in UTF-8, or name its encoding, such as --encoding cp1252 "
            "(Western European), cp1251 (Cyrillic), gbk (Chinese), shift_jis (Japanese), cp949 "
            "(Korean) or utf-16."
        )


def _decoder(encoding: str) -> codecs.IncrementalDecoder:
    try:
        "".encode(encoding)  # this refuses codecs that are not for text, such as hex
    except (LookupError, ValueError) as error:
        raise InputError(
            f"--encoding {encoding!r} is not a text encoding. Try utf-8, cp1252 or utf-16."
        ) from error
    return codecs.getincrementaldecoder(encoding)()


def _chunks(stream: IO[bytes]) -> Iterator[bytes]:
    # `read` would go on waiting for a pipe after Ctrl-C, until it had a whole chunk.
    is_pipe = isinstance(stream, io.BufferedReader) and not stream.seekable()
    return iter(partial(getattr(stream, "read1" if is_pipe else "read"), CHUNK_BYTES), b"")


def _marks(chunk: bytes, character: str) -> np.ndarray:
    """Counting these marks is several times as fast as `bytes.count`."""
    return np.frombuffer(chunk, np.uint8) == ord(character)


def unpacked_bytes(path: Path) -> bytes:
    """Give a file's content in its own encoding, once a `TextFile` has checked its size."""
    with ExitStack() as stack:
        return _unpacked(path, stack).read()


def _unpacked(path: Path | None, stack: ExitStack) -> IO[bytes]:
    if path is None:
        if sys.stdin is None:
            raise InputError("Standard input is closed. Pipe a table in, or name a file.")
        return sys.stdin.buffer
    if path.suffix.lower() not in COMPRESSIONS:
        return stack.enter_context(path.open("rb"))
    library = import_module(COMPRESSIONS[path.suffix.lower()])
    if path.suffix.lower() != ".zip":
        return stack.enter_context(library.open(path))
    archive = stack.enter_context(library.ZipFile(path))
    members = [name for name in archive.namelist() if not re.search("^__MACOSX/|/$", name)]
    if len(members) != 1:
        raise InputError(f"{str(path)!r} holds {len(members)} files. Unpack it and name the table.")
    return stack.enter_context(archive.open(members[0]))


class Record(NamedTuple):
    """The text of one row, which a quoted cell may carry over several lines."""

    line: int  # where it starts
    text: str  # without the line end
    width: int  # how many cells it has


def split_records(
    lines: Iterable[str], separator: str, source: str, first_line: int = 1
) -> Iterator[Record]:
    """Blank lines give no record. A space as the separator is any run of spaces and tabs."""
    if separator == " ":
        lines = (" ".join(line.split()) + "\n" for line in lines)
    ahead = _Lookahead(lines)
    number, width = first_line, 0
    for line in ahead:
        text = line.removesuffix("\n")
        if '"' not in line:
            if separator in line or line.strip():
                width = line.count(separator) + 1
                yield Record(number, text, width)
            number += 1
            continue
        spanned, cells = _quoted_row(text + "\n", ahead, separator)
        if separator == "\t" and _quotes_are_text(spanned, cells, width):
            ahead.put_back(spanned[1:])
            spanned = [line]
            record = record_of(number, list(map(_unwrapped, text.split("\t"))), "\t")
        elif cells is None:
            raise InputError(
                f"{source}, line {number}: a quote is not closed, or a quoted cell is over "
                f"{csv.field_size_limit():,} characters: {quoted(line.strip())}. "
                'Close the quote, and write "" for a quote within a cell.'
            )
        else:
            record = Record(number, "".join(spanned).removesuffix("\n"), len(cells))
        yield record
        number, width = number + len(spanned), record.width


class _Lookahead:
    """Lines, of which those that were read too early can be put back."""

    def __init__(self, lines: Iterable[str]) -> None:
        self._lines = iter(lines)
        self._returned: deque[str] = deque()

    def __iter__(self) -> Iterator[str]:
        while self._returned:
            yield self._returned.popleft()
        for line in self._lines:
            yield line
            while self._returned:
                yield self._returned.popleft()

    def put_back(self, lines: list[str]) -> None:
        self._returned.extendleft(reversed(lines))


def _quoted_row(
    line: str, later: Iterable[str], separator: str
) -> tuple[list[str], list[str] | None]:
    """The lines of the row that starts on this one, and its cells; None if a quote stays open."""
    spanned = [line]

    def lines() -> Iterator[str]:
        yield line
        for following in later:
            spanned.append(following)
            yield following

    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        if cells[-1].endswith("\n"):
            # The quote runs on. Be strict now, or a stray one would swallow the rows after it.
            reader = csv.reader(lines(), delimiter=separator, skipinitialspace=True, strict=True)
            cells = next(reader)
    except csv.Error:
        return spanned, None
    return spanned, cells


def _quotes_are_text(spanned: list[str], cells: list[str] | None, width_above: int) -> bool:
    """Many programs write tab-separated text with no quoting, so a quote may be just a quote."""
    if cells is None:
        return True
    if len(spanned) == 1:
        return not _TABBED_ROW.fullmatch(spanned[0])
    # A cell that runs over lines leaves only a part of its row on the first line, or on the last.
    first, last = spanned[0].count("\t") + 1, spanned[-1].count("\t") + 1
    return 1 < first == last and (first >= len(cells) or first == width_above)


def _unwrapped(cell: str) -> str:
    cell = cell.strip()
    return cell[1:-1].replace('""', '"') if re.fullmatch(_QUOTED_CELL, cell) else cell


def cells_of(record: Record, separator: str) -> list[str]:
    if '"' not in record.text:
        return list(map(str.strip, record.text.split(separator)))
    cells = next(csv.reader([record.text], delimiter=separator, skipinitialspace=True))
    return list(map(str.strip, cells))


def record_of(line: int, cells: list[str], separator: str = ",") -> Record:
    def written(cell: str) -> str:
        is_plain = cell.isprintable() and separator not in cell and '"' not in cell
        return (
            cell if is_plain and (cell or separator != " ") else '"' + cell.replace('"', '""') + '"'
        )

    return Record(line, separator.join(map(written, cells)), len(cells))


def is_blank(record: Record, separator: str) -> bool:
    start = record.text.lstrip(separator + ' "')[:1]
    return not start.strip() and not any(cells_of(record, separator))
