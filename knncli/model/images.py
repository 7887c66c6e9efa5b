"""Steps that prepare images: made grey, straightened, shifted, or described by their edges.

An image is held as a row of pixels, and its background is its darkest value.
"""

from dataclasses import replace
from functools import partial
from math import prod

import numpy as np

from knncli.columns.dataset import Dataset
from knncli.errors import InputError
from knncli.io.source import as_images, image_size
from knncli.model.pipeline import Step, Training
from knncli.resources import in_threads, slices
from knncli.search.space import Metric, Space
from knncli.search.values import as_pixels

DIRECTIONS = ((-1, 0), (1, 0), (0, -1), (0, 1))
FEWEST_ROUNDED_LEVELS = 64
CHUNK_PIXELS = 2**22
LUMA = np.array([19595, 38470, 7471]) / 2**16  # of red, green and blue, as Pillow rounds ITU-R 601


class Grey(Step):
    """Replaces each pixel's colour with its brightness. Bytes stay bytes."""

    is_per_row = True

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape = shape

    def fit(self, train: Training) -> Space:
        return replace(train.space, image_shape=image_size(self.shape))

    def transform(self, rows: np.ndarray) -> np.ndarray:
        return brightness(as_images(rows, self.shape)).reshape(len(rows), rows.shape[1] // 3)


def brightness(images: np.ndarray) -> np.ndarray:
    """Make (n, height, width, 3) images grey. Whole numbers stay whole."""
    is_whole = images.dtype.kind != "f"
    result = np.empty(images.shape[:3], images.dtype)
    for chunk in slices(len(images), 2**16 // prod(images.shape[1:])):
        grey = sum(images[chunk, ..., channel] * share for channel, share in enumerate(LUMA))
        result[chunk] = np.floor(grey + 0.5) if is_whole else grey
    return result


class Deskew(Step):
    """Stands each image upright, with its centre of mass in the middle."""

    is_per_row = True

    def __init__(self, data: Dataset) -> None:
        self.shape = image_size(require_images(data, "--deskew"))
        if len(missing := data.columns_with_missing):
            name = data.feature_names[missing[0]]
            raise InputError(
                f"--deskew needs every pixel, and {name!r} has missing values. Fill them in, or "
                "leave out --deskew."
            )

    def fit(self, train: Training) -> Space:
        pixels = as_pixels(train.rows[:], self.threads, "images")
        # Bytes search fastest, but rounding would spoil images that have only a few grey levels.
        self.rounds = bool(pixels.dtype == np.uint8 and pixels.max() >= FEWEST_ROUNDED_LEVELS)
        return train.space

    def transform(self, rows: np.ndarray) -> np.ndarray:
        from knncli.search.images import deskewed

        pixels = as_pixels(rows, self.threads, "images")
        chunks = [pixels[chunk] for chunk in slices(len(pixels), CHUNK_PIXELS // pixels.shape[1])]
        straighten = partial(deskewed, shape=self.shape, rounded=self.rounds)
        return np.concatenate(list(in_threads(straighten, chunks, self.threads)))


class Shift(Step):
    """Adds copies of each training image, moved by 1 to `farthest` pixels in four directions."""

    def __init__(self, farthest: int, shape: tuple[int, ...]) -> None:
        self.shape = shape
        if farthest >= min(image_size(shape)):
            raise InputError(
                f"--shift {farthest} would move the images out of their frame. Use a small "
                "shift, such as 1 or 2."
            )
        self.farthest, self.copies = farthest, len(moves(farthest))

    def augment(self, rows: np.ndarray, copy: int) -> np.ndarray:
        return moved(rows, self.shape, moves(self.farthest)[copy])


class Edges(Step):
    """Replaces an image's pixels with the strength of its edges in each place and direction."""

    is_per_row = True

    def __init__(self, metric: Metric, shape: tuple[int, ...]) -> None:
        self.shape = shape
        if metric.needs_images:
            raise InputError(
                f"--metric {metric} needs the pixels, and finds their edges by itself. "
                "Leave out --edges."
            )

    def fit(self, train: Training) -> Space:
        return replace(train.space, image_shape=None)

    def transform(self, rows: np.ndarray) -> np.ndarray:
        return edges(rows, self.shape, self.threads)


def edges(rows: np.ndarray, shape: tuple[int, ...], threads: int) -> np.ndarray:
    """Describe (n, pixels) images by their edges, as (n, cells * directions) bytes.

    In colour, those from red to green and from yellow to blue follow, and count half.
    """
    from knncli.search.images import edges_of

    images = as_images(in_bytes(rows, threads), shape)
    if len(shape) == 2:
        return edges_of(images, threads)
    red, green, blue = (images[..., channel] // 2 for channel in range(3))
    opposed = (128 + red - green, 128 + (red + green) // 2 - blue)
    of_colours = [edges_of(plane, threads) // 2 for plane in opposed]
    return np.hstack([edges_of(brightness(images), threads), *of_colours])


def in_bytes(rows: np.ndarray, threads: int) -> np.ndarray:
    """Spread each of (n, pixels) images over 256 greys, unless its own values are bytes already."""
    pixels = as_pixels(rows, threads, "images")
    if pixels.dtype == np.uint8:
        return pixels
    result = np.empty(pixels.shape, np.uint8)
    for chunk in slices(len(pixels), 2**16 // pixels.shape[1]):
        images = pixels[chunk].astype(float)
        low, high = images.min(axis=1, keepdims=True), images.max(axis=1, keepdims=True)
        is_bytes = (images == np.rint(images).clip(0, 255)).all(axis=1, keepdims=True)
        spread = np.rint((images - low) / np.where(high > low, high - low, 1) * 255)
        result[chunk] = np.where(is_bytes, images, spread)
    return result


def require_images(data: Dataset, option: str, suits: str = "images") -> tuple[int, ...]:
    """Give the shape of the data's images, or refuse the option that needs them."""
    if data.image_shape is None:
        raise InputError(
            f"{option} is for {suits}, and the rows of {data.name} are not known to be images. "
            "If they are pixels, give their size, as in --image-shape 28x28."
        )
    return data.image_shape


def moves(farthest: int) -> list[tuple[int, int]]:
    """List (down, right) for each copy of an image. The first leaves it where it is."""
    return [(0, 0)] + [(y * n, x * n) for n in range(1, farthest + 1) for y, x in DIRECTIONS]


def moved(rows: np.ndarray, shape: tuple[int, ...], move: tuple[int, int]) -> np.ndarray:
    """Move (n, pixels) images by (down, right) pixels, filling in with their background."""
    result = np.empty(rows.shape, rows.dtype)
    result[:] = rows.min(axis=1, keepdims=True)
    to_y, to_x = (slice(max(by, 0), min(by, 0) or None) for by in move)
    from_y, from_x = (slice(max(-by, 0), min(-by, 0) or None) for by in move)
    as_images(result, shape)[:, to_y, to_x] = as_images(rows, shape)[:, from_y, from_x]
    return result
