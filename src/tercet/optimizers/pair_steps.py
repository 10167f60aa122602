"""Sequential minimal optimization (Platt, 1998) of a block that fits in the processor's cache."""

import numpy as np

from tercet.core.arrays import Array, Vector
from tercet.core.kernel import inlined, kernel
from tercet.core.lane_math import maximum
from tercet.core.simd import Lanes, lane, lowest_one, mask_to_bits, multiply_add, select, store
from tercet.core.wide_lanes import count_lanes, highest, load_wide
from tercet.optimizers.working_set import offsets

# The rows of the work array.
WORK_ROWS = 4
_RESIDUAL, _RISE, _FALL, _DIAGONAL = range(WORK_ROWS)
_LEAST_CURVATURE = 1e-12


@inlined
def _position_of_highest(values: Lanes, starts: Lanes) -> int:
    at = np.int64(lowest_one(mask_to_bits(values == highest(values))))
    return int(np.int64(lane(starts, at)) + at)


@inlined
def _move_and_find_first(
    block: Array, work: Array, first: int, second: int, step: float
) -> tuple[int, float]:
    """Bring the residuals up to date after a step, and find the highest rise."""
    width = work.shape[1]
    starts = load_wide(work, _DIAGONAL * width) * 0.0
    best, here = starts - np.inf, starts
    for start in range(0, width, count_lanes(work)):
        change = load_wide(block, second * width + start) - load_wide(block, first * width + start)
        residual = multiply_add(change, step, load_wide(work, start))
        store(work, start, residual)
        rise = residual + load_wide(work, _RISE * width + start)
        starts, best = select(rise > best, here, starts), maximum(rise, best)
        here += count_lanes(work)
    return _position_of_highest(best, starts), highest(best)


@inlined
def _find_second(block: Array, work: Array, first: int, top: float) -> tuple[int, float]:
    """Find the partner that gains most (Fan, Chen and Lin, 2005), and the widest gap."""
    width = work.shape[1]
    starts = load_wide(work, _DIAGONAL * width) * 0.0
    best = widest = here = starts
    own = starts + work[_DIAGONAL, first]
    for start in range(0, width, count_lanes(work)):
        fall = load_wide(work, start) + load_wide(work, _FALL * width + start)
        gap = maximum(top - fall, 0.0)
        both = load_wide(work, _DIAGONAL * width + start) + own
        curvature = multiply_add(load_wide(block, first * width + start), -2.0, both)
        gain = gap * gap / maximum(curvature, _LEAST_CURVATURE)
        starts, best = select(gain > best, here, starts), maximum(gain, best)
        widest = maximum(gap, widest)
        here += count_lanes(work)
    return _position_of_highest(best, starts), highest(widest)


@kernel
def improve_block(
    block: Array,
    residuals: Vector,
    coefficients: Vector,
    lower: Vector,
    upper: Vector,
    epsilon: float,
    unit: float,
    most_steps: int,
    work: Array,
) -> tuple[int, float]:
    """Move pairs of coefficients until no gap is over `unit`. Return the steps and the gain.

    Residuals are held in that unit, so that float32 serves for targets of any size.
    """
    for at in range(work.shape[1]):
        work[_RESIDUAL, at], work[_DIAGONAL, at] = 0.0, 0.0
        work[_RISE, at], work[_FALL, at] = -np.inf, np.inf
    tube = epsilon / unit
    for at in range(len(residuals)):
        work[_RESIDUAL, at], work[_DIAGONAL, at] = residuals[at] / unit, block[at, at]
        work[_RISE, at], work[_FALL, at] = offsets(coefficients[at], lower[at], upper[at], tube)
    first, second, step, gained = 0, 0, 0.0, 0.0
    for steps in range(most_steps):
        first, top = _move_and_find_first(block, work, first, second, step / unit)
        second, widest = _find_second(block, work, first, top)
        if not widest > 1:
            return steps, gained
        gap = unit * (top - work[_RESIDUAL, second] - work[_FALL, second])
        curvature = work[_DIAGONAL, first] + work[_DIAGONAL, second] - 2.0 * block[first, second]
        # A step ends at a bound, or at 0, where the slope of |b| changes.
        rising, falling = coefficients[first], coefficients[second]
        ceiling = 0.0 if rising < 0 else upper[first]
        floor = 0.0 if falling > 0 else lower[second]
        step = min(gap / max(curvature, _LEAST_CURVATURE), ceiling - rising, falling - floor)
        coefficients[first] = ceiling if step == ceiling - rising else rising + step
        coefficients[second] = floor if step == falling - floor else falling - step
        gained += step * (gap - step * curvature / 2)
        for at in (first, second):
            work[_RISE, at], work[_FALL, at] = offsets(coefficients[at], lower[at], upper[at], tube)
    return most_steps, gained
