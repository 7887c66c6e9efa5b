"""Copies of data with some rows dropped or relabelled, in which all the rest is as it was.

Each writer works on the stored file, and not on what was parsed from it, since parsing forgets
quotes, title rows, and whatever is not data. A format that has no such writer is refused.
"""

import codecs
import gzip
import io
import os
import re
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from importlib import import_module
from itertools import count, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from knncli.errors import InputError
from knncli.files import Folder
from knncli.io import arrays, formats, parquet
from knncli.io.cells import cell_text
from knncli.io.options import LoadOptions
from knncli.io.readers import built_in
from knncli.io.source import COMPRESSIONS, Request, Table, unreadable_as
from knncli.io.textfile import Record, TextFile, cells_of, record_of, split_records, unpacked_bytes
from knncli.text import quoted

if TYPE_CHECKING:
    import pandas as pd

WORKBOOKS = (".xlsx", ".xlsm", ".xls")
NOT_TEXT = (".npy", ".npz", ".mat", ".safetensors", ".zip", *WORKBOOKS, *parquet.ENDINGS)


@dataclass(frozen=True)
class Edit:
    """What is to change in one whole table. Rows and columns go by their places in it, from 0.

    Attributes:
        target: The column of the targets; None if they are in `table.labels`, or absent.
        relabelled: The new targets, by row. A class is given as the data stores it.
        columns: The columns to drop.
    """

    table: Table
    target: int | None = None
    dropped: frozenset[int] = frozenset()
    relabelled: Mapping[int, Any] = field(default_factory=dict)
    columns: frozenset[int] = frozenset()

    @property
    def kept(self) -> np.ndarray:
        """The (rows,) numbers of the rows that stay."""
        return np.delete(np.arange(len(self.table)), list(self.dropped))

    def applied(self) -> Any:
        """Give the edited data in memory: a data frame or an array, or a pair `(X, y)`."""
        table = self.table
        if table.is_array:
            features = np.reshape(table.values, (-1, *(table.layout.row_shape or ())))[self.kept]
        else:
            features = self._frame()
        if table.labels is None:
            return features
        return features, self.targets(np.asarray(table.labels.values).ravel())

    def labelled_frame(self) -> "pd.DataFrame":
        """Give the edited data as one data frame, with any labels that came apart last."""
        import pandas as pd

        applied, labels = self.applied(), self.table.labels
        frame = applied[0] if labels else applied
        frame = pd.DataFrame(frame.reshape(len(frame), -1) if self.table.is_array else frame)
        return frame.assign(**{labels.names[0]: applied[1]}) if labels else frame

    def _frame(self) -> "pd.DataFrame":
        frame: Any = self.table.values
        frame = frame.copy()
        if self.table.lines is not None:
            frame.columns = self.table.names
        if self.relabelled and self.target is not None:
            old = frame.iloc[:, self.target]
            new, values = old.to_numpy(object, copy=True), list(self.relabelled.values())
            new[list(self.relabelled)] = (
                [round(float(x)) for x in values] if old.dtype.kind in "iu" else values
            )
            frame.isetitem(self.target, new)
            with suppress(ValueError):  # a file's column of numbers may be typed as in "$5"
                frame = frame.astype({frame.columns[self.target]: old.dtype})
        # `from_frame` adds the named levels of an index as columns.
        levels = [at for at, name in enumerate(frame.columns) if name in frame.index.names]
        return frame.iloc[self.kept, np.delete(np.arange(frame.shape[1]), [*self.columns, *levels])]

    def targets(self, old: np.ndarray) -> np.ndarray:
        """Edit an array that has one target for each row, in any shape."""
        new = np.array(list(self.relabelled.values()), object if old.dtype == object else None)
        if old.dtype.kind in "iu" and new.dtype.kind == "f":
            new = new.round()
        is_text = old.dtype.kind in "US" and len(new)  # then a longer name needs more room
        edited = old.astype(
            np.result_type(old, new.astype(old.dtype.kind)) if is_text else old.dtype
        )
        edited.flat[list(self.relabelled)] = new
        return edited[self.kept]


def edited_copy(given: Any, edits: Sequence[Edit], request: Request, out: Path) -> bytes | Folder:
    """Give what is to be written at `out`. There is an edit for each part that `given` holds."""
    edit = edits[0]
    table, is_path = edit.table, isinstance(given, str) and not built_in(given)
    request = replace(request, name=given if is_path else "")
    path, ending = request.path, request.path.suffix.lower()
    if table.is_array and edit.columns:
        raise InputError(f"A column cannot be dropped from {table.source}. Use --ignore instead.")
    if is_path and path.is_dir():
        has_images = table.file_names is not None
        if has_images or (table.is_array and not arrays.find_idx_files(path)):
            if out.suffix.lower() in (".csv", *NOT_TEXT):
                raise InputError(f"The copy of this data is a folder, but '{out}' names a file.")
            return (_image_folder if has_images else _array_folder)(path, edits)
    elif is_path and not path.is_file():
        raise InputError(f"{request.source} can be read only once. Save it as a file first.")
    elif ending == ".npz":
        _check_ending(out, ".npz")
        return _npz(path, edits)
    elif ending == ".npy" and out.suffix.lower() != ".npz":
        _check_ending(out, ".npy")
        return _npy(_edited_array(np.load(path), edit, edit.target == 0))
    elif ending in parquet.ENDINGS:
        _check_ending(out, *parquet.ENDINGS)
        return _parquet(path, edit)

    if table.lines is not None and ending not in WORKBOOKS:
        if entry := built_in(given):
            request = replace(request, name=str(entry.table), options=LoadOptions(given))
        return _packed(_text_file(request, edit), out)
    if table.is_array and (not is_path or path.is_dir() or arrays.ONE_ARRAY.search(given)):
        _check_ending(out, ".npz")
        return _new_npz(edits)
    if ending in WORKBOOKS or not is_path:
        _check_ending(out, ".csv")
        return _new_csv(edit)
    raise InputError(
        f"{request.source} is in a format that cannot be written back as it is. Save the data as "
        "CSV, as one Parquet file or as .npz, and clean that: its rows keep their numbers."
    )


def _check_ending(out: Path, *endings: str) -> None:
    if out.suffix.lower() not in endings:
        raise InputError(f"The copy of this data is a {endings[0]} file, so '{out}' must end so.")


# Text


def _text_file(request: Request, edit: Edit) -> bytes:
    """Edit the lines of the rows that change, and leave every other byte."""
    table, separator = edit.table, edit.table.layout.separator
    assert table.lines is not None
    text = TextFile(request.path, request.source, request.options.encoding)
    content, encoding = unpacked_bytes(request.path), request.options.encoding or "utf-8"
    mark, lines, encoding = _decoded(content, encoding, request.source)
    if separator is None or formats.is_arff(request, text):  # libsvm too has a row on each line
        if edit.relabelled or edit.columns:
            raise InputError(
                f"Rows can be dropped from {request.source}, but its cells cannot be changed. "
                "Save it as CSV, and clean that: its rows keep their numbers."
            )
        for row in edit.dropped:
            lines[table.lines[row] - 1] = ""
        return (mark + "".join(lines)).encode(encoding)

    skipped = request.options.skip_rows or 0
    found = split_records(islice(text.lines(), skipped, None), separator, text.source, skipped + 1)
    records = {record.line: record for record in found}
    changes: dict[int, dict[int, str | None]] = {}
    if edit.columns:
        first = _header_line(records, table)
        filled = (
            at for at, each in records.items() if at >= first and each.width > max(edit.columns)
        )
        changes = {line: dict.fromkeys(edit.columns) for line in filled}
    for row, value in edit.relabelled.items():
        assert edit.target is not None
        changes.setdefault(table.lines[row], {})[edit.target] = _written(value, table)
    dropped = {table.lines[row] for row in edit.dropped}
    for line in dropped | changes.keys():
        span = slice(line - 1, line + records[line].text.count("\n"))
        typed = "".join(lines[span])
        lines[span] = [""] * len(lines[span])
        if line not in dropped:
            lines[line - 1] = _with_cells(typed, records[line], changes[line], table)
    with unreadable_as(request.source):
        return (mark + "".join(lines)).encode(encoding)


def _decoded(content: bytes, encoding: str, source: str) -> tuple[str, list[str], str]:
    """Give any byte order mark, the lines with their ends, and a codec that restores the bytes."""
    encoding = codecs.lookup(encoding).name.removesuffix("-sig")
    if encoding in ("utf-16", "utf-32"):
        encoding += "-be" if content.startswith("\ufeff".encode(f"{encoding}-be")) else "-le"
    text = content.decode(encoding)
    if text.encode(encoding) != content:
        raise InputError(f"{source} cannot be written back in {encoding}. Save it as UTF-8.")
    mark = "\ufeff" * text.startswith("\ufeff")
    return mark, io.StringIO(text[len(mark) :], newline="").readlines(), encoding


def _header_line(records: Mapping[int, Record], table: Table) -> int:
    """Find where the columns start, below any title."""
    assert table.lines is not None and table.layout.separator
    if table.header is None:
        return table.lines[0]
    for line, record in islice(records.items(), table.lines[0]):
        if tuple(cells_of(record, table.layout.separator))[: table.width] == table.header:
            return line
    raise InputError(
        f"The header of {table.source} is not one row that names every column, so no column can "
        "be dropped. Use --ignore instead."
    )


def _with_cells(typed: str, record: Record, changes: Mapping[int, str | None], table: Table) -> str:
    """Replace some cells of a row's text, within their quotes and spaces. None removes one."""
    separator = str(table.layout.separator)
    gap = r"\s" if separator == " " else re.escape(separator)
    row = typed.strip() if separator == " " else typed.rstrip("\r\n")
    indent, _, end = typed.partition(row)
    between = r"\s+" if separator == " " else gap
    # Between tabs, a quote may be text.
    for quotes in (r'(?: *"(?:[^"]|"")*+")?', ""):
        pairs = re.findall(rf"({between})({quotes}[^{gap}]*)", separator + row)
        if len(pairs) == record.width:
            break
    else:
        raise InputError(f"{table.source}, line {record.line}: its cells cannot be told apart.")
    pieces = []
    for at, (before, cell) in enumerate(pairs):
        if (new := changes.get(at, cell)) is None:
            continue
        if at in changes:
            is_quoted = cell.lstrip().startswith('"')
            new = (
                '"{}"'.format(new.replace('"', '""'))
                if is_quoted
                else record_of(0, [new], separator).text
            )
            new = cell.replace(cell.strip(), new, 1)
        pieces += [before, new]
    return indent + "".join(pieces[1:]) + end


def _written(value: Any, table: Table) -> str:
    if isinstance(value, float):
        return f"{value:z.15g}".replace(".", table.layout.decimal)
    return cell_text(value)


def _packed(content: bytes, out: Path) -> bytes:
    ending = out.suffix.lower()
    if ending in NOT_TEXT:
        raise InputError(f"The copy of this data is text, so '{out}' cannot end in {ending}.")
    if ending == ".gz":
        return gzip.compress(content, 6, mtime=0)
    return (
        import_module(COMPRESSIONS[ending]).compress(content) if ending in COMPRESSIONS else content
    )


def _new_csv(edit: Edit) -> bytes:
    """Write the table of a sheet, with its cells as text, or a data frame."""
    import pandas as pd

    table = edit.table
    if table.reread:
        typed = pd.concat(table.reread(range(table.width)), axis=1)[: len(table)]
        relabelled = {row: _written(value, table) for row, value in edit.relabelled.items()}
        edit = replace(edit, table=replace(table, values=typed), relabelled=relabelled)
    frame = edit.labelled_frame()
    has_header, has_index = table.header is not None, any(frame.index.names)
    return frame.to_csv(header=has_header, index=has_index, lineterminator="\n").encode()


# Parquet


def _parquet(path: Path, edit: Edit) -> bytes:
    import pyarrow as pa
    from pyarrow import parquet as pq

    stored = pq.ParquetFile(path).read()
    names = [name.strip() for name in stored.column_names]
    if edit.relabelled and edit.target is not None:
        at = names.index(edit.table.names[edit.target])
        old, sources = stored.column(at), np.arange(len(stored))
        values = list(edit.relabelled.values())
        new = pa.array(list(map(round, values)) if pa.types.is_integer(old.type) else values)
        sources[list(edit.relabelled)] = len(stored) + np.arange(len(new))
        both = pa.chunked_array([*old.chunks, new.cast(old.type)])
        stored = stored.set_column(at, stored.field(at), both.take(sources))
    dropped = {edit.table.names[at] for at in edit.columns}
    stored = stored.select([at for at, name in enumerate(names) if name not in dropped])
    pq.write_table(stored.take(edit.kept), content := io.BytesIO())
    return content.getvalue()


# Arrays


def _npy(array: np.ndarray) -> bytes:
    np.save(content := io.BytesIO(), array)
    return content.getvalue()


def _edited_array(array: np.ndarray, edit: Edit, has_targets: bool) -> np.ndarray:
    return edit.targets(array) if has_targets else array[edit.kept]


def _edited_member(name: str, content: bytes, edits: Sequence[Edit]) -> bytes:
    """Edit a .npy array of a file or folder, if it has an entry for each row of a part.

    An array of IDs or weights thus stays in line with the features.
    """

    def is_named(table: Table | None) -> bool:
        return table is not None and table.source.startswith(f"{quoted(name)} of ")

    for edit in edits:
        if is_named(edit.table) or is_named(edit.table.labels):
            array = np.load(io.BytesIO(content))
            return _npy(_edited_array(array, edit, is_named(edit.table.labels)))
    rows, part = arrays.shape_of_npy(content)[:1], arrays.part_of_array(name)
    for edit in edits:
        its_part = arrays.part_of_array(edit.table.source.partition(" of ")[0])
        if rows == (len(edit.table),) and part in (its_part, ""):
            if not edit.dropped:
                break
            with unreadable_as(f"{quoted(name)}, whose rows must be dropped too"):
                return _npy(np.load(io.BytesIO(content))[edit.kept])
    return content


def _npz(path: Path, edits: Sequence[Edit]) -> bytes:
    content = io.BytesIO()
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(content, "w") as new:
        for member in old.infolist():
            name = member.filename.removesuffix(".npy")
            new.writestr(member, _edited_member(name, old.read(member), edits))
    return content.getvalue()


def _new_npz(edits: Sequence[Edit]) -> bytes:
    named: dict[str, Any] = {}
    for edit, ending in zip(edits, ["_train", "_test"] if edits[1:] else [""], strict=True):
        applied = edit.applied()
        pair = applied if edit.table.labels else [applied]
        for name, array in zip("xy", pair, strict=False):
            named[name + ending] = np.array(array.tolist()) if array.dtype == object else array
    np.savez(content := io.BytesIO(), **named)
    return content.getvalue()


# Folders


def _whole_folder(root: Path) -> Folder:
    """List all that a folder holds. What a link leads to is copied, so the copy shares nothing."""

    def below(folder: Path, above: frozenset[str]) -> Iterator[Path]:
        for path in sorted(folder.iterdir()):
            if not path.is_dir():
                yield path
            elif (real := os.path.realpath(path)) not in above:  # a link may lead in a circle
                yield from [path, *below(path, above | {real})]

    paths = below(root, frozenset([os.path.realpath(root)]))
    return Folder({path.relative_to(root): path for path in paths})


def _array_folder(root: Path, edits: Sequence[Edit]) -> Folder:
    folder = _whole_folder(root)
    for path in root.glob("[!.]*.npy"):
        folder[Path(path.name)] = _edited_member(path.stem, path.read_bytes(), edits)
    return folder


def folder_of_part(root: Path, table: Table) -> Path:
    """Find the folder that a table's images were read from: `root`, or one of its parts."""
    return next(path for path in [root, *root.iterdir()] if repr(str(path)) == table.source)


def _image_folder(root: Path, edits: Sequence[Edit]) -> Folder:
    """A relabelled image moves to its new class's folder, with a number if its name is taken."""
    folder = _whole_folder(root)
    taken = {str(name).casefold() for name in folder}  # some file systems ignore the case
    for edit in edits:
        assert edit.table.file_names is not None
        part, names = folder_of_part(root, edit.table).relative_to(root), edit.table.file_names
        for row in edit.dropped:
            del folder[part / names[row]]
        for row, label in edit.relabelled.items():
            moved = part / label / names[row].partition("/")[2]
            numbered = (moved.with_stem(f"{moved.stem}-{n}") if n > 1 else moved for n in count(1))
            free = next(name for name in numbered if str(name).casefold() not in taken)
            folder[free] = folder.pop(part / names[row])
            taken.add(str(free).casefold())
    return folder
