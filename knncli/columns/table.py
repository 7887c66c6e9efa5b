"""A table is a list of columns as they were read, before any of them has a role."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from unicodedata import normalize

from knncli.columns.column import Column, Rows, Selection, Texts
from knncli.errors import InputError, did_you_mean
from knncli.text import listed, quoted


@dataclass(frozen=True)
class Layout:
    """The layout of the training data helps in reading a test set or an input.

    Attributes:
        header: The column names as saved, some of which may be blank.
        words: The values of the text columns that have few.
        row_shape: The shape of one row, if the source is an array.
        sparse_indices: The feature numbers of a libsvm file.
    """

    header: tuple[str, ...] | None = None
    separator: str | None = None
    decimal: str = "."
    words: frozenset[str] = frozenset()
    row_shape: tuple[int, ...] | None = None
    sparse_indices: range | None = None
    from_image_files: bool = False


@dataclass(frozen=True, eq=False)
class Table:
    """Columns are numbered from 0.

    Attributes:
        target: The targets, once they are known. A reader gives those that come apart.
        declared_target: The column that the format, or the registry, says is the target.
        reread: It gives columns of the whole source as typed, which parsing forgets: `01` is 1.
    """

    columns: list[Column]
    rows: Rows
    layout: Layout
    target: Column | None = None
    declared_target: int | None = None
    reread: Callable[[Sequence[int]], list[Texts]] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        first_use: dict[str, int] = {}
        for index, name in enumerate(self.header or ()):
            if name and first_use.setdefault(name, index) != index:
                raise InputError(
                    f"{self.source}: columns {first_use[name] + 1} and {index + 1} are both "
                    f"named {quoted(name)}. Rename one, or pass --no-header if that row is data, "
                    "or --skip-rows if the header is below it."
                )

    @property
    def source(self) -> str:
        return self.rows.source

    @property
    def header(self) -> tuple[str, ...] | None:
        return self.layout.header

    @property
    def width(self) -> int:
        return len(self.columns)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    def take(self, selection: Selection) -> "Table":
        rows = self.rows.take(selection)
        columns = [column.take(selection, rows) for column in self.columns]
        target = self.target and self.target.take(selection, rows)
        return replace(self, columns=columns, rows=rows, target=target)

    def with_text(self, indices: Iterable[int | None]) -> "Table":
        """Hold those columns as they were typed, because they are labels and not amounts."""
        wanted = {index for index in indices if index is not None}
        parsed = sorted(index for index in wanted if self.columns[index].parsed is not None)
        if not parsed or self.reread is None:
            return self
        columns = list(self.columns)
        for index, texts in zip(parsed, self.reread(parsed), strict=True):
            columns[index] = replace(columns[index], values=texts.take(self.rows.numbers))
        return replace(self, columns=columns)

    def with_target(self, index: int, *, as_text: bool) -> "Table":
        table = self.with_text([index]) if as_text else self
        return replace(table, target=table.columns[index])

    @cached_property
    def _by_folded_name(self) -> dict[str, list[int]]:
        indices: dict[str, list[int]] = {}
        for index, name in enumerate(self.names):
            indices.setdefault(folded(name), []).append(index)
        return indices

    def named(self, name: str) -> int | None:
        """Find the column of that name, whatever the letter case. An exact match comes first."""
        matches = self._by_folded_name.get(folded(name), [])
        return min(matches, key=lambda index: self.names[index] != name, default=None)

    def find(self, name: str, option: str) -> int:
        """Find the column that an option gives by name, or by number from 1."""
        index = self.named(name)
        if index is not None:
            return index
        if name.isdecimal() and len(name) < 10 and 1 <= int(name) <= self.width:
            return int(name) - 1
        for whole in self.names:
            if folded(name) in map(folded, whole.split(",")):
                typed = quoted('"' + whole.replace('"', '""') + '"', 200)
                raise InputError(
                    f"{option}: {self.source} has no column {quoted(name)}. In a list, a name "
                    f"with a comma needs double quotes: {typed}."
                )
        raise InputError(
            f"{option}: {self.source} has no column "
            f"{quoted(name)}.{did_you_mean(name, filter(str.isprintable, self.names))} Give a "
            f"column number from 1 to {self.width}, or one of {listed(self.names, 12)}."
        )

    def as_argument(self, index: int) -> str:
        """Say what to type, in any shell, for an option to find this column."""
        name = self.names[index]
        if self.header and re.fullmatch(r"\w[\w.-]*", name):
            return name
        if self.header and re.fullmatch(r"\w[\w. ()/:-]*", name):
            return f'"{name}"'
        number = str(index + 1)
        return number if self.named(number) is None else quoted(name, 200)


def column_names(header: Sequence[str] | None, width: int) -> list[str]:
    return [name or f"column_{index + 1}" for index, name in enumerate(header or [""] * width)]


def words_of(columns: Iterable[Column]) -> frozenset[str]:
    texts = (column.values.values for column in columns if isinstance(column.values, Texts))
    return frozenset(word for values in texts if len(values) <= 1000 for word in values)


def folded(name: str) -> str:
    """Drop the differences that people do not mean: case, width, quotes, and `_` for a space."""
    return " ".join(normalize("NFKC", name).casefold().replace("_", " ").strip("'").split())
