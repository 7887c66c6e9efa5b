"""Teach numba a lean array, and how to read a kernel's arguments from the words that `run` passes.

numba's own array carries strides and an owner, and lets an index count from the end. Kernels need
none of that, and it would double both their compile time and the work of their tightest loops.
A lean array has `len`, `shape` and `itemsize`. It takes indices from 0 up, and no slices.
"""

import operator
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import (
    intrinsic,
    lower_builtin,
    make_attribute_wrapper,
    models,
    register_model,
    type_callable,
)

from knncli.kernels.compiling import ArrayKind

_INT64 = ir.IntType(64)
_DATA, _SHAPE = 0, 1  # places in the structure


class LeanArray(types.Type):
    """The numba type of a C-contiguous array in a kernel."""

    def __init__(self, dtype: Any, dimensions: int) -> None:
        self.dtype, self.dimensions = dtype, dimensions
        super().__init__(f"LeanArray({dtype}, {dimensions})")


@register_model(LeanArray)
class _ArrayModel(models.StructModel):
    def __init__(self, manager: Any, array: LeanArray) -> None:
        shape = types.UniTuple(types.int64, array.dimensions)
        fields = [
            ("data", types.CPointer(array.dtype)),
            ("shape", shape),
            ("itemsize", types.int64),
        ]
        super().__init__(manager, array, fields)


make_attribute_wrapper(LeanArray, "shape", "shape")
make_attribute_wrapper(LeanArray, "itemsize", "itemsize")


def address(context: Any, builder: Any, array: Any, index: Any, index_type: Any) -> Any:
    """Point to the element at an index, or at a tuple with one index for each dimension."""
    if isinstance(index_type, types.BaseTuple):
        typed = zip(cgutils.unpack_tuple(builder, index), index_type, strict=True)
    else:
        typed = zip([index], [index_type], strict=True)
    offset, *inner = [context.cast(builder, value, kind, types.int64) for value, kind in typed]
    for dimension, value in enumerate(inner, 1):
        length = builder.extract_value(array, [_SHAPE, dimension])
        offset = builder.add(builder.mul(offset, length), value)
    return builder.gep(builder.extract_value(array, _DATA), [offset], inbounds=True)


def _names_an_element(array: Any, index: Any) -> bool:
    indices = list(index) if isinstance(index, types.BaseTuple) else [index]
    is_whole = all(isinstance(each, types.Integer) for each in indices)
    return isinstance(array, LeanArray) and is_whole and len(indices) == array.dimensions


@type_callable(len)
def _infer_length(_context: Any) -> Callable:
    return lambda array: types.int64 if isinstance(array, LeanArray) else None


@lower_builtin(len, LeanArray)
def _length(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
    return builder.extract_value(values[0], [_SHAPE, 0])


@type_callable(operator.getitem)
def _infer_get(_context: Any) -> Callable:
    return lambda array, index: array.dtype if _names_an_element(array, index) else None


@lower_builtin(operator.getitem, LeanArray, types.Any)
def _get(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.load(address(context, builder, values[0], values[1], signature.args[1]))


@type_callable(operator.setitem)
def _infer_set(_context: Any) -> Callable:
    return lambda array, index, value: types.none if _names_an_element(array, index) else None


@lower_builtin(operator.setitem, LeanArray, types.Any, types.Any)
def _set(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    (array, index, value), (array_type, index_type, value_type) = values, signature.args
    value = context.cast(builder, value, value_type, array_type.dtype)
    builder.store(value, address(context, builder, array, index, index_type))
    return context.get_dummy_value()


def unpacker(kinds: tuple) -> Any:
    """Return an intrinsic that rebuilds the arguments that `compiling.run` laid out as words."""
    arguments = _argument_type(kinds)

    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        words = (builder.load(builder.gep(values[0], [_INT64(at)])) for at in range(2**16))

        def read(kind: Any) -> Any:
            if isinstance(kind, types.BaseTuple):
                return context.make_tuple(builder, kind, [read(item) for item in kind])
            layout = context.get_value_type(kind)
            if not isinstance(kind, LeanArray):
                return builder.bitcast(next(words), layout)
            data = builder.inttoptr(next(words), layout.elements[_DATA])
            shape = cgutils.pack_array(builder, [next(words) for _ in range(kind.dimensions)])
            return cgutils.pack_struct(builder, [data, shape, _INT64(kind.dtype.bitwidth // 8)])

        return read(arguments)

    return intrinsic(lambda _context, words: (arguments(words), generate))


def _argument_type(kind: Any) -> Any:
    if isinstance(kind, ArrayKind):
        return LeanArray(numba.from_dtype(kind.dtype), kind.dimensions)
    if isinstance(kind, tuple):
        return types.BaseTuple.from_types([_argument_type(item) for item in kind[1:]], kind[0])
    return types.float64 if kind is float else types.int64


@intrinsic
def as_result(_context: Any, returned: Any) -> Any:
    """Pass on a kernel's float, and give 0 for None."""

    def generate(_context: Any, _builder: Any, _signature: Any, values: Any) -> Any:
        return ir.DoubleType()(0) if returned == types.none else values[0]

    return types.float64(returned), generate
