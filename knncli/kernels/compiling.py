"""Call a kernel as machine code, which is compiled for the job once and then kept in the cache.

A kernel is a plain function that allocates nothing, raises nothing, and reads its arrays one
element at a time, by indices from 0 up (see `arrays.py`). It is compiled together with the plain
functions that it calls, and with the job's values in place of the globals that are marked
`PER_JOB`, so a job compiles only the branches that it takes.
"""

import ctypes
import hashlib
import struct
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from knncli.files import signals_held
from knncli.kernels import machine, store

Function = TypeVar("Function", bound=Callable)

PER_JOB: Any = object()
"""Marks a global whose value each call of `run` must give."""


class ArrayKind(NamedTuple):
    """All that the machine code knows about an array."""

    dtype: np.dtype
    dimensions: int


class Variant(NamedTuple):
    """A kernel with the kinds of its arguments and its (name, value) constants."""

    kernel: Callable
    kinds: tuple
    constants: tuple[tuple[str, Any], ...]


_ENTRY_TYPE = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_char_p)  # a call releases the GIL
_loaded: dict[Variant, tuple[Callable, object]] = {}  # each entry point, and its code's owner
_loading = threading.Lock()


def out_of_line(function: Function) -> Function:
    """Mark a long function with several callers, so that each of them need not get its own copy."""
    vars(function)["is_out_of_line"] = True
    return function


def run(kernel: Callable, *arguments: Any, **constants: Any) -> float:
    """Call `kernel`, and return its result, or 0 if it has none.

    Arguments are numbers, C-contiguous arrays, and plain or named tuples of those. Only the main
    thread can be interrupted while it compiles, so make the first call there, even on no rows.
    """
    words: list[int] = []
    variant = Variant(kernel, _flatten(arguments, words), tuple(constants.items()))
    if variant not in _loaded:
        with _loading:
            if variant not in _loaded:
                address, owner = _load_or_compile(variant)
                _loaded[variant] = _ENTRY_TYPE(address), owner
    return _loaded[variant][0](struct.pack(f"{len(words)}q", *words))


def _flatten(value: Any, words: list[int]) -> Any:
    """Append the 64-bit words that `arrays.unpacker` reads back, and return the value's kind."""
    if isinstance(value, np.ndarray):
        assert value.flags.c_contiguous
        words += value.ctypes.data, *value.shape
        return ArrayKind(value.dtype, value.ndim)
    if isinstance(value, tuple):
        return type(value), *[_flatten(item, words) for item in value]
    if isinstance(value, float):
        words += struct.unpack("q", struct.pack("d", value))
        return float
    words.append(value)
    return int


def _load_or_compile(variant: Variant) -> tuple[int, object]:
    """Return the address of the machine code, and the object that keeps it in memory."""
    job = repr((variant.kernel.__module__, *variant[1:], _source_digest(), machine.fingerprint()))
    name = f"{variant.kernel.__name__}_{hashlib.sha256(job.encode()).hexdigest()[:24]}"
    with suppress(Exception):  # whatever is wrong with a stored entry, compiling replaces it
        return machine.link(store.read(name))
    # llvmlite's callbacks and destructors would swallow the exception that Ctrl-C raises.
    with signals_held() as deliver_signals:
        from knncli.kernels import lowering

        try:
            code = machine.assemble(lowering.to_llvm(variant, deliver_signals))
            linked = machine.link(code)
        except Exception:  # that route rests on numba's private API, which any release may change
            return lowering.compile_plainly(variant, deliver_signals)
    with suppress(OSError):  # without a cache, each run compiles
        store.write(name, code)
    return linked


@cache
def _source_digest() -> str:
    package = Path(__file__).parent.parent
    sources = [*package.glob("kernels/*.py"), package / "search/definition.py"]
    sources.append(package / "search/searcher.py")
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(sources))).hexdigest()
