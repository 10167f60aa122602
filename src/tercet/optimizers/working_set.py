"""Choosing the rows of the dual to work on.

A row's rise is how fast the objective falls as its coefficient goes up, and its fall is how fast
the objective rises as it goes down. Both are the residual plus an offset: epsilon with a sign, or
infinity at a bound. The optimum is where no rise is above any fall.
"""

import numpy as np

from tercet.core.arrays import Indices, Mask, Vector
from tercet.core.kernel import inlined, kernel

BINS = 256


@inlined
def offsets(value: float, lower: float, upper: float, epsilon: float) -> tuple[float, float]:
    rise, fall = epsilon if value < 0 else -epsilon, -epsilon if value > 0 else epsilon
    return rise if value < upper else -np.inf, fall if value > lower else np.inf


@kernel
def measure_slopes(
    rows: Indices,
    residuals: Vector,
    coefficients: Vector,
    lower: Vector,
    upper: Vector,
    epsilon: float,
    rises: Vector,
    falls: Vector,
) -> tuple[float, float]:
    """Fill in the rows' rises and falls, and return the highest rise and the lowest fall."""
    top, bottom = -np.inf, np.inf
    for at in range(len(rows)):
        row = np.uint64(rows[at])
        rise, fall = offsets(coefficients[row], lower[row], upper[row], epsilon)
        rises[row], falls[row] = residuals[row] + rise, residuals[row] + fall
        top, bottom = max(top, rises[row]), min(bottom, falls[row])
    return top, bottom


@inlined
def _take_worst(
    rows: Indices,
    slopes: Vector,
    worst: float,
    harmless: float,
    wanted: int,
    is_taken: Mask,
    counts: Indices,
    members: Indices,
    n_members: int,
) -> int:
    """Add about `wanted` rows whose slopes are nearest the worst, found by a histogram."""
    scale, candidates = (BINS - 1) / (harmless - worst), BINS
    for index in range(BINS):
        counts[index] = 0
    end = candidates
    for at in range(len(rows)):
        row = np.uint64(rows[at])
        counts[end] = row
        end += ((slopes[row] - worst) * scale < BINS - 1) & ~is_taken[row]
    for at in range(candidates, end):
        counts[int((slopes[np.uint64(counts[at])] - worst) * scale)] += 1
    last = 0
    while last < BINS - 1 and counts[last] <= wanted:
        wanted, last = wanted - counts[last], last + 1
    # The bin that is only partly wanted gives rows at even steps, which vary more than its first.
    credit, has_worst = 0, False
    for at in range(candidates, end):
        row = counts[at]
        index = int((slopes[row] - worst) * scale)
        if index <= last:
            credit += wanted if index == last else 0
            is_due = index == last and credit >= counts[last]
            if index < last or is_due or (slopes[row] == worst and not has_worst):
                members[n_members], is_taken[row], n_members = row, True, n_members + 1
                has_worst |= slopes[row] == worst
            credit -= counts[last] if is_due else 0
    return n_members


@kernel
def choose_members(
    rows: Indices,
    rises: Vector,
    falls: Vector,
    top: float,
    bottom: float,
    previous: Indices,
    n_new: int,
    is_taken: Mask,
    counts: Indices,
    members: Indices,
) -> tuple[int, int]:
    """Keep the newest previous members that are between their bounds, and add the worst others.

    Return the number of members, and that of rows that could take part in a step. `counts` is work
    space for BINS + 1 more numbers than there are rows.
    """
    n_members = n_movable = 0
    for at in range(len(rows)):
        row = np.uint64(rows[at])
        is_taken[row] = False
        n_movable += (rises[row] >= bottom) | (falls[row] <= top)
    for at in range(len(previous) - 1, -1, -1):
        if rises[previous[at]] == falls[previous[at]] and n_members < len(members) - n_new - 2:
            is_taken[previous[at]], n_members = True, n_members + 1
    n_members = 0
    for member in previous:
        if is_taken[member]:
            members[n_members], n_members = member, n_members + 1
    for side in range(2):
        slopes, worst, harmless = (falls, bottom, top) if side else (rises, top, bottom)
        n_members = _take_worst(
            rows, slopes, worst, harmless, n_new // 2, is_taken, counts, members, n_members
        )
    return n_members, n_movable
