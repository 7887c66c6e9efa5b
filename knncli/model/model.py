"""A model: its options, checked against a data set, with its task and its preprocessing steps."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np

from knncli.columns.dataset import Dataset
from knncli.errors import InputError, did_you_mean
from knncli.io.source import image_size
from knncli.model.images import Deskew, Edges, Grey, Shift, require_images
from knncli.model.linear import LearnMap, LearnRidge, LearnWeights, Pca
from knncli.model.neighbourhood import VoteRule
from knncli.model.options import ModelOptions, SharedModelOptions
from knncli.model.patches import Patches
from knncli.model.piecewise import LearnCurves
from knncli.model.pipeline import Fitted, Step
from knncli.model.predictions import LabelledPredictions, Predictions
from knncli.model.preprocessing import SCALES, Impute, Rank, Scale, automatic_scale
from knncli.model.rules import RULES
from knncli.model.text import EmbedText
from knncli.model.votes import WEIGHTS, SearchResult, Weighting, class_votes, regression_votes
from knncli.search.searcher import Votes
from knncli.search.space import DEFAULT_WINDOW, Metric, Space
from knncli.text import RegressionTarget, quoted

CLASS_OPTIONS = ("class_weights", "positive", "threshold")

STEPS: list[Callable[[ModelOptions, Dataset], Step | None]] = [
    lambda model, data: Impute(data) if _imputes(model, data) else None,
    lambda model, data: (
        Grey(require_images(data, "--grey")) if _drops_colour(model, data) else None
    ),
    lambda model, data: Deskew(data) if model.deskew else None,
    lambda model, data: Shift(model.shift, _shape(model, data, "--shift")) if model.shift else None,
    lambda model, data: (
        Edges(model.metric, _shape(model, data, "--edges")) if model.edges else None
    ),
    lambda model, data: Patches(model, _shape(model, data, "--patches")) if model.patches else None,
    lambda model, data: Rank() if _scales(model, data) and model.scale == "quantile" else None,
    lambda model, data: Scale(model.scale, model.metric) if _scales(model, data) else None,
    lambda model, data: EmbedText(model.metric, data) if data.texts else None,
    lambda model, data: Pca(model.pca, model.metric, data) if model.pca else None,
    lambda model, data: LearnWeights(model.metric, data) if model.learn == "weights" else None,
    lambda model, data: LearnMap(model.pca, model.metric, data) if model.learn == "full" else None,
    lambda model, data: LearnCurves(model.metric, data) if model.learn == "curves" else None,
    lambda model, data: LearnRidge(model.metric, data) if model.learn == "ridge" else None,
]
"""The steps, in the order in which they run. Each entry makes its step, if that is called for."""


def _imputes(model: ModelOptions, data: Dataset) -> bool:
    """Curves learn what a missing value means, if no step before them needs it filled in."""
    is_left_to_curves = model.learn == "curves" and model.scale == "none" and not model.pca
    return (
        not (is_left_to_curves or model.metric.is_for_series) and len(data.columns_with_missing) > 0
    )


def _drops_colour(model: ModelOptions, data: Dataset) -> bool:
    needs_grey = data.is_seen_in_grey or model.deskew or model.metric.needs_images
    return needs_grey and len(data.image_shape or ()) == 3


def _shape(model: ModelOptions, data: Dataset, option: str) -> tuple[int, ...]:
    """Give the shape of the images that reach an option's step."""
    shape = require_images(data, option)
    return image_size(shape) if _drops_colour(model, data) else shape


def _scales(model: ModelOptions, data: Dataset) -> bool:
    return model.scale in SCALES and len(data.feature_names) > data.categories


@dataclass(frozen=True)
class Classification:
    """The targets are numbers of `classes`. Where there are two, one is `positive`."""

    classes: tuple[str, ...]
    positive: int | None = None

    name: ClassVar = "classify"
    noun: ClassVar = "classification"

    def __str__(self) -> str:
        return f"classify ({len(self.classes):,} classes)"

    def votes(self, targets: np.ndarray) -> Votes:
        return class_votes(targets, len(self.classes))

    def as_text(self, targets: np.ndarray) -> list:
        """Give (rows,) targets as a file shows them."""
        return [self.classes[code] for code in targets.tolist()]


@dataclass(frozen=True)
class Regression:
    """The targets are numbers. The methods are those of `Classification`."""

    classes: ClassVar[tuple[str, ...]] = ()
    positive: ClassVar[None] = None
    name: ClassVar = "regress"
    noun: ClassVar = "regression"

    def __str__(self) -> str:
        return self.name

    def votes(self, targets: np.ndarray) -> Votes:
        return regression_votes(targets)

    def as_text(self, targets: np.ndarray) -> list:
        return list(map(RegressionTarget, targets.tolist()))


Task = Classification | Regression


def with_truth(task: Task, predictions: Predictions, truths: np.ndarray) -> LabelledPredictions:
    """Pair predictions with the (rows,) truths of the same rows, ready to be scored."""
    return LabelledPredictions(
        truths,
        predictions.predicted,
        predictions.probabilities,
        len(task.classes),
        task.positive,
    )


@dataclass(frozen=True)
class Model:
    """One model, ready to be fitted on any fold. Its `options` never say "auto"."""

    options: ModelOptions
    task: Task
    steps: tuple[Step, ...]
    space: Space
    data: Dataset = field(repr=False, compare=False)  # whose columns the steps expect
    fitted: Fitted | None = None  # then it is never fitted again

    @classmethod
    def of(
        cls, options: ModelOptions, data: Dataset, task: Task, train: np.ndarray | None
    ) -> "Model":
        """Check the options. `train` holds the rows that may decide the scale; None means all."""
        metric = options.metric
        if data.categories > len(data.texts) and not metric.takes_categories:
            codes = list(enumerate(data.feature_names))[-data.categories :]
            names = ", ".join(name for at, name in codes if at not in data.texts)
            raise InputError(
                f"--metric {metric} cannot compare categories, and {data.name} has some: "
                f"{names}. Leave them out with --ignore, or use a metric such as l1 or l2."
            )
        if metric.needs_images:
            require_images(data, f"--metric {metric}")
        if not metric.takes_transforms:
            _check_is_untransformed(options)
            check_domain(metric, data)
        if not metric.is_for_series:
            options = replace(options, window=None)
        RULES[options.rule].check(options.weights, options.k)
        if options.scale == "auto":
            is_learned = options.learn == "curves" and not options.pca
            scale = "none" if is_learned else automatic_scale(data, metric, train)
            options = replace(options, scale=scale)
        steps = tuple(step for make in STEPS if (step := make(options, data)))
        window = DEFAULT_WINDOW if options.window is None else options.window
        space = Space(metric, None, data.categories, data.image_shape, window)
        return cls(options, task, steps, space, data)

    @property
    def reads_labels(self) -> bool:
        return any(step.reads_labels for step in self.steps)

    @property
    def weighting(self) -> Weighting:
        return WEIGHTS[self.options.weights]

    def predict(self, found: SearchResult, ks: Sequence[int]) -> Iterator[Predictions]:
        """Yield the predictions for each of the rising `ks`."""
        return RULES[self.options.rule].predict(found, self.weighting, ks, bool(self.task.classes))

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


def _check_is_untransformed(options: ModelOptions) -> None:
    uses = {
        "--scale": options.scale in SCALES,
        "--pca": options.pca,
        "--learn": options.learn != "none",
        "--rule plane": options.rule == "plane" and options.metric.is_for_series,
    }
    if flag := next(filter(uses.get, uses), None):
        raise InputError(
            f"--metric {options.metric} compares the values as they are. Leave out {flag}."
        )


def check_domain(metric: Metric, data: Dataset) -> None:
    """Refuse a value of any part that the metric has no distance for, by its row and column."""
    parts = {data.name: data.train, "The test set": data.test, "The input": data.queries}
    for source, part in parts.items():
        if part and (place := metric.first_outside(part.features, f"{source} has")):
            row, value = (
                getattr(part, "rows", range(len(part.features)))[place[0]],
                part.features[place],
            )
            raise InputError(
                f"{source}, row {row} (counting from 0), column "
                f"{quoted(data.feature_names[place[1]])}: the value is "
                f"{'missing' if np.isnan(value) else value}. {metric.needs}"
            )


def task_of(options: SharedModelOptions, data: Dataset, train: np.ndarray | None) -> Task:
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
