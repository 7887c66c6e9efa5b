"""`--patches`: an image is described by where it resembles each of some small patches.

It follows Coates, Lee and Ng, "An Analysis of Single-Layer Networks in Unsupervised Feature
Learning", 2011. A *window* is any small square of an image, less its mean and over its contrast.
The patches are the centres of clusters of whitened windows. Their responses are pooled over a grid
of cells, and reduced to principal components. No label is read.
"""

from collections.abc import Callable
from dataclasses import replace
from math import ceil
from zlib import crc32

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from knncli.errors import InputError
from knncli.io.source import as_images, image_size
from knncli.model.images import in_bytes
from knncli.model.options import ModelOptions
from knncli.model.pipeline import Step, Training
from knncli.resources import in_threads, single_threaded_blas, slices
from knncli.search.space import Space

SIDE = 6  # of a patch, in pixels
MOST_PATCHES = 1024
PLACES = 16  # of a window along one side; to keep to that, it moves by up to half its own size
NOISE = 100  # a variance of grey levels, which keeps flat windows from being amplified
RIDGE = 0.3  # likewise for the faint directions, in whitening
WINDOWS, ROUNDS = 30_000, 5  # of the clustering
THRESHOLD = 0.5  # a weaker response counts as none; in standard deviations
CELLS, REACH = 4, 1.2  # along each side; and from a cell's middle to the end of its weights
COMPONENTS, SPARE_COMPONENTS = 384, 64
WHITENING = 0.35  # each component is divided by this power of its variance
SAMPLE_VALUES = 2**25  # pooled responses that the components are fitted on
POOLED_LEVELS, MAP_LEVELS = 2**8, 2**20  # whole numbers, whose products add up without rounding
LENGTH = 256  # of a description as a vector, which is kept in bytes around 128
IMAGES_PER_TASK = 128


class Patches(Step):
    """Replaces an image's pixels with a few hundred bytes that say which patches it shows where.

    Attributes:
        filters: (values in a window, patches) the patches, with the whitening folded in.
        centre, components: (pooled,) and (pooled, n), the map of the pooled responses.
    """

    is_slow = True

    def __init__(self, options: ModelOptions, shape: tuple[int, ...]) -> None:
        if options.edges or options.metric.needs_images:
            other = "--edges" if options.edges else f"--metric {options.metric}"
            raise InputError(f"--patches and {other} each need the pixels. Use only one of them.")
        if options.patches > MOST_PATCHES:
            raise InputError(f"--patches takes at most {MOST_PATCHES:,}. Try 128.")
        size = image_size(shape)
        self.count, self.shape = options.patches, shape
        self.window = tuple(min(SIDE, (side + 1) // 2) for side in size)
        places = [side - window + 1 for side, window in zip(size, self.window, strict=True)]
        self.strides = [min(ceil(count / PLACES), SIDE // 2) for count in places]
        down, across = (
            _cells(ceil(n / step)) for n, step in zip(places, self.strides, strict=True)
        )
        self.pooling = np.kron(down, across)

    def fit(self, train: Training) -> Space:
        # A sample that goes by content does not depend on the order of the rows.
        chunks = (train.rows[chunk] for chunk in slices(train.rows.shape[0], IMAGES_PER_TASK))
        hashes = [crc32(image.tobytes()) for chunk in chunks for image in self._images(chunk)]
        size = SAMPLE_VALUES // (2 * self.count * len(self.pooling))
        sample = train.rows[np.argsort(hashes)[:size]]
        with single_threaded_blas():  # the last digits would vary with the number of threads
            self.filters = _filters(self._some_windows(sample), self.count)
            pooled = self._in_threads(self._pooled, sample)
            self.centre = np.rint(pooled.mean(axis=0, dtype=float))
            self.components = _components(pooled, self.centre, self.threads)
        return replace(train.space, image_shape=None)

    def transform(self, rows: np.ndarray) -> np.ndarray:
        with single_threaded_blas():
            return self._in_threads(self._described, rows)

    def _in_threads(self, work: Callable[[np.ndarray], np.ndarray], rows: np.ndarray) -> np.ndarray:
        chunks = [rows[chunk] for chunk in slices(len(rows), IMAGES_PER_TASK)]
        return np.concatenate(list(in_threads(work, chunks or [rows], self.threads)))

    def _images(self, rows: np.ndarray) -> np.ndarray:
        return as_images(in_bytes(rows, 1), self.shape)

    def _windows(self, rows: np.ndarray) -> np.ndarray:
        """View (n, pixels) rows as (n, places down, places across, height, width * channels)."""
        images = self._images(rows)
        lines = images.reshape(*images.shape[:2], rows.shape[1] // images.shape[1])
        channels, (height, width) = lines.shape[2] // images.shape[2], self.window
        windows = sliding_window_view(lines, (height, width * channels), (1, 2))
        return windows[:, :: self.strides[0], :: self.strides[1] * channels]

    def _some_windows(self, rows: np.ndarray) -> np.ndarray:
        windows, random = self._windows(rows), np.random.RandomState(0)
        drawn = tuple(random.randint(count, size=WINDOWS) for count in windows.shape[:3])
        return _normalised(windows[drawn].reshape(WINDOWS, -1))

    def _pooled(self, rows: np.ndarray) -> np.ndarray:
        """Give the (n, pooled) responses for and against each patch in each cell, as whole numbers.

        One image at a time stays in the processor's cache, and has the same bits in any batch.
        """
        pooled = np.empty((len(rows), len(self.pooling), 2, self.count), np.float32)
        for windows, sums in zip(self._windows(rows), pooled, strict=True):
            responses = _normalised(windows.reshape(-1, len(self.filters))) @ self.filters
            sums[:, 0] = self.pooling @ responses.clip(THRESHOLD, np.inf)
            sums[:, 1] = self.pooling @ responses.clip(-np.inf, -THRESHOLD)
        beyond = (np.abs(pooled) - THRESHOLD).clip(0)
        return np.rint(np.cbrt(beyond) * POOLED_LEVELS).reshape(len(rows), -1)

    def _described(self, rows: np.ndarray) -> np.ndarray:
        points = (self._pooled(rows) - self.centre) @ self.components
        points *= LENGTH / np.linalg.norm(points, axis=1, keepdims=True).clip(1)
        return np.rint(points + 128).clip(0, 255).astype(np.uint8)


def _cells(places: int) -> np.ndarray:
    """Give the (cells, places) weights along one side: bells, (1 - t²)², that each sum to 1."""
    cells = min(CELLS, places)
    offsets = (np.arange(places) + 0.5) * cells / places - (np.arange(cells)[:, None] + 0.5)
    bells = (1 - (offsets / REACH) ** 2).clip(0) ** 2
    return (bells / bells.sum(axis=1, keepdims=True)).astype(np.float32)


def _normalised(windows: np.ndarray) -> np.ndarray:
    """Take from (n, values) bytes their means, and divide them by their contrasts."""
    values, width = windows.astype(np.float32), windows.shape[1]
    values -= np.einsum("ij->i", values)[:, None] / width
    values *= 1 / np.sqrt(np.einsum("ij,ij->i", values, values) / width + NOISE)[:, None]
    return values


def _filters(windows: np.ndarray, count: int) -> np.ndarray:
    """Cluster (n, values) windows by spherical k-means, where a window's sign does not matter."""
    variances, axes = np.linalg.eigh(windows.T @ windows / len(windows))
    whitening = axes / np.sqrt(variances + RIDGE) @ axes.T
    whitened, each = windows @ whitening, np.arange(len(windows))
    patches = _directions(whitened[np.flatnonzero(windows.any(axis=1)).tolist()[:count] or [0]])
    patches = np.resize(patches, (count, windows.shape[1]))
    for _ in range(ROUNDS):
        responses = whitened @ patches.T
        nearest = np.abs(responses).argmax(axis=1)
        members = np.zeros_like(responses)
        members[each, nearest] = responses[each, nearest]
        patches = _directions(patches + members.T @ whitened)
    filters = whitening @ patches.T
    return filters / ((windows @ filters).std() or 1)


def _directions(rows: np.ndarray) -> np.ndarray:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-6)


def _components(pooled: np.ndarray, centre: np.ndarray, threads: int) -> np.ndarray:
    """Find the (pooled, n) map to the partly whitened components of the standardised columns.

    It overwrites `pooled`. One round of subspace iteration, from some of the rows, is enough.
    """
    pooled -= centre
    deviations = np.sqrt(np.einsum("ij,ij->j", pooled, pooled) / len(pooled)) + 1
    pooled /= deviations
    chunks = [pooled[chunk] for chunk in slices(len(pooled), 1024)]
    basis = pooled[: COMPONENTS + SPARE_COMPONENTS].T
    basis = np.linalg.qr(sum(in_threads(lambda rows: rows.T @ (rows @ basis), chunks, threads))).Q
    points = np.vstack(list(in_threads(lambda rows: rows @ basis, chunks, threads)), dtype=float)
    variances, axes = np.linalg.eigh(points.T @ points)
    count = min(COMPONENTS, max(2, len(pooled) // 2))
    variances, axes = variances[::-1][:count].clip(1), axes[:, ::-1][:, :count]
    components = basis @ (axes / variances**WHITENING) / deviations[:, None]
    return np.rint(components * MAP_LEVELS / (np.abs(components).max() or 1))
