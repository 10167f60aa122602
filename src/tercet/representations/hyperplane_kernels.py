"""Linear scores of dense and of CSR rows, for prediction and for fitting alike."""

from typing import Any, NamedTuple

import numpy as np

from tercet.core.arrays import Array, Indices, Matrix, Vector, aligned_zeros, kernel_array
from tercet.core.kernel import inlined, kernel
from tercet.core.simd import lane, load, multiply_add, splat, store
from tercet.representations.tiles import as_each_row, load_some, load_tile, row_totals


def dense_rows(rows: Array) -> Array:
    """Return rows as the kernels take them. They read float32 as it is, and sum in float64."""
    return kernel_array(rows, np.float32 if rows.dtype == np.float32 else np.float64)


@kernel
def score_dense(
    rows: Array,
    start: int,
    stop: int,
    center: Vector,
    coefficients: Matrix,
    intercepts: Vector,
    scores: Matrix,
) -> None:
    """Write scores[output, row - start], in whole groups of 8 rows."""
    width, stride = rows.shape[1], coefficients.shape[1]
    for row in range(start, stop, 8):
        for output in range(0, len(coefficients), 2):  # two outputs share each load
            has_second = output + 1 < len(coefficients)
            sums, second_sums = splat(0.0, 64), splat(0.0, 64)
            for column in range(0, width, 8):
                at, left = output * stride + column, width - column
                tile = load_tile(rows, row, column) - as_each_row(load_some(center, column, left))
                sums = multiply_add(tile, as_each_row(load_some(coefficients, at, left)), sums)
                if has_second:
                    slopes = as_each_row(load_some(coefficients, at + stride, left))
                    second_sums = multiply_add(tile, slopes, second_sums)
            at = output * scores.shape[1] + row - start
            store(scores, at, row_totals(sums) + intercepts[output])
            if has_second:
                store(
                    scores, at + scores.shape[1], row_totals(second_sums) + intercepts[output + 1]
                )


@kernel
def score_by_column(
    columns: Array, start: int, center: Vector, coefficients: Matrix, scores: Matrix
) -> None:
    """Add to scores[output, row - start], for rows stored a column at a time, as frames are."""
    for first in range(0, scores.shape[1], 2048):
        last = min(first + 2048, scores.shape[1], columns.shape[1] - start)
        for column in range(len(columns)):
            for output in range(len(scores)):
                middle, slope = center[column], coefficients[output, column]
                for at in range(np.uint64(first), np.uint64(last)):
                    scores[output, at] += (columns[column, np.uint64(start) + at] - middle) * slope


class Compressed(NamedTuple):
    """A CSR or CSC matrix, whose `indices` are unsigned."""

    starts: Indices
    indices: Array
    values: Vector

    @classmethod
    def of(cls, matrix: Any) -> "Compressed":
        indices = kernel_array(matrix.indices, matrix.indices.dtype)
        starts, values = kernel_array(matrix.indptr, np.int64), kernel_array(matrix.data)
        return cls(starts, indices.view(np.uint32 if indices.itemsize == 4 else np.uint64), values)


@inlined
def entries_of(matrix: Compressed, row: int) -> range:
    return range(np.uint64(matrix.starts[row]), np.uint64(matrix.starts[row + 1]))


@kernel
def score_sparse(rows: Compressed, start: int, stop: int, slopes: Matrix, scores: Matrix) -> None:
    """Write scores[output, row - start]. `slopes` is (columns, 1 or a multiple of 8 outputs)."""
    intercept, stride = len(slopes) - 1, np.uint64(slopes.shape[1])
    for row in range(start, stop):
        if len(scores) == 1:
            score = slopes[intercept, 0]
            for entry in entries_of(rows, row):
                score += rows.values[entry] * lane(load(slopes, rows.indices[entry], 1), 0)
            scores[0, row - start] = score
            continue
        for first in range(0, len(scores), 8):
            eight = load(slopes, intercept * slopes.shape[1] + first, 8)
            for entry in entries_of(rows, row):
                at = rows.indices[entry] * stride + np.uint64(first)
                eight = multiply_add(load(slopes, at, 8), rows.values[entry], eight)
            for output in range(first, min(first + 8, len(scores))):
                scores[output, row - start] = lane(eight, output - first)


def in_eights(by_output: Matrix) -> Matrix:
    """Put the outputs last, and fill several of them up with zeros to a multiple of 8."""
    if len(by_output) == 1:
        return by_output.reshape(-1, 1)
    transposed = aligned_zeros((by_output.shape[1], -(-len(by_output) // 8) * 8), np.float64)
    transposed[:, : len(by_output)] = by_output.T
    return transposed
