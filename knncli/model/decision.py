"""The table of decision rules: how a query's neighbours become its prediction."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from knncli.model import plane
from knncli.model.pipeline import PreparedRows
from knncli.model.predictions import Verdicts
from knncli.model.votes import Poll

if TYPE_CHECKING:
    from knncli.model.model import Model
    from knncli.spec.model import ModelSpec


class Surroundings(NamedTuple):
    """This is all that a rule may read about a run of queries.

    Args:
        poll: Their neighbours, with the ballots that those cast.
        queries: (queries, columns), prepared.
        rows: The prepared training rows, which `poll.near.rows` counts in.
        targets: (rows.originals,) the class numbers or amounts of those rows.
    """

    poll: Poll
    queries: np.ndarray
    rows: PreparedRows
    targets: np.ndarray
    threads: int


@dataclass(frozen=True)
class DecisionRule:
    """One entry is one choice of `--rule`.

    Args:
        vote: It gives the verdicts for each of the rising ks. They are read only after the last
            fold is searched, so what it returns must not hold on to the training rows.
        check: It raises `InputError` for options that the rule cannot serve.
    """

    vote: Callable[[Surroundings, "Model", Sequence[int]], Iterator[Verdicts]]
    check: Callable[["ModelSpec"], None] = lambda spec: None


def _count_ballots(around: Surroundings, model: "Model", ks: Sequence[int]) -> Iterator[Verdicts]:
    return model.task.vote(around.poll, model.weighting, ks)


RULES = {
    "vote": DecisionRule(_count_ballots),
    "plane": DecisionRule(plane.vote, plane.check),
}
