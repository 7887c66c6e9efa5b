"""What passes to and from a reader: it takes a `Request`, and returns a `Source` of tables."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from knncli.console import Console, Note
from knncli.errors import InputError, KnnError
from knncli.files import MappedFile
from knncli.io.options import LoadOptions
from knncli.text import quoted

if TYPE_CHECKING:
    import pandas as pd

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma", ".zip": "zipfile"}


@dataclass(frozen=True)
class Layout:
    """How a source is laid out. That of the training data helps in reading a test set or an input.

    Attributes:
        header: The column names as saved, some of which may be blank.
        words: The values of the text columns that have few.
        row_shape: The shape of one row, if the source is an array.
        sparse_indices: The first feature number of a libsvm file, and the one past its last.
        decoded_shape: The shape that the images in a column of files were given.
    """

    header: tuple[str, ...] | None = None
    separator: str | None = None
    decimal: str = "."
    words: tuple[str, ...] = ()
    row_shape: tuple[int, ...] | None = None
    sparse_indices: tuple[int, int] | None = None
    from_image_files: bool = False
    decoded_shape: tuple[int, ...] | None = None


@dataclass(frozen=True)
class Declared:
    """What a format says about its columns, which are numbered from 0.

    Attributes:
        categorical: The columns of categories, even if they hold numbers.
        literal: The columns in which a word such as `NA` is a value, and only `?` is missing.
        not_features: What each column holds that is not meant as data, such as an index.
        missing_marks: The words, in lower case, that the reader took for missing values.
    """

    target: int | None = None
    categorical: frozenset[int] = frozenset()
    literal: frozenset[int] = frozenset()
    not_features: Mapping[int, str] = field(default_factory=dict)
    missing_marks: frozenset[str] = frozenset()


@dataclass(frozen=True, eq=False)
class Table:
    """A data frame or an array (rows, columns), with where it came from and what it declares.

    Attributes:
        source: How messages name the file.
        rows: (rows,) each row's place in the whole source, from 0.
        lines: The line of each row of the whole source, if it has lines.
        labels: The targets as a table of one column, if they came apart from the features.
        file_names: (rows,) if each row came from an image file.
        reread: Gives columns of the whole source as typed, which parsing forgets: `01` is 1.
    """

    values: "pd.DataFrame | np.ndarray"
    source: str
    rows: np.ndarray
    layout: Layout
    declared: Declared = Declared()
    lines: Sequence[int] | None = None
    labels: "Table | None" = None
    mapped: tuple[MappedFile, ...] = ()
    file_names: np.ndarray | None = None
    reread: "Callable[[Sequence[int]], list[pd.Series]] | None" = None

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def width(self) -> int:
        return self.values.shape[1]

    @property
    def header(self) -> tuple[str, ...] | None:
        return self.layout.header

    @property
    def is_array(self) -> bool:
        """Whether every column is meant as a number, and none may be missing."""
        return self.layout.row_shape is not None

    @cached_property
    def names(self) -> tuple[str, ...]:
        saved = self.header or [""] * self.width
        return tuple(name or f"column_{index + 1}" for index, name in enumerate(saved))

    def cells(self, index: int) -> "np.ndarray | pd.Series":
        """One column. Plain numbers come as a view of their block, with no call to pandas."""
        if isinstance(self.values, np.ndarray):
            return self.values[:, index]
        return self._numeric[index] if index in self._numeric else self.values.iloc[:, index]

    @cached_property
    def _numeric(self) -> dict[int, np.ndarray]:
        frame: Any = self.values
        columns: dict[int, np.ndarray] = {}
        for indices in numeric_columns(frame):
            is_run = indices[-1] - indices[0] + 1 == len(indices)  # pandas slices without a copy
            block = frame.iloc[:, slice(indices[0], indices[-1] + 1) if is_run else indices]
            columns.update(zip(indices, block.to_numpy().T, strict=True))
        return columns

    def take(self, chosen: slice | np.ndarray) -> "Table":
        """Keep some rows."""
        return replace(
            self,
            values=getattr(self.values, "iloc", self.values)[chosen],
            rows=self.rows[chosen],
            labels=self.labels and self.labels.take(chosen),
            file_names=None if self.file_names is None else self.file_names[chosen],
        )

    def only(self, index: int, default_name: str) -> "Table":
        """Keep one column, as it was typed."""
        values: Any = self.values
        if self.reread:
            values = self.reread([index])[0].iloc[self.rows].to_frame()
        else:
            values = getattr(values, "iloc", values)[:, [index]]
        layout = replace(self.layout, header=(self.names[index] if self.header else default_name,))
        declared = Declared(
            categorical=frozenset([0] if index in self.declared.categorical else [])
        )
        return replace(self, values=values, layout=layout, declared=declared, reread=None)

    def with_labels(self, labels: "Table") -> "Table":
        if len(labels) != len(self):
            raise InputError(
                f"{self.source} has {len(self):,} rows, but {labels.source} has {len(labels):,}. "
                "There must be one target for each row of features."
            )
        return replace(self, labels=labels)

    def place(self, at: int) -> str:
        """Where a row is in its file, for a message."""
        if self.lines is None:
            return f"{self.source}, row {self.rows[at]} (counting from 0)"
        return f"{self.source}, line {self.lines[self.rows[at]]}"


@dataclass(frozen=True)
class Source:
    """The tables of one file or folder. Some formats hold a test part beside their main one."""

    main: Table
    test: Table | None = None


def from_array(
    features: np.ndarray,
    source: str,
    labels: np.ndarray | None = None,
    labels_source: str = "",
    *,
    mapped: tuple[MappedFile, ...] = (),
    file_names: np.ndarray | None = None,
) -> Table:
    """Wrap (rows, ...) features and their (rows,) labels, which messages call by their sources.

    With `file_names`, the rows are image files, and the labels are the names of their folders.
    """
    _check_array(features, source, "buif", "integers or floats")
    values = features.reshape(len(features), prod(features.shape[1:]))
    values.flags.writeable = False  # this view may be of the caller's own array
    layout = Layout(row_shape=features.shape[1:], from_image_files=file_names is not None)
    rows = np.arange(len(values))
    table = Table(values, source, rows, layout, mapped=mapped, file_names=file_names)
    if labels is None:
        return table
    declared = Declared(categorical=frozenset([0] if layout.from_image_files else []))
    targets = from_labels(labels, labels_source or source)
    return table.with_labels(replace(targets, declared=declared))


def from_labels(labels: np.ndarray, source: str, name: str = "label") -> Table:
    """Make a table of one column from an array that has one number or string for each row."""
    _check_array(labels, source, "buifSU", "numbers or text")
    if labels.size != len(labels):
        raise InputError(
            f"{source} has shape {labels.shape}, but needs one value for each row. "
            "If the labels are one-hot, save y.argmax(axis=1)."
        )
    return Table(np.array(labels).reshape(-1, 1), source, np.arange(len(labels)), Layout((name,)))


def from_frame(frame: "pd.DataFrame", source: str) -> Table:
    """Wrap a data frame, which is never changed. Named levels of its index follow its columns."""
    if not frame.size:
        raise InputError(f"{source} is empty. A table needs one row for each example.")
    header, index_columns = list(map(_name, frame.columns)), {}
    for level, label in enumerate(frame.index.names):
        if label is not None and _name(label) not in header:
            frame = frame.copy(deep=False)
            frame.insert(len(header), label, frame.index.get_level_values(level))
            index_columns[len(header)] = "the data frame's index"
            header.append(_name(label))
    check_names(header, source)
    types = enumerate(frame.dtypes.tolist())
    categorical = frozenset(index for index, dtype in types if hasattr(dtype, "categories"))
    declared = Declared(categorical=categorical, not_features=index_columns)
    return Table(frame, source, np.arange(len(frame)), Layout(tuple(header)), declared)


def numeric_columns(frame: "pd.DataFrame") -> list[list[int]]:
    """The places of the columns of plain numbers, in one list for each type."""
    by_type: dict[np.dtype, list[int]] = {}
    for index, dtype in enumerate(frame.dtypes.tolist()):
        if isinstance(dtype, np.dtype) and dtype.kind in "iuf":
            by_type.setdefault(dtype, []).append(index)
    return list(by_type.values())


def check_names(header: Sequence[str], source: str) -> None:
    first_use: dict[str, int] = {}
    for index, name in enumerate(header):
        if name and first_use.setdefault(name, index) != index:
            raise InputError(
                f"{source}: columns {first_use[name] + 1} and {index + 1} are both named "
                f"{quoted(name)}. Rename one, or pass --no-header if that row is data, or "
                "--skip-rows if the header is below it."
            )


def _name(label: object) -> str:
    parts = label if isinstance(label, tuple) else (label,)
    return " ".join(map(str, parts)).strip()


def _check_array(array: np.ndarray, source: str, kinds: str, wanted: str) -> None:
    if array.ndim == 0 or array.size == 0:
        raise InputError(f"{source} has shape {array.shape}. It needs one row for each example.")
    if array.dtype.kind not in kinds:
        raise InputError(f"{source} holds {array.dtype} values. Save it as {wanted}.")


def image_shape_of(row_shape: tuple[int, ...] | None) -> tuple[int, ...] | None:
    """Give (height, width), (height, width, 3) or (3, height, width), if such rows are images."""
    shape = row_shape or ()
    if len(shape) == 3 and 1 in (shape[0], shape[2]):  # one channel, first or last
        shape = shape[1:] if shape[0] == 1 else shape[:2]
    return shape if len(shape) == 2 or (len(shape) == 3 and 3 in shape[::2]) else None


def is_planar(image_shape: tuple[int, ...]) -> bool:
    """Tell whether the colour channels come first."""
    return len(image_shape) == 3 and image_shape[2] != 3


def image_size(image_shape: tuple[int, ...]) -> tuple[int, int]:
    height, width = image_shape[1:] if is_planar(image_shape) else image_shape[:2]
    return height, width


def as_images(rows: np.ndarray, image_shape: tuple[int, ...]) -> np.ndarray:
    """View (n, values) rows as (n, height, width), with a last axis of 3 if they are in colour."""
    images = rows.reshape(-1, *image_shape)
    return images.transpose(0, 2, 3, 1) if is_planar(image_shape) else images


class TrainingImages(NamedTuple):
    """The training rows that image files are made to resemble.

    Attributes:
        pixels: (rows, values), which may not be images at all.
        shape: As `image_shape_of` gives it; None if they are not known to be images.
    """

    name: str
    pixels: np.ndarray
    shape: tuple[int, ...] | None
    are_from_files: bool


@dataclass(frozen=True)
class Request:
    """A file or folder to read, and what it is wanted for.

    Attributes:
        name: The path as it was typed, or `-` for standard input.
        option: The option that gave it, such as `--test`.
        training: The layout of the training data, if this is a test set or an input.
        needs_target: Whether this file must supply the targets.
        images: The training rows, once they are loaded. Image files are normalised to match them.
        threads: How many cores a reader may use; None means all.
    """

    name: str
    option: str
    options: LoadOptions
    note: Note
    training: Layout | None = None
    needs_target: bool = False
    images: TrainingImages | None = None
    threads: int | None = None
    progress: Callable = Console(quiet=True).progress

    @property
    def source(self) -> str:
        return "standard input" if self.name == "-" else repr(self.name)

    @cached_property
    def path(self) -> Path:
        return Path(self.name).expanduser()

    @property
    def ending(self) -> str:
        """The suffix in lower case. For `a.csv.gz` it is `.csv`."""
        path = Path(self.path.name.lower())
        return Path(path.stem).suffix if path.suffix in COMPRESSIONS else path.suffix


def in_natural_order(name: str) -> str:
    """Make a key that sorts `part-2` before `part-10`, and is the same on every system."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name) + f"\0{name}"


class FormatError(Exception):
    """A file breaks its format. The message says how, and `unreadable_as` adds the file's name."""


@contextmanager
def unreadable_as(source: str) -> Iterator[None]:
    """Blame the file for whatever a library raises, since each has error classes of its own."""
    try:
        yield
    except (KnnError, MemoryError):
        raise
    except FormatError as error:
        raise InputError(f"Cannot read {source}: {error}.") from error
    except Exception as error:
        reason = getattr(error, "strerror", None) or str(error) or "it is cut short"
        raise InputError(
            f"Cannot read {source}: {quoted(reason, 200)[1:-1]}. "
            "Check that the file is whole and readable, and that its ending names its format."
        ) from error
