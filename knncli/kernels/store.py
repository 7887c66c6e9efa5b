"""Keep machine code in the cache folder, one file for each variant of a kernel.

numba's own cache cannot serve here. Reading it needs numba, whose import takes longer than most
searches, and it notices neither a damaged file nor an edit in another module.
"""

import hashlib
import os
import stat
from contextlib import suppress

from knncli.files import cache_folder, draft_in

CHECKSUM_BYTES = 32
# Each system has only some of these. Without the second, opening a named pipe would wait for ever.
_FLAGS = sum(getattr(os, name, 0) for name in ("O_NOFOLLOW", "O_NONBLOCK", "O_BINARY"))


def read(name: str) -> bytes:
    """Return the stored code, or raise `OSError` if it is missing, damaged or not to be trusted."""
    path = cache_folder() / "kernels" / name
    with os.fdopen(os.open(path, os.O_RDONLY | _FLAGS), "rb") as stream:
        if not _is_trusted(os.fstat(stream.fileno())):
            raise PermissionError(f"Another user can have written {path}.")
        checksum, code = stream.read(CHECKSUM_BYTES), stream.read()
    if checksum != _checksum(name, code):
        raise OSError(f"{path} is damaged.")
    return code


def write(name: str, code: bytes) -> None:
    """Replace whatever has that name in one step, and never write through a link."""
    folder = cache_folder() / "kernels"
    folder.mkdir(parents=True, exist_ok=True)
    if folder.is_symlink():
        raise PermissionError(f"{folder} is a link.")
    draft = draft_in(folder)
    try:
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | _FLAGS
        with os.fdopen(os.open(draft, flags, 0o644), "wb") as stream:
            stream.write(_checksum(name, code) + code)
        draft.replace(folder / name)
    finally:
        with suppress(OSError):  # most often it has become the entry
            draft.unlink()


def _is_trusted(status: os.stat_result) -> bool:
    """An entry is code, so it is run only if no one but this user or root can have written it."""
    if not hasattr(os, "geteuid"):  # Windows keeps permissions elsewhere
        return True
    is_shared = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return stat.S_ISREG(status.st_mode) and status.st_uid in (0, os.geteuid()) and not is_shared


def _checksum(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).digest()
