"""Which column is the target, and which are features."""

import re
from dataclasses import dataclass

import numpy as np

from knncli.console import Note
from knncli.data.column import MANY_CLASSES, Column
from knncli.data.tables import cells
from knncli.data.tables.table import Table, listed, quoted
from knncli.errors import InputError
from knncli.spec.data import LoadSpec

_UNNAMED = re.compile(r"|Unnamed: 0(\.\d+)?")  # the second is what pandas makes of the first
_ID_NAME = re.compile(r"(?i:(.*[ _.-])?id)|.*[a-z]I[dD]")
# These may also name a measurement: a price index, or NO, the gas.
_COUNT_NAME = re.compile(
    r"(?i)index|idx|#|row(id)?|serial|s[/.]?n\.?|"
    r"((s[lr]?|serial|row|record|case)[ _./]*)?(no|nr|num|number)\.?"
)


@dataclass(frozen=True)
class Named:
    """The columns that the options name."""

    features: list[int]
    ignore: set[int]
    categorical: set[int]
    group: int | None

    @classmethod
    def by(cls, options: LoadSpec, table: Table) -> "Named":
        return cls(
            list(dict.fromkeys(table.find(name, "--features") for name in options.features)),
            {table.find(name, "--ignore") for name in options.ignore},
            {table.find(name, "--categorical") for name in options.categorical},
            None if options.group is None else table.find(options.group, "--group"),
        )


@dataclass(frozen=True)
class Features:
    numeric: list[int]
    categorical: list[int]

    @property
    def columns(self) -> list[int]:
        return self.numeric + self.categorical


def named_target(table: Table) -> int | None:
    columns = (table.named(name) for name in cells.TARGET_NAMES)
    return next((column for column in columns if column is not None), None)


def guess_target(table: Table, rows: np.ndarray, named: Named) -> int:
    """A column called label, target or class; else the last, unless that is doubtful."""
    taken = {*named.features, *named.ignore, named.group}
    for name in cells.TARGET_NAMES:
        index = table.named(name)
        if index is not None and index not in taken:
            return index
    free = [Column(table, index, rows) for index in range(table.width) if index not in taken]
    if table.width == 1:
        raise InputError(
            f"{table.source} has one column, {quoted(table.names[0])}, but needs a target and a "
            "feature. If it has more, name their separator with --sep."
        )
    if not free:
        raise InputError(f"The options leave no column of {table.source} to be the --target.")

    last = free[-1]
    first = next((c for c in free if not c.is_empty and not is_counter(c)), last)
    is_full_and_varied = (
        last.is_plain and last.numbers.min() < last.numbers.max()
    )  # saves reading it as text
    if not is_full_and_varied and 2 * last.texts.where(lambda c: _is_gap(c, last)).sum() > len(
        rows
    ):
        doubt = "is mostly missing"
    elif not is_full_and_varied and len(last.labels.values) == 1:
        doubt = f"holds one value only, {quoted(last.labels.values[0])}, so one class"
    elif last.is_free_text and len(last.labels.values) > MANY_CLASSES:
        doubt = "is text that differs on most rows"
    elif is_counter(last):
        doubt = "counts the rows"
    elif not _holds_categories(last, named) and _holds_categories(first, named):
        doubt = f"is numeric, while {quoted(first.name)} holds categories"
    elif last.is_numeric and first is not last and _is_unnamed(first):
        doubt = "is numeric, while the unnamed first column may hold labels"
    elif not table.header and _is_lopsided(last) and _is_coded(first) and not _is_lopsided(first):
        doubt = "is nearly all one number, while the first may hold labels"
    else:
        return last.index
    # In a wide table, such as one of pixels, a target is at one end or the other.
    ends = free[:-1] if len(free) <= 50 else [*free[:3], *free[-4:-1]]
    candidates = [c for c in ends if _holds_categories(c, named) and len(c.labels.values) > 1]
    if not candidates:
        candidates = [c for c in ends if _is_coded(c) and not _is_lopsided(c)]
    if not candidates and first is not last:
        candidates = list(dict.fromkeys([first, *[c for c in ends if not c.is_empty][-1:]]))
    if doubt.startswith(("is numeric", "is nearly")):
        candidates.append(last)
    names = [c.name if table.header else str(c.index + 1) for c in candidates]
    raise InputError(
        f"Which column of {table.source} is the target? The last, {quoted(last.name)}, {doubt}. "
        + (f"Candidates: {listed(names)}. " if names else "")
        + f"Name it with --target{' ' + _as_typed(names[0]) if names else ''}."
    )


def choose_features(
    table: Table, rows: np.ndarray, target: int | None, named: Named, note: Note
) -> Features:
    if target is not None and target == named.group:
        raise InputError(f"{quoted(table.names[target])} cannot be both the target and --group.")
    for index, role in ((target, "the target"), (named.group, "the --group column")):
        if index in named.features and index is not None:
            raise InputError(f"{quoted(table.names[index])} is {role}. Take it out of --features.")
    others = {target, named.group, *named.ignore}
    chosen = [index for index in named.features or range(table.width) if index not in others]
    features = Features([], [])
    left_out: dict[str, list[str]] = {}
    if table.array_shape is not None:
        for index in chosen:
            (features.categorical if index in named.categorical else features.numeric).append(index)
        chosen = []
    for index in chosen:
        column = Column(table, index, rows)
        is_asked_for = bool(named.features) or index in named.categorical
        if column.is_empty:
            left_out.setdefault("empty", []).append(column.name)
        elif index in named.categorical:
            features.categorical.append(index)
        elif not is_asked_for and is_counter(column) and (table.header or len(chosen) > 1):
            left_out.setdefault("a row counter", []).append(column.name)
        elif column.is_numeric:
            features.numeric.append(index)
            if index == 0 and not is_asked_for and _counts_up(column):
                note(
                    f"{quoted(column.name)} goes up by 1 on each row. If it is an id, --ignore it."
                )
        else:
            _check_text(column, note)
            if column.is_free_text and not is_asked_for:
                left_out.setdefault("text that differs on most rows", []).append(column.name)
            else:
                features.categorical.append(index)

    reports = [
        f"Left out {listed(names)}: {why}{'' if why == 'empty' else '; --features overrides'}."
        for why, names in left_out.items()
    ]
    if not features.columns:
        advice = " ".join(reports) or "Check --target, --features, --ignore and --sep."
        raise InputError(f"{table.source} has no usable feature column. {advice}")
    for report in reports:
        note(report)
    return features


def is_counter(column: Column) -> bool:
    """In a file sorted by class, a row's number gives its class away."""
    header = column.table.header
    if header is None:
        return column.index == 0 and _counts_up(column)
    if _is_unnamed(column):
        # A pandas index may be the labels. One of joined frames repeats too, but counts up.
        repeats = 2 * len(column.labels.values) <= len(column.rows)
        counts = 2 * _steps_of_one(column) > len(column.rows)
        return counts or not repeats or (column.is_numeric and not _is_coded(column))
    is_id = bool(_ID_NAME.fullmatch(column.name))
    if not (is_id or _COUNT_NAME.fullmatch(column.name)):
        return False
    if not column.is_numeric or column.has_fractions:
        return False
    numbers = column.numbers[np.isfinite(column.numbers)]
    distinct = np.unique(numbers)
    if not len(distinct) or len(distinct) < 0.9 * len(numbers):
        return False
    if (np.diff(numbers) >= 0).all() or (np.diff(distinct) == 1).all():
        return True
    # Measurements this close together would repeat; a shuffled sample of a count does not.
    return len(numbers) >= 20 and (is_id or bool(np.ptp(distinct) < 2 * len(distinct)))


def _counts_up(column: Column) -> bool:
    return len(column.rows) > 20 and _steps_of_one(column) == len(column.rows) - 1


def _steps_of_one(column: Column) -> int:
    return int(np.count_nonzero(np.diff(column.numbers[np.isfinite(column.numbers)]) == 1))


def _is_unnamed(column: Column) -> bool:
    header = column.table.header
    return header is not None and column.index == 0 and bool(_UNNAMED.fullmatch(header[0]))


def _is_coded(column: Column) -> bool:
    """A few whole numbers, as class codes are."""
    is_whole = column.is_numeric and not column.has_fractions
    return is_whole and 1 < len(column.labels.values) <= MANY_CLASSES


def _is_lopsided(column: Column) -> bool:
    """Nearly all one number, as a corner pixel is."""
    return column.is_numeric and np.bincount(column.labels.codes).max() > 0.9 * len(column.rows)


def _check_text(column: Column, note: Note) -> None:
    """Numbers that are taken for text lose their order, so that must not pass unseen."""
    is_number = column.texts.where(cells.is_number)
    if np.count_nonzero(is_number) > 9 * np.count_nonzero(column.is_word & ~is_number):
        column.checked_numbers("If these are codes, name the column in --categorical.")
    column.check_units("Or name the column in --categorical or --ignore.")
    if column.number_share >= 0.5:
        place, cell = column.first(column.is_word)
        note(f"{place}: {quoted(cell)} makes this a text column, though much of it is numbers.")


def _holds_categories(column: Column, named: Named) -> bool:
    if column.index in named.categorical:
        return True
    return not (column.is_numeric or column.is_free_text or column.is_empty)


def _is_gap(cell: str, column: Column) -> bool:
    """`NA` among words may be a label, even the commonest."""
    return cell in ("", "?") or (column.number_share == 1 and cell.casefold() in cells.MISSING)


def _as_typed(name: str) -> str:
    return name if re.fullmatch(r"[\w.-]+", name) else quoted(name)
