"""Steps for grey images, held as rows of pixels. The background is each image's darkest value."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from knncli.columns.dataset import Dataset
from knncli.errors import InputError
from knncli.model.pipeline import Step, Training
from knncli.resources import in_threads, slices
from knncli.search.metrics import Space
from knncli.search.values import as_pixels

if TYPE_CHECKING:
    from knncli.model.options import ModelOptions

DIRECTIONS = ((-1, 0), (1, 0), (0, -1), (0, 1))
FEWEST_ROUNDED_LEVELS = 64
CHUNK_PIXELS = 2**22


class Deskew(Step):
    is_per_row = True

    @staticmethod
    def is_wanted(model: "ModelOptions", data: Dataset) -> bool:
        return model.deskew

    def __init__(self, model: "ModelOptions", data: Dataset) -> None:
        self.shape = require_images(data, "--deskew")
        if len(gaps := data.columns_with_missing):
            name = data.feature_names[gaps[0]]
            raise InputError(
                f"--deskew needs every pixel, and {name!r} has missing values. Fill them in, or "
                "leave out --deskew."
            )

    def fit(self, train: Training) -> Space:
        pixels = as_pixels(train.rows[:], train.threads, "images")
        # Bytes search fastest, but rounding would spoil images that have only a few grey levels.
        self.rounds = bool(pixels.dtype == np.uint8 and pixels.max() >= FEWEST_ROUNDED_LEVELS)
        self.threads = train.threads
        return train.space

    def transform(self, rows: np.ndarray) -> np.ndarray:
        from knncli.search.images import deskewed

        pixels = as_pixels(rows, self.threads, "images")
        chunks = [pixels[chunk] for chunk in slices(len(pixels), CHUNK_PIXELS // pixels.shape[1])]
        straighten = partial(deskewed, shape=self.shape, rounded=self.rounds)
        return np.concatenate(list(in_threads(straighten, chunks, self.threads)))


class Shift(Step):
    @staticmethod
    def is_wanted(model: "ModelOptions", data: Dataset) -> bool:
        return model.shift > 0

    def __init__(self, model: "ModelOptions", data: Dataset) -> None:
        self.shape = require_images(data, "--shift")
        if model.shift >= min(self.shape):
            raise InputError(
                f"--shift {model.shift} would move the images out of their frame. Use a small "
                "shift, such as 1 or 2."
            )
        self.moves = moves(model.shift)
        self.copies = len(self.moves)

    def augment(self, rows: np.ndarray, copy: int) -> np.ndarray:
        return moved(rows, self.shape, self.moves[copy])


class Edges(Step):
    """This replaces an image's pixels with the amount of edge in each place and direction."""

    is_per_row = True

    @staticmethod
    def is_wanted(model: "ModelOptions", data: Dataset) -> bool:
        return model.edges

    def __init__(self, model: "ModelOptions", data: Dataset) -> None:
        self.shape = require_images(data, "--edges")
        if model.metric.needs_images:
            raise InputError(
                f"--metric {model.metric} needs the pixels, and finds their edges by itself. "
                "Leave out --edges."
            )

    def fit(self, train: Training) -> Space:
        self.threads = train.threads
        return replace(train.space, image_shape=None)

    def transform(self, rows: np.ndarray) -> np.ndarray:
        return edges(rows, self.shape, self.threads)


def edges(rows: np.ndarray, shape: tuple[int, int], threads: int) -> np.ndarray:
    """Describe (n, pixels) images by their edges, as (n, cells * directions) bytes."""
    from knncli.search.images import edges_of

    return edges_of(_in_bytes(as_pixels(rows, threads, "images")).reshape(-1, *shape), threads)


def _in_bytes(pixels: np.ndarray) -> np.ndarray:
    """Spread each of (n, pixels) images over 256 greys, unless its own values are bytes already."""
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


def require_images(data: Dataset, option: str) -> tuple[int, int]:
    """Give the (height, width) of the data's images, or refuse the option that needs them."""
    if data.image_shape is None:
        raise InputError(
            f"{option} is for grey images, and the rows of {data.name} are not known to be images. "
            "If they are pixels, give their size, as in --image-shape 28x28."
        )
    return data.image_shape


def moves(farthest: int) -> list[tuple[int, int]]:
    """List (down, right) for each copy of an image. The first leaves it where it is."""
    return [(0, 0)] + [(y * n, x * n) for n in range(1, farthest + 1) for y, x in DIRECTIONS]


def moved(rows: np.ndarray, shape: tuple[int, int], move: tuple[int, int]) -> np.ndarray:
    """Move (n, pixels) images by (down, right) pixels, filling in with their background."""
    images = rows.reshape(-1, *shape)
    result = np.empty_like(images)
    result[:] = rows.min(axis=1)[:, None, None]
    to_y, to_x = (slice(max(by, 0), min(by, 0) or None) for by in move)
    from_y, from_x = (slice(max(-by, 0), min(-by, 0) or None) for by in move)
    result[:, to_y, to_x] = images[:, from_y, from_x]
    return result.reshape(rows.shape)
