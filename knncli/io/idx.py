"""IDX is the format of MNIST and its relatives. A file's name says what it holds."""

import re
import struct
from io import BufferedIOBase
from pathlib import Path
from typing import NamedTuple

import numpy as np

from knncli.errors import InputError
from knncli.io.streams import FormatError

GZIP_MAGIC = b"\x1f\x8b"
_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}

# Covers t10k-images-idx3-ubyte.gz, t10k-images.idx3-ubyte and emnist-digits-test-images-idx3-ubyte.
_FILE_NAME = re.compile(
    r"(?P<family>[^.].*[-_])?(?P<part>train|t10k|test)[-_.](?P<role>images|labels)"
    r"[-_.]idx\d[-_.][a-z]+(\.gz)?"
)


class Header(NamedTuple):
    """A header describes the array that follows it."""

    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype


def read_header(stream: BufferedIOBase) -> Header:
    """Leave the stream at the first element, or raise FormatError if it has no IDX header."""
    magic = stream.read(4)
    if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in _TYPES:
        raise FormatError(f"it is neither IDX nor .npy: it starts with {magic!r}")
    dimensions = magic[3]
    lengths = stream.read(4 * dimensions)
    if len(lengths) < 4 * dimensions:
        raise FormatError("it ends inside its header")
    return Header(struct.unpack(f">{dimensions}I", lengths), False, np.dtype(_TYPES[magic[2]]))


def find_files(folder: Path) -> dict[str, list[Path]]:
    """List a folder's IDX files by the array that they hold, an unpacked copy before its .gz."""
    found: dict[str, list[Path]] = {}
    families = set()
    for path in sorted(folder.iterdir(), key=lambda path: (path.suffix == ".gz", path.name)):
        match = _FILE_NAME.fullmatch(path.name.lower())
        if match and path.is_file():
            role = "x" if match["role"] == "images" else "y"
            part = "train" if match["part"] == "train" else "test"
            found.setdefault(f"{role}_{part}", []).append(path)
            families.add(f"{match['family'] or ''}train-*")
    if len(families) > 1:
        raise InputError(
            f"{folder} holds several IDX data sets ({', '.join(sorted(families))}). "
            "Give each a folder of its own."
        )
    return found


def as_meant(array: np.ndarray, path: Path) -> np.ndarray:
    """Undo the two variations on the format that only a file's name reveals."""
    name = path.name.lower()
    if re.match(r"emnist-.*idx3", name) and array.ndim == 3:  # it stores each image by columns
        return np.ascontiguousarray(array.transpose(0, 2, 1))
    if re.search(r"labels[-_.]idx2", name) and array.shape[1:] == (8,):
        return array[:, 0]  # QMNIST follows each digit with facts about its writer
    return array
