"""The options that say where the data is, how to read it, and what its columns are for."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

from knncli.spec import values
from knncli.spec.option import Option, Section, Spec


@dataclass(frozen=True, eq=False)
class DataSpec(Spec):
    """These options describe the training data."""

    data: Option[Any] = Option(
        Section.COMMON,
        values.DATASET,
        "A name from `knn fetch --list`, a table, a file or folder of arrays, a folder of images, "
        "or - for standard input.",
        flag="dataset",
        is_required=True,
    )
    _: KW_ONLY
    target: Option[str | None] = Option(
        Section.COMMON,
        values.COLUMN,
        "The column to predict. By default, one named label, target or class, or else the last.",
    )
    labels: Option[Any] = Option(
        Section.COLUMNS, values.DATA, "The targets, when the data holds only features."
    )
    arrays: Option[tuple[str, ...]] = Option(
        Section.COLUMNS,
        values.listed(values.text("NAME"), "X,Y"),
        "Which arrays of a .npz, safetensors file or folder are the features and the targets.",
        (),
    )
    features: Option[tuple[str, ...]] = Option(
        Section.COLUMNS, values.COLUMNS, "Use only these columns, by name or by number from 1.", ()
    )
    ignore: Option[tuple[str, ...]] = Option(
        Section.COLUMNS, values.COLUMNS, "Leave these columns out.", ()
    )
    categorical: Option[tuple[str, ...]] = Option(
        Section.COLUMNS, values.COLUMNS, "Columns whose numbers are codes, not amounts.", ()
    )
    id: Option[str | None] = Option(
        Section.COLUMNS, values.COLUMN, "Name rows by this column, which is never a feature."
    )
    exact_labels: Option[bool] = Option(
        Section.COLUMNS, values.SWITCH, "Merge no stray spellings of a label or category.", False
    )
    task: Option[str | None] = Option(
        Section.COLUMNS,
        values.one_of(("classify", "regress")),
        "By default, regress if the target holds fractions or prices and the like.",
    )
    train_rows: Option[slice | None] = Option(
        Section.COLUMNS, values.ROWS, "A Python slice of the training rows; N means 0:N."
    )
    image_shape: Option[tuple[int, int] | None] = Option(
        Section.COLUMNS,
        values.IMAGE_SHAPE,
        "Say that a table's columns are the pixels of grey images.",
    )
    group: Option[str | None] = Option(
        Section.SPLIT, values.COLUMN, "Keep each group (a patient, a speaker) in one fold."
    )
    time: Option[str | None] = Option(
        Section.SPLIT, values.COLUMN, "Order rows by this date or number, and train on the past."
    )
    encoding: Option[str | None] = Option(
        Section.READING, values.text("NAME"), "The text encoding, if not UTF-8."
    )
    sep: Option[str | None] = Option(
        Section.READING, values.text("CHAR"), "The separator between cells."
    )
    decimal: Option[str | None] = Option(Section.READING, values.text("CHAR"), "The decimal mark.")
    skip_rows: Option[int | None] = Option(
        Section.READING, values.whole(0), "Lines to skip above the table."
    )
    header: Option[bool | None] = Option(
        Section.READING, values.SWITCH, "Whether the first row holds names."
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class TestSetSpec(Spec):
    """These options describe a separate test set."""

    test: Option[Any] = Option(
        Section.SPLIT, values.DATA, "A separate test set; columns are matched by name."
    )
    test_labels: Option[Any] = Option(
        Section.SPLIT, values.DATA, "The targets, when the test set holds only features."
    )
    test_rows: Option[slice | None] = Option(
        Section.COLUMNS, values.ROWS, "A Python slice of the test rows."
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class InputSpec(Spec):
    """These options describe new rows, which need no target."""

    input: Option[Any] = Option(
        Section.COMMON,
        values.DATA,
        "The rows to predict, or image files; columns are matched by name.",
    )
    keep: Option[tuple[str, ...]] = Option(
        Section.OUTPUT, values.COLUMNS, "Carry these input columns through.", ()
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class LoadSpec(InputSpec, TestSetSpec, DataSpec):
    """This is all that the loader needs."""
