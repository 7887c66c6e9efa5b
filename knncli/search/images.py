"""Describe a grey image by how much edge it has in each place and each direction.

It is all whole-number arithmetic, so the bytes are the same on any machine.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from knncli.kernels.compiling import run
from knncli.kernels.edges import LANES, STRIP, WINDOW_SUM, Recipe, Sums, Windows, describe_edges
from knncli.kernels.images import deskew_images
from knncli.kernels.vectors import aligned_empty
from knncli.resources import in_threads, slices

UNIT = 30  # the length of a direction's vector; at 30 degrees it is very nearly (26, 15)
STRONGEST = 6 * 255  # the largest |across| + |down| of a Sobel gradient
LEAST_GAIN = 20  # a gradient's parts then stay below 2^19, for 8 directions or more
PIXELS_PER_TASK = 2**19


class EdgeTuning(NamedTuple):
    """These settings were chosen on training rows alone, by `benchmarks/tune_images.py`."""

    directions: int = 12
    cells: int = 8  # along each side of the image
    reach: int = 100  # from a window's middle to its end, in hundredths of a cell
    damps: bool = True  # a gradient counts by the square root of its strength
    length: int = 1024  # of an image's edges, as a vector


TUNING = EdgeTuning()


def edges_of(images: np.ndarray, threads: int) -> np.ndarray:
    """Turn (images, height, width) bytes into (images, cells * directions) bytes."""
    count, height, width = images.shape
    recipe = _recipe(height, width, TUNING)
    lines, columns = len(recipe.down.starts), len(recipe.across.starts)
    result = np.empty((count, lines * columns, TUNING.directions), np.uint8)

    def describe(chunk: slice) -> None:
        padded = _padded(images[chunk])
        shapes = [(padded.shape[1],), (1, width, LANES), (columns, height, LANES)]
        shapes.append((lines * columns, LANES))
        sums = Sums(*(aligned_empty(shape, np.int32) for shape in shapes))
        run(describe_edges, padded, recipe, sums, result[chunk])

    describe(slice(0))  # compiles on this thread
    list(in_threads(describe, slices(count, PIXELS_PER_TASK // (height * width)), threads))
    return result.reshape(count, lines * columns * TUNING.directions)


def _padded(images: np.ndarray) -> np.ndarray:
    """Flatten images with a border of their darkest value, and at least a strip of pixels inside."""
    count, height, width = images.shape
    lines = max(height, math.ceil(STRIP / width)) + 2
    padded = np.empty((count, lines, width + 2), np.uint8)
    padded[:] = images.min(axis=(1, 2), keepdims=True)
    padded[:, 1 : height + 1, 1:-1] = images
    return padded.reshape(count, lines * (width + 2))


@cache
def _recipe(height: int, width: int, tuning: EdgeTuning) -> Recipe:
    roots = np.arange(256, dtype=np.uint8).repeat(2 * np.arange(256) + 1)[: 255**2 + 1]
    down, across = _windows(height, tuning), _windows(width, tuning)
    gains = np.full(STRONGEST + 1, LEAST_GAIN, np.int32)
    if tuning.damps:
        gains[1:] = [math.isqrt(LEAST_GAIN**2 * STRONGEST // n) for n in range(1, len(gains))]
    return Recipe(_borders(tuning.directions), gains, down, across, tuning.length**2, roots)


def _borders(directions: int) -> np.ndarray:
    """Give each direction the inward normals of the two beside it, as (2, 2 * LANES).

    A gradient is a sum of the two directions that it lies between. Its part in one of them is in
    proportion to the lesser of its products with these normals, where that is above 0.
    """
    angles = np.arange(directions) * (2 * math.pi / directions)
    normals = np.rint(UNIT * np.column_stack([-np.sin(angles), np.cos(angles)]))
    borders = np.zeros((2, LANES, 2), np.int16)
    borders[:, :directions] = np.roll(normals, 1, axis=0), -np.roll(normals, -1, axis=0)
    return borders.reshape(2, -1)


def _windows(pixels: int, tuning: EdgeTuning) -> Windows:
    """Divide an axis into cells, and weigh the pixels about each by a bell, (1 - t²)²."""
    cells = min(tuning.cells, pixels)
    # In Python's own integers, which cannot overflow. A cell is `200 * pixels` long.
    middles = (2 * np.arange(cells, dtype=object)[:, None] + 1) * 100 * pixels
    places = (2 * np.arange(-pixels, 2 * pixels, dtype=object) + 1) * 100 * cells
    bells = np.maximum((2 * tuning.reach * pixels) ** 2 - (places - middles) ** 2, 0) ** 2
    # Rounding the running sum keeps every window's total, however many pixels share it.
    running, whole = bells.cumsum(axis=1), bells.sum(axis=1, keepdims=True)
    rounded = ((2 * WINDOW_SUM * running + whole) // (2 * whole)).astype(np.int32)
    weights = np.diff(rounded)[:, pixels - 1 : 2 * pixels - 1]
    firsts, ends = (weights > 0).argmax(axis=1), pixels - (weights[:, ::-1] > 0).argmax(axis=1)
    size = (ends - firsts).max()
    starts = np.minimum(firsts, pixels - size)
    return Windows(starts, np.take_along_axis(weights, starts[:, None] + np.arange(size), axis=1))


def deskewed(rows: np.ndarray, shape: tuple[int, int], rounded: bool) -> np.ndarray:
    """Straighten and centre (n, pixels) images. Bytes that are `rounded` stay bytes."""

    in_bytes = rounded and rows.dtype == np.uint8
    images = np.ascontiguousarray(rows, None if in_bytes else float).reshape(-1, *shape)
    result = np.empty_like(images)
    run(deskew_images, images, result, np.zeros((shape[0] + 2, 3 * shape[1] + 2)), ROUND=rounded)
    return result.reshape(rows.shape)
