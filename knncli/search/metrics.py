"""The table of metrics. An entry gives a formula, and opts in to the shortcuts that are valid for it.

An entry with nothing but a name and a formula is scanned, and is exact. Each step of a formula is a
`float64` operation that IEEE 754 fixes to the last bit, in a set order, so NumPy and the kernels
agree, on any machine. Only a fractional p rests on the platform's `pow`.
"""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from knncli.errors import InputError, did_you_mean
from knncli.kernels import sphere
from knncli.kernels.distances import (
    LANES,
    SMALLEST_SAFE_SUM,
    between_places,
    polish_root,
    summed_terms,
    whole_power,
)
from knncli.text import counted

SEARCH_METHODS = ("auto", "scan", "kdtree", "pruned")
LARGEST_WHOLE_POWER = 512
LARGEST_TREE_POWER = 16  # higher powers of the differences to a box soon leave the range of a float
DEFAULT_WINDOW = 0.1
LONGEST_SERIES = 10_000  # values; Ctrl-C must wait for a whole table of them, about half a second
LARGEST_EXPONENT = 1010  # of two, in a distance; that leaves room for the searches' margins


class Cost(NamedTuple):
    """Nanoseconds for one term of one pair. They choose a method, and never change a result."""

    numpy: float
    kernel: float
    kernel_on_bytes: float
    numpy_loop: float = 0  # for one column of a whole batch, where Python loops over them


CHEAP, MODERATE, CALLS_POW = Cost(3, 0.12, 0.04), Cost(8, 0.4, 0.4), Cost(20, 15, 15)


class Formula(ABC):
    """How a distance is computed, in NumPy and in the kernels. It is never negative.

    Attributes:
        sums_bytes: Between bytes each term is a whole number up to 255², so the kernels may add in
            32 bits.
        unrolls: It is so cheap that a kernel for each small number of columns pays.
        shows_bad_values: A row that is not finite, or is too large, makes its sum of powers so too.
            A scan can then skip the check of the rows.
        is_for_bits: Its rows are often bits, so they are held as bytes wherever they fit.
        methods: Compiled methods of its own, as "module:class" by their value of `--search`.
        fewest_queries: That repay the build of its own "pruned" method.
    """

    cost = MODERATE
    sums_bytes = unrolls = shows_bad_values = is_for_bits = False
    methods: ClassVar[dict[str, str]] = {}
    fewest_queries = 1

    @abstractmethod
    def distances(self, space: "Space", rows: np.ndarray, queries: np.ndarray) -> np.ndarray:
        """Measure between `float64` rows and queries, whose (columns, ...) shapes broadcast."""

    @abstractmethod
    def constants(self) -> dict[str, Any]:
        """Return what `kernels/distances.py` needs to compute the same bits."""

    def largest_exponent(self, columns: int) -> float:
        """Return log2 of the largest value that cannot overflow; larger ones are refused."""
        return 200  # so a product of four sums of values is finite

    def terms_per_pair(self, space: "Space", columns: int) -> float:
        return columns


class Sums(Formula):
    """Sums over the columns, and then one last step. Both are written once, as plain functions.

    Args:
        terms: From a row's value and a query's, to a tuple of what the column adds to each sum.
            It is called on arrays, on vector registers and on single numbers, so it may use only
            `+ - * /`, `abs` and comparisons, which count as 0 or 1 and which `& | ^` may join.
        finish: From the sums to the distance. It may also use NumPy's `sqrt`, `minimum` and the
            like. By default the only sum is the distance.
        exponent: The `largest_exponent`, where the default is too strict.
    """

    def __init__(
        self,
        terms: Callable,
        finish: Callable | None = None,
        *,
        exponent: float | None = None,
        cost: Cost = MODERATE,
        sums_bytes: bool = False,
    ) -> None:
        self.terms, self.finish, self.exponent = terms, finish or _the_sum, exponent
        self.cost, self.sums_bytes = cost, sums_bytes

    def distances(self, space: "Space", rows: np.ndarray, queries: np.ndarray) -> np.ndarray:
        return self.finish(*(_ordered_sum(part, len(part)) for part in self.terms(rows, queries)))

    def constants(self) -> dict[str, Any]:
        own = {"TERMS": self.terms, "SUMS": len(self.terms(1.0, 1.0)), "FINISH": self.finish}
        return {"P": 1.0, "WHOLE_P": 1, "FORMULA": summed_terms} | own

    def largest_exponent(self, columns: int) -> float:
        return self.exponent or super().largest_exponent(columns)


def _the_sum(total: Any) -> Any:
    return total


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


class Norm(Formula):
    """The p-norm of the differences, each in its column's unit. Two categories differ by 0 or 1.

    The kernels have their own copy of these steps, which puts off the root until a row matters.
    """

    def __init__(self, p: float) -> None:
        self.p = p
        self.whole_p = int(p) if p <= LARGEST_WHOLE_POWER and p.is_integer() else 0
        self.sums_bytes = self.unrolls = p in (1, 2, math.inf)
        self.cost = CHEAP if self.unrolls else MODERATE if self.whole_p else CALLS_POW
        self.shows_bad_values = p in (1, 2)

    def distances(self, space: "Space", rows: np.ndarray, queries: np.ndarray) -> np.ndarray:
        sizes, numeric = np.abs(rows - queries), len(rows) - space.categories
        if space.units is not None:
            sizes[:numeric] /= space.units.reshape(-1, *[1] * (sizes.ndim - 1))
        sizes[numeric:] = sizes[numeric:] != 0
        if math.isinf(self.p):
            return sizes.max(axis=0)
        sums = self._power_sums(sizes, numeric)
        if self.p == 1:
            return sums
        result = self._roots(sums)
        unsafe = (sums < SMALLEST_SAFE_SUM) | (sums > 1 / SMALLEST_SAFE_SUM)
        if unsafe.any():
            sizes = sizes[:, unsafe]
            widest = sizes.max(axis=0)
            # Dividing by a power of two is exact, but only a moderate p can afford its looser fit.
            unit = np.ldexp(0.5, np.frexp(widest)[1]) if self.whole_p else widest
            again = unit * self._roots(self._power_sums(sizes / unit, numeric))
            result[unsafe] = np.where(widest > 0, again, 0)
        return result

    def _power_sums(self, sizes: np.ndarray, numeric: int) -> np.ndarray:
        # Unlike `np.power`, `float_power` is the C library's `pow`, which the kernels call too.
        powers = whole_power(sizes, self.whole_p) if self.whole_p else np.float_power(sizes, self.p)
        return _ordered_sum(powers, numeric)

    def _roots(self, sums: np.ndarray) -> np.ndarray:
        if self.p == 2:
            return np.sqrt(sums)
        guess = np.float_power(sums, 1 / self.p)
        return polish_root(guess, sums, self.whole_p) if self.whole_p else guess

    def constants(self) -> dict[str, Any]:
        return {"P": self.p, "WHOLE_P": self.whole_p, "FORMULA": None}

    def largest_exponent(self, columns: int) -> float:
        return LARGEST_EXPONENT - math.log2(columns) / self.p


def _ordered_sum(terms: np.ndarray, numeric: int) -> np.ndarray:
    """Sum (columns, ...) terms: full sets of numeric columns in `LANES` sums, and then the rest."""
    in_lanes = numeric - numeric % LANES
    result = np.zeros(terms.shape[1:])
    if in_lanes:
        lanes = terms[:LANES].astype(float)
        for start in range(LANES, in_lanes, LANES):
            lanes += terms[start : start + LANES]
        while (half := len(lanes) // 2) > 0:
            lanes = lanes[:half] + lanes[half:]
        result = lanes[0]
    for term in terms[in_lanes:]:
        result += term
    return result


class Bound(NamedTuple):
    """A promise that near rows have near points, which lets a search rule the others out.

    Args:
        p: The norm in which points are compared.
        points: From (rows, columns) to their (rows, coordinates) `float64` points. By default a row
            is its own point, in its units and with its categories.
        radius: From a distance and the number of columns, to how far apart the points of two rows
            within that distance can be, rounding included. By default it is that distance. It is
            compiled too, as `Sums.finish` is.
    """

    p: float
    points: Callable[[np.ndarray], np.ndarray] | None = None
    radius: Callable | None = None


class Domain(NamedTuple):
    """The rows that a metric has a distance for.

    Args:
        allows: From (rows, columns), to whether each value may stand there.
        wording: Ends the sentence "The metric needs ...".
        columns: How many a row may have.
    """

    allows: Callable[[np.ndarray], np.ndarray]
    wording: str
    columns: range = range(2**63)


FINITE = Domain(np.isfinite, "finite numbers")  # for a `prepare` that would spread a NaN


@dataclass(frozen=True)
class Metric:
    """An entry of the table. Each default is the choice that is safe for any formula.

    Args:
        label: The name on a chart.
        formula: None only where it `needs_images`.
        aliases: Its other names.
        help: How a list of the metrics mentions it, if not by its name alone.
        domain: What it takes, if not any finite numbers.
        prepare: Rewrites (rows, columns) once, each row by itself, before any is measured.
        bound: What the pruned searches rule rows out by. With none, every row is measured.
        kdtree: When a kd-tree is used. It needs a `Norm`, or a `bound` with points.
        large_integers: What becomes of whole numbers that a float cannot hold. "shift" subtracts
            the same offset from a whole column, which suits a distance that rests on differences
            alone; "round" suits one that their last bits cannot change.
        takes_units: `Space.units` can scale it, and `--scale auto` may. It needs a `Norm`.
        takes_categories: A column may hold the codes of categories.
        takes_transforms: It still means something once the columns are scaled or mixed.
        is_squared: It grows as the square of a small difference.
        is_angle: It compares directions, so the rows' lengths play no part.
        is_for_series: It has a `Space.window`, and missing values at a row's end shorten the row.
        needs_images: It compares grey images and lets their pixels move; see `images.py`.
    """

    name: str
    label: str
    formula: Formula | None = field(compare=False)
    aliases: tuple[str, ...] = ()
    help: str = ""
    domain: Domain | None = None
    prepare: Callable[[np.ndarray], np.ndarray] | None = None
    bound: Bound | None = None
    kdtree: Literal["never", "if asked", "if fastest"] = "never"
    large_integers: Literal["refuse", "shift", "round"] = "refuse"
    takes_units: bool = False
    takes_categories: bool = False
    takes_transforms: bool = True
    is_squared: bool = False
    is_angle: bool = False
    is_for_series: bool = False
    needs_images: bool = False

    def __post_init__(self) -> None:
        is_tree_of_rows = self.kdtree != "never" and not (self.bound and self.bound.points)
        if (is_tree_of_rows or self.takes_units) and not isinstance(self.formula, Norm):
            raise TypeError(f"{self.name} cannot have a kd-tree or units: only a `Norm` can.")

    @property
    def p(self) -> float:
        """The power of an Lp metric. Steps that must pick a norm for any other metric take L2."""
        return self.formula.p if isinstance(self.formula, Norm) else 2.0

    @property
    def needs(self) -> str:
        assert self.domain
        return f"The metric {self} needs {self.domain.wording}."

    def first_outside(self, rows: np.ndarray, subject: str) -> tuple[int, int] | None:
        """Find the first of the (rows, columns) values outside the domain. Refuse a wrong width."""
        if self.domain is None:
            return None
        if rows.shape[1] not in self.domain.columns:
            raise InputError(f"{self.needs} But {subject} {counted(rows.shape[1], 'feature')}.")
        is_allowed = self.domain.allows(rows)
        return None if is_allowed.all() else divmod(int(is_allowed.argmin()), rows.shape[1])

    def __str__(self) -> str:
        return self.name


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
    sums = _ordered_sum(result.T, result.shape[1])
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


@dataclass(frozen=True)
class Space:
    """All that decides the distance between two rows.

    Args:
        units: (numeric columns,) what each column's *difference* is divided by. Scaling the values
            themselves would round them, and so break exact ties.
        categories: How many trailing columns hold the codes of categories.
        image_shape: The (height, width) of a row, for a metric that warps images.
        window: How far a series may be warped, as a share of its length.
    """

    metric: Metric
    units: np.ndarray | None = None
    categories: int = 0
    image_shape: tuple[int, ...] | None = None
    window: float = DEFAULT_WINDOW

    @property
    def formula(self) -> Formula:
        assert self.metric.formula, "images have a searcher of their own"
        return self.metric.formula

    @property
    def bound(self) -> Bound:
        assert self.metric.bound, "a metric with no bound is only ever scanned"
        return self.metric.bound

    def distances(self, rows: np.ndarray, queries: np.ndarray) -> np.ndarray:
        """Measure between `rows` and `queries`, whose (..., columns) shapes broadcast together."""
        rows, queries = (np.moveaxis(x, -1, 0).astype(float, order="C") for x in (rows, queries))
        with np.errstate(all="ignore"):
            return self.formula.distances(self, rows, queries)


PLAIN_L2 = Space(L2)
