"""A few weighted values that stand in for all the targets, where those cannot be gathered."""

from dataclasses import dataclass

import numpy as np

from tercet.core.arrays import Vector

_MOST_VALUES = 1024


@dataclass(frozen=True, eq=False)
class TargetSketch:
    """Exact for a few distinct values. Else it keeps the least, the mean and the variance, and
    each quantile to about one part in 500. That is enough to choose a search's start and units.

    >>> sketch = TargetSketch.of(np.arange(5000.0), np.full(5000, 1 / 5000))
    >>> len(sketch.values), round(float(sketch.shares @ sketch.values), 6)
    (1024, 2499.5)
    """

    values: Vector
    shares: Vector

    @classmethod
    def of(cls, y: Vector, shares: Vector) -> "TargetSketch":
        values, places = np.unique(y, return_inverse=True)
        shares = np.asarray(np.bincount(places, shares), np.float64)
        if len(values) <= _MOST_VALUES:
            return cls(values, shares)
        before = (shares.cumsum() - shares) / shares.sum()
        _, firsts, runs = np.unique((before * (_MOST_VALUES // 2)).astype(int), True, True)
        # A run of values becomes two: its least, and one that gives both of its first two moments.
        excess = values - values[firsts][runs]
        totals, sums, squares = (np.bincount(runs, shares * excess**power) for power in range(3))
        gaps = np.divide(squares, sums, out=np.zeros(len(firsts)), where=sums > 0)
        upper = np.minimum(np.divide(sums, gaps, out=np.zeros(len(firsts)), where=gaps > 0), totals)
        return cls(
            np.append(values[firsts], values[firsts] + gaps), np.append(totals - upper, upper)
        )

    def __add__(self, other: "TargetSketch") -> "TargetSketch":
        return self.of(np.append(self.values, other.values), np.append(self.shares, other.shares))
