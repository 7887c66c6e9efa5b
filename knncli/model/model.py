"""A model is its options, checked against a data set, and the steps that they call for."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from knncli.columns.dataset import Dataset
from knncli.errors import InputError, did_you_mean
from knncli.model import plane
from knncli.model.images import Deskew, Edges, Shift, require_images
from knncli.model.learn import LearnMap, LearnWeights
from knncli.model.linear import Pca
from knncli.model.pipeline import Step
from knncli.model.predictions import Predictions
from knncli.model.scaling import Impute, Rank, Scale, automatic_scale
from knncli.model.tasks import Classification, Regression, Task
from knncli.model.votes import SearchResult
from knncli.model.weights import WEIGHTS, VoteRule, Weighting
from knncli.search.metrics import Space

if TYPE_CHECKING:
    from knncli.model.options import ModelOptions, SharedModelOptions

STEPS: list[type[Step]] = [Deskew, Impute, Shift, Edges, Rank, Scale, Pca, LearnWeights, LearnMap]


@dataclass(frozen=True)
class DecisionRule:
    """One entry is one choice of `--rule`.

    Args:
        vote: It gives the verdicts for each of the rising ks. They are read only after the last
            fold is searched, so what it returns must not hold on to the training rows.
        check: It raises `InputError` for options that the rule cannot serve.
    """

    vote: Callable[[SearchResult, "Model", Sequence[int]], Iterator[Predictions]]
    check: Callable[["ModelOptions"], None] = lambda options: None


def _count_ballots(
    around: SearchResult, model: "Model", ks: Sequence[int]
) -> Iterator[Predictions]:
    return model.task.vote(around.counter, model.weighting, ks)


RULES = {
    "vote": DecisionRule(_count_ballots),
    "plane": DecisionRule(plane.vote, plane.check),
}


CLASS_OPTIONS = ("class_weights", "positive", "threshold")


@dataclass(frozen=True)
class Model:
    """`options` never says "auto", and the `steps` are not yet fitted."""

    options: "ModelOptions"
    task: Task
    steps: tuple[Step, ...]
    space: Space

    @classmethod
    def of(
        cls, options: "ModelOptions", data: Dataset, task: Task, train: np.ndarray | None
    ) -> "Model":
        """Check the options. `train` holds the rows that may decide the scale; None means all."""
        metric = options.metric
        if data.categories and not metric.takes_categories:
            names = ", ".join(data.feature_names[-data.categories :])
            raise InputError(
                f"--metric {metric} cannot compare categories, and {data.name} has some: "
                f"{names}. Leave them out with --ignore, or use a metric such as l1 or l2."
            )
        if metric.needs_images:
            require_images(data, f"--metric {metric}")
        RULES[options.rule].check(options)
        if options.scale == "auto":
            options = replace(options, scale=automatic_scale(data, metric, train))
        steps = tuple(step(options, data) for step in STEPS if step.is_wanted(options, data))
        return cls(options, task, steps, Space(metric, None, data.categories, data.image_shape))

    @property
    def reads_labels(self) -> bool:
        return any(step.reads_labels for step in self.steps)

    @property
    def weighting(self) -> Weighting:
        return WEIGHTS[self.options.weights]

    def predict(self, found: SearchResult, ks: Sequence[int]) -> Iterator[Predictions]:
        """Yield the predictions for each of the rising `ks`."""
        return RULES[self.options.rule].vote(found, self, ks)

    def rule(self, targets: np.ndarray, *, needs_proba: bool, tapers: bool) -> VoteRule:
        """Fit the rule of the vote to the (rows,) training targets."""
        options, sizes = self.options, None
        if options.class_weights == "balanced":
            sizes = np.maximum(np.bincount(targets, minlength=len(self.task.classes)), 1)
        return VoteRule(
            options.vote_tie,
            options.distance_tie,
            options.temperature,
            sizes,
            self.task.positive,
            options.threshold,
            needs_proba,
            tapers,
        )


def task_of(options: "SharedModelOptions", data: Dataset, train: np.ndarray | None) -> Task:
    """Give the data's task. Only the `train` rows decide which class is the positive one."""
    given = [f"--{name.replace('_', '-')}" for name in CLASS_OPTIONS if name in options.changed()]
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
    return two_class_task(data.classes, options.positive, labels)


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
