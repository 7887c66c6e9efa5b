"""One search finds all that a vote needs, for every k up to the largest.

Rows at the k-th distance share the last votes, so the lists run a little past k. A tie that
reaches the end of its list is a *long tie*: it is searched again, and only its vote counts
are kept.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from knncli.resources import slices
from knncli.search.duplicates import distinct
from knncli.search.searcher import Neighbours, Progress, Searcher, Votes

NOT_TRAINED = -1  # stands in `own_rows` for a query that is no training row
CHUNK_NEIGHBOURS = 2**17  # few enough for the vote's working arrays to stay in the cache
MOST_TIE_TOTALS = 2**23  # totals that one search of long ties may return
RIVALS = 3  # leaving a row out can demote the first class, and a tied vote takes two more

DEFAULT_TEMPERATURE = 0.07
VOTE_TIES = ("nearest", "lowest", "highest")
DISTANCE_TIES = ("share", "first")


@dataclass(frozen=True)
class VoteRule:
    """The settings of a vote, for one set of training rows.

    Args:
        class_sizes: (classes,) what each class's votes are divided by, to balance the classes.
        positive: The class of interest, where there are two.
        threshold: The probability from which `positive` is predicted.
        needs_proba: Every class's probability is wanted, and not only the winner.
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
        """Divide (n,) vote counts for (n,) classes by the classes' sizes, if asked to."""
        return votes if self.class_sizes is None else votes / self.class_sizes[classes]

    def precedence(self, classes: np.ndarray, count: int) -> np.ndarray:
        """Rank (n,) of `count` classes by label, for a tie that nothing else settles."""
        return count - 1 - classes if self.vote_tie == "highest" else classes


class TieVotes(NamedTuple):
    """The long tie of `queries[i]` adds `totals[i]` to bin `bins[i]`. Each has shape (n,)."""

    queries: np.ndarray
    bins: np.ndarray
    totals: np.ndarray


class Neighbourhood(NamedTuple):
    """The neighbours of a batch of queries.

    Args:
        distances, rows: (queries, k or a little more), nearest first.
        tie_sizes: (queries,) how many rows are in a query's long tie; 0 where it has none.
        tie_votes: The summed votes of the long ties, in the order of the queries.
        beyond: (queries,) the distance of the first row past a long tie, if the rule tapers.
    """

    distances: np.ndarray
    rows: np.ndarray
    tie_sizes: np.ndarray
    tie_votes: TieVotes
    beyond: np.ndarray

    def voter_counts(self, k: int) -> np.ndarray:
        """Count the rows that lie no farther than each query's k-th, as (queries,)."""
        kth = self.distances[:, k - 1 : k]
        nearer, tied = (self.distances < kth).sum(axis=1), (self.distances == kth).sum(axis=1)
        is_long = (self.tie_sizes > 0) & (kth[:, 0] == self.distances[:, -1])
        return nearer + np.where(is_long, self.tie_sizes, tied)


def neighbourhoods(
    searcher: Searcher,
    queries: np.ndarray,
    k: int,
    votes: Votes,
    rule: VoteRule,
    own_rows: np.ndarray | None = None,
    progress: Progress | None = None,
) -> Iterator[Neighbourhood]:
    """Search once, and yield the neighbourhoods of consecutive batches of queries.

    Args:
        queries: (queries, columns), prepared as the training rows are.
        own_rows: (queries, copies) the rows that may not vote on each query, for leave-one-out.
    """
    own_rows = np.empty((len(queries), 0), np.intp) if own_rows is None else own_rows
    available = len(votes.bins) - own_rows.shape[1]
    length = min(available, k + (3 + k // 8 if rule.shares_ties else 1))
    found = searcher.nearest(queries, length + own_rows.shape[1], progress)
    distances, rows = without_own_rows(found, own_rows, length)

    may_run_on = rule.shares_ties and (length < available or (own_rows == NOT_TRAINED).any())
    long = np.flatnonzero((distances[:, k - 1] == distances[:, -1]) & may_run_on)
    tie_sizes, beyond = np.zeros(len(queries), np.int64), np.full(len(queries), np.inf)
    parts = [TieVotes(np.empty(0, np.intp), np.empty(0, np.intp), np.empty(0))]
    for some in _in_batches(queries, long, distances[long, -1], votes.width):
        tie = _LongTies(searcher, queries[some], distances[some, -1], own_rows[some], votes, rule)
        tie_votes = tie.votes_cast(rows[some])
        parts.append(tie_votes._replace(queries=some[tie_votes.queries]))
        tie_sizes[some], beyond[some] = tie.sizes(), tie.beyond()
    pooled = TieVotes(*map(np.concatenate, zip(*parts, strict=True)))
    order = np.argsort(pooled.queries, kind="stable")
    sorted_queries = pooled.queries[order]

    for run in slices(len(queries), CHUNK_NEIGHBOURS // length):
        own = order[slice(*sorted_queries.searchsorted([run.start, run.stop]))]
        tie_votes = TieVotes(pooled.queries[own] - run.start, pooled.bins[own], pooled.totals[own])
        yield Neighbourhood(distances[run], rows[run], tie_sizes[run], tie_votes, beyond[run])


def without_own_rows(found: Neighbours, own_rows: np.ndarray, length: int) -> Neighbours:
    """Cut each list to its first `length` rows that are not among its (queries, copies) own."""
    if not own_rows.size:
        return Neighbours(found.distances[:, :length], found.rows[:, :length])
    keep = np.ones(found.rows.shape, bool)
    for own in own_rows.T:
        keep &= found.rows != own[:, None]
    keep &= keep.cumsum(axis=1, dtype=np.int32) <= length
    return Neighbours(*(part[keep].reshape(-1, length) for part in found))


def _in_batches(
    queries: np.ndarray, chosen: np.ndarray, radii: np.ndarray, width: int
) -> list[np.ndarray]:
    """Divide the chosen queries, keeping equal ones together, to bound the votes' memory."""
    if len(chosen) * width <= MOST_TIE_TOTALS:
        return [chosen] if len(chosen) else []
    batches = _distinct_searches(queries[chosen], radii)[1] // max(1, MOST_TIE_TOTALS // width)
    return np.split(chosen[np.argsort(batches)], np.bincount(batches).cumsum()[:-1])


def _distinct_searches(queries: np.ndarray, radii: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give the first of each distinct (query, radius), and for each query which of those it is."""
    return distinct(np.column_stack([distinct(queries)[1], radii]))


class _LongTies:
    """A search for all the rows that lie exactly at each query's radius."""

    def __init__(
        self,
        searcher: Searcher,
        queries: np.ndarray,
        radii: np.ndarray,
        own_rows: np.ndarray,
        votes: Votes,
        rule: VoteRule,
    ) -> None:
        self.own_rows, self.votes, self.rule = own_rows, votes, rule
        # Long ties come from repeated values, so the queries repeat too: ask once for each.
        firsts, self.search_of = _distinct_searches(queries, radii)
        rows_beyond = 1 + own_rows.shape[1] if rule.tapers else 0
        self.ties = searcher.ties(queries[firsts], radii[firsts], votes, rows_beyond)
        self.searches, self.bins = np.divmod(self.ties.cells, votes.width)
        self.is_own_tied = own_rows != NOT_TRAINED
        if own_rows.size:
            self.is_own_tied &= searcher.measure(queries, own_rows.clip(0)) == radii[:, None]

    def sizes(self) -> np.ndarray:
        """Count the rows of each query's tie, as (queries,). A row's first vote is 1."""
        is_count = (self.bins == 0) | (self.votes.bins.shape[1] == 1)
        counts = np.bincount(self.searches, self.ties.values * is_count)
        return counts[self.search_of] - self.is_own_tied.sum(axis=1)

    def beyond(self) -> np.ndarray | float:
        """Give the distance of the first row past each tie, as (queries,)."""
        if not self.rule.tapers:
            return np.inf
        found = self.ties.beyond.of(self.search_of)
        return without_own_rows(found, self.own_rows, 1).distances[:, 0]

    def votes_cast(self, listed: np.ndarray) -> TieVotes:
        """Sum each tie's votes, in the bins that matter beside its (queries, length) list."""
        width = self.votes.width
        cells = self._cells_that_matter(listed)
        queries, bins = np.divmod(cells, width)
        sought = self.search_of[queries] * width + bins
        places = self.ties.cells.searchsorted(sought).clip(max=len(self.ties.cells) - 1)
        totals = np.where(self.ties.cells[places] == sought, self.ties.values[places], 0.0)
        tied, copy = np.nonzero(self.is_own_tied)
        own = self.votes.of(self.own_rows[tied, copy])
        own_cells = (tied[:, None] * width + own.bins).ravel()
        places = cells.searchsorted(own_cells).clip(max=len(cells) - 1)
        np.subtract.at(totals, places, own.values.ravel() * (cells[places] == own_cells))
        is_cast = totals != 0
        return TieVotes(queries[is_cast], bins[is_cast], totals[is_cast])

    def _cells_that_matter(self, listed: np.ndarray) -> np.ndarray:
        """Give sorted `query * width + bin`, leaving out the classes that cannot win.

        Only a listed class or one of the tie's strongest can. That keeps a vote cheap where
        thousands of classes tie.
        """
        width, lengths = self.votes.width, np.bincount(self.searches)
        starts, bins = lengths.cumsum() - lengths, self.bins
        has_classes = self.votes.bins.shape[1] == 1
        is_trimmed = has_classes and not self.rule.needs_proba and lengths.max() > listed.shape[1]
        if is_trimmed:
            strengths = self.rule.balanced(self.ties.values, bins)
            bins = bins[np.lexsort((self.rule.precedence(bins, width), -strengths, self.searches))]
            lengths = np.minimum(lengths, RIVALS)
        lengths, starts = lengths[self.search_of], starts[self.search_of]
        queries = np.repeat(np.arange(len(lengths)), lengths)
        places = np.arange(len(queries)) + (starts - (lengths.cumsum() - lengths))[queries]
        cells = queries * width + bins[places]
        if not is_trimmed:
            return cells
        in_lists = np.arange(len(listed))[:, None] * width + self.votes.bins[listed, 0]
        cells = np.sort(np.append(cells, in_lists))
        return cells[np.diff(cells, prepend=-1) > 0]
