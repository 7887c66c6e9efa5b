"""The one way to open a searcher."""

from knncli.search.definition import PLAIN_L2, Space
from knncli.search.index import Index
from knncli.search.searcher import Rows, Searcher, SearchOptions
from knncli.search.shards import Shards


def open_searcher(
    space: Space,
    rows: Rows,
    options: SearchOptions,
    *,
    total_queries: int,
    ready_for: int | None = None,
) -> Searcher:
    """Make (rows, columns) training rows searchable.

    Args:
        total_queries: How many queries the whole job will put to rows like these, in all its
            folds and settings. A small job is not worth loading compiled kernels for.
        ready_for: A k to build the index for at once, for a searcher that will be kept.
    """
    if space.metric.warps_images:
        from knncli.search.idm import ImageDistortion

        assert space.image_shape is not None
        return ImageDistortion(
            rows,
            space.image_shape,
            options,
            lambda blurred: open_searcher(PLAIN_L2, blurred, options, total_queries=total_queries),
        )
    if options.cluster is not None:
        from knncli.search.cluster import Cluster

        return Cluster(options.cluster, space, rows, options._replace(cluster=None))
    if ready_for is not None:
        index = Index(space, rows[:], options)
        index.keep_ready(ready_for)
        return index
    return Shards(space, rows, options)
