"""Decision regions: the predicted class at every point of a grid over two features."""

import math
from dataclasses import dataclass, replace

import numpy as np

from knncli.console import Note
from knncli.data.dataset import Dataset
from knncli.errors import InputError
from knncli.experiment.checks import check_k, check_settings, hint_at_scaling
from knncli.experiment.folds import Fold
from knncli.experiment.lab import Lab
from knncli.experiment.settings import Machinery, Settings
from knncli.experiment.sweep import BYTES_PER_NEIGHBOUR, Row, predict_every_k
from knncli.model import scaling
from knncli.search.memory import check_fits_in_memory

FEWEST_DEFAULT_CELLS = 100  # along an axis
MARGIN_STEPS = 5
MOST_CELLS = 2_000_000
MOST_PANELS = 36


@dataclass(frozen=True)
class Boundary:
    data: Dataset  # cut down to the two features
    settings: Settings
    xs: np.ndarray
    ys: np.ndarray


def plan_boundary(
    data: Dataset, settings: Settings, machinery: Machinery, step: float | None
) -> Boundary:
    assert settings.k is not None
    if not data.classes:
        raise InputError(
            f"Decision regions need classes, and {data.target!r} is a regression target. "
            "Choose another --target, or pass --task classify."
        )
    data = _two_features(data, machinery.note)
    check_settings(data, settings, machinery.search)
    check_k(max(settings.k), len(data.train.rows), f"of {data.name}")
    if (panels := len(settings.k) * len(settings.metric)) > MOST_PANELS:
        raise InputError(f"{panels} panels are too many to read. Ask for {MOST_PANELS} at most.")
    spans = [_span(column, step) for column in data.train.features.T]
    cells = math.prod(max(1, (stop - start) / size) for start, stop, size in spans)
    if cells > MOST_CELLS:
        raise InputError(
            f"--step {step} makes a grid of {cells:.3g} cells, too fine to draw (the limit is "
            f"{MOST_CELLS:,}). Use a larger step, or leave it out."
        )
    xs, ys = (np.arange(*span) for span in spans)
    if min(len(xs), len(ys)) < 2:
        raise InputError(
            f"--step {step} is wider than the data. Use a smaller step, or leave it out."
        )
    check_fits_in_memory(len(xs) * len(ys), max(settings.k), BYTES_PER_NEIGHBOUR)
    hint_at_scaling(data, settings, machinery.note)
    return Boundary(data, settings, xs, ys)


def run_boundary(boundary: Boundary, machinery: Machinery) -> tuple[np.ndarray, list[Row]]:
    """The classes as (ks, metrics, ys, xs), and the CSV's rows of cells for each class."""
    data, settings = boundary.data, boundary.settings
    ks, (scale,) = settings.k, settings.scale
    assert ks is not None and data.classes is not None
    grid = np.stack(np.meshgrid(boundary.xs, boundary.ys), axis=-1)
    points = grid.reshape(-1, 2)
    with Lab(data, settings, machinery, len(points) * len(settings.metric)) as lab:
        by_metric = [
            predict_every_k(lab, [Fold(None, None)], points, ks, metric, scale)[0]
            for metric in settings.metric
        ]
    regions = np.stack(by_metric, axis=1)
    rows = [
        {"dataset": data.name, "metric": metric.name, "k": k, "class": name, "cells": cells}
        for k, panels in zip(ks, regions, strict=True)
        for metric, panel in zip(settings.metric, panels, strict=True)
        for name, cells in zip(
            data.classes, np.bincount(panel, minlength=len(data.classes)).tolist(), strict=True
        )
    ]
    return regions.reshape(*regions.shape[:2], *grid.shape[:2]), rows


def _two_features(data: Dataset, note: Note) -> Dataset:
    numeric = len(data.feature_names) - data.categories
    if numeric < 2:
        raise InputError(
            f"Decision regions need two numeric features, not {numeric}. "
            "Name two with --features A,B."
        )
    train, columns = data.train, np.arange(2)
    if numeric > 2:
        sample = slice(None, None, 1 + train.features.size // 2**23)
        features = train.features[sample, :numeric].astype(float)
        columns = np.sort(scaling.most_telling(features, train.targets[sample])[:2])
    names = tuple(data.feature_names[column] for column in columns)
    if len(data.feature_names) > 2:
        note(
            f"Drawing {names[0]!r} against {names[1]!r}, the two numeric features that each "
            "separate the classes best. --features A,B chooses others."
        )
    points = train.features[:, columns].astype(float)
    if data.is_table:
        points = np.where(np.isnan(points), scaling.medians(points), points)
    if not np.isfinite(points).all():
        raise InputError(f"{names[0]!r} or {names[1]!r} holds NaN or an infinity.")
    train = replace(train, features=points)
    return replace(
        data, train=train, test=None, feature_names=names, categories=0, image_shape=None
    )


def _span(values: np.ndarray, step: float | None) -> tuple[float, float, float]:
    """The arguments of `arange`. The default step is 1, 2 or 5 times a power of ten."""
    low, high = float(values.min()), float(values.max())
    widest = max(high - low or 1.0, abs(high) * 1e-12) / FEWEST_DEFAULT_CELLS
    exponent = math.floor(math.log10(widest))
    round_steps = (
        float(f"{digit}e{power}") for digit in (1, 2, 5) for power in (exponent - 1, exponent)
    )
    default = max(size for size in round_steps if size <= widest)
    return low - MARGIN_STEPS * default, high + MARGIN_STEPS * default, step or default
