"""`knn` as a process: what it imports, its caches, signals, pipes and a full disk."""

import os
import random
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

SMALL_MNIST = "sweep-k --dataset mnist --train-rows 3000 --test-rows 300 --search pruned"
HEAVY = {"numpy", "numba", "matplotlib", "pandas", "requests", "sklearn", "distributed", "tqdm"}


@pytest.fixture
def start(process, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(words, cache=None, **more):
        environment = os.environ | ({"KNN_DATA_DIR": str(cache)} if cache else {})
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen([*process, *words.split()], env=environment, **streams | more)

    return run


def finish(started):
    _, complaint = started.communicate(timeout=240)
    return started.returncode, complaint


@pytest.mark.parametrize(
    ("words", "allowed"),
    [
        ("--help", set()),
        ("sweep-k --help", {"numpy"}),
        ("evaluate --dataset iris", {"numpy", "pandas"}),
        ("evaluate --dataset mnist --train-rows 50 --test-rows 5", {"numpy"}),
    ],
)
def test_only_what_a_job_needs_is_imported(start, monkeypatch, words, allowed):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    code, log = finish(start(words))
    assert code == 0
    assert {line.rpartition("|")[2].strip() for line in log.splitlines()} & HEAVY == allowed


def test_eight_first_runs_share_a_cache_which_then_heals(start, tmp_path):
    cache = tmp_path / "cache"
    runs = [start(f"{SMALL_MNIST} --no-plot --out {n}", cache) for n in range(8)]
    assert [finish(run)[0] for run in runs] == [0] * 8
    (expected,) = {Path(f"{n}.csv").read_bytes() for n in range(8)}

    (kernel,) = (cache / "kernels").glob("search_tiles*")
    whole = kernel.read_bytes()
    middle = len(whole) // 2
    for damaged in (
        whole[:middle],
        whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :],
    ):
        kernel.write_bytes(damaged)
        assert finish(start(f"{SMALL_MNIST} --no-plot --out again", cache))[0] == 0
        assert Path("again.csv").read_bytes() == expected
        assert kernel.read_bytes() != damaged
    rebuilt = kernel.stat().st_ino
    finish(start(f"{SMALL_MNIST} --no-plot", cache))
    assert kernel.stat().st_ino == rebuilt


def test_no_writable_cache(start, tmp_path):
    (tmp_path / "file").touch()
    assert finish(start(f"{SMALL_MNIST} --out a", tmp_path / "file" / "cache"))[0] == 0
    assert Path("a.png").exists()


def test_killed_runs_leave_whole_files(start):
    words = "sweep-k --dataset wine --out a"
    began = time.monotonic()
    finish(start(words))
    duration, rng = time.monotonic() - began, random.Random(0)
    expected = {path: path.read_bytes() for path in Path().glob("a.*")}
    assert len(expected) == 3
    for _ in range(6):
        run = start(words)
        time.sleep(rng.uniform(0.5, 1) * duration)
        run.kill()
        finish(run)
        assert {path: path.read_bytes() for path in expected} == expected


def test_a_full_disk_keeps_every_earlier_file(start):
    finish(start("sweep-k --dataset iris --out a"))
    earlier = {path: path.read_bytes() for path in Path().iterdir()}

    def room_for_the_csv_alone():
        resource.setrlimit(resource.RLIMIT_FSIZE, (8000, 8000))

    code, complaint = finish(
        start("sweep-k --dataset wine --out a", preexec_fn=room_for_the_csv_alone)
    )
    assert (code, "a.png" in complaint, "Traceback" in complaint) == (4, True, False)
    assert {path: path.read_bytes() for path in Path().iterdir()} == earlier


def test_ctrl_c(start):
    run = start("predict --dataset iris --input -", stdin=subprocess.PIPE)
    run.stdin.write("1,2,3,4\n" * 50_000)  # more than a pipe holds, so knn is now at work
    run.send_signal(signal.SIGINT)
    assert run.wait(60) == 130
    assert run.stderr.read().strip() == "Interrupted."


@pytest.mark.parametrize("words", ["evaluate --dataset iris --quiet", "fetch --list", "--help"])
def test_a_closed_pipe_is_quiet(start, words):
    reader, writer = os.pipe()
    os.close(reader)
    assert finish(start(words, stdout=writer)) == (0, "")
    os.close(writer)


@pytest.mark.parametrize(
    ("library", "use", "extra"),
    [
        ("sklearn", "from knncli import KNNClassifier", "sklearn"),
        ("distributed", "from knncli.__main__ import main; main()", "dask"),
    ],
)
def test_a_missing_extra_prints_its_install_command(library, use, extra):
    code = f"import sys; sys.modules[{library!r}] = None; {use}"
    words = ["evaluate", "--dataset", "iris", "--scheduler", "local"]
    done = subprocess.run([sys.executable, "-c", code, *words], capture_output=True, text=True)
    assert f'pip install ".[{extra}]"' in done.stderr


@pytest.mark.parametrize(
    ("typed", "offered"), [("--dataset f", "fashion-mnist"), ("--metric l1,co", "l1,cosine")]
)
def test_shell_completion(start, monkeypatch, typed, offered):
    monkeypatch.setenv("_KNN_COMPLETE", "bash_complete")
    monkeypatch.setenv("COMP_WORDS", f"knn sweep-k {typed}")
    monkeypatch.setenv("COMP_CWORD", "3")
    assert start("").communicate()[0].split() == [f"plain,{offered}"]
