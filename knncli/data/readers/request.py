"""Every reader takes a `Request`, and returns a `Source`."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from knncli.console import Note
from knncli.data.arrays import Arrays
from knncli.data.dataset import Dataset
from knncli.data.readers.streams import COMPRESSIONS, TextFile
from knncli.data.table import Layout, Table
from knncli.spec.data import LoadSpec


@dataclass(frozen=True)
class Source:
    """Some formats hold a test part beside their main one."""

    main: Table | Arrays
    test: Table | Arrays | None = None


@dataclass(frozen=True)
class Request:
    """A request names a file or folder, and says what it is wanted for.

    Attributes:
        name: The path as it was typed, or `-` for standard input.
        option: The option that gave it, such as `--test`.
        training: The layout of the training data, if this is a test set or an input.
        needs_target: Whether this file must supply the targets.
        dataset: The training rows, once they are loaded. Image files take on their look.
        stored_at: Where the file is, if `name` is that of a built-in data set.
    """

    name: str
    option: str
    spec: LoadSpec
    note: Note
    training: Layout | None = None
    needs_target: bool = False
    dataset: Dataset | None = None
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
