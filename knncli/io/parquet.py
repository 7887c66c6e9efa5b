"""A Parquet file, or a folder of them, with what pandas and Hugging Face declare in it."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from knncli.errors import MissingExtraError
from knncli.files import record_reads
from knncli.io import limits
from knncli.io.arrays import held_out_part, part_of
from knncli.io.cells import TARGET_NAMES, folded
from knncli.io.images import in_shape, is_image_bytes, read_pixels
from knncli.io.source import Request, Source, Table, from_frame, in_natural_order, unreadable_as
from knncli.text import counted

ENDINGS = (".parquet", ".pq")
HIDDEN_LABEL = -1  # Hugging Face writes this where a benchmark keeps a row's label secret


def is_parquet(request: Request) -> bool:
    if request.path.is_dir():
        return bool(_files_in(request.path))
    return request.path.suffix.lower() in ENDINGS


def read_parquet(request: Request) -> Source:
    """A folder is one table, unless its files or sub-folders are named `train`, `test` or `val`."""
    request = in_shape(request, request.training.decoded_shape if request.training else None)
    if not request.path.is_dir():
        return Source(_read([request.path], request.source, request))
    files = _files_in(request.path)
    parts: dict[str, list[Path]] = {}
    for file in files:
        parts.setdefault(part_of(file.relative_to(request.path).as_posix()), []).append(file)
    if "train" not in parts:
        return Source(_read(files, request.source, request))
    if others := parts.pop("", None):
        request.note(
            f"{request.source}: left out {counted(len(others), 'file')} not named train or test."
        )

    def read(part: str) -> Table:
        return _read(parts[part], f"the {part} files of {request.source}", request)

    main = read("train")
    request = in_shape(request, main.layout.decoded_shape)
    test = read("test") if "test" in parts else None
    if test and request.option == "--dataset" and _hides_labels(test):
        request.note(f"Left out {test.source}, whose labels are all -1 and so cannot be scored.")
        del parts["test"]
    chosen = held_out_part(parts, request)
    return Source(main, test if chosen == "test" else read(chosen) if chosen else None)


def _hides_labels(table: Table) -> bool:
    names = list(map(folded, table.names))
    named = (names.index(name) for name in TARGET_NAMES if name in names)
    index = next(named, None) if table.declared.target is None else table.declared.target
    if index is None or not isinstance(labels := table.cells(index), np.ndarray):
        return False
    return bool(((labels == HIDDEN_LABEL) | np.isnan(labels)).all())


def _files_in(folder: Path) -> list[Path]:
    """List the data files. By convention, names that start with _ or . are not data."""
    files = [
        file
        for file in folder.rglob("*")
        if file.suffix.lower() in ENDINGS
        and not any(part.startswith((".", "_")) for part in file.relative_to(folder).parts)
        and file.is_file()
    ]
    return sorted(files, key=lambda file: in_natural_order(file.as_posix()))


def _read(files: list[Path], source: str, request: Request) -> Table:
    record_reads(files)
    with unreadable_as(source):
        frame, schema = _read_frame(files, source, request)
        labels = _class_labels((schema.metadata or {}).get(b"huggingface", b"{}"))
        # Arrow stores whole-number categoricals as plain numbers, and only pandas' notes say more.
        described = (schema.pandas_metadata or {}).get("columns", ())
        coded = {entry["name"] for entry in described if entry["pandas_type"] == "categorical"}
    target = labels[0] if len(labels) == 1 and labels[0] in frame else None
    if target is not None:
        frame[target] = frame[target].mask(frame[target] == HIDDEN_LABEL)
        if request.options.target is None:
            coded.add(target)
    table = _with_pixels(from_frame(frame, source), request)
    declared = replace(
        table.declared,
        target=None if target is None else list(frame).index(target),
        categorical=frozenset(at for at, name in enumerate(table.names) if name in coded),
    )
    return replace(table, declared=declared)


def _read_frame(files: list[Path], source: str, request: Request) -> tuple[Any, Any]:
    """The rows of all the files as one data frame, and the Arrow schema of the first."""
    try:
        from pyarrow import dataset, parquet, types, unify_schemas
    except ImportError as error:
        raise MissingExtraError("Reading Parquet", "formats") from error
    footers = [parquet.read_metadata(file) for file in files]
    groups = [footer.row_group(at) for footer in footers for at in range(footer.num_row_groups)]
    limits.check_table(
        source,
        rows=sum(footer.num_rows for footer in footers),
        cells=sum(g.column(at).num_values for g in groups for at in range(g.num_columns)),
        size=sum(group.total_byte_size for group in groups),
    )
    schema = footers[0].schema.to_arrow_schema()
    # As dictionaries, long texts that repeat take no more memory than they do in the file.
    texts = [f.name for f in schema if types.is_string(f.type) or types.is_large_string(f.type)]
    stored = dataset.dataset(
        list(map(str, files)),
        format=dataset.ParquetFileFormat(dictionary_columns=texts),
        partitioning="hive" if request.path.is_dir() else None,
        partition_base_dir=str(request.path),
    )
    # Left alone, Arrow would drop any column that the first file lacks.
    schemas = [stored.schema, *(part.physical_schema for part in stored.get_fragments())]
    table = stored.replace_schema(unify_schemas(schemas, promote_options="permissive")).to_table()
    table.validate(full=True)
    return table.to_pandas(integer_object_nulls=True), schema


def _with_pixels(table: Table, request: Request) -> Table:
    """Decode the one column of image files, unless there is a column of vectors to go by."""
    frame: Any = table.values
    first_row = frame.head(1).to_numpy(object)[0]
    pictured = [at for at, cell in enumerate(first_row) if is_image_bytes(_content(cell))]
    has_vectors = any(isinstance(cell, np.ndarray) and _is_numbers(cell) for cell in first_row)
    if len(pictured) != 1 or has_vectors:
        return table
    records = enumerate(frame.iloc[:, pictured[0]])
    stored = [(table.place(at), _content(record)) for at, record in records]
    pixels = read_pixels(stored, table.source, request)
    frame[frame.columns[pictured[0]]] = list(pixels)
    return replace(table, layout=replace(table.layout, decoded_shape=pixels.shape[1:]))


def _content(cell: object) -> bytes:
    """Hugging Face stores an image as a record of its `bytes` and its `path`."""
    content = cell.get("bytes") if isinstance(cell, dict) else None
    return content if isinstance(content, bytes) else b""


def _is_numbers(cell: np.ndarray) -> bool:
    if cell.dtype == object and cell.size and isinstance(cell[0], np.ndarray):
        return _is_numbers(cell[0])
    return cell.size > 0 and cell.dtype.kind in "buif"


def _class_labels(notes: bytes) -> list[str]:
    """List the columns that Hugging Face's notes in a file declare to be class labels."""
    kinds = json.loads(notes).get("info", {}).get("features", {})
    return [
        name
        for name, kind in kinds.items()
        if isinstance(kind, dict) and kind.get("_type") == "ClassLabel"
    ]
