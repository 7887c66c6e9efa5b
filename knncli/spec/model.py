"""The options that make a model: its distance, its preparation, k and the vote."""

from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from knncli.model.decision import RULES
from knncli.model.rule import DISTANCE_TIES, VOTE_TIES
from knncli.model.steps.scale import SCALES
from knncli.model.weights import DEFAULT_TEMPERATURE, WEIGHTS
from knncli.search.metrics import L2, METRICS, Metric, parse_metric
from knncli.spec import values
from knncli.spec.option import Option, Section, Spec

GRID = ("metric", "weights", "scale")
"""A sweep takes a list for each of these, and a result states them even at their defaults."""

METRIC = values.Parsed("NAME", lambda value: parse_metric(values.single(value)), METRICS)


@dataclass(frozen=True, eq=False, kw_only=True)
class SharedModelSpec(Spec):
    """These options have one value for all the models of a job."""

    k: Option[tuple[int, ...]] = Option(
        Section.COMMON,
        values.KS,
        "One k, or several (1..20) to choose from by leave-one-out on the training rows.",
        (5,),
    )
    rule: Option[str] = Option(
        Section.MODEL,
        values.one_of(RULES),
        "The neighbours vote, or planes through them rebuild the query. Try plane with --k 60.",
        "vote",
    )
    temperature: Option[float] = Option(
        Section.MODEL,
        values.number(lambda x: x > 0, "a number above 0"),
        "For softmax weights: the distance over which a vote falls by a factor of e.",
        DEFAULT_TEMPERATURE,
    )
    class_weights: Option[str] = Option(
        Section.MODEL,
        values.one_of(("none", "balanced")),
        "If balanced, every class has the same total vote among the training rows.",
        "none",
    )
    positive: Option[str | None] = Option(
        Section.MODEL,
        values.text("LABEL"),
        "Of two classes, the one of interest. By default, the rarer.",
    )
    threshold: Option[float | None] = Option(
        Section.MODEL,
        values.number(lambda x: 0 <= x <= 1, "a share from 0 to 1, such as 0.3"),
        "Predict the positive class when it has at least this share of the vote.",
    )
    vote_tie: Option[str] = Option(
        Section.MODEL,
        values.one_of(VOTE_TIES),
        "Of tied classes, take the one with the nearest neighbour, or go by label order.",
        "nearest",
    )
    distance_tie: Option[str] = Option(
        Section.MODEL,
        values.one_of(DISTANCE_TIES),
        "Rows at the k-th distance share the last votes, or the earliest take them.",
        "share",
    )
    pca: Option[int] = Option(
        Section.MODEL,
        values.whole(0),
        "Project onto the N directions in which the scaled training rows vary most.",
        0,
    )
    learn: Option[str] = Option(
        Section.MODEL,
        values.one_of(("none", "weights", "full")),
        "Learn from the training rows a weight for each column, or a full linear map.",
        "none",
    )
    deskew: Option[bool] = Option(
        Section.MODEL, values.SWITCH, "Straighten and centre each image.", False
    )
    edges: Option[bool] = Option(
        Section.MODEL, values.SWITCH, "Compare images by the directions of their edges.", False
    )
    shift: Option[int] = Option(
        Section.MODEL,
        values.whole(0),
        "Add copies of the training images, moved 1..N pixels up, down, left and right.",
        0,
    )

    def models(self) -> list["ModelSpec"]:
        return [ModelSpec.of(self)]


@dataclass(frozen=True, eq=False, kw_only=True)
class ModelSpec(SharedModelSpec):
    """These options make one model."""

    metric: Option[Metric] = Option(
        Section.COMMON, METRIC, "l1, l2, linf, l<p> for any p > 0, cosine or idm.", L2
    )
    weights: Option[str] = Option(
        Section.COMMON,
        values.one_of(WEIGHTS),
        "How a neighbour's vote falls with its distance.",
        "uniform",
    )
    scale: Option[str] = Option(
        Section.COMMON,
        values.one_of(("auto", "none", *SCALES)),
        "Fitted on the training rows. auto standardises columns that are in different units.",
        "auto",
    )


def several(option: Option) -> Option[Any]:
    """Make the same option take a list."""
    kind = values.listed(option.kind, option.kind.name)
    default = () if option.default is None else (option.default,)
    return replace(option, kind=kind, default=default, help=f"{option.help} Takes a comma list.")


@dataclass(frozen=True, eq=False, kw_only=True)
class GridSpec(SharedModelSpec):
    """These options make a model for each combination of their values."""

    metric: Option[tuple[Metric, ...]] = several(ModelSpec.options()["metric"])
    weights: Option[tuple[str, ...]] = several(ModelSpec.options()["weights"])
    scale: Option[tuple[str, ...]] = several(ModelSpec.options()["scale"])

    def models(self) -> list[ModelSpec]:
        """List the models, with those that can share a search side by side."""
        return [
            ModelSpec.of(self, metric=metric, scale=scale, weights=weights)
            for metric, scale, weights in product(self.metric, self.scale, self.weights)
        ]
