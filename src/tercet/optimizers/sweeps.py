"""The kernels of coordinate descent, for a Hessian that is written out or left as columns."""

from typing import NamedTuple

import numpy as np

from tercet.core.arrays import Indices, Matrix, Vector
from tercet.core.kernel import inlined, kernel, subkernel
from tercet.optimizers.base import Columns

# Solving for this many parameters exactly takes only microseconds.
_ALWAYS_SOLVED = 40


class Model(NamedTuple):
    """The parameters that may move, the quadratic's slope in each, and the penalty's slopes."""

    point: Vector
    slope: Vector
    rising: Vector
    falling: Vector


class Workspace(NamedTuple):
    factor: Matrix
    free: Indices
    step: Vector

    @classmethod
    def of(cls, size: int) -> "Workspace":
        return cls(np.empty((size, size)), np.empty(size, np.int64), np.empty(size))


@kernel
def violations(
    point: Vector, gradient: Vector, rising: Vector, falling: Vector, sizes: Vector
) -> float:
    """Write each parameter's smallest subgradient in size, and return the largest of those."""
    largest = 0.0
    for at in range(len(point)):
        highest = gradient[at] + (rising[at] if point[at] >= 0 else -falling[at])
        lowest = gradient[at] + (rising[at] if point[at] > 0 else -falling[at])
        sizes[at] = max(lowest, -highest, 0.0)
        largest = max(largest, sizes[at]) if gradient[at] == gradient[at] else np.inf
    return largest


@inlined
def _best_value(model: Model, at: int, slope: float, curvature: float) -> float:
    if not curvature > 0:
        return float(model.point[at])
    pull = model.point[at] * curvature - slope
    return float((pull - min(max(pull, -model.falling[at]), model.rising[at])) / curvature)


@inlined
def _add_row(
    target: Vector, factor: float, matrix: Matrix, row: int, start: int, stop: int
) -> None:
    for at in range(np.uint64(start), np.uint64(stop)):
        target[at] += factor * matrix[np.uint64(row), at]


@kernel
def sweep_dense(hessian: Matrix, model: Model, tol: float, workspace: Workspace) -> float:
    """Move each parameter in turn, and return the largest slope that the last sweep removed.

    Sweeps soon find which parameters are not 0, but settle correlated ones slowly. So once they
    have cost as much as solving for those exactly, that is done.
    """
    point, slope, size = model.point, model.slope, len(model.point)
    largest, effort = 0.0, 0
    for count in range(2 + 2**31 // (size * size)):
        largest, n_free = 0.0, 0
        for at in range(size):
            best = _best_value(model, at, slope[at], hessian[at, at])
            move = best - point[at]
            if move != 0:
                point[at] = best
                largest = max(largest, abs(move) * hessian[at, at])
                _add_row(slope, move, hessian, at, 0, size)
            if (best != 0 or model.falling[at] == 0) and hessian[at, at] > 0:
                workspace.free[n_free] = at
                n_free += 1
        effort += (n_free + 8) * size
        is_small = n_free <= _ALWAYS_SOLVED
        if largest <= (tol * 1e-6 if is_small else tol):
            break
        if effort > n_free**3 // 10 and (count or is_small):
            _solve_free(hessian, model, workspace, n_free)
            if largest <= tol or count > 20:
                break
            effort = 0
    return largest


@subkernel
def _solve_free(hessian: Matrix, model: Model, workspace: Workspace, n_free: int) -> None:
    """Take Newton steps in the free parameters. One that reaches 0 on the way is left there."""
    factor, free, step = workspace
    point, slope = model.point, model.slope
    for row in range(n_free):  # the upper Cholesky factor, row by row
        for other in range(row, n_free):
            step[other] = hessian[free[row], free[other]]
        least = 1e-13 * step[row]
        for above in range(row % 4):
            _add_row(step, -factor[above, row], factor, above, row, n_free)
        for above in range(row % 4, row, 4):  # four rows share each load and store of the sum
            one, two = factor[above, row], factor[above + 1, row]
            three, four = factor[above + 2, row], factor[above + 3, row]
            for column in range(np.uint64(row), np.uint64(n_free)):
                half = one * factor[above, column] + two * factor[above + 1, column]
                rest = three * factor[above + 2, column] + four * factor[above + 3, column]
                step[column] -= half + rest
        pivot = np.sqrt(max(step[row], 0.0) + least)
        for column in range(np.uint64(row + 1), np.uint64(n_free)):
            factor[row, column] = step[column] / pivot
        factor[row, row] = pivot
    for _ in range(n_free):
        for row in range(n_free):
            at = free[row]
            corner = -model.falling[at] if point[at] < 0 else model.rising[at]
            step[row] = -slope[at] - corner if point[at] != 0 or model.falling[at] == 0 else 0.0
        for row in range(n_free):
            step[row] /= factor[row, row]
            _add_row(step, -step[row], factor, row, row + 1, n_free)
        length, blocker = 1.0, -1
        for row in range(n_free - 1, -1, -1):
            rest = step[row]
            for column in range(np.uint64(row + 1), np.uint64(n_free)):
                rest -= factor[np.uint64(row), column] * step[column]
            step[row], value = rest / factor[row, row], point[free[row]]
            if value * (value + length * step[row]) < 0 and model.falling[free[row]] > 0:
                length, blocker = -value / step[row], row
        for row in range(n_free):
            at, move = free[row], length * step[row]
            if row == blocker or (point[at] * (point[at] + move) < 0 and model.falling[at] > 0):
                move = -point[at]
            point[at] += move
            _add_row(slope, move, hessian, at, 0, len(slope))
        if blocker < 0:
            return
        # Take it out of the factor, by rotating its row into those below.
        for other in range(n_free):
            step[other] = factor[blocker, other]
            factor[blocker, other] = factor[other, blocker] = 0.0
        factor[blocker, blocker] = 1.0
        for row in range(blocker + 1, n_free):
            radius = np.sqrt(factor[row, row] ** 2 + step[row] ** 2)
            cosine, sine = factor[row, row] / radius, step[row] / radius
            for column in range(np.uint64(row), np.uint64(n_free)):
                upper = factor[np.uint64(row), column]
                factor[np.uint64(row), column] = cosine * upper + sine * step[column]
                step[column] = cosine * step[column] - sine * upper


@kernel
def column_diagonal(hessian: Columns, diagonal: Vector) -> None:
    is_tied = hessian.probabilities.size > 0
    for at in range(len(diagonal)):
        column, output, total = hessian.columns[at], np.uint64(hessian.outputs[at]), 0.0
        for entry in range(
            np.uint64(hessian.starts[column]), np.uint64(hessian.starts[column + 1])
        ):
            row = hessian.rows[entry]
            untied = 1 - hessian.probabilities[output, row] if is_tied else 1.0
            total += hessian.values[entry] ** 2 * hessian.curvatures[output, row] * untied
        diagonal[at] = total * hessian.multipliers[at] ** 2 + hessian.ridge[at]


@inlined
def _move(hessian: Columns, at: int, step: float, moves: Matrix) -> None:
    column, output = hessian.columns[at], np.uint64(hessian.outputs[at])
    is_tied, mean = hessian.probabilities.size > 0, np.uint64(len(moves) - 1)
    step *= hessian.multipliers[at]
    for entry in range(np.uint64(hessian.starts[column]), np.uint64(hessian.starts[column + 1])):
        row, move = hessian.rows[entry], step * hessian.values[entry]
        moves[output, row] += move
        if is_tied:
            moves[mean, row] += move * hessian.probabilities[output, row]


@kernel
def move_columns(hessian: Columns, steps: Vector, moves: Matrix) -> None:
    for at in range(len(steps)):
        if steps[at] != 0:
            _move(hessian, at, steps[at], moves)


@kernel
def sweep_columns(
    hessian: Columns, model: Model, origin: Vector, diagonal: Vector, moves: Matrix, is_whole: bool
) -> float:
    """Move each parameter, or each that is not 0, and return the largest slope removed."""
    rows, values, curvatures = hessian.rows, hessian.values, hessian.curvatures
    is_tied, mean, largest = hessian.probabilities.size > 0, np.uint64(len(moves) - 1), 0.0
    for at in range(len(origin)):
        if not is_whole and model.point[at] == 0:
            continue
        column, output, total = hessian.columns[at], np.uint64(hessian.outputs[at]), 0.0
        first, last = np.uint64(hessian.starts[column]), np.uint64(hessian.starts[column + 1])
        for entry in range(first, last):
            row = rows[entry]
            move = moves[output, row] - moves[mean, row] if is_tied else moves[output, row]
            total += values[entry] * curvatures[output, row] * move
        slope = model.slope[at] + total * hessian.multipliers[at]
        slope += hessian.ridge[at] * (model.point[at] - origin[at])
        best = _best_value(model, at, slope, diagonal[at])
        if best != model.point[at]:
            largest = max(largest, abs(best - model.point[at]) * diagonal[at])
            _move(hessian, at, best - model.point[at], moves)
            model.point[at] = best
    return largest
