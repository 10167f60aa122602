"""Ridge regression under every strength at once, from one decomposition of the rows."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from tercet.core.arrays import Array, Matrix, Vector
from tercet.core.errors import ParameterError
from tercet.core.pool import map_shards
from tercet.learners.linear import least_squares
from tercet.learners.linear.design import Design
from tercet.learners.linear.examples import Examples
from tercet.representations.hyperplane import Hyperplane

MOST_DIRECTIONS = 10_000


class Spectrum(NamedTuple):
    """The columns' covariance as directions' variances, and least squares along each direction."""

    directions: Matrix  # orthonormal rows
    variances: Vector
    slopes: Matrix  # (targets, directions)
    mean_squares: Vector  # of the residuals that no direction explains
    means: Vector
    levels: Vector  # the targets' means

    @classmethod
    def of(cls, examples: Examples) -> "Spectrum":
        plane, mean_squares, _, root, means = least_squares.solve_by_columns(examples, 0.0)
        assert root is not None
        # The root has half as many orders of magnitude as the covariance. QR-based SVD also keeps
        # the small values of a graded matrix, if its large columns come first.
        order = np.argsort(-np.abs(root).max(axis=0, initial=0))
        directions = np.eye(examples.n_columns)
        values = np.zeros(examples.n_columns)
        if len(root):
            _, found, directions[:, order] = np.linalg.svd(root.take(order, 1))
            values[: len(found)] = found
        slopes = plane.coefficients @ directions.T
        return cls(directions, values**2, slopes, mean_squares, means, plane.intercepts)

    def ridge(self, strengths: Vector | float) -> Hyperplane:
        """Return the fit under `L2` of one strength, or of one for each target."""
        kept = self.variances / (self.variances + np.reshape(strengths, (-1, 1)))
        return Hyperplane.of(self.slopes * kept @ self.directions, self.levels, self.means)


def left_out_residuals(examples: Examples, strengths: Vector) -> tuple[Array, Spectrum | None]:
    """Return each row's residuals (rows, targets, strengths) under the ridge fit to the others.

    That is its own residual over 1 - its leverage (Rifkin and Lippert, 2007).
    """
    (design, Y, _), has_intercept = examples.whole("Leave-one-out"), examples.intercept.is_fitted
    n_rows, width = design.n_rows, design.n_columns
    if min(n_rows, width) > MOST_DIRECTIONS:
        raise ParameterError(
            f"Leave-one-out needs at most {MOST_DIRECTIONS:,} rows or columns. Pass cv=5."
        )
    if width >= n_rows - 1:
        return _from_row_products(design, Y, strengths, has_intercept), None
    spectrum = Spectrum.of(examples)
    reciprocals = 1 / (spectrum.variances[:, None] + strengths)
    slopes = spectrum.slopes.T[:, :, None] * (spectrum.variances[:, None] * reciprocals)[:, None]
    shift = spectrum.directions @ (spectrum.means - design.center)
    rotation = np.vstack([spectrum.directions.T, -shift])
    residuals = np.empty((n_rows, Y.shape[1], len(strengths)))

    def fill(shard: slice) -> None:
        rotated = design.explicit(shard) @ rotation
        fitted = (rotated @ slopes.reshape(width, -1)).reshape(residuals[shard].shape)
        leverages = np.square(rotated, out=rotated) @ reciprocals + has_intercept
        spare = 1 - design.shares[shard, None] * leverages
        residuals[shard] = ((Y[shard] - spectrum.levels)[:, :, None] - fitted) / spare[:, None]

    map_shards(fill, n_rows, 10 + width * (1 + 0.03 * width), max(256, 2**16 // width))
    return residuals, spectrum


def _from_row_products(design: Design, Y: Matrix, strengths: Vector, has_intercept: bool) -> Array:
    roots = np.sqrt(design.shares[: design.n_rows])
    if isinstance(design.rows, np.ndarray):
        products = least_squares.row_products(least_squares.centered_rows(design, has_intercept)[0])
    else:
        products = (design.rows @ design.rows.T).toarray() * roots * roots[:, None]
        for _ in range(2 * has_intercept):
            products = (products - np.outer(roots, roots @ products)).T
    # The intercept's direction is given the largest eigenvalue, and then left out.
    products += has_intercept * (2 * products.trace() or 1.0) * roots * roots[:, None]
    values, vectors = linalg.eigh(products, check_finite=False, driver="evd")
    values, vectors = values[: len(roots) - has_intercept], vectors[:, : len(roots) - has_intercept]
    reciprocals = 1 / (np.maximum(values, 0)[:, None] + strengths)
    projections = vectors.T @ (Y * roots[:, None])
    duals = np.tensordot(vectors, projections[:, :, None] * reciprocals[:, None], 1)
    return np.asarray(duals / (np.square(vectors) @ reciprocals * roots[:, None])[:, None])
