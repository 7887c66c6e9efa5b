"""The one way to open a searcher."""

from knncli.search.definition import Space
from knncli.search.index import Index
from knncli.search.searcher import Rows, Searcher, SearchOptions
from knncli.search.shards import Shards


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
    if space.metric.warps_images:
        from knncli.search.idm import ImageDistortion

        assert space.image_shape is not None
        return ImageDistortion(rows, space.image_shape, options, total_queries)
    if options.cluster is not None:
        from knncli.search.cluster import Cluster

        return Cluster(space, rows, options, total_queries)
    if ready_for is not None:
        index = Index(space, rows[:], options, total_queries=None)
        index.keep_ready(ready_for)
        return index
    return Shards(space, rows, options, total_queries)
