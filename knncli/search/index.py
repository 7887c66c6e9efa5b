"""Training rows made ready to search: the choice of method, batches and threads."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import TYPE_CHECKING

import numpy as np

from knncli.neighbours import NO_ROW, Ballots, Neighbours
from knncli.search import choice, copies, definition, ties, values
from knncli.search.definition import Space
from knncli.search.searcher import Progress, SearchOptions, Ties
from knncli.search.threads import in_threads, slices

if TYPE_CHECKING:
    from knncli.search.methods import Fill, Method

NUMPY_VALUES = 2**17  # differences held at once, few enough to stay in the processor's cache


class Index:
    def __init__(
        self, space: Space, rows: np.ndarray, effort: SearchOptions, first_row: int = 0
    ) -> None:
        """`first_row` is where these rows start among all of them, for messages."""
        self.space, self.effort, self.first_row = space, effort, first_row
        self._origin = values.origin_for(space, rows)
        self.rows = values.converted(space, rows, self._origin, "training rows")
        self._unshifted = None if self._origin is None else rows
        self._are_checked = False
        self._built: Method | None = None
        self._built_for: tuple[int, int] | None = None

    def __getstate__(self) -> dict:
        """What was built suits only this processor, so it is built again after a pickle."""
        return vars(self) | {"_built": None}

    def __setstate__(self, state: dict) -> None:
        vars(self).update(state)
        if self._built_for:
            self.build(*self._built_for)

    @property
    def given(self) -> np.ndarray:
        """The rows, fit to be passed back as queries."""
        return self.rows if self._unshifted is None else self._unshifted

    @property
    def method(self) -> str:
        return self._built.name if self._built else "scan"

    def build(self, queries: int, k: int) -> None:
        """Build a tree or sketches, if that pays for so many queries and none is built yet."""
        name, threads = self.effort.search, self.effort.threads
        if name == "auto" and not self._built:
            name = choice.fastest_method(self.space, self.rows, queries, k, threads)
        if self._built or name == "scan":
            return
        from knncli.search.methods import KdTree, Pruned

        if name == "pruned" and self.rows.shape[1] >= 64:
            self.rows = values.narrowed(self.rows, threads)
        self._check_rows()
        self._built = (KdTree if name == "kdtree" else Pruned)(
            self.space, self.rows, threads, queries
        )
        self._built_for = queries, k

    def keep_ready(self, k: int) -> None:
        """Build for a long life of searches, unless a scan of these rows costs next to nothing."""
        if self.rows.size > choice.NEGLIGIBLE_VALUES:
            self.build(max(1000, len(self.rows) // 4), k)
        self._check_rows()

    def nearest(
        self,
        queries: np.ndarray,
        k: int,
        progress: Progress | None = None,
        reach: np.ndarray | None = None,
    ) -> Neighbours:
        """Rows beyond a query's `reach` may be left out; `NO_ROW` then fills its list."""
        queries = self._checked(queries)
        if reach is None and copies.has_many_copies(queries):
            firsts, groups = copies.distinct(queries, self.effort.threads)
            if progress:
                progress(len(queries) - len(firsts))
            found = self._nearest(queries[firsts], k, progress, None)
            return Neighbours(found.distances.take(groups, axis=0), found.rows.take(groups, axis=0))
        return self._nearest(queries, k, progress, reach)

    def _nearest(
        self, queries: np.ndarray, k: int, progress: Progress | None, reach: np.ndarray | None
    ) -> Neighbours:
        result = Neighbours(np.empty((len(queries), k)), np.empty((len(queries), k), np.int64))

        def in_numpy(members: slice, distances: np.ndarray) -> None:
            result.distances[members], result.rows[members] = _smallest(distances, k)

        def in_kernel(members: np.ndarray, fill: "Fill") -> None:
            found = fill(members, k, np.inf if reach is None else reach[members, None], None)
            result.distances[members], result.rows[members] = found

        for done in self._in_batches(queries, k, in_numpy, in_kernel):
            if progress:
                progress(done)
        return result

    def tally(self, queries: np.ndarray, radii: np.ndarray, ballots: Ballots) -> np.ndarray:
        totals = np.zeros((len(queries), ballots.width))
        cells, amounts, _ = self.ties(queries, radii, ballots, 0)
        totals.reshape(-1)[cells] = amounts
        return totals

    def ties(self, queries: np.ndarray, radii: np.ndarray, ballots: Ballots, beyond: int) -> Ties:
        farther, parts = ties.no_ties(len(queries), beyond).beyond, []
        k = min(beyond, len(self.rows))

        @cache
        def counter() -> Callable:
            if self._built and self._built.copies:
                return ties.GroupBallots(ballots, self._built.copies.first_of).tally
            return partial(ties.tally, ballots=ballots)

        def in_numpy(members: slice, distances: np.ndarray) -> None:
            tied, rows = np.nonzero(distances == radii[members, None])
            parts.append(ties.tally(tied + members.start, rows, ballots))
            if k:
                found = _smallest(np.where(distances > radii[members, None], distances, np.inf), k)
                farther.distances[members, :k] = found.distances
                farther.rows[members, :k] = np.where(found.distances < np.inf, found.rows, NO_ROW)

        def in_kernel(members: np.ndarray, fill: "Fill") -> None:
            pairs = np.empty(max(len(self.rows), 2**18) + 1, np.int64)
            pairs[0] = 0
            reach = np.inf if k else radii[members, None]
            found = fill(members, k or 1, reach, (pairs, radii[members].astype(float)))
            if k:
                farther.distances[members, :k], farther.rows[members, :k] = found
            if pairs[0] < len(pairs):
                pairs = pairs[1 : 1 + pairs[0]]
                parts.append(counter()(members[pairs >> 32], pairs & 0xFFFFFFFF))
            else:  # too many to hold at once, though never for one query alone
                for part in np.array_split(members, min(len(members), 2 * pairs[0] // len(pairs))):
                    in_kernel(part, fill)

        list(self._in_batches(self._checked(queries), k or 1, in_numpy, in_kernel))
        return Ties(*ties.added(parts), farther)

    def measure(self, queries: np.ndarray, rows: np.ndarray) -> np.ndarray:
        queries, result = self._checked(queries), np.empty(rows.shape)
        for batch in slices(len(rows), NUMPY_VALUES // (rows.shape[1] * queries.shape[1])):
            chosen = self.rows[rows[batch]]
            result[batch] = definition.distances(self.space, chosen, queries[batch, None])
        return result

    def _checked(self, queries: np.ndarray) -> np.ndarray:
        queries = values.converted(self.space, queries, self._origin, "queries")
        values.check_finite(self.space, queries, self.effort.threads, "queries")
        return queries

    def _check_rows(self) -> None:
        if not self._are_checked:
            threads = self.effort.threads
            values.check_finite(self.space, self.rows, threads, "training rows", self.first_row)
            self._are_checked = True

    def _in_batches(
        self, queries: np.ndarray, k: int, in_numpy: Callable, in_kernel: Callable
    ) -> Iterator[int]:
        """Hand each batch to one of the two, and yield its size when it is done."""
        effort, count = self.effort, len(queries)
        may_scan = effort.search in ("auto", "scan") and not self._built
        if count == 0 or (may_scan and choice.numpy_suffices(self.space, self.rows, count)):
            self._check_rows()
            for batch in slices(
                count, min(effort.batch_size or count, NUMPY_VALUES // self.rows.size)
            ):
                in_numpy(
                    batch, definition.distances(self.space, self.rows[None], queries[batch, None])
                )
                yield batch.stop - batch.start
            return
        from knncli.search.methods import Scan

        self.build(count, k)
        method = self._built or Scan(self.space, self.rows, self._check_rows)
        if self.rows.dtype == np.uint8:
            queries = values.narrowed(queries, effort.threads)
        order, fill = method.prepare(queries, effort.threads)

        def search(batch: slice) -> int:
            in_kernel(order[batch], fill)
            return batch.stop - batch.start

        size = effort.batch_size or method.batch_size(count, k, effort.threads)
        yield from in_threads(search, slices(count, size), effort.threads)


def _smallest(distances: np.ndarray, k: int) -> Neighbours:
    """The k smallest in each row of a matrix, with their columns; earlier columns win ties."""
    kth = np.partition(distances, k - 1, axis=1)[:, k - 1, None]
    nearer, tied = distances < kth, distances == kth
    room = k - nearer.sum(axis=1, keepdims=True)
    columns = np.nonzero(nearer | (tied & (tied.cumsum(axis=1) <= room)))[1].reshape(-1, k)
    chosen = np.take_along_axis(distances, columns, axis=1)
    order = np.argsort(chosen, axis=1, kind="stable")
    return Neighbours(np.sort(chosen, axis=1), np.take_along_axis(columns, order, axis=1))
