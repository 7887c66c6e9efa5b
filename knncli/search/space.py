"""What a metric is made of, and the `Space` in which it compares rows. `metrics.py` lists them.

Each step of a formula is a `float64` operation that IEEE 754 fixes to the last bit, in a set order,
so NumPy and the kernels agree, on any machine. Only a fractional p rests on the platform's `pow`.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from knncli.errors import InputError
from knncli.kernels.distances import (
    LANES,
    SMALLEST_SAFE_SUM,
    polish_root,
    summed_terms,
    whole_power,
)
from knncli.text import counted

LARGEST_WHOLE_POWER = 512
DEFAULT_WINDOW = 0.1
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
        return self.finish(*(ordered_sum(part, len(part)) for part in self.terms(rows, queries)))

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
        return ordered_sum(powers, numeric)

    def _roots(self, sums: np.ndarray) -> np.ndarray:
        if self.p == 2:
            return np.sqrt(sums)
        guess = np.float_power(sums, 1 / self.p)
        return polish_root(guess, sums, self.whole_p) if self.whole_p else guess

    def constants(self) -> dict[str, Any]:
        return {"P": self.p, "WHOLE_P": self.whole_p, "FORMULA": None}

    def largest_exponent(self, columns: int) -> float:
        return LARGEST_EXPONENT - math.log2(columns) / self.p


def ordered_sum(terms: np.ndarray, numeric: int) -> np.ndarray:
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
