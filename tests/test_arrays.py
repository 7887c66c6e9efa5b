"""Files of arrays, as people save them and as they get damaged."""

import gzip
import io
import os
import random
import struct
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse
from scipy.io import savemat

import knncli
from knncli.errors import InputError
from knncli.io import limits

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


def assert_holds(part, features, targets):
    np.testing.assert_array_equal(part.features, features.reshape(len(features), -1))
    np.testing.assert_array_equal(part.targets, targets)


def assert_holds_both_parts(path):
    data = knncli.load(path)
    assert_holds(data.train, IMAGES, LABELS)
    assert_holds(data.test, IMAGES[:2], LABELS[:2])
    return data


def features_of(folder, name, content):
    (folder / name).write_bytes(content)
    return knncli.load(folder / name, labels=LABELS).train.features


def save_folder(path, arrays):
    path.mkdir()
    for name, array in arrays.items():
        np.save(path / name, array)


def save_idx(path, arrays):
    path.mkdir()
    for name, array in arrays.items():
        role = "images" if name.startswith("x") else "labels"
        (path / f"{name[2:]}-{role}-idx{array.ndim}-ubyte").write_bytes(idx_bytes(array))


SAVERS = {
    "set.npz": lambda path, arrays: np.savez(path, **arrays),
    "set.mat": savemat,
    "npy": save_folder,
    "idx": save_idx,
}


@pytest.mark.parametrize("kind", IDX_CODES)
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_every_idx_type_arrives_in_native_byte_order(tmp_path, kind, pack):
    expected = (IMAGES.astype(int) - 5).astype(kind)
    array = features_of(tmp_path, "images.idx.gz", pack(idx_bytes(expected)))
    np.testing.assert_array_equal(array, expected.reshape(4, 6), strict=True)


def test_a_file_gzipped_in_pieces_is_read_whole(tmp_path):
    content = idx_bytes(IMAGES)
    pieces = gzip.compress(content[:20]) + gzip.compress(content[20:])
    np.testing.assert_array_equal(
        features_of(tmp_path, "images.idx.gz", pieces), IMAGES.reshape(4, 6)
    )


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
    assert_holds_both_parts(tmp_path)


def test_two_idx_sets_in_one_folder_are_not_mixed(tmp_path):
    (tmp_path / "digits-train-images-idx3-ubyte").write_bytes(idx_bytes(IMAGES))
    (tmp_path / "letters-train-labels-idx1-ubyte").write_bytes(idx_bytes(LABELS))
    with pytest.raises(InputError, match="several IDX data sets"):
        knncli.load(tmp_path)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_with_text_labels_fortran_order_and_other_members(tmp_path, save):
    features, labels = np.asfortranarray(IMAGES.astype(">f4")), np.array(list("ab山d"))
    save(tmp_path / "set.npz", X_train=features, y_train=labels, notes=np.array([{}]))
    data = knncli.load(tmp_path / "set.npz")
    np.testing.assert_array_equal(data.train.features, IMAGES.reshape(4, 6))
    assert [data.classes[code] for code in data.train.targets] == list(labels)


def test_large_npy_files_are_memory_mapped(tmp_path, monkeypatch):
    monkeypatch.setattr("knncli.io.arrays.MAPPED_FROM_BYTES", 0)
    for name, array in PARTS.items():
        np.save(tmp_path / name, array)
    assert isinstance(assert_holds_both_parts(tmp_path).train.features, np.memmap)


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
        knncli.load(tmp_path / "set.npz")


def test_missing_things_are_named(tmp_path):
    with pytest.raises(InputError, match="train-images-idx3-ubyte"):
        knncli.load(tmp_path)
    with pytest.raises(InputError, match=r"gone\.npz"):
        knncli.load(tmp_path / "gone.npz")


@pytest.mark.parametrize("claimed", [(2**32 - 1,) * 3, (30_000_000,), (3,)])
@pytest.mark.parametrize(
    ("name", "build"),
    [
        ("x.idx", idx_bytes),
        ("x.idx.gz", lambda *parts: gzip.compress(idx_bytes(*parts), 1)),
        ("x.npy", npy_bytes),
        ("x.npz", lambda *parts: npz_bytes(npy_bytes(*parts))),
    ],
)
def test_a_false_header_is_refused_in_little_memory(tmp_path, name, build, claimed):
    content = build(np.zeros(12_000_000, np.uint8), claimed)
    # Only unpacking a .gz file shows its length. Room is reserved for a claim that it could hold.
    reserved = 30_000_000 if (name, claimed) == ("x.idx.gz", (30_000_000,)) else 0
    knncli.load((IMAGES, LABELS))  # so that imports are not counted
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="header claims"):
            features_of(tmp_path, name, content)
        assert tracemalloc.get_traced_memory()[1] < 5_000_000 + reserved
    finally:
        tracemalloc.stop()


def test_an_archive_that_lies_about_its_members_size_too(tmp_path):
    member = npy_bytes(LABELS, (3_000_000_000,))
    lie = struct.pack("<I", len(member) - len(LABELS) + 3_000_000_000)
    content = npz_bytes(member).replace(struct.pack("<I", len(member)), lie)
    with pytest.raises(InputError, match="too small to hold them"):
        features_of(tmp_path, "x.npz", content)


def test_the_limit_on_unpacking_names_the_way_out(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 10)
    with pytest.raises(InputError, match=r"limit.*Unpack it into a folder"):
        features_of(tmp_path, "x.npz", npz_bytes(npy_bytes(IMAGES)))


def test_a_second_array_in_one_npy_file_is_not_dropped_in_silence(tmp_path):
    with pytest.raises(InputError, match="goes on past them"):
        features_of(tmp_path, "x.npy", npy_bytes(IMAGES) * 2)


@pytest.mark.parametrize("name", SAVERS)
@pytest.mark.parametrize("word", ["val", "valid", "validation"])
def test_a_validation_part_is_the_test_part_if_there_is_no_other(tmp_path, capsys, name, word):
    SAVERS[name](tmp_path / name, {key.replace("test", word): PARTS[key] for key in PARTS})
    assert_holds_both_parts(tmp_path / name)
    assert "the validation part serves as the test set" in capsys.readouterr().err
    assert_holds(knncli.load((IMAGES, LABELS), test=tmp_path / name).test, IMAGES[:2], LABELS[:2])

    assert_holds(knncli.load(tmp_path / name, test=(IMAGES[3:], [0])).test, IMAGES[3:], [0])
    assert "left out the validation part" in capsys.readouterr().err


@pytest.mark.parametrize("name", SAVERS)
def test_a_validation_part_beside_a_test_part_is_left_out(tmp_path, capsys, name):
    SAVERS[name](tmp_path / name, PARTS | {"x_val": IMAGES[1:], "y_val": LABELS[1:]})
    assert_holds_both_parts(tmp_path / name)
    assert "left out the validation part" in capsys.readouterr().err


def test_validation_rows_with_no_targets_are_left_out(tmp_path, capsys):
    np.savez(tmp_path / "set.npz", X=IMAGES, y=LABELS, X_val=IMAGES, eigenvalues=np.ones(3))
    assert knncli.load(tmp_path / "set.npz").test is None
    (note,) = capsys.readouterr().err.splitlines()
    assert "Left out 'X_val'" in note


@pytest.mark.parametrize("name", ["survival", "latest"])
def test_a_chosen_array_is_no_other_part_whatever_its_name(tmp_path, capsys, name):
    np.savez(tmp_path / "set.npz", X=IMAGES, **{name: LABELS})
    assert_holds(knncli.load(tmp_path / "set.npz", arrays=["X", name]).train, IMAGES, LABELS)
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "bsr", "dia"])
def test_a_sparse_npz_is_called_what_it_is(knn, form):
    sparse.save_npz("words.npz", sparse.eye(6, format=form))
    done = knn("evaluate --dataset words.npz")
    assert done.code == 2 and "sparse matrix" in done.err and "toarray()" in done.err


@pytest.mark.parametrize(
    "options", [{}, {"do_compression": True, "oned_as": "column"}, {"format": "4"}], ids=str
)
@pytest.mark.parametrize("stored", [np.asarray, sparse.csc_matrix])
def test_mat_files(tmp_path, options, stored):
    features = IMAGES.reshape(4, 6) / 2
    savemat(tmp_path / "set.mat", {"X": stored(features), "y": LABELS + 1.0, "by": "me"}, **options)
    data = knncli.load(tmp_path / "set.mat")
    assert_holds(data.train, features, LABELS)
    assert data.classes == ("1", "2")


@pytest.mark.parametrize("kind", [object, str], ids=["cell array", "padded characters"])
def test_names_of_classes_in_a_mat_file(tmp_path, kind):
    names = np.array(["ash", "willow", "willow", "ash"], kind)
    savemat(tmp_path / "set.mat", {"meas": IMAGES, "species": names, "about": {"year": 1936}})
    data = knncli.load(tmp_path / "set.mat")
    assert_holds(data.train, IMAGES, LABELS)
    assert data.classes == ("ash", "willow")


def test_mat_files_for_the_labels_and_for_one_new_row(knn):
    rows = IMAGES.reshape(4, 6)
    savemat("x.mat", {"X": rows})
    savemat("y.mat", {"y": LABELS})
    savemat("one.mat", {"X": rows[1]})
    savemat("all.mat", {"X": rows, "y": LABELS})
    for name, expected in (("one.mat", ["1"]), ("all.mat", ["0", "1", "1", "0"])):
        done = knn("predict --dataset x.mat --labels y.mat --k 1 --input", name)
        assert [row["prediction"] for row in done.csv] == expected


def test_a_table_of_text_that_is_named_mat(tmp_path):
    np.savetxt(tmp_path / "ascii.mat", IMAGES.reshape(4, 6) / 7)
    features = knncli.load(tmp_path / "ascii.mat", labels=LABELS).train.features
    np.testing.assert_allclose(features, IMAGES.reshape(4, 6) / 7)


def test_unusable_mat_files_say_why(knn, monkeypatch):
    def refusal():
        done = knn("evaluate --dataset set.mat")
        assert done.code == 2 and "set.mat" in done.err
        return done.err

    for features in ({"field": 1}, IMAGES * 1j, np.array([np.ones(2), np.ones(3)], object)):
        savemat("set.mat", {"X": features, "y": LABELS})
        assert "not an array of real numbers" in refusal()
    savemat("set.mat", {"X": sparse.csc_matrix((30_000, 20_000)), "y": LABELS})
    assert "with its zeros filled in" in refusal()
    savemat("set.mat", {"X": IMAGES, "y": LABELS})
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 23)
    assert "the limit is" in refusal()
    Path("set.mat").write_bytes(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM" + bytes(400))
    assert "'-v7'" in refusal()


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
            ("x.idx", mutated(idx, chance)),
            ("x.idx.gz", mutated(gzip.compress(idx, mtime=0), chance)),
            ("x.idx.gz", gzip.compress(mutated(idx, chance))),
            ("x.npy", mutated(one, chance)),
            ("x.npz", npz_bytes(mutated(one, chance))),
            ("x.npz", mutated(npz_bytes(one), chance)),
            ("x.npz", mutated(npz_bytes(one, zipfile.ZIP_STORED), chance)),
        ):
            try:
                assert features_of(tmp_path, name, content).size > 0
                outcomes["read"] += 1
            except InputError as error:
                assert name in str(error) and "None." not in str(error)
                outcomes["refused"] += 1
    assert min(outcomes.values()) > 20
