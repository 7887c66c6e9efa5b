"""`knncli.nearest`."""

from numbers import Integral
from typing import Any

import numpy as np

from knncli.errors import InputError
from knncli.neighbours import Neighbours
from knncli.search.definition import Space
from knncli.search.memory import check_fits_in_memory
from knncli.search.metrics import check_method, parse_metric
from knncli.search.searcher import Searcher, SearchOptions
from knncli.search.shards import Shards
from knncli.search.threads import usable_cores
from knncli.search.values import as_matrix


def nearest(
    train: Any,
    queries: Any,
    k: int,
    *,
    metric: str = "l2",
    search: str = "auto",
    threads: int | None = None,
) -> Neighbours:
    """Find the k training rows nearest to each query, exactly.

    Args:
        train: (rows, columns) finite numbers; for "idm", (rows, height, width) grey images.
        queries: (queries, columns), or images likewise.
        k: from 1 to the number of training rows.
        metric: "l1", "l2", "linf", "l<p>" for any p above 0, "cosine" or "idm".
        search: "auto", "scan", "kdtree" or "pruned". Changes the time, never the result.
        threads: by default, as many as the cores that this process may use.

    Returns:
        `(distances, rows)`, each of shape (queries, k), ordered by distance and then by row.

    Raises:
        ValueError: for bad arguments, such as NaN among the values.
    """
    space = Space(parse_metric(metric))
    check_method(search, space.metric)
    effort = SearchOptions(search, usable_cores() if threads is None else whole(threads, "threads"))
    image_shape = np.shape(train)[1:] if space.metric.name == "idm" else None
    if image_shape is not None:
        if len(image_shape) != 2 or np.shape(queries)[1:] != image_shape:
            raise InputError("idm needs train and queries as (rows, height, width), of one size.")
        train, queries = (np.reshape(part, (-1, np.prod(image_shape))) for part in (train, queries))
    train, queries = as_matrix(train, "training rows"), as_matrix(queries, "queries")
    if train.shape[1] != queries.shape[1]:
        raise InputError(
            f"The queries have {queries.shape[1]} columns, but the training rows have "
            f"{train.shape[1]}."
        )
    if whole(k, "k") > len(train):
        raise InputError(f"k = {k} is more than the {len(train)} training rows.")
    check_fits_in_memory(len(queries), k, bytes_each=16)
    searcher: Searcher
    if image_shape is None:
        searcher = Shards(space, train, effort)
    else:
        from knncli.search.idm import ImageDistortion

        searcher = ImageDistortion(
            train, image_shape, effort, lambda rows: Shards(space, rows, effort)
        )
    return searcher.nearest(queries, int(k))


def whole(value: Any, name: str) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
        raise InputError(f"{name} must be a whole number from 1 up, not {value!r}.")
    return int(value)
