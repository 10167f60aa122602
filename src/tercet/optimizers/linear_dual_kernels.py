"""The passes over the rows that `LinearDual` makes."""

import numpy as np

from tercet.core.arrays import Array, Indices, Vector
from tercet.core.kernel import inlined, kernel
from tercet.core.lane_math import total
from tercet.core.random import random_fraction
from tercet.core.simd import load, multiply_add, splat


@inlined
def _best_within(pull: float, epsilon: float, bend: float, lower: float, upper: float) -> float:
    """Return the b in the bounds that maximizes pull * b - epsilon |b| - bend * b^2 / 2."""
    beyond = pull - min(max(pull, -epsilon), epsilon)
    return min(max(beyond / max(bend, 1e-300), lower), upper)


@kernel
def loss_and_gap(
    residuals: Vector,
    coefficients: Vector,
    lower: Vector,
    upper: Vector,
    epsilon: float,
    ridges: Vector,
) -> tuple[float, float]:
    loss = gap = 0.0
    for row in range(len(residuals)):
        residual, ridge, own = residuals[row], ridges[row], coefficients[row]
        best = _best_within(residual, epsilon, ridge, lower[row], upper[row])
        most = best * (residual - ridge * best / 2) - epsilon * abs(best)
        loss += most
        gap += most - (own * (residual - ridge * own / 2) - epsilon * abs(own))
    return loss, gap


@kernel
def respond(
    residuals: Vector,
    changes: Vector,
    step: float,
    anchors: Vector,
    costs: Vector,
    reach: float,
    lower: Vector,
    upper: Vector,
    epsilon: float,
    ridges: Vector,
    coefficients: Vector,
    curvatures: Vector,
) -> tuple[float, float]:
    """Set each b and its slope after a step, and return their sums along the direction."""
    for row in range(len(residuals)):
        spring = 0.0 if ridges[row] else 1 / (reach * costs[row])
        pull = residuals[row] - step * changes[row] + spring * anchors[row]
        best = _best_within(pull, epsilon, spring + ridges[row], lower[row], upper[row])
        is_cornered = (lower[row] < best) & (best < upper[row]) & (abs(pull) >= epsilon)
        coefficients[row], curvatures[row] = best, is_cornered / (spring + ridges[row])
    pulled = stiffness = 0.0
    for row in range(len(residuals)):
        pulled += coefficients[row] * changes[row]
        stiffness += curvatures[row] * changes[row] ** 2
    return pulled, stiffness


@inlined
def _dot(entries: Vector, columns: Array, start: int, end: int, line: Vector) -> float:
    result = 0.0
    if len(columns):
        for at in range(np.uint64(start), np.uint64(end)):
            result += entries[at] * line[columns[at]]
        return result
    sums, whole = splat(0.0, 8), end - (end - start) % 8
    for at in range(start, whole, 8):
        sums = multiply_add(load(entries, at, 8), load(line, at - start, 8), sums)
    for at in range(whole, end):
        result += entries[at] * line[at - start]
    return result + total(sums)


@inlined
def _add_row(
    entries: Vector, columns: Array, start: int, end: int, factor: float, line: Vector
) -> None:
    if len(columns):
        for at in range(np.uint64(start), np.uint64(end)):
            line[columns[at]] += factor * entries[at]
    else:
        for at in range(np.uint64(end - start)):
            line[at] += factor * entries[np.uint64(start) + at]


@kernel
def sweep(
    entries: Vector,
    columns: Array,
    starts: Indices,
    lengths: Vector,
    targets: Vector,
    lower: Vector,
    upper: Vector,
    epsilon: float,
    ridges: Vector,
    coefficients: Vector,
    line: Vector,
    give: float,
    is_free: bool,
    order: Indices,
    seed: np.uint64,
    most_sweeps: int,
) -> int:
    """Sweep all rows, then those that may still move, for the work of a few whole sweeps.

    Dense rows come with no `columns`. The intercept moves by `give` times each change in b.
    """
    n_active, visits, sweeps, patience, first_worst = len(order), 0, 0, np.inf, 0.0
    while sweeps < most_sweeps and visits < 4 * len(order):
        for at in range(n_active - 1):
            other = at + int(random_fraction(seed, visits + at) * (n_active - at))
            order[at], order[other] = order[other], order[at]
        visits, sweeps, worst, n_kept = visits + n_active, sweeps + 1, 0.0, 0
        for at in range(n_active):
            row = order[at]
            start, end, old = starts[row], starts[row + 1], coefficients[row]
            residual = targets[row] - _dot(entries, columns, start, end, line) - line[-1]
            bend = lengths[row] + give
            new = _best_within(
                residual + bend * old, epsilon, bend + ridges[row], lower[row], upper[row]
            )
            if new != old:
                _add_row(entries, columns, start, end, new - old, line)
                line[-1] += give * (new - old)
                coefficients[row], worst = new, max(worst, abs(new - old) * bend)
            elif abs(residual if old == 0 == epsilon else abs(residual) - epsilon) > patience:
                continue
            order[at], order[n_kept] = order[n_kept], row
            n_kept += 1
        if is_free:
            imbalance = 0.0
            for row in range(len(order)):
                imbalance += coefficients[row]
            line[-1] += give * imbalance
        n_active, patience, first_worst = n_kept, worst, max(first_worst, worst)
        if worst <= 0.01 * first_worst:
            break
    return sweeps
