"""Every reader takes a `Request`, and returns a `Source`."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from knncli.columns.arrays import Arrays, target_column
from knncli.columns.table import Layout, Table
from knncli.console import Note
from knncli.files import MappedFile
from knncli.io.options import LoadOptions
from knncli.io.streams import COMPRESSIONS, TextFile
from knncli.io.streams import FormatError as FormatError
from knncli.io.streams import unreadable_as as unreadable_as


@dataclass(frozen=True)
class Source:
    """Some formats hold a test part beside their main one."""

    main: Table | Arrays
    test: Table | Arrays | None = None


def from_array(
    features: np.ndarray,
    source: str,
    labels: np.ndarray | None = None,
    labels_source: str = "",
    *,
    mapped: tuple[MappedFile, ...] = (),
    file_names: np.ndarray | None = None,
) -> Arrays:
    """Wrap (rows, ...) features and their (rows,) labels, which messages call by their sources.

    With `file_names`, the rows are image files, and the labels are the names of their folders.
    """
    target = None if labels is None else target_column(labels, labels_source or source)
    if target is not None and file_names is not None:
        target.is_coded = True
    arrays = Arrays.of(features, source, target)
    layout = replace(arrays.layout, from_image_files=file_names is not None)
    return replace(arrays, layout=layout, mapped=mapped, file_names=file_names)


class TrainingImages(NamedTuple):
    """The training rows that image files are made to resemble.

    Attributes:
        pixels: (rows, values), which may not be images at all.
        shape: (height, width) or (height, width, 3); None if they are not known to be images.
    """

    name: str
    pixels: np.ndarray
    shape: tuple[int, ...] | None
    are_from_files: bool


@dataclass(frozen=True)
class Request:
    """A request names a file or folder, and says what it is wanted for.

    Attributes:
        name: The path as it was typed, or `-` for standard input.
        option: The option that gave it, such as `--test`.
        training: The layout of the training data, if this is a test set or an input.
        needs_target: Whether this file must supply the targets.
        images: The training rows, once they are loaded. Image files take on their look.
        stored_at: Where the file is, if `name` is that of a built-in data set.
    """

    name: str
    option: str
    spec: LoadOptions
    note: Note
    training: Layout | None = None
    needs_target: bool = False
    images: TrainingImages | None = None
    stored_at: Path | None = None

    @property
    def source(self) -> str:
        return "standard input" if self.name == "-" else repr(self.name)

    @cached_property
    def path(self) -> Path:
        return self.stored_at or Path(self.name).expanduser()

    @property
    def ending(self) -> str:
        """This is the suffix in lower case, and for `a.csv.gz` it is `.csv`."""
        path = Path(self.path.name.lower())
        return Path(path.stem).suffix if path.suffix in COMPRESSIONS else path.suffix

    @cached_property
    def text(self) -> TextFile:
        return TextFile(None if self.name == "-" else self.path, self.source, self.spec.encoding)


def in_natural_order(name: str) -> str:
    """Make a key that sorts `part-2` before `part-10`, and is the same on every system."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name) + f"\0{name}"
