"""The specs of the jobs that look at the rows themselves: an audit, and their nearest neighbours."""

from dataclasses import dataclass, replace
from typing import Any

from knncli.evaluation.options import ScoreOptions, SeedOptions, SpeedOptions, SplitOptions
from knncli.io.options import DataOptions, InputOptions, TestSetOptions
from knncli.model.options import ModelOptions
from knncli.options import KS, SWITCH, Option, Section, ValueKind, any_text, list_of, one_of, single
from knncli.spec.config import ConfigOptions

ISSUES = ("label", "duplicate", "leak", "outlier")
_ONE_K = ValueKind("N", lambda value: KS.parse(single(_without_range(value))))
_VERDICT_OPTIONS = ("rule", "threshold", "vote_tie", "distance_tie")
_VOTE_OPTIONS = (*_VERDICT_OPTIONS, "weights", "temperature", "class_weights", "positive")


def _without_range(value: Any) -> Any:
    if isinstance(value, str) and ".." in value:
        raise ValueError("This command takes one value of k, such as 10, and not a range.")
    return value


def _reworded(spec: Any, name: str, help: str, **changes: Any) -> Option[Any]:
    return replace(spec.declared()[name], help=help, **changes)


@dataclass(frozen=True, eq=False, kw_only=True)
class AuditOptions(
    SpeedOptions,
    ScoreOptions,
    SplitOptions,
    ConfigOptions,
    ModelOptions,
    TestSetOptions,
    DataOptions,
):
    omitted = (*_VERDICT_OPTIONS, "class_weights", "folds")

    k: Option[tuple[int, ...]] = Option(
        Section.COMMON,
        _ONE_K,
        "How many neighbours each row's label is checked against. By default 50, or fewer in a "
        "small data set.",
        (),
        reads_config=False,  # the k that predicts best is often far too few to judge by
    )
    weights: Option[str] = replace(
        ModelOptions.declared()["weights"],
        default="triangular",
        section=Section.MODEL,
        reads_config=False,
    )
    temperature: Option[float] = replace(ModelOptions.declared()["temperature"], reads_config=False)
    config: Option[str | None] = _reworded(
        ConfigOptions,
        "config",
        "Take the metric, preprocessing and column options from a file that `knn tune` wrote.",
    )
    fail_on: Option[tuple[str, ...]] = Option(
        Section.COMMON,
        list_of(one_of(ISSUES), "KIND,..."),
        "Fail with exit code 3 if a problem of one of these kinds is found. The kinds are "
        f"{', '.join(ISSUES)}.",
        (),
    )
    unlabelled: Option[bool] = Option(
        Section.COLUMNS,
        SWITCH,
        "Treat the data as having no target, and skip the check for wrong labels.",
        False,
    )
    group: Option[str | None] = _reworded(
        DataOptions,
        "group",
        "A column of groups, such as patients' IDs, which --test-size keeps together. It is "
        "never a feature.",
    )
    time: Option[str | None] = _reworded(
        DataOptions,
        "time",
        "A column of dates or numbers, by which --test-size holds out the latest rows. It "
        "is never a feature.",
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class GraphOptions(
    SpeedOptions, SeedOptions, ConfigOptions, ModelOptions, InputOptions, DataOptions
):
    omitted = (*_VOTE_OPTIONS, "keep")

    k: Option[tuple[int, ...]] = Option(
        Section.COMMON, _ONE_K, "How many neighbours to list for each row. By default 10.", ()
    )
    input: Option[Any] = _reworded(
        InputOptions,
        "input",
        "A file of rows, or image files, to find neighbours for. By default, the rows of "
        "--dataset itself.",
    )
    target: Option[str | None] = _reworded(
        DataOptions,
        "target",
        "The column of labels to show beside the rows. By default, one named label, target "
        "or class.",
    )
    group: Option[str | None] = _reworded(
        DataOptions,
        "group",
        "A column of groups, which is never a feature.",
        section=Section.COLUMNS,
    )
    time: Option[str | None] = _reworded(
        DataOptions, "time", "A column of times, which is never a feature.", section=Section.COLUMNS
    )
    seed: Option[int] = _reworded(
        SeedOptions,
        "seed",
        "The random seed for the folds that --learn uses.",
        section=Section.MODEL,
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class LookupOptions(GraphOptions):
    """This is what `knn plot nearest` takes."""

    k: Option[tuple[int, ...]] = _reworded(
        GraphOptions, "k", "How many neighbours to draw for each row. By default 5."
    )
    queries: Option[tuple[str, ...]] = Option(
        Section.COMMON,
        list_of(any_text(""), "A,B"),
        "The rows to draw, by ID, by file name or by number from 0, as in 0,50,100. By default, "
        "a few are picked.",
        (),
    )
