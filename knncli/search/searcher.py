"""What every searcher takes and gives: one index, shards, a cluster, or the image model."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from knncli.neighbours import Ballots, Neighbours

Progress = Callable[[float], object]
"""It is told how many more queries are done."""


class SearchOptions(NamedTuple):
    """Settings that change the time, never the result."""

    search: str = "auto"
    threads: int = 1
    batch_size: int | None = None
    cluster: Any = None  # a Dask client, from `cluster.connect`


class Ties(NamedTuple):
    """The rows that lie exactly at each query's radius, and the first rows past it.

    Args:
        cells: (n,) sorted, unique numbers `query * ballots.width + bin`, one for each bin that a
            tied row votes in.
        amounts: (n,) the exact sum of the tied rows' ballots in each of those cells.
        beyond: (queries, beyond) the nearest rows that are strictly farther than the radius.
            Infinity and `NO_ROW` fill a list where there are too few.
    """

    cells: np.ndarray
    amounts: np.ndarray
    beyond: Neighbours


class Rows(Protocol):
    """An array, or something that makes the rows of one when asked for them."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, rows: slice | np.ndarray, /) -> np.ndarray: ...


class Searcher(Protocol):
    """Finds training rows for (queries, columns) arrays. `open_searcher` makes one."""

    @property
    def method(self) -> str:
        """This names the method that the latest search used."""

    def nearest(self, queries: np.ndarray, k: int, progress: Progress | None = None) -> Neighbours:
        """Return the (queries, k) nearest rows, ordered by distance and then by row."""

    def ties(self, queries: np.ndarray, radii: np.ndarray, ballots: Ballots, beyond: int) -> Ties:
        """Sum the ballots of the rows at the (queries,) radii, and list `beyond` farther rows."""

    def measure(self, queries: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return the distance from each query to each of its (queries, n) rows."""
