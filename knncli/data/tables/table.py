"""A table as read, before any column has a type or a role."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple
from unicodedata import normalize

import numpy as np

from knncli.errors import InputError, did_you_mean


class Texts(NamedTuple):
    """A column of text that holds each value once: row i is `values[codes[i]]`."""

    values: list[str]
    codes: np.ndarray

    @classmethod
    def of(cls, cells: Iterable[str]) -> "Texts":
        seen: dict[str, int] = {}
        codes = [seen.setdefault(cell, len(seen)) for cell in cells]
        return cls(list(seen), np.array(codes, dtype=np.intp))

    def take(self, rows: np.ndarray) -> "Texts":
        """Those rows, and only the values that they hold."""
        used, codes = np.unique(self.codes[rows], return_inverse=True)
        return Texts([self.values[code] for code in used.tolist()], codes)

    def map(self, respell: Callable[[str], str]) -> "Texts":
        """Respell each value, merging those that become the same."""
        values, merged = Texts.of(map(respell, self.values))
        return Texts(values, merged[self.codes])

    def where(self, holds: Callable[[str], bool]) -> np.ndarray:
        """A mask of the rows whose value passes a test."""
        return np.array([holds(value) for value in self.values], dtype=bool)[self.codes]


@dataclass(frozen=True, eq=False)
class Table:
    """Columns count from 0.

    Those that hold nothing but plain numbers are parsed already: column c is
    `numbers[:, slots[c]]`. `text(c)` gives any column as it was typed.
    """

    source: str  # how messages name the file
    header: tuple[str, ...] | None
    width: int
    numbers: np.ndarray
    slots: Mapping[int, int]
    text: Callable[[int], Texts]
    lines: Sequence[int] | None = None  # where each row starts in the file
    decimal: str = "."
    separator: str | None = None
    array_shape: tuple[int, ...] | None = None  # of one row, if the source is an array

    def __post_init__(self) -> None:
        first_use: dict[str, int] = {}
        for column, name in enumerate(self.header or ()):
            if name and first_use.setdefault(name, column) != column:
                raise InputError(
                    f"{self.source}: columns {first_use[name] + 1} and {column + 1} are both "
                    f"named {quoted(name)}. Rename one, or pass --no-header if that row is data, "
                    "or --skip-rows if the header is below it."
                )

    def __len__(self) -> int:
        return len(self.numbers)

    @cached_property
    def names(self) -> tuple[str, ...]:
        header = self.header or ("",) * self.width
        return tuple(name or f"column_{column + 1}" for column, name in enumerate(header))

    @cached_property
    def _by_folded_name(self) -> dict[str, list[int]]:
        columns: dict[str, list[int]] = {}
        for column, name in enumerate(self.names):
            columns.setdefault(folded(name), []).append(column)
        return columns

    def named(self, name: str) -> int | None:
        """The column of that name, whatever the letter case; an exact match comes first."""
        matches = self._by_folded_name.get(folded(name), [])
        return min(matches, key=lambda column: self.names[column] != name, default=None)

    def find(self, name: str, option: str) -> int:
        """The column that an option gives by name, or by number from 1."""
        column = self.named(name)
        if column is not None:
            return column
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
            f"{option}: {self.source} has no column {quoted(name)}."
            f"{did_you_mean(name, filter(str.isprintable, self.names))} "
            f"Give a number from 1 to {self.width}, or one of {listed(self.names, 12)}."
        )

    def place(self, row: int, column: int) -> str:
        line = f"row {row + 1}" if self.lines is None else f"line {self.lines[row]}"
        return f"{self.source}, {line}, column {quoted(self.names[column])}"


def folded(name: str) -> str:
    """Without the differences that people do not mean: case, letter width, `_` for a space."""
    return " ".join(normalize("NFKC", name).casefold().replace("_", " ").split())


def quoted(text: str, limit: int = 60) -> str:
    """A user's text for a message: short, and with control characters spelt out."""
    return repr(text if len(text) <= limit else text[:limit] + "...")


def listed(texts: Iterable[str], limit: int = 6) -> str:
    texts = list(texts)
    more = f" and {len(texts) - limit:,} more" if len(texts) > limit else ""
    return ", ".join(map(quoted, texts[:limit])) + more


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
