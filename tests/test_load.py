"""Roles, labels, slices, test sets and inputs, from options to a Dataset."""

import re
from pathlib import Path

import numpy as np
import pytest
from loading import load

from knncli.errors import InputError
from knncli.io.options import LoadOptions
from knncli.io.registry import REGISTRY

XY = "x,y,label\n0,9,a\n9,0,b\n"
EUROPEAN = "x;y;label\n5100;3,5;a\n4900;3,0;b\n"
PERCENTS = "p,label\n57%,a\n12.5%,b\n"
SAMPLE = np.random.RandomState(0).permutation(50)[:40]
IMAGES = np.arange(36, dtype=np.uint8).reshape(6, 2, 3)
LABELS = np.array([10, 2, 10, 2, 10, 2])


@pytest.fixture
def notes():
    return []


@pytest.fixture
def read(tmp_path, monkeypatch, notes):
    """Loads with files made from the contents given for dataset, test and input."""
    monkeypatch.chdir(tmp_path)

    def read(dataset, **options):
        options["dataset"] = dataset
        for name, content in options.items():
            if isinstance(content, dict):
                options[name] = f"{name}.npz"
                np.savez(name, **content)
            elif isinstance(content, np.ndarray):
                options[name] = f"{name}.npy"
                np.save(name, content)
            elif isinstance(content, str) and "\n" in content:
                options[name] = f"{name}.csv"
                Path(options[name]).write_text(content, encoding="utf-8", newline="")
        return load(LoadOptions(options.pop("dataset"), **options), notes.append)

    return read


def table(**columns):
    rows = [columns, *zip(*columns.values(), strict=False)]
    return "".join(",".join(map(str, row)) + "\n" for row in rows)


def test_embedded_tables(read, notes):
    cars = read(str(REGISTRY["auto-mpg"].table))
    assert (cars.name, cars.target, cars.classes, cars.categories) == ("auto-mpg", "mpg", None, 1)
    assert cars.feature_names[-2:] == ("model_year", "origin")
    assert "Left out 'name'" in notes[0]
    penguins = read("penguins")
    assert penguins.feature_names[-3:] == ("year", "island", "sex")
    assert np.isnan(penguins.train.features).sum(axis=0).tolist() == [2, 2, 2, 2, 0, 0, 0]
    assert "2 in 'body_mass_g'" in notes[-1]
    assert "11 missing" in notes[-2]
    assert read(str(REGISTRY["penguins"].table)).target == "species"
    with pytest.raises(InputError, match="--target bird"):
        read(REGISTRY["penguins"].table.read_text().replace("species", "bird"))


def test_a_registry_name_wins_unless_written_as_a_path(read):
    Path("iris").write_text(XY)
    assert len(read("iris").train.rows) == 150
    assert len(read("./iris").train.rows) == 2


def test_mnist_slices_with_a_table_as_input(read):
    mnist = read(
        "mnist",
        train_rows=slice(5000, 15000),
        test_rows=slice(100),
        input=table(id=[1], label=[7], **{f"pixel{at}": [at % 256] for at in range(784)}),
    )
    assert (mnist.train.features.shape, mnist.image_shape) == ((10000, 784), (28, 28))
    assert (mnist.train.rows[0], mnist.test.targets[:3].tolist()) == (5000, [7, 2, 1])
    np.testing.assert_array_equal(mnist.queries.features, [np.arange(784) % 256])


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["NA", "None", "01", "1"], ("01", "1", "NA", "None")),
        (["1", "1.0", " 2 ", "1.000e+01"], ("1", "2", "10")),
        (["1", "NA", "?", "-1"], ("-1", "1")),
        (["a", "", "b", "?"], ("?", "a", "b")),
        (["=1+1", "$x_{$", "山鸢尾", "-1"], ("$x_{$", "-1", "=1+1", "山鸢尾")),
        (["e\u0301", "é", "z", "z"], ("z", "é")),
    ],
)
def test_labels(read, labels, classes):
    assert read(table(x=[5, 3, 8, 1], label=labels)).classes == classes


def test_awkward_labels(read):
    dataset = read("\ufefflabel,x\r\nNA,1\r\nNone,2\r\nEU,3\r\n")
    assert (dataset.classes, dataset.train.targets.tolist()) == (("EU", "NA", "None"), [1, 2, 0])


def test_the_features_show_that_a_marker_means_missing(read, notes):
    dataset = read(table(x=[1, "NA", 3, 4], label=["a", "b", "NA", "b"]))
    assert (dataset.classes, dataset.train.rows.tolist()) == (("a", "b"), [0, 1, 3])
    assert "left out 1 row with no value for the target, 'label'" in notes[0]


@pytest.mark.parametrize(
    ("dataset", "options", "note"),
    [
        (table(x="123", label="aAb"), {}, "letter case.*'A', 'a'"),
        (table(x="1" * 21, label="ab" * 10 + "c"), {}, "only one training row.*'c'"),
        (table(x="12e", label="aab"), {}, "line 4, column 'x': 'e' is not a number.*as text"),
        (XY, {"test": "x,y,label\n1,1,c\n1,1,a\n"}, "on 1 row, never occur in training.*: 'c'"),
        ("iris", {"train_rows": slice(100)}, "--train-rows leaves out every row.*: 'virginica'"),
        (XY, {"test": XY, "test_rows": slice(1)}, "--test-rows leaves out every row.*: 'b'"),
        (XY, {"input": "x,y\n1,2\n\n3,4\n"}, "left out 1 blank row"),
        (table(x="123", label=["1.1", "1.10", "2"]), {"task": "classify"}, "'1.1', '1.10'"),
        (table(x="1234", label=[0, 1, "-", "None"]), {}, "Took '-', 'None' as a class"),
        (table(x="1" * 310, y=list(range(31)) * 10), {}, "31 whole numbers.*--task regress"),
        (
            table(year=range(1990, 2020), x="1" * 30, label="ab" * 15),
            {},
            "'year', which holds IDs or row numbers",
        ),
    ],
)
def test_notes(read, notes, dataset, options, note):
    read(dataset, **options)
    assert any(re.search(note, line) for line in notes), notes


def test_target_and_task(read):
    assert read(table(Class="ab", TARGET="cd", x="12")).target == "TARGET"
    assert read(table(x="12", kind="ab", who="pq"), group="WHO").target == "kind"
    assert read(table(x="12", y=[1.5, 2])).classes is None
    assert read(table(x="12", y=[1.5, 2]), task="classify").classes == ("1.5", "2")
    assert read(table(x="12", y="34"), task="regress").train.targets.tolist() == [3, 4]
    assert len(read(table(x="1" * 310, y=list(range(31)) * 10)).classes) == 31


def test_counters_and_free_text(read):
    text = table(
        PassengerId=range(12), name="abcdefghijkl", x=range(12), paid=range(12), label="ab" * 6
    )
    assert read(text).feature_names == ("x", "paid")
    brought_back = read(text, features=("NAME", "3", "passengerid"))
    assert brought_back.feature_names == ("x", "PassengerId", "name")
    assert read(text, ignore=("x",), categorical=("paid",)).categories == 1
    assert read("1,a\n2,b\n3,b\n4,a\n5,a\n").train.features.ravel().tolist() == [1, 2, 3, 4, 5]


@pytest.mark.parametrize(
    ("name", "values", "is_kept"),
    [
        ("id", [0, *range(39)], False),
        ("id", [0, "", *range(2, 40)], False),
        ("id", SAMPLE * 7, False),
        ("index", SAMPLE, False),
        ("S.No", range(40), False),
        ("", [*range(10)] * 4, False),
        ("file", [f"{row}.jpg" for row in range(40)], False),
        ("patient", [f"P{row}" for row in range(40)], False),
        ("weight", SAMPLE, True),
        ("hour", np.arange(40) % 24, True),
        ("NO", SAMPLE * 7, True),
        ("index", SAMPLE / 4, True),
        ("store_id", SAMPLE % 5, True),
        ("term", ["36 months", "60 months"] * 20, True),
    ],
)
def test_ids_go_and_measurements_stay(read, name, values, is_kept):
    dataset = read(table(**{name: values}, x="1234" * 10, label="aabb" * 10))
    assert set(dataset.feature_names) == ({name, "x"} if is_kept else {"x"})


@pytest.mark.parametrize("labels", ["aabb", "0011"])
def test_labels_as_an_unnamed_index(read, labels):
    text = table(**{"": labels}, x="1234", y=[0.5, 1.5, 2.5, 3.5])
    with pytest.raises(InputError, match="--target column_1"):
        read(text)
    assert read(text, target="column_1").classes == (labels[0], labels[-1])


def test_a_lopsided_last_column(read):
    def text(first, last):
        return table(a=first, b=SAMPLE, c=last)

    def bare(first, last):
        return text(first, last).split("\n", 1)[1]

    with pytest.raises(InputError, match="first is the likeliest: --target 1 "):
        read(bare(SAMPLE % 4, "0" * 39 + "1"))
    assert read(text(SAMPLE % 4, "0" * 39 + "1")).target == "c"
    assert read(bare(SAMPLE % 4, "n" * 39 + "y")).target == "column_3"
    assert read(bare(SAMPLE / 4, "0" * 39 + "1")).target == "column_3"


@pytest.mark.parametrize(
    ("dataset", "queries", "values"),
    [
        (XY, "x,y\n,\n1,2\n\n,\n3,4\n,\n,\n", [np.nan, 1, np.nan, 3]),
        (XY, ",\n1,2\n", [np.nan, 1]),
        ("x,label\n1,a\n2,b\n", 'x\n1\n\n""\n2\n""\n\n', [1, np.nan, 2, np.nan]),
        (EUROPEAN, "x;y\n5,100;3\n", [5.1]),
        (PERCENTS, "p\n45%\n0.45\n0\n", [0.45, 0.45, 0]),
    ],
)
def test_input_values(read, dataset, queries, values):
    np.testing.assert_array_equal(read(dataset, input=queries).queries.features[:, 0], values)


def test_groups(read):
    dataset = read(table(who="qpq", x="123", label="aab"), group="who")
    assert (dataset.feature_names, dataset.train.groups.tolist()) == (("x",), [1, 0, 1])


def test_categories_share_one_vocabulary(read):
    dataset = read(
        table(c=["red", "blue", "", "?"], x="1234", label="abab"),
        test=table(LABEL="ab", X="12", C=["teal", "red"]),
        input=table(x="123", c=["NA", "pink", "teal"]),
    )
    assert dataset.train.features[:, 1].tolist() == [2, 1, 0, 0]
    assert dataset.test.features[:, 1].tolist() == [3, 2]
    assert dataset.queries.features[:, 1].tolist() == [0, 4, 3]


def test_thousands_of_categories_take_one_column(read):
    towns = [f"t{row % 5000}" for row in range(20000)]
    features = read(table(town=towns, label="ab" * 10000)).train.features
    assert (features.shape, features.max()) == ((20000, 1), 4999)


@pytest.mark.parametrize(
    "queries",
    [
        "y,x\n9,0\n",
        "Y;note;X;label\n9;hello;0;\n",
        "New rows\ny,x\n9,0\n",
        "0,9\n",
        "0,9,a\n",
        np.array([[0, 9]]),
    ],
)
def test_input_columns(read, queries):
    assert read(XY, input=queries).queries.features.tolist() == [[0, 9]]


def test_every_input_row_is_a_query(read):
    dataset = read("title\n" + XY, skip_rows=1, input="0,1\n007,\n1.50,2\n", keep=("1",))
    np.testing.assert_array_equal(dataset.queries.features, [[0, 1], [7, np.nan], [1.5, 2]])
    assert dataset.queries.kept == {"column_1": ["0", "007", "1.50"]}


def test_a_short_input_of_words_has_no_header(read):
    dataset = read("x,u,p\ny,v,q\nx,v,p\n", input="x,u\ny,v\n")
    assert dataset.queries.features.tolist() == [[0, 0], [1, 1]]


def test_layout_options_spare_an_embedded_table(read):
    dataset = read("iris", input="1:2:3:4\n", sep=":", header=False)
    assert dataset.queries.features.tolist() == [[1, 2, 3, 4]]


def test_large_arrays_stay_mapped(read, monkeypatch):
    monkeypatch.setattr("knncli.io.arrays.MAPPED_FROM_BYTES", 0)
    Path("shapes").mkdir()
    np.save("shapes/x_train", IMAGES)
    np.save("shapes/y_train", LABELS)
    dataset = read("shapes", train_rows=slice(1, 5), input=IMAGES[3])
    assert isinstance(dataset.train.features, np.memmap)
    assert not dataset.train.features.flags.writeable
    assert (dataset.name, dataset.image_shape, dataset.is_table) == ("shapes", (2, 3), False)
    assert (dataset.classes, dataset.train.targets.tolist()) == (("2", "10"), [0, 1, 0, 1])
    assert dataset.queries.features.tolist() == [IMAGES[3].ravel().tolist()]


def test_array_columns_go_by_number(read):
    arrays = {"x_train": IMAGES, "y_train": LABELS / 4}
    dataset = read(arrays, features=("1", "6", "2"), categorical=("1",), group="3")
    assert dataset.train.features[:2].tolist() == [[5, 1, 0], [11, 7, 5]]
    assert (dataset.classes, dataset.image_shape, dataset.categories) == (None, None, 1)


def test_a_table_as_the_test_set_of_arrays(read):
    arrays = {"x_train": IMAGES, "y_train": LABELS.astype("S")}
    dataset = read(arrays, test="2.0,1,2,3,4,5,6\n", target="1")
    assert dataset.test.features.tolist() == [[1, 2, 3, 4, 5, 6]]
    assert dataset.classes[dataset.test.targets[0]] == "2"


def arrays(**changes):
    return {"x_train": IMAGES, "y_train": LABELS} | changes


@pytest.mark.parametrize(
    ("dataset", "options", "message"),
    [
        ("irs", {}, "Did you mean 'iris'"),
        ("-", {"input": "-"}, "Only one"),
        ("iris", {"target": "specis"}, "no column 'specis'. Did you mean 'species'"),
        ("iris", {"features": ("6",)}, "--features.*from 1 to 5"),
        ("iris", {"features": ("species",)}, "is the target"),
        ("iris", {"group": "species"}, "both the target and --group"),
        ("iris", {"train_rows": slice(200, 300)}, "none of the 150 rows"),
        ("iris", {"train_rows": slice(50)}, "one class only, 'setosa'"),
        ("iris", {"test_rows": slice(10)}, "--test-rows needs a test set"),
        ("iris", {"task": "regress"}, "line 2, column 'species'.*--task classify"),
        ("iris", {"image_shape": (2, 3)}, "6 pixels.*4 feature columns"),
        ("penguins", {"image_shape": (1, 7)}, "'island' holds categories"),
        ("3,0,0\n5,9,0\n", {}, "one value only.*--target 1"),
        (table(x="123", y=["", "", "a"]), {}, "mostly missing.*--target"),
        (table(x="1" * 31, y=range(31)), {}, "31 different whole numbers.*--task"),
        (table(x="1" * 20, y=[1.5] * 19 + ["big"]), {}, "line 21, column 'y': 'big'"),
        (table(x="12", label=["", ""]), {}, "no row has a value"),
        (table(id="12", label="ab"), {}, "no usable feature column.*IDs or row numbers"),
        (table(x="12", g=["", "p"], label="ab"), {"group": "g"}, "line 2, column 'g' is blank"),
        (EUROPEAN, {"input": 'x,y\n"5,100",3\n'}, "'5,100' could be 5100"),
        (PERCENTS, {"input": "p\n45\n"}, "'input.csv', line 2.*'45' has no % sign.*'57%'"),
        ("p,label\n57,a\n12,b\n", {"input": "p\n45%\n"}, "'57' has no % sign"),
        (table(w=[f"{n}.5 kg" for n in SAMPLE], label="ab" * 20), {}, "line 2.*with a unit"),
        ('"Length, cm",label\n1,a\n2,b\n', {"ignore": ("Length", "cm")}, "'\"Length, cm\"'"),
        ("a,y,later\n0.5,0,\n0.7,1,\n", {}, "mostly missing.*--target y"),
        (XY, {"input": "x,z\n1,2\n"}, "'input.csv' lacks 'y'"),
        (XY, {"input": "x,y\n1,two\n"}, "'input.csv', line 2, column 'y': 'two'"),
        (XY, {"input": "1,2,3,4\n"}, "but needs 2, .*matched by position"),
        (XY, {"input": "x,y\n1,2\n", "keep": ("id",)}, "--keep: 'input.csv' has no column 'id'"),
        (XY, {"input": "7,1,2\n", "keep": ("1",)}, "or an extra one"),
        (XY, {"test": "x,y\n1,2\n"}, "'test.csv' lacks 'label'"),
        (XY, {"test": IMAGES}, "no labels"),
        (IMAGES, {}, "no labels"),
        (arrays(), {"target": "1"}, "--target, which names a column of a table"),
        (arrays(), {"test": "2,1,2,3,4,5,6\n"}, "--target 1"),
        (arrays(y_train=LABELS[:5]), {}, "6 rows, but 'y_train'.* has 5"),
        (arrays(y_train=np.eye(6)), {}, "one-hot"),
        (
            arrays(y_train=np.r_[LABELS[:5], np.nan]),
            {},
            "row 5 .counting from 0.*the target is nan",
        ),
        (arrays(x_train=IMAGES[:0]), {}, r"\(0, 2, 3\)"),
        (arrays(x_train=IMAGES * 1j), {}, "complex"),
        (arrays(y_train=LABELS.astype(object)), {}, "(?i)pickle"),
        (arrays(x_test=IMAGES.reshape(6, 3, 2), y_test=LABELS), {}, "3x2 images"),
        (arrays(x_test=np.ones((6, 5)), y_test=LABELS), {}, "5 columns.*needs 6"),
    ],
    ids=lambda value: repr(value[:30]) if isinstance(value, str) else "",
)
def test_refused(read, dataset, options, message):
    with pytest.raises(InputError, match=message):
        read(dataset, **options)
