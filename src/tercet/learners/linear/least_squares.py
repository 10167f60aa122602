"""Squared error from one pass over the rows: the fused path of `Newton`.

The normal equations square the condition number. So their solution is used only as far as their
condition allows: as it is, or refined against the rows, or not at all, in favour of QR.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.linalg.lapack import dpocon, dpotrf, dpotrs, dpstrf

from tercet.core.arrays import Indices, Matrix, Vector
from tercet.core.pool import map_shards
from tercet.learners.linear.design import Design, expect_finite
from tercet.learners.linear.examples import Examples, Part
from tercet.learners.linear.products import Products
from tercet.learners.linear.row_losses import NOTHING, RowLoss
from tercet.learners.linear.work import added, over_shards
from tercet.objectives import SquaredError
from tercet.representations.hyperplane import Hyperplane

_EPSILON = np.finfo(np.float64).eps
# Bounds on the reciprocal condition number: 11 digits are right at once above the first, and
# refinement is worth a try above the second.
_SOUND, _REFINABLE = 1e-5, 1e-14
_LEAST_PIVOT = 1e-11
# Shards have no products of rows to offer, so there the columns' serve for this many.
_MOST_WIDE_COLUMNS = 2000


class Solution(NamedTuple):
    plane: Hyperplane
    mean_squares: Vector  # of each target's residuals
    rank: int
    # A square root R of the columns' covariance R' R, and their means. Not kept for a wide fit,
    # nor always for a penalized one.
    root: Matrix | None
    means: Vector


def solve(examples: Examples, l2: float, tol: float = 1.0) -> Solution | None:
    """Minimize mean((y - s)^2) + l2 |w|^2 for each target, with the shortest w if many tie.

    Return None if the rows are too wide for that to beat conjugate gradients.
    """
    width = examples.n_columns
    if examples.is_dense and width > examples.n_rows:
        if examples.here:
            return _solve_wide(*examples.here[:2], l2, examples.intercept.is_fitted)
        if width > _MOST_WIDE_COLUMNS:
            return None
    effort = examples.gram_nanoseconds(examples.n_rows, width) + 0.012 * width**3
    if not examples.is_dense and effort > (30 if l2 else 300) * examples.sweep_nanoseconds(1) + 5e5:
        return None
    return solve_by_columns(examples, l2, tol)


def solve_by_columns(examples: Examples, l2: float, tol: float = 1.0) -> Solution:
    width, products = examples.n_columns, Products.of_all(examples)
    covariance = products.covariance
    squares = covariance.diagonal()[:width]
    varies = squares > 0
    scales = varies / np.sqrt(np.where(varies, squares + l2, 1.0))
    scaled = covariance[:width, :width] * scales * scales[:, None]
    scaled.reshape(-1)[:: width + 1] = 1.0
    # Pivoting leaves to the end the columns that depend on others, as in a one-hot code.
    factor, order, rank, _ = dpstrf(scaled, _LEAST_PIVOT)
    order, factor = order - 1, factor[:rank]  # what is below the diagonal is left over
    kept, triangle = order[:rank], factor[:, :rank]
    # Taking the means off costs digits too, where the centre is far from them.
    cancellation = 1 + float(np.square(products.means[:width] * scales).max())
    soundness = dpocon(triangle, np.abs(scaled).sum(axis=0).max())[0] / cancellation
    null = _null_space(examples, products, factor, order, scales) if rank < width else NOTHING
    if soundness < _REFINABLE or null is None:
        return _solve_by_qr(examples, l2, products)
    root = None
    if not l2:
        root = np.triu(factor).take(order.argsort(), 1) * np.sqrt(np.maximum(squares, 0.0))
    rank -= width - int(np.count_nonzero(varies))

    def inverse(pulls: Matrix) -> Matrix:
        slopes = np.zeros(pulls.shape)
        slopes.T[kept] = dpotrs(triangle, (pulls * scales).take(kept, 1).T)[0]
        slopes *= scales
        return slopes - slopes @ null @ null.T if null.size else slopes

    pulls, levels = covariance[width + 1 :, :width], covariance.diagonal()[width + 1 :]
    slopes = inverse(pulls)
    mean_squares = levels - (slopes * (pulls + l2 * slopes)).sum(axis=1)
    if soundness < _SOUND or soundness * tol < _EPSILON or (mean_squares < 1e-7 * levels).any():
        sizes = np.sqrt(squares)
        for _ in range(3):
            mean_squares, gradients = examples.parts.sum(
                _residual_sums, products.shifts, products.means, slopes
            )
            step = inverse(gradients + l2 * slopes)
            slopes, mean_squares = slopes - step, mean_squares - (step * gradients).sum(axis=1)
            if np.all(np.abs(step) @ sizes <= 1e-8 * (np.abs(slopes) @ sizes)):
                break
        else:
            return _solve_by_qr(examples, l2, products)
    plane = products.hyperplane(slopes)
    return Solution(plane, mean_squares, rank, root, plane.center)


def _residual_sums(
    part: Part, shifts: Vector, means: Vector, slopes: Matrix
) -> tuple[Vector, Matrix]:
    """Return each target's mean squared residual, and the gradient of half of it."""
    design, width = part.design, part.design.n_columns
    coefficients = np.column_stack([slopes, means[width + 1 :] - slopes @ means[:width]])
    sums = [
        design.sweep(own[None], RowLoss(SquaredError(), y, design.shares, 1))
        for own, y in zip(coefficients, (part.y - shifts).T, strict=True)
    ]
    gradients = np.vstack([gradient for _, gradient in sums])
    centered = gradients[:, :-1] - gradients[:, -1:] * means[:width]
    return 2 * np.array([value for value, _ in sums]), centered


def _null_space(
    examples: Examples, products: Products, factor: Matrix, order: Indices, scales: Vector
) -> Matrix | None:
    """Return a basis of the slopes that change no score, or None if they do change some."""
    rank, width = factor.shape
    null = np.zeros((width, width - rank))
    null[order[:rank]] = linalg.solve_triangular(factor[:, :rank], factor[:, rank:])
    null[order[rank:]] = -np.eye(width - rank)
    mixture = null @ np.random.default_rng(0).normal(size=width - rank)
    slopes = mixture * scales
    plane = np.append(slopes, -slopes @ products.means[:width])[None]
    if examples.parts.sum(_mean_square_score, plane) > 1e-22 * (mixture @ mixture):
        return None
    return _basis(null, scales)


def _mean_square_score(part: Part, plane: Matrix) -> float:
    return float(part.design.shares[: len(part.y)] @ part.design.scores(plane)[:, 0] ** 2)


def _basis(directions: Matrix, scales: Vector) -> Matrix:
    """Take directions (columns, count) in standardized columns to an orthonormal basis in raw."""
    # An entry that is only rounding would be blown up by the scale of a tiny column.
    clean = np.where(np.abs(directions) < 1e-9, 0.0, directions)
    return np.asarray(linalg.qr(clean * scales[:, None], mode="economic", check_finite=False)[0])


@dataclass(frozen=True, eq=False)
class _Triangle:
    """The R of some rows' QR. That of two such is the R of both (Demmel and others, 2012)."""

    rows: Matrix

    def __add__(self, other: "_Triangle") -> "_Triangle":
        return _Triangle(np.asarray(np.linalg.qr(np.vstack([self.rows, other.rows]), mode="r")))


def _triangle(part: Part, shifts: Vector, means: Vector) -> _Triangle:
    design, width = part.design, part.design.n_columns
    nothing, size = _Triangle(np.empty((0, len(means) - 1))), max(1024, 4 * width)

    def factor(shard: slice) -> _Triangle:
        triangle = nothing
        for first in range(shard.start, shard.stop, size):
            block = slice(first, min(first + size, shard.stop))
            rows = design.explicit(block)[:, :-1]
            rows = rows if isinstance(rows, np.ndarray) else rows.toarray()
            rows = np.hstack([rows, part.y[block] - shifts]) - np.delete(means, width)
            triangle += _Triangle(rows * np.sqrt(design.shares[block, None]))
        return triangle

    work = 0.2 * design.n_rows * (width + 10) ** 2
    return sum(over_shards(factor, design.n_rows, work, len(means) ** 2), nothing)


def _solve_by_qr(examples: Examples, l2: float, products: Products) -> Solution:
    width, means = examples.n_columns, products.means
    triangle = examples.parts.sum(_triangle, products.shifts, means).rows
    root, targets = triangle[:, :width], triangle[:, width:]
    system = np.vstack([root, np.sqrt(l2) * np.eye(width)])
    sizes = np.linalg.norm(system, axis=0)
    sizes[sizes == 0] = 1.0
    left, values, right = linalg.svd(system / sizes, full_matrices=False)
    # A column that is far from 0 was rounded before it came, and is known only that well.
    rounding = np.abs(right) @ (np.abs(examples.center + means[:width]) / sizes)
    is_kept = values > _EPSILON * (max(width, 16) * values[0] + rounding)
    slopes = (targets.T @ left[: len(root), is_kept] / values[is_kept]) @ right[is_kept] / sizes
    if not is_kept.all():
        basis = _basis(right[~is_kept].T, 1 / sizes)
        slopes -= slopes @ basis @ basis.T
    mean_squares = np.square(root @ slopes.T - targets).sum(axis=0)
    center = examples.center + means[:width]
    return Solution(products.hyperplane(slopes), mean_squares, int(is_kept.sum()), root, center)


def centered_rows(design: Design, has_intercept: bool) -> tuple[Matrix, Vector]:
    """Return dense rows less their mean, times the roots of their shares, and that mean."""
    expect_finite(design.spread.squares)
    center = design.centered().center if has_intercept else design.center
    rows, roots = np.empty(design.rows.shape), np.sqrt(design.shares)[:, None]

    def fill(shard: slice) -> None:
        np.subtract(design.rows[shard], center, out=rows[shard])
        rows[shard] *= roots[shard]

    map_shards(fill, design.n_rows, design.n_columns, 64)
    return rows, center


def row_products(rows: Matrix) -> Matrix:
    n_rows, width = rows.shape
    work = 0.012 * width * n_rows**2
    return added(over_shards(lambda at: rows[:, at] @ rows[:, at].T, width, work, n_rows**2))


def _solve_wide(design: Design, Y: Matrix, l2: float, has_intercept: bool) -> Solution:
    """With more columns than rows, w = X' (X X' + l2 I)^-1 y is the smaller system."""
    rows, center = centered_rows(design, has_intercept)
    n_rows, shares = len(rows), design.shares[: len(rows)]
    levels, roots, products = shares @ Y * has_intercept, np.sqrt(shares), row_products(rows)
    targets = (Y - levels) * roots[:, None]
    if has_intercept:  # centring left a null vector, to which the targets are orthogonal
        products += products.diagonal().mean() * roots * roots[:, None]
    products.reshape(-1)[:: n_rows + 1] += l2
    factor, failure = dpotrf(products)
    if not failure and dpocon(factor, np.abs(products).sum(axis=0).max())[0] > 1e-8:
        slopes, rank = dpotrs(factor, targets)[0].T @ rows, n_rows - has_intercept
    else:
        left, values, right = linalg.svd(rows, full_matrices=False)
        rank = int(np.count_nonzero(values > _EPSILON * n_rows * values[0]))
        gains = values[:rank] / (values[:rank] ** 2 + l2)
        slopes = (targets.T @ left[:, :rank] * gains) @ right[:rank]
    mean_squares = np.square(rows @ slopes.T - targets).sum(axis=0)
    return Solution(Hyperplane.of(slopes, levels, center), mean_squares, rank, None, center)
