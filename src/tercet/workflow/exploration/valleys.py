"""Which parts of a partition are clusters: those with a valley in the density between them.

Rows are counted along a tube through two parts' centres. Inside any one log-concave cloud that
count has a single peak (Prékopa, 1973), wherever k-means has cut it.
"""

from collections.abc import Callable
from itertools import combinations

import numpy as np
from scipy.sparse.csgraph import connected_components

from tercet.core.arrays import Indices, Matrix, Vector

LEAST_ROWS = 10
_LEAST_SHARE = 0.005
_TUBE_SHARE = 0.8  # of each part's own rows
# Places and widths are in units of the distance from one centre to the other.
_PLACES, _WINDOW = np.linspace(0, 1, 21), 0.3
# A valley must be under this share of the lower peak, and this many standard errors below it.
_SHALLOWEST, _LEAST_EVIDENCE = 0.7, 3.0


def clusters_of_parts(
    rows: Matrix, centers: Matrix, parts: Indices, longest_jump: Callable[[Vector], float]
) -> Indices:
    """Number each part by its cluster. A part with too few rows to judge joins the nearest.

    `longest_jump(direction)` is how far `row @ direction` moves when a single column takes its next
    value or level. Gaps of that size are blurred away, or every flag would make two clusters.
    """
    sizes = np.bincount(parts, minlength=len(centers))
    judged = np.flatnonzero(sizes >= max(LEAST_ROWS, _LEAST_SHARE * len(rows)))
    if len(judged) < 2:
        return np.zeros(len(centers), np.int64)
    span = np.linalg.qr((centers[judged[1:]] - centers[judged[0]]).T)[0]
    points, middles = rows @ span, centers @ span
    # Each row has drawn its own centre toward itself. With many columns that alone opens a gap.
    pulls = np.sum((rows - centers[parts]) ** 2, axis=1) / np.maximum(sizes[parts] - 1, 1)
    blur = np.random.default_rng(0).normal(0, 0.55, len(rows))
    is_joined = np.zeros((len(judged), len(judged)), np.bool_)
    for (i, first), (j, second) in combinations(enumerate(judged), 2):
        axis, offsets = middles[second] - middles[first], points - middles[first]
        places = offsets @ axis / (length := axis @ axis)
        asides = np.einsum("ij,ij->i", offsets, offsets) - places**2 * length
        is_first, is_second = parts == first, parts == second
        radius = max(np.quantile(asides[own], _TUBE_SHARE) for own in (is_first, is_second))
        places += (1.0 * is_first - is_second) * pulls / length
        places += blur * longest_jump(centers[second] - centers[first]) / length
        # A cluster that bends leaves the tube, so the parts' own rows must thin out as well.
        counted = asides <= radius + 1e-9 * length, is_first | is_second
        is_joined[i, j] = not all(_has_valley(np.sort(places[each])) for each in counted)
    nearest = np.linalg.norm(centers[:, None] - centers[judged], axis=2).argmin(axis=1)
    return np.asarray(connected_components(is_joined, directed=False)[1][nearest], np.int64)


def _has_valley(places: Vector) -> bool:
    starts, stops = (np.searchsorted(places, _PLACES + side * _WINDOW / 2) for side in (-1, 1))
    counts = stops - starts
    peaks = np.minimum(np.maximum.accumulate(counts), np.maximum.accumulate(counts[::-1])[::-1])
    is_clear = peaks - counts > _LEAST_EVIDENCE * np.sqrt(peaks + counts)
    return bool(np.any(is_clear & (counts < _SHALLOWEST * peaks)))
