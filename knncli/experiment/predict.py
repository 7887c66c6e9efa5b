"""Train on all the training rows, and predict new ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from knncli.columns.dataset import Dataset
from knncli.console import Console
from knncli.experiment.choose import Choice
from knncli.experiment.folds import Fold
from knncli.experiment.planning import (
    BYTES_PER_NEIGHBOUR,
    check_k,
    check_shares,
    load_data,
    plan_models,
    plan_scores,
)
from knncli.experiment.runner import open_runner
from knncli.model.model import Model
from knncli.model.predictions import Predictions
from knncli.report import wording
from knncli.report.prediction import Prediction, Voters
from knncli.report.record import provenance
from knncli.resources import check_fits_in_memory
from knncli.spec.jobs import PredictOptions

BYTES_PER_CELL = 64  # of the output: its value, its text, and the copies made as it is written


@dataclass(frozen=True)
class PredictionPlan:
    spec: PredictOptions
    console: Console
    data: Dataset
    model: Model
    choice: Choice

    @cached_property
    def record(self) -> dict:
        return provenance(self.spec, [self.data], [self.model], self.spec.k)

    def check_output_fits(self, bytes_per_cell: int) -> None:
        spec, count = self.spec, len(Fold(part="queries").tested_positions(self.data))
        cells = 4 * spec.k[-1] * spec.explain + len(self.model.task.classes) * spec.proba
        check_fits_in_memory(
            count, spec.k[-1], BYTES_PER_NEIGHBOUR + cells * bytes_per_cell // spec.k[-1]
        )

    def run(self) -> Prediction:
        spec, data, fold = self.spec, self.data, Fold(part="queries")
        verdicts: list[Predictions] = []
        voters: list[Voters] = []
        queries = len(fold.tested_positions(data)) + self.choice.queries
        with open_runner(spec, self.console, queries) as runner:
            k = self.choice.make(runner)
            for found in runner.search(data, fold, [self.model], k, spec.proba):
                verdicts += self.model.predict(found, [k])
                if spec.explain:
                    near, shares_ties = found.near, found.counter.rule.shares_ties
                    counts = near.voter_counts(k) if shares_ties else np.full(len(near.rows), k)
                    voters.append(
                        Voters(found.training_positions(k), near.distances[:, :k], counts)
                    )
        data.check_unchanged()
        if len(spec.k) > 1:
            self.console.note(f"Chose k = {k} by cross-validation on the training rows.")
        return Prediction(self, k=k, verdicts=Predictions.joined(verdicts), voters=_joined(voters))


def plan_prediction(spec: PredictOptions, console: Console) -> PredictionPlan:
    """Load the data, and check all that can be checked without a search."""
    data = load_data(spec, console)
    (model,) = plan_models(spec, data, spec.search)
    console.note(wording.about_data(data, model.task))
    console.note(f"Model: {', '.join(wording.about_models([model]))}")
    check_shares(model.task, spec.proba)
    check_k(spec.k[-1], len(data.train.rows), f"of {data.name}")
    choice = Choice.among(data, Fold(), model, plan_scores(spec.score, model.task)[0], spec.seed)
    plan = PredictionPlan(spec, console, data, model, choice)
    plan.check_output_fits(BYTES_PER_CELL)
    return plan


def _joined(parts: Sequence[Voters]) -> Voters | None:
    return Voters(*map(np.concatenate, zip(*parts, strict=True))) if parts else None
