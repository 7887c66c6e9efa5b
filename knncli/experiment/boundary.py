"""Decision regions: the predicted class at every point of a grid over two features."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from knncli.columns.dataset import Dataset, Queries
from knncli.console import Console
from knncli.errors import InputError
from knncli.experiment.folds import Fold
from knncli.experiment.planning import check_k, check_memory, load_data, plan_models
from knncli.experiment.runner import open_runner
from knncli.model.linear import Pca
from knncli.model.model import Model, task_of
from knncli.model.options import ModelOptions
from knncli.model.pipeline import fit_steps
from knncli.model.scaling import check_ranges, medians
from knncli.report.curves import check_colours
from knncli.report.record import provenance
from knncli.report.regions import Regions
from knncli.resources import usable_cores
from knncli.spec.jobs import BoundaryOptions

FEWEST_DEFAULT_CELLS = 100  # along an axis
MARGIN_STEPS = 5
MOST_CELLS = 2_000_000
MOST_PANELS = 36
WIDE = 32  # from this many numeric columns on, any two of them show too little


@dataclass(frozen=True)
class BoundaryPlan:
    """`data` is cut down to two features, and its queries are the cells at `xs` and `ys`.

    Where those are principal components, `projection` is the model whose steps made them.
    """

    spec: BoundaryOptions
    console: Console
    data: Dataset
    models: list[Model]
    xs: np.ndarray
    ys: np.ndarray
    projection: Model | None = None

    @cached_property
    def record(self) -> dict:
        return provenance(self.spec, [self.data], self.models, self.spec.k)

    def run(self) -> Regions:
        shape, ks, by_model = (len(self.ys), len(self.xs)), self.spec.k, []
        with open_runner(self.spec, self.console, math.prod(shape) * len(self.models)) as runner:
            for model in self.models:
                (by_k,) = runner.predict(self.data, [Fold(part="queries")], [model], ks)
                by_model.append([verdicts.predicted.reshape(shape) for verdicts in by_k])
        return Regions(self, predicted=np.stack(by_model, axis=1))


def plan_boundary(spec: BoundaryOptions, console: Console) -> BoundaryPlan:
    """Load the data, and check all that can be checked without a search."""
    check_colours(spec.colors)
    data = load_data(spec, console)
    if not data.classes:
        raise InputError(
            f"Decision regions need classes, and {data.target!r} is a regression target. "
            "Choose another --target, or pass --task classify."
        )
    projection, drawn = None, spec
    is_wide = data.image_shape or len(data.feature_names) - data.categories >= WIDE
    if spec.pca > 1 or (is_wide and not spec.pca and len(spec.scale) == 1):
        projection = _projection(spec, data)
        data = _two_components(data, projection, spec.threads or usable_cores(), console)
        drawn = replace(spec, scale="none", pca=0, deskew=False, edges=False)
    else:
        data = _two_features(data, console)
    models = plan_models(drawn, data, spec.search)
    check_k(spec.k[-1], len(data.train.rows), f"of {data.name}")
    if (panels := len(spec.k) * len(models)) > MOST_PANELS:
        raise InputError(
            f"The chart would have {panels} panels, and the limit is {MOST_PANELS}. Give fewer "
            "values of --k, --metric, --weights or --scale."
        )
    xs, ys = _axes(data.train.features, spec.step)
    check_memory(len(xs) * len(ys), spec.k[-1])
    cells = Queries(np.stack(np.meshgrid(xs, ys), axis=-1).reshape(-1, 2))
    return BoundaryPlan(spec, console, replace(data, queries=cells), models, xs, ys, projection)


def _projection(spec: BoundaryOptions, data: Dataset) -> Model:
    """Make the model that prepares the rows and projects them. It reads no labels."""
    if len(spec.scale) > 1:
        raise InputError(
            "The panels share their axes, but each --scale would give different principal "
            "components. Give one --scale, or name two columns with --features."
        )
    asked = ModelOptions(scale=spec.scale[0], pca=2, deskew=spec.deskew, edges=spec.edges)
    return Model.of(asked, data, task_of(spec, data, None), None)


def _two_components(data: Dataset, projection: Model, threads: int, console: Console) -> Dataset:
    console.note(
        "Drawing the first two principal components, and finding neighbours in those two "
        "dimensions only. To draw two columns instead, use --features A,B."
    )
    train = data.train
    fitted = fit_steps(
        projection.steps, train.features, train.targets, None, projection.space, threads
    )
    (pca,) = (step for step in fitted.steps if isinstance(step, Pca))
    names = tuple(
        f"Principal component {number} ({share:z.0%} of the variance)"
        for number, share in enumerate(pca.explained, start=1)
    )
    return _with_points(data, fitted.transform(train.features), names)


def _with_points(data: Dataset, points: np.ndarray, names: tuple[str, ...]) -> Dataset:
    """Put (rows, 2) points in the place of the features."""
    train = replace(data.train, features=points)
    return replace(
        data, train=train, test=None, feature_names=names, categories=0, image_shape=None
    )


def _two_features(data: Dataset, console: Console) -> Dataset:
    numeric = len(data.feature_names) - data.categories
    if numeric < 2:
        raise InputError(
            f"Decision regions need two numeric features, not {numeric}. "
            "Name two with --features A,B."
        )
    train, columns = data.train, np.arange(2)
    sample = slice(None, None, 1 + train.features.size // 2**23)
    features = train.features[sample, :numeric].astype(float)
    check_ranges(np.fmin.reduce(features), np.fmax.reduce(features))
    if numeric > 2:
        columns = np.sort(_most_telling(features, train.targets[sample])[:2])
    names = tuple(data.feature_names[column] for column in columns)
    if len(data.feature_names) > 2:
        console.note(
            f"Drawing {names[0]!r} against {names[1]!r}, the two numeric features that each "
            "separate the classes best. To choose others, use --features A,B."
        )
    points = train.features[:, columns].astype(float)
    if data.is_table:
        points = np.where(np.isnan(points), medians(points), points)
    if not np.isfinite(points).all():
        raise InputError(
            f"{names[0]!r} or {names[1]!r} holds NaN or an infinity. Correct those values, or "
            "choose other --features."
        )
    return _with_points(data, points, names)


def _most_telling(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Sort the columns of (rows, columns) by how much of their variance the classes explain."""
    counts = np.maximum(np.bincount(labels), 1)
    explained = []
    for column in features.T:
        present = ~np.isnan(column)
        column = column / (np.abs(column[present]).max(initial=0) or 1)  # so that no sum overflows
        offsets = np.where(present, column - (column[present].mean() if present.any() else 0), 0)
        between = (np.bincount(labels, offsets) ** 2 / counts).sum()
        explained.append(round(between / (np.square(offsets).sum() or 1), 9))
    return np.argsort(-np.array(explained), kind="stable")


def _axes(points: np.ndarray, step: float | None) -> tuple[np.ndarray, np.ndarray]:
    """Give the centres of the cells along each axis, around (rows, 2) points."""
    check_ranges(points.min(axis=0), points.max(axis=0))
    spans = [_span(column, step) for column in points.T]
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
    return xs, ys


def _span(values: np.ndarray, step: float | None) -> tuple[float, float, float]:
    """Give the arguments of `arange`. The default step is 1, 2 or 5 times a power of ten."""
    low, high = float(values.min()), float(values.max())
    widest = max(high - low or 1.0, abs(high) * 1e-12) / FEWEST_DEFAULT_CELLS
    exponent = math.floor(math.log10(widest))
    round_steps = (
        float(f"{digit}e{power}") for digit in (1, 2, 5) for power in (exponent - 1, exponent)
    )
    default = max(size for size in round_steps if size <= widest)
    return low - MARGIN_STEPS * default, high + MARGIN_STEPS * default, step or default
