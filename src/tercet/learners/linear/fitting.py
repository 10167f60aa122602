"""Which optimizers can fit which objectives, and each one's way from rows to a hyperplane."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from tercet import objectives, optimizers
from tercet.core.arrays import Vector
from tercet.core.errors import ParameterError
from tercet.core.pool import parallel_map
from tercet.learners.linear import least_squares
from tercet.learners.linear.design import expect_finite
from tercet.learners.linear.direct_search import search_hyperplane
from tercet.learners.linear.examples import Examples, Training
from tercet.learners.linear.least_squares import Solution
from tercet.learners.linear.problem import LinearProblem, WithSubgradients
from tercet.learners.linear.products import ProductProblem, Products
from tercet.learners.linear.work import Extent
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
    dual_gaps: tuple[float, ...] = ()  # for each target, under squared error by coordinates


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


def default_optimizer(objective: Objective, examples: Examples) -> Any:
    """Return the class of the fastest optimizer for the objective, and for these rows."""
    is_text = not examples.is_dense and examples.n_columns > examples.n_rows
    if is_text and examples.here and can_fit(optimizers.QuadraticProgram, objective):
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


def check_pairing(objective: Objective, optimizer: Any, examples: Examples) -> None:
    can_minimize = hasattr(optimizer, "minimize") or hasattr(optimizer, "minimize_linear")
    if isinstance(optimizer, type) or not can_minimize or not can_fit(optimizer, objective):
        choices = ", ".join(f"{name}()" for name in suitable_optimizers(objective))
        raise ParameterError(
            f"{optimizer!r} cannot fit {objective!r} to a linear model. "
            f"These tercet.optimizers can: {choices}."
        )
    if examples.here is None and not _works_from_sums(optimizer):
        able = [
            name
            for name in suitable_optimizers(objective)
            if _works_from_sums(getattr(optimizers, name))
        ]
        advice = ", ".join(f"{name}()" for name in able)
        examples.whole(optimizer, advice and f"These can, for {objective!r}: {advice}.")


def _works_from_sums(optimizer: Any) -> bool:
    kind = optimizer if isinstance(optimizer, type) else type(optimizer)
    return not (issubclass(kind, BlackBox | LinearProgram) or hasattr(kind, "minimize_linear"))


def fit_targets(
    examples: Examples,
    objectives: list[Objective],
    optimizer: Any,
    start: Hyperplane | None = None,
    are_classes: bool = False,
) -> Fit:
    """Fit each target, or each class against the rest, to its own objective or to the only one."""
    first, n_outputs = objectives[0], examples.n_outputs
    if len(objectives) == 1 and type(first.loss) is SquaredError and type(optimizer) is Newton:
        l2 = split_penalties(first)[1]
        if solution := least_squares.solve(examples, l2, optimizer.tol):
            slopes = solution.plane.coefficients
            value = solution.mean_squares.sum() + l2 * np.vdot(slopes, slopes)
            return Fit(
                solution.plane, "converged", [1] * n_outputs, np.array([value / 2]), solution
            )
    examples = examples.centered() if n_outputs > 1 else examples

    def fit_one(at: int) -> Fit:
        own = start and Hyperplane.of(start.coefficients[at], start.intercepts[at], start.center)
        objective = objectives[at % len(objectives)]
        return _fit_together(examples.output(at, are_classes), objective, optimizer, own)

    if n_outputs == 1:
        return fit_one(0)
    # Short sweeps are mostly Python, which two threads would only queue for.
    is_long = examples.sweep_nanoseconds(1) > 100_000
    fits = parallel_map(fit_one, range(n_outputs), np.inf if is_long else 0)
    center = fits[0].plane.center
    plane = Hyperplane.of(
        np.vstack([fit.plane.coefficients for fit in fits]),
        np.hstack([fit.plane.scores(center[None])[0] for fit in fits]),
        center,
    )
    steps = np.arange(max(len(fit.history) for fit in fits))
    history = np.sum([fit.history.take(steps, mode="clip") for fit in fits], axis=0)
    gaps = tuple(gap for fit in fits for gap in fit.dual_gaps)
    return Fit(plane, worst_stop(fits), [fit.n_iterations[0] for fit in fits], history, None, gaps)


def worst_stop(fits: list[Fit]) -> Stop:
    return min((fit.stop for fit in fits), key=_WORST_FIRST.index)


def fit_classes(
    examples: Examples, objective: Objective, optimizer: Any, start: Hyperplane | None = None
) -> Fit:
    n_outputs, intercept = examples.n_outputs, examples.intercept
    if n_outputs > 1 and type(objective.loss) in (Hinge, SquaredHinge) and is_separable(objective):
        return fit_targets(examples, [objective], optimizer, start, are_classes=True)
    fit = _fit_together(examples, objective, optimizer, start)
    if n_outputs == 1 or type(objective.loss) not in (objectives.LogLoss, objectives.KLDivergence):
        return fit
    # The softmax ignores what all classes share. By convention that part is 0.
    slopes, intercepts, center = fit.plane.coefficients, fit.plane.intercepts, fit.plane.center
    if is_separable(objective) and is_smooth(objective):
        slopes = slopes - slopes.mean(axis=0)
    intercepts = intercepts - (intercepts - slopes @ center).mean() * intercept.is_fitted
    return fit._replace(plane=Hyperplane(slopes, intercepts, center))


def _fit_together(
    examples: Examples, objective: Objective, optimizer: Any, start: Hyperplane | None
) -> Fit:
    if isinstance(optimizer, BlackBox):
        return _as_fit(*search_hyperplane(examples, objective, optimizer), 1)
    if hasattr(optimizer, "minimize_linear"):
        return _fit_dual(examples, objective, optimizer)
    is_quadratic = type(objective.loss) is SquaredError
    if is_quadratic and type(optimizer) is CoordinateDescent and is_narrow(examples, 10):
        return fit_products(Products.of_all(examples), objective, optimizer, start)
    if isinstance(optimizer, LinearProgram) and examples.is_dense:
        # Centring would fill in the zeros that HiGHS skips.
        design, y, _ = examples.whole(optimizer)
        table = Training(sparse.csr_array(design.rows), y, design.shares[: len(y)], 1)
        examples = Examples.of(table, examples.intercept)
    problem = LinearProblem(examples, objective, optimizer)
    first = problem.start if start is None else problem.parameters_of(start)
    if isinstance(optimizer, LinearProgram):
        outcome = optimizer.minimize(*problem.pieces(), problem.corners)
    elif isinstance(optimizer, CoordinateDescent):
        outcome = optimizer.minimize(problem, first, problem.corners)
        if is_quadratic:
            return _with_dual_gap(problem, outcome, objective)
    elif isinstance(optimizer, ProximalGradient):
        outcome = optimizer.minimize(problem, first, problem.penalty)
    else:
        has_corners = split_penalties(objective)[0] > 0
        outcome = optimizer.minimize(WithSubgradients(problem) if has_corners else problem, first)
    if not len(outcome.history):
        outcome = replace(outcome, history=np.array([problem.value_and_gradient(first)[0]]))
    return _as_fit(problem.hyperplane(outcome.solution), outcome, problem.value_unit)


def is_narrow(design: Extent, n_sweeps: int) -> bool:
    """Say whether all products of the columns cost less than so many rounds of a working set."""
    width = design.n_columns
    effort = design.gram_nanoseconds(design.n_rows, width) + 6 * width**2
    return width <= 4000 and effort <= n_sweeps * (design.sweep_nanoseconds(1) + 150_000)


def fit_products(
    products: Products, objective: Objective, optimizer: CoordinateDescent, start: Hyperplane | None
) -> Fit:
    l1, l2, others = split_penalties(objective)
    problem = ProductProblem(products, l2)
    corners, first = problem.corners(l1, NonNegative() in others), problem.start
    if start is not None:
        np.divide(start.coefficients[0], problem.multipliers, first, where=problem.multipliers > 0)
        first[(first < 0) & np.isinf(corners.falling)] = 0.0
    return _with_dual_gap(problem, optimizer.minimize(problem, first, corners), objective)


def _with_dual_gap(
    problem: LinearProblem | ProductProblem, outcome: Outcome, objective: Objective
) -> Fit:
    """Bound the distance to the optimum. The dual point is the residuals, shrunk to be feasible."""
    plane, unit = problem.hyperplane(outcome.solution), problem.value_unit
    (l1, l2, others), slopes = split_penalties(objective), plane.coefficients[0]
    value, gradient = problem.value_and_gradient(outcome.solution)
    multipliers = problem.multipliers[: len(slopes)]
    pulls = gradient[: len(slopes)] * -unit / np.where(multipliers > 0, multipliers, np.inf)
    excess = np.maximum(pulls, 0) if NonNegative() in others else np.abs(pulls)
    if l1:
        kept = l1 / max(l1, excess.max())
        gap = value * unit * (1 - kept) ** 2 + l1 * np.abs(slopes).sum() - kept * (slopes @ pulls)
    else:  # with no penalty there is no such bound, and the gradient's size stands in
        gap = excess @ excess / (2 * l2 or 1)
    return _as_fit(plane, outcome, unit)._replace(dual_gaps=(max(float(gap), 0.0),))


def _fit_dual(examples: Examples, objective: Objective, optimizer: Any) -> Fit:
    (design, y, _), intercept = examples.whole(optimizer), examples.intercept
    expect_finite(design.spread.squares)
    shares = design.shares[: design.n_rows]
    outcome = optimizer.minimize_linear(
        objective, design.rows, y, shares, intercept.is_fitted, intercept.scaling
    )
    line = outcome.solution[None, :-1], outcome.solution[-1:]  # sparse rows came centred
    plane = Hyperplane.of(*line) if design.is_dense else examples.hyperplane(*line)
    return _as_fit(plane, outcome, 1.0)


def _as_fit(plane: Hyperplane, outcome: Outcome, value_unit: float) -> Fit:
    return Fit(plane, outcome.stop, [outcome.n_iterations], outcome.history * value_unit)
