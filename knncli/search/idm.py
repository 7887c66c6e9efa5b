"""The image distortion model: a shortlist by edges, ranked again by a distance that forgives warping.

After Keysers, Deselaers, Gollan and Ney, "Deformation Models for Image Recognition", 2007.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from knncli.kernels.compiling import run
from knncli.kernels.edges import STRIP
from knncli.kernels.images import PATCH_LINES, Gradients, PaddedImages, distortion_costs
from knncli.kernels.vectors import aligned_empty
from knncli.resources import in_threads, slices
from knncli.search.api import open_searcher
from knncli.search.images import edges_of
from knncli.search.lists import BestRows
from knncli.search.metrics import PLAIN_L2
from knncli.search.searcher import Neighbours, Progress, Rows, SearchOptions, Ties, Votes
from knncli.search.ties import added, no_ties, tally
from knncli.search.values import as_pixels

CANDIDATES_AT_ONCE = 2**22  # bounds the memory that shortlists take
PIXELS_PER_TASK = 2**26  # compared in about a tenth of a second, so that Ctrl-C is soon obeyed


class Tuning(NamedTuple):
    """These settings were chosen on training rows alone, by `benchmarks/tune_images.py`."""

    shortlist: int = 100
    warp: int = 2  # pixels that a pixel may move each way
    cap: int = 2**22  # on one pixel's cost


TUNING = Tuning()


class Shortlists(NamedTuple):
    """A batch of queries, ready to rank."""

    members: slice  # where they are among all the queries
    images: np.ndarray  # (batch, padded height, padded width)
    rows: np.ndarray  # (batch, length) their candidates


class ImageDistortion:
    """A `Searcher` of grey images. A row that is not on a query's shortlist is infinitely far."""

    def __init__(
        self, rows: Rows, shape: tuple[int, int], options: SearchOptions, total_queries: int | None
    ) -> None:
        """`rows` are (rows, height * width) pixels."""
        self.shape, self.options = shape, options
        pixels = as_pixels(rows[:], options.threads, "training rows")
        self.levels = (0.0, 255.0)
        if pixels.dtype != np.uint8:
            self.levels = float(pixels.min()), float(pixels.max())
        greys = self._greys(pixels)
        self.images, self.patches = _padded(greys), _patches(*shape)
        self.length = min(TUNING.shortlist, len(greys))
        edges = edges_of(greys, options.threads)
        self.shortlister = open_searcher(PLAIN_L2, edges, options, total_queries=total_queries)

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

    def ties(self, queries: np.ndarray, radii: np.ndarray, ballots: Votes, beyond: int) -> Ties:
        farther, parts = no_ties(len(queries), beyond).beyond, []
        for batch, ((costs, rows), _) in self._ranked(queries, self.length):
            first, radius = batch.members.start, radii[batch.members, None]
            tied, ranks = np.nonzero(costs == radius)
            parts.append(tally(first + tied, rows[tied, ranks], ballots))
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
        size = min(self.options.batch_size or 32, PIXELS_PER_TASK // (length * queries.shape[1]))
        for part in slices(len(queries), CANDIDATES_AT_ONCE // length):
            greys = self._greys(queries[part])
            images = _padded(greys)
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


def _padded(images: np.ndarray) -> np.ndarray:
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
