"""Find scored rows that are also training rows, which make a score look better than it is."""

from collections import Counter

import numpy as np

from knncli.columns.dataset import Part
from knncli.resources import slices

CHUNK_VALUES = 2**18
PROBES = 3


def fingerprints(features: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Hash (rows, columns) features, as `dtype`, to (rows,) numbers that equal rows share."""
    result = np.empty(len(features), np.int64)
    for chunk in slices(len(features), CHUNK_VALUES // features.shape[1]):
        rows = np.ascontiguousarray(features[chunk], dtype)
        if dtype.kind == "f":
            rows = np.where(np.isnan(rows), np.nan, rows + 0)  # one kind of NaN, and no -0.0
        as_bytes = rows.view(f"V{rows[0].nbytes}").ravel().tolist()
        result[chunk] = np.fromiter(map(hash, as_bytes), np.int64, len(as_bytes))
    return result


def fingerprints_of(train: Part, scored: Part) -> tuple[np.ndarray, np.ndarray]:
    """Hash the rows of two parts alike."""
    dtype = np.result_type(train.features, scored.features)
    trained = fingerprints(train.features, dtype)
    return trained, trained if scored is train else fingerprints(scored.features, dtype)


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
        for hashes, each in zip(fingerprints_of(whole, part), (whole, part), strict=True)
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
