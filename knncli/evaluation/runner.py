"""The path from a fold's rows to its predictions: preprocess, search once, and vote for every k."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import takewhile
from typing import TypeVar

import numpy as np

from knncli.columns.dataset import Dataset
from knncli.console import Console
from knncli.errors import InputError
from knncli.evaluation.options import SpeedOptions
from knncli.evaluation.splits import Fold, PartName
from knncli.model.model import Model
from knncli.model.neighbourhood import NOT_TRAINED, neighbourhoods, without_own_rows
from knncli.model.pipeline import Pipeline, PreparedRows, Step, fit_steps
from knncli.model.predictions import Predictions
from knncli.model.votes import SearchResult, VoteCounter
from knncli.resources import (
    check_fits_in_memory,
    in_threads,
    single_threaded_blas,
    slices,
    usable_cores,
)
from knncli.search.api import open_searcher
from knncli.search.searcher import Neighbours, Progress, Rows, Searcher, SearchOptions
from knncli.search.space import Space
from knncli.text import counted

BYTES_PER_NEIGHBOUR = 128  # its distance and row, its vote, a running total and working copies
BATCH_NEIGHBOURS = 2**20  # in the lists that `Runner.neighbours` holds at a time
MOST_PARALLEL_VALUES = 2**22  # of the training rows; each search holds a copy of its own

Item = TypeVar("Item")
Done = TypeVar("Done")


class Runner:
    """Carries out the searches of one job. `open_runner` makes one."""

    def __init__(self, options: SearchOptions, queries: int, progress: Progress | None) -> None:
        self.options, self.total_queries, self.progress = options, queries, progress
        self.methods: dict[str, None] = {}
        self._shared: _SharedSteps | None = None
        # Steps that learn are costly, and different folds often fit them on the same rows.
        self._learned: dict[tuple, Pipeline] = {}

    def in_parallel(
        self, work: Callable[[Item], Done], items: Sequence[Item], data: Dataset
    ) -> list[Done]:
        """Do as `map` does. Searches of small data cannot each fill the cores, so they share them."""
        is_small = data.train.features.size <= MOST_PARALLEL_VALUES and not self.options.cluster
        with single_threaded_blas():
            return list(in_threads(work, items, self.options.threads if is_small else 1))

    def predict(
        self,
        data: Dataset,
        folds: Iterable[Fold],
        models: Sequence[Model],
        ks: Sequence[int],
        needs_proba: bool = False,
    ) -> list[Iterator[Predictions]]:
        """Search each fold once, for models that differ only in their weights.

        Returns:
            For each model, the predictions at each of the rising `ks`, on the rows of all the folds.
        """
        batches = [
            [model.predict(found, ks) for model in models]
            for fold in folds
            for found in self.search(data, fold, models, ks[-1], needs_proba)
        ]
        return [
            map(Predictions.joined, zip(*of_model, strict=True))
            for of_model in zip(*batches, strict=True)
        ]

    def predict_once(self, data: Dataset, fold: Fold, model: Model, k: int) -> Predictions:
        """Predict at one k, with probabilities. Unlike `predict`, it keeps no batch's votes."""
        batches = self.search(data, fold, [model], k, needs_proba=bool(data.classes))
        return Predictions.joined([next(model.predict(found, [k])) for found in batches])

    def search(
        self, data: Dataset, fold: Fold, models: Sequence[Model], k: int, needs_proba: bool = False
    ) -> Iterator[SearchResult]:
        """Yield the neighbourhoods of the fold's tested rows, in order, a batch at a time."""
        model = models[0]
        rows, queries = self.prepare(data, fold, model)
        targets = data.train.targets if fold.train is None else data.train.targets[fold.train]
        votes = model.task.votes(np.tile(targets, rows.copies))
        tapers = any(each.weighting.tapers for each in models)
        balanced_on = targets if fold.balanced_on is None else data.train.targets[fold.balanced_on]
        rule = model.rule(balanced_on, needs_proba=needs_proba, tapers=tapers)
        searcher = self._kept_searcher(model, k) or self.open(rows.pipeline.space, rows)
        own_rows = _own_rows(data, fold, rows) if fold.leaves_own_out else None
        done = 0
        for near in neighbourhoods(searcher, queries, k, votes, rule, own_rows, self.progress):
            batch = slice(done, done := done + len(near.rows))
            counter = VoteCounter(near, votes, rule)
            yield SearchResult(counter, queries[batch], rows, targets, self.options.threads)
        self.methods[searcher.method] = None

    def neighbours(
        self, data: Dataset, folds: Sequence[Fold], model: Model, k: int, chosen: np.ndarray
    ) -> Iterator[Neighbours]:
        """Yield the (batch, k) nearest training rows of consecutive queries, in bounded memory.

        Args:
            folds: Between them, they test each row of one part. All of its rows may be found.
            chosen: (queries,) rising positions in that part.
        """
        served = (np.intersect1d(chosen, fold.tested_positions(data), True) for fold in folds)
        searches = [
            _FoldSearch(self, data, fold, model, k, positions)
            for fold, positions in zip(folds, served, strict=True)
            if len(positions)
        ]
        for batch in slices(len(chosen), BATCH_NEIGHBOURS // searches[0].length):
            shape = len(chosen[batch]), k
            found = Neighbours(np.empty(shape), np.empty(shape, np.int64))
            for search in searches:
                search.fill(found, chosen[batch])
            yield found

    def open(self, space: Space, rows: Rows) -> Searcher:
        """Make preprocessed (rows, columns) searchable."""
        return open_searcher(space, rows, self.options, total_queries=self.total_queries)

    def prepare(self, data: Dataset, fold: Fold, model: Model) -> tuple[PreparedRows, np.ndarray]:
        """Fit the model's steps on the fold, and give its training rows and its tested rows."""
        if model.fitted:
            tested, pipeline = getattr(data, fold.part).features, model.fitted.rows.pipeline
            for step in pipeline.steps:
                step.threads = self.options.threads
            return model.fitted.rows, pipeline.transform(tested)
        shared, fitted_on = self._shared_steps(data, model), fold.train
        if fold.leaves_own_out and model.reads_labels:
            assert fold.unseen is not None, "the plan must call Split.unseen_by_steps"
            fitted_on = np.setdiff1d(fold.training_positions(data), fold.unseen, assume_unique=True)
            if not len(fitted_on):
                raise InputError(
                    "No row of the sample is left to learn from. Use a larger --sample."
                )
        stored, tested = shared.features(data, "train"), shared.features(data, fold.part)
        steps = model.steps[len(shared.pipeline.steps) :]
        fitting = tuple(step.quick() for step in steps) if fold.is_trial else steps
        key = steps, fitting == steps, None if fitted_on is None else hash(fitted_on.tobytes())
        pipeline = self._learned.get(key) or fit_steps(
            fitting,
            stored,
            data.train.targets,
            fitted_on,
            shared.pipeline.space,
            self.options.threads,
        )
        if model.reads_labels:
            self._learned[key] = pipeline
        queries = pipeline.transform(tested if fold.test is None else tested[fold.test])
        return PreparedRows(stored, fold.train, pipeline, pipeline.copies), queries

    def _kept_searcher(self, model: Model, k: int) -> Searcher | None:
        if model.fitted is None or model.fitted.searchers is None or self.options.cluster:
            return None
        (rows, kept), options = model.fitted, self.options
        assert kept is not None
        if options not in kept:
            space = rows.pipeline.space
            kept[options] = open_searcher(space, rows, options, total_queries=None, ready_for=k)
        return kept[options]

    def _shared_steps(self, data: Dataset, model: Model) -> "_SharedSteps":
        per_row, shared = tuple(takewhile(lambda step: step.is_per_row, model.steps)), self._shared
        if shared is None or not shared.serves(data, per_row, model):
            shared = self._shared = _SharedSteps(data, per_row, model, self.options.threads)
        return shared


class _SharedSteps:
    """Applies the leading steps that treat each row alone, once for all folds and models."""

    def __init__(self, data: Dataset, steps: tuple[Step, ...], model: Model, threads: int) -> None:
        self.data, self.settings = data, self._settings(steps, model)
        train = data.train
        self.pipeline: Pipeline = fit_steps(
            steps, train.features, train.targets, None, model.space, threads
        )
        self._parts: dict[str, np.ndarray] = {}

    def serves(self, data: Dataset, steps: tuple[Step, ...], model: Model) -> bool:
        return data.train is self.data.train and self._settings(steps, model) == self.settings

    def features(self, data: Dataset, name: PartName) -> np.ndarray:
        if (part := getattr(data, name)) is not getattr(self.data, name):
            return self.pipeline.transform(part.features)  # other queries, which are asked once
        if name not in self._parts:
            self._parts[name] = self.pipeline.transform(part.features)
        return self._parts[name]

    @staticmethod
    def _settings(steps: tuple[Step, ...], model: Model) -> tuple:
        return model.space, [(type(step), vars(step)) for step in steps]


class _FoldSearch:
    """One fold's open searcher, which serves the tested rows at the (queries,) `positions`."""

    def __init__(
        self, runner: Runner, data: Dataset, fold: Fold, model: Model, k: int, positions: np.ndarray
    ) -> None:
        self.runner, self.k, self.positions = runner, k, positions
        is_whole = len(positions) == len(getattr(data, fold.part).features)
        fold = fold if is_whole else replace(fold, test=positions)
        self.rows, self.queries = runner.prepare(data, fold, model)
        self.leaves_own_out = fold.leaves_own_out
        # Enough to hold k other rows, however many places the shifted copies of each take.
        self.length = (k + fold.leaves_own_out) * self.rows.copies
        self.searcher = runner.open(self.rows.pipeline.space, self.rows)

    def fill(self, lists: Neighbours, batch: np.ndarray) -> None:
        """Fill in the (batch, k) lists of those of the (batch,) rising positions that it serves."""
        served = slice(*self.positions.searchsorted([batch[0], batch[-1] + 1]))
        if not len(positions := self.positions[served]):
            return
        found = self.searcher.nearest(self.queries[served], self.length, self.runner.progress)
        self.runner.methods[self.searcher.method] = None
        if self.rows.copies > 1:
            found = _nearest_copies(found, self.rows.originals, self.k + self.leaves_own_out)
        if self.leaves_own_out:
            found = without_own_rows(found, positions[:, None], self.k)
        places = batch.searchsorted(positions)
        lists.distances[places], lists.rows[places] = found


@contextmanager
def open_runner(
    speed: SpeedOptions, console: Console, queries: int, kernels: int = 1
) -> Iterator[Runner]:
    """Set up for a job of so many queries in all, and say afterwards how they were searched.

    Args:
        kernels: How many the job may need. Only its own share of the queries can repay each.
    """
    started, threads = time.perf_counter(), speed.threads or usable_cores()
    with console.relaying(), ExitStack() as stack:
        cluster = None
        if speed.scheduler:
            from knncli.search.cluster import connect

            cluster = stack.enter_context(connect(speed.scheduler, threads))
        progress = stack.enter_context(console.progress(queries, "Searching"))
        options = SearchOptions(speed.search, threads, speed.batch_size, cluster)
        yield (runner := Runner(options, queries // kernels, progress))
    if runner.methods:
        console.note(
            f"Found the neighbours in {time.perf_counter() - started:.2f} s (search method: "
            f"{', '.join(sorted(runner.methods))})."
        )


def check_k(k: int, voters: int, circumstance: str) -> None:
    """Refuse a k that is more than the training rows, which the `circumstance` describes."""
    if k > voters:
        raise InputError(
            f"k = {k} is more than the {counted(voters, 'training row')} {circumstance}. "
            + (f"Use --k {voters} or less." if voters > 0 else "Leave more rows to train on.")
        )


def check_memory(queries: int, k: int) -> None:
    check_fits_in_memory(queries, k, BYTES_PER_NEIGHBOUR)


def _own_rows(data: Dataset, fold: Fold, rows: PreparedRows) -> np.ndarray:
    """Give the (queries, copies) prepared rows that each tested row became."""
    trained, tested = fold.training_positions(data), fold.tested_positions(data)
    places = trained.searchsorted(tested).clip(max=len(trained) - 1)
    own = places[:, None] + rows.originals * np.arange(rows.copies)
    return np.where((trained[places] == tested)[:, None], own, NOT_TRAINED)


def _nearest_copies(found: Neighbours, originals: int, length: int) -> Neighbours:
    """Keep the nearest copy of each row, under its original's number, as (queries, length)."""
    rows = found.rows % originals
    cells = np.arange(len(rows))[:, None] * originals + rows
    is_kept = np.zeros(rows.shape, bool)
    is_kept.flat[np.unique(cells, return_index=True)[1]] = True
    is_kept &= is_kept.cumsum(axis=1) <= length
    return Neighbours(*(part[is_kept].reshape(-1, length) for part in (found.distances, rows)))
