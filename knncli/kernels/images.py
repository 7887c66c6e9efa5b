"""Loops over grey images: straightening, and the image distortion model."""

import math
from typing import NamedTuple

import numpy as np

from knncli.kernels.compiling import PER_JOB
from knncli.kernels.edges import STRIP, sobel
from knncli.kernels.lists import Lists, offer, reach
from knncli.kernels.vectors import (
    CACHE_LINE,
    load,
    maximum,
    minimum,
    pair_products,
    pairs,
    prefetch,
    repeat,
    slid,
    store,
)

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
                gaps = pairs(load(query, (at,), STRIP)) - pairs(shifted)
                lower = pair_products(gaps, gaps)
                if y >= 0:
                    columns = upper + middle + lower
                    contexts = columns + slid(columns, columns, 1) + slid(columns, columns, 2)
                    store(best, (y, 0), minimum(load(best, (y, 0), STRIP), contexts))
                upper, middle = middle, lower
