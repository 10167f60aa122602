"""Float sums that are the same in any order, and so on any sharding.

Terms are first rounded to a grid so coarse that no sum of them needs rounding again (Demmel and
Nguyen, 2013). Whole numbers stay as they are, unless they add up to 2^50 or more.
"""

from typing import Any

import numpy as np

from tercet.core.arrays import Array


def grid_for(bound: Any) -> Any:
    """Return the grid for terms whose sizes add up to `bound` at most.

    Only its power of two counts, and that does not change at a round number.
    """
    return np.ldexp(3.0, np.minimum(np.frexp(1.0123 * bound)[1], 1020))


def on_grid(terms: Array, grid: Any) -> Array:
    """Round each term by at most 2^-50 of the grid's bound.

    >>> terms = on_grid(np.array([0.1, 0.2, 0.3]), grid_for(0.6))
    >>> bool(sum(terms) == sum(terms[::-1]))
    True
    """
    rounded: Array = terms + grid
    rounded -= grid
    return rounded
