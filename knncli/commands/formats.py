"""Write results as CSV, JSON or a data frame, and read back the CSV files that `knn` wrote.

The same experiment always gives the same bytes.
"""

import csv
import io
import json
import math
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from knncli.commands.wording import MODEL_SETTINGS
from knncli.errors import InputError
from knncli.evaluation.experiment import Row
from knncli.evaluation.scores import SCORES
from knncli.model.options import GRID, ModelOptions
from knncli.model.predictions import Probabilities
from knncli.resources import slices
from knncli.text import RegressionTarget, from_cell, to_cell

if TYPE_CHECKING:
    import pandas as pd

FORMAT = 1
CHUNK_CELLS = 2**16

Columns = Mapping[str, Sequence | np.ndarray]
_LABEL_COLUMN = re.compile(r"truth|prediction|class|label|suggested|\w+_label")
_SETTING = ("dataset", *GRID, "k", "total")
_PREDICTION = ("row", "truth", "prediction")

Lines = slice | np.ndarray
"""The rows of a file that are to be read, counted from the one below the header."""
ALL = slice(None)


def columns_of(rows: Sequence[Row]) -> dict[str, list]:
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: [row.get(name) for row in rows] for name in names}


def rows_of(columns: Columns) -> list[Row]:
    lists = map(_as_list, columns.values())
    return [dict(zip(columns, cells, strict=True)) for cells in zip(*lists, strict=True)]


def as_csv(columns: Columns, *, has_header: bool = True) -> bytes:
    content = io.BytesIO()
    text = io.TextIOWrapper(content, "utf-8", "backslashreplace", newline="")
    writer = csv.writer(text, lineterminator="\n")
    if has_header:
        writer.writerow(map(_cell, columns))
    for chunk in slices(len(next(iter(columns.values()))), CHUNK_CELLS // len(columns)):
        writer.writerows(zip(*(_cells(cells[chunk]) for cells in columns.values()), strict=True))
    text.flush()
    return content.getvalue()


def as_json(document: dict) -> bytes:
    return (json.dumps(_rounded({"format": FORMAT} | document), indent=2) + "\n").encode()


def as_frame(columns: Columns, classes: Sequence[str]) -> "pd.DataFrame":
    """Make a data frame. Labels that are all whole numbers, or all booleans, get that type."""
    import pandas as pd

    columns = dict(columns)
    truth_values = {"false": False, "true": True}
    typed: dict[str, int] = {}
    if all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", name) for name in classes):
        typed = {name: int(name) for name in classes}
    elif sorted(name.lower() for name in classes) == list(truth_values):
        typed = {name: truth_values[name.lower()] for name in classes}
    for name in filter(_LABEL_COLUMN.fullmatch, columns if typed else ()):
        if set(columns[name]) <= {*typed, None}:
            columns[name] = [typed.get(cell, np.nan) for cell in columns[name]]
    return pd.DataFrame(columns)


def probability_columns(
    probabilities: Probabilities, count: int, classes: Sequence[str]
) -> dict[str, np.ndarray]:
    """Give a (count,) column `proba_<class>` for each class."""
    by_class = probabilities.dense(count, len(classes)).T
    return {f"proba_{name}": values for name, values in zip(classes, by_class, strict=True)}


def _as_list(cells: Sequence | np.ndarray) -> Sequence:
    return cells.tolist() if isinstance(cells, np.ndarray) else cells


def _cells(cells: Sequence | np.ndarray) -> Any:
    is_whole = isinstance(cells, np.ndarray) and cells.dtype.kind in "iu"
    return _as_list(cells) if is_whole else map(_cell, _as_list(cells))


def _cell(value: Any) -> Any:
    if isinstance(value, float):
        digits = 15 if isinstance(value, RegressionTarget) else 9
        return "" if math.isnan(value) else f"{value:z.{digits}g}"
    if isinstance(value, str):
        return _text_cell(value)
    return str(value).lower() if isinstance(value, bool) else value


@lru_cache(maxsize=4096)
def _text_cell(text: str) -> str:
    return to_cell(text.replace("\r\n", "\n").replace("\r", "\n"))


def _rounded(value: Any) -> Any:
    if isinstance(value, float):
        return float(_cell(value)) if math.isfinite(value) else None
    if isinstance(value, dict):
        return {name: _rounded(item) for name, item in value.items()}
    return [_rounded(item) for item in value] if isinstance(value, list | tuple) else value


@dataclass(frozen=True)
class SavedPredictions:
    """Each array has shape (rows,), sorted by row. Labels and groups are objects of `str`."""

    path: Path
    rows: np.ndarray
    truths: np.ndarray
    predicted: np.ndarray
    groups: np.ndarray | None
    probabilities: dict[str, np.ndarray]

    @property
    def has_classes(self) -> bool:
        return self.truths.dtype == object


class _SavedFile:
    """The cells of a result file, as text. It names the place of any that is wrong."""

    def __init__(self, path: Path, maker: str, layouts: list[Collection[str]]) -> None:
        """The file must have all the columns of one of the `layouts`."""
        from knncli.io.delimited import read_cells

        self.path, self.advice = path, f"Give a CSV file that `{maker}` wrote."
        try:
            table, cells = read_cells(path)
        except InputError as error:
            raise InputError(f"{error} {self.advice}") from error
        names = [name if name.startswith("proba_") else name.lower() for name in table.names]
        self.cells, self.separator = dict(zip(names, cells, strict=True)), table.layout.separator
        self.line_numbers = np.array(table.lines)[table.rows]
        lacking = [[name for name in each if name not in names] for each in layouts]
        if fewest := min(map(len, lacking)):
            either = " or ".join(sorted({repr(each[0]) for each in lacking if len(each) == fewest}))
            raise InputError(f"'{path}' has no column {either} in its header. {self.advice}")

    def texts(self, name: str, lines: Lines = ALL) -> np.ndarray:
        cells = self.cells[name][lines]
        plain = {cell: from_cell(cell) for cell in set(cells)}
        if "" in plain.values():
            self.refuse(name, lines, np.array([not plain[cell] for cell in cells]))
        return np.array([plain[cell] for cell in cells], object)

    def numbers(self, name: str, lines: Lines = ALL, may_be_infinite: bool = False) -> np.ndarray:
        cells = self.cells[name][lines]
        pointed = cells if self.separator == "," else map(self.with_point, cells)
        values = np.fromiter(map(_number, pointed), float, len(cells))
        if (is_wrong := np.isnan(values) if may_be_infinite else ~np.isfinite(values)).any():
            self.refuse(name, lines, is_wrong)
        return values

    def counts(self, name: str, lines: Lines = ALL) -> np.ndarray:
        values = self.numbers(name, lines)
        if (is_wrong := (values < 0) | (values >= 2**53) | (values % 1 != 0)).any():
            self.refuse(name, lines, is_wrong)
        return values.astype(np.int64)

    def with_point(self, number: str) -> str:
        """Put a point for the decimal comma that goes with another separator."""
        return number if self.separator == "," else number.replace(",", ".")

    def refuse(self, name: str, lines: Lines, is_wrong: np.ndarray) -> NoReturn:
        first = is_wrong.argmax()
        line, cell = self.line_numbers[lines][first], self.cells[name][lines][first][:60]
        raise InputError(
            f"'{self.path}', line {line}: {cell!r} is not a valid value for the column "
            f"{name!r}. {self.advice}"
        )


def read_sweep(path: Path) -> list[Row]:
    """Read the rows that `sweep-k` or `evaluate` wrote, with their values' types and no blanks."""
    layouts = [(*_SETTING, "accuracy", "ci_low", "ci_high"), (*_SETTING, "rmse")]
    file = _SavedFile(path, "knn sweep-k", list(layouts))
    rows: list[Row] = [{} for _ in file.cells["k"]]
    scores = {
        name
        for score in SCORES.values()
        for name in (score.column, f"train_{score.column}", *score.interval_columns)
    }
    for name, cells in file.cells.items():
        # A score may be undefined, and sweeps that were joined lack each other's added columns.
        lines = np.flatnonzero((cells != "") | (name in _SETTING))
        if name in ("k", "total", "train_rows", "repeats"):
            values = file.counts(name, lines)
        elif name in scores:
            values = file.numbers(name, lines, may_be_infinite=name.endswith(("_low", "_high")))
        elif name in ("dataset", "split", "score", *_SETTING):
            values = file.texts(name, lines)
        elif name in MODEL_SETTINGS:
            values = _settings(file, name, lines)
        else:
            continue
        for line, value in zip(lines, values.tolist(), strict=True):
            rows[line][name] = value
    return rows


def read_predictions(path: Path) -> SavedPredictions:
    layouts: list[Collection[str]] = [(*_PREDICTION, "correct"), (*_PREDICTION, "error")]
    file = _SavedFile(path, "knn evaluate --predictions", layouts)
    read = file.texts if "correct" in file.cells else file.numbers
    read("correct" if "correct" in file.cells else "error")  # a line that is cut short lacks it
    order = np.argsort(rows := file.counts("row"), kind="stable")
    if len(repeated := rows[order][1:][np.diff(rows[order]) == 0]):
        raise InputError(f"'{path}' has row {repeated[0]} twice. Give the file as `knn` wrote it.")
    return SavedPredictions(
        path,
        rows[order],
        read("truth")[order],
        read("prediction")[order],
        file.texts("group")[order] if "group" in file.cells else None,
        {
            name.removeprefix("proba_"): file.numbers(name)[order]
            for name in file.cells
            if name.startswith("proba_")
        },
    )


def _settings(file: _SavedFile, name: str, lines: Lines) -> np.ndarray:
    """Read a column of one of the model's options, as that option would."""
    option, texts = ModelOptions.declared()[name], file.texts(name, lines)
    switches = {"true": True, "false": False} if isinstance(option.default, bool) else {}
    parsed: dict[str, Any] = {}
    for text in set(texts):
        typed = file.with_point(text).removesuffix(".0")  # pandas writes 2.0 beside a blank
        with suppress(InputError):
            parsed[text] = option.parse(switches.get(text.lower(), typed))
    if len(parsed) < len(set(texts)):
        file.refuse(name, lines, np.array([text not in parsed for text in texts]))
    return np.array([parsed[text] for text in texts], object)


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return np.nan
