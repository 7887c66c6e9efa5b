"""A column knows what kind of thing it holds, and where in its file each cell is."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from knncli.columns import cells
from knncli.errors import InputError
from knncli.text import quoted

NUMERIC_SHARE = 0.9  # of the filled cells; past this, a word is a slip and not a category
MANY_CLASSES = 30
SAMPLE_SIZE = 500
RECORDS = "records, or lists that are not numbers"

Selection = slice | np.ndarray


class Texts(NamedTuple):
    """Each value is held once: row i is `values[codes[i]]`."""

    values: list[str]
    codes: np.ndarray

    @classmethod
    def of(cls, texts: Iterable[str]) -> "Texts":
        seen: dict[str, int] = {}
        codes = [seen.setdefault(text, len(seen)) for text in texts]
        return cls(list(seen), np.array(codes, dtype=np.intp))

    def counts(self) -> np.ndarray:
        return np.bincount(self.codes, minlength=len(self.values))

    def take(self, rows: Selection) -> "Texts":
        """Keep those rows, and only the values that they hold."""
        codes = self.codes[rows]
        is_used = np.bincount(codes, minlength=len(self.values)) > 0
        values = [self.values[code] for code in np.flatnonzero(is_used).tolist()]
        return Texts(values, (np.cumsum(is_used) - 1)[codes])

    def map(self, respell: Callable[[str], str]) -> "Texts":
        """Respell each value, and merge those that become the same."""
        respelt = list(map(respell, self.values))
        if respelt == self.values:
            return self
        values, merged = Texts.of(respelt)
        return Texts(values, merged[self.codes])

    def where(self, holds: Callable[[str], bool]) -> np.ndarray:
        """Mark the rows whose value passes a test."""
        return np.array([holds(value) for value in self.values], dtype=bool)[self.codes]

    def coded_as(self, order: Sequence[str]) -> np.ndarray:
        """Give each row the place of its value in `order`."""
        places = {value: place for place, value in enumerate(order)}
        return np.array([places[value] for value in self.values])[self.codes]

    def by_row(self) -> np.ndarray:
        return np.array(self.values, dtype=object)[self.codes]

    def sample(self) -> list[str]:
        """Pick some of the values, evenly spread."""
        return self.values[:: 1 + len(self.values) // SAMPLE_SIZE]


@dataclass(frozen=True, eq=False)
class Rows:
    """These are some of the data rows of one source."""

    source: str  # how messages name the file
    numbers: np.ndarray  # each row's place in the whole source, from 0
    lines: Sequence[int] | None = None  # the line of each row of the whole source, if it has lines

    @classmethod
    def all_of(cls, source: str, count: int, lines: Sequence[int] | None = None) -> "Rows":
        return cls(source, np.arange(count), lines)

    def __len__(self) -> int:
        return len(self.numbers)

    def take(self, rows: Selection) -> "Rows":
        return replace(self, numbers=self.numbers[rows])

    def place(self, at: int) -> str:
        number = self.numbers[at]
        if self.lines is None:
            return f"{self.source}, row {number} (counting from 0)"
        return f"{self.source}, line {self.lines[number]}"


@dataclass(eq=False)
class Column:
    """A column holds text, or an array of numbers (rows,), dates (rows,) or vectors (rows, ...).

    Attributes:
        is_coded: The format says that these are categories, even if they are numbers.
        aside: What the format says this column holds, if it is not meant as data: an index, say.
        fault: Why the column cannot be a feature, if it cannot.
        gap_marks: The words, such as `na`, that the reader took for missing values.
    """

    name: str
    values: np.ndarray | Texts
    rows: Rows
    decimal: str = "."
    is_coded: bool = False
    aside: str = ""
    fault: str = ""
    gap_marks: frozenset[str] = frozenset()

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, selection: Selection, rows: Rows | None = None) -> "Column":
        """Keep some rows. `rows` lets the columns of a table share their record of which."""
        values = self.values
        kept = values.take(selection) if isinstance(values, Texts) else values[selection]
        return replace(self, values=kept, rows=rows or self.rows.take(selection))

    @property
    def parsed(self) -> np.ndarray | None:
        """This is the array of a column that its reader found to be plain numbers."""
        values = self.values
        if isinstance(values, Texts) or values.ndim > 1 or values.dtype.kind == "M":
            return None
        return values

    @property
    def vectors(self) -> np.ndarray | None:
        values = self.values
        return None if isinstance(values, Texts) or values.ndim == 1 else values

    @cached_property
    def texts(self) -> Texts:
        if isinstance(self.values, Texts):
            return self.values
        if self.values.ndim > 1:
            return Texts.of(str(vector.tolist()) for vector in self.values)
        values, codes = np.unique(self.values, return_inverse=True)
        texts = Texts([str(value) for value in values], codes)
        return texts.map(lambda text: "" if text in ("nan", "NaT") else text)

    @cached_property
    def labels(self) -> Texts:
        return self.texts.map(lambda cell: cells.label(cell, self.decimal))

    @cached_property
    def categories(self) -> Texts:
        """These are the labels, with every spelling of a missing value as the empty one."""
        return self.labels.map(lambda label: "" if label.casefold() in cells.MISSING else label)

    @cached_property
    def numbers(self) -> np.ndarray:
        """These are `float64`, with NaN where a cell is missing or is a word."""
        if self.parsed is not None:
            return self.parsed.astype(np.float64, copy=False)
        values = [cells.number(cell, self.decimal) for cell in self.texts.values]
        return np.array(values, dtype=np.float64)[self.texts.codes]

    @cached_property
    def is_word(self) -> np.ndarray:
        if self.parsed is not None:
            return np.zeros(len(self), bool)
        is_filled = self.texts.where(lambda cell: cell.casefold() not in cells.NO_NUMBER)
        return is_filled & np.isnan(self.numbers)

    @cached_property
    def number_share(self) -> float:
        """This is the share of numbers among the cells that are not missing."""
        if self.parsed is not None:
            return 1.0
        if not isinstance(self.values, Texts):
            return 0.0
        if len(self.values.values) > max(SAMPLE_SIZE, len(self) / 2) and not any(
            map(cells.is_number, self.values.sample())
        ):
            return 0.0  # this saves trying every name in a long list
        numbers = int(np.count_nonzero(~np.isnan(self.numbers)))
        return numbers / max(1, numbers + int(np.count_nonzero(self.is_word)))

    @property
    def is_numeric(self) -> bool:
        return self.number_share > NUMERIC_SHARE and not self.is_graded

    @cached_property
    def is_graded(self) -> bool:
        """A few values such as `0`, `1`, `2` and `3+` are categories. A slip would not recur."""
        if not isinstance(self.values, Texts) or len(self.values.values) > 10:
            return False
        is_word = np.array([cells.is_word(value) for value in self.values.values])
        return bool(is_word.any() and self.values.counts()[is_word].min() >= 10)

    @property
    def is_empty(self) -> bool:
        if isinstance(self.values, Texts):
            return all(cell.casefold() in cells.MISSING for cell in self.values.values)
        first = self.values.item(0)
        return first != first and bool(np.isnan(self.values).all())

    @property
    def is_free_text(self) -> bool:
        """Names and remarks differ on most rows. A handful of rows cannot show that."""
        if not isinstance(self.values, Texts) or self.is_numeric:
            return False
        return len(self.values.values) > max(10, len(self) / 2)

    @cached_property
    def has_fractions(self) -> bool:
        return bool((np.floor(self.numbers) < self.numbers).any())

    @cached_property
    def tally(self) -> tuple[np.ndarray, np.ndarray]:
        """These are the distinct values that are not missing, in order, and the count of each."""
        if self.is_numeric:
            return np.unique(self.numbers[~np.isnan(self.numbers)], return_counts=True)
        values = np.array(self.categories.values, dtype=object)
        order = [place for place in np.argsort(values) if values[place]]
        return values[order], self.categories.counts()[order]

    @property
    def is_count(self) -> bool:
        """Counts take many whole values with a thin tail, while class codes are few or even."""
        if not self.is_numeric or self.has_fractions or self.is_coded:
            return False
        counts = self.tally[1]
        return len(counts) > 10 and 4 * counts.min() <= counts.max()

    def checked_numbers(self, advice: str) -> np.ndarray:
        """Give the numbers, or refuse the first word or infinity."""
        faults = self.is_word | np.isinf(self.numbers)
        if not faults.any():
            return self.numbers
        place, cell = self.first(faults)
        other_mark = cells.OTHER_MARK[self.decimal]
        if cells.number(cell, self.decimal) is not None:
            raise InputError(f"{place}: {quoted(cell)} is infinite. Correct it or leave it blank.")
        if cells.number(cell, other_mark) is not None:
            advice += f" If {other_mark!r} is the decimal mark, pass --decimal {other_mark!r}."
        elif advice and self.rows.lines and not self.rows.numbers[faults].any():
            advice += f" If that line is the header, pass --skip-rows {self.rows.lines[0] - 1}."
        raise InputError(
            f"{place}: {quoted(cell)} is not a number. Correct it or leave it blank. {advice}".strip()
        )

    def first(self, mask: np.ndarray) -> tuple[str, str]:
        """Give the place and the text of the first cell in a mask."""
        at = int(mask.argmax())
        cell = self.take(slice(at, at + 1)).texts.values[0]
        return f"{self.rows.place(at)}, column {quoted(self.name)}", cell
