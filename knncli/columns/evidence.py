"""A column's name and values earn it points as a likely target."""

import re
from collections.abc import Collection

import numpy as np

from knncli.columns import cells, dates, identifiers
from knncli.columns.column import MANY_CLASSES, Column
from knncli.columns.table import Table
from knncli.text import quoted

TWO_VALUES, FEW_WORDS, FEW_CODES = 4, 3, 2  # for what a column at either end holds
SORTED = 1  # the rows are grouped by it
TELLING_NAME, LIKELY_NAME = 5, 2

_WORD_BREAK = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])")
_TELLING = re.compile(
    r"\b(labels?|target|outcome|diagnosis|species|survived|churn|exited|attrition|fraud)\b"
    r"|^(class|((sale|selling|house|median) )*(price|house value)|saleprice|mpg)$"
)
_LIKELY = re.compile(
    r"\b(class|classification|type|kind|category|variety|status|result|response|verdict|quality|"
    r"grade|price|sales|sold|purchased|default|charges|salary|score)$|^y$"
)
_DESCRIBING = re.compile(r"\b(sex|gender|age|year|month|day|season|hour|time)\b|^x$")
_CIRCUMSTANCE = re.compile(
    r"year|month|(week)?day|hour|lat(itude)?|lon(g|gitude)?|split|k?fold|train"
)


def name_points(table: Table, index: int, is_at_end: bool = True) -> int:
    """Away from the ends, `status` is a sign, but `loan status` and a `y` beside an `x` are not."""
    name = table.names[index]
    if table.header is None or name[-1].isdigit():
        return 0
    words = _words(name)
    if _TELLING.search(words) or (is_at_end and _heads_a_series(table, index)):
        return TELLING_NAME
    is_likely = _LIKELY.search(words) if is_at_end else _LIKELY.fullmatch(words)
    is_coordinate = words == "y" and not is_at_end and table.named("x") is not None
    return LIKELY_NAME if is_likely and not is_coordinate else 0


def _heads_a_series(table: Table, index: int) -> bool:
    """Tell whether all the later columns are numbered alike, as `pixel1` to `pixel784` are."""
    later = table.names[index + 1 :]
    stems = {name.rstrip("0123456789") for name in later}
    return len(later) >= 4 and len(stems) == 1


def class_points(table: Table, index: int) -> int:
    """Rate how much a column's values look like classes. Amounts and counts get nothing."""
    column = table.columns[index]
    if column.vectors is not None or column.is_free_text or dates.is_dates(column):
        return 0
    if column.is_coded or not column.is_numeric:
        distinct, points = len(set(column.labels.values) - {"", "?"}), FEW_WORDS
    elif column.has_fractions or column.is_count:
        return 0
    else:
        distinct, points = len(column.tally[0]), FEW_CODES
        repeats = len(column) >= 3 * distinct or identifiers.is_unnamed(table, index)
        if distinct > MANY_CLASSES or not repeats:
            return 0
    return 0 if distinct < 2 else TWO_VALUES if distinct == 2 else points


def end_points(table: Table, index: int, is_last: bool) -> int:
    """Rate the values of a column at either end, unless it is plainly one more feature."""
    column, points = table.columns[index], class_points(table, index)
    if not (points or is_last) and _heads_fractions(table, index):
        return FEW_CODES
    inward = (index - 1, index - 2) if is_last else (index + 1, index + 2)
    beside = [table.columns[at] for at in inward if 0 <= at < table.width]
    is_very_last = is_last and _ends_the_table(table, index)
    if not points or (not is_very_last and _DESCRIBING.search(_words(column.name))):
        return 0
    if points == FEW_CODES and not is_last and column.tally[0][0] not in (-1, 0, 1):
        return 0  # classes are numbered from the start, and cylinders or years are not
    counts = column.tally[1]
    is_sorted = _changes(column) < 2 * len(counts) <= len(column) / 2 and counts.min() > 1
    # A file that lists every combination is sorted by its first columns, whatever they are.
    is_grid = bool(beside) and 5 * _changes(beside[0]) <= len(column)
    if is_sorted and not is_grid:
        return points + SORTED
    if table.width > 3 and sum(_is_alike(column, other) for other in beside) == 2:
        return 0  # it is one of a block of votes, answers or squares
    if table.header is None and column.is_numeric and counts.max() > 0.9 * len(column):
        return 0  # it is nearly all one number, as a corner pixel is
    return points


def _ends_the_table(table: Table, index: int) -> bool:
    return all(is_bookkeeping(table, later) for later in range(index + 1, table.width))


def _heads_fractions(table: Table, index: int) -> bool:
    """With no header, whole numbers that repeat stand out before a long run of fractions."""
    column, later = table.columns[index], [*table.columns[index + 1 :][:8], table.columns[-1]]
    if table.header or len(later) < 9 or not all(each.is_numeric for each in (column, *later)):
        return False
    is_codes = not column.has_fractions and 2 * len(column.tally[0]) <= len(column)
    return is_codes and all(each.has_fractions for each in later)


def conventional_target(table: Table, taken: Collection[int] = ()) -> int | None:
    """Find the column that the format declares, or else one named label, target or class."""
    for index in (table.declared_target, *map(table.named, cells.TARGET_NAMES)):
        if index is not None and index not in taken and not table.columns[index].aside:
            return index
    return None


def has_rival(table: Table, index: int) -> bool:
    """Short of the last column, `class` may be a ticket's, if another name tells of classes too."""
    if index != table.named("class") or index in (table.declared_target, table.width - 1):
        return False
    telling = (at for at in range(table.width) if name_points(table, at, False) == TELLING_NAME)
    return any(at != index and class_points(table, at) for at in telling)


def is_bookkeeping(table: Table, index: int) -> bool:
    """IDs, dates, indexes and lists are passed over in looking for the ends of a table."""
    column = table.columns[index]
    if column.aside or column.fault or column.vectors is not None:
        return True
    return identifiers.is_named_id(table, index) or dates.is_dates(column)


def could_be_target(table: Table, index: int) -> bool:
    if why_unfit(table, index) or identifiers.is_counter(table.columns[index]):
        return False
    return not identifiers.may_be_codes(table, index)


def why_unfit(table: Table, index: int) -> str:
    """Say what speaks against a column as the target, if anything does."""
    column = table.columns[index]
    if is_bookkeeping(table, index):
        return "is an ID, a date or a list"
    if _CIRCUMSTANCE.fullmatch(_words(column.name)):
        return "is named like a time, a place or a split"
    if table.header and index and _are_dummies(table.columns[index - 1], column):
        return "is one of the 0-or-1 columns that stand for a category"
    if column.is_free_text and len(column.texts.values) > MANY_CLASSES:
        return "is text that differs on most rows"
    if column.parsed is not None:
        is_gap = np.isnan(column.parsed)
        is_constant = np.fmin.reduce(column.parsed) == np.fmax.reduce(column.parsed)
    else:  # among words, `NA` may be a label, and even the commonest
        gaps = cells.MISSING if column.number_share == 1 else {"", "?"}
        is_gap = column.texts.where(lambda cell: cell.casefold() in gaps)
        is_constant = len(column.labels.values) == 1
    if 2 * np.count_nonzero(is_gap) > len(column):
        return "is mostly missing"
    return f"holds one value only, {quoted(column.first(~is_gap)[1])}" if is_constant else ""


def _words(name: str) -> str:
    return _WORD_BREAK.sub(" ", name).strip().lower()


def _are_dummies(column: Column, other: Column) -> bool:
    """One-hot columns, such as `port_Q` and `port_S`, share a name and are never both set."""
    stem = column.name.rpartition("_")[0]
    if not stem or not other.name.startswith(f"{stem}_") or column.vectors is not None:
        return False
    flags = [
        each.labels.where(lambda label: label.lower() in ("1", "true")) for each in (column, other)
    ]
    is_binary = len(column.tally[0]) == len(other.tally[0]) == 2
    return is_binary and all(map(np.any, flags)) and not np.logical_and(*flags).any()


def restates(column: Column, target: Column) -> bool:
    """Tell whether a column is the target in other words, as `label_text` is for `label`."""
    if column.is_numeric == target.is_numeric:
        return False
    if set(_words(column.name).split()).isdisjoint(set(_words(target.name).split()) - {"column"}):
        return False
    ours, theirs = column.labels, target.labels
    pairs = np.unique(ours.codes * len(theirs.values) + theirs.codes)
    return len(pairs) == len(ours.values) == len(theirs.values) <= len(column) / 2


def _is_alike(column: Column, other: Column) -> bool:
    return other.vectors is None and np.array_equal(column.tally[0], other.tally[0])


def _changes(column: Column) -> int:
    """Count the rows that differ from the row before."""
    if column.vectors is not None:
        return len(column)
    values = column.texts.codes if column.parsed is None else column.parsed
    return int(np.count_nonzero(values[1:] != values[:-1]))
