"""From neighbours to predictions, for every k at once.

Each training row casts a *ballot*: 1 for its class or, in regression, 1 and its target. Rows that
share the last votes are handled by giving each place in a tie the mean ballot of the whole tie.
The totals for k are then the running sum over the first k places.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from knncli.errors import InputError
from knncli.model.exact import exact_parts
from knncli.model.rules import Rule
from knncli.neighbours import Ballots, Neighbourhood

CHUNK_TOTALS = 2**19
LARGEST_TARGET = 1e150  # its square must fit a float
TOLERANCE = 2.0**-40  # thirds do not add up exactly, yet three of them must tie with one vote


def ballots_for(targets: np.ndarray, classes: int | None) -> Ballots:
    """`targets` are class numbers below `classes`, or values if that is None."""
    if classes is not None:
        return Ballots(targets[:, None], np.ones((len(targets), 1)), classes)
    if not np.abs(targets).max() <= LARGEST_TARGET:
        raise InputError(f"The target has missing values, or values beyond {LARGEST_TARGET:g}.")
    amounts = np.column_stack([np.ones(len(targets)), *exact_parts(targets, len(targets))])
    width = amounts.shape[1]
    return Ballots(np.broadcast_to(np.arange(width), amounts.shape), amounts, width)


def classify(
    hood: Neighbourhood, ballots: Ballots, ks: Sequence[int], rule: Rule
) -> tuple[np.ndarray, np.ndarray]:
    """(len(ks), queries): the winning class, and whether the tie rule had to name it."""
    listed = ballots.bins[hood.rows, 0]
    winners = np.tile(listed[:, 0].astype(np.int32), (len(ks), 1))
    tied = np.zeros(winners.shape, bool)
    is_unanimous = (listed == listed[:, :1]).all(axis=1)
    for queries, tallies in _chunks(hood, min(listed.shape[1], ballots.width), skip=is_unanimous):
        distances, slots = hood.distances[queries], listed[queries]
        if tallies is None:  # only the classes in a list need totals, however many there are
            slots, classes = _renumbered(slots)
        else:
            classes = np.arange(ballots.width)[:, None]
        votes = Ballots(slots[..., None], np.ones((*slots.shape, 1)), len(classes))
        totals = _running_totals(distances, votes, tallies, ks, rule)
        leaders = totals >= totals.max(axis=1, keepdims=True) * (1 - TOLERANCE)
        chosen, is_tie = leaders.argmax(axis=1), leaders.sum(axis=1, dtype=np.int32) > 1
        which_k, which = np.nonzero(is_tie)
        handicaps = _handicaps(distances, slots, len(classes), rule.vote_tie)[which]
        chosen[is_tie] = np.where(leaders[which_k, :, which], handicaps, np.inf).argmin(axis=1)
        winners[:, queries], tied[:, queries] = np.take_along_axis(classes, chosen, 0), is_tie
    return winners, tied


def vote_shares(hood: Neighbourhood, ballots: Ballots, k: int, rule: Rule) -> np.ndarray:
    """(queries, classes)."""
    shares = np.empty((len(hood.rows), ballots.width))
    for queries, tallies in _chunks(hood, ballots.width):
        votes = ballots.of(hood.rows[queries])
        (totals,) = _running_totals(hood.distances[queries], votes, tallies, [k], rule)
        shares[queries] = (totals / totals.cumsum(axis=0)[-1]).T
    return shares


def regress(hood: Neighbourhood, ballots: Ballots, ks: Sequence[int], rule: Rule) -> np.ndarray:
    """(len(ks), queries): the weighted mean of the targets."""
    means = np.empty((len(ks), len(hood.rows)))
    for queries, tallies in _chunks(hood, ballots.width):
        votes = ballots.of(hood.rows[queries])
        weight, *parts = _running_totals(
            hood.distances[queries], votes, tallies, ks, rule
        ).swapaxes(0, 1)
        means[:, queries] = sum(reversed(parts)) / weight
    return means


def _chunks(
    hood: Neighbourhood, width: int, skip: np.ndarray | None = None
) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
    """A few queries at a time: those whose lists hold every voter, then those with tallies."""
    is_closed = np.ones(len(hood.rows), bool) if skip is None else ~skip
    is_closed[hood.open_queries] = False
    closed, length = np.flatnonzero(is_closed), hood.rows.shape[1]
    size = max(1, CHUNK_TOTALS // (length * width))
    for start in range(0, len(closed), size):
        yield closed[start : start + size], None
    size = max(1, CHUNK_TOTALS // (length * hood.tallies.shape[1]))
    for start in range(0, len(hood.open_queries), size):
        yield hood.open_queries[start : start + size], hood.tallies[start : start + size]


def _running_totals(
    distances: np.ndarray, votes: Ballots, tallies: np.ndarray | None, ks: Sequence[int], rule: Rule
) -> np.ndarray:
    """(len(ks), width, queries), from the ballot in each place of the (queries, length) lists."""
    (count, length), width = distances.shape, votes.width
    each = np.arange(count)
    # The ballots of a tie are gathered in its first place.
    starts = np.ones(distances.shape, bool)
    if rule.distance_tie == "share":
        starts[:, 1:] = distances[:, 1:] != distances[:, :-1]
    firsts = np.maximum.accumulate(starts * np.arange(length), axis=1)
    cells = (firsts[..., None] * width + votes.bins) * count + each[:, None, None]
    totals = np.zeros((length, width, count))
    np.add.at(totals.reshape(-1), cells.ravel(), votes.amounts.ravel())
    sizes = np.bincount((firsts * count + each[:, None]).ravel(), minlength=length * count)
    sizes = sizes.reshape(length, count).astype(float)
    if tallies is not None:
        totals[firsts[:, -1], :, each] = tallies
        sizes[firsts[:, -1], each] = votes.voters(tallies)

    weights = _inverse_distances(distances).T if rule.weights == "distance" else 1.0
    totals *= (weights / np.maximum(sizes, 1))[:, None]
    query, place = np.nonzero(~starts[:, : max(ks)])
    totals[place, :, query] = totals[firsts[query, place], :, query]
    for at in range(1, max(ks)):  # `cumsum` is several times slower along a first axis
        totals[at] += totals[at - 1]
    return totals[np.subtract(ks, 1)]


def _inverse_distances(distances: np.ndarray) -> np.ndarray:
    """In proportion to 1/d, yet never overflowing. Exact matches share the whole vote."""
    return np.divide(distances[:, :1], distances, out=np.ones(distances.shape), where=distances > 0)


def _renumbered(listed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Number each list's classes from 0, in order; and give the (slots, queries) way back."""
    each, order = np.arange(len(listed))[:, None], np.argsort(listed, axis=1)
    in_order = listed[each, order]
    slots = np.empty_like(order)
    slots[each, order] = (np.diff(in_order, prepend=in_order[:, :1]) > 0).cumsum(axis=1)
    classes = np.zeros((slots.max() + 1, len(listed)), listed.dtype)
    classes[slots, each] = listed
    return slots, classes


def _handicaps(distances: np.ndarray, slots: np.ndarray, width: int, vote_tie: str) -> np.ndarray:
    """(queries, width). Of the tied classes the least handicapped wins, and then the lowest."""
    if vote_tie != "nearest":
        order = np.arange(width) * (1 if vote_tie == "lowest" else -1)
        return np.broadcast_to(order, (len(slots), width))
    nearest = np.repeat(distances[:, -1], width)  # where the voters beyond the list are
    np.minimum.at(
        nearest, (np.arange(len(slots))[:, None] * width + slots).ravel(), distances.ravel()
    )
    return nearest.reshape(-1, width)
