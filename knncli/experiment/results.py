"""Result files: the same experiment gives the same bytes."""

import csv
import hashlib
import io
import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from knncli import __version__
from knncli.data.dataset import Dataset
from knncli.data.registry import REGISTRY
from knncli.experiment.settings import Settings
from knncli.search.threads import slices
from knncli.spec.data import LoadSpec
from knncli.text import to_cell

FORMAT = 1
DEFAULT_FOLDER = Path("results")


class Amount(float):
    """A regression target or prediction. Nine digits would lose the seconds of a timestamp."""


def csv_of_rows(rows: Sequence[Mapping[str, Any]]) -> bytes:
    return csv_of_columns({name: [row[name] for row in rows] for name in rows[0]})


def csv_of_columns(columns: Mapping[str, Iterable]) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_cell, columns))
    writer.writerows(zip(*(map(_cell, cells) for cells in columns.values()), strict=True))
    return text.getvalue().encode(errors="backslashreplace")


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        return to_cell(value.replace("\r\n", "\n").replace("\r", "\n"))
    if isinstance(value, float):
        return f"{value + 0.0:.{15 if isinstance(value, Amount) else 9}g}"
    return str(value).lower() if isinstance(value, bool) else value


def as_written(value: float) -> float:
    """With the digits that a result file holds."""
    return float(_cell(value))


def labelled(data: Dataset, targets: np.ndarray) -> list:
    """Class names, or the values themselves in regression."""
    values = targets.tolist()
    return [data.classes[code] for code in values] if data.classes else list(map(Amount, values))


def json_of(document: dict) -> bytes:
    return (json.dumps(_rounded({"format": FORMAT} | document), indent=2) + "\n").encode()


def _rounded(value: Any) -> Any:
    if isinstance(value, float):
        return as_written(value) if math.isfinite(value) else None
    if isinstance(value, dict):
        return {name: _rounded(item) for name, item in value.items()}
    return [_rounded(item) for item in value] if isinstance(value, list | tuple) else value


def provenance(data: Dataset, options: LoadSpec, settings: Settings) -> dict:
    """What the JSON record says about how its rows came about. It names no folder."""
    described = {
        "dataset": data.name,
        "target": data.target,
        "task": "classify" if data.classes else "regress",
        "features": None if data.image_shape else data.feature_names,
        "image_shape": data.image_shape,
        "group": options.group,
        "train_rows": _slice_text(options.train_rows),
        "test_rows": _slice_text(options.test_rows),
        **asdict(settings),
        "metric": [metric.name for metric in settings.metric],
    }
    return {"settings": described, "data_hash": _data_hash(data), "version": __version__}


def _slice_text(rows: slice | None) -> str | None:
    if rows is None:
        return None
    ends = ("" if end is None else str(end) for end in (rows.start, rows.stop, rows.step))
    return ":".join(ends).removesuffix(":" if rows.step is None else "")


def _data_hash(data: Dataset) -> str:
    """Of the values as loaded, so the way that a table was saved does not change it."""
    digest = hashlib.sha256(json.dumps([data.classes, data.categories]).encode())
    for part in filter(None, (data.train, data.test)):
        digest.update(f"{part.features.shape} {part.features.dtype.name}".encode())
        for chunk in slices(len(part.rows), 2**22 // part.features.shape[1]):
            digest.update(np.ascontiguousarray(part.features[chunk]).data)
        for values in (part.targets, part.groups):
            digest.update(b"" if values is None else values.astype("<f8").data)
    return digest.hexdigest()


def default_stem(kind: str, options: LoadSpec, record: dict, is_default: bool, *more: Any) -> Path:
    """`results/<dataset>-<kind>`, with a hash unless it is a registry set with default settings.

    `record` is from `provenance`, and `more` is whatever else decides the result.
    """
    name = re.sub(r"[^\w.-]+", "-", record["settings"]["dataset"]).strip(".-")[:48] or "data"
    if is_default and options.changed().keys() == {"data"} and options.data in REGISTRY:
        return DEFAULT_FOLDER / f"{name}-{kind}"
    return (
        DEFAULT_FOLDER
        / f"{name}-{kind}-{short_hash(record['settings'], record['data_hash'], *more)}"
    )


def short_hash(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()[:8]
