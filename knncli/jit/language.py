"""What a kernel may contain: plain Python, constants that each job sets, and vectors.

A kernel is a plain function that allocates nothing, raises nothing, and reads its arrays one
element at a time, by indices from 0 up. It is compiled together with the plain functions that it
calls, and with the job's values in place of the globals that are marked `PER_JOB`, so a job
compiles only the branches that it takes. Such a value may itself be a plain function.

A *vector* is a few numbers in one of the processor's registers. numba vectorises simple loops by
itself, but it will not keep several running sums in registers or add floats in a set order. The
operations here are plain LLVM, so they compile on any processor. Vectors also have `+ - * / & | ^`,
`abs` and comparisons. A plain number beside a vector stands for itself in every lane, and a
comparison gives a vector of flags, which count as 0 or 1.

A *group* is `GROUP` numbers or vectors side by side, as `consecutive` makes. An operation that is
given a group, even as an index, is done for each member, and its result is a group too.
"""

import math
from collections.abc import Callable
from types import FunctionType
from typing import Any, NamedTuple, TypeVar

import numpy as np

Code = Any  # `lowering.Code`, which writes the instructions; importing it would load numba
Function = TypeVar("Function", bound=Callable)

PER_JOB: Any = object()
"""Marks a global whose value each call of `machine.run` must give."""

CACHE_LINE = 64  # bytes
GROUP = 4  # with two registers for each member's sums, all of a loop's values stay in registers


def out_of_line(function: Function) -> Function:
    """Mark a long function with several callers, so that each of them need not get its own copy."""
    vars(function)["is_out_of_line"] = True
    return function


def globals_of(function: Callable, constants: dict[str, Any]) -> dict[str, Any]:
    """Return the globals that a function reads, with the job's values for those it gives."""
    scope = function.__globals__
    return {
        name: constants.get(name, PER_JOB) if scope[name] is PER_JOB else scope[name]
        for name in function.__code__.co_names
        if name in scope
    }


def functions_under(function: Callable, constants: dict[str, Any]) -> list[Callable]:
    """List a function and all the plain functions that it calls, at any depth."""
    found = [function]
    for caller in found:
        values = globals_of(caller, constants).values()
        found += [each for each in values if isinstance(each, FunctionType) and each not in found]
    return found


def aligned_empty(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    """Start an array on a cache line: a load that straddles two takes at least twice as long."""
    room = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, room, -room.ctypes.data % CACHE_LINE)


class Lanes(NamedTuple):
    """The type of a vector. `dtype` is a numba type or the name of one."""

    dtype: Any
    count: int  # type: ignore[assignment]


class Each(NamedTuple):
    """The type of a group. `member` is a numba type or the name of one."""

    member: Any


class Copies(NamedTuple):
    """The type of a tuple of like values."""

    member: Any
    count: int  # type: ignore[assignment]


class Operation(NamedTuple):
    """`result` maps the arguments' types to the result's, and `emit` writes the instructions."""

    result: Callable
    emit: Callable


def _operation(result: Callable) -> Callable[[Callable], Any]:
    return lambda emit: Operation(result, emit)


@_operation(lambda first: Each("int64"))
def consecutive(code: Code, first: Any) -> Any:
    """Make a group of the numbers from `first` on."""
    return code.group([code.builder.add(first, first.type(member)) for member in range(GROUP)])


@_operation(Each)
def for_each(code: Code, value: Any) -> Any:
    """Make a group whose members all start as this value."""
    return code.group([value] * GROUP)


@_operation(lambda array, index: array.dtype)
def element(code: Code, array: Any, index: Any) -> Any:
    """Read `array[index]`, where the index can hold a group."""
    return code.builder.load(code.address(array, index, code.result))


@_operation(lambda array, index, lanes: Lanes(array.dtype, lanes.literal_value))
def load(code: Code, array: Any, index: Any, lanes: Any) -> Any:
    """Read `lanes` consecutive elements, from `array[index]` on."""
    return code.builder.load(code.address(array, index, code.result), align=1)


@_operation(lambda array, index, lanes: Lanes(array.dtype, lanes.literal_value))
def broadcast(code: Code, array: Any, index: Any, lanes: Any) -> Any:
    """Read `array[index]` into every lane."""
    value = code.builder.load(code.address(array, index, code.result.element))
    return code.repeat(value, code.result.count)


@_operation(lambda array, index, count: Lanes(array.dtype, 2 * count.literal_value))
def load_pairs(code: Code, array: Any, index: Any, count: Any) -> Any:
    """Read `count` consecutive pairs of elements."""
    return load.emit(code, array, index, count)


@_operation(lambda array, index, count: Lanes(array.dtype, 2 * count.literal_value))
def broadcast_pair(code: Code, array: Any, index: Any, count: Any) -> Any:
    """Read the pair of elements at `array[index]`, and repeat it `count` times."""
    pair = code.builder.load(
        code.address(array, index, code.vector(code.result.element, 2)), align=1
    )
    return code.pick(pair, [0, 1] * (code.result.count // 2))


@_operation(lambda array, index, vector: "none")
def store(code: Code, array: Any, index: Any, vector: Any) -> Any:
    """Write the lanes, or one number of the array's type, from `array[index]` on."""
    code.builder.store(vector, code.address(array, index, vector.type), align=1)
    return code.nothing


@_operation(lambda array, index: "none")
def prefetch(code: Code, array: Any, index: Any) -> Any:
    """Start fetching `array[index]` from memory, to be read soon."""
    address = code.address(array, index, code.integer(8))
    code.call("llvm.prefetch.p0", None, address, *map(code.integer(32), (0, 3, 1)))
    return code.nothing


@_operation(lambda fact: "none")
def assume(code: Code, fact: Any) -> Any:
    """Tell the compiler something that is always true, such as the length of a loop."""
    code.call("llvm.assume", None, fact)
    return code.nothing


@_operation(lambda value, lanes: Lanes(value, lanes.literal_value))
def repeat(code: Code, value: Any, lanes: Any) -> Any:
    """Put a number in every lane."""
    return code.repeat(value, code.result.count)


@_operation(lambda lanes: Lanes("int32", lanes.literal_value))
def lane_numbers(code: Code, lanes: Any) -> Any:
    """Count from 0 along the lanes."""
    return code.result(list(range(code.result.count)))


@_operation(lambda vector: Lanes("float64", vector.lanes))
def as_float64(code: Code, vector: Any) -> Any:
    """Widen floats or bytes."""
    widen = code.builder.fpext if code.is_float(vector) else code.builder.uitofp
    return widen(vector, code.result)


@_operation(lambda vector: Lanes("int16", vector.lanes))
def as_int16(code: Code, vector: Any) -> Any:
    """Widen bytes."""
    return code.builder.zext(vector, code.result)


@_operation(lambda a, b: Lanes(a.dtype, 2 * a.lanes))
def interleaved(code: Code, a: Any, b: Any) -> Any:
    """Take the lanes of `a` and `b` in turn."""
    lanes = a.type.count
    return code.pick(a, [lane // 2 + lane % 2 * lanes for lane in range(2 * lanes)], b)


@_operation(lambda a, b: a)
def maximum(code: Code, a: Any, b: Any) -> Any:
    """Take the larger, of plain numbers of one type too: `max` is slower to compile and to run."""
    return code.larger(a, b)


@_operation(lambda a, b: a)
def minimum(code: Code, a: Any, b: Any) -> Any:
    """Take the smaller, of vectors or of plain numbers of one type."""
    return code.select(code.compare("<", a, b), a, b)


@_operation(lambda a, b, start: a)
def slid(code: Code, a: Any, b: Any, start: Any) -> Any:
    """Take the lanes from `start` on, of `a` followed by `b`."""
    first = code.arguments[2].literal_value
    return code.pick(a, range(first, first + a.type.count), b)


@_operation(lambda first, second, other_first, other_second: "int64")
def pair_below(code: Code, *words: Any) -> Any:
    """Compare two pairs of `int64` as tuples, by one subtraction, and give all ones or 0.

    LLVM would turn a choice by a flag into a branch, but not one by this mask. No word may be
    negative.
    """
    builder, wide = code.builder, code.integer(128)
    one, other = (
        builder.or_(builder.shl(builder.zext(high, wide), wide(64)), builder.zext(low, wide))
        for high, low in (words[:2], words[2:])
    )
    return builder.trunc(builder.ashr(builder.sub(one, other), wide(127)), code.result)


@_operation(lambda flags, a, b: a)
def where(code: Code, flags: Any, a: Any, b: Any) -> Any:
    """Choose lane by lane, or between two plain numbers of one type, without a branch."""
    return code.select(flags, a, b)


@_operation(lambda base, exponent: base)
def power(code: Code, base: Any, exponent: Any) -> Any:
    """Call the C library's `pow` on a float or on each lane. LLVM may not swap it for `sqrt`."""

    def library_pow(value: Any) -> Any:
        result = code.call("pow", value.type, value, exponent)
        result.callee.attributes.add("nobuiltin")
        return result

    if not isinstance(base.type, code.vector):
        return library_pow(base)
    for lane in map(code.integer(32), range(base.type.count)):
        value = library_pow(code.builder.extract_element(base, lane))
        base = code.builder.insert_element(base, value, lane)
    return base


@_operation(lambda value: value)
def square_root(code: Code, value: Any) -> Any:
    """Take the root of a float in one instruction, where `math.sqrt` may call the C library."""
    return code.call("llvm.sqrt.f64", value.type, value)


@_operation(lambda vector: vector.dtype)
def total(code: Code, vector: Any) -> Any:
    """Add the lanes, in halves."""
    return code.fold(vector, code.add)


@_operation(lambda value, count: Copies(value, count.literal_value))
def copies(code: Code, value: Any, count: Any) -> Any:
    """Make a tuple that holds a number or a vector `count` times."""
    return code.group([value] * code.result.count)


@_operation(lambda sums, terms: sums)
def add_each(code: Code, sums: Any, terms: Any) -> Any:
    """Add two tuples place by place, in the type of the sums."""
    pairs = zip(code.members(sums), code.members(terms), strict=True)
    return code.group([code.add(so_far, code.convert(term, so_far.type)) for so_far, term in pairs])


@_operation(lambda vectors: Copies(vectors.dtype.dtype, vectors.count))
def total_each(code: Code, vectors: Any) -> Any:
    """Take the `total` of each vector in a tuple."""
    return code.group([total.emit(code, vector) for vector in code.members(vectors)])


@_operation(lambda vector: vector.dtype)
def largest(code: Code, vector: Any) -> Any:
    return code.fold(vector, code.larger)


@_operation(lambda flags: "int64")
def bits(code: Code, flags: Any) -> Any:
    """Make a mask whose bit i is set where lane i is true."""
    packed = code.builder.bitcast(flags, code.integer(flags.type.count))
    return code.builder.zext(packed, code.result)


@_operation(lambda vector, limit: "int64")
def any_at_most(code: Code, vector: Any, limit: Any) -> Any:
    """Give 1 if any lane is at most the number `limit`, and otherwise 0."""
    # Flags that fill just one register are cheap to test, so the two halves are folded first.
    lesser, half = minimum.emit(code, *code.halves(vector)), vector.type.count // 2
    flags = code.compare("<=", lesser, code.repeat(limit, half))
    is_any = code.call(f"llvm.vector.reduce.or.v{half}i1", code.integer(1), flags)
    return code.builder.zext(is_any, code.result)


@_operation(lambda mask: "int64")
def lowest_bit(code: Code, mask: Any) -> Any:
    """Give the number of the lowest set bit, in a mask that is not 0."""
    return code.builder.cttz(mask, code.integer(1)(1))


@_operation(lambda mask: "int64")
def bit_count(code: Code, mask: Any) -> Any:
    return code.builder.ctpop(mask)


@_operation(lambda value: "int64")
def float_bits(code: Code, value: Any) -> Any:
    """Read a `float64` as the integer with the same bits."""
    return code.builder.bitcast(value, code.result)


@_operation(lambda value: "float64")
def from_float_bits(code: Code, value: Any) -> Any:
    return code.builder.bitcast(value, code.result)


@_operation(lambda vector: Lanes("int16", 2 * vector.lanes))
def pairs(code: Code, vector: Any) -> Any:
    """Read each `int32` lane as the two `int16` values that it holds."""
    return code.builder.bitcast(vector, code.result)


@_operation(lambda a, b: Lanes("int32", a.lanes // 2))
def pair_products(code: Code, a: Any, b: Any) -> Any:
    """Compute `a[2i] * b[2i] + a[2i+1] * b[2i+1]`, which is one instruction on x86."""
    builder, lanes = code.builder, range(a.type.count)
    halves = lanes[::2], lanes[1::2]
    if code.is_x86:  # LLVM knows the instruction by this form
        wide = code.vector(code.integer(32), len(lanes))
        products = builder.mul(builder.sext(a, wide), builder.sext(b, wide))
        return builder.add(*(code.pick(products, half) for half in halves))
    # ARM parts the lanes as it loads them, and then multiplies and adds each half in one step.
    even, odd = (
        builder.mul(*(builder.sext(code.pick(both, half), code.result) for both in (a, b)))
        for half in halves
    )
    return builder.add(even, odd)


@_operation(lambda vector: Lanes("int32", vector.lanes // 2))
def pair_sums(code: Code, vector: Any) -> Any:
    """Compute `vector[2i] + vector[2i+1]`, of `int16`."""
    return pair_products.emit(code, vector, vector.type(1))


@_operation(lambda vector: Lanes("int32", vector.lanes // 2))
def pair_maxima(code: Code, vector: Any) -> Any:
    """Compute `max(vector[2i], vector[2i+1])`, of values that are not negative."""
    both = code.builder.bitcast(vector, code.result)
    low = code.builder.and_(both, code.result(0xFFFF))
    return code.larger(low, code.builder.lshr(both, code.result(16)))
