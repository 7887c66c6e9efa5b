"""A config file keeps the hashes of a few rows that it was tuned on, to know them again.

They are found in any order, among added rows, and in a table that was saved another way.
"""

from collections.abc import Sequence
from zlib import crc32

import numpy as np

from knncli.columns.dataset import Dataset, Part
from knncli.experiment.folds import Split
from knncli.resources import slices

MARKS = 12
CHUNK_VALUES = 2**17
_ODD = np.uint64(0x9E3779B97F4A7C15)


def marks_of(data: Dataset, pool: np.ndarray | None) -> list[int]:
    """Pick rows of the `pool`, or of all the training rows, preferring those with no twin."""
    hashes = _hashes(data, data.train)
    tested = [] if data.test is None else [_hashes(data, data.test)]
    kinds, counts = np.unique(np.concatenate([hashes, *tested]), return_counts=True)
    is_used = np.isin(kinds, hashes if pool is None else hashes[pool])
    rarest = kinds[is_used][np.argsort(counts[is_used], kind="stable")[:MARKS]]
    return rarest.astype(np.uint32).tolist()


def scores_tuned_rows(split: Split, marks: Sequence[int]) -> bool:
    """Say whether the split tests rows that the marks were taken from."""
    if not marks:
        return False
    hashes = _hashes(split.data, split.scored).astype(np.uint32)
    # Where few rows are possible, new data holds some of the marked ones by chance.
    is_same_data = np.isin(marks, hashes).mean() >= 0.5
    return bool(is_same_data and np.isin(marks, hashes[split.positions]).any())


def _hashes(data: Dataset, part: Part) -> np.ndarray:
    """Hash each row's values and target, as (rows,). Categories count by name, not by code."""
    names = list(map(_of_texts, data.category_names))
    targets = _of_texts(data.classes)[part.targets] if data.classes else part.targets
    result = np.empty(len(targets), np.uint64)
    for chunk in slices(len(result), CHUNK_VALUES // part.features.shape[1]):
        rows = np.column_stack([part.features[chunk], targets[chunk]]).astype(float)
        for codes, known in zip(rows.T[-1 - len(names) : -1], names, strict=True):
            codes[:] = known[codes.astype(np.intp)]
        bits = np.nan_to_num(rows + 0.0, nan=np.pi).view(np.uint64)
        bits += np.arange(rows.shape[1], dtype=np.uint64)
        for _ in range(2):
            bits = (bits ^ (bits >> 32)) * _ODD
        result[chunk] = (bits ^ (bits >> 32)).sum(axis=1)
    return result


def _of_texts(texts: Sequence[str]) -> np.ndarray:
    return np.array([crc32(text.encode(errors="replace")) for text in texts], float)
