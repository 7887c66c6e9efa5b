"""The confusion matrix."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, Normalize, PowerNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from knncli.plots.colours import BLUE, VERMILION
from knncli.plots.lettering import fitted, width_of
from knncli.plots.page import INK, TEXT_SIZE, Chart, add_axes, blank_page, finish

_MOST_CLASSES = 150
_MOST_WITH_COUNTS = 30
_RIGHT = LinearSegmentedColormap.from_list("right", ["#e3eff7", BLUE])
_WRONG = LinearSegmentedColormap.from_list("wrong", ["#fce3cf", VERMILION])


def draw_confusion(
    counts: np.ndarray,
    *,
    classes: Sequence[str],
    title: Sequence[str],
    cautions: Sequence[str] = (),
) -> Chart:
    """Draw (classes, classes) counts, with the true class in rows.

    Errors have a colour scale of their own, since one shared with the diagonal would hide them.
    """
    counts = np.asarray(counts)
    recall = counts.diagonal() / np.maximum(counts.sum(axis=1), 1)
    if len(classes) > _MOST_CLASSES:
        title = [*title, f"The {_MOST_CLASSES} most confused of {len(classes):,} classes"]
        involved = counts.sum(axis=0) + counts.sum(axis=1) - 2 * counts.diagonal()
        shown = np.sort(np.argsort(-involved.astype(float), kind="stable")[:_MOST_CLASSES])
        counts, recall = counts[np.ix_(shown, shown)], recall[shown]
        classes = [classes[index] for index in shown]
    size = len(classes)
    on_diagonal = np.eye(size, dtype=bool)
    most_errors = int(counts[~on_diagonal].max(initial=0))
    right = ScalarMappable(Normalize(0, 1), _RIGHT)
    # A stray error or two should show, but not look like a disaster.
    darkest = max(most_errors, 0.05 * counts.max(), 3)
    wrong = ScalarMappable(PowerNorm(0.7, 1, darkest), _WRONG)
    cells = wrong.to_rgba(counts)
    cells[on_diagonal] = right.to_rgba(recall)
    cells[counts == 0] = 1

    with blank_page([*title, *classes]) as figure:
        if size <= _MOST_WITH_COUNTS:
            cell = max(3.2 / size, 0.34, width_of(f"{counts.max():,}", TEXT_SIZE) + 0.12)
        else:
            cell = max(7.0 / size, 0.11)
        side = cell * size
        axes = add_axes(figure, 0, 0, side, side)
        axes.imshow(cells, interpolation="none")
        _name_classes(axes, classes, cell)
        if size <= _MOST_WITH_COUNTS:
            for truth, predicted in np.argwhere(counts):
                ink = "white" if cells[truth, predicted, :3].mean() < 0.46 else INK
                count = f"{counts[truth, predicted]:,}"
                axes.text(predicted, truth, count, ha="center", va="center_baseline", color=ink)
        height = min(side / 2 - 0.2, 2.0)
        right_bar = _add_scale(figure, right, "Share of the class right", side, 0, height)
        right_bar.yaxis.set_major_formatter(PercentFormatter(1))
        if most_errors:
            wrong_bar = _add_scale(figure, wrong, "Errors", side, height + 0.4, height)
            wrong_bar.yaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
        return finish(figure, title, cautions)


def _name_classes(axes: Axes, classes: Sequence[str], cell: float) -> None:
    size = min(TEXT_SIZE, cell * 72 * 0.8)
    labels = [fitted(name, 1.8, size) for name in classes]
    places = np.arange(len(classes))
    axes.set_yticks(places, labels, size=size)
    if all(width_of(label, size) < 0.9 * cell for label in labels):
        axes.set_xticks(places, labels, size=size)
    elif len(classes) <= _MOST_WITH_COUNTS:
        axes.set_xticks(places, labels, size=size, rotation=45, ha="right", rotation_mode="anchor")
    else:
        axes.set_xticks(places, labels, size=size, rotation=90)
    axes.tick_params(length=0, labelcolor=INK)
    ends = -0.5, len(classes) - 0.5
    axes.hlines(places[1:] - 0.5, *ends, color="#e9e9e9", linewidth=0.5)
    axes.vlines(places[1:] - 0.5, *ends, color="#e9e9e9", linewidth=0.5)
    axes.spines[:].set_color("#bbbbbb")
    axes.set_xlabel("Predicted class")
    axes.set_ylabel("True class")


def _add_scale(
    figure: Figure, scale: ScalarMappable, label: str, side: float, top: float, height: float
) -> Axes:
    axes = add_axes(figure, side + 0.2, top, 0.12, height)
    figure.colorbar(scale, cax=axes).set_label(label, size=8)
    axes.tick_params(labelsize=8)
    axes.spines[:].set_visible(False)
    return axes
