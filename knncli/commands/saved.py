"""A fitted model, and its file: a zip of one JSON document and `.npy` arrays.

The file holds no pickle and no code. Steps are made again from the options, and then get back the
attributes that their `fit` set. docs/models.md describes the format.
"""

import io
import json
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from knncli import __version__
from knncli.columns.dataset import Dataset, Part
from knncli.columns.encoder import Encoder
from knncli.commands.config import ConfigPath
from knncli.errors import InputError
from knncli.evaluation.conformal import Calibration
from knncli.evaluation.runner import Runner
from knncli.evaluation.splits import Fold
from knncli.files import record_reads
from knncli.io import limits
from knncli.io.options import DataOptions
from knncli.io.source import FormatError, unreadable_as
from knncli.model.model import Model, task_of
from knncli.model.options import ChoosingOptions
from knncli.model.pipeline import Fitted, Pipeline, PreparedRows
from knncli.options import INPUT, Option, Options, Section, ValueKind
from knncli.search.space import Space

FORMAT = 1
DOCUMENT = "model.json"
READING = ("encoding", "sep", "decimal", "header")  # they hold for an input too, unless it is told

JobOptions = TypeVar("JobOptions", bound="SavedOptions")


@dataclass(frozen=True, eq=False)
class SavedModel:
    """All that predicting needs.

    Args:
        data: The training rows as they were loaded, with the encoder and no other part.
        given: The options of the model and of the columns that it was fitted with.
        chosen: Its k and its window, which `given` may list several of.
        states: For each step, its class's name and the attributes that `fit` set.
        space: The fields of the `Space` in which the `prepared` (rows, columns) are compared.
        tuned_on: As in the `--config` file, or None if there was none.
    """

    data: Dataset
    given: dict[str, Any]
    chosen: dict[str, Any]
    states: list[tuple[str, dict[str, Any]]]
    space: dict[str, Any]
    prepared: np.ndarray
    calibration: Calibration | None
    tuned_on: tuple[int, ...] | None
    searchers: dict | None = None  # those that are kept between calls, if any are

    def restored(self, models: Sequence[Model], data: Dataset) -> Model:
        """Make the chosen one of the models fitted. `data` has the rows to predict too."""
        model = next(m for m in models if m.options.window == self.chosen["window"])
        if [type(step).__name__ for step in model.steps] != [name for name, _ in self.states]:
            raise InputError(
                "These rows need a step that the model was not fitted with, as missing pixels do. "
                "Fill them in, or give --dataset in place of --model."
            )
        for step, (_, state) in zip(model.steps, self.states, strict=True):
            vars(step).update(state)
        pipeline = Pipeline(model.steps, Space(model.space.metric, **self.space))
        rows = PreparedRows(data.train.features, None, pipeline, pipeline.copies, self.prepared)
        options = replace(model.options, k=self.chosen["k"])
        return replace(model, options=options, fitted=Fitted(rows, self.searchers))

    def as_bytes(self) -> bytes:
        assert self.data.encoder is not None
        arrays: list[np.ndarray] = []
        # A file that is passed on should not say where its rows were kept.
        encoder = replace(self.data.encoder, source=f"the model of {self.data.name!r}")
        data = _fields(self.data, "test", "queries", "mapped")
        data |= {"train": _fields(self.data.train), "encoder": encoder.to_json()}
        is_same = self.prepared is self.data.train.features
        content = (
            _fields(self, "searchers") | {"data": data} | ({"prepared": None} if is_same else {})
        )
        document = {"format": FORMAT, "version": __version__} | _packed(content, arrays)["dict"]
        file = io.BytesIO()
        with zipfile.ZipFile(file, "w") as archive:  # a bare ZipInfo has no date
            archive.writestr(zipfile.ZipInfo(DOCUMENT), json.dumps(document))
            for number, array in enumerate(arrays):
                with archive.open(
                    zipfile.ZipInfo(f"{number}.npy"), "w", force_zip64=True
                ) as member:
                    np.save(member, array, allow_pickle=False)
        return file.getvalue()


def read_model(path: Path) -> SavedModel:
    source = f"the model {str(path)!r}"
    record_reads([path])
    with unreadable_as(source), zipfile.ZipFile(path) as archive:
        limits.check_unpacked(source, sum(each.file_size for each in archive.infolist()))
        if DOCUMENT not in archive.namelist():
            raise FormatError("it is a zip file, but not one that `knn fit` wrote")
        document = json.loads(archive.read(DOCUMENT))
        if (found := document.pop("format")) != FORMAT:
            raise FormatError(
                f"it has format {json.dumps(found)[:20]}, and this knn reads format {FORMAT}. "
                "Upgrade knn, or fit the model again"
            )
        del document["version"]
        names = set(archive.namelist()) - {DOCUMENT}
        # Reading a member whole is what checks its sum.
        arrays = {n: np.load(io.BytesIO(archive.read(n)), allow_pickle=False) for n in names}
        content = _unpacked({"dict": document}, arrays)
        data = content["data"]
        data |= {"train": Part(**data["train"]), "encoder": Encoder.from_json(data["encoder"])}
        content["data"] = Dataset(test=None, **data)
        if content["prepared"] is None:
            content["prepared"] = content["data"].train.features
        content["calibration"] = content["calibration"] and Calibration(*content["calibration"])
        _check_is_whole(saved := SavedModel(**content))
    return saved


def _check_is_whole(saved: SavedModel) -> None:
    """The zip's checksums find a damaged byte. This finds parts that do not go together."""
    data, train = saved.data, saved.data.train
    options = ChoosingOptions(**_among(saved.given, ChoosingOptions))
    task = task_of(options, data, None)
    model = saved.restored([Model.of(each, data, task, None) for each in options.models()], data)
    assert model.fitted is not None and data.encoder is not None
    pipeline = model.fitted.rows.pipeline
    width = pipeline.transform(train.features[:1]).shape[1]
    lengths = {len(each) for each in vars(train).values() if isinstance(each, np.ndarray)}
    if (
        lengths != {len(train.features)}
        or saved.prepared.shape != (len(train.features) * pipeline.copies, width)
        or train.features.shape[1] != len(data.encoder.feature_names)
        or (
            data.classes and not 0 <= train.targets.min() <= train.targets.max() < len(data.classes)
        )
    ):
        raise FormatError("its arrays do not go together")


def _fields(record: Any, *left_out: str) -> dict[str, Any]:
    return {f.name: getattr(record, f.name) for f in fields(record) if f.name not in left_out}


def _packed(value: Any, arrays: list[np.ndarray]) -> Any:
    """Turn a value into JSON. What JSON lacks becomes an object with one key, which names its type."""
    if isinstance(value, np.ndarray):
        if value.dtype == object:
            return {"texts": value.tolist()}
        arrays.append(value)
        return {"array": f"{len(arrays) - 1}.npy"}
    if isinstance(value, dict):
        return {"dict": {name: _packed(each, arrays) for name, each in value.items()}}
    if isinstance(value, slice):
        return {"slice": [value.start, value.stop, value.step]}
    if isinstance(value, list | tuple):
        items = [_packed(each, arrays) for each in value]
        return items if isinstance(value, list) else {"tuple": items}
    return value.item() if isinstance(value, np.generic) else value


def _unpacked(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    if not isinstance(value, dict):
        return [_unpacked(each, arrays) for each in value] if isinstance(value, list) else value
    ((kind, content),) = value.items()
    if kind == "dict":
        return {name: _unpacked(each, arrays) for name, each in content.items()}
    if kind == "tuple":
        return tuple(_unpacked(content, arrays))
    if kind == "texts":
        return np.array(content, object)
    return slice(*content) if kind == "slice" else arrays[content]


def _among(given: dict[str, Any], options: type[Options]) -> dict[str, Any]:
    return {name: value for name, value in given.items() if name in options.declared()}


def _model(value: Any) -> Any:
    """Python may hand over the model itself."""
    value = getattr(value, "saved", value)
    return value if isinstance(value, SavedModel) else INPUT.parse(value)


@dataclass(frozen=True, eq=False, kw_only=True)
class SavedOptions(Options):
    """For a job that takes a fitted model in place of the training data."""

    model: Option[Any] = Option(
        Section.MODEL,
        ValueKind("M.knn", _model, is_read=True),
        "Use this file from `knn fit` in place of --dataset and the model options, and fit nothing.",
    )


def with_saved(options: JobOptions) -> tuple[JobOptions, SavedModel | None]:
    """Turn `--model` into the data and the options that it was fitted with."""
    if options.model is None:
        if getattr(options, "data", None) is None:
            raise InputError(f"Missing option '--dataset'. {DataOptions.declared()['data'].help}")
        return options, None
    saved = options.model
    saved = saved if isinstance(saved, SavedModel) else read_model(Path(saved).expanduser())
    changes = {"data": saved.data} | _among(saved.given, ChoosingOptions)
    changes |= {
        n: saved.given[n] for n in READING if n in saved.given and getattr(options, n) is None
    }
    if saved.tuned_on is not None:
        changes["config"] = config = ConfigPath("the model")
        config.tuned_on = saved.tuned_on
    return replace(options, **changes), saved


def given_of(options: Options, saved: SavedModel | None) -> dict[str, Any]:
    """The options that are not at their defaults, as if the model were fitted in this job."""
    return (saved.given if saved else {}) | options.changed()


@dataclass(frozen=True)
class SavedChoice:
    """Stands in for a `Chooser`, where the choice was made when the model was fitted."""

    model: Model

    def check(self, fold: Fold) -> int:
        return 0

    def choose(self, runner: Runner, fold: Fold) -> Model:
        return self.model
