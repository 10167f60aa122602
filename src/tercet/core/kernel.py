"""The decorators that turn Python functions into machine code.

Kernels release the GIL and take plain data: arrays from `kernel_array`, scalars, and module-level
named tuples of those. They allocate nothing, which frees them from Numba's reference counts (atomic
operations that threads would fight over) and halves the time to compile. They cannot see Ctrl-C or
a deadline, so a caller hands them a few tenths of a second of work at most.
"""

import gc
import types
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

from tercet.core.kernel_cache import KernelCache

Function = TypeVar("Function", bound=Callable[..., Any])

# No fastmath flag is set: NaN marks a missing value, and sums must not depend on the processor.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


# A subkernel compiles again for each literal that it is given, but once for int64(literal).
int64 = cast(Callable[[Any], int], np.int64)


class _Compiler(Compiler):  # type: ignore[misc]
    """Compiling makes millions of small objects, which the collector would walk again and again."""

    def compile_extra(self, function: Any) -> Any:
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(function)
        finally:
            if was_collecting:
                gc.enable()


class _Part(JITCodeLibrary):  # type: ignore[misc]
    """A subkernel's code, left as it is until a kernel links it in.

    Numba would optimize it and make machine code of it, and then again in each of its callers.
    """

    codegen = types.SimpleNamespace(set_env=lambda *_: None)  # it would write into that code

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0


class _PartCompiler(_Compiler):
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _Part(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


_PART_OPTIONS = {"no_cpython_wrapper": True, "pipeline_class": _PartCompiler, **_OPTIONS}


def kernel(function: Function) -> Function:
    """Compile a function on its first call from Python, and keep the code on disk."""
    dispatcher: Any = numba.njit(nogil=True, pipeline_class=_Compiler, **_OPTIONS)(function)
    dispatcher._cache = KernelCache(function)
    return cast(Function, dispatcher)


def subkernel(function: Function) -> Function:
    """Compile a function that only kernels call. Its code is cached as part of theirs."""
    return cast(Function, numba.njit(**_PART_OPTIONS)(function))


def inlined(function: Function) -> Function:
    """Like `subkernel`, for a few lines that must melt into the caller's inner loop."""
    return cast(Function, numba.njit(forceinline=True, **_PART_OPTIONS)(function))
