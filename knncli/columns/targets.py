"""The target column decides the task, the rows that count, and the classes in their order."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from knncli.columns import amounts, cells
from knncli.columns.column import MANY_CLASSES, Column, Texts
from knncli.columns.schema import TargetSchema
from knncli.columns.vocabulary import Vocabulary
from knncli.console import Ask, Note
from knncli.errors import InputError
from knncli.text import counted, listed, quoted

ROWS_PER_CLASS = 10
_FOR_LABELS = "If the target holds classes, pass --task classify."


def gap_marks(target: Column, columns: list[Column], task: str | None) -> frozenset[str]:
    """Give the spellings, in lower case, that mean "no target". Elsewhere `NA` is a label."""
    if target.vectors is not None or target.fault:
        raise InputError(
            f"{target.rows.source}: the target, {quoted(target.name)}, holds lists. It needs one "
            "value for each row. Name another column with --target."
        )
    if task == "regress" or (target.is_numeric and target.has_fractions):
        return cells.NO_NUMBER
    if target.parsed is not None:
        return cells.MISSING
    spellings = {cell.casefold() for cell in target.texts.values}
    words = spellings - cells.MISSING
    if words and all(map(cells.is_number, words)):
        return cells.MISSING
    marks = {""}
    if spellings & cells.MISSING - marks:
        for feature in (column for column in columns if column.name != target.name):
            marks |= feature.gap_marks
            if isinstance(feature.values, Texts):
                gaps = cells.MISSING if feature.is_numeric else {"?"}
                marks |= gaps & {cell.casefold() for cell in feature.values.values}
    return frozenset(marks)


def labelled_rows(
    target: Column, schema: TargetSchema, is_array: bool, note: Note
) -> np.ndarray | None:
    """Mark the rows that have a target, or give None if all of them are to stay."""
    if is_array and target.parsed is not None and not schema.keeps_gaps:
        if (faults := ~np.isfinite(target.parsed)).any():
            place, cell = target.first(faults)
            raise InputError(f"{place}: the target is {cell or 'nan'}. Correct or remove that row.")
        return None
    if target.parsed is not None:
        is_missing = np.isnan(target.parsed)
    else:
        is_missing = target.texts.where(lambda cell: cell.casefold() in schema.gap_marks)
    if schema.keeps_gaps or not is_missing.any():
        return None
    source, name = target.rows.source, quoted(target.name)
    if is_missing.all():
        raise InputError(
            f"{source}: no row has a value for the target, {name}. "
            "Fill it in, or name another column with --target."
        )
    note(
        f"{source}: left out {counted(is_missing.sum(), 'row')} with no value for the target, "
        f"{name}."
    )
    return ~is_missing


def likely_task(target: Column) -> str | None:
    """Tell classes from amounts. Many whole numbers may be either, and then the answer is None."""
    if target.is_coded or not target.is_numeric:
        return "classify"
    if target.has_fractions:
        return "regress"
    distinct, counts = target.tally
    rows_each = len(target) / max(1, len(distinct))
    # Class codes run without a gap, or at least start at 0 or 1 and fill most of their range.
    span, starts_low = float(distinct[-1]) - float(distinct[0]) + 1, distinct[0] in (0, 1)
    are_codes = starts_low and span == len(distinct)  # however rare, as in a one-shot set
    is_few = len(distinct) <= (MANY_CLASSES if are_codes or rows_each >= 2 else 10)
    if is_few or (rows_each >= ROWS_PER_CLASS and (are_codes or np.mean(counts == 1) < 0.05)):
        return "classify"
    may_be_codes = span == len(distinct) or (starts_low and span <= 2 * len(distinct))
    return None if may_be_codes else "regress"


def guess_task(target: Column, ask: Ask | None, note: Note) -> str:
    if not target.is_numeric:
        amounts.check_units(target, _FOR_LABELS)
        return "classify"
    if target.has_fractions:
        return "regress"
    task, count = likely_task(target), len(target.tally[0])
    taken = f"Took the {count:,} whole numbers in {quoted(target.name)} as"
    if task == "regress":
        note(f"{taken} amounts, so this is regression. If they are classes, pass --task classify.")
    elif task and (count > MANY_CLASSES or target.is_count):
        note(f"{taken} classes. If they are counts or amounts, pass --task regress.")
    return task or _ask_task(target, ask)


def _ask_task(target: Column, ask: Ask | None) -> str:
    question = (
        f"The target {quoted(target.name)} in {target.rows.source} holds "
        f"{len(target.tally[0]):,} different whole numbers in {len(target):,} rows. Are they "
        "amounts or classes?"
    )
    if ask is None:
        raise InputError(
            f"{question} Pass --task regress or --task classify, or name another column with "
            "--target."
        )
    answer = ask(question, ["amounts: --task regress", "classes: --task classify"])
    return ("regress", "classify")[answer]


def learn(
    target: Column, schema: TargetSchema, task: str, is_exact: bool, note: Note
) -> TargetSchema:
    if task == "regress":
        return replace(schema, percents=amounts.percents_in(target))
    _note_same_numbers(target, note)
    vocabulary = Vocabulary.learn(_named(target, schema), target.name, is_exact, note)
    return replace(schema, vocabulary=vocabulary)


def amounts_of(
    target: Column, schema: TargetSchema, trained: np.ndarray | None = None
) -> np.ndarray:
    """Read a regression's targets. `trained` holds the training part's, if this is another."""
    numbers = target.checked_numbers(_FOR_LABELS)
    amounts.check_percents(target, schema.percents, trained)
    return np.array(numbers)  # the column may be a view of the caller's data


def labels_of(target: Column, schema: TargetSchema, is_exact: bool, note: Note) -> Texts:
    assert schema.vocabulary is not None
    place = f"{target.rows.source}, column {quoted(target.name)}"
    return schema.vocabulary.respell(_named(target, schema), place, is_exact, note)


def _named(target: Column, schema: TargetSchema) -> Texts:
    by_code = {str(code): name for code, name in enumerate(schema.class_names)}
    return target.labels.map(lambda label: by_code.get(label, label))


def in_label_order(labels: Iterable[str], class_names: tuple[str, ...] = ()) -> tuple[str, ...]:
    """Put the registry's names first, and order the rest as numbers if they all are."""
    present = set(labels)
    values = {label: cells.number(label) for label in present.difference(class_names)}
    are_numbers = None not in values.values()
    rest = sorted(values, key=lambda label: (values[label] if are_numbers else 0, label))
    return (*(name for name in class_names if name in present), *rest)


def check_training_labels(labels: Texts, source: str, name: str, note: Note) -> None:
    if len(labels.values) == 1:
        raise InputError(
            f"{source}: the training rows hold one class only, {listed(labels.values)}, in "
            f"{quoted(name)}. Add rows of another class, or check --target and --train-rows."
        )
    gaps = cells.MISSING if any(map(cells.is_word, labels.values)) else cells.NO_NUMBER
    if doubtful := [label for label in sorted(labels.values) if label.casefold() in gaps]:
        note(
            f"Took {listed(doubtful)} as a class. If it means that the target is missing, leave "
            "those cells blank."
        )
    sizes = labels.counts()
    if 0 < np.count_nonzero(sizes == 1) <= np.count_nonzero(sizes >= ROWS_PER_CLASS):
        strays = [label for label, size in zip(labels.values, sizes, strict=True) if size == 1]
        note(
            "These classes have only one training row, so they may be typing mistakes: "
            f"{listed(strays)}."
        )


def check_test_labels(labels: Texts, trained: Texts, source: str, note: Note) -> None:
    unseen = set(labels.values).difference(trained.values)
    if len(unseen) == len(labels.values):
        raise InputError(
            f"{source}: no test label occurs in training, so no prediction could be right. It has "
            f"{listed(in_label_order(unseen))}, and the training rows have "
            f"{listed(in_label_order(trained.values))}. Spell them alike, or check --target."
        )
    if unseen:
        count = counted(labels.where(unseen.__contains__).sum(), "row")
        note(
            f"These test labels, on {count}, never occur in training and so cannot be predicted: "
            f"{listed(in_label_order(unseen))}."
        )


def note_lost_classes(
    unsliced: Column, kept: Texts, schema: TargetSchema, option: str, note: Note
) -> None:
    whole = labels_of(unsliced, schema, False, lambda _: None)
    lost = {label for label in whole.values if label.casefold() not in schema.gap_marks}
    if lost := lost.difference(kept.values):
        note(f"{option} leaves out every row of these classes: {listed(in_label_order(lost))}.")


def _note_same_numbers(target: Column, note: Note) -> None:
    """`1.1` and `1.10` are one number, but may be two versions."""
    spellings: dict[str, set[str]] = {}
    for cell in target.texts.values:
        label = cells.label(cell, target.decimal)
        if "." in label and cells.is_number(label):
            spellings.setdefault(label, set()).add(cell.replace(",", "."))
    if merged := [cell for same in spellings.values() if len(same) > 1 for cell in sorted(same)]:
        note(
            f"Labels that are the same number were merged into one class: {listed(merged)}. To "
            "keep them apart, put a letter before each."
        )
