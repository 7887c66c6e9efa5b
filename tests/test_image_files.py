"""Folders of images are data sets, and an image file takes on the training images' look."""

from pathlib import Path

import numpy as np
import pytest
from loading import in_own_folder, read, refusal, saved  # noqa: F401
from PIL import Image, ImageDraw

from knncli.io import limits

PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 8), np.uint8)
NAMES = ["cat/2.png", "cat/10.PNG", "dog/a.bmp", "dog/more/b.tif"]


def save(picture, name, **options):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    (Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture).save(name, **options)
    return name


def folder(root="pets"):
    for name, pixels in zip(NAMES, PIXELS, strict=True):
        save(pixels, f"{root}/{name}")
    return root


@pytest.fixture(scope="module")
def mnist():
    return read("mnist", train_rows=10_000)


def nearest_digits(mnist, features):
    rows = mnist.train.features.astype(np.float32)
    return mnist.train.targets[((rows**2).sum(axis=1) - 2.0 * (features @ rows.T)).argmin(axis=1)]


def test_a_folder_with_a_sub_folder_for_each_class():
    root, notes = folder(), []
    strays = ["pets/cat/._2.png", "pets/dog/Thumbs.db", "pets/cover.png"]
    for name in strays:
        saved("not an image", name)
    save(PIXELS[0], "pets/.checkpoints/old.png")
    dataset = read(
        root, notes=notes, test=folder("held-out"), input="held-out", id="file", keep="file"
    )
    assert (dataset.classes, dataset.image_shape) == (("cat", "dog"), (6, 8))
    for part in (dataset.train, dataset.test, dataset.queries):
        np.testing.assert_array_equal(part.features, PIXELS.reshape(4, -1), strict=True)
        assert part.ids.tolist() == NAMES
    assert dataset.test.targets.tolist() == dataset.train.targets.tolist() == [0, 0, 1, 1]
    assert dataset.queries.kept == {"file": NAMES}
    (note,) = notes
    assert all(name.removeprefix("pets/") in note for name in [*strays, ".checkpoints"])


def test_the_command_names_each_file(knn):
    files = [f"{folder()}/{name}" for name in NAMES[1:3]]
    rows = knn("predict --dataset pets --k 1 --input", ",".join(files)).csv
    assert [(row["file"], row["prediction"]) for row in rows] == [
        (files[0], "cat"),
        (files[1], "dog"),
    ]


def test_train_and_test_folders():
    folder("set/training")
    save(PIXELS[3].repeat(2, axis=0).repeat(2, axis=1), "set/testing/dog/large.png")
    dataset = read("set")
    assert (dataset.test.features.shape, dataset.test.targets.tolist()) == ((1, 48), [1])


def test_colour_depth_transparency_and_rotation_change_nothing():
    grey = PIXELS[0]
    turned = Image.Exif()
    turned[0x0112] = 6
    names = [
        save(np.dstack([grey] * 3), "rgb.png"),
        save(Image.fromarray(grey).convert("P"), "palette.gif"),
        save(grey.astype(np.uint16) * 257, "deep.png"),
        save(np.dstack([0 * grey] * 3 + [255 - grey]), "ink.png"),
        save(np.ascontiguousarray(np.rot90(grey)), "turned.png", exif=turned),
    ]
    queries = read(folder(), input=names).queries
    assert queries.features.tolist() == [grey.ravel().tolist()] * 5
    assert queries.kept == {"file": names}


def test_mixed_sizes_and_a_given_shape():
    for name, side in [("a/1.png", 300), ("a/2.png", 300), ("b/1.png", 90)]:
        canvas = Image.new("RGB", (side, 2 * side), "white")
        ImageDraw.Draw(canvas).ellipse((side / 4, side / 2, side * 3 / 4, side * 3 / 2), "red")
        save(canvas, f"shapes/{name}")
    assert read("shapes").image_shape == (64, 32)
    dataset = read("shapes", image_shape="16x16", input="shapes/b/1.png")
    rows = dataset.train.features.astype(int)
    assert rows.shape == (3, 256) and np.abs(rows[0] - rows[2]).mean() < 2
    assert dataset.queries.features.tolist() == rows[2:].tolist()


@pytest.mark.parametrize("ending", ["png", "jpg"])
def test_digits_that_are_enlarged_inverted_and_moved(mnist, ending):
    random, notes = np.random.default_rng(0), []
    digits, truth = mnist.test.features[:150], mnist.test.targets[:150]
    for row, digit in enumerate(digits):
        side, canvas = int(random.integers(50, 120)), Image.new("RGB", (200, 160), "white")
        drawn = Image.fromarray(255 - digit.reshape(28, 28)).resize((side, side))
        canvas.paste(drawn, tuple(random.integers(0, 160 - side, 2).tolist()))
        save(canvas, f"drawn/{row}.{ending}")
    queries = read(mnist, input="drawn", notes=notes).queries
    as_scanned = np.mean(nearest_digits(mnist, digits) == truth)
    assert np.mean(nearest_digits(mnist, queries.features) == truth) >= as_scanned - 0.03
    assert "inverted (150)" in notes[0]


@pytest.mark.parametrize(
    ("ground", "pen"), [("white", "navy"), ((0, 0, 0, 0), "white"), ("grey", "black")]
)
def test_a_thin_pen_on_a_large_canvas(mnist, ground, pen):
    canvas = Image.new("RGBA", (900, 600), ground)
    ImageDraw.Draw(canvas).line([(100, 110), (260, 100), (160, 330)], pen, 2)
    features = read(mnist, input=save(canvas, "seven.png")).queries.features
    assert nearest_digits(mnist, features).tolist() == [7]
    assert (
        0.6
        < features.sum() / mnist.train.features[mnist.train.targets == 7].sum(axis=1).mean()
        < 1.4
    )


def test_only_image_files_change_and_only_if_they_must(mnist):
    digit = mnist.test.features[0].reshape(28, 28)
    assert read(mnist, input=save(digit, "a.png")).queries.features.tolist() == [
        digit.ravel().tolist()
    ]
    assert read(mnist, input=255 - digit).queries.features[0, 0] == 255
    fractions = (mnist.train.features[:500] / 255, mnist.train.targets[:500])
    features = read(
        fractions, image_shape="28x28", input=save(255 - digit, "b.png")
    ).queries.features
    np.testing.assert_allclose(features[0], digit.ravel() / 255, atol=0.01)
    assert "--image-shape 28x28" in refusal(fractions, input="b.png")


def test_clothes_that_are_enlarged_and_inverted_keep_their_shades():
    rows, columns = np.mgrid[:28, :28]
    widths = np.random.default_rng(0).integers(4, 12, 40)
    shapes = np.array(
        [(abs(columns - 13.5) < width) * np.where(rows < 8, 40, 150) for width in widths]
    )
    shapes[:, 10:14, 12:16] = 255
    shapes[1:, :8] *= 3  # only the first has a faint top, which still counts toward its size
    canvas = Image.new("L", (300, 200), 255)
    canvas.paste(Image.fromarray(255 - shapes[0].astype(np.uint8)).resize((140, 140), 0), (90, 11))
    found = read((shapes, widths % 2), input=save(canvas, "coat.png")).queries.features
    assert np.abs(found - shapes[0].ravel()).mean() < 3


def test_images_within_parquet():
    pytest.importorskip("pyarrow")
    import pandas as pd

    files = [{"bytes": Path(folder(), name).read_bytes(), "path": name} for name in NAMES]
    frame = pd.DataFrame({"image": files, "label": [0, 0, 1, 1]})
    frame.to_parquet("pets.parquet")
    dataset = read("pets.parquet", input="pets/cat/2.png")
    assert dataset.image_shape == (6, 8)
    np.testing.assert_array_equal(dataset.train.features, PIXELS.reshape(4, -1), strict=True)
    np.testing.assert_array_equal(dataset.queries.features, dataset.train.features[:1])
    frame.assign(vector=[[0.5, 1]] * 4).to_parquet("embedded.parquet")
    assert read("embedded.parquet").feature_names == ("vector_1", "vector_2")
    frame.assign(image=[*files[:3], None]).to_parquet("damaged.parquet")
    assert "row 3 (counting from 0) is damaged" in refusal("damaged.parquet")


def test_bad_images_are_named(monkeypatch):
    content = Path(folder(), NAMES[0]).read_bytes()
    for damaged in (content[: len(content) // 2], b""):
        Path("pets/dog/bad.png").write_bytes(damaged)
        assert "bad.png" in refusal("pets")
    assert "sub-folder" in refusal("pets/cat")
    monkeypatch.setattr(limits, "MAX_IMAGE_PIXELS", 47)
    assert "2.png' is past the limit" in refusal("pets")
