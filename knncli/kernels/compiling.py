"""Compile a kernel for one job, and keep the machine code in the cache.

A kernel is a plain function that allocates nothing. It is compiled together with the plain
functions that it calls, and with some of their upper-case globals replaced by the job's values,
so a job compiles only the branches that it takes.

numba's own cache cannot serve here: it does not notice a damaged file or an edit in another
module, and parallel first runs can corrupt its index. Each entry here is one file, written
atomically, that starts with its own checksum.
"""

import contextlib
import hashlib
import os
import pickle
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
import numpy as np
from numba.core import serialize, types
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from knncli.errors import InputError
from knncli.files import cache_folder, write_atomically

CHECKSUM_BYTES = 32
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_loaded: dict[tuple, CompileResult] = {}


def run(kernel: Callable, *arguments: Any, **constants: Any) -> Any:
    """Call `kernel` as machine code, with `constants` in place of the globals of those names.

    Arguments are numbers, C-contiguous arrays, and tuples of those.
    """
    key = (kernel, _kind(arguments), *constants.items())
    if key not in _loaded:
        with global_compiler_lock:
            if key not in _loaded:
                _loaded[key] = _load_or_compile(kernel, _numba_type(arguments).types, constants)
    return _loaded[key].entry_point(*arguments)


def _kind(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        assert value.flags.c_contiguous
        return value.dtype, value.ndim
    return tuple(map(_kind, value)) if isinstance(value, tuple) else type(value)


def _numba_type(value: Any) -> Any:
    """As `numba.typeof`, but a read-only array is no further signature to compile."""
    if isinstance(value, np.ndarray):
        return types.Array(numba.from_dtype(value.dtype), value.ndim, "C")
    if isinstance(value, tuple):
        return types.Tuple([_numba_type(item) for item in value])
    return numba.typeof(value)


def _load_or_compile(kernel: Callable, signature: tuple, constants: dict) -> CompileResult:
    job = repr((kernel.__name__, signature, constants, _toolchain()))
    name = f"{kernel.__name__}_{hashlib.sha256(job.encode()).hexdigest()[:24]}"
    path = cache_folder() / "kernels" / name
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        code = stored[CHECKSUM_BYTES:]
        # An entry is code, so one that another user left in a shared cache is not run.
        is_ours = not hasattr(os, "geteuid") or path.stat().st_uid in (0, os.geteuid())
        if is_ours and stored[:CHECKSUM_BYTES] == _checksum(name, code):
            return CompileResult._rebuild(cpu_target.target_context, *pickle.loads(code))
    if numba.config.DISABLE_JIT:
        raise InputError("This job needs compiled kernels. Unset NUMBA_DISABLE_JIT.")
    dispatcher = _specialise(kernel, constants, name)
    dispatcher.compile(signature)
    compiled = dispatcher.overloads[signature]
    code = serialize.dumps(compiled._reduce())
    with contextlib.suppress(OSError):  # without a cache, each run compiles
        write_atomically({path: _checksum(name, code) + code})
    return compiled


def _checksum(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).digest()


@cache
def _toolchain() -> tuple:
    """All that decides the machine code, apart from the job."""
    package = Path(__file__).parent.parent
    sources = sorted(
        [*package.glob("kernels/*.py"), package / "search/definition.py", package / "neighbours.py"]
    )
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
    processor = cpu_target.target_context.codegen().magic_tuple()
    return digest, numba.__version__, np.__version__, sys.implementation.cache_tag, processor


def _specialise(kernel: Callable, constants: dict, unique_name: str) -> Any:
    @cache
    def jit(function: FunctionType) -> Any:
        scope = function.__globals__ | constants
        for name in function.__code__.co_names:
            if isinstance(scope.get(name), FunctionType):
                scope[name] = jit(scope[name])
        copy = FunctionType(function.__code__, scope)
        # Machine code is linked by name, so two jobs' versions of a function must not share one.
        copy.__qualname__ = f"{unique_name}_{function.__name__}"
        inner = function is not kernel
        return numba.njit(copy, forceinline=inner, no_cpython_wrapper=inner, **_OPTIONS)

    return jit(kernel)
