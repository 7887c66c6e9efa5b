"""The embedded sets, their cache, and `knn fetch` without a network."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
from click.shell_completion import ShellComplete
from click.testing import CliRunner
from knncli.cli.fetch import command

from knncli.errors import InputError, ResourceError
from knncli.io import fetch
from knncli.io.registry import EMBEDDED, REGISTRY

MNIST = REGISTRY["mnist"]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("KNN_DATA_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("KNN_OFFLINE", "1")
    return tmp_path / "cache"


def run(*arguments):
    return CliRunner().invoke(command, arguments, catch_exceptions=False)


def assert_is_mnist(arrays):
    assert arrays["x_train"].shape == (60_000, 28, 28)
    assert arrays["y_train"][:5].tolist() == [5, 0, 4, 1, 9]
    assert arrays["y_test"][:5].tolist() == [7, 2, 1, 0, 4]
    difference = arrays["x_test"][0].astype(int) - arrays["x_train"][53843]
    assert np.sum(difference**2) == 457766


def test_a_warm_run_needs_only_the_cache(monkeypatch, tmp_path):
    assert_is_mnist(fetch.image_arrays(MNIST, pytest.fail))
    monkeypatch.setattr(fetch, "EMBEDDED", tmp_path / "nowhere")
    assert_is_mnist(fetch.image_arrays(MNIST, pytest.fail))


def test_every_kind_of_damage_is_noticed_and_repaired(cache):
    fetch.image_arrays(MNIST, pytest.fail)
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
        notes = []
        assert_is_mnist(fetch.image_arrays(MNIST, notes.append))
        assert notes == [f"The cached {path} is damaged; replacing it."]
        assert path.read_bytes() == whole


def test_embedded_sets_run_without_a_writable_cache(cache):
    cache.write_text("a file in the folder's place stops even root")
    assert_is_mnist(fetch.image_arrays(MNIST, pytest.fail))


def test_processes_share_one_cold_cache_and_import_no_network_library(cache):
    script = (
        "import sys; from knncli.io import fetch, registry\n"
        "arrays = fetch.image_arrays(registry.REGISTRY['mnist'], print)\n"
        "print(arrays['x_train'].sum(), {'requests', 'filelock', 'tqdm'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script]
    children = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(4)]
    assert [child.communicate()[0] for child in children] == ["1567298545 set()\n"] * 4
    assert len(list((cache / "datasets/mnist").iterdir())) == 8  # four files and their seals


def test_fetch_verifies_every_embedded_set():
    names = [name for name, entry in REGISTRY.items() if not entry.mirrors]
    lines = run(*names).stdout.splitlines()
    assert [line.split(",")[0] for line in lines] == [f"{name}: verified" for name in names]


@pytest.mark.parametrize("name", ["iris", "mnist"])
def test_a_damaged_install_is_reported_and_never_cached(name, cache, tmp_path, monkeypatch):
    shutil.copytree(EMBEDDED, tmp_path / "embedded")
    for module in ("fetch", "registry"):
        monkeypatch.setattr(f"knncli.io.{module}.EMBEDDED", tmp_path / "embedded")
    for file in ("iris.csv", "mnist/train-images-idx3-ubyte.gz"):
        (tmp_path / "embedded" / file).unlink()
        (tmp_path / "embedded" / file).write_bytes((EMBEDDED / file).read_bytes()[:1000])
    with pytest.raises(ResourceError, match="Reinstall"):
        run(name)
    assert not cache.exists()


def test_the_list_and_the_credits_file_credit_every_set():
    listing, credits = run("--list").stdout, (EMBEDDED / "CREDITS.md").read_text()
    assert listing.count("to download") == 2
    for entry in REGISTRY.values():
        assert f"{entry.credit}. Licence: {entry.licence}" in listing
        assert entry.mirrors or f"{entry.credit} | [{entry.licence}]" in credits


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["mnist", "fashion_mnist"], "Did you mean 'fashion-mnist'"),
        ([], "Name a data set"),
        (["kmnist", "--from", "no/such/folder"], "a folder or an http"),
    ],
)
def test_bad_requests_are_refused_before_any_work(arguments, message, cache):
    with pytest.raises(InputError, match=message):
        run(*arguments)
    assert not cache.exists()


def test_names_complete_in_the_shell():
    completions = ShellComplete(command, {}, "fetch", "").get_completions(["iris"], "fa")
    assert [completion.value for completion in completions] == ["fashion-mnist"]
