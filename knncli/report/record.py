"""The record of how a result came about, and the default name that follows from it."""

import hashlib
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from knncli import __version__
from knncli.columns.dataset import Dataset
from knncli.io.options import LoadOptions
from knncli.io.registry import REGISTRY
from knncli.model.model import Model
from knncli.model.options import GRID, ModelOptions
from knncli.model.scaling import automatic_scale
from knncli.model.tasks import Task
from knncli.options import Options
from knncli.report.formats import Row
from knncli.resources import slices

DEFAULT_FOLDER = Path("results")
USUAL_MODEL_OPTIONS = ("k", *GRID, "vote_tie", "distance_tie", "deskew", "shift")
ADDED_MODEL_OPTIONS = tuple(
    name for name in ModelOptions.declared() if name not in USUAL_MODEL_OPTIONS
)
"""These have a column only where they are used, so that older results stay the same."""
_OTHER_OPTIONS = ("time", "sample", "sample_per_class", "repeats", "score", "train_score")


def added_settings(spec: Options, task: Task) -> Row:
    """Give the columns of the model's options that are in use, beyond the usual ones."""
    given = spec.changed()
    if task.positive is not None and ("positive" in given or "threshold" in given):
        given["positive"] = task.classes[task.positive]
    return {name: given[name] for name in ADDED_MODEL_OPTIONS if name in given}


def provenance(
    spec: Options, sets: Sequence[Dataset], models: Sequence[Model], ks: Sequence
) -> dict:
    """Describe the data and the settings, as they came out. It names no folder."""
    data, first, given = sets[0], models[0], spec.changed()

    def each(name: str) -> list[str]:
        return list(dict.fromkeys(str(getattr(model.options, name)) for model in models))

    settings = {
        "dataset": ", ".join(one.name for one in sets),
        "target": data.target,
        "task": first.task.name,
        "features": None if data.image_shape else data.feature_names,
        "image_shape": data.image_shape,
        "group": given.get("group"),
        "train_rows": _slice_text(given.get("train_rows")),
        "test_rows": _slice_text(given.get("test_rows")),
        "k": ks,
        **{name: each(name) for name in GRID},
        **{name: getattr(first.options, name) for name in USUAL_MODEL_OPTIONS[4:]},
        "folds": given.get("folds"),
        "test_size": given.get("test_size"),
        "seed": given.get("seed", 0),
        **added_settings(spec, first.task),
        **{name: given[name] for name in _OTHER_OPTIONS if name in given},
    }
    return {"settings": settings, "data_hash": _data_hash(sets), "version": __version__}


def default_stem(
    kind: str, spec: Options, data: Dataset, record: dict, ks: Sequence, *more: Any
) -> Path:
    """Give `results/<dataset>-<kind>`, and a hash unless a built-in set has default settings.

    `ks` are the command's default, and `more` is whatever else decides the result.
    """
    settings, given = record["settings"], spec.changed()
    name = re.sub(r"[^\w.-]+", "-", settings["dataset"]).strip(".-")[:48] or "data"
    deciding = {*LoadOptions.declared(), *ModelOptions.declared(), *settings} - {
        "data",
        "k",
        "scale",
    }
    is_default = (
        isinstance(given["data"], str)
        and given["data"] in REGISTRY
        and deciding.isdisjoint(given)
        and all(each is None for each in more)
        and list(settings["k"]) == list(ks)
        and settings["scale"] == [automatic_scale(data, ModelOptions().metric, None)]
    )
    digest = "" if is_default else f"-{short_hash(settings, record['data_hash'], *more)}"
    return DEFAULT_FOLDER / f"{name}-{kind}{digest}"


def short_hash(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()[:8]


def _slice_text(rows: slice | None) -> str | None:
    if rows is None:
        return None
    ends = ("" if end is None else str(end) for end in (rows.start, rows.stop, rows.step))
    return ":".join(ends).removesuffix(":" if rows.step is None else "")


def _data_hash(sets: Sequence[Dataset]) -> str:
    """Hash the values as loaded, so the way that a table was saved does not change it."""
    digest = hashlib.sha256()
    for data in sets:
        digest.update(json.dumps([data.classes, data.categories]).encode())
        for part in filter(None, (data.train, data.test)):
            digest.update(f"{part.features.shape} {part.features.dtype.name}".encode())
            for chunk in slices(len(part.rows), 2**22 // part.features.shape[1]):
                digest.update(np.ascontiguousarray(part.features[chunk]).data)
            for values in (part.targets, part.groups, part.times):
                digest.update(b"" if values is None else values.astype("<f8").data)
    return digest.hexdigest()
