"""What neighbour lists say about the data itself: wrong labels, outliers and copies.

Copies are told from rows that are merely close by a *ratio*: the distance to a row's nearest row,
over that to the last on its list. Where rows are scattered in m dimensions, doubling a small ratio
takes in 2^m times as many of them. Copies break that rule: they lie close, and then comes a stretch
with next to nothing in it.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from knncli.model.predictions import SAME_PROBABILITY, Probabilities
from knncli.resources import slices
from knncli.search.duplicates import distinct
from knncli.search.searcher import Neighbours


class Findings(NamedTuple):
    """Findings of one kind. Each array has shape (findings,).

    Args:
        positions: The rows that were found.
        scores: How sure each finding is, from 0 to 1.
        others, distances: A row to compare each with, and how far off that is.
        suggested: Another class number or regression target, as a float; NaN where there is none.
    """

    positions: np.ndarray
    scores: np.ndarray
    others: np.ndarray
    distances: np.ndarray
    suggested: np.ndarray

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


LARGEST_RATIO = 0.25
SHORTEST_LIST = 4  # from fewer neighbours, only equal rows can be told
CHANCE_GROWTH = 200  # by chance, the stretch past some ratios holds this many rows for each of them
COPY_GROWTH = 4  # past copies, it holds fewer than this many
FEW_FRACTION, FEW_ROWS = 0.05, 10


class Copies(NamedTuple):
    """Row `positions[i]` is a copy of the one at `places[i]` on its list, at the ratio `ratios[i]`.

    `by_chance` counts the rows that are left out although they equal another.
    """

    positions: np.ndarray
    places: np.ndarray
    ratios: np.ndarray
    by_chance: int = 0


class Spacing:
    """How closely the rows of one part lie, from which copies of them are found."""

    def __init__(self, features: np.ndarray, own: Neighbours) -> None:
        """`own` has the (rows, n) lengths and places of the nearest others of the (rows, columns)."""
        self.features, self.own = features, own
        halfway, last = own.distances[:, (own.rows.shape[1] - 1) // 2], own.distances[:, -1]
        self.typical = float(np.median(last[last > 0])) if last.any() else 1.0
        growth = np.median(last[halfway > 0] / halfway[halfway > 0]) if halfway.any() else 2.0
        self.dimensions = max(1.0, math.log(2) / math.log(max(growth, 1.01)))

    def duplicates(self) -> Copies:
        """Find the rows that copy an earlier one. The first of each set is not among them."""
        is_copy = self._own_copies & (self.own.rows < np.arange(len(self.features))[:, None])
        is_real = self._beyond_chance(self.features, np.any(self._own_copies, axis=1), ends=2)
        return _first_copies(self._ratios(self.own), is_copy, is_real & is_copy.any(axis=1))

    def leaks(self, queries: np.ndarray, lists: Neighbours, are_known_copies: bool) -> Copies:
        """Find the copies among (queries, columns) other rows, from their lists of these ones."""
        is_copy = self._look_like_copies(queries, lists)
        is_real = np.any(is_copy, axis=1)
        if not are_known_copies:
            is_real = self._beyond_chance(queries, is_real, ends=1)
        return _first_copies(self._ratios(lists), is_copy, is_real)

    @cached_property
    def _own_copies(self) -> np.ndarray:
        return self._look_like_copies(self.features, self.own)

    @cached_property
    def _repeats(self) -> "Repeats":
        return Repeats(self.features, self.own.rows, ~self._own_copies)

    def _beyond_chance(self, queries: np.ndarray, has_copy: np.ndarray, ends: int) -> np.ndarray:
        """Keep the (queries,) flags if there are too many for chance.

        Failing that, there may still be too many among the rows whose values are rare. Within
        one part, a pair is flagged at both its `ends`.
        """
        if not has_copy.any():
            return has_copy
        count, tries = len(self.features), len(queries) / ends
        # Chance cannot do much more than all that it did in these rows.
        fraction = min(self._repeats.fraction, ((self.own.distances[:, 0] == 0).sum() + 4) / count)
        # A measurement that repeats is worth a look, so long as chance would add only a few.
        are_few = fraction <= min(FEW_FRACTION, FEW_ROWS / count) and _has_fractions(self.features)
        if are_few or _is_beyond(has_copy.sum() / ends, fraction * tries):
            return has_copy
        is_rare = has_copy.copy()
        is_rare[has_copy] = self._repeats.are_rare(queries[has_copy])
        return is_rare & _is_beyond(
            is_rare.sum() / ends, min(fraction, self._repeats.rare_fraction) * tries
        )

    def _look_like_copies(self, queries: np.ndarray, lists: Neighbours) -> np.ndarray:
        """Flag, as (queries, n), the listed rows that are equal, or nearer than chance explains."""
        ratios = self._ratios(lists)
        is_copy = ratios <= self._widest_copy(ratios[:, 0])
        asking, places = np.nonzero(is_copy & (ratios > 0))
        others = lists.rows[asking, places]
        is_copy[asking, places] = ~are_near_by_chance(self.features, others, queries, asking)
        return is_copy

    def _ratios(self, lists: Neighbours) -> np.ndarray:
        """Give the (rows, n) ratios. A crowded row's allow for both its crowd and the whole."""
        last = lists.distances[:, -1:].clip(max=self.typical)
        reach = np.sqrt(last) * math.sqrt(self.typical)
        zeros = np.zeros(lists.distances.shape)
        return np.divide(lists.distances, reach, out=zeros, where=reach > 0)

    def _widest_copy(self, nearest: np.ndarray) -> float:
        """Choose, from the nearest rows' (rows,) ratios, the one that best parts off copies."""
        length = self.own.rows.shape[1]
        if length < SHORTEST_LIST:
            return 0.0
        stretch = max(1.5, CHANCE_GROWTH ** (1 / self.dimensions))
        # The rule of growth holds only for rare ratios, so a stretch must end before the median.
        median = (math.log(2) / length) ** (1 / self.dimensions)
        ratios = np.sort(nearest[nearest > 0])
        tried = ratios[ratios <= min(LARGEST_RATIO, median / stretch)]
        within = ratios.searchsorted(tried, side="right")
        gains = within - (ratios.searchsorted(tried * stretch, side="right") - within) / COPY_GROWTH
        return float(tried[gains.argmax()]) if len(tried) and gains.max() > 0 else 0.0


def _is_beyond(found: float, expected: float) -> bool:
    """Say whether a count is surely over twice what chance gives, so that most of it is real."""
    return found > 2 * expected + 4 * math.sqrt(expected)


def _has_fractions(features: np.ndarray) -> bool:
    return features.dtype.kind == "f" and bool((features[:1000] % 1 > 0).any())


def _first_copies(ratios: np.ndarray, is_copy: np.ndarray, is_real: np.ndarray) -> Copies:
    """Take the nearest of the (rows, n) flagged rows, for the (rows,) whose copies are real."""
    positions = np.flatnonzero(is_real)
    places = is_copy[positions].argmax(axis=1)
    by_chance = int(((is_copy & (ratios == 0)).any(axis=1) & ~is_real).sum())
    return Copies(positions, places, ratios[positions, places], by_chance)


SAMPLE_VALUES = 2**19
RARE = 0.003  # a row's chance of being met again
FEW_COLUMNS = 3
MOST_FALSE = 0.05  # the fraction of near copies that may be chance


class Repeats:
    """The fraction of rows that would equal one of `features` even if none were copied.

    Each of two estimates misses some kinds of table, so the larger counts.

    Attributes:
        fraction: That fraction.
        rare_fraction: The part of it that comes from rows for which `are_rare` holds.
    """

    def __init__(self, features: np.ndarray, neighbours: np.ndarray, is_apart: np.ndarray) -> None:
        """Learn from (rows, columns), and the (rows, n) places of each one's nearest others.

        `is_apart` flags those of them that are too far off to be copies.
        """
        self.count, columns = features.shape
        chosen = slice(None, None, math.ceil(self.count / max(64, SAMPLE_VALUES // columns)))
        sample = _filled(features[chosen])
        # Each repeated row counts once, or else copies would make their own values look common.
        self.values = np.sort(sample[distinct(sample)[0]].T)
        chances = self._if_columns_were_independent(sample)
        misses = _NearMisses(features, sample, neighbours[chosen], is_apart[chosen])
        self.fraction, self.rare_fraction = (
            max(chances[counted].sum(), misses.commonest(counted)) / len(sample)
            for counted in (np.ones(len(sample), bool), chances < RARE)
        )

    def are_rare(self, rows: np.ndarray) -> np.ndarray:
        """Say which of the (n, columns) have values that would seldom come together twice."""
        return self._if_columns_were_independent(_filled(rows)) < RARE

    def _if_columns_were_independent(self, rows: np.ndarray) -> np.ndarray:
        """Give the (n,) chances of meeting each row, if the others were drawn column by column."""
        chances = np.ones(len(rows))
        for values, own in zip(self.values, rows.T, strict=True):
            equal = values.searchsorted(own, side="right") - values.searchsorted(own)
            chances *= np.maximum(equal, 1) / len(values)
        return -np.expm1(-(self.count - 1) * chances)


class _NearMisses:
    """The rows that nearly equal a neighbour. A kind of miss is one step in one column.

    By chance, rows are equal about as often as they make the commonest kind of miss, however the
    columns depend on each other. Where no two rows differ in just one column, as in a one-hot
    table, those that differ in two count.
    """

    def __init__(
        self, features: np.ndarray, sample: np.ndarray, neighbours: np.ndarray, is_apart: np.ndarray
    ) -> None:
        changed = np.stack(
            [(_filled(features[at]) != sample).sum(axis=1) for at in neighbours.T], 1
        )
        is_apart = is_apart & (changed > 0)
        asking, places = np.nonzero(is_apart & (changed == changed[is_apart].min(initial=2)))
        missed = _filled(features[neighbours[asking, places]])
        # Equal rows make a set. Their lists may be full of each other, so a miss counts for the
        # whole sets at both its ends.
        sets = distinct(np.vstack([sample, missed]))[1]
        self.set_of, self.misses = sets[: len(sample)], np.empty((0, 2), np.intp)
        self.set_count = sets.max() + 1
        if len(asking):
            steps = np.abs(missed - sample[asking])
            pairs, columns = np.nonzero(steps)
            fractions, powers = np.frexp(steps[pairs, columns])
            kinds = distinct(np.column_stack([columns, powers, np.round(fractions * 1000)]))[1]
            ends = np.append(sets[asking[pairs]], sets[len(sample) + pairs])
            misses = np.column_stack([ends, np.tile(kinds, 2)])
            self.misses = misses[distinct(misses)[0]]

    def commonest(self, counted: np.ndarray) -> float:
        """Give how many of the sample's (rows,) that are `counted` make the commonest miss."""
        sizes, (sets, kinds) = np.bincount(self.set_of, counted, self.set_count), self.misses.T
        by_kind = np.bincount(kinds, sizes[sets])
        # Any data has a few misses that are one of a kind, and those prove nothing.
        return float(by_kind[np.bincount(kinds) > 2].max(initial=0))


def are_near_by_chance(
    features: np.ndarray, others: np.ndarray, queries: np.ndarray, asking: np.ndarray
) -> np.ndarray:
    """Say which (pairs,) of `features[others]` and `queries[asking]` are close by mere chance.

    Among categories and a number or two, rows of the same categories lie along a line, and are
    often very close. So a pair that differs in few columns counts only if few rows, drawn column
    by column, would be as close. Benjamini and Hochberg's rule says how few.
    """
    changed, chances = np.zeros(len(asking)), np.zeros(len(asking))
    for part in slices(len(asking), SAMPLE_VALUES // features.shape[1]):
        changed[part] = (_filled(features[others[part]]) != _filled(queries[asking[part]])).sum(1)
    if not len(doubted := np.flatnonzero(changed <= FEW_COLUMNS)):
        return np.zeros(len(asking), bool)
    sample = _filled(features[:: math.ceil(features.size / SAMPLE_VALUES / 4)])
    own_rows = 1 + (queries is features) if len(sample) == len(features) else 0
    chances[doubted] = len(features)
    for column, values in enumerate(np.sort(sample.T)):
        own = _filled(queries[asking[doubted], column])
        other = _filled(features[others[doubted], column])
        low, high = np.minimum(other, 2 * own - other), np.maximum(other, 2 * own - other)
        within = values.searchsorted(high, side="right") - values.searchsorted(low)
        chances[doubted] *= np.maximum(within - own_rows, 0.5) / len(sample)
    ranked = np.sort(chances[np.unique(asking, return_index=True)[1]])
    passing = ranked[ranked * len(queries) <= MOST_FALSE * np.arange(1, len(ranked) + 1)]
    return chances > passing.max(initial=0)


def _filled(rows: np.ndarray) -> np.ndarray:
    """Make a missing cell a value like any other, and keep differences within a float."""
    return np.nan_to_num(rows.astype(float) / 4, nan=-math.pi)
