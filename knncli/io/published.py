"""A registry image set is four published files, and a copy of one must prove to be genuine."""

import gzip
import hashlib
import io
import math
import zlib
from dataclasses import dataclass

import numpy as np

from knncli.io.checksums import SHA256
from knncli.io.idx import GZIP_MAGIC
from knncli.io.registry import Entry

# Every image set in the registry has MNIST's file names and shapes.
LAYOUT: dict[str, tuple[str, tuple[int, ...]]] = {
    "x_train": ("train-images-idx3-ubyte", (60_000, 28, 28)),
    "y_train": ("train-labels-idx1-ubyte", (60_000,)),
    "x_test": ("t10k-images-idx3-ubyte", (10_000, 28, 28)),
    "y_test": ("t10k-labels-idx1-ubyte", (10_000,)),
}


class BadCopyError(Exception):
    """A source did not supply the published file. The message is the reason."""


@dataclass(frozen=True)
class PublishedFile:
    array: str
    name: str
    shape: tuple[int, ...]
    sha256: str

    @property
    def header_size(self) -> int:
        return 4 + 4 * len(self.shape)

    @property
    def size_limit(self) -> int:
        """This is the unpacked size, with room for what gzip adds to data that it cannot shrink."""
        return math.prod(self.shape) * 101 // 100 + 4096

    def check_size(self, size: int) -> None:
        if size > self.size_limit:
            raise BadCopyError("larger than the published file")

    def verified(self, copy: bytes) -> bytes:
        """Check and unpack a copy that is plain, gzipped, or gzipped again by a server."""
        genuine = False
        for _ in range(3):
            self.check_size(len(copy))
            genuine = genuine or hashlib.sha256(copy).hexdigest() == self.sha256
            if not copy.startswith(GZIP_MAGIC):
                break
            try:
                copy = gzip.GzipFile(fileobj=io.BytesIO(copy)).read(self.size_limit + 1)
            except (EOFError, zlib.error, gzip.BadGzipFile) as error:
                raise BadCopyError("cut short or damaged") from error
        if genuine:
            return copy
        if copy.lstrip().startswith(b"<"):
            raise BadCopyError("a web page, not the data")
        raise BadCopyError("not the published file (its SHA-256 differs)")

    def as_array(self, content: bytes | memoryview) -> np.ndarray:
        return np.frombuffer(content, np.uint8, offset=self.header_size).reshape(self.shape)


def published_files(entry: Entry) -> list[PublishedFile]:
    return [
        PublishedFile(array, name, shape, SHA256[entry.name][array])
        for array, (name, shape) in LAYOUT.items()
    ]
