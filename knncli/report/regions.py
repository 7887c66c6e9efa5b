"""The result of `plot boundary`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from knncli.model.model import Model
from knncli.report import wording
from knncli.report.formats import Columns, columns_of
from knncli.report.result import Result

if TYPE_CHECKING:
    from knncli.experiment.boundary import BoundaryPlan
    from knncli.plots.style import Chart

SLIDE = 16, 9


@dataclass(repr=False)
class Regions(Result):
    """`predicted` holds the (ks, models, ys, xs) class of each cell of each panel."""

    plan: "BoundaryPlan"
    predicted: np.ndarray
    has_chart = True

    def columns(self) -> Columns:
        """Count each class's cells in each panel."""
        plan, rows = self.plan, []
        classes = plan.models[0].task.classes
        for k, panels in zip(plan.spec.k, self.predicted, strict=True):
            for model, panel in zip(plan.models, panels, strict=True):
                setting = {name: str(getattr(model.options, name)) for name in self._varied()}
                counts = np.bincount(panel.ravel(), minlength=len(classes)).tolist()
                rows += [
                    {"dataset": plan.data.name, **setting, "k": k, "class": name, "cells": cells}
                    for name, cells in zip(classes, counts, strict=True)
                ]
        return columns_of(rows)

    def report(self) -> str:
        columns = {name: cells for name, cells in self.columns().items() if name != "dataset"}
        alignment = "".join(">" if name in ("k", "cells") else "<" for name in columns)
        cells = wording.table([list(columns), *zip(*columns.values(), strict=True)], alignment)
        return f"{wording.about_data(self.plan.data, self.plan.models[0].task)}\n\n{cells}"

    def figure(self) -> "Chart":
        from knncli.plots.boundary import draw_boundary

        plan, data = self.plan, self.plan.data
        by_k = [
            [
                (self._heading(k, model), panel)
                for model, panel in zip(plan.models, row, strict=True)
            ]
            for k, row in zip(plan.spec.k, self.predicted, strict=True)
        ]
        shared = wording.about_models(plan.models, leaving_out=self._varied())
        if plan.projection:  # the rows were scaled before they were projected, and not since
            shared = wording.about_models([plan.projection], leaving_out=["metric", "weights"])
            shared += wording.about_models(plan.models, leaving_out=["scale", *self._varied()])
        return draw_boundary(
            fit_to_slide(by_k),
            plan.xs,
            plan.ys,
            data.train.features,
            data.train.targets,
            classes=data.classes or (),
            axis_names=data.feature_names,
            title=[f"Decision regions on {data.name}", " · ".join(shared)],
            colors=plan.spec.colors,
        )

    def _varied(self) -> list[str]:
        """Name the settings that each panel states. The metric is always one."""
        specs = [model.options for model in self.plan.models]
        others = (n for n in ("weights", "scale") if len({getattr(s, n) for s in specs}) > 1)
        return ["metric", *others]

    def _heading(self, k: int, model: Model) -> str:
        said = (wording.phrase(name, getattr(model.options, name)) for name in self._varied())
        return ", ".join([f"k = {k}", *said])


def fit_to_slide(grid: list[list]) -> list[list]:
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
