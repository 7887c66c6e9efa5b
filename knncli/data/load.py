"""From the data options to a `Dataset`."""

from math import prod

import numpy as np

from knncli.console import Ask, Note
from knncli.data import roles, targets
from knncli.data.column import Column, check_percents
from knncli.data.dataset import Dataset, Part, Queries
from knncli.data.features import Selection, feature_matrices
from knncli.data.matching import match_columns
from knncli.data.sources import Sheet, Source, open_companion, open_dataset
from knncli.data.tables.table import Table, counted, folded, quoted
from knncli.errors import InputError
from knncli.spec.data import LoadSpec


def load(
    options: LoadSpec, note: Note, *, progress: bool = True, ask: Ask | None = None
) -> Dataset:
    """Read the data, give each column its role, and encode every part in the same way."""
    source = open_dataset(options, note, progress)
    table = source.train.table
    named = roles.Named.by(options, table)
    target = _find_target(
        source, _sliced(table, options.train_rows, "--train-rows"), named, options
    )
    target_index = target.index if target.table is table else None
    markers = targets.missing_markers(target, options.task)
    target = targets.labelled(target, markers, note)
    is_coded = source.classes is not None or target_index in named.categorical
    task = options.task or ("classify" if is_coded else targets.guess_task(target, note))
    features = roles.choose_features(table, target.rows, target_index, named, note)

    def match(sheet: Sheet, is_test: bool, kept: list[int]) -> tuple[list[int], int | None]:
        _check_same_images(sheet.table, table)
        return match_columns(
            sheet.table,
            table,
            features.columns,
            target_index,
            needs_target=is_test and sheet.targets is None,
            target_name=options.target,
            kept=kept,
            note=note,
        )

    answers = [target]
    selections = [Selection(table, target.rows, features.columns)]
    if test := _open_test(source, options, note):
        columns, index = match(test, True, [])
        rows = _sliced(test.table, options.test_rows, "--test-rows")
        answer = Column(
            test.targets or test.table, index if index and not test.targets else 0, rows
        )
        answers.append(targets.labelled(answer, markers, note))
        selections.append(Selection(test.table, answers[1].rows, columns))
    kept = {}
    if options.input is not None:
        asked = open_companion(options.input, "--input", table, options, note)
        keep = [asked.table.find(name, "--keep") for name in options.keep]
        columns, _ = match(asked, False, keep)
        selections.append(Selection(asked.table, np.arange(len(asked.table)), columns))
        kept = {asked.table.names[index]: _as_typed(asked.table, index) for index in keep}

    classes = None
    if task == "classify":
        classes, values = targets.encode_classes(answers, markers, source.classes, note)
    else:
        values = [part.checked_numbers("For labels, pass --task classify.") for part in answers]
        check_percents(answers)
    matrices = feature_matrices(selections, len(features.categorical), note)
    groups = None if named.group is None else _groups(Column(table, named.group, target.rows))
    return Dataset(
        name=source.name,
        train=Part(matrices[0], values[0], target.rows, groups),
        test=Part(matrices[1], values[1], answers[1].rows) if test else None,
        target=target.name,
        classes=classes,
        feature_names=tuple(table.names[column] for column in features.columns),
        categories=len(features.categorical),
        image_shape=_image_shape(table, features, options.image_shape),
        is_table=table.array_shape is None,
        vector_width=0 if table.array_shape is None else len(features.numeric),
        queries=None if options.input is None else Queries(matrices[-1], kept),
    )


def _find_target(source: Source, rows: np.ndarray, named: roles.Named, options: LoadSpec) -> Column:
    table, apart = source.train.table, source.train.targets
    if apart is None:
        name = source.target if options.target is None else options.target
        if name is None:
            return Column(table, roles.guess_target(table, rows, named), rows)
        return Column(table, table.find(name, "--target"), rows)
    may_name_a_column = options.test is not None or options.input is not None
    if options.target and not may_name_a_column and folded(options.target) != apart.names[0]:
        raise InputError(f"The target is {apart.source}. Leave out --target, which is for tables.")
    return Column(apart, 0, rows)


def _open_test(source: Source, options: LoadSpec, note: Note) -> Sheet | None:
    if options.test is not None:
        return open_companion(options.test, "--test", source.train.table, options, note)
    if source.test is None and options.test_rows is not None:
        raise InputError(
            f"--test-rows needs a test part, and {source.train.table.source} has none. "
            "Use --train-rows, or give a test set with --test."
        )
    return source.test


def _sliced(table: Table, rows: slice | None, option: str) -> np.ndarray:
    chosen = np.arange(len(table))[rows or slice(None)]
    if not len(chosen):
        raise InputError(
            f"{option} selects none of the {counted(len(table), 'row')} of {table.source}. "
            f"Give a range within 0:{len(table)}."
        )
    return chosen


def _groups(column: Column) -> np.ndarray:
    labels = column.labels
    is_blank = labels.where(lambda label: not label)
    if is_blank.any():
        raise InputError(
            f"{column.first(is_blank)[0]} is blank. --group needs a value on each row."
        )
    # Numbered by name, so that the order of the rows does not decide the folds.
    return np.argsort(np.argsort(np.array(labels.values, dtype=object)))[labels.codes]


def _as_typed(table: Table, column: int) -> list[str]:
    values, codes = table.text(column)
    return [values[code] for code in codes.tolist()]


def _own_image_shape(table: Table) -> tuple[int, int] | None:
    shape = table.array_shape or ()
    if len(shape) == 3 and 1 in (shape[0], shape[2]):  # one channel, first or last
        shape = shape[1:] if shape[0] == 1 else shape[:2]
    return (shape[0], shape[1]) if len(shape) == 2 else None


def _check_same_images(other: Table, train: Table) -> None:
    shape, trained = _own_image_shape(other), _own_image_shape(train)
    if shape and trained and shape != trained:
        raise InputError(
            f"{other.source} holds {shape[0]}x{shape[1]} images, but {train.source} holds "
            f"{trained[0]}x{trained[1]}. Resize them to match."
        )


def _image_shape(
    table: Table, features: roles.Features, given: tuple[int, int] | None
) -> tuple[int, int] | None:
    if given is None:
        return _own_image_shape(table) if features.numeric == list(range(table.width)) else None
    option = f"--image-shape {given[0]}x{given[1]}"
    if features.categorical:
        name = quoted(table.names[features.categorical[0]])
        raise InputError(f"{option} needs pixels only, but {name} holds categories. --ignore it.")
    if prod(given) != len(features.numeric) or min(given) < 1:
        raise InputError(
            f"{option} is {prod(given):,} pixels, but {table.source} has "
            f"{counted(len(features.numeric), 'feature column')}. Check the shape, or --ignore "
            "the columns that are not pixels."
        )
    return given
