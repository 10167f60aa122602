"""Piecewise-linear objectives as linear programs."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from tercet.core.deadline import seconds_left
from tercet.objectives.base import Kinks, Objective
from tercet.objectives.penalties import is_separable, split_penalties
from tercet.optimizers.base import Corners, Outcome, Stop, check_limits


@dataclass(frozen=True)
class LinearProgram:
    """The exact minimum of a piecewise-linear loss plus an L1 penalty, from HiGHS.

    This is least absolute deviation, quantile regression and the L1 support vector machine.
    """

    max_iter: int = 1_000_000

    def __post_init__(self) -> None:
        check_limits(self.max_iter, 0.0)

    @staticmethod
    def takes(objective: Objective) -> bool:
        is_linear = is_separable(objective) and not split_penalties(objective)[1]
        return is_linear and hasattr(objective.loss, "kinks")

    def minimize(self, design: Any, kinks: Kinks, penalty: Corners) -> Outcome:
        """Minimize over w the summed losses of the scores design @ w, plus the penalty.

        HiGHS gets the dual, which has a constraint for each column and not for each row: maximize
        low' a - high' b, with 0 <= a <= below, 0 <= b <= above and design' (a - b) within the
        penalty's slopes. The constraints' multipliers are w.
        """
        from scipy.optimize import linprog  # slow to import

        low, high, below, above = kinks
        columns, width = sparse.csc_array(design.T), design.shape[1]
        if np.array_equal(low, high):
            blocks, gains, limits = [columns], [low], [(-above, below)]
        else:
            blocks, gains = [columns] * 2, [low, high]
            limits = [(np.zeros_like(below), below), (-above, np.zeros_like(above))]
        size = np.mean(below + above)  # HiGHS's tolerances are absolute
        result = linprog(
            -np.concatenate([*gains, np.zeros(width)]),
            A_eq=sparse.hstack([*blocks, -sparse.eye_array(width)], "csc"),
            b_eq=np.zeros(width),
            bounds=np.hstack([*limits, (-penalty.falling, penalty.rising)]).T / size,
            method="highs-ipm",
            options={
                "maxiter": self.max_iter,
                "time_limit": max(seconds_left(), 0.01),
                "presolve": False,
            },
        )
        stop: Stop = "converged" if result.success else "stalled"
        if result.status == 1:
            stop = "iterations" if result.nit >= self.max_iter else "deadline"
        solution = 0.0 - result.eqlin.marginals if result.success else np.zeros(width)
        solution[np.isinf(penalty.falling) & (solution < 0)] = 0.0
        scores = design @ solution
        value = below @ np.maximum(low - scores, 0) + above @ np.maximum(scores - high, 0)
        return Outcome(solution, stop, result.nit or 1, np.array([value + penalty.value(solution)]))
