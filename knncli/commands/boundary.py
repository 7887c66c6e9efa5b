"""`knn plot boundary`: the predicted class at every point of a grid over two features."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from knncli.columns.dataset import Dataset, Queries
from knncli.commands import wording
from knncli.commands.config import ConfigOptions
from knncli.commands.curves import ColorOptions
from knncli.commands.formats import Columns, columns_of
from knncli.commands.job import ChartOptions, Files, Job, Provenance, Result, chart_file, load_data
from knncli.console import Console
from knncli.errors import InputError
from knncli.evaluation.experiment import make_models
from knncli.evaluation.options import SpeedOptions
from knncli.evaluation.runner import check_k, check_memory, open_runner
from knncli.evaluation.splits import Fold
from knncli.io.options import DataOptions
from knncli.model.linear import Pca
from knncli.model.model import Model, task_of
from knncli.model.options import GridOptions, ModelOptions
from knncli.model.pipeline import fit_steps
from knncli.model.preprocessing import check_ranges, medians
from knncli.options import KS, Option, Section, number_where
from knncli.resources import usable_cores

if TYPE_CHECKING:
    from knncli.plots.style import Chart

DEFAULT_KS = (5,)
FEWEST_DEFAULT_CELLS = 100  # along an axis
MARGIN_STEPS = 5
MOST_CELLS = 2_000_000
MOST_PANELS = 36
WIDE = 32  # from this many numeric columns on, any two of them show too little
SLIDE = 16, 9


@dataclass(frozen=True, eq=False, kw_only=True)
class BoundaryOptions(
    ChartOptions, ColorOptions, SpeedOptions, ConfigOptions, GridOptions, DataOptions
):
    omitted = ("window",)

    k: Option[tuple[int, ...]] = Option(
        Section.COMMON,
        KS,
        "The numbers of neighbours, as in 1,5,15. Each gets a panel.",
        DEFAULT_KS,
    )
    step: Option[float | None] = Option(
        Section.OUTPUT,
        number_where(lambda x: x > 0, "a number above 0"),
        "The spacing of the grid of points that are classified, in the features' units. By "
        "default, one that gives 100 to 250 points along each axis.",
    )


class BoundaryJob(Job):
    """Draw the decision regions of a classifier.

    Each cell of a grid over two features, or two principal components, gets the colour of the
    class that is predicted there. A CSV beside the chart counts the cells of each class.

    \b
    Example:
      knn plot boundary --dataset iris --k 2,6 --metric l1,l2
    """

    options: BoundaryOptions
    default_ending = "png"

    def check(self) -> None:
        options = drawn = self.options
        options.check_colours()
        data = load_data(options, self.console)
        if not data.classes:
            raise InputError(
                f"Decision regions need classes, and {data.target!r} is a regression target. "
                "Choose another --target, or pass --task classify."
            )
        self.projection: Model | None = None
        is_wide = data.image_shape or len(data.feature_names) - data.categories >= WIDE
        if options.pca > 1 or (is_wide and not options.pca and len(options.scale) == 1):
            self.projection, threads = _projection(options, data), options.threads or usable_cores()
            data = _two_components(data, self.projection, threads, self.console)
            drawn = replace(options, scale="none", pca=0, deskew=False, edges=False, patches=0)
        else:
            data = _two_features(data, self.console)
        self.models = make_models(drawn, data, options.search)
        check_k(options.k[-1], len(data.train.rows), f"of {data.name}")
        if (panels := len(options.k) * len(self.models)) > MOST_PANELS:
            raise InputError(
                f"The chart would have {panels} panels, and the limit is {MOST_PANELS}. Give "
                "fewer values of --k, --metric, --weights or --scale."
            )
        self.xs, self.ys = _axes(data.train.features, options.step)
        for domain in filter(None, (metric.domain for metric in options.metric)):
            # The margin may reach past a pole.
            self.xs = self.xs[domain.allows(self.xs[:, None].repeat(2, axis=1))[:, 0]]
            self.ys = self.ys[domain.allows(self.ys[:, None].repeat(2, axis=1))[:, 1]]
        check_memory(len(self.xs) * len(self.ys), options.k[-1])
        cells = np.stack(np.meshgrid(self.xs, self.ys), axis=-1).reshape(-1, 2)
        self.data = replace(data, queries=Queries(cells))

    def files(self) -> Files:
        options = self.options
        provenance = Provenance(options.changed(), [self.data], self.models, options.k)
        stem = provenance.default_stem("boundary", DEFAULT_KS, options.step)
        path, form = chart_file(options.out, stem)
        for cells in (path.with_suffix(".csv"), path.with_name(f"{path.stem}-cells.csv")):
            if not cells.is_file() or _holds_cells(cells):
                return [(path, form), (cells, "csv")]
        self.console.note(
            f"The number of grid cells in each class was not saved, since '{cells}' already "
            "holds something else. Choose another --out to save it."
        )
        return [(path, form)]

    def run(self) -> "Regions":
        options, shape, by_model = self.options, (len(self.ys), len(self.xs)), []
        with open_runner(options, self.console, math.prod(shape) * len(self.models)) as runner:
            for model in self.models:
                (by_k,) = runner.predict(self.data, [Fold(part="queries")], [model], options.k)
                by_model.append([each.predicted.reshape(shape) for each in by_k])
        predicted, axes = np.stack(by_model, axis=1), (self.xs, self.ys)
        return Regions(self.data, self.models, self.projection, *axes, predicted, options.colors)


@dataclass(repr=False)
class Regions(Result):
    """The panels of decision regions, over `data` that is cut down to two features.

    Args:
        projection: Where those are principal components, the model whose steps made them.
        xs, ys: The centres of the cells along each axis.
        predicted: (ks, models, ys, xs) the class of each cell of each panel.
    """

    data: Dataset
    models: list[Model]
    projection: Model | None
    xs: np.ndarray
    ys: np.ndarray
    predicted: np.ndarray
    colors: tuple[str, ...]

    def columns(self) -> Columns:
        """Count each class's cells in each panel."""
        rows = []
        classes = self.models[0].task.classes
        for k, panels in zip(self.models[0].options.k, self.predicted, strict=True):
            for model, panel in zip(self.models, panels, strict=True):
                setting = {name: str(getattr(model.options, name)) for name in self._varied()}
                counts = np.bincount(panel.ravel(), minlength=len(classes)).tolist()
                rows += [
                    {"dataset": self.data.name, **setting, "k": k, "class": name, "cells": cells}
                    for name, cells in zip(classes, counts, strict=True)
                ]
        return columns_of(rows)

    def report(self) -> str:
        columns = {name: cells for name, cells in self.columns().items() if name != "dataset"}
        alignment = "".join(">" if name in ("k", "cells") else "<" for name in columns)
        cells = wording.table([list(columns), *zip(*columns.values(), strict=True)], alignment)
        return f"{wording.about_data(self.data, self.models[0].task)}\n\n{cells}"

    def figure(self) -> "Chart":
        from knncli.plots.boundary import draw_boundary

        data = self.data
        by_k = [
            [
                (self._heading(k, model), panel)
                for model, panel in zip(self.models, row, strict=True)
            ]
            for k, row in zip(self.models[0].options.k, self.predicted, strict=True)
        ]
        shared = wording.about_models(self.models, leaving_out=self._varied())
        if self.projection:  # the rows were scaled before they were projected, and not since
            shared = wording.about_models([self.projection], leaving_out=["metric", "weights"])
            shared += wording.about_models(self.models, leaving_out=["scale", *self._varied()])
        return draw_boundary(
            _fit_to_slide(by_k),
            self.xs,
            self.ys,
            data.train.features,
            data.train.targets,
            classes=data.classes or (),
            axis_names=data.feature_names,
            title=[f"Decision regions on {wording.title_of(data.name)}", " · ".join(shared)],
            colors=self.colors,
        )

    def _varied(self) -> list[str]:
        """Name the settings that each panel states. The metric is always one."""
        settings = [model.options for model in self.models]
        others = (n for n in ("weights", "scale") if len({getattr(s, n) for s in settings}) > 1)
        return ["metric", *others]

    def _heading(self, k: int, model: Model) -> str:
        said = (wording.phrase(name, getattr(model.options, name)) for name in self._varied())
        return ", ".join([f"k = {k}", *said])


def _fit_to_slide(grid: list[list]) -> list[list]:
    """Lay out a grid so that its items are largest on a slide: as it is, turned, or wrapped."""
    layouts = []
    for rows in (grid, [list(column) for column in zip(*grid, strict=True)]):
        items = [item for row in rows for item in row]
        for across in range(len(rows[0]), len(items) + 1, len(rows[0])):
            layouts.append(
                [items[start : start + across] for start in range(0, len(items), across)]
            )

    def side(layout: list[list]) -> float:
        return min(SLIDE[0] / len(layout[0]), SLIDE[1] / len(layout))

    return max(layouts, key=side)


def _projection(options: BoundaryOptions, data: Dataset) -> Model:
    """Make the model that prepares the rows and projects them. It reads no labels."""
    if len(options.scale) > 1:
        raise InputError(
            "The panels share their axes, but each --scale would give different principal "
            "components. Give one --scale, or name two columns with --features."
        )
    asked = ModelOptions(scale=options.scale[0], pca=2, deskew=options.deskew, edges=options.edges)
    if raw := [metric for metric in options.metric if not metric.takes_transforms]:
        raise InputError(
            f"--metric {raw[0]} cannot compare principal components. Name two --features."
        )
    return Model.of(asked, data, task_of(options, data, None), None)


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
        f"Principal component {number} ({fraction:z.0%} of the variance)"
        for number, fraction in enumerate(pca.explained, start=1)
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


def _holds_cells(path: Path) -> bool:
    with path.open("rb") as stream:
        return stream.readline(1000).rstrip().endswith(b",cells")
