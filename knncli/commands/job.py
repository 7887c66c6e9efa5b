"""What every command is made of: options, a job that checks and runs them, and a result.

The command line, a `[[run]]` table and a Python call each build the same options, and give them to
the same job. Python then returns the result, and the command line writes it.
"""

import base64
import hashlib
import html
import json
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, get_type_hints

import numpy as np

from knncli import __version__
from knncli.columns.dataset import Dataset
from knncli.columns.load import TargetUse, load
from knncli.commands.config import blaming_config
from knncli.commands.formats import Columns, as_csv, as_frame, as_json
from knncli.console import Console
from knncli.errors import InputError
from knncli.evaluation.experiment import USUAL_SETTINGS, added_settings
from knncli.evaluation.options import QuietOptions
from knncli.io.options import LoadOptions
from knncli.io.registry import REGISTRY
from knncli.model.model import Model
from knncli.model.options import GRID, ModelOptions
from knncli.model.preprocessing import automatic_scale
from knncli.options import OUTPUT, SWITCH, Option, Options, Section, items
from knncli.resources import slices

if TYPE_CHECKING:
    import pandas as pd

    from knncli.plots.style import Chart

DEFAULT_FOLDER = Path("results")
CHART_FORMS = ("png", "svg", "pdf")

Files = list[tuple[Path, str]]
"""Each path that a command writes, with the form of the result that it gets."""


class Result:
    """A subclass gives its columns and its report, and may give a document and a figure."""

    missed_gate: str | None = None
    has_chart = False

    def columns(self) -> Columns:
        """Give the columns of the CSV, by name."""
        raise NotImplementedError

    def classes(self) -> Sequence[str]:
        """Give the labels that the columns may hold."""
        return ()

    def summary(self) -> list[str]:
        """Say in a few lines what came out."""
        return []

    def brief(self) -> list[str]:
        """Say it in one line if possible, for `knn run`. Any cautions follow."""
        return self.summary()

    def report(self) -> str:
        """Give the text that the command prints."""
        return "\n".join(self.summary())

    def document(self) -> dict:
        """Give the content of the JSON file."""
        raise NotImplementedError

    def figure(self) -> "Chart":
        """Draw the chart, as a matplotlib figure."""
        raise TypeError("This result has no chart.")

    @cached_property
    def table(self) -> "pd.DataFrame":
        """The rows of the CSV, as a data frame."""
        return as_frame(self.columns(), self.classes())

    def render(self, form: str) -> bytes:
        """Give the bytes of one form: "csv", "json", "png", "svg" or "pdf"."""
        if form in CHART_FORMS:
            return self.figure().as_bytes(form)
        return as_json(self.document()) if form == "json" else as_csv(self.columns())

    def chunks(self, form: str) -> Iterable[bytes]:
        """Give the same bytes in pieces. A result that may outgrow memory makes each on request."""
        return [self.render(form)]

    def __repr__(self) -> str:
        return self.report() or repr(self.table)

    def _repr_html_(self) -> str:
        """Show the result in a notebook."""
        parts = [f"<p>{'<br>'.join(map(html.escape, self.summary()))}</p>"]
        if self.has_chart:
            picture = base64.b64encode(self.render("png")).decode()
            parts.append(f'<img src="data:image/png;base64,{picture}" style="max-width:45em">')
        return "".join([*parts, self.table.to_html(max_rows=40, max_cols=30, index=False)])


class Job:
    """One command. A subclass's docstring is its `--help`, and its `options` name their class.

    Making a job loads its data and checks all that can be checked without a search, which is how
    `knn run` checks every file before it runs any.

    Attributes:
        default_ending: That of its output under `knn run`, where the config names none.
    """

    options: QuietOptions
    default_ending: ClassVar[str] = "csv"

    def __init__(self, options: Any, console: Console) -> None:
        self.options, self.console = options, console
        self.check()

    @classmethod
    def options_type(cls) -> type[QuietOptions]:
        return get_type_hints(cls)["options"]

    def check(self) -> None:
        """Load the data, and raise `InputError` for whatever cannot work."""

    def check_input(self, path: Path) -> None:
        """Check a file that is read only by `run`, since an earlier job may still write it."""

    def run(self) -> Result:
        raise NotImplementedError

    def files(self) -> Files:
        return []

    def printed(self) -> str | None:
        """Name what goes to standard output: "report", a form of the result, or None."""
        return "json" if getattr(self.options, "json", False) else "report"


def load_data(
    options: Options, console: Console, target: TargetUse = "required", **changes: Any
) -> Dataset:
    """Load the data that a command's options name."""
    metrics = items(getattr(options, "metric", ()))
    is_series = any(metric.is_for_series for metric in metrics)
    with blaming_config(options):
        asked, threads = LoadOptions.of(options, **changes), getattr(options, "threads", None)
        return load(asked, console, target, threads, is_series=is_series)


def out_option(text: str, section: Section = Section.COMMON) -> Option[Any]:
    """Declare an option that names what is written."""
    return Option(section, OUTPUT, text, in_python=False)


@dataclass(frozen=True, eq=False, kw_only=True)
class JsonOptions(Options):
    json: Option[bool] = Option(
        Section.OUTPUT,
        SWITCH,
        "Print the results as JSON instead of the usual output.",
        False,
        in_python=False,
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class ReportOptions(JsonOptions):
    """The output of a command that writes a CSV, a JSON record and a chart."""

    out: Option[str | None] = out_option(
        "Save PATH.csv, PATH.json and PATH.png. End PATH in .svg or .pdf for that kind of "
        "chart. By default, the files go in results/."
    )
    plot: Option[bool] = Option(
        Section.OUTPUT,
        SWITCH,
        "Whether to save the chart. By default, it is saved.",
        True,
        in_python=False,
    )

    def files(self, default_stem: Path) -> Files:
        forms = ["csv", "png", "json"] if self.plot else ["csv", "json"]
        return files_of_stem(self.out, default_stem, forms)


@dataclass(frozen=True, eq=False, kw_only=True)
class ChartOptions(Options):
    """The output of a command that draws one chart."""

    out: Option[str | None] = out_option(
        "Save the chart as this file. It may end in .png, .svg or .pdf. By default, a PNG goes "
        "in results/."
    )


@dataclass(frozen=True)
class Provenance:
    """How a result came about. It names no folder.

    Args:
        given: The options that are not at their defaults.
    """

    given: dict[str, Any]
    sets: Sequence[Dataset]
    models: Sequence[Model]
    ks: Sequence[int]

    def document(self) -> dict:
        """Give the keys that every JSON result has."""
        return {"settings": self._settings, "data_hash": self.data_hash, "version": __version__}

    def default_stem(self, kind: str, usual_ks: Sequence[int], *more: Any) -> Path:
        """Give `results/<dataset>-<kind>`, and a hash unless a built-in set has default settings.

        `more` is whatever else decides the result, with None for a default.
        """
        settings, given = self._settings, self.given
        name = re.sub(r"[^\w.-]+", "-", settings["dataset"]).strip(".-")[:48] or "data"
        deciding = {*LoadOptions.declared(), *ModelOptions.declared(), *settings}
        is_default = (
            isinstance(given["data"], str)
            and given["data"] in REGISTRY
            and (deciding - {"data", "k", "scale"}).isdisjoint(given)
            and all(each is None for each in more)
            and list(self.ks) == list(usual_ks)
            and settings["scale"] == [automatic_scale(self.sets[0], ModelOptions().metric, None)]
        )
        digest = "" if is_default else f"-{short_hash(settings, self.data_hash, *more)}"
        return DEFAULT_FOLDER / f"{name}-{kind}{digest}"

    @cached_property
    def _settings(self) -> dict[str, Any]:
        data, first, given = self.sets[0], self.models[0], self.given
        others = (
            "interval",
            "grey",
            "time",
            "independent",
            "sample",
            "sample_per_class",
            "repeats",
            "score",
            "train_score",
        )

        def each(name: str) -> list[str]:
            return list(dict.fromkeys(str(getattr(model.options, name)) for model in self.models))

        return {
            "dataset": ", ".join(one.name for one in self.sets),
            "target": data.target,
            "task": first.task.name,
            "features": None if data.image_shape else data.feature_names,
            "image_shape": data.image_shape,
            "group": given.get("group"),
            "train_rows": _slice_text(given.get("train_rows")),
            "test_rows": _slice_text(given.get("test_rows")),
            "k": self.ks,
            **{name: each(name) for name in GRID},
            **{name: getattr(first.options, name) for name in USUAL_SETTINGS[1 + len(GRID) :]},
            "folds": given.get("folds"),
            "test_size": given.get("test_size"),
            "seed": given.get("seed", 0),
            **added_settings(given, first.task),
            **{name: given[name] for name in others if name in given},
        }

    @cached_property
    def data_hash(self) -> str:
        """Hash the values as loaded, so the way that a table was saved does not change it."""
        digest = hashlib.sha256()
        for data in self.sets:
            digest.update(json.dumps([data.classes, data.categories]).encode())
            for part in filter(None, (data.train, data.test)):
                digest.update(
                    json.dumps(data.text_of(part.features)).encode() if data.texts else b""
                )
                digest.update(f"{part.features.shape} {part.features.dtype.name}".encode())
                for chunk in slices(len(part.rows), 2**22 // part.features.shape[1]):
                    digest.update(np.ascontiguousarray(part.features[chunk]).data)
                for values in (part.targets, part.groups, part.times):
                    digest.update(b"" if values is None else values.astype("<f8").data)
        return digest.hexdigest()


def files_of_stem(out: str | None, default_stem: Path, forms: Sequence[str]) -> Files:
    """Name a file for each form. An `out` that ends in a slash is a folder for the default name.

    Where a chart is among the forms, an `out` such as `z.svg` chooses its kind.
    """
    stem, chart = str(default_stem), "png"
    if out is not None:
        stem = os.path.expanduser(out)
        if os.path.basename(stem) in ("", ".", ".."):
            stem = str(Path(stem, default_stem.name))
        elif ending := re.search(r"\.(csv|json|html|png|svg|pdf)$", stem, re.IGNORECASE):
            stem = stem[: ending.start()]
            chart = ending[1].lower() if ending[1].lower() in CHART_FORMS else chart
    forms = [chart if form == "png" else form for form in forms]
    return [(Path(f"{stem}.{form}"), form) for form in forms]


def csv_path(out: str) -> Path:
    if re.search(r"(^-|[/\\]|\.(gz|bz2|xz|zip|xlsx?|parquet|tsv|json))$", out, re.IGNORECASE):
        raise InputError(
            f"Cannot write a plain CSV file as '{out}'. Give a name that ends in .csv."
        )
    return Path(os.path.expanduser(out))


def chart_file(out: str | None, default_stem: Path) -> tuple[Path, str]:
    """Name a chart's file and its form, which is PNG where `out` has no ending."""
    ending = Path(out or "").suffix[1:]
    if out is None or not ending:
        return files_of_stem(out, default_stem, ["png"])[0]
    if ending.lower() not in CHART_FORMS:
        raise InputError(f"Cannot draw '{out}': the name must end in .png, .svg or .pdf.")
    return Path(os.path.expanduser(out)), ending.lower()


def short_hash(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()[:8]


def _slice_text(rows: slice | None) -> str | None:
    if rows is None:
        return None
    ends = ("" if end is None else str(end) for end in (rows.start, rows.stop, rows.step))
    return ":".join(ends).removesuffix(":" if rows.step is None else "")
