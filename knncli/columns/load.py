"""Loading: open the sources, fit the encoder on the training rows, and encode every part by it."""

from dataclasses import dataclass, replace
from math import prod
from typing import Any, Literal

import numpy as np

from knncli.columns import identifiers, links, matching, spellings
from knncli.columns import target as targets
from knncli.columns.column import Column, Columns, Texts
from knncli.columns.dataset import Dataset, Part, Queries
from knncli.columns.encoder import Encoder, Places, Roles, with_words
from knncli.columns.kinds import Context, Number, Vector
from knncli.columns.target import Labels, Target
from knncli.console import Console
from knncli.errors import InputError
from knncli.io import readers
from knncli.io.cells import folded
from knncli.io.options import LoadOptions
from knncli.io.source import (
    Layout,
    Request,
    Source,
    Table,
    TrainingImages,
    from_array,
    from_frame,
    image_shape_of,
    image_size,
)
from knncli.text import counted, quoted

TargetUse = Literal["required", "optional", "named", "none"]
FILE_COLUMN = "file"  # the heading for the names of image files
SETTLED_BY_LOADING = (
    *("target", "task", "features", "ignore", "categorical", "text", "dates"),
    *("labels", "group", "time", "id"),
)


def load(
    options: LoadOptions,
    console: Console,
    target: TargetUse = "required",
    threads: int | None = None,
    *,
    is_series: bool = False,
) -> Dataset:
    """Read the data, give each column its role, and encode every part in the same way.

    Args:
        target: "required" guesses a table's target, and needs labels. "optional" does the same,
            but lets arrays and images come without. "named" guesses none, and keeps the rows
            that lack one. "none" is as "named", and then drops the labels of both parts.
        is_series: Each row is a time series, so every place in it counts, and NaN may pad it.
    """
    given = (options.data, options.labels, options.test, options.test_labels, options.input)
    if sum(isinstance(name, str) and name == "-" for name in given) > 1:
        raise InputError("Only one of --dataset, --test and --input can be '-', standard input.")
    loader, test, new_rows = Loader(options, console, target, threads, is_series), None, None
    if isinstance(options.data, Dataset):
        dataset = loader.reused(options.data)
    else:
        source = loader.open_training()
        is_unlabelled = source.main.is_array and not (source.main.labels or options.test_labels)
        if target == "optional" and is_unlabelled:
            loader = replace(loader, use="none")
        columns, test = Columns(source.main), source.test
        loader = replace(loader, is_series=is_series or targets.is_from_ucr_archive(columns))
        if options.input is not None and not (
            source.main.is_array or readers.is_image_files(options.input)
        ):
            # It is opened now because the column that it lacks may be the target.
            layout = with_words(source.main.layout, list(columns))
            new_rows = loader.open_other(options.input, "--input", layout)
        dataset = loader.fitted(columns, new_rows)
    dataset = with_image_shape(dataset, options.image_shape)
    dataset = replace(dataset, is_seen_in_grey=True) if options.grey else dataset
    dataset = replace(dataset, is_independent=dataset.is_independent or options.independent)
    dataset = replace(dataset, is_series=dataset.is_series or loader.is_series)

    if options.test is not None:
        test = loader.open_like(options.test, "--test", dataset)
    if test is None and options.test_labels is not None:
        raise InputError("--test-labels needs a test set. Give its features with --test.")
    if test is None and dataset.test is None and options.test_rows is not None:
        raise InputError(
            f"--test-rows needs a test set, and {dataset.name!r} has none. Use --train-rows, or "
            "give a test set with --test."
        )
    if test is not None:
        dataset = loader.with_test(dataset, test)
    if options.input is not None:
        new_rows = new_rows or loader.open_like(options.input, "--input", dataset)
        dataset = loader.with_queries(dataset, new_rows)
    return _without_labels(dataset) if loader.use == "none" else dataset


@dataclass(frozen=True)
class Loader:
    """The stages of one call to `load`."""

    options: LoadOptions
    console: Console
    use: TargetUse
    threads: int | None = None
    is_series: bool = False

    @property
    def needs_target(self) -> bool:
        return self.use in ("required", "optional")

    # Opening

    def open_training(self) -> Source:
        options, note = self.options, self.console.note
        if entry := readers.built_in(options.data):
            source = readers.read_built_in(entry, note, progress=not self.console.quiet)
        else:
            needs_target = self.needs_target and options.labels is None
            source = self._read(
                options.data, Request("", "--dataset", options, note, None, needs_target)
            )
        return replace(source, main=self.with_labels(source.main, options.labels, "--labels"))

    def _read(self, given: Any, request: Request) -> Source:
        progress = self.console.progress
        return readers.read(given, replace(request, threads=self.threads, progress=progress))

    def open_like(self, given: Any, option: str, dataset: Dataset) -> Table:
        """Open a test set or an input. Image files are made to resemble the training rows."""
        layout, rows = _encoder_of(dataset).layout, dataset.train.features
        images = TrainingImages(dataset.name, rows, dataset.image_shape, layout.from_image_files)
        return self.open_other(given, option, layout, images)

    def open_other(
        self, given: Any, option: str, layout: Layout, images: TrainingImages | None = None
    ) -> Table:
        """Of a source with both parts, take the test part."""
        if isinstance(given, Dataset):
            return _as_table(given)
        options, note = self.options, self.console.note
        if layout.separator is not None and not readers.built_in(options.data):
            is_from_file = isinstance(options.data, str)  # then --skip-rows was about its title
            options = replace(options, skip_rows=None) if is_from_file else options
        needs_target = option == "--test" and options.test_labels is None and self.use != "none"
        request = Request("", option, options, note, layout, needs_target, images)
        source = self._read(given, request)
        if source.test is not None:
            note(f"{option}: using {source.test.source}.")
        return source.test or source.main

    def with_labels(self, table: Table, given: Any, option: str) -> Table:
        """Give the rows the targets that `--labels` or `--test-labels` holds."""
        if given is None:
            return table
        labels, index = self.open_labels(given, len(table), option)
        return table.with_labels(labels.only(index, default_name="label"))

    def open_labels(self, given: Any, count: int, option: str) -> tuple[Table, int]:
        """Give the table that holds the targets of `count` rows, and their column in it."""
        request = Request("", option, self.options, self.console.note)
        labels = Columns(readers.read_labels(given, count, request))
        index = targets.conventional_target(labels)
        if index is None:
            fit = [c for c in labels if not (targets.is_set_aside(c) or identifiers.is_counter(c))]
            if len(labels) > 1 and len(fit) != 1:
                raise InputError(
                    f"{option}: which column of {labels.table.source} holds the targets? Name it "
                    "'label' in a header, or save it alone."
                )
            index = fit[0].index if fit else 0
        return labels.table, index

    # The training part

    def fitted(self, whole: Columns, new_rows: Table | None) -> Dataset:
        """Fit the encoder, and make a data set that has no other part yet."""
        options, note = self.options, self.console.note
        columns = _sliced(whole, options.train_rows, "--train-rows")
        roles = Roles.of(options, columns)
        target = self._find_target(columns, roles, new_rows)
        context = Context(note, options.exact_labels, is_series=self.is_series)
        labels = values = None
        if target is not None:
            is_array = columns.table.is_array
            columns = columns.take(target.labelled_rows(target.of(columns), is_array, note))
            column = target.of(columns)
            target = target.fitted(column, self._task(column, target, roles), context)
            if isinstance(target.kind, Labels):
                labels = target.labels(column, note)
            else:
                values = target.numbers(column)
            context = replace(context, target=target.column, is_regression=labels is None)
            context = replace(context, classes=labels and labels.codes)

        encoder = Encoder.fit(columns, roles, target, context)
        places = {index: index for index in [*encoder.features, *encoder.metadata.values()]}
        features = encoder.encode(columns, places, note)
        values = np.zeros(len(features)) if values is None else values
        part = Part(
            features, values, columns.table.rows, **encoder.encode_metadata(columns, places)
        )
        dataset = _dataset(readers.name_of(options.data), part, encoder, whole.table)
        if dataset.is_table and not options.independent:
            dataset = links.with_links(dataset, columns, roles, context)
        if target is None or labels is None:
            return dataset
        if options.train_rows is not None:
            unsliced = target.labels(target.of(whole), lambda _: None)
            target.note_lost_classes(unsliced, labels, "--train-rows", note)
        target.check_training_labels(labels, column.table.source, note)
        return _with_classes(dataset, labels)

    def _find_target(self, columns: Columns, roles: Roles, new_rows: Table | None) -> Target | None:
        options, table, index = self.options, columns.table, None
        if table.labels or table.is_array:
            self._check_labels_apart(table)
        elif options.target is not None:
            index = columns.find(options.target, "--target")
        elif self.is_series and 0 not in roles.taken and targets.leads_series(columns):
            index = 0
            self.console.note(
                "Took the first column as the class, and the rest of each row as a series."
            )
        elif not self.needs_target:
            index = targets.conventional_target(columns, roles.taken)
        elif (index := table.declared.target) is None:
            lacking = Columns(new_rows) if new_rows else None
            index = targets.choose_target(columns, roles.taken, lacking, self.console)
        if (column := columns.target(index)) is None:
            return None
        missing = targets.missing_spellings(column, () if table.is_array else columns, options.task)
        entry = readers.built_in(options.data) if options.labels is None else None
        names = list(entry.classes or ()) if entry else []
        return Target(column.name, index, missing, not self.needs_target, names)

    def _check_labels_apart(self, table: Table) -> None:
        """Here `--target` can only name a column of a test set or an input."""
        options = self.options
        if table.labels is None and self.needs_target:
            raise self._no_labels(table, "--labels")
        is_alone = options.test is None and options.input is None
        name = options.target if is_alone else None
        if table.labels and name and folded(name) != folded(table.labels.names[0]):
            raise InputError(
                f"The targets come from {table.labels.source}. Leave out --target, which names a "
                "column of a table."
            )

    def _no_labels(self, table: Table, option: str) -> InputError:
        return InputError(
            f"{table.source} has features but no labels. Name the file that holds them with "
            f"{option}, or give a table, an .npz file, a folder or a pair (X, y) that holds both."
            f"{' To audit the rows alone, pass --unlabelled.' if self.use == 'optional' else ''}"
        )

    def _task(self, column: Column, target: Target, roles: Roles) -> str:
        if self.options.task:
            return self.options.task
        is_named = target.column in roles.categorical
        if target.class_names or column.is_declared_categorical or is_named:
            return "classify"
        if not self.needs_target:  # the targets are only shown, so nothing needs asking
            return "regress" if column.has_fractions else "classify"
        return targets.choose_task(column, self.console)

    def reused(self, dataset: Dataset) -> Dataset:
        """Apply to a loaded data set the options that still can be."""
        options, note, name = self.options, self.console.note, quoted(dataset.name)
        _refuse_settled_options(dataset, options)
        target = dataset.encoder.target if dataset.encoder else None
        if self.needs_target and (not dataset.target or (target and target.keeps_missing)):
            raise InputError(f"{name} was loaded with no target. Load it with one.")
        test_rows = options.test_rows if options.test is None else None
        train = _sliced_part(dataset.train, options.train_rows, "--train-rows", name)
        test = dataset.test and _sliced_part(dataset.test, test_rows, "--test-rows", name)
        # Even an unchanged copy looks for missing values afresh: the caller may edit the arrays.
        narrowed = replace(dataset, train=train, test=test)
        if dataset.classes is None or (options.train_rows is None and test_rows is None):
            return narrowed
        trained, tested = _labels_in(dataset, train), _labels_in(dataset, test) if test else None
        if target and self.needs_target:
            whole = _labels_in(dataset, dataset.train)
            target.note_lost_classes(whole, trained, "--train-rows", note)
            target.check_training_labels(trained, name, note)
            if tested and options.test is None:
                target.check_test_labels(tested, trained, name, note)
        return _with_classes(narrowed, trained, tested)

    # The other parts

    def with_test(self, dataset: Dataset, table: Table) -> Dataset:
        options, note, encoder = self.options, self.console.note, _encoder_of(dataset)
        table = self.with_labels(table, options.test_labels, "--test-labels")
        target = None if self.use == "none" else encoder.target
        if target and table.is_array and table.labels is None:
            raise self._no_labels(table, "--test-labels")
        whole = Columns(table)
        places, index = self._match(whole, encoder, bool(target) and table.labels is None)
        index = None if table.labels else index
        columns = _sliced(whole, options.test_rows, "--test-rows")
        if target and (column := columns.target(index)):
            columns = columns.take(target.labelled_rows(column, table.is_array, note))
        features, dataset = self._encoded(columns, places, dataset)
        metadata = encoder.encode_metadata(columns, places)
        part = Part(features, np.zeros(len(features)), columns.table.rows, **metadata)
        part = links.linked_like(part, columns, dataset)

        column, unsliced = columns.target(index), whole.target(index)
        if target is None or column is None or unsliced is None:
            return replace(dataset, test=part)
        if dataset.classes is None:
            values = target.numbers(column)
            if target.kind == Number():
                spellings.check_percentages_match(column, dataset.train.targets)
            return replace(dataset, test=replace(part, targets=values))
        labels, trained = target.labels(column, note), _labels_in(dataset, dataset.train)
        if options.test_rows is not None:
            everything = target.labels(unsliced, lambda _: None)
            target.note_lost_classes(everything, labels, "--test-rows", note)
        target.check_test_labels(labels, trained, table.source, note)
        return _with_classes(replace(dataset, test=part), trained, labels)

    def with_queries(self, dataset: Dataset, table: Table) -> Dataset:
        columns, encoder = Columns(_as_rows(table, dataset)), _encoder_of(dataset)
        kept: dict[str, list[str]] = {}
        names = list(self.options.keep)
        if table.file_names is not None and set(names) <= {FILE_COLUMN}:
            kept, names = {FILE_COLUMN: table.file_names.tolist()}, []
        keep = [columns.find(name, "--keep") for name in names]
        places, _ = self._match(columns, encoder, False, keep)
        features, dataset = self._encoded(columns, places, dataset)
        columns.reread(keep)
        kept |= {columns.names[at]: columns[at].typed.texts.by_row().tolist() for at in keep}
        return replace(dataset, queries=Queries(features, kept, encoder.ids(columns, places)))

    def _match(
        self, columns: Columns, encoder: Encoder, needs_target: bool, kept: list[int] | None = None
    ) -> tuple[Places, int | None]:
        shape = image_shape_of(columns.table.layout.row_shape)
        trained = image_shape_of(encoder.layout.row_shape)
        if shape and trained and shape != trained:
            raise InputError(
                f"{columns.table.source} holds {_written(shape)} images, but {encoder.source} "
                f"holds {_written(trained)}. Resize them to match."
            )
        name, note = self.options.target, self.console.note
        return matching.match_columns(columns, encoder, name, needs_target, kept or (), note)

    def _encoded(
        self, columns: Columns, places: Places, dataset: Dataset
    ) -> tuple[np.ndarray, Dataset]:
        """The (rows, features) of another part, and the data set that goes with them."""
        note, table = self.console.note, columns.table
        encoder = _encoder_of(dataset).extended(columns, places, note)
        features = encoder.encode(columns, places, note)
        dataset = replace(dataset, encoder=encoder, mapped=dataset.mapped + table.mapped)
        if table.file_names is None:
            matching.check_ranges(features, columns, places, dataset, note)
        if not dataset.is_table or features.dtype == dataset.train.features.dtype:
            return features, dataset
        # All the parts of a table have one type.
        parts = {name: getattr(dataset, name) for name in ("train", "test", "queries")}
        wide = {
            name: part and replace(part, features=part.features.astype(np.float64, copy=False))
            for name, part in parts.items()
        }
        return features.astype(np.float64, copy=False), replace(dataset, **wide)


def _dataset(name: str, part: Part, encoder: Encoder, table: Table) -> Dataset:
    vectors = [kind.shape for kind in encoder.features.values() if isinstance(kind, Vector)]
    categories, row_shape = len(encoder.categories), None
    if encoder.takes_as_is(table):
        row_shape = table.layout.row_shape
    elif vectors and len(encoder.features) == 1:
        row_shape = tuple(vectors[0])
    numeric = len(encoder.feature_names) - categories
    id_name = None if table.file_names is None else FILE_COLUMN
    return Dataset(
        name,
        part,
        None,
        encoder.target.name if encoder.target else "",
        None,
        encoder.feature_names,
        categories,
        image_shape_of(row_shape),
        is_table=not table.is_array,
        vector_width=numeric if table.is_array else max(map(prod, vectors), default=0),
        id_name=table.names[encoder.metadata["--id"]] if "--id" in encoder.metadata else id_name,
        encoder=encoder,
        mapped=table.mapped,
    )


def _encoder_of(dataset: Dataset) -> Encoder:
    if dataset.encoder is None:
        raise InputError("Only a data set that `load` made can take a test set or an input.")
    return dataset.encoder


def _as_table(dataset: Dataset) -> Table:
    """Turn a loaded test part, or else training part, back into cells that can be encoded anew."""
    part, encoder = dataset.test or dataset.train, dataset.encoder
    source = f"the loaded {quoted(dataset.name)}"
    values = part.targets if dataset.classes is None else np.array(dataset.classes)[part.targets]
    labels = values if dataset.target else None
    if encoder is None or not (dataset.is_table or dataset.categories):
        rows = part.features.reshape(-1, *dataset.image_shape or part.features.shape[1:])
        return from_array(rows, source, labels, mapped=dataset.mapped)
    import pandas as pd

    cells = {
        encoder.names[index]: kind.decode(part.features[:, encoder.spans[index]])
        for index, kind in encoder.features.items()
    }
    groups = None if part.groups is None else np.array(part.group_names, object)[part.groups]
    for option, described in (("--group", groups), ("--id", part.ids)):
        if described is not None and option in encoder.metadata:
            cells[encoder.names[encoder.metadata[option]]] = described
    table = from_frame(pd.DataFrame(cells), source)
    return replace(table, labels=from_array(part.features, source, labels).labels)


def _as_rows(table: Table, dataset: Dataset) -> Table:
    """An input may be a single row or image, with no axis for the rows."""
    if not table.is_array or table.labels or table.file_names is not None:
        return table
    shape = (len(table), *(table.layout.row_shape or ()))
    encoder, width = _encoder_of(dataset), len(dataset.feature_names)
    is_flat_row = len(shape) == 1 and width > 1 and shape[0] <= max(width, len(encoder.names))
    is_image = shape in (encoder.layout.row_shape, dataset.image_shape) and prod(shape) > 1
    if is_flat_row or is_image:
        return from_array(np.reshape(table.values, (1, *shape)), table.source, mapped=table.mapped)
    return table


def _refuse_settled_options(dataset: Dataset, options: LoadOptions) -> None:
    task = "regress" if dataset.classes is None else "classify"
    settled = {"target": dataset.target, "task": task}
    if encoder := dataset.encoder:
        settled |= {option[2:]: encoder.names[at] for option, at in encoder.metadata.items()}
    for name, value in options.changed().items():
        is_same = isinstance(value, str) and folded(value) == folded(settled.get(name, ""))
        if name in SETTLED_BY_LOADING and not is_same:
            raise InputError(
                f"--{name} cannot change a data set that is loaded already. Give it to `load`, or "
                "pass the path or the data frame here."
            )


# Rows and classes


def _check_slice(rows: slice, count: int, option: str, source: str) -> None:
    if not range(count)[rows]:
        raise InputError(
            f"{option} selects none of the {counted(count, 'row')} of {source}. "
            f"Give a range within 0:{count}."
        )


def _sliced(columns: Columns, rows: slice | None, option: str) -> Columns:
    if rows is not None:
        _check_slice(rows, len(columns.table), option, columns.table.source)
    return columns.take(rows)


def _sliced_part(part: Part, rows: slice | None, option: str, source: str) -> Part:
    if rows is None:
        return part
    _check_slice(rows, len(part.rows), option, source)
    part = part.take(rows)
    if part.groups is None:
        return part
    names, groups = Texts(list(part.group_names), part.groups).used()
    return replace(part, groups=groups, group_names=tuple(names))


def _labels_in(dataset: Dataset, part: Part) -> Texts:
    """A part's class numbers as labels, of only the classes that it holds."""
    return Texts(list(dataset.classes or ()), part.targets).used()


def _with_classes(dataset: Dataset, trained: Texts, tested: Texts | None = None) -> Dataset:
    """Code the labels of both parts by one list of classes."""
    target = (dataset.encoder and dataset.encoder.target) or Target("", None, [])
    classes = target.in_order([*trained.values, *(tested.values if tested else ())])
    train = replace(dataset.train, targets=trained.coded_as(classes))
    test = dataset.test and tested and replace(dataset.test, targets=tested.coded_as(classes))
    return replace(dataset, train=train, test=test or None, classes=classes)


def _without_labels(dataset: Dataset) -> Dataset:
    def unlabelled(part: Part) -> Part:
        return replace(part, targets=np.zeros(len(part.rows)))

    train, test = unlabelled(dataset.train), dataset.test and unlabelled(dataset.test)
    return replace(dataset, train=train, test=test, target="", classes=None)


# Images


def _written(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape))


def with_image_shape(dataset: Dataset, given: tuple[int, ...] | None) -> Dataset:
    known = dataset.image_shape
    if given is None or (known and image_size(known) == image_size(given)):
        return dataset
    option, width = f"--image-shape {_written(given)}", len(dataset.feature_names)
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
