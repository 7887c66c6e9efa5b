"""The options that say where the data is, how to read it, and what its columns are for."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

from knncli.io.registry import REGISTRY
from knncli.options import (
    COLUMN,
    COLUMNS,
    DATA,
    IMAGE_SHAPE,
    ROWS,
    SWITCH,
    Option,
    Options,
    Section,
    any_text,
    list_of,
    one_of,
    whole_number,
)

DATASET = replace(DATA, name="NAME|PATH", words=REGISTRY)


@dataclass(frozen=True, eq=False)
class DataOptions(Options):
    """The training data."""

    data: Option[Any] = Option(
        Section.COMMON,
        DATASET,
        "The data: a built-in name, a file or a folder. `knn fetch --list` has the names. A "
        "path may hold a table, arrays or images, and - is standard input.",
        flag="dataset",
        is_required=True,
    )
    _: KW_ONLY
    target: Option[str | None] = Option(
        Section.COMMON,
        COLUMN,
        "The column to predict, by name or by number from 1. By default, the one that the "
        "format declares, that is named label, target or class, or that --input lacks; else the "
        "one at either end with a name like outcome or price; else the last, unless another could "
        "as well be the target. Then knn asks.",
    )
    labels: Option[Any] = Option(
        Section.COLUMNS,
        DATA,
        "A file with the target of each row, if --dataset holds only features.",
    )
    arrays: Option[tuple[str, ...]] = Option(
        Section.COLUMNS,
        list_of(any_text("NAME"), "X,Y"),
        "The names of the features and of the targets in a .npz file, a safetensors file or a "
        "folder of arrays, as in X_train,y_train.",
        (),
    )
    features: Option[tuple[str, ...]] = Option(
        Section.COLUMNS,
        COLUMNS,
        "Use only these columns as features, by name or by number from 1, as in age,height or 1,3.",
        (),
    )
    ignore: Option[tuple[str, ...]] = Option(
        Section.COLUMNS, COLUMNS, "Do not use these columns as features.", ()
    )
    categorical: Option[tuple[str, ...]] = Option(
        Section.COLUMNS,
        COLUMNS,
        "Treat these columns as categories even though they hold numbers, such as postcodes.",
        (),
    )
    text: Option[tuple[str, ...]] = Option(
        Section.COLUMNS,
        COLUMNS,
        "Use these columns of free text, and compare them by their words and runs of letters. By "
        "default, text is used only if there is no other feature.",
        (),
    )
    dates: Option[tuple[str, ...]] = Option(
        Section.COLUMNS,
        COLUMNS,
        "Use these columns of dates: the hour, the weekday, the time of year and the date itself.",
        (),
    )
    id: Option[str | None] = Option(
        Section.COLUMNS,
        COLUMN,
        "A column that identifies each row in the output. It is never a feature.",
    )
    exact_labels: Option[bool] = Option(
        Section.COLUMNS,
        SWITCH,
        "Keep labels and categories as they are written. By default, a rare variant such as "
        "'Cat' among many 'cat' is merged with the usual spelling, and 1.0 with 1.",
        False,
    )
    task: Option[str | None] = Option(
        Section.COLUMNS,
        one_of(("classify", "regress")),
        "Whether to predict a class or a number. By default, regress if the target holds "
        "fractions, prices or the like, and else classify.",
    )
    train_rows: Option[slice | None] = Option(
        Section.COLUMNS,
        ROWS,
        "Use only some of the training rows: 1000 for the first 1,000, or a Python slice "
        "such as 500:1500.",
    )
    image_shape: Option[tuple[int, ...] | None] = Option(
        Section.COLUMNS,
        IMAGE_SHAPE,
        "Treat each row as the pixels of an image of this height and width, as in 28x28. For "
        "colour, write 32x32x3, or 3x32x32 if all the red values come first.",
    )
    grey: Option[bool] = Option(
        Section.COLUMNS,
        SWITCH,
        "Make images grey. By default, colour is kept if most training images have it.",
        False,
    )
    group: Option[str | None] = Option(
        Section.SPLIT,
        COLUMN,
        "Keep rows that share a value in this column, such as a patient's ID, in the same fold.",
    )
    time: Option[str | None] = Option(
        Section.SPLIT,
        COLUMN,
        "Order the rows by this column of dates or numbers, and predict each from earlier "
        "rows only.",
    )
    independent: Option[bool] = Option(
        Section.SPLIT,
        SWITCH,
        "Split row by row. By default, the folds keep copies together, and take an ID that repeats "
        "for --group, or a date that orders the rows for --time.",
        False,
    )
    encoding: Option[str | None] = Option(
        Section.READING,
        any_text("NAME"),
        "The file's text encoding if it is not UTF-8, as in cp1252.",
    )
    sep: Option[str | None] = Option(
        Section.READING,
        any_text("CHAR"),
        "The separator between cells, such as ';', tab or space. By default, it is detected.",
    )
    decimal: Option[str | None] = Option(
        Section.READING,
        any_text("CHAR"),
        "The decimal mark, '.' or ','. By default, it is detected.",
    )
    skip_rows: Option[int | None] = Option(
        Section.READING, whole_number(0), "Skip this many lines at the top of the file."
    )
    header: Option[bool | None] = Option(
        Section.READING,
        SWITCH,
        "Whether the first row holds column names. By default, it is detected.",
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class TestSetOptions(Options):
    """A separate test set."""

    test: Option[Any] = Option(
        Section.SPLIT,
        DATA,
        "Score the model on this separate test set. Its columns are matched to the training "
        "columns by name.",
    )
    test_labels: Option[Any] = Option(
        Section.SPLIT,
        DATA,
        "A file with the target of each test row, if --test holds only features.",
    )
    test_rows: Option[slice | None] = Option(
        Section.COLUMNS, ROWS, "Use only some of the test rows, written as for --train-rows."
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class InputOptions(Options):
    """New rows, which need no target."""

    input: Option[Any] = Option(
        Section.COMMON,
        DATA,
        "A file of new rows to predict, or image files. Its columns are matched to the training "
        "columns by name.",
    )
    keep: Option[tuple[str, ...]] = Option(
        Section.OUTPUT, COLUMNS, "Copy these columns of --input into the output.", ()
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class LoadOptions(InputOptions, TestSetOptions, DataOptions):
    """All that the loader needs."""
