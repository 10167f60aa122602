"""Principal component analysis."""

import copy
import math
import numbers
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted

from tercet.core.arrays import Array, Matrix, Vector, kernel_array
from tercet.core.errors import ParameterError
from tercet.core.parameters import check_number
from tercet.core.pool import single_threaded_blas, threads
from tercet.core.sharded import is_dask
from tercet.learners.base import Estimator, as_data_errors
from tercet.learners.blocks import blockwise, is_sharded, learn_blocks
from tercet.learners.embedding import principal_axes
from tercet.learners.embedding.principal_axes import Axes
from tercet.learners.unsupervised import check_choice, expect_rows, generator_of, is_plain
from tercet.learners.weighted_rows import WeightedRows, in_row_order
from tercet.representations.projection import Projection

_SOLVERS = ("auto", "full", "covariance_eigh", "arpack", "randomized")


class PCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):  # type: ignore[misc]
    """Projects rows, dense or sparse, on the directions in which they vary most. Pearson (1901).

    `n_components` is a count, a share of the variance to keep, "mle" for Minka's choice, or None
    for all. With `whiten`, each output has a variance of 1. Rows may be a Dask collection.

    >>> model = PCA(0.9).fit([[0.0, 0.0], [3.0, 4.0], [6.0, 8.0]])
    >>> model.components_.round(3).tolist(), model.transform([[6.0, 8.0]]).round(3).tolist()
    ([[0.6, 0.8]], [[5.0]])
    """

    _takes_sparse = True

    def __init__(
        self,
        n_components: Any = None,
        *,
        copy: bool = True,
        whiten: bool = False,
        svd_solver: str = "auto",
        tol: float = 0.0,
        iterated_power: int | str = "auto",
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.copy = copy
        self.whiten = whiten
        self.svd_solver = svd_solver
        self.tol = tol
        self.iterated_power = iterated_power
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer
        self.random_state = random_state
        self.n_jobs = n_jobs

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the components. Each points the way that makes its largest entry positive."""
        self._fit(X, sample_weight)
        return self

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Find the components, and return the rows' coordinates along them."""
        whole = self._fit(X, sample_weight).whole
        if whole is None or is_sharded(X):
            return self.transform(X)
        return self._coordinates(whole.X).astype(whole.given_type, copy=False)

    def _fit(self, X: Any, sample_weight: Any) -> WeightedRows:
        with threads(self.n_jobs), single_threaded_blas():
            rows = WeightedRows.of_blocks(learn_blocks(self, X, None, sample_weight), _prepared)
            expect_rows(rows.n_rows, 2, "PCA")
            axes = self._axes(rows, max(1, self._checked_count(rows.n_rows, rows.width)))
        size, most = rows.n_counted, min(rows.n_rows, rows.width)
        count, unbiased = self._kept(axes, size), size / (size - 1) if size > 1 else 1.0
        directions, variances = axes.directions[:count], axes.variances[:count]
        largest = directions[np.arange(count), np.abs(directions).argmax(axis=1)]
        directions = kernel_array(directions * np.sign(largest)[:, None])
        self.components_ = directions.astype(rows.given_type, copy=False)
        self.mean_ = axes.mean.astype(rows.given_type, copy=False)
        self.n_components_, self.n_samples_ = count, rows.n_rows
        self.explained_variance_ = variances * unbiased
        self.explained_variance_ratio_ = variances / (axes.total or 1)
        self.singular_values_ = np.sqrt(variances * size)
        has_all = len(axes.variances) == most
        rest = axes.variances[count:].sum() if has_all else max(0, axes.total - variances.sum())
        self.noise_variance_ = float(rest * unbiased / max(1, most - count))
        units = self._units()
        slopes = directions / np.where(units > 0, units, np.inf)[:, None]
        self.representation_ = Projection.of(slopes, np.zeros(count), axes.mean)
        return rows

    def _checked_count(self, n_rows: int, width: int) -> int:
        """Check the parameters, and return how many axes to find."""
        check_choice("svd_solver", self.svd_solver, _SOLVERS)
        check_number("tol", self.tol, "[0, inf)")
        check_number("n_oversamples", self.n_oversamples, "[1, inf)", whole=True)
        if self.iterated_power != "auto":
            check_number("iterated_power", self.iterated_power, "[0, inf)", whole=True)
        asked, most = self.n_components, min(n_rows, width)
        if isinstance(asked, numbers.Integral):
            least = int(self.svd_solver in ("arpack", "randomized"))
            name = f"n_components, for {n_rows} rows of {width} feature(s),"
            check_number(name, asked, f"[{least}, {most}]")
            return int(asked)
        if asked == "mle" and n_rows < width:
            raise ParameterError("n_components='mle' needs at least as many rows as columns.")
        if asked not in (None, "mle"):
            check_number('n_components, unless it is a count, "mle" or None,', asked, "(0, 1)")
        return most

    def _axes(self, rows: WeightedRows, count: int) -> Axes:
        solver, most = self.svd_solver, min(rows.n_rows, rows.width)
        n_iterations = 7 if count < most / 10 else 4
        if self.iterated_power != "auto":
            n_iterations = int(self.iterated_power)
        size = count + self.n_oversamples
        if solver == "auto" and rows.is_dense and _is_too_large(rows, size * n_iterations):
            solver = "randomized" if count < 0.8 * most else solver
        if solver == "randomized":
            generator = generator_of(self.random_state)
            return principal_axes.by_random_range(rows, count, size, n_iterations, generator)
        if solver == "covariance_eigh":
            return principal_axes.by_covariance(rows, count)
        if count < most and (solver == "arpack" or not rows.is_dense):
            return principal_axes.by_lanczos(rows, count, self.tol, generator_of(self.random_state))
        if solver == "full" and rows.is_dense:
            return principal_axes.by_decomposition(rows, count)
        return principal_axes.exactly(rows, count)

    def _kept(self, axes: Axes, n_rows: float) -> int:
        if self.n_components == "mle":
            return principal_axes.likeliest_rank(axes.variances, n_rows)
        if self.n_components is None:
            return len(axes.variances)
        if isinstance(self.n_components, numbers.Integral):
            return int(self.n_components)
        enough = axes.variances.cumsum().searchsorted(self.n_components * axes.total, "right")
        return min(int(enough) + 1, len(axes.variances))

    def _units(self) -> Vector:
        return np.sqrt(self.explained_variance_) if self.whiten else np.ones(self.n_components_)

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    @blockwise
    def transform(self, X: Any) -> Array:
        """Return each row's coordinates along the components."""
        return self._coordinates(X if is_plain(self, X) else self._rows(X))

    def _coordinates(self, rows: Any) -> Array:
        with threads(self.n_jobs):
            if not isinstance(rows, np.ndarray):
                return np.ascontiguousarray(self.representation_.scores(rows), rows.dtype)
            coordinates, is_finite = self.representation_.applied(rows)
        if not is_finite:
            self._rows(rows)  # which says what is wrong
        return coordinates

    def inverse_transform(self, X: Any) -> Array:
        """Return the rows that have these coordinates, and lie in the span of the components."""
        check_is_fitted(self, "representation_")
        if is_dask(X):
            from tercet.cluster.collections import by_shard

            example = self.inverse_transform(np.zeros((1, X.shape[1]), getattr(X, "dtype", None)))
            return by_shard(type(self).inverse_transform, copy.copy(self), X, example)  # type: ignore[no-any-return]
        with as_data_errors():
            floats = [np.float64, np.float32]
            coordinates = check_array(X, dtype=floats, ensure_min_features=0, input_name="X")
        back = Projection.of(self.components_.T * self._units(), self.representation_.center)
        with threads(self.n_jobs):
            return back.applied(coordinates)[0]

    def _model_variances(self) -> tuple[Vector, float]:
        """Return the variances along the components and across them, clear of 0."""
        check_is_fitted(self, "representation_")
        noise = max(self.noise_variance_, 1e-30 * self.explained_variance_.max(initial=0), 1e-300)
        return np.maximum(self.explained_variance_, noise), noise

    def _with_variances(self, along: Vector, across: float) -> Matrix:
        across *= self.n_components_ < self.n_features_in_
        within = self.components_.T * (along - across) @ self.components_
        return np.asarray(within + across * np.eye(self.n_features_in_))

    def get_covariance(self) -> Matrix:
        """Return the covariance under probabilistic PCA. Tipping and Bishop (1999)."""
        return self._with_variances(*self._model_variances())

    def get_precision(self) -> Matrix:
        """Return the inverse of `get_covariance`."""
        along, across = self._model_variances()
        return self._with_variances(1 / along, 1 / across)

    @blockwise
    def score_samples(self, X: Any) -> Vector:
        """Return log p(x) under the normal distribution of `mean_` and `get_covariance`."""
        rows = self._rows(X)
        along, across = self._model_variances()
        deviations = (
            rows if isinstance(rows, np.ndarray) else rows.toarray()
        ) - self.representation_.center
        coordinates = deviations @ self.components_.T
        exponents = np.square(coordinates) @ (1 / along) + np.log(2 * math.pi * along).sum()
        if n_across := self.n_features_in_ - self.n_components_:
            squares = np.square(deviations - coordinates @ self.components_).sum(axis=1)
            exponents += squares / across + n_across * math.log(2 * math.pi * across)
        return np.asarray(-exponents / 2)

    def score(self, X: Any, y: Any = None) -> float:
        """Return the mean of log p(x)."""
        return float(self.score_samples(X).mean())


def _prepared(X: Any) -> Any:
    """Dense rows are read a block at a time, in whatever order they are stored."""
    return X if isinstance(X, np.ndarray) else in_row_order(X)


def _is_too_large(rows: WeightedRows, n_probes: int) -> bool:
    """Compare the multiply-adds of an exact answer with those of so many random probes."""
    short, long = sorted((rows.n_rows, rows.width))
    if long <= 500 or (rows.width <= 1000 and rows.n_rows >= 10 * rows.width):
        return False
    return bool(short * (long / 2 + 5 * short) > 3 * (n_probes + 200) * long)
