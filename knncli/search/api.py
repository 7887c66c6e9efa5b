"""The search as a plain function, which is `knncli.nearest`."""

from numbers import Integral
from typing import Any

import numpy as np

from knncli.errors import InputError
from knncli.neighbours import Neighbours
from knncli.search.definition import Space
from knncli.search.memory import check_fits_in_memory
from knncli.search.metrics import check_method, parse_metric
from knncli.search.open import open_searcher
from knncli.search.searcher import SearchOptions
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
    parsed, image_shape = parse_metric(metric), None
    check_method(search, parsed)
    options = SearchOptions(
        search, usable_cores() if threads is None else whole(threads, "threads")
    )
    if parsed.warps_images:
        if np.ndim(train) != 3 or np.shape(queries)[1:] != np.shape(train)[1:]:
            raise InputError(
                f"{parsed} needs train and queries as (rows, height, width), of one size."
            )
        _, height, width = np.shape(train)
        image_shape = height, width
        train, queries = (np.reshape(part, (-1, height * width)) for part in (train, queries))
    train, queries = as_matrix(train, "training rows"), as_matrix(queries, "queries")
    if train.shape[1] != queries.shape[1]:
        raise InputError(
            f"The queries have {queries.shape[1]} columns, but the training rows have "
            f"{train.shape[1]}."
        )
    if whole(k, "k") > len(train):
        raise InputError(f"k = {k} is more than the {len(train)} training rows.")
    check_fits_in_memory(len(queries), k, bytes_each=16)
    space = Space(parsed, image_shape=image_shape)
    return open_searcher(space, train, options, total_queries=None).nearest(queries, int(k))


def whole(value: Any, name: str) -> int:
    """Return an argument that must be a whole number from 1 up, or refuse it by its name."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
        raise InputError(f"{name} must be a whole number from 1 up, not {value!r}.")
    return int(value)
