"""Sums over a range of dense rows, each less the centre. The intercept is a last column of ones."""

import numpy as np

from tercet.core.arrays import Array, Indices, Matrix, Vector
from tercet.core.kernel import kernel
from tercet.core.lane_math import total
from tercet.core.simd import load, multiply_add, prefetch, splat, store
from tercet.learners.linear.loss_kernels import Fused, derive
from tercet.representations.hyperplane_kernels import score_dense
from tercet.representations.tiles import (
    as_each_column,
    as_each_row,
    column_totals,
    is_by_row,
    load_some,
    load_tile,
    row_totals,
)

PANEL = 16


@kernel
def pull_dense(
    rows: Array, start: int, stop: int, center: Vector, factors: Matrix, sums: Matrix
) -> None:
    """Add factors[output, row - start] times each row to sums[output], which has 8 spare places."""
    width = rows.shape[1]
    for column in range(0, width, 8):
        middle = as_each_row(load_some(center, column, width - column))
        only = splat(0.0, 64)
        for row in range(start, stop, 8):
            tile = load_tile(rows, row, column) - middle
            # These rows are in the cache, so memory is free to bring the next block.
            ahead = stop * width + column * (stop - start) + (row - start) * 8
            for line in range(8):
                prefetch(rows, ahead + 8 * line)
            if len(factors) == 1:
                only = multiply_add(tile, as_each_column(factors, row - start), only)
                continue
            for output in range(len(factors)):
                weighted = tile * as_each_column(factors, output * factors.shape[1] + row - start)
                at = output * sums.shape[1] + column
                store(sums, at, load(sums, at, 8) + column_totals(weighted))
        store(sums, column, load(sums, column, 8) + column_totals(only))
    for output in range(len(factors)):
        first = output * factors.shape[1] - start
        eight = splat(0.0, 8)
        for row in range(start, stop, 8):
            eight += load(factors, first + row, 8)
        sums[output, width] += total(eight)


@kernel
def sweep_dense(
    rows: Array,
    start: int,
    stop: int,
    center: Vector,
    coefficients: Matrix,
    intercepts: Vector,
    loss: Fused,
    block: Matrix,
    sums: Matrix,
) -> float:
    """Return the loss and add up its gradient, reading each block of rows from memory once."""
    value = 0.0
    for first in range(start, stop, block.shape[1]):
        last = min(first + block.shape[1], stop)
        score_dense(rows, first, last, center, coefficients, intercepts, block)
        value += derive(loss, block, first, last)
        pull_dense(rows, first, last, center, block, sums)
    return value


@kernel
def moments_dense(
    rows: Array, start: int, stop: int, center: Vector, weights: Vector, sums: Matrix
) -> None:
    """Add each column's weighted sum to sums[0], and that of its squares to sums[1]."""
    width = rows.shape[1]
    size = 8 * max(1, 128 // width)
    for first in range(start, stop, size):
        for column in range(0, width, 8):
            middle = as_each_row(load_some(center, column, width - column))
            plain, squares = splat(0.0, 64), splat(0.0, 64)
            for row in range(first, min(first + size, stop), 8):
                tile = load_tile(rows, row, column) - middle
                weighted = tile * as_each_column(weights, row)
                plain, squares = plain + weighted, multiply_add(weighted, tile, squares)
                ahead = (first + 2 * size) * width + column * size + (row - first) * 8
                for line in range(8):
                    prefetch(rows, ahead + 8 * line)
            store(sums, column, load(sums, column, 8) + column_totals(plain))
            at = sums.shape[1] + column
            store(sums, at, load(sums, at, 8) + column_totals(squares))


@kernel
def lengths_dense(
    rows: Array, start: int, stop: int, center: Vector, scales: Vector, lengths: Vector
) -> None:
    """Write each row's sum of squares, with a scale for each column's, in whole groups of 8."""
    width = rows.shape[1]
    for row in range(start, stop, 8):
        sums = splat(0.0, 64)
        for column in range(0, width, 8):
            middle = as_each_row(load_some(center, column, width - column))
            tile = load_tile(rows, row, column) - middle
            sums += tile * tile * as_each_row(load_some(scales, column, width - column))
        store(lengths, row, row_totals(sums) + 1.0)


@kernel
def gram_dense(
    rows: Array,
    picks: Indices,
    weights: Vector,
    columns: Indices,
    center: Vector,
    extras: Matrix,
    panels: Array,
    gram: Matrix,
) -> None:
    """Add weights[i] z z' to the upper triangle, where z is row picks[i], then 1, then its extras.

    Blocks of rows are copied to `panels` (column // 16, row, column % 16), which start as zeros.
    """
    width, size, stride = len(columns), panels.shape[1], gram.shape[1]
    n_entries = width + 1 + extras.shape[1]
    for first in range(0, len(picks), size):
        count = min(size, len(picks) - first)
        if not is_by_row(rows):
            for index in range(width):
                chosen = np.uint64(columns[index])
                middle, panel = center[chosen], index >> 4
                for place in range(count):
                    value = rows[np.uint64(picks[first + place]), chosen] - middle
                    panels[np.uint64(panel), place, np.uint64(index & 15)] = value
                for line in range(size, size + count, 8):
                    prefetch(rows, columns[index] * len(rows) + picks[first] + line)
        for place in range(count):
            row, root = picks[first + place], np.sqrt(weights[first + place])
            if not is_by_row(rows):
                for panel in range(len(panels)):
                    at = (panel * size + place) * PANEL
                    store(panels, at, load(panels, at, PANEL) * root)
            elif width == rows.shape[1]:
                for column in range(0, width, 8):
                    values = load_some(rows, row * width + column, width - column)
                    values -= load_some(center, column, width - column)
                    at = ((column >> 4) * size + place) * PANEL + (column & 8)
                    store(panels, at, values * root)
            else:
                for index in range(width):
                    chosen = np.uint64(columns[index])
                    value = rows[np.uint64(row), chosen] - center[chosen]
                    panels[index >> 4, place, index & 15] = value * root
            panels[width >> 4, place, width & 15] = root
            for index in range(width + 1, n_entries):
                panels[index >> 4, place, index & 15] = extras[row, index - width - 1] * root
        ahead = picks[min(first + size, len(picks) - 1)] * rows.shape[1]
        last_ahead = ahead + size * rows.shape[1] * is_by_row(rows)
        for panel in range(len(panels)):
            for top in range(0, min(n_entries, (panel + 1) * PANEL), 4):
                one = two = three = four = splat(0.0, PANEL)
                left, offset = np.uint64(top >> 4), np.uint64(top & 15)
                for place in range(np.uint64(count)):
                    right = load(
                        panels, (np.uint64(panel * size) + place) * np.uint64(PANEL), PANEL
                    )
                    one = multiply_add(right, panels[left, place, offset], one)
                    two = multiply_add(right, panels[left, place, offset + np.uint64(1)], two)
                    three = multiply_add(right, panels[left, place, offset + np.uint64(2)], three)
                    four = multiply_add(right, panels[left, place, offset + np.uint64(3)], four)
                    prefetch(rows, ahead)
                    ahead = min(ahead + 8, last_ahead)
                at = top * stride + panel * PANEL
                store(gram, at, load(gram, at, PANEL) + one)
                store(gram, at + stride, load(gram, at + stride, PANEL) + two)
                store(gram, at + 2 * stride, load(gram, at + 2 * stride, PANEL) + three)
                store(gram, at + 3 * stride, load(gram, at + 3 * stride, PANEL) + four)


@kernel
def mirror(upper: Matrix, full: Matrix) -> None:
    """Copy an upper triangle to both halves of a matrix, in blocks that the cache holds."""
    for top in range(0, len(full), 32):
        for column in range(top, len(full)):
            for row in range(top, min(top + 32, column + 1)):
                full[row, column] = full[column, row] = upper[row, column]
