"""A test set or an input must have the training table's columns, and values like its values."""

from collections.abc import Collection

import numpy as np

from knncli.columns import identifiers, spellings
from knncli.columns.column import Columns
from knncli.columns.dataset import Dataset, Part
from knncli.columns.encoder import Encoder, Places
from knncli.columns.kinds import Number
from knncli.columns.target import conventional_target
from knncli.console import Note
from knncli.errors import InputError
from knncli.text import counted, first_few, listed, quoted

MANY_PIXELS = 64
SAMPLE_CELLS = 1 << 18
FAR_RANGES = 20  # a value is far off if it lies this many training ranges outside the range

# Columns


def match_columns(
    other: Columns,
    encoder: Encoder,
    target_name: str | None,
    needs_target: bool,
    kept: Collection[int],
    note: Note,
) -> tuple[Places, int | None]:
    """Find the training table's columns in another table: by name, or else by position.

    Args:
        target_name: What `--target` says.
        needs_target: Whether the table must hold the targets too.
        kept: Its columns that may be there only to be carried through.

    Returns:
        Where it has each column, and the place of its target column if it has one.
    """
    if encoder.takes_as_is(other.table):
        return {}, None
    target, spare = encoder.target_column, None
    if target is None and other.table.labels is None:
        spare = _own_target(other, encoder, target_name, needs_target)
    needed = [*encoder.features, *([target] if needs_target and target is not None else [])]
    has_names = encoder.layout.header or other.named(encoder.names[needed[0]]) is not None
    if other.table.header and has_names:
        places = _by_name(other, encoder, needed)
    else:
        skipped = {spare, *other.table.declared.not_features}
        present = [index for index in range(len(other)) if index not in skipped]
        places = _by_position(other, encoder, present, kept, target in needed, note)
    return places, spare if target is None else places.get(target)


def _own_target(other: Columns, encoder: Encoder, name: str | None, is_needed: bool) -> int | None:
    """Find the targets in a table, when the training targets came apart from the features."""
    table = other.table
    if table.is_array or (not is_needed and len(other) <= len(encoder.names)):
        return None
    index = other.named(name or (encoder.target.name if encoder.target else "label"))
    if index is None and name is not None and (is_needed or table.header is None):
        index = other.find(name, "--target")
    index = conventional_target(other) if index is None else index
    has_one_more = table.header is None and len(other) == len(encoder.names) + 1
    if index is None and (is_needed or has_one_more):
        raise InputError(
            f"Which of the {len(other):,} columns of {table.source} is the target? Name it, as in "
            f"--target {other.as_argument(0)}, or give a file of targets with --test-labels."
        )
    return index


def _by_name(other: Columns, encoder: Encoder, needed: list[int]) -> Places:
    owners: dict[int, int] = {}  # two names may differ only in letter case, and match one column
    for index in (*needed, *encoder.metadata.values()):
        if (match := other.named(encoder.names[index])) is not None:
            owners.setdefault(match, index)
    places = {index: match for match, index in owners.items()}
    if lacking := sorted(set(needed) - places.keys()):
        raise InputError(
            f"{other.table.source} lacks {listed(encoder.names[index] for index in lacking)}, "
            f"which {encoder.source} has. Its columns are {listed(other.names, 12)}. Both need the "
            "same columns, so add or rename what is missing, or leave a feature out with --ignore."
        )
    return places


def _by_position(
    other: Columns,
    encoder: Encoder,
    present: list[int],
    kept: Collection[int],
    needs_target: bool,
    note: Note,
) -> Places:
    """Try the likely choices of the training columns, and take the first of the right width."""
    source, target = other.table.source, encoder.target_column
    features, everything = list(encoder.features), list(range(len(encoder.names)))
    with_target = [everything, sorted([*features, target])] if target is not None else []
    without = [[index for index in everything if index != target], sorted(features)]
    choices = with_target if needs_target else without + with_target
    by_width = {len(choice): choice for choice in reversed(choices)}

    def reading(columns: list[int]) -> Places:
        return dict(zip(by_width[len(columns)], columns, strict=True))

    unkept = [index for index in present if index not in kept]
    if len(present) not in by_width:
        present = unkept
    elif len(unkept) in by_width and unkept != present:
        whole, narrower = reading(present), reading(unkept)
        if any(whole[index] != narrower[index] for index in features):
            raise InputError(
                f"Is the --keep column of {source} one of the training table's, or an extra one? "
                "Give both files a header, so that columns go by name."
            )
    if len(present) not in by_width:
        present = [index for index in present if not identifiers.is_named_id(other[index])]
    if len(present) not in by_width:
        raise InputError(
            f"{source} has {counted(len(other), 'column')}, but needs {len(choices[0]):,}, in "
            f"this order: {listed(encoder.names[index] for index in choices[0])}. Columns are "
            f"matched by position, because {encoder.source if other.table.header else source} has "
            "no column names."
        )
    places = reading(present)
    if encoder.layout.row_shape is None:
        names = listed(encoder.names[index] for index in places)
        note(f"{source}: matched the columns by position, as {names}.")
    return places


# Values


def check_ranges(
    features: np.ndarray, other: Columns, places: Places, dataset: Dataset, note: Note
) -> None:
    """Compare (rows, features) with the training part. Unlike rows would get confident nonsense."""
    encoder, source = dataset.encoder, other.table.source
    assert encoder is not None
    for index, kind in encoder.features.items() if places else ():
        if kind == Number() and (column := other[places[index]]).parsed is None:
            trained = dataset.train.features[:, encoder.spans[index].start]
            spellings.check_percentages_match(column, trained)
    numeric = features.shape[1] - dataset.categories
    trained, given = dataset.train.features[:, :numeric], features[:, :numeric]
    if dataset.image_shape or numeric >= MANY_PIXELS:
        known, sample = _sample(trained), _sample(given)
        _check_pixel_range(known, sample, source, is_image=dataset.image_shape is not None)
        if _are_bytes(known) and _are_bytes(sample):
            return  # pixels at the edge are nearly always blank, and now and then are not
    if numeric and not dataset.image_shape and dataset.vector_width < MANY_PIXELS:
        with np.errstate(over="ignore", invalid="ignore"):
            _note_far_columns(dataset.train, given, dataset.feature_names, source, note)


def _check_pixel_range(known: np.ndarray, given: np.ndarray, source: str, is_image: bool) -> None:
    if _are_bytes(known) and _are_fractions(given, is_image):
        advice = "Multiply them by 255" if _is_within_1(given) else "Undo their scaling"
    elif _are_bytes(given) and _are_fractions(known, is_image):
        advice = "Divide them by 255" if _is_within_1(known) else "Scale both in the same way"
    elif is_image and given.size and given.max() > 10 * float(known.max()) > 0:
        advice = "Scale both in the same way"
    else:
        return
    raise InputError(
        f"The pixels of {source} run from {given.min():zg} to {given.max():zg}, but the training "
        f"pixels from {known.min():zg} to {known.max():zg}. {advice}."
    )


def _is_within_1(values: np.ndarray) -> bool:
    return bool(values.min() >= 0 and values.max() <= 1)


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
    train: Part, other: np.ndarray, names: tuple[str, ...], source: str, note: Note
) -> None:
    low, high = (end[: other.shape[1]] for end in train.extremes)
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
