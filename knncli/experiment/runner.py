"""The path from a fold's rows to its predictions: prepare, search once, and vote for every k."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import takewhile

import numpy as np

from knncli.columns.dataset import Dataset
from knncli.console import Console
from knncli.errors import InputError
from knncli.evaluation.options import SpeedOptions
from knncli.experiment.folds import Fold, PartName
from knncli.model.model import Model
from knncli.model.neighbourhood import NOT_TRAINED, neighbourhoods
from knncli.model.pipeline import Pipeline, PreparedRows, Step, fit_steps
from knncli.model.predictions import Predictions
from knncli.model.votes import SearchResult, VoteCounter
from knncli.resources import usable_cores
from knncli.search.api import open_searcher
from knncli.search.searcher import Progress, SearchOptions


class Runner:
    """A runner carries out the searches of one job. `open_runner` makes one."""

    def __init__(self, options: SearchOptions, queries: int, progress: Progress | None) -> None:
        self.options, self.total_queries, self.progress = options, queries, progress
        self.methods: dict[str, None] = {}
        self._shared: _SharedSteps | None = None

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
            For each model, the verdicts at each of the rising `ks`, on the rows of all the folds.
        """
        runs = [
            [model.predict(found, ks) for model in models]
            for fold in folds
            for found in self.search(data, fold, models, ks[-1], needs_proba)
        ]
        return [
            map(Predictions.joined, zip(*of_model, strict=True))
            for of_model in zip(*runs, strict=True)
        ]

    def search(
        self, data: Dataset, fold: Fold, models: Sequence[Model], k: int, needs_proba: bool = False
    ) -> Iterator[SearchResult]:
        """Yield the neighbourhoods of the fold's tested rows, in order, a run at a time."""
        model = models[0]
        rows, queries = self.prepare(data, fold, model)
        targets = data.train.targets if fold.train is None else data.train.targets[fold.train]
        ballots = model.task.ballots(np.tile(targets, rows.copies))
        tapers = any(each.weighting.tapers for each in models)
        counted = targets if fold.census is None else data.train.targets[fold.census]
        rule = model.rule(counted, needs_proba=needs_proba, tapers=tapers)
        searcher = open_searcher(
            rows.pipeline.space, rows, self.options, total_queries=self.total_queries
        )
        own_rows = _own_rows(data, fold, rows) if fold.leaves_own_out else None
        done = 0
        for near in neighbourhoods(searcher, queries, k, ballots, rule, own_rows, self.progress):
            run = slice(done, done := done + len(near.rows))
            poll = VoteCounter(near, ballots, rule)
            yield SearchResult(poll, queries[run], rows, targets, self.options.threads)
        self.methods[searcher.method] = None

    def prepare(self, data: Dataset, fold: Fold, model: Model) -> tuple[PreparedRows, np.ndarray]:
        """Fit the model's steps on the fold, and give its training rows and its tested rows."""
        threads = self.options.threads
        per_row = tuple(takewhile(lambda step: step.is_per_row, model.steps))
        if self._shared is None or not self._shared.serves(data, per_row, model):
            self._shared = _SharedSteps(data, per_row, model, threads)
        shared, fitted_on = self._shared, fold.train
        if fold.leaves_own_out and model.reads_labels:
            assert fold.unseen is not None, "the plan must call Split.unseen_by_steps"
            fitted_on = np.setdiff1d(fold.training_positions(data), fold.unseen, assume_unique=True)
            if not len(fitted_on):
                raise InputError(
                    "No row of the sample is left to learn from. Use a larger --sample."
                )
        stored, tested = shared.features("train"), shared.features(fold.part)
        steps, space = model.steps[len(per_row) :], shared.pipeline.space
        pipeline = fit_steps(steps, stored, data.train.targets, fitted_on, space, threads)
        queries = pipeline.transform(tested if fold.test is None else tested[fold.test])
        return PreparedRows(stored, fold.train, pipeline, pipeline.copies), queries


class _SharedSteps:
    """This applies the leading steps that treat each row alone, once for all folds and models."""

    def __init__(self, data: Dataset, steps: tuple[Step, ...], model: Model, threads: int) -> None:
        self.data, self.settings = data, self._settings(steps, model)
        train = data.train
        self.pipeline: Pipeline = fit_steps(
            steps, train.features, train.targets, None, model.space, threads
        )
        self._parts: dict[str, np.ndarray] = {}

    def serves(self, data: Dataset, steps: tuple[Step, ...], model: Model) -> bool:
        return data is self.data and self._settings(steps, model) == self.settings

    def features(self, part: PartName) -> np.ndarray:
        if part not in self._parts:
            self._parts[part] = self.pipeline.transform(getattr(self.data, part).features)
        return self._parts[part]

    @staticmethod
    def _settings(steps: tuple[Step, ...], model: Model) -> tuple:
        return model.options.metric, [(type(step), vars(step)) for step in steps]


@contextmanager
def open_runner(speed: SpeedOptions, console: Console, queries: int) -> Iterator[Runner]:
    """Set up for a job of so many queries in all, and say afterwards how they were searched."""
    started, threads = time.perf_counter(), speed.threads or usable_cores()
    with ExitStack() as stack:
        cluster = None
        if speed.scheduler:
            from knncli.search.cluster import connect

            cluster = stack.enter_context(connect(speed.scheduler, threads))
        progress = stack.enter_context(console.progress(queries, "Searching"))
        options = SearchOptions(speed.search, threads, speed.batch_size, cluster)
        yield (runner := Runner(options, queries, progress))
    console.note(
        f"Found the neighbours in {time.perf_counter() - started:.2f} s (search method: "
        f"{', '.join(runner.methods)})."
    )


def _own_rows(data: Dataset, fold: Fold, rows: PreparedRows) -> np.ndarray:
    """Give the (queries, copies) prepared rows that each tested row became."""
    trained, tested = fold.training_positions(data), fold.tested_positions(data)
    places = trained.searchsorted(tested).clip(max=len(trained) - 1)
    own = places[:, None] + rows.originals * np.arange(rows.copies)
    return np.where((trained[places] == tested)[:, None], own, NOT_TRAINED)
