"""A model is its options, checked against a data set, and the steps that they call for."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from knncli.data.dataset import Dataset
from knncli.errors import InputError, did_you_mean
from knncli.model.decision import RULES
from knncli.model.rule import VoteRule
from knncli.model.steps import STEPS
from knncli.model.steps.images import require_images
from knncli.model.steps.scale import automatic_scale
from knncli.model.steps.step import Step
from knncli.model.tasks import Classification, Regression, Task
from knncli.model.weights import WEIGHTS, Weighting
from knncli.search.definition import Space

if TYPE_CHECKING:
    from knncli.spec.model import ModelSpec, SharedModelSpec

CLASS_OPTIONS = ("class_weights", "positive", "threshold")


@dataclass(frozen=True)
class Model:
    """`spec` never says "auto", and the `steps` are not yet fitted."""

    spec: "ModelSpec"
    task: Task
    steps: tuple[Step, ...]
    space: Space

    @classmethod
    def of(cls, spec: "ModelSpec", data: Dataset, task: Task, train: np.ndarray | None) -> "Model":
        """Check the options. `train` holds the rows that may decide the scale; None means all."""
        metric = spec.metric
        if data.categories and metric.is_angle:
            names = ", ".join(data.feature_names[-data.categories :])
            raise InputError(
                f"--metric {metric} cannot compare categories, and {data.name} has some: "
                f"{names}. Leave them out with --ignore, or use a metric such as l1 or l2."
            )
        if metric.warps_images:
            require_images(data, f"--metric {metric}")
        RULES[spec.rule].check(spec)
        if spec.scale == "auto":
            spec = replace(spec, scale=automatic_scale(data, metric, train))
        steps = tuple(step(spec, data) for step in STEPS if step.is_wanted(spec, data))
        return cls(spec, task, steps, Space(metric, None, data.categories, data.image_shape))

    @property
    def reads_labels(self) -> bool:
        return any(step.reads_labels for step in self.steps)

    @property
    def weighting(self) -> Weighting:
        return WEIGHTS[self.spec.weights]

    def rule(self, targets: np.ndarray, *, keeps_shares: bool, tapers: bool) -> VoteRule:
        """Fit the rule of the vote to the (rows,) training targets."""
        spec, sizes = self.spec, None
        if spec.class_weights == "balanced":
            sizes = np.maximum(np.bincount(targets, minlength=len(self.task.classes)), 1)
        return VoteRule(
            spec.vote_tie,
            spec.distance_tie,
            spec.temperature,
            sizes,
            self.task.positive,
            spec.threshold,
            keeps_shares,
            tapers,
        )


def task_of(spec: "SharedModelSpec", data: Dataset, train: np.ndarray | None) -> Task:
    """Give the data's task. Only the `train` rows decide which class is the positive one."""
    given = [f"--{name.replace('_', '-')}" for name in CLASS_OPTIONS if name in spec.changed()]
    if not data.classes:
        if given:
            raise InputError(
                f"{given[0]} needs classes, and {data.target!r} is a regression target. Leave "
                "the option out, or pass --task classify."
            )
        return Regression()
    if len(data.classes) != 2:
        if two_only := [flag for flag in given if flag != "--class-weights"]:
            raise InputError(
                f"{two_only[0]} needs two classes, and {data.target!r} has "
                f"{len(data.classes):,}. Leave the option out."
            )
        return Classification(data.classes)
    labels = data.train.targets if train is None else data.train.targets[train]
    return two_class_task(data.classes, spec.positive, labels)


def two_class_task(classes: tuple[str, ...], positive: str | None, labels: np.ndarray) -> Task:
    """The positive class is the one named, or else the rarer among the (rows,) class numbers."""
    if positive is not None:
        return Classification(classes, _class_named(positive, classes))
    first, second = np.bincount(labels, minlength=2)
    return Classification(classes, 0 if first < second else 1)


def _class_named(label: str, classes: tuple[str, ...]) -> int:
    """Find `--positive` among the classes, in another letter case if that leaves no doubt."""
    spellings = {label.casefold(), label.removesuffix(".0")}  # the label 1.0 is loaded as 1
    alike = [name for name in classes if name.casefold() in spellings]
    if label not in classes and len(alike) != 1:
        raise InputError(
            f"--positive: no class is called {label!r}.{did_you_mean(label, classes)} "
            f"The classes are {' and '.join(map(repr, classes))}."
        )
    return classes.index(label if label in classes else alike[0])
