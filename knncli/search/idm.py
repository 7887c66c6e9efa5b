"""The image distortion model: an L2 shortlist, ranked again by a distance that forgives warping.

After Keysers, Deselaers, Gollan and Ney, "Deformation Models for Image Recognition", 2007.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from knncli.kernels.compiling import run
from knncli.kernels.images import PATCH_LINES, STRIP, distortion_costs
from knncli.kernels.vectors import aligned_empty
from knncli.neighbours import Ballots, Neighbours
from knncli.search.lists import Lists
from knncli.search.searcher import Progress, Rows, Searcher, SearchOptions, Ties
from knncli.search.threads import in_threads, slices
from knncli.search.ties import Tally, added, no_ties, tally
from knncli.search.values import as_pixels

CANDIDATES_AT_ONCE = 2**22  # bounds the memory that shortlists take


class Tuning(NamedTuple):
    """Chosen on training rows alone, by `benchmarks/tune_idm.py`."""

    shortlist: int = 2000
    blur: int = 3  # passes of a [1, 2, 1] filter over the images that the shortlist is taken on
    warp: int = 2  # pixels that a pixel may move each way
    cap: int = 2**21  # on one pixel's cost


class ImageDistortion:
    def __init__(
        self,
        rows: Rows,
        shape: tuple[int, ...],
        effort: SearchOptions,
        open_l2: Callable[[np.ndarray], Searcher],
        tuning: Tuning = Tuning(),  # noqa: B008
    ) -> None:
        self.shape, self.effort, self.tuning = shape, effort, tuning
        pixels = as_pixels(rows[:], effort.threads, "training rows")
        self.levels = (0.0, 255.0)
        if pixels.dtype != np.uint8:
            self.levels = float(pixels.min()), float(pixels.max())
        self.images, self.patches = self._padded(pixels), _patches(*shape)
        self.shortlister = open_l2(self._blurred(self.images))

    @property
    def method(self) -> str:
        return self.shortlister.method

    def nearest(self, queries: np.ndarray, k: int, progress: Progress | None = None) -> Neighbours:
        result = Neighbours(np.empty((len(queries), k)), np.empty((len(queries), k), np.int64))

        def rank(batch: slice, images: np.ndarray, candidates: np.ndarray) -> int:
            (result.distances[batch], result.rows[batch]), _ = self._rank(images, candidates, k)
            return len(images)

        for done in self._for_shortlists(queries, max(k, self.tuning.shortlist), rank):
            if progress:
                progress(done)
        return result

    def tally(self, queries: np.ndarray, radii: np.ndarray, ballots: Ballots) -> np.ndarray:
        totals = np.zeros((len(queries), ballots.width))

        def add_tied(batch: slice, images: np.ndarray, candidates: np.ndarray) -> None:
            _, costs = self._rank(images, candidates, candidates.shape[1])
            tied, places = np.nonzero(costs == radii[batch, None])
            ballots.add_to(totals, tied + batch.start, candidates[tied, places])

        list(self._for_shortlists(queries, self.tuning.shortlist, add_tied))
        return totals

    def ties(self, queries: np.ndarray, radii: np.ndarray, ballots: Ballots, beyond: int) -> Ties:
        farther = no_ties(len(queries), beyond).beyond

        def count(batch: slice, images: np.ndarray, candidates: np.ndarray) -> Tally:
            (costs, rows), _ = self._rank(images, candidates, candidates.shape[1])
            for query, first in enumerate((costs <= radii[batch, None]).sum(axis=1)):
                places = slice(first, first + beyond)
                filled = batch.start + query, slice(len(rows[query, places]))
                farther.distances[filled] = costs[query, places]
                farther.rows[filled] = rows[query, places]
            tied, ranks = np.nonzero(costs == radii[batch, None])
            return tally(tied + batch.start, rows[tied, ranks], ballots)

        parts = list(self._for_shortlists(queries, self.tuning.shortlist, count))
        return Ties(*added(parts), farther)

    def measure(self, queries: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """A row that is not on a query's shortlist is infinitely far from it."""
        result = np.empty(rows.shape)

        def fill(batch: slice, images: np.ndarray, candidates: np.ndarray) -> None:
            is_listed = (rows[batch, :, None] == candidates[:, None]).any(axis=2)
            result[batch] = np.where(
                is_listed, self._rank(images, rows[batch], rows.shape[1])[1], np.inf
            )

        list(self._for_shortlists(queries, self.tuning.shortlist, fill))
        return result

    def _for_shortlists(self, queries: np.ndarray, length: int, work: Callable) -> Iterator:
        """Call `work(which queries, their images, their candidates)` in batches, on threads."""
        queries, length = (
            as_pixels(queries, self.effort.threads, "queries"),
            min(length, len(self.images)),
        )
        for part in slices(len(queries), CANDIDATES_AT_ONCE // length):
            images = self._padded(queries[part])
            rows = self.shortlister.nearest(self._blurred(images), length).rows
            jobs = [
                (
                    slice(part.start + batch.start, part.start + batch.stop),
                    images[batch],
                    rows[batch],
                )
                for batch in slices(len(images), self.effort.batch_size or 32)
            ]
            yield from in_threads(lambda job: work(*job), jobs, self.effort.threads)

    def _rank(
        self, queries: np.ndarray, candidates: np.ndarray, k: int
    ) -> tuple[Neighbours, np.ndarray]:
        """Each query's best k candidates, and all their costs, which are exact up to the k-th."""
        best, costs = Lists(len(queries), k), np.empty(candidates.shape)
        overhang = PATCH_LINES * self.images.shape[2] + STRIP  # of a patch, past the image's end
        gradients = np.zeros((2, self.images[0].size + overhang), np.int32)
        run(
            distortion_costs,
            self.images,
            queries,
            np.ascontiguousarray(candidates),
            best.found,
            costs,
            self.patches,
            (*gradients, aligned_empty((PATCH_LINES, STRIP), np.int32)),
            HEAP=best.as_heaps,
            WARP=self.tuning.warp,
            CAP=self.tuning.cap,
        )
        return best.finish(), costs

    def _padded(self, pixels: np.ndarray) -> np.ndarray:
        """As 256 grey levels over the training range, with a black border."""
        low, high = self.levels
        if pixels.dtype != np.uint8 or self.levels != (0, 255):
            pixels = np.rint(np.clip((pixels - low) / ((high - low) or 1), 0, 1) * 255)
        border = (self.tuning.warp + 2,) * 2
        images = pixels.astype(np.uint8, copy=False).reshape(-1, *self.shape)
        return np.pad(images, [(0, 0), border, border])

    def _blurred(self, padded: np.ndarray) -> np.ndarray:
        border, pitch = self.tuning.warp + 2, padded.shape[2]
        result = np.empty((len(padded), *self.shape), np.uint8)

        def blur(chunk: slice) -> None:
            flat = padded[chunk].astype(np.uint16).ravel()
            for _ in range(self.tuning.blur):
                for step in (1, pitch):
                    flat[step:-step] = flat[: -2 * step] + 2 * flat[step:-step] + flat[2 * step :]
                flat += 8
                flat >>= 4
            result[chunk] = flat.reshape(padded[chunk].shape)[:, border:-border, border:-border]

        list(in_threads(blur, slices(len(padded), 2**18 // padded[0].size), self.effort.threads))
        return result.reshape(len(padded), -1)


def _patches(height: int, width: int) -> np.ndarray:
    """From the middle out, where images differ most, so that a poor candidate is dropped early."""
    patches = [
        (top, left, min(PATCH_LINES, height - top), min(STRIP - 2, width - left))
        for top in range(0, height, PATCH_LINES)
        for left in range(0, width, STRIP - 2)
    ]
    return np.array(sorted(patches, key=lambda patch: abs(2 * patch[0] + patch[2] - height)))
