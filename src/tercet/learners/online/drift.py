"""Noticing that the mean of a stream of numbers has changed."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tercet.core.arrays import Array, Indices, Vector, expect_array, expect_within, kernel_array
from tercet.core.errors import DataError
from tercet.core.kernel import inlined, kernel, subkernel
from tercet.core.parameters import check_number

_SIZES = 48  # of buckets, each twice the last
_VALUES_PER_CALL = 2**22
WIDTH, N_VALUES, _ORIGIN, MEAN_BEFORE, MEAN_AFTER = range(5)


class AdaptiveWindow(NamedTuple):
    delta: float
    clock: int
    least_part: int
    grace_period: int
    buckets: Array
    n_buckets: Indices
    marks: Vector


@dataclass(eq=False)
class ADWIN:
    """Keeps the longest recent window in which the mean has not changed. Bifet and Gavaldà (2007).

    Every `clock` values, the window is cut in two at each border of its buckets. Where the means
    differ by more than chance allows at the level `delta`, that is a change, and the older part is
    dropped. The bound is for values between 0 and 1, such as a model's errors. Memory is constant.

    >>> detector = ADWIN()
    >>> detector.update([0, 0, 0, 1] * 250 + [1, 1, 1, 0] * 250).tolist(), round(detector.mean, 2)
    ([1055], 0.75)
    """

    delta: float = 0.002
    clock: int = 32
    max_buckets: int = 5  # of each size
    min_window_length: int = 5  # of each part
    grace_period: int = 10  # the least width of a window that is tested
    n_detections: int = 0
    # For each size, the oldest bucket first: the sum of the values, and of their squares.
    buckets: Array = field(default_factory=lambda: np.zeros(0), repr=False)
    n_buckets: Indices = field(default_factory=lambda: np.zeros(_SIZES, np.int64), repr=False)
    marks: Vector = field(default_factory=lambda: np.zeros(5), repr=False)

    def __post_init__(self) -> None:
        check_number("delta", self.delta, "(0, 1)")
        check_number("max_buckets", self.max_buckets, "[2, 1000]", whole=True)
        for name in ("clock", "min_window_length", "grace_period"):
            check_number(name, getattr(self, name), "[1, 1e15]", whole=True)
        if not self.buckets.size:
            self.buckets = np.zeros((_SIZES, self.max_buckets + 1, 2))
        expect_array("buckets", self.buckets, np.float64, _SIZES, self.max_buckets + 1, 2)
        expect_array("n_buckets", self.n_buckets, np.int64, _SIZES)
        expect_within("n_buckets", self.n_buckets, 0, self.max_buckets + 1)
        expect_array("marks", self.marks, np.float64, 5)

    @property
    def width(self) -> int:
        """The number of values in the window."""
        return int(self.marks[WIDTH])

    @property
    def mean(self) -> float:
        """The mean of the values in the window."""
        return float(self.marks[_ORIGIN] + self._moments()[0])

    @property
    def variance(self) -> float:
        """The variance of the values in the window."""
        mean, mean_square = self._moments()
        return max(0.0, float(mean_square - mean**2))

    def update(self, values: ArrayLike) -> Indices:
        """Add one value or many, and return the positions of those at which a change showed."""
        given = kernel_array(values).reshape(-1)
        if not np.isfinite(given).all():
            raise DataError("ADWIN takes finite numbers, but these include NaN or infinity.")
        window, found = self.window(), []
        for start in range(0, len(given), _VALUES_PER_CALL):
            part = given[start : start + _VALUES_PER_CALL]
            changes = np.empty(len(part) // self.clock + 1, np.int64)
            found.append(start + changes[: _watch(window, part, changes)])
        self.n_detections += sum(map(len, found))
        return found[0] if len(found) == 1 else np.concatenate([np.zeros(0, np.int64), *found])

    def window(self) -> AdaptiveWindow:
        """Return the detector as kernels take it. They change it in place."""
        self.buckets, self.marks = kernel_array(self.buckets), kernel_array(self.marks)
        self.n_buckets = kernel_array(self.n_buckets, np.int64)
        counts = int(self.clock), int(self.min_window_length), int(self.grace_period)
        return AdaptiveWindow(float(self.delta), *counts, self.buckets, self.n_buckets, self.marks)

    def _moments(self) -> Vector:
        is_held = np.arange(self.max_buckets + 1) < self.n_buckets[:, None]
        return np.asarray(self.buckets[is_held].sum(axis=0) / max(self.width, 1))


@inlined
def add_value(window: AdaptiveWindow, value: float) -> bool:
    """Add a value, and say whether the window has changed."""
    buckets, counts, marks = window.buckets, window.n_buckets, window.marks
    if marks[WIDTH] == 0:  # sums count from here, so that their squares keep their digits
        marks[_ORIGIN] = value
    amount = value - marks[_ORIGIN]
    square, most = amount * amount, buckets.shape[1] - 1
    for size in range(np.uint64(_SIZES)):
        count = np.uint64(counts[size])
        buckets[size, count, 0], buckets[size, count, 1] = amount, square
        if counts[size] < most:
            counts[size] += 1
            break
        amount = buckets[size, 0, 0] + buckets[size, 1, 0]
        square = buckets[size, 0, 1] + buckets[size, 1, 1]
        _drop_oldest(window, size, 2, most + 1)
    marks[WIDTH] += 1
    marks[N_VALUES] += 1
    if marks[N_VALUES] < window.clock:
        return False
    marks[N_VALUES] = 0
    return _shrink(window)


@inlined
def _drop_oldest(
    window: AdaptiveWindow, size: int | np.uint64, n_dropped: int, n_held: int
) -> None:
    for at in range(n_held - n_dropped):
        old, new = np.uint64(at + n_dropped), np.uint64(at)
        window.buckets[size, new, 0] = window.buckets[size, old, 0]
        window.buckets[size, new, 1] = window.buckets[size, old, 1]
    window.n_buckets[size] = n_held - n_dropped


@subkernel
def _shrink(window: AdaptiveWindow) -> bool:
    """Drop all before the most telling cut, until no cut exceeds the paper's bound (3.1)."""
    buckets, counts, marks = window.buckets, window.n_buckets, window.marks
    has_changed = False
    while marks[WIDTH] > window.grace_period:
        width, whole, squares, n_sizes = marks[WIDTH], 0.0, 0.0, 0
        while n_sizes < _SIZES and counts[n_sizes]:
            for at in range(np.uint64(counts[n_sizes])):
                whole += buckets[np.uint64(n_sizes), at, 0]
                squares += buckets[np.uint64(n_sizes), at, 1]
            n_sizes += 1
        surprise = math.log(2 * math.log(width) / window.delta)
        noise = 2 * surprise * max(squares / width - (whole / width) ** 2, 0.0)
        n_old, old, strongest, cut = 0.0, 0.0, 0.0, (-1, 0, 0.0, 0.0)
        for size in range(n_sizes - 1, -1, -1):
            for bucket in range(counts[size]):
                n_old += 1 << size
                old += buckets[np.uint64(size), np.uint64(bucket), 0]
                n_new, spare = width - n_old, window.least_part - 1
                if min(n_old, n_new) <= spare:
                    continue
                gap = abs(old * n_new - (whole - old) * n_old) / (n_old * n_new)
                harmonic = (width - 2 * spare) / ((n_old - spare) * (n_new - spare))
                excess = gap - 2 / 3 * surprise * harmonic
                if excess > 0 and excess**2 > noise * harmonic and gap**2 / harmonic > strongest:
                    strongest, cut = gap**2 / harmonic, (size, bucket + 1, n_old, old)
        size, n_dropped, n_old, old = cut
        if size < 0:
            break
        if not has_changed:
            marks[MEAN_BEFORE] = marks[_ORIGIN] + old / n_old
            marks[MEAN_AFTER] = marks[_ORIGIN] + (whole - old) / (width - n_old)
        _drop_oldest(window, np.uint64(size), n_dropped, counts[size])
        for larger in range(size + 1, n_sizes):
            counts[larger] = 0
        marks[WIDTH], has_changed = width - n_old, True
    return has_changed


@kernel
def _watch(window: AdaptiveWindow, values: Vector, changes: Indices) -> int:
    count = 0
    for at in range(len(values)):
        if add_value(window, values[at]):
            changes[count] = at
            count += 1
    return count
