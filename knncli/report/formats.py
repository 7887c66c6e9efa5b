"""Write CSV and JSON, so that the same experiment gives the same bytes."""

import csv
import io
import json
import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from knncli.resources import slices
from knncli.text import RegressionTarget, to_cell

FORMAT = 1
CHUNK_CELLS = 2**16

Row = dict[str, Any]
Columns = Mapping[str, Sequence | np.ndarray]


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


def as_written(value: float) -> float:
    """Round to the digits that a result file holds."""
    return float(_cell(value))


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
        return as_written(value) if math.isfinite(value) else None
    if isinstance(value, dict):
        return {name: _rounded(item) for name, item in value.items()}
    return [_rounded(item) for item in value] if isinstance(value, list | tuple) else value
