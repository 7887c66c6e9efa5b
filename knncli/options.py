"""Each option is declared once, and is then a flag, a config key and a Python keyword.

A class of options is a frozen record, each of whose fields checks the value that it is given.
"""

import csv
import math
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields, replace
from enum import StrEnum
from functools import cache
from inspect import get_annotations, getattr_static
from typing import Any, ClassVar, Generic, Self, TypeVar

import click

from knncli.errors import InputError

MOST_KS = 10_000
LEAVE_ONE_OUT = "loo"


@dataclass(frozen=True, eq=False)
class ValueKind:
    """One kind of value that options take. It reads text, a Python value, or its own result.

    Args:
        name: What stands for the value in `--help`.
        parse: It reads the value, and raises `ValueError` with the reason if it cannot.
        words: What a shell offers to complete it with.
        is_read: It names files that the job reads, unless the value is one of the `words`.
    """

    name: str
    parse: Callable[[Any], Any]
    words: Iterable[str] = ()
    is_read: bool = False


def list_of(item: ValueKind, name: str = "", *, keeps_repeats: bool = False) -> ValueKind:
    """Several values of one kind make a tuple. They come as a comma list, or a Python one."""

    def parse(value: Any) -> tuple:
        parsed = [item.parse(each) for each in items(value)]
        return tuple(parsed if keeps_repeats else dict.fromkeys(parsed))

    return ValueKind(name or f"{item.name},...", parse, item.words)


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


def one_of(words: Iterable[str], name: str = "") -> ValueKind:
    """`words` may be a table, whose keys are then the choices."""

    def parse(value: Any) -> str:
        return click.Choice(list(words), case_sensitive=False).convert(single(value), None, None)

    return ValueKind(name or "|".join(words), parse, words)


def whole_number(least: int, most: int = 2**31) -> ValueKind:
    def parse(value: Any) -> int:
        typed = single(value)
        try:
            parsed = int(typed)
        except ValueError:
            parsed = least - 1
        if not least <= parsed <= most:
            bound = f"at most {most:,}" if parsed > most else f"{least} or more"
            raise ValueError(f"Give a whole number that is {bound}, not {typed!r}.")
        return parsed

    return ValueKind("N", parse)


def number_where(is_allowed: Callable[[float], bool], wanted: str) -> ValueKind:
    """`wanted` describes the finite numbers that pass, for the message."""

    def parse(value: Any) -> float:
        try:
            parsed = float(str(value))
        except ValueError:
            parsed = math.nan
        if not (math.isfinite(parsed) and is_allowed(parsed)):
            raise ValueError(f"Give {wanted}, not {value!r}.")
        return parsed

    return ValueKind("X", parse)


def any_text(name: str, words: Iterable[str] = ()) -> ValueKind:
    def parse(value: Any) -> str:
        if isinstance(value, list | tuple | dict):
            raise ValueError(f"Give one value, not {value!r}.")
        return str(value)

    return ValueKind(name, parse, words)


def single(value: Any) -> str:
    """Give one value as text, so that Python's 1.5 and True do not pass for 1."""
    first, *others = items(value) or [""]
    if others:
        raise ValueError(
            "This option takes one value here. `knn sweep-k` takes lists for --k, --metric, "
            "--weights, --scale and --window."
        )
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


def _paths(value: Any) -> tuple[str, ...]:
    if not value:
        raise ValueError("Give at least one file.")
    return tuple(map(_path, value if isinstance(value, list | tuple) else [value]))


def _data(value: Any) -> Any:
    """Python may hand over the data itself, which the loader checks."""
    return _path(value) if isinstance(value, str | os.PathLike) else value


def _ks(value: Any) -> tuple[int, ...]:
    chosen: set[int] = set()
    for part in map(str, items(value[: MOST_KS + 1] if isinstance(value, range) else value)):
        match = re.fullmatch(r"(-?\d{1,18})(?:\s*\.\.\s*(-?\d{1,18})(?:\s*:\s*(\d{1,18}))?)?", part)
        if not match:
            raise ValueError(
                f"{part!r} is not a whole number or a range. Write one value (5), a range "
                "(1..20), a range with a step (1..21:2) or a list (1,3,5)."
            )
        first, last, step = int(match[1]), int(match[2] or match[1]), int(match[3] or 1)
        if min(first, last, step) < 1:
            raise ValueError(
                f"{'k' if step else 'The step'} must be at least 1, but {part!r} was given."
            )
        if last < first:
            raise ValueError(f"{part!r} runs backwards. Write {last}..{first}.")
        chosen.update(range(first, last + 1, step)[: MOST_KS + 1])
        if len(chosen) > MOST_KS:
            raise ValueError(
                f"That is over {MOST_KS:,} values of k. Add a step, as in 1..50000:100."
            )
    if not chosen:
        raise ValueError("Give at least one k.")
    return tuple(sorted(chosen))


def _one_k(value: Any) -> tuple[int, ...]:
    if isinstance(value, str) and ".." in value:
        raise ValueError("This command takes one value of k, such as 10, and not a range.")
    return _ks(single(value))


def _row_slice(value: Any) -> slice:
    if isinstance(value, slice | range):
        ends = (value.start, value.stop, value.step)
        value = ":".join("" if end is None else str(end) for end in ends)
    typed = str(value)
    if not re.fullmatch(r"\s*(-?\d+)?(\s*:\s*(-?\d+)?){0,2}\s*", typed) or not typed.strip():
        raise ValueError(
            f"{value!r} is not a range of rows. Write 1000 for the first 1,000 rows, or a slice "
            "such as 5000:15000."
        )
    rows = slice(*(int(end) if end.strip() else None for end in typed.split(":")))
    if rows.step == 0:
        raise ValueError("The step of a slice cannot be 0.")
    return rows


def _image_shape(value: Any) -> tuple[int, ...]:
    sides = [side.strip() for side in re.split("[xX×]", "x".join(map(str, items(value))))]
    is_colour = len(sides) == 3 and "3" in sides[::2]
    if not (all(map(str.isdecimal, sides)) and (len(sides) == 2 or is_colour)):
        raise ValueError(
            f"{value!r} is not a height and a width, as in 28x28, or 32x32x3 in colour."
        )
    return tuple(map(int, sides))


def _folds(value: Any) -> int | str:
    typed = str(value).strip().lower()
    if typed == LEAVE_ONE_OUT:
        return LEAVE_ONE_OUT
    if not typed.isdecimal() or int(typed) < 2:
        raise ValueError(
            f"Give a number of folds that is 2 or more, or {LEAVE_ONE_OUT} for leave-one-out, "
            f"not {value!r}."
        )
    return int(typed)


SWITCH = ValueKind("", _switch)
COLUMN = any_text("COL")
COLUMNS = list_of(COLUMN, "A,B")  # given twice on a command line, these add up
KS = ValueKind("K", _ks)
ONE_K = ValueKind("N", _one_k)
ROWS = ValueKind("A:B", _row_slice)
IMAGE_SHAPE = ValueKind("HxW", _image_shape)
FOLDS = ValueKind("N|loo", _folds, [LEAVE_ONE_OUT])

DATA = ValueKind("FILE", _data, is_read=True)
INPUT = ValueKind("FILE", _path, is_read=True)
INPUTS = ValueKind("FILE.csv...", _paths, is_read=True)
OUTPUT = ValueKind("PATH", _path)


Value = TypeVar("Value")


class Section(StrEnum):
    """The headings of `--help`, in order. `-h` shows only the first."""

    COMMON = "Common"
    MODEL = "Model"
    SCORES = "Scores"
    SPLIT = "Split"
    COLUMNS = "Columns and rows"
    OUTPUT = "Output"
    READING = "Reading a table"
    SPEED = "Speed"


@dataclass
class Option(Generic[Value]):
    """A field of a class of options. It takes text or a Python value, and holds the parsed `Value`.

    Args:
        help: Its first sentence stands alone in `-h`, so it is short.
        default: What the option holds when it is not given, or is given as None.
        flag: The name on the command line, if that is not the field's name.
        is_argument: Whether the command line takes the value by position.
        is_repeatable: Whether the command line takes it several times, which makes a list.
        reads_config: Whether a `--config` file that holds it sets it for this job.
        in_python: Whether the Python calls take it. They write and print nothing.
    """

    section: Section
    kind: ValueKind
    help: str
    default: Any = None
    flag: str = ""
    is_required: bool = False
    is_argument: bool = False
    is_repeatable: bool = False
    reads_config: bool = True
    in_python: bool = True

    def __set_name__(self, owner: type, name: str) -> None:
        if name not in get_annotations(owner):  # a dataclass would pass over it in silence
            raise TypeError(f"The option {name} needs its type, as in `{name}: Option[int] = ...`.")
        self.name = name
        self.flag = self.flag or name.replace("_", "-")

    def __get__(self, options: object, owner: type | None = None) -> Value:
        return self.default if options is None else vars(options)[self.name]

    def __set__(self, options: object, value: Any) -> None:
        vars(options)[self.name] = self.parse(value)

    def parse(self, value: Any) -> Any:
        shown = self.flag.upper() if self.is_argument else f"--{self.flag}"
        if value is None and self.is_required:
            raise InputError(f"Missing option '{shown}'. {self.help}")
        try:
            is_empty = isinstance(value, list | tuple) and not value and not self.is_required
            if value is None or value is self.default or is_empty:
                return self.default
            return self.kind.parse(value)
        except (ValueError, click.BadParameter) as error:
            raise InputError(f"Invalid value for '{shown}': {error}") from None


@dataclass(frozen=True, eq=False)
class Options:
    """Subclasses declare options, and combine by inheritance.

    Attributes:
        omitted: Inherited options that mean nothing to this job. Nobody is offered them, so they
            keep their defaults.
    """

    omitted: ClassVar[tuple[str, ...]] = ()

    @classmethod
    @cache
    def declared(cls) -> Mapping[str, Option]:
        names = (field.name for field in fields(cls) if field.name not in cls.omitted)
        return {name: getattr_static(cls, name) for name in names}

    @classmethod
    def variant(cls, name: str, **changes: Any) -> Option[Any]:
        """Copy one option, with changes, for another class to declare."""
        return replace(cls.declared()[name], **changes)

    @classmethod
    def of(cls, other: "Options", **changes: Any) -> Self:
        """Make options of this class from those that it shares with another."""
        shared = {name: value for name, value in vars(other).items() if name in cls.declared()}
        return cls(**shared | changes)

    def changed(self) -> dict[str, Any]:
        """Give the options that are not at their defaults, by name."""
        values = ((name, option, getattr(self, name)) for name, option in self.declared().items())
        return {
            name: value
            for name, option, value in values
            if value is not None and (option.default is None or value != option.default)
        }
