"""Training the machines of one model: a regressor, two classes, or each pair of many classes."""

import itertools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tercet.core.arrays import Array, Indices, Vector, kernel_array
from tercet.core.pool import parallel_map, single_threaded_blas
from tercet.learners.svm.gram import Grams
from tercet.objectives import Loss
from tercet.optimizers.base import Stop
from tercet.optimizers.linear_dual import LinearDual, suits_newton
from tercet.optimizers.quadratic_program import QuadraticProgram, dual_of
from tercet.representations.base import Representation
from tercet.representations.hyperplane import Hyperplane
from tercet.representations.kernel_expansion import KernelExpansion, KernelFunction, OneVersusOne
from tercet.representations.sparse_rows import SparseRows
from tercet.tables.features import Target

# Newton's method stops on the duality gap. This share of `tol` is about as strict as pair steps.
_GAP_PER_TOLERANCE = 1e-3


class Machine(NamedTuple):
    """One solved dual. A linear machine's intercept is for centred rows, and it has `slopes`."""

    support: Indices
    coefficients: Vector
    intercept: float
    slopes: Vector | None = None
    stop: Stop = "converged"
    n_iterations: int = 0


class Fit(NamedTuple):
    """`support` holds the training row of each of the expansion's vectors."""

    representation: Representation
    expansion: KernelExpansion
    support: Indices
    machines: list[Machine]


@dataclass(frozen=True)
class Recipe:
    """Minimize |w|^2 / 2 + C times the weighted sum of the loss."""

    function: KernelFunction
    loss: Loss
    C: float
    optimizer: QuadraticProgram
    cache_bytes: float

    def fit(self, X: Any, target: Target) -> Fit:
        costs = self.C * (np.ones(len(target.y)) if target.weights is None else target.weights)
        groups = target.y.astype(np.int64) if target.n_classes else np.zeros(len(costs), np.int64)
        center, rows = np.zeros(X.shape[1]), X
        if self.function.kind == "linear" and isinstance(X, np.ndarray):
            center = X.mean(axis=0, dtype=np.float64)
            rows = X - center
        machines = self._solve_all(rows, target, costs, groups)
        support, terms = _terms(machines, groups, max(1, target.n_classes))
        intercepts = np.array([machine.intercept for machine in machines])
        margins: Representation | None = None
        if self.function.kind == "linear":
            margins = Hyperplane.of(
                np.array([each.slopes for each in machines]), intercepts, center
            )
            intercepts = margins.origin_intercepts
        vectors = support_vectors(self.function, X, support)
        expansion = KernelExpansion(X.shape[1], self.function, vectors, *terms, intercepts)
        margins = margins or expansion
        whole = OneVersusOne(margins, target.n_classes) if target.n_classes > 2 else margins
        return Fit(whole, expansion, support, machines)

    def _solve_all(self, X: Any, target: Target, costs: Vector, groups: Indices) -> list[Machine]:
        is_linear, optimizer = self.function.kind == "linear", self.optimizer
        grams = (
            None if is_linear and suits_newton(X) else Grams(self.function, X, costs, optimizer.tol)
        )

        def solve(rows: Indices, y: Vector) -> Machine:
            dual = dual_of(self.loss, y, costs[rows])
            if target.n_classes and y.sum() in (0, len(y)):  # a class with no rows always loses
                slopes = np.zeros(X.shape[1]) if is_linear else None
                return Machine(rows[:0], y[:0], dual.targets[:1].sum(), slopes)
            if grams:
                found = optimizer.minimize_dual(dual, grams.of(rows, self.cache_bytes))
                coefficients = found.solution[:-1]
                slopes = combination(coefficients, X[rows]) if is_linear else None
            else:
                search = LinearDual(X[rows], dual)
                found = search.run(_GAP_PER_TOLERANCE * optimizer.tol, optimizer.max_iter)
                coefficients, slopes = search.coefficients, found.solution[:-1]
            used = coefficients.nonzero()[0]
            ending = found.stop, found.n_iterations
            return Machine(rows[used], coefficients[used], found.solution[-1], slopes, *ending)

        counted = costs.nonzero()[0]
        if target.n_classes <= 2:
            return [solve(counted, target.y[counted])]
        members = [counted[groups[counted] == label] for label in range(target.n_classes)]

        def solve_pair(pair: tuple[Indices, Indices]) -> Machine:
            return solve(np.concatenate(pair), np.repeat([1.0, 0.0], list(map(len, pair))))

        return parallel_map(solve_pair, list(itertools.combinations(members, 2)), len(counted) ** 2)


def support_vectors(function: KernelFunction, X: Any, support: Indices) -> Array | SparseRows:
    if function.kind == "precomputed":
        return support
    return kernel_array(X[support]) if isinstance(X, np.ndarray) else SparseRows.of(X[support])


def combination(coefficients: Vector, rows: Any) -> Vector:
    with single_threaded_blas():
        return np.asarray(coefficients @ rows, np.float64)


def _terms(
    machines: list[Machine], groups: Indices, n_groups: int
) -> tuple[Indices, tuple[Array, Indices, Indices]]:
    """Return the support, by group, and the coefficients, bounds and outputs of its expansion."""
    support = np.unique(np.concatenate([machine.support for machine in machines]))
    support = support[groups[support].argsort(kind="stable")]
    place = np.empty(len(groups), np.int64)
    place[support] = np.arange(len(support))
    coefficients = np.zeros((max(1, n_groups - 1), len(support)))
    outputs = np.zeros((n_groups, len(coefficients)), np.int64)
    # A class has a term for each rival: the rival's position among the other classes.
    pairs = list(itertools.combinations(range(n_groups), 2))
    for index, (own, rival) in enumerate(pairs):
        outputs[own, rival - 1] = outputs[rival, own] = index
    for (own, rival), machine in zip(pairs or [(0, 1)], machines, strict=True):
        terms = np.where(groups[machine.support] == own, rival - 1, own)
        coefficients[terms, place[machine.support]] = machine.coefficients
    bounds = np.searchsorted(groups[support], np.arange(n_groups + 1))
    return support, (coefficients, bounds, outputs)
