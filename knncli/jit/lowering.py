"""Have numba translate a kernel, and teach it the arrays, vectors and groups that kernels use.

numba's own array carries strides and an owner, and lets an index count from the end. Kernels need
none of that, and it would double both their compile time and the work of their tightest loops.
So they get a lean one, with `len`, `shape` and `itemsize`, which takes no slices.
"""

import gc
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from types import FunctionType
from typing import Any
from uuid import uuid4

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, event, types
from numba.extending import (
    intrinsic,
    lower_builtin,
    make_attribute_wrapper,
    models,
    register_model,
    type_callable,
)

from knncli.jit.language import (
    GROUP,
    PER_JOB,
    Copies,
    Each,
    Lanes,
    Operation,
    functions_under,
    globals_of,
)

if numba.config.DISABLE_JIT:
    raise ImportError("NUMBA_DISABLE_JIT is set")


def to_llvm(variant: tuple, triple: str, between_passes: Callable[[], None]) -> tuple[str, str]:
    """Translate a `machine.Variant` without optimising it, through numba's private API.

    Return LLVM's text, and the name of the function to call.
    """
    from knncli.jit.quick import TranslateOnly, shortcuts

    options = {"pipeline_class": TranslateOnly, "_nrt": False}
    inner = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    with shortcuts():
        entry = _compile(_entry_point(variant, triple, options | inner), between_passes, options)
    return entry.inspect_llvm(), entry.native_name


def compile_plainly(
    variant: tuple, name: str, triple: str, between_passes: Callable[[], None]
) -> tuple[int, object]:
    """Compile by numba's documented calls, or load what its cache holds under a name.

    Return the code's address, and its owner.
    """
    function = _entry_point(variant, triple, {})
    function.__qualname__ = name  # numba sees no change in what a function calls, but the name does
    try:
        entry = _compile(function, between_passes, {"cache": True})
    except Exception:  # its cache is damaged, or has no folder to write in
        entry = _compile(function, between_passes, {})
    return entry.address, entry


def _compile(function: Callable, between_passes: Callable[[], None], options: dict) -> Any:
    """Make a C function of an `_entry_point`."""
    signature = numba.float64(numba.types.CPointer(numba.int64))
    with event.install_listener("numba:run_pass", _Between(between_passes)), _no_collection():
        return numba.cfunc(signature, error_model="numpy", **options)(function)


def _entry_point(variant: tuple, triple: str, options: dict) -> Callable:
    """Return a function that unpacks the arguments from their words, and calls the kernel."""
    function, kinds, constants = variant
    _check_constants(function, dict(constants))
    kernel = _specialised(function, constants, tuple(options.items()), triple)
    # As globals, since numba's cache would tell a closure from that of every other run.
    return FunctionType(_entry.__code__, globals() | {"KERNEL": kernel, "UNPACK": _unpacker(kinds)})


KERNEL: Callable = PER_JOB
UNPACK: Callable = PER_JOB


def _entry(words: Any) -> float:
    return _as_result(KERNEL(*UNPACK(words)))


def _check_constants(kernel: Callable, constants: dict[str, Any]) -> None:
    """Refuse a constant that is missing, or that no module of the kernel marks as `PER_JOB`."""
    if missing := _constants_under(kernel, constants) - constants.keys():
        raise TypeError(f"{kernel.__name__} needs {', '.join(sorted(missing))}.")
    functions = functions_under(kernel, constants)
    for name in constants:
        if not any(function.__globals__.get(name) is PER_JOB for function in functions):
            raise TypeError(f"{kernel.__name__} has no constant {name}.")


def _constants_under(function: Callable, constants: dict[str, Any]) -> set[str]:
    """Name the `PER_JOB` globals that a function depends on."""
    scopes = [globals_of(each, {}) for each in functions_under(function, constants)]
    return {name for scope in scopes for name, value in scope.items() if value is PER_JOB}


def _specialised(function: Callable, constants: tuple, options: tuple, triple: str) -> Any:
    """Return numba's version of a function, shared by all jobs that agree on its constants."""
    names = _constants_under(function, dict(constants))
    needed = tuple(sorted(item for item in constants if item[0] in names))
    return _jit(function, needed, options, triple)


@cache
def _jit(function: Callable, constants: tuple, options: tuple, triple: str) -> Any:
    scope = function.__globals__.copy()
    for name, value in globals_of(function, dict(constants)).items():
        if isinstance(value, Operation):
            value = _as_intrinsic(value, triple.startswith("x86"))
        elif isinstance(value, FunctionType):
            value = _specialised(value, constants, options, triple)
        scope[name] = value
    copy = FunctionType(function.__code__, scope)
    # numba links by name, so no two versions of a function may share one, even from its cache.
    copy.__qualname__ = f"{function.__name__}_{uuid4().hex}"
    is_inlined = not hasattr(function, "is_out_of_line")
    return numba.njit(copy, forceinline=is_inlined, error_model="numpy", **dict(options))


class _Between(event.Listener):
    """Calls a function before each of the compiler's passes, where it is safe to raise."""

    def __init__(self, call: Callable[[], None]) -> None:
        self.call = call

    def on_start(self, _: Any) -> None:
        self.call()

    def on_end(self, _: Any) -> None:
        pass


@contextmanager
def _no_collection() -> Iterator[None]:
    """Pause the garbage collector, which would search the compiler's many objects in vain."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


# Arrays, and the arguments of a kernel

_INT32, _INT64 = ir.IntType(32), ir.IntType(64)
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


def _address(context: Any, builder: Any, array: Any, index: Any, index_type: Any) -> Any:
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
    return builder.load(_address(context, builder, values[0], values[1], signature.args[1]))


@type_callable(operator.setitem)
def _infer_set(_context: Any) -> Callable:
    return lambda array, index, value: types.none if _names_an_element(array, index) else None


@lower_builtin(operator.setitem, LeanArray, types.Any, types.Any)
def _set(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    (array, index, value), (array_type, index_type, value_type) = values, signature.args
    value = context.cast(builder, value, value_type, array_type.dtype)
    builder.store(value, _address(context, builder, array, index, index_type))
    return context.get_dummy_value()


def _unpacker(kinds: tuple) -> Any:
    """Return an intrinsic that rebuilds the arguments that `machine.run` laid out as words."""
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
    if not isinstance(kind, tuple):
        return types.float64 if kind is float else types.int64
    if kind[0] is np.ndarray:
        return LeanArray(numba.from_dtype(kind[1]), kind[2])
    return types.BaseTuple.from_types([_argument_type(item) for item in kind[1:]], kind[0])


@intrinsic
def _as_result(_context: Any, returned: Any) -> Any:
    """Pass on a kernel's float, and give 0 for None."""

    def generate(_context: Any, _builder: Any, _signature: Any, values: Any) -> Any:
        return ir.DoubleType()(0) if returned == types.none else values[0]

    return types.float64(returned), generate


# Vectors and groups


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

    def __init__(
        self, context: Any, builder: Any, arguments: tuple, result: Any, is_x86: bool
    ) -> None:
        self.context, self.builder = context, builder
        self.arguments, self.is_x86 = arguments, is_x86
        self.result = context.get_value_type(result)
        self.nothing = context.get_dummy_value()

    integer = ir.IntType
    vector = ir.VectorType

    def address(self, array: Any, index: Any, pointee: Any) -> Any:
        """Point to an element of the first argument, given the second as a tuple of indices."""
        pointer = _address(self.context, self.builder, array, index, self.arguments[1])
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

    def members(self, values: Any) -> list:
        return cgutils.unpack_tuple(self.builder, values, len(values.type))

    def convert(self, value: Any, kind: Any) -> Any:
        """Bring flags or whole numbers to another type, and a plain number to every lane."""
        if isinstance(kind, ir.VectorType) and not isinstance(value.type, ir.VectorType):
            return self.repeat(self.convert(value, kind.element), kind.count)
        if value.type == kind:
            return value
        builder, are_flags = self.builder, getattr(value.type, "element", value.type).width == 1
        if self.is_float(kind(None)):
            return (builder.uitofp if are_flags else builder.sitofp)(value, kind)
        return (builder.zext if are_flags else builder.trunc)(value, kind)

    def add(self, a: Any, b: Any) -> Any:
        return (self.builder.fadd if self.is_float(a) else self.builder.add)(a, b)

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
def _as_intrinsic(operation: Operation, is_x86: bool) -> Any:
    """Wrap an operation as a numba intrinsic."""

    def typer(_context: Any, *arguments: Any) -> Any:
        def generate(context: Any, builder: Any, _signature: Any, packed: Any) -> Any:
            values = cgutils.unpack_tuple(builder, packed[0])
            return _emit(operation, context, builder, arguments, values, is_x86)

        return _result_type(operation, arguments)(types.StarArgTuple(arguments)), generate

    typer.__name__ = operation.emit.__name__
    return intrinsic(prefer_literal=True)(typer)


def _result_type(operation: Operation, arguments: tuple) -> Any:
    single = tuple(map(_member_type, arguments))
    result = _numba_type(operation.result(*single))
    return result if single == arguments or result == types.none else Group(result)


def _emit(
    operation: Operation,
    context: Any,
    builder: Any,
    arguments: tuple,
    values: Any,
    is_x86: bool = False,
) -> Any:
    """Write the operation's instructions, once for each member if it is given a group."""
    single = tuple(map(_member_type, arguments))
    code = Code(context, builder, single, _result_type(operation, single), is_x86)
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
    if isinstance(described, Copies):
        return types.UniTuple(_numba_type(described.member), described.count)
    if isinstance(described, Each):
        return Group(_numba_type(described.member))
    return getattr(types, described) if isinstance(described, str) else types.unliteral(described)


def _common_type(*operands: Any) -> Vector | None:
    """Return the vector type that an operator brings its operands to, if it takes them."""
    vectors = {each for each in operands if isinstance(each, Vector)}
    numbers = [each for each in operands if isinstance(each, types.Number)]
    if not vectors or not all(each in vectors or each in numbers for each in operands):
        return None
    wide = {each for each in vectors if each.dtype != types.boolean}
    if wide:
        return wide.pop() if len(wide) == 1 else None
    flags = vectors.pop()
    return Vector(types.float64, flags.lanes) if numbers else flags


def _add_operator(function: Callable, instruction: Callable, gives_flags: bool = False) -> None:
    """Define one of Python's operators for vectors, by `instruction(code, *operands)`."""

    def result(*operands: Any) -> Any:
        common = _common_type(*operands)
        return Vector(types.boolean, common.lanes) if common and gives_flags else common

    def emit(code: Code, *values: Any) -> Any:
        common = code.context.get_value_type(_common_type(*code.arguments))
        return instruction(code, *(code.convert(value, common) for value in values))

    operation = Operation(result, emit)

    def typer(*operands: Any) -> Any:
        is_ours = _common_type(*map(_member_type, operands))
        return _result_type(operation, operands) if is_ours else None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _emit(operation, context, builder, signature.args, values)

    # numba reads the number of operands from the typer's signature.
    named = (lambda a: typer(a)) if function is abs else (lambda a, b: typer(a, b))
    type_callable(function)(lambda _context: named)
    for kind in (Vector, Group):
        for kinds in [(kind,)] if function is abs else [(kind, types.Any), (types.Number, kind)]:
            lower_builtin(function, *kinds)(generate)


def _arithmetic(for_floats: str, for_integers: str) -> Callable:
    return lambda code, a, b: getattr(
        code.builder, for_floats if code.is_float(a) else for_integers
    )(a, b)


def _comparison(relation: str) -> Callable:
    return lambda code, a, b: code.compare(relation, a, b)


def _absolute(code: Code, vector: Any) -> Any:
    if code.is_float(vector):
        return code.call(f"llvm.fabs.v{vector.type.count}f64", vector.type, vector)
    return code.larger(vector, code.builder.neg(vector))


_add_operator(abs, _absolute)
_add_operator(operator.add, Code.add)
_add_operator(operator.sub, _arithmetic("fsub", "sub"))
_add_operator(operator.mul, _arithmetic("fmul", "mul"))
_add_operator(operator.truediv, _arithmetic("fdiv", "sdiv"))
_add_operator(operator.and_, _arithmetic("and_", "and_"))
_add_operator(operator.or_, _arithmetic("or_", "or_"))
_add_operator(operator.xor, _arithmetic("xor", "xor"))
for _name, _sign in {"lt": "<", "le": "<=", "eq": "==", "ne": "!=", "ge": ">=", "gt": ">"}.items():
    _add_operator(getattr(operator, _name), _comparison(_sign), gives_flags=True)
