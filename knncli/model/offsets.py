"""The straight lines from a query to its neighbours: their lengths, and the angles between them."""

from typing import NamedTuple

import numpy as np

from knncli.model.pipeline import PreparedRows
from knncli.model.steps.images import edges
from knncli.search.definition import Space
from knncli.search.threads import slices

VALUES_AT_ONCE = 2**18  # few enough to stay in the processor's cache
LARGEST_WHOLE_FLOAT32 = 2**24


class Offsets(NamedTuple):
    """These are Euclidean, whichever metric found the neighbours.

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
    if space.metric.warps_images and space.image_shape:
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
