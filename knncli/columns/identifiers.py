"""IDs and counters name rows and measure nothing. In a file sorted by class, they give it away."""

import re

import numpy as np

from knncli.columns.column import MANY_CLASSES, Column

ENOUGH_ROWS = 20  # fewer cannot show a count
FEWEST_GROUPS = 10  # an ID with fewer values is a category
ENOUGH_RISING = 10  # so many rows are in order by chance once in millions
_UNNAMED = re.compile(r"Unnamed: \d+(\.\d+)?|level_0")  # pandas gives these to an index
_ID_NAME = re.compile(
    r"(?i:(.*[ _.-])?([gu]u)?id(entifier)?([ _.-].*|num(ber)?|no)?)|.*[a-z]I[dD]|I[dD][A-Z][a-z].*"
    r"|[PSU]ID|(?i:(user|cust(omer)?|client|patient|passenger|person|member|student|emp(loyee)?|item"
    r"|product|order|sample|record|case|subject|account|roll)"
    r"(id|[ _.-]*(code[ _.-]*)?(code|key|no\.?|nb?r|num(ber)?|#)))"
)
# These may also name a measurement: a price index, or NO, the gas.
_COUNT_NAME = re.compile(
    r"(?i)index|idx|#|row(id|[ _.]?names?)?|serial|s[/.]?n\.?"
    r"|((s[lr]?|serial|row)[ _./]*)?(no|nr|num|number)\.?"
)
_AXIS_NAME = re.compile(r"[xt]|(?i:.*(time|year|quarter|month|week|day|hour|period|age).*)")


def is_named_id(column: Column) -> bool:
    """Whether a column's name marks it as an ID or an index, and its values agree."""
    header = column.table.header
    if header is None or column.has_type("O"):
        return False
    if _UNNAMED.fullmatch(column.name) or not (column.index or header[0]):
        return _is_saved_index(column)
    is_id = bool(_ID_NAME.fullmatch(column.name))
    if not (is_id or _COUNT_NAME.fullmatch(column.name)) or column.has_fractions:
        return False
    distinct, counts = column.value_counts
    if is_id and (len(distinct) > MANY_CLASSES or is_repeated_id(column)):
        return True
    if not len(distinct) or len(distinct) < 0.9 * counts.sum():
        return False
    if not column.is_numeric:
        return is_id
    if (_steps(column) >= 0).all() or (np.diff(distinct) == 1).all():
        return True
    # Measurements this close together would repeat; a shuffled sample of a count does not.
    return len(column) >= ENOUGH_ROWS and (is_id or bool(np.ptp(distinct) < 2 * len(distinct)))


def is_repeated_id(column: Column) -> bool:
    """Whether a column names patients, shops or the like, each with several rows."""
    is_named = column.table.header and _ID_NAME.fullmatch(column.name)
    if not is_named or column.has_type("OM") or column.has_fractions:
        return False
    distinct, counts = column.value_counts
    return FEWEST_GROUPS <= len(distinct) <= counts.sum() / 2


def is_one_word_ids(column: Column) -> bool:
    """Codes such as `TK-00123` differ on most rows and have digits, as names and words do not."""
    if column.is_prose or not column.is_free_text:
        return False
    sample = column.texts.sample()
    with_digits = sum(any(map(str.isdigit, cell)) for cell in sample)
    return is_named_id(column) or with_digits > 0.9 * len(sample)


def is_counter(column: Column) -> bool:
    """A counter goes up or down by 1 on nearly every row, or is the row numbers shuffled."""
    if not _starts_distinct_and_whole(column, ENOUGH_ROWS + 1):
        return False
    with np.errstate(over="ignore", invalid="ignore"):
        steps = np.diff(column.numbers) / np.diff(column.table.rows)  # a slice may skip rows
    distinct = column.value_counts[0]
    if max(np.count_nonzero(steps == 1), np.count_nonzero(steps == -1)) >= 0.8 * len(column):
        return len(distinct) >= 0.9 * len(column)  # the hours of a day also go up by 1
    return distinct[0] in (0, 1) and len(distinct) == len(column) == np.ptp(distinct) + 1


def is_in_order(column: Column) -> bool:
    """Whether the column holds whole numbers that always rise, or always fall."""
    if not _starts_distinct_and_whole(column, ENOUGH_RISING):
        return False
    steps = _steps(column)
    return bool((steps > 0).all() or (steps < 0).all())


def numbers_the_rows(column: Column) -> bool:
    """A regression's counter may be a year or a position. One that leads several columns is not."""
    if column.index or column.table.header is None:
        return column.index == 0
    starts_low = column.is_numeric and column.numbers[0] in (0, 1)
    return starts_low and column.table.width > 4 and not _AXIS_NAME.fullmatch(column.name)


def may_be_codes(column: Column) -> bool:
    """With no header to go by, long and distinct whole numbers in the first column may be IDs."""
    if column.table.header or column.index:
        return False
    if not _starts_distinct_and_whole(column, ENOUGH_ROWS + 1):
        return False
    distinct = column.value_counts[0]
    return bool(len(distinct) >= 0.85 * len(column) and distinct[0] >= 1000)


def is_codes(column: Column, target: int | None) -> bool:
    """They are taken for IDs if they mostly rise, are millions, or stand before the target."""
    if column.table.width <= 2 or not may_be_codes(column):
        return False
    rises = np.mean(_steps(column) > 0) >= 0.75
    return bool(rises or np.median(column.value_counts[0]) >= 1e6 or target == 1)


def _is_saved_index(column: Column) -> bool:
    """A pandas index may be the labels. One of joined frames repeats too, but counts up."""
    if column.is_empty or (column.has_fractions and column.name != "column_1"):
        return False
    distinct = len(column.value_counts[0])
    if 2 * distinct > len(column):
        return True
    if not column.is_numeric:
        return False
    counts_up = 2 * int(np.count_nonzero(_steps(column) == 1)) > len(column)
    return counts_up or column.has_fractions or not 1 < distinct <= MANY_CLASSES


def _starts_distinct_and_whole(column: Column, rows: int) -> bool:
    """Rule out most columns by their first rows, which matters in a wide table."""
    if not column.is_numeric:
        return False
    values = column.numbers if column.parsed is None else column.parsed
    if len(values) < rows or values.item(0) % 1 > 0:
        return False
    distinct = {value for value in values[:rows].tolist() if value == value}
    return len(distinct) >= 0.8 * rows and not column.has_fractions


def _steps(column: Column) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.diff(column.numbers[np.isfinite(column.numbers)])
