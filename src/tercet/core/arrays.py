"""Array aliases, and the one layout that kernels accept."""

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

Vector: TypeAlias = NDArray[np.float64]
Matrix: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.int64]
Mask: TypeAlias = NDArray[np.bool_]
Array: TypeAlias = NDArray[Any]


def kernel_array(values: ArrayLike, dtype: DTypeLike = np.float64) -> Array:
    """Return the values as a writable, aligned C-order array, copying only if they are not.

    Numba compiles a kernel again for each dtype, layout and read-only flag that it meets.
    """
    array = np.asarray(values, dtype=dtype, order="C")
    return array if array.flags.behaved else array.copy()


def aligned_zeros(shape: int | tuple[int, ...], dtype: DTypeLike) -> Array:
    """Return zeros that start on a cache line, so that no vector load straddles two lines."""
    count = math.prod(shape) if isinstance(shape, tuple) else shape
    raw = np.zeros(count * np.dtype(dtype).itemsize + 64, np.uint8)
    return np.ndarray(shape, dtype, raw, -raw.__array_interface__["data"][0] % 64)


def expect_array(name: str, array: object, dtype: DTypeLike, *shape: int | None) -> None:
    """Refuse anything but a C-order array of this dtype and shape (None is any length).

    Kernels check no bounds, so each record that feeds one calls this when it is built or loaded.
    """
    if not (
        isinstance(array, np.ndarray)
        and array.dtype == dtype
        and array.flags.c_contiguous
        and array.ndim == len(shape)
        and all(wanted in (None, length) for wanted, length in zip(shape, array.shape, strict=True))
    ):
        raise ValueError(f"{name} must be a C-order {np.dtype(dtype)} array of shape {shape}.")


def expect_within(name: str, indices: Array, low: ArrayLike, high: ArrayLike) -> None:
    """Refuse indices outside low <= index < high."""
    if not np.all((indices >= low) & (indices < high)):
        raise ValueError(f"{name} holds an index that is out of range.")
