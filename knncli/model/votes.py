"""From neighbours to predictions, for every k in one pass.

Each training row casts a vote: 1 for its class or, in regression, 1 and its target. A query
has a total for each class among its neighbours, and for no other, so the cost of a vote does not
grow with the number of classes. Each place in a tie casts the mean vote of the whole tie. The
totals for k are then the running sum over the first k places.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from knncli.errors import InputError
from knncli.model.exact import exact_parts
from knncli.model.neighbourhood import Neighbourhood, VoteRule
from knncli.model.pipeline import PreparedRows
from knncli.model.predictions import Predictions, Probabilities
from knncli.search.searcher import Votes

LARGEST_TARGET = 1e150  # its square must fit a float
TOLERANCE = 2.0**-40  # thirds do not add up exactly, yet three of them must tie with one vote
PLACES_AT_ONCE = 8  # more would save little time, and cost memory where many classes tie


@dataclass(frozen=True)
class Weighting:
    """One choice of `--weights`. Only the ratios of a query's weights matter.

    Args:
        weigh: Maps (queries, neighbours) distances, nearest first, and `--temperature` to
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
    """Weigh in proportion to 1/d, with no overflow. Exact matches share the whole vote."""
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


def class_votes(labels: np.ndarray, classes: int) -> Votes:
    """Make the votes of (rows,) class numbers below `classes`."""
    return Votes(labels[:, None], np.ones((len(labels), 1)), classes)


def regression_votes(targets: np.ndarray) -> Votes:
    """Make the votes of (rows,) values, each cut into parts that add up without rounding."""
    if not np.abs(targets).max() <= LARGEST_TARGET:
        raise InputError(f"The target has missing values, or values beyond {LARGEST_TARGET:g}.")
    parts = np.column_stack([np.ones(len(targets)), *exact_parts(targets, len(targets))])
    width = parts.shape[1]
    return Votes(np.broadcast_to(np.arange(width), parts.shape), parts, width)


class VoteCounter:
    """The votes of a neighbourhood, sorted so that any k and any weights can count them.

    Attributes:
        queries, bins: (totals,) whose each total is, and of which class, in order of both.
    """

    def __init__(self, near: Neighbourhood, votes: Votes, rule: VoteRule) -> None:
        self.near, self.rule, self.width = near, rule, votes.width
        count, length = near.distances.shape
        each, tie_votes = np.arange(count), near.tie_votes
        # From here on, the lists are (length, count), so that one place of all queries is a row.
        self.ranks = _first_equal_places(near.distances.T)
        in_turn = np.broadcast_to(np.arange(length)[:, None], self.ranks.shape)
        firsts = self.ranks if rule.shares_ties else in_turn
        sizes = np.bincount((firsts * count + each).ravel(), minlength=length * count)
        is_long = near.tie_sizes > 0
        sizes[firsts[-1, is_long] * count + each[is_long]] = near.tie_sizes[is_long]
        self.firsts, self.tie_sizes = firsts, sizes.reshape(length, count)

        # The votes in the lists, and then the sums that stand for every row of a long tie.
        listed = votes.of(near.rows.T)
        listed.values[is_long & (firsts == firsts[-1])] = 0
        cast = np.append(listed.values, tie_votes.totals)
        places = np.append(firsts.repeat(listed.bins.shape[2]), firsts[-1, tie_votes.queries])
        cells = np.append(
            each[:, None] * self.width + listed.bins,
            tie_votes.queries * self.width + tie_votes.bins,
        )
        cells, totals = _numbered(cells, count * self.width)
        self.queries, self.bins = np.divmod(cells, self.width)

        # One entry sums what one tie gives to one total. The entries are in order of place.
        entries, entry_of = _numbered(places * len(cells) + totals, length * len(cells))
        self.entry_places, self.entry_totals = np.divmod(entries, len(cells))
        self.entry_votes = np.bincount(entry_of, cast)

    def totals(self, weighting: Weighting, ks: Sequence[int]) -> Iterator[np.ndarray]:
        """Yield the (totals,) weighted votes for each of the rising `ks`."""
        distances = self.near.distances
        weights = weighting.weigh(distances, self.rule.temperature)
        if not weighting.tapers:
            yield from self._running_sums(weights, ks)
            return
        # The sum of w (1 - excess / reach) is that of w, less that of w excess over the reach.
        excess = distances - distances[:, :1]
        sums = self._running_sums(weights, ks), self._running_sums(weights * excess, ks)
        for k, plain, moments in zip(ks, *sums, strict=True):
            reach = self._first_beyond(k) - distances[:, 0]
            yield plain - moments / np.where(reach > 0, reach, np.inf)[self.queries]

    def tie_order(self) -> np.ndarray:
        """Sort the (totals,) by query, and a query's by who would win a tied vote."""
        length = len(self.ranks)
        ranks = np.zeros(len(self.queries), np.intp)
        if self.rule.vote_tie == "nearest":
            ranks += length
            entry_ranks = self.ranks[self.entry_places, self.queries[self.entry_totals]]
            np.minimum.at(ranks, self.entry_totals, entry_ranks)
        precedence = self.rule.precedence(self.bins, self.width)
        return np.argsort((self.queries * length + ranks) * self.width + precedence, kind="stable")

    def _running_sums(self, weights: np.ndarray, ks: Sequence[int]) -> Iterator[np.ndarray]:
        places, queries = self.entry_places, self.queries[self.entry_totals]
        sizes = self.tie_sizes[places, queries]
        each_place = self.entry_votes * (weights[queries, places] / sizes)
        ends, starts = places + sizes, places.searchsorted(np.arange(ks[-1] + 1))
        sums, casting, wanted = np.zeros(len(self.queries)), np.empty(0, np.intp), set(ks)
        for first, stop in pairwise(sorted({*range(0, ks[-1], PLACES_AT_ONCE), *ks})):
            joining = np.arange(starts[first], starts[stop])
            casting = np.append(casting[ends[casting] > first], joining)
            # Once for each place, so that a total has the same bits whichever ks are asked for.
            cast = casting.repeat(ends[casting].clip(max=stop) - places[casting].clip(min=first))
            np.add.at(sums, self.entry_totals[cast], each_place[cast])
            if stop in wanted:
                yield sums.copy()

    def _first_beyond(self, k: int) -> np.ndarray:
        """Give the (queries,) distance of the nearest row that has no vote; infinite if none."""
        distances = self.near.distances
        each, firsts = np.arange(len(distances)), self.firsts[k - 1]
        ends, last = firsts + self.tie_sizes[firsts, each], distances.shape[1] - 1
        return np.where(ends <= last, distances[each, ends.clip(max=last)], self.near.beyond)


class SearchResult(NamedTuple):
    """What one search found for a batch of queries: all that a `--rule` may read.

    Args:
        counter: Their neighbours, with the votes that those cast.
        queries: (queries, columns), preprocessed.
        rows: The preprocessed training rows, which `near.rows` counts in.
        targets: (rows.originals,) the class numbers or regression targets of those rows.
    """

    counter: VoteCounter
    queries: np.ndarray
    rows: PreparedRows
    targets: np.ndarray
    threads: int

    @property
    def near(self) -> Neighbourhood:
        return self.counter.near

    def training_positions(self, k: int) -> np.ndarray:
        """Give the (queries, k) places in the data of the neighbours, or of their originals."""
        originals = self.near.rows[:, :k] % self.rows.originals
        return originals if self.rows.chosen is None else self.rows.chosen[originals]


def classify(
    counter: VoteCounter, weighting: Weighting, ks: Sequence[int]
) -> Iterator[Predictions]:
    """Yield the winning classes for each of the rising `ks`."""
    rule, count, order = counter.rule, len(counter.near.rows), counter.tie_order()
    queries, classes = counter.queries[order], counter.bins[order]
    for totals in counter.totals(weighting, ks):
        yield decide(queries, classes, rule.balanced(totals[order], classes), count, rule)


def decide(
    queries: np.ndarray, classes: np.ndarray, votes: np.ndarray, count: int, rule: VoteRule
) -> Predictions:
    """Name the winners for `count` queries, from the (n,) `votes` that each gives to a class.

    They come sorted by query, and a query's in the order that settles a tied vote.
    """
    most = np.zeros(count)
    np.maximum.at(most, queries, votes)
    leaders = np.flatnonzero(votes >= (most * (1 - TOLERANCE))[queries])
    counts = np.bincount(queries[leaders], minlength=count)
    winners, is_tied = classes[leaders[counts.cumsum() - counts]], counts > 1
    if not rule.needs_proba and rule.threshold is None:
        return Predictions(winners, is_tied, None)

    cast = np.flatnonzero(votes > 0)
    values = votes[cast] / np.bincount(queries[cast], votes[cast])[queries[cast]]
    proba = Probabilities(queries[cast], classes[cast], values)
    if rule.threshold is not None and rule.positive is not None:
        winners = by_threshold(proba.of_class(rule.positive, count), rule.threshold, rule.positive)
        is_tied = np.zeros(count, bool)
    return Predictions(winners, is_tied, proba)


def by_threshold(probabilities: np.ndarray, threshold: float, positive: int) -> np.ndarray:
    """Name the (queries,) winners of two classes, from the positive one's probabilities."""
    return np.where(probabilities >= threshold * (1 - TOLERANCE), positive, 1 - positive)


def regress(counter: VoteCounter, weighting: Weighting, ks: Sequence[int]) -> Iterator[Predictions]:
    """Yield the weighted means of the targets for each of the rising `ks`."""
    for totals in counter.totals(weighting, ks):
        weight, *parts = totals.reshape(-1, counter.width).T
        yield Predictions(sum(reversed(parts)) / weight, np.zeros(len(weight), bool), None)


def _first_equal_places(distances: np.ndarray) -> np.ndarray:
    """For each of (length, queries) sorted distances, give the first place that has the same."""
    is_new = np.ones(distances.shape, bool)
    is_new[1:] = distances[1:] != distances[:-1]
    return np.maximum.accumulate(is_new * np.arange(len(distances))[:, None], axis=0)


def _numbered(keys: np.ndarray, limit: int) -> tuple[np.ndarray, np.ndarray]:
    """Do as `np.unique` with the inverse, for (n,) keys below `limit`, without a sort if few."""
    if limit > 16 * len(keys):
        return np.unique(keys, return_inverse=True)
    is_used = np.zeros(limit, bool)
    is_used[keys] = True
    used, numbers = np.flatnonzero(is_used), np.empty(limit, np.intp)
    numbers[used] = np.arange(len(used))
    return used, numbers[keys]
