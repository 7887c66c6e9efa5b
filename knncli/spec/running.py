"""The options that say how a model is scored, and how the work is done."""

from dataclasses import dataclass

from knncli.model.scores import SCORES
from knncli.search.metrics import SEARCH_METHODS
from knncli.spec import values
from knncli.spec.option import Option, Section, Spec

MOST_THREADS = 1024
ANY_NUMBER = values.number(lambda x: True, "a number")
SIZES = values.listed(values.whole(1))


@dataclass(frozen=True, eq=False, kw_only=True)
class SeedSpec(Spec):
    seed: Option[int] = Option(Section.SPLIT, values.whole(0, 2**32 - 1), "Shuffles the split.", 0)


@dataclass(frozen=True, eq=False, kw_only=True)
class SplitSpec(SeedSpec):
    """These options say which rows are scored."""

    folds: Option[int | str | None] = Option(
        Section.SPLIT,
        values.FOLDS,
        "Cross-validate, or leave one out. By default, the data's test part is used, or else 10 "
        "folds.",
    )
    test_size: Option[float | None] = Option(
        Section.SPLIT,
        values.number(lambda x: 0 < x < 1, "a share between 0 and 1"),
        "Hold out this share of the rows, as in 0.2.",
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class SampleSpec(Spec):
    """These options train on a part of the training rows."""

    sample: Option[tuple[int, ...]] = Option(
        Section.SPLIT,
        SIZES,
        "Train on a stratified sample of N rows. In a sweep, several make a learning curve.",
        (),
    )
    sample_per_class: Option[tuple[int, ...]] = Option(
        Section.SPLIT, SIZES, "The same, with N rows of each class.", ()
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class ScoreSpec(Spec):
    score: Option[tuple[str, ...]] = Option(
        Section.SCORES,
        values.listed(values.one_of(SCORES), "NAME,..."),
        f"Any of {', '.join(SCORES)}. The first decides. By default, accuracy or rmse.",
        (),
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class GateSpec(Spec):
    """These options set a bar that the score must meet."""

    min_score: Option[float | None] = Option(
        Section.SCORES, ANY_NUMBER, "Exit with 3 if the first score is lower."
    )
    max_score: Option[float | None] = Option(
        Section.SCORES, ANY_NUMBER, "Exit with 3 if the first score is higher."
    )
    min_accuracy: Option[float | None] = Option(
        Section.SCORES,
        values.number(lambda x: 0 <= x <= 1, "a share from 0 to 1, such as 0.97"),
        "Exit with 3 if the accuracy is lower.",
    )
    max_rmse: Option[float | None] = Option(
        Section.SCORES,
        values.number(lambda x: x >= 0, "a number from 0 up"),
        "Exit with 3 if the RMSE is higher.",
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class QuietSpec(Spec):
    quiet: Option[bool] = Option(Section.OUTPUT, values.SWITCH, "Drop progress and notes.", False)


@dataclass(frozen=True, eq=False, kw_only=True)
class SpeedSpec(QuietSpec):
    """These options change the time, and never the result."""

    search: Option[str] = Option(
        Section.SPEED,
        values.one_of(SEARCH_METHODS),
        "Like all options here, changes the time and never the result.",
        "auto",
    )
    threads: Option[int | None] = Option(
        Section.SPEED, values.whole(1, MOST_THREADS), "By default, all the usable cores."
    )
    batch_size: Option[int | None] = Option(
        Section.SPEED, values.whole(1), "Queries that a thread takes at a time."
    )
    scheduler: Option[str | None] = Option(
        Section.SPEED,
        values.text("ADDRESS", ["local"]),
        "Search on a Dask cluster; `local` starts one.",
    )
