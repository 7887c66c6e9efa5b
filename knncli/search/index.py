"""Training rows made ready to search: the choice of method, batches and threads."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from knncli.neighbours import Ballots, Neighbours
from knncli.search import choice, copies, definition, values
from knncli.search.definition import Space
from knncli.search.searcher import Effort, Progress
from knncli.search.threads import in_threads, single_threaded_blas, slices

if TYPE_CHECKING:
    from knncli.search.methods import Scan

LONGEST_LIST = 1024  # past this, sorting all the distances beats inserting into lists
NUMPY_VALUES = 2**17  # differences held at once, few enough to stay in the processor's cache
NO_ROW = np.iinfo(np.int64).max
NOTHING = np.empty(0, np.int64)


class Index:
    def __init__(self, space: Space, rows: np.ndarray, effort: Effort, first_row: int = 0) -> None:
        """`first_row` is where these rows start among all of them, for messages."""
        self.space, self.effort = space, effort
        self._origin = values.origin_for(space, rows)
        self.rows = values.checked(
            space, rows, self._origin, effort.threads, "training rows", first_row
        )
        self._unshifted = None if self._origin is None else rows
        self._built_for: tuple[int, int] | None = None
        self._built: tuple[Scan, np.ndarray] | None = None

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
        return self._built[0].name if self._built else "scan"

    def build(self, queries: int, k: int) -> None:
        """Build a tree or sketches, if that pays for so many queries and none is built yet."""
        name, threads = self.effort.search, self.effort.threads
        if name == "auto":
            name = choice.fastest_method(self.space, self.rows, queries, k, threads)
        if self._built or name == "scan":
            return
        from knncli.search.methods import KdTree, Pruned

        if name == "pruned" and self.rows.shape[1] >= 64:
            self.rows = values.narrowed(self.rows, threads)
        self._built_for, firsts, next_copy = (queries, k), None, NOTHING
        if copies.has_many_copies(self.rows):
            firsts, next_copy = copies.chain_copies(self.rows)
        if name == "kdtree":
            self._built = KdTree(self.space, self.rows, firsts, threads), next_copy
        else:
            with single_threaded_blas():
                self._built = Pruned(self.space, self.rows, firsts, threads, queries), next_copy

    def keep_ready(self, k: int) -> None:
        """Build for a long life of searches, unless a scan of these rows costs next to nothing."""
        if self.rows.size > choice.NEGLIGIBLE_VALUES:
            self.build(max(1000, len(self.rows) // 4), k)

    def nearest(
        self,
        queries: np.ndarray,
        k: int,
        progress: Progress | None = None,
        reach: np.ndarray | None = None,
    ) -> Neighbours:
        """Rows beyond a query's `reach` may be left out; `NO_ROW` then fills its list."""
        queries = self._checked(queries)
        result = Neighbours(np.empty((len(queries), k)), np.empty((len(queries), k), np.int64))

        def by_sorting(measure: Callable, members: slice) -> int:
            result.distances[members], result.rows[members] = smallest(measure(queries[members]), k)
            return members.stop - members.start

        def by_lists(fill: Callable, members: np.ndarray) -> int:
            lists = empty_lists(len(members), k, np.inf if reach is None else reach[members, None])
            fill(members, *lists, NOTHING)
            result.distances[members], result.rows[members] = lists
            return len(members)

        for done in self._in_batches(queries, k, by_sorting, by_lists):
            if progress:
                progress(done)
        return result

    def tally(self, queries: np.ndarray, radii: np.ndarray, ballots: Ballots) -> np.ndarray:
        """(queries, width): the sum of the ballots of all rows exactly a query's radius away."""
        queries = self._checked(queries)
        totals = np.zeros((len(queries), ballots.width))

        def by_sorting(measure: Callable, members: slice) -> int:
            tied, rows = np.nonzero(measure(queries[members]) == radii[members, None])
            ballots.add_to(totals, tied + members.start, rows)
            return 0

        def by_lists(fill: Callable, members: np.ndarray) -> int:
            pairs = np.empty(max(len(self.rows), 2**18) + 1, np.int64)
            pairs[0] = 0
            fill(members, *empty_lists(len(members), 1, radii[members, None]), pairs)
            if pairs[0] < len(pairs):
                pairs = pairs[1 : 1 + pairs[0]]
                ballots.add_to(totals, members[pairs >> 32], pairs & 0xFFFFFFFF)
            else:  # too many to hold at once, though never for one query alone
                for part in np.array_split(members, min(len(members), 2 * pairs[0] // len(pairs))):
                    by_lists(fill, part)
            return 0

        list(self._in_batches(queries, 1, by_sorting, by_lists))
        return totals

    def measure(self, queries: np.ndarray, rows: np.ndarray) -> np.ndarray:
        queries, result = self._checked(queries), np.empty(rows.shape)
        for batch in slices(len(rows), NUMPY_VALUES // (rows.shape[1] * queries.shape[1])):
            chosen = self.rows[rows[batch]]
            result[batch] = definition.distances(self.space, chosen, queries[batch, None])
        return result

    def _checked(self, queries: np.ndarray) -> np.ndarray:
        return values.checked(self.space, queries, self._origin, self.effort.threads, "queries")

    def _in_batches(
        self, queries: np.ndarray, k: int, by_sorting: Callable, by_lists: Callable
    ) -> Iterator[int]:
        """Hand each batch to one of the two: with all its distances, or with a kernel to run."""
        effort, count = self.effort, len(queries)
        if count == 0:
            return
        may_scan = effort.search in ("auto", "scan") and not self._built
        if may_scan and choice.numpy_suffices(self.space, self.rows, count):
            batches = slices(count, effort.batch_size or NUMPY_VALUES // self.rows.size)
            yield from map(partial(by_sorting, self._numpy_distances), batches)
            return
        from knncli.search.methods import Scan

        if k > LONGEST_LIST:
            measure = Scan(self.space, self.rows).all_distances
            batches = slices(count, min(effort.batch_size or 16, 2**22 // len(self.rows)))
            yield from in_threads(partial(by_sorting, measure), batches, effort.threads)
            return
        self.build(count, k)
        method, next_copy = self._built or (Scan(self.space, self.rows), NOTHING)
        if self.rows.dtype == np.uint8:
            queries = values.narrowed(queries, effort.threads)
        with single_threaded_blas() if method.name == "pruned" else nullcontext():
            order, fill = method.prepare(queries, effort.threads)

        def fill_lists(members: np.ndarray, *lists: np.ndarray) -> None:
            fill(members, (lists[0], lists[1], next_copy, lists[2]))

        size = effort.batch_size or method.batch_size(count, k, effort.threads)
        members = [order[batch] for batch in slices(count, size)]
        yield from in_threads(partial(by_lists, fill_lists), members, effort.threads)

    def _numpy_distances(self, queries: np.ndarray) -> np.ndarray:
        return definition.distances(self.space, self.rows[None], queries[:, None])


def empty_lists(queries: int, k: int, reach: np.ndarray | float = np.inf) -> Neighbours:
    """Lists that any row within `reach` can enter."""
    return Neighbours(np.full((queries, k), reach), np.full((queries, k), NO_ROW))


def smallest(distances: np.ndarray, k: int) -> Neighbours:
    """The k smallest in each row of a matrix, with their columns; earlier columns win ties."""
    kth = np.partition(distances, k - 1, axis=1)[:, k - 1, None]
    nearer, tied = distances < kth, distances == kth
    room = k - nearer.sum(axis=1, keepdims=True)
    columns = np.nonzero(nearer | (tied & (tied.cumsum(axis=1) <= room)))[1].reshape(-1, k)
    chosen = np.take_along_axis(distances, columns, axis=1)
    order = np.argsort(chosen, axis=1, kind="stable")
    return Neighbours(np.sort(chosen, axis=1), np.take_along_axis(columns, order, axis=1))
