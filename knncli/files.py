"""Atomic writes, the record of which files were read, and the cache folder."""

import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from knncli.signals import signals_held

Content = bytes | Iterable[bytes]
"""It is a file's bytes, whole or as chunks that are made only as they are written."""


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
                    draft.unlink()


def draft_in(folder: Path) -> Path:
    return folder / f".knn-{os.urandom(8).hex()}.tmp"


@contextmanager
def blaming(place: Path | str) -> Iterator[None]:
    """Make a failure name what the user asked for, and not its draft."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(place)) from error
