import gzip
import io
import os
import random
import struct
import tracemalloc
import zipfile

import numpy as np
import pytest

from knncli.errors import InputError
from knncli.io import arrays, formats, limits
from knncli.io.options import LoadOptions
from knncli.io.source import Request

IDX_CODES = {"u1": 0x08, "i1": 0x09, "i2": 0x0B, "i4": 0x0C, "f4": 0x0D, "f8": 0x0E}
IMAGES = np.arange(24, dtype=np.uint8).reshape(4, 2, 3)
LABELS = np.array([0, 1, 1, 0], dtype=np.uint8)
PARTS = {"x_train": IMAGES, "y_train": LABELS, "x_test": IMAGES[:2], "y_test": LABELS[:2]}


def idx_bytes(array, claimed=None):
    shape, kind = claimed or array.shape, array.dtype.str[1:]
    header = struct.pack(f">2xBB{len(shape)}I", IDX_CODES[kind], len(shape), *shape)
    return header + array.astype(f">{kind}").tobytes()


def npy_bytes(array, claimed=None):
    file = io.BytesIO()
    header = {"descr": array.dtype.str, "fortran_order": False, "shape": claimed or array.shape}
    np.lib.format.write_array_header_1_0(file, header)
    return file.getvalue() + array.tobytes()


def npz_bytes(x_train, method=zipfile.ZIP_DEFLATED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo("x_train.npy"), x_train, method)
        archive.writestr(zipfile.ZipInfo("y_train.npy"), npy_bytes(LABELS), method)
    return file.getvalue()


def read_arrays(path):
    source = formats.read(
        Request(str(path), "--dataset", LoadOptions(path), print, needs_target=True)
    )
    found = {}
    for name, part in (("train", source.main), ("test", source.test)):
        if part:
            found[f"x_{name}"] = part.features.reshape(-1, *part.layout.row_shape)
        if part and part.target:
            labels = part.target.parsed
            found[f"y_{name}"] = part.target.texts.by_row() if labels is None else labels
    return found


def read(folder, name, content):
    path = folder / name
    path.unlink(missing_ok=True)  # an earlier array may still map it
    path.write_bytes(content)
    return read_arrays(path)["x_train"] if path.suffix == ".npz" else arrays.read_array(path)


@pytest.mark.parametrize("kind", IDX_CODES)
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_every_idx_type_arrives_in_native_byte_order(tmp_path, kind, pack):
    expected = (IMAGES.astype(int) - 5).astype(kind)
    array = read(tmp_path, "images.gz", pack(idx_bytes(expected)))
    np.testing.assert_array_equal(array, expected, strict=True)


def test_a_file_gzipped_in_pieces_is_read_whole(tmp_path):
    content = idx_bytes(IMAGES)
    pieces = gzip.compress(content[:20]) + gzip.compress(content[20:])
    np.testing.assert_array_equal(read(tmp_path, "images.gz", pieces), IMAGES)


@pytest.mark.parametrize(
    ("pattern", "test"),
    [
        ("{}-{}-idx{}-ubyte", "t10k"),
        ("{}-{}.idx{}-ubyte", "t10k"),
        ("{}_{}_idx{}_ubyte.GZ", "TEST"),
        ("emnist-digits-{}-{}-idx{}-ubyte.gz", "test"),
    ],
)
def test_idx_folders_in_the_usual_spellings(tmp_path, pattern, test):
    for name, array in PARTS.items():
        part = "train" if "train" in name else test
        role = "images" if name.startswith("x") else "labels"
        stored = array.swapaxes(1, 2) if "emnist" in pattern and role == "images" else array
        (tmp_path / pattern.format(part, role, array.ndim)).write_bytes(idx_bytes(stored))
    (tmp_path / "._train-images-idx3-ubyte").write_bytes(b"left by macOS")
    np.testing.assert_equal(read_arrays(tmp_path), PARTS)


def test_two_idx_sets_in_one_folder_are_not_mixed(tmp_path):
    (tmp_path / "digits-train-images-idx3-ubyte").write_bytes(idx_bytes(IMAGES))
    (tmp_path / "letters-train-labels-idx1-ubyte").write_bytes(idx_bytes(LABELS))
    with pytest.raises(InputError, match="several IDX data sets"):
        read_arrays(tmp_path)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_with_text_labels_fortran_order_and_other_members(tmp_path, save):
    features, labels = np.asfortranarray(IMAGES.astype(">f4")), np.array(list("ab山d"))
    save(tmp_path / "set.npz", X_train=features, y_train=labels, notes=np.array([{}]))
    np.testing.assert_equal(
        read_arrays(tmp_path / "set.npz"), {"x_train": IMAGES, "y_train": labels}
    )


def test_large_npy_files_are_memory_mapped(tmp_path, monkeypatch):
    monkeypatch.setattr("knncli.io.arrays.MAPPED_FROM_BYTES", 0)
    for name, array in PARTS.items():
        np.save(tmp_path / name, array)
    loaded = read_arrays(tmp_path)
    np.testing.assert_equal(loaded, PARTS)
    assert isinstance(loaded["x_train"], np.memmap)


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"a": IMAGES, "b": IMAGES}, r"has 'a' \(4, 2, 3\), 'b'.*--arrays"),
        ({"x_train": IMAGES, "y_train": LABELS, "x_test": IMAGES}, "no 'y_test'"),
        ({"x_train": IMAGES, "y_train": LABELS.astype(object)}, "'y_train' in .*pickled"),
        ({"x_train": IMAGES.astype(complex), "y_train": LABELS}, "complex128"),
        ({"x_train": IMAGES[:0], "y_train": LABELS}, "no rows"),
    ],
)
def test_unusable_archives_say_why(tmp_path, members, message):
    np.savez(tmp_path / "set.npz", **members)
    with pytest.raises(InputError, match=message):
        read_arrays(tmp_path / "set.npz")


def test_missing_things_are_named(tmp_path):
    with pytest.raises(InputError, match="train-images-idx3-ubyte"):
        read_arrays(tmp_path)
    with pytest.raises(InputError, match=r"gone\.npz: No such file"):
        read_arrays(tmp_path / "gone.npz")


@pytest.mark.parametrize("claimed", [(2**32 - 1,) * 3, (30_000_000,), (3,)])
@pytest.mark.parametrize(
    ("name", "build"),
    [
        ("idx", idx_bytes),
        ("idx.gz", lambda *parts: gzip.compress(idx_bytes(*parts), 1)),
        ("x.npy", npy_bytes),
        ("x.npz", lambda *parts: npz_bytes(npy_bytes(*parts))),
    ],
)
def test_a_false_header_is_refused_in_little_memory(tmp_path, name, build, claimed):
    content = build(np.zeros(12_000_000, np.uint8), claimed)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="header claims"):
            read(tmp_path, name, content)
        assert tracemalloc.get_traced_memory()[1] < 5_000_000
    finally:
        tracemalloc.stop()


def test_an_archive_that_lies_about_its_members_size_too(tmp_path):
    member = npy_bytes(LABELS, (3_000_000_000,))
    lie = struct.pack("<I", len(member) - len(LABELS) + 3_000_000_000)
    content = npz_bytes(member).replace(struct.pack("<I", len(member)), lie)
    with pytest.raises(InputError, match="too small to hold them"):
        read(tmp_path, "x.npz", content)


def test_the_limit_on_unpacking_names_the_way_out(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 10)
    with pytest.raises(InputError, match=r"limit.*Unpack it into a folder"):
        read(tmp_path, "x.npz", npz_bytes(npy_bytes(IMAGES)))


def mutated(content, chance):
    content = bytearray(content)
    for _ in range(chance.choice([1, 1, 2, 5])):
        place = chance.randrange(len(content) + 1)
        filler = chance.choice(
            [chance.randbytes(1), b"\0", b"\xff" * 4, b"-", b"9" * 12, b"(", b""]
        )
        end = place + chance.choice([len(filler)] * 6 + [0, 3, len(content)])
        content[place:end] = filler
    return bytes(content)


@pytest.mark.filterwarnings("ignore")  # NumPy and Python remark on some garbled headers
def test_fuzzed_files_are_read_or_refused_clearly(tmp_path):
    """KNN_FUZZ_ROUNDS sets a longer run."""
    chance = random.Random(0)
    idx, one = idx_bytes(IMAGES), npy_bytes(IMAGES.astype("f4"))
    outcomes = {"read": 0, "refused": 0}
    for _ in range(int(os.environ.get("KNN_FUZZ_ROUNDS", 200))):
        for name, content in (
            ("idx", mutated(idx, chance)),
            ("idx.gz", mutated(gzip.compress(idx, mtime=0), chance)),
            ("idx.gz", gzip.compress(mutated(idx, chance))),
            ("x.npy", mutated(one, chance)),
            ("x.npz", npz_bytes(mutated(one, chance))),
            ("x.npz", mutated(npz_bytes(one), chance)),
            ("x.npz", mutated(npz_bytes(one, zipfile.ZIP_STORED), chance)),
        ):
            try:
                assert read(tmp_path, name, content).size > 0
                outcomes["read"] += 1
            except InputError as error:
                assert name in str(error) and "None." not in str(error)
                outcomes["refused"] += 1
    assert min(outcomes.values()) > 20
