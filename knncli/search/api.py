"""The ways into the search: `open_searcher` for the package, and `nearest` for users."""

from functools import partial
from numbers import Integral, Real
from typing import Any

import numpy as np

from knncli.errors import InputError
from knncli.resources import check_fits_in_memory, usable_cores
from knncli.search.index import Index, Shards
from knncli.search.metrics import PLAIN_L2, check_method, parse_metric
from knncli.search.searcher import Neighbours, Rows, Searcher, SearchOptions
from knncli.search.space import DEFAULT_WINDOW, Metric, Space
from knncli.search.values import as_matrix


def open_searcher(
    space: Space,
    rows: Rows,
    options: SearchOptions,
    *,
    total_queries: int | None,
    ready_for: int | None = None,
) -> Searcher:
    """Make (rows, columns) training rows searchable.

    Args:
        total_queries: How many queries the whole job will put to rows like these, in all its
            folds and settings. A small job is not worth compiling kernels for. None means that
            nobody knows, and then each search is planned as one of a loop of them.
        ready_for: A k to build the index for at once, for a searcher that will be kept. Nobody
            knows the total of such a searcher.
    """
    if space.metric.needs_images:
        from knncli.search.images import ImageDistortion

        assert space.image_shape is not None
        by_edges = partial(open_searcher, PLAIN_L2, options=options, total_queries=total_queries)
        return ImageDistortion(rows, space.image_shape, options, by_edges)
    if options.cluster is not None:
        from knncli.search.cluster import Cluster

        return Cluster(space, rows, options, total_queries)
    if ready_for is not None:
        index = Index(space, rows[:], options, total_queries=None)
        index.keep_ready(ready_for)
        return index
    return Shards(space, rows, options, total_queries)


def nearest(
    train: Any,
    queries: Any,
    k: int,
    *,
    metric: str = "l2",
    window: float | None = None,
    search: str = "auto",
    threads: int | None = None,
) -> Neighbours:
    """Find the k training rows nearest to each query, exactly.

    Args:
        train: (rows, columns) finite numbers; for "idm", (rows, height, width) grey images. For
            "dtw", NaN at the end of a row makes a shorter series.
        queries: (queries, columns), or images likewise.
        k: from 1 to the number of training rows.
        metric: Any that the command takes, such as "l1", "l2", "l<p>" for a p above 0, or "cosine".
        window: For "dtw", how far a series may be warped, from 0 to 1 of its length; by default 0.1.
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
    if parsed.needs_images:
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
    space = Space(parsed, image_shape=image_shape, window=checked_window(window, parsed))
    return open_searcher(space, train, options, total_queries=None).nearest(queries, int(k))


def checked_window(window: Any, metric: Metric) -> float:
    """Return a caller's window, or the default for None."""
    if window is None:
        return DEFAULT_WINDOW
    if not metric.is_for_series:
        raise InputError(f"window applies only to the metric dtw, not {metric}.")
    if isinstance(window, bool) or not isinstance(window, Real) or not 0 <= float(window) <= 1:
        raise InputError(f"window must be a number from 0 to 1, not {window!r}.")
    return float(window)


def whole(value: Any, name: str) -> int:
    """Return an argument that must be a whole number from 1 up, or refuse it by its name."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
        raise InputError(f"{name} must be a whole number from 1 up, not {value!r}.")
    return int(value)
