"""Every format gives the arrays that it was saved from, or says what is wrong with it."""

import gzip
import io
import json
import os
import re
import struct
import sys
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from loading import advice, in_own_folder, read, refusal, saved  # noqa: F401
from test_arrays import idx_bytes

from knncli.errors import ResourceError
from knncli.io import limits

X = np.random.default_rng(0).normal(size=(12, 4)).astype(np.float32)
Y = np.arange(12) % 3
FRAME = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "kind": np.array(list("pqr"))[Y]})


def assert_holds(part, features=X, targets=Y):
    np.testing.assert_array_equal(part.features, features)
    np.testing.assert_array_equal(part.targets, targets)


def save_npz(arrays, name):
    np.savez(name, **arrays)
    return f"{name}.npz"


def save_folder(arrays, name):
    Path(name).mkdir()
    for key, array in arrays.items():
        np.save(Path(name, key), array)
    return name


def save_safetensors(arrays, name):
    pytest.importorskip("safetensors.numpy").save_file(arrays, f"{name}.safetensors")
    return f"{name}.safetensors"


bundles = pytest.mark.parametrize("save", [save_npz, save_folder, save_safetensors])


@bundles
@pytest.mark.parametrize(
    "arrays",
    [
        {"X": X, "y": Y},
        {"labels": Y, "embeddings": X, "ids": np.arange(12), "mean": X[0]},
        {"arr_0": X, "arr_1": Y},
        {"trainfeat": X, "trainlabels": Y},
        {"data": X, "target": Y.reshape(-1, 1), "logits": X + 1},
    ],
    ids=",".join,
)
def test_arrays_under_any_names(save, arrays):
    dataset = read(save(arrays, "set"))
    assert_holds(dataset.train)
    assert (dataset.name, dataset.vector_width, dataset.is_table) == ("set", 4, False)


@bundles
def test_test_parts(save):
    both = {"train_images": X, "train_labels": Y, "val_images": -X, "val_labels": Y}
    both |= {"test_images": X[:5], "test_labels": Y[:5]}
    assert_holds(read(path := save(both, "both")).test, X[:5], Y[:5])
    assert_holds(
        read(path, test=save({"x_test": X[:2], "y_test": Y[:2]}, "test")).test, X[:2], Y[:2]
    )
    np.testing.assert_array_equal(
        read(path, input=save({"q": X[:3]}, "new")).queries.features, X[:3]
    )


@bundles
def test_doubtful_arrays_are_named(save):
    path = save({"early": X, "late": -X, "fine": Y, "coarse": Y % 2}, "set")
    (options,) = advice(refusal(path))
    assert read(path, **options).train.features.shape == X.shape
    assert_holds(read(path, arrays="late,fine").train, -X)
    assert "no 'lat'" in refusal(path, arrays="lat,fine")


def test_bfloat16():
    pytest.importorskip("safetensors")
    header = {"x": {"dtype": "BF16", "shape": [2, 1], "data_offsets": [0, 4]}}
    text = json.dumps(header).encode()
    Path("a.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + b"\xc0\x3f\x00\xc0")
    assert read("a.safetensors", labels=[0, 1]).train.features.tolist() == [[1.5], [-2]]
    assert "Cannot read" in refusal(saved("no tensors here", "b.safetensors"))


@pytest.mark.parametrize("features", ["x.npy", "x.txt"])
@pytest.mark.parametrize("labels", ["y.npy", "y.txt", "named.csv", "indexed.csv"])
def test_labels_in_a_file_of_their_own(features, labels):
    np.save("x", X)
    np.savetxt("x.txt", X)
    np.save("y", Y)
    np.savetxt("y.txt", Y)
    FRAME.kind.to_csv("named.csv", index=False)
    FRAME.kind.to_csv("indexed.csv")
    dataset = read(features, labels=labels, test=features, test_labels=labels, input=features)
    assert_holds(dataset.train)
    assert_holds(dataset.test)
    assert "--labels" in refusal("x.npy")
    assert "--test-labels" in refusal(features, labels=labels, test="x.npy")
    assert "has 12 rows, but" in refusal(features, labels=Y[:7])


def test_qmnist_labels_are_the_first_of_eight_columns():
    Path("q").mkdir()
    facts = np.column_stack([Y, np.full((12, 7), 9)]).astype("i4")
    Path("q/qmnist-train-images-idx3-ubyte").write_bytes(idx_bytes(np.ones((12, 2, 2), "u1")))
    Path("q/qmnist-train-labels-idx2-int.gz").write_bytes(gzip.compress(idx_bytes(facts)))
    assert read("q").train.targets.tolist() == Y.tolist()


@pytest.mark.parametrize("options", [{}, {"train_rows": "50:"}, {"features": "2,3"}])
def test_nan_is_named_by_its_row_in_the_file(options):
    features = np.ones((100, 3))
    features[57, 1] = np.nan
    path = save_npz({"X": features, "y": np.arange(100) % 2}, "set")
    assert "row 57 (counting from 0) holds NaN" in refusal(path, **options)
    assert len(read(path, train_rows="57").train.rows) == 57


def test_a_file_that_is_rewritten_during_a_run(monkeypatch):
    path = save_folder({"x": X, "y": Y}, "set")
    copied = read(path)
    monkeypatch.setattr("knncli.io.arrays.MAPPED_FROM_BYTES", 0)
    np.save("new", X)
    mapped = [read(path, features="1,2"), read((X, Y), input="new.npy")]
    for dataset, file in zip(mapped, ["set/x.npy", "new.npy"], strict=True):
        dataset.check_unchanged()
        with Path(file).open("r+b") as stream:
            stream.seek(-4, os.SEEK_END)
            stream.write(bytes(4))
        os.utime(file, (1, 1))  # the clock may not have ticked yet
        with pytest.raises(ResourceError, match="changed while it was in use"):
            dataset.check_unchanged()
    copied.check_unchanged()
    assert_holds(copied.train)


@pytest.fixture
def arrow():
    pytest.importorskip("pyarrow.parquet")
    return sys.modules["pyarrow"]


def test_a_named_index_is_neither_target_nor_feature(arrow):
    FRAME.set_index(pd.Index(Y * 100 + np.arange(12), name="sample")).to_parquet("a.parquet")
    dataset = read("a.parquet")
    assert (dataset.target, dataset.feature_names) == ("kind", ("a", "b"))
    assert read("a.parquet", id="sample").train.ids[1] == "101"
    FRAME.set_index("kind").to_parquet("b.parquet")
    assert_holds(read("b.parquet", **advice(refusal("b.parquet"))[0]).train, X[:, :2])


@pytest.mark.parametrize("kind", ["list", "fixed", "tensor", "nested"])
def test_vector_columns(arrow, kind):
    vectors = {
        "list": lambda: arrow.array(list(X)),
        "fixed": lambda: arrow.FixedSizeListArray.from_arrays(X.ravel(), 4),
        "tensor": lambda: arrow.FixedShapeTensorArray.from_numpy_ndarray(X.reshape(12, 2, 2)),
        "nested": lambda: arrow.array(X.reshape(12, 2, 2).tolist()),
    }[kind]()
    arrow.parquet.write_table(arrow.table({"kind": FRAME.kind, "v": vectors}), "a.parquet")
    dataset = read("a.parquet", test="a.parquet", input=X[:2])
    assert_holds(dataset.train)
    assert_holds(dataset.test)
    assert (dataset.vector_width, dataset.feature_names[-1]) == (4, "v_4")
    assert dataset.queries.features.dtype == (np.float64 if kind == "nested" else np.float32)


def test_uneven_lists_can_be_ignored(arrow):
    FRAME.assign(odd=[[1.0, 2.0]] * 11 + [None]).to_parquet("a.parquet")
    refused = refusal("a.parquet")
    assert "row 11 (counting from 0)" in refused
    assert_holds(read("a.parquet", **advice(refused)[0]).train, X[:, :2])


@pytest.mark.parametrize("cells", [[{"a": 1}] * 12, [["news"], [], ["a", "b"]] * 4])
def test_records_and_lists_of_text_are_left_out(arrow, cells):
    FRAME.assign(odd=cells).to_parquet("a.parquet")
    assert_holds(read("a.parquet").train, X[:, :2])
    assert "holds records" in refusal("a.parquet", features="odd")


def test_a_hugging_face_folder(arrow):
    import pyarrow.parquet

    notes = {"huggingface": '{"info": {"features": {"topic": {"_type": "ClassLabel"}}}}'}
    names = [f"name {code}" for code in Y]
    for part, topics in [("train", Y), ("test", 0 * Y - 1)]:
        table = pyarrow.table({"topic": topics, "topic_text": names, "a": X[:, 0], "b": X[:, 1]})
        Path("hub").mkdir(exist_ok=True)
        pyarrow.parquet.write_table(table.replace_schema_metadata(notes), f"hub/{part}-0.parquet")
    dataset = read("hub")
    assert (dataset.target, dataset.feature_names, dataset.test) == ("topic", ("a", "b"), None)


@pytest.mark.parametrize("roles", ["\t\tclass", " \n\t\t\n\t\tclass", "\t\t"])
def test_orange_with_blank_rows_and_a_short_row(roles):
    text = f"a\tb\tkind\nc\tc\td\n{roles}\n1\t2\tp\n3\t4\tq\n5\t6\n"
    dataset = read(saved(text, "a.tab"))
    assert (dataset.classes, dataset.train.features.tolist()) == (("p", "q"), [[1, 2], [3, 4]])


def test_parquet_types(arrow):
    FRAME.assign(
        ward=pd.Categorical(Y * 10),
        beds=pd.array([None, *range(11)], "Int64"),
        seen=pd.to_datetime(np.arange(12) + 10**18),
        kind=[label.encode() for label in FRAME.kind],
    ).to_parquet("a.parquet")
    assert read("a.parquet", target="kind", ignore="ward").feature_names == ("a", "b", "beds")
    dataset = read("a.parquet", target="kind", features="a,b,beds,ward")
    assert (dataset.classes, dataset.categories) == (("p", "q", "r"), 1)
    assert dataset.feature_names == ("a", "b", "beds", "ward")
    np.testing.assert_array_equal(dataset.train.features[:2, 2:], [[np.nan, 0], [0, 1]])


def test_parquet_folders(arrow):
    for folder in ("parts", "splits"):
        Path(folder).mkdir()
    for row in range(12):
        FRAME[row : row + 1].to_parquet(f"parts/part-{row}.parquet", index=False)
    saved("", "parts/_SUCCESS")
    assert_holds(read("parts").train, X[:, :2])
    FRAME.to_parquet("by-kind", partition_cols=["kind"], index=False)
    assert_holds(read("by-kind").train, X[Y.argsort(kind="stable"), :2], np.sort(Y))
    FRAME[:9].to_parquet("splits/train-00000.parquet")
    FRAME[9:].to_parquet("splits/test-00000.parquet")
    assert_holds(read("splits").test, X[9:, :2], Y[9:])


def test_parquet_is_refused_from_its_metadata(arrow, monkeypatch):
    FRAME.assign(v=list(X)).to_parquet("a.parquet")
    content = Path("a.parquet").read_bytes()
    Path("a.parquet").write_bytes(content[:4] + bytes(200) + content[204:])  # it cannot be read
    assert "Cannot read" in refusal("a.parquet")
    monkeypatch.setattr(limits, "MAX_CELLS", 12 * 7 - 1)
    assert "past the limit" in refusal("a.parquet")


def test_too_many_lines_are_refused_in_little_memory():
    Path("a.csv.gz").write_bytes(gzip.compress(b"1\n" * 1_000_000, 1) * 21)
    tracemalloc.start()
    try:
        assert "20,000,000 rows" in refusal("a.csv.gz")
        assert tracemalloc.get_traced_memory()[1] < 60_000_000
    finally:
        tracemalloc.stop()


@pytest.fixture
def sheet():
    sheet = pytest.importorskip("openpyxl").Workbook().active
    for row in [FRAME.columns, *FRAME.astype({"a": float, "b": float}).to_numpy()]:
        sheet.append(list(row))
    return sheet


def test_a_styled_cell_in_the_far_corner(sheet):
    sheet["XFD1048576"].number_format = "0.00"
    sheet.parent.save("a.xlsx")
    np.testing.assert_allclose(read("a.xlsx").train.features, X[:, :2])


def test_formulas_need_their_stored_values(sheet):
    sheet["B3"] = "=A3*2"
    sheet.parent.save("a.xlsx")
    assert "cell B3 is a formula with no stored value. Open the workbook" in refusal("a.xlsx")
    with zipfile.ZipFile("a.xlsx") as unsaved, zipfile.ZipFile("b.xlsx", "w") as computed:
        for name in unsaved.namelist():
            computed.writestr(
                name, re.sub(rb"</f><v ?/?>(</v>)?", b"</f><v>7.5</v>", unsaved.read(name))
            )
    assert read("b.xlsx").train.features[1, 1] == 7.5


ARFF = """% a comment, with a comma
@RELATION 'the weather'
@attribute 'air temp' REAL
@attribute wind {0, 1, 2}
@attribute sky {'clear, blue', ' it\\'s grey'}
@ATTRIBUTE play\t{ sí, no}

@DATA
1.5, 2, 'clear, blue', sí
% between rows
?,0,' it\\'s grey',no
{0 3, 3 no}
2,1,?,?
"""


@pytest.mark.parametrize("name", ["a.arff", "a.txt"])
def test_arff(name):
    dataset = read(saved(ARFF, name))
    assert (dataset.target, dataset.classes, dataset.categories) == ("play", ("no", "sí"), 2)
    assert dataset.feature_names == ("air temp", "wind", "sky")
    assert_holds(dataset.train, [[1.5, 1, 0], [np.nan, 0, 1], [3, 0, 0]], [1, 0, 0])
    assert "line 11 has 3 cells" in refusal(saved(ARFF.replace("?,0,", "0,"), name))
    assert "line 12: '9 no'" in refusal(saved(ARFF.replace("3 no", "9 no"), name))


def test_libsvm(monkeypatch):
    pytest.importorskip("sklearn")
    train = saved("# made up\n+1 1:0.5 3:2\n-1 2:1 # a remark\n\n-1\n+1 1:1 2:1\n", "a1a")
    test = saved("1 2:7 9:1\n-1 1:1\n", "a1a.t")
    dataset = read(train, test=test, input=saved("0 1:4\n", "new.txt"))
    assert_holds(dataset.train, [[0.5, 0, 2], [0, 1, 0], [0, 0, 0], [1, 1, 0]], [1, 0, 0, 1])
    assert_holds(dataset.test, [[0, 7, 0], [1, 0, 0]], [1, 0])
    assert dataset.queries.features.tolist() == [[4, 0, 0]]
    assert_holds(read(saved("1 0:5 1:6\n2 1:7\n", "zero.svm")).train, [[5, 6], [0, 7]], [0, 1])
    dense = read(Path(__file__).parent / "cases/libsvm-dense/trees.svm")
    assert (dense.categories, dense.train.features[0].tolist()) == (0, [8, 2, 3])
    assert read(saved("1 1:2 a\n2 1:3 b\n", "b.svm"), sep="space").classes == ("a", "b")
    assert "line 2 is not" in refusal(saved("1 1:2 2:3\n1 2:1 1:1\n-1 1:1\n"))
    assert "with its zeros filled in" in refusal(saved("1 1:1 900000000:1\n-1 1:2\n"))


def test_orange_roles():
    text = "kind\tname\tward\tx\nd\ts\t1 2\tc\nclass\tmeta\np\tAda\t1\t0.5\nq\tBo\t2\t?\n"
    dataset = read(saved(text, "a.tab"))
    assert (dataset.target, dataset.feature_names, dataset.categories) == ("kind", ("x", "ward"), 1)


def picture(kind):
    from PIL import Image

    Image.new("L", (3, 3)).save(content := io.BytesIO(), kind)
    return content.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "what"),
    [
        ("a.png", picture("PNG"), "is an image"),
        ("a.csv", picture("PNG"), "is an image (PNG"),
        ("a.data", picture("JPEG"), "is an image"),
        ("a.csv", b"%PDF-1.7\n\xe2\xe3", "is a PDF"),
        ("a.csv", b"PK\x03\x04\x14\0", "is a zip"),
        ("a.csv", b"\n<!DOCTYPE html>\n<html>", "is a web page"),
        ("a.dat", bytes(range(256)), "is a binary file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_no_table_is_called_what_it_is(name, content, what):
    Path(name).write_bytes(content)
    assert what in refusal(name) and "--encoding" not in refusal(name)
