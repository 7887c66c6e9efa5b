"""The cache of the built-in image sets, and the downloads that fill it.

The cache holds each file unpacked. Beside it lies a seal: the SHA-256 that it was verified
against, and its CRC-32, which notices later damage in a fraction of the time of hashing it again.

pooch is not used. It bounds neither the size nor the time of a download, takes no lock, hashes
every file on every use, and undoes `Content-Encoding: gzip`, which spoils the hash of a .gz file.
"""

import gzip
import hashlib
import io
import math
import mmap
import os
import re
import time
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from knncli import __version__
from knncli.console import Note
from knncli.errors import InputError, ResourceError
from knncli.files import cache_folder, write_atomically
from knncli.io.registry import EMBEDDED, Entry

TIMEOUT_SECONDS = 10.0
RETRY_PAUSES = (0.5, 2.0)
SLOWEST_BYTES_PER_SECOND = 2_000
_TRANSIENT_STATUSES = {408, 429, 500, 502, 503, 504}


class _BadCopyError(Exception):
    """A source did not supply the published file. The message is the reason."""


class _TransientError(_BadCopyError):
    """A failure that may be gone in a moment."""


@dataclass(frozen=True)
class _File:
    """One of the four IDX files of an image set, and its `path` in the cache."""

    array: str
    path: Path
    shape: tuple[int, ...]
    sha256: str

    @property
    def size_limit(self) -> int:
        """The unpacked size, with room for what gzip adds to data that it cannot shrink."""
        return math.prod(self.shape) * 101 // 100 + 4096

    def check_size(self, size: int) -> None:
        if size > self.size_limit:
            raise _BadCopyError("larger than the published file")

    def verified(self, copy: bytes) -> bytes:
        """Check and unpack a copy that is plain, gzipped, or gzipped again by a server."""
        is_genuine = False
        for _ in range(3):
            self.check_size(len(copy))
            is_genuine = is_genuine or hashlib.sha256(copy).hexdigest() == self.sha256
            if not copy.startswith(b"\x1f\x8b"):
                break
            try:
                copy = gzip.GzipFile(fileobj=io.BytesIO(copy)).read(self.size_limit + 1)
            except (EOFError, zlib.error, gzip.BadGzipFile) as error:
                raise _BadCopyError("cut short or damaged") from error
        if is_genuine:
            return copy
        if copy.lstrip().startswith(b"<"):
            raise _BadCopyError("a web page, not the data")
        raise _BadCopyError("not the published file (its SHA-256 differs)")

    def cached(self) -> memoryview | None:
        """Map the cached content into memory, or give None if it is absent or damaged."""
        try:
            seal = self.path.with_suffix(".seal").read_bytes()
            with self.path.open("rb") as stream:
                content = memoryview(mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ))
        except (OSError, ValueError):  # an empty file cannot be mapped
            return None
        return content if len(content) <= self.size_limit and seal == self._seal(content) else None

    def report_damage(self, note: Note) -> None:
        if self.path.with_suffix(".seal").exists() and not self.cached():
            note(f"The cached {self.path} is damaged; replacing it.")

    def keep(self, content: bytes) -> None:
        # The seal lands last, so a file that has one was once whole.
        write_atomically({self.path: content, self.path.with_suffix(".seal"): self._seal(content)})

    def _seal(self, content: bytes | memoryview) -> bytes:
        return f"{self.sha256} {zlib.crc32(content):08x}\n".encode()


def image_arrays(entry: Entry, note: Note, *, progress: bool = True) -> dict[str, np.ndarray]:
    """Give x_train, y_train, x_test and y_test, read-only. The first use fills the cache."""
    arrays = {}
    for file in _files(entry):
        content: bytes | memoryview | None = file.cached()
        if content is None and entry.mirrors:
            _fill_cache(entry, entry.mirrors, note, progress)
            content = file.path.read_bytes()
        content = content or _unpack_embedded(entry, file, note)
        values = np.frombuffer(content, np.uint8, offset=4 + 4 * len(file.shape))  # past the header
        arrays[file.array] = values.reshape(file.shape)
    return arrays


def fetch(entry: Entry, note: Note, *, source: str | None = None, progress: bool = True) -> Path:
    """Make sure that a set is here and whole, and return where it is.

    `source` is a folder or an address that replaces the mirrors.
    """
    if source is not None and not _is_address(source) and not Path(source).is_dir():
        raise InputError(f"--from needs a folder or an http(s) address, and '{source}' is neither.")
    if entry.mirrors:
        if not is_cached(entry):
            _fill_cache(entry, (source,) if source else entry.mirrors, note, progress)
        return _folder(entry)
    if source:
        note(f"{entry.name} comes with knn, so --from is not needed for it.")
    if entry.table:
        if hashlib.sha256(entry.table.read_bytes()).hexdigest() not in entry.sha256:
            raise _damaged_install(entry.table)
        return entry.table
    for file in _files(entry):
        _unpack_embedded(entry, file, note)
    return EMBEDDED / entry.name


def is_cached(entry: Entry) -> bool:
    return all(file.cached() for file in _files(entry))


def _folder(entry: Entry) -> Path:
    return cache_folder() / "datasets" / entry.name


def _files(entry: Entry) -> list[_File]:
    folder, (train, test), sha256 = _folder(entry), entry.rows, entry.sha256
    return [
        _File("x_train", folder / "train-images-idx3-ubyte", (train, 28, 28), sha256[0]),
        _File("y_train", folder / "train-labels-idx1-ubyte", (train,), sha256[1]),
        _File("x_test", folder / "t10k-images-idx3-ubyte", (test, 28, 28), sha256[2]),
        _File("y_test", folder / "t10k-labels-idx1-ubyte", (test,), sha256[3]),
    ]


def _unpack_embedded(entry: Entry, file: _File, note: Note) -> bytes:
    """Verify and cache a file. Processes that race here write the same bytes, so need no lock."""
    path = EMBEDDED / entry.name / f"{file.path.name}.gz"
    try:
        content = file.verified(path.read_bytes())
    except (_BadCopyError, OSError) as error:
        raise _damaged_install(path) from error
    with suppress(OSError):  # the cache only saves time here
        if not file.cached():
            file.report_damage(note)
            file.keep(content)
    return content


def _damaged_install(path: Path) -> ResourceError:
    return ResourceError(f"The embedded {path} is damaged. Reinstall knncli.")


def _fill_cache(entry: Entry, sources: tuple[str, ...], note: Note, progress: bool) -> None:
    from filelock import FileLock, Timeout

    for file in _files(entry):
        file.report_damage(note)
    way_out = (
        "Put its four files in a folder by other means, then run: "
        f"knn fetch {entry.name} --from FOLDER"
    )
    if _is_address(sources[0]) and os.environ.get("KNN_OFFLINE", "") not in ("", "0"):
        raise ResourceError(
            f"{entry.name} is not in the cache, and KNN_OFFLINE forbids downloads. {way_out}"
        )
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
        lacking = [file for file in _files(entry) if not file.cached()]
        if lacking and _is_address(source):
            note(f"Downloading {entry.name} from {_without_password(source)}")
        try:
            for file in lacking:
                if _is_address(source):
                    file.keep(_download(source, file, progress))
                else:
                    file.keep(_read_from_folder(Path(source), file))
            return []
        except _BadCopyError as reason:
            failures.append(_without_password(f"{source}: {file.path.name}: {reason}"))
    return failures


def _is_address(source: str) -> bool:
    return source.lower().startswith(("http://", "https://"))


def _without_password(text: str) -> str:
    return re.sub(r"//[^/\s]*@", "//", text)


def _read_from_folder(folder: Path, file: _File) -> bytes:
    from knncli.io.arrays import find_idx_files

    reason = "not found"
    for path in find_idx_files(folder).get(file.array, []):
        try:
            file.check_size(path.stat().st_size)
            return file.verified(path.read_bytes())
        except (_BadCopyError, OSError) as error:
            reason = str(error)
    raise _BadCopyError(reason)


def _download(mirror: str, file: _File, progress: bool) -> bytes:
    url = f"{mirror.rstrip('/')}/{file.path.name}.gz"
    for pause in RETRY_PAUSES:
        with suppress(_TransientError):
            return file.verified(_get(url, file, progress))
        time.sleep(pause)
    return file.verified(_get(url, file, progress))


def _get(url: str, file: _File, progress: bool) -> bytes:
    import requests
    import urllib3

    def drop_redirect_body(response: requests.Response, **_: object) -> None:
        if response.is_redirect:  # left open, it would be read whole, whatever its size
            response.close()

    try:
        with requests.get(
            url,
            headers={"User-Agent": f"knncli/{__version__}", "Accept-Encoding": "identity"},
            stream=True,
            timeout=TIMEOUT_SECONDS,
            hooks={"response": drop_redirect_body},
        ) as response:
            if (status := response.status_code) != 200:
                fault = _TransientError if status in _TRANSIENT_STATUSES else _BadCopyError
                raise fault(f"HTTP {status} {response.reason}")
            return _read_body(response.raw, file, progress)
    except (requests.Timeout, urllib3.exceptions.ReadTimeoutError) as error:
        raise _TransientError(f"no answer for {TIMEOUT_SECONDS:g} s") from error
    except urllib3.exceptions.ProtocolError as error:
        raise _TransientError("the connection broke part of the way through") from error
    except requests.exceptions.SSLError as error:
        raise _BadCopyError(f"no secure connection ({_root_cause(error)})") from error
    except requests.exceptions.ProxyError as error:
        raise _TransientError(f"the proxy failed ({_root_cause(error)})") from error
    except requests.ConnectionError as error:
        raise _TransientError(f"no connection ({_root_cause(error)})") from error
    except (OSError, ValueError, urllib3.exceptions.HTTPError) as error:
        raise _BadCopyError(str(error)) from error


def _read_body(body: Any, file: _File, progress: bool) -> bytes:
    """Read urllib3's response as it was sent, in bounded time and memory."""
    from tqdm import tqdm

    file.check_size(body.length_remaining or 0)
    received = bytearray()
    started = time.monotonic()
    with tqdm(
        desc=file.path.name,
        total=body.length_remaining,
        unit="B",
        unit_scale=True,
        delay=0.3,
        leave=False,
        disable=None if progress else True,  # None: only on a terminal
    ) as bar:
        # Some servers call a .gz file's own packing `Content-Encoding: gzip`.
        while chunk := body.read1(1 << 16, decode_content=False):
            received += chunk
            bar.update(len(chunk))
            file.check_size(len(received))
            # A trickle never trips the timeout, and would never end.
            allowed = TIMEOUT_SECONDS + len(received) / SLOWEST_BYTES_PER_SECOND
            if time.monotonic() - started > allowed:
                raise _BadCopyError(f"slower than {SLOWEST_BYTES_PER_SECOND:,} bytes a second")
    return bytes(received)


def _root_cause(error: BaseException) -> str:
    """Find 'Connection refused' or the like under the layers that requests wraps around it."""
    while cause := error.__cause__ or error.__context__:
        error = cause
    return getattr(error, "strerror", None) or str(error)
