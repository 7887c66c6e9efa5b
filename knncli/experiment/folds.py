"""Which rows are scored, and which rows each of them is predicted from."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from knncli.data.dataset import Dataset, Part
from knncli.errors import InputError
from knncli.experiment.settings import LEAVE_ONE_OUT, Settings
from knncli.model import splits

DEFAULT_FOLDS = 10


@dataclass(frozen=True)
class Fold:
    """train: positions in the training part; None for all of it.

    test: positions in the scored part; None for all of it.
    leave_one_out: the tested rows are the training rows, and none may vote on itself.
    """

    train: np.ndarray | None
    test: np.ndarray | None
    leave_one_out: bool = False


@dataclass(frozen=True)
class Split:
    """A hold-out split is one fold."""

    name: str
    scored: Part
    held_out: list[np.ndarray] | None = None  # of the training part, for each fold
    leave_one_out: bool = False

    def folds(self) -> Iterator[Fold]:
        if self.held_out is None:
            yield Fold(None, None, self.leave_one_out)
        for test in self.held_out or ():
            yield Fold(np.delete(np.arange(len(self.scored.rows)), test), test)

    def fewest_voters(self, train: Part) -> int:
        return len(train.rows) - max(map(len, self.held_out or []), default=0) - self.leave_one_out

    def scored_count(self) -> int:
        return sum(map(len, self.held_out or [self.scored.rows]))


def make_split(data: Dataset, settings: Settings) -> Split:
    train = data.train
    if settings.folds is not None and settings.test_size is not None:
        raise InputError("--folds and --test-size are two ways to split the rows. Give only one.")
    if settings.test_size is not None:
        test = splits.held_out(len(train.rows), settings.test_size, settings.seed, train.groups)
        return Split(f"{settings.test_size * 100:g}% hold-out", train, [test])
    if settings.folds is None and data.test is not None:
        return Split("test set", data.test)
    if settings.folds == LEAVE_ONE_OUT and train.groups is None:
        return Split("leave-one-out", train, leave_one_out=True)
    held_out = cross_validation(
        train.targets if data.classes else None, train.groups, len(train.rows), settings
    )
    return Split(
        f"{len(held_out)} {'folds' if train.groups is None else 'folds by group'}", train, held_out
    )


def cross_validation(
    labels: np.ndarray | None, groups: np.ndarray | None, count: int, settings: Settings
) -> list[np.ndarray]:
    most, unit = (count, "rows") if groups is None else (len(np.unique(groups)), "groups")
    folds = (
        most if settings.folds == LEAVE_ONE_OUT else int(settings.folds or min(DEFAULT_FOLDS, most))
    )
    if not 2 <= folds <= most:
        raise InputError(
            f"{max(folds, 2)} folds need at least {max(folds, 2)} {unit}, and the data has {most}. "
            "Use fewer --folds, or more data."
        )
    strata = np.zeros(count, int) if labels is None else labels
    if groups is None:
        return splits.stratified_folds(strata, folds, settings.seed)
    return splits.grouped_folds(strata, groups, folds, settings.seed)
