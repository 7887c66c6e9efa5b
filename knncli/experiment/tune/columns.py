"""Find which columns a model rests on: shuffle each in turn, and see how much worse it does."""

from dataclasses import replace

import numpy as np

from knncli.columns.dataset import Queries
from knncli.evaluation import sampling
from knncli.evaluation.scores import Score
from knncli.experiment.folds import Fold, strata
from knncli.experiment.runner import Runner
from knncli.experiment.tune.trials import Bench, verdicts_of
from knncli.model.learn import LearnWeights
from knncli.model.model import Model
from knncli.model.options import ModelOptions
from knncli.model.tasks import with_truth

MOST_COLUMNS = 20
FEWEST_QUERIES = 200  # for each column; fewer rows than this are shuffled several times
SHARE_OF_ROWS = 0.15  # so that all the columns cost about as much as three candidates


def shuffled_queries(bench: Bench) -> int:
    """Count the queries that `column_importance` makes."""
    columns = min(len(bench.data.feature_names), MOST_COLUMNS)
    return 0 if bench.data.image_shape else _queries_each(bench) * (columns + 1)


def column_importance(runner: Runner, bench: Bench, model: Model, guide: Score) -> dict[str, float]:
    """Give how much worse the guide gets when a column is shuffled, by name, largest first.

    The rows are some that the bench tests. They are taken out of the training rows.
    """
    data, fold, count = bench.data, bench.folds[0], _queries_each(bench)
    if data.image_shape:
        return {}
    tested = fold.tested_positions(data)
    tested = tested[sampling.stratified_sample(strata(data)[tested], count, [0])]
    train = np.setdiff1d(fold.training_positions(data), tested)
    tested, columns = np.resize(tested, count), _worth_shuffling(runner, bench, model, train)
    donors = np.random.RandomState(0).choice(train, count)
    copies = np.tile(data.train.features[tested], (len(columns) + 1, 1, 1))
    for copy, column in zip(copies[1:], columns, strict=True):
        copy[:, column] = data.train.features[donors, column]

    shuffled = replace(data, queries=Queries(np.concatenate(copies)))
    task, k = model.task, min(model.options.k[0], len(train))
    verdicts = verdicts_of(runner, shuffled, Fold(train, part="queries"), model, k)
    values = []
    for rows in np.arange(len(copies) * count).reshape(-1, count):
        found = with_truth(task, verdicts.take(rows), data.train.targets[tested], None)
        values.append(guide.measure(found).value)
    harms = np.nan_to_num(np.subtract(values[1:], values[0]) * (1 if guide.is_loss else -1)) + 0
    order = np.argsort(-harms, kind="stable")
    return {data.feature_names[columns[at]]: float(harms[at]) for at in order}


def _queries_each(bench: Bench) -> int:
    return max(FEWEST_QUERIES, int(SHARE_OF_ROWS * len(bench.positions)))


def _worth_shuffling(runner: Runner, bench: Bench, chosen: Model, train: np.ndarray) -> np.ndarray:
    """List all the columns or, of many, those that get the most weight from `--learn weights`."""
    data = bench.data
    if len(data.feature_names) <= MOST_COLUMNS:
        return np.arange(len(data.feature_names))
    model = Model.of(ModelOptions(scale="standard", learn="weights"), data, chosen.task, train)
    rows, _ = runner.prepare(data, Fold(train, train[:1]), model)
    (learned,) = (step for step in rows.pipeline.steps if isinstance(step, LearnWeights))
    return np.argsort(-learned.shares, kind="stable")[:MOST_COLUMNS]
