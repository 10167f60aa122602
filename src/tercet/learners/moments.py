"""Weighted counts, sums and squares of rows for several groups, which add up over shards."""

from functools import cached_property
from typing import Any, Self

import numpy as np

from tercet.core.arrays import Array, Indices, Matrix, Vector, aligned_zeros, kernel_array
from tercet.core.errors import DataError
from tercet.core.kernel import kernel
from tercet.core.shards import sum_of_shards
from tercet.learners.linear.dense_kernels import PANEL, gram_dense, mirror, moments_dense
from tercet.representations.gaps import amid
from tercet.representations.hyperplane_kernels import dense_rows

# A share this far below the largest changes no sum, and most shares in a mixture are smaller.
NEGLIGIBLE = 1e-17
_NO_EXTRAS = np.empty((0, 0))


class Moments:
    """Each group's sums are of rows less a centre near its mean, so that no digits cancel.

    >>> moments = Moments.of(np.array([[1.0], [3.0]]), np.ones((2, 1)), np.zeros((1, 1)), True)
    >>> moments.means().tolist(), moments.covariances().tolist()
    ([[2.0]], [[1.0]])
    """

    def __init__(self, centers: Matrix, is_diagonal: bool) -> None:
        self.centers, self.is_diagonal = kernel_array(centers), is_diagonal
        self.counts, self._width = np.zeros(len(centers)), centers.shape[1]
        self._columns = np.arange(self._width)
        size = (self._width // PANEL + 1) * PANEL
        # Plain sums and then squares; or the upper triangle of products, plain sums beside it.
        self.sums = aligned_zeros((len(centers), 2 if is_diagonal else size, size), np.float64)

    @classmethod
    def of(cls, rows: Array, shares: Matrix, centers: Matrix, is_diagonal: bool) -> Self:
        """Give each group the rows, in the (rows, groups) shares."""
        moments = cls(centers, is_diagonal)
        moments.add(rows, shares)
        return moments

    def add(self, rows: Array, shares: Matrix, first_group: int = 0) -> None:
        """Add rows to as many groups as `shares` has columns."""
        rows, by_group = dense_rows(rows), kernel_array(shares.T)
        groups = range(first_group, first_group + len(by_group))
        self.counts[groups.start : groups.stop] += by_group.sum(axis=1)
        picks, weights = np.empty(len(rows), np.int64), np.empty(len(rows) + 8)
        least = NEGLIGIBLE * by_group.max(initial=0)
        for group, own in zip(groups, by_group, strict=True):
            center, sums = self.centers[group], self.sums[group]
            if self.is_diagonal and self._width < 32:  # such rows are quicker to add than to skip
                chosen, weights[: len(rows)] = picks, own
            else:
                chosen = picks[: _list_above(own, least, picks, weights)]
            if self.is_diagonal:
                some = rows if len(chosen) == len(rows) else rows.take(chosen, axis=0)
                weights[len(some) : len(some) + 8] = 0
                moments_dense(some, 0, len(some), center, weights, sums)
            else:
                gram_dense(
                    rows, chosen, weights, self._columns, center, _NO_EXTRAS, self._panels, sums
                )

    @cached_property
    def _panels(self) -> Array:
        block_rows = 64 if self._width < 64 else 128
        return aligned_zeros((self.sums.shape[2] // PANEL, block_rows, PANEL), np.float64)

    def add_products(self, group: int, products: Matrix) -> None:
        """Add to a group's sums of products what no row shows, such as a filled gap's variance."""
        self.sums[group, : self._width, : self._width] += products

    def __getstate__(self) -> dict[str, Any]:
        """Only the sums travel between workers, and not the work space."""
        return {name: part for name, part in vars(self).items() if name != "_panels"}

    def __iadd__(self, other: "Moments") -> Self:
        self.counts += other.counts
        self.sums += other.sums
        return self

    def __add__(self, other: "Moments") -> "Moments":
        return Moments(self.centers, self.is_diagonal).__iadd__(self).__iadd__(other)

    def means(self) -> Matrix:
        return self.centers + self._offsets()

    def covariances(self) -> Array:
        """Return (groups, columns) variances, or else (groups, columns, columns) covariances."""
        offsets, divisors = self._offsets(), self._divisors()
        with np.errstate(over="ignore", invalid="ignore"):
            if self.is_diagonal:
                spreads = np.maximum(self.sums[:, 1, : self._width] / divisors - offsets**2, 0)
            else:
                spreads = np.empty((len(offsets), self._width, self._width))
                for upper, full in zip(self.sums, spreads, strict=True):
                    mirror(upper, full)
                spreads /= divisors[:, None]
                spreads -= offsets[:, None] * offsets[:, :, None]
        if not np.isfinite(spreads).all():
            raise DataError("A column's variance is too large for float64. Scale it down.")
        return np.asarray(spreads)

    def _divisors(self) -> Matrix:
        return np.where(self.counts > 0, self.counts, 1)[:, None]

    def _offsets(self) -> Matrix:
        width = self._width
        sums = self.sums[:, 0, :width] if self.is_diagonal else self.sums[:, :width, width]
        return np.asarray(sums / self._divisors())


def moments_of_all(
    rows: Array, weights: Vector, is_diagonal: bool, center: Vector | None = None
) -> Moments:
    """Sum all rows as one group, in one pass and on all threads. Shards need one `center`."""
    if center is None:
        center = amid(rows if (is_used := weights > 0).all() else rows[is_used])
    width, centers = rows.shape[1], center[None]
    n_sums = 2 * width if is_diagonal else width**2
    return sum_of_shards(
        lambda shard: Moments.of(rows[shard], weights[shard, None], centers, is_diagonal),
        len(rows),
        len(rows) * (2 + width / 4 + n_sums / 80),
        n_sums // 2,
    )


@kernel
def _list_above(shares: Vector, least: float, picks: Indices, weights: Vector) -> int:
    count = np.uint64(0)
    for row in range(np.uint64(len(shares))):
        picks[count], weights[count] = row, shares[row]
        count += np.uint64(shares[row] > least)
    return int(np.int64(count))
