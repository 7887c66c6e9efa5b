"""The plane rule: ask how well a flat surface through the neighbours rebuilds the query.

After Vincent and Bengio, "K-Local Hyperplane and Convex Distance Nearest Neighbor Algorithms", 2002.

Take the offsets from the query to one class's neighbours, and weights w that sum to 1. The cost of
the rebuilding is w'Gw, where G holds the offsets' dot products, with its diagonal raised a little
to keep the weights small. The least cost is 1 / (1'G⁻¹1). With G = LL' and Lz = 1, that sum is z'z,
and no entry of z depends on a farther neighbour. So one factoring serves every k: each neighbour
adds its own z² to the *fit* of its class.

In regression all the neighbours make one plane, and the best weights average their targets.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from knncli.errors import InputError
from knncli.model.offsets import offsets_of
from knncli.model.predictions import Verdicts
from knncli.model.votes import Poll, decide, regress
from knncli.model.weights import WEIGHTS
from knncli.search.threads import in_threads, single_threaded_blas, slices

if TYPE_CHECKING:
    from knncli.model.decision import Surroundings
    from knncli.model.model import Model
    from knncli.spec.model import ModelSpec

PENALTY = 0.3  # on a neighbour's squared weight, in units of its own squared distance
LARGEST_K = 1000  # the time for a query grows with the cube of k
NEGLIGIBLE = 2.0**-60
PAIRS_AT_ONCE = 2**19

_WITHOUT_A_PLANE = WEIGHTS["distance"]


def check(spec: "ModelSpec") -> None:
    """Refuse the options that a plane cannot serve."""
    if spec.weights != "uniform":
        raise InputError(
            f"--rule plane finds its own weights for the neighbours. Leave out --weights {spec.weights}."
        )
    if spec.k and spec.k[-1] > LARGEST_K:
        raise InputError(
            f"--rule plane takes a k of at most {LARGEST_K:,}, since its time grows with the cube "
            "of k. Values from 20 to 100 usually do best."
        )


def vote(around: "Surroundings", model: "Model", ks: Sequence[int]) -> Iterator[Verdicts]:
    """Fit the planes at once, and give the verdicts for each of the rising `ks` on request.

    What is returned holds no training rows, so that those of a finished fold can be freed.
    """
    poll, has_classes = around.poll, bool(model.task.classes)
    targets = around.targets[poll.near.rows[:, : ks[-1]] % around.rows.originals]
    solve = partial(_solve, around, targets, has_classes)
    with single_threaded_blas():
        batches = slices(len(targets), PAIRS_AT_ONCE // ks[-1] ** 2)
        solved = np.concatenate(list(in_threads(solve, batches, around.threads)), axis=1)
    if has_classes:
        return _classify(poll, targets, solved[0] ** 2, _sharpness(around.rows.shape[1]), ks)
    return _regress(poll, solved[0] ** 2, solved[0] * solved[1], targets[:, 0], ks)


def _solve(
    around: "Surroundings", targets: np.ndarray, has_classes: bool, batch: slice
) -> np.ndarray:
    """Give z as (1, batch, k). In regression, L⁻¹ of the targets less the nearest's follows it."""
    targets = targets[batch]
    chosen, places = around.poll.near.rows[batch, : targets.shape[1]], np.arange(targets.shape[1])
    products, lengths = offsets_of(around.rows, chosen, around.queries[batch])
    products[:, places, places] = 1 + PENALTY
    # Each offset is measured in its own length, so that no range of distances can overflow.
    # That turns G into cosines, and the vector of ones into this.
    nearness = _nearness(lengths)
    if has_classes:
        # With no products between classes, one matrix holds all their planes.
        products *= targets[:, :, None] == targets[:, None, :]
        sides = nearness[None]
    else:
        sides = np.stack([nearness, nearness * (targets - targets[:, :1])])
    return _substituted(np.linalg.cholesky(products), sides)


def _nearness(lengths: np.ndarray) -> np.ndarray:
    """Give numbers up to 1 that go with the inverses of the (queries, k) lengths.

    A row can have no offset and yet be no exact match, as an image with the query's edges can.
    It then outweighs all the others.
    """
    is_apart = lengths > 0
    shortest = lengths.min(axis=1, keepdims=True, where=is_apart, initial=np.inf)
    nearness = np.divide(shortest, lengths, out=np.zeros(lengths.shape), where=is_apart)
    return np.where(is_apart, nearness * NEGLIGIBLE, 1.0)


def _substituted(lower: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """Solve (queries, k, k) lower triangular systems for (n, queries, k) right-hand sides."""
    solved = np.empty(sides.shape)
    for place in range(sides.shape[2]):
        known = np.einsum("qj,nqj->nq", lower[:, place, :place], solved[:, :, :place])
        solved[:, :, place] = (sides[:, :, place] - known) / lower[:, place, place]
    return solved


def _in_plane(poll: Poll, k: int) -> np.ndarray:
    """Count the neighbours that make each query's planes, as (queries,).

    A tie that k would cut is left out whole, since only row order could choose among its rows. A
    query with an exact match has no planes. Where the count is 0, the nearest rows simply vote.
    """
    start = poll.firsts[k - 1]
    end = start + poll.tie_sizes[start, np.arange(len(start))]
    return np.where(poll.near.distances[:, 0] > 0, np.where(end > k, start, k), 0)


def _sharpness(columns: int) -> float:
    """Give the power of its fit that a class's share of the vote goes with.

    It never changes which fit is best. The more columns there are, the more alike all distances
    become, and the more a small lead means. This root kept the Brier score near its least both on
    tables, where the best power was about 2, and on images, where it was about 6.
    """
    return columns**0.25


def _classify(
    poll: Poll, classes: np.ndarray, gains: np.ndarray, sharpness: float, ks: Sequence[int]
) -> Iterator[Verdicts]:
    """Yield the verdicts, given what each of the (queries, k) neighbours adds to its class's fit."""
    count, places, order = len(classes), np.arange(classes.shape[1]), poll.tie_order()
    cells = np.arange(count)[:, None] * poll.width + classes
    totals = (poll.queries * poll.width + poll.bins).searchsorted(cells)
    queries, bins = poll.queries[order], poll.bins[order]
    for k, plain_votes in zip(ks, poll.totals(_WITHOUT_A_PLANE, ks), strict=True):
        is_used = places < _in_plane(poll, k)[:, None]
        fits = np.bincount(totals[is_used], gains[is_used], len(order))
        sums = np.bincount(poll.queries, fits, count)[poll.queries]
        sharpened = (fits / np.where(sums > 0, sums, 1)) ** sharpness
        votes = np.where(sums > 0, sharpened, plain_votes)[order]
        yield decide(queries, bins, poll.rule.balanced(votes, bins), count, poll.rule)


def _regress(
    poll: Poll, gains: np.ndarray, pulls: np.ndarray, nearest: np.ndarray, ks: Sequence[int]
) -> Iterator[Verdicts]:
    """Yield the (queries,) `nearest` targets, moved by the (queries, k) `pulls` over the `gains`."""
    each = np.arange(len(nearest))
    fits, moves = (np.pad(terms.cumsum(axis=1), [(0, 0), (1, 0)]) for terms in (gains, pulls))
    for k, plain in zip(ks, regress(poll, _WITHOUT_A_PLANE, ks), strict=True):
        used = _in_plane(poll, k)
        fit, move = fits[each, used], moves[each, used]
        on_plane = nearest + move / np.where(fit > 0, fit, 1)
        yield plain._replace(predicted=np.where(fit > 0, on_plane, plain.predicted))
