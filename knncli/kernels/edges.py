"""Loops that find the edges in grey images, and sum them up by place and direction."""

from typing import Any, NamedTuple

import numpy as np

from knncli.kernels.vectors import (
    as_int16,
    broadcast,
    interleaved,
    load,
    maximum,
    minimum,
    pair_products,
    pairs,
    repeat,
    store,
    total,
)

STRIP = 32  # pixels of a line handled at once
LANES = 16  # one for each direction, and the rest are 0
LANE_PAIRS = 2 * LANES
WINDOW_SUM = 2**12  # of the weights of one window; their products then stay within 31 bits
FRACTION_BITS = 32


class Windows(NamedTuple):
    """The overlapping stretches of one axis over which edges are summed."""

    starts: np.ndarray  # (cells,) the first pixel of each
    weights: np.ndarray  # (cells, pixels in a window), each row summing to `WINDOW_SUM`


class Recipe(NamedTuple):
    """All that decides an image's edges, as `search/edges.py` makes it."""

    borders: np.ndarray  # (2, LANE_PAIRS) normals to the direction before each, and the one after
    gains: np.ndarray  # what a gradient is multiplied by, for each value of |across| + |down|
    down: Windows
    across: Windows
    squared_length: int  # of an image's edges, as a vector
    roots: np.ndarray  # (255 ** 2 + 1,) the whole square root of each number


class Sums(NamedTuple):
    """Working memory, in `int32`."""

    gradients: np.ndarray  # (padded pixels,)
    of_pixels: np.ndarray  # (1, width, LANES) for one line
    of_lines: np.ndarray  # (cells across, height, LANES)
    of_cells: np.ndarray  # (cells down * cells across, LANES)


def describe_edges(padded: np.ndarray, recipe: Recipe, sums: Sums, result: np.ndarray) -> None:
    """Fill the (images, cells, directions) `result`, from flat images with a border of 1 pixel."""
    gradients, of_pixels, of_lines, of_cells = sums
    width, columns, height = of_pixels.shape[1], len(of_lines), of_lines.shape[1]
    for image in range(len(padded)):
        sobel(padded, image, width + 2, gradients)
        for y in range(height):
            for x in range(width):
                gradient = gradients[(y + 1) * (width + 2) + x + 1]
                store(of_pixels, (0, x, 0), by_direction(gradient, recipe))
            for column in range(columns):
                store(of_lines, (column, y, 0), window_mean(of_pixels, 0, recipe.across, column))
        for line in range(len(recipe.down.starts)):
            for column in range(columns):
                mean = window_mean(of_lines, column, recipe.down, line)
                store(of_cells, (line * columns + column, 0), mean)
        take_roots(of_cells, recipe, result, image)


def by_direction(gradient: int, recipe: Recipe) -> Any:
    """Split a gradient between the two directions that it lies between. Each part is below 2^19."""
    both = pairs(repeat(np.int32(gradient), LANES))
    past_before = pair_products(both, load(recipe.borders, (0, 0), LANE_PAIRS))
    short_of_after = pair_products(both, load(recipe.borders, (1, 0), LANE_PAIRS))
    parts = maximum(minimum(past_before, short_of_after), repeat(np.int32(0), LANES))
    strength = abs(np.int64(np.int16(gradient))) + abs(gradient >> 16)
    return parts * broadcast(recipe.gains, (strength,), LANES)


def window_mean(amounts: np.ndarray, line: int, windows: Windows, cell: int) -> Any:
    """Average one line of the (lines, pixels, LANES) amounts over a cell's window."""
    summed, start = repeat(np.int32(0), LANES), windows.starts[cell]
    for at in range(windows.weights.shape[1]):
        weight = broadcast(windows.weights, (cell, at), LANES)
        summed = summed + weight * load(amounts, (line, start + at, 0), LANES)
    return summed / repeat(np.int32(WINDOW_SUM), LANES)


def take_roots(of_cells: np.ndarray, recipe: Recipe, result: np.ndarray, image: int) -> None:
    """Store the square root of each sum's share of them all, as a byte."""
    everything = 0
    for cell in range(len(of_cells)):
        everything += total(load(of_cells, (cell, 0), LANES))
    scale = (recipe.squared_length << FRACTION_BITS) // maximum(everything, np.int64(1))
    for cell in range(len(of_cells)):
        for direction in range(result.shape[2]):
            square = of_cells[cell, direction] * scale >> FRACTION_BITS
            result[image, cell, direction] = recipe.roots[minimum(square, len(recipe.roots) - 1)]


def sobel(images: np.ndarray, image: int, pitch: int, gradients: np.ndarray) -> None:
    """Fill the gradients of one of the (images, pixels), all but its outermost pixels.

    A gradient is one `int32` that holds two `int16`: the rise to the right, and the rise downward.
    """
    last = images.shape[1] - pitch - 1 - STRIP
    for start in range(pitch + 1, last + STRIP, STRIP):
        at = minimum(start, last)
        falling = difference(images, image, at, pitch + 1)
        rising = difference(images, image, at, 1 - pitch)
        level, upright = difference(images, image, at, 1), difference(images, image, at, pitch)
        across, down = falling + rising + level + level, falling - rising + upright + upright
        store(gradients, (at,), interleaved(across, down))


def difference(images: np.ndarray, image: int, at: int, step: int) -> Any:
    """Subtract the pixels `step` before a strip from those `step` after it."""
    after, before = load(images, (image, at + step), STRIP), load(images, (image, at - step), STRIP)
    return as_int16(after) - as_int16(before)
