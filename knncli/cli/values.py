"""How the text of an option becomes a value."""

import csv
import math
import re
from collections.abc import Callable, Iterable
from typing import Any

import click
from click.shell_completion import CompletionItem

from knncli.data.registry import REGISTRY
from knncli.errors import did_you_mean
from knncli.experiment.settings import LEAVE_ONE_OUT

MOST_KS = 10_000


class Parsed(click.ParamType):
    """A value read by a function that raises `ValueError` with the reason."""

    def __init__(self, name: str, parse: Callable[[str], Any], words: Iterable[str] = ()) -> None:
        self.name, self.parse, self.words = name, parse, tuple(words)

    def get_metavar(self, param: click.Parameter, ctx: click.Context) -> str:
        return self.name

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self.parse(value) if isinstance(value, str) else value
        except (ValueError, csv.Error) as error:
            self.fail(str(error), param, ctx)

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        done, comma, start = incomplete.rpartition(",")
        return [CompletionItem(done + comma + w) for w in self.words if w.startswith(start)]


class PathName(Parsed):
    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        named = super().shell_complete(ctx, param, incomplete)
        return named or [CompletionItem(incomplete, type="file")]


def _path(text: str) -> str:
    if not text or "\0" in text:
        raise ValueError(f"{text!r} is not a path.")
    return text


# `knn run` finds a command's inputs and outputs by these types.
DATASET = PathName("NAME|PATH", _path, REGISTRY)
INPUT = PathName("FILE", _path)
OUTPUT = PathName("PATH", _path)


def names(text: str) -> tuple[str, ...]:
    """A name that holds a comma goes in double quotes."""
    found = tuple(name.strip() for name in next(csv.reader([text], skipinitialspace=True), ()))
    if not any(found):
        raise ValueError("Give at least one name.")
    return tuple(filter(None, found))


def one_of(choices: tuple[str, ...]) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if (word := text.strip().lower()) not in choices:
            raise ValueError(
                f"{text!r} is not one of {', '.join(choices)}.{did_you_mean(text, choices)}"
            )
        return word

    return parse


def tuple_of(parse: Callable[[str], Any], several: bool) -> Callable[[str], tuple]:
    def parse_all(text: str) -> tuple:
        items = tuple(dict.fromkeys(map(parse, names(text))))
        if len(items) > 1 and not several:
            raise ValueError("This command takes one value here; `knn sweep-k` compares several.")
        return items

    return parse_all


def ks(text: str) -> tuple[int, ...]:
    chosen: set[int] = set()
    for part in names(text):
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
            raise ValueError(
                f"{text!r} is over {MOST_KS:,} values of k. Use a step, as in 1..50000:100."
            )
    return tuple(sorted(chosen))


def row_slice(text: str) -> slice:
    if not re.fullmatch(r"\s*(-?\d+)?(\s*:\s*(-?\d+)?){0,2}\s*", text) or not text.strip():
        raise ValueError(f"{text!r} is not a slice of rows. Write 1000 or 5000:15000.")
    rows = slice(*(int(end) if end.strip() else None for end in text.split(":")))
    if rows.step == 0:
        raise ValueError("The step of a slice cannot be 0.")
    return rows


def image_shape(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"\s*(\d+)\s*[xX×,]\s*(\d+)\s*", text)):
        raise ValueError(f"{text!r} is not a height and a width, as in 28x28.")
    return int(match[1]), int(match[2])


def folds(text: str) -> int | str:
    if text.strip().lower() == LEAVE_ONE_OUT:
        return LEAVE_ONE_OUT
    if not text.strip().isdecimal() or int(text) < 2:
        raise ValueError(f"Give a number of folds from 2 up, or {LEAVE_ONE_OUT}; not {text!r}.")
    return int(text)


def number(is_allowed: Callable[[float], bool], wanted: str) -> Parsed:
    def parse(text: str) -> float:
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not (math.isfinite(value) and is_allowed(value)):
            raise ValueError(f"Give {wanted}, not {text!r}.")
        return value

    return Parsed("X", parse)
