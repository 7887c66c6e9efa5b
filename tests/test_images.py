"""Deskewing, shifted copies, edges and the image distortion model."""

import numpy as np
import oracle
import pytest

from knncli import nearest, predict
from knncli.model import images as steps
from knncli.search import images as edges
from knncli.search import images as idm


@pytest.mark.parametrize("shape", [(1, 1), (6, 5), (2, 30), (3, 33)])
def test_idm_equals_its_formula(shape):
    rng = np.random.default_rng(0)
    pictures = rng.integers(0, 256, (4, *shape)) * (rng.random((4, *shape)) < 0.6)
    pictures[0] //= 8  # faint, so that some pixels stay below the cap
    pictures[3] = pictures[0] // 2
    distances, rows = nearest(pictures[:3], pictures[3:], 3, metric="idm")
    tuning = idm.TUNING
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
        edges.deskewed(slanted.reshape(1, -1), (9, 9), True)[0], upright.ravel()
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
        edges.deskewed(picture.reshape(1, -1), (10, 14), False)[0], expected.ravel(), atol=1e-12
    )


@pytest.mark.parametrize("level", [0, 7])
def test_a_blank_image_deskews_to_itself(level):
    blank = np.full((1, 12), level, np.uint8)
    np.testing.assert_array_equal(edges.deskewed(blank, (3, 4), True), blank)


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


def shifted_copies(pictures, farthest=1):
    """Stack (n, height, width) images and their moved copies, filled with each one's darkest."""
    _, height, width = pictures.shape
    padded = np.array([np.pad(each, farthest, constant_values=each.min()) for each in pictures])
    steps = range(2 * farthest + 1)
    corners = [(y, x) for y in steps for x in steps if farthest in (y, x)]
    return np.vstack([padded[:, y : y + height, x : x + width] for y, x in corners])


@pytest.mark.parametrize("farthest", [1, 2])
def test_shifted_copies_move_along_each_axis(farthest):
    pictures = np.random.default_rng(0).integers(5, 256, (9, 4, 5), np.uint8)
    copies = shifted_copies(pictures[:8], farthest)
    options = {"input": pictures[8:], "shift": farthest, "k": 8, "explain": True}
    found = predict((pictures[:8], np.arange(8) % 2), **options).table.filter(like="_distance")
    expected = np.linalg.norm(copies * 1.0 - pictures[8], axis=(1, 2))
    np.testing.assert_allclose(found.iloc[0], np.sort(expected)[:8])


@pytest.mark.parametrize(
    "flags",
    ["--folds loo", "--folds 4", "--folds loo --metric idm", "--folds loo --edges --rule plane"],
)
@pytest.mark.parametrize("level", [0, 9])
def test_shifted_copies_never_vote_for_their_own_row(knn, flags, level):
    """Every row has a label of its own, so only a leak could get one right. Blank rows all tie."""
    pictures = np.zeros((12, 6, 6), np.uint8)
    pictures[:, 1:5, 1:5] = np.random.default_rng(0).integers(0, level + 1, (12, 1, 1))
    np.savez("own.npz", x_train=pictures, y_train=np.arange(12))
    words = "sweep-k --dataset own.npz --task classify --shift 1 --k 1..3 --no-plot --json"
    done = knn(f"{words} {flags}")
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
    "words",
    [
        "evaluate --deskew",
        "sweep-k --shift 1",
        "evaluate --edges",
        "evaluate --metric idm",
        "plot mistakes",
    ],
)
def test_image_options_need_images(knn, words):
    done = knn(f"{words} --dataset iris")
    assert done.code == 2
    assert "--image-shape" in done.err


def edges_in_floats(picture):
    """Follow the description in docs/images.md, with angles and without rounding."""
    ndimage = pytest.importorskip("scipy.ndimage")
    tuning, ink = edges.TUNING, picture - float(picture.min())
    down, across = (ndimage.sobel(ink, axis, mode="constant") for axis in (0, 1))
    strength = np.hypot(across, down) / np.sqrt(np.maximum(abs(across) + abs(down), 1))
    sector = 2 * np.pi / tuning.directions
    turns = np.arctan2(down, across)[..., None] - sector * np.arange(tuning.directions)
    parts = strength[..., None] * np.sin(np.maximum(sector - abs(np.angle(np.exp(1j * turns))), 0))

    def bells(pixels):
        cells = min(tuning.cells, pixels)
        places = (np.arange(-pixels, 2 * pixels) + 0.5) * cells / pixels
        away = (places - (np.arange(cells)[:, None] + 0.5)) / (tuning.reach / 100)
        weights = np.maximum(1 - away**2, 0) ** 2
        return (weights / weights.sum(axis=1, keepdims=True))[:, pixels:-pixels]

    sums = np.einsum("ay,bx,yxd->abd", *map(bells, picture.shape), parts, optimize=True).ravel()
    return np.minimum(tuning.length * np.sqrt(sums / sums.sum()), 255)


@pytest.mark.parametrize("shape", [(28, 28), (1, 9), (2, 2), (5, 3), (9, 70), (300, 200)])
@pytest.mark.parametrize("greys", [(0, 255), range(256), range(40, 50)], ids=str)
def test_edges_equal_their_description(shape, greys):
    pictures = np.random.default_rng(0).choice(greys, (3, *shape)).astype(np.uint8)
    pictures[:, 0, :2] = min(greys), max(greys)
    found = steps.edges(pictures.reshape(3, -1), shape, 2)
    assert found.dtype == np.uint8
    # Rounding down takes up to 1, and the whole-number gains and directions a little more.
    np.testing.assert_allclose(found, [edges_in_floats(each) for each in pictures], 0.02, 2)


def test_the_strongest_edges_do_not_overflow():
    y, x = np.indices((64, 64))
    for stripes in (x, y, x + y, x - y, 2 * x + y):
        picture = (stripes // 2 % 2 * 255).astype(np.uint8)
        found = steps.edges(picture.reshape(1, -1), (64, 64), 1)[0]
        np.testing.assert_allclose(found, edges_in_floats(picture), 0.02, 2)


@pytest.mark.parametrize("shape", [(1, 1), (7, 7)])
def test_a_blank_image_has_no_edges(shape):
    assert not steps.edges(np.full((1, np.prod(shape)), 0.3), shape, 1).any()


def test_an_image_has_the_same_edges_in_any_range_of_grey_and_any_company():
    pictures = np.random.default_rng(0).integers(0, 256, (5, 100), np.uint8)
    pictures[:, :2] = 0, 255
    pictures[4] //= 3
    in_bytes = steps.edges(pictures, (10, 10), 1)
    mixed = np.vstack([pictures[0] / 255, pictures[1] * 257.0, pictures[2] - 128.0, pictures[3:]])
    np.testing.assert_array_equal(steps.edges(mixed, (10, 10), 1), in_bytes)


def test_edges_are_taken_after_deskewing_and_of_each_shifted_copy(knn):
    pictures = np.random.default_rng(0).integers(0, 256, (16, 81), np.uint8)
    np.savez("t.npz", x_train=pictures[:12].reshape(-1, 9, 9), y_train=np.arange(12) % 3)
    np.save("q.npy", pictures[12:].reshape(-1, 9, 9))
    upright = edges.deskewed(pictures, (9, 9), True)
    copies = shifted_copies(upright[:12].reshape(-1, 9, 9)).reshape(-1, 81)
    rows, queries = (steps.edges(part, (9, 9), 1) * 1.0 for part in (copies, upright[12:]))
    distances = np.linalg.norm(queries[:, None] - rows, axis=2)
    found = knn("predict --dataset t.npz --input q.npy --deskew --shift 1 --edges --k 1 --explain")
    assert [int(row["neighbour_1_row"]) for row in found.csv] == list(distances.argmin(axis=1) % 12)
    nearest_distances = [float(row["neighbour_1_distance"]) for row in found.csv]
    np.testing.assert_allclose(nearest_distances, distances.min(axis=1), rtol=1e-5)


def test_idm_ranks_the_images_that_are_nearest_by_edges(monkeypatch):
    monkeypatch.setattr(idm, "TUNING", idm.TUNING._replace(shortlist=4))
    pictures = np.random.default_rng(0).integers(0, 256, (33, 6, 6), np.uint8)
    described = steps.edges(pictures.reshape(33, -1), (6, 6), 1) * 1.0
    _, rows = nearest(pictures[:30], pictures[30:], 2, metric="idm")
    for query, found in zip(range(30, 33), rows, strict=True):
        listed = np.linalg.norm(described[:30] - described[query], axis=1).argsort()[:4]
        costs = [
            oracle.image_distortion(pictures[query], pictures[row], idm.TUNING.warp, idm.TUNING.cap)
            for row in listed
        ]
        assert found.tolist() == listed[np.argsort(costs)[:2]].tolist()


def test_idm_counts_a_tie_among_more_neighbours_than_its_shortlist(knn):
    count = 2 * idm.TUNING.shortlist
    labels = np.arange(count) >= count // 4
    np.savez("t.npz", x_train=np.zeros((count, 4, 4), np.uint8), y_train=labels.astype(int))
    np.save("q.npy", np.zeros((1, 4, 4), np.uint8))
    k = idm.TUNING.shortlist + 20
    (row,) = knn(f"predict --dataset t.npz --input q.npy --metric idm --k {k} --proba").csv
    assert float(row["proba_0"]) + float(row["proba_1"]) == pytest.approx(1)
    assert count // 4 / count <= float(row["proba_0"]) <= count // 4 / k


def test_under_idm_planes_are_fitted_to_edges(knn):
    """With every row as a neighbour, it does not matter which metric found them."""
    pictures = np.random.default_rng(0).integers(0, 256, (20, 7, 7), np.uint8)
    np.savez("t.npz", x_train=pictures[:12], y_train=np.arange(12) / 7)
    np.save("q.npy", pictures[12:])
    words = "predict --dataset t.npz --input q.npy --task regress --rule plane --k 12"
    by_idm, by_edges = (
        [float(row["prediction"]) for row in knn(f"{words} {flags}").csv]
        for flags in ("--metric idm", "--edges")
    )
    np.testing.assert_allclose(by_idm, by_edges, atol=1e-6)


def test_idm_refuses_edges(knn):
    np.savez("t.npz", x_train=np.zeros((20, 4, 4)), y_train=np.arange(20) % 2)
    done = knn("evaluate --dataset t.npz --edges --metric idm")
    assert done.code == 2
    assert "Leave out --edges" in done.err
