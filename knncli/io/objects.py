"""Python callers may hand over a data frame, an array, or a pair `(X, y)`."""

import sys
from dataclasses import replace
from typing import Any

import numpy as np

from knncli.columns.arrays import Arrays, check_same_length, target_column
from knncli.columns.column import Column, Rows
from knncli.columns.table import Table, column_names
from knncli.errors import InputError
from knncli.io import frames, limits


def read_object(data: Any, source: str) -> Table | Arrays:
    if not _is_pair(data):
        return _features(data, source)
    features = _features(data[0], f"X of {source}")
    target = read_targets(data[1], f"y of {source}")
    check_same_length(features.rows, target)
    if _is_pandas(data[0]) and _is_pandas(data[1]):
        _check_same_order(data[0].index, data[1].index, source)
    return replace(features, target=target)


def read_targets(targets: Any, source: str) -> Column:
    """Make a column from a series, a frame of one column, an array or a list."""
    if _is_pandas(targets, "DataFrame") and targets.shape[1] == 1:
        targets = targets.iloc[:, 0]
    if not _is_pandas(targets, "Series"):
        array = _as_array(targets, source)
        if array.dtype != object or array.size != len(array):
            return target_column(array, source)
        import pandas as pd

        targets = pd.Series(array.ravel())
    if not len(targets):
        raise InputError(f"{source} is empty. It needs one value for each example.")
    name = "label" if targets.name is None else str(targets.name)
    return frames.column_of(targets, name, Rows.all_of(source, len(targets)))


def _is_pair(data: Any) -> bool:
    """A pair is a tuple. A list of two, or a tuple of two flat tuples, is two rows."""
    if not isinstance(data, tuple) or len(data) != 2:
        return False
    is_flat_tuple = isinstance(data[0], tuple) and all(map(np.isscalar, data[0]))
    return not (is_flat_tuple or np.isscalar(data[0]))


def _is_pandas(data: Any, *kinds: str) -> bool:
    pandas = sys.modules.get("pandas")  # a caller who has a frame has imported it
    classes = (getattr(pandas, kind) for kind in kinds or ("DataFrame", "Series"))
    return pandas is not None and isinstance(data, tuple(classes))


def _check_same_order(of_features: Any, of_targets: Any, source: str) -> None:
    if not of_features.equals(of_targets) and set(of_features) == set(of_targets):
        raise InputError(
            f"X and y of {source} have the same index in different orders. To pair rows by the "
            "index, pass y.loc[X.index]; to pair them by position, pass y.to_numpy()."
        )


def _features(data: Any, source: str) -> Table | Arrays:
    if _is_pandas(data):
        return frames.table_of(data.to_frame() if data.ndim == 1 else data, source)
    if hasattr(data, "to_pandas"):  # Polars and Arrow
        return _features(data.to_pandas(), source)
    if hasattr(data, "toarray"):  # SciPy's sparse matrices
        limits.check_sparse(source, data.shape[0], data.shape[-1])
        data = data.toarray()
    array = _as_array(data, source)
    if array.dtype.kind not in "OU" or array.ndim != 2:
        return Arrays.of(array, source)
    import pandas as pd

    # Rows that mix numbers and words are a table with no header.
    frame = pd.DataFrame(array, columns=column_names(None, array.shape[1])).infer_objects()
    table = frames.table_of(frame, source)
    return replace(table, layout=replace(table.layout, header=None))


def _as_array(data: Any, source: str) -> np.ndarray:
    if np.ma.is_masked(data):
        raise InputError(f"{source} has masked values. Fill them, or pass a data frame.")
    try:
        array = np.asarray(data)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{source} is not an array with rows of one length: {error}") from error
    if array.ndim == 0:
        raise InputError(
            f"{source} is a {type(data).__name__}. Give a name, a path, a data frame, "
            "a pair (X, y) or a loaded data set."
        )
    return array
