"""All that a vote needs for every k up to the largest: lists, and tallies of unfinished ties."""

from collections.abc import Iterator

import numpy as np

from knncli.neighbours import Ballots, Neighbourhood, Neighbours
from knncli.search.duplicates import distinct
from knncli.search.searcher import Progress, Searcher
from knncli.search.threads import slices

MOST_TOTALS = 2**23  # held at once, whatever the number of classes


def neighbourhoods(
    searcher: Searcher,
    queries: np.ndarray,
    k: int,
    ballots: Ballots,
    *,
    share: bool,
    own_rows: np.ndarray | None = None,
    progress: Progress | None = None,
) -> Iterator[Neighbourhood]:
    """Search once, and yield the neighbourhoods of consecutive runs of queries.

    share: find every row at the k-th distance, not only the earliest.
    own_rows: (queries, copies) the rows that may not vote on each query, for leave-one-out.
    """
    own_count = 0 if own_rows is None else own_rows.shape[1]
    voters = len(ballots.bins) - own_count
    length = min(voters, k + (3 + k // 8 if share else 1))  # most ties end within a few rows
    found = searcher.nearest(queries, length + own_count, progress)
    for run in slices(len(queries), MOST_TOTALS // ballots.width):
        distances, rows = found.distances[run], found.rows[run]
        if own_rows is not None:
            distances, rows = without_own_rows(Neighbours(distances, rows), own_rows[run], length)
        is_open = (distances[:, k - 1] == distances[:, -1]) & (share and length < voters)
        open_queries = np.flatnonzero(is_open)
        tallies = np.empty((0, ballots.width))
        if len(open_queries):
            asked, radii = queries[run][open_queries], distances[open_queries, -1]
            # Long ties come from repeated values, so the queries repeat too: ask once for each.
            firsts, groups = distinct(np.column_stack([distinct(asked)[1], radii]))
            cells, amounts, _ = searcher.ties(asked[firsts], radii[firsts], ballots, 0)
            tallies = np.zeros((len(firsts), ballots.width))
            tallies.reshape(-1)[cells] = amounts
            tallies = tallies[groups]
            if own_rows is not None:
                own = own_rows[run][open_queries]
                tied, copy = np.nonzero(searcher.measure(asked, own) == radii[:, None])
                own_totals = np.zeros_like(tallies)
                ballots.add_to(own_totals, tied, own[tied, copy])
                tallies -= own_totals
        yield Neighbourhood(distances, rows, open_queries, tallies)


def without_own_rows(found: Neighbours, own_rows: np.ndarray, length: int) -> Neighbours:
    keep = np.ones(found.rows.shape, bool)
    for own in own_rows.T:
        keep &= found.rows != own[:, None]
    keep &= keep.cumsum(axis=1, dtype=np.int32) <= length
    return Neighbours(*(part[keep].reshape(-1, length) for part in found))
