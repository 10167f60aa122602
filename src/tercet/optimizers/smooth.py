"""Optimizers for smooth problems that need only the gradient."""

import math
from collections import deque
from dataclasses import dataclass

import numpy as np
from scipy.linalg.blas import daxpy, ddot

from tercet.core.arrays import Vector
from tercet.objectives.penalties import is_smooth
from tercet.optimizers.base import Outcome, Preconditioner, SmoothProblem, check_limits
from tercet.optimizers.descent import Point, Proposal, descend


@dataclass(frozen=True)
class QuasiNewton:
    """Limited-memory BFGS, which learns the curvature from its last `memory` steps. Nocedal (1980).

    It stops when no entry of the gradient exceeds `tol`. A problem may `Offer` an inverse
    Hessian through `preconditioner(parameters)`. The steps then only correct that, and the test is
    that no parameter's part of g' H^-1 g exceeds tol^2, which no change of units alters.
    """

    max_iter: int = 1000
    tol: float = 1e-6
    memory: int = 10
    takes = staticmethod(is_smooth)

    def __post_init__(self) -> None:
        check_limits(self.max_iter, self.tol, memory=self.memory)

    def minimize(self, problem: SmoothProblem, start: Vector) -> Outcome:
        return descend(
            problem, start, _Secants(problem, self.memory, self.tol), self.max_iter, self.tol
        )


class _Secants:
    """The recent steps and changes of gradient, and the inverse Hessian that they imply."""

    def __init__(self, problem: SmoothProblem, memory: int, tol: float) -> None:
        self._offer, self._tol = getattr(problem, "preconditioner", None), tol
        self._base: Preconditioner | None = None
        self._pairs: deque[tuple[Vector, Vector, float]] = deque(maxlen=memory)
        self._last: Point | None = None

    def __call__(self, point: Point) -> Proposal:
        if self._last is not None:
            step = point.parameters - self._last.parameters
            change = point.gradient - self._last.gradient
            if (curvature := ddot(step, change)) > 0:
                self._pairs.append((step, change, curvature))
        self._last = point
        if self._offer and (offer := self._offer(point.parameters)).inverse is not self._base:
            self._base = offer.inverse
            if offer.is_close:
                self._pairs.clear()
        step = self._solve(-point.gradient)
        if self._base is None:
            return Proposal(step, float(np.abs(point.gradient).max()))
        proposal = Proposal.like_newtons(step, point)
        if proposal.error <= self._tol and self._pairs and offer.is_close:
            # One sharp bend shortens the whole step, which must not pass for convergence.
            second_opinion = Proposal.like_newtons(self._base(point.gradient), point).error
            return proposal._replace(error=second_opinion / 3)
        return proposal

    def _solve(self, vector: Vector) -> Vector:
        shares = []
        for step, change, curvature in reversed(self._pairs):
            shares.append(ddot(step, vector) / curvature)
            vector = daxpy(change, vector, a=-shares[-1])
        base = self._base
        vector = base(vector) if base else vector
        if self._pairs:
            _, change, curvature = self._pairs[-1]
            vector *= curvature / (ddot(change, base(change) if base else change) or math.inf)
        elif base is None:
            vector /= max(1.0, math.sqrt(ddot(vector, vector)))
        for (step, change, curvature), share in zip(self._pairs, reversed(shares), strict=True):
            vector = daxpy(step, vector, a=share - ddot(change, vector) / curvature)
        return vector


@dataclass(frozen=True)
class ConjugateGradient:
    """Nonlinear conjugate gradients, which keep only the last direction. Polak and Ribière (1969).

    It stops when no entry of the gradient exceeds `tol`.
    """

    max_iter: int = 5000
    tol: float = 1e-6
    takes = staticmethod(is_smooth)

    def __post_init__(self) -> None:
        check_limits(self.max_iter, self.tol)

    def minimize(self, problem: SmoothProblem, start: Vector) -> Outcome:
        last: tuple[Point, Vector] | None = None

        def propose(point: Point) -> Proposal:
            nonlocal last
            gradient = point.gradient
            direction, error = -gradient, float(np.abs(gradient).max())
            length = 1 / max(1.0, math.sqrt(gradient @ gradient))
            if last is not None and error > 0:
                before, last_direction = last
                share = gradient @ (gradient - before.gradient) / (before.gradient**2).sum()
                if share > 0 and gradient @ (bent := direction + share * last_direction) < 0:
                    direction = bent
                # Expect the same first-order gain as the last step made.
                gain = before.gradient @ (point.parameters - before.parameters)
                length = float(gain / (gradient @ direction))
            last = point, direction
            return Proposal(length * direction, error)

        return descend(problem, start, propose, self.max_iter, self.tol, flatness=0.1)
