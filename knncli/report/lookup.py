"""A few chosen queries beside their neighbours, as `knn plot nearest` draws them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from knncli.columns.dataset import Part
from knncli.errors import InputError, did_you_mean
from knncli.plots.rows import Example, RowLabels, distance_text
from knncli.report import wording
from knncli.report.result import Result
from knncli.search.searcher import Neighbours

if TYPE_CHECKING:
    from knncli.experiment.graph import GraphPlan
    from knncli.plots.style import Chart

MOST_QUERIES, MOST_NEIGHBOURS = 60, 20
USUAL_PICTURES, USUAL_ROWS = 12, 6


@dataclass(repr=False)
class Lookup(Result):
    """`lists` are the (queries, k) neighbours of the `chosen` places in the part that asks."""

    plan: "GraphPlan"
    chosen: np.ndarray
    lists: Neighbours

    def summary(self) -> list[str]:
        rows = [["query", "label", "nearest", "label", "distance"]]
        name, label = self._labels.name, self._labels.label
        for _, query, (nearest, *_), distances in self._examples:
            rows.append([name(query), label(query), name(nearest), label(nearest)])
            rows[-1].append(distance_text(distances[0]))
        used = [at for at in range(len(rows[0])) if any(row[at] for row in rows[1:])]
        lines = [[row[at] for at in used] for row in rows]
        return wording.table(lines, "<" * (len(used) - 1) + ">").split("\n")

    def figure(self) -> "Chart":
        from knncli.plots import neighbours

        plan, data, examples = self.plan, self.plan.data, self._examples
        settings = [f"k = {plan.k}", *wording.about_models([plan.model], ["weights"])]
        if len(examples) < len(plan.asking.features):
            settings.append(f"{len(examples)} of {len(plan.asking.features):,} queries")
        if plan.k > MOST_NEIGHBOURS:
            settings.append(f"the nearest {MOST_NEIGHBOURS} shown")
        title = [f"Nearest neighbours in {data.name}", " · ".join(settings)]
        if not neighbours.suits_scatter(self._labels, examples):
            return neighbours.draw_neighbours(self._labels, [("", examples)], title)
        is_to_scale = plan.model.options.scale == "none"
        return neighbours.draw_neighbours_on_scatter(self._labels, examples, title, is_to_scale)

    @cached_property
    def _labels(self) -> RowLabels:
        return RowLabels(self.plan.data, self.plan.data.queries)

    @cached_property
    def _examples(self) -> list[Example]:
        positions = self.chosen + (0 if self.plan.data.queries is None else self._labels.trained)
        distances, rows = (part[:, :MOST_NEIGHBOURS].tolist() for part in self.lists)
        return [Example("", *each) for each in zip(positions, rows, distances, strict=True)]


def chosen_queries(plan: "GraphPlan", names: Sequence[str]) -> np.ndarray:
    """Find the (queries,) places of the named rows, by ID or else by number. By default, a few."""
    asking, count = plan.asking, len(plan.asking.features)
    if not names:
        shown = min(count, USUAL_PICTURES if plan.data.image_shape else USUAL_ROWS)
        # A data set is often sorted by class, so its first rows would all be alike.
        return np.arange(shown) * (count // shown if isinstance(asking, Part) else 1)
    if len(names) > MOST_QUERIES:
        raise InputError(f"--queries takes at most {MOST_QUERIES} rows, not {len(names):,}.")
    numbers = asking.rows if isinstance(asking, Part) else np.arange(count)
    ids = np.empty(0, object) if asking.ids is None else asking.ids
    places = []
    for name in names:
        matches = np.flatnonzero(ids == name)
        if not len(matches) and name.isdecimal() and len(name) < 19:
            matches = np.flatnonzero(numbers == int(name))
        if not len(matches):
            raise InputError(
                f"--queries: there is no row {name!r}.{did_you_mean(name, ids[:10_000])} "
                f"The rows are numbered from {numbers.min()} to {numbers.max()}."
            )
        places.append(int(matches[0]))
    return np.array(list(dict.fromkeys(places)))
