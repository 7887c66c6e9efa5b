"""`knn predict`: train on all the training rows, and predict new ones."""

import sys
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from knncli.columns.dataset import Dataset
from knncli.commands import wording
from knncli.commands.config import ConfigOptions
from knncli.commands.evaluate import ProbaOptions, range_columns
from knncli.commands.explanation import Explanation, Voters, deciding_columns
from knncli.commands.formats import Columns, probability_columns, rows_of
from knncli.commands.job import (
    Files,
    Job,
    JsonOptions,
    Provenance,
    Result,
    csv_path,
    load_data,
    out_option,
)
from knncli.commands.saved import SavedChoice, SavedOptions, given_of, with_saved
from knncli.evaluation.conformal import Ranges
from knncli.evaluation.dependence import Dependence
from knncli.evaluation.experiment import make_models, scores_named
from knncli.evaluation.options import ScoreOptions, SeedOptions, SpeedOptions
from knncli.evaluation.runner import BYTES_PER_NEIGHBOUR, check_k, open_runner
from knncli.evaluation.selection import Chooser
from knncli.evaluation.splits import Fold
from knncli.io.options import DataOptions, InputOptions
from knncli.model.model import Model
from knncli.model.options import ChoosingOptions
from knncli.model.predictions import Predictions
from knncli.options import SWITCH, Option, Section
from knncli.resources import check_fits_in_memory

BYTES_PER_CELL = 64  # of the output: its value, its text, and the copies made as it is written
JSON_BYTES_PER_CELL = 600  # Python holds each name and value several times over
NEW_ROWS = Fold(part="queries")


@dataclass(frozen=True, eq=False)
class PredictOptions(
    JsonOptions,
    ProbaOptions,
    SpeedOptions,
    ScoreOptions,
    SeedOptions,
    SavedOptions,
    ConfigOptions,
    ChoosingOptions,
    InputOptions,
    DataOptions,
):
    data: Option[Any] = DataOptions.variant("data", is_required=False)
    _: KW_ONLY
    input: Option[Any] = InputOptions.variant("input", is_required=True)
    explain: Option[bool] = Option(
        Section.OUTPUT,
        SWITCH,
        "Add each neighbour's row number (counting from 0), label and distance to the predictions. "
        "On a terminal, show each prediction beside its neighbours and the columns that decided.",
        False,
    )
    out: Option[str | None] = out_option("Write the CSV here instead of printing it.")


class PredictJob(Job):
    """Train on a data set and predict new rows.

    The output is a CSV with one row for each of them, in order.

    \b
    Example:
      knn predict --dataset iris --input new-flowers.csv --proba --explain
    """

    options: PredictOptions

    def check(self) -> None:
        options, self.saved = with_saved(self.options)
        self.options = options
        self.data = data = load_data(options, self.console)
        self.models = models = make_models(options, data, options.search)
        task, k = models[0].task, options.k[-1]
        self.console.note(wording.about_data(data, task))
        self.console.note(f"Model: {', '.join(wording.about_models(models))}")
        options.check_suits(task)
        check_k(k, len(data.train.rows), f"of {data.name}")
        self.dependence = Dependence(data, self.console, options.threads)
        self.chooser: Chooser | SavedChoice = (
            SavedChoice(self.saved.restored(models, data))
            if self.saved
            else Chooser(
                self.dependence, models, scores_named(options.score, task)[0], options.seed
            )
        )
        count = len(NEW_ROWS.tested_positions(data))
        self.queries = count + self.chooser.check(NEW_ROWS)
        cells = 4 * k * options.explain + len(task.classes) * options.proba
        output = cells * (JSON_BYTES_PER_CELL if options.json else BYTES_PER_CELL)
        check_fits_in_memory(count, k, BYTES_PER_NEIGHBOUR + output // k)

    def files(self) -> Files:
        out = self.options.out
        return [] if out is None or out == "-" else [(csv_path(out), "csv")]

    def printed(self) -> str | None:
        if self.options.json or self.files():
            return "json" if self.options.json else None
        is_read_by_a_person = self.options.out is None and sys.stdout and sys.stdout.isatty()
        return "report" if self.options.explain and is_read_by_a_person else "csv"

    def run(self) -> "Prediction":
        options, data = self.options, self.data
        batches: list[Predictions] = []
        voters: list[Voters] = []
        kept = self.saved.calibration if self.saved else None
        ranges = Ranges(options.interval, self.dependence, options.seed, kept)
        deciding = None
        with open_runner(options, self.console, self.queries) as runner:
            model = self.chooser.choose(runner, NEW_ROWS)
            (k,) = model.options.k
            listed = ranges.prepare(runner, NEW_ROWS, model)
            is_shown = self.printed() == "report"
            needs_proba = options.proba or (is_shown and bool(data.classes))
            for found in runner.search(data, NEW_ROWS, [model], listed, needs_proba):
                batches += model.predict(found, [k])
                ranges.add(found, batches[-1].predicted)
                if options.explain:
                    near, shares_ties = found.near, options.distance_tie == "share"
                    counts = near.voter_counts(k) if shares_ties else np.full(len(near.rows), k)
                    voters.append(
                        Voters(found.training_positions(k), near.distances[:, :k], counts)
                    )
            if is_shown:
                deciding = deciding_columns(runner, data, model)
        data.check_unchanged()
        settings = {"k": k, "window": model.options.window}
        chosen = {name: settings[name] for name in settings if len(getattr(options, name)) > 1}
        for name, value in chosen.items():
            self.console.note(f"Chose {name} = {value} by cross-validation on the training rows.")
        return Prediction(
            data,
            model,
            k,
            chosen,
            Predictions.joined(batches),
            Voters(*map(np.concatenate, zip(*voters, strict=True))) if voters else None,
            options.proba,
            Provenance(given_of(options, self.saved), [data], self.models, options.k),
            ranges.half_widths(),
            deciding,
        )


@dataclass(repr=False)
class Prediction(Result):
    """A row for each input row, in order."""

    data: Dataset
    model: Model
    k: int
    chosen: dict[str, Any]  # the settings that were chosen among several
    predicted: Predictions
    voters: Voters | None
    lists_proba: bool
    provenance: Provenance
    half_widths: np.ndarray | None = None  # (rows,) of `--interval`
    deciding: list[list[int]] | None = None  # the columns that decided each of the first rows

    def classes(self) -> Sequence[str]:
        return self.model.task.classes

    def columns(self) -> Columns:
        data, count = self.data, len(self.predicted.predicted)
        assert data.queries is not None
        columns: dict = {"prediction": self.model.task.as_text(self.predicted.predicted)}
        if self.half_widths is not None:
            columns |= range_columns(self.model.task, self.predicted.predicted, self.half_widths)
        if self.lists_proba and self.predicted.probabilities:
            columns |= probability_columns(self.predicted.probabilities, count, self.classes())
        if self.voters:
            columns |= self._explanation(self.voters)
        columns |= {f"chosen_{name}": [value] * count for name, value in self.chosen.items()}
        carried: dict = dict(data.queries.kept)
        if data.id_name and data.queries.ids is not None:
            carried = {data.id_name: data.queries.ids} | carried
        kept: dict = {}
        for name, cells in carried.items():
            heading = name
            while heading in columns or heading in kept or (heading != name and heading in carried):
                heading = f"input_{heading}"
            kept[heading] = cells
        return kept | columns

    def report(self) -> str:
        if self.voters is None or self.deciding is None:
            return ""
        shown = self.predicted, self.half_widths, self.voters, self.deciding
        return Explanation(self.data, *shown).text()

    def document(self) -> dict:
        return {"rows": rows_of(self.columns())} | self.provenance.document()

    def _explanation(self, voters: Voters) -> Columns:
        train, columns = self.data.train, dict[str, Any]()
        for place, positions in enumerate(voters.positions.T):
            explained: dict = {"row": train.rows[positions]}
            explained |= {} if train.ids is None else {"id": train.ids[positions]}
            explained["label"] = self.model.task.as_text(train.targets[positions])
            if self.data.texts:
                explained["text"] = self.data.text_of(train.features[positions])
            explained["distance"] = voters.distances[:, place]
            columns |= {f"neighbour_{place + 1}_{name}": cells for name, cells in explained.items()}
        return columns | {"voters": voters.counts}
