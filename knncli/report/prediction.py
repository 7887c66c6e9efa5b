"""The result of predicting new rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from knncli.model.predictions import Predictions, Probabilities
from knncli.report.formats import Columns, rows_of
from knncli.report.result import Result

if TYPE_CHECKING:
    from knncli.experiment.predict import PredictionPlan


class Voters(NamedTuple):
    """These explain the votes.

    Args:
        positions, distances: (queries, k) the neighbours' places in the training part, and how
            far they are.
        counts: (queries,) how many rows voted, which is over k where a tie shared the last votes.
    """

    positions: np.ndarray
    distances: np.ndarray
    counts: np.ndarray


@dataclass(repr=False)
class Prediction(Result):
    """This has a row for each input row, in order."""

    plan: "PredictionPlan"
    k: int
    verdicts: Predictions
    voters: Voters | None

    def classes(self) -> Sequence[str]:
        return self.plan.model.task.classes

    def columns(self) -> Columns:
        data, count = self.plan.data, len(self.verdicts.predicted)
        assert data.queries is not None
        columns: dict = {"prediction": self.plan.model.task.as_text(self.verdicts.predicted)}
        if self.plan.spec.proba and self.verdicts.probabilities:
            columns |= share_columns(self.verdicts.probabilities, count, self.classes())
        if self.voters:
            columns |= self._explanation(self.voters)
        if len(self.plan.spec.k) > 1:
            columns["chosen_k"] = [self.k] * count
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

    def document(self) -> dict:
        return {"rows": rows_of(self.columns())} | self.plan.record

    def _explanation(self, voters: Voters) -> Columns:
        train, columns = self.plan.data.train, dict[str, Any]()
        for place, positions in enumerate(voters.positions.T):
            explained: dict = {"row": train.rows[positions]}
            explained |= {} if train.ids is None else {"id": train.ids[positions]}
            explained["label"] = self.plan.model.task.as_text(train.targets[positions])
            explained["distance"] = voters.distances[:, place]
            columns |= {f"neighbour_{place + 1}_{name}": cells for name, cells in explained.items()}
        return columns | {"voters": voters.counts}


def share_columns(
    shares: Probabilities, count: int, classes: Sequence[str]
) -> dict[str, np.ndarray]:
    """Give a (count,) column `proba_<class>` for each class."""
    by_class = shares.dense(count, len(classes)).T
    return {f"proba_{name}": values for name, values in zip(classes, by_class, strict=True)}
