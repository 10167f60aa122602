"""A row's count, gradient and hessian as one 64-bit integer, so that a histogram update is one add.

    high bits                                        low bits
    [ count modulo 2^c | gradient, signed | hessian          ]

Each tree scales the gradients and hessians so that their sums over all rows just fit. Integer sums
are exact in any order, so threads cannot change a tree, and a child's histogram is exactly its
parent's less its sibling's.

The count is there only for `min_samples_leaf`, so it may wrap around. A side of a split has enough
rows if its wrapped count says so, or if its hessian is more than too few rows could add up to.
Neither test ever passes a side that is too small. Where every hessian is 1, the hessian is the
count, and the gradient gets the spare bits. Past 33 million rows the count gives up its bits too,
which leaves a row of a billion about one unit of hessian and three of gradient.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from tercet.core.kernel import inlined, int64, subkernel
from tercet.core.lane_math import round_to_integer, to_float
from tercet.core.simd import Lanes

# One tree's scales, and its limits in the scaled units.
SCALES = np.dtype(
    [(name, "f8") for name in ("gradient", "hessian", "l2", "least_hessian", "enough_hessian")]
    + [("row_hessian", "f8")]
)

_ONE = np.uint64(1)
_HEADROOM = 0.98  # rounding can push a sum up a little
_LEAST_HESSIAN = 1e-3
_MOST_COUNTED_BITS = 25


class Fields(NamedTuple):
    """How a fit divides the 64 bits."""

    hessian_bits: np.uint64
    gradient_bits: np.uint64
    one_row: np.uint64  # the packed count of a single row; 0 if the hessian is the count
    enough_rows: np.uint64  # the packed count of `min_samples_leaf` rows
    # With under 256 units for a row, rounding to the nearest would lose the small hessians.
    rounds_at_random: bool


def divide_bits(total_copies: float, min_samples_leaf: int, has_whole_hessians: bool) -> Fields:
    """Plan for rows that count as `total_copies` rows when their weights are applied."""
    exact_count_bits = int(total_copies).bit_length()
    if has_whole_hessians and exact_count_bits <= 26:
        hessian_bits = max(12, exact_count_bits)  # a float64 holds the other 52 bits exactly
        count_bits, one_row, enough_rows = 0, 0, 2**64 - 1
    else:
        count_bits = min(exact_count_bits, (32 * min_samples_leaf).bit_length(), 22)
        count_bits = count_bits if exact_count_bits <= _MOST_COUNTED_BITS else 1
        hessian_bits = 31 - (count_bits + 1) // 2
        one_row = 2 ** (64 - count_bits)
        enough_rows = min(min_samples_leaf * one_row, 2**64 - 1)
    sizes = map(np.uint64, (hessian_bits, 64 - count_bits - hessian_bits, one_row, enough_rows))
    is_coarse = count_bits > 0 and total_copies > 2 ** (hessian_bits - 8)
    return Fields(*sizes, is_coarse)  # type: ignore[call-arg, arg-type]


@inlined
def _scale_to_fit(total: float, bits: int) -> float:
    # A power of two, which the last digits of `total` almost never change.
    room = _HEADROOM * 2.0**bits
    return 2.0 ** math.floor(math.log2(room / total)) if 0 < total < math.inf else 1.0


@subkernel
def set_scales(
    scales: Any,
    fields: Fields,
    gradient_total: float,
    hessian_total: float,
    largest_hessian: float,
    min_samples_leaf: int,
    l2: float,
) -> None:
    scales.gradient = _scale_to_fit(gradient_total, int64(fields.gradient_bits) - 1)
    scales.hessian, scales.enough_hessian = 1.0, min_samples_leaf
    if fields.one_row:
        scales.hessian = _scale_to_fit(hessian_total, int64(fields.hessian_bits))
        scales.enough_hessian = min_samples_leaf * (largest_hessian * scales.hessian + 1)
    scales.l2 = l2 * scales.hessian
    scales.least_hessian = max(_LEAST_HESSIAN * scales.hessian, 1.0)


@inlined
def pack(fields: Fields, gradient: Lanes, hessian: Lanes) -> Lanes:
    """Round a scaled gradient and hessian into their fields, with no count."""
    return (round_to_integer(gradient) << fields.hessian_bits) + round_to_integer(hessian)


@inlined
def with_bias(fields: Fields, packed: Lanes) -> Lanes:
    """Make the gradient field positive, so that it no longer borrows from the count."""
    return packed + (_ONE << (fields.hessian_bits + fields.gradient_bits - _ONE))


@inlined
def unpack(fields: Fields, biased: Lanes) -> tuple[Lanes, Lanes]:
    """Return the scaled gradient and hessian of sums that went through `with_bias`."""
    gradient = (biased >> fields.hessian_bits) & ((_ONE << fields.gradient_bits) - _ONE)
    hessian = biased & ((_ONE << fields.hessian_bits) - _ONE)
    return to_float(gradient) - float(_ONE << (fields.gradient_bits - _ONE)), to_float(hessian)
