"""Small float32 matrix products inside kernels.

BLAS packs both operands at each call, which is much of the cost at the size of a mini-batch, and
its rounding depends on the shapes. Here each entry is one chain of multiply-adds in the order of
the inner index, so a row's result is the same in any batch and on any thread.
"""

from collections.abc import Callable
from typing import NamedTuple, cast

import numpy as np

from tercet.core.arrays import Array
from tercet.core.kernel import inlined, subkernel
from tercet.core.simd import load, multiply_add, prefetch, splat, store
from tercet.core.wide_lanes import HAS_WIDE_REGISTERS

TILE_ROWS = 6
_AHEAD = 16

# Numba compiles a function anew for each literal argument, but not for these.
ZERO, ONE = cast(int, np.int64(0)), cast(int, np.int64(1))
OVERWRITE = cast(bool, np.False_)


class Block(NamedTuple):
    """A matrix within a flat array: where it starts, and the distance between its rows."""

    values: Array
    start: int
    stride: int


def _tile_of_width(width: int) -> Callable[..., None]:
    def tile(
        left: Block,
        left_step: int,
        right: Block,
        out: Block,
        last_row: int,
        n_inner: int,
        column: int,
        scales_out: bool,
    ) -> None:
        # Rows past the last one repeat it, so a short tile needs no code of its own.
        row_1, row_2, row_3 = min(1, last_row), min(2, last_row), min(3, last_row)
        row_4, row_5 = min(4, last_row), min(5, last_row)
        sum_0 = sum_1 = sum_2 = sum_3 = sum_4 = sum_5 = splat(np.float32(0), width)
        values, at, right_at, stride = left.values, left.start, right.start + column, left.stride
        for _ in range(n_inner):
            # The hardware's own prefetching does not follow strides as long as these.
            prefetch(values, at + _AHEAD * left_step + 5 * stride)
            for line in range(0, width, 16):
                prefetch(right.values, right_at + _AHEAD * right.stride + line)
            lanes = load(right.values, right_at, width)
            sum_0 = multiply_add(lanes, values[np.uint64(at)], sum_0)
            sum_1 = multiply_add(lanes, values[np.uint64(at + row_1 * stride)], sum_1)
            sum_2 = multiply_add(lanes, values[np.uint64(at + row_2 * stride)], sum_2)
            sum_3 = multiply_add(lanes, values[np.uint64(at + row_3 * stride)], sum_3)
            sum_4 = multiply_add(lanes, values[np.uint64(at + row_4 * stride)], sum_4)
            sum_5 = multiply_add(lanes, values[np.uint64(at + row_5 * stride)], sum_5)
            at += left_step
            right_at += right.stride
        values, at, stride = out.values, out.start + column, out.stride
        if scales_out:
            sum_0 *= load(values, at, width)
            sum_1 *= load(values, at + row_1 * stride, width)
            sum_2 *= load(values, at + row_2 * stride, width)
            sum_3 *= load(values, at + row_3 * stride, width)
            sum_4 *= load(values, at + row_4 * stride, width)
            sum_5 *= load(values, at + row_5 * stride, width)
        store(values, at, sum_0)
        store(values, at + row_1 * stride, sum_1)
        store(values, at + row_2 * stride, sum_2)
        store(values, at + row_3 * stride, sum_3)
        store(values, at + row_4 * stride, sum_4)
        store(values, at + row_5 * stride, sum_5)

    tile.__name__ = tile.__qualname__ = f"tile_{width}"
    return inlined(tile)


_tile_16, _tile_32, _tile_64 = map(_tile_of_width, (16, 32, 64))


@subkernel
def multiply(
    left: Block,
    left_step: int,
    right: Block,
    out: Block,
    shape: tuple[int, int, int],
    scales_out: bool,
) -> None:
    """Set `out` to left @ right, or multiply it entry by entry by that.

    `shape` is (rows, inner, columns), and the columns are rounded up to a multiple of 16. A row of
    `left` has its entries `left_step` apart, so it can be a transposed matrix.
    """
    n_rows, n_inner, n_columns = shape
    column = 0
    while column < n_columns:
        n_left = n_columns - column if HAS_WIDE_REGISTERS else 16
        width = 64 if n_left > 48 else 32 if n_left > 16 else 16
        for row in range(0, n_rows, TILE_ROWS):
            rows = Block(left.values, left.start + row * left.stride, left.stride)
            into = Block(out.values, out.start + row * out.stride, out.stride)
            last_row = n_rows - 1 - row
            if width == 16:
                _tile_16(rows, left_step, right, into, last_row, n_inner, column, scales_out)
            elif width == 32:
                _tile_32(rows, left_step, right, into, last_row, n_inner, column, scales_out)
            else:
                _tile_64(rows, left_step, right, into, last_row, n_inner, column, scales_out)
        column += width
