"""A test set or an input has the training table's columns by name, or else by position."""

from collections.abc import Collection

from knncli.columns import identifiers
from knncli.columns.evidence import conventional_target, could_be_target
from knncli.columns.schema import Schema
from knncli.columns.table import Table
from knncli.console import Note
from knncli.errors import InputError
from knncli.text import counted, listed


def find_target(other: Table, schema: Schema, name: str | None, is_needed: bool) -> int | None:
    """Find the targets in a table, when the training targets came apart from the features."""
    if other.layout.row_shape is not None or (not is_needed and other.width <= len(schema.names)):
        return None
    index = None if name is None else other.named(name)
    if index is None and name is not None and (is_needed or other.header is None):
        index = other.find(name, "--target")
    index = conventional_target(other) if index is None else index
    has_one_more = other.header is None and other.width == len(schema.names) + 1
    if index is None and (is_needed or has_one_more):
        raise InputError(
            f"Which of the {other.width:,} columns of {other.source} is the target? Name it, as in "
            f"--target {other.as_argument(0)}, or give a file of targets with --test-labels."
        )
    return index


def match_columns(
    other: Table,
    schema: Schema,
    note: Note,
    *,
    needs_target: bool = False,
    spare: Collection[int] = (),
    kept: Collection[int] = (),
) -> dict[int, int]:
    """Map the training table's columns to those of `other`. All the features must be there.

    Args:
        needs_target: Whether the training table's target column must be there too.
        spare: Columns of `other` that are known to be none of the training table's.
        kept: Columns of `other` that may be there only to be carried through.
    """
    target = schema.target.column if schema.target else None
    needed = [*schema.features, *([target] if needs_target and target is not None else [])]
    if other.header and (schema.layout.header or other.named(schema.names[needed[0]]) is not None):
        return _by_name(other, schema, needed)
    present = [
        index
        for index in range(other.width)
        if index not in spare and not other.columns[index].aside
    ]
    return _by_position(other, schema, present, kept, needs_target, note)


def lacked_column(table: Table, other: Table, taken: Collection[int]) -> int | None:
    """Find the one column of the training table that an input lacks, if there is just one."""
    if not (table.header and other.header):
        return None
    lacked = [
        index
        for index, name in enumerate(table.names)
        if other.named(name) is None and index not in taken and could_be_target(table, index)
    ]
    return lacked[0] if len(lacked) == 1 else None


def _by_name(other: Table, schema: Schema, needed: list[int]) -> dict[int, int]:
    owners: dict[int, int] = {}  # two names may differ only in letter case, and match one column
    for index in (*needed, *schema.tags.values()):
        if (match := other.named(schema.names[index])) is not None:
            owners.setdefault(match, index)
    places = {index: match for match, index in owners.items()}
    if lacking := sorted(set(needed) - places.keys()):
        raise InputError(
            f"{other.source} lacks {listed(schema.names[index] for index in lacking)}, which "
            f"{schema.source} has. Its columns are {listed(other.names, 12)}. Both need the same "
            "columns, so add or rename what is missing, or leave a feature out with --ignore."
        )
    return places


def _by_position(
    other: Table,
    schema: Schema,
    present: list[int],
    kept: Collection[int],
    needs_target: bool,
    note: Note,
) -> dict[int, int]:
    """Try the likely choices of the training columns, and take the first of the right width."""
    target = schema.target.column if schema.target else None
    features, everything = schema.features, list(range(len(schema.names)))
    with_target = [everything, sorted([*features, target])] if target is not None else []
    without = [[index for index in everything if index != target], sorted(features)]
    choices = with_target if needs_target and with_target else without + with_target
    by_width = {len(choice): choice for choice in reversed(choices)}

    def reading(columns: list[int]) -> dict[int, int]:
        return dict(zip(by_width[len(columns)], columns, strict=True))

    unkept = [index for index in present if index not in kept]
    if len(present) not in by_width:
        present = unkept
    elif len(unkept) in by_width and unkept != present:
        whole, narrower = reading(present), reading(unkept)
        if any(whole[index] != narrower[index] for index in features):
            raise InputError(
                f"Is the --keep column of {other.source} one of the training table's, or an extra "
                "one? Give both files a header, so that columns go by name."
            )
    if len(present) not in by_width:
        present = [index for index in present if not identifiers.is_named_id(other, index)]
    if len(present) not in by_width:
        nameless = schema.source if other.header else other.source
        raise InputError(
            f"{other.source} has {counted(other.width, 'column')}, but needs "
            f"{len(choices[0]):,}, in this order: "
            f"{listed(schema.names[index] for index in choices[0])}. Columns are matched by "
            f"position, because {nameless} has no column names."
        )
    places = reading(present)
    if schema.layout.row_shape is None:
        names = listed(schema.names[index] for index in places)
        note(f"{other.source}: matched the columns by position, as {names}.")
    return places
