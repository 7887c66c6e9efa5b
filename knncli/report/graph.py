"""The neighbour graph. A command streams it; Python keeps it whole."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from knncli.columns.dataset import Part
from knncli.report import graph_files
from knncli.report.formats import Columns, as_csv
from knncli.report.result import Result
from knncli.resources import check_fits_in_memory, slices
from knncli.search.searcher import Neighbours

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

    from knncli.experiment.graph import GraphPlan
    from knncli.plots.style import Chart

CHUNK_EDGES = 2**17
BYTES_PER_EDGE = 32  # its distance and its row, twice while the runs are joined


@dataclass(repr=False)
class Graph(Result):
    """This has an edge from each query to each of its k nearest rows, the nearest first."""

    plan: "GraphPlan"
    held: Neighbours | None = None

    def hold(self) -> Neighbours:
        """Search now if that is still to do, and keep the (queries, k) lists."""
        if self.held is None:
            check_fits_in_memory(self.shape[0], self.plan.k, BYTES_PER_EDGE)
            self.held = Neighbours(*map(np.concatenate, zip(*self.plan.lists(), strict=True)))
        return self.held

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.plan.asking.features), len(self.plan.data.train.rows)

    @cached_property
    def matrix(self) -> "csr_matrix":
        """The distances make a sparse (queries, rows) matrix, as in the `.npz` file."""
        from scipy.sparse import csr_matrix

        distances, rows = self.hold()
        starts = np.arange(len(rows) + 1) * self.plan.k
        # A copy, since SciPy may sort a matrix's entries in place.
        return csr_matrix((distances.ravel(), rows.ravel(), starts), self.shape, copy=True)

    def classes(self) -> Sequence[str]:
        return self.plan.model.task.classes

    def columns(self) -> Columns:
        return self._edges(self.hold(), slice(0, self.shape[0]))

    def chunks(self, form: str) -> Iterable[bytes]:
        """Give the form "csv", "parquet" or "npz", searching only as far as it is read."""
        runs = self.plan.lists() if self.held is None else iter([self.held])
        if form == "npz":
            return graph_files.npz_chunks(runs, self.shape, self.plan.k)
        if form == "parquet":
            return graph_files.parquet_chunks(self._tables(runs))
        return (as_csv(table, has_header=not at) for at, table in enumerate(self._tables(runs)))

    def render(self, form: str) -> bytes:
        return b"".join(self.chunks(form))

    def figure(self, queries: Sequence[int | str] = ()) -> "Chart":
        """Draw some queries beside their neighbours, by number or ID; by default, a few."""
        from knncli.report.lookup import Lookup, chosen_queries

        chosen = chosen_queries(self.plan, [str(query) for query in queries])
        return Lookup(self.plan, chosen, self.hold().of(chosen)).figure()

    def _tables(self, runs: Iterable[Neighbours]) -> Iterator[Columns]:
        done = 0
        for run in runs:
            for part in slices(len(run.rows), CHUNK_EDGES // self.plan.k):
                lists = run.of(part)
                yield self._edges(lists, slice(done, done := done + len(lists.rows)))

    def _edges(self, lists: Neighbours, span: slice) -> Columns:
        """Lay out the (queries, k) lists of a span of the queries, with one edge on each row."""
        data, asking, k = self.plan.data, self.plan.asking, self.plan.k
        queries, rows = np.arange(span.start, span.stop).repeat(k), lists.rows.ravel()
        columns: dict = {
            "query": asking.rows[queries] if isinstance(asking, Part) else queries,
            "rank": np.tile(np.arange(1, k + 1), len(lists.rows)),
            "row": data.train.rows[rows],
            "distance": lists.distances.ravel(),
        }
        if data.target:
            spelt = self.plan.model.task.as_text
            if isinstance(asking, Part):
                columns["query_label"] = spelt(asking.targets[queries])
            columns["row_label"] = spelt(data.train.targets[rows])
        if asking.ids is not None:
            columns["query_id"] = asking.ids[queries]
        if data.train.ids is not None:
            columns["row_id"] = data.train.ids[rows]
        return columns
