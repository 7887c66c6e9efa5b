"""The choice of a method, and the limits of the machine that it runs on."""

import os
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from knncli import resources
from knncli.search.index import Index
from knncli.search.metrics import parse_metric
from knncli.search.searcher import SearchOptions
from knncli.search.space import Space


def chosen(rows, queries, total_queries, metric="l2"):
    index = Index(Space(parse_metric(metric)), rows, SearchOptions(threads=2), total_queries)
    return type(index._method_for(queries, 10)).__name__


def test_the_choice_follows_the_total_work_and_not_what_ran_before():
    rows = np.random.default_rng(0).normal(size=(9000, 16))
    for _ in range(2):
        assert chosen(rows[:130], 15, total_queries=150) == "NumpyScan"
        assert chosen(rows, 1000, total_queries=10_000) == "Product"
        assert chosen(rows, 1000, total_queries=10**7) == "Pruned"
        assert chosen(rows[:130], 1, total_queries=None) == "NumpyScan"
        assert chosen(rows, 1000, total_queries=None) == "Pruned"


@pytest.mark.parametrize("metric", ["l1", "linf"])
def test_a_table_needs_nothing_compiled_for_l1_or_linf(metric):
    rows = np.random.default_rng(0).normal(size=(9000, 16))
    assert chosen(rows, 1000, 10_000, metric) == "Differences"
    assert chosen(rows, 1000, 10**7, metric) == "Pruned"


@pytest.mark.parametrize("metric", ["l1", "l2", "linf"])
def test_no_bounds_in_numpy_where_they_cannot_tell_the_rows_apart(metric):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(9000, 16)) + rng.integers(0, 3, (9000, 1)) * 1e9
    assert chosen(rows, 1000, 10_000, metric) == "Pruned"


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 64),
        ({"cpu.max": "max 100000"}, 64),
        ({"cpu.max": "150000 100000"}, 2),
        ({"cpu.max": "9900000 100000"}, 64),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
        ({"cpu/cpu.cfs_quota_us": "20000", "cpu/cpu.cfs_period_us": "100000"}, 1),
    ],
)
def test_a_containers_quota_limits_the_threads(files, cores, tmp_path, monkeypatch):
    (tmp_path / "cpu").mkdir()
    for name, content in files.items():
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(resources, "CONTROL_GROUPS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert resources.usable_cores() == cores


def test_the_memory_limit_needs_nothing_that_only_linux_has(tmp_path, monkeypatch):
    monkeypatch.delattr(os, "sysconf", raising=False)
    monkeypatch.delattr(psutil, "RLIMIT_AS", raising=False)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=8e9))
    monkeypatch.setattr(resources, "CONTROL_GROUPS", tmp_path)
    resources.check_fits_in_memory(10**6, 400, bytes_each=16)
    with pytest.raises(ValueError, match=r"9\.6 GB of memory, and there is 8\.0 GB"):
        resources.check_fits_in_memory(10**6, 600, bytes_each=16)
    (tmp_path / "memory.max").write_text("2000000000\n")
    with pytest.raises(ValueError, match=r"there is 2\.0 GB"):
        resources.check_fits_in_memory(10**6, 400, bytes_each=16)
