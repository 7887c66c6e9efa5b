"""An outlier lies far beyond the distance at which rows usually meet their neighbours."""

import numpy as np

from knncli.neighbours import Neighbours

LEAST_FACTOR = 1.25
TAIL_POWER = 1.5


def outlier_scores(lengths: np.ndarray, trained: int) -> tuple[np.ndarray, np.ndarray]:
    """Give (rows,) scores and verdicts, from the (rows, n) lengths to each row's neighbours.

    The first `trained` rows set the bar. It lies past the lengths of nine rows in ten, and the
    more so the more those vary, so that a long tail is not called a crowd of outliers.
    """
    remoteness = lengths.mean(axis=1)
    ordinary = remoteness[:trained][remoteness[:trained] > 0]
    if not len(ordinary):
        return np.zeros(len(lengths)), np.zeros(len(lengths), bool)
    middle, high = np.quantile(ordinary, [0.5, 0.9])
    with np.errstate(over="ignore"):
        bar = high * max(LEAST_FACTOR, (high / middle) ** TAIL_POWER)
    return remoteness / (remoteness + middle), remoteness > bar


def aloofness(lengths: Neighbours, trained: int) -> np.ndarray:
    """Say, from 0 to 1, how far each of the (rows,) stands apart from its own neighbours.

    That is its mean length to them, over theirs to their neighbours, ranked among the first
    `trained` rows.
    """
    own = lengths.distances.mean(axis=1)
    theirs = own[lengths.rows].mean(axis=1)
    ratios = np.divide(own, own + theirs, out=np.full(len(own), 0.5), where=own + theirs > 0)
    ranked = np.sort(ratios[:trained])
    return (ranked.searchsorted(ratios) + ranked.searchsorted(ratios, side="right")) / (2 * trained)
