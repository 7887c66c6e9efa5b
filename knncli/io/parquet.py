"""A Parquet file, or a folder of them, is read through a pandas data frame."""

import json
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from knncli.columns.column import Column
from knncli.columns.evidence import conventional_target
from knncli.columns.table import Table
from knncli.errors import MissingExtraError
from knncli.files import record_reads
from knncli.io import frames, limits
from knncli.io.source import Request, Source, in_natural_order
from knncli.io.streams import IMAGE_START, unreadable_as
from knncli.text import counted

ENDINGS = (".parquet", ".pq")


def is_parquet(request: Request) -> bool:
    if request.path.is_dir():
        return bool(_files_in(request.path))
    return request.path.suffix.lower() in ENDINGS


def read_parquet(request: Request) -> Source:
    """A folder is one table, unless its files or sub-folders are named `train` and `test`."""
    if not request.path.is_dir():
        return Source(_read([request.path], request.source, request))
    files = _files_in(request.path)

    def named(part: str) -> list[Path]:
        pattern = re.compile(rf"(?i)(?<![a-z=]){part}(?![a-z])")
        return [file for file in files if pattern.search(str(file.relative_to(request.path)))]

    train, test = named("train"), named("test")
    if not train or set(train) & set(test):
        return Source(_read(files, request.source, request))
    if others := len(files) - len(train) - len(test):
        request.note(
            f"{request.source}: left out {counted(others, 'file')} not named train or test."
        )
    main = _read(train, f"the train files of {request.source}", request)
    tested = _read(test, f"the test files of {request.source}", request) if test else None
    if tested and request.option == "--dataset" and _hides_labels(tested):
        request.note(f"Left out {tested.source}, whose labels are all -1 and so cannot be scored.")
        return Source(main)
    return Source(main, tested)


def _hides_labels(table: Table) -> bool:
    """Hugging Face writes -1 for each label of a benchmark's test rows."""
    index = conventional_target(table)
    return index is not None and table.columns[index].labels.values == ["-1"]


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
    try:
        from pyarrow import dataset, parquet, types, unify_schemas
    except ImportError as error:
        raise MissingExtraError("Reading Parquet", "formats") from error
    record_reads(files)
    with unreadable_as(source):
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
        table = stored.replace_schema(
            unify_schemas(schemas, promote_options="permissive")
        ).to_table()
        table.validate(full=True)
        frame = table.to_pandas(integer_object_nulls=True)
        labels = _class_labels((schema.metadata or {}).get(b"huggingface", b"{}"))
    # Arrow stores whole-number categoricals as plain numbers, and only pandas' notes say more.
    described = (schema.pandas_metadata or {}).get("columns", ())
    coded = {entry["name"] for entry in described if entry["pandas_type"] == "categorical"}
    found = frames.table_of(frame, source, coded)
    pictured = [at for at, cell in enumerate(frame.head(1).to_numpy(object)[0]) if _is_image(cell)]
    if len(pictured) == 1 and all(column.vectors is None for column in found.columns):
        at = pictured[0]
        found.columns[at] = _pixels(frame.iloc[:, at], found.columns[at], request)
    return replace(found, declared_target=found.named(labels[0])) if len(labels) == 1 else found


def _is_image(cell: object) -> bool:
    content = cell.get("bytes") if isinstance(cell, dict) else None
    return isinstance(content, bytes) and bool(re.match(IMAGE_START, content, re.DOTALL))


def _pixels(records: Iterable[dict | None], column: Column, request: Request) -> Column:
    """Decode a column in which each row holds the bytes of an image file."""
    from knncli.io.images import grey_pixels

    stored = [
        (column.rows.place(at), (record or {}).get("bytes") or b"")
        for at, record in enumerate(records)
    ]
    pixels = grey_pixels(stored, request.spec.image_shape, column.rows.source, request.note)
    return Column(column.name, pixels, column.rows)


def _class_labels(notes: bytes) -> list[str]:
    """List the columns that Hugging Face's notes in a file declare to be class labels."""
    kinds = json.loads(notes).get("info", {}).get("features", {})
    return [
        name
        for name, kind in kinds.items()
        if isinstance(kind, dict) and kind.get("_type") == "ClassLabel"
    ]
