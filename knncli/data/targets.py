"""The target column: missing rows, the task, and the classes in their order."""

from collections.abc import Sequence

import numpy as np

from knncli.console import Note
from knncli.data.column import MANY_CLASSES, Column, with_booleans_of
from knncli.data.tables import cells
from knncli.data.tables.table import Texts, counted, folded, listed, quoted
from knncli.errors import InputError

ROWS_PER_CLASS = 10


def missing_markers(target: Column, task: str | None) -> frozenset[str]:
    """The spellings, in lower case, that mean "no target". Elsewhere `NA` is a label."""
    if task == "regress" or (target.is_numeric and target.has_fractions):
        return cells.NO_NUMBER
    if target.is_plain:
        return cells.MISSING
    spellings = {cell.casefold() for cell in target.texts.values}
    words = spellings - cells.MISSING
    if words and all(map(cells.is_number, words)):
        return cells.MISSING
    markers = {""}
    table = target.table
    for index in range(table.width) if spellings & cells.MISSING - markers else ():
        feature = Column(table, index, target.rows)
        if index != target.index and not feature.is_plain:
            gaps = cells.MISSING if feature.is_numeric else {"?"}
            markers |= gaps & {cell.casefold() for cell in feature.texts.values}
    return frozenset(markers)


def labelled(target: Column, markers: frozenset[str], note: Note) -> Column:
    """The same column, without the rows that have no target."""
    source = target.table.source
    if target.is_plain:
        faults = ~np.isfinite(target.numbers)
        if faults.any():
            place, cell = target.first(faults)
            raise InputError(f"{place}: the target is {cell}. Mend or remove that row.")
        return target
    is_missing = target.texts.where(lambda cell: cell.casefold() in markers)
    if is_missing.all():
        raise InputError(
            f"{source}: no row has a value for the target, {quoted(target.name)}. "
            "Fill it in, or name another column with --target."
        )
    if not is_missing.any():
        return target
    note(f"{source}: left out {counted(is_missing.sum(), 'row')} with no {quoted(target.name)}.")
    return Column(target.table, target.index, target.rows[~is_missing])


def guess_task(target: Column, note: Note) -> str:
    if not target.is_numeric:
        target.check_units("For labels, pass --task classify.")
        return "classify"
    if target.has_fractions:
        return "regress"
    values = len(target.labels.values)
    if values > MANY_CLASSES and len(target.rows) < ROWS_PER_CLASS * values:
        raise InputError(
            f"The target {quoted(target.name)} in {target.table.source} holds {values:,} different "
            f"whole numbers in {len(target.rows):,} rows: amounts or classes? Pass --task regress "
            "or --task classify, or name another column with --target."
        )
    if values > MANY_CLASSES:
        note(
            f"Took the {values:,} whole numbers in {quoted(target.name)} as classes. "
            "For amounts, pass --task regress."
        )
    return "classify"


def encode_classes(
    parts: Sequence[Column], markers: frozenset[str], names: tuple[str, ...] | None, note: Note
) -> tuple[tuple[str, ...], list[np.ndarray]]:
    """The classes in label order, and each part's rows as indices into them.

    parts: the training rows' target, then the test rows' if there are any.
    names: what the registry calls the labels 0, 1, 2...
    """
    by_code = {str(code): name for code, name in enumerate(names or ())}

    def named(column: Column) -> Texts:
        return column.labels.map(lambda label: by_code.get(label, label))

    labels = [with_booleans_of(named(parts[0]), named(part)) for part in parts]
    trained = set(labels[0].values)
    for part, held, option in zip(parts, labels, ("--train-rows", "--test-rows"), strict=False):
        if len(part.rows) < len(part.table):
            whole = named(Column(part.table, part.index, np.arange(len(part.table))))
            whole = with_booleans_of(labels[0], whole)
            lost = {label for label in whole.values if label.casefold() not in markers}
            if lost := lost.difference(held.values):
                note(f"{option} leaves no row of {listed(_in_label_order(lost))}.")
    if len(trained) == 1:
        raise InputError(
            f"{parts[0].table.source}: the training rows hold one class only, {listed(trained)}, "
            f"in {quoted(parts[0].name)}. Add rows of another, or check --target and --train-rows."
        )

    present = {label for part in labels for label in part.values}
    classes = [name for name in names or () if name in present]
    classes += _in_label_order(present.difference(classes))
    note_twins(classes, "Labels", note)
    _note_merged(parts, note)
    gaps = cells.MISSING if any(map(cells.is_word, classes)) else cells.NO_NUMBER
    if doubtful := [label for label in classes if label.casefold() in gaps]:
        note(f"Took {listed(doubtful)} as a class. Leave a target blank where it is missing.")
    if unseen := [label for label in classes if label not in trained]:
        count = labels[1].where(lambda label: label not in trained).sum()
        note(f"Test labels never seen in training, on {counted(count, 'row')}: {listed(unseen)}.")
    sizes = np.bincount(labels[0].codes)
    if 0 < np.count_nonzero(sizes == 1) <= np.count_nonzero(sizes >= ROWS_PER_CLASS):
        strays = [label for label, size in zip(labels[0].values, sizes, strict=True) if size == 1]
        note(f"Classes with a single training row, perhaps mistyped: {listed(strays)}.")
    order = {label: code for code, label in enumerate(classes)}
    codes = [np.array([order[label] for label in part.values])[part.codes] for part in labels]
    return tuple(classes), codes


def note_twins(values: Sequence[str], subject: str, note: Note) -> None:
    spellings: dict[str, list[str]] = {}
    for value in values:
        spellings.setdefault(folded(value).rstrip("."), []).append(value)
    if twins := [value for same in spellings.values() if len(same) > 1 for value in same]:
        note(f"{subject} that differ only in letter case or form are kept apart: {listed(twins)}.")


def _note_merged(parts: Sequence[Column], note: Note) -> None:
    """`1.1` and `1.10` are one number, but may be two versions."""
    spellings: dict[str, set[str]] = {}
    for part in parts:
        for cell in part.texts.values:
            label = cells.label(cell, part.table.decimal)
            if "." in label and cells.is_number(label):
                spellings.setdefault(label, set()).add(cell.replace(",", "."))
    if merged := [cell for same in spellings.values() if len(same) > 1 for cell in sorted(same)]:
        note(
            f"Labels that are the same number are one class: {listed(merged)}. "
            "To keep them apart, put a letter before each."
        )


def _in_label_order(labels: set[str]) -> list[str]:
    values = {label: cells.number(label) for label in labels}
    if None in values.values():
        return sorted(labels)
    return sorted(labels, key=lambda label: (values[label], label))
