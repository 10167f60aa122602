"""`Lanes` as wide as two of this processor's vector registers, in float32 or float64."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import config, extending, types
from numba.core.codegen import get_host_cpu_features
from numpy.typing import DTypeLike

from tercet.core.arrays import Array
from tercet.core.kernel import inlined
from tercet.core.simd import Lanes, instruction, load

# These are the features that Numba compiles for, and that the kernel cache is keyed by.
_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
HAS_WIDE_REGISTERS = "+avx512f" in _FEATURES
_BYTES = 128 if HAS_WIDE_REGISTERS else 64
# For a function whose body depends on the types, chosen by `numba.extending.overload`.
INLINED = {"_nrt": False, "forceinline": True, "error_model": "numpy"}


def lane_count(dtype: DTypeLike) -> int:
    return _BYTES // np.dtype(dtype).itemsize


def padded(length: int, dtype: DTypeLike) -> int:
    """Round a length up to whole loads."""
    return length + -length % lane_count(dtype)


def load_as_many(array: Array, index: Any, model: Array) -> Lanes:
    """In a kernel, read as many elements as `lane_count` gives for the model's dtype."""
    raise NotImplementedError


def _load_as_many(array, index, model):  # type: ignore[no-untyped-def]
    count = lane_count(str(model.dtype))
    return lambda array, index, model: load(array, index, count)


extending.overload(load_as_many, jit_options=INLINED)(_load_as_many)


@inlined
def load_wide(array: Array, index: Any) -> Lanes:
    return load_as_many(array, index, array)


@instruction
def count_lanes(_: Any, array: Any) -> Any:
    """In a kernel, return `lane_count` for an array's dtype."""
    count = lane_count(str(array.dtype))
    return types.int64, lambda _context, _builder, _array: ir.IntType(64)(count)


@instruction
def highest(_: Any, lanes: Any) -> Any:
    """Return the largest lane, by folding the vector in half again and again."""

    def emit(_context: Any, builder: Any, vector: Any) -> Any:
        while (half := vector.type.count // 2) > 0:
            positions = ir.VectorType(ir.IntType(32), half)
            low, high = (
                builder.shuffle_vector(vector, vector, positions(list(range(start, start + half))))
                for start in (0, half)
            )
            vector = builder.select(builder.fcmp_ordered(">", low, high), low, high)
        return builder.extract_element(vector, ir.IntType(32)(0))

    return lanes.dtype, emit
