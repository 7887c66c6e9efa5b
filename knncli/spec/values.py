"""The kinds of value that options take. Each reads text, a Python value, or its own result."""

import csv
import math
import os
import re
from collections.abc import Callable, Iterable
from typing import Any

import click
from click.shell_completion import CompletionItem

from knncli.data.registry import REGISTRY

MOST_KS = 10_000
LEAVE_ONE_OUT = "loo"


class Parsed(click.ParamType):
    """A function reads the value, and raises `ValueError` with the reason if it cannot."""

    def __init__(self, name: str, parse: Callable[[Any], Any], words: Iterable[str] = ()) -> None:
        """`name` stands for the value in `--help`, and `words` are offered to the shell."""
        self.name, self.parse, self.words = name, parse, words

    def convert(self, value: Any, param: Any = None, ctx: Any = None) -> Any:
        return self.parse(value)

    def shell_complete(self, ctx: Any, param: Any, incomplete: str) -> list[CompletionItem]:
        done, comma, start = incomplete.rpartition(",")
        return [CompletionItem(done + comma + w) for w in self.words if w.startswith(start)]


class PathName(Parsed):
    """The shell completes these with file names."""

    def shell_complete(self, ctx: Any, param: Any, incomplete: str) -> list[CompletionItem]:
        named = super().shell_complete(ctx, param, incomplete)
        return named or [CompletionItem(incomplete, type="file")]


class Listed(Parsed):
    """Several values of one kind make a tuple. They come as a comma list, or a Python one."""

    def __init__(self, item: Parsed, name: str = "", *, keeps_repeats: bool = False) -> None:
        super().__init__(name or f"{item.name},...", self._parse_all, item.words)
        self.item, self.keeps_repeats = item, keeps_repeats

    def _parse_all(self, value: Any) -> tuple:
        parsed = [self.item.parse(item) for item in items(value)]
        return tuple(parsed if self.keeps_repeats else dict.fromkeys(parsed))


def items(value: Any) -> list:
    """Split a comma list, in which an item that holds a comma goes in double quotes."""
    if not isinstance(value, str):
        return list(value) if isinstance(value, Iterable) else [value]
    try:
        found = [item.strip() for item in next(csv.reader([value], skipinitialspace=True), ())]
    except csv.Error as error:
        raise ValueError(str(error)) from None
    if not any(found):
        raise ValueError("Give at least one value.")
    return list(filter(None, found))


def one_of(words: Iterable[str], name: str = "") -> Parsed:
    """`words` may be a table, whose keys are then the choices."""

    def parse(value: Any) -> str:
        return click.Choice(list(words), case_sensitive=False).convert(_one(value), None, None)

    return Parsed(name or "|".join(words), parse, words)


def whole(least: int, most: int = 2**31) -> Parsed:
    bounded: click.ParamType = click.IntRange(least, most)
    return Parsed("N", lambda value: bounded.convert(_one(value), None, None))


def number(is_allowed: Callable[[float], bool], wanted: str) -> Parsed:
    """`wanted` describes the finite numbers that pass, for the message."""

    def parse(value: Any) -> float:
        try:
            parsed = float(str(value))
        except ValueError:
            parsed = math.nan
        if not (math.isfinite(parsed) and is_allowed(parsed)):
            raise ValueError(f"Give {wanted}, not {value!r}.")
        return parsed

    return Parsed("X", parse)


def text(name: str, words: Iterable[str] = ()) -> Parsed:
    def parse(value: Any) -> str:
        if isinstance(value, list | tuple | dict):
            raise ValueError(f"Give one value, not {value!r}.")
        return str(value)

    return Parsed(name, parse, words)


def _one(value: Any) -> str:
    """Python values go through their text, so that 1.5 and True do not pass for 1."""
    first, *others = items(value) or [""]
    if others:
        raise ValueError("This command takes one value here; `knn sweep-k` compares several.")
    return str(first)


def _switch(value: Any) -> bool:
    if not isinstance(value, bool):
        raise ValueError(f"It must be true or false, without quotes, not {value!r}.")
    return value


def _path(value: Any) -> str:
    name = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(name, str) or not name or "\0" in name:
        raise ValueError(f"{value!r} is not a path.")
    return name


def _data(value: Any) -> Any:
    """Python may hand over the data itself, which the loader checks."""
    return _path(value) if isinstance(value, str | os.PathLike) else value


def _ks(value: Any) -> tuple[int, ...]:
    chosen: set[int] = set()
    for part in map(str, items(value[: MOST_KS + 1] if isinstance(value, range) else value)):
        match = re.fullmatch(r"(-?\d{1,18})(?:\s*\.\.\s*(-?\d{1,18})(?:\s*:\s*(\d{1,18}))?)?", part)
        if not match:
            raise ValueError(f"{part!r} is not a k. Write 5, 1..20, 1..21:2 or 1,3,5.")
        first, last, step = int(match[1]), int(match[2] or match[1]), int(match[3] or 1)
        if min(first, last, step) < 1:
            raise ValueError(f"k and its step must be at least 1, not {part!r}.")
        if last < first:
            raise ValueError(f"{part!r} runs backwards. Write {last}..{first}.")
        chosen.update(range(first, last + 1, step)[: MOST_KS + 1])
        if len(chosen) > MOST_KS:
            raise ValueError(f"That is over {MOST_KS:,} values of k. Use a step: 1..50000:100.")
    if not chosen:
        raise ValueError("Give at least one k.")
    return tuple(sorted(chosen))


def _row_slice(value: Any) -> slice:
    if isinstance(value, slice | range):
        ends = (value.start, value.stop, value.step)
        value = ":".join("" if end is None else str(end) for end in ends)
    typed = str(value)
    if not re.fullmatch(r"\s*(-?\d+)?(\s*:\s*(-?\d+)?){0,2}\s*", typed) or not typed.strip():
        raise ValueError(f"{value!r} is not a slice of rows. Write 1000 or 5000:15000.")
    rows = slice(*(int(end) if end.strip() else None for end in typed.split(":")))
    if rows.step == 0:
        raise ValueError("The step of a slice cannot be 0.")
    return rows


def _image_shape(value: Any) -> tuple[int, int]:
    typed = "x".join(map(str, items(value)))
    if not (match := re.fullmatch(r"\s*(\d+)\s*[xX×]\s*(\d+)\s*", typed)):
        raise ValueError(f"{value!r} is not a height and a width, as in 28x28.")
    return int(match[1]), int(match[2])


def _folds(value: Any) -> int | str:
    typed = str(value).strip().lower()
    if typed == LEAVE_ONE_OUT:
        return LEAVE_ONE_OUT
    if not typed.isdecimal() or int(typed) < 2:
        raise ValueError(f"Give a number of folds from 2 up, or {LEAVE_ONE_OUT}; not {value!r}.")
    return int(typed)


SWITCH = Parsed("", _switch)
COLUMN = text("COL")
COLUMNS = Listed(COLUMN, "A,B")  # given twice on a command line, these add up
KS = Parsed("K", _ks)
ROWS = Parsed("A:B", _row_slice)
IMAGE_SHAPE = Parsed("HxW", _image_shape)
FOLDS = Parsed("N|loo", _folds, [LEAVE_ONE_OUT])

# A command's inputs and outputs are found by these four kinds.
DATASET = PathName("NAME|PATH", _data, REGISTRY)
DATA = PathName("FILE", _data)
INPUT = PathName("FILE", _path)
OUTPUT = PathName("PATH", _path)
