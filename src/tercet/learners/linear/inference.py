"""Standard errors, p-values and intervals for maximum-likelihood fits."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg, special

from tercet.core.arrays import Matrix, Vector
from tercet.learners.linear.examples import Examples, Part, Training
from tercet.learners.linear.least_squares import Solution
from tercet.learners.linear.problem import LinearProblem
from tercet.objectives import Objective
from tercet.optimizers import Newton
from tercet.representations.hyperplane import Hyperplane

MOST_PARAMETERS = 1000
COLLINEAR = (
    "the columns are collinear, so the data cannot tell their coefficients apart. Drop the "
    "constant and redundant ones, such as one level of each one-hot code"
)
SEPARABLE = (
    "the data are separable: the likelihood rises without end as some coefficients grow. Add a "
    "penalty, or use BayesianLogisticRegression"
)
PENALIZED = (
    "they hold only for an unpenalized fit of SquaredError, LogLoss or Poisson. The Bayesian "
    "linear models give intervals under a prior"
)
TOO_WIDE = f"there are more than {MOST_PARAMETERS:,} parameters, or too many for the rows"


@dataclass(frozen=True, eq=False)
class Information:
    """A root R of the Fisher information R' R, for (outputs, columns then any intercept).

    The intercept is the score at `center`. A target's covariance is its dispersion * (R' R)^-1.
    Under a softmax, the parameters are each class's less those of the first.
    """

    root: Matrix
    center: Vector
    dispersions: Vector
    degrees_of_freedom: float  # infinite where the dispersion is known


def of_least_squares(solution: Solution, examples: Examples) -> Information | str:
    """Return the information, or else the reason why there is none."""
    width, has_intercept, n_rows = examples.n_columns, examples.intercept.is_fitted, examples.n_rows
    if solution.rank < width:
        return COLLINEAR
    # Whole weights count copies of a row, and any others are relative precisions.
    if examples.total_weight != n_rows and not examples.tables.sum(_has_fractional_weights):
        n_rows = round(examples.total_weight)
    freedom = n_rows - width - has_intercept
    if solution.root is None or width > MOST_PARAMETERS or freedom <= 0:
        return TOO_WIDE
    root = np.zeros((len(solution.root) + has_intercept, width + has_intercept))
    root[-1, -1] = 1.0
    root[: len(solution.root), :width] = solution.root
    return Information(
        root, solution.means, np.maximum(solution.mean_squares, 0) / freedom, freedom
    )


def _has_fractional_weights(table: Training) -> int:
    return int(
        table.weights is not None and not np.array_equal(table.weights, table.weights.round())
    )


def of_likelihood(
    examples: Examples, objective: Objective, plane: Hyperplane
) -> tuple[Information | str, Hyperplane]:
    """Finish with Newton steps, and return the information there, and the finished plane.

    If a step would move no score by as much as 1, then the maximum exists. On separable data the
    steps never get that short.
    """
    n_outputs, width = plane.n_outputs, examples.n_columns + 1
    if n_outputs * width > MOST_PARAMETERS:
        return TOO_WIDE, plane
    problem, intercept = LinearProblem(examples, objective, Newton()), examples.intercept.is_fitted
    examples, parameters = problem.examples, problem.parameters_of(plane)
    positions = np.arange(width if n_outputs > 1 else 0, n_outputs * width)
    free = positions if intercept else positions[positions % width < width - 1]
    for _ in range(4):
        gradient = problem.value_and_gradient(parameters)[1]
        if (root := _root(problem.hessian(parameters).matrix(free))) is None:
            gram = examples.parts.sum(_gram)[: width - 1 + intercept, : width - 1 + intercept]
            return COLLINEAR if _root(gram) is None else SEPARABLE, plane
        step = np.zeros_like(parameters)
        step[free] = linalg.cho_solve((root, False), -gradient[free], check_finite=False)
        moves = step.reshape(n_outputs, -1) * problem.multipliers
        parameters = parameters + (moves - moves.mean(axis=0) * (n_outputs > 1)).ravel() / np.tile(
            np.where(problem.multipliers > 0, problem.multipliers, 1.0), n_outputs
        )
        if max(examples.parts.map(_largest_score, moves)) < 1e-3:
            unit = examples.total_weight * problem.value_unit
            root *= np.sqrt(unit) / problem.multipliers[free % width]
            information = Information(root, examples.center, np.ones(1), np.inf)
            return information, problem.hyperplane(parameters)
    return SEPARABLE, plane


def _gram(part: Part) -> Matrix:
    return part.design.gram(part.design.shares)


def _largest_score(part: Part, coefficients: Matrix) -> float:
    return float(np.abs(part.design.scores(coefficients)).max())


def _root(matrix: Matrix) -> Matrix | None:
    """Return the Cholesky factor, or None if the matrix is singular as far as rounding can tell."""
    root, failure = linalg.lapack.dpotrf(matrix)
    return None if failure or (root.diagonal() ** 2 < 1e-12 * matrix.diagonal()).any() else root


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """A row for each term. If inference is not valid, `withheld` says why and the rest is None."""

    terms: list[str]
    estimates: Vector
    withheld: str | None = None
    standard_errors: Vector | None = None
    statistics: Vector | None = None
    p_values: Vector | None = None
    intervals: Matrix | None = None
    level: float = 0.95
    degrees_of_freedom: float = np.inf

    def columns(self) -> dict[str, Any]:
        """Return the table in a form that pandas and Polars take."""
        table: dict[str, Any] = {"term": self.terms, "estimate": self.estimates}
        if self.intervals is None:
            return table
        return table | {
            "standard error": self.standard_errors,
            "z" if np.isinf(self.degrees_of_freedom) else "t": self.statistics,
            "p-value": self.p_values,
            f"{50 - 50 * self.level:g}%": self.intervals[:, 0],
            f"{50 + 50 * self.level:g}%": self.intervals[:, 1],
        }

    def __repr__(self) -> str:
        columns = []
        for name, values in self.columns().items():
            cells = [name, *(values if name == "term" else (f"{value:.5g}" for value in values))]
            width = max(map(len, cells))
            columns.append(
                [cell.ljust(width) if name == "term" else cell.rjust(width) for cell in cells]
            )
        lines = ["  ".join(row) for row in zip(*columns, strict=True)]
        return "\n".join([*lines, self.withheld] if self.withheld else lines)


def summarize(
    information: Information | str,
    estimates: Matrix,
    transform: Matrix | None,
    terms: list[str],
    level: float,
) -> Summary:
    """Test the estimates (outputs, terms), which `transform` makes of one output's parameters."""
    if isinstance(information, str) or transform is None:
        withheld = f"Standard errors, p-values and intervals are withheld: {information}."
        return Summary(terms, estimates.ravel(), withheld)
    sizes = np.linalg.norm(information.root, axis=0)
    triangle = np.linalg.qr(information.root / sizes, mode="r")
    each_output = np.kron(np.eye(len(sizes) // len(transform)), transform)
    spread = linalg.solve_triangular(triangle, (each_output / sizes).T, trans="T")
    errors = np.outer(np.sqrt(information.dispersions), np.linalg.norm(spread, axis=0)).ravel()
    flat, freedom = estimates.ravel(), information.degrees_of_freedom
    with np.errstate(divide="ignore", invalid="ignore"):
        statistics = flat / errors
    p_values = 2 * special.stdtr(freedom, -np.abs(statistics))
    reach = errors * special.stdtrit(freedom, (1 + level) / 2)
    intervals = np.column_stack([flat - reach, flat + reach])
    return Summary(terms, flat, None, errors, statistics, p_values, intervals, level, freedom)
