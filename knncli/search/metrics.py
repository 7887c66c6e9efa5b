"""The table of metrics, with what each can do."""

import math
import re
from dataclasses import dataclass

import numpy as np

from knncli.errors import InputError, did_you_mean

LARGEST_WHOLE_POWER = 512
SEARCH_METHODS = ("auto", "scan", "kdtree", "pruned")


@dataclass(frozen=True)
class Metric:
    """A metric says what it can do, so that no other module needs to test its name.

    Args:
        label: The name on a chart.
        p: The norm of the differences. Other metrics find their candidates by L2, so theirs is 2.
        is_lp: It is a norm of differences, so it takes categories and a unit for each column,
            and only equal rows are 0 apart.
        is_angle: It compares directions, so the rows' lengths play no part.
        needs_images: It compares grey images as they are, and lets their pixels move.
    """

    name: str
    label: str
    p: float = 2.0
    is_lp: bool = False
    is_angle: bool = False
    needs_images: bool = False

    @property
    def takes_categories(self) -> bool:
        """A column of categories may add a difference of 0 or 1."""
        return self.is_lp

    @property
    def takes_units(self) -> bool:
        """It depends on differences alone, so `Space.units` can scale it, and `auto` may."""
        return self.is_lp

    @property
    def is_squared(self) -> bool:
        """It grows as the square of a small difference."""
        return not self.is_lp

    def __str__(self) -> str:
        return self.name


def lp(p: float) -> Metric:
    """Return the norm of the differences for any p above 0, or infinity."""
    if math.isinf(p):
        return Metric("linf", "L∞", p, is_lp=True)
    digits = repr(p).removesuffix(".0")
    return Metric(f"l{digits}", f"L{digits}", p, is_lp=True)


L2 = lp(2.0)
METRICS = {
    "l1": lp(1.0),
    "l2": L2,
    "l3": lp(3.0),
    "linf": lp(math.inf),
    "cosine": Metric("cosine", "cosine", is_angle=True),
    "idm": Metric("idm", "IDM", needs_images=True),
    "manhattan": lp(1.0),
    "cityblock": lp(1.0),
    "euclidean": L2,
    "chebyshev": lp(math.inf),
}


def parse_metric(text: object) -> Metric:
    """Look a metric up by any of its names, or read it as l<p>."""
    name = str(text).strip().lower()
    if name in METRICS:
        return METRICS[name]
    if not re.fullmatch(r"l-?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", name):
        raise InputError(
            f"Unknown metric {text!r}.{did_you_mean(name, METRICS)} "
            "Use l2 (Euclidean), l1 (Manhattan), linf, another Lp such as l3, cosine, or idm for "
            "images."
        )
    if (p := float(name[1:])) <= 0:
        raise InputError(f"The metric {text!r} is not a distance: p must be above 0, as in l0.5.")
    return lp(p)


def check_method(method: str, metric: Metric) -> None:
    """Refuse a search method that is unknown, or that cannot serve the metric."""
    if method not in SEARCH_METHODS:
        raise InputError(f"Unknown search {method!r}. Use one of: {', '.join(SEARCH_METHODS)}.")
    if method == "kdtree" and not (metric.is_lp and metric.p >= 1):
        raise InputError(
            f"A kd-tree does not work with {metric.name}: it needs l1, l2, linf or another Lp "
            "metric with p of at least 1. Use the search 'auto', 'scan' or 'pruned'."
        )


@dataclass(frozen=True)
class Space:
    """All that decides the distance between two rows.

    Args:
        units: (numeric columns,) what each column's *difference* is divided by. Scaling the values
            themselves would round them, and so break exact ties.
        categories: How many trailing columns hold codes, which differ by 0 or 1.
        image_shape: The (height, width) of a row, for a metric that warps images.
    """

    metric: Metric
    units: np.ndarray | None = None
    categories: int = 0
    image_shape: tuple[int, int] | None = None

    @property
    def whole_p(self) -> int:
        """This is p where powers are products, and otherwise 0."""
        p = self.metric.p
        return int(p) if p <= LARGEST_WHOLE_POWER and p.is_integer() else 0


PLAIN_L2 = Space(L2)
