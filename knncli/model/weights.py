"""The table of vote weights, and the other settings of a vote."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

DEFAULT_TEMPERATURE = 0.07


@dataclass(frozen=True)
class Weighting:
    """One entry is one choice of `--weights`. Only the ratios of a query's weights matter.

    Args:
        weigh: It maps (queries, neighbours) distances, nearest first, and `--temperature` to
            weights of the same shape. Equal distances must get equal weights.
        tapers: The weights also fall in a straight line, to 0 at the first row beyond the voters.
        has_temperature: It reads `--temperature`.
    """

    weigh: Callable[[np.ndarray, float], np.ndarray]
    tapers: bool = False
    has_temperature: bool = False


def _equal(distances: np.ndarray, temperature: float) -> np.ndarray:
    return np.ones(distances.shape)


def _inverse(distances: np.ndarray, temperature: float) -> np.ndarray:
    """These are in proportion to 1/d, yet never overflow. Exact matches share the whole vote."""
    return np.divide(distances[:, :1], distances, out=np.ones(distances.shape), where=distances > 0)


def _softmax(distances: np.ndarray, temperature: float) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.exp((distances[:, :1] - distances) / temperature)


WEIGHTS = {
    "uniform": Weighting(_equal),
    "distance": Weighting(_inverse),
    "triangular": Weighting(_equal, tapers=True),
    "softmax": Weighting(_softmax, has_temperature=True),
}


VOTE_TIES = ("nearest", "lowest", "highest")
DISTANCE_TIES = ("share", "first")


@dataclass(frozen=True)
class VoteRule:
    """A rule is fitted to one set of training rows.

    Args:
        class_sizes: (classes,) what each class's votes are divided by, to balance the classes.
        positive: The class of interest, where there are two.
        threshold: The share of the vote from which `positive` is predicted.
        needs_proba: Every class's share is wanted, and not only the winner.
        tapers: Some weighting needs the distance of the first row beyond the voters.
    """

    vote_tie: str = "nearest"
    distance_tie: str = "share"
    temperature: float = DEFAULT_TEMPERATURE
    class_sizes: np.ndarray | None = None
    positive: int | None = None
    threshold: float | None = None
    needs_proba: bool = False
    tapers: bool = False

    @property
    def shares_ties(self) -> bool:
        return self.distance_tie == "share"

    def balanced(self, votes: np.ndarray, classes: np.ndarray) -> np.ndarray:
        """Weigh (n,) amounts of votes for (n,) classes by the classes' sizes, if asked to."""
        return votes if self.class_sizes is None else votes / self.class_sizes[classes]

    def precedence(self, classes: np.ndarray, count: int) -> np.ndarray:
        """Rank (n,) of `count` classes by label, for a tie that nothing else settles."""
        return count - 1 - classes if self.vote_tie == "highest" else classes
