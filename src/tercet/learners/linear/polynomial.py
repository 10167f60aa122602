"""Least squares on products of the columns."""

import itertools
import math
from typing import Any

import numpy as np

from tercet.core.arrays import Array, Indices, Matrix, Vector
from tercet.core.errors import ParameterError
from tercet.core.parameters import check_number
from tercet.learners.linear.base import LinearRegressorBase
from tercet.learners.linear.examples import Examples
from tercet.learners.linear.fitting import Fit
from tercet.learners.linear.regressors import squared_error
from tercet.objectives import L2, Objective
from tercet.optimizers import Newton
from tercet.representations.hyperplane import Hyperplane
from tercet.representations.polynomial import Polynomial

_MOST_TERMS = 5000


class PolynomialRegression(LinearRegressorBase):
    """Least squares on all products of up to `degree` columns.

    It fits and predicts with standardized columns, which keeps high degrees accurate. `alpha` is a
    ridge penalty in those terms. `coef_` is for the raw columns to the `powers_`.

    >>> PolynomialRegression(2).fit([[0], [1], [2], [3]], [1, 2, 5, 10]).predict([[4]]).round(6)
    array([17.])
    """

    _takes_sparse = False
    representation_: Any

    def __init__(
        self,
        degree: int = 2,
        *,
        alpha: float = 0.0,
        interaction_only: bool = False,
        fit_intercept: bool = True,
        n_jobs: int | None = None,
    ) -> None:
        self.degree = degree
        self.alpha = alpha
        self.interaction_only = interaction_only
        self.fit_intercept = fit_intercept
        self.n_jobs = n_jobs

    @classmethod
    def pairings(cls) -> dict[str, list[str]]:
        return {"SquaredError": ["Newton"], "SquaredError + L2": ["Newton"]}

    @property
    def powers_(self) -> Indices:
        """Return each term's power of each column."""
        polynomial = self.representation_
        powers = np.zeros((len(polynomial.parents) + 1, self.n_features_in_), np.int64)
        for term, (parent, factor) in enumerate(
            zip(polynomial.parents, polynomial.factors, strict=True)
        ):
            powers[term] = powers[parent]
            powers[term, factor] += 1
        return powers[:-1]

    def _objectives(self, total_weight: float, n_outputs: int) -> list[Objective]:
        check_number("alpha", self.alpha, "[0, inf)")
        return [squared_error(L2(self.alpha / total_weight))]

    def _optimizer(self, objective: Objective, examples: Examples) -> Any:
        return Newton(tol=1e-15)  # expanding into raw powers magnifies every rounding error

    def _fit(self, examples: Examples, start: Hyperplane | None = None) -> Fit:
        centered = examples.centered()
        scale = np.sqrt(centered.spread.squares)
        parents, factors = self._products(examples.n_columns)
        flat = Hyperplane.of(np.zeros(len(parents)), 0.0)
        basis = Polynomial(centered.center, np.where(scale > 0, scale, 1.0), parents, factors, flat)
        fit = super()._fit(examples.with_rows(basis.terms))
        self.representation_ = Polynomial(basis.center, basis.scale, parents, factors, fit.plane)
        return fit

    def _products(self, n_columns: int) -> tuple[Indices, Indices]:
        check_number("degree", self.degree, "[1, 100]", whole=True)
        choose: Any = itertools.combinations_with_replacement
        choose = itertools.combinations if self.interaction_only else choose
        every = (term for size in range(self.degree) for term in choose(range(n_columns), size + 1))
        places = {term: at for at, term in enumerate(itertools.islice(every, _MOST_TERMS + 1))}
        if len(places) > _MOST_TERMS:
            raise ParameterError(
                f"Degree {self.degree} in {n_columns} columns makes more than {_MOST_TERMS:,} "
                "terms. Lower the degree, or use SVR with a polynomial kernel."
            )
        parents = [places.get(term[:-1], -1) for term in places]
        return np.array(parents), np.array([term[-1] for term in places])

    @property
    def _plane(self) -> Hyperplane:
        """Return the same polynomial as a hyperplane over products of the raw columns."""
        plane = super()._plane.plane  # type: ignore[attr-defined]
        standard = np.column_stack([plane.coefficients, plane.intercepts])
        raw: Array = standard @ self._to_terms(plane.center).T
        return Hyperplane.of(raw[:, 1:], raw[:, 0])

    def _to_terms(self, center: Vector) -> Matrix:
        polynomial, powers = self.representation_, self.powers_
        powers = np.vstack([np.zeros_like(powers[0]), powers])
        # By the binomial theorem, column by column: [raw term, standardized term].
        expansion = np.ones((len(powers),) * 2)
        for own, middle, scale in zip(powers.T, polynomial.center, polynomial.scale, strict=True):
            sizes = range(own.max() + 1)
            table = [
                [
                    math.comb(high, low) * (-middle) ** max(high - low, 0) / scale**high
                    for high in sizes
                ]
                for low in sizes
            ]
            expansion *= np.array(table)[np.ix_(own, own)]
        return expansion @ super()._to_terms(center)

    def _term_names(self) -> list[str]:
        def spelled(powers: Indices) -> str:
            pairs = zip(self.schema_.names, powers.tolist(), strict=True)
            return " ".join(name + f"^{power}" * (power > 1) for name, power in pairs if power)

        return list(map(spelled, self.powers_))
