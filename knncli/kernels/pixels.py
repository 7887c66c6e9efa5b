"""Loops over grey images: edges by place and direction, deskewing, and the distortion model."""

import math
from typing import Any, NamedTuple

import numpy as np

from knncli.jit.language import (
    CACHE_LINE,
    PER_JOB,
    as_int16,
    broadcast,
    interleaved,
    load,
    maximum,
    minimum,
    pair_products,
    pairs,
    prefetch,
    repeat,
    slid,
    store,
    total,
)
from knncli.kernels.topk import Lists, offer, reach

STRIP = 32  # pixels of a line handled at once
LANES = 16  # one for each direction, and the rest are 0
LANE_PAIRS = 2 * LANES
WINDOW_SUM = 2**12  # of the weights of one window; their products then stay within 31 bits
FRACTION_BITS = 32


class Windows(NamedTuple):
    """The overlapping stretches of one axis over which edges are summed."""

    starts: np.ndarray  # (cells,) the first pixel of each
    weights: np.ndarray  # (cells, pixels in a window), each row summing to `WINDOW_SUM`


class EdgeFilters(NamedTuple):
    """All that decides an image's edges, as `search/images.py` makes it."""

    borders: np.ndarray  # (2, LANE_PAIRS) normals to the direction before each, and the one after
    gains: np.ndarray  # what a gradient is multiplied by, for each value of |across| + |down|
    down: Windows
    across: Windows
    squared_length: int  # of an image's edges, as a vector
    roots: np.ndarray  # (255 ** 2 + 1,) the whole square root of each number


class EdgeSums(NamedTuple):
    """Working memory, in `int32`."""

    gradients: np.ndarray  # (padded pixels,)
    of_pixels: np.ndarray  # (1, width, LANES) for one line
    of_lines: np.ndarray  # (cells across, height, LANES)
    of_cells: np.ndarray  # (cells down * cells across, LANES)


def describe_edges(
    padded: np.ndarray, filters: EdgeFilters, sums: EdgeSums, result: np.ndarray
) -> None:
    """Fill the (images, cells, directions) `result`, from flat images with a border of 1 pixel."""
    gradients, of_pixels, of_lines, of_cells = sums
    width, columns, height = of_pixels.shape[1], len(of_lines), of_lines.shape[1]
    for image in range(len(padded)):
        sobel(padded, image, width + 2, gradients)
        for y in range(height):
            for x in range(width):
                gradient = gradients[(y + 1) * (width + 2) + x + 1]
                store(of_pixels, (0, x, 0), by_direction(gradient, filters))
            for column in range(columns):
                store(of_lines, (column, y, 0), window_mean(of_pixels, 0, filters.across, column))
        for line in range(len(filters.down.starts)):
            for column in range(columns):
                mean = window_mean(of_lines, column, filters.down, line)
                store(of_cells, (line * columns + column, 0), mean)
        take_roots(of_cells, filters, result, image)


def by_direction(gradient: int, filters: EdgeFilters) -> Any:
    """Split a gradient between the two directions that it lies between. Each part is below 2^19."""
    both = pairs(repeat(np.int32(gradient), LANES))
    past_before = pair_products(both, load(filters.borders, (0, 0), LANE_PAIRS))
    short_of_after = pair_products(both, load(filters.borders, (1, 0), LANE_PAIRS))
    parts = maximum(minimum(past_before, short_of_after), repeat(np.int32(0), LANES))
    strength = abs(np.int64(np.int16(gradient))) + abs(gradient >> 16)
    return parts * broadcast(filters.gains, (strength,), LANES)


def window_mean(values: np.ndarray, line: int, windows: Windows, cell: int) -> Any:
    """Average one line of the (lines, pixels, LANES) values over a cell's window."""
    summed, start = repeat(np.int32(0), LANES), windows.starts[cell]
    for at in range(windows.weights.shape[1]):
        weight = broadcast(windows.weights, (cell, at), LANES)
        summed = summed + weight * load(values, (line, start + at, 0), LANES)
    return summed / repeat(np.int32(WINDOW_SUM), LANES)


def take_roots(of_cells: np.ndarray, filters: EdgeFilters, result: np.ndarray, image: int) -> None:
    """Store the square root of each sum's share of them all, as a byte."""
    everything = 0
    for cell in range(len(of_cells)):
        everything += total(load(of_cells, (cell, 0), LANES))
    scale = (filters.squared_length << FRACTION_BITS) // maximum(everything, np.int64(1))
    for cell in range(len(of_cells)):
        for direction in range(result.shape[2]):
            square = of_cells[cell, direction] * scale >> FRACTION_BITS
            result[image, cell, direction] = filters.roots[minimum(square, len(filters.roots) - 1)]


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


PATCH_LINES = 7  # a patch is a `STRIP` wide; its last two pixels only give context to the others

ROUND: bool = PER_JOB
WARP: int = PER_JOB
CAP: int = PER_JOB


class PaddedImages(NamedTuple):
    """Flat images, each with `WARP + 2` pixels of padding on every side."""

    rows: np.ndarray  # (rows, pixels)
    queries: np.ndarray  # (queries, pixels)
    pitch: int  # the pixels in one padded line
    patches: np.ndarray  # (patches, 4) the top, left, height and width of the pieces to compare


class Gradients(NamedTuple):
    """Working memory. A gradient is one `int32` that holds the two `int16` directions."""

    of_query: np.ndarray  # (pixels and a patch's overhang,) laid out as the images are
    of_row: np.ndarray  # the same shape
    best: np.ndarray  # (PATCH_LINES, STRIP) the least cost of each pixel of a patch


def deskew_images(images: np.ndarray, result: np.ndarray, padded: np.ndarray) -> None:
    """Shear each image until its ink has no slant, and move its centre of mass to the middle.

    Ink is what rises above an image's darkest pixel. `images` and `result` are
    (images, height, width), and `padded` is (height + 2, 3 * width + 2) zeros.
    """
    count, height, width = images.shape
    for image in range(count):
        darkest = np.float64(images[image, 0, 0])
        for y in range(height):
            for x in range(width):
                darkest = minimum(darkest, np.float64(images[image, y, x]))
        mass = sum_x = sum_y = sum_yy = sum_xy = 0.0
        for y in range(height):
            line_mass = line_x = 0.0
            for x in range(width):
                ink = np.float64(images[image, y, x]) - darkest
                padded[y + 1, width + 1 + x] = ink
                line_mass += ink
                line_x += ink * x
            mass, sum_x, sum_y = mass + line_mass, sum_x + line_x, sum_y + line_mass * y
            sum_yy, sum_xy = sum_yy + line_mass * y * y, sum_xy + line_x * y
        centre_x = centre_y = slant = 0.0
        if mass > 0:
            centre_x, centre_y = sum_x / mass, sum_y / mass
            spread = sum_yy / mass - centre_y * centre_y
            if spread > 1e-6:  # ink on one line has no slant
                slant = (sum_xy / mass - centre_x * centre_y) / spread
        for y in range(height):
            from_middle = y - (height - 1) / 2
            # Clamped to where all is padding, so that no read leaves the array.
            source_y = minimum(maximum(centre_y + from_middle + 1, 0.0), height + 1.0)
            source_x = centre_x + slant * from_middle - (width - 1) / 2
            source_x = minimum(maximum(source_x + width + 1, 0.0), 2.0 * width + 1)
            top, left = minimum(int(source_y), height), minimum(int(source_x), 2 * width)
            down, across = source_y - top, source_x - left
            for x in range(width):
                above = between(padded, top, left + x, across)
                below = between(padded, top + 1, left + x, across)
                value = above + down * (below - above) + darkest
                result[image, y, x] = math.floor(value + 0.5) if ROUND else value


def between(image: np.ndarray, y: int, x: int, share: float) -> float:
    """Interpolate between a pixel and the next on its line."""
    return image[y, x] + share * (image[y, x + 1] - image[y, x])


def distortion_costs(
    images: PaddedImages,
    candidates: np.ndarray,
    lists: Lists,
    costs: np.ndarray,
    gradients: Gradients,
) -> None:
    """Offer each query its row of the (queries, n) candidates.

    Their (queries, n) `costs` are noted too. Each is exact, or else past the reach of the list.
    """
    rows, queries, pitch, patches = images
    best = gradients.best
    for query in range(len(queries)):
        sobel(queries, query, pitch, gradients.of_query)
        for place in range(candidates.shape[1]):
            upcoming = candidates[query, minimum(place + 1, candidates.shape[1] - 1)]
            for at in range(0, rows.shape[1], CACHE_LINE):
                prefetch(rows, (upcoming, at))
            sobel(rows, candidates[query, place], pitch, gradients.of_row)
            cost = 0
            for patch in range(len(patches)):
                # This is where the context of the patch's first pixel starts.
                corner = (patches[patch, 0] + WARP + 1) * pitch + patches[patch, 1] + WARP + 1
                best_shifts(gradients.of_query, gradients.of_row, corner, pitch, best)
                for y in range(1, patches[patch, 2]):
                    store(best, (0, 0), load(best, (0, 0), STRIP) + load(best, (y, 0), STRIP))
                for x in range(patches[patch, 3]):
                    cost += best[0, x]
                if cost > reach(lists, query):
                    break
            costs[query, place] = cost
            offer(lists, query, float(cost), candidates[query, place])


def best_shifts(
    query: np.ndarray, image: np.ndarray, corner: int, pitch: int, best: np.ndarray
) -> None:
    """Find, for each pixel of a patch, the least cost of its 3x3 context over all the shifts."""
    for y in range(PATCH_LINES):
        store(best, (y, 0), repeat(np.int32(CAP), STRIP))
    for down in range(-WARP, WARP + 1):
        for across in range(-WARP, WARP + 1):
            upper = middle = repeat(np.int32(0), STRIP)
            for y in range(-2, PATCH_LINES):
                at = corner + (y + 2) * pitch
                shifted = load(image, (at + down * pitch + across,), STRIP)
                differences = pairs(load(query, (at,), STRIP)) - pairs(shifted)
                lower = pair_products(differences, differences)
                if y >= 0:
                    columns = upper + middle + lower
                    contexts = columns + slid(columns, columns, 1) + slid(columns, columns, 2)
                    store(best, (y, 0), minimum(load(best, (y, 0), STRIP), contexts))
                upper, middle = middle, lower
