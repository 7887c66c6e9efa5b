"""The spec of each job. The command line, a config file and a Python call all build one."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

from knncli.evaluation.options import (
    GateOptions,
    QuietOptions,
    SampleOptions,
    ScoreOptions,
    SeedOptions,
    SpeedOptions,
    SplitOptions,
)
from knncli.evaluation.scores import SCORES
from knncli.io.options import DataOptions, InputOptions, LoadOptions, TestSetOptions
from knncli.model.options import GridOptions, ModelOptions
from knncli.options import (
    INPUT,
    INPUTS,
    KS,
    SWITCH,
    Option,
    Options,
    Section,
    any_text,
    list_of,
    number_where,
    one_of,
    whole_number,
)
from knncli.spec.config import ConfigOptions


@dataclass(frozen=True, eq=False, kw_only=True)
class ColorOptions(Options):
    colors: Option[tuple[str, ...]] = Option(
        Section.OUTPUT,
        list_of(any_text(""), "A,B", keeps_repeats=True),
        "The colours to use, in the legend's order, as in red,steelblue,#0072b2.",
        (),
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class CurveOptions(ColorOptions):
    """These options say how a sweep is drawn."""

    x: Option[str | None] = Option(
        Section.OUTPUT,
        one_of(("k", "train-rows")),
        "What the chart's x-axis shows. By default, train-rows if there are several sample "
        "sizes, and else k.",
    )
    errors: Option[bool] = Option(
        Section.OUTPUT, SWITCH, "Draw the error rate in place of the accuracy.", False
    )
    legend: Option[tuple[str, ...]] = Option(
        Section.OUTPUT,
        list_of(any_text(""), "A,B", keeps_repeats=True),
        "Names for the chart's lines, in order.",
        (),
    )
    style: Option[str] = Option(
        Section.OUTPUT,
        one_of(("line", "dots")),
        "Draw the scores as a line or as separate dots.",
        "line",
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class LoadJobOptions(QuietOptions, LoadOptions):
    """This is what `knncli.load` takes."""


@dataclass(frozen=True, eq=False, kw_only=True)
class ExperimentOptions(
    SpeedOptions,
    GateOptions,
    ScoreOptions,
    SampleOptions,
    SplitOptions,
    TestSetOptions,
    DataOptions,
):
    """This is what every job that scores a model takes, besides the model."""


@dataclass(frozen=True, eq=False)
class SweepOptions(CurveOptions, ConfigOptions, GridOptions, ExperimentOptions):
    data: Option[Any] = replace(
        DataOptions.declared()["data"],
        help=f"{DataOptions.declared()['data'].help} Repeat the option to compare several data sets.",
        is_repeatable=True,
    )
    _: KW_ONLY
    k: Option[tuple[int, ...]] = Option(
        Section.COMMON,
        KS,
        "The numbers of neighbours to try: a range such as 1..20 (the default), a range "
        "with a step such as 1..21:2, or a list such as 1,3,5.",
        (),
    )
    repeats: Option[int] = Option(
        Section.SPLIT,
        whole_number(1, 1000),
        "Draw each --sample N times, and report the mean score.",
        1,
    )
    train_score: Option[bool] = Option(
        Section.SCORES,
        SWITCH,
        "Also report the score on the training rows, which shows overfitting. Each row then "
        "counts as one of its own neighbours.",
        False,
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class SharesOptions(Options):
    proba: Option[bool] = Option(
        Section.OUTPUT,
        SWITCH,
        "Add each class's probability (its share of the vote) to the predictions.",
        False,
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class EvaluateOptions(SharesOptions, ConfigOptions, ModelOptions, ExperimentOptions):
    pass


@dataclass(frozen=True, eq=False, kw_only=True)
class PredictOptions(
    SharesOptions,
    SpeedOptions,
    ScoreOptions,
    SeedOptions,
    ConfigOptions,
    ModelOptions,
    InputOptions,
    DataOptions,
):
    input: Option[Any] = replace(InputOptions.declared()["input"], is_required=True)
    explain: Option[bool] = Option(
        Section.OUTPUT,
        SWITCH,
        "Add each neighbour's row number (counting from 0), label and distance to the predictions.",
        False,
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class BoundaryOptions(ColorOptions, SpeedOptions, ConfigOptions, GridOptions, DataOptions):
    k: Option[tuple[int, ...]] = Option(
        Section.COMMON,
        KS,
        "The numbers of neighbours, as in 1,5,15. Each gets its own panel.",
        (5,),
    )
    step: Option[float | None] = Option(
        Section.COMMON,
        number_where(lambda x: x > 0, "a number above 0"),
        "The spacing of the grid of points that are classified, in the features' units. By "
        "default, one that gives 100 to 250 points along each axis.",
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class SavedSweepOptions(CurveOptions, QuietOptions):
    files: Option[tuple[str, ...]] = Option(
        Section.COMMON,
        INPUTS,
        "Name a CSV that `knn sweep-k` wrote.",
        is_required=True,
        is_argument=True,
        is_repeatable=True,
    )
    score: Option[str | None] = Option(
        Section.SCORES,
        one_of(SCORES, "NAME"),
        "Which of the sweep's scores to draw. By default, its first.",
    )


def _predictions_file(whose: str) -> Option[Any]:
    text = f"Name the {whose}'s file from `knn evaluate --predictions`."
    return Option(Section.COMMON, INPUT, text, is_required=True, is_argument=True)


@dataclass(frozen=True, eq=False, kw_only=True)
class CompareOptions(QuietOptions):
    baseline: Option[str] = _predictions_file("baseline")
    candidate: Option[str] = _predictions_file("candidate")
    score: Option[tuple[str, ...]] = replace(
        ScoreOptions.declared()["score"],
        help=(
            "The scores to compare, as in f1,auc. The first gives the verdict. By default, "
            "accuracy and balanced-accuracy give it together, or rmse for regression."
        ),
    )
    positive: Option[str | None] = replace(
        ModelOptions.declared()["positive"], section=Section.SCORES
    )
    fail_if_worse: Option[bool] = Option(
        Section.COMMON,
        SWITCH,
        "Fail with exit code 3 if the candidate is significantly worse than the baseline, at "
        "the 5% level.",
        False,
    )
