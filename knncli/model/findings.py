"""What neighbour lists say about the data itself: wrong labels and outliers."""

from typing import NamedTuple

import numpy as np

from knncli.model.predictions import SAME_PROBABILITY, Probabilities
from knncli.search.searcher import Neighbours


class Findings(NamedTuple):
    """Findings of one kind. Each array has shape (findings,).

    Args:
        positions: The rows that were found.
        scores: How sure each finding is, from 0 to 1.
        others, distances: A row to compare each with, and how far off that is.
        suggested: Another class number or regression target, as a float; NaN where there is none.
        is_sure: Whether each is above the usual bar.
    """

    positions: np.ndarray
    scores: np.ndarray
    others: np.ndarray
    distances: np.ndarray
    suggested: np.ndarray
    is_sure: np.ndarray

    def take(self, chosen: np.ndarray | slice) -> "Findings":
        return Findings(*(column[chosen] for column in self))

    def joined(self, more: "Findings") -> "Findings":
        return Findings(*map(np.concatenate, zip(self, more, strict=True)))


LEAST_DOUBT = 7 / 8  # the odds against the label are seven to one
UNSEEN_PROBABILITY = 0.01  # a label with no votes among k neighbours might have had this much
CONFUSION_CREDIT = 0.12
SWAMPED = 0.75  # a class that usually loses this much to one rival cannot be judged against it
ORDINARY_QUANTILE = 0.9  # the fraction of a regression's errors that count as ordinary
FAR_ERROR = 2.5  # ordinary errors; for normal ones, that is about four standard deviations


class LabelIssues(NamedTuple):
    """How doubtful each of (rows,) targets is, what might replace it, and whether to list it."""

    scores: np.ndarray
    suggested: np.ndarray
    is_issue: np.ndarray


def class_issues(
    proba: Probabilities, labels: np.ndarray, isolation: np.ndarray, trained: int
) -> LabelIssues:
    """Weigh each of the (rows,) labels against its strongest rival in the vote.

    A label gets the benefit of the doubt where its class usually loses votes to that rival, and
    the more so the less the row resembles its neighbours, who then know little about it.

    Args:
        isolation: (rows,) from 0 for a row amid its neighbours, to 1 for one far from them.
        trained: How many of the first rows are training rows. Those say what is usual.
    """
    count = len(labels)
    rival = Probabilities(*(part[proba.classes != labels[proba.rows]] for part in proba))
    against, rivals = np.zeros(count), labels.copy()
    np.maximum.at(against, rival.rows, rival.values)
    leaders = np.flatnonzero(rival.values >= against[rival.rows] * (1 - SAME_PROBABILITY))
    leaders = leaders[np.diff(rival.rows[leaders], prepend=-1) > 0]  # the first settles a tie
    rivals[rival.rows[leaders]] = rival.classes[leaders]

    usual = _usual_probabilities(rival, labels, rivals, against, trained)
    benefit = (UNSEEN_PROBABILITY + CONFUSION_CREDIT * usual) * (
        0.2 + 2.4 * isolation**2
    )  # 1 on average
    scores = against / (against + proba.of_class(labels, count) + benefit)
    return LabelIssues(scores, rivals, (scores >= LEAST_DOUBT) & (usual < SWAMPED))


def _usual_probabilities(
    proba: Probabilities, labels: np.ndarray, rivals: np.ndarray, against: np.ndarray, trained: int
) -> np.ndarray:
    """Give the (rows,) mean probability of each row's rival among its class's other rows."""
    width = int(max(labels.max(), proba.classes.max(initial=0))) + 1
    starts = labels.astype(np.int64) * width
    cast = np.flatnonzero(proba.rows < trained)
    cells = np.append(starts + rivals, starts[proba.rows[cast]] + proba.classes[cast])
    pairs, pair_of = np.unique(cells, return_inverse=True)
    totals = np.bincount(pair_of[len(labels) :], proba.values[cast], len(pairs))
    is_trained = np.arange(len(labels)) < trained
    others = np.bincount(labels[:trained], minlength=width)[labels] - is_trained
    return (totals[pair_of[: len(labels)]] - against * is_trained) / np.maximum(others, 1)


def medians_and_spreads(neighbour_targets: np.ndarray) -> np.ndarray:
    """Sum up (rows, k) targets as (2, rows): their median, and how far most of them lie from it.

    A mean would let one wild target put all the rows around it in doubt.
    """
    medians = np.median(neighbour_targets, axis=1)
    deviations = np.abs(neighbour_targets - medians[:, None])
    return np.stack([medians, np.quantile(deviations, 0.8, axis=1, method="lower")])


def regression_issues(
    medians: np.ndarray, spreads: np.ndarray, targets: np.ndarray, trained: int
) -> LabelIssues:
    """Doubt the (rows,) targets that lie far from their neighbours', by any ordinary measure."""
    errors = np.abs(targets - medians)
    usual = np.quantile(errors[:trained], ORDINARY_QUANTILE) or errors[:trained].mean()
    ordinary = np.maximum(spreads, usual)
    scores = np.divide(errors, errors + ordinary, out=np.zeros(len(errors)), where=errors > 0)
    return LabelIssues(scores, medians, errors > FAR_ERROR * ordinary)


LEAST_FACTOR = 1.25
TAIL_POWER = 1.5


def outlier_scores(lengths: np.ndarray, trained: int) -> tuple[np.ndarray, np.ndarray]:
    """Give (rows,) scores and which are outliers, from the (rows, n) neighbour distances.

    The first `trained` rows set the bar. It lies past the lengths of nine rows in ten, and the
    more so the more those vary, so that a long tail is not called a crowd of outliers.
    """
    mean_distances = lengths.mean(axis=1)
    ordinary = mean_distances[:trained][mean_distances[:trained] > 0]
    if not len(ordinary):
        return np.zeros(len(lengths)), np.zeros(len(lengths), bool)
    middle, high = np.quantile(ordinary, [0.5, 0.9])
    with np.errstate(over="ignore"):
        bar = high * max(LEAST_FACTOR, (high / middle) ** TAIL_POWER)
    return mean_distances / (mean_distances + middle), mean_distances > bar


def isolation(lengths: Neighbours, trained: int) -> np.ndarray:
    """Say, from 0 to 1, how far each of the (rows,) stands apart from its own neighbours.

    That is its mean length to them, over theirs to their neighbours, ranked among the first
    `trained` rows.
    """
    own = lengths.distances.mean(axis=1)
    theirs = own[lengths.rows].mean(axis=1)
    ratios = np.divide(own, own + theirs, out=np.full(len(own), 0.5), where=own + theirs > 0)
    ranked = np.sort(ratios[:trained])
    return (ranked.searchsorted(ratios) + ranked.searchsorted(ratios, side="right")) / (2 * trained)
