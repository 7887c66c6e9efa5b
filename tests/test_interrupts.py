"""Ctrl-C ends a search, a compile and a local cluster, and leaves nothing behind."""

import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import psutil
import pytest

from knncli import nearest, resources
from knncli.files import signals_held
from knncli.jit import lowering, machine
from knncli.search import compiled, pruned


@pytest.fixture
def ctrl_c():
    """Python's own handler, which a process started in the background does not have."""
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, earlier)


def test_an_interrupt_is_not_lost_in_a_destructor(ctrl_c):
    class Swallows:
        def __del__(self):
            signal.raise_signal(signal.SIGINT)

    steps = []
    with pytest.raises(KeyboardInterrupt), signals_held() as deliver:
        Swallows()
        steps.append("held")
        deliver()
        steps.append("lost")
    assert steps == ["held"]
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_a_compile_is_interrupted_in_the_calling_thread(ctrl_c, tmp_path, monkeypatch):
    monkeypatch.setenv("KNN_DATA_DIR", str(tmp_path))
    monkeypatch.setattr(machine, "_loaded", {})
    compilers, check = [], lowering._check_constants

    def interrupt(*arguments):
        compilers.append(threading.current_thread())
        signal.raise_signal(signal.SIGINT)
        check(*arguments)

    monkeypatch.setattr(lowering, "_check_constants", interrupt)
    rows = np.random.default_rng(0).normal(size=(3000, 9))
    with pytest.raises(KeyboardInterrupt):
        nearest(rows, rows, 1, search="scan", threads=2)
    assert compilers == [threading.main_thread()]
    assert not list(tmp_path.rglob("scan*"))  # it stopped before the end


@pytest.mark.parametrize("search", ["scan", "pruned"])
def test_a_slow_metric_is_searched_in_short_calls(search, monkeypatch):
    """Each call is planned to take a fraction of a second, and cutting them changes no result."""
    rows = np.random.default_rng(0).normal(size=(3000, 9))
    expected = nearest(rows, rows[:8], 5, metric="l0.5", search="scan", threads=1)
    calls, run = [], compiled.run
    monkeypatch.setattr(compiled, "run", lambda *a, **k: calls.append(1) or run(*a, **k))
    for module in (compiled, pruned):
        monkeypatch.setattr(module, "LONGEST_CALL", 1e6)
    found = nearest(rows, rows[:8], 5, metric="l0.5", search=search, threads=1)
    np.testing.assert_array_equal(found, expected)
    assert len(calls) >= 4


def test_leaving_early_ends_running_tasks_and_drops_the_others():
    begun, ended = [], threading.Semaphore(0)

    def work(item):
        begun.append(item)
        try:
            for _ in resources.unless_abandoned(range(60_000 if item else 0)):
                time.sleep(0.001)
        finally:
            ended.release()

    for _ in resources.in_threads(work, range(50), 2):
        while len(begun) < 3:
            time.sleep(0.001)
        break
    assert all(ended.acquire(timeout=20) for _ in range(3))
    assert sorted(begun) == [0, 1, 2]


LOCAL_CLUSTER = """
import signal, sys, numpy as np
from knncli.search.cluster import connect
from knncli.search.space import Space
from knncli.search.metrics import parse_metric
from knncli.search.api import open_searcher
from knncli.search.searcher import SearchOptions

for number in (signal.SIGINT, signal.SIGTERM):
    signal.signal(number, lambda *_: sys.exit(130))
rows = np.random.default_rng(0).random((20_000, 99))
with connect("local", 1) as client:
    options = SearchOptions("scan", cluster=client)
    searcher = open_searcher(Space(parse_metric("l0.5")), rows, options, total_queries=None)
    print(searcher.nearest(rows[7:8], 1).rows[0, 0], flush=True)
    searcher.nearest(rows, 1)
"""


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
@pytest.mark.parametrize("is_ctrl_c", [True, False])
def test_a_stopped_local_cluster_leaves_nothing(is_ctrl_c, tmp_path):
    """An address in Dask's own settings does not stop it from starting, either."""
    settings = {"TMPDIR": str(tmp_path), "DASK_SCHEDULER_ADDRESS": f"unix://{tmp_path}/unused"}
    with subprocess.Popen(
        [sys.executable, "-c", LOCAL_CLUSTER],
        env=os.environ | settings,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
    ) as job:
        try:
            assert job.stdout.readline() == b"7\n"
            (worker,) = psutil.Process(job.pid).children(recursive=True)  # and no semaphore tracker
            assert list(tmp_path.iterdir())
            time.sleep(0.3)
            # A terminal sends Ctrl-C to the whole group.
            os.killpg(job.pid, signal.SIGINT) if is_ctrl_c else job.terminate()
            assert (job.communicate(timeout=30)[1], job.returncode) == (b"", 130)
        finally:
            job.kill()
    assert not worker.is_running()
    assert not list(tmp_path.iterdir())
