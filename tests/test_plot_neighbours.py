"""The charts of rows beside their neighbours show the right rows."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import knncli

pytestmark = pytest.mark.filterwarnings("error")
AWKWARD = ["=1+1\u202e", "$x_{$", "山鸢尾", "long" * 500]


def texts(figure):
    return [text.get_text() for text in (*figure.texts, *figure.axes[0].texts)]


def pictures(figure):
    return [image.get_array().data.ravel().tolist() for image in figure.axes[0].images]


def nearest(images, query, count):
    distances = np.linalg.norm((images.astype(float) - query).reshape(len(images), -1), axis=1)
    return np.argsort(distances, kind="stable")[:count]


@pytest.fixture(scope="module")
def images():
    return np.random.default_rng(0).integers(0, 256, (40, 5, 4), dtype=np.uint8)


def test_chosen_images_are_drawn_beside_their_true_neighbours(images):
    figure = knncli.graph(images, k=2, quiet=True).figure([17, 3])
    shown = np.concatenate([nearest(images, images[query], 3) for query in (17, 3)])
    assert pictures(figure) == images[shown].reshape(6, -1).tolist()
    assert [text for text in texts(figure) if text.startswith("row")] == [f"row {n}" for n in shown]


def test_an_audit_draws_a_leak_beside_its_source(images):
    labels, test = np.arange(40) % 2, images[[30, 8]] ^ np.uint8(1)
    test[0] = images[30, ::-1]
    figure = knncli.audit((images, labels), test=(test, [0, 1]), quiet=True).figure()
    assert pictures(figure)[-2:] == [test[1].ravel().tolist(), images[8].ravel().tolist()]
    assert {"test row 1: labels conflict", "row 8", "Duplicates: none"} <= set(texts(figure))


def test_a_drawing_is_shown_under_its_name_beside_digits_like_it(knn):
    seven = knncli.load("mnist", test_rows=1, quiet=True).test.features.reshape(28, 28)
    Image.fromarray(255 - seven).resize((200, 200)).save("mine.png")
    done = knn("plot nearest --dataset mnist --train-rows 1000 --input mine.png --out a.svg")
    name, _, _, label, _ = done.out.splitlines()[1].split()
    assert (done.code, name, label) == (0, "mine.png", "7")
    assert Path("a.svg").read_text("utf-8").count("<image") == 6


def test_a_table_shows_the_values_of_the_rows_that_are_named(knn, table):
    rows = [
        ["p", 1.5, 10, "red"],
        ["q", 1.75, "", "red"],
        ["r", 9, 12, "blue"],
        ["s", 8, 9, "blue"],
    ]
    table("t.csv", "key,size,age,colour", rows)
    drawn = texts(knncli.graph("t.csv", id="key", k=1, scale="none", quiet=True).figure(["q"]))
    assert drawn[drawn.index("q") :] == ["q", "1.75", "–", "red", "p", "0.25", "1.5", "10", "red"]
    done = knn("plot nearest --dataset t.csv --id key --k 1 --scale none --queries r,0 --out a")
    assert [line.split()[:2] for line in done.out.splitlines()[1:]] == [["r", "s"], ["p", "q"]]
    done = knn("plot nearest --dataset t.csv --id key --queries 4")
    assert done.code == 2 and "from 0 to 3" in done.err


def test_two_features_make_a_scatter_with_a_line_to_each_neighbour():
    points = np.array([[0.0, 0], [1, 0], [0, 2], [5, 5]])
    figure = knncli.graph(points, k=2, quiet=True).figure([0])
    (lines,) = (each for each in figure.axes[0].collections if hasattr(each, "get_segments"))
    assert np.array(lines.get_segments()).tolist() == [[[0, 0], [1, 0]], [[0, 0], [0, 2]]]


def test_other_queries_get_another_default_name(knn):
    for row in (1, 2):
        assert knn(f"plot nearest --dataset iris --k 1 --queries {row}").code == 0
    assert len(list(Path("results").iterdir())) == 2


@pytest.mark.parametrize("shape", [{}, {"image_shape": "1x3"}, {"features": "a,b"}], ids=str)
def test_text_stays_text(shape):
    frame = pd.DataFrame(np.arange(12.0).reshape(4, 3) ** 2, columns=["a", "b", "$c^{"])
    frame = frame.assign(key=AWKWARD, label=AWKWARD[::-1])
    figure = knncli.graph(frame, id="key", k=1, quiet=True, **shape).figure()
    for literal in (r"=1+1\u202e", "$x_{$", "山鸢尾", "…"):
        assert literal in " ".join(texts(figure))
    assert figure.as_bytes("png") and figure.get_figwidth() < 14


@pytest.mark.parametrize("numbers", [12, 40])
def test_a_table_shows_the_category_that_the_neighbours_share(numbers):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.random((300, numbers)) / 50).add_prefix("x")
    frame["shop"], frame["label"] = rng.choice(list("abcde"), 300), rng.integers(0, 2, 300)
    assert "shop" in texts(knncli.graph(frame, k=3, scale="none", quiet=True).figure())


def test_brighter_pixels_are_drawn_brighter(images):
    figure = knncli.graph((images, np.arange(len(images)) % 2), k=1, quiet=True).figure()
    picture = figure.axes[0].images[0]
    assert sum(picture.to_rgba(images.max())) > sum(picture.to_rgba(images.min()))
