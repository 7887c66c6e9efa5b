"""Which rows are copies of others, and which are close or equal by mere chance.

Copies are told from rows that are merely close by a *ratio*: the distance to a row's nearest row,
over that to the last on its list. Where rows are scattered in m dimensions, doubling a small ratio
takes in 2^m times as many of them. Copies break that rule: they lie close, and then comes a stretch
with next to nothing in it.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from knncli.columns.dataset import Dataset
from knncli.model.model import Model, Regression
from knncli.model.options import ModelOptions
from knncli.model.pipeline import fit_steps
from knncli.resources import in_threads, slices, usable_cores
from knncli.search.api import open_searcher
from knncli.search.duplicates import distinct, row_hashes
from knncli.search.searcher import Neighbours, SearchOptions

LISTED = 8  # neighbours that copies and outliers are judged by, whatever k is
LARGEST_RATIO = 0.25
SHORTEST_LIST = 4  # from fewer neighbours, only equal rows can be told
CHANCE_GROWTH = 200  # by chance, the stretch past some ratios holds this many rows for each of them
LEAST_STRETCH = 1.5  # which is that of many dimensions
COPY_GROWTH = 4  # past copies, it holds fewer than this many
CROWDED = 1 / 30  # a list this much shorter than the longer ones says nothing of what is typical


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

    def __init__(self, features: np.ndarray, own: Neighbours, has_text: bool = False) -> None:
        """`own` has the (rows, n) lengths and places of the nearest others of the (rows, columns).

        A row that `has_text` is never put down to chance: its one code stands for many words.
        """
        self.features, self.own, self.has_text = features, own, has_text
        halfway, last = own.distances[:, (own.rows.shape[1] - 1) // 2], own.distances[:, -1]
        is_open = last > CROWDED * np.quantile(last, 0.9)
        self.typical = float(np.median(last[is_open])) if last.any() else 1.0
        growth = np.median(last[halfway > 0] / halfway[halfway > 0]) if halfway.any() else 2.0
        self.dimensions = max(1.0, math.log(2) / math.log(max(growth, 1.01)))

    def duplicates(self, repeats_by_chance: bool = False) -> Copies:
        """Find the rows that copy another. The first of each set is not among them.

        `repeats_by_chance` says that rows like these are known to, from another part. Even a few
        copies must then be more than chance explains.
        """
        positions, is_copy = np.arange(len(self.features)), self._own_copies
        is_later = self._firsts < positions
        is_real = np.any(is_copy, axis=1)
        if is_real.any() and not self.has_text and (repeats_by_chance or not self._chance.adds_few):
            is_real = self._chance.beyond(self.features, is_real, ends=2)
        # In a set that is longer than a list, a row may list only later ones.
        is_earlier = is_copy & (self.own.rows < positions[:, None])
        is_shown = np.where(is_earlier.any(axis=1, keepdims=True), is_earlier, is_copy)
        return _first_copies(
            self._ratios(self.own), is_shown & is_later[:, None], is_real & is_later
        )

    def leaks(self, queries: np.ndarray, lists: Neighbours, are_known_copies: bool) -> Copies:
        """Find the copies among (queries, columns) other rows, from their lists of these ones."""
        is_copy = self._look_like_copies(queries, lists)
        is_real = np.any(is_copy, axis=1)
        if is_real.any() and not (are_known_copies or self.has_text or self._chance.adds_few):
            is_real = self._chance.beyond(queries, is_real, ends=1)
        return _first_copies(self._ratios(lists), is_copy, is_real)

    @cached_property
    def _own_copies(self) -> np.ndarray:
        return self._look_like_copies(self.features, self.own)

    @cached_property
    def _firsts(self) -> np.ndarray:
        """Give the (rows,) first row of each one's set, to which a chain of copies leads.

        SciPy's `connected_components` would take longer to import than most audits take.
        """
        asking, places = np.nonzero(self._own_copies)
        others, firsts = self.own.rows[asking, places], np.arange(len(self.features))
        while (firsts[asking] != firsts[others]).any():
            ends = firsts[asking], firsts[others]
            np.minimum.at(firsts, np.maximum(*ends), np.minimum(*ends))
            while (firsts[firsts] != firsts).any():
                firsts = firsts[firsts]
        return firsts

    @cached_property
    def _chance(self) -> "Chance":
        chance = Chance(self.features, int((self.own.distances[:, 0] == 0).sum()))
        lists = self.own.rows[chance.sampled]
        chance.allow_for_misses(lists, self._firsts[lists] != self._firsts[chance.sampled, None])
        return chance

    def _look_like_copies(self, queries: np.ndarray, lists: Neighbours) -> np.ndarray:
        """Flag, as (queries, n), the listed rows that are equal, or nearer than chance explains."""
        ratios = self._ratios(lists)
        is_copy = ratios <= self._widest_copy(np.where(ratios > 0, ratios, np.inf).min(axis=1))
        if self.has_text:
            return is_copy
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
        """Choose, from the (rows,) ratios of the nearest unequal rows, where copies end."""
        length = self.own.rows.shape[1]
        if length < SHORTEST_LIST:
            return 0.0
        stretch = max(LEAST_STRETCH, CHANCE_GROWTH ** (1 / self.dimensions))
        # The rule of growth holds only for rare ratios, so a stretch must end before the median.
        median = (math.log(2) / length) ** (1 / self.dimensions)
        ratios = np.sort(nearest)
        tried = ratios[ratios <= min(LARGEST_RATIO, median / stretch)]
        within, just_past, past = (
            ratios.searchsorted(tried * factor, side="right")
            for factor in (1, min(2, stretch), stretch)
        )
        gains = within - (past - within) / COPY_GROWTH
        # In a table, the closest rows may lie along a line, and so grow slowly with no break.
        if stretch > LEAST_STRETCH:
            gains[just_past >= 2 * within] = 0
        return float(tried[gains.argmax()]) if len(tried) and gains.max() > 0 else 0.0


def _first_copies(ratios: np.ndarray, is_copy: np.ndarray, is_real: np.ndarray) -> Copies:
    """Take the nearest of the (rows, n) flagged rows, for the (rows,) whose copies are real."""
    positions = np.flatnonzero(is_real)
    places = is_copy[positions].argmax(axis=1)
    by_chance = int(((is_copy & (ratios == 0)).any(axis=1) & ~is_real).sum())
    return Copies(positions, places, ratios[positions, places], by_chance)


MOST_IGNORED = 0.02  # the fraction of rows that may be copies before a split must heed them


def copy_sets(data: Dataset, threads: int | None = None) -> np.ndarray | None:
    """Number the (training rows,) from 0, so that those with equal features share one.

    The answer is None unless copies, which have equal targets too, are many, and more than chance
    explains. The order of the rows changes neither that nor the numbers. A row with another target
    joins its set all the same: if it were left to vote on them, every exact match would be wrong.
    """
    train, threads = data.train, threads or usable_cores()
    count, columns = train.features.shape
    chunks = [train.features[rows] for rows in slices(count, SAMPLE_VALUES // columns)]
    hashes = np.concatenate(list(in_threads(row_hashes, chunks, threads)))
    with_targets = row_hashes(np.column_stack([hashes, row_hashes(train.targets[:, None])]))
    if np.count_nonzero(np.diff(np.sort(with_targets)) == 0) <= MOST_IGNORED * count:
        return None
    _, sets, sizes = np.unique(with_targets, return_inverse=True, return_counts=True)
    alike = np.unique(hashes, return_inverse=True)[1]
    if data.texts:  # as in `Spacing`
        return alike

    order = np.lexsort((sets, hashes))
    features, copies = train.features[order], sizes[sets[order]]
    _, firsts, equals = np.unique(hashes[order], return_index=True, return_counts=True)
    chance = Chance(features, int(equals[equals > 1].sum()))

    def are_many() -> bool:
        is_real = copies > 1 if chance.adds_few else chance.beyond(features, copies > 1, ends=2)
        return bool((1 - 1 / copies[is_real]).sum() > MOST_IGNORED * count)

    # The misses can only add to chance, so most tables of repeats are settled with no search.
    if len(firsts) == 1 or not are_many():
        return None
    lists = firsts[_nearest(data, features[firsts], features[chance.sampled], threads)]
    chance.allow_for_misses(lists, np.ones(lists.shape, bool))
    return alike if are_many() else None


def _nearest(data: Dataset, rows: np.ndarray, queries: np.ndarray, threads: int) -> np.ndarray:
    """List the (queries, n) nearest of some of the data's (rows, columns), by the default distance."""
    model = Model.of(ModelOptions(), data, Regression(), None)  # no step of which reads a target
    pipeline = fit_steps(model.steps, rows, np.zeros(len(rows)), None, model.space, threads)
    prepared, options = pipeline.transform(rows), SearchOptions(threads=threads)
    searcher = open_searcher(pipeline.space, prepared, options, total_queries=len(queries))
    return searcher.nearest(pipeline.transform(queries), min(LISTED + 1, len(rows))).rows


SAMPLE_VALUES = 2**19
RARE = 0.003  # a row's chance of being met again
FEW_FRACTION, FEW_ROWS = 0.05, 10
FEW_COLUMNS = 3
MOST_FALSE = 0.05  # the fraction of near copies that may be chance


class Chance:
    """How many rows would equal one of `features` even if none were copied.

    There are two estimates: from how common each value is, and, once `allow_for_misses` is called,
    from the rows that are nearly equal. Each misses some kinds of table, so the larger counts.

    Attributes:
        sampled: The rows that the estimates come from.
        fractions: (2,) the fraction of rows that would repeat, and the part of it that is due to
            rows with rare values.
    """

    def __init__(self, features: np.ndarray, repeated: int) -> None:
        """Learn from (rows, columns), of which `repeated` do equal another."""
        self.features, (self.count, columns) = features, features.shape
        self.sampled = slice(None, None, math.ceil(self.count / max(64, SAMPLE_VALUES // columns)))
        self.sample = _filled(features[self.sampled])
        # Each repeated row counts once, or else copies would make their own values look common.
        self.values = np.sort(self.sample[distinct(self.sample)[0]].T)
        chances = self._if_columns_were_independent(self.sample)
        self.counted = np.stack([np.ones(len(chances), bool), chances < RARE])
        self.fractions = (self.counted * chances).mean(axis=1)
        self.most = (repeated + 4) / self.count  # chance cannot do much more than it did here

    def allow_for_misses(self, neighbours: np.ndarray, is_apart: np.ndarray) -> None:
        """Learn from the (sampled rows, n) places of each one's nearest others.

        `is_apart` flags those of them that are too far off to be copies.
        """
        misses = _NearMisses(self.features, self.sample, neighbours, is_apart)
        commonest = np.array([misses.commonest(counted) for counted in self.counted])
        self.fractions = np.maximum(self.fractions, commonest / len(self.sample))

    @property
    def adds_few(self) -> bool:
        """Chance would add only a few repeats to these measurements, so each is worth a look."""
        are_few = min(self.fractions[0], self.most) <= min(FEW_FRACTION, FEW_ROWS / self.count)
        return bool(are_few and (self.features[self.sampled] % 1 > 0).any())

    def beyond(self, queries: np.ndarray, has_copy: np.ndarray, ends: int) -> np.ndarray:
        """Keep the flags of the (queries, columns) if there are too many for chance.

        Failing that, there may still be too many among the rows whose values are rare. Within
        one part, a pair is flagged at both its `ends`.
        """
        (fraction, rare_fraction), tries = self.fractions.clip(max=self.most), len(queries) / ends
        if _is_beyond(has_copy.sum() / ends, fraction * tries):
            return has_copy
        is_rare = has_copy.copy()
        is_rare[has_copy] = self._if_columns_were_independent(_filled(queries[has_copy])) < RARE
        return is_rare & _is_beyond(is_rare.sum() / ends, rare_fraction * tries)

    def _if_columns_were_independent(self, rows: np.ndarray) -> np.ndarray:
        """Give the (n,) chances of meeting each row, if the others were drawn column by column."""
        chances = np.ones(len(rows))
        for values, own in zip(self.values, rows.T, strict=True):
            equal = values.searchsorted(own, side="right") - values.searchsorted(own)
            chances *= np.maximum(equal, 1) / len(values)
        # Chance draws among several rows. Where there is only one, it was copied.
        return -np.expm1(-(self.count - 1) * chances) * (self.values.shape[1] > 1)


def _is_beyond(found: float, expected: float) -> bool:
    """Say whether a count is surely over twice what chance gives, so that most of it is real."""
    return found > 2 * expected + 4 * math.sqrt(expected)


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
