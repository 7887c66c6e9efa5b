"""Have numba translate a kernel: quickly into LLVM's text, or else plainly into machine code."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import count
from types import FunctionType
from typing import Any

import numba
from numba.core import event

from knncli.errors import InputError
from knncli.kernels import arrays, intrinsics
from knncli.kernels.compiling import PER_JOB, Variant
from knncli.kernels.machine import Program
from knncli.kernels.vectors import Operation

_serial_numbers = count()


def to_llvm(variant: Variant, between_passes: Callable[[], None]) -> Program:
    """Translate the kernel without optimising it. This needs numba's private API."""
    from knncli.kernels.pipeline import TranslateOnly, shortcuts

    options = {"pipeline_class": TranslateOnly, "_nrt": False}
    inner = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    with shortcuts():
        entry = _compile(variant, between_passes, options, inner)
    return Program(entry.inspect_llvm(), entry.native_name)


def compile_plainly(variant: Variant, between_passes: Callable[[], None]) -> tuple[int, object]:
    """Compile by numba's documented calls. Return the code's address, and its owner."""
    entry = _compile(variant, between_passes, {}, {})
    return entry.address, entry


def _compile(
    variant: Variant, between_passes: Callable[[], None], options: dict, inner_options: dict
) -> Any:
    """Return a C function that unpacks the arguments from their words, and calls the kernel."""
    if numba.config.DISABLE_JIT:
        raise InputError("This job needs compiled kernels. Unset NUMBA_DISABLE_JIT.")
    options = options | {"error_model": "numpy"}
    _check_constants(variant)
    kernel = _specialised(
        variant.kernel, variant.constants, tuple((options | inner_options).items())
    )
    unpack, as_result = arrays.unpacker(variant.kinds), arrays.as_result

    def entry(words: Any) -> float:
        return as_result(kernel(*unpack(words)))

    signature = numba.float64(numba.types.CPointer(numba.int64))
    with event.install_listener("numba:run_pass", _Between(between_passes)), _no_collection():
        return numba.cfunc(signature, **options)(entry)


def _check_constants(variant: Variant) -> None:
    """Refuse a constant that is missing, or that no module of the kernel marks as `PER_JOB`."""
    given, functions = dict(variant.constants).keys(), _functions_under(variant.kernel)
    if missing := _constants_under(variant.kernel) - given:
        raise TypeError(f"{variant.kernel.__name__} needs {', '.join(sorted(missing))}.")
    for name in given:
        if not any(function.__globals__.get(name) is PER_JOB for function in functions):
            raise TypeError(f"{variant.kernel.__name__} has no constant {name}.")


def _globals_of(function: Callable) -> dict[str, Any]:
    """Return the globals that a function reads."""
    scope = function.__globals__
    return {name: scope[name] for name in function.__code__.co_names if name in scope}


@cache
def _functions_under(function: Callable) -> set[Callable]:
    """Return a function and all the plain functions that it calls, at any depth."""
    called = [value for value in _globals_of(function).values() if isinstance(value, FunctionType)]
    return {function}.union(*map(_functions_under, called))


@cache
def _constants_under(function: Callable) -> set[str]:
    """Name the `PER_JOB` globals that a function depends on."""
    scopes = map(_globals_of, _functions_under(function))
    return {name for scope in scopes for name, value in scope.items() if value is PER_JOB}


def _specialised(function: Callable, constants: tuple, options: tuple) -> Any:
    """Return numba's version of a function, shared by all jobs that agree on its constants."""
    needed = tuple(sorted(item for item in constants if item[0] in _constants_under(function)))
    return _jit(function, needed, options)


@cache
def _jit(function: Callable, constants: tuple, options: tuple) -> Any:
    scope = function.__globals__ | dict(constants)
    for name, value in _globals_of(function).items():
        if isinstance(value, Operation):
            scope[name] = intrinsics.callable_in_kernels(value)
        elif isinstance(value, FunctionType):
            scope[name] = _specialised(value, constants, options)
    copy = FunctionType(function.__code__, scope)
    # numba links by name, so two jobs' versions of a function must not share one.
    copy.__qualname__ = f"{function.__name__}_{next(_serial_numbers)}"
    return numba.njit(copy, forceinline=not hasattr(function, "is_out_of_line"), **dict(options))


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
