"""Which rows are scored, and which rows each of them is predicted from.

Random choices use `RandomState`, which keeps its stream in every NumPy release.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Literal

import numpy as np

from knncli.columns.dataset import Dataset, Part
from knncli.errors import InputError
from knncli.evaluation.dependence import Constraints, Dependence
from knncli.evaluation.options import SplitOptions
from knncli.evaluation.stats import TAKING_TURNS, Design
from knncli.options import LEAVE_ONE_OUT
from knncli.resources import slices
from knncli.search.duplicates import row_hashes
from knncli.text import counted, quoted

DEFAULT_FOLDS = 10
FITTING_FOLDS = 5  # for leave-one-out through a step that reads labels
INNER_BLOCKS = 5  # of the later half of the rows, when k is chosen in time order
MOST_FOLD_ROWS = 10**9  # folds times rows; every fold prepares and indexes its own

OWN_ROWS = "training rows"  # the name of a split whose test set is the training data
PROBES = 3  # rows that are looked for before all of them are hashed

PartName = Literal["train", "test", "queries"]


@dataclass(frozen=True)
class Fold:
    """The `test` rows of one part of the data are predicted from the `train` rows.

    Args:
        train: Rising positions in the training part; None means all of it.
        test: Positions in the part named `part`; None means all of it.
        leaves_own_out: A tested row that is also a training row does not vote on itself.
        unseen: Training rows that vote, but that the steps are not fitted on.
        balanced_on: The rows whose classes are counted to balance the vote, if not those of `train`.
        is_trial: It only compares settings, so the quick version of each step will do.
    """

    train: np.ndarray | None = None
    test: np.ndarray | None = None
    part: PartName = "train"
    leaves_own_out: bool = False
    unseen: np.ndarray | None = None
    balanced_on: np.ndarray | None = None
    is_trial: bool = False

    def training_positions(self, data: Dataset) -> np.ndarray:
        return np.arange(len(data.train.rows)) if self.train is None else self.train

    def tested_positions(self, data: Dataset) -> np.ndarray:
        return np.arange(len(getattr(data, self.part).features)) if self.test is None else self.test

    def voters(self, data: Dataset) -> int:
        return len(data.train.rows if self.train is None else self.train) - self.leaves_own_out


@dataclass(frozen=True)
class Sample:
    """One draw of `size` training rows, or of `size` for each class."""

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
            return pool[stratified_sample(labels, self.size, seed)]
        if not data.classes:
            raise InputError("--sample-per-class needs classes. For regression, use --sample.")
        present, sizes = np.unique(labels, return_counts=True)
        if len(sizes) and self.size > sizes.min():
            raise InputError(
                f"--sample-per-class {self.size} is more than the {sizes.min():,} training rows of "
                f"class {data.classes[present[sizes.argmin()]]!r}. Use {sizes.min()} or less."
            )
        return pool[even_sample(labels, self.size, seed)]


@dataclass(frozen=True)
class Split:
    """The folds of a data set, made on request: together they may take the square of the rows.

    Args:
        held_out: For each fold, the positions that it tests. None means that one fold tests all
            of `part`, or all of `pool` in leave-one-out.
        pool: The positions that may train; None means the whole training part.
        balanced_on: As in the fold whose training rows this splits again.
        cautions: What the split takes no account of, for the report.
    """

    name: str
    data: Dataset
    part: PartName = "train"
    held_out: Sequence[np.ndarray] | None = None
    pool: np.ndarray | None = None
    leaves_own_out: bool = False
    sample: Sample | None = None
    balanced_on: np.ndarray | None = None
    constraints: Constraints = Constraints()
    cautions: Sequence[str] = ()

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
            yield replace(fold, balanced_on=self._balanced_on)

    def sampled(self, sample: Sample | None, repeat: int = 0) -> "Split":
        """Make each fold train on one draw of the sample."""
        return replace(self, sample=sample and replace(sample, repeat=repeat))

    def typical_training_rows(self) -> np.ndarray | None:
        """Give the rows that one model stands on: the last fold's, or all where folds take turns."""
        if not len(self.untested) and not self.sample:
            return None
        return next(replace(self, held_out=self.held_out and self.held_out[-1:]).folds()).train

    @property
    def scored(self) -> Part:
        return getattr(self.data, self.part)

    @cached_property
    def positions(self) -> np.ndarray:
        """Give the (rows,) places in the scored part of all tested rows, fold after fold."""
        if self.held_out is not None:
            return np.concatenate(self.held_out)
        is_pool = self.leaves_own_out and self.pool is not None
        return np.asarray(self.pool) if is_pool else np.arange(len(self.scored.rows))

    @property
    def groups(self) -> np.ndarray | None:
        """Give the (rows,) groups of the tested rows, in the same order."""
        groups = self._grouped.groups
        return None if groups is None else groups[self.positions]

    @property
    def group_names(self) -> tuple[str, ...]:
        return self._grouped.group_names

    @property
    def _grouped(self) -> Constraints | Part:
        return self.constraints if self.part == "train" else self.scored

    @cached_property
    def design(self) -> Design:
        """How the errors of the tested rows are related."""
        takes_turns = self.part == "train" and not len(self.untested)
        return Design(self.groups, TAKING_TURNS if takes_turns else 1.0)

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

    def identical_rows(self) -> int:
        """Count the tested rows whose features are those of a row that may vote on them."""
        trained, scored = _hashes_alike(self.data.train, self.scored)
        kinds, kind_of = np.unique(np.append(trained, scored), return_inverse=True)
        trained, scored, count = kind_of[: len(trained)], kind_of[len(trained) :], 0
        for fold in self.folds():
            voting, tested = fold.training_positions(self.data), fold.tested_positions(self.data)
            copies = np.bincount(trained[voting], minlength=len(kinds))[scored[tested]]
            own = np.isin(tested, voting, kind="table") if fold.leaves_own_out else 0
            count += int((copies > own).sum())
        return count

    def unseen_by_steps(self, seed: int, folds: int = FITTING_FOLDS) -> "Split":
        """Make leave-one-out fit its steps in folds, each without the rows that it tests."""
        if not self.leaves_own_out or self.held_out is not None:
            return self
        rows = self.positions
        parts = stratified_folds(strata(self.data)[rows], min(folds, len(rows)), seed)
        return replace(self, held_out=[rows[part] for part in parts])

    @cached_property
    def _balanced_on(self) -> np.ndarray | None:
        """Where every row takes its turn, count the classes once, in all rows or one sample.

        A fold's own count would be lower for the class of its tested rows, which would then win
        every even vote.
        """
        if self.balanced_on is not None or self.held_out is None:
            return self.balanced_on
        tested, pool = self.positions, self.data.train.rows if self.pool is None else self.pool
        if len(tested) < len(pool):
            return None
        return self.sample.drawn_from(self.data, np.sort(tested)) if self.sample else tested

    def _rest(self, test: np.ndarray) -> np.ndarray:
        times, blocks = self.constraints.times, self.constraints.blocks
        may_train = np.full(len(self.data.train.rows), self.pool is None)
        may_train[[] if self.pool is None else self.pool] = True
        may_train[test] = False
        if times is not None:
            may_train &= times < times[test].min()
            if blocks is not None:
                may_train &= ~np.isin(blocks, blocks[test])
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


def make_split(
    dependence: Dependence, options: SplitOptions, least: int = 1, is_own_choice: bool = False
) -> Split:
    """Split the data as the options say, or else by its test part, or else into ten folds.

    Args:
        least: How many training rows each fold needs.
        is_own_choice: The options are not the user's, so even a hold-out heeds what the data shows.
    """
    data = dependence.data
    if options.folds is not None and options.test_size is not None:
        raise InputError("--folds and --test-size are two ways to split the rows. Give only one.")
    if options.folds is None and options.test_size is None and data.test is not None:
        name = OWN_ROWS if is_training_data(data.test, data.train) else "test set"
        cautions = [
            *_check_test_is_apart(data.train, data.test),
            *dependence.ignored_by(None, None),
        ]
        return Split(name, data, "test", cautions=cautions)
    make = partial(_split_training_rows, data, options)
    if is_own_choice or (options.test_size is None and options.folds != LEAVE_ONE_OUT):
        return _heeding(dependence, make, least)
    split = make(dependence.given)
    trained = split.untested if len(split.untested) else None
    return replace(split, cautions=dependence.ignored_by(trained, split.positions))


def _split_training_rows(data: Dataset, options: SplitOptions, constraints: Constraints) -> Split:
    split = partial(Split, data=data, constraints=constraints)
    count, times = len(data.train.rows), constraints.times
    if options.test_size is not None:
        name = f"{options.test_size * 100:g}% hold-out"
        if times is not None:
            latest = _in_time(times, 1, math.ceil(options.test_size * count))
            return split(f"latest {name}", held_out=latest)
        test = held_out_rows(count, options.test_size, options.seed, constraints.blocks)
        return split(name, held_out=[test])
    if times is not None:
        if options.folds == LEAVE_ONE_OUT:
            raise InputError(
                "--folds loo cannot be used with --time, since it would predict rows from later "
                "ones. Give a number of folds, as in --folds 10."
            )
        folds = _fold_count(options.folds, count - 1, "rows after the first")
        blocks = _in_time(times, folds, count // (folds + 1))
        return split(f"{len(blocks)} folds in time order", held_out=blocks)
    if options.folds == LEAVE_ONE_OUT and constraints.blocks is None:
        return split("leave-one-out", leaves_own_out=True)
    held_out = _cross_validation(data, constraints, np.arange(count), options.folds, options.seed)
    return split(f"{len(held_out)} folds{constraints.kept_together}", held_out=held_out)


def _heeding(dependence: Dependence, make: Callable[[Constraints], Split], least: int) -> Split:
    """Split by all that relates the rows. What was only inferred never makes a job fail."""
    if not dependence.inferred.are_inferred:
        return make(dependence.given)
    with suppress(InputError):
        split = make(dependence.inferred)
        tests = [fold.test for fold in split.folds() if fold.voters(split.data) >= least]
        if len(tests) == len(split.held_out or ()):
            return split
        if tests and split.constraints.times is not None:  # the earliest blocks only train
            name = re.sub(r"^\d+(?= folds)", str(len(tests)), split.name)
            return replace(split, name=name, held_out=tests)  # type: ignore[arg-type]
    split = make(dependence.given)
    return replace(split, cautions=dependence.ignored_by(split.pool, split.positions))


def each_row_from_the_others(data: Dataset, learns: bool, seed: int) -> list[Fold]:
    """Give the folds of leave-one-out: one, or several if a step `learns` from the labels."""
    split = Split("leave-one-out", data, leaves_own_out=True)
    return list((split.unseen_by_steps(seed) if learns else split).folds())


def inner_split(
    dependence: Dependence, fold: Fold, seed: int, least: int = 1, folds: int = DEFAULT_FOLDS
) -> Split:
    """Split a fold's training rows again, so that a setting can be chosen from them alone."""
    data = dependence.data
    rows = fold.training_positions(data)

    def make(constraints: Constraints) -> Split:
        split = partial(
            Split, data=data, pool=fold.train, balanced_on=fold.balanced_on, constraints=constraints
        )
        if constraints.times is not None:
            blocks = _in_time(constraints.times[rows], INNER_BLOCKS, len(rows) // INNER_BLOCKS // 2)
            return split("folds in time order", held_out=[rows[block] for block in blocks])
        if constraints.blocks is not None:  # the rest of a row's group would give its answer away
            count = max(2, min(folds, len(np.unique(constraints.blocks[rows]))))
            held_out = _cross_validation(data, constraints, rows, count, seed)
            return split(f"folds{constraints.kept_together}", held_out=held_out)
        return split("leave-one-out", leaves_own_out=True)

    return _heeding(dependence, make, least)


def _cross_validation(
    data: Dataset, constraints: Constraints, rows: np.ndarray, asked: int | str | None, seed: int
) -> list[np.ndarray]:
    labels = strata(data)[rows]
    if constraints.blocks is None:
        parts = stratified_folds(labels, _fold_count(asked, len(rows), "rows"), seed)
    else:
        blocks = constraints.blocks[rows]
        most = len(np.unique(blocks))
        asked = min(int(asked), most) if asked and constraints.are_inferred else asked
        parts = grouped_folds(labels, blocks, _fold_count(asked, most, "groups"), seed)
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
    if not (held_out := latest_blocks(times, blocks, max(size, 1))):
        raise InputError(
            "--time: all the training rows of a split have the same time, so there are no "
            "earlier rows to predict from. Use fewer --folds, or leave out --time."
        )
    return held_out


def _check_test_is_apart(train: Part, test: Part) -> list[str]:
    """Refuse a test set that breaks `--group` or `--time`, and say which cannot be checked."""
    if shared := sorted(set(train.group_names).intersection(test.group_names)):
        raise InputError(
            f"--group: the test set shares {counted(len(shared), 'group')} with the training rows, "
            f"such as {quoted(shared[0])}, so its score would be too good. Give a test set of "
            "other groups, or use --test-size. To score known groups, leave out --group."
        )
    last = None if train.times is None else train.times.max()
    if last is not None and test.times is not None and (early := (test.times < last).sum()):
        raise InputError(
            f"--time: {early:,} test rows are earlier than the last training row, so they "
            "would be predicted from their future. Give a later test set, or use --test-size."
        )
    checks = (
        ("--group", train.groups, test.groups, "that its groups are new"),
        ("--time", train.times, test.times, "that it is later in order"),
    )
    return [
        f"The test set lacks the {option} column, so it could not be checked {what}."
        for option, given, found, what in checks
        if given is not None and found is None
    ]


def held_out_rows(count: int, fraction: float, seed: int, groups: np.ndarray | None) -> np.ndarray:
    """Give the rows that scikit-learn's `train_test_split` tests, or enough whole groups."""
    wanted = math.ceil(fraction * count)
    if groups is None:
        return np.random.RandomState(seed).permutation(count)[:wanted]
    _, groups, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    order = np.random.RandomState(seed).permutation(len(sizes))
    return np.flatnonzero(np.isin(groups, order[: sizes[order].cumsum().searchsorted(wanted) + 1]))


def stratified_folds(strata: np.ndarray, folds: int, seed: int) -> list[np.ndarray]:
    """Shuffle the rows, then deal those of each of the (rows,) strata round the folds in turn."""
    order = np.random.RandomState(seed).permutation(len(strata))
    order = order[np.argsort(strata[order], kind="stable")]
    return [np.sort(order[fold::folds]) for fold in range(folds)]


def grouped_folds(
    strata: np.ndarray, groups: np.ndarray, folds: int, seed: int
) -> list[np.ndarray]:
    """Give each group, largest first, to the fold that has the fewest rows of its strata."""
    _, groups, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    members = np.split(np.argsort(groups, kind="stable"), sizes.cumsum()[:-1])
    if folds == len(members):
        return members
    order = np.random.RandomState(seed).permutation(len(sizes))
    order = order[np.argsort(-sizes[order], kind="stable")]
    held, fold_sizes = np.zeros((folds, strata.max() + 1), int), np.zeros(folds, int)
    fold_of = np.empty(len(strata), int)
    for rows in (members[group] for group in order):
        fold = np.lexsort((fold_sizes, held[:, strata[rows]].sum(axis=1)))[0]
        np.add.at(held[fold], strata[rows], 1)
        fold_sizes[fold] += len(rows)
        fold_of[rows] = fold
    return [np.flatnonzero(fold_of == fold) for fold in range(folds)]


def latest_blocks(times: np.ndarray, blocks: int, size: int) -> list[np.ndarray]:
    """Cut the latest rows, by their (rows,) times, into blocks of about `size`.

    Rows of one time stay together, and the earliest time is in no block, so there may be fewer.
    """
    in_order = np.sort(times)
    later = in_order[in_order > in_order[0]]
    if not len(later):
        return []
    starts = np.unique(later[np.maximum(len(later) - size * np.arange(1, blocks + 1), 0)])
    block_of = starts.searchsorted(times, side="right") - 1
    return [np.flatnonzero(block_of == block) for block in range(len(starts))]


def stratified_sample(strata: np.ndarray, size: int, seed: list[int]) -> np.ndarray:
    """Draw `size` rows in proportion to their (rows,) strata. A larger sample holds a smaller."""
    order, ranks = _shuffled_ranks(strata, seed)
    progress = (ranks + 0.5) / np.bincount(strata)[strata[order]]
    progress[ranks == 0] -= 1  # every stratum has a row before any has two
    return np.sort(order[np.argsort(progress, kind="stable")[:size]])


def even_sample(strata: np.ndarray, size: int, seed: list[int]) -> np.ndarray:
    """Draw `size` rows of each of the (rows,) strata. A larger sample holds a smaller."""
    order, ranks = _shuffled_ranks(strata, seed)
    return np.sort(order[ranks < size])


def _shuffled_ranks(strata: np.ndarray, seed: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """Shuffle the rows, and number those of each stratum from 0 in that order."""
    order = np.random.RandomState(seed).permutation(len(strata))
    by_stratum, sizes = np.argsort(strata[order], kind="stable"), np.bincount(strata)
    ranks = np.empty(len(strata), np.intp)
    ranks[by_stratum] = np.arange(len(strata)) - (sizes.cumsum() - sizes).repeat(sizes)
    return order, ranks


def is_training_data(test: Part, train: Part) -> bool:
    """Say whether a test set is some of the training rows, or is mostly made up of them all."""
    if len(test.rows) <= len(train.rows):
        return _lies_within(test, train)
    return len(test.rows) <= 2 * len(train.rows) and _lies_within(train, test)


def _lies_within(part: Part, whole: Part) -> bool:
    """Say whether all the rows of one part are among another's, in any order, and not by chance."""
    count = len(part.rows)
    probes = np.linspace(0, count - 1, PROBES).astype(int)
    if not all(_is_among(part, row, whole) for row in probes):
        return False
    of_whole, of_part = (
        Counter(zip(hashes.tolist(), each.targets.tolist(), strict=True))
        for hashes, each in zip(_hashes_alike(whole, part), (whole, part), strict=True)
    )
    # Where few rows are possible, an honest test set repeats training rows by chance.
    is_telling = count == len(whole.rows) or len(of_whole) > 0.9 * len(whole.rows)
    return is_telling and of_part <= of_whole


def _is_among(part: Part, row: int, whole: Part) -> bool:
    """Look for one row cheaply, by its label and then by its largest values."""
    values, alike = part.features[row], np.flatnonzero(whole.targets == part.targets[row])
    for column in np.argsort(-np.abs(values.astype(float)))[:8]:
        if not np.isnan(values[column]):
            alike = alike[whole.features[alike, column] == values[column]]
    return len(alike) > 0


def _hashes_alike(train: Part, scored: Part) -> tuple[np.ndarray, np.ndarray]:
    """Hash the rows of two parts as one type, so that equal rows share their (rows,) hashes."""
    dtype = np.result_type(train.features, scored.features)

    def hashes(features: np.ndarray) -> np.ndarray:
        chunks = slices(len(features), 2**20 // features.shape[1])
        return np.concatenate([row_hashes(np.asarray(features[rows], dtype)) for rows in chunks])

    trained = hashes(train.features)
    return trained, trained if scored is train else hashes(scored.features)
