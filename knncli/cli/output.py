"""The one path for all that leaves the process: files, devices, pipes and the terminal."""

import errno
import io
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import click

from knncli.console import Console
from knncli.errors import InputError
from knncli.files import Content, blaming, chunks_of, draft_in, drafting
from knncli.text import printable

_DESCRIPTOR = re.compile(r"/dev/(std(out|err)|fd/\d+)|/proc/(self|\d+)/fd/\d+")


@contextmanager
def standard_streams() -> Iterator[None]:
    """Let the streams take any text, and see that a dead one does not change the exit code."""
    for name in ("stdout", "stderr"):
        if (stream := getattr(sys, name)) is None:  # closed by the shell
            setattr(sys, name, io.TextIOWrapper(io.BytesIO()))
        elif isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    streams = sys.stdout, sys.stderr
    try:
        yield
    finally:
        for stream in streams:
            try:
                stream.flush()
            except OSError:  # Python would try again as it leaves, and then exit with 120
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def show(result: str | Content) -> None:
    """Write a report, or a file in chunks of whole lines, to standard output.

    Once the reader has left, no more chunks are made.
    """
    chunks = [_as_printed(result)] if isinstance(result, str) else chunks_of(result)
    if not isinstance(result, str) and sys.stdout.isatty():
        chunks = map(_made_printable, chunks)
    with blaming("Standard output"), _until_the_reader_leaves():
        for chunk in chunks:
            rest = memoryview(chunk)
            while rest:  # an unbuffered stream may take only a part
                rest = rest[sys.stdout.buffer.write(rest) or 0 :]
            sys.stdout.buffer.flush()


def error(message: str) -> None:
    for line in f"Error: {message}".split("\n"):
        Console().note(line)


def usage_error(problem: click.ClickException) -> None:
    problem.show(text := io.StringIO())
    for line in text.getvalue().splitlines():
        Console().note(line)


def about(failure: OSError) -> str:
    return f"{failure.filename or 'Input or output failed'}: {failure.strerror or failure}."


def write_files(contents: Mapping[Path, Content]) -> None:
    """Replace all the files or none. Devices, pipes and open streams are added to instead."""
    files = {path: content for path, content in contents.items() if not _is_stream(path)}
    with drafting(files):
        for path in files:  # it may have been opened in another program meanwhile
            with blaming(path):
                _try_opening(path)
        for path, content in contents.items():
            if path in files:
                continue
            if _is_same_file(path, 1):
                show(content)
                continue
            with blaming(path), path.open("ab") as stream:
                stream.writelines(chunks_of(content))


def check_outputs(outputs: Sequence[Path], inputs: Iterable[str]) -> None:
    """Refuse, before any long work, outputs that clash, hold an input or cannot be written."""
    # A folder of images may hold many files, and only an output that exists can be one of them.
    read, taken = list(_files_read(inputs)) if any(map(os.path.isfile, outputs)) else [], set()
    for path in outputs:
        try:
            final = Path(os.path.realpath(path))
            if os.path.normcase(final) in taken and not _is_stream(path):
                raise InputError(f"Two results would both be written to '{path}'. Rename one.")
            taken.add(os.path.normcase(final))
            if path.is_file() and any(os.path.samestat(path.stat(), other) for other in read):
                raise InputError(
                    f"'{path}' is an input and would be overwritten. Choose another name."
                )
            if path.is_dir() or (path.exists() and not os.access(path, os.W_OK)):
                raise OSError(0, "it is a folder" if path.is_dir() else "it is read-only")
            if not _is_stream(path):
                _try_opening(path)
                probe = draft_in(next(folder for folder in final.parents if folder.exists()))
                try:
                    probe.touch(exist_ok=False)
                finally:
                    with suppress(OSError):
                        probe.unlink()
        except OSError as failure:
            raise InputError(
                f"Cannot write '{path}': {failure.strerror}. Choose another place for the output."
            ) from failure


def _as_printed(report: str) -> bytes:
    text = f"{report}\n".replace("\n", os.linesep) if report else ""
    return text.encode(sys.stdout.encoding or "utf-8", "backslashreplace")


def _made_printable(chunk: bytes) -> bytes:
    lines = chunk.decode(errors="backslashreplace").removesuffix("\n").split("\n")
    return _as_printed("\n".join(map(printable, lines)))


def _files_read(inputs: Iterable[str]) -> Iterator[os.stat_result]:
    for name in inputs:
        with suppress(OSError):
            yield os.fstat(0) if name == "-" else Path(os.path.expanduser(name)).stat()


def _try_opening(path: Path) -> None:
    """On Windows, a file that Excel has open cannot be replaced."""
    try:
        path.open("r+b").close()
    except (FileNotFoundError, NotADirectoryError):
        pass
    except PermissionError as failure:
        advice = f"it is open in another program, so close {path.name} first"
        raise OSError(failure.errno, advice) from failure


def _is_stream(path: Path) -> bool:
    is_device = path.exists() and not path.is_file()
    is_ours = _is_same_file(path, 1) or _is_same_file(path, 2)
    return is_device or is_ours or bool(_DESCRIPTOR.fullmatch(path.as_posix()))


def _is_same_file(path: Path, descriptor: int) -> bool:
    try:
        status = path.stat()
        return status.st_ino != 0 and os.path.samestat(status, os.fstat(descriptor))
    except OSError:
        return False


@contextmanager
def _until_the_reader_leaves() -> Iterator[None]:
    try:
        yield
    except OSError as failure:
        if not is_closed_pipe(failure):
            raise


def is_closed_pipe(failure: OSError) -> bool:
    """A reader such as `head` may have seen enough. Windows reports that as EINVAL."""
    closed = (errno.EPIPE, errno.EINVAL) if sys.platform == "win32" else (errno.EPIPE,)
    return failure.errno in closed
