"""Deskewing, shifted copies and the image distortion model."""

import numpy as np
import oracle
import pytest

from knncli import nearest
from knncli.model.steps import images
from knncli.search.idm import Tuning


@pytest.mark.parametrize("shape", [(1, 1), (6, 5), (2, 30), (3, 33)])
def test_idm_equals_its_formula(shape):
    rng = np.random.default_rng(0)
    pictures = rng.integers(0, 256, (4, *shape)) * (rng.random((4, *shape)) < 0.6)
    pictures[0] //= 8  # faint, so that some pixels stay below the cap
    pictures[3] = pictures[0] // 2
    distances, rows = nearest(pictures[:3], pictures[3:], 3, metric="idm")
    tuning = Tuning()
    expected = [
        oracle.image_distortion(pictures[3], pictures[r], tuning.warp, tuning.cap) for r in rows[0]
    ]
    assert distances[0].tolist() == expected == sorted(expected)


def test_idm_forgives_a_small_move_in_any_range_of_grey():
    pictures = np.zeros((3, 12, 12))
    pictures[0, 4:7, 4:7] = pictures[1, 3:9, 6] = pictures[2, 5:8, 6:9] = 0.5
    distances, rows = nearest(pictures[:2] - 0.25, pictures[2:] - 0.25, 2, metric="idm")
    assert rows.tolist() == [[0, 1]]
    assert distances[0, 0] == 0 < distances[0, 1]


def test_deskewing_stands_a_slanted_stroke_upright_in_the_middle():
    slanted, upright = np.zeros((2, 9, 9), np.uint8)
    slanted[range(1, 6), range(2, 7)] = upright[2:7, 4] = 200
    np.testing.assert_array_equal(
        images.deskewed(slanted.reshape(1, -1), (9, 9), True)[0], upright.ravel()
    )


def test_deskewing_equals_scipy():
    ndimage = pytest.importorskip("scipy.ndimage")
    picture = np.random.default_rng(0).random((10, 14)) * np.tri(10, 14)
    points = np.indices(picture.shape).reshape(2, -1)
    centre = np.average(points, axis=1, weights=picture.ravel())
    (spread, lean), _ = np.cov(points, aweights=picture.ravel())
    shear = np.array([[1, 0], [lean / spread, 1]])
    expected = ndimage.affine_transform(
        picture, shear, centre - shear @ [4.5, 6.5], order=1, mode="grid-constant"
    )
    np.testing.assert_allclose(
        images.deskewed(picture.reshape(1, -1), (10, 14), False)[0], expected.ravel(), atol=1e-12
    )


@pytest.mark.parametrize("level", [0, 7])
def test_a_blank_image_deskews_to_itself(level):
    blank = np.full((1, 12), level, np.uint8)
    np.testing.assert_array_equal(images.deskewed(blank, (3, 4), True), blank)


@pytest.mark.parametrize("levels", [3, 256])
def test_a_deskewed_row_does_not_depend_on_the_rest_of_its_file(knn, levels):
    rng = np.random.default_rng(0)
    np.savez("t.npz", x_train=rng.integers(0, levels, (40, 5, 5)), y_train=np.arange(40) % 3)
    np.save("alone.npy", queries := rng.integers(0, levels, (9, 5, 5)))
    np.save("mixed.npy", np.vstack([queries, queries[:1] + 0.5]))
    alone, mixed = (
        knn(f"predict --dataset t.npz --deskew --explain --input {name}.npy").csv
        for name in ("alone", "mixed")
    )
    assert alone == mixed[:9]


def test_moves():
    picture = np.arange(9).reshape(1, 9)
    moved = {move: images.moved(picture, (3, 3), move)[0].tolist() for move in images.moves(1)}
    assert len(moved) == 5
    assert moved[-1, 0] == [3, 4, 5, 6, 7, 8, 0, 0, 0]
    assert moved[0, 1] == [0, 0, 1, 0, 3, 4, 0, 6, 7]


@pytest.mark.parametrize("flags", ["--folds loo", "--folds 4", "--folds loo --metric idm"])
@pytest.mark.parametrize("level", [0, 9])
def test_shifted_copies_never_vote_for_their_own_row(knn, flags, level):
    """Every row has a label of its own, so only a leak could get one right. Blank rows all tie."""
    pictures = np.zeros((12, 6, 6), np.uint8)
    pictures[:, 1:5, 1:5] = np.random.default_rng(0).integers(0, level + 1, (12, 1, 1))
    np.savez("own.npz", x_train=pictures, y_train=np.arange(12))
    done = knn(f"sweep-k --dataset own.npz --shift 1 --k 1..3 --no-plot --json {flags}")
    assert done.column("correct") == [0, 0, 0]


def test_explain_names_the_original_row_of_a_pixel_table(knn, table):
    dot = np.eye(16, dtype=int) * 255
    header = ",".join(f"p{n}" for n in range(16))
    table("t.csv", f"{header},label", [(*dot[15], "corner"), (*dot[5], "inner")])
    table("q.csv", header, [dot[6]])
    (row,) = knn(
        "predict --dataset t.csv --input q.csv --image-shape 4x4 --shift 1 --k 1 --explain"
    ).csv
    assert (row["prediction"], row["neighbour_1_row"], row["neighbour_1_distance"]) == (
        "inner",
        "1",
        "0",
    )


@pytest.mark.parametrize(
    "words", ["evaluate --deskew", "sweep-k --shift 1", "evaluate --metric idm", "plot mistakes"]
)
def test_image_options_need_images(knn, words):
    done = knn(f"{words} --dataset iris")
    assert done.code == 2
    assert "--image-shape" in done.err
