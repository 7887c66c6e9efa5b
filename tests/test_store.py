"""The embedded sets, their cache, and `knn fetch` without a network."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

import knncli
from knncli.io.registry import EMBEDDED, REGISTRY


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("KNN_DATA_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("KNN_OFFLINE", "1")
    return tmp_path / "cache"


def assert_mnist_loads():
    data = knncli.load("mnist")
    assert data.train.features.shape == (60_000, 784)
    assert data.train.targets[:5].tolist() == [5, 0, 4, 1, 9]
    assert data.test.targets[:5].tolist() == [7, 2, 1, 0, 4]
    difference = data.test.features[0].astype(int) - data.train.features[53843]
    assert np.sum(difference**2) == 457766


def test_a_warm_run_needs_only_the_cache(monkeypatch, tmp_path, capsys):
    assert_mnist_loads()
    monkeypatch.setattr("knncli.io.fetch.EMBEDDED", tmp_path / "nowhere")
    assert_mnist_loads()
    assert capsys.readouterr() == ("", "")


def test_every_kind_of_damage_is_noticed_and_repaired(cache, capsys):
    assert_mnist_loads()
    path = cache / "datasets/mnist/t10k-labels-idx1-ubyte"
    whole, seal = path.read_bytes(), path.with_suffix(".seal")
    for damage in (
        lambda: path.write_bytes(whole[:8] + b"\x03" + whole[9:]),
        lambda: path.write_bytes(whole[:100]),
        lambda: path.write_bytes(b""),
        lambda: seal.write_bytes(b"\xff"),
        path.unlink,
    ):
        damage()
        assert_mnist_loads()
        (note,) = capsys.readouterr().err.splitlines()
        assert note.endswith(f"The cached {path} is damaged; replacing it.")
        assert path.read_bytes() == whole


def test_embedded_sets_run_without_a_writable_cache(cache, capsys):
    cache.write_text("a file in the folder's place stops even root")
    assert_mnist_loads()
    assert capsys.readouterr() == ("", "")


def test_processes_share_one_cold_cache_and_import_nothing_heavy(cache):
    script = (
        "import sys, knncli\n"
        "total = knncli.load('mnist').train.features.sum()\n"
        "print(total, {'requests', 'filelock', 'tqdm', 'pandas', 'PIL'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script]
    children = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(4)]
    assert [child.communicate()[0] for child in children] == ["1567298545 set()\n"] * 4
    assert len(list((cache / "datasets/mnist").iterdir())) == 8  # four files and their seals


def test_fetch_verifies_every_embedded_set(knn):
    names = [name for name, entry in REGISTRY.items() if not entry.mirrors]
    lines = knn("fetch", *names).out.splitlines()
    assert [line.split(",")[0] for line in lines] == [f"{name}: verified" for name in names]


@pytest.mark.parametrize("name", ["iris", "mnist"])
def test_a_damaged_install_is_reported_and_never_cached(knn, name, cache, tmp_path, monkeypatch):
    shutil.copytree(EMBEDDED, tmp_path / "embedded")
    for module in ("fetch", "registry"):
        monkeypatch.setattr(f"knncli.io.{module}.EMBEDDED", tmp_path / "embedded")
    for file in ("iris.csv", "mnist/train-images-idx3-ubyte.gz"):
        (tmp_path / "embedded" / file).unlink()
        (tmp_path / "embedded" / file).write_bytes((EMBEDDED / file).read_bytes()[:1000])
    done = knn("fetch", name)
    assert done.code == 4 and "Reinstall" in done.err
    assert not cache.exists()


def test_the_list_and_the_credits_file_credit_every_set(knn):
    listing, credits = knn("fetch --list").out, (EMBEDDED / "CREDITS.md").read_text()
    assert listing.count("to download") == 2
    for entry in REGISTRY.values():
        assert f"{entry.credit}. Licence: {entry.licence}" in listing
        assert entry.mirrors or f"{entry.credit} | [{entry.licence}]" in credits


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("mnist fashion_mnist", "Did you mean 'fashion-mnist'"),
        ("", "Name a data set"),
        ("kmnist --from no/such/folder", "a folder or an http"),
    ],
)
def test_bad_requests_are_refused_before_any_work(knn, arguments, message, cache):
    done = knn(f"fetch {arguments}")
    assert done.code == 2 and message in done.err
    assert not cache.exists()


def test_names_complete_in_the_shell(process):
    typed = {"_KNN_COMPLETE": "bash_complete", "COMP_WORDS": "knn fetch iris fa", "COMP_CWORD": "3"}
    done = subprocess.run(process, env=os.environ | typed, capture_output=True, text=True)
    assert done.stdout.split() == ["plain,fashion-mnist"]
