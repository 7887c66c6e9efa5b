"""Merge sort for entries of two `int64`: the bits of a distance, and a row.

Distances are not negative, so their bits sort as they do. No branch here depends on the values.
"""

import numpy as np

from knncli.neighbours import NO_ROW


def precedes(distance: float, row: int, other_distance: float, other_row: int) -> bool:
    """Tell whether one entry comes before another. Distances may be floats or their bits."""
    return (distance < other_distance) | ((distance == other_distance) & (row < other_row))


def sort_entries(entries: np.ndarray, count: int) -> int:
    """Sort the first `count` of the (2 * size, 2) entries, and return where they then start.

    `size` is a power of two. Each pass merges from one half of the array into the other.
    """
    source, target, width = 0, len(entries) // 2, 1
    while width < count:
        stop = (count + 2 * width - 1) & -(2 * width)
        for place in range(source + count, source + stop):  # so that all the runs are full
            entries[place, 0] = entries[place, 1] = NO_ROW
        start = 0
        while start < stop:
            merge_runs(entries, source + start, width, target + start)
            start += 2 * width
        source, target, width = target, source, 2 * width
    return source


def merge_runs(entries: np.ndarray, start: int, width: int, target: int) -> None:
    """Merge two neighbouring runs from both ends at once, which then needs no test for their ends."""
    left, right = start, start + width
    last_left, last_right = right - 1, right + width - 1
    for done in range(width):
        is_right = is_before(entries, right, left)
        copy_entry(entries, left + is_right * (right - left), target + done)
        left, right = left + 1 - is_right, right + is_right
        is_left = is_before(entries, last_right, last_left)
        source = last_right + is_left * (last_left - last_right)
        copy_entry(entries, source, target + 2 * width - 1 - done)
        last_left, last_right = last_left - is_left, last_right - 1 + is_left


def is_before(entries: np.ndarray, one: int, other: int) -> int:
    return int(precedes(entries[one, 0], entries[one, 1], entries[other, 0], entries[other, 1]))


def copy_entry(entries: np.ndarray, source: int, target: int) -> None:
    entries[target, 0], entries[target, 1] = entries[source, 0], entries[source, 1]
