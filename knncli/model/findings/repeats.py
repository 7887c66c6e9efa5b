"""Estimate how often rows are equal or close by chance, as they are in a table of small whole numbers."""

import math

import numpy as np

from knncli.search.duplicates import distinct
from knncli.search.threads import slices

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
