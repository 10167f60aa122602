"""Newton's method."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.linalg.blas import daxpy, ddot
from scipy.linalg.lapack import dpotrf, dpotrs

from tercet.core.arrays import Matrix, Vector
from tercet.core.deadline import time_is_up
from tercet.objectives.base import Objective
from tercet.objectives.penalties import is_separable, is_smooth
from tercet.optimizers.base import CurvedProblem, Hessian, Outcome, Preconditioner, check_limits
from tercet.optimizers.descent import Point, Proposal, descend

_MOST_CONJUGATE_STEPS = 500


@dataclass(frozen=True)
class Newton:
    """Steps to the minimum of the local quadratic, by Cholesky or, if large, conjugate gradients.

    It stops when no parameter's part of g' H^-1 g exceeds tol^2. Least squares takes one step.
    """

    max_iter: int = 200
    tol: float = 1e-6

    def __post_init__(self) -> None:
        check_limits(self.max_iter, self.tol)

    @staticmethod
    def takes(objective: Objective) -> bool:
        has_hessian = hasattr(objective.loss, "hessian") and is_separable(objective)
        return has_hessian and is_smooth(objective)

    def minimize(self, problem: CurvedProblem, start: Vector) -> Outcome:
        is_quadratic = getattr(problem, "is_quadratic", False)

        def propose(point: Point) -> Proposal:
            hessian = problem.hessian(point.parameters)
            if isinstance(hessian, np.ndarray):
                step = inverse_of(hessian)(-point.gradient)
            elif inverse := hessian.inverse():
                step = inverse(-point.gradient)
            else:
                step = _conjugate_solve(hessian, -point.gradient, self.tol, is_quadratic)
            return Proposal.like_newtons(step, point)

        return descend(problem, start, propose, self.max_iter, self.tol)


def inverse_of(hessian: Matrix) -> Preconditioner:
    """Factor a symmetric matrix, with the least addition to its diagonal that makes it definite."""
    diagonal = np.abs(hessian.diagonal())
    diagonal[diagonal == 0] = 1.0
    for power in range(-13, 9, 3):
        shifted = hessian.copy()
        shifted.reshape(-1)[:: len(hessian) + 1] += 10.0**power * diagonal
        factor, failure = dpotrf(shifted.T, lower=True, clean=False, overwrite_a=True)
        if not failure:
            return lambda vector: dpotrs(factor, vector, lower=True)[0]
    return lambda vector: vector / diagonal


def _conjugate_solve(hessian: Hessian, residual: Vector, tol: float, is_exact: bool) -> Vector:
    """Solve H step = residual, only as closely as the quadratic deserves unless it `is_exact`."""
    precondition = hessian.rough_inverse()
    step, direction = np.zeros_like(residual), precondition(residual)
    size = ddot(residual, direction)
    enough = 30 * tol**2 if is_exact else min(0.01 * size, max(size**1.5, tol**2))
    for count in range(_MOST_CONJUGATE_STEPS):
        image = hessian.times(direction)
        if not 0 < (curvature := ddot(direction, image)) < math.inf:
            return step if count else direction
        step = daxpy(direction, step, a=size / curvature)
        residual = daxpy(image, residual, a=-size / curvature)
        scaled = precondition(residual)
        last_size, size = size, ddot(residual, scaled)
        if size <= enough or time_is_up():
            break
        direction = daxpy(direction, scaled, a=size / last_size)
    return step
