"""Opens whatever was given as data: a built-in name, a path, or an object from Python."""

import os
import re
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from knncli.console import Note
from knncli.errors import InputError, did_you_mean
from knncli.files import record_reads
from knncli.io import limits
from knncli.io.options import LoadOptions
from knncli.io.registry import REGISTRY, Entry
from knncli.io.source import Request, Source, Table, from_array, from_frame, from_labels

_ENDINGS = re.compile(r"(\.[a-z][a-z0-9]{0,6}|\.safetensors)?(\.(gz|bz2|xz|zip))?$", re.IGNORECASE)
_UNREAD = {
    (".json", ".jsonl", ".ndjson"): "JSON",
    (".ods", ".numbers"): "a spreadsheet of another program than Excel",
    (".pkl", ".pt", ".pth"): "a pickle",
    (".zst", ".tar"): "an archive",
}


def read_path(request: Request) -> Source:
    """Read a file or folder with the first reader that recognises it."""
    # These are imported here so that a built-in data set does not wait for them.
    from knncli.io import arrays, delimited, formats, images, parquet
    from knncli.io.textfile import TextFile

    readers = (
        (arrays.holds_array_files, arrays.read_folder),
        (parquet.is_parquet, parquet.read_parquet),
        (lambda request: images.is_images(request.name), images.read_images),
        (lambda request: request.name != "-" and request.path.is_dir(), _refuse_folder),
        (lambda request: bool(arrays.ONE_ARRAY.search(request.name)), arrays.read_one_array),
        (_ends_with(".npz"), arrays.read_npz),
        (arrays.is_mat, arrays.read_mat),
        (_ends_with(".safetensors"), arrays.read_safetensors),
        (_ends_with(".xlsx", ".xlsm", ".xls"), formats.read_excel),
    )
    text_readers = (
        (formats.is_arff, formats.read_arff),
        (formats.is_libsvm, formats.read_libsvm),
        (formats.is_orange, formats.read_orange),
    )
    path = None if request.name == "-" else request.path
    record_reads([path] if path and path.is_file() else [])
    for recognises, read_source in readers:
        if recognises(request):
            return read_source(request)
    _refuse_unread_format(request)
    text = TextFile(path, request.source, request.options.encoding)
    for recognises_text, read_text in text_readers:
        if recognises_text(request, text):
            return Source(read_text(request, text))
    return Source(delimited.read_delimited(request, text))


def read(given: Any, request: Request) -> Source:
    """Read a path, a list of image files, or an object."""
    if names := _file_names(given):
        from knncli.io import images

        for name in names:
            _check_exists(name, request.option)
        if len(names) == 1:
            return read(names[0], request)
        if not all(map(images.is_image_name, names)):
            raise InputError(f"{request.option} takes several files only if they are all images.")
        return images.read_image_files(names, request)
    if not isinstance(given, str):
        source = "the data" if request.option == "--dataset" else f"the {request.option[2:]} data"
        return Source(_read_object(given, source))
    if given != "-":
        _check_exists(given, request.option)
    return read_path(replace(request, name=given))


def built_in(given: Any) -> Entry | None:
    """The built-in data set of this name, which wins over a file of the same name."""
    return REGISTRY.get(given) if isinstance(given, str) else None


def read_built_in(entry: Entry, note: Note, progress: bool) -> Source:
    if entry.table is not None:
        from knncli.io.delimited import read_delimited
        from knncli.io.textfile import TextFile

        # The layout options are about the user's files, not this one.
        options = LoadOptions(entry.name, sep=",", decimal=".", skip_rows=0, header=True)
        request = Request(entry.name, "--dataset", options, note)
        table = read_delimited(request, TextFile(entry.table, request.source, None))
        declared = replace(table.declared, target=table.names.index(entry.target))
        return Source(replace(table, declared=declared))
    from knncli.io.fetch import image_arrays

    arrays = image_arrays(entry, note, progress=progress)

    def part(name: str) -> Table:
        labels = from_labels(arrays[f"y_{name}"], f"y_{name} of {entry.name!r}", entry.target)
        return from_array(arrays[f"x_{name}"], f"x_{name} of {entry.name!r}").with_labels(labels)

    return Source(part("train"), part("test"))


def read_labels(given: Any, count: int, request: Request) -> Table:
    """Read what holds the targets of `count` rows. A table that is one row longer has a header."""
    if not isinstance(given, str):
        return _object_labels(given, request.option.lstrip("-"))
    options = LoadOptions(given, encoding=request.options.encoding, decimal=request.options.decimal)

    def read_with(header: bool) -> Table:
        quiet = replace(request, options=replace(options, header=header), note=lambda _: None)
        return read(given, quiet).main

    table = read_with(header=False)
    if (row_shape := table.layout.row_shape) is not None:
        whole = np.reshape(table.values, (-1, *row_shape))
        return table.labels or from_labels(whole, table.source)
    return read_with(header=True) if len(table) == count + 1 and given != "-" else table


def name_of(given: Any) -> str:
    """What results call the data: a file's name without its folder and its endings."""
    if not isinstance(given, str) or given == "-":
        return "stdin" if isinstance(given, str) else "data"
    if built_in(given):
        return given
    path = Path(given).expanduser()
    return path.resolve().name if path.is_dir() else _ENDINGS.sub("", path.name) or path.name


def is_image_files(given: Any) -> bool:
    """Tell, without reading it, whether a source is image files."""
    from knncli.io.images import is_images

    return any(map(is_images, _file_names(given) or ([given] if isinstance(given, str) else [])))


def _file_names(given: Any) -> list[str]:
    """The names, if this is a Python list of paths or a comma list of image files."""
    if isinstance(given, str):
        from knncli.io.images import is_image_name

        names = given.split(",")
        return names if len(names) > 1 and all(map(is_image_name, names)) else []
    are_paths = isinstance(given, list | tuple) and all(
        isinstance(item, str | os.PathLike) for item in given
    )
    return list(map(os.fspath, given)) if are_paths else []


def _check_exists(name: str, option: str) -> None:
    try:
        path = Path(name).expanduser()
        if name and path.exists():
            return
        nearby = [str(Path(name).parent / file.name) for file in path.parent.glob("*")]
    except (OSError, RuntimeError, ValueError):  # too long a name, or an unknown ~user
        nearby = []
    advice = "Give the path of a file or folder on this machine"
    if option == "--dataset":
        nearby += REGISTRY
        advice += f", or one of: {', '.join(REGISTRY)}"
    suggestion = did_you_mean(name, filter(str.isprintable, nearby))
    raise InputError(f"{option}: {name!r} was not found.{suggestion} {advice}.")


def _ends_with(*endings: str) -> Callable[[Request], bool]:
    return lambda request: request.path.suffix.lower() in endings


def _refuse_folder(request: Request) -> Source:
    raise InputError(
        f"{request.source} is a folder with no data set in it. Name a file, or a folder of .npy "
        "files, of Parquet files, of IDX files named like train-images-idx3-ubyte, or of images."
    )


def _refuse_unread_format(request: Request) -> None:
    for endings, what in _UNREAD.items():
        if request.ending in endings:
            raise InputError(
                f"{request.source} is {what}, and {request.ending} files are not read. Save the "
                "table as CSV, xlsx or Parquet."
            )


def _read_object(data: Any, source: str) -> Table:
    """Read a data frame, an array, or a pair `(X, y)`."""
    if not _is_pair(data):
        return _object_features(data, source)
    features, targets = data
    table = _object_features(features, f"X of {source}")
    table = table.with_labels(_object_labels(targets, f"y of {source}"))
    if _is_pandas(features) and _is_pandas(targets):
        ours, theirs = features.index, targets.index
        if not ours.equals(theirs) and set(ours) == set(theirs):
            raise InputError(
                f"X and y of {source} have the same index in different orders. To pair rows by "
                "the index, pass y.loc[X.index]; to pair them by position, pass y.to_numpy()."
            )
    return table


def _object_features(data: Any, source: str) -> Table:
    if hasattr(data, "to_pandas") and not _is_pandas(data):  # Polars and Arrow
        data = data.to_pandas()
    if _is_pandas(data):
        return from_frame(data.to_frame() if data.ndim == 1 else data, source)
    if hasattr(data, "toarray"):  # SciPy's sparse matrices
        limits.check_sparse(source, data.shape[0], data.shape[-1])
        data = data.toarray()
    array = _as_array(data, source)
    if array.dtype.kind not in "OU" or array.ndim != 2:
        return from_array(array, source)
    import pandas as pd

    # Rows that mix numbers and words are a table with no header.
    table = from_frame(pd.DataFrame(array).infer_objects(), source)
    return replace(table, layout=replace(table.layout, header=None))


def _object_labels(targets: Any, source: str) -> Table:
    """Make a table of one column from a series, a frame of one column, an array or a list."""
    if _is_pandas(targets) and targets.shape[1:] == (1,):
        targets = targets.iloc[:, 0]
    if not (_is_pandas(targets) and targets.ndim == 1):
        array = _as_array(targets, source)
        if array.dtype != object or array.size != len(array):
            return from_labels(array, source)
        import pandas as pd

        targets = pd.Series(array.ravel())
    name = "label" if targets.name is None else str(targets.name)
    return from_frame(targets.reset_index(drop=True).to_frame(name), source)


def _is_pair(data: Any) -> bool:
    """A pair is a tuple. A list of two, or a tuple of two flat tuples, is two rows."""
    if not isinstance(data, tuple) or len(data) != 2:
        return False
    is_flat_tuple = isinstance(data[0], tuple) and all(map(np.isscalar, data[0]))
    return not (is_flat_tuple or np.isscalar(data[0]))


def _is_pandas(data: Any) -> bool:
    pandas = sys.modules.get("pandas")  # a caller who has a frame has imported it
    return pandas is not None and isinstance(data, pandas.DataFrame | pandas.Series)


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
