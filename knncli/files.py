"""Atomic writes and the cache folder."""

import os
import shutil
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

writing = threading.Lock()  # held while drafts exist, so that an interrupted process can wait


def cache_folder() -> Path:
    """Where data sets and compiled kernels are kept. It may not exist, or be writable."""
    from platformdirs import user_cache_dir

    chosen = os.environ.get("KNN_DATA_DIR") or user_cache_dir("knncli")
    return Path(os.path.expanduser(chosen))


def write_atomically(contents: Mapping[Path, bytes]) -> None:
    """Write every file whole, replacing none until all of them are safely on the disk."""
    drafts: dict[Path, Path] = {}
    writing.acquire()
    try:
        for path, content in contents.items():
            if path.exists() and not path.is_file():
                path.write_bytes(content)  # a device or pipe must not be replaced by a file
                continue
            final = path.resolve()  # write through a link, and leave the link
            final.parent.mkdir(parents=True, exist_ok=True)
            draft = drafts[final] = final.with_name(f".knn-{os.urandom(8).hex()}.tmp")
            with draft.open("xb") as stream:
                if final.exists():
                    shutil.copymode(final, draft)
                stream.write(content)
                stream.flush()
                os.fsync(stream.fileno())
        for final, draft in drafts.items():
            draft.replace(final)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        for draft in drafts.values():
            with suppress(OSError):  # most often it has become the final file
                draft.unlink()
        writing.release()
