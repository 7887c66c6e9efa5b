"""Grey images: their edges, deskewing, and the search by the image distortion model.

An image's *edges* say how much edge it has in each place and each direction. They take only
whole-number arithmetic, so their bytes are the same on any machine. The distortion model ranks a
shortlist, found by edges, by a distance that forgives warping. It follows Keysers, Deselaers, Gollan
and Ney, "Deformation Models for Image Recognition", 2007.
"""

import math
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from knncli.jit.language import aligned_empty
from knncli.jit.machine import run
from knncli.kernels.pixels import (
    LANES,
    PATCH_LINES,
    STRIP,
    WINDOW_SUM,
    EdgeFilters,
    EdgeSums,
    Gradients,
    PaddedImages,
    Windows,
    describe_edges,
    deskew_images,
    distortion_costs,
)
from knncli.resources import in_threads, slices
from knncli.search.compiled import BestRows
from knncli.search.searcher import (
    Neighbours,
    Progress,
    Rows,
    Searcher,
    SearchOptions,
    Ties,
    Votes,
    added,
    no_ties,
    tally,
)
from knncli.search.values import as_pixels

UNIT = 30  # the length of a direction's vector; at 30 degrees it is very nearly (26, 15)
STRONGEST = 6 * 255  # the largest |across| + |down| of a Sobel gradient
LEAST_GAIN = 20  # a gradient's parts then stay below 2^19, for 8 directions or more
PIXELS_PER_TASK = 2**19
CANDIDATES_AT_ONCE = 2**22  # bounds the memory that shortlists take
COMPARED_PER_TASK = 2**26  # pixels; about a tenth of a second, so that Ctrl-C is soon obeyed


class Tuning(NamedTuple):
    """Settings chosen on training rows alone, by `benchmarks/tune_images.py`."""

    directions: int = 12
    cells: int = 8  # along each side of the image
    reach: int = 100  # from a window's middle to its end, in hundredths of a cell
    damps: bool = True  # a gradient counts by the square root of its strength
    length: int = 1024  # of an image's edges, as a vector
    shortlist: int = 100  # rows that the distortion model ranks
    warp: int = 2  # pixels that a pixel may move each way
    cap: int = 2**22  # on one pixel's cost


TUNING = Tuning()


def edges_of(images: np.ndarray, threads: int) -> np.ndarray:
    """Turn (images, height, width) bytes into (images, cells * directions) bytes."""
    count, height, width = images.shape
    filters = _edge_filters(height, width, TUNING)
    lines, columns = len(filters.down.starts), len(filters.across.starts)
    result = np.empty((count, lines * columns, TUNING.directions), np.uint8)

    def describe(chunk: slice) -> None:
        padded = _padded(images[chunk])
        shapes = [(padded.shape[1],), (1, width, LANES), (columns, height, LANES)]
        shapes.append((lines * columns, LANES))
        sums = EdgeSums(*(aligned_empty(shape, np.int32) for shape in shapes))
        run(describe_edges, padded, filters, sums, result[chunk])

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
def _edge_filters(height: int, width: int, tuning: Tuning) -> EdgeFilters:
    roots = np.arange(256, dtype=np.uint8).repeat(2 * np.arange(256) + 1)[: 255**2 + 1]
    down, across = _windows(height, tuning), _windows(width, tuning)
    gains = np.full(STRONGEST + 1, LEAST_GAIN, np.int32)
    if tuning.damps:
        gains[1:] = [math.isqrt(LEAST_GAIN**2 * STRONGEST // n) for n in range(1, len(gains))]
    return EdgeFilters(_borders(tuning.directions), gains, down, across, tuning.length**2, roots)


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


def _windows(pixels: int, tuning: Tuning) -> Windows:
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


class Shortlists(NamedTuple):
    """A batch of queries, ready to rank."""

    members: slice  # where they are among all the queries
    images: np.ndarray  # (batch, padded height, padded width)
    rows: np.ndarray  # (batch, length) their candidates


class ImageDistortion:
    """A `Searcher` of grey images. A row that is not on a query's shortlist is infinitely far."""

    def __init__(
        self,
        rows: Rows,
        shape: tuple[int, ...],
        options: SearchOptions,
        open_shortlister: Callable[[np.ndarray], Searcher],
    ) -> None:
        """`rows` are (rows, height * width) pixels, and `open_shortlister` searches their edges."""
        self.shape, self.options = shape, options
        pixels = as_pixels(rows[:], options.threads, "training rows")
        self.levels = (0.0, 255.0)
        if pixels.dtype != np.uint8:
            self.levels = float(pixels.min()), float(pixels.max())
        greys = self._greys(pixels)
        self.images, self.patches = _padded_for_warping(greys), _patches(*shape)
        self.length = min(TUNING.shortlist, len(greys))
        self.shortlister = open_shortlister(edges_of(greys, options.threads))

    @property
    def method(self) -> str:
        return self.shortlister.method

    def nearest(self, queries: np.ndarray, k: int, progress: Progress | None = None) -> Neighbours:
        # A long k needs a longer shortlist, and `ties` and `measure` must then see the same one.
        self.length = min(max(k, TUNING.shortlist), len(self.images))
        result = Neighbours(np.empty((len(queries), k)), np.empty((len(queries), k), np.int64))
        for batch, (found, _) in self._ranked(queries, k):
            result.distances[batch.members], result.rows[batch.members] = found
            if progress:
                progress(len(batch.rows))
        return result

    def ties(self, queries: np.ndarray, radii: np.ndarray, votes: Votes, beyond: int) -> Ties:
        farther, parts = no_ties(len(queries), beyond).beyond, []
        for batch, ((costs, rows), _) in self._ranked(queries, self.length):
            first, radius = batch.members.start, radii[batch.members, None]
            tied, ranks = np.nonzero(costs == radius)
            parts.append(tally(first + tied, rows[tied, ranks], votes))
            ranks = (costs <= radius).sum(axis=1, keepdims=True) + np.arange(beyond)
            asking, places = np.nonzero(ranks < self.length)
            farther.distances[first + asking, places] = costs[asking, ranks[asking, places]]
            farther.rows[first + asking, places] = rows[asking, ranks[asking, places]]
        return Ties(*added(parts), farther)

    def measure(self, queries: np.ndarray, rows: np.ndarray) -> np.ndarray:
        result = np.empty(rows.shape)
        for batches in self._shortlists(queries):
            for batch in batches:
                asked = rows[batch.members]
                _, costs = self._rank(batch._replace(rows=asked), asked.shape[1])
                is_listed = (asked[:, :, None] == batch.rows[:, None]).any(axis=2)
                result[batch.members] = np.where(is_listed, costs, np.inf)
        return result

    def _shortlists(self, queries: np.ndarray) -> Iterator[list[Shortlists]]:
        """Yield the batches for as many of the (queries, pixels) at a time as memory allows."""
        length, threads = self.length, self.options.threads
        queries = as_pixels(queries, threads, "queries")
        size = min(self.options.batch_size or 32, COMPARED_PER_TASK // (length * queries.shape[1]))
        for part in slices(len(queries), CANDIDATES_AT_ONCE // length):
            greys = self._greys(queries[part])
            images = _padded_for_warping(greys)
            rows = self.shortlister.nearest(edges_of(greys, threads), length).rows
            yield [
                Shortlists(slice(part.start + at.start, part.start + at.stop), images[at], rows[at])
                for at in slices(len(images), size)
            ]

    def _ranked(self, queries: np.ndarray, k: int) -> Iterator[tuple[Shortlists, tuple]]:
        """Yield each batch with what `_rank` makes of it, working on all the threads."""
        rank = partial(self._rank, k=k)
        for batches in self._shortlists(queries):
            rank(Shortlists(slice(0), batches[0].images[:0], batches[0].rows[:0]))  # compiles here
            yield from zip(batches, in_threads(rank, batches, self.options.threads), strict=True)

    def _rank(self, batch: Shortlists, k: int) -> tuple[Neighbours, np.ndarray]:
        """Return the (batch, k) best candidates, and all the costs, which are exact up to the k-th."""
        pitch, pixels = self.images.shape[2], self.images[0].size
        rows, queries = self.images.reshape(-1, pixels), batch.images.reshape(-1, pixels)
        best, costs = BestRows(np.full(len(queries), np.inf), k), np.empty(batch.rows.shape)
        overhang = PATCH_LINES * pitch + STRIP  # of a patch, past the image's end
        of_query, of_row = np.zeros((2, pixels + overhang), np.int32)
        run(
            distortion_costs,
            PaddedImages(rows, queries, pitch, self.patches),
            np.ascontiguousarray(batch.rows),
            best.lists,
            costs,
            Gradients(of_query, of_row, aligned_empty((PATCH_LINES, STRIP), np.int32)),
            LONG_LISTS=best.are_long,
            WARP=TUNING.warp,
            CAP=TUNING.cap,
        )
        return best.finish(), costs

    def _greys(self, pixels: np.ndarray) -> np.ndarray:
        """Turn (rows, pixels) into (rows, height, width) images, of 256 greys over the training range."""
        low, high = self.levels
        if pixels.dtype != np.uint8 or self.levels != (0, 255):
            pixels = np.rint(np.clip((pixels - low) / ((high - low) or 1), 0, 1) * 255)
        return pixels.astype(np.uint8, copy=False).reshape(-1, *self.shape)


def _padded_for_warping(images: np.ndarray) -> np.ndarray:
    """Give (images, height, width) a black border, wide enough for any shift of a pixel's context."""
    border = (TUNING.warp + 2,) * 2
    return np.pad(images, [(0, 0), border, border])


def _patches(height: int, width: int) -> np.ndarray:
    """Cover an image with (patches, 4) pieces, from the middle out.

    Images differ most in the middle, so a poor candidate is dropped early.
    """
    patches = [
        (top, left, min(PATCH_LINES, height - top), min(STRIP - 2, width - left))
        for top in range(0, height, PATCH_LINES)
        for left in range(0, width, STRIP - 2)
    ]
    return np.array(sorted(patches, key=lambda patch: abs(2 * patch[0] + patch[2] - height)))
