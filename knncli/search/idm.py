"""The image distortion model: an L2 shortlist, ranked again by a distance that forgives warping.

After Keysers, Deselaers, Gollan and Ney, "Deformation Models for Image Recognition", 2007.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from knncli.kernels.compiling import run
from knncli.kernels.images import STRIP, distortion_costs
from knncli.neighbours import Ballots, Neighbours
from knncli.search import values
from knncli.search.definition import Space
from knncli.search.index import smallest
from knncli.search.metric import parse_metric
from knncli.search.searcher import Effort, Progress, Rows, Searcher
from knncli.search.threads import in_threads, slices

QUERIES_AT_ONCE = 2**14  # bounds the memory that shortlists take


class Tuning(NamedTuple):
    """Chosen on training rows alone, by `benchmarks/tune_idm.py`."""

    shortlist: int = 500
    blur: int = 1  # passes of a [1, 2, 1] filter over the images that the shortlist is taken on
    warp: int = 2  # pixels that a pixel may move each way
    cap: int = 2**30  # on one pixel's cost


class ImageDistortion:
    def __init__(
        self,
        rows: Rows,
        shape: tuple[int, ...],
        effort: Effort,
        open_l2: Callable[[np.ndarray], Searcher],
        tuning: Tuning = Tuning(),  # noqa: B008
    ) -> None:
        self.shape, self.effort, self.tuning = shape, effort, tuning
        pixels = self._checked(rows[:], "training rows")
        self.levels = (0.0, 255.0)
        if pixels.dtype != np.uint8:
            self.levels = float(pixels.min()), float(pixels.max())
        self.images = self._padded(pixels)
        self.shortlister = open_l2(self._blurred(self.images))

    @property
    def method(self) -> str:
        return self.shortlister.method

    def nearest(self, queries: np.ndarray, k: int, progress: Progress | None = None) -> Neighbours:
        result = Neighbours(np.empty((len(queries), k)), np.empty((len(queries), k), np.int64))
        for batch, candidates, costs in self._shortlists(queries, max(k, self.tuning.shortlist)):
            result.distances[batch], places = smallest(costs, k)
            result.rows[batch] = np.take_along_axis(candidates, places, axis=1)
            if progress:
                progress(len(costs))
        return result

    def tally(self, queries: np.ndarray, radii: np.ndarray, ballots: Ballots) -> np.ndarray:
        totals = np.zeros((len(queries), ballots.width))
        for batch, candidates, costs in self._shortlists(queries, self.tuning.shortlist):
            tied, places = np.nonzero(costs == radii[batch, None])
            ballots.add_to(totals, tied + batch.start, candidates[tied, places])
        return totals

    def measure(self, queries: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return self._costs(self._padded(self._checked(queries, "queries")), rows)

    def _shortlists(self, queries: np.ndarray, length: int) -> Iterator[tuple]:
        """Batches of (which queries, their candidates in row order, the candidates' distances)."""
        queries = self._checked(queries, "queries")
        for part in slices(len(queries), QUERIES_AT_ONCE):
            images = self._padded(queries[part])
            found = self.shortlister.nearest(self._blurred(images), min(length, len(self.images)))
            batches = slices(len(images), self.effort.batch_size or 32)
            work = [(images[batch], np.sort(found.rows[batch], axis=1)) for batch in batches]
            measured = in_threads(lambda job: self._costs(*job), work, self.effort.threads)
            for batch, (_, candidates), costs in zip(batches, work, measured, strict=True):
                yield slice(part.start + batch.start, part.start + batch.stop), candidates, costs

    def _costs(self, queries: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        costs = np.empty(candidates.shape)
        query_gradients, gradients = np.zeros((2, self.images[0].size + STRIP), np.int32)
        scratch = query_gradients, gradients, np.empty((self.shape[0], STRIP), np.int32)
        settings = *self.shape, self.tuning.warp, self.tuning.cap
        candidates = np.ascontiguousarray(candidates)
        run(distortion_costs, self.images, queries, candidates, costs, settings, scratch)
        return costs

    def _checked(self, rows: np.ndarray, name: str) -> np.ndarray:
        threads = self.effort.threads
        return values.narrowed(
            values.checked(Space(parse_metric("l2")), rows, None, threads, name), threads
        )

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
