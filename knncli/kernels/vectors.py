"""A short vector of numbers as a value in kernels, held in the processor's vector registers.

numba vectorises simple loops by itself, but it will not keep several running sums in registers or
add floats in a set order. These operations are plain LLVM, so they compile on any processor.
Vectors also have `+`, `-`, `*`, `/`, `&`, `|` and `abs`.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.registry import cpu_target
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

HAS_WIDE_REGISTERS = "+avx512bw" in cpu_target.target_context.codegen().magic_tuple()[2]
CACHE_LINE = 64  # bytes
_INT32 = ir.IntType(32)


def aligned_empty(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    """Starts on a cache line: a load or store that straddles two takes at least twice as long."""
    room = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, room, -room.ctypes.data % CACHE_LINE)


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _operation(result_type: Callable) -> Callable:
    """Make `emit(code, *values)` callable in kernels; `result_type` maps the argument types."""

    def register(emit: Callable) -> Any:
        def typer(_context: Any, *arguments: Any) -> Any:
            def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
                code = _Code(context, builder, arguments, signature.return_type)
                return emit(code, *cgutils.unpack_tuple(builder, packed[0]))

            return result_type(*arguments)(types.StarArgTuple(arguments)), generate

        typer.__name__ = emit.__name__
        return intrinsic(prefer_literal=True)(typer)

    return register


class _Code:
    """LLVM's instruction builder, with the numba types of the operation being built."""

    def __init__(self, context: Any, builder: Any, arguments: tuple, result: Any) -> None:
        self.context, self.builder, self.arguments = context, builder, arguments
        self.result = context.get_value_type(result)

    def address(self, array: Any, index: Any, pointee: Any) -> Any:
        """Of an element of the first argument, given the second as a tuple of indices."""
        kind, index_kinds = self.arguments[:2]
        indices = [
            self.context.cast(self.builder, value, index_kind, types.intp)
            for value, index_kind in zip(
                cgutils.unpack_tuple(self.builder, index), index_kinds, strict=True
            )
        ]
        view = self.context.make_array(kind)(self.context, self.builder, array)
        pointer = cgutils.get_item_pointer(self.context, self.builder, kind, view, indices)
        return self.builder.bitcast(pointer, pointee.as_pointer())

    def pick(self, vector: Any, lanes: Any, more: Any = None) -> Any:
        chosen = ir.Constant(ir.VectorType(_INT32, len(lanes)), list(lanes))
        return self.builder.shuffle_vector(vector, more or vector, chosen)

    def repeat(self, value: Any, lanes: int) -> Any:
        empty = ir.Constant(ir.VectorType(value.type, lanes), None)
        return self.pick(self.builder.insert_element(empty, value, _INT32(0)), [0] * lanes)

    def compare(self, relation: str, a: Any, b: Any) -> Any:
        compare = self.builder.fcmp_ordered if _is_float(a) else self.builder.icmp_signed
        return compare(relation, a, b)

    def larger(self, a: Any, b: Any) -> Any:
        return self.builder.select(self.compare(">", a, b), a, b)

    def fold(self, vector: Any, combine: Callable) -> Any:
        """Combine the lower half with the upper half until one lane is left."""
        while (half := vector.type.count // 2) > 0:
            lower, upper = self.pick(vector, range(half)), self.pick(vector, range(half, 2 * half))
            vector = combine(lower, upper)
        return self.builder.extract_element(vector, _INT32(0))

    def call(self, name: str, result: Any, *values: Any) -> Any:
        kind = ir.FunctionType(result, [value.type for value in values])
        function = cgutils.get_or_insert_function(self.builder.module, kind, name)
        return self.builder.call(function, values)


def _is_float(vector: Any) -> bool:
    return not isinstance(getattr(vector.type, "element", vector.type), ir.IntType)


@_operation(lambda array, index, lanes: Vector(array.dtype, lanes.literal_value))
def load(code: _Code, array: Any, index: Any, lanes: Any) -> Any:
    """`lanes` consecutive elements, from `array[index]` on."""
    return code.builder.load(code.address(array, index, code.result), align=1)


@_operation(lambda array, index, vector: types.none)
def store(code: _Code, array: Any, index: Any, vector: Any) -> Any:
    code.builder.store(vector, code.address(array, index, vector.type), align=1)
    return code.context.get_dummy_value()


@_operation(lambda array, index: types.none)
def prefetch(code: _Code, array: Any, index: Any) -> Any:
    """Start fetching `array[index]` from memory, to be read soon."""
    address = code.address(array, index, ir.IntType(8))
    code.call("llvm.prefetch.p0", ir.VoidType(), address, _INT32(0), _INT32(2), _INT32(1))
    return code.context.get_dummy_value()


@_operation(lambda value, lanes: Vector(types.unliteral(value), lanes.literal_value))
def repeat(code: _Code, value: Any, lanes: Any) -> Any:
    return code.repeat(value, code.result.count)


@_operation(lambda vector: Vector(types.float64, vector.lanes))
def as_float64(code: _Code, vector: Any) -> Any:
    """Of floats or bytes."""
    return (code.builder.fpext if _is_float(vector) else code.builder.uitofp)(vector, code.result)


@_operation(lambda vector: Vector(types.int16, vector.lanes))
def as_int16(code: _Code, vector: Any) -> Any:
    """Of bytes."""
    return code.builder.zext(vector, code.result)


@_operation(lambda a, b: Vector(a.dtype, 2 * a.lanes))
def interleaved(code: _Code, a: Any, b: Any) -> Any:
    lanes = a.type.count
    return code.pick(a, [lane // 2 + lane % 2 * lanes for lane in range(2 * lanes)], b)


@_operation(lambda a, b: a)
def maximum(code: _Code, a: Any, b: Any) -> Any:
    """Of plain floats too, in one instruction: `max` spends several more on NaN."""
    return code.larger(a, b)


@_operation(lambda a, b: a)
def minimum(code: _Code, a: Any, b: Any) -> Any:
    return code.builder.select(code.compare("<", a, b), a, b)


@_operation(lambda a, b, start: a)
def slid(code: _Code, a: Any, b: Any, start: Any) -> Any:
    """The lanes from `start` on, of `a` followed by `b`."""
    first = code.arguments[2].literal_value
    return code.pick(a, range(first, first + a.type.count), b)


@_operation(lambda a, b: Vector(types.boolean, a.lanes))
def below(code: _Code, a: Any, b: Any) -> Any:
    return code.compare("<", a, b)


@_operation(lambda a, b: Vector(types.boolean, a.lanes))
def equal(code: _Code, a: Any, b: Any) -> Any:
    return code.compare("==", a, b)


@_operation(lambda flags, a, b: a)
def where(code: _Code, flags: Any, a: Any, b: Any) -> Any:
    return code.builder.select(flags, a, b)


@_operation(lambda base, exponent: base)
def power(code: _Code, base: Any, exponent: Any) -> Any:
    """The C library's `pow`, of a float or of each lane. LLVM may not swap it for `sqrt`."""

    def library_pow(value: Any) -> Any:
        result = code.call("pow", value.type, value, exponent)
        result.callee.attributes.add("nobuiltin")
        return result

    if not isinstance(base.type, ir.VectorType):
        return library_pow(base)
    for lane in map(_INT32, range(base.type.count)):
        value = library_pow(code.builder.extract_element(base, lane))
        base = code.builder.insert_element(base, value, lane)
    return base


@_operation(lambda vector: vector.dtype)
def total(code: _Code, vector: Any) -> Any:
    return code.fold(vector, code.builder.fadd)


@_operation(lambda vector: vector.dtype)
def largest(code: _Code, vector: Any) -> Any:
    return code.fold(vector, code.larger)


@_operation(lambda a, b: Vector(types.boolean, a.lanes))
def at_most(code: _Code, a: Any, b: Any) -> Any:
    return code.compare("<=", a, b)


@_operation(lambda flags: types.int64)
def bits(code: _Code, flags: Any) -> Any:
    """A mask whose bit i is set where lane i is true."""
    return code.builder.zext(code.builder.bitcast(flags, ir.IntType(flags.type.count)), code.result)


@_operation(lambda mask: types.int64)
def lowest_bit(code: _Code, mask: Any) -> Any:
    return code.builder.cttz(mask, cgutils.true_bit)


@_operation(lambda vector: Vector(types.int16, 2 * vector.lanes))
def pairs(code: _Code, vector: Any) -> Any:
    """Each `int32` lane as the two `int16` values that it holds."""
    return code.builder.bitcast(vector, code.result)


@_operation(lambda a, b: Vector(types.int32, a.lanes // 2))
def pair_products(code: _Code, a: Any, b: Any) -> Any:
    """`a[2i] * b[2i] + a[2i+1] * b[2i+1]`, which is one instruction on x86."""
    lanes = range(a.type.count)
    wide = ir.VectorType(_INT32, len(lanes))
    products = code.builder.mul(code.builder.sext(a, wide), code.builder.sext(b, wide))
    return code.builder.add(code.pick(products, lanes[::2]), code.pick(products, lanes[1::2]))


@_operation(lambda vector: Vector(types.int32, vector.lanes // 2))
def pair_maxima(code: _Code, vector: Any) -> Any:
    """`max(vector[2i], vector[2i+1])`, of values that are not negative."""
    both = code.builder.bitcast(vector, code.result)
    low = code.builder.and_(both, code.result(0xFFFF))
    return code.larger(low, code.builder.lshr(both, code.result(16)))


def _add_operator(function: Callable, for_floats: str, for_integers: str) -> None:
    @type_callable(function)
    def infer(_context: Any) -> Callable:
        return lambda a, b: a if isinstance(a, Vector) and a == b else None

    @lower_builtin(function, Vector, Vector)
    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return getattr(builder, for_floats if _is_float(values[0]) else for_integers)(*values)


_add_operator(operator.add, "fadd", "add")
_add_operator(operator.sub, "fsub", "sub")
_add_operator(operator.mul, "fmul", "mul")
_add_operator(operator.truediv, "fdiv", "sdiv")
_add_operator(operator.and_, "and_", "and_")
_add_operator(operator.or_, "or_", "or_")


@type_callable(abs)
def _infer_abs(_context: Any) -> Callable:
    return lambda vector: vector if isinstance(vector, Vector) else None


@lower_builtin(abs, Vector)
def _generate_abs(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    code, (vector,) = _Code(context, builder, signature.args, signature.return_type), values
    if _is_float(vector):
        return code.call(f"llvm.fabs.v{vector.type.count}f64", vector.type, vector)
    return code.larger(vector, builder.neg(vector))
