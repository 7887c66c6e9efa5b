"""When nothing names the target, the likely columns are ranked by their points of evidence.

The last column is the target unless another has more points. Another is the target if the input
lacks it alone, or if it has a telling name and leads by `DECISIVE` points. Anything else is a
question for the user.
"""

import re
from collections.abc import Collection, Iterable
from itertools import islice, pairwise

from knncli.columns import identifiers
from knncli.columns.column import Column
from knncli.columns.evidence import (
    FEW_WORDS,
    TELLING_NAME,
    class_points,
    could_be_target,
    end_points,
    is_bookkeeping,
    name_points,
    why_unfit,
)
from knncli.columns.table import Table
from knncli.columns.targets import likely_task
from knncli.console import Ask, Note
from knncli.errors import InputError
from knncli.text import counted, listed, quoted

DECISIVE = 6
MOST_CANDIDATES = 8

Points = dict[int, int]  # by column, with the best first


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
        raise InputError(
            f"No column of {table.source} is left to be the target. Name one with --target, and "
            "leave it out of --features and --ignore."
        )
    last = _last_column(table, free)
    points = _ranked(table, free, last)
    best = next(iter(points), last)
    most, second, *_ = [*points.values(), 0, 0]
    is_named = name_points(table, best) == TELLING_NAME

    if lacked is not None and _looks_the_part(table, lacked, best):
        chosen, reason = lacked, "it is the one column that the input lacks"
    elif most - second >= DECISIVE and is_named and not table.columns[best].aside:
        chosen, reason = best, "its name and its values suggest it"
    elif points.get(last) == most and lacked is None:
        chosen, reason = last, "it is the last column that could be one"
    else:
        return _ask(table, _candidates(table, free, last, points, lacked), last, ask, note)
    if chosen != free[-1]:
        note(
            f"Took {quoted(table.names[chosen])} as the target, because {reason}. Use --target "
            "to choose another."
        )
    return chosen


def _last_column(table: Table, free: list[int]) -> int:
    """Look past bookkeeping at the end, unnamed empty columns, and a counter after classes."""
    for before, index in reversed(list(pairwise(free))):
        column = table.columns[index]
        is_unnamed = table.header and re.fullmatch(r"(column_|Unnamed: )\d+", column.name)
        if is_bookkeeping(table, index) or (is_unnamed and column.is_empty):
            continue
        if not (identifiers.is_counter(column) and class_points(table, before)):
            return index
    return free[0]


def _ranked(table: Table, free: list[int], last: int) -> Points:
    """Score the columns with a telling name, the two ends, and an index that holds classes."""

    def fit(indices: Iterable[int], most: int) -> list[int]:
        return list(islice((index for index in indices if could_be_target(table, index)), most))

    named = (index for index in free if name_points(table, index, is_at_end=False))
    points = {
        index: name_points(table, index, is_at_end=False) for index in fit(named, MOST_CANDIDATES)
    }
    indexes = [index for index in free if table.columns[index].aside and class_points(table, index)]
    ends = fit(reversed(free[: free.index(last)]), 1) if why_unfit(table, last) else [last]
    for index in [*fit(free, 1), *indexes, *ends]:
        points[index] = name_points(table, index) + end_points(table, index, index in ends)
    return dict(sorted(points.items(), key=lambda item: item[::-1], reverse=True))


def _looks_the_part(table: Table, lacked: int, best: int) -> bool:
    """An input may also lack a feature by mistake, and a measurement is taken for that."""
    if lacked == best:
        return True
    is_plausible = class_points(table, lacked) > 0 or name_points(table, lacked) > 0
    return is_plausible and name_points(table, lacked) >= name_points(table, best)


def _candidates(
    table: Table, free: list[int], last: int, points: Points, lacked: int | None
) -> list[int]:
    """List the columns that are worth offering, the likeliest first."""
    candidates = list(points) if lacked is None else [*points, lacked]
    # Tables often end in a count to predict. It earns no points, since many begin with one too.
    if last in points and table.columns[last].is_count and max(points.values()) <= FEW_WORDS:
        candidates.insert(0, last)
    inner = free if len(free) <= 50 else [*free[:3], *free[-4:]]
    candidates += [
        index for index in inner if class_points(table, index) and could_be_target(table, index)
    ]
    return list(dict.fromkeys(candidates))[:MOST_CANDIDATES]


def _ask(table: Table, candidates: list[int], last: int, ask: Ask | None, note: Note) -> int:
    question = f"Which column of {table.source} is the target?"
    if fault := why_unfit(table, last):
        question += f" The last column, {quoted(table.names[last])}, {fault}."
    if not candidates:
        raise InputError(f"{question} No other column looks like a target. Name one with --target.")
    holdings = [_holdings(table.columns[index]) for index in candidates]
    if ask is not None:
        names = (quoted(table.names[index]) for index in candidates)
        answers = [f"{name}: {held}" for name, held in zip(names, holdings, strict=True)]
        chosen = candidates[ask(question, answers)]
        note(f"To skip this question, pass --target {table.as_argument(chosen)}.")
        return chosen
    advice = [
        f"--target {table.as_argument(index)}"
        f"{' --task regress' if likely_task(table.columns[index]) is None else ''} ({held})"
        for index, held in zip(candidates, holdings, strict=True)
    ]
    raise InputError(
        f"{question} Add one of these options, of which the first is the likeliest: "
        f"{'; '.join(advice)}."
    )


def _holdings(column: Column) -> str:
    if not column.is_numeric:
        values = [value for value in column.labels.values if value]
        return f"{counted(len(values), 'label')}: {listed(sorted(values), 3)}"
    distinct = column.tally[0]
    kind = "number" if column.has_fractions else "whole number"
    held = f"{counted(len(distinct), kind)} from {distinct[0]:zg} to {distinct[-1]:zg}"
    is_taken_as_classes = column.is_count and likely_task(column) == "classify"
    return held + (
        ", which may be counts to predict with --task regress" if is_taken_as_classes else ""
    )
