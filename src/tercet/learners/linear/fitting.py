"""Which optimizers can fit which objectives, and each one's way from rows to a hyperplane."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from tercet import objectives, optimizers
from tercet.core.arrays import Array, Matrix, Vector
from tercet.core.errors import ParameterError
from tercet.core.pool import parallel_map
from tercet.learners.linear import least_squares
from tercet.learners.linear.design import Design
from tercet.learners.linear.direct_search import search_hyperplane
from tercet.learners.linear.least_squares import MomentProblem, Moments, Solution
from tercet.learners.linear.problem import Intercept, LinearProblem, WithSubgradients
from tercet.objectives import L1, L2, Hinge, Loss, Objective, SquaredError, SquaredHinge
from tercet.objectives.penalties import NonNegative, is_separable, is_smooth, split_penalties
from tercet.optimizers import CoordinateDescent, LinearProgram, Newton, ProximalGradient
from tercet.optimizers.base import Outcome, Stop
from tercet.optimizers.black_box import BlackBox
from tercet.representations.hyperplane import Hyperplane

# The fastest come first: the default is the first that can fit the objective.
_OPTIMIZERS = (
    "QuasiNewton",
    "Newton",
    "ConjugateGradient",
    "CoordinateDescent",
    "ProximalGradient",
    "QuadraticProgram",
    "LinearProgram",
    "Adam",
    "GradientDescent",
    "EvolutionStrategy",
    "GeneticAlgorithm",
)
_WORST_FIRST: tuple[Stop, ...] = ("stalled", "iterations", "deadline", "converged")


class Fit(NamedTuple):
    plane: Hyperplane
    stop: Stop
    n_iterations: list[int]  # for each search, where outputs are fitted one by one
    history: Vector
    solution: Solution | None = None


def can_fit(optimizer: Any, objective: Objective) -> bool:
    """Ask an optimizer or its class. One that does not say is given gradients and subgradients."""
    if issubclass(optimizer if isinstance(optimizer, type) else type(optimizer), BlackBox):
        return True
    if not hasattr(objective.loss, "gradient"):
        return False
    if takes := getattr(optimizer, "takes", None):
        return bool(takes(objective))
    return all(hasattr(penalty, "gradient") for penalty in objective.penalties)


def suitable_optimizers(objective: Objective) -> list[str]:
    return [name for name in _OPTIMIZERS if can_fit(getattr(optimizers, name), objective)]


def pairings_of(losses: list[Loss]) -> dict[str, list[str]]:
    penalties = (), (L2(),), (L1(),), (objectives.ElasticNetPenalty(),)
    return {
        " + ".join(type(part).__name__ for part in (loss, *added)): suitable_optimizers(
            Objective(loss, added)
        )
        for loss in losses
        for added in penalties
    }


def default_optimizer(objective: Objective, rows: Any = None) -> Any:
    """Return the class of the fastest optimizer for the objective, and for these rows."""
    is_text = hasattr(rows, "indptr") and rows.shape[1] > rows.shape[0]
    if is_text and can_fit(optimizers.QuadraticProgram, objective):
        return optimizers.QuadraticProgram
    if type(objective.loss) in (SquaredError, objectives.Huber) and Newton.takes(objective):
        return Newton
    kind = getattr(optimizers, suitable_optimizers(objective)[0])
    if issubclass(kind, BlackBox) and hasattr(objective.loss, "gradient"):
        raise ParameterError(
            f"No exact optimizer can fit {objective!r}. A penalty needs a gradient method, or else "
            "a proximal method, a smooth loss and no other penalty with corners. For a few "
            "columns, EvolutionStrategy() will do."
        )
    return kind


def check_pairing(objective: Objective, optimizer: Any) -> None:
    can_minimize = hasattr(optimizer, "minimize") or hasattr(optimizer, "minimize_linear")
    if isinstance(optimizer, type) or not can_minimize or not can_fit(optimizer, objective):
        choices = ", ".join(f"{name}()" for name in suitable_optimizers(objective))
        raise ParameterError(
            f"{optimizer!r} cannot fit {objective!r} to a linear model. "
            f"These tercet.optimizers can: {choices}."
        )


def fit_targets(
    design: Design,
    Y: Matrix,
    objectives: list[Objective],
    optimizer: Any,
    intercept: Intercept,
    start: Hyperplane | None = None,
) -> Fit:
    """Fit each column of Y by itself, to its own objective or to the only one."""
    first = objectives[0]
    if len(objectives) == 1 and type(first.loss) is SquaredError and type(optimizer) is Newton:
        l2 = split_penalties(first)[1]
        if solution := least_squares.solve(design, Y, l2, intercept.is_fitted, optimizer.tol):
            value = solution.mean_squares.sum() + l2 * np.square(solution.plane.coefficients).sum()
            return Fit(
                solution.plane, "converged", [1] * Y.shape[1], np.array([value / 2]), solution
            )
    design = design.centered() if Y.shape[1] > 1 and intercept.is_free else design

    def fit_one(at: int) -> Fit:
        own = start and Hyperplane.of(start.coefficients[at], start.intercepts[at], start.center)
        objective, y = objectives[at % len(objectives)], np.ascontiguousarray(Y[:, at])
        return _fit_together(design, y, 1, objective, optimizer, intercept, own)

    if Y.shape[1] == 1:
        return fit_one(0)
    # Short sweeps are mostly Python, which two threads would only queue for.
    is_long = design.sweep_nanoseconds(1) > 100_000
    fits = parallel_map(fit_one, range(Y.shape[1]), np.inf if is_long else 0)
    center = fits[0].plane.center
    plane = Hyperplane.of(
        np.vstack([fit.plane.coefficients for fit in fits]),
        np.hstack([fit.plane.scores(center[None])[0] for fit in fits]),
        center,
    )
    steps = np.arange(max(len(fit.history) for fit in fits))
    history = np.sum([fit.history.take(steps, mode="clip") for fit in fits], axis=0)
    return Fit(plane, worst_stop(fits), [fit.n_iterations[0] for fit in fits], history)


def worst_stop(fits: list[Fit]) -> Stop:
    return min((fit.stop for fit in fits), key=_WORST_FIRST.index)


def fit_classes(
    design: Design,
    y: Array,
    n_outputs: int,
    objective: Objective,
    optimizer: Any,
    intercept: Intercept,
    start: Hyperplane | None = None,
) -> Fit:
    if n_outputs > 1 and type(objective.loss) in (Hinge, SquaredHinge) and is_separable(objective):
        flags = (y == np.arange(n_outputs)[:, None]).astype(np.float64).T
        return fit_targets(design, flags, [objective], optimizer, intercept, start)
    fit = _fit_together(design, y, n_outputs, objective, optimizer, intercept, start)
    if n_outputs == 1 or type(objective.loss) not in (objectives.LogLoss, objectives.KLDivergence):
        return fit
    # The softmax ignores what all classes share. By convention that part is 0.
    slopes, intercepts, center = fit.plane.coefficients, fit.plane.intercepts, fit.plane.center
    if is_separable(objective) and is_smooth(objective):
        slopes = slopes - slopes.mean(axis=0)
    intercepts = intercepts - (intercepts - slopes @ center).mean() * intercept.is_fitted
    return fit._replace(plane=Hyperplane(slopes, intercepts, center))


def _fit_together(
    design: Design,
    y: Array,
    n_outputs: int,
    objective: Objective,
    optimizer: Any,
    intercept: Intercept,
    start: Hyperplane | None,
) -> Fit:
    if isinstance(optimizer, BlackBox):
        return _as_fit(*search_hyperplane(design, y, n_outputs, objective, optimizer, intercept), 1)
    if hasattr(optimizer, "minimize_linear"):
        return _fit_dual(design, y, objective, optimizer, intercept)
    is_quadratic = type(objective.loss) is SquaredError
    if is_quadratic and type(optimizer) is CoordinateDescent and is_narrow(design, 10):
        moments = Moments.of(design, y[:, None], intercept.is_fitted)
        return fit_moments(moments, objective, optimizer, start)
    if isinstance(optimizer, LinearProgram) and isinstance(design.rows, np.ndarray):
        weights = design.shares[
            : design.n_rows
        ]  # centring would fill in the zeros that HiGHS skips
        design = Design.of(sparse.csr_array(design.rows), weights, intercept.is_free)
    problem = LinearProblem(design, y, n_outputs, objective, intercept)
    first = problem.start if start is None else problem.parameters_of(start)
    if isinstance(optimizer, LinearProgram):
        outcome = optimizer.minimize(*problem.pieces(), problem.corners)
    elif isinstance(optimizer, CoordinateDescent):
        outcome = optimizer.minimize(problem, first, problem.corners)
    elif isinstance(optimizer, ProximalGradient):
        outcome = optimizer.minimize(problem, first, problem.penalty)
    else:
        has_corners = split_penalties(objective)[0] > 0
        outcome = optimizer.minimize(WithSubgradients(problem) if has_corners else problem, first)
    if not len(outcome.history):
        outcome = replace(outcome, history=np.array([problem.value_and_gradient(first)[0]]))
    return _as_fit(problem.hyperplane(outcome.solution), outcome, problem.value_unit)


def is_narrow(design: Design, n_sweeps: int) -> bool:
    """Say whether all products of the columns cost less than so many rounds of a working set."""
    width = design.n_columns
    effort = design.gram_nanoseconds(design.n_rows, width) + 6 * width**2
    return width <= 4000 and effort <= n_sweeps * (design.sweep_nanoseconds(1) + 150_000)


def fit_moments(
    moments: Moments, objective: Objective, optimizer: CoordinateDescent, start: Hyperplane | None
) -> Fit:
    l1, l2, others = split_penalties(objective)
    problem = MomentProblem(moments, l2)
    corners, first = problem.corners(l1, NonNegative() in others), problem.start
    if start is not None:
        np.divide(start.coefficients[0], problem.multipliers, first, where=problem.multipliers > 0)
        first[(first < 0) & np.isinf(corners.falling)] = 0.0
    outcome = optimizer.minimize(problem, first, corners)
    return _as_fit(problem.hyperplane(outcome.solution), outcome, problem.value_unit)


def _fit_dual(
    design: Design, y: Vector, objective: Objective, optimizer: Any, intercept: Intercept
) -> Fit:
    _ = design.spread  # which refuses NaN
    shares = design.shares[: design.n_rows]
    outcome = optimizer.minimize_linear(
        objective, design.rows, y, shares, intercept.is_fitted, intercept.scaling
    )
    center = None if isinstance(design.rows, np.ndarray) else design.center
    return _as_fit(Hyperplane.of(outcome.solution[:-1], outcome.solution[-1], center), outcome, 1.0)


def _as_fit(plane: Hyperplane, outcome: Outcome, value_unit: float) -> Fit:
    return Fit(plane, outcome.stop, [outcome.n_iterations], outcome.history * value_unit)
