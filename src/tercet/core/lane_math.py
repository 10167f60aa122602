"""Functions on `Lanes` that the processor has no instruction for."""

import math

import numpy as np

from tercet.core.kernel import inlined
from tercet.core.simd import Lanes, lane, reinterpret, select

# Adding 1.5 * 2^52 to a float64 rounds it to a whole number and leaves that in the low bits.
_ROUNDER = 1.5 * 2.0**52
_ROUNDER_BITS = np.float64(_ROUNDER).view(np.uint64)
_TWO_TO_52_BITS = np.float64(2.0**52).view(np.uint64)

# ln 2 in two parts, of which the first times any exponent is exact (Cody and Waite, 1980).
_LN2_HIGH = 0.693145751953125
_LN2_LOW = 1.4286068203094173e-06
_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(12, -1, -1))


@inlined
def maximum(first: Lanes, second: Lanes) -> Lanes:
    return select(first > second, first, second)


@inlined
def minimum(first: Lanes, second: Lanes) -> Lanes:
    return select(first < second, first, second)


@inlined
def total(eight_lanes: Lanes) -> float:
    result: float = lane(eight_lanes, 0)
    for index in range(1, 8):
        result += lane(eight_lanes, index)
    return result


@inlined
def largest(eight_lanes: Lanes) -> float:
    result: float = lane(eight_lanes, 0)
    for index in range(1, 8):
        result = max(result, lane(eight_lanes, index))
    return result


@inlined
def round_to_integer(values: Lanes) -> Lanes:
    """Round float64 lanes below 2^51 in size to two's complement integers in uint64 lanes."""
    return reinterpret(values + _ROUNDER, np.uint64) - _ROUNDER_BITS


@inlined
def to_float(integers: Lanes) -> Lanes:
    """Convert uint64 lanes below 2^52 to float64. Only AVX-512 has an instruction for this."""
    return reinterpret(integers | _TWO_TO_52_BITS, np.float64) - 2.0**52


@inlined
def exp_of_negative(values: Lanes) -> Lanes:
    """Return exp(x) for x <= 0, to a relative error of 1e-15 down to exp(-708), its floor."""
    values = maximum(values, -708.0)
    shifted = values * (1 / math.log(2)) + _ROUNDER
    exponent = shifted - _ROUNDER
    rest = values - exponent * _LN2_HIGH - exponent * _LN2_LOW
    series = rest * 0.0
    for coefficient in _EXP_SERIES:
        series = series * rest + coefficient
    power_of_two = reinterpret(shifted, np.uint64) << 52
    return reinterpret(reinterpret(series, np.uint64) + power_of_two, np.float64)
