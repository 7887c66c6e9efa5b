"""The cache holds the registry's image sets unpacked, and checks them on every use.

Beside each file lies a seal: the SHA-256 that it was verified against, and its CRC-32, which
notices later damage in a fraction of the time that hashing it again would take.
"""

import hashlib
import mmap
import os
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from knncli.console import Note
from knncli.errors import InputError, ResourceError
from knncli.files import cache_folder, write_atomically
from knncli.io import idx
from knncli.io.checksums import SHA256
from knncli.io.published import BadCopyError, PublishedFile, published_files
from knncli.io.registry import EMBEDDED, Entry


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
            from knncli.io.download import download, without_password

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
    reason = "not found"
    for path in idx.find_files(folder).get(file.array, []):
        try:
            file.check_size(path.stat().st_size)
            return file.verified(path.read_bytes())
        except (BadCopyError, OSError) as error:
            reason = str(error)
    raise BadCopyError(reason)
