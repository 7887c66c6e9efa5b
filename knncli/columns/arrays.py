"""Arrays become features as they are, with no copy and no look at their columns."""

from dataclasses import dataclass, replace
from math import prod

import numpy as np

from knncli.columns.column import Column, Rows, Selection, Texts
from knncli.columns.table import Layout, Table, column_names
from knncli.errors import InputError
from knncli.files import MappedFile

CHUNK_CELLS = 1 << 20
FILE_COLUMN = "file"  # the heading for the names of image files


@dataclass(frozen=True, eq=False)
class Arrays:
    """This pairs features (rows, width) with their targets, if there are any."""

    features: np.ndarray
    rows: Rows
    layout: Layout
    target: Column | None = None
    mapped: tuple[MappedFile, ...] = ()
    file_names: np.ndarray | None = None  # (rows,) if each row came from an image file

    @classmethod
    def of(cls, array: np.ndarray, source: str, target: Column | None = None) -> "Arrays":
        """Flatten each row of an array (rows, ...)."""
        _check_rows(array, source)
        if array.dtype.kind not in "buif":
            raise InputError(f"{source} holds {array.dtype} values. Save it as integers or floats.")
        features = array.reshape(len(array), prod(array.shape[1:]))
        features.flags.writeable = False  # this view may be of the caller's own array
        rows = Rows.all_of(source, len(array))
        check_same_length(rows, target)
        return cls(features, rows, Layout(row_shape=array.shape[1:]), target)

    @property
    def source(self) -> str:
        return self.rows.source

    @property
    def width(self) -> int:
        return self.features.shape[1]

    def take(self, selection: Selection) -> "Arrays":
        return replace(
            self,
            features=self.features[selection],
            rows=self.rows.take(selection),
            target=self.target and self.target.take(selection),
            file_names=None if self.file_names is None else self.file_names[selection],
        )

    def split_into_columns(self) -> Table:
        """Make a table with no header, for the options that pick columns by number."""
        named = zip(column_names(None, self.width), self.features.T, strict=True)
        columns = [Column(name, values, self.rows) for name, values in named]
        return Table(columns, self.rows, self.layout, self.target)

    def check_finite(self, *, allows_gaps: bool = False) -> None:
        if self.features.dtype.kind != "f":
            return
        step = max(1, CHUNK_CELLS // self.width)
        for start in range(0, len(self.features), step):
            chunk = self.features[start : start + step]
            faults = np.isinf(chunk) if allows_gaps else ~np.isfinite(chunk)
            if faults.any():
                row, column = np.argwhere(faults)[0]
                what = "NaN" if np.isnan(chunk[row, column]) else "infinity"
                raise InputError(
                    f"{self.rows.place(start + row)} holds {what}, at index {column}. Arrays "
                    "need finite numbers, so correct or remove that row. Missing values are "
                    "filled in only for tables."
                )


def target_column(array: np.ndarray, source: str, name: str = "label") -> Column:
    """Make a column from an array that has one number or string for each row."""
    _check_rows(array, source)
    if array.dtype.kind not in "buifSU":
        raise InputError(f"{source} holds {array.dtype} values. Save it as numbers or text.")
    if array.size != len(array):
        raise InputError(
            f"{source} has shape {array.shape}, but needs one value for each row. "
            "If the labels are one-hot, save y.argmax(axis=1)."
        )
    values, rows = array.reshape(-1), Rows.all_of(source, len(array))
    if values.dtype.kind not in "SU":
        return Column(name, np.array(values), rows)
    labels, codes = np.unique(values, return_inverse=True)
    if labels.dtype.kind == "S":
        labels = np.char.decode(labels, "utf-8", "backslashreplace")
    return Column(name, Texts(labels.tolist(), codes).map(str.strip), rows)


def check_same_length(rows: Rows, target: Column | None) -> None:
    if target is not None and len(target) != len(rows):
        raise InputError(
            f"{rows.source} has {len(rows):,} rows, but {target.rows.source} has "
            f"{len(target):,}. There must be one target for each row of features."
        )


def image_shape_of(row_shape: tuple[int, ...] | None) -> tuple[int, int] | None:
    """Give the height and width, if rows of this shape are grey images."""
    shape = row_shape or ()
    if len(shape) == 3 and 1 in (shape[0], shape[2]):  # one channel, first or last
        shape = shape[1:] if shape[0] == 1 else shape[:2]
    return (shape[0], shape[1]) if len(shape) == 2 else None


def _check_rows(array: np.ndarray, source: str) -> None:
    if array.ndim == 0 or array.size == 0:
        raise InputError(f"{source} has shape {array.shape}. It needs one row for each example.")
