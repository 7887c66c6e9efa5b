"""Which rows are scored, and which rows each of them is predicted from."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from knncli.columns.dataset import Dataset, Part
from knncli.errors import InputError
from knncli.evaluation import sampling
from knncli.evaluation.options import SplitOptions
from knncli.experiment.overlap import is_training_data
from knncli.options import LEAVE_ONE_OUT
from knncli.report.wording import OWN_ROWS

DEFAULT_FOLDS = 10
FITTING_FOLDS = 5  # for leave-one-out through a step that reads labels
CHOOSING_BLOCKS = 5  # of the later half of the rows, when k is chosen in time order
MOST_FOLD_ROWS = 10**9  # folds times rows; every fold prepares and indexes its own


PartName = Literal["train", "test", "queries"]


@dataclass(frozen=True)
class Fold:
    """The `test` rows of one part of the data are predicted from the `train` rows.

    Args:
        train: Rising positions in the training part; None means all of it.
        test: Positions in the part named `part`; None means all of it.
        leaves_own_out: A tested row that is also a training row does not vote on itself.
        unseen: Training rows that vote, but that the steps are not fitted on.
        census: The rows whose classes are counted to balance the vote, if not those of `train`.
    """

    train: np.ndarray | None = None
    test: np.ndarray | None = None
    part: PartName = "train"
    leaves_own_out: bool = False
    unseen: np.ndarray | None = None
    census: np.ndarray | None = None

    def training_positions(self, data: Dataset) -> np.ndarray:
        return np.arange(len(data.train.rows)) if self.train is None else self.train

    def tested_positions(self, data: Dataset) -> np.ndarray:
        return np.arange(len(getattr(data, self.part).features)) if self.test is None else self.test

    def voters(self, data: Dataset) -> int:
        return len(data.train.rows if self.train is None else self.train) - self.leaves_own_out


@dataclass(frozen=True)
class Sample:
    """This is one draw of `size` training rows, or of `size` for each class."""

    size: int
    is_per_class: bool
    seed: int
    repeat: int = 0

    def drawn_from(self, data: Dataset, pool: np.ndarray) -> np.ndarray:
        """Draw from the (rows,) positions of a fold's training rows."""
        labels, seed = strata(data)[pool], [self.seed, self.repeat]
        if not self.is_per_class:
            if self.size > len(pool):
                raise InputError(
                    f"--sample {self.size} is more than the {len(pool):,} training rows. "
                    f"Use {len(pool)} or less."
                )
            return pool[sampling.stratified_sample(labels, self.size, seed)]
        if not data.classes:
            raise InputError("--sample-per-class needs classes. For regression, use --sample.")
        present, sizes = np.unique(labels, return_counts=True)
        if len(sizes) and self.size > sizes.min():
            raise InputError(
                f"--sample-per-class {self.size} is more than the {sizes.min():,} training rows of "
                f"class {data.classes[present[sizes.argmin()]]!r}. Use {sizes.min()} or less."
            )
        return pool[sampling.even_sample(labels, self.size, seed)]


@dataclass(frozen=True)
class Split:
    """A split makes its folds on request, since they would together take the square of the rows.

    Args:
        held_out: For each fold, the positions that it tests. None means that one fold tests all
            of `part`, or all of `pool` in leave-one-out.
        pool: The positions that may train; None means the whole training part.
        census: That of the fold whose training rows this splits again.
    """

    name: str
    data: Dataset
    part: PartName = "train"
    held_out: Sequence[np.ndarray] | None = None
    pool: np.ndarray | None = None
    leaves_own_out: bool = False
    sample: Sample | None = None
    census: np.ndarray | None = None

    def folds(self) -> Iterator[Fold]:
        for test in [None] if self.held_out is None else self.held_out:
            if self.leaves_own_out:
                tested = self.pool if test is None else test
                fold = Fold(self.pool, tested, "train", True, test)
            else:
                train = self.pool if test is None else self._rest(test)
                fold = Fold(train, test, self.part)
            if self.sample:
                drawn = self.sample.drawn_from(self.data, fold.training_positions(self.data))
                fold = replace(fold, train=drawn)
            yield replace(fold, census=self._census)

    def typical_training_rows(self) -> np.ndarray | None:
        """Give the rows that one model stands on: the last fold's, or all where folds take turns."""
        if not len(self.untested) and not self.sample:
            return None
        return next(replace(self, held_out=self.held_out and self.held_out[-1:]).folds()).train

    @property
    def scored(self) -> Part:
        return getattr(self.data, self.part)

    @property
    def positions(self) -> np.ndarray:
        """Give the (rows,) places in the scored part of all tested rows, fold after fold."""
        if self.held_out is not None:
            return np.concatenate(self.held_out)
        is_pool = self.leaves_own_out and self.pool is not None
        return np.asarray(self.pool) if is_pool else np.arange(len(self.scored.rows))

    @property
    def untested(self) -> np.ndarray:
        """Give the positions of the training rows that no fold tests."""
        everything = np.arange(len(self.data.train.rows))
        return np.delete(everything, self.positions) if self.part == "train" else everything

    @property
    def known(self) -> np.ndarray | None:
        """Give the rows that may decide what all folds share; None means all training rows.

        They are the untested ones, unless every row takes its turn.
        """
        untested = self.untested
        return untested if 0 < len(untested) < len(self.data.train.rows) else None

    def fewest_voters(self) -> int:
        return min(fold.voters(self.data) for fold in self.folds())

    def unseen_by_steps(self, seed: int, folds: int = FITTING_FOLDS) -> "Split":
        """Make leave-one-out fit its steps in folds, each without the rows that it tests."""
        if not self.leaves_own_out or self.held_out is not None:
            return self
        rows = self.positions
        parts = sampling.stratified_folds(strata(self.data)[rows], min(folds, len(rows)), seed)
        return replace(self, held_out=[rows[part] for part in parts])

    @cached_property
    def _census(self) -> np.ndarray | None:
        """Where every row takes its turn, count the classes once, in all rows or one sample.

        A fold's own count would be lower for the class of its tested rows, which would then win
        every even vote.
        """
        if self.census is not None or self.held_out is None:
            return self.census
        tested, pool = self.positions, self.data.train.rows if self.pool is None else self.pool
        if len(tested) < len(pool):
            return None
        return self.sample.drawn_from(self.data, np.sort(tested)) if self.sample else tested

    def _rest(self, test: np.ndarray) -> np.ndarray:
        train = self.data.train
        may_train = np.full(len(train.rows), self.pool is None)
        may_train[[] if self.pool is None else self.pool] = True
        may_train[test] = False
        if train.times is not None:
            may_train &= train.times < train.times[test].min()
            if train.groups is not None:
                may_train &= ~np.isin(train.groups, train.groups[test])
                if not may_train.any():
                    raise InputError(
                        "--time with --group: every earlier row is in a group that is being "
                        "scored, so none is left to train on. Leave out --group to predict known "
                        "groups from their past, or --time to predict new groups."
                    )
        return np.flatnonzero(may_train)


def strata(data: Dataset) -> np.ndarray:
    """Give the (rows,) kinds of training row that folds and samples keep in proportion."""
    return data.train.targets if data.classes else np.zeros(len(data.train.rows), int)


def make_split(data: Dataset, spec: SplitOptions) -> Split:
    """Split the data as the options say, or else by its test part, or else into ten folds."""
    train, count = data.train, len(data.train.rows)
    if spec.folds is not None and spec.test_size is not None:
        raise InputError("--folds and --test-size are two ways to split the rows. Give only one.")
    if spec.test_size is not None:
        name = f"{spec.test_size * 100:g}% hold-out"
        if train.times is not None:
            latest = _in_time(train.times, 1, math.ceil(spec.test_size * count))
            return Split(f"latest {name}", data, held_out=latest)
        test = sampling.held_out(count, spec.test_size, spec.seed, train.groups)
        return Split(name, data, held_out=[test])
    if spec.folds is None and data.test is not None:
        _check_test_is_later(train, data.test)
        return Split(OWN_ROWS if is_training_data(data.test, train) else "test set", data, "test")
    if train.times is not None:
        if spec.folds == LEAVE_ONE_OUT:
            raise InputError(
                "--folds loo cannot be used with --time, since it would predict rows from later "
                "ones. Give a number of folds, as in --folds 10."
            )
        folds = _fold_count(spec.folds, count - 1, "rows after the first")
        blocks = _in_time(train.times, folds, count // (folds + 1))
        return Split(f"{len(blocks)} folds in time order", data, held_out=blocks)
    if spec.folds == LEAVE_ONE_OUT and train.groups is None:
        return Split("leave-one-out", data, leaves_own_out=True)
    held_out = _cross_validation(data, np.arange(count), spec.folds, spec.seed)
    name = f"{len(held_out)} folds{'' if train.groups is None else ' by group'}"
    return Split(name, data, held_out=held_out)


def each_row_from_the_others(data: Dataset, learns: bool, seed: int) -> list[Fold]:
    """Give the folds of leave-one-out: one, or several if a step `learns` from the labels."""
    split = Split("leave-one-out", data, leaves_own_out=True)
    return list((split.unseen_by_steps(seed) if learns else split).folds())


def choosing_split(data: Dataset, pool: np.ndarray | None, seed: int) -> Split:
    """Split a fold's training rows again, so that a setting can be chosen from them alone."""
    train = data.train
    rows = np.arange(len(train.rows)) if pool is None else pool
    if train.times is not None:
        blocks = _in_time(train.times[rows], CHOOSING_BLOCKS, len(rows) // CHOOSING_BLOCKS // 2)
        held_out = [rows[block] for block in blocks]
        return Split("folds in time order", data, held_out=held_out, pool=pool)
    if train.groups is not None:  # the rest of a row's group would give its answer away
        held_out = _cross_validation(data, rows, None, seed)
        return Split("folds by group", data, held_out=held_out, pool=pool)
    return Split("leave-one-out", data, pool=pool, leaves_own_out=True)


def _cross_validation(
    data: Dataset, rows: np.ndarray, asked: int | str | None, seed: int
) -> list[np.ndarray]:
    labels = strata(data)[rows]
    if data.train.groups is None:
        parts = sampling.stratified_folds(labels, _fold_count(asked, len(rows), "rows"), seed)
    else:
        groups = data.train.groups[rows]
        folds = _fold_count(asked, len(np.unique(groups)), "groups")
        parts = sampling.grouped_folds(labels, groups, folds, seed)
    if len(parts) * len(rows) > MOST_FOLD_ROWS:
        raise InputError(
            f"{len(parts):,} folds of {len(rows):,} rows would take too long (folds times rows "
            f"may be at most {MOST_FOLD_ROWS:,}). Use --folds 10."
        )
    return [rows[part] for part in parts]


def _fold_count(asked: int | str | None, most: int, unit: str) -> int:
    folds = most if asked == LEAVE_ONE_OUT else int(asked or min(DEFAULT_FOLDS, most))
    if not 2 <= folds <= most:
        raise InputError(
            f"{max(folds, 2)} folds need at least {max(folds, 2)} {unit}, and the data has {most}. "
            "Use fewer --folds, or more data."
        )
    return folds


def _in_time(times: np.ndarray, blocks: int, size: int) -> list[np.ndarray]:
    if not (held_out := sampling.latest_blocks(times, blocks, max(size, 1))):
        raise InputError(
            "--time: all the training rows of a split have the same time, so there are no "
            "earlier rows to predict from. Use fewer --folds, or leave out --time."
        )
    return held_out


def _check_test_is_later(train: Part, test: Part) -> None:
    if train.times is None or test.times is None:
        return
    if early := np.count_nonzero(test.times < train.times.max()):
        raise InputError(
            f"--time: {early:,} test rows are earlier than the last training row, so they would "
            "be predicted from their future. Give a later test set, or use --test-size."
        )
