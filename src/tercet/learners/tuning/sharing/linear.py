"""Every strength of a penalty from one decomposition, one Gram matrix, or a warm-started path."""

import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from scipy import linalg

from tercet.learners.linear import fitting, least_squares
from tercet.learners.linear.examples import Examples
from tercet.learners.linear.products import Products
from tercet.learners.linear.spectrum import Spectrum
from tercet.learners.tuning.sharing.base import Fitted, Sharing, stand_in
from tercet.objectives import Objective, SquaredError
from tercet.objectives.base import link_of
from tercet.objectives.penalties import split_penalties
from tercet.optimizers import CoordinateDescent, Newton
from tercet.representations.hyperplane import Hyperplane

_Solver: TypeAlias = Callable[[Objective], Hyperplane]

# A decomposition costs about as much as this many Cholesky factors.
_FACTORS_IN_A_DECOMPOSITION = 25
# The eigenvalues of a Gram matrix are known to about 1e-16 of the largest.
_LEAST_RELATIVE_STRENGTH = 1e-8


def _fit_all(models: Sequence[Any], X: Any, y: Any, sample_weight: Any) -> Fitted:
    first = stand_in(models[0])
    with first._fitting():
        examples = first._examples(X, y, sample_weight)
        sizes = examples.total_weight, examples.n_outputs
        objectives = [model._objectives(*sizes)[0] for model in models]
        solve, link = _solver(first, examples, objectives), link_of(objectives[0].loss)
        strengths = [split_penalties(objective)[:2] for objective in objectives]
        order = sorted(range(len(models)), key=lambda at: -sum(strengths[at]))
        planes = {at: solve(objectives[at]) for at in order}
    for at, plane in planes.items():
        yield at, stand_in(first, representation_=plane, link_=link)


class _Path:
    """The solutions so far. Under `L2` alone they move smoothly with the log of its strength."""

    def __init__(self) -> None:
        self._places: list[float] = []
        self._planes: list[Hyperplane] = []

    def add(self, objective: Objective, plane: Hyperplane) -> None:
        self._places.append(self._place_of(objective))
        self._planes.append(plane)

    def start_for(self, objective: Objective) -> Hyperplane | None:
        if len(self._planes) < 2:
            return self._planes[-1] if self._planes else None
        (far, near), (earlier, last) = self._places[-2:], self._planes[-2:]
        if not near < far:
            return last
        reach = min((self._place_of(objective) - near) / (near - far), 1.0)
        return Hyperplane(
            last.coefficients + reach * (last.coefficients - earlier.coefficients),
            last.intercepts + reach * (last.intercepts - earlier.intercepts),
            last.center,
        )

    @staticmethod
    def _place_of(objective: Objective) -> float:
        l1, l2, others = split_penalties(objective)
        return math.nan if l1 or others or not l2 else math.log(l2)


def _solver(model: Any, examples: Examples, objectives: list[Objective]) -> _Solver:
    optimizer = model._optimizer(objectives[0], examples)
    moments, path = None, _Path()

    def from_the_last(objective: Objective) -> Hyperplane:
        own, last = model._optimizer(objective, examples), path.start_for(objective)
        fitting.check_pairing(objective, own, examples)
        if moments is None:
            fit: fitting.Fit = model._search(examples, [objective], own, last)
        else:
            fit = fitting.fit_products(moments, objective, own, last)
        model._warn_unless_converged(fit.stop, "Raise max_iter, or add a penalty.")
        path.add(objective, fit.plane)
        return fit.plane

    if type(objectives[0].loss) is SquaredError:
        is_narrow = fitting.is_narrow(examples, 10 * len(objectives))
        if type(optimizer) is CoordinateDescent and examples.n_outputs == 1 and is_narrow:
            moments = Products.of_all(examples)
        elif type(optimizer) is Newton and _repays_decomposing(examples, len(objectives)):
            if examples.n_columns > examples.n_rows:
                return _by_row_products(examples, from_the_last) if examples.here else from_the_last
            spectrum = Spectrum.of(examples)
            return lambda objective: spectrum.ridge(split_penalties(objective)[1])
    return from_the_last


def _repays_decomposing(examples: Examples, n_fits: int) -> bool:
    if not examples.is_dense:
        return examples.n_columns <= min(examples.n_rows, 300)
    short, long = sorted((examples.n_rows, examples.n_columns))
    return bool((n_fits - 1) * (3 * long / short + 1) > _FACTORS_IN_A_DECOMPOSITION or short < 100)


def _by_row_products(examples: Examples, otherwise: _Solver) -> _Solver:
    """With more columns than rows, w = X' (X X' + l2 I)^-1 y, and X X' is decomposed."""
    (design, Y, _), has_intercept = examples.whole("X X'"), examples.intercept.is_fitted
    rows, center = least_squares.centered_rows(design, has_intercept)
    shares = design.shares[: len(rows)]
    levels = shares @ Y * has_intercept
    values, vectors = linalg.eigh(least_squares.row_products(rows), driver="evd")
    projections = ((Y - levels) * np.sqrt(shares)[:, None]).T @ vectors

    def solve(objective: Objective) -> Hyperplane:
        l2 = split_penalties(objective)[1]
        if l2 < _LEAST_RELATIVE_STRENGTH * values[-1]:
            return otherwise(objective)
        return Hyperplane.of(projections / (values + l2) @ vectors.T @ rows, levels, center)

    return solve


def _is_penalized(model: Any) -> bool:
    """Without a penalty there may be many optima or none, and the start would choose."""
    strength = model.C if hasattr(model, "C") else model.alpha
    is_on = getattr(model, "penalty", "") is not None
    return isinstance(strength, numbers.Real) and 0 < float(strength) < np.inf and is_on


BY_ALPHA = Sharing(("alpha",), _fit_all, _is_penalized)
BY_C = Sharing(("C",), _fit_all, _is_penalized)
