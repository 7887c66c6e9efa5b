"""Rows that are not independent: those of one group, those in time order, and copies.

A split that parts such rows lets the model look the answer up. So the splits that `knn` chooses
keep them together, whether `--group` and `--time` name them or the data shows them.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from knncli.columns.column import Texts
from knncli.columns.dataset import Dataset
from knncli.console import Console
from knncli.errors import InputError
from knncli.model.copies import copy_sets
from knncli.text import listed, quoted, shell_word

MOST_CHECKED_VALUES = 2**22  # beside a test set, more rows are not searched for copies
TO_TURN_OFF = "To split row by row, pass --independent."


class Constraints(NamedTuple):
    """What a split of the training rows must respect. Each array is (rows,), or None.

    Args:
        groups: Indices into `group_names`. Intervals and tests count these, not rows.
        times: Each row is predicted from earlier ones alone.
        blocks: Rows with one number stay in one fold. They are the groups, joined by any copies.
        are_inferred: Some come from the data, and so must give way where they cannot be met.
    """

    groups: np.ndarray | None = None
    group_names: tuple[str, ...] = ()
    times: np.ndarray | None = None
    blocks: np.ndarray | None = None
    are_inferred: bool = False

    @property
    def has_copies(self) -> bool:
        return self.blocks is not self.groups

    @property
    def kept_together(self) -> str:
        """The end of a split's name."""
        if self.groups is not None:
            return " by group"
        return "" if self.blocks is None else " with copies together"


class Dependence:
    """How the training rows of a data set depend on each other. It is worked out on request."""

    def __init__(self, data: Dataset, console: Console, threads: int | None = None) -> None:
        self.data, self.console, self.threads = data, console, threads
        train = data.train
        self.given = Constraints(train.groups, train.group_names, train.times, train.groups)

    @cached_property
    def inferred(self) -> Constraints:
        """Those that were given, and those that the data shows. Each of these is noted."""
        found, note, train = self.given, self.console.note, self.data.train
        # A group wins over a time: with both, known groups would leave nothing to train on.
        if (index := self._id_column()) is not None:
            assert train.repeated_ids is not None
            labels = Texts.of(train.repeated_ids[:, index])
            names = tuple(sorted(labels.values))
            groups = labels.coded_as(names)
            found = Constraints(groups, names, None, groups, are_inferred=True)
            note(
                f"Rows that share a value of {quoted(self._ids[index])} stay in one fold, as with "
                f"--group. {TO_TURN_OFF}"
            )
        elif self._date:
            found = Constraints(times=train.dates, are_inferred=True)
            note(
                f"The rows are in order of {quoted(self._date)}, so each is predicted from earlier "
                f"ones, as with --time. {TO_TURN_OFF}"
            )
        if self._copies is not None:
            found = found._replace(blocks=_joined(found.groups, self._copies), are_inferred=True)
            note(f"{self._about_copies()}, so copies stay in one fold. {TO_TURN_OFF}")
        return found

    def ignored_by(self, trained: np.ndarray | None, tested: np.ndarray | None) -> list[str]:
        """Say what the data shows that a split of the user's own takes no account of.

        Args:
            trained, tested: Positions in the training part. If both are None, the test part is
                scored. They may be the same rows, as in leave-one-out.
        """
        train, test, lines = self.data.train, self.data.test, []
        before = train if trained is None else train.take(trained)
        after = test if tested is None else train.take(tested)
        assert after is not None
        for index, name in enumerate(self._ids if after.repeated_ids is not None else ()):
            assert before.repeated_ids is not None and after.repeated_ids is not None
            if not set(before.repeated_ids[:, index]).isdisjoint(after.repeated_ids[:, index]):
                lines.append(
                    f"This split parts rows that share a value of {quoted(name)}, so the score may "
                    f"be too good. See --group {shell_word(name)}."
                )
        first = np.inf if after.dates is None else after.dates.min()
        if self._date and before.dates is not None and first < before.dates.max():
            lines.append(
                f"This split predicts rows from later ones, by {quoted(self._date)}, so the "
                f"score may be too good. See --time {shell_word(self._date)}."
            )
        is_cheap = tested is not None or train.features.size <= MOST_CHECKED_VALUES
        if is_cheap and self._copies is not None:
            effect = "parts them" if tested is not None else "may have parted them"
            lines.append(
                f"{self._about_copies()}. This split {effect}, so the score may be too good."
            )
        return lines

    @property
    def _may_infer(self) -> bool:
        """The user's own `--group` or `--time` says how the rows are related."""
        is_given = self.given.groups is not None or self.given.times is not None
        return not (is_given or self.data.is_independent)

    @property
    def _ids(self) -> tuple[str, ...]:
        return self.data.repeated_id_names if self._may_infer else ()

    @property
    def _date(self) -> str | None:
        return self.data.date_name if self._may_infer else None

    def _id_column(self) -> int | None:
        if len(names := self._ids) < 2:
            return 0 if names else None
        question = (
            f"{listed(names)} each name several rows of {quoted(self.data.name)}. By which should "
            "rows stay in one fold?"
        )
        options = [*(f"--group {shell_word(name)}" for name in names), "--independent"]
        if self.console.ask is None:
            raise InputError(f"{question} Add one of these options: {'; '.join(options)}.")
        answer = self.console.ask(question, options)
        return answer if answer < len(names) else None

    @cached_property
    def _copies(self) -> np.ndarray | None:
        return None if self.data.is_independent else copy_sets(self.data, self.threads)

    def _about_copies(self) -> str:
        assert self._copies is not None
        count = len(self._copies) - len(np.unique(self._copies))
        return f"{count:,} of the {len(self._copies):,} training rows are copies of another"


def _joined(groups: np.ndarray | None, copies: np.ndarray) -> np.ndarray:
    """Number the (rows,) blocks in which rows are linked by sharing a group or being copies."""
    if groups is None:
        return copies
    from scipy.sparse import coo_array, csgraph

    size = int(groups.max() + copies.max() + 2)
    links = coo_array((np.ones(len(groups)), (groups, groups.max() + 1 + copies)), (size, size))
    return csgraph.connected_components(links, directed=False)[1][groups]
