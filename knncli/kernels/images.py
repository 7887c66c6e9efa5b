"""Loops over grey images: straightening, and the image distortion model."""

import math
from typing import Any

import numpy as np

from knncli.kernels.lists import Found, offer
from knncli.kernels.vectors import (
    CACHE_LINE,
    as_int16,
    interleaved,
    load,
    minimum,
    pair_products,
    pairs,
    prefetch,
    repeat,
    slid,
    store,
)

STRIP = 32  # pixels of a line handled at once; the last two only give context to the others
PATCH_LINES = 7

# Set for each job when it is compiled.
ROUND = False
WARP = 2
CAP = 2**30


def deskew_images(images: np.ndarray, result: np.ndarray, padded: np.ndarray) -> None:
    """Shear each image until its ink has no slant, and move its centre of mass to the middle.

    Ink is what rises above an image's darkest pixel. `padded` is (height + 2, 3 * width + 2) zeros.
    """
    count, height, width = images.shape
    for image in range(count):
        darkest = images[image, 0, 0]
        for y in range(height):
            for x in range(width):
                darkest = min(darkest, images[image, y, x])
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
            source_y = min(max(centre_y + from_middle + 1, 0.0), height + 1.0)
            source_x = centre_x + slant * from_middle - (width - 1) / 2
            source_x = min(max(source_x + width + 1, 0.0), 2.0 * width + 1)
            top, left = min(int(source_y), height), min(int(source_x), 2 * width)
            down, across = source_y - top, source_x - left
            upper, lower = padded[top, left:], padded[top + 1, left:]
            for x in range(width):
                above = upper[x] + across * (upper[x + 1] - upper[x])
                below = lower[x] + across * (lower[x + 1] - lower[x])
                value = above + down * (below - above) + darkest
                result[image, y, x] = math.floor(value + 0.5) if ROUND else value


def distortion_costs(
    images: np.ndarray,
    queries: np.ndarray,
    candidates: np.ndarray,
    found: Found,
    costs: np.ndarray,
    patches: np.ndarray,
    scratch: tuple,
) -> None:
    """Offer each query its candidates, and note their `costs`: exact, or else past its list's last.

    Images come with `WARP + 2` pixels of padding on every side. Gradients are laid out in the same
    way, flat, each as one `int32` that holds the two `int16` directions.
    patches: (top, left, height, width) of the pieces that cover an image, in the order to try.
    """
    query_gradients, gradients, best = scratch
    pitch, distances = images.shape[2], found[0]
    for query in range(len(queries)):
        sobel(queries[query].reshape(-1), pitch, query_gradients)
        for place in range(candidates.shape[1]):
            upcoming = images[candidates[query, min(place + 1, candidates.shape[1] - 1)]].reshape(
                -1
            )
            for at in range(0, len(upcoming), CACHE_LINE):
                prefetch(upcoming, (at,))
            sobel(images[candidates[query, place]].reshape(-1), pitch, gradients)
            cost = 0
            for patch in range(len(patches)):
                # Of the context of the patch's first pixel.
                corner = (patches[patch, 0] + WARP + 1) * pitch + patches[patch, 1] + WARP + 1
                best_shifts(query_gradients, gradients, corner, pitch, best)
                for y in range(1, patches[patch, 2]):
                    store(best, (0, 0), load(best, (0, 0), STRIP) + load(best, (y, 0), STRIP))
                for x in range(patches[patch, 3]):
                    cost += best[0, x]
                if cost > distances[query, -1]:
                    break
            costs[query, place] = cost
            offer(found, query, float(cost), candidates[query, place])


def sobel(image: np.ndarray, pitch: int, gradients: np.ndarray) -> None:
    last = len(image) - pitch - 1 - STRIP
    for start in range(pitch + 1, last + STRIP, STRIP):
        at = min(start, last)
        falling = difference(image, at, pitch + 1)
        rising = difference(image, at, 1 - pitch)
        level, upright = difference(image, at, 1), difference(image, at, pitch)
        across, down = falling + rising + level + level, falling - rising + upright + upright
        store(gradients, (at,), interleaved(across, down))


def difference(image: np.ndarray, at: int, step: int) -> Any:
    return as_int16(load(image, (at + step,), STRIP)) - as_int16(load(image, (at - step,), STRIP))


def best_shifts(
    query: np.ndarray, image: np.ndarray, corner: int, pitch: int, best: np.ndarray
) -> None:
    """For each pixel of a patch, the least cost of its 3x3 context over all the shifts."""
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
