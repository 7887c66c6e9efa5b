"""The table of metrics. An entry gives a formula, and opts in to the shortcuts that are valid for it.

An entry with nothing but a name and a formula is scanned, and is exact. `space.py` has the parts.
"""

import math
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from knncli.errors import InputError, did_you_mean
from knncli.kernels import sphere
from knncli.kernels.distances import (
    between_places,
)
from knncli.search.space import (
    CHEAP,
    LARGEST_EXPONENT,
    Bound,
    Cost,
    Domain,
    Formula,
    Metric,
    Norm,
    Space,
    Sums,
    ordered_sum,
)

SEARCH_METHODS = ("auto", "scan", "kdtree", "pruned")
LARGEST_TREE_POWER = 16  # higher powers of the differences to a box soon leave the range of a float
LONGEST_SERIES = 10_000  # values; Ctrl-C must wait for a whole table of them, about half a second


class Mismatches(Sums):
    """The share of the columns in which two rows differ.

    If it `skips_zeros`, any value but 0 is a set bit, and only columns with a set bit count.
    """

    is_for_bits, fewest_queries = True, 8
    methods: ClassVar = {"pruned": "bits:PackedBits"}

    def __init__(self, skips_zeros: bool) -> None:
        terms, self.skips_zeros = _jaccard_terms if skips_zeros else _hamming_terms, skips_zeros
        super().__init__(terms, _ratio, exponent=1024, cost=CHEAP, sums_bytes=True)


def _hamming_terms(x: Any, y: Any) -> tuple:
    return x != y, x == x  # the second counts the columns


def _jaccard_terms(x: Any, y: Any) -> tuple:
    return (x != 0) ^ (y != 0), (x != 0) | (y != 0)


def _ratio(part: Any, whole: Any) -> Any:
    """Divide, with 0 for 0 / 0. No distance may be infinite, so 2^100 stands in for x / 0."""
    return np.minimum(part / (whole + (part == 0)), 2.0**100)


class Places(Formula):
    """A function of two latitudes and longitudes, from `kernels/sphere.py`."""

    cost = Cost(30, 20, 20)

    def __init__(self, between: Callable) -> None:
        self.between = between

    def distances(self, space: "Space", rows: np.ndarray, queries: np.ndarray) -> np.ndarray:
        return self.between(*rows, *queries)

    def constants(self) -> dict[str, Any]:
        return {"P": 1.0, "WHOLE_P": 1, "FORMULA": between_places, "BETWEEN": self.between}


class Warping(Formula):
    """Dynamic time warping: the root of the least sum of squared differences along a path.

    The path pairs place i of a row with place j of a query. It keeps within `window_steps` of the
    diagonals through its first and last cells, which are one where the lengths are equal.
    """

    cost = Cost(5, 0.1, 0.1, numpy_loop=4e4)
    methods: ClassVar = {"scan": "series:SeriesScan", "pruned": "series:PrunedSeries"}

    def distances(self, space: "Space", rows: np.ndarray, queries: np.ndarray) -> np.ndarray:
        """Keep only the latest cell for each j - i, and work out all those of one i + j at once."""
        lengths, others = series_lengths(rows), series_lengths(queries)
        steps, last = window_steps(space.window, np.maximum(lengths, others)), others - lengths
        lowest, highest = np.minimum(last, 0) - steps, np.maximum(last, 0) + steps
        middle = 1 + max(-lowest.min(initial=0), highest.max(initial=0))
        costs = np.full((2 * middle + 1, *last.shape), np.inf)
        costs[middle] = 0
        for both in range(lengths.max(initial=0) + others.max(initial=0) - 1):
            first = max(0, both - len(rows) + 1, (both - middle) // 2 + 1)
            i = np.arange(first, min(both + 1, len(rows), (both + middle + 1) // 2))
            at = middle + both - 2 * i
            best = np.minimum(np.minimum(costs[at - 1], costs[at + 1]), costs[at])
            new = np.square(rows[i] - queries[both - i]) + best
            offsets = (at - middle).reshape(-1, *[1] * last.ndim)
            is_cell = (lowest <= offsets) & (offsets <= highest) & ~np.isnan(new)
            costs[at] = np.where(is_cell, new, costs[at])
        return np.sqrt(np.take_along_axis(costs, middle + last[None], axis=0)[0])

    def constants(self) -> dict[str, Any]:
        return Norm(2.0).constants()

    def terms_per_pair(self, space: "Space", columns: int) -> float:
        return columns * min(columns, 2 * space.window * columns + 8)


def series_lengths(series: np.ndarray) -> np.ndarray:
    """Count the values of (columns, ...) series, which NaN pads at the end."""
    return len(series) - np.isnan(series).sum(axis=0, dtype=np.int64)


def window_steps(window: float, lengths: np.ndarray) -> np.ndarray:
    """Round a share of each length up, but not for the last bit by which 0.07 * 100 is over 7."""
    return np.ceil(window * lengths * (1 - 2.0**-50)).astype(np.int64)


FINITE = Domain(np.isfinite, "finite numbers")  # for a `prepare` that would spread a NaN


def lp(p: float) -> Metric:
    """Return the entry for the norm of the differences, with any p above 0, or infinity."""
    digits = repr(p).removesuffix(".0")
    return Metric(
        f"l{digits}",
        f"L{digits}".replace("inf", "∞"),
        Norm(p),
        bound=Bound(p),
        kdtree="never" if p < 1 else "if fastest" if p <= LARGEST_TREE_POWER else "if asked",
        large_integers="shift",
        takes_units=True,
        takes_categories=True,
    )


L2 = replace(lp(2.0), aliases=("euclidean",), help="l2 (Euclidean)")
COSINE_RANGE = 2.0**200  # the fourth power of a row's length must stay a normal float


def _cosine_terms(x: Any, y: Any) -> tuple:
    return x * y, x * x, y * y


def _cosine(dot: Any, row_square: Any, query_square: Any) -> Any:
    """Divide exact products only once, so that whole-number rows at equal angles tie exactly."""
    squares = row_square * query_square
    squared_cosine = dot * dot / (squares + (squares == 0))  # a row of zeros is 1 from all
    return 1 - np.copysign(np.sqrt(np.minimum(squared_cosine, 1.0)), dot)


def _near_unit_length(rows: np.ndarray) -> np.ndarray:
    """Bring huge and tiny rows near 1 by a power of two, which changes no angle."""
    if rows.dtype != np.float64:  # no shorter type can leave the range
        return rows
    with np.errstate(all="ignore"):
        squares = np.einsum("ij,ij->i", rows, rows)
    extreme = np.flatnonzero((squares > COSINE_RANGE) | (squares < 1 / COSINE_RANGE))
    widest = np.abs(rows[extreme]).max(axis=1, keepdims=True)
    if widest.any():
        rows = rows.copy()
        rows[extreme] = np.ldexp(rows[extreme], -np.frexp(widest)[1])
    return rows


def _unit_vectors(rows: np.ndarray) -> np.ndarray:
    points = rows.astype(float)
    lengths = np.sqrt(np.einsum("ij,ij->i", points, points))
    points *= (1 / np.where(lengths > 0, lengths, np.inf))[:, None]
    return points


def _chord(distance: Any, columns: int) -> Any:
    """Turn a cosine distance into one between unit vectors; docs/search.md derives the margin."""
    return np.sqrt(2 * (distance + (columns + 8) * 2.0**-48))


def _canberra_terms(x: Any, y: Any) -> tuple:
    size = abs(x) + abs(y)
    return (abs(x - y) / (size + (size == 0)),)  # two zeros add nothing


def _bray_curtis_terms(x: Any, y: Any) -> tuple:
    return abs(x - y), abs(x + y)


def _centred(rows: np.ndarray) -> np.ndarray:
    """Subtract each row's mean, with no division, so whole numbers stay exact and still tie."""
    rows = _near_unit_length(rows)
    result = np.subtract(rows, rows[:, :1], dtype=float)  # so a constant row becomes exactly 0
    sums = ordered_sum(result.T, result.shape[1])
    result *= rows.shape[1]
    result -= sums[:, None]
    return _near_unit_length(result)


def _on_sphere(places: np.ndarray, turn: float) -> np.ndarray:
    """Return the (places, 3) unit vectors. One tangent gives both the sine and the cosine."""
    tangents = np.tan(places.T.astype(float, order="C") * (math.pi / turn))
    factors = 2 / (1 + tangents * tangents)
    (up, across), (radius, along) = tangents * factors, factors - 1
    return np.column_stack([radius * along, radius * across, up])


def _is_place(places: np.ndarray, turn: float) -> np.ndarray:
    limits = np.array([[turn / 4], [turn]], np.float32)  # which rounds π up
    return (np.abs(places.T, dtype=float, order="C") <= limits).T  # faster than along short rows


def _haversine(between: Callable, chord: Callable, turn: float, ranges: str) -> Metric:
    """Return the entry for places in the unit of which a full circle has `turn`."""
    wording = f"two features, a latitude and then a longitude, in {ranges}"
    return Metric(
        "haversine",
        "haversine",
        Places(between),
        help="haversine (for places)",
        domain=Domain(partial(_is_place, turn=turn), wording, range(2, 3)),
        bound=Bound(2.0, partial(_on_sphere, turn=turn), chord),
        kdtree="if fastest",
        takes_transforms=False,
    )


def _is_in_series(rows: np.ndarray) -> np.ndarray:
    is_padding = np.logical_and.accumulate(np.isnan(rows)[:, ::-1], axis=1)[:, ::-1]
    is_padding[:, 0] = False
    return np.isfinite(rows) | is_padding


COSINE = Metric(
    "cosine",
    "cosine",
    Sums(_cosine_terms, _cosine, cost=CHEAP, sums_bytes=True),
    prepare=_near_unit_length,
    bound=Bound(2.0, _unit_vectors, _chord),
    large_integers="round",
    is_squared=True,
    is_angle=True,
)
HAVERSINE_IN_RADIANS = _haversine(
    sphere.radians_apart, sphere.chord_of_radians, 2 * math.pi, "radians, up to ±π/2 and ±2π"
)
TABLE = (
    L2,
    replace(lp(1.0), aliases=("manhattan", "cityblock"), help="l1 (Manhattan)"),
    replace(lp(math.inf), aliases=("chebyshev",), help="linf (Chebyshev)"),
    replace(lp(3.0), help="any other Lp such as l3 or l0.5"),
    COSINE,
    replace(
        COSINE,
        name="correlation",
        label="correlation",
        domain=FINITE,
        prepare=_centred,
        large_integers="refuse",
    ),
    Metric("canberra", "Canberra", Sums(_canberra_terms, exponent=LARGEST_EXPONENT)),
    Metric("braycurtis", "Bray-Curtis", Sums(_bray_curtis_terms, _ratio, sums_bytes=True)),
    Metric(
        "hamming",
        "Hamming",
        Mismatches(skips_zeros=False),
        takes_categories=True,
        takes_transforms=False,
    ),
    Metric(
        "jaccard",
        "Jaccard",
        Mismatches(skips_zeros=True),
        aliases=("tanimoto",),
        help="jaccard (Tanimoto)",
        large_integers="round",
        takes_transforms=False,
    ),
    _haversine(
        sphere.kilometres_apart, sphere.chord_of_kilometres, 360.0, "degrees, up to ±90 and ±360"
    ),
    Metric(
        "dtw",
        "DTW",
        Warping(),
        help="dtw (for time series)",
        domain=Domain(
            _is_in_series,
            f"series of 1 to {LONGEST_SERIES:,} finite numbers, with none missing before the end",
            range(LONGEST_SERIES + 1),
        ),
        takes_transforms=False,
        is_for_series=True,
    ),
    Metric("idm", "IDM", None, help="idm (for images)", is_squared=True, needs_images=True),
)
METRICS = {name: metric for metric in TABLE for name in (metric.name, *metric.aliases)}
_MENTIONS = [metric.help or metric.name for metric in TABLE]
METRIC_HELP = f"{', '.join(_MENTIONS[:-1])}, or {_MENTIONS[-1]}"


def parse_metric(text: object) -> Metric:
    """Look a metric up by any of its names, or read it as l<p>."""
    name = str(text).strip().lower()
    if name in METRICS:
        return METRICS[name]
    if not re.fullmatch(r"l-?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", name):
        raise InputError(
            f"Unknown metric {text!r}.{did_you_mean(name, METRICS)} Use {METRIC_HELP}."
        )
    if (p := float(name[1:])) <= 0:
        raise InputError(f"The metric {text!r} is not a distance: p must be above 0, as in l0.5.")
    metric = lp(p)
    return METRICS.get(metric.name, metric)


def check_method(method: str, metric: Metric) -> None:
    """Refuse a search method that is unknown, or that cannot serve the metric."""
    if method not in SEARCH_METHODS:
        raise InputError(f"Unknown search {method!r}. Use one of: {', '.join(SEARCH_METHODS)}.")
    if method == "kdtree" and metric.kdtree == "never":
        raise InputError(
            f"A kd-tree does not work with {metric.name}: it needs l1, l2, linf or another Lp "
            "metric with p of at least 1. Use the search 'auto', 'scan' or 'pruned'."
        )


PLAIN_L2 = Space(L2)
