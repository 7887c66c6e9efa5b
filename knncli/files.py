"""Atomic writes, the record of which files were read, and the cache folder."""

import os
import shutil
import signal
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

STOP_SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)
]


@contextmanager
def signals_held() -> Iterator[Callable[[], None]]:
    """Hold back Ctrl-C and its kin until the yielded function is called, or the block ends."""
    handlers: dict[int, Any] = {}
    held: list[int] = []

    def deliver() -> None:
        while held and threading.current_thread() is threading.main_thread():
            number = held.pop()
            handlers[number](number, None)

    try:
        if threading.current_thread() is threading.main_thread():
            for number in STOP_SIGNALS:
                if callable(handler := signal.getsignal(number)):
                    handlers[number] = handler
                    signal.signal(number, lambda caught, _: held.append(caught))
        yield deliver
    finally:
        for restored, original in handlers.items():
            signal.signal(restored, original)
        deliver()


Content = bytes | Iterable[bytes]
"""A file's bytes, whole or as chunks that are made only as they are written."""


class Folder(dict[Any, Any]):
    """The content of a new folder: for each path within it, its bytes or the path to copy."""


_files_read: ContextVar[list[Path]] = ContextVar("files_read")


@contextmanager
def recording_reads() -> Iterator[list[Path]]:
    """Collect the files that are read within the block, so that no output may replace one."""
    token = _files_read.set(read := list[Path]())
    try:
        yield read
    finally:
        _files_read.reset(token)


def record_reads(paths: Iterable[Path]) -> None:
    """Tell `recording_reads` of files that are about to be read."""
    _files_read.get([]).extend(paths)


def chunks_of(content: Content) -> Iterable[bytes]:
    return [content] if isinstance(content, bytes) else content


def cache_folder() -> Path:
    """Say where data sets and compiled kernels are kept. It may not exist, or be writable."""
    from platformdirs import user_cache_dir

    chosen = os.environ.get("KNN_DATA_DIR") or user_cache_dir("knncli")
    return Path(os.path.expanduser(chosen))


def write_atomically(contents: Mapping[Path, Content]) -> None:
    """Write every file whole, replacing none until all of them are safely on the disk."""
    with drafting(contents):
        pass


@contextmanager
def drafting(contents: Mapping[Path, Content]) -> Iterator[None]:
    """Write a draft beside each file. They replace the files only if the block ends well."""
    drafts: dict[Path, Path] = {}
    try:
        for path, content in contents.items():
            with blaming(path):
                final = path.resolve()  # write through a link, and leave the link
                final.parent.mkdir(parents=True, exist_ok=True)
                drafts[final] = draft_in(final.parent)
                if isinstance(content, Folder):
                    _fill(drafts[final], content)
                    continue
                with drafts[final].open("xb") as stream:
                    if final.exists():
                        shutil.copymode(final, drafts[final])
                    stream.writelines(chunks_of(content))
                    stream.flush()
                    os.fsync(stream.fileno())
        yield
        with signals_held():
            for final, draft in drafts.items():
                with blaming(final):
                    draft.replace(final)
    finally:
        with signals_held():
            for draft in drafts.values():
                with suppress(OSError):  # most often it has become the final file
                    shutil.rmtree(draft) if draft.is_dir() else draft.unlink()


def _fill(draft: Path, folder: Folder) -> None:
    draft.mkdir()
    for name, source in folder.items():
        (path := draft / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(source, bytes):
            path.write_bytes(source)
        elif source.is_dir():
            path.mkdir(exist_ok=True)
        else:  # a link that leads nowhere stays a link
            shutil.copy2(source, path, follow_symlinks=source.exists())


def draft_in(folder: Path) -> Path:
    return folder / f".knn-{os.urandom(8).hex()}.tmp"


@contextmanager
def blaming(place: Path | str) -> Iterator[None]:
    """Make a failure name what the user asked for, and not its draft."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(place)) from error


@dataclass(frozen=True)
class MappedFile:
    """How a file stood when it was mapped into memory."""

    path: Path
    size: int
    modified_ns: int

    @classmethod
    def at(cls, path: Path) -> "MappedFile":
        status = path.stat()
        return cls(path.absolute(), status.st_size, status.st_mtime_ns)

    def has_changed(self) -> bool:
        try:
            return self != MappedFile.at(self.path)
        except OSError:  # a file that is deleted or moved stays mapped as it was
            return False
