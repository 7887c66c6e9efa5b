"""The kinds of column. Each recognises its columns, fits on the training rows and encodes any rows.

To add one, write a subclass of `Kind` and put it in `KINDS`.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from math import prod
from typing import Any, ClassVar

import numpy as np

from knncli.columns import dates, identifiers, spellings
from knncli.columns.column import Column, Texts
from knncli.console import Note
from knncli.errors import InputError
from knncli.text import counted, listed, quoted

ENOUGH_ROWS = 12  # so many agree with two classes by chance once in 2,000 times


@dataclass(frozen=True)
class Context:
    """What a kind may know of the training table, beside its own column.

    Attributes:
        target: The place of the target column, if it is one of the table's.
        classes: (rows,) class numbers. None in regression, and where there is no target.
        is_exact: Whether `--exact-labels` was given.
        is_series: Whether each row is a time series.
        time: The place of the `--time` column, if there is one.
    """

    note: Note
    is_exact: bool = False
    target: int | None = None
    classes: np.ndarray | None = None
    is_regression: bool = False
    is_series: bool = False
    time: int | None = None

    @cached_property
    def is_sorted_by_class(self) -> bool:
        """Each class is one run of rows, or two if two sorted files were joined."""
        if self.classes is None:
            return False
        runs = 1 + np.count_nonzero(self.classes[1:] != self.classes[:-1])
        return bool(runs <= min(2 * self.class_count, len(self.classes) / 3))

    @cached_property
    def class_count(self) -> int:
        return 0 if self.classes is None else int(self.classes.max()) + 1

    def restates_target(self, column: Column) -> bool:
        """Whether the column maps one to one onto the classes, on enough rows to show it."""
        count = self.class_count
        if self.classes is None or len(self.classes) < max(ENOUGH_ROWS, 2 * count):
            return False
        values = column.texts.codes if column.parsed is None else column.parsed
        # The first rows rule out nearly every column, which matters in a wide table.
        if len(set(values[:ENOUGH_ROWS].tolist())) != self._classes_at_start:
            return False
        by_class = np.empty(count, values.dtype)
        by_class[self.classes] = values
        return len(set(by_class.tolist())) == count and (values == by_class[self.classes]).all()

    @cached_property
    def _classes_at_start(self) -> int:
        return 0 if self.classes is None else len(set(self.classes[:ENOUGH_ROWS].tolist()))


@dataclass(frozen=True)
class Kind:
    """How one column becomes features. The fields of a subclass are what it learnt, as JSON.

    Attributes:
        left_out: What such a column holds, if it is a feature only when `--features` names it.
        is_categorical: Its features are codes, which are equal or not, and have no order.
    """

    left_out: ClassVar[str] = ""
    is_categorical: ClassVar[bool] = False

    @staticmethod
    def recognises(column: Column, context: Context) -> bool:
        raise NotImplementedError

    @classmethod
    def fit(cls, column: Column, context: Context) -> "Kind":
        """Learn from the training rows. A kind with no encoding of its own borrows one."""
        return (Number if column.is_numeric else Category).fit(column, context)

    def extended(self, column: Column, note: Note) -> "Kind":
        """Take in what a test set or an input holds that the training rows did not."""
        return self

    def encode(self, column: Column) -> np.ndarray:
        """The features of any rows, as (rows,) or (rows, features). NaN is a missing number."""
        raise NotImplementedError

    def decode(self, features: np.ndarray) -> Sequence[Any] | np.ndarray:
        """The (rows,) cells that these (rows, features) came from."""
        return features[:, 0]

    def feature_names(self, name: str) -> list[str]:
        return [name]

    def to_json(self) -> dict[str, Any]:
        return {"kind": type(self).__name__.lower(), **asdict(self)}


@dataclass(frozen=True)
class Number(Kind):
    """`percentage` is the largest training cell that has a % sign, if any has."""

    percentage: str | None = None

    @staticmethod
    def recognises(column: Column, context: Context) -> bool:
        return column.is_numeric

    @classmethod
    def fit(cls, column: Column, context: Context) -> "Number":
        if column.parsed is None:
            column.checked_numbers(spellings.IF_NOT_NUMBERS)
        return cls(spellings.largest_percentage(column))

    def encode(self, column: Column) -> np.ndarray:
        if column.parsed is not None and self.percentage is None:
            return column.parsed  # in its own type, which may be smaller than float64
        numbers = column.checked_numbers()
        spellings.check_percentages(column, self.percentage)
        return numbers


@dataclass(frozen=True)
class Category(Kind):
    """Text with few values, or numbers that are declared to be codes. The code is a value's place.

    Attributes:
        values: Those of the training rows, in text order. A missing value is the empty one.
        unseen: Those that only later rows have. Their codes follow, so they match no training row.
        respelt: The value that each stray spelling is read as.
        as_numbers: Whether `1` and `1.0` are one value.
    """

    values: list[str]
    unseen: list[str] = field(default_factory=list)
    respelt: dict[str, str] = field(default_factory=dict)
    as_numbers: bool = False
    is_exact: bool = False

    is_categorical = True

    @staticmethod
    def recognises(column: Column, context: Context) -> bool:
        return True

    @classmethod
    def fit(cls, column: Column, context: Context) -> "Category":
        as_numbers = column.number_share == 1 and not context.is_exact
        empty = cls([], as_numbers=as_numbers, is_exact=context.is_exact)
        texts = empty.texts(column)
        if as_numbers:  # they have no letter case to stray in
            if len(texts.values) < len(column.typed.texts.values):
                spellings.note_same_numbers(column.typed, context.note)
            return replace(empty, values=sorted(texts.values))
        strays = spellings.find_strays(texts, column.name, context.is_exact, context.note)
        return replace(empty, values=sorted(set(texts.values) - strays.keys()), respelt=strays)

    @property
    def by_code(self) -> list[str]:
        return [*self.values, *self.unseen]

    def texts(self, column: Column) -> Texts:
        """The value of each row, as this kind spells it."""
        labels = column.typed.labels(self.as_numbers)
        return labels.map(lambda cell: "" if column.is_missing(cell) else self.spelt(cell))

    def spelt(self, cell: str) -> str:
        return self.respelt.get(cell, cell)

    def matched(self, column: Column, note: Note) -> "Category":
        """Learn which of a later column's values are training values in another spelling."""
        if self.as_numbers and column.typed.parsed is not None:
            return self
        texts, heading = self.texts(column), column.heading
        found = spellings.match_spellings(texts, self.values, heading, self.is_exact, note)
        return replace(self, respelt=self.respelt | found) if found else self

    def extended(self, column: Column, note: Note) -> "Category":
        matched = self.matched(column, note)
        texts = matched.texts(column)
        if not (unseen := set(texts.values).difference(self.values)):
            return matched
        note(
            f"{column.table.source}: on {counted(texts.where(unseen.__contains__).sum(), 'row')}, "
            f"{quoted(column.name)} has a category that no training row has: "
            f"{listed(sorted(unseen))}."
        )
        return replace(matched, unseen=[*self.unseen, *sorted(unseen.difference(self.unseen))])

    def encode(self, column: Column) -> np.ndarray:
        return self.texts(column).coded_as(self.by_code)

    def decode(self, features: np.ndarray) -> np.ndarray:
        return Texts(self.by_code, features[:, 0].astype(np.intp)).by_row()


@dataclass(frozen=True)
class Vector(Kind):
    """A list of numbers on each row, such as an embedding or an image. Each is a feature."""

    shape: list[int]

    @staticmethod
    def recognises(column: Column, context: Context) -> bool:
        return column.parsed is None and column.lists is not None

    @classmethod
    def fit(cls, column: Column, context: Context) -> "Vector":
        return cls(list(column.vectors.shape[1:]))

    def encode(self, column: Column) -> np.ndarray:
        width = 1 if column.lists is None else prod(column.vectors.shape[1:])
        if width != prod(self.shape):
            raise InputError(
                f"{column.heading} holds {counted(width, 'value')} on each row, but in training it "
                f"holds {prod(self.shape):,}."
            )
        return column.vectors.reshape(len(column), width)

    def decode(self, features: np.ndarray) -> list[np.ndarray]:
        return list(features)

    def feature_names(self, name: str) -> list[str]:
        return [f"{name}_{at + 1}" for at in range(prod(self.shape))]


@dataclass(frozen=True)
class Date(Kind):
    """Days since 1970. `is_day_first` says how the training rows write the likes of 01/02/2024."""

    is_day_first: bool | None

    left_out = "dates"

    @staticmethod
    def recognises(column: Column, context: Context) -> bool:
        return dates.is_dates(column)

    @classmethod
    def fit(cls, column: Column, context: Context) -> "Date":
        context.note(f"Converted the dates in {quoted(column.name)} to numbers of days.")
        return cls(dates.is_day_first(column))

    def encode(self, column: Column) -> np.ndarray:
        return dates.days(column, dates.is_day_first(column, self.is_day_first))

    def decode(self, features: np.ndarray) -> np.ndarray:
        return dates.from_days(features[:, 0])


@dataclass(frozen=True)
class Calendar(Kind):
    """`--dates`: each of the `cycles` as a point on a circle, so that 23:00 is next to midnight.

    The date itself follows, unless rows are split by it: every query would then lie past its end.
    """

    is_day_first: bool | None
    cycles: list[str]
    keeps_date: bool

    @staticmethod
    def recognises(column: Column, context: Context) -> bool:
        return dates.is_dates(column)

    @classmethod
    def fit(cls, column: Column, context: Context) -> "Calendar":
        if not dates.is_dates(column):
            raise InputError(
                f"--dates: {column.heading} does not hold dates. Write them as in 2024-01-31, or "
                "2024-01-31 17:30."
            )
        day_first = dates.is_day_first(column)
        phases = dates.phases(dates.days(column, day_first, is_local=True))
        cycles = [name for name, each in phases.items() if np.nanmax(each) > np.nanmin(each)]
        keeps_date = column.index != context.time or not cycles
        used = ", ".join(cycles + ["date itself"] * keeps_date)
        context.note(f"Used these parts of the dates in {quoted(column.name)}: {used}.")
        return cls(day_first, cycles, keeps_date)

    def encode(self, column: Column) -> np.ndarray:
        days = dates.days(column, dates.is_day_first(column, self.is_day_first), is_local=True)
        phases = dates.phases(days)
        waves = [
            wave(2 * np.pi * phases[name]) for name in self.cycles for wave in (np.sin, np.cos)
        ]
        # Machines differ in a sine's last digit.
        return np.column_stack([*np.round(waves, 9), *[days] * self.keeps_date])

    def decode(self, features: np.ndarray) -> np.ndarray:
        if not self.keeps_date:
            raise InputError(
                "Data loaded with --time among its --dates cannot be read again. Give its file or data frame."
            )
        return dates.from_days(features[:, -1])

    def feature_names(self, name: str) -> list[str]:
        waves = [f"{name} {cycle} {wave}" for cycle in self.cycles for wave in ("sin", "cos")]
        return waves + [name] * self.keeps_date


class Identifier(Kind):
    """An ID, known by its name or by its values."""

    left_out = "IDs or row numbers"

    @staticmethod
    def recognises(column: Column, context: Context) -> bool:
        if identifiers.is_named_id(column) or identifiers.is_codes(column, context.target):
            return True
        # A regression's file may be sorted by a real measure.
        may_count = not context.is_regression or identifiers.numbers_the_rows(column)
        if column.is_declared_categorical or not may_count:
            return False
        if context.is_sorted_by_class and identifiers.is_in_order(column):
            return True
        return identifiers.is_counter(column)


class Text(Kind):
    """Names and remarks."""

    left_out = "text that differs on most rows"

    @staticmethod
    def recognises(column: Column, context: Context) -> bool:
        return column.is_free_text


class Documents(Category):
    """`--text`: a code for each distinct text. A step, in `model/text.py`, makes them vectors."""

    @staticmethod
    def recognises(column: Column, context: Context) -> bool:
        return column.is_prose and kind_of(column, context) in (Text, Category)

    @classmethod
    def fit(cls, column: Column, context: Context) -> "Documents":
        if column.is_numeric or column.has_type("OM") or identifiers.is_one_word_ids(column):
            raise InputError(
                f"--text: {column.heading} holds IDs, numbers or lists, and not text. Take it out "
                "of --text."
            )
        context.note(f"Compared the texts in {quoted(column.name)} by their words.")
        return cls(sorted(cls([]).texts(column).values))

    def extended(self, column: Column, note: Note) -> "Documents":
        unseen = set(self.texts(column).values).difference(self.by_code)
        return replace(self, unseen=[*self.unseen, *sorted(unseen)])


class Records(Kind):
    left_out = "records, or lists that are not numbers"

    @staticmethod
    def recognises(column: Column, context: Context) -> bool:
        return column.has_type("O")

    @classmethod
    def fit(cls, column: Column, context: Context) -> Kind:
        raise InputError(f"{column.heading} holds {cls.left_out}. It cannot be a feature.")


KINDS: tuple[type[Kind], ...] = (Vector, Records, Date, Identifier, Number, Text, Category)
"""A column is of the first kind that recognises it."""

ON_REQUEST: dict[str, type[Kind]] = {"dates": Calendar, "text": Documents}
"""The kinds that an option of that name asks for. `tune` tries each on the columns it recognises."""


def kind_of(column: Column, context: Context) -> type[Kind]:
    return next(kind for kind in KINDS if kind.recognises(column, context))


def from_json(
    state: dict[str, Any], among: Sequence[type[Kind]] = (*KINDS, *ON_REQUEST.values())
) -> Kind:
    """Undo `Kind.to_json`."""
    by_name = {kind.__name__.lower(): kind for kind in among}
    return by_name[state["kind"]](**{key: each for key, each in state.items() if key != "kind"})
