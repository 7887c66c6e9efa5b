"""Read back the CSV files that `knn` wrote."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from knncli.errors import InputError
from knncli.model.scores import SCORES
from knncli.report.formats import Row, rows_of
from knncli.report.wording import MODEL_SETTINGS
from knncli.spec.model import ModelSpec
from knncli.text import from_cell

_SETTING = ("dataset", "metric", "weights", "scale", "k", "total")
_PREDICTION = ("row", "truth", "prediction")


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

        self.path, self.advice = path, f"Give a CSV as `{maker}` wrote it."
        try:
            with path.open(encoding="utf-8-sig", newline="") as stream:
                cells = pd.read_csv(
                    stream, header=None, dtype=object, na_filter=False, skipinitialspace=True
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
                f"'{path}' has no column {lacking[0]!r} among the comma-separated names of its "
                f"first line. {self.advice}"
            )

    def texts(self, name: str) -> np.ndarray:
        cells = self.cells[name]
        plain = {cell: from_cell(cell.strip()) for cell in set(cells)}
        if "" in plain.values():
            self.refuse(name, np.array([not plain[cell] for cell in cells]))
        return np.array([plain[cell] for cell in cells], object)

    def numbers(self, name: str, *, may_be_blank: bool = False) -> np.ndarray:
        cells = self.cells[name]
        values = np.fromiter(map(_number, cells), float, len(cells))
        if (is_wrong := ~np.isfinite(values) & ((cells != "") | (not may_be_blank))).any():
            self.refuse(name, is_wrong)
        return values

    def counts(self, name: str) -> np.ndarray:
        values = self.numbers(name)
        if (is_wrong := (values < 0) | (values >= 2**53) | (values % 1 != 0)).any():
            self.refuse(name, is_wrong)
        return values.astype(np.int64)

    def refuse(self, name: str, is_wrong: np.ndarray) -> NoReturn:
        row = int(is_wrong.argmax())
        cell = self.cells[name][row][:60]
        raise InputError(
            f"'{self.path}', line {row + 2}: {cell!r} cannot be {name!r}. {self.advice}"
        )


def read_sweep(path: Path) -> list[Row]:
    """Read the rows that `sweep-k` or `evaluate` wrote, with their values' types."""
    layouts = [(*_SETTING, "accuracy", "ci_low", "ci_high"), (*_SETTING, "rmse")]
    file, columns = _SavedFile(path, "knn sweep-k", list(layouts)), {}
    scores = {
        name
        for score in SCORES.values()
        for name in (score.column, f"train_{score.column}", *score.interval_columns)
    }
    for name in file.cells:
        if name in ("k", "total", "train_rows", "repeats"):
            columns[name] = file.counts(name)
        elif name in scores:
            columns[name] = file.numbers(name, may_be_blank=name not in (*layouts[0], "rmse"))
        elif name in ("dataset", "split", "score", *_SETTING):
            columns[name] = file.texts(name)
        elif name in MODEL_SETTINGS:
            columns[name] = _settings(file, name)
    return rows_of(columns)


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


def _settings(file: _SavedFile, name: str) -> np.ndarray:
    """Read a column of one of the model's options, as that option would."""
    option, texts = ModelSpec.options()[name], file.texts(name)
    switches = {"true": True, "false": False} if isinstance(option.default, bool) else {}
    parsed: dict[str, Any] = {}
    for text in set(texts):
        with suppress(InputError):
            parsed[text] = option.parse(switches.get(text.lower(), text))
    if len(parsed) < len(set(texts)):
        file.refuse(name, np.array([text not in parsed for text in texts]))
    return np.array([parsed[text] for text in texts], object)


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return np.nan
