"""Folders of images are data sets, and a new image file is normalised to match the training images."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw

import knncli
from knncli.errors import InputError
from knncli.io import limits
from knncli.io.images import is_image_bytes

CASES = Path(__file__).parent / "cases"
PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 8), np.uint8)
NAMES = ["cat/2.png", "cat/10.PNG", "dog/a.bmp", "dog/more/b.tif"]


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def refusal(data, **options):
    with pytest.raises(InputError) as caught:
        knncli.load(data, **options)
    return str(caught.value)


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
    return knncli.load("mnist", train_rows=10_000)


def nearest_digits(mnist, features):
    rows = mnist.train.features.astype(np.float32)
    return mnist.train.targets[((rows**2).sum(axis=1) - 2.0 * (features @ rows.T)).argmin(axis=1)]


def test_a_folder_with_a_sub_folder_for_each_class(capsys):
    root = folder()
    strays = ["pets/cat/._2.png", "pets/dog/Thumbs.db", "pets/cover.png"]
    for name in strays:
        Path(name).write_text("not an image")
    save(PIXELS[0], "pets/.checkpoints/old.png")
    dataset = knncli.load(root, test=folder("held-out"), input="held-out", id="file", keep="file")
    assert (dataset.classes, dataset.image_shape) == (("cat", "dog"), (6, 8))
    for part in (dataset.train, dataset.test, dataset.queries):
        np.testing.assert_array_equal(part.features, PIXELS.reshape(4, -1), strict=True)
        assert part.ids.tolist() == NAMES
    assert dataset.test.targets.tolist() == dataset.train.targets.tolist() == [0, 0, 1, 1]
    assert dataset.queries.kept == {"file": NAMES}
    (note,) = capsys.readouterr().err.splitlines()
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
    dataset = knncli.load("set")
    assert (dataset.test.features.shape, dataset.test.targets.tolist()) == ((1, 48), [1])


@pytest.mark.parametrize("word", ["val", "valid", "Validation"])
def test_a_validation_folder_is_the_test_part_if_there_is_no_other(knn, word):
    shutil.copytree(CASES / "train-and-val-folders/stripes", "set")
    Path("set/val").rename(f"set/{word}")
    done = knn("evaluate --dataset set --json")
    assert (done.column("correct"), done.column("total")) == ([8], [8])
    assert "the validation part serves as the test set" in done.err
    assert knn("evaluate --dataset set/train --test set --json").column("total") == [8]

    save(np.asarray(Image.open(next(Path("set/train/down").iterdir()))), "set/test/1.png")
    done = knn("evaluate --dataset set --json")
    assert done.column("total") == [8] and "no sub-folders of images" in done.err
    assert [row["file"] for row in knn("predict --dataset set --input set").csv] == ["1.png"]

    Path("set/test/down").mkdir()
    Path("set/test/1.png").rename("set/test/down/1.png")
    done = knn("evaluate --dataset set --json")
    assert done.column("total") == [1] and "left out the validation part" in done.err


def test_parts_are_known_by_a_word_of_their_names(capsys):
    for name in ("training_set", "test_set", "latest"):
        folder(f"set/{name}")
    dataset = knncli.load("set")
    assert (dataset.classes, len(dataset.test.targets)) == (("cat", "dog"), 4)
    assert "left out the other folders, 'latest'" in capsys.readouterr().err


@pytest.mark.parametrize("place", ["train", "freight train/old"])
def test_a_class_may_be_a_train(place):
    save(PIXELS[0], f"{folder()}/{place}/1.png")
    assert knncli.load("pets").classes == ("cat", "dog", place.partition("/")[0])


def test_sixteen_bit_test_images_are_not_scaled_again(knn):
    plates = CASES / "sixteen-bit-images/plates"
    done = knn("evaluate --json --dataset", plates / "train", "--test", plates / "test")
    assert (done.column("correct"), done.column("total")) == ([8], [8])


@pytest.mark.parametrize("options", [{}, {"image_shape": "6x6"}], ids=["own size", "resized"])
@pytest.mark.parametrize("ground", [4, 100])
@pytest.mark.parametrize(
    ("kind", "unit", "ending"), [("u1", 1, "png"), ("u2", 257, "png"), ("f4", 1 / 255, "tif")]
)
def test_a_faint_file_is_read_alike_in_every_part(kind, unit, ending, ground, options):
    random = np.random.default_rng(0)
    for part in ("train", "test"):
        for row in range(12):
            levels = ground + 7 * (row % 2) + random.uniform(-2, 2, (12, 12))
            levels[3, 4] += 12 * (part == "test")
            save((levels * unit).astype(kind), f"set/{part}/{row % 2}/{row}.{ending}")
    whole = knncli.load("set", **options)
    apart = knncli.load("set/train", test="set/test", input="set/train", **options)
    np.testing.assert_array_equal(apart.test.features, whole.test.features, strict=True)
    np.testing.assert_array_equal(apart.queries.features, whole.train.features, strict=True)


@pytest.mark.parametrize("options", [{}, {"image_shape": "20x20"}], ids=["own size", "resized"])
def test_files_of_digits_are_read_alike_in_every_part_but_a_drawing_is_not(mnist, options):
    for row, digit in enumerate(mnist.test.features[:400].reshape(-1, 28, 28)):
        save(digit, f"set/{'train' if row < 100 else 'test'}/{mnist.test.targets[row]}/{row}.png")
    apart = knncli.load("set/train", test="set/test", **options)
    np.testing.assert_array_equal(apart.test.features, knncli.load("set", **options).test.features)

    for ground, pen in (("white", "black"), ("black", "white")):
        canvas = Image.new("L", (600, 600), ground)
        ImageDraw.Draw(canvas).line([(100, 110), (260, 100), (160, 330)], pen, 6)
        done = knncli.load("set/train", input=save(canvas, "seven.png"), **options)
        distances = np.abs(done.train.features.astype(int) - done.queries.features).sum(axis=1)
        assert done.train.targets[distances.argmin()] == 7


@pytest.mark.parametrize("compression", ["raw", "tiff_lzw"])
@pytest.mark.parametrize(
    ("tag", "stored"),
    {
        2: np.fliplr(PIXELS[0]),
        3: np.rot90(PIXELS[0], 2),
        4: np.flipud(PIXELS[0]),
        5: PIXELS[0].T,
        6: np.rot90(PIXELS[0]),
        7: np.rot90(PIXELS[0], 2).T,
        8: np.rot90(PIXELS[0], -1),
    }.items(),
)
def test_a_tiff_is_turned_as_its_tag_says(tag, stored, compression):
    name = save(stored.copy(), "turned.tif", tiffinfo={0x0112: tag}, compression=compression)
    assert knncli.load(folder(), input=name).queries.features.tolist() == [
        PIXELS[0].ravel().tolist()
    ]


@pytest.mark.parametrize("ending", ["png", "jpg", "bmp", "gif", "tif", "webp", "pgm"])
def test_every_format_of_a_folder_is_known_by_its_bytes(ending):
    assert is_image_bytes(Path(save(PIXELS[0], f"a.{ending}")).read_bytes())


@pytest.mark.parametrize(
    "content", [b"", b"BMW 3 Series, a saloon", b"P1 is urgent", b"RIFF1234WAVE"]
)
def test_other_bytes_are_no_image(content):
    assert not is_image_bytes(content)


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
    queries = knncli.load(folder(), input=names).queries
    assert queries.features.tolist() == [grey.ravel().tolist()] * 5
    assert queries.kept == {"file": names}


def test_mixed_sizes_and_a_given_shape():
    for name, side in [("a/1.png", 300), ("a/2.png", 300), ("b/1.png", 90)]:
        canvas = Image.new("RGB", (side, 2 * side), "white")
        ImageDraw.Draw(canvas).ellipse((side / 4, side / 2, side * 3 / 4, side * 3 / 2), "red")
        save(canvas, f"shapes/{name}")
    assert knncli.load("shapes").image_shape == (64, 32, 3)
    dataset = knncli.load("shapes", image_shape="16x16", input="shapes/b/1.png", grey=True)
    rows = dataset.train.features.astype(int)
    assert rows.shape == (3, 256) and np.abs(rows[0] - rows[2]).mean() < 2
    assert dataset.queries.features.tolist() == rows[2:].tolist()


@pytest.mark.parametrize("ending", ["png", "jpg"])
def test_digits_that_are_enlarged_inverted_and_moved(mnist, ending, capsys):
    random = np.random.default_rng(0)
    digits, truth = mnist.test.features[:150], mnist.test.targets[:150]
    for row, digit in enumerate(digits):
        side, canvas = int(random.integers(50, 120)), Image.new("RGB", (200, 160), "white")
        drawn = Image.fromarray(255 - digit.reshape(28, 28)).resize((side, side))
        canvas.paste(drawn, tuple(random.integers(0, 160 - side, 2).tolist()))
        save(canvas, f"drawn/{row}.{ending}")
    queries = knncli.load(mnist, input="drawn").queries
    as_scanned = np.mean(nearest_digits(mnist, digits) == truth)
    assert np.mean(nearest_digits(mnist, queries.features) == truth) >= as_scanned - 0.03
    assert "inverted (150)" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("ground", "pen"), [("white", "navy"), ((0, 0, 0, 0), "white"), ("grey", "black")]
)
def test_a_thin_pen_on_a_large_canvas(mnist, ground, pen):
    canvas = Image.new("RGBA", (900, 600), ground)
    ImageDraw.Draw(canvas).line([(100, 110), (260, 100), (160, 330)], pen, 2)
    features = knncli.load(mnist, input=save(canvas, "seven.png")).queries.features
    assert nearest_digits(mnist, features).tolist() == [7]
    assert (
        0.6
        < features.sum() / mnist.train.features[mnist.train.targets == 7].sum(axis=1).mean()
        < 1.4
    )


def test_only_image_files_change_and_only_if_they_must(mnist):
    digit = mnist.test.features[0].reshape(28, 28)
    assert knncli.load(mnist, input=save(digit, "a.png")).queries.features.tolist() == [
        digit.ravel().tolist()
    ]
    assert knncli.load(mnist, input=255 - digit).queries.features[0, 0] == 255
    fractions = (mnist.train.features[:500] / 255, mnist.train.targets[:500])
    features = knncli.load(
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
    found = knncli.load((shapes, widths % 2), input=save(canvas, "coat.png")).queries.features
    assert np.abs(found - shapes[0].ravel()).mean() < 3


def test_images_within_parquet():
    pytest.importorskip("pyarrow")
    import pandas as pd

    files = [{"bytes": Path(folder(), name).read_bytes(), "path": name} for name in NAMES]
    frame = pd.DataFrame({"image": files, "label": [0, 0, 1, 1]})
    frame.to_parquet("pets.parquet")
    dataset = knncli.load("pets.parquet", input="pets/cat/2.png")
    assert dataset.image_shape == (6, 8)
    np.testing.assert_array_equal(dataset.train.features, PIXELS.reshape(4, -1), strict=True)
    np.testing.assert_array_equal(dataset.queries.features, dataset.train.features[:1])
    frame.assign(vector=[[0.5, 1]] * 4).to_parquet("embedded.parquet")
    assert knncli.load("embedded.parquet").feature_names == ("vector_1", "vector_2")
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
