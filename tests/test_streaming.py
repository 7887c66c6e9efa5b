"""Output that is made chunk by chunk is still atomic, and stops when its reader leaves."""

import errno
import io
import sys

import pytest

from knncli.cli import output
from knncli.errors import InputError


def test_chunks_make_one_file(tmp_path):
    output.write_files({tmp_path / "a": iter([b"one\n", b"two\n"]), tmp_path / "b": b"whole"})
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {
        "a": b"one\ntwo\n",
        "b": b"whole",
    }


def test_a_failure_between_chunks_leaves_the_old_file_and_no_draft(tmp_path):
    def chunks():
        yield b"new"
        raise InputError("A later row is bad.")

    (tmp_path / "a").write_bytes(b"old")
    with pytest.raises(InputError):
        output.write_files({tmp_path / "a": chunks()})
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_no_chunk_is_made_after_the_reader_has_left(monkeypatch):
    class Pipe(io.BytesIO):
        def write(self, content):
            if self.tell():
                raise OSError(errno.EPIPE, "Broken pipe")
            return super().write(content)

    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(Pipe()))
    chunks = iter([b"1\n", b"2\n", b"3\n"])
    output.show(chunks)
    assert list(chunks) == [b"3\n"]


def test_every_chunk_for_a_terminal_is_made_printable(monkeypatch):
    class Terminal(io.BytesIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(screen := Terminal()))
    output.show(iter([b"a\n", b"\x1b[2J\n"]))
    assert screen.getvalue().splitlines() == [b"a", rb"\x1b[2J"]
