"""IDX, the format of MNIST and its relatives: the header, and the names that the files go by."""

import re
import struct
from io import BufferedIOBase
from pathlib import Path
from typing import NamedTuple

import numpy as np

from knncli.errors import InputError

_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}

# Covers t10k-images-idx3-ubyte.gz, t10k-images.idx3-ubyte and emnist-digits-test-images-idx3-ubyte.
_FILE_NAME = re.compile(
    r"(?P<family>[^.].*[-_])?(?P<part>train|t10k|test)[-_.](?P<role>images|labels)"
    r"[-_.]idx\d[-_.][a-z]+(\.gz)?"
)


class Header(NamedTuple):
    """What a file says about the array that follows."""

    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype


def read_header(stream: BufferedIOBase) -> Header:
    """Leaves the stream at the first element. Raises ValueError if it holds no IDX header."""
    magic = stream.read(4)
    if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in _TYPES:
        raise ValueError(f"it is neither IDX nor .npy: it starts with {magic!r}")
    dimensions = magic[3]
    lengths = stream.read(4 * dimensions)
    if len(lengths) < 4 * dimensions:
        raise ValueError("it ends inside its header")
    return Header(struct.unpack(f">{dimensions}I", lengths), False, np.dtype(_TYPES[magic[2]]))


def find_files(folder: Path) -> dict[str, list[Path]]:
    """The IDX files in a folder, by the array that they hold; an unpacked copy before its .gz."""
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
