"""`knn fit`: fit the encoder and the steps once, and keep them with the training rows."""

import os
from dataclasses import dataclass, fields, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from knncli.commands import wording
from knncli.commands.config import SETTINGS, ConfigOptions, ConfigPath, with_config
from knncli.commands.job import Files, Job, Provenance, Result, load_data, out_option
from knncli.commands.predict import NEW_ROWS, Prediction, PredictJob, PredictOptions
from knncli.commands.saved import SavedModel, read_model
from knncli.console import Console
from knncli.errors import InputError
from knncli.evaluation import conformal
from knncli.evaluation.dependence import Dependence
from knncli.evaluation.experiment import make_models, scores_named
from knncli.evaluation.options import ScoreOptions, SeedOptions, SpeedOptions
from knncli.evaluation.runner import check_k, open_runner
from knncli.evaluation.selection import Chooser
from knncli.files import write_atomically
from knncli.io.options import DataOptions
from knncli.model.options import ChoosingOptions
from knncli.model.pipeline import PreparedRows, fit_steps
from knncli.options import Option
from knncli.text import counted

ENDING = ".knn"


@dataclass(frozen=True, eq=False, kw_only=True)
class FitOptions(
    SpeedOptions, ScoreOptions, SeedOptions, ConfigOptions, ChoosingOptions, DataOptions
):
    out: Option[str | None] = out_option(
        "Save the model as this file, which ends in .knn. By default, it goes in results/."
    )


class FitJob(Job):
    """Fit a model once, and save it for `knn predict --model`.

    The file holds the training rows, so share it only with those who may see them.

    \b
    Example:
      knn fit --dataset wine --k 1..20 --out wine.knn
    """

    options: FitOptions
    default_ending = ENDING[1:]

    def check(self) -> None:
        options, data = self.options, load_data(self.options, self.console)
        if data.encoder is None:
            raise InputError("Only a data set that `load` made can be fitted.")
        self.data = data = replace(data, test=None, queries=None, expects_missing=True)
        self.models = models = make_models(options, data, options.search)
        check_k(options.k[-1], len(data.train.rows), f"of {data.name}")
        self.dependence = Dependence(data, self.console, options.threads)
        score = scores_named(options.score, models[0].task)[0]
        self.chooser = Chooser(self.dependence, models, score, options.seed)
        self.queries = self.chooser.check(NEW_ROWS)
        if not data.classes:
            self.queries += min(len(data.train.rows), conformal.MOST_ROWS)

    def files(self) -> Files:
        out = self.options.out
        if out is None:
            provenance = Provenance(
                self.options.changed(), [self.data], self.models, self.options.k
            )
            out = f"{provenance.default_stem('model', (5,))}{ENDING}"
        return [(_model_path(out), "knn")]

    def run(self) -> "FittedModel":
        options, data, train, calibration = self.options, self.data, self.data.train, None
        with open_runner(options, self.console, self.queries) as runner:
            model = self.chooser.choose(runner, NEW_ROWS)
            if not data.classes:
                calibration = conformal.calibrate(
                    runner, self.dependence, NEW_ROWS, model, options.seed
                )
        threads = runner.options.threads
        pipeline = fit_steps(model.steps, train.features, train.targets, None, model.space, threads)
        prepared = train.features
        if pipeline.steps:
            prepared = PreparedRows(train.features, None, pipeline, pipeline.copies)[:]
        data.check_unchanged()
        states = [
            (type(step).__name__, {n: v for n, v in vars(step).items() if _is_new(blank, n, v)})
            for step, blank in zip(pipeline.steps, model.steps, strict=True)
        ]
        kept = (*SETTINGS, "train_rows", "seed")
        given = {name: value for name, value in options.changed().items() if name in kept}
        given |= {"metric": options.metric.name} if "metric" in given else {}
        space = {each.name: getattr(pipeline.space, each.name) for each in fields(pipeline.space)}
        del space["metric"]
        chosen = {"k": model.options.k[0], "window": model.options.window}
        tuned_on = options.config.tuned_on if isinstance(options.config, ConfigPath) else None
        saved = SavedModel(data, given, chosen, states, space, prepared, calibration, tuned_on, {})
        return FittedModel(saved)


def _is_new(unfitted: object, name: str, value: Any) -> bool:
    return name != "threads" and (name not in vars(unfitted) or vars(unfitted)[name] is not value)


def _model_path(out: str) -> Path:
    if not out.lower().endswith(ENDING):
        raise InputError(f"Cannot save a model as '{out}'. Give a name that ends in {ENDING}.")
    return Path(os.path.expanduser(out))


@dataclass(repr=False)
class FittedModel(Result):
    """A model that predicts without fitting again. It keeps its index from one call to the next."""

    saved: SavedModel

    def predict(self, rows: Any, **options: Any) -> Prediction:
        """Predict new rows, as `knncli.predict` does with the same `options`."""
        given = with_config(PredictOptions.declared(), options | {"model": self, "input": rows})
        asked = PredictOptions(**given)
        return PredictJob(asked, Console(asked.quiet)).run()

    def save(self, path: str | os.PathLike) -> None:
        """Write the file for `knncli.load_model` and `knn predict --model`."""
        write_atomically({Path(path).expanduser(): self.saved.as_bytes()})

    def render(self, form: str) -> bytes:
        return self.saved.as_bytes()

    def summary(self) -> list[str]:
        data, chosen = self.saved.data, self.saved.chosen
        kept = counted(len(data.train.rows), "training row")
        return [
            wording.about_rows(data),
            f"Fitted with k = {chosen['k']}. The model holds its {kept}.",
        ]

    def _repr_html_(self) -> None:  # type: ignore[override]
        """A notebook shows the summary, since there is no table."""

    def __reduce__(self) -> tuple:
        """Pickle the bytes of its file, which every later release reads."""
        return _from_bytes, (self.saved.as_bytes(),)


def load_model(path: str | os.PathLike) -> FittedModel:
    """Read a file that `knn fit` or `.save` wrote. The result has `.predict(rows)`."""
    return FittedModel(replace(read_model(Path(path).expanduser()), searchers={}))


def _from_bytes(content: bytes) -> FittedModel:
    with TemporaryDirectory() as folder:
        (path := Path(folder, f"model{ENDING}")).write_bytes(content)
        return load_model(path)
