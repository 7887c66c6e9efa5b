"""The options that make a model: its distance, its preparation, k and the vote."""

from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from knncli.model.neighbourhood import DEFAULT_TEMPERATURE, DISTANCE_TIES, VOTE_TIES
from knncli.model.preprocessing import SCALES
from knncli.model.rules import RULES
from knncli.model.votes import WEIGHTS
from knncli.options import (
    KS,
    SWITCH,
    Option,
    Options,
    Section,
    ValueKind,
    any_text,
    list_of,
    number_where,
    one_of,
    single,
    whole_number,
)
from knncli.search.metrics import L2, METRIC_HELP, METRICS, parse_metric
from knncli.search.space import DEFAULT_WINDOW, Metric

GRID = ("metric", "weights", "scale")
"""A sweep takes a list for each of these, and a result states them even at their defaults."""

METRIC = ValueKind("NAME", lambda value: parse_metric(single(value)), METRICS)


@dataclass(frozen=True, eq=False, kw_only=True)
class SharedModelOptions(Options):
    """The options that have one value for all the models of a job."""

    k: Option[tuple[int, ...]] = Option(
        Section.COMMON,
        KS,
        "The number of neighbours. Give several, as in 1..20 or 1,3,5, to have the best one "
        "chosen by cross-validation on the training rows.",
        (5,),
    )
    rule: Option[str] = Option(
        Section.MODEL,
        one_of(RULES),
        "How the neighbours make a prediction. They vote, or with plane, the class wins whose "
        "neighbours can be blended to match the row most closely. Try plane with --k 60.",
        "vote",
    )
    temperature: Option[float] = Option(
        Section.MODEL,
        number_where(lambda x: x > 0, "a number above 0"),
        "For --weights softmax: a vote is weighted by exp(-distance / X), so a smaller X "
        "favours the nearest neighbours more.",
        DEFAULT_TEMPERATURE,
    )
    class_weights: Option[str] = Option(
        Section.MODEL,
        one_of(("none", "balanced")),
        "With balanced, each vote is divided by the size of its class, which helps rare classes.",
        "none",
    )
    positive: Option[str | None] = Option(
        Section.MODEL,
        any_text("LABEL"),
        "With two classes, the one that counts as positive, as for f1 and auc. By default, the "
        "rarer one.",
    )
    threshold: Option[float | None] = Option(
        Section.MODEL,
        number_where(lambda x: 0 <= x <= 1, "a probability from 0 to 1, such as 0.3"),
        "With two classes, predict the positive one when its probability is at least X, as in 0.3.",
    )
    vote_tie: Option[str] = Option(
        Section.MODEL,
        one_of(VOTE_TIES),
        "Which class wins a tied vote: the one with the nearest neighbour, or the one with the "
        "lowest or highest label.",
        "nearest",
    )
    distance_tie: Option[str] = Option(
        Section.MODEL,
        one_of(DISTANCE_TIES),
        "What to do when several rows tie for the k-th place: they share the remaining votes, "
        "or the first in the data take them.",
        "share",
    )
    pca: Option[int] = Option(
        Section.MODEL,
        whole_number(0),
        "Reduce the scaled features to their first N principal components. 0 turns this off.",
        0,
    )
    learn: Option[str] = Option(
        Section.MODEL,
        one_of(("none", "weights", "full", "curves", "ridge")),
        "Learn the distance from the training rows: weights learns how much each feature "
        "counts, full learns a linear map of all the features, and curves a curve for each and a "
        "map of those. Try curves with --weights softmax --temperature 0.8 --k 100. ridge adds "
        "a ridge regression's predictions to the features, which suits text.",
        "none",
    )
    deskew: Option[bool] = Option(Section.MODEL, SWITCH, "Straighten and centre each image.", False)
    edges: Option[bool] = Option(
        Section.MODEL, SWITCH, "Compare images by the directions of their edges.", False
    )
    patches: Option[int] = Option(
        Section.MODEL,
        whole_number(0),
        "Compare images by where they resemble each of N small patches, learned from the training "
        "images. For photos, try 128, with --rule plane --k 150. 0 turns this off.",
        0,
    )
    shift: Option[int] = Option(
        Section.MODEL,
        whole_number(0),
        "Also train on copies of each image, moved by 1 to N pixels up, down, left and right.",
        0,
    )

    def models(self) -> list["ModelOptions"]:
        return [ModelOptions.of(self)]


@dataclass(frozen=True, eq=False, kw_only=True)
class ModelOptions(SharedModelOptions):
    """The options of one model."""

    metric: Option[Metric] = Option(
        Section.COMMON,
        METRIC,
        f"The distance between rows. Give {METRIC_HELP}.",
        L2,
    )
    weights: Option[str] = Option(
        Section.COMMON,
        one_of(WEIGHTS),
        "How much each neighbour's vote counts. With uniform they count equally; the others "
        "give nearer neighbours more weight.",
        "uniform",
    )
    scale: Option[str] = Option(
        Section.COMMON,
        one_of(("auto", "none", *SCALES)),
        "How to rescale the features. Scaling keeps one with large values from dominating the "
        "distance. auto uses standard if their ranges differ widely, and else none.",
        "auto",
    )
    window: Option[float | None] = Option(
        Section.MODEL,
        number_where(lambda x: 0 <= x <= 1, "a share of the length from 0 to 1, such as 0.05"),
        "For --metric dtw: how far a series may be warped, as a share of its length. 0 allows no "
        f"warping, and 1 any. By default, {DEFAULT_WINDOW}.",
    )


def several(option: Option) -> Option[Any]:
    """Make the same option take a list."""
    kind = list_of(option.kind, option.kind.name)
    default = () if option.default is None else (option.default,)
    return replace(
        option,
        kind=kind,
        default=default,
        help=f"{option.help} To compare several, separate them with commas.",
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class ChoosingOptions(ModelOptions):
    """The options of one model, whose window may be left to choose as its k may."""

    window: Option[Any] = replace(
        several(ModelOptions.declared()["window"]),
        help=f"{ModelOptions.declared()['window'].help} Give several to have one chosen, as with --k.",
    )

    def models(self) -> list[ModelOptions]:
        return [ModelOptions.of(self, window=window) for window in sorted(self.window) or [None]]


@dataclass(frozen=True, eq=False, kw_only=True)
class GridOptions(SharedModelOptions):
    """Options that make a model for each combination of their values."""

    metric: Option[tuple[Metric, ...]] = several(ModelOptions.declared()["metric"])
    weights: Option[tuple[str, ...]] = several(ModelOptions.declared()["weights"])
    scale: Option[tuple[str, ...]] = several(ModelOptions.declared()["scale"])
    window: Option[tuple[float, ...]] = several(ModelOptions.declared()["window"])

    def models(self) -> list[ModelOptions]:
        """List the models, with those that can share a search side by side."""
        lists = self.metric, self.window or [None], self.scale, self.weights
        return [
            ModelOptions.of(self, metric=metric, window=window, scale=scale, weights=weights)
            for metric, window, scale, weights in product(*lists)
        ]
