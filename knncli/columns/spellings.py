"""Slips in how cells are written: stray spellings of a category, and numbers with units.

Each would give wrong distances unseen, so it is mended with a note, or refused.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from unicodedata import decomposition, normalize

import numpy as np

from knncli.columns.column import MANY_CLASSES, NUMERIC_SHARE, Column, Texts
from knncli.console import Note
from knncli.errors import InputError
from knncli.io import cells
from knncli.text import counted, first_few, from_cell, listed, quoted

STRAY_RATIO = 10  # a spelling merges into one that is at least this many times as common
IF_NOT_NUMBERS = (
    "If the column holds categories, name it in --categorical; to leave it out, use --ignore."
)
_PERCENT_ADVICE = "so it may be 100 times too large. Write % on all of them, or on none."
# This matches 12.5 kg and USD 12.50, but not names such as P12 and 12.jpg.
_WITH_UNIT = re.compile(
    r"(\D{1,4}?(?=-?[\d,]+[.,]\d))?[-+]?\d+(?:[.,]\d+)*([^\d.,_-]\D{0,11}[23]?)?"
)

# Categories


def find_strays(texts: Texts, name: str, is_exact: bool, note: Note) -> dict[str, str]:
    """Map each rare spelling among the training values to the usual one."""
    counts = dict(zip(texts.values, texts.counts().tolist(), strict=True))
    strays: dict[str, str] = {}
    twins = []
    for spellings in _grouped(sorted(counts), _loosely).values():
        usual = max(spellings, key=counts.__getitem__)
        rare = [s for s in spellings if STRAY_RATIO * counts[s] <= counts[usual] and not is_exact]
        strays |= dict.fromkeys(rare, usual)
        if len(spellings) - len(rare) > 1:
            twins += [spelling for spelling in spellings if spelling not in rare]
    if strays:
        note(f"In {quoted(name)}, {_merges(strays, texts)}")
    if twins:
        note(
            f"Values of {quoted(name)} that differ only in letter case or form are kept "
            f"apart: {listed(twins)}."
        )
    return strays


def match_spellings(
    texts: Texts, trained: Sequence[str], heading: str, is_exact: bool, note: Note
) -> dict[str, str]:
    """Map each value that training lacks to the one training value that it matches, if one does."""
    unknown = set(texts.values).difference(trained)
    respelt: dict[str, str] = {}
    keys = (_as_programs_vary,) if is_exact else (_as_programs_vary, _loosely)
    for key in keys if unknown else ():
        known = _grouped(trained, key)
        found = {
            value: known[key(value)][0]
            for value in sorted(unknown.difference(respelt))
            if len(known.get(key(value), ())) == 1
        }
        if found and key is _loosely:
            note(f"{heading}: {_merges(found, texts)}")
        respelt |= found
    return respelt


def note_same_numbers(column: Column, note: Note) -> None:
    """`1.1` and `1.10` are one number, but may be two versions."""
    decimal = column.table.layout.decimal
    same = _grouped(column.texts.values, lambda cell: cells.as_number_label(cell, decimal))
    merged = [each for label, each in same.items() if "." in label and len(each) > 1]
    if merged:
        note(
            f"In {quoted(column.name)}, values that are the same number were merged: "
            f"{listed(cell for each in merged for cell in sorted(each))}. Use --exact-labels to "
            "keep them apart."
        )


def _grouped(values: Iterable[str], key: Callable[[str], str]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for value in values:
        groups.setdefault(key(value), []).append(value)
    return groups


def _as_programs_vary(value: str) -> str:
    """Spreadsheets write TRUE and pandas True, and our own CSV files guard `-ve` as `'-ve`."""
    return value.lower() if value.lower() in ("true", "false") else from_cell(value)


def _loosely(value: str) -> str:
    """Drop letter case, letter width and a final stop, and nothing else: m² is not m2."""
    if not value.isascii():
        letters = (
            normalize("NFKC", letter)
            if decomposition(letter).startswith(("<wide>", "<narrow>"))
            else letter
            for letter in value
        )
        value = normalize("NFC", "".join(letters))
    return value.lower().removesuffix(".") or value


def _merges(respelt: dict[str, str], texts: Texts) -> str:
    counts = dict(zip(texts.values, texts.counts().tolist(), strict=True))
    merges = [
        f"{quoted(stray)} as {quoted(usual)} ({counted(counts[stray], 'row')})"
        for stray, usual in respelt.items()
    ]
    return f"read {first_few(merges, 'spelling')}. Use --exact-labels to keep them apart."


# Numbers


def check_not_numbers(column: Column, note: Note) -> None:
    """Numbers that are taken for text lose their order, so that must not pass unseen."""
    if not column.is_graded and any(map(cells.is_number, column.texts.sample())):
        is_number = column.texts.where(cells.is_number)
        if np.count_nonzero(is_number) > 9 * np.count_nonzero(column.is_word & ~is_number):
            column.checked_numbers("If the column holds categories, name it in --categorical.")
    check_no_units(column, IF_NOT_NUMBERS)
    if column.number_share >= 0.5:
        place, cell = column.first(column.is_word)
        note(
            f"{place}: {quoted(cell)} is not a number, so the column is treated as text, "
            "although much of it is numbers."
        )


def check_no_units(column: Column, advice: str) -> None:
    """Numbers with a unit would be dropped as free text, or lose their order as categories."""
    if not column.is_free_text and len(column.value_counts[0]) <= MANY_CLASSES:
        return
    values = column.texts.sample()
    units = [match.groups() for match in map(_WITH_UNIT.fullmatch, values) if match]
    if len(units) > NUMERIC_SHARE * len(values) and len(set(units)) <= 3 and any(map(any, units)):
        place, cell = column.first(column.is_word)
        raise InputError(
            f"{place}: {quoted(cell)} looks like a number with a unit. Keep only the numbers, "
            f"all in one unit. {advice}"
        )


def largest_percentage(column: Column) -> str | None:
    """The cell with a % sign that is farthest from zero, as it is written."""
    if column.parsed is not None or not (is_signed := _has_percent_sign(column)).any():
        return None
    sizes = np.where(is_signed, np.nan_to_num(np.abs(column.numbers)), -1)
    return column.first(sizes == sizes.max())[1].replace(column.table.layout.decimal, ".")


def check_percentages(column: Column, in_training: str | None) -> None:
    """Refuse `45` where the same column, here or in training, has `45%`. `0.45` is the same."""
    if signed := [cell for cell in (in_training, largest_percentage(column)) if cell]:
        faults = (np.abs(column.numbers) >= _too_large(signed)) & ~_has_percent_sign(column)
        if faults.any():
            place, cell = column.first(faults)
            raise InputError(
                f"{place}: {quoted(cell)} has no % sign, unlike {quoted(signed[0])} in the same "
                f"column{' of the training rows' if in_training else ''}, {_PERCENT_ADVICE}"
            )


def check_percentages_match(column: Column, trained: np.ndarray) -> None:
    """Refuse `45%` where the (rows,) training values have `45`."""
    if signed := largest_percentage(column):
        bare = trained[np.abs(trained) >= _too_large([signed])]
        if len(bare):
            raise InputError(
                f"{column.heading}: {quoted(signed)} is a percentage, but in the training rows "
                f"'{bare[0]:zg}' has no % sign, {_PERCENT_ADVICE}"
            )


def _too_large(percentages: list[str]) -> float:
    """The least number with no sign that cannot be a fraction on the scale of these."""
    return min(1, 10 * max(abs(cells.number(cell) or 0) for cell in percentages) or 1)


def _has_percent_sign(column: Column) -> np.ndarray:
    if column.parsed is not None:
        return np.zeros(len(column), bool)
    return column.texts.where(lambda cell: "%" in cell)
