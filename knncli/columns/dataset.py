"""A loaded data set is what every reader ends in, and all that an experiment sees."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from knncli.columns.encoder import Encoder
from knncli.columns.kinds import ON_REQUEST, Documents
from knncli.errors import ResourceError
from knncli.files import MappedFile


@dataclass(frozen=True)
class Part:
    """The training rows or the test rows.

    Attributes:
        features: (rows, columns). Numbers come first, with NaN where a table's cell is missing,
            and then the category codes. A table of whole numbers from 0 to 255 is `uint8`, one of
            `float32` vectors stays so, and any other is `float64`. Arrays keep their own type.
        targets: (rows,) indices into `Dataset.classes`, or `float64` values for regression.
        rows: (rows,) each row's place among the data rows of its source, from 0.
        groups: (rows,) the `--group` column, as indices into `group_names`.
        group_names: The groups of this part, in text order.
        times: (rows,) the `--time` column, as numbers that order the rows. Dates are in days.
        ids: (rows,) an object array of `str`: the `--id` column, or the names of image files.
        repeated_ids: (rows, IDs) the text of the columns in `Dataset.repeated_id_names`.
        dates: (rows,) the days in the column `Dataset.date_name`.
    """

    features: np.ndarray
    targets: np.ndarray
    rows: np.ndarray
    groups: np.ndarray | None = None
    group_names: tuple[str, ...] = ()
    times: np.ndarray | None = None
    ids: np.ndarray | None = None
    repeated_ids: np.ndarray | None = None
    dates: np.ndarray | None = None

    @cached_property
    def extremes(self) -> tuple[np.ndarray, ...]:
        """The (columns,) lowest and highest values, which each new input is compared with."""
        return tuple(end.reduce(self.features).astype(np.float64) for end in (np.fmin, np.fmax))

    def take(self, chosen: slice | np.ndarray) -> "Part":
        """Keep some rows. Groups keep their numbers and names."""
        arrays = {name: each for name, each in vars(self).items() if isinstance(each, np.ndarray)}
        taken: dict = {name: each[chosen] for name, each in arrays.items()}
        return replace(self, **taken)


@dataclass(frozen=True)
class Queries:
    """The rows to predict, in the columns and codes of the training part."""

    features: np.ndarray
    kept: dict[str, list[str]] = field(default_factory=dict)  # `--keep` columns, as typed
    ids: np.ndarray | None = None  # as in `Part`


@dataclass(frozen=True)
class Dataset:
    """The parts of a data set, and the names that their codes and columns stand for."""

    name: str  # the registry name, or the file's name without its folder
    train: Part
    test: Part | None
    target: str  # empty if there is none, and then the targets are zeros
    classes: tuple[str, ...] | None  # in label order; None for regression
    feature_names: tuple[str, ...]
    categories: int = 0  # how many trailing columns hold category codes
    image_shape: tuple[int, ...] | None = None  # as `image_shape_of` gives it
    is_table: bool = False
    vector_width: int = 0  # the most features that came from one array or vector column
    queries: Queries | None = None
    id_name: str | None = None  # the heading for `Part.ids`
    repeated_id_names: tuple[str, ...] = ()  # ID columns that give several rows one value
    date_name: str | None = None  # a column of dates that orders the training rows
    is_independent: bool = False  # `--independent`: those columns, and copies, mean nothing
    is_series: bool = False  # each row is one, and missing values at its end make it shorter
    encoder: Encoder | None = field(default=None, repr=False)  # how to read more rows like these
    mapped: tuple[MappedFile, ...] = field(default=(), repr=False)
    expects_missing: bool = False  # rows to come may lack any number, so none is looked for
    is_seen_in_grey: bool = False  # `--grey`; arrays stay as they are, and a step converts them

    @property
    def category_names(self) -> list[Sequence[str]]:
        """For each column of categories, the text of each code. The missing one's is empty."""
        kinds = self.encoder.categories if self.encoder and self.categories else ()
        return [kind.by_code for kind in kinds]

    @cached_property
    def texts(self) -> dict[int, list[str]]:
        """The columns of categories that hold free text, each with the text of each code."""
        kinds = self.encoder.categories if self.encoder and self.categories else ()
        places = enumerate(kinds, len(self.feature_names) - self.categories)
        return {at: kind.by_code for at, kind in places if isinstance(kind, Documents)}

    @property
    def requested(self) -> dict[str, list[str]]:
        """For `dates` and `text`, the names of the columns that are used so, if any are."""
        names, kinds = (self.encoder.names, self.encoder.features) if self.encoder else ((), {})
        return {
            option: used
            for option, wanted in ON_REQUEST.items()
            if (used := [names[at] for at, kind in kinds.items() if type(kind) is wanted])
        }

    def text_of(self, features: np.ndarray) -> list[str]:
        """Give the free text of (rows, columns) features. That of several columns is joined."""
        columns = [
            [texts[int(code)] for code in features[:, at]] for at, texts in self.texts.items()
        ]
        return [" | ".join(cells) for cells in zip(*columns, strict=True)]

    @property
    def has_target_column(self) -> bool:
        """The target is a column of the table, so `--target` can name it."""
        return self.encoder is not None and self.encoder.target_column is not None

    @cached_property
    def columns_with_missing(self) -> np.ndarray:
        """The columns with a missing value in any part of a table. In arrays, NaN is an error."""
        if self.expects_missing and self.is_table and not (self.image_shape or self.is_series):
            return np.arange(len(self.feature_names) - self.categories)
        has_missing = np.zeros(len(self.feature_names), bool)
        for part in (self.train, self.test, self.queries):
            if (
                (self.is_table or self.is_series)
                and part is not None
                and part.features.dtype.kind == "f"
            ):
                has_missing |= np.isnan(part.features).any(axis=0)
        return np.flatnonzero(has_missing)

    def check_unchanged(self) -> None:
        """Raise `ResourceError` if a memory-mapped source was rewritten since it was loaded."""
        for file in self.mapped:
            if file.has_changed():
                raise ResourceError(
                    f"{str(file.path)!r} changed while it was in use, so there is no result. "
                    "Run again once nothing is writing to it."
                )
