"""Find the training table's columns in a test set or an input."""

import numpy as np

from knncli.console import Note
from knncli.data.column import Column
from knncli.data.roles import is_counter, named_target
from knncli.data.tables.table import Table, counted, listed, quoted
from knncli.errors import InputError


def match_columns(
    other: Table,
    train: Table,
    features: list[int],
    target: int | None,
    *,
    needs_target: bool,
    target_name: str | None,
    kept: list[int],
    note: Note,
) -> tuple[list[int], int | None]:
    """Where `other` has the features, in their order, and the target.

    target: its column in `train`; None for arrays, which keep it apart.
    target_name: the --target option, which for arrays names a column of `other`.
    kept: columns of `other` that may be there only to be carried through.
    """
    if other.header and train.header:
        return _by_name(other, train, features, target, needs_target)
    present = list(range(other.width))
    found = None
    if target is None and other.array_shape is None:
        found = _target_beside_array(other, train, target_name, needs_target)
        present = [column for column in present if column != found]

    everything = list(range(train.width))
    with_target = [everything, sorted([*features, target])] if target is not None else []
    without = [[column for column in everything if column != target], sorted(features)]
    shapes = with_target if needs_target and with_target else without + with_target
    widths = {len(shape): shape for shape in reversed(shapes)}
    unkept = [column for column in present if column not in kept]
    if len(present) not in widths:
        present = unkept
    elif len(unkept) in widths and _differ(features, widths, present, unkept):
        raise InputError(
            f"Is the --keep column of {other.source} one of the training table's, or an extra one? "
            "Give both files a header, so that columns go by name."
        )
    if len(present) not in widths and other.header:
        rows = np.arange(len(other))
        present = [column for column in present if not is_counter(Column(other, column, rows))]
    if len(present) not in widths:
        nameless = train if other.header else other
        raise InputError(
            f"{other.source} has {counted(other.width, 'column')}. As {nameless.source} has no "
            f"column names they go by position, and it needs {len(shapes[0]):,}: "
            f"{listed(train.names[column] for column in shapes[0])}."
        )
    place = dict(zip(widths[len(present)], present, strict=True))
    if train.array_shape is None:
        names = listed(train.names[column] for column in place)
        note(f"{other.source}: took the columns by position, as {names}.")
    return [place[column] for column in features], found if target is None else place.get(target)


def _differ(features: list[int], widths: dict[int, list[int]], *readings: list[int]) -> bool:
    """Whether two choices of columns put the features in different places."""
    first, second = (dict(zip(widths[len(read)], read, strict=True)) for read in readings)
    return any(first[column] != second[column] for column in features)


def _by_name(
    other: Table, train: Table, features: list[int], target: int | None, needs_target: bool
) -> tuple[list[int], int | None]:
    wanted = [*features, target] if needs_target and target is not None else features
    found: dict[int, int] = {}
    for column in wanted:
        match = other.named(train.names[column])
        if match is not None and match not in found:
            found[match] = column
    if lacking := sorted(set(wanted) - set(found.values())):
        raise InputError(
            f"{other.source} lacks {listed(train.names[column] for column in lacking)}, which "
            f"{train.source} has. Its columns are {listed(other.names, 12)}. "
            "Add or rename the column, or leave a feature out with --ignore."
        )
    columns = list(found)
    return columns[: len(features)], columns[-1] if len(wanted) > len(features) else None


def _target_beside_array(other: Table, train: Table, name: str | None, needed: bool) -> int | None:
    """Arrays do not show whether a table's label comes first or last."""
    if not needed and other.width <= train.width:
        return None
    column = named_target(other) if name is None else other.find(name, "--target")
    if column is None and (needed or (other.header is None and other.width == train.width + 1)):
        raise InputError(
            f"Which of the {other.width:,} columns of {other.source} is the target? Name it, as in "
            f"--target {quoted(other.names[0]) if other.header else 1}."
        )
    return column
