import csv
import io
import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from knncli.cli.app import run_command
from knncli.search import index, methods

# Kernels are named after their source, so test runs can safely share what they compiled.
os.environ["KNN_DATA_DIR"] = str(Path(__file__).parent.parent / ".pytest_cache" / "knn")
os.environ["KNN_OFFLINE"] = "1"


@dataclass
class Finished:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)

    @property
    def csv(self):
        assert self.code == 0, self.err
        return list(csv.DictReader(io.StringIO(self.out)))

    def column(self, name):
        return [row[name] for row in self.json["rows"]]


@pytest.fixture
def knn(tmp_path, monkeypatch, capsys):
    """Runs the command in this process, in an empty folder: `knn("evaluate --k 3", path)`."""
    monkeypatch.chdir(tmp_path)

    def run(words, *more):
        capsys.readouterr()
        code = run_command([*words.split(), *map(str, more)])
        return Finished(code, *capsys.readouterr())

    return run


@pytest.fixture
def process():
    """The start of a command line that runs `knn` as a process of its own."""
    return [sys.executable, "-m", "knncli"]


@pytest.fixture
def table(tmp_path):
    """Writes a CSV from a header and rows, and returns its name."""

    def write(name, header, rows):
        with (tmp_path / name).open("w", newline="", encoding="utf-8") as stream:
            csv.writer(stream).writerows([header.split(","), *rows])
        return name

    return write


@pytest.fixture(params=["numpy-scan", "numpy-pruned", "scan", "kdtree", "pruned"])
def method(request, monkeypatch):
    """Forces each search method in turn, and returns the value for `search` that leads to it.

    Only the estimates of cost are changed, so a method still serves no metric that it should not.
    """
    is_numpy = request.param.startswith("numpy")
    monkeypatch.setattr(index, "NUMPY_BUDGET", float("inf") if is_numpy else 0)
    if request.param == "numpy-pruned":
        monkeypatch.setattr(methods.Bounded, "cost", lambda *job, **trial: 0)
    yield {"numpy-scan": "scan", "numpy-pruned": "auto"}.get(request.param, request.param)
    from knncli.jit.machine import _loaded

    # The plain compile gives the right answers too, and would hide a kernel that cannot be stored.
    assert {type(owner).__name__ for _, owner in _loaded.values()} <= {"ExecutionEngine"}
