"""How well corrupted rows were restored."""

import numpy as np
from numpy.typing import ArrayLike

from tercet.core.errors import DataError
from tercet.metrics.inputs import aligned, expect_same_shape


def corruption_removed(
    clean: ArrayLike,
    corrupted: ArrayLike,
    restored: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
) -> float:
    """1 - the squared error after / the squared error before. 1 is perfect, and 0 is no gain.

    A gap (NaN) in `corrupted` counts as the mean of its column's known cells. A cell that is NaN
    in `clean` has no known truth, and is left out.

    >>> corruption_removed([1.0, 2.0, 6.0], [1.0, 3.0, np.nan], [1.0, 2.0, 5.0])
    0.9411764705882353
    """
    truth, before, after = (np.asarray(part, np.float64) for part in (clean, corrupted, restored))
    expect_same_shape(truth, before)
    expect_same_shape(truth, after)
    is_gap, is_judged = np.isnan(before), ~np.isnan(truth)
    if is_gap.all(axis=0).any():
        raise DataError("A column of the corrupted rows has no known cell to take a mean of.")
    before = np.where(is_gap, np.nanmean(before, axis=0), before)
    errors = (np.where(is_judged, part - truth, 0) for part in (before, after))
    before, after, weights = aligned(next(errors), next(errors), sample_weight)
    was, left = (float(np.sum(np.square(part).T * weights)) for part in (before, after))
    return 1 - left / was if was else float(left == 0)
