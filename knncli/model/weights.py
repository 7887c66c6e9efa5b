"""The table of vote weights: how much a neighbour's vote counts, given its distance."""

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
