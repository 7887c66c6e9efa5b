"""`knn` as a process: what it imports, its caches, signals and the terminal."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

SMALL_MNIST = "sweep-k --dataset mnist --train-rows 3000 --test-rows 300 --search kdtree"
HEAVY = {"numpy", "numba", "matplotlib", "pandas", "requests", "scipy", "sklearn", "distributed", "tqdm"}  # fmt: skip
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals or terminals")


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
        ("sweep-k --dataset mnist --train-rows 50 --test-rows 5", {"numpy", "matplotlib"}),
    ],
)
def test_only_what_a_job_needs_is_imported(start, monkeypatch, words, allowed):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    code, log = finish(start(words))
    assert code == 0
    assert {line.rpartition("|")[2].strip() for line in log.splitlines()} & HEAVY == allowed


def test_a_profiler_sees_the_whole_job_and_an_ordinary_exit(tmp_path):
    import pstats

    words = "-m cProfile -o profile -m knncli sweep-k --dataset mnist --train-rows 50 --test-rows 5"
    subprocess.run([sys.executable, *words.split()], cwd=tmp_path, check=True, capture_output=True)
    functions = {name for _, _, name in pstats.Stats(str(tmp_path / "profile")).stats}
    # Python 3.13's profiler leaves out the chart's outer calls, so this names an inner one.
    assert {"make_experiment", "classify", "add_grid", "write_files"} <= functions


def test_parallel_first_runs_share_a_cache_which_then_heals(start, tmp_path):
    cache = tmp_path / "cache"
    runs = [start(f"{SMALL_MNIST} --no-plot --out {n}", cache) for n in range(4)]
    assert [finish(run)[0] for run in runs] == [0] * 4
    (expected,) = {Path(f"{n}.csv").read_bytes() for n in range(4)}

    (kernel,) = (cache / "kernels").glob("search_tree*")
    damaged = bytearray(kernel.read_bytes())
    damaged[len(damaged) // 2] ^= 1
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


@posix_only
@pytest.mark.parametrize(
    ("name", "code", "said"), [("SIGINT", 130, "Interrupted."), ("SIGTERM", 143, "")]
)
def test_a_signal_stops_it(start, name, code, said):
    def listen():  # a shell starts its background jobs with SIGINT ignored
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with start("predict --dataset iris --input -", stdin=subprocess.PIPE, preexec_fn=listen) as run:
        run.stdin.write("1,2,3,4\n" * 50_000)  # more than a pipe holds, so knn is now at work
        run.send_signal(getattr(signal, name))
        assert run.wait(60) == code
        assert run.stderr.read().strip() == said


@pytest.mark.parametrize("words", ["fetch --list", "--help", "--version"])
def test_a_closed_pipe_is_quiet(start, words):
    reader, writer = os.pipe()
    os.close(reader)
    assert finish(start(words, stdout=writer)) == (0, "")
    os.close(writer)


@posix_only
def test_a_terminal_gets_labels_as_text_and_is_asked_for_the_target(start):
    Path("t.csv").write_text("kind,x,y\n" + "\x1b[2J,1,2.5\nb,8,1.5\nb,7,1.25\n" * 12)
    Path("new.csv").write_text("kind,x,y\nb,1,2.5\n")
    ours, theirs = os.openpty()
    words = "predict --dataset t.csv --input new.csv"
    run = start(words, stdin=theirs, stdout=theirs, stderr=theirs)
    os.write(ours, b"1\n")
    assert run.wait(60) == 0
    screen = os.read(ours, 10_000).decode()
    assert "1. " in screen and "'kind'" in screen
    assert screen.endswith("prediction\r\n\\x1b[2J\r\n") and "\x1b" not in screen
    assert finish(start(words, stdin=subprocess.DEVNULL))[0] == 2
    os.close(ours), os.close(theirs)


def test_a_missing_extra_prints_its_install_command():
    code = "import sys; sys.modules['distributed'] = None; from knncli.__main__ import main; main()"
    words = ["evaluate", "--dataset", "iris", "--scheduler", "local"]
    done = subprocess.run([sys.executable, "-c", code, *words], capture_output=True, text=True)
    assert 'pip install ".[dask]"' in done.stderr


@pytest.mark.parametrize(
    ("typed", "offered"), [("--dataset f", "fashion-mnist"), ("--metric l1,cos", "l1,cosine")]
)
def test_shell_completion(start, monkeypatch, typed, offered):
    monkeypatch.setenv("_KNN_COMPLETE", "bash_complete")
    monkeypatch.setenv("COMP_WORDS", f"knn sweep-k {typed}")
    monkeypatch.setenv("COMP_CWORD", "3")
    assert start("").communicate()[0].split() == [f"plain,{offered}"]
