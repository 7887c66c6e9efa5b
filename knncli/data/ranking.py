"""When nothing names the target, the evidence for each likely column is weighed in points.

The last column is the target unless another has more points. Another is the target if it leads
by `DECISIVE` points, which takes a telling name. Anything in between is a question for the user.
"""

import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np

from knncli.console import Ask, Note
from knncli.data import cells, dates, identifiers
from knncli.data.column import MANY_CLASSES, Column
from knncli.data.table import Table
from knncli.data.targets import task_is_doubtful
from knncli.data.wording import counted, listed, quoted
from knncli.errors import InputError

TWO_VALUES, FEW_WORDS, FEW_CODES = 4, 3, 2  # for what a column at either end holds
SORTED = 1  # the rows are grouped by it
TELLING_NAME, LIKELY_NAME = 5, 2
DECISIVE = 6
MOST_CANDIDATES = 8

_TELLING = re.compile(
    r"\b(label|target|outcome|diagnosis|species|survived|churn|exited|attrition|(is )?fraud)\b"
)
_LIKELY = re.compile(
    r"\b(class|classification|type|kind|category|variety|status|result|response|verdict|quality|"
    r"grade|price)$|^y$"
)
_DESCRIBING = re.compile(r"\b(sex|gender|age|year|month|day|season|hour)\b")


class Candidate(NamedTuple):
    column: int
    points: int


def guess_target(
    table: Table, taken: Collection[int], lacked: int | None, ask: Ask | None, note: Note
) -> int:
    """Choose among the columns that are not `taken`. `lacked` is the one that the input lacks."""
    free = [index for index in range(table.width) if index not in taken]
    if table.width == 1:
        raise InputError(
            f"{table.source} has one column, {quoted(table.names[0])}, but needs a target and a "
            "feature. If it has more, name their separator with --sep."
        )
    if not free:
        raise InputError(f"The options leave no column of {table.source} to be the --target.")
    last = _last_column(table, free)
    fault = _why_unfit(table.columns[last])
    ranked = _ranked(table, free, last)
    best = ranked[0] if ranked else Candidate(last, 0)
    lead = best.points - max((other.points for other in ranked[1:]), default=0)

    if lacked in free and lacked is not None and _input_settles(table, lacked, ranked):
        chosen, reason = lacked, "it is the one column that the input lacks"
    elif (
        lead >= DECISIVE
        and _name_points(table, best.column)
        and not table.columns[best.column].aside
    ):
        chosen, reason = best.column, "its name and its values suggest it"
    elif not fault and lacked not in free and Candidate(last, best.points) in ranked:
        chosen, reason = last, "it is the last column that could be"
    else:
        return _ask(table, _candidates(table, free, last, ranked, lacked), last, ask, note)
    if chosen != free[-1]:
        note(f"Took {quoted(table.names[chosen])} as the target: {reason}. --target overrides.")
    return chosen


def _ranked(table: Table, free: list[int], last: int) -> list[Candidate]:
    """Score the two ends, any index, and the columns with a telling name. The best comes first."""
    ends = {*_first_fit(table, free), *_first_fit(table, reversed(free[: free.index(last) + 1]))}
    ends |= {index for index in free if table.columns[index].aside and _class_points(table, index)}
    named = [index for index in free if _name_points(table, index, is_at_end=False)]
    chosen = ends | {index for index in named[:100] if _is_fit(table, index)}
    if not _why_unfit(table.columns[last]):
        chosen, ends = chosen | {last}, ends | {last}
    scored = [
        Candidate(
            index,
            _name_points(table, index, index in ends)
            + (index in ends and _end_points(table, index, last)),
        )
        for index in chosen
    ]
    return sorted(scored, key=lambda candidate: (-candidate.points, -candidate.column))


def _last_column(table: Table, free: list[int]) -> int:
    """Look past the IDs, dates, vectors and unnamed empty columns at the end."""
    for place in reversed(range(1, len(free))):
        index, column = free[place], table.columns[free[place]]
        is_padding = column.is_empty and re.fullmatch(r"(column_|Unnamed: )\d+", column.name)
        follows_classes = identifiers.is_counter(column) and _class_points(table, free[place - 1])
        if not (
            _is_no_measurement(table, index) or (is_padding and table.header) or follows_classes
        ):
            return index
    return free[0]


def _is_no_measurement(table: Table, index: int) -> bool:
    column = table.columns[index]
    is_special = bool(column.aside or column.fault) or column.vectors is not None
    return is_special or identifiers.is_named_id(table, index) or dates.is_dates(column)


def _is_fit(table: Table, index: int) -> bool:
    column = table.columns[index]
    if _is_no_measurement(table, index) or _why_unfit(column):
        return False
    return not (identifiers.is_counter(column) or identifiers.may_be_codes(table, index))


def _first_fit(table: Table, indices: Iterable[int]) -> list[int]:
    return next(([index] for index in indices if _is_fit(table, index)), [])


def _why_unfit(column: Column) -> str:
    if column.vectors is not None or column.fault:
        return "holds lists"
    if column.parsed is not None:
        is_gap = np.isnan(column.parsed)
        is_constant = not is_gap.all() and np.nanmin(column.parsed) == np.nanmax(column.parsed)
    elif column.is_free_text and len(column.texts.values) > MANY_CLASSES:
        return "is text that differs on most rows"
    else:  # among words, `NA` may be a label, and even the commonest
        gaps = cells.MISSING if column.number_share == 1 else {"", "?"}
        is_gap = column.texts.where(lambda cell: cell.casefold() in gaps)
        is_constant = len(column.labels.values) == 1
    if 2 * np.count_nonzero(is_gap) > len(column):
        return "is mostly missing"
    return f"holds one value only, {quoted(column.first(~is_gap)[1])}" if is_constant else ""


def _words(name: str) -> str:
    return re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", name).strip().lower()


def _name_points(table: Table, index: int, is_at_end: bool = True) -> int:
    """Away from the ends, `price` is a sign but `unit price` and `y` beside `x` are not."""
    name = table.names[index]
    if table.header is None or name[-1].isdigit():
        return 0
    words = _words(name)
    if _TELLING.search(words):
        return TELLING_NAME
    is_likely = _LIKELY.search(words) if is_at_end else _LIKELY.fullmatch(words)
    is_coordinate = words == "y" and not is_at_end and table.named("x") is not None
    return LIKELY_NAME if is_likely and not is_coordinate else 0


def _class_points(table: Table, index: int) -> int:
    """Rate how much a column's values look like classes. Amounts and counts get nothing."""
    column = table.columns[index]
    if column.vectors is not None or column.is_free_text or dates.is_dates(column):
        return 0
    if column.is_numeric and not column.is_coded and column.has_fractions:
        return 0
    distinct = (
        len(column.tally[0]) if column.is_numeric else len(set(column.labels.values) - {"", "?"})
    )
    if distinct < 2:
        return 0
    if column.is_coded or not column.is_numeric:
        return TWO_VALUES if distinct == 2 else FEW_WORDS
    repeats = len(column) >= 3 * distinct or (index == 0 and identifiers.is_unnamed(table, 0))
    if column.is_count or distinct > MANY_CLASSES or not repeats:
        return 0
    return TWO_VALUES if distinct == 2 else FEW_CODES


def _end_points(table: Table, index: int, last: int) -> int:
    """Rate a column's values, unless it is plainly one more feature."""
    points = _class_points(table, index)
    column = table.columns[index]
    if not points or (index != last and table.header and _DESCRIBING.search(_words(column.name))):
        return 0
    if points == FEW_CODES and index != last and column.tally[0][0] not in (-1, 0, 1):
        return 0  # classes are numbered from the start, and cylinders or years are not
    inward = -1 if index >= last else 1
    beside = [
        table.columns[at] for at in (index + inward, index + 2 * inward) if 0 <= at < table.width
    ]
    if len(beside) == 2 and table.width > 3 and all(_is_alike(column, other) for other in beside):
        return 0  # it is one of a block of votes, answers or squares
    if table.header is None and column.is_numeric and column.tally[1].max() > 0.9 * len(column):
        return 0  # it is nearly all one number, as a corner pixel is
    # A file that lists every combination is sorted by its first columns, whatever they are.
    is_sorted = _changes(column) < 2 * len(column.tally[0]) <= len(column) / 2
    return points + SORTED * (
        is_sorted and all(5 * _changes(other) > len(column) for other in beside[:1])
    )


def _is_alike(column: Column, other: Column) -> bool:
    return other.vectors is None and np.array_equal(column.tally[0], other.tally[0])


def _changes(column: Column) -> int:
    if column.vectors is not None:
        return len(column)
    values = column.texts.codes if column.parsed is None else column.parsed
    return int(np.count_nonzero(values[1:] != values[:-1]))


def _input_settles(table: Table, lacked: int, ranked: list[Candidate]) -> bool:
    """An input may also lack a feature by mistake, so the column must look the part."""
    if not ranked or not _is_fit(table, lacked):
        return False
    if Candidate(lacked, ranked[0].points) in ranked and (
        ranked[0].points or lacked == ranked[0].column
    ):
        return True
    is_plausible = _class_points(table, lacked) or _name_points(table, lacked)
    return bool(is_plausible) and _name_points(table, ranked[0].column) <= _name_points(
        table, lacked
    )


def _candidates(
    table: Table, free: list[int], last: int, ranked: list[Candidate], lacked: int | None
) -> list[int]:
    """List the columns worth offering, the likeliest first."""
    # Tables often end in a count to predict, which earns no points since many begin with one.
    ends_in_count = table.columns[last].is_count and bool(ranked) and ranked[0].points <= FEW_WORDS
    first = [last] if ends_in_count else []
    inner = free if len(free) <= 50 else [*free[:3], *free[-4:]]
    others = [index for index in inner if _class_points(table, index) and _is_fit(table, index)]
    indices = [*first, *(candidate.column for candidate in ranked), lacked, *others]
    return [index for index in dict.fromkeys(indices) if index in free and index is not None][
        :MOST_CANDIDATES
    ]


def _ask(table: Table, candidates: list[int], last: int, ask: Ask | None, note: Note) -> int:
    question = f"Which column of {table.source} is the target?"
    if fault := _why_unfit(table.columns[last]):
        question += f" The last, {quoted(table.names[last])}, {fault}."
    if not candidates:
        raise InputError(f"{question} No other is likely. Name one with --target.")
    holdings = [_holdings(table.columns[index]) for index in candidates]
    if ask is not None:
        names = (quoted(table.names[index]) for index in candidates)
        answers = [f"{name}: {held}" for name, held in zip(names, holdings, strict=True)]
        chosen = candidates[ask(question, answers)]
        note(f"To skip this question, pass --target {table.as_argument(chosen)}.")
        return chosen
    advice = [
        f"--target {table.as_argument(index)}"
        f"{' --task regress' if task_is_doubtful(table.columns[index]) else ''} ({held})"
        for index, held in zip(candidates, holdings, strict=True)
    ]
    raise InputError(f"{question} Name it; the likeliest is first: {'; '.join(advice)}.")


def _holdings(column: Column) -> str:
    if not column.is_numeric:
        values = [value for value in column.labels.values if value]
        return f"{counted(len(values), 'label')}: {listed(sorted(values), 3)}"
    distinct = column.tally[0]
    kind = "number" if column.has_fractions else "whole number"
    held = f"{counted(len(distinct), kind)} from {distinct[0]:g} to {distinct[-1]:g}"
    return held + (", perhaps a count, which --task regress may suit" if column.is_count else "")
