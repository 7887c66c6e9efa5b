"""One column of a table, seen as text, as numbers or as vectors; and a table's columns by name."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np

from knncli.errors import InputError, did_you_mean
from knncli.io import cells
from knncli.io.cells import folded
from knncli.io.source import Table
from knncli.text import listed, quoted, shell_word

NUMERIC_SHARE = 0.9  # of the filled cells; past this, a word is a slip and not a category
MANY_CLASSES = 30
SAMPLE_SIZE = 500
NESTED = (list, tuple, dict, set, np.ndarray)
SENTENCE_LENGTH = 20  # characters; the names of categories are mostly shorter
# A space, or a letter of a script that has none: Thai to Myanmar, Khmer, Chinese or Japanese.
_SEVERAL_WORDS = re.compile(r"[\s\u0e00-\u109f\u1780-\u17ff\u2e80-\u9fff\uff66-\uff9f]")
_WRITTEN_VECTOR = re.compile(r"(?:(\[)|\()\s*[-+\d.][-+\d.eE]*[,\s][-+\d.eE,\s]*\d\.?\s*(?(1)]|\))")


class Texts(NamedTuple):
    """Text with each value held once: row i is `values[codes[i]]`.

    A `pandas.Categorical` would do, but arrays and images load without waiting for pandas.
    """

    values: list[str]
    codes: np.ndarray

    @classmethod
    def of(cls, texts: Iterable[str]) -> "Texts":
        seen: dict[str, int] = {}
        codes = [seen.setdefault(text, len(seen)) for text in texts]
        return cls(list(seen), np.array(codes, dtype=np.intp))

    def counts(self) -> np.ndarray:
        return np.bincount(self.codes, minlength=len(self.values))

    def used(self) -> "Texts":
        """Drop the values that no row holds."""
        is_used = self.counts() > 0
        values = [self.values[code] for code in np.flatnonzero(is_used).tolist()]
        return Texts(values, (np.cumsum(is_used) - 1)[self.codes])

    def map(self, respell: Callable[[Any], str]) -> "Texts":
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
        """Some of the values that are not missing, evenly spread."""
        spread = self.values[:: 1 + len(self.values) // SAMPLE_SIZE]
        return [value for value in spread if value.casefold() not in cells.NO_NUMBER]


class Column:
    """A column of a `Table`. Each way of seeing it is worked out when it is first asked for.

    Attributes:
        values: Text, or an array (rows,) of numbers, of dates or of nested objects.
        parsed: The values, if the reader found them to be plain numbers.
    """

    def __init__(self, table: Table, index: int, values: Texts | None = None) -> None:
        self.table, self.index, self.name = table, index, table.names[index]
        self.values = held = values or _values_of(table.cells(index))
        self.parsed = held if isinstance(held, np.ndarray) and held.dtype.kind in "buif" else None

    def __len__(self) -> int:
        return len(self.table)

    @property
    def heading(self) -> str:
        """The file and the column, for a message."""
        return f"{self.table.source}, column {quoted(self.name)}"

    def first(self, mask: np.ndarray) -> tuple[str, str]:
        """The place and the text of the first cell in a mask, for a message."""
        at, texts = int(mask.argmax()), self.typed.texts
        return f"{self.table.place(at)}, column {quoted(self.name)}", texts.values[texts.codes[at]]

    @property
    def is_declared_categorical(self) -> bool:
        return self.index in self.table.declared.categorical

    def has_type(self, kinds: str) -> bool:
        """Whether the values are an array of one of NumPy's kinds, such as "M" for dates."""
        return isinstance(self.values, np.ndarray) and self.values.dtype.kind in kinds

    # As text

    @cached_property
    def typed(self) -> "Column":
        """The column as it was typed, which parsing forgets: `01` became 1."""
        if self.parsed is None or self.table.reread is None:
            return self
        whole = self.table.reread([self.index])[0]
        return Column(self.table, self.index, _texts_of(whole.iloc[self.table.rows]))

    @cached_property
    def texts(self) -> Texts:
        if isinstance(self.values, Texts):
            return self.values
        if self.has_type("O"):
            return Texts.of(str(cell)[:200] for cell in self.values)
        values, codes = np.unique(self.values, return_inverse=True)
        texts = Texts([str(value) for value in values], codes)
        return texts.map(lambda text: "" if text in ("nan", "NaT") else text)

    def labels(self, as_numbers: bool | None = None) -> Texts:
        """The text, with one spelling for each accented letter, and maybe for each number.

        By default `1` and `1.0` are one label only among numbers: beside `V10`, the codes `250.1`
        and `250.10` differ.
        """
        if self.has_type("biu"):
            return self.texts  # whole numbers have one spelling each
        if as_numbers is None:
            as_numbers = self.number_share == 1
        texts, decimal = self.texts, self.table.layout.decimal
        if as_numbers or self.parsed is not None:
            texts = texts.map(lambda cell: cells.as_number_label(cell, decimal))
        return texts.map(lambda cell: normalize("NFC", cell))

    def is_missing(self, cell: str) -> bool:
        if self.index in self.table.declared.literal:
            return cell in ("", "?")
        return cell.casefold() in cells.MISSING

    @property
    def is_empty(self) -> bool:
        if self.parsed is None:
            return all(map(self.is_missing, self.texts.values))
        first = self.parsed.item(0)
        return first != first and bool(np.isnan(self.parsed).all())

    @property
    def is_free_text(self) -> bool:
        """Names and remarks differ on most rows. A handful of rows cannot show that."""
        if not isinstance(self.values, Texts) or self.is_numeric:
            return False
        return len(self.values.values) > max(10, len(self) / 2)

    @cached_property
    def is_prose(self) -> bool:
        """Most cells have several words, and either differ on most rows or are many and long."""
        if not isinstance(self.values, Texts) or self.is_numeric:
            return False
        sample = self.values.sample()
        is_varied = len(sample) > min(MANY_CLASSES, len(self) / 2)
        is_long = is_varied and np.median(list(map(len, sample))) >= SENTENCE_LENGTH
        several = sum(bool(_SEVERAL_WORDS.search(cell)) for cell in sample)
        return bool(self.is_free_text or is_long) and 2 * several > len(sample)

    # As numbers

    @cached_property
    def numbers(self) -> np.ndarray:
        """(rows,) `float64`, with NaN where a cell is missing or is a word."""
        if self.parsed is not None:
            return self.parsed.astype(np.float64, copy=False)
        values = [cells.number(cell, self.table.layout.decimal) for cell in self.texts.values]
        return np.array(values, dtype=np.float64)[self.texts.codes]

    @cached_property
    def is_word(self) -> np.ndarray:
        """(rows,) whether each cell is neither a number nor missing."""
        if self.parsed is not None:
            return np.zeros(len(self), bool)
        is_filled = self.texts.where(lambda cell: cell.casefold() not in cells.NO_NUMBER)
        return is_filled & np.isnan(self.numbers)

    @cached_property
    def number_share(self) -> float:
        """The share of numbers among the cells that are not missing."""
        if not isinstance(self.values, Texts):
            return float(self.parsed is not None)
        is_long_list = len(self.values.values) > max(SAMPLE_SIZE, len(self) / 2)
        if is_long_list and not any(map(cells.is_number, self.values.sample())):
            return 0.0  # this saves trying every name
        numbers = int(np.count_nonzero(~np.isnan(self.numbers)))
        return numbers / max(1, numbers + int(np.count_nonzero(self.is_word)))

    @property
    def is_numeric(self) -> bool:
        return self.parsed is not None or (self.number_share > NUMERIC_SHARE and not self.is_graded)

    @cached_property
    def is_graded(self) -> bool:
        """A few values such as `0`, `1`, `2` and `3+` are categories. A slip would not recur."""
        if not isinstance(self.values, Texts) or len(self.values.values) > 10:
            return False
        is_word = np.array([cells.is_word(value) for value in self.values.values])
        return bool(is_word.any() and self.values.counts()[is_word].min() >= 10)

    @cached_property
    def has_fractions(self) -> bool:
        return self.is_numeric and bool((np.floor(self.numbers) < self.numbers).any())

    @cached_property
    def value_counts(self) -> tuple[np.ndarray, np.ndarray]:
        """The distinct values that are not missing, in order, and the count of each."""
        if self.is_numeric:
            return np.unique(self.numbers[~np.isnan(self.numbers)], return_counts=True)
        labels = self.labels()
        values = np.array(labels.values, dtype=object)
        order = [place for place in np.argsort(values) if not self.is_missing(values[place])]
        return values[order], labels.counts()[order]

    def checked_numbers(self, advice: str = "") -> np.ndarray:
        """The numbers. The first word or infinity is an error."""
        faults = self.is_word | np.isinf(self.numbers)
        if not faults.any():
            return self.numbers
        (place, cell), table = self.first(faults), self.table
        other_mark = cells.OTHER_MARK[table.layout.decimal]
        if not self.is_word[faults.argmax()]:
            raise InputError(f"{place}: {quoted(cell)} is infinite. Correct it or leave it blank.")
        if cells.number(cell, other_mark) is not None:
            advice += f" If {other_mark!r} is the decimal mark, pass --decimal {other_mark!r}."
        elif advice and table.lines and not table.rows[faults].any():
            advice += f" If that line is the header, pass --skip-rows {table.lines[0] - 1}."
        raise InputError(
            f"{place}: {quoted(cell)} is not a number. Correct it or leave it blank. {advice}".strip()
        )

    # As vectors

    @cached_property
    def lists(self) -> Sequence[Any] | None:
        """The cells, if they hold lists of numbers: as objects, or written as `[0.1, 0.2]`."""
        if self.has_type("O"):
            first = next(cell for cell in self.values if isinstance(cell, NESTED) and len(cell))
            return list(self.values) if _stacked([first]) is not None else None
        if not isinstance(self.values, Texts) or not (sample := self.values.sample()):
            return None
        if not all(map(_WRITTEN_VECTOR.fullmatch, sample[:20])):
            return None
        parsed = list(map(_written_numbers, self.values.values))
        lengths = np.array(list(map(len, parsed)))[self.values.codes]
        if np.bincount(lengths).max() < NUMERIC_SHARE * len(self):
            return None  # lists of any length, such as the items of an order
        return [parsed[code] for code in self.values.codes.tolist()]

    @cached_property
    def vectors(self) -> np.ndarray:
        """(rows, ...) the lists as one array. A row of another length is an error."""
        lists = self.lists or []
        if (stacked := _stacked(lists)) is not None:
            return stacked
        lengths = np.array([len(cell) if isinstance(cell, NESTED) else 0 for cell in lists] or [0])
        is_odd = lengths != np.bincount(lengths).argmax()
        if not is_odd.any():
            raise InputError(f"{self.heading} must hold a list of numbers on each row.")
        at = int(is_odd.argmax())
        raise InputError(
            f"{self.table.place(at)}, column {quoted(self.name)} holds {lengths[at]:,} values, "
            f"where most rows hold {lengths[is_odd.argmin()]:,}. Correct it, or leave the column "
            f"out with --ignore {Columns(self.table).as_argument(self.index)}."
        )


def _values_of(column: Any) -> Texts | np.ndarray:
    """Take the values of a NumPy array or of a pandas series, of any type."""
    kind = column.dtype.kind
    if isinstance(column, np.ndarray):
        if kind not in "SU":
            return column
        labels, codes = np.unique(column, return_inverse=True)
        return Texts(labels.tolist(), codes).map(cells.cell_text)
    if kind == "f" or (kind in "iu" and not column.hasnans):
        missing = {"na_value": np.nan} if kind == "f" else {}
        return np.asarray(column.to_numpy(getattr(column.dtype, "numpy_dtype", None), **missing))
    if kind == "M":
        return column.dt.tz_localize(None).to_numpy()
    if kind == "O" and column.dtype.name not in ("category", "str", "string"):
        objects = column.to_numpy(object)
        if any(issubclass(each, NESTED) for each in set(map(type, objects))):
            is_filled = any(isinstance(cell, NESTED) and len(cell) for cell in objects)
            return objects if is_filled else Texts([""], np.zeros(len(objects), np.intp))
    return _texts_of(column)


def _texts_of(series: Any) -> Texts:
    codes, distinct = series.factorize()
    values = distinct.tolist()
    if codes.min() < 0:  # this is how pandas codes a missing value
        codes, values = np.where(codes < 0, len(values), codes), [*values, None]
    return Texts(values, codes).map(cells.cell_text)


def _written_numbers(cell: str) -> np.ndarray:
    try:
        return np.array(cell[1:-1].replace(",", " ").split(), np.float64)
    except ValueError:
        return np.empty(0)


def _stacked(lists: Sequence[Any]) -> np.ndarray | None:
    """One array of numbers (rows, ...), if the lists make one."""
    try:
        stacked = np.array(lists)
    except (ValueError, TypeError):
        return None
    if stacked.dtype == object and stacked.size and isinstance(stacked.flat[0], np.ndarray):
        inner = _stacked(list(stacked.flat))  # Arrow gives a list of lists as an array of arrays
        return None if inner is None else inner.reshape(*stacked.shape, *inner.shape[1:])
    return stacked if stacked.size and stacked.dtype.kind in "buif" else None


class Columns:
    """The columns of a `Table`, by their place from 0 or by name."""

    def __init__(self, table: Table) -> None:
        self.table, self.names = table, table.names
        self._made: dict[int, Column] = {}

    def __len__(self) -> int:
        return self.table.width

    def __getitem__(self, index: int) -> Column:
        if index not in self._made:
            self._made[index] = Column(self.table, index)
        return self._made[index]

    def __iter__(self) -> Iterator[Column]:
        return map(self.__getitem__, range(len(self)))

    def take(self, chosen: slice | np.ndarray | None) -> "Columns":
        """Keep some rows. None keeps all."""
        return self if chosen is None else Columns(self.table.take(chosen))

    def target(self, index: int | None) -> Column | None:
        """The column at that place, or else the labels that came apart from the features."""
        if index is not None:
            return self[index]
        return Column(self.table.labels, 0) if self.table.labels else None

    def reread(self, indices: Iterable[int]) -> None:
        """Have `Column.typed` ready for these columns after one pass over the file."""
        if self.table.reread:
            self.table.reread([index for index in indices if self[index].parsed is not None])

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
        if name.isdecimal() and len(name) < 10 and 1 <= int(name) <= len(self):
            return int(name) - 1
        problem = f"{option}: {self.table.source} has no column {quoted(name)}."
        for whole in self.names:
            if folded(name) in map(folded, whole.split(",")):
                typed = quoted('"' + whole.replace('"', '""') + '"', 200)
                raise InputError(
                    f"{problem} In a list, a name with a comma needs double quotes: {typed}."
                )
        raise InputError(
            f"{problem}{did_you_mean(name, filter(str.isprintable, self.names))} Give a column "
            f"number from 1 to {len(self)}, or one of {listed(self.names, 12)}."
        )

    def as_argument(self, index: int) -> str:
        """What to type, in any shell, for an option to find this column."""
        word, number = shell_word(self.names[index]), str(index + 1)
        is_awkward = not self.table.header or word.startswith("'")
        return number if is_awkward and self.named(number) is None else word
