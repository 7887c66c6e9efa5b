"""Teach numba the vectors and groups of `vectors.py`."""

import operator
from collections.abc import Callable
from functools import cache, partial
from itertools import product
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from knncli.kernels import arrays
from knncli.kernels.vectors import GROUP, Each, Lanes, Operation

_INT32 = ir.IntType(32)


class Vector(types.Type):
    """The numba type of a vector."""

    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


class Group(types.Type):
    """The numba type of a group."""

    def __init__(self, member: Any) -> None:
        self.member = member
        super().__init__(f"Group({member})")


@register_model(Group)
class _GroupModel(models.PrimitiveModel):
    def __init__(self, manager: Any, group: Group) -> None:
        member = manager.lookup(group.member).get_value_type()
        super().__init__(manager, group, ir.ArrayType(member, GROUP))


class Code:
    """LLVM's instruction builder, with the numba types of the operation being built."""

    def __init__(self, context: Any, builder: Any, arguments: tuple, result: Any) -> None:
        self.context, self.builder, self.arguments = context, builder, arguments
        self.result = context.get_value_type(result)
        self.nothing = context.get_dummy_value()

    integer = ir.IntType
    vector = ir.VectorType

    def address(self, array: Any, index: Any, pointee: Any) -> Any:
        """Point to an element of the first argument, given the second as a tuple of indices."""
        pointer = arrays.address(self.context, self.builder, array, index, self.arguments[1])
        return self.builder.bitcast(pointer, pointee.as_pointer())

    def pick(self, vector: Any, lanes: Any, more: Any = None) -> Any:
        """Make a vector of the given lanes of `vector` followed by `more`."""
        chosen = ir.Constant(ir.VectorType(_INT32, len(lanes)), list(lanes))
        return self.builder.shuffle_vector(vector, more or vector, chosen)

    def repeat(self, value: Any, lanes: int) -> Any:
        empty = ir.Constant(ir.VectorType(value.type, lanes), None)
        return self.pick(self.builder.insert_element(empty, value, _INT32(0)), [0] * lanes)

    def group(self, members: list) -> Any:
        return cgutils.pack_array(self.builder, members)

    def is_float(self, value: Any) -> bool:
        return not isinstance(getattr(value.type, "element", value.type), ir.IntType)

    def compare(self, relation: str, a: Any, b: Any) -> Any:
        compare = self.builder.fcmp_ordered if self.is_float(a) else self.builder.icmp_signed
        return compare(relation, a, b)

    def select(self, flags: Any, a: Any, b: Any) -> Any:
        """Choose, and keep LLVM from turning the choice into a branch."""
        choice = self.builder.select(flags, a, b)
        choice.set_metadata("unpredictable", self.builder.module.add_metadata([]))
        return choice

    def larger(self, a: Any, b: Any) -> Any:
        return self.select(self.compare(">", a, b), a, b)

    def halves(self, vector: Any) -> tuple[Any, Any]:
        half = vector.type.count // 2
        return self.pick(vector, range(half)), self.pick(vector, range(half, 2 * half))

    def fold(self, vector: Any, combine: Callable) -> Any:
        """Combine the lower half with the upper half until one lane is left."""
        while vector.type.count > 1:
            vector = combine(*self.halves(vector))
        return self.builder.extract_element(vector, _INT32(0))

    def call(self, name: str, result: Any, *values: Any) -> Any:
        """Call a function of LLVM or the C library. A `result` of None means that it has none."""
        kind = ir.FunctionType(result or ir.VoidType(), [value.type for value in values])
        function = cgutils.get_or_insert_function(self.builder.module, kind, name)
        return self.builder.call(function, values)


@cache
def callable_in_kernels(operation: Operation) -> Any:
    """Wrap an operation as a numba intrinsic."""

    def typer(_context: Any, *arguments: Any) -> Any:
        def generate(context: Any, builder: Any, _signature: Any, packed: Any) -> Any:
            values = cgutils.unpack_tuple(builder, packed[0])
            return _emit(operation, context, builder, arguments, values)

        return _result_type(operation, arguments)(types.StarArgTuple(arguments)), generate

    typer.__name__ = operation.emit.__name__
    return intrinsic(prefer_literal=True)(typer)


def _result_type(operation: Operation, arguments: tuple) -> Any:
    single = tuple(map(_member_type, arguments))
    result = _numba_type(operation.result(*single))
    return result if single == arguments or result == types.none else Group(result)


def _emit(operation: Operation, context: Any, builder: Any, arguments: tuple, values: Any) -> Any:
    """Write the operation's instructions, once for each member if it is given a group."""
    single = tuple(map(_member_type, arguments))
    code = Code(context, builder, single, _result_type(operation, single))
    if single == arguments:
        return operation.emit(code, *values)
    results = [
        operation.emit(code, *map(partial(_member, builder, number), values, arguments))
        for number in range(GROUP)
    ]
    return code.nothing if results[0] is code.nothing else code.group(results)


def _member_type(kind: Any) -> Any:
    """Put a member's type in place of a group's, within an index too."""
    if isinstance(kind, types.BaseAnonymousTuple) and any(isinstance(k, Group) for k in kind):
        return types.Tuple([_member_type(item) for item in kind])
    return kind.member if isinstance(kind, Group) else kind


def _member(builder: Any, number: int, value: Any, kind: Any) -> Any:
    """Put that member in place of a group, within an index too."""
    if isinstance(kind, Group):
        return builder.extract_value(value, number)
    if _member_type(kind) == kind:
        return value
    items = map(partial(_member, builder, number), cgutils.unpack_tuple(builder, value), kind)
    return cgutils.pack_struct(builder, list(items))


def _numba_type(described: Any) -> Any:
    if isinstance(described, Lanes):
        return Vector(_numba_type(described.dtype), described.count)
    if isinstance(described, Each):
        return Group(_numba_type(described.member))
    return getattr(types, described) if isinstance(described, str) else types.unliteral(described)


def _add_operator(function: Callable, for_floats: str, for_integers: str) -> None:
    def emit(code: Code, a: Any, b: Any) -> Any:
        return getattr(code.builder, for_floats if code.is_float(a) else for_integers)(a, b)

    operation = Operation(lambda a, b: a, emit)

    def result(a: Any, b: Any) -> Any:
        are_alike = isinstance(_member_type(a), Vector) and _member_type(a) == _member_type(b)
        return _result_type(operation, (a, b)) if are_alike else None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _emit(operation, context, builder, signature.args, values)

    type_callable(function)(lambda _context: result)
    for kinds in product((Vector, Group), repeat=2):
        lower_builtin(function, *kinds)(generate)


_add_operator(operator.add, "fadd", "add")
_add_operator(operator.sub, "fsub", "sub")
_add_operator(operator.mul, "fmul", "mul")
_add_operator(operator.truediv, "fdiv", "sdiv")
_add_operator(operator.and_, "and_", "and_")
_add_operator(operator.or_, "or_", "or_")
