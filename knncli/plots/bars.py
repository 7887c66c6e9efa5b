"""Named amounts, as bars."""

import math
from collections.abc import Sequence

from knncli.plots.colours import BLUE
from knncli.plots.lettering import fitted
from knncli.plots.page import SOFT_INK, TEXT_SIZE, Chart, add_axes, blank_page, finish

_WIDTH, _ROW, _WIDEST_NAME = 4.8, 0.24, 4.5


def draw_bars(
    bars: Sequence[tuple[str, float]],
    axis_name: str,
    title: Sequence[str],
    cautions: Sequence[str],
) -> Chart:
    """Draw a bar for each name, from the top down."""
    names, amounts = zip(*bars, strict=True)
    decimals = min(max(0, 2 - math.floor(math.log10(max(map(abs, amounts)) or 1))), 12)
    with blank_page([*title, *names]) as figure:
        axes = add_axes(figure, 0, 0, _WIDTH, _ROW * (len(bars) + 1))
        axes.barh(range(len(bars)), amounts, 0.7, color=BLUE)
        axes.set_yticks(range(len(bars)), [fitted(name, _WIDEST_NAME, TEXT_SIZE) for name in names])
        axes.tick_params("y", length=0)
        axes.set_ylim(len(bars) - 0.4, -0.6)
        axes.set_xlabel(axis_name)
        axes.spines[["top", "right", "left"]].set_visible(False)
        axes.margins(x=0.12)
        axes.axvline(0, color=SOFT_INK, linewidth=0.8)
        for place, amount in enumerate(amounts):
            label = f" {amount:z,.{decimals}f}".replace("-", "−")
            axes.text(max(amount, 0), place, label, color=SOFT_INK, va="center_baseline")
        return finish(figure, title, cautions)
