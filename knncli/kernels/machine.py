"""Turn LLVM's text into machine code for this processor, and load it, with llvmlite alone."""

import ctypes
import os
import sys
from functools import cache
from typing import Any, NamedTuple

import llvmlite
from llvmlite import binding as llvm

ENTRY = "knncli_kernel"
LIBRARY_CALLS = {"pow", "sqrt"}  # all that stored code may ask of the process that loads it


class Processor(NamedTuple):
    """What code is compiled for, in LLVM's words."""

    triple: str
    name: str
    features: str


class Program(NamedTuple):
    """A module in LLVM's text form, and the name of the function to call."""

    text: str
    entry: str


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


def fingerprint() -> tuple:
    """Return all that decides the machine code, apart from the kernel and the job.

    Each release of numba needs its own llvmlite, so that version stands for both.
    """
    settings = sorted(item for item in os.environ.items() if item[0].startswith("NUMBA_"))
    return llvmlite.__version__, processor(), settings


def optimised(program: Program, target: Any) -> Any:
    """Return an LLVM module that exports only `ENTRY`, optimised for a `target_machine`."""
    module = llvm.parse_assembly(program.text)
    for value in (*module.functions, *module.global_variables):
        if value.name == program.entry:
            value.name = ENTRY
        elif not value.is_declaration:
            value.linkage = "internal"
    passes = llvm.create_pass_builder(target, llvm.create_pipeline_tuning_options(speed_level=2))
    passes.getModulePassManager().run(module, passes)
    return module


def assemble(program: Program) -> bytes:
    """Return an object file that `link` can load in any process, with or without numba."""
    target = target_machine(processor())
    module = optimised(program, target)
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
