"""Read back the CSV files that `knn` wrote."""

import io
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from knncli.errors import InputError
from knncli.evaluation.scores import SCORES
from knncli.model.options import GRID, ModelOptions
from knncli.report.formats import Row
from knncli.report.wording import MODEL_SETTINGS
from knncli.text import from_cell

_SETTING = ("dataset", *GRID, "k", "total")
_PREDICTION = ("row", "truth", "prediction")

Lines = slice | np.ndarray
"""These are the rows of a file that are to be read, counted from the one below the header."""
ALL = slice(None)


@dataclass(frozen=True)
class SavedPredictions:
    """Each array has shape (rows,), sorted by row. Labels and groups are objects of `str`."""

    path: Path
    rows: np.ndarray
    truths: np.ndarray
    predicted: np.ndarray
    groups: np.ndarray | None
    shares: dict[str, np.ndarray]

    @property
    def has_classes(self) -> bool:
        return self.truths.dtype == object


class _SavedFile:
    """This holds the cells of a result file as text, and names the place of any that is wrong."""

    def __init__(self, path: Path, maker: str, layouts: list[Collection[str]]) -> None:
        """The file must have all the columns of one of the `layouts`."""
        import pandas as pd

        self.path, self.advice = path, f"Give a CSV file that `{maker}` wrote."
        try:
            with path.open(encoding="utf-8-sig", newline="") as stream:
                text = stream.read()
            # A spreadsheet saves with the separator of its country. The first names are ours.
            self.separator = next(iter(re.findall("[,;\t]", text[:1000])), ",")
            cells = pd.read_csv(
                io.StringIO(text),
                sep=self.separator,
                header=None,
                dtype=object,
                na_filter=False,
                skipinitialspace=True,
            ).to_numpy()
        except (OSError, ValueError) as error:
            reason = str(getattr(error, "strerror", None) or error).strip()
            raise InputError(f"Cannot read '{path}': {reason}. {self.advice}") from error
        cells = cells[(cells != "").any(axis=1)]
        if len(cells) < 2:
            raise InputError(f"'{path}' has no rows of results. {self.advice}")
        names = [name.strip() for name in cells[0]]
        names = [name if name.startswith("proba_") else name.lower() for name in names]
        self.cells = dict(zip(names, cells[1:].T, strict=True))
        lacking = min(([name for name in each if name not in names] for each in layouts), key=len)
        if lacking:
            raise InputError(
                f"'{path}' has no column {lacking[0]!r} in its first line. {self.advice}"
            )

    def texts(self, name: str, lines: Lines = ALL) -> np.ndarray:
        cells = self.cells[name][lines]
        plain = {cell: from_cell(cell.strip()) for cell in set(cells)}
        if "" in plain.values():
            self.refuse(name, lines, np.array([not plain[cell] for cell in cells]))
        return np.array([plain[cell] for cell in cells], object)

    def numbers(self, name: str, lines: Lines = ALL, may_be_infinite: bool = False) -> np.ndarray:
        cells = self.cells[name][lines]
        values = np.fromiter(map(_number, map(self.with_point, cells)), float, len(cells))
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
        row = np.arange(len(self.cells[name]))[lines][is_wrong.argmax()]
        cell = self.cells[name][row][:60]
        raise InputError(
            f"'{self.path}', line {row + 2}: {cell!r} is not a valid value for the column "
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
