"""A spec is a frozen record of options, each of which checks the value that it is given."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from enum import StrEnum
from functools import cache
from inspect import get_annotations, getattr_static
from typing import Any, ClassVar, Generic, Self, TypeVar

import click

from knncli.errors import InputError
from knncli.spec.values import Parsed

Value = TypeVar("Value")


class Section(StrEnum):
    """These are the headings of `--help`, in order."""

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
    """A field of a spec. It takes text or a Python value, and holds the parsed `Value`.

    Args:
        kind: The parser; see `spec/values.py`.
        default: What the option holds when it is not given, or is given as None.
        flag: The name on the command line, if that is not the field's name.
        is_argument: Whether the command line takes the value by position.
        is_repeatable: Whether the command line takes it several times, which makes a list.
        reads_config: Whether a `--config` file that holds it sets it for this job.
    """

    section: Section
    kind: Parsed
    help: str
    default: Any = None
    flag: str = ""
    is_required: bool = False
    is_argument: bool = False
    is_repeatable: bool = False
    reads_config: bool = True

    def __set_name__(self, owner: type, name: str) -> None:
        if name not in get_annotations(owner):  # a dataclass would pass over it in silence
            raise TypeError(f"The option {name} needs its type, as in `{name}: Option[int] = ...`.")
        self.name = name
        self.flag = self.flag or name.replace("_", "-")

    def __get__(self, spec: object, owner: type | None = None) -> Value:
        return self.default if spec is None else vars(spec)[self.name]

    def __set__(self, spec: object, value: Any) -> None:
        vars(spec)[self.name] = self.parse(value)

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
class Spec:
    """Subclasses declare options, and combine by inheritance.

    Attributes:
        omitted: Inherited options that mean nothing to this job. Nobody is offered them, so they
            keep their defaults.
    """

    omitted: ClassVar[tuple[str, ...]] = ()

    @classmethod
    @cache
    def options(cls) -> Mapping[str, Option]:
        names = (field.name for field in fields(cls) if field.name not in cls.omitted)
        return {name: getattr_static(cls, name) for name in names}

    @classmethod
    def of(cls, other: "Spec", **changes: Any) -> Self:
        """Make a spec of this kind from the options that it shares with another."""
        shared = {name: value for name, value in vars(other).items() if name in cls.options()}
        return cls(**shared | changes)

    def changed(self) -> dict[str, Any]:
        """Give the options that are not at their defaults, by name."""
        values = ((name, option, getattr(self, name)) for name, option in self.options().items())
        return {
            name: value
            for name, option, value in values
            if value is not None and (option.default is None or value != option.default)
        }
