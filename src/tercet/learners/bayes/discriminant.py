"""Discriminant analysis: a Gaussian for each class, with one shared covariance or one each."""

import warnings
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from tercet.core.arrays import Array, Indices, Matrix, Vector, kernel_array
from tercet.core.errors import DataError, ParameterError, listing, suggestion
from tercet.core.parameters import check_number
from tercet.core.pool import parallel_map, single_threaded_blas
from tercet.learners.bayes.classes import Classes
from tercet.learners.bayes.covariance import (
    CovarianceRecipe,
    finite,
    shrunk,
    spreads_of,
    whitener_if_regular,
)
from tercet.learners.bayes.rule import Assignable, GenerativeClassifier, priors_of
from tercet.learners.blocks import blockwise
from tercet.learners.late_checks import CheckedLate
from tercet.learners.supervised import ScoringClassifier
from tercet.representations.gaussians import Gaussians, whitener_of
from tercet.representations.hyperplane import Hyperplane

# Rounding leaves eigenvalues of up to about this size in a singular matrix of correlations.
_ROUNDING = 1e-12


class _Discriminant(GenerativeClassifier, ScoringClassifier):
    _solvers: tuple[str, ...]

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from X and y."""
        if self.solver not in self._solvers:
            advice = suggestion(str(self.solver), self._solvers)
            raise ParameterError(f"There is no solver {self.solver!r}. {advice}")
        check_number("tol", self.tol, "[0, inf)")
        recipe = CovarianceRecipe(self.shrinkage, self.covariance_estimator)
        data = self._learn_rows(X, y, sample_weight)
        self.priors_ = priors_of(self.priors, data.counts)
        with np.errstate(invalid="ignore"):
            self.means_ = finite(data.moments().means)
        self.__dict__.pop("covariance_", None)
        with single_threaded_blas():
            self._fit_gaussians(data, recipe)
        return self

    def _fit_gaussians(self, data: Classes, recipe: CovarianceRecipe) -> None:
        raise NotImplementedError


class LinearDiscriminantAnalysis(
    ClassNamePrefixFeaturesOutMixin,  # type: ignore[misc]
    TransformerMixin,  # type: ignore[misc]
    CheckedLate,
    _Discriminant,
):
    """Gaussian classes that share one covariance, so the boundaries are flat. Fisher (1936).

    `transform` projects rows on the directions that best part the classes. `shrinkage` is a share
    from 0 to 1, or "auto" for that of Ledoit and Wolf. Every `solver` takes both, and runs the
    same code: it only chooses scikit-learn's conventions for the fitted attributes.

    >>> X, y = [[0, 0], [1, 1], [1, 0], [4, 0], [5, 1], [5, 0]], [0, 0, 0, 1, 1, 1]
    >>> model = LinearDiscriminantAnalysis().fit(X, y)
    >>> model.predict([[2, 0], [3, 0]]).tolist(), model.transform(X).shape
    ([0, 1], (6, 1))
    """

    _solvers = ("svd", "lsqr", "eigen")
    coef_, intercept_ = Assignable(), Assignable()

    def __init__(
        self,
        solver: str = "svd",
        shrinkage: float | str | None = None,
        priors: Any = None,
        n_components: int | None = None,
        store_covariance: bool = False,
        tol: float = 1e-4,
        covariance_estimator: Any = None,
        *,
        costs: Any = None,
    ) -> None:
        self.solver = solver
        self.shrinkage = shrinkage
        self.priors = priors
        self.n_components = n_components
        self.store_covariance = store_covariance
        self.tol = tol
        self.covariance_estimator = covariance_estimator
        self.costs = costs

    @blockwise
    def transform(self, X: Any) -> Matrix:
        """Project rows on the discriminant directions, in units of the spread within classes."""
        rows = self._rows(X)
        return self._unless_gapped(self.projection_.scores(rows), X)

    @blockwise
    def decision_function(self, X: Any) -> Array:
        """Return X @ coef_.T + intercept_, which for two classes is the second's log odds."""
        scores = super().decision_function(X)
        if self.solver == "svd" or len(self.classes_) == 2:
            return scores
        return Hyperplane.of(self.coef_, self.intercept_).scores(self._rows(X))

    def _take(self, name: str) -> None:
        self.representation_ = Hyperplane.of(self.coef_, self.intercept_)

    @property
    def _n_features_out(self) -> int:
        return self.projection_.n_outputs

    def _fit_gaussians(self, data: Classes, recipe: CovarianceRecipe) -> None:
        most = min(len(data.counts) - 1, self.n_features_in_)
        if self.n_components is not None:
            name = "n_components, which is at most min(n_features, n_classes - 1),"
            check_number(name, self.n_components, f"[1, {most}]", whole=True)
        if data.n_rows <= np.count_nonzero(data.counts) and recipe.estimator is None:
            raise DataError("Each class has 1 sample, which shows no spread within the classes.")
        whitener = self._whiten(data, recipe)
        self.xbar_ = self.priors_ @ self.means_
        whitened_means = (self.means_ - self.xbar_) @ whitener
        slopes, intercepts = whitened_means @ whitener.T, -(whitened_means**2).sum(axis=1) / 2
        self._apply_rule(self.priors_, Hyperplane.of(slopes, intercepts, self.xbar_))
        linear = self.representation_
        assert isinstance(linear, Hyperplane)
        slopes, intercepts = linear.coefficients.copy(), linear.origin_intercepts.copy()
        if self.solver != "svd" and len(data.counts) > 2:  # scores about the origin, not the mean
            slopes = self.means_ @ whitener @ whitener.T
            intercepts = self.posterior_.log_priors - (slopes * self.means_).sum(1) / 2
        self.__dict__.update(coef_=slopes, intercept_=intercepts)
        if self.solver == "eigen":
            between = whitener.T @ (recipe.total(data) - self.covariance_) @ whitener
            gains, directions = (part[..., ::-1] for part in np.linalg.eigh(between))
        else:
            weighted = np.sqrt(self.priors_)[:, None] * whitened_means
            _, roots, axes = np.linalg.svd(weighted, full_matrices=False)
            gains, directions = roots**2, axes[roots > self.tol * roots.max(initial=0)].T
        self.scalings_ = whitener @ directions
        kept = self.scalings_.T[: self.n_components or most]
        self.explained_variance_ratio_ = gains[: self.n_components or most] / (gains.sum() or 1.0)
        center = None if self.solver == "eigen" else self.xbar_
        self.projection_ = Hyperplane.of(kept, np.zeros(len(kept)), center)

    def _whiten(self, data: Classes, recipe: CovarianceRecipe) -> Matrix:
        """Return the W (features, rank) for which (x - mean) @ W is standard normal.

        Directions in which no class varies are left out. `covariance_factor_` is W's inverse.
        """
        shares = data.counts / data.counts.sum() if self.solver == "svd" else self.priors_
        least, width = max(self.tol**2, _ROUNDING), self.n_features_in_
        if self.solver == "svd" and self.store_covariance:
            self.covariance_ = recipe.pooled(data, self.means_, self.priors_)
        if self.solver == "svd" and recipe.is_plain and data.here and data.n_rows < width:
            # The rows' products with each other have the same eigenvalues, in a smaller matrix.
            deviations = data.here.deviations(self.means_, np.arange(data.n_rows))
            deviations /= data.counts.sum() ** 0.5
            spreads = spreads_of(finite(np.einsum("ij,ij->j", deviations, deviations)))
            deviations /= spreads
            variances, axes = np.linalg.eigh(deviations @ deviations.T)
            variances, axes = variances[variances > least], axes[:, variances > least]
            factor = axes.T @ deviations
            self.covariance_factor_ = factor * spreads
            return np.asarray((factor / spreads).T / variances)
        covariance = recipe.pooled(data, self.means_, shares)
        if self.solver != "svd":
            self.covariance_ = covariance
        varies = np.flatnonzero(covariance.diagonal() > 0)
        spreads = np.sqrt(covariance.diagonal()[varies])
        correlation = covariance[varies][:, varies] / spreads / spreads[:, None]
        inverse = whitener_if_regular(correlation, least) if len(varies) else None
        if inverse is None:
            variances, axes = np.linalg.eigh(correlation)
            inverse = (axes[:, variances > least] / np.sqrt(variances[variances > least])).T
        whitener = np.zeros((width, len(inverse)))
        whitener[varies] = (inverse / spreads).T
        self.covariance_factor_ = whitener.T @ covariance
        return whitener

    def _draw(self, which: Indices, generator: np.random.RandomState) -> Matrix:
        noise = generator.standard_normal((len(which), len(self.covariance_factor_)))
        return np.asarray(self.means_[which] + noise @ self.covariance_factor_)


class QuadraticDiscriminantAnalysis(_Discriminant):
    """Gaussian classes with a covariance each, so the boundaries are quadratic.

    `reg_param` moves each covariance that share of the way to the identity, and `shrinkage` to a
    sphere of its own size. Where a class does not vary at all in some direction, it gets a variance
    there of `tol` times the columns' own, with a warning.

    >>> X, y = [[-1], [0], [1], [-9], [0], [9]], ["narrow"] * 3 + ["wide"] * 3
    >>> QuadraticDiscriminantAnalysis().fit(X, y).predict([[-5], [0], [5]]).tolist()
    ['wide', 'narrow', 'wide']
    """

    _solvers = ("svd", "eigen")

    def __init__(
        self,
        *,
        solver: str = "svd",
        shrinkage: float | str | None = None,
        priors: Any = None,
        reg_param: float = 0.0,
        store_covariance: bool = False,
        tol: float = 1e-4,
        covariance_estimator: Any = None,
        costs: Any = None,
    ) -> None:
        self.solver = solver
        self.shrinkage = shrinkage
        self.priors = priors
        self.reg_param = reg_param
        self.store_covariance = store_covariance
        self.tol = tol
        self.covariance_estimator = covariance_estimator
        self.costs = costs

    @property
    def scalings_(self) -> list[Vector]:
        """Each class's variances along its principal axes, largest first."""
        return [
            np.linalg.svd(part, compute_uv=False)[::-1] ** -2 for part in self._gaussians.whiteners
        ]

    @property
    def rotations_(self) -> list[Matrix]:
        """Each class's principal axes, as columns."""
        return [np.linalg.svd(part)[2][::-1].T for part in self._gaussians.whiteners]

    @property
    def _gaussians(self) -> Gaussians:
        assert isinstance(self.posterior_.likelihood, Gaussians)
        return self.posterior_.likelihood

    @blockwise
    def decision_function(self, X: Any) -> Array:
        """Return log p(x, class) without its factors of 2 pi, or for two classes the log odds."""
        scores = super().decision_function(X)
        return scores if scores.ndim == 1 else scores + self.n_features_in_ * np.log(2 * np.pi) / 2

    def _fit_gaussians(self, data: Classes, recipe: CovarianceRecipe) -> None:
        check_number("reg_param", self.reg_param, "[0, 1]")
        covariances = [
            shrunk(part, self.reg_param, 1.0) for part in recipe.by_class(data, self.means_)
        ]
        if self.store_covariance:
            self.covariance_ = covariances
        pooled = data.counts @ [part.diagonal() for part in covariances] / data.counts.sum()
        pooled = np.where(pooled > 0, pooled, np.ptp(self.means_, axis=0) ** 2)

        def whiten(covariance: Matrix) -> tuple[Matrix, bool]:
            spreads = spreads_of(np.where(covariance.diagonal() > 0, covariance.diagonal(), pooled))
            correlation = covariance / spreads / spreads[:, None]
            if (whitener := whitener_if_regular(correlation, _ROUNDING)) is not None:
                return whitener / spreads, False
            spreads = spreads_of(pooled)
            variances, axes = np.linalg.eigh(covariance / spreads / spreads[:, None])
            rounding = _ROUNDING * max(1.0, variances[-1])
            variances[variances < rounding] = max(self.tol, rounding)
            return whitener_of(axes * variances @ axes.T) / spreads, True

        nanoseconds = len(covariances) * len(pooled) ** 3 / 20
        whiteners, are_singular = zip(*parallel_map(whiten, covariances, nanoseconds), strict=True)
        if len(singular := self.classes_[np.array(are_singular) & (data.counts > 0)]):
            warnings.warn(
                f"Columns are collinear or constant within the classes {listing(singular.tolist())}"
                ", so their probabilities will be extreme. Set reg_param or shrinkage.",
                stacklevel=3,
            )
        self._apply_rule(self.priors_, Gaussians(self.means_, kernel_array(whiteners)))

    def _draw(self, which: Indices, generator: np.random.RandomState) -> Matrix:
        return self._gaussians.draw(which, generator)
