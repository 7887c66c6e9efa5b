"""The options that say how a model is scored, and how the work is done."""

from dataclasses import dataclass

from knncli.evaluation.scores import SCORES
from knncli.io.options import DataOptions, TestSetOptions
from knncli.options import (
    FOLDS,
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
from knncli.search.metrics import SEARCH_METHODS

MOST_THREADS = 1024
ANY_NUMBER = number_where(lambda x: True, "a number")
SIZES = list_of(whole_number(1))


@dataclass(frozen=True, eq=False, kw_only=True)
class SeedOptions(Options):
    seed: Option[int] = Option(
        Section.SPLIT,
        whole_number(0, 2**32 - 1),
        "The random seed for shuffling and sampling rows.",
        0,
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class SplitOptions(SeedOptions):
    """Which rows are scored."""

    folds: Option[int | str | None] = Option(
        Section.SPLIT,
        FOLDS,
        "Cross-validate with N folds, or give loo for leave-one-out. By default, the test set "
        "is scored if there is one, and else 10 folds are used.",
    )
    test_size: Option[float | None] = Option(
        Section.SPLIT,
        number_where(lambda x: 0 < x < 1, "a fraction between 0 and 1, such as 0.2 for 20%"),
        "Hold out this fraction of the rows as the test set, as in 0.2.",
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class SampleOptions(Options):
    """Training on a part of the training rows."""

    sample: Option[tuple[int, ...]] = Option(
        Section.SPLIT,
        SIZES,
        "Train on a stratified random sample of N rows. In sweep-k, several sizes such as "
        "100,300,1000 make a learning curve.",
        (),
    )
    sample_per_class: Option[tuple[int, ...]] = Option(
        Section.SPLIT, SIZES, "Like --sample, but with N rows of each class.", ()
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class ScoreOptions(Options):
    score: Option[tuple[str, ...]] = Option(
        Section.SCORES,
        list_of(one_of(SCORES), "NAME,..."),
        f"The scores to report, from {', '.join(SCORES)}. The first is the main score, which "
        "chooses the best setting. By default, accuracy, or rmse for regression.",
        (),
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class GateOptions(Options):
    """A bar that the score must meet."""

    min_score: Option[float | None] = Option(
        Section.SCORES, ANY_NUMBER, "Fail with exit code 3 if the main score is below X."
    )
    max_score: Option[float | None] = Option(
        Section.SCORES, ANY_NUMBER, "Fail with exit code 3 if the main score is above X."
    )
    min_accuracy: Option[float | None] = Option(
        Section.SCORES,
        number_where(lambda x: 0 <= x <= 1, "a fraction from 0 to 1, such as 0.97 for 97%"),
        "Fail with exit code 3 if the accuracy is below X, as in 0.95.",
    )
    max_rmse: Option[float | None] = Option(
        Section.SCORES,
        number_where(lambda x: x >= 0, "a number that is 0 or more"),
        "Fail with exit code 3 if the root mean squared error is above X.",
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class QuietOptions(Options):
    quiet: Option[bool] = Option(Section.OUTPUT, SWITCH, "Hide progress bars and notes.", False)


@dataclass(frozen=True, eq=False, kw_only=True)
class SpeedOptions(QuietOptions):
    """Settings that change the time, and never the result."""

    search: Option[str] = Option(
        Section.SPEED,
        one_of(SEARCH_METHODS),
        "The algorithm that finds the neighbours. Like the other speed options, it never "
        "changes the result.",
        "auto",
    )
    threads: Option[int | None] = Option(
        Section.SPEED,
        whole_number(1, MOST_THREADS),
        "How many threads to use. By default, one for each available core.",
    )
    batch_size: Option[int | None] = Option(
        Section.SPEED, whole_number(1), "How many rows a thread finds neighbours for at a time."
    )
    scheduler: Option[str | None] = Option(
        Section.SPEED,
        any_text("ADDRESS", ["local"]),
        "Search on the Dask cluster at this address, as in tcp://host:8786, or give local to "
        "start one on this machine.",
    )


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
    """What every job that scores a model takes, besides the model."""
