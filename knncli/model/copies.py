"""Tell copies from rows that are merely close, or that are equal by chance.

A row's *gap* is the length to its nearest row, as a share of the length to the last on its list.
Where rows are scattered in m dimensions, doubling a small gap takes in 2^m times as many of them.
Copies break that rule: they lie close, and then comes a stretch with next to nothing in it.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from knncli.resources import slices
from knncli.search.duplicates import distinct
from knncli.search.searcher import Neighbours

WIDEST_GAP = 0.25
SHORTEST_LIST = 4  # from fewer neighbours, only equal rows can be told
CHANCE_GROWTH = 200  # by chance, the stretch past some gaps holds this many rows for each of them
COPY_GROWTH = 4  # past copies, it holds fewer than this many
FEW_SHARE, FEW_ROWS = 0.05, 10


class Copies(NamedTuple):
    """Row `positions[i]` is a copy of the one at `places[i]` on its list, with a gap of `gaps[i]`.

    `by_chance` counts the rows that are left out although they equal another.
    """

    positions: np.ndarray
    places: np.ndarray
    gaps: np.ndarray
    by_chance: int = 0


class Spacing:
    """This learns how closely the rows of one part lie, and then finds copies of them."""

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
        return _first_copies(self._gaps(self.own), is_copy, is_real & is_copy.any(axis=1))

    def leaks(self, queries: np.ndarray, lists: Neighbours, are_known_copies: bool) -> Copies:
        """Find the copies among (queries, columns) other rows, from their lists of these ones."""
        is_copy = self._look_like_copies(queries, lists)
        is_real = np.any(is_copy, axis=1)
        if not are_known_copies:
            is_real = self._beyond_chance(queries, is_real, ends=1)
        return _first_copies(self._gaps(lists), is_copy, is_real)

    @cached_property
    def _own_copies(self) -> np.ndarray:
        return self._look_like_copies(self.features, self.own)

    @cached_property
    def _repeats(self) -> "Repeats":
        return Repeats(self.features, self.own.rows, ~self._own_copies)

    def _beyond_chance(self, queries: np.ndarray, has_copy: np.ndarray, ends: int) -> np.ndarray:
        """Keep the (queries,) marks if there are too many for chance.

        Failing that, there may still be too many among the rows whose values are rare. Within
        one part, a pair is marked at both its `ends`.
        """
        if not has_copy.any():
            return has_copy
        count, tries = len(self.features), len(queries) / ends
        # Chance cannot do much more than all that it did in these rows.
        share = min(self._repeats.share, ((self.own.distances[:, 0] == 0).sum() + 4) / count)
        # A measurement that repeats is worth a look, so long as chance would add only a few.
        are_few = share <= min(FEW_SHARE, FEW_ROWS / count) and _has_fractions(self.features)
        if are_few or _is_beyond(has_copy.sum() / ends, share * tries):
            return has_copy
        is_rare = has_copy.copy()
        is_rare[has_copy] = self._repeats.are_rare(queries[has_copy])
        return is_rare & _is_beyond(
            is_rare.sum() / ends, min(share, self._repeats.rare_share) * tries
        )

    def _look_like_copies(self, queries: np.ndarray, lists: Neighbours) -> np.ndarray:
        """Mark, as (queries, n), the listed rows that are equal, or nearer than chance explains."""
        gaps = self._gaps(lists)
        is_copy = gaps <= self._widest_copy(gaps[:, 0])
        asking, places = np.nonzero(is_copy & (gaps > 0))
        others = lists.rows[asking, places]
        is_copy[asking, places] = ~are_near_by_chance(self.features, others, queries, asking)
        return is_copy

    def _gaps(self, lists: Neighbours) -> np.ndarray:
        """Give the (rows, n) gaps. Those of a crowded row allow for both its crowd and the whole."""
        last = lists.distances[:, -1:].clip(max=self.typical)
        reach = np.sqrt(last) * math.sqrt(self.typical)
        zeros = np.zeros(lists.distances.shape)
        return np.divide(lists.distances, reach, out=zeros, where=reach > 0)

    def _widest_copy(self, nearest: np.ndarray) -> float:
        """Choose, from the (rows,) gaps to the nearest row, the one that best parts off copies."""
        length = self.own.rows.shape[1]
        if length < SHORTEST_LIST:
            return 0.0
        stretch = max(1.5, CHANCE_GROWTH ** (1 / self.dimensions))
        # The rule of growth holds only among the rarer gaps, so a stretch must end before the median.
        median = (math.log(2) / length) ** (1 / self.dimensions)
        gaps = np.sort(nearest[nearest > 0])
        tried = gaps[gaps <= min(WIDEST_GAP, median / stretch)]
        within = gaps.searchsorted(tried, side="right")
        gains = within - (gaps.searchsorted(tried * stretch, side="right") - within) / COPY_GROWTH
        return float(tried[gains.argmax()]) if len(tried) and gains.max() > 0 else 0.0


def _is_beyond(found: float, expected: float) -> bool:
    """Say whether a count is surely over twice what chance gives, so that most of it is real."""
    return found > 2 * expected + 4 * math.sqrt(expected)


def _has_fractions(features: np.ndarray) -> bool:
    return features.dtype.kind == "f" and bool((features[:1000] % 1 > 0).any())


def _first_copies(gaps: np.ndarray, is_copy: np.ndarray, is_real: np.ndarray) -> Copies:
    """Take the nearest of the (rows, n) marked rows, for the (rows,) whose copies are real."""
    positions = np.flatnonzero(is_real)
    places = is_copy[positions].argmax(axis=1)
    by_chance = int(((is_copy & (gaps == 0)).any(axis=1) & ~is_real).sum())
    return Copies(positions, places, gaps[positions, places], by_chance)


SAMPLE_VALUES = 2**19
RARE = 0.003  # a row's chance of being met again
FEW_COLUMNS = 3
MOST_FALSE = 0.05  # the share of near copies that may be chance


class Repeats:
    """This says what share of rows would equal one of `features` even if none were copied.

    Each of two estimates misses some kinds of table, so the larger counts.

    Attributes:
        share: That share.
        rare_share: The part of it that comes from rows for which `are_rare` holds.
    """

    def __init__(self, features: np.ndarray, neighbours: np.ndarray, is_apart: np.ndarray) -> None:
        """Learn from (rows, columns), and the (rows, n) places of each one's nearest others.

        `is_apart` marks those of them that are too far off to be copies.
        """
        self.count, columns = features.shape
        chosen = slice(None, None, math.ceil(self.count / max(64, SAMPLE_VALUES // columns)))
        sample = _filled(features[chosen])
        # Each repeated row counts once, or else copies would make their own values look common.
        self.values = np.sort(sample[distinct(sample)[0]].T)
        chances = self._if_columns_were_independent(sample)
        misses = _NearMisses(features, sample, neighbours[chosen], is_apart[chosen])
        self.share, self.rare_share = (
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
    """These are the rows that nearly equal a neighbour. A kind of miss is one step in one column.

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

    Among categories and an amount or two, rows of the same categories lie along a line, and are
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
