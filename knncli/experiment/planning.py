"""What the plans of all jobs share: load the data, and refuse what cannot work before any search."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from knncli.columns.dataset import Dataset
from knncli.columns.load import Target, load
from knncli.console import Console
from knncli.errors import InputError
from knncli.evaluation.scores import SCORES, Score
from knncli.io.options import LoadOptions
from knncli.model.model import Model, task_of
from knncli.model.options import SharedModelOptions
from knncli.model.tasks import Task
from knncli.options import Options
from knncli.resources import check_fits_in_memory
from knncli.search.metrics import check_method
from knncli.spec.config import blaming_config
from knncli.text import counted

BYTES_PER_NEIGHBOUR = 128  # its distance and row, its ballot, a running total and working copies


def plan_models(
    spec: SharedModelOptions, data: Dataset, search: str, train: np.ndarray | None = None
) -> list[Model]:
    """Check each model that the spec asks for. Only the `train` rows decide what is automatic."""
    task, models = task_of(spec, data, train), {}
    for asked in spec.models():
        check_method(search, asked.metric)
        model = Model.of(asked, data, task, train)
        models[asked.metric, model.options.scale, asked.weights] = model  # auto may repeat another
    if "temperature" in spec.changed() and not any(
        model.weighting.has_temperature for model in models.values()
    ):
        raise InputError(
            "--temperature applies only to --weights softmax. Add that option, or leave out "
            "--temperature."
        )
    return list(models.values())


def plan_scores(names: Sequence[str], task: Task) -> list[Score]:
    """Look up the scores, of which the first decides; the task's own if none is named."""
    for name in names:
        if SCORES[name].task != task.name:
            fitting = ", ".join(score.name for score in SCORES.values() if score.task == task.name)
            raise InputError(
                f"--score {name} cannot apply: the task is {task.noun}. "
                f"Use one of {fitting}, or set --task."
            )
    return [SCORES[name] for name in names] or [task.default_score]


def left_by(split_name: str, is_sampled: bool = False) -> str:
    """Say which training rows a split leaves to vote, as `check_k` needs it."""
    return "of the sample" if is_sampled else f"that this split leaves ({split_name})"


def check_k(k: int, voters: int, circumstance: str) -> None:
    if k > voters:
        raise InputError(
            f"k = {k} is more than the {counted(voters, 'training row')} {circumstance}. "
            + (f"Use --k {voters} or less." if voters > 0 else "Leave more rows to train on.")
        )


def check_memory(queries: int, k: int) -> None:
    check_fits_in_memory(queries, k, BYTES_PER_NEIGHBOUR)


def check_shares(task: Task, is_wanted: bool) -> None:
    if is_wanted and not task.classes:
        raise InputError(
            "--proba gives the probability of each class, and a regression has no classes. "
            "Leave it out, or pass --task classify."
        )


def load_data(
    spec: Options, console: Console, target: Target = "required", **changes: Any
) -> Dataset:
    with blaming_config(spec):
        return load(LoadOptions.of(spec, **changes), console, target)
