"""What a subset of the columns costs: by least squares on their covariance, or by any estimator."""

import math
from collections.abc import Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np
from sklearn.base import clone

from tercet.core.arrays import Array, Indices, Matrix, Vector
from tercet.core.deadline import time_is_up
from tercet.core.errors import ParameterError
from tercet.core.kernel import kernel
from tercet.learners.ensembles.members import Inputs, fitted
from tercet.learners.linear.design import Design
from tercet.learners.linear.products import Products
from tercet.learners.refitting import Fold, cut_to, is_ours, paced, take
from tercet.learners.tuning.scoring import Part, Scoring

Subset: TypeAlias = tuple[int, ...]

# With less than this share of its variance left, a column is explained by those before it.
_NOTHING_LEFT = 1e-11


class SubsetCosts(Protocol):
    def with_each(self, chosen: Subset, others: Indices) -> Vector:
        """Return the cost of the chosen columns together with each of the others in turn."""
        ...


class ResidualCosts:
    """The share of the targets' variance that least squares leaves, on the training rows."""

    def __init__(self, design: Design, Y: Matrix) -> None:
        covariance = _covariance(Products.of(design, Y, has_intercept=True))
        self._targets = np.arange(design.n_columns, len(covariance))
        scales = _scales(covariance, design.n_columns)
        self._covariance = covariance * scales * scales[:, None]

    def with_each(self, chosen: Subset, others: Indices) -> Vector:
        columns = np.concatenate([chosen, others, self._targets]).astype(np.int64)
        costs = np.empty(len(chosen) + len(others))
        _residuals(
            self._covariance, columns, len(chosen), np.empty((len(chosen), len(columns))), costs
        )
        return costs[len(chosen) :]

    def with_all_from(self, chosen: Subset, others: Indices) -> Vector:
        """Return for each i the cost of the chosen and others[i:], which no part of them beats."""
        columns = np.concatenate([chosen, others[::-1], self._targets]).astype(np.int64)
        costs = np.empty(len(chosen) + len(others))
        _residuals(
            self._covariance, columns, len(costs), np.empty((len(costs), len(columns))), costs
        )
        return costs[len(chosen) :][::-1]


class HeldOutResidualCosts:
    """The held-out mean squared error of least squares, or minus its R^2, from the moments."""

    def __init__(self, design: Design, y: Vector, folds: Sequence[Fold], as_r2: bool) -> None:
        Y, width = y[:, None], design.n_columns
        whole, trains, tests, units = Products.of(design, Y, True), [], [], []
        scales = _scales(_covariance(whole), width)
        scales[-1] = 1.0
        for train_rows, test_rows in folds:
            test = Products.of(design, Y, True, test_rows)
            if np.all(np.bincount(np.append(train_rows, test_rows), minlength=len(y)) == 1):
                train = Products(whole.gram - test.gram, whole.center, whole.shifts, True)
            else:
                train = Products.of(design, Y, True, train_rows)
            offsets = np.delete(test.means - train.means, width)
            trains.append(_covariance(train))
            tests.append(_covariance(test) + offsets * offsets[:, None])
            units.append(test.covariance[-1, -1] if as_r2 else 1.0)
        self._train, self._test = np.array([trains, tests]) * scales * scales[:, None]
        self._units, self._shift = np.array(units)[:, None], float(as_r2)

    def with_each(self, chosen: Subset, others: Indices) -> Vector:
        own, rest = np.array(chosen, np.int64), np.append(others, -1)
        own_block = self._train[:, own[:, None], own]
        inverse = np.linalg.pinv(own_block, _NOTHING_LEFT, hermitian=True) if chosen else own_block
        slopes = inverse @ self._train[:, own[:, None], rest]

        def left_over(moments: Array) -> tuple[Array, Array]:
            """Return each residual's mean square, and its mean product with the target's."""
            crossed = moments[:, own[:, None], rest]
            unexplained = crossed - moments[:, own[:, None], own] @ slopes
            squares = moments[:, rest, rest] - (slopes * (crossed + unexplained)).sum(axis=1)
            shared = slopes * unexplained[:, :, -1:] + crossed * slopes[:, :, -1:]
            return squares, moments[:, rest, -1] - shared.sum(axis=1)

        squares, products = left_over(self._train)
        steps = products / np.where(squares > _NOTHING_LEFT, squares, np.inf)
        squares, products = left_over(self._test)
        errors = squares[:, -1:] - 2 * steps * products + steps**2 * squares
        with np.errstate(all="ignore"):
            return np.asarray((errors[:, :-1] / self._units).mean(axis=0) - self._shift)


class EstimatorCosts:
    """Minus an estimator's mean score over the folds."""

    def __init__(
        self,
        estimator: Any,
        scoring: Any,
        inputs: Inputs,
        y: Array,
        weights: Vector | None,
        folds: Sequence[Fold],
    ) -> None:
        self._estimator, self._inputs, self._y, self._weights = estimator, inputs, y, weights
        self._scoring, self._folds = Scoring(estimator, scoring), folds
        if self._scoring.is_several:
            raise ParameterError(f"FeatureSelector takes one measure as scoring, got {scoring!r}.")
        self._asked = self._scoring.weighted_by(weights, len(y)).get("score", {})
        self._known: dict[frozenset[int], float] = {}

    def with_each(self, chosen: Subset, others: Indices) -> Vector:
        subsets = [frozenset((*chosen, at)) for at in others.tolist()]
        return np.array(paced(self._cost, subsets, len(self._y) // 4, len(self._folds)))

    def _cost(self, subset: frozenset[int]) -> float:
        if subset not in self._known:
            if time_is_up():
                return math.inf
            inputs = self._inputs.columns(np.array(sorted(subset)))
            self._known[subset] = -float(np.mean([self._score(inputs, *f) for f in self._folds]))
        return self._known[subset]

    def _score(self, inputs: Inputs, train: Indices, test: Indices) -> float:
        member = clone(self._estimator)
        X, X_test = (inputs.rows(rows).for_member(member) for rows in (train, test))
        fitted(member, X, take(self._y, train), take(self._weights, train))
        part = Part(X_test, take(self._y, test), {"score": cut_to(self._asked, test, len(self._y))})
        score = self._scoring(member, part, is_ours(member))["score"]
        if isinstance(score, Exception):
            raise score
        return score


def _covariance(moments: Products) -> Matrix:
    """Return the covariance of the columns and the targets, without the intercept's row."""
    kept = np.delete(np.arange(len(moments.gram)), len(moments.center))
    return moments.covariance[np.ix_(kept, kept)]


def _scales(covariance: Matrix, n_columns: int) -> Vector:
    """Return the factors that give each column, and the targets together, a variance of 1."""
    variances = covariance.diagonal().copy()
    variances[n_columns:] = variances[n_columns:].sum()
    return np.asarray(1 / np.sqrt(np.where(variances > 0, variances, np.inf)))


@kernel
def _residuals(
    covariance: Matrix, columns: Indices, n_pivots: int, factor: Matrix, costs: Vector
) -> None:
    """Regress the targets, which end `columns`, on the others, by a Cholesky factorization.

    costs[i] is the variance left by column i together with the first min(i, n_pivots) columns.
    """
    left = 1.0
    for at in range(len(costs)):
        n_before, variance = min(at, n_pivots), covariance[columns[at], columns[at]]
        for pivot in range(n_before):
            variance -= factor[pivot, at] ** 2
        scale = 1 / math.sqrt(variance) if variance > _NOTHING_LEFT else 0.0
        explained = 0.0
        for other in range(at + 1 if at < n_pivots else len(costs), len(columns)):
            product = covariance[columns[at], columns[other]]
            for pivot in range(n_before):
                product -= factor[pivot, at] * factor[pivot, other]
            if at < n_pivots:
                factor[at, other] = product * scale
            if other >= len(costs):
                explained += (product * scale) ** 2
        costs[at] = max(left - explained, _NOTHING_LEFT)
        if at < n_pivots:
            left -= explained
