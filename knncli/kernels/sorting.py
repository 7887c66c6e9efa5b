"""Merge sort for entries of two `int64`: the bits of a distance, and a row.

Distances are not negative, so their bits sort as they do. No branch here depends on the values.
The entries lie in a flat array, and every place and length here counts words, not entries.
"""

import numpy as np

from knncli.kernels.vectors import load, pair_below, store
from knncli.search.searcher import NO_ROW

ENTRY = 2  # words


def sort_entries(words: np.ndarray, length: int) -> int:
    """Sort the entries in `words[:length]`, and return where they then start.

    Each pass merges from one half of the array into the other. A half is a power of two long.
    """
    source, target, width = 0, len(words) // 2, ENTRY
    while width < length:
        stop = (length + 2 * width - 1) & -(2 * width)
        for place in range(source + length, source + stop):  # so that all the runs are full
            words[place] = NO_ROW
        start = 0
        while start < stop:
            merge_runs(words, source + start, width, target + start)
            start += 2 * width
        source, target, width = target, source, 2 * width
    return source


def merge_runs(words: np.ndarray, start: int, width: int, front: int) -> None:
    """Merge two neighbouring runs from both ends at once, so that neither can run out."""
    left, right, back = start, start + width, front + 2 * width - ENTRY
    last_left, last_right = right - ENTRY, right + width - ENTRY
    while front < back:
        is_right = is_before(words, right, left)
        is_left = is_before(words, last_right, last_left)
        store(words, (front,), load(words, (left + (is_right & (right - left)),), ENTRY))
        store(
            words, (back,), load(words, (last_right + (is_left & (last_left - last_right)),), ENTRY)
        )
        left, right = left + (~is_right & ENTRY), right + (is_right & ENTRY)
        last_left, last_right = last_left - (is_left & ENTRY), last_right - (~is_left & ENTRY)
        front, back = front + ENTRY, back - ENTRY


def is_before(words: np.ndarray, one: int, other: int) -> int:
    """Return all ones if the entry at `one` comes before that at `other`, and otherwise 0."""
    return pair_below(words[one], words[one + 1], words[other], words[other + 1])
