"""Prepare grey images, held as rows of pixels. The background is each image's darkest value."""

import numpy as np

DIRECTIONS = ((-1, 0), (1, 0), (0, -1), (0, 1))


def deskewed(rows: np.ndarray, shape: tuple[int, int], rounded: bool) -> np.ndarray:
    """Straightened and centred, by bilinear interpolation. Bytes that are `rounded` stay bytes."""
    from knncli.kernels.compiling import run
    from knncli.kernels.images import deskew_images

    in_bytes = rounded and rows.dtype == np.uint8
    images = np.ascontiguousarray(rows, None if in_bytes else float).reshape(-1, *shape)
    result = np.empty_like(images)
    run(deskew_images, images, result, np.zeros((shape[0] + 2, 3 * shape[1] + 2)), ROUND=rounded)
    return result.reshape(rows.shape)


def moves(farthest: int) -> list[tuple[int, int]]:
    """(down, right) for each copy of an image; the first leaves it where it is."""
    return [(0, 0)] + [(y * n, x * n) for n in range(1, farthest + 1) for y, x in DIRECTIONS]


def moved(rows: np.ndarray, shape: tuple[int, int], move: tuple[int, int]) -> np.ndarray:
    images = rows.reshape(-1, *shape)
    result = np.empty_like(images)
    result[:] = rows.min(axis=1)[:, None, None]
    to_y, to_x = (slice(max(by, 0), min(by, 0) or None) for by in move)
    from_y, from_x = (slice(max(-by, 0), min(-by, 0) or None) for by in move)
    result[:, to_y, to_x] = images[:, from_y, from_x]
    return result.reshape(rows.shape)
