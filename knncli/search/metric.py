"""The metrics and their names."""

import math
import re
from typing import NamedTuple

from knncli.errors import InputError, did_you_mean

ALIASES = {"manhattan": "l1", "euclidean": "l2", "chebyshev": "linf"}
METRIC_NAMES = ("l1", "l2", "l3", "linf", "cosine", "idm", *ALIASES)
SEARCH_METHODS = ("auto", "scan", "kdtree", "pruned")


class Metric(NamedTuple):
    name: str
    p: float  # cosine and idm find their candidates by L2, so theirs is 2

    @property
    def is_lp(self) -> bool:
        return self.name.startswith("l")


def parse_metric(text: str) -> Metric:
    name = str(text).strip().lower()
    name = ALIASES.get(name, name)
    if name in ("cosine", "idm"):
        return Metric(name, 2.0)
    if not re.fullmatch(r"l(inf|-?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?)", name):
        raise InputError(
            f"Unknown metric {text!r}.{did_you_mean(name, METRIC_NAMES)} "
            "Use l1, l2, linf, l<p> for any p above 0, cosine or idm."
        )
    p = float(name[1:])
    if p <= 0:
        raise InputError(f"The metric {text!r} is not a distance: p must be above 0, as in l0.5.")
    return Metric("linf" if math.isinf(p) else f"l{p!r}".removesuffix(".0"), p)


def check_method(method: str, metric: Metric) -> None:
    if method not in SEARCH_METHODS:
        raise InputError(f"Unknown search {method!r}. Use one of: {', '.join(SEARCH_METHODS)}.")
    if method == "kdtree" and not (metric.is_lp and metric.p >= 1):
        raise InputError(
            f"A kd-tree cannot serve {metric.name}: it needs an Lp metric with p >= 1. "
            "Use the search 'auto', 'scan' or 'pruned'."
        )
