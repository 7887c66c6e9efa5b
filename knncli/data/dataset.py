"""A loaded data set: what every reader ends in, and all that an experiment sees."""

from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class Part:
    """The training or the test rows.

    features: (rows, columns). Numbers first, with NaN where a table's cell is missing, then the
        category codes. A table of whole numbers from 0 to 255 is `uint8`, any other `float64`.
        Arrays keep their own type and stay memory-mapped.
    targets: (rows,) indices into `Dataset.classes`, or `float64` values for regression.
    rows: (rows,) each row's place among the data rows of its source, from 0.
    groups: (rows,) codes of the `--group` column.
    """

    features: np.ndarray
    targets: np.ndarray
    rows: np.ndarray
    groups: np.ndarray | None = None


@dataclass(frozen=True)
class Queries:
    """Rows to predict, in the columns and codes of the training part."""

    features: np.ndarray
    kept: dict[str, list[str]] = field(default_factory=dict)  # `--keep` columns, as typed


@dataclass(frozen=True)
class Dataset:
    name: str  # the registry name, or the file's name without its folder
    train: Part
    test: Part | None
    target: str
    classes: tuple[str, ...] | None  # in label order; None for regression
    feature_names: tuple[str, ...]
    categories: int = 0  # how many trailing columns hold category codes
    image_shape: tuple[int, int] | None = None
    is_table: bool = False
    vector_width: int = 0  # the most features that came from one array or vector column
    queries: Queries | None = None
