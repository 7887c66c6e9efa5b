"""The settings of a vote, apart from k and the weights."""

from dataclasses import dataclass

import numpy as np

from knncli.model.weights import DEFAULT_TEMPERATURE

VOTE_TIES = ("nearest", "lowest", "highest")
DISTANCE_TIES = ("share", "first")


@dataclass(frozen=True)
class VoteRule:
    """A rule is fitted to one set of training rows.

    Args:
        class_sizes: (classes,) what each class's votes are divided by, to balance the classes.
        positive: The class of interest, where there are two.
        threshold: The share of the vote from which `positive` is predicted.
        keeps_shares: Every class's share is wanted, and not only the winner.
        tapers: Some weighting needs the distance of the first row beyond the voters.
    """

    vote_tie: str = "nearest"
    distance_tie: str = "share"
    temperature: float = DEFAULT_TEMPERATURE
    class_sizes: np.ndarray | None = None
    positive: int | None = None
    threshold: float | None = None
    keeps_shares: bool = False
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
