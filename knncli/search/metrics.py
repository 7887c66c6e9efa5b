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
from typing import Any, Literal, NamedTuple

import numpy as np

from knncli.errors import InputError, did_you_mean
from knncli.kernels.distances import (
    LANES,
    SMALLEST_SAFE_SUM,
    polish_root,
    summed_terms,
    whole_power,
)

SEARCH_METHODS = ("auto", "scan", "kdtree", "pruned")
LARGEST_WHOLE_POWER = 512
LARGEST_TREE_POWER = 16  # higher powers of the differences to a box soon leave the range of a float
LARGEST_EXPONENT = 1010  # of two, in a distance; that leaves room for the searches' margins


class Cost(NamedTuple):
    """Nanoseconds for one column of one pair. They choose a method, and never change a result."""

    numpy: float
    kernel: float
    kernel_on_bytes: float


CHEAP, MODERATE, CALLS_POW = Cost(3, 0.12, 0.04), Cost(8, 0.4, 0.4), Cost(20, 15, 15)


class Formula(ABC):
    """How a distance is computed, in NumPy and in the kernels. It is never negative.

    Attributes:
        sums_bytes: Between bytes each term is a whole number up to 255², so the kernels may add in
            32 bits.
        unrolls: It is so cheap that a kernel for each small number of columns pays.
        shows_bad_values: A row that is not finite, or is too large, makes its sum of powers so too.
            A scan can then skip the check of the rows.
    """

    cost = MODERATE
    sums_bytes = unrolls = shows_bad_values = False

    @abstractmethod
    def distances(self, space: "Space", rows: np.ndarray, queries: np.ndarray) -> np.ndarray:
        """Measure between `float64` rows and queries, whose (columns, ...) shapes broadcast."""

    @abstractmethod
    def constants(self) -> dict[str, Any]:
        """Return what `kernels/distances.py` needs to compute the same bits."""

    def largest_exponent(self, columns: int) -> float:
        """Return log2 of the largest value that cannot overflow; larger ones are refused."""
        return 200  # so a product of four sums of values is finite


class Sums(Formula):
    """Sums over the columns, and then one last step. Both are written once, as plain functions.

    Args:
        terms: From a row's value and a query's, to a tuple of what the column adds to each sum.
            It is called on arrays, on vector registers and on single numbers, so it may use only
            `+ - * /`, `abs` and comparisons, which count as 0 or 1.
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


@dataclass(frozen=True)
class Metric:
    """An entry of the table. Each default is the choice that is safe for any formula.

    Args:
        label: The name on a chart.
        formula: None only where it `needs_images`.
        aliases: Its other names.
        help: How a list of the metrics mentions it, if not by its name alone.
        prepare: Rewrites (rows, columns) once, each row by itself, before any is measured.
        bound: What the pruned searches rule rows out by. With none, every row is measured.
        kdtree: When a kd-tree is used. It needs a `Norm`.
        large_integers: What becomes of whole numbers that a float cannot hold. "shift" subtracts
            the same offset from a whole column, which suits a distance that rests on differences
            alone; "round" suits one that their last bits cannot change.
        takes_units: `Space.units` can scale it, and `--scale auto` may. It needs a `Norm`.
        takes_categories: A column may hold the codes of categories.
        is_squared: It grows as the square of a small difference.
        is_angle: It compares directions, so the rows' lengths play no part.
        needs_images: It compares grey images and lets their pixels move; see `images.py`.
    """

    name: str
    label: str
    formula: Formula | None = field(compare=False)
    aliases: tuple[str, ...] = ()
    help: str = ""
    prepare: Callable[[np.ndarray], np.ndarray] | None = None
    bound: Bound | None = None
    kdtree: Literal["never", "if asked", "if fastest"] = "never"
    large_integers: Literal["refuse", "shift", "round"] = "refuse"
    takes_units: bool = False
    takes_categories: bool = False
    is_squared: bool = False
    is_angle: bool = False
    needs_images: bool = False

    def __post_init__(self) -> None:
        if (self.kdtree != "never" or self.takes_units) and not isinstance(self.formula, Norm):
            raise TypeError(f"{self.name} cannot have a kd-tree or units: only a `Norm` can.")

    @property
    def p(self) -> float:
        """The power of an Lp metric. Steps that must pick a norm for any other metric take L2."""
        return self.formula.p if isinstance(self.formula, Norm) else 2.0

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


TABLE = (
    L2,
    replace(lp(1.0), aliases=("manhattan", "cityblock"), help="l1 (Manhattan)"),
    replace(lp(math.inf), aliases=("chebyshev",), help="linf (Chebyshev)"),
    replace(lp(3.0), help="any other Lp such as l3 or l0.5"),
    Metric(
        "cosine",
        "cosine",
        Sums(_cosine_terms, _cosine, cost=CHEAP, sums_bytes=True),
        prepare=_near_unit_length,
        bound=Bound(2.0, _unit_vectors, _chord),
        large_integers="round",
        is_squared=True,
        is_angle=True,
    ),
    Metric("canberra", "Canberra", Sums(_canberra_terms, exponent=LARGEST_EXPONENT)),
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
    """

    metric: Metric
    units: np.ndarray | None = None
    categories: int = 0
    image_shape: tuple[int, int] | None = None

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
