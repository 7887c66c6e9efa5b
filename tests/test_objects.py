"""Python callers hand over frames, pairs and loaded sets, and get what the file would give."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from loading import in_own_folder, read, refusal  # noqa: F401

from knncli.io.registry import REGISTRY

PENGUINS = pd.read_csv(REGISTRY["penguins"].table)
IRIS = pd.read_csv(REGISTRY["iris"].table)
X, Y = IRIS.iloc[:, :4].to_numpy(), IRIS.species.to_numpy()


def assert_same(part, expected):
    np.testing.assert_array_equal(part.features, expected.features, strict=True)
    np.testing.assert_array_equal(part.targets, expected.targets, strict=True)


@pytest.mark.parametrize(
    "change",
    [
        lambda frame: frame,
        lambda frame: frame.convert_dtypes(),
        lambda frame: frame.astype(object),
        lambda frame: frame.astype({"island": "category", "species": "category"}),
        lambda frame: frame.set_axis(frame.index[::-1] * 2),
        lambda frame: (frame.drop(columns="species"), frame.species),
        lambda frame: (frame.drop(columns="species").to_numpy(), frame.species.tolist()),
    ],
)
def test_a_frame_is_read_as_its_file_is(change):
    frame = PENGUINS.copy()
    dataset, expected = read(change(frame)), read("penguins")
    assert_same(dataset.train, expected.train)
    assert (dataset.classes, dataset.categories) == (expected.classes, 2)
    pd.testing.assert_frame_equal(frame, PENGUINS)


@pytest.mark.parametrize(
    "pair",
    [
        (X, Y),
        (X.tolist(), Y.tolist()),
        (X, IRIS[["species"]]),
        (pd.DataFrame(X), Y),
        (scipy.sparse.csr_array(X), pd.Categorical(Y)),
    ],
)
@pytest.mark.parametrize("new", [X[:1], X[0], X[:1].tolist(), X[0].tolist(), pd.DataFrame(X[:1])])
def test_pairs_and_bare_inputs(pair, new):
    dataset = read(pair, test=pair, input=new)
    assert_same(dataset.train, read("iris").train)
    assert_same(dataset.test, dataset.train)
    assert dataset.queries.features.tolist() == X[:1].tolist()


def test_the_callers_arrays_cannot_be_changed_through_a_data_set():
    features, amounts = X.copy(), X[:, 0].copy()
    part = read((features, amounts)).train
    assert features.flags.writeable and not part.features.flags.writeable
    assert not np.shares_memory(part.targets, amounts)


@pytest.mark.parametrize(
    "options",
    [
        {"input": PENGUINS.iloc[::50, ::-1].assign(island="Anvers"), "keep": "year"},
        {"test": PENGUINS[::7].replace("Gentoo", "Emperor"), "test_rows": "2:"},
        {"train_rows": "100:250"},
    ],
    ids=",".join,
)
def test_a_loaded_set_takes_later_options_as_its_source_does(options):
    loaded = read("penguins")
    before = loaded.train.features.copy()
    later, at_once = read(loaded, **options), read("penguins", **options)
    assert later.classes == at_once.classes
    assert_same(later.train, at_once.train)
    if at_once.test:
        assert_same(later.test, at_once.test)
    if at_once.queries:
        np.testing.assert_array_equal(later.queries.features, at_once.queries.features)
        assert later.queries.kept == at_once.queries.kept
    np.testing.assert_array_equal(loaded.train.features, before)


def test_a_loaded_set_as_the_test_set_is_coded_anew():
    others = PENGUINS[PENGUINS.island != "Biscoe"]
    loaded = read("penguins", test=read(others), input=read(others))
    assert_same(loaded.test, read("penguins", test=others).test)
    np.testing.assert_array_equal(loaded.queries.features, loaded.test.features)
    assert_same(
        read((X, Y), test=read((X[50:], Y[50:]))).test, read((X, Y), test=(X[50:], Y[50:])).test
    )


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (X, {}, "no labels"),
        ((X, Y[:9]), {}, "150 rows, but y of the data has 9"),
        (([[1, 2], [3]], [0, 1]), {}, "rows of one length"),
        ((IRIS.iloc[:, :4], IRIS.species[::-1]), {}, "same index in different orders"),
        ({"x": X}, {}, "is a dict. Give a name"),
        (IRIS[:0], {}, "is empty"),
        (IRIS.replace(4.7, np.inf), {}, "row 2 (counting from 0), column 'sepal_length'"),
        (IRIS, {"input": IRIS.iloc[:, 1:]}, "the input data lacks 'sepal_length'"),
        (read("iris"), {"features": "1"}, "--features cannot change a data set that is loaded"),
        (read("iris"), {"target": "petal_width"}, "--target cannot change"),
        (read("iris"), {"train_rows": 50}, "one class only"),
        (read("iris"), {"test_rows": 5}, "needs a test set"),
        (read(X, needs_target=False), {}, "loaded with no target"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refused(data, options, message):
    assert message in refusal(data, **options)
