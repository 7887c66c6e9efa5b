"""The specs of the jobs that look at the rows themselves: an audit, and their nearest neighbours."""

from dataclasses import dataclass, replace
from typing import Any

from knncli.spec import values
from knncli.spec.config import ConfigSpec
from knncli.spec.data import DataSpec, InputSpec, TestSetSpec
from knncli.spec.model import ModelSpec
from knncli.spec.option import Option, Section
from knncli.spec.running import ScoreSpec, SeedSpec, SpeedSpec, SplitSpec

ISSUES = ("label", "duplicate", "leak", "outlier")
_ONE_K = values.Parsed("N", lambda value: values.KS.parse(values.single(_without_range(value))))
_VERDICT_OPTIONS = ("rule", "threshold", "vote_tie", "distance_tie")
_VOTE_OPTIONS = (*_VERDICT_OPTIONS, "weights", "temperature", "class_weights", "positive")


def _without_range(value: Any) -> Any:
    if isinstance(value, str) and ".." in value:
        raise ValueError("This command takes one k, as in 10.")
    return value


def _reworded(spec: Any, name: str, help: str, **changes: Any) -> Option[Any]:
    return replace(spec.options()[name], help=help, **changes)


@dataclass(frozen=True, eq=False, kw_only=True)
class AuditSpec(SpeedSpec, ScoreSpec, SplitSpec, ConfigSpec, ModelSpec, TestSetSpec, DataSpec):
    omitted = (*_VERDICT_OPTIONS, "class_weights", "folds")

    k: Option[tuple[int, ...]] = Option(
        Section.COMMON,
        _ONE_K,
        "How many neighbours judge each label. By default 50, or fewer in a small data set.",
        (),
        reads_config=False,  # the k that predicts best is often far too few to judge by
    )
    weights: Option[str] = replace(
        ModelSpec.options()["weights"],
        default="triangular",
        section=Section.MODEL,
        reads_config=False,
    )
    temperature: Option[float] = replace(ModelSpec.options()["temperature"], reads_config=False)
    config: Option[str | None] = _reworded(
        ConfigSpec,
        "config",
        "Take the distance, steps and columns of a file that `knn tune` wrote.",
    )
    fail_on: Option[tuple[str, ...]] = Option(
        Section.COMMON,
        values.listed(values.one_of(ISSUES), "KIND,..."),
        f"Exit with 3 on any finding of these kinds: {', '.join(ISSUES)}.",
        (),
    )
    unlabelled: Option[bool] = Option(
        Section.COLUMNS, values.SWITCH, "Guess no target, and judge no labels.", False
    )
    group: Option[str | None] = _reworded(
        DataSpec, "group", "Never a feature. --test-size holds out whole groups of this column."
    )
    time: Option[str | None] = _reworded(
        DataSpec, "time", "Never a feature. --test-size holds out the latest by this column."
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class GraphSpec(SpeedSpec, SeedSpec, ConfigSpec, ModelSpec, InputSpec, DataSpec):
    omitted = (*_VOTE_OPTIONS, "keep")

    k: Option[tuple[int, ...]] = Option(
        Section.COMMON, _ONE_K, "How many neighbours each row gets. By default 10.", ()
    )
    input: Option[Any] = _reworded(
        InputSpec, "input", "The rows or image files to look up. By default, the data's own rows."
    )
    target: Option[str | None] = _reworded(
        DataSpec, "target", "The labels to show. By default, a column named label, target or class."
    )
    group: Option[str | None] = _reworded(
        DataSpec, "group", "A column of groups, which is never a feature.", section=Section.COLUMNS
    )
    time: Option[str | None] = _reworded(
        DataSpec, "time", "A column of times, which is never a feature.", section=Section.COLUMNS
    )
    seed: Option[int] = _reworded(
        SeedSpec, "seed", "Shuffles the folds that --learn is fitted in.", section=Section.MODEL
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class LookupSpec(GraphSpec):
    """This is what `knn plot nearest` takes."""

    k: Option[tuple[int, ...]] = _reworded(
        GraphSpec, "k", "How many neighbours each query is drawn with. By default 5."
    )
    queries: Option[tuple[str, ...]] = Option(
        Section.COMMON,
        values.listed(values.text(""), "A,B"),
        "The rows to draw, by ID, by file name or by number from 0. By default, a few.",
        (),
    )
