"""Some ways of writing amounts would give wrong distances unseen, so they are refused."""

import re
from typing import NamedTuple

import numpy as np

from knncli.columns import cells
from knncli.columns.column import MANY_CLASSES, NUMERIC_SHARE, Column
from knncli.console import Note
from knncli.errors import InputError
from knncli.text import quoted

# This matches 12.5 kg and USD 12.50, but not names such as P12 and 12.jpg.
_AMOUNT = re.compile(r"(\D{1,4}?(?=-?[\d,]+[.,]\d))?[-+]?\d+(?:[.,]\d+)*([^\d.,_-]\D{0,11}[23]?)?")
NOT_NUMBERS_ADVICE = (
    "If the column holds categories, name it in --categorical; to leave it out, use --ignore."
)
_PERCENT_ADVICE = "so it may be 100 times too large. Write % on all of them, or on none."


class Percents(NamedTuple):
    """This describes the cells of one column that have a % sign."""

    place: str  # of the first
    cell: str
    largest: float


def check_text(column: Column, note: Note) -> None:
    """Numbers that are taken for text lose their order, so that must not pass unseen."""
    if not column.is_graded and any(map(cells.is_number, column.texts.sample())):
        is_number = column.texts.where(cells.is_number)
        if np.count_nonzero(is_number) > 9 * np.count_nonzero(column.is_word & ~is_number):
            column.checked_numbers("If the column holds categories, name it in --categorical.")
    check_units(column, NOT_NUMBERS_ADVICE)
    if column.number_share >= 0.5:
        place, cell = column.first(column.is_word)
        note(
            f"{place}: {quoted(cell)} is not a number, so the column is treated as text, "
            "although much of it is numbers."
        )


def check_units(column: Column, advice: str) -> None:
    """Amounts with a unit would be dropped as free text, or lose their order as categories."""
    if not column.is_free_text and len(column.categories.values) <= MANY_CLASSES:
        return
    values = [cell for cell in column.texts.sample() if cell.casefold() not in cells.MISSING]
    units = [match.groups() for match in map(_AMOUNT.fullmatch, values) if match]
    if len(units) > NUMERIC_SHARE * len(values) and len(set(units)) <= 3 and any(map(any, units)):
        place, cell = column.first(column.is_word)
        raise InputError(
            f"{place}: {quoted(cell)} looks like a number with a unit. Keep only the numbers, "
            f"all in one unit. {advice}"
        )


def percents_in(column: Column) -> Percents | None:
    if column.parsed is not None or not (is_signed := _is_signed(column)).any():
        return None
    return Percents(*column.first(is_signed), float(np.abs(column.numbers[is_signed]).max()))


def check_percents(
    column: Column, in_training: Percents | None, training_values: np.ndarray | None = None
) -> None:
    """Refuse `45` where the same column, in any file, has `45%`. `0.45` is the same scale."""
    own = percents_in(column)
    found = [percents for percents in (in_training, own) if percents]
    if not found:
        return
    too_large = min(1, 10 * max(percents.largest for percents in found) or 1)
    if (faults := (np.abs(column.numbers) >= too_large) & ~_is_signed(column)).any():
        place, cell = column.first(faults)
        raise InputError(
            f"{place}: {quoted(cell)} has no % sign, unlike {quoted(found[0].cell)} in "
            f"{found[0].place}, {_PERCENT_ADVICE}"
        )
    if own and not in_training and training_values is not None:
        bare = training_values[np.abs(training_values) >= too_large]
        if len(bare):
            raise InputError(
                f"{own.place}: {quoted(own.cell)} is a percentage, but in the training rows "
                f"'{bare[0]:zg}' has no % sign, {_PERCENT_ADVICE}"
            )


def _is_signed(column: Column) -> np.ndarray:
    if column.parsed is not None:
        return np.zeros(len(column), bool)
    return column.texts.where(lambda cell: "%" in cell)
