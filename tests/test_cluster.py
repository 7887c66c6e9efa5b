"""`--scheduler`, against real Dask processes on loopback."""

import json
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from distributed import Client

SWEEP = "sweep-k --dataset data --k 1..9 --folds 6 --metric l1,l2 --no-plot --out"


@pytest.fixture
def expected(knn):
    rng = np.random.default_rng(0)
    Path("data").mkdir()
    np.save("data/x_train.npy", rows := rng.integers(0, 4, (3000, 4)).astype(float))
    np.save("data/y_train.npy", rng.integers(0, 3, 3000))
    np.save("data/x_test.npy", rows[:200] + 0.5)
    np.save("data/y_test.npy", rng.integers(0, 3, 200))
    assert knn(f"{SWEEP} alone").code == 0
    return Path("alone.csv").read_bytes()


@pytest.fixture
def cluster(tmp_path):
    """The scheduler's address, and its two workers."""
    started, address_file = [], tmp_path / "scheduler.json"

    def start(words):
        command = [
            sys.executable,
            "-m",
            "dask",
            *words.split(),
            "--host",
            "127.0.0.1",
            "--no-dashboard",
        ]
        command += ["--dashboard-address", "127.0.0.1:0", "--scheduler-file", str(address_file)]
        started.append(subprocess.Popen(command, stderr=subprocess.DEVNULL))

    try:
        start("scheduler --port 0")
        for _ in range(2):
            start("worker --nthreads 1 --no-nanny")
        with Client(scheduler_file=address_file, timeout=60) as client:
            client.wait_for_workers(2, timeout=60)
            yield json.loads(address_file.read_text())["address"], started[1:], client
    finally:
        for member in started:
            member.kill()
            member.wait()


def test_same_bytes_when_a_worker_is_killed_and_none_from_another_version(
    knn, process, expected, cluster
):
    address, workers, client = cluster
    assert knn(f"{SWEEP} spread --scheduler {address}").code == 0
    assert Path("spread.csv").read_bytes() == expected

    while any(client.has_what().values()):
        time.sleep(0.01)
    with subprocess.Popen([*process, *f"{SWEEP} hurt --scheduler {address}".split()]) as sweep:
        while not all(client.has_what().values()):  # until both workers hold training rows
            assert sweep.poll() is None
            time.sleep(0.002)
        workers[0].kill()
        assert sweep.poll() is None
        assert sweep.wait(120) == 0
    assert Path("hurt.csv").read_bytes() == expected

    while len(client.nthreads()) > 1:
        time.sleep(0.01)
    client.run(exec, "import knncli.search.cluster as module; module.__version__ = '0.0.1'", {})
    done = knn(f"{SWEEP} mixed --scheduler {address}")
    assert done.code == 4
    assert "A Dask worker has knncli 0.0.1" in done.err


def test_a_local_cluster_maps_the_folder(knn, process, expected):
    words = "sweep-k --dataset data --train-rows 100:2900 --no-plot --json"
    done = subprocess.run(
        [*process, *words.split(), "--scheduler", "local", "--quiet"],
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout == knn(words).out


def test_an_unreachable_scheduler(knn):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        done = knn(f"evaluate --dataset iris --scheduler tcp://127.0.0.1:{silent.getsockname()[1]}")
    assert done.code == 4
    assert "Cannot reach the Dask scheduler" in done.err
