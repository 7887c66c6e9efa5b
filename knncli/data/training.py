"""The training rows decide each column's role, and make a `Dataset` that has no other part yet."""

from dataclasses import dataclass, replace
from math import prod

import numpy as np

from knncli.console import Ask, Note
from knncli.data import features, matching, ranking, roles, tags, targets
from knncli.data.arrays import Arrays, image_shape_of
from knncli.data.column import Column
from knncli.data.dataset import Dataset, Part
from knncli.data.registry import REGISTRY
from knncli.data.rows import labelled, no_labels, note_lost_classes, sliced, target_of
from knncli.data.schema import Schema, TargetSchema
from knncli.data.sources import Opened
from knncli.data.table import Table, column_names, folded
from knncli.data.wording import counted, quoted
from knncli.errors import InputError
from knncli.spec.data import LoadSpec


@dataclass(frozen=True)
class Training:
    """This holds what the steps of reading the training rows have in common."""

    spec: LoadSpec
    note: Note
    ask: Ask | None
    needs_target: bool

    def build(self, opened: Opened, new_rows: Table | Arrays | None) -> Dataset:
        """`new_rows` is the input, if there is one. The column that it lacks may be the target."""
        spec, whole = self.spec, opened.source.main
        if isinstance(whole, Arrays) and _names_columns(spec):
            sliced(whole, spec.train_rows, "--train-rows").check_finite()
            whole = whole.split_into_columns()
        data = sliced(whole, spec.train_rows, "--train-rows")
        index = self._target_index(data, new_rows)
        if (
            isinstance(data, Table)
            and index is not None
            and not self._is_amounts(data.columns[index])
        ):
            data = data.with_text([index])

        reading = None
        if (target := target_of(data, index)) is not None:
            marks = targets.gap_marks(target, data if isinstance(data, Table) else None, spec.task)
            reading = TargetSchema(
                index, marks, None, opened.class_names, None, not self.needs_target
            )
            data = labelled(data, index, reading, self.note)
            reading = self._learn_target(data, reading)
        dataset = (
            self._from_table(data, reading)
            if isinstance(data, Table)
            else _from_arrays(data, reading)
        )
        dataset = replace(
            dataset, name=opened.name, mapped=getattr(opened.source.main, "mapped", ())
        )
        if reading is not None:
            dataset = self._with_targets(dataset, data, whole, reading)
        return with_image_shape(dataset, spec.image_shape)

    def _target_index(self, data: Table | Arrays, new_rows: Table | Arrays | None) -> int | None:
        """Find the target among the columns. It is None if the targets came apart, or are absent."""
        spec = self.spec
        if data.target is not None:
            may_name_a_column = spec.test is not None or spec.input is not None
            if (
                spec.target
                and not may_name_a_column
                and folded(spec.target) != folded(data.target.name)
            ):
                raise InputError(
                    f"The target is {data.target.rows.source}. Leave out --target, which is for tables."
                )
            return None
        if isinstance(data, Arrays) or data.layout.row_shape is not None:
            if self.needs_target:
                raise no_labels(data.source, "--labels")
            return None
        if spec.target is not None:
            return data.find(spec.target, "--target")
        named = roles.Named.by(spec, data)
        if (
            data.declared_target is not None
            and isinstance(spec.data, str)
            and spec.data in REGISTRY
        ):
            return (
                None
                if not self.needs_target and data.declared_target in named.taken
                else data.declared_target
            )
        index = roles.conventional_target(data, named.taken)
        if index is not None or not self.needs_target:
            return index
        lacked = (
            matching.lacked_column(data, new_rows, named.taken)
            if isinstance(new_rows, Table)
            else None
        )
        return ranking.guess_target(data, named.taken, lacked, self.ask, self.note)

    def _is_amounts(self, column: Column) -> bool:
        if self.spec.task or column.parsed is None:
            return self.spec.task == "regress"
        return not self.spec.categorical and column.has_fractions

    def _learn_target(self, data: Table | Arrays, reading: TargetSchema) -> TargetSchema:
        target = target_of(data, reading.column)
        assert target is not None
        named = roles.Named.by(self.spec, data).categorical if isinstance(data, Table) else ()
        if self.spec.task:
            task = self.spec.task
        elif reading.class_names or target.is_coded or reading.column in named:
            task = "classify"
        elif not self.needs_target:  # the targets are only shown, so nothing needs asking
            task = "regress" if target.is_numeric and target.has_fractions else "classify"
        else:
            task = targets.guess_task(target, self.ask, self.note)
        return targets.learn(target, reading, task, self.spec.exact_labels, self.note)

    def _from_table(self, table: Table, reading: TargetSchema | None) -> Dataset:
        named = roles.Named.by(self.spec, table)
        target = reading.column if reading else None
        named.check_apart(table, target)
        is_regression = reading is not None and reading.vocabulary is None
        numeric, categorical = roles.choose_features(table, target, named, is_regression, self.note)
        table = table.with_text([*categorical, named.tags.get("--group"), named.tags.get("--id")])
        schema = features.learn(table, numeric, categorical, self.spec.exact_labels, self.note)
        schema = replace(tags.learn(table, named.tags, schema), target=reading)
        places = {index: index for index in range(table.width)}
        matrix, _ = features.encode(table, places, schema, None, self.spec.exact_labels, self.note)
        part = Part(matrix, np.zeros(len(matrix)), table.rows.numbers)

        row_shape = table.layout.row_shape if numeric == list(places) else None
        if (
            len(schema.features) == 1
            and (vectors := table.columns[schema.features[0]].vectors) is not None
        ):
            row_shape = vectors.shape[1:]
        is_table = table.layout.row_shape is None
        return replace(
            _dataset(tags.tagged(part, table, places, schema), schema),
            image_shape=image_shape_of(row_shape),
            is_table=is_table,
            vector_width=max(schema.vectors.values(), default=0) if is_table else len(numeric),
            id_name=table.names[named.tags["--id"]] if "--id" in named.tags else None,
        )

    def _with_targets(
        self, dataset: Dataset, data: Table | Arrays, whole: Table | Arrays, reading: TargetSchema
    ) -> Dataset:
        target = target_of(data, reading.column)
        assert target is not None
        classes = None
        if reading.vocabulary is None:
            values = targets.amounts_of(target, reading)
        else:
            labels = targets.labels_of(target, reading, self.spec.exact_labels, self.note)
            if self.spec.train_rows is not None:
                note_lost_classes(whole, reading.column, labels, reading, "--train-rows", self.note)
            if self.needs_target:
                targets.check_training_labels(labels, target.rows.source, target.name, self.note)
            classes = targets.in_label_order(labels.values, reading.class_names)
            values = labels.coded_as(classes)
        return replace(
            dataset,
            train=replace(dataset.train, targets=values),
            target=target.name,
            classes=classes,
        )


def _names_columns(spec: LoadSpec) -> bool:
    tags = (spec.group, spec.time, spec.id)
    return bool(spec.features or spec.ignore or spec.categorical) or tags != (None, None, None)


def _from_arrays(arrays: Arrays, reading: TargetSchema | None) -> Dataset:
    arrays.check_finite()
    names = tuple(column_names(None, arrays.width))
    schema = Schema(arrays.source, arrays.layout, names, tuple(range(arrays.width)), target=reading)
    part = Part(
        arrays.features, np.zeros(len(arrays.rows)), arrays.rows.numbers, ids=arrays.file_names
    )
    return replace(
        _dataset(part, schema),
        image_shape=image_shape_of(arrays.layout.row_shape),
        vector_width=arrays.width,
        id_name=None if arrays.file_names is None else "file",
    )


def _dataset(part: Part, schema: Schema) -> Dataset:
    return Dataset(
        "", part, None, "", None, schema.feature_names, len(schema.categories), schema=schema
    )


def with_image_shape(dataset: Dataset, given: tuple[int, int] | None) -> Dataset:
    if given is None:
        return dataset
    option, width = f"--image-shape {given[0]}x{given[1]}", len(dataset.feature_names)
    if dataset.categories:
        name = quoted(dataset.feature_names[-dataset.categories])
        raise InputError(f"{option} needs pixels only, but {name} holds categories. --ignore it.")
    if prod(given) != width or min(given) < 1:
        raise InputError(
            f"{option} is {prod(given):,} pixels, but {quoted(dataset.name)} has "
            f"{counted(width, 'feature column')}. Check the shape, or --ignore the columns that "
            "are not pixels."
        )
    return replace(dataset, image_shape=given)
