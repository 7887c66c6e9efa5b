"""The cache of the built-in image sets, and the downloads that fill it."""

import gzip
import hashlib
import io
import math
import mmap
import os
import re
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from knncli import __version__
from knncli.console import Note
from knncli.errors import InputError, ResourceError
from knncli.files import cache_folder, write_atomically
from knncli.io.registry import EMBEDDED, SHA256, Entry

if TYPE_CHECKING:
    import requests
    import urllib3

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
            if not copy.startswith(b"\x1f\x8b"):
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


def image_arrays(entry: Entry, note: Note, *, progress: bool = True) -> dict[str, np.ndarray]:
    """Give x_train, y_train, x_test and y_test, read-only. The first use fills the cache."""

    def content(file: PublishedFile) -> bytes | memoryview:
        if cached := _read_cached(entry, file):
            return cached
        if not entry.mirrors:
            return _unpack_embedded(entry, file, note)
        _fill_cache(entry, entry.mirrors, note, progress)
        return (_folder(entry) / file.name).read_bytes()

    return {file.array: file.as_array(content(file)) for file in published_files(entry)}


def fetch(entry: Entry, note: Note, *, source: str | None = None, progress: bool = True) -> Path:
    """Make sure that a set is here and whole, and return where it is.

    `source` is a folder or an address that replaces the mirrors.
    """
    if source is not None and not _is_address(source) and not Path(source).is_dir():
        raise InputError(f"--from needs a folder or an http(s) address, and '{source}' is neither.")
    if entry.mirrors:
        if _lacking(entry):
            _fill_cache(entry, (source,) if source else entry.mirrors, note, progress)
        return _folder(entry)
    if source:
        note(f"{entry.name} comes with knn, so --from is not needed for it.")
    if entry.table:
        if hashlib.sha256(entry.table.read_bytes()).hexdigest() != SHA256[entry.name]["table"]:
            raise _damaged_install(entry.table)
        return entry.table
    for file in published_files(entry):
        _unpack_embedded(entry, file, note)
    return EMBEDDED / entry.name


def is_cached(entry: Entry) -> bool:
    return not _lacking(entry)


def _folder(entry: Entry) -> Path:
    return cache_folder() / "datasets" / entry.name


def _is_address(source: str) -> bool:
    return source.lower().startswith(("http://", "https://"))


def _seal(file: PublishedFile, content: bytes | memoryview) -> bytes:
    return f"{file.sha256} {zlib.crc32(content):08x}\n".encode()


def _read_cached(entry: Entry, file: PublishedFile) -> memoryview | None:
    """Map the cached content into memory, or give None if it is absent or damaged."""
    path = _folder(entry) / file.name
    try:
        seal = path.with_suffix(".seal").read_bytes()
        with path.open("rb") as stream:
            content = memoryview(mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ))
    except (OSError, ValueError):  # an empty file cannot be mapped
        return None
    return content if len(content) <= file.size_limit and seal == _seal(file, content) else None


def _lacking(entry: Entry) -> list[PublishedFile]:
    return [file for file in published_files(entry) if _read_cached(entry, file) is None]


def _keep(entry: Entry, file: PublishedFile, content: bytes) -> None:
    path = _folder(entry) / file.name
    # The seal lands last, so a file that has one was once whole.
    write_atomically({path: content, path.with_suffix(".seal"): _seal(file, content)})


def _report_damage(entry: Entry, file: PublishedFile, note: Note) -> None:
    path = _folder(entry) / file.name
    if path.with_suffix(".seal").exists() and _read_cached(entry, file) is None:
        note(f"The cached {path} is damaged; replacing it.")


def _damaged_install(path: Path) -> ResourceError:
    return ResourceError(f"The embedded {path} is damaged. Reinstall knncli.")


def _unpack_embedded(entry: Entry, file: PublishedFile, note: Note) -> bytes:
    """No lock is needed: processes that race here write the same bytes, atomically."""
    path = EMBEDDED / entry.name / f"{file.name}.gz"
    try:
        content = file.verified(path.read_bytes())
    except BadCopyError as error:
        raise _damaged_install(path) from error
    with suppress(OSError):  # the cache only saves time here
        if _read_cached(entry, file) is None:
            _report_damage(entry, file, note)
            _keep(entry, file, content)
    return content


def _fill_cache(entry: Entry, sources: tuple[str, ...], note: Note, progress: bool) -> None:
    for file in published_files(entry):
        _report_damage(entry, file, note)
    way_out = (
        "Put its four files in a folder by other means, then run: "
        f"knn fetch {entry.name} --from FOLDER"
    )
    if _is_address(sources[0]) and os.environ.get("KNN_OFFLINE", "") not in ("", "0"):
        raise ResourceError(
            f"{entry.name} is not in the cache, and KNN_OFFLINE forbids downloads. {way_out}"
        )
    from filelock import FileLock, Timeout

    try:
        _folder(entry).mkdir(parents=True, exist_ok=True)
        # One process downloads while the others wait. The system frees the lock if it is killed.
        lock = FileLock(_folder(entry) / "lock")
        try:
            held = lock.acquire(timeout=1)
        except Timeout:
            note(f"Waiting for another process that is fetching {entry.name}.")
            held = lock.acquire()
        with held:
            failures = _try_sources(entry, sources, note, progress)
    except OSError as error:
        raise ResourceError(
            f"Cannot keep {entry.name} in {_folder(entry)}: {error.strerror}. "
            "Set KNN_DATA_DIR to a folder that you can write to."
        ) from error
    if failures:
        raise ResourceError(
            "\n  ".join([f"Could not fetch {entry.name}:", *failures]) + f"\n{way_out}"
        )


def _try_sources(entry: Entry, sources: tuple[str, ...], note: Note, progress: bool) -> list[str]:
    """Take what is lacking from each source in turn. If none completes it, return their reasons."""
    failures = []
    for source in sources:
        obtain: Callable[[PublishedFile], bytes] = partial(_read_from_folder, Path(source))
        lacking = _lacking(entry)
        if lacking and _is_address(source):
            obtain = partial(download, source, progress=progress)
            source = without_password(source)
            note(f"Downloading {entry.name} from {source}")
        try:
            for file in lacking:
                _keep(entry, file, obtain(file))
            return []
        except BadCopyError as reason:
            failures.append(f"{source}: {file.name}: {reason}")
    return failures


def _read_from_folder(folder: Path, file: PublishedFile) -> bytes:
    from knncli.io.arrays import find_files

    reason = "not found"
    for path in find_files(folder).get(file.array, []):
        try:
            file.check_size(path.stat().st_size)
            return file.verified(path.read_bytes())
        except (BadCopyError, OSError) as error:
            reason = str(error)
    raise BadCopyError(reason)


TIMEOUT_SECONDS = 10.0
RETRY_PAUSES = (0.5, 2.0)
SLOWEST_BYTES_PER_SECOND = 2_000
_PASSING_STATUSES = {408, 429, 500, 502, 503, 504}
_HEADERS = {"User-Agent": f"knncli/{__version__}", "Accept-Encoding": "identity"}


class _PassingFaultError(BadCopyError):
    """This failure may be gone in a moment."""


def download(mirror: str, file: PublishedFile, *, progress: bool) -> bytes:
    """Give the file's verified, unpacked content, or raise BadCopyError with the mirror's reason."""
    url = f"{mirror.rstrip('/')}/{file.name}.gz"
    for pause in RETRY_PAUSES:
        try:
            return file.verified(_get(url, file, progress))
        except _PassingFaultError:
            time.sleep(pause)
    return file.verified(_get(url, file, progress))


def without_password(text: str) -> str:
    """Make an address fit to appear in a log."""
    return re.sub(r"//[^/\s]*@", "//", text)


def _get(url: str, file: PublishedFile, progress: bool) -> bytes:
    import requests
    import urllib3

    try:
        with requests.get(
            url,
            headers=_HEADERS,
            stream=True,
            timeout=TIMEOUT_SECONDS,
            hooks={"response": _drop_redirect_body},
        ) as response:
            if response.status_code != HTTPStatus.OK:
                passing = response.status_code in _PASSING_STATUSES
                fault = _PassingFaultError if passing else BadCopyError
                raise fault(f"HTTP {response.status_code} {response.reason}")
            return _read_body(response.raw, file, progress)
    except (requests.Timeout, urllib3.exceptions.ReadTimeoutError) as error:
        raise _PassingFaultError(f"no answer for {TIMEOUT_SECONDS:g} s") from error
    except urllib3.exceptions.ProtocolError as error:
        raise _PassingFaultError("the connection broke part of the way through") from error
    except requests.exceptions.SSLError as error:
        raise BadCopyError(f"no secure connection ({_root_cause(error)})") from error
    except requests.exceptions.ProxyError as error:
        raise _PassingFaultError(f"the proxy failed ({_root_cause(error)})") from error
    except requests.ConnectionError as error:
        raise _PassingFaultError(f"no connection ({_root_cause(error)})") from error
    except (OSError, ValueError, urllib3.exceptions.HTTPError) as error:
        raise BadCopyError(without_password(str(error))) from error


def _drop_redirect_body(response: "requests.Response", **_: object) -> None:
    """Left open, a redirect's body would be read whole by requests, whatever its size."""
    if response.is_redirect:
        response.close()


def _read_body(body: "urllib3.HTTPResponse", file: PublishedFile, progress: bool) -> bytes:
    """Take the bytes as sent: some servers call a .gz file's own packing `Content-Encoding: gzip`."""
    from tqdm import tqdm

    file.check_size(body.length_remaining or 0)
    received = bytearray()
    started = time.monotonic()
    with tqdm(
        desc=file.name,
        total=body.length_remaining,
        unit="B",
        unit_scale=True,
        delay=0.3,
        leave=False,
        disable=None if progress else True,  # None: only on a terminal
    ) as bar:
        while chunk := body.read1(1 << 16, decode_content=False):
            received += chunk
            bar.update(len(chunk))
            file.check_size(len(received))
            # A trickle never trips the timeout, and would never end.
            allowed = TIMEOUT_SECONDS + len(received) / SLOWEST_BYTES_PER_SECOND
            if time.monotonic() - started > allowed:
                raise BadCopyError(f"slower than {SLOWEST_BYTES_PER_SECOND:,} bytes a second")
    return bytes(received)


def _root_cause(error: BaseException) -> str:
    """Find 'Connection refused' or the like under the layers that requests wraps around it."""
    while cause := error.__cause__ or error.__context__:
        error = cause
    return without_password(getattr(error, "strerror", None) or str(error))
