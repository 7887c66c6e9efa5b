"""The options of `knn tune`."""

from dataclasses import dataclass, replace
from typing import Any

from knncli.evaluation.options import GateOptions, ScoreOptions, SpeedOptions, SplitOptions
from knncli.io.options import DataOptions, TestSetOptions
from knncli.model.options import GRID, ModelOptions, several
from knncli.options import KS, Option, Section

NARROWING = (*GRID, "learn")


def _narrowing(name: str, what: str, example: str) -> Option[Any]:
    option = several(ModelOptions.declared()[name])
    return replace(
        option, section=Section.MODEL, default=(), help=f"Try only these {what}, as in {example}."
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class TuneOptions(
    SpeedOptions, GateOptions, ScoreOptions, SplitOptions, TestSetOptions, DataOptions
):
    k: Option[tuple[int, ...]] = Option(
        Section.MODEL, KS, "Try only these numbers of neighbours, as in 1..9 or 1,3,5.", ()
    )
    metric: Option[tuple[Any, ...]] = _narrowing("metric", "distances", "l1,l2,cosine")
    weights: Option[tuple[str, ...]] = _narrowing("weights", "vote weights", "uniform,distance")
    scale: Option[tuple[str, ...]] = _narrowing("scale", "scalings", "none,standard")
    learn: Option[tuple[str, ...]] = _narrowing(
        "learn", "ways to learn the distance", "none,weights"
    )
    positive: Option[str | None] = replace(
        ModelOptions.declared()["positive"], section=Section.SCORES
    )
    folds: Option[int | str | None] = replace(
        SplitOptions.declared()["folds"],
        help=(
            "Score the choice by nested cross-validation, which tunes again in each of N folds. "
            "By default, the test set is scored if there is one; otherwise 5 folds are used, or "
            "one hold-out if there are over 5,000 rows."
        ),
    )
