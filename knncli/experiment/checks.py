"""Refuse settings that do not suit the data, before any long work."""

import numpy as np

from knncli.console import Note
from knncli.data.dataset import Dataset
from knncli.errors import InputError
from knncli.experiment.prepared import gappy_columns
from knncli.experiment.settings import Settings
from knncli.search.metrics import check_method

UNEVEN_SPREAD = 10


def check_settings(data: Dataset, settings: Settings, search: str) -> None:
    names = [metric.name for metric in settings.metric]
    for metric in settings.metric:
        check_method(search, metric)
    if "cosine" in names and data.categories:
        categories = ", ".join(data.feature_names[-data.categories :])
        raise InputError(
            f"cosine cannot compare categories, and {data.name} has some: {categories}. "
            "Leave them out with --ignore, or use an Lp metric."
        )
    if "idm" in names and settings.scale != ("none",):
        raise InputError("--metric idm compares grey levels as they are. Leave out --scale.")
    for option, is_used in (
        ("--deskew", settings.deskew),
        ("--shift", settings.shift),
        ("--metric idm", "idm" in names),
    ):
        if is_used:
            require_images(data, option)
    if settings.shift and settings.shift >= min(require_images(data, "--shift")):
        raise InputError(f"--shift {settings.shift} would move the images out of their frame.")
    if settings.deskew and len(gaps := gappy_columns(data)):
        raise InputError(
            f"--deskew needs every pixel, and {data.feature_names[gaps[0]]!r} has missing values."
        )


def require_images(data: Dataset, option: str) -> tuple[int, int]:
    if data.image_shape is None:
        raise InputError(
            f"{option} is for grey images, and the rows of {data.name} are not known to be images. "
            "If they are pixels, give their size, as in --image-shape 28x28."
        )
    return data.image_shape


def check_k(k: int, voters: int, circumstance: str) -> None:
    if k > voters:
        raise InputError(
            f"k = {k} is more than the {voters} training rows {circumstance}. "
            + (f"Use --k {voters} or less." if voters else "Leave more rows to train on.")
        )


def hint_at_scaling(data: Dataset, settings: Settings, note: Note) -> None:
    numeric = len(data.feature_names) - data.categories
    if not data.is_table or data.image_shape or settings.scale != ("none",) or numeric < 2:
        return
    sample = data.train.features[:: 1 + data.train.features.size // 2**20, :numeric]
    with np.errstate(all="ignore"):
        spreads = np.nanstd(np.where(np.isnan(sample).all(axis=0), 0.0, sample), axis=0)
    varying = np.sort(spreads[spreads > 0])
    if len(varying) and (ratio := varying[-1] / varying[(len(varying) - 1) // 2]) > UNEVEN_SPREAD:
        note(
            f"Hint: {data.feature_names[spreads.argmax()]!r} has {ratio:,.0f} times the median "
            "column's spread, so it all but decides the distances. Try --scale standard, or --ignore it if it measures nothing."
        )
