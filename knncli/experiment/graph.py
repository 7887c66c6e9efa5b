"""List each query's nearest rows, a run of queries at a time, so that memory stays bounded."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from knncli.columns.dataset import Dataset, Part, Queries
from knncli.console import Console
from knncli.errors import InputError
from knncli.experiment.folds import Fold, each_row_from_the_others
from knncli.experiment.planning import check_k, load_data, plan_models
from knncli.experiment.runner import Runner, open_runner
from knncli.model.model import Model
from knncli.model.neighbourhood import without_own_rows
from knncli.report import wording
from knncli.report.graph import Graph
from knncli.report.lookup import Lookup, chosen_queries
from knncli.report.record import provenance
from knncli.resources import slices
from knncli.search.api import open_searcher
from knncli.search.searcher import Neighbours
from knncli.spec.audit import GraphOptions, LookupOptions

DEFAULT_K, DRAWN_K = 10, 5
RUN_NEIGHBOURS = 2**20  # in the lists of one run of queries


@dataclass(frozen=True)
class GraphPlan:
    """`folds` has one entry, unless a step reads labels and so may not see the rows it serves."""

    spec: GraphOptions
    console: Console
    data: Dataset
    model: Model
    k: int
    folds: list[Fold]

    @property
    def asking(self) -> Part | Queries:
        """Give the part whose rows are the queries."""
        return self.data.queries or self.data.train

    @cached_property
    def record(self) -> dict:
        return provenance(self.spec, [self.data], [self.model], [self.k])

    def run(self) -> Graph:
        """Nothing is searched until the graph is read."""
        return Graph(self)

    def lists(self, chosen: np.ndarray | None = None) -> Iterator[Neighbours]:
        """Yield (run, k) neighbours, as places in the training part, for consecutive queries.

        Args:
            chosen: (queries,) rising places in the part that asks; None means all of it.
        """
        chosen = np.arange(len(self.asking.features)) if chosen is None else chosen
        with open_runner(self.spec, self.console, len(chosen)) as runner:
            searches = []
            for fold in self.folds:
                own = np.intersect1d(chosen, fold.tested_positions(self.data), assume_unique=True)
                if len(own):
                    is_whole = len(own) == len(self.asking.features)
                    searches.append(
                        _Search(self, runner, fold if is_whole else replace(fold, test=own), own)
                    )
            for run in slices(len(chosen), RUN_NEIGHBOURS // searches[0].length):
                positions = chosen[run]
                shape = len(positions), self.k
                found = Neighbours(np.empty(shape), np.empty(shape, np.int64))
                for search in searches:
                    search.fill(found, positions)
                self.data.check_unchanged()
                yield found


@dataclass(frozen=True)
class LookupPlan:
    """This searches only for the `chosen` (queries,) places, which may come in any order."""

    graph: GraphPlan
    chosen: np.ndarray

    def run(self) -> Lookup:
        rising, places = np.unique(self.chosen, return_inverse=True)
        parts = zip(*self.graph.lists(rising), strict=True)
        lists = Neighbours(*(np.concatenate(runs)[places] for runs in parts))
        return Lookup(self.graph, self.chosen, lists)


class _Search:
    """This keeps one fold's searcher open. `positions` are the (queries,) places that it serves."""

    def __init__(self, plan: GraphPlan, runner: Runner, fold: Fold, positions: np.ndarray) -> None:
        self.runner, self.k, self.positions = runner, plan.k, positions
        self.rows, self.queries = runner.prepare(plan.data, fold, plan.model)
        self.leaves_own_out = fold.leaves_own_out
        # Enough to hold k other rows, however many places the shifted copies of each take.
        self.length = (plan.k + fold.leaves_own_out) * self.rows.copies
        self.searcher = open_searcher(
            self.rows.pipeline.space, self.rows, runner.options, total_queries=runner.total_queries
        )

    def fill(self, lists: Neighbours, run: np.ndarray) -> None:
        """Fill in the (run, k) lists of those of the (run,) rising positions that it serves."""
        served = slice(*self.positions.searchsorted([run[0], run[-1] + 1]))
        if not len(positions := self.positions[served]):
            return
        found = self.searcher.nearest(self.queries[served], self.length, self.runner.progress)
        self.runner.methods[self.searcher.method] = None
        if self.rows.copies > 1:
            found = _nearest_copies(found, self.rows.originals, self.k + self.leaves_own_out)
        if self.leaves_own_out:
            found = without_own_rows(found, positions[:, None], self.k)
        places = run.searchsorted(positions)
        lists.distances[places], lists.rows[places] = found


def _nearest_copies(found: Neighbours, originals: int, length: int) -> Neighbours:
    """Keep the nearest copy of each row, under its original's number, as (queries, length)."""
    rows = found.rows % originals
    cells = np.arange(len(rows))[:, None] * originals + rows
    is_kept = np.zeros(rows.shape, bool)
    is_kept.flat[np.unique(cells, return_index=True)[1]] = True
    is_kept &= is_kept.cumsum(axis=1) <= length
    return Neighbours(*(part[is_kept].reshape(-1, length) for part in (found.distances, rows)))


def plan_graph(spec: GraphOptions, console: Console, default_k: int = DEFAULT_K) -> GraphPlan:
    """Load the data, and check all that can be checked without a search."""
    data = load_data(spec, console, "named")
    (model,) = plan_models(spec, data, spec.search)
    if model.reads_labels and np.isnan(data.train.targets).any():
        raise InputError(
            f"--learn needs a target on every row, and some rows have no {data.target!r}. Fill "
            "those in, or leave out --learn."
        )
    folds = [Fold(part="queries")]
    if data.queries is None:
        folds = each_row_from_the_others(data, model.reads_labels, spec.seed)
    voters = folds[0].voters(data)
    (k,) = spec.k or [max(1, min(default_k, voters))]
    check_k(k, voters, f"of {data.name}" if data.queries else "other than the row itself")
    console.note(wording.about_rows(data))
    console.note(f"Distance: {', '.join(wording.about_models([model], ['weights']))}")
    return GraphPlan(spec, console, data, model, k, folds)


def plan_lookup(spec: LookupOptions, console: Console) -> LookupPlan:
    graph = plan_graph(spec, console, DRAWN_K)
    return LookupPlan(graph, chosen_queries(graph, spec.queries))
