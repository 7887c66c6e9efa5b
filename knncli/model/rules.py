"""The choices of `--rule`, which turn neighbours into predictions: a vote, or a plane.

The plane rule asks how well a flat surface through the neighbours rebuilds the query. It follows
Vincent and Bengio, "K-Local Hyperplane and Convex Distance Nearest Neighbor Algorithms", 2002.

Take the offsets from the query to one class's neighbours, and weights w that sum to 1. The cost of
the rebuilding is w'Gw, where G holds the offsets' dot products, with its diagonal raised a little
to keep the weights small. The least cost is 1 / (1'G⁻¹1). With G = LL' and Lz = 1, that sum is z'z,
and no entry of z depends on a farther neighbour. So one factoring serves every k: each neighbour
adds its own z² to the *fit* of its class.

In regression all the neighbours make one plane, and the best weights average their targets.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from knncli.errors import InputError
from knncli.model.images import edges
from knncli.model.pipeline import PreparedRows
from knncli.model.predictions import Predictions
from knncli.model.votes import (
    WEIGHTS,
    SearchResult,
    VoteCounter,
    Weighting,
    classify,
    decide,
    regress,
)
from knncli.resources import in_threads, single_threaded_blas, slices
from knncli.search.space import Space

PENALTY = 0.3  # on a neighbour's squared weight, in units of its own squared distance
LARGEST_K = 1000  # the time for a query grows with the cube of k
NEGLIGIBLE = 2.0**-60
PAIRS_AT_ONCE = 2**19

_WITHOUT_A_PLANE = WEIGHTS["distance"]


class DecisionRule(NamedTuple):
    """One choice of `--rule`.

    Args:
        predict: Gives the predictions for each of the rising ks. They are read only after the last
            fold is searched, so what it returns must not hold on to the training rows.
        check: Raises `InputError` for `--weights` and ks that the rule cannot serve.
    """

    predict: Callable[[SearchResult, Weighting, Sequence[int], bool], Iterator[Predictions]]
    check: Callable[[str, Sequence[int]], None] = lambda weights, ks: None


def _by_vote(
    found: SearchResult, weighting: Weighting, ks: Sequence[int], has_classes: bool
) -> Iterator[Predictions]:
    return (classify if has_classes else regress)(found.counter, weighting, ks)


def _check_planes(weights: str, ks: Sequence[int]) -> None:
    if weights != "uniform":
        raise InputError(
            f"--rule plane finds its own weights for the neighbours. Leave out --weights {weights}."
        )
    if ks and ks[-1] > LARGEST_K:
        raise InputError(
            f"--rule plane takes a k of at most {LARGEST_K:,}, since its time grows with the cube "
            "of k. Values from 20 to 100 usually do best."
        )


def _by_planes(
    found: SearchResult, weighting: Weighting, ks: Sequence[int], has_classes: bool
) -> Iterator[Predictions]:
    """Fit the planes at once, and give the predictions for each of the rising `ks` on request."""
    counter = found.counter
    targets = found.targets[counter.near.rows[:, : ks[-1]] % found.rows.originals]
    solve = partial(_solve, found, targets, has_classes)
    with single_threaded_blas():
        batches = slices(len(targets), PAIRS_AT_ONCE // ks[-1] ** 2)
        solved = np.concatenate(list(in_threads(solve, batches, found.threads)), axis=1)
    if has_classes:
        return _classify(counter, targets, solved[0] ** 2, _sharpness(found.rows.shape[1]), ks)
    return _regress(counter, solved[0] ** 2, solved[0] * solved[1], targets[:, 0], ks)


RULES = {"vote": DecisionRule(_by_vote), "plane": DecisionRule(_by_planes, _check_planes)}


def _solve(found: SearchResult, targets: np.ndarray, has_classes: bool, batch: slice) -> np.ndarray:
    """Give z as (1, batch, k). In regression, L⁻¹ of the targets less the nearest's follows it."""
    targets = targets[batch]
    chosen, places = (
        found.counter.near.rows[batch, : targets.shape[1]],
        np.arange(targets.shape[1]),
    )
    products, lengths = offsets_of(found.rows, chosen, found.queries[batch])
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


def _in_plane(counter: VoteCounter, k: int) -> np.ndarray:
    """Count the neighbours that make each query's planes, as (queries,).

    A tie that k would cut is left out whole, since only row order could choose among its rows. A
    query with an exact match has no planes. Where the count is 0, the nearest rows simply vote.
    """
    start = counter.firsts[k - 1]
    end = start + counter.tie_sizes[start, np.arange(len(start))]
    return np.where(counter.near.distances[:, 0] > 0, np.where(end > k, start, k), 0)


def _sharpness(columns: int) -> float:
    """Give the power of its fit that a class's probability goes with.

    It never changes which fit is best. The more columns there are, the more alike all distances
    become, and the more a small lead means. This root kept the Brier score near its least both on
    tables, where the best power was about 2, and on images, where it was about 6.
    """
    return columns**0.25


def _classify(
    counter: VoteCounter,
    classes: np.ndarray,
    gains: np.ndarray,
    sharpness: float,
    ks: Sequence[int],
) -> Iterator[Predictions]:
    """Yield the predictions, from what each of the (queries, k) neighbours adds to its fit."""
    count, places, order = len(classes), np.arange(classes.shape[1]), counter.tie_order()
    cells = np.arange(count)[:, None] * counter.width + classes
    totals = (counter.queries * counter.width + counter.bins).searchsorted(cells)
    queries, bins = counter.queries[order], counter.bins[order]
    for k, plain_votes in zip(ks, counter.totals(_WITHOUT_A_PLANE, ks), strict=True):
        is_used = places < _in_plane(counter, k)[:, None]
        fits = np.bincount(totals[is_used], gains[is_used], len(order))
        sums = np.bincount(counter.queries, fits, count)[counter.queries]
        sharpened = (fits / np.where(sums > 0, sums, 1)) ** sharpness
        votes = np.where(sums > 0, sharpened, plain_votes)[order]
        yield decide(queries, bins, counter.rule.balanced(votes, bins), count, counter.rule)


def _regress(
    counter: VoteCounter,
    gains: np.ndarray,
    pulls: np.ndarray,
    nearest: np.ndarray,
    ks: Sequence[int],
) -> Iterator[Predictions]:
    """Yield the (queries,) `nearest` targets, moved by the (queries, k) `pulls` over the `gains`."""
    each = np.arange(len(nearest))
    fits, moves = (np.pad(terms.cumsum(axis=1), [(0, 0), (1, 0)]) for terms in (gains, pulls))
    for k, plain in zip(ks, regress(counter, _WITHOUT_A_PLANE, ks), strict=True):
        used = _in_plane(counter, k)
        fit, move = fits[each, used], moves[each, used]
        on_plane = nearest + move / np.where(fit > 0, fit, 1)
        yield plain._replace(predicted=np.where(fit > 0, on_plane, plain.predicted))


VALUES_AT_ONCE = 2**18  # few enough to stay in the processor's cache
LARGEST_WHOLE_FLOAT32 = 2**24


class Offsets(NamedTuple):
    """From queries to their neighbours; Euclidean, whichever metric found the neighbours.

    Args:
        cosines: (queries, k, k) between each two offsets; 0 where either has no length.
        lengths: (queries, k).
    """

    cosines: np.ndarray
    lengths: np.ndarray


def offsets_of(rows: PreparedRows, chosen: np.ndarray, queries: np.ndarray) -> Offsets:
    """Measure from each of the (queries, columns) to its (queries, k) chosen rows."""
    (count, k), space = chosen.shape, rows.pipeline.space
    products, units = np.empty((count, k, k)), np.empty((count, k))
    queries = _as_points(space, queries)
    for part in slices(count, VALUES_AT_ONCE // (k * max(rows.shape[1], queries.shape[1]))):
        neighbours = _as_points(space, rows[chosen[part].ravel()]).reshape(-1, k, queries.shape[1])
        products[part], units[part] = _dot_products(space, neighbours, queries[part, None])
    lengths = np.sqrt(products.diagonal(axis1=1, axis2=2))
    inverses = np.divide(1, lengths, out=np.zeros(lengths.shape), where=lengths > 0)
    products *= inverses[:, :, None]
    products *= inverses[:, None, :]
    return Offsets(products, lengths * units)


def _as_points(space: Space, rows: np.ndarray) -> np.ndarray:
    """Images that match once they are warped lie far apart as pixels, so take their edges."""
    if space.metric.needs_images and space.image_shape:
        return edges(rows, space.image_shape, threads=1)
    return rows


def _dot_products(
    space: Space, rows: np.ndarray, queries: np.ndarray
) -> tuple[np.ndarray, np.ndarray | float]:
    """Multiply the offsets of (n, k, columns) rows from (n, 1, columns) queries with each other.

    Returns:
        The (n, k, k) products, and the (n, k) units that the offsets were measured in.
    """
    is_plain = space.units is None and not space.categories and not space.metric.is_angle
    if is_plain and rows.dtype == queries.dtype == np.uint8:
        offsets = rows.astype(np.float32)
        offsets -= queries.astype(np.float32)
        products = offsets @ offsets.swapaxes(1, 2)
        if products.max() < LARGEST_WHOLE_FLOAT32:  # then no sum was rounded
            return products, 1.0

    rows, queries = rows.astype(float), queries.astype(float)
    if space.metric.is_angle:
        rows, queries = _directions(rows), _directions(queries)
    numeric = rows.shape[2] - space.categories
    offsets = rows - queries
    if space.units is not None:
        offsets[:, :, :numeric] /= space.units
    offsets[:, :, numeric:] = offsets[:, :, numeric:] != 0
    units = _magnitudes(offsets)
    offsets /= units
    products = offsets[:, :, :numeric] @ offsets[:, :, :numeric].swapaxes(1, 2)
    if space.categories:
        products += _category_products(offsets[:, :, numeric:], rows[:, :, numeric:])
    return products, units[:, :, 0]


def _category_products(steps: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Give the (n, k, k) products of (n, k, columns) steps to the categories of those codes.

    A column's categories are all equally far apart, so steps to two different ones are at 60
    degrees. Their product is half that of two steps to the same one.
    """
    count, k, columns = steps.shape
    same = np.zeros((count, k, k), np.min_scalar_type(columns))
    for ends in np.where(steps > 0, codes, np.nan).transpose(2, 0, 1).astype(np.float32, order="C"):
        same += ends[:, :, None] == ends[:, None, :]
    sizes = steps.max(axis=2, keepdims=True)
    return (steps @ steps.swapaxes(1, 2) + same * sizes * sizes.swapaxes(1, 2)) / 2


def _magnitudes(vectors: np.ndarray) -> np.ndarray:
    """Give a power of two near the size of each of (n, k, columns) vectors, as (n, k, 1).

    Dividing by it rounds nothing, and keeps the squares within the range of a float.
    """
    return np.ldexp(0.5, np.frexp(np.abs(vectors).max(axis=2, keepdims=True))[1])


def _directions(vectors: np.ndarray) -> np.ndarray:
    """Bring (n, k, columns) vectors to unit length. One of zeros stays as it is."""
    vectors = vectors / _magnitudes(vectors)
    lengths = np.linalg.norm(vectors, axis=2, keepdims=True)
    return vectors / np.where(lengths > 0, lengths, 1)
