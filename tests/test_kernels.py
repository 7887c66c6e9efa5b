"""Compiling, storing and loading kernels: trouble may cost a compile, but never the job."""

import os
import subprocess
import sys

import numba
import numpy as np
import pytest

from knncli import nearest
from knncli.jit import language, lowering, machine, quick
from knncli.jit.language import broadcast_pair, load_pairs, pair_products, store
from knncli.jit.machine import run
from knncli.kernels.bounds import place_points
from knncli.kernels.pixels import deskew_images

SIZE = language.PER_JOB
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs owners, modes and links")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty kernel cache."""
    monkeypatch.setenv("KNN_DATA_DIR", str(tmp_path))
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "numba"))
    return tmp_path / "kernels"


@pytest.fixture
def new_run(folder, monkeypatch):
    """Calls a small kernel as a new process would, checks it, and tells whether it compiled."""
    compiles, compile_kernel = [], lowering._compile
    monkeypatch.setattr(lowering, "_compile", lambda *a: compiles.append(1) or compile_kernel(*a))

    def call():
        monkeypatch.setattr(machine, "_loaded", {})
        compiles.clear()
        points = np.zeros((1, 2), np.int16)
        run(
            place_points,
            np.array([[3.0, 1e9]]),
            np.ones(2),
            np.full(2, 2.2),
            points,
            LARGEST=2**14 - 1,
        )
        assert points.tolist() == [[4, 2**14 - 1]]
        return bool(compiles)

    return call


def test_a_damaged_entry_is_replaced(new_run, folder):
    assert (new_run(), new_run()) == (True, False)
    (entry,) = folder.iterdir()
    whole = entry.read_bytes()
    for damaged in (b"", whole[:-9], whole[:99] + bytes([whole[99] ^ 1]) + whole[100:]):
        entry.write_bytes(damaged)
        assert (new_run(), new_run()) == (True, False)


@posix_only
def test_an_entry_that_others_can_write_is_not_run(new_run, folder):
    new_run()
    (entry,) = folder.iterdir()
    for mode in (0o664, 0o646):
        entry.chmod(mode)
        assert (new_run(), new_run()) == (True, False)


@posix_only
def test_what_is_stored_is_trusted_under_any_umask(new_run):
    earlier = os.umask(0)
    try:
        assert (new_run(), new_run()) == (True, False)
    finally:
        os.umask(earlier)


@posix_only
def test_a_link_is_neither_run_nor_written_through(new_run, folder, tmp_path):
    new_run()
    (entry,) = folder.iterdir()
    target = entry.rename(tmp_path / "elsewhere")
    for content in (target.read_bytes(), b"someone's thesis"):
        target.write_bytes(content)
        entry.unlink(missing_ok=True)
        entry.symlink_to(target)
        assert new_run()
        assert target.read_bytes() == content
        assert not entry.is_symlink()


@posix_only
def test_nothing_is_written_through_a_linked_folder(new_run, folder, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    folder.symlink_to(tmp_path / "elsewhere")
    new_run()
    assert not list(folder.iterdir())


def test_no_cache_costs_a_compile(new_run, folder):
    folder.touch()
    assert (new_run(), new_run()) == (True, True)


def test_other_settings_or_another_llvmlite_get_their_own_code(new_run, monkeypatch):
    new_run()
    with monkeypatch.context() as changed:
        changed.setenv("NUMBA_OPT", "0")
        assert new_run()
    with monkeypatch.context() as changed:
        changed.setattr(machine.llvmlite, "__version__", "99.0")
        assert new_run()
    assert not new_run()


@pytest.mark.parametrize("broken", ["import", "pass", "assemble", "link"])
def test_a_changed_private_api_costs_a_compile(new_run, folder, broken, monkeypatch):
    if broken == "import":
        monkeypatch.setitem(sys.modules, "knncli.jit.quick", None)
    elif broken == "pass":
        monkeypatch.delattr(quick, "_TextLibrary")
    else:
        monkeypatch.delattr(machine, broken)
    assert new_run()
    assert not folder.exists()


def knn_without(module, words, **environment):
    """Run `knn` in a new process, in which a module cannot be imported."""
    script = f"import sys; sys.modules[{module!r}] = None; import knncli.__main__ as m; m.main()"
    command = [sys.executable, "-c", script, *words.split()]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def test_without_the_private_api_numbas_own_cache_serves(knn, folder, tmp_path):
    words = "sweep-k --dataset wine --k 3 --no-plot --json --metric"
    settings = {"NUMBA_CACHE_DIR": str(tmp_path / "numba"), "NUMBA_DEBUG_CACHE": "1"}

    def compiles(metrics):
        done = knn_without("knncli.jit.quick", f"{words} {metrics} --search pruned", **settings)
        assert done.stderr.count("The quick way to compile kernels fails") == 1
        lines = [line for line in done.stdout.splitlines() if not line.startswith("[cache]")]
        assert lines == knn(f"{words} {metrics}").out.splitlines()
        return done.stdout.count("data saved")

    assert compiles("l2") == 2
    assert compiles("l2,l1") == 1  # beside kernels that another process named
    assert compiles("l1") == 0
    for path in (tmp_path / "numba").rglob("*place_points*.nbc"):
        path.write_bytes(b"damaged")
    assert compiles("l1") == 0


@pytest.mark.parametrize(
    ("module", "environment"), [("numba", {}), ("llvmlite", {}), ("", {"NUMBA_DISABLE_JIT": "1"})]
)
def test_without_numba_the_numpy_methods_serve(knn, folder, module, environment):
    words = "sweep-k --dataset wine --metric l2,l3,canberra --no-plot --json"
    done = knn_without(module, f"{words} --search pruned", **environment)
    assert (done.returncode, done.stdout) == (0, knn(words).out)
    assert done.stderr.count("Searching in NumPy") == 1


def test_without_numba_quiet_is_quiet_and_images_say_what_they_need(knn, folder):
    done = knn_without("numba", "evaluate --dataset wine --k 3 --search kdtree --quiet")
    assert (done.returncode, done.stderr) == (0, "")
    np.savez("images.npz", x=np.arange(720, dtype="u1").reshape(20, 6, 6), y=np.arange(20) % 2)
    done = knn_without("numba", "evaluate --dataset images.npz --k 1 --edges")
    assert done.returncode == 4
    assert "without a working numba" in done.stderr


def test_stored_code_may_call_what_llvm_emits_for_macos_and_nothing_unknown():
    text = """
        declare void @NAME(i8*, i8*, i64)
        define void @fill(i8* %to, i8* %pattern, i64 %bytes) {
          call void @NAME(i8* %to, i8* %pattern, i64 %bytes)
          ret void
        }"""
    assert b"memset_pattern16" in machine.assemble(text.replace("NAME", "memset_pattern16"), "fill")
    with pytest.raises(LookupError, match="numba_helper"):
        machine.assemble(text.replace("NAME", "numba_helper"), "fill")


@pytest.mark.parametrize(
    ("constants", "message"), [({}, "needs SIZE"), ({"SIZE": 1, "SIEZ": 2}, "no constant SIEZ")]
)
def test_constants_are_checked(folder, constants, message):
    with pytest.raises(TypeError, match=message):
        run(write_size, np.ones(1), **constants)


def write_size(result):
    result[0] = SIZE


def test_the_image_kernels_can_be_stored(folder, monkeypatch):
    monkeypatch.setattr(machine, "_loaded", {})
    pictures = np.ones((2, 4, 4), np.uint8)
    nearest(pictures, pictures, 1, metric="idm")
    run(deskew_images, pictures, pictures.copy(), np.zeros((6, 14)), ROUND=True)
    assert len(list(folder.iterdir())) == len(machine._loaded) >= 2


@pytest.mark.parametrize("triple", ["x86_64", "arm64"])
def test_the_products_written_for_either_processor(folder, triple, monkeypatch):
    """Both forms are plain LLVM, so any processor can check them."""
    monkeypatch.setattr(machine, "_loaded", {})
    translate = lowering.to_llvm
    monkeypatch.setattr(
        lowering, "to_llvm", lambda job, _, between: translate(job, triple, between)
    )
    a, b = np.random.default_rng(0).integers(-(2**15), 2**15, (2, 32), np.int16)
    result = np.zeros(16, np.int32)
    run(products_with_first_pair, a, b, result)
    np.testing.assert_array_equal(result, a.reshape(16, 2).astype(int) @ b[:2])


def products_with_first_pair(a, b, result):
    store(result, (0,), pair_products(load_pairs(a, (0,), 16), broadcast_pair(b, (0,), 16)))


def test_a_later_run_needs_no_numba_and_narrow_registers_change_nothing():
    """The baseline processor has 16-row blocks, whatever this one has."""
    script = """
import sys, numpy as np, knncli
from knncli.jit import machine
rows = np.random.default_rng(0).normal(size=(1500, 40))
found = knncli.nearest(rows, rows[:70], 9, search="pruned").rows
assert (found == np.linalg.norm(rows[:70, None] - rows, axis=2).argsort(axis=1)[:, :9]).all()
print(machine.has_wide_registers(), "numba" in sys.modules)
"""
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    for _ in range(2):
        printed = subprocess.check_output([sys.executable, "-c", script], env=environment)
    assert printed.split() == [b"False", b"False"]
