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
from knncli.kernels import intrinsics
from knncli.kernels.compiling import PER_JOB, Variant
from knncli.kernels.machine import Program
from knncli.kernels.vectors import Operation

_serial_numbers = count()


def to_llvm(variant: Variant, between_passes: Callable[[], None]) -> Program:
    """Translate the kernel without optimising it. This needs numba's private API."""
    from knncli.kernels.pipeline import TranslateOnly

    options = {"pipeline_class": TranslateOnly, "_nrt": False}
    inner = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    entry = _compile(variant, between_passes, options, inner)
    return Program(entry.inspect_llvm(), entry.native_name)


def compile_plainly(variant: Variant, between_passes: Callable[[], None]) -> tuple[int, object]:
    """Compile by numba's documented calls. Return the code's address, and its owner."""
    entry = _compile(variant, between_passes, {}, {})
    return entry.address, entry


def _compile(
    variant: Variant, between_passes: Callable[[], None], options: dict, inner_options: dict
) -> Any:
    """Return a C function that unpacks the arguments from an array of words and calls the kernel."""
    if numba.config.DISABLE_JIT:
        raise InputError("This job needs compiled kernels. Unset NUMBA_DISABLE_JIT.")
    options = options | {"error_model": "numpy"}
    kernel = _specialised(variant, options | inner_options)
    unpack, as_result = intrinsics.unpacker(variant.kinds), intrinsics.as_result

    def entry(words: Any) -> float:
        return as_result(kernel(*unpack(words)))

    signature = numba.float64(numba.types.CPointer(numba.int64))
    with event.install_listener("numba:run_pass", _Between(between_passes)), _no_collection():
        return numba.cfunc(signature, **options)(entry)


def _specialised(variant: Variant, options: dict) -> Any:
    """Copy the kernel and all that it calls, with the job's constants among their globals."""
    constants, prefix = dict(variant.constants), next(_serial_numbers)
    declared: set[str] = set()

    @cache
    def jit(function: FunctionType) -> Any:
        declared.update(name for name, value in function.__globals__.items() if value is PER_JOB)
        scope = function.__globals__.copy()
        for name in function.__code__.co_names:
            value = scope.get(name)
            if value is PER_JOB:
                if name not in constants:
                    raise TypeError(f"{function.__name__} needs the constant {name}.")
                scope[name] = constants[name]
            elif isinstance(value, Operation):
                scope[name] = intrinsics.callable_in_kernels(value)
            elif isinstance(value, FunctionType):
                scope[name] = jit(value)
        copy = FunctionType(function.__code__, scope)
        # numba links by name, so two jobs' versions of a function must not share one.
        copy.__qualname__ = f"{function.__name__}_{prefix}"
        return numba.njit(copy, forceinline=True, **options)

    kernel = jit(variant.kernel)
    if unknown := constants.keys() - declared:
        raise TypeError(f"{variant.kernel.__name__} has no constant {', '.join(sorted(unknown))}.")
    return kernel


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
