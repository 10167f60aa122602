"""Sums over a range of CSR rows. The intercept is a last column of ones."""

import numpy as np

from tercet.core.arrays import Indices, Matrix, Vector
from tercet.core.kernel import kernel
from tercet.core.simd import load, multiply_add, store
from tercet.representations.hyperplane_kernels import Compressed, entries_of


@kernel
def pull_sparse(rows: Compressed, start: int, stop: int, factors: Matrix, sums: Matrix) -> None:
    """Add factors[row - start, output] times each row to sums[:, output]."""
    intercept, stride = np.uint64(len(sums) - 1), np.uint64(sums.shape[1])
    for row in range(start, stop):
        if sums.shape[1] == 1:
            factor = factors[row - start, 0]
            if factor != 0:
                sums[intercept, 0] += factor
                for entry in entries_of(rows, row):
                    at = rows.indices[entry]
                    store(sums, at, load(sums, at, 1) + factor * rows.values[entry])
            continue
        for first in range(0, sums.shape[1], 8):
            eight = load(factors, (row - start) * sums.shape[1] + first, 8)
            last = intercept * stride + np.uint64(first)
            store(sums, last, load(sums, last, 8) + eight)
            for entry in entries_of(rows, row):
                place = rows.indices[entry] * stride + np.uint64(first)
                store(sums, place, multiply_add(eight, rows.values[entry], load(sums, place, 8)))


@kernel
def moments_sparse(rows: Compressed, start: int, stop: int, weights: Vector, sums: Matrix) -> bool:
    """Add to sums[column] its weighted sum, that of its squares, and its count of entries.

    The fourth place is the column's latest row. Return whether a row holds some column twice.
    """
    has_duplicates = False
    for row in range(start, stop):
        weight = weights[row]
        for entry in entries_of(rows, row):
            column, value = rows.indices[entry], rows.values[entry]
            sums[column, 0] += weight * value
            sums[column, 1] += weight * value * value
            sums[column, 2] += 1
            has_duplicates |= sums[column, 3] == row + 1
            sums[column, 3] = row + 1
    return has_duplicates


@kernel
def gram_sparse(
    rows: Compressed,
    picks: Indices,
    weights: Vector,
    places: Indices,
    extras: Matrix,
    found: Compressed,
    half: Matrix,
) -> None:
    """Add weights[i] z z' to half + half', where z is row picks[i], then 1, then its extras.

    A column goes to `places[column]`, or nowhere if that is -1. `found` has room for one z.
    """
    n_columns = len(half) - 1 - extras.shape[1]
    for index in range(len(picks)):
        row, count = picks[index], 0
        for entry in entries_of(rows, row):
            place = places[rows.indices[entry]]
            found.indices[count], found.values[count] = place, rows.values[entry]
            count += place >= 0
        for extra in range(extras.shape[1] + 1):
            found.indices[count] = n_columns + extra
            found.values[count] = extras[row, extra - 1] if extra else 1.0
            count += 1
        for first in range(np.uint64(count)):
            target, factor = found.indices[first], weights[index] * found.values[first]
            half[target, target] += factor * found.values[first] / 2
            for second in range(first):
                half[target, found.indices[second]] += factor * found.values[second]


@kernel
def transpose(rows: Compressed, columns: Compressed, next_free: Indices) -> None:
    """Fill in the CSC form, whose `starts` are known. `next_free` begins as a copy of those."""
    ones = columns.starts[len(columns.starts) - 2]
    for row in range(len(rows.starts) - 1):
        columns.indices[ones + row], columns.values[ones + row] = row, 1.0
        for entry in entries_of(rows, row):
            at = np.uint64(next_free[rows.indices[entry]])
            next_free[rows.indices[entry]] += 1
            columns.indices[at], columns.values[at] = row, rows.values[entry]
