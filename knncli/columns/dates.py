"""Dates are known by their form. Where they are wanted as numbers, they become days since 1970."""

import re
import warnings
from contextlib import suppress

import numpy as np

from knncli.columns.column import NUMERIC_SHARE, Column, Texts
from knncli.errors import InputError
from knncli.io import cells
from knncli.text import quoted

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_DAY = r"(?:0?[1-9]|[12]\d|3[01])"
_TIME = r"(?:[ T,]+\d\d?:\d\d(?::\d\d(?:\.\d+)?)? ?(?:[ap]m)? ?(?:Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)?)?"
_ZONE = re.compile(r"(:\d\d(?:\.\d+)? ?(?:[ap]m)?) ?(?:Z|UTC|GMT|[-+][\d:]+)$", re.IGNORECASE)
_EITHER_ORDER = re.compile(rf"({_DAY})([-/])({_DAY})\2(?:\d\d){{1,2}}(?!\d)")
_FORMS = (
    rf"[12]\d{{3}}[-/.]{_DAY}[-/.]{_DAY}",
    rf"{_DAY}(?:-{_DAY}-|/{_DAY}/)(?:\d\d){{1,2}}",
    rf"{_DAY}\.{_DAY}\.[12]\d{{3}}|(?=\d\d\.\d\d){_DAY}\.{_DAY}\.\d\d",
    rf"(?:[a-z]{{3,9}},? )?(?:{_DAY}[- /]{_MONTH}|{_MONTH}[- /]{_DAY}),?[- /](?:\d\d){{1,2}}",
    rf"(?:19|20)\d\d-(?:0[1-9]|1[0-2])|{_MONTH}[- ][12]\d{{3}}",
    r"[12]\d{7}T\d{6}Z?",
)
_DATE = re.compile(f"(?:{'|'.join(_FORMS)}){_TIME}", re.IGNORECASE | re.ASCII)
_DATE_NAME = re.compile(
    r"(?<![A-Za-z])(?i:date|datetime|timestamp)(?![a-z])|(?<=[a-z])Date(?![a-z])"
    r"|(?i:^(day|month|when|dob|birthday|created|updated|joined)$|ed[ _](at|on)$)"
)
FEWEST_TIMES = 20
_PACKED = (19_000_101, 21_001_231)  # as in 20240131
# Each range of numbers has its count for one day, and its count at the start of 1970.
_CLOCKS = {
    (20_000, 60_000): (1, 25_569),  # a spreadsheet's days
    (1e8, 5e9): (86_400, 0),  # Unix seconds
    (1e11, 5e12): (86_400_000, 0),  # Unix milliseconds
}


def is_dates(column: Column) -> bool:
    if column.is_numeric:
        return _number_range(column) is not None
    if not isinstance(column.values, Texts):
        return column.has_type("M")
    sample = column.values.sample()
    return sum(bool(_DATE.fullmatch(cell)) for cell in sample) > NUMERIC_SHARE * len(sample)


def _number_range(column: Column) -> tuple[float, float] | None:
    """Numbers are dates only under a name that says so, and in a range that dates take."""
    if not _DATE_NAME.search(column.name) or not column.is_numeric or column.is_empty:
        return None
    least, most = column.value_counts[0][[0, -1]]
    return next((span for span in (_PACKED, *_CLOCKS) if span[0] <= least <= most <= span[1]), None)


def is_day_first(column: Column, in_training: bool | None = None) -> bool | None:
    """Say which way to read dates like 01/02/2024. The answer is None if there are none."""
    if not isinstance(column.values, Texts):
        return None
    matches = [match for match in map(_EITHER_ORDER.match, column.values.values) if match]
    day_first = next((match.string for match in matches if int(match[1]) > 12), None)
    month_first = next((match.string for match in matches if int(match[3]) > 12), None)
    doubtful = next((match.string for match in matches if int(match[1]) != int(match[3])), None)
    if doubtful is None:
        return None
    if (day_first is None) != (month_first is None):
        return day_first is not None
    if day_first is None and in_training is not None:
        return in_training
    place, cell = column.first(column.texts.where(lambda cell: cell == (month_first or doubtful)))
    doubt = f"has the month first, unlike {quoted(day_first)}" if day_first else ""
    raise InputError(
        f"{place}: {quoted(cell)} {doubt or 'could have the day or the month first'}. "
        "Write the dates with the year first, as in 2024-01-31."
    )


def days(column: Column, day_first: bool | None, is_local: bool = False) -> np.ndarray:
    """Count the days from 1970 to each row's date, with NaN where it is missing.

    A time with a zone is moved to UTC, unless it `is_local`: then it is taken as it is written.
    """
    if not isinstance(column.values, Texts) and column.values.dtype.kind == "M":
        return _in_days(column.values)
    if (span := _number_range(column)) in _CLOCKS:
        per_day, at_start = _CLOCKS[span]
        return (column.checked_numbers() - at_start) / per_day
    import pandas as pd

    texts = column.labels()
    typed = pd.Series(texts.values, dtype=object)
    is_date = np.array([bool(re.fullmatch(r"\d{8}" if span else _DATE, cell)) for cell in typed])
    typed = typed.str.replace(_ZONE, r"\1", regex=True) if is_local else typed
    # Dates with dots have the day first everywhere, and those with the year first never do.
    has_day_first = typed.str.match(r"\d\d?[-/.]\d" if day_first else r"\d\d?\.").to_numpy(bool)
    counts = np.full(len(typed), np.nan)
    for order in (True, False):
        chosen = is_date & (has_day_first == order)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about the order, which is settled here
            moments = pd.to_datetime(
                typed[chosen],
                format="mixed",
                dayfirst=order,
                utc=True,
                errors="coerce",
            )
        counts[chosen] = _in_days(moments.dt.tz_localize(None).to_numpy())
    is_filled = texts.where(lambda cell: cell.casefold() not in cells.NO_NUMBER)
    if (faults := is_filled & np.isnan(counts[texts.codes])).any():
        place, cell = column.first(faults)
        raise InputError(f"{place}: {quoted(cell)} is not a date. Write it as in 2024-01-31.")
    return counts[texts.codes]


def days_in_order(column: Column, day_first: bool) -> np.ndarray | None:
    """The (rows,) days, if they order the rows. A missing one is that of the row before."""
    spread = slice(None, None, 1 + len(column) // 100)
    with suppress(InputError):
        # A sample rules out most columns, which saves parsing them.
        for each in (Column(column.table.take(spread), column.index), column):
            counts = days(each, day_first)
            steps = np.diff(counts[~np.isnan(counts)])
            if not ((steps >= 0).all() or (steps <= 0).all()):
                return None
        if np.count_nonzero(steps) + 1 >= FEWEST_TIMES:
            known = np.flatnonzero(~np.isnan(counts))
            return counts[known[(known.searchsorted(np.arange(len(counts)), "right") - 1).clip(0)]]
    return None


def phases(counts: np.ndarray) -> dict[str, np.ndarray]:
    """Say how far each of (rows,) counts of days is through its day, week and year, from 0 to 1."""
    whole, seconds = np.divmod(np.rint(np.nan_to_num(counts) * 86_400).astype(np.int64), 86_400)
    day = whole.astype("datetime64[D]")
    month = day.astype("datetime64[M]")
    # By months, so that a leap year moves no date.
    of_year = (month.astype(int) % 12 + (day - month).astype(int) / 31) / 12
    found = {"hour": seconds / 86_400, "weekday": whole % 7 / 7, "time of year": of_year}
    return {name: np.where(np.isnan(counts), np.nan, phase) for name, phase in found.items()}


def from_days(counts: np.ndarray) -> np.ndarray:
    """Undo `days`."""
    return np.datetime64(0, "us") + counts * np.timedelta64(86_400_000_000, "us")


def _in_days(moments: np.ndarray) -> np.ndarray:
    """Go through one unit, so that every format gives the same bits."""
    return (moments.astype("datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "D")
