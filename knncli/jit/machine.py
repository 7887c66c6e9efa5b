"""Call a kernel as machine code, which is compiled once for the job and then kept in the cache.

Loading it takes llvmlite alone. numba's own cache is only the fallback: reading it needs numba, whose
import takes longer than most searches.
"""

import ctypes
import hashlib
import os
import stat
import struct
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from knncli.console import note_once
from knncli.errors import NoCompilerError
from knncli.files import cache_folder, draft_in, signals_held
from knncli.jit.language import Operation, functions_under, globals_of

try:
    import llvmlite
    from llvmlite import binding as llvm
except (ImportError, OSError) as error:
    raise NoCompilerError(error) from error

ENTRY = "knncli_kernel"
# All that stored code may ask of the process that loads it. LLVM emits the last only for macOS.
LIBRARY_CALLS = {"pow", "sqrt", "memset_pattern16"}


class Variant(NamedTuple):
    """A kernel with the kinds of its arguments and its (name, value) constants."""

    kernel: Callable
    kinds: tuple
    constants: tuple[tuple[str, Any], ...]


_ENTRY_TYPE = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_char_p)  # a call releases the GIL
_loaded: dict[Variant, tuple[Callable, object]] = {}  # each entry point, and its code's owner
_loading = threading.Lock()


def run(kernel: Callable, *arguments: Any, **constants: Any) -> float:
    """Call `kernel`, and return its result, or 0 if it has none.

    Arguments are numbers, C-contiguous arrays, and plain or named tuples of those. Only the main
    thread can be interrupted while it compiles, so make the first call there, even on no rows.

    Raises:
        NoCompilerError: if the kernel is not in the cache, and numba cannot compile it here.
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
    """Append the 64-bit words that `lowering` reads back, and return the value's kind."""
    if isinstance(value, np.ndarray):
        assert value.flags.c_contiguous
        words += value.ctypes.data, *value.shape
        return np.ndarray, value.dtype, value.ndim
    if isinstance(value, tuple):
        return type(value), *[_flatten(item, words) for item in value]
    if isinstance(value, float):
        words += struct.unpack("q", struct.pack("d", value))
        return float
    words.append(value)
    return int


def _load_or_compile(variant: Variant) -> tuple[int, object]:
    """Return the address of the machine code, and the object that keeps it in memory."""
    name, triple = _name_in_cache(variant), processor().triple
    with suppress(Exception):  # whatever is wrong with a stored entry, compiling replaces it
        return link(_read(name))
    # llvmlite's callbacks and destructors would swallow the exception that Ctrl-C raises.
    with signals_held() as deliver_signals:
        try:
            from knncli.jit import lowering
        except Exception as error:  # numba is missing, or does not suit this NumPy
            raise NoCompilerError(error) from error
        try:
            code = assemble(*lowering.to_llvm(variant, triple, deliver_signals))
            linked = link(code)
        except Exception:  # that route rests on numba's private API, which any release may change
            compiled = lowering.compile_plainly(variant, name, triple, deliver_signals)
            note_once(
                "The quick way to compile kernels fails with this numba, so its own compiler and "
                "cache serve. Runs start more slowly, and give the same results."
            )
            return compiled
    with suppress(OSError):  # without a cache, each run compiles
        _write(name, code)
    return linked


# The cache: one file for each variant


def _name_in_cache(variant: Variant) -> str:
    """Hash all that decides the machine code.

    Each release of numba needs its own llvmlite, so that version stands for both.
    """
    kernel, kinds, constants = variant.kernel, variant.kinds, dict(variant.constants)
    code = [_described(function, constants) for function in functions_under(kernel, constants)]
    settings = sorted(item for item in os.environ.items() if item[0].startswith("NUMBA_"))
    job = repr((code, kinds, _source_digest(), llvmlite.__version__, processor(), settings))
    return f"{kernel.__name__}_{hashlib.sha256(job.encode()).hexdigest()[:24]}"


def _described(function: Callable, constants: dict[str, Any]) -> tuple:
    """Return a function's instructions and the values it reads, wherever a metric defines them."""
    code, read = function.__code__, globals_of(function, constants)
    for module in [value for value in read.values() if isinstance(value, ModuleType)]:
        read |= {f"{module.__name__}.{name}": vars(module).get(name) for name in code.co_names}
    return code.co_code, code.co_consts, code.co_names, [_label(value) for value in read.values()]


def _label(value: Any) -> Any:
    """Name what has an address in its `repr`, which would give each run an entry of its own."""
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    function = value.emit if isinstance(value, Operation) else value
    return getattr(function, "__name__", value)


@cache
def _source_digest() -> str:
    """Hash the operations, the layouts of the arguments, and the compiler's settings."""
    package = Path(__file__).parent.parent
    sources = sorted([*package.glob("jit/*.py"), *package.glob("kernels/*.py")])
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


CHECKSUM_BYTES = 32
# Each system has only some of these. Without the second, opening a named pipe would wait for ever.
_FLAGS = sum(getattr(os, name, 0) for name in ("O_NOFOLLOW", "O_NONBLOCK", "O_BINARY"))


def _read(name: str) -> bytes:
    """Return the stored code, or raise `OSError` if it is missing, damaged or not to be trusted."""
    path = cache_folder() / "kernels" / name
    with os.fdopen(os.open(path, os.O_RDONLY | _FLAGS), "rb") as stream:
        if not _is_trusted(os.fstat(stream.fileno())):
            raise PermissionError(f"Another user can have written {path}.")
        checksum, code = stream.read(CHECKSUM_BYTES), stream.read()
    if checksum != _checksum(name, code):
        raise OSError(f"{path} is damaged.")
    return code


def _write(name: str, code: bytes) -> None:
    """Replace whatever has that name in one step, and never write through a link."""
    folder = cache_folder() / "kernels"
    folder.mkdir(parents=True, exist_ok=True)
    if folder.is_symlink():
        raise PermissionError(f"{folder} is a link.")
    draft = draft_in(folder)
    try:
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | _FLAGS
        with os.fdopen(os.open(draft, flags, 0o644), "wb") as stream:
            stream.write(_checksum(name, code) + code)
        draft.replace(folder / name)
    finally:
        with suppress(OSError):  # most often it has become the entry
            draft.unlink()


def _is_trusted(status: os.stat_result) -> bool:
    """An entry is code, so it is run only if no one but this user or root can have written it."""
    if not hasattr(os, "geteuid"):  # Windows keeps permissions elsewhere
        return True
    is_shared = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return stat.S_ISREG(status.st_mode) and status.st_uid in (0, os.geteuid()) and not is_shared


def _checksum(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).digest()


# The processor, and its machine code


class Processor(NamedTuple):
    """What code is compiled for, in LLVM's words."""

    triple: str
    name: str
    features: str


@cache
def processor() -> Processor:
    """Describe this processor, or the one that numba's environment variables name in its place."""
    name = os.environ.get("NUMBA_CPU_NAME") or llvm.get_host_cpu_name()
    features = os.environ.get("NUMBA_CPU_FEATURES", "" if name == "generic" else None)
    if features is None:
        try:
            features = llvm.get_host_cpu_features().flatten()
        except RuntimeError:  # LLVM cannot list them on every system, and the name implies them
            features = ""
    return Processor(llvm.get_process_triple(), name, features)


def has_wide_registers() -> bool:
    """Tell whether vectors have 512 bits."""
    return "+avx512bw" in processor().features


def optimised(text: str, entry: str, target: Any) -> Any:
    """Return LLVM's text as a module that exports only `entry`, optimised for a `target_machine`."""
    module = llvm.parse_assembly(text)
    for value in (*module.functions, *module.global_variables):
        if value.name == entry:
            value.name = ENTRY
        elif not value.is_declaration:
            value.linkage = "internal"
    passes = llvm.create_pass_builder(target, llvm.create_pipeline_tuning_options(speed_level=2))
    passes.getModulePassManager().run(module, passes)
    return module


def assemble(text: str, entry: str) -> bytes:
    """Return an object file that `link` can load in any process, with or without numba."""
    target = target_machine(processor())
    module = optimised(text, entry, target)
    needs = {value.name for value in (*module.functions, *module.global_variables)
             if value.is_declaration and not value.name.startswith("llvm.")}  # fmt: skip
    if needs - LIBRARY_CALLS:  # LLVM would end the process for want of them
        raise LookupError(f"The kernel calls {sorted(needs)}.")
    return target.emit_object(module)


def link(code: bytes) -> tuple[int, object]:
    """Load an object file. Return the entry's address, and the object that keeps it in memory."""
    llvm.check_jit_execution()
    if sys.platform == "win32":  # it has several C libraries, and NumPy calls this one
        llvm.add_symbol("pow", ctypes.cast(ctypes.CDLL("ucrtbase").pow, ctypes.c_void_p).value)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine(processor()))
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    if not (address := engine.get_function_address(ENTRY)):
        raise LookupError("The object file has no kernel.")
    return address, engine


def target_machine(chosen: Processor) -> Any:
    """Return LLVM's code generator, with the settings that numba uses for code in memory."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(chosen.triple)
    relocation = {"x86": "static", "ppc": "pic"}.get(target.name[:3], "default")
    return target.create_target_machine(
        chosen.name, chosen.features, opt=3, reloc=relocation, codemodel="jitdefault", jit=True
    )
