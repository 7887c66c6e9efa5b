"""Scores of how well the shares of the vote rank one class's rows above the others.

Each takes one class's rows with a share, as (n,) `shares` and `is_member`, and the counts of its
members and of the others among all rows. The rest have a share of 0, and are never listed: with
many classes that is nearly all of them. Each returns the score, and the (n,) change that each
listed row makes to it, beyond what an unlisted row of another class makes.
"""

from collections.abc import Callable

import numpy as np

from knncli.model.exact import group_sums, mean
from knncli.model.predictions import SAME_SHARE, Predictions
from knncli.model.stats import Estimate

ClassScore = Callable[[np.ndarray, np.ndarray, int, int], tuple[float, np.ndarray]]


def over_classes(score: ClassScore, found: Predictions) -> Estimate:
    """Score the positive class of two, or else average over every class that has rows."""
    assert found.shares is not None
    count, supports = len(found), found.class_counts[0]
    # Every member is listed, even one that gave its own class nothing.
    missed = np.flatnonzero(found.shares.of_class(found.truths, count) == 0)
    rows = np.append(found.shares.rows, missed)
    classes = np.append(found.shares.classes, found.truths[missed])
    shares = np.append(found.shares.values, np.zeros(len(missed)))
    order = np.argsort(classes, kind="stable")
    starts = classes[order].searchsorted(np.arange(found.classes + 1))

    wanted = range(found.classes) if found.positive is None else [found.positive]
    scored = [label for label in wanted if 0 < supports[label] < count]
    if not scored:
        return Estimate(np.nan, np.zeros(count))
    values, changes = [], np.zeros(len(rows) + 1)
    for label in scored:
        listed = order[starts[label] : starts[label + 1]]
        is_member, members = found.truths[rows[listed]] == label, int(supports[label])
        value, changes[listed] = score(shares[listed], is_member, members, count - members)
        values.append(value)
    influence = group_sums(changes, np.append(rows, count - 1)) * (count / len(scored))
    value, trials = (
        mean(np.array(values)),
        int(np.minimum(supports, count - supports)[scored].sum()),
    )
    return Estimate(value, value + influence - mean(influence), trials=trials)


def area_under_roc(
    shares: np.ndarray, is_member: np.ndarray, members: int, others: int
) -> tuple[float, np.ndarray]:
    """Give the chance that a member outranks another row, with DeLong's influences."""
    level_of, members_at, others_at = _levels(shares, is_member, others)
    others_below = (others_at.cumsum() - others_at / 2) / others
    members_above = 1 - (members_at.cumsum() - members_at / 2) / members
    area = float((members_at * others_below).sum()) / members
    of_members, of_others = (others_below - area) / members, (members_above - area) / others
    return area, np.where(is_member, of_members[level_of], of_others[level_of]) - of_others[0]


def average_precision(
    shares: np.ndarray, is_member: np.ndarray, members: int, others: int
) -> tuple[float, np.ndarray]:
    """Give the mean, over the members, of the precision at each one's share."""
    level_of, members_at, others_at = _levels(shares, is_member, others)
    called = (members_at + others_at)[::-1].cumsum()[::-1]
    precisions = members_at[::-1].cumsum()[::-1] / called
    average = float((members_at * precisions).sum()) / members
    # A row counts in the precision of every member at or below its level.
    of_others = -(members_at * precisions / called).cumsum() / members
    of_members = of_others + ((members_at / called).cumsum() + precisions - average) / members
    return average, np.where(is_member, of_members[level_of], of_others[level_of]) - of_others[0]


def _levels(
    shares: np.ndarray, is_member: np.ndarray, others: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Number the distinct shares from 0 up, and count the members and the others at each."""
    values, value_of = np.unique(np.append(shares, 0.0), return_inverse=True)
    levels = np.append(0, np.cumsum(np.diff(values) > SAME_SHARE * values[1:]))
    level_of = levels[value_of[:-1]]
    members_at = np.bincount(level_of[is_member], minlength=levels[-1] + 1)
    others_at = np.bincount(level_of[~is_member], minlength=levels[-1] + 1)
    others_at[0] += others - others_at.sum()
    return level_of, members_at, others_at
