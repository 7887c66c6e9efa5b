"""A numba compiler that only translates. All use of numba's private API is here.

By itself, numba optimises each function and makes machine code of it, and does both again for each
caller. That takes most of its time, and `machine.assemble` does it once for the whole kernel.
Nothing that this compiler makes is run by numba, so a change in that API can only raise an error.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from numba.core import typed_passes, types, untyped_passes
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import CompilerBase
from numba.core.compiler_lock import global_compiler_lock
from numba.core.compiler_machinery import LoweringPass, PassManager, register_pass
from numba.np import linalg


class _TextLibrary(JITCodeLibrary):
    """Collects a function and those that it calls, as they are."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


@register_pass(mutates_CFG=False, analysis_only=True)
class _OfferToCallers(LoweringPass):
    """Lets other functions call this one, which numba otherwise does as it makes machine code."""

    _name = "knncli_offer_to_callers"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        # numba knows a function by its entry point, which must be a built-in. This one is unique.
        state.cr = state.cr._replace(cfunc=[].copy)
        state.targetctx.insert_user_function(state.cr.cfunc, state.cr.fndesc, [state.library])
        return False


PASSES = (
    untyped_passes.TranslateByteCode,
    untyped_passes.FixupArgs,
    untyped_passes.IRProcessing,
    untyped_passes.DeadBranchPrune,
    untyped_passes.ReconstructSSA,
    typed_passes.NopythonTypeInference,
    typed_passes.PreLowerStripPhis,
    typed_passes.NativeLowering,
    _OfferToCallers,
    typed_passes.NoPythonBackend,
)


class TranslateOnly(CompilerBase):
    """Runs only the passes that kernels need."""

    def define_pipelines(self) -> list:
        state = self.state
        state.flags.no_compile = True
        state.library = _TextLibrary(state.targetctx.codegen(), state.func_id.func_qualname)
        manager = PassManager("knncli")
        for each in PASSES:
            manager.add_pass(each)
        manager.finalize()
        return [manager]


@contextmanager
def shortcuts() -> Iterator[None]:
    """Spare numba two chores that take a quarter of a first compile, and hold its lock meanwhile.

    As it loads, it imports all of `scipy.linalg` only to learn that SciPy is installed. And it
    tries every overload of an operator at each use, though the same types give the same answer.
    """
    resolve, answers = types.Function.get_call_type, {}

    def remembered(function: Any, context: Any, arguments: Any, keywords: Any) -> Any:
        key = function, tuple(arguments), tuple(dict(keywords).items())
        if key not in answers:
            answers[key] = resolve(function, context, arguments, keywords)
        return answers[key]

    with global_compiler_lock:
        with _replaced(linalg, "ensure_blas", lambda: None):
            from numba.np import arraymath
        arraymath.ensure_blas = linalg.ensure_blas
        with _replaced(types.Function, "get_call_type", remembered):
            yield


@contextmanager
def _replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)
