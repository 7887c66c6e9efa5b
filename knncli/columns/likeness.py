"""Rows that are plainly unlike the training rows would get confident nonsense for an answer."""

import numpy as np

from knncli.columns.dataset import Dataset
from knncli.console import Note
from knncli.errors import InputError
from knncli.text import counted, first_few, quoted

MANY_PIXELS = 64
SAMPLE_CELLS = 1 << 18
FAR_RANGES = 20  # a value is far off if it lies this many training ranges outside the range


def check_alike(features: np.ndarray, dataset: Dataset, source: str, note: Note) -> None:
    """Compare a matrix (rows, features) with the training part."""
    numeric = features.shape[1] - dataset.categories
    trained, other = dataset.train.features[:, :numeric], features[:, :numeric]
    if dataset.image_shape or numeric >= MANY_PIXELS:
        _check_pixel_range(trained, other, source, is_image=dataset.image_shape is not None)
    if numeric and not dataset.image_shape and dataset.vector_width < MANY_PIXELS:
        with np.errstate(over="ignore", invalid="ignore"):
            _note_far_columns(trained, other, dataset.feature_names, source, note)


def _check_pixel_range(trained: np.ndarray, other: np.ndarray, source: str, is_image: bool) -> None:
    known, given = _sample(trained), _sample(other)
    if _are_bytes(known) and _are_fractions(given, is_image):
        advice = (
            "Multiply them by 255"
            if given.min() >= 0 and given.max() <= 1
            else "Undo their scaling"
        )
    elif _are_bytes(given) and _are_fractions(known, is_image):
        advice = (
            "Divide them by 255"
            if known.min() >= 0 and known.max() <= 1
            else "Scale both in the same way"
        )
    elif is_image and given.size and given.max() > 10 * float(known.max()) > 0:
        advice = "Scale both in the same way"
    else:
        return
    raise InputError(
        f"The pixels of {source} run from {given.min():zg} to {given.max():zg}, but the training "
        f"pixels from {known.min():zg} to {known.max():zg}. {advice}."
    )


def _sample(features: np.ndarray) -> np.ndarray:
    values = features[:: 1 + features.size // SAMPLE_CELLS].ravel()
    return values[np.isfinite(values)]


def _are_bytes(values: np.ndarray) -> bool:
    """Grey levels reach high in many places, unlike a table with one large column."""
    if not values.size or values.min() < 0 or values.max() > 255:
        return False
    return bool(np.count_nonzero(values > 100) > 0.1 * np.count_nonzero(values))


def _are_fractions(values: np.ndarray, is_image: bool) -> bool:
    """Pixels are often divided by 255, standardised, or made 0 and 1."""
    if not values.any() or values.max() > 5 or values.min() < -5:
        return False
    return bool(values.dtype.kind == "f" and (values % 1).any()) or (is_image and values.max() == 1)


def _note_far_columns(
    trained: np.ndarray, other: np.ndarray, names: tuple[str, ...], source: str, note: Note
) -> None:
    low, high = (end.reduce(trained).astype(np.float64) for end in (np.fmin, np.fmax))
    margin = np.where(high > low, FAR_RANGES * (high - low), np.inf)
    is_far = (other < low - margin) | (other > high + margin)
    # Metres against centimetres are close to the range, but far smaller than all of it.
    is_far |= (other > 0) & (FAR_RANGES * other.astype(np.float64) < low) & (other < 2 * low - high)
    remarks = [
        f"{quoted(names[at])} ({other[is_far[:, at].argmax(), at]:zg} where training has "
        f"{low[at]:zg} to {high[at]:zg}, on {counted(is_far[:, at].sum(), 'row')})"
        for at in np.flatnonzero(is_far.any(axis=0)).tolist()
    ]
    if remarks:
        note(
            f"{source} is far outside the training range in {first_few(remarks)}. Check the units."
        )
