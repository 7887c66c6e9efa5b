"""Read back the CSV files that `knn` wrote."""

import csv
import math
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

from knncli.errors import InputError
from knncli.text import from_cell

Columns = dict[str, Callable[[str], Any]]


def _number(text: str) -> float:
    if not math.isfinite(value := float(text)):
        raise ValueError(text)
    return value


def _count(text: str) -> int:
    if not 0 <= (value := int(text)) < 2**53:
        raise ValueError(text)
    return value


def _flag(text: str) -> bool:
    return bool(("false", "true").index(text.lower()))


_SETTING: Columns = {"dataset": str, "metric": str, "weights": str, "scale": str, "k": _count}
_ACCURACY: Columns = {"total": _count, "accuracy": _number, "ci_low": _number, "ci_high": _number}
_ERROR: Columns = {"total": _count, "rmse": _number}
_RULES: Columns = {
    "vote_tie": str,
    "distance_tie": str,
    "deskew": _flag,
    "shift": _count,
    "split": str,
}
_CLASSIFIED: Columns = {"row": _count, "truth": str, "prediction": str, "correct": str}
_REGRESSED: Columns = {"row": _count, "truth": _number, "prediction": _number, "error": _number}


def read_sweep(path: Path) -> list[dict[str, Any]]:
    return _read(path, [_SETTING | _ACCURACY, _SETTING | _ERROR], _RULES, "knn sweep-k")


def read_predictions(path: Path) -> list[dict[str, Any]]:
    rows = _read(path, [_CLASSIFIED, _REGRESSED], {}, "knn evaluate --predictions")
    rows.sort(key=lambda row: row["row"])
    for earlier, later in pairwise(row["row"] for row in rows):
        if earlier == later:
            raise InputError(f"'{path}' has row {later} twice. Give the file as `knn` wrote it.")
    return rows


def _read(
    path: Path, layouts: list[Columns], optional: Columns, maker: str
) -> list[dict[str, Any]]:
    advice = f"Give a CSV as `{maker}` wrote it."
    try:
        with path.open(encoding="utf-8-sig", newline="") as stream:
            reader = csv.reader(stream, skipinitialspace=True)
            lines = [(reader.line_num, cells) for cells in reader if any(map(str.strip, cells))]
    except (OSError, UnicodeError, csv.Error) as error:
        raise InputError(f"Cannot read '{path}': {error}. {advice}") from error
    if len(lines) < 2:
        raise InputError(f"'{path}' has no rows of results. {advice}")
    header = [name.strip().lower() for name in lines[0][1]]
    layout = min(layouts, key=lambda columns: len(columns.keys() - header))
    if lacking := [name for name in layout if name not in header]:
        raise InputError(
            f"'{path}' has no column {lacking[0]!r} among the comma-separated names of its first "
            f"line. {advice}"
        )
    wanted = [
        (name, header.index(name), parse)
        for name, parse in (layout | optional).items()
        if name in header
    ]
    rows: list[dict[str, Any]] = []
    for number, cells in lines[1:]:
        if len(cells) != len(header):
            raise InputError(
                f"'{path}', line {number} has {len(cells)} cells, not {len(header)}. {advice}"
            )
        rows.append({})
        for name, column, parse in wanted:
            try:
                rows[-1][name] = parse(from_cell(cells[column].strip()))
            except ValueError:
                raise InputError(
                    f"'{path}', line {number}: {cells[column]!r} cannot be {name!r}. {advice}"
                ) from None
    return rows
