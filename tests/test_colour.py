"""Colour images, `--grey` and `--patches`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import knncli
from knncli.errors import InputError
from knncli.io import images

PHOTOS = np.random.default_rng(0).integers(0, 256, (12, 6, 8, 3), np.uint8)
GREYS = np.array([Image.fromarray(photo).convert("L") for photo in PHOTOS])
LABELS = np.arange(12) % 2


def saved(root, pictures):
    for row, picture in enumerate(pictures):
        (root / "a").mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture).save(root / f"a/{row}.png")
    (root / "b").mkdir()
    (root / f"a/{row}.png").rename(root / f"b/{row}.png")
    return str(root)


def neighbours(pictures, **options):
    table = knncli.predict(
        (pictures[:9], LABELS[:9]), input=pictures[9:], k=3, explain=True, **options
    )
    return table.table.to_dict()


def stripes(count, seed):
    """Noisy photos, whose class is the direction of a few stripes that may be anywhere."""
    random = np.random.default_rng(seed)
    photos, labels = random.integers(0, 40, (count, 16, 16, 3), np.uint8), np.arange(count) % 2
    for photo, label, (y, x) in zip(
        photos, labels, random.integers(0, 10, (count, 2)), strict=True
    ):
        (photo if label else photo.swapaxes(0, 1))[y : y + 6 : 2, x : x + 6] = 80
    return photos + random.integers(0, 170, (count, 1, 1, 3), np.uint8), labels


def test_a_folder_of_grey_colour_and_transparent_images(tmp_path, capsys):
    clear = np.dstack([PHOTOS[4] // 2, np.full((6, 8), 255, np.uint8)])
    clear[:3, :, 3] = 0
    mixed = saved(tmp_path / "mixed", [*PHOTOS[:3], GREYS[3], clear])
    on_white = np.where(clear[:, :, 3:], clear[:, :, :3], 255)
    data = knncli.load(mixed, input=mixed)
    assert data.image_shape == (6, 8, 3)
    expected = np.array([*PHOTOS[:3], np.dstack([GREYS[3]] * 3), on_white]).reshape(5, -1)
    assert data.train.features.tolist() == data.queries.features.tolist() == expected.tolist()
    grey = knncli.load(mixed, grey=True)
    assert grey.train.features[:4].tolist() == GREYS[:4].reshape(4, -1).tolist()

    mostly_grey = saved(tmp_path / "grey", [np.dstack([GREYS[0]] * 3), GREYS[1], PHOTOS[2]])
    assert knncli.load(mostly_grey).train.features.tolist() == GREYS[:3].reshape(3, -1).tolist()
    assert "--image-shape 6x8x3" in capsys.readouterr().err
    assert knncli.load(mostly_grey, image_shape="6x8x3").image_shape == (6, 8, 3)


@pytest.mark.parametrize(("train", "test"), [(PHOTOS, GREYS), (GREYS, PHOTOS)])
def test_a_test_part_takes_the_colours_of_the_training_part(tmp_path, train, test):
    pytest.importorskip("pyarrow")
    (tmp_path / "tables").mkdir()
    for part, pictures in {"train": train, "test": test}.items():
        files = sorted(Path(saved(tmp_path / "files" / part, pictures)).rglob("*.png"))
        frame = pd.DataFrame({"image": [{"bytes": f.read_bytes()} for f in files], "label": LABELS})
        frame.to_parquet(tmp_path / f"tables/{part}.parquet")
    for name in ("files", "tables"):
        data = knncli.load(tmp_path / name, input=tmp_path / name)
        assert data.image_shape == train.shape[1:]
        assert data.test.features.shape == data.queries.features.shape == (12, train[0].size)


def test_several_processes_read_the_same_pixels(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(images, "TASK_PIXELS", 1)
    monkeypatch.setattr(images, "usable_cores", lambda: 2)
    data = knncli.load(saved(Path("set"), PHOTOS), test="set")
    assert data.train.features.tobytes() == data.test.features.tobytes() == PHOTOS.tobytes()
    Path("set/a/5.png").write_text("no image")
    with pytest.raises(InputError, match=r"5\.png' is damaged"):
        knncli.load("set")


@pytest.mark.parametrize("options", [{}, {"shift": 1}, {"edges": True}, {"patches": 4}], ids=str)
def test_every_layout_of_colour_gives_the_same_neighbours(options):
    expected, planar = neighbours(PHOTOS, **options), PHOTOS.transpose(0, 3, 1, 2)
    assert neighbours(planar, **options) == expected
    assert neighbours(planar.reshape(12, -1), image_shape="3x6x8", **options) == expected
    assert neighbours(PHOTOS.reshape(12, -1), image_shape="6x8x3", **options) == expected
    assert neighbours(PHOTOS, grey=True, **options) == neighbours(GREYS, **options) != expected


@pytest.mark.parametrize("options", [{"deskew": True}, {"metric": "idm"}], ids=str)
def test_an_option_that_needs_grey_makes_it(options):
    assert neighbours(PHOTOS, **options) == neighbours(GREYS, **options)


def test_a_file_is_matched_to_an_array_with_its_channels_first(tmp_path):
    data = knncli.load((PHOTOS.transpose(0, 3, 1, 2) / 255, LABELS), input=saved(tmp_path, PHOTOS))
    np.testing.assert_allclose(data.queries.features, data.train.features)


def test_edges_see_a_border_between_colours_of_one_brightness():
    flags = np.full((12, 8, 8, 3), (200, 50, 100), np.uint8)
    flags[::2, :4] = flags[1::2, :, :4] = 22, 141, 100
    assert np.ptp([Image.fromarray(flag).convert("L") for flag in flags]) == 0
    assert (
        knncli.evaluate((flags, LABELS), test=(flags[:2], [0, 1]), k=1, edges=True).table.correct[0]
        == 2
    )


def test_patches_find_a_texture_wherever_it_is():
    data = knncli.load(stripes(200, 0), test=stripes(100, 1))
    plain, described = (knncli.evaluate(data, patches=n).table.accuracy[0] for n in (0, 16))
    assert described >= 0.97 > 0.8 > plain


def test_patches_depend_on_the_training_rows_alone_in_any_order():
    (photos, labels), queries = stripes(300, 0), stripes(140, 1)[0]

    def distances(order, asked, threads):
        data = photos[order], labels[order]
        found = knncli.predict(data, input=asked, patches=8, k=1, explain=True, threads=threads)
        return found.table.filter(like="distance").to_numpy().ravel().tolist()

    expected = distances(slice(None), queries, 1)
    assert len(expected) == 140
    assert distances(slice(None, None, -1), queries[137:], 2) == expected[137:]
    assert distances(slice(None), photos[:3], 2) == [0, 0, 0]


@pytest.mark.parametrize("shape", [(1, 1), (2, 40), (70, 5, 3)])
@pytest.mark.parametrize("levels", [1, 256])
def test_patches_of_blank_or_odd_images(shape, levels):
    pictures = np.random.default_rng(0).integers(0, levels, (12, *shape))
    assert len(neighbours(pictures, patches=3)["prediction"]) >= 3


def test_patches_are_refused_where_they_cannot_work(knn):
    np.savez("t.npz", X=PHOTOS, y=LABELS)
    for words, hint in {
        "iris --patches 8": "--image-shape",
        "t.npz --patches 8 --edges": "only one",
        "t.npz --patches 5000": "at most",
        "t.npz --image-shape 6x6x4": "32x32x3",
    }.items():
        done = knn(f"evaluate --dataset {words}")
        assert done.code == 2 and hint in done.err


def test_a_chart_draws_photos_in_their_own_colours(knn):
    flags = np.zeros((12, 3, 4, 4), np.uint8)
    flags[:, 1] = 255
    np.savez("t.npz", X=flags, y=LABELS)
    assert knn("plot mistakes --dataset t.npz --k 1 --out m.png").code == 0
    assert (np.asarray(Image.open("m.png").convert("RGB")) == (0, 255, 0)).all(axis=2).mean() > 0.05


def test_tune_tries_patches():
    assert 128 in knncli.tune(stripes(60, 0), test_size=0.2).table.patches.tolist()


@pytest.mark.parametrize("grey", [False, True])
def test_a_saved_model_of_patches_reads_new_files(tmp_path, grey):
    data, new = stripes(40, 0), saved(tmp_path / "new", stripes(5, 1)[0])
    knncli.fit(data, patches=8, grey=grey).save(tmp_path / "m.knn")
    found = knncli.load_model(tmp_path / "m.knn").predict(new, explain=True)
    expected = knncli.predict(data, input=new, explain=True, patches=8, grey=grey)
    assert found.table.equals(expected.table)
