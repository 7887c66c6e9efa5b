"""Some rows of one column, and what kind of thing they hold."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from knncli.data.tables import cells
from knncli.data.tables.table import Table, Texts, quoted
from knncli.errors import InputError

NUMERIC_SHARE = 0.9  # of the filled cells; past this, a word is a slip and not a category
MANY_CLASSES = 30
# 12.5 kg or USD 12.50, but not names such as P12 and 12.jpg.
_AMOUNT = re.compile(r"(\D{1,4}?(?=-?[\d,]+[.,]\d))?[-+]?\d+(?:[.,]\d+)*([^\d.,_-]\D{0,11}[23]?)?")


@dataclass(frozen=True, eq=False)
class Column:
    table: Table
    index: int
    rows: np.ndarray

    @property
    def name(self) -> str:
        return self.table.names[self.index]

    @property
    def is_plain(self) -> bool:
        """Whether it is known to hold only numbers, without a look at it."""
        return self.index in self.table.slots

    @cached_property
    def texts(self) -> Texts:
        return self.table.text(self.index).take(self.rows)

    @cached_property
    def labels(self) -> Texts:
        return self.texts.map(lambda cell: cells.label(cell, self.table.decimal))

    @cached_property
    def categories(self) -> Texts:
        """The labels, with every spelling of a missing value as the empty one."""
        return self.labels.map(lambda label: "" if label.casefold() in cells.MISSING else label)

    @cached_property
    def numbers(self) -> np.ndarray:
        """NaN where a cell is missing or a word."""
        if self.is_plain:
            return self.table.numbers[self.rows, self.table.slots[self.index]].astype(np.float64)
        values = [cells.number(cell, self.table.decimal) for cell in self.texts.values]
        return np.array(values, dtype=np.float64)[self.texts.codes]

    @cached_property
    def is_word(self) -> np.ndarray:
        no_number = np.isnan(self.numbers)
        is_word = np.zeros_like(no_number)
        if not self.is_plain:
            others = self.texts.take(no_number)
            is_word[no_number] = others.where(lambda cell: cell.casefold() not in cells.NO_NUMBER)
        return is_word

    @cached_property
    def number_share(self) -> float:
        """Among the cells that are not missing."""
        if self.is_plain:
            return 1.0
        numbers = int((~np.isnan(self.numbers)).sum())
        return numbers / max(1, numbers + int(self.is_word.sum()))

    @property
    def is_numeric(self) -> bool:
        return self.number_share > NUMERIC_SHARE

    @property
    def is_empty(self) -> bool:
        return not self.number_share and self.categories.values == [""]

    @property
    def is_free_text(self) -> bool:
        """Names, dates or remarks. A handful of rows cannot show that."""
        return not self.is_numeric and len(self.labels.values) > max(10, len(self.rows) / 2)

    @property
    def has_fractions(self) -> bool:
        finite = self.numbers[np.isfinite(self.numbers)]
        return bool((finite != np.floor(finite)).any())

    def check_units(self, advice: str) -> None:
        """Amounts with a unit would be dropped as free text, or lose their order as categories."""
        values = self.categories.values
        if not self.is_free_text and len(values) <= MANY_CLASSES:
            return
        units = [match.groups() for match in map(_AMOUNT.fullmatch, values) if match]
        if (
            len(units) > NUMERIC_SHARE * len(values)
            and len(set(units)) <= 3
            and any(map(any, units))
        ):
            place, cell = self.first(self.is_word)
            raise InputError(
                f"{place}: {quoted(cell)} looks like a number with a unit. Keep only the numbers, "
                f"all in one unit. {advice}"
            )

    def checked_numbers(self, advice: str) -> np.ndarray:
        """The numbers, or an error at the first word or infinity."""
        faults = self.is_word | np.isinf(self.numbers)
        if not faults.any():
            return self.numbers
        place, cell = self.first(faults)
        other_mark = cells.OTHER_MARK[self.table.decimal]
        if cells.number(cell, self.table.decimal) is not None:
            raise InputError(f"{place}: {quoted(cell)} is infinite. Mend it or leave it blank.")
        if cells.number(cell, other_mark) is not None:
            advice += f" If {other_mark!r} is the decimal mark, pass --decimal {other_mark!r}."
        elif advice and self.table.lines and self.rows[faults.argmax()] == 0:
            advice += f" If that line is the header, pass --skip-rows {self.table.lines[0] - 1}."
        raise InputError(
            f"{place}: {quoted(cell)} is not a number. Mend it or leave it blank. {advice}".strip()
        )

    def first(self, mask: np.ndarray) -> tuple[str, str]:
        """The place and the text of the first cell in a mask."""
        at = int(mask.argmax())
        return self.table.place(self.rows[at], self.index), self.texts.values[self.texts.codes[at]]


def check_percents(parts: Sequence[Column]) -> None:
    """Refuse `45` where the same column, in any file, has `45%`. `0.45` is the same scale."""
    signed = {
        part: part.texts.where(lambda cell: "%" in cell) for part in parts if not part.is_plain
    }
    signed = {part: mask for part, mask in signed.items() if mask.any()}
    if not signed:
        return
    largest = max(np.abs(part.numbers[mask]).max() for part, mask in signed.items())
    for part in parts:
        is_large = np.abs(part.numbers) >= min(1, 10 * largest or 1)
        if (faults := is_large & ~signed.get(part, np.False_)).any():
            place, cell = part.first(faults)
            other_place, percent = Column.first(*next(iter(signed.items())))
            raise InputError(
                f"{place}: {quoted(cell)} has no % sign, unlike {quoted(percent)} in {other_place}, "
                "so it may be 100 times too large. Write % on all of them, or on none."
            )


def with_booleans_of(trained: Texts, other: Texts) -> Texts:
    """Spreadsheets write TRUE, pandas True and most others true. Take the training spelling."""
    known = set(trained.values)
    booleans = {
        value.lower(): value for value in sorted(known) if value.lower() in ("true", "false")
    }
    return other.map(lambda value: value if value in known else booleans.get(value.lower(), value))
