"""The spec of each job. The command line, a config file and a Python call all build one."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

from knncli.model.scores import SCORES
from knncli.spec import values
from knncli.spec.config import ConfigSpec
from knncli.spec.data import DataSpec, InputSpec, LoadSpec, TestSetSpec
from knncli.spec.model import GridSpec, ModelSpec
from knncli.spec.option import Option, Section, Spec
from knncli.spec.running import (
    GateSpec,
    QuietSpec,
    SampleSpec,
    ScoreSpec,
    SeedSpec,
    SpeedSpec,
    SplitSpec,
)


@dataclass(frozen=True, eq=False, kw_only=True)
class ColorSpec(Spec):
    colors: Option[tuple[str, ...]] = Option(
        Section.OUTPUT,
        values.listed(values.text(""), "A,B", keeps_repeats=True),
        "The colours to use, in the legend's order, as in red,steelblue,#0072b2.",
        (),
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class CurveSpec(ColorSpec):
    """These options say how a sweep is drawn."""

    x: Option[str | None] = Option(
        Section.OUTPUT,
        values.one_of(("k", "train-rows")),
        "What the chart's x-axis shows. By default, train-rows if there are several sample "
        "sizes, and else k.",
    )
    errors: Option[bool] = Option(
        Section.OUTPUT, values.SWITCH, "Draw the error rate in place of the accuracy.", False
    )
    legend: Option[tuple[str, ...]] = Option(
        Section.OUTPUT,
        values.listed(values.text(""), "A,B", keeps_repeats=True),
        "Names for the chart's lines, in order.",
        (),
    )
    style: Option[str] = Option(
        Section.OUTPUT,
        values.one_of(("line", "dots")),
        "Draw the scores as a line or as separate dots.",
        "line",
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class LoadJobSpec(QuietSpec, LoadSpec):
    """This is what `knncli.load` takes."""


@dataclass(frozen=True, eq=False, kw_only=True)
class ExperimentSpec(SpeedSpec, GateSpec, ScoreSpec, SampleSpec, SplitSpec, TestSetSpec, DataSpec):
    """This is what every job that scores a model takes, besides the model."""


@dataclass(frozen=True, eq=False)
class SweepSpec(CurveSpec, ConfigSpec, GridSpec, ExperimentSpec):
    data: Option[Any] = replace(
        DataSpec.options()["data"],
        help=f"{DataSpec.options()['data'].help} Repeat the option to compare several data sets.",
        is_repeatable=True,
    )
    _: KW_ONLY
    k: Option[tuple[int, ...]] = Option(
        Section.COMMON,
        values.KS,
        "The numbers of neighbours to try: a range such as 1..20 (the default), a range "
        "with a step such as 1..21:2, or a list such as 1,3,5.",
        (),
    )
    repeats: Option[int] = Option(
        Section.SPLIT,
        values.whole(1, 1000),
        "Draw each --sample N times, and report the mean score.",
        1,
    )
    train_score: Option[bool] = Option(
        Section.SCORES,
        values.SWITCH,
        "Also report the score on the training rows, which shows overfitting. Each row then "
        "counts as one of its own neighbours.",
        False,
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class SharesSpec(Spec):
    proba: Option[bool] = Option(
        Section.OUTPUT,
        values.SWITCH,
        "Add each class's probability (its share of the vote) to the predictions.",
        False,
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class EvaluateSpec(SharesSpec, ConfigSpec, ModelSpec, ExperimentSpec):
    pass


@dataclass(frozen=True, eq=False, kw_only=True)
class PredictSpec(
    SharesSpec, SpeedSpec, ScoreSpec, SeedSpec, ConfigSpec, ModelSpec, InputSpec, DataSpec
):
    input: Option[Any] = replace(InputSpec.options()["input"], is_required=True)
    explain: Option[bool] = Option(
        Section.OUTPUT,
        values.SWITCH,
        "Add each neighbour's row number (counting from 0), label and distance to the predictions.",
        False,
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class BoundarySpec(ColorSpec, SpeedSpec, ConfigSpec, GridSpec, DataSpec):
    k: Option[tuple[int, ...]] = Option(
        Section.COMMON,
        values.KS,
        "The numbers of neighbours, as in 1,5,15. Each gets its own panel.",
        (5,),
    )
    step: Option[float | None] = Option(
        Section.COMMON,
        values.number(lambda x: x > 0, "a number above 0"),
        "The spacing of the grid of points that are classified, in the features' units. By "
        "default, one that gives 100 to 250 points along each axis.",
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class SavedSweepSpec(CurveSpec, QuietSpec):
    files: Option[tuple[str, ...]] = Option(
        Section.COMMON,
        values.INPUTS,
        "Name a CSV that `knn sweep-k` wrote.",
        is_required=True,
        is_argument=True,
        is_repeatable=True,
    )
    score: Option[str | None] = Option(
        Section.SCORES,
        values.one_of(SCORES, "NAME"),
        "Which of the sweep's scores to draw. By default, its first.",
    )


def _predictions_file(whose: str) -> Option[Any]:
    text = f"Name the {whose}'s file from `knn evaluate --predictions`."
    return Option(Section.COMMON, values.INPUT, text, is_required=True, is_argument=True)


@dataclass(frozen=True, eq=False, kw_only=True)
class CompareSpec(QuietSpec):
    baseline: Option[str] = _predictions_file("baseline")
    candidate: Option[str] = _predictions_file("candidate")
    score: Option[tuple[str, ...]] = replace(
        ScoreSpec.options()["score"],
        help=(
            "The scores to compare, as in f1,auc. The first gives the verdict. By default, "
            "accuracy and balanced-accuracy give it together, or rmse for regression."
        ),
    )
    positive: Option[str | None] = replace(ModelSpec.options()["positive"], section=Section.SCORES)
    fail_if_worse: Option[bool] = Option(
        Section.COMMON,
        values.SWITCH,
        "Fail with exit code 3 if the candidate is significantly worse than the baseline, at "
        "the 5% level.",
        False,
    )
