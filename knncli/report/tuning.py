"""The result of `tune`."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from knncli.evaluation.scores import Score
from knncli.model.model import Model
from knncli.report import wording
from knncli.report.evaluation import Evaluation
from knncli.report.formats import Columns, Row, columns_of
from knncli.report.result import Result
from knncli.report.settings import as_toml, column_settings, model_settings

if TYPE_CHECKING:
    import pandas as pd

    from knncli.experiment.tune.plan import TuningPlan
    from knncli.experiment.tune.trials import Trial
    from knncli.plots.style import Chart

PRINTED_TRIALS, PRINTED_COLUMNS, DRAWN_BARS = 6, 8, 20
TOO_SMALL = (
    "There are too few training rows, groups or times to tune on, so these are the defaults."
)


@dataclass(repr=False)
class Tuning(Result):
    """`.table` lists what was tried. Its scores made the choice; `.evaluation` has a fair one.

    Args:
        trials: The chosen one, and then the others, best first.
        guide: The score that they were ranked by.
        evaluation: The score on rows that took no part in the choice that predicted them.
        importance: How much worse the guide gets when a column is shuffled, largest first.
        marks: The hashes of some rows that made the choice.
    """

    plan: "TuningPlan"
    model: Model
    trials: list["Trial"]
    guide: Score
    evaluation: Evaluation
    importance: dict[str, float]
    marks: list[int]

    def __post_init__(self) -> None:
        self.missed_gate, self.has_chart = self.evaluation.missed_gate, bool(self.trials)

    @property
    def settings(self) -> dict[str, Any]:
        """These keywords give the chosen model to `predict` or any other call."""
        return model_settings(self.model)

    @property
    def score(self) -> float:
        """This is the first score, on rows that took no part in the choice."""
        return self.evaluation.row[self._score.column]

    @property
    def predictions(self) -> "pd.DataFrame":
        """These are the predictions that `score` rests on."""
        return self.evaluation.predictions

    @property
    def toml(self) -> str:
        """This is the text of the file for `--config`."""
        data = self.plan.experiment.data
        remarks = [
            f"Chosen by `knn tune` on {data.name}. Give this file to a command with --config."
        ]
        remarks.append(f"{self._fair_rows()}: {self._fair_score()}." if self.trials else TOO_SMALL)
        columns = column_settings(self.plan.spec, data, self.model.task)
        return as_toml(remarks, [columns, self.settings], self.marks)

    def render(self, form: str) -> bytes:
        if form == "predictions":
            return self.evaluation.render(form)
        return self.toml.encode() if form == "toml" else super().render(form)

    def columns(self) -> Columns:
        return columns_of(self._rows)

    def document(self) -> dict:
        document = {"choice": self.settings, "is_tuned": bool(self.trials)}
        document |= self.evaluation.document()
        return document | {"trials": self._rows, "importance": self.importance}

    def summary(self) -> list[str]:
        lines = [f"Choice: {_described(self.model)}", *([] if self.trials else [TOO_SMALL]), ""]
        return [*lines, f"{self._fair_rows()}:", *self.evaluation.summary()[1:]]

    def report(self) -> str:
        experiment, bench = self.plan.experiment, self.plan.final.bench
        lines = [wording.about_data(experiment.data, experiment.task), ""]
        if bench:
            lines += [
                f"Tried {len(self.trials)} settings, each at its best k, on "
                f"{len(bench.positions):,} training rows ({bench.name}).",
                "These scores were used to choose, so they are optimistic. * marks the choice: "
                "the simplest setting that is about as good as the best.",
                self._leaders(),
                "",
            ]
        if self.importance:
            leading = list(self.importance.items())[:PRINTED_COLUMNS]
            harms = [["", name, f"{harm:.3g}"] for name, harm in leading]
            lines += [f"Columns that mattered ({self._harm()}):", wording.table(harms, "<<<"), ""]
        return "\n".join([*lines, *self.summary()])

    def figure(self) -> "Chart":
        """Draw the columns that mattered or, for images, the settings that were tried."""
        from knncli.plots.evaluation import draw_bars

        if not self.trials:
            raise TypeError(f"There is no chart. {TOO_SMALL}")
        name, cautions = self.plan.experiment.data.name, self.evaluation.cautions()
        title = [f"Choice: {_described(self.model)}", f"{self._fair_rows()}: {self._fair_score()}"]
        if not self.importance:
            trials = self.trials[:DRAWN_BARS]
            return draw_bars(
                [(_described(trial.model), trial.guide.value) for trial in trials],
                f"{wording.sentence(self.guide.label)} on training rows "
                f"({'lower' if self.guide.is_loss else 'higher'} is better)",
                [f"Settings tried on {name}", *title],
                cautions,
            )
        count, drawn = len(self.plan.experiment.data.feature_names), len(self.importance)
        which = f"The {drawn} of {count:,} columns" if count > drawn else "Columns"
        heading = f"{which} that mattered in {name}"
        axis_name = wording.sentence(self._harm())
        return draw_bars(list(self.importance.items()), axis_name, [heading, *title], cautions)

    @property
    def _score(self) -> Score:
        return self.plan.experiment.scores[0]

    @cached_property
    def _rows(self) -> list[Row]:
        """Lay out the trials. A setting has a column only if some trial uses it."""
        models = [trial.model for trial in self.trials] or [self.model]
        names = dict.fromkeys(name for model in models for name in model_settings(model))
        rows = [{"chosen": model is self.model} | model_settings(model, names) for model in models]
        for row, trial in zip(rows, self.trials, strict=False):
            row[f"tuning_{self.guide.column}"] = trial.guide.value
            row[f"tuning_{self._score.column}"] = trial.score.value
        return rows

    def _leaders(self) -> str:
        scores = list(dict.fromkeys([self.guide, self._score]))
        lines = [["", *(score.label for score in scores), "setting"]]
        for trial in self.trials[:PRINTED_TRIALS]:
            figures = map(wording.figure, (trial.guide.value, trial.score.value), scores)
            lines.append(["*" * (trial.model is self.model), *figures, _described(trial.model)])
        return wording.table(lines, f"<{'>' * len(scores)}<")

    def _harm(self) -> str:
        change = "rise" if self.guide.is_loss else "fall"
        return f"{change} in {self.guide.label} when the column is shuffled"

    def _fair_rows(self) -> str:
        split = self.plan.experiment.split
        if split.name == wording.OWN_ROWS:
            return f"On {len(split.positions):,} of the training rows"
        again = ", tuned afresh in each" if len(self.plan.outer) > 1 and self.trials else ""
        return f"On {len(split.positions):,} unseen rows ({split.name}{again})"

    def _fair_score(self) -> str:
        return wording.about_score(self._score, self.evaluation.row)


def _described(model: Model) -> str:
    leaving_out = ["weights"] if model.options.rule != "vote" else []
    return ", ".join([f"k = {model.options.k[0]}", *wording.about_models([model], leaving_out)])
