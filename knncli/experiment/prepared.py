"""Training rows as the search should see them, made only when a shard of them is asked for."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from knncli.data.dataset import Dataset
from knncli.model import images, scaling
from knncli.search.definition import Space
from knncli.search.metrics import Metric
from knncli.search.threads import in_threads, slices
from knncli.search.values import as_pixels

FEWEST_ROUNDED_LEVELS = 64


class PreparedRows:
    """The chosen training rows, then a copy of them all for each move that `--shift` asks for.

    Medians and scales are fitted on the chosen rows alone.
    """

    def __init__(
        self, data: Dataset, chosen: np.ndarray | None, metric: Metric, scale: str, shift: int
    ) -> None:
        self.data, self.chosen, self.moves = data, chosen, images.moves(shift)
        self.count = len(data.train.rows if chosen is None else chosen)
        self.shape = self.count * len(self.moves), len(data.feature_names)
        self.numeric = self.shape[1] - data.categories
        self.medians = np.zeros(self.shape[1])
        self.cosine_scale: tuple[np.ndarray, np.ndarray] | None = None
        self.gaps = gappy_columns(data)
        if len(self.gaps):
            self.medians[self.gaps] = scaling.medians(self._stored(slice(None))[:, self.gaps])
        self.space = Space(metric, None, data.categories)
        if scale != "none" and self.numeric:
            centres, units = scaling.fit_scale(scale, self._numeric_chunks, self.count)
            if metric.name == "cosine":  # an angle needs the values scaled, not their differences
                self.cosine_scale = centres, units
            else:
                self.space = Space(metric, units, data.categories)

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        if len(self.moves) == 1:
            return self.like_training(self._stored(rows))
        assert self.data.image_shape is not None
        copies, originals = np.divmod(np.arange(self.shape[0])[rows], self.count)
        result = np.empty((len(copies), self.shape[1]), self._filled(self._stored(slice(1))).dtype)
        for chunk in slices(len(result), 2**19 // self.shape[1]):  # temporaries stay in the cache
            for copy in np.unique(copies[chunk]):
                places = chunk.start + np.flatnonzero(copies[chunk] == copy)
                still = self._filled(self._stored(originals[places]))
                result[places] = images.moved(still, self.data.image_shape, self.moves[copy])
        return self._scaled(result)

    def like_training(self, rows: np.ndarray) -> np.ndarray:
        return self._scaled(self._filled(rows))

    def _stored(self, rows: slice | np.ndarray) -> np.ndarray:
        return self.data.train.features[rows if self.chosen is None else self.chosen[rows]]

    def _filled(self, rows: np.ndarray) -> np.ndarray:
        if len(self.gaps) and rows.dtype.kind == "f":
            return np.where(np.isnan(rows), self.medians, rows)
        return rows

    def _scaled(self, rows: np.ndarray) -> np.ndarray:
        if self.cosine_scale is None:
            return rows
        return (rows - self.cosine_scale[0]) / self.cosine_scale[1]

    def _numeric_chunks(self) -> Iterator[np.ndarray]:
        for chunk in slices(self.count, 2**16 // self.shape[1]):
            yield self._filled(self._stored(chunk))[:, : self.numeric].astype(float)


def gappy_columns(data: Dataset) -> np.ndarray:
    """Those with a missing cell in any part of a table. In arrays, NaN is an error instead."""
    has_gap = np.zeros(len(data.feature_names), bool)
    for part in (data.train, data.test, data.queries):
        if data.is_table and part is not None and part.features.dtype.kind == "f":
            has_gap |= np.isnan(part.features).any(axis=0)
    return np.flatnonzero(has_gap)


def deskewed_data(data: Dataset, threads: int) -> Dataset:
    assert data.image_shape is not None
    parts = {name: part for name in ("train", "test", "queries") if (part := getattr(data, name))}
    pixels = {name: as_pixels(part.features, threads, "images") for name, part in parts.items()}
    # Bytes search fastest, but rounding would spoil images that have only a few grey levels.
    rounded = pixels["train"].dtype == np.uint8 and pixels["train"].max() >= FEWEST_ROUNDED_LEVELS
    deskew = partial(images.deskewed, shape=data.image_shape, rounded=bool(rounded))
    for name, rows in pixels.items():
        chunks = [rows[chunk] for chunk in slices(len(rows), 2**22 // rows.shape[1])]
        straight = np.concatenate(list(in_threads(deskew, chunks, threads)))
        parts[name] = replace(parts[name], features=straight)
    return replace(data, **parts)
