"""The options of `knn tune`."""

from dataclasses import dataclass, replace
from typing import Any

from knncli.spec import values
from knncli.spec.data import DataSpec, TestSetSpec
from knncli.spec.model import GRID, ModelSpec, several
from knncli.spec.option import Option, Section
from knncli.spec.running import GateSpec, ScoreSpec, SpeedSpec, SplitSpec

NARROWING = (*GRID, "learn")


def _narrowing(name: str) -> Option[Any]:
    option = several(ModelSpec.options()[name])
    return replace(option, section=Section.MODEL, default=(), help="Try only these.")


@dataclass(frozen=True, eq=False, kw_only=True)
class TuneSpec(SpeedSpec, GateSpec, ScoreSpec, SplitSpec, TestSetSpec, DataSpec):
    k: Option[tuple[int, ...]] = Option(Section.MODEL, values.KS, "Try only these, as in 1..9.", ())
    metric: Option[tuple[Any, ...]] = _narrowing("metric")
    weights: Option[tuple[str, ...]] = _narrowing("weights")
    scale: Option[tuple[str, ...]] = _narrowing("scale")
    learn: Option[tuple[str, ...]] = _narrowing("learn")
    positive: Option[str | None] = replace(ModelSpec.options()["positive"], section=Section.SCORES)
    folds: Option[int | str | None] = replace(
        SplitSpec.options()["folds"],
        help="Score by tuning again in each of N folds. By default, the data's test part is used, "
        "or else 5 folds, or a hold-out from over 5,000 rows.",
    )
