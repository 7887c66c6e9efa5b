"""Write a neighbour graph as Parquet or as a sparse matrix, in chunks of bounded size."""

import io
import zipfile
from collections.abc import Iterable, Iterator
from functools import partial
from importlib.util import find_spec
from itertools import chain
from tempfile import SpooledTemporaryFile
from typing import Any

import numpy as np

from knncli.errors import MissingExtraError
from knncli.report.formats import Columns
from knncli.resources import slices
from knncli.search.searcher import Neighbours

CHUNK_BYTES = 2**23


class _Outbox(io.RawIOBase):
    """A library writes to this as to a pipe, and `take` hands on what has come so far."""

    def __init__(self) -> None:
        self.pieces: list[bytes] = []

    def writable(self) -> bool:
        return True

    def write(self, content: Any) -> int:
        self.pieces.append(bytes(content))
        return len(self.pieces[-1])

    def take(self) -> bytes:
        content, self.pieces = b"".join(self.pieces), []
        return content


def require_parquet() -> None:
    if find_spec("pyarrow") is None:
        raise MissingExtraError("Writing Parquet", "formats")


def parquet_chunks(tables: Iterable[Columns]) -> Iterator[bytes]:
    """Make each table a row group of one file."""
    import pyarrow
    from pyarrow import parquet

    def as_array(cells: Any) -> Any:
        try:
            return pyarrow.array(cells)
        except UnicodeEncodeError:  # a file's name may hold any bytes; a CSV escapes them alike
            return pyarrow.array(
                [cell.encode(errors="backslashreplace").decode() for cell in cells]
            )

    outbox = _Outbox()
    groups = (pyarrow.table({name: as_array(each[name]) for name in each}) for each in tables)
    first = next(groups)
    with parquet.ParquetWriter(outbox, first.schema) as writer:
        for group in chain([first], groups):
            writer.write_table(group)
            yield outbox.take()
    yield outbox.take()


def npz_chunks(runs: Iterable[Neighbours], shape: tuple[int, int], k: int) -> Iterator[bytes]:
    """Write runs of (queries, k) lists as the CSR matrix that `scipy.sparse.load_npz` reads.

    `save_npz` would need the whole matrix in memory. Here the rows go straight into the archive,
    while the distances wait for their turn in a temporary file.
    """
    edges, outbox = shape[0] * k, _Outbox()
    index = np.dtype("<i4" if max(edges, *shape) < 2**31 else "<i8")
    with SpooledTemporaryFile(CHUNK_BYTES) as distances, zipfile.ZipFile(outbox, "w") as archive:

        def rows() -> Iterator[bytes]:
            for run in runs:
                distances.write(run.distances.astype("<f8").tobytes())
                yield run.rows.astype(index).tobytes()
            distances.seek(0)

        starts = (
            (np.arange(part.start, part.stop) * k).astype(index).tobytes()
            for part in slices(shape[0] + 1, CHUNK_BYTES // index.itemsize)
        )
        members: list[tuple[str, str, tuple[int, ...], Iterable[bytes]]] = [
            ("indices", index.str, (edges,), rows()),
            ("indptr", index.str, (shape[0] + 1,), starts),
            ("format", "|S3", (), [b"csr"]),
            ("shape", "<i8", (2,), [np.array(shape, "<i8").tobytes()]),
            ("data", "<f8", (edges,), iter(partial(distances.read, CHUNK_BYTES), b"")),
        ]
        for name, dtype, lengths, pieces in members:
            entry = zipfile.ZipInfo(f"{name}.npy")  # with a fixed date, so the bytes repeat
            entry.create_system = 0
            with archive.open(entry, "w", force_zip64=True) as member:
                header = {"descr": dtype, "fortran_order": False, "shape": lengths}
                np.lib.format.write_array_header_1_0(member, header)
                for piece in pieces:
                    member.write(piece)
                    yield outbox.take()
    yield outbox.take()
