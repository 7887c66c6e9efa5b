"""Single arrays come from .npy and IDX files, and from the members of a .npz file.

Every header is checked against what its file can hold before any memory is set aside, and
nothing is ever unpickled.
"""

import gzip
import io
import math
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import cast

import numpy as np

from knncli.io import idx, limits
from knncli.io.streams import FormatError, unreadable_as

MAPPED_FROM_BYTES = 1 << 28  # a smaller file is copied, so that rewriting it cannot crash a run
_DEFLATE_BEST_RATIO = 1032  # no gzip or zip stream unpacks to more than this times its size
_CHUNK_BYTES = 1 << 20


def read_array(path: Path) -> np.ndarray:
    """Read one .npy or IDX file, or map it into memory if it is large and not gzipped."""
    with unreadable_as(str(path)), path.open("rb") as file:
        size = path.stat().st_size
        if file.peek(2).startswith(idx.GZIP_MAGIC):  # browsers unpack files and keep the .gz name
            return idx.as_meant(_read_gzipped(file, size), path)
        header = _read_header(file)
        _check_length(header, size - file.tell())
        if size < MAPPED_FROM_BYTES:
            return idx.as_meant(_unpack(file, header), path)
        content = np.memmap(file, np.uint8, "r", offset=file.tell())
        return idx.as_meant(_arrange(content, header), path)


def file_shape(path: Path) -> tuple[int, ...]:
    with unreadable_as(str(path)), path.open("rb") as file:
        return _read_header(file).shape


def member_shape(path: Path, member: zipfile.ZipInfo) -> tuple[int, ...]:
    with _opened(path, member) as stream:
        return _read_header(stream).shape


def read_member(path: Path, member: zipfile.ZipInfo) -> np.ndarray:
    with _opened(path, member) as stream:
        header = _read_header(stream)
        _check_length(header, member.file_size - stream.tell())
        _check_expansion(header, min(member.compress_size, path.stat().st_size), str(path))
        return _unpack(stream, header)


@contextmanager
def _opened(path: Path, member: zipfile.ZipInfo) -> Iterator[zipfile.ZipExtFile]:
    with unreadable_as(f"{member.filename.removesuffix('.npy')!r} in {path}"):
        # Other methods have no bound on how far they expand.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise FormatError("its compression is not NumPy's. Save it with numpy.savez")
        with zipfile.ZipFile(path) as archive, archive.open(member) as stream:
            yield cast(zipfile.ZipExtFile, stream)


def _read_gzipped(file: io.BufferedReader, size: int) -> np.ndarray:
    file.seek(max(size - 4, 0))
    recorded_length = int.from_bytes(file.read(), "little")  # gzip ends with it, modulo 2**32
    file.seek(0)
    with gzip.GzipFile(fileobj=file) as stream:
        header = _read_header(stream)
        _check_expansion(header, size, file.name)
        start = stream.tell()
        if (start + _length(header)) % 2**32 != recorded_length:
            # Either the header is wrong or the file was gzipped in pieces: count, keeping nothing.
            while stream.read(_CHUNK_BYTES) and stream.tell() - start <= _length(header):
                pass
            _check_length(header, stream.tell() - start)
            stream.seek(start)
        return _unpack(stream, header)


def _read_header(stream: io.BufferedReader | gzip.GzipFile | zipfile.ZipExtFile) -> idx.Header:
    is_npy = stream.peek(6).startswith(np.lib.format.MAGIC_PREFIX)
    header = _read_npy_header(stream) if is_npy else idx.read_header(stream)
    if header.dtype.hasobject:
        raise FormatError(
            "it holds pickled Python objects, which could run code and are never loaded. "
            "Save it again after .astype(float) or .astype(str)"
        )
    if header.dtype.kind not in "biufUS":
        raise FormatError(f"it holds {header.dtype}. Save it as plain numbers or text")
    if min(header.shape, default=0) < 1 or header.dtype.itemsize < 1:
        raise FormatError(f"it holds no rows of data: its shape is {header.shape}")
    return header


def _read_npy_header(stream: io.BufferedIOBase) -> idx.Header:
    start = io.BytesIO(stream.read(1 << 14))  # NumPy would read as much as the header asks for
    try:
        if np.lib.format.read_magic(start) == (1, 0):
            header = np.lib.format.read_array_header_1_0(start)
        else:
            header = np.lib.format.read_array_header_2_0(start)
    except Exception as error:  # NumPy parses it as Python, which can fail in many ways
        raise FormatError("its header is damaged. Save it again with NumPy") from error
    stream.seek(start.tell())
    return idx.Header(*header)


def _length(header: idx.Header) -> int:
    return math.prod(header.shape) * header.dtype.itemsize


def _mismatch(header: idx.Header, finding: str) -> FormatError:
    return FormatError(
        f"its header claims {header.dtype.name} values of shape {header.shape}, "
        f"but the file {finding}. Download or save it again"
    )


def _check_length(header: idx.Header, held: int) -> None:
    if held < _length(header):
        raise _mismatch(header, f"ends after {held:,} bytes of them")
    if held > _length(header):
        raise _mismatch(header, "goes on past them")


def _check_expansion(header: idx.Header, packed_size: int, source: str) -> None:
    if _length(header) > packed_size * _DEFLATE_BEST_RATIO:
        raise _mismatch(header, "is too small to hold them")
    limits.check_unpacked(source, _length(header))


def _unpack(stream: io.BufferedIOBase, header: idx.Header) -> np.ndarray:
    try:
        content = np.empty(_length(header), np.uint8)
    except MemoryError:
        raise FormatError("it does not fit in memory. Unpack it into a folder") from None
    filled = 0
    while count := stream.readinto(content[filled : filled + _CHUNK_BYTES].data):
        filled += count
    _check_length(header, filled + len(stream.read(1)))  # reaching the end checks the CRC too
    return _arrange(content, header)


def _arrange(content: np.ndarray, header: idx.Header) -> np.ndarray:
    values = content.view(header.dtype)
    array = values.reshape(header.shape, order="F" if header.fortran_order else "C")
    return array.astype(header.dtype.newbyteorder("="), copy=False)
