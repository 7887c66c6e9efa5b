"""Write a model and the roles of its columns as the flat TOML file that `--config` reads."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from knncli.columns.dataset import Dataset
from knncli.io.options import DataOptions
from knncli.model.model import Model
from knncli.model.options import GRID
from knncli.model.tasks import Task
from knncli.spec.config import SETTINGS, TUNED_ON
from knncli.text import printable

_ALWAYS_WRITTEN = ("k", *GRID)


def model_settings(model: Model, names: Iterable[str] = ()) -> dict[str, Any]:
    """Give the named options, or else the main ones and any others in use, as plain values."""
    plain = vars(model.options) | {"k": model.options.k[0], "metric": model.options.metric.name}
    return {name: plain[name] for name in names or (*_ALWAYS_WRITTEN, *model.options.changed())}


def column_settings(spec: DataOptions, data: Dataset, task: Task) -> dict[str, Any]:
    """Give the column options in use. Those that were guessed are stated, so they cannot drift."""
    stated: dict[str, Any] = {}
    if data.has_target_column:
        stated["target"] = data.target
    given = {
        name: value for name, value in DataOptions.of(spec).changed().items() if name in SETTINGS
    }
    return given | stated | {"task": task.name}


def as_toml(remarks: Sequence[str], groups: Sequence[Mapping], marks: Sequence[int]) -> str:
    """Write comments, then each group of options as a paragraph, and then the marks."""
    paragraphs = [[f"# {printable(remark)}" for remark in remarks]]
    for group in groups:
        paragraphs.append([f"{name.replace('_', '-')} = {_literal(group[name])}" for name in group])
    if marks:
        paragraphs.append(
            [
                "# This lets `knn evaluate` say when it scores the rows that made the choice.",
                f'{TUNED_ON} = "{"".join(f"{mark:08x}" for mark in marks)}"',
            ]
        )
    return "\n\n".join("\n".join(lines) for lines in paragraphs) + "\n"


def _literal(value: Any) -> str:
    """TOML reads JSON's text, numbers and lists, but wants the delete character escaped too."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
