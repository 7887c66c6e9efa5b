"""The training rows decide each column's role, and make a `Dataset` that has no other part yet."""

from dataclasses import dataclass, replace
from math import prod

import numpy as np

from knncli.columns import evidence, features, matching, ranking, roles, tags, targets
from knncli.columns.arrays import FILE_COLUMN, Arrays, image_shape_of
from knncli.columns.column import Column
from knncli.columns.dataset import Dataset, Part
from knncli.columns.rows import Data, labelled, no_labels, sliced, with_classes
from knncli.columns.schema import Schema, TargetSchema
from knncli.columns.sources import Opened
from knncli.columns.table import Table, column_names, folded
from knncli.console import Ask, Note
from knncli.errors import InputError
from knncli.io.options import LoadOptions
from knncli.text import counted, quoted


@dataclass(frozen=True)
class Training:
    """This holds what the steps of reading the training rows have in common."""

    spec: LoadOptions
    note: Note
    ask: Ask | None
    needs_target: bool

    def build(self, opened: Opened, new_rows: Table | Arrays | None) -> Dataset:
        """`new_rows` is the input, if there is one. The column that it lacks may be the target."""
        spec, whole = self.spec, opened.source.main
        mapped = whole.mapped if isinstance(whole, Arrays) else ()
        if isinstance(whole, Arrays) and _names_columns(spec, whole):
            self._sliced(whole).check_finite()
            whole = whole.split_into_columns()
        index = None
        if isinstance(whole, Table) and whole.target is None and whole.layout.row_shape is None:
            index = self._find_target(self._sliced(whole), new_rows)
            if index is not None:
                whole = whole.with_target(index, as_text=self._may_be_labels(whole.columns[index]))
        else:
            self._check_targets_apart(whole)

        data, reading = self._sliced(whole), None
        if data.target is not None:
            others = data.columns if isinstance(data, Table) else []
            marks = targets.gap_marks(data.target, others, spec.task)
            reading = TargetSchema(
                index, marks, opened.class_names, keeps_gaps=not self.needs_target
            )
            data = labelled(data, reading, self.note)
            reading = self._learn_target(data, reading)
        if isinstance(data, Table):
            dataset = self._from_table(data, reading)
        else:
            dataset = _from_arrays(data, reading)
        if reading and data.target and whole.target:
            dataset = self._with_targets(dataset, data.target, whole.target, reading)
        return with_image_shape(replace(dataset, name=opened.name, mapped=mapped), spec.image_shape)

    def _sliced(self, data: Data) -> Data:
        return sliced(data, self.spec.train_rows, "--train-rows")

    def _find_target(self, table: Table, new_rows: Table | Arrays | None) -> int | None:
        if self.spec.target is not None:
            return table.find(self.spec.target, "--target")
        if table.declared_target is not None and self.needs_target:
            return table.declared_target
        taken = roles.Named.by(self.spec, table).taken
        index = evidence.conventional_target(table, taken)
        if not self.needs_target or (index is not None and not evidence.has_rival(table, index)):
            return index
        lacked = None
        if isinstance(new_rows, Table):
            lacked = matching.lacked_column(table, new_rows, taken)
        return ranking.guess_target(table, taken, lacked, self.ask, self.note)

    def _check_targets_apart(self, data: Table | Arrays) -> None:
        """Here --target can only name a column of a test set or an input."""
        spec = self.spec
        if data.target is None and self.needs_target:
            raise no_labels(data.source, "--labels")
        has_companion = spec.test is not None or spec.input is not None
        if not (data.target and spec.target) or has_companion:
            return
        if folded(spec.target) != folded(data.target.name):
            raise InputError(
                f"The targets come from {data.target.rows.source}. Leave out --target, which "
                "names a column of a table."
            )

    def _may_be_labels(self, target: Column) -> bool:
        if self.spec.task:
            return self.spec.task == "classify"
        return bool(self.spec.categorical) or target.parsed is None or not target.has_fractions

    def _learn_target(self, data: Table | Arrays, reading: TargetSchema) -> TargetSchema:
        target = data.target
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
        vectors = table.columns[schema.features[0]].vectors
        if vectors is not None and len(schema.features) == 1:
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
        self, dataset: Dataset, target: Column, unsliced: Column, reading: TargetSchema
    ) -> Dataset:
        dataset = replace(dataset, target=target.name)
        if reading.vocabulary is None:
            values = targets.amounts_of(target, reading)
            return replace(dataset, train=replace(dataset.train, targets=values))
        labels = targets.labels_of(target, reading, self.spec.exact_labels, self.note)
        if self.spec.train_rows is not None:
            targets.note_lost_classes(unsliced, labels, reading, "--train-rows", self.note)
        if self.needs_target:
            targets.check_training_labels(labels, target.rows.source, target.name, self.note)
        return with_classes(dataset, labels)


def _names_columns(spec: LoadOptions, arrays: Arrays) -> bool:
    is_file_name = arrays.file_names is not None and spec.id == FILE_COLUMN
    tags = (spec.group, spec.time, None if is_file_name else spec.id)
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
        id_name=None if arrays.file_names is None else FILE_COLUMN,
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
        raise InputError(
            f"{option} needs pixels only, but {name} holds categories. Leave it out with --ignore."
        )
    if prod(given) != width or min(given) < 1:
        raise InputError(
            f"{option} is {prod(given):,} pixels, but {quoted(dataset.name)} has "
            f"{counted(width, 'feature column')}. Check the shape, or --ignore the columns that "
            "are not pixels."
        )
    return replace(dataset, image_shape=given)
