"""All products of the columns and targets, from which squared error needs no more rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from tercet.core.arrays import Indices, Matrix, Vector, kernel_array
from tercet.learners.linear.design import Design, expect_finite
from tercet.learners.linear.examples import Examples, Part
from tercet.optimizers import CoordinateDescent
from tercet.optimizers.base import Corners, Stop
from tercet.representations.hyperplane import Hyperplane

_EPSILON = np.finfo(np.float64).eps


@dataclass(frozen=True, eq=False)
class Products:
    """The weighted sum of z z', where z is a centred row, then 1, then its shifted targets."""

    gram: Matrix
    center: Vector
    shifts: Vector
    has_intercept: bool

    @classmethod
    def of(
        cls, design: Design, Y: Matrix, has_intercept: bool, picks: Indices | None = None
    ) -> Self:
        shifts = Y[0].copy() if has_intercept else np.zeros(Y.shape[1])
        return cls(_gram(Part(design, Y), shifts, picks), design.center, shifts, has_intercept)

    @classmethod
    def of_all(cls, examples: Examples) -> Self:
        has_intercept = examples.intercept.is_fitted
        shifts = examples.first_y.reshape(-1) * has_intercept
        return cls(examples.parts.sum(_gram, shifts), examples.center, shifts, has_intercept)

    @cached_property
    def means(self) -> Vector:
        ones = self.gram[len(self.center)]
        return np.asarray(ones / ones[len(self.center)] * self.has_intercept)

    @cached_property
    def covariance(self) -> Matrix:
        """Return the mean of z z' about the means, or about 0 without an intercept."""
        total = self.gram[len(self.center), len(self.center)]
        return np.asarray(self.gram / total - self.means * self.means[:, None])

    def hyperplane(self, slopes: Matrix) -> Hyperplane:
        """Put the plane with these slopes (targets, columns) through the means."""
        width = len(self.center)
        # The centre is one of the rows, which a model that is passed on must not give away.
        center = self.center + self.means[:width]
        rounding = self.means[:width] - (center - self.center)
        intercepts = self.shifts + self.means[width + 1 :] - slopes @ rounding
        return Hyperplane(kernel_array(slopes), intercepts, center)


def _gram(part: Part, shifts: Vector, picks: Indices | None = None) -> Matrix:
    design, Y = part.design, part.y.reshape(len(part.y), -1)
    shares = design.shares if picks is None else design.shares[picks]
    gram = design.gram(shares, picks, extras=kernel_array(Y - shifts))
    expect_finite(gram.diagonal())
    return gram


class ProductProblem:
    """Half the mean squared error of one target, in standardized slopes, without the rows."""

    is_quadratic, n_rows = True, 1

    def __init__(self, products: Products, l2: float) -> None:
        self._products, covariance, width = products, products.covariance, len(products.center)
        self.value_unit = max(float(covariance[-1, -1]), 0.0) or 1.0
        squares = covariance.diagonal()[:width]
        varies = squares > 64 * _EPSILON * products.means[:width] ** 2
        scales = varies / np.sqrt(np.where(varies, squares + l2, 1.0))
        self.multipliers = scales * self.value_unit**0.5
        self._hessian = covariance[:width, :width] * scales * scales[:, None]
        self._hessian.reshape(-1)[:: width + 1] = 1.0
        self._pull = covariance[-1, :width] * scales / self.value_unit**0.5
        self._level = covariance[-1, -1] / self.value_unit / 2
        self.start = np.zeros(width)

    def corners(self, l1: float, is_positive: bool) -> Corners:
        rising = self.multipliers * (l1 / self.value_unit)
        return Corners(rising, np.full_like(rising, np.inf) if is_positive else rising)

    def value_and_gradient(
        self, parameters: Vector, rows: Indices | None = None
    ) -> tuple[float, Vector]:
        gradient = self._hessian @ parameters - self._pull
        return float(self._level + (gradient - self._pull) @ parameters / 2), gradient

    def lasso_path(
        self, optimizer: CoordinateDescent, strengths: Vector, is_positive: bool
    ) -> tuple[Matrix, Stop]:
        """Return the slopes under each strength of the L1 penalty."""
        unit = self.corners(1.0, is_positive)
        solutions, stop = optimizer.path(self._hessian, -self._pull, unit, strengths)
        return solutions * self.multipliers, stop

    def hessian(self, parameters: Vector) -> Matrix:
        return self._hessian

    def hyperplane(self, parameters: Vector) -> Hyperplane:
        return self._products.hyperplane((parameters * self.multipliers)[None])
