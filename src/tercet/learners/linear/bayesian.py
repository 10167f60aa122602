"""Linear models with a posterior over their coefficients, under a Gaussian prior."""

import math
from typing import Any

import numpy as np
from scipy import linalg
from sklearn.utils import Tags, check_random_state

from tercet.core.arrays import Array, Matrix
from tercet.core.errors import DataError
from tercet.core.parameters import check_number
from tercet.learners.blocks import blockwise
from tercet.learners.linear.base import (
    LinearClassifierBase,
    LinearModel,
    LinearRegressorBase,
)
from tercet.learners.linear.examples import Examples
from tercet.learners.linear.problem import LinearProblem
from tercet.learners.linear.spectrum import Spectrum
from tercet.objectives import L2, LogLoss
from tercet.optimizers import Newton
from tercet.optimizers.base import Stop
from tercet.representations.hyperplane import Hyperplane
from tercet.representations.uncertain_hyperplane import UncertainHyperplane

_MOST_PARAMETERS = 4000
# A faint hyperprior, which keeps a precision finite where the data would send it to infinity.
_FAINT = 2e-6


class _Bayesian(LinearModel):
    """The coefficients' prior is N(0, 1 / prior_precision), and the intercept's is flat.

    A precision of None is chosen to maximize the evidence (MacKay, 1992). `coef_` is the posterior
    mean and `coef_covariance_` its covariance.
    """

    representation_: UncertainHyperplane
    prior_precision: float | None
    max_iter: int
    tol: float

    @property
    def coef_covariance_(self) -> Matrix:
        """Return the covariance of `coef_.ravel()`."""
        factor = self.representation_.factor[:, :-1].reshape(self._plane.coefficients.size, -1)
        return np.asarray(factor @ factor.T)

    def sample_posterior(self, n_samples: int = 1, random_state: Any = None) -> tuple[Array, Array]:
        """Draw values of `coef_` and of `intercept_`, each stacked along a new first axis."""
        check_number("n_samples", n_samples, "[1, inf)", whole=True)
        shapes = self.coef_.shape, np.shape(self.intercept_)
        generator = np.random.default_rng(check_random_state(random_state).randint(2**31))
        planes = [self.representation_.sample(generator) for _ in range(n_samples)]
        return (
            np.reshape([plane.coefficients for plane in planes], (-1, *shapes[0])),
            np.reshape([plane.origin_intercepts for plane in planes], (-1, *shapes[1])),
        )

    def _check(self, examples: Examples, *precisions: str) -> None:
        check_number("max_iter", self.max_iter, "[1, inf)", whole=True)
        check_number("tol", self.tol, "[0, inf)")
        for name in precisions:
            if getattr(self, name) is not None:
                check_number(name, getattr(self, name), "(0, inf)")
        if (size := examples.n_outputs * examples.n_columns) > _MOST_PARAMETERS:
            raise DataError(
                f"{type(self).__name__} keeps a full covariance, for at most {_MOST_PARAMETERS:,} "
                f"coefficients, but there are {size:,}. Use fewer columns, or a penalized model."
            )

    def _keep(self, posterior: UncertainHyperplane, link: str, stop: Stop) -> None:
        self._adopt(posterior, link)
        self.information_ = "this model has a posterior: see coef_covariance_ and sample_posterior"
        self._warn_unless_converged(stop, "Raise max_iter.")


class BayesianLinearRegression(_Bayesian, LinearRegressorBase):
    """y ~ N(x w + b, 1 / noise_precision), whose posterior is Gaussian exactly. Bishop (2006), 3.3.

    The prior is w ~ N(0, 1 / prior_precision). A precision of None is chosen from the data.

    >>> model = BayesianLinearRegression(prior_precision=2.0, noise_precision=1.0)
    >>> mean, deviation = model.fit([[-1], [1]], [0, 4]).predict([[0], [9]], return_std=True)
    >>> mean.round(3).tolist(), deviation.round(3).tolist()
    ([2.0, 11.0], [1.225, 4.664])
    """

    def __init__(
        self,
        prior_precision: float | None = None,
        noise_precision: float | None = None,
        *,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        tol: float = 1e-6,
        n_jobs: int | None = None,
    ) -> None:
        self.prior_precision = prior_precision
        self.noise_precision = noise_precision
        self.fit_intercept = fit_intercept
        self.max_iter = max_iter
        self.tol = tol
        self.n_jobs = n_jobs

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = False
        return tags

    @classmethod
    def pairings(cls) -> dict[str, list[str]]:
        return {"SquaredError + L2": ["Newton"]}

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Return the predictive mean, and if asked its standard deviation, noise included."""
        means = super().predict(X)
        return (means, self._deviations(X)) if return_std else means

    @blockwise
    def _deviations(self, X: Any) -> Array:
        variances = self.representation_.variances(self._rows(X))[:, 0]
        return np.asarray(np.sqrt(variances + 1 / self.noise_precision_))

    def _has_columns(self, y: Any) -> bool:
        return False

    def _fit(self, examples: Examples, start: Hyperplane | None = None) -> Any:
        self._check(examples, "prior_precision", "noise_precision")
        spectrum = Spectrum.of(examples)
        n_rows, slopes = examples.total_weight, spectrum.slopes[0]
        sizes, unexplained = n_rows * spectrum.variances, n_rows * max(spectrum.mean_squares[0], 0)
        variance = (unexplained + sizes @ slopes**2) / n_rows or 1.0
        slope_square = variance / (spectrum.variances.sum() or 1.0)
        prior, noise = (
            self.prior_precision or 1 / slope_square,
            self.noise_precision or 1 / variance,
        )
        stop: Stop = "iterations"
        for self.n_iter_ in range(1, self.max_iter + 1):  # noqa: B020
            kept = sizes / (sizes + prior / noise)
            n_determined, last = kept.sum(), (prior, noise, kept)
            squares = unexplained + sizes @ np.square((1 - kept) * slopes)
            freedom = max(n_rows - self.fit_intercept - n_determined, 0)
            length = np.square(kept * slopes).sum()
            prior = self.prior_precision or (n_determined + _FAINT) / (
                length + _FAINT * slope_square
            )
            noise = self.noise_precision or (freedom + _FAINT) / (squares + _FAINT**2 * variance)
            change = np.abs(sizes / (sizes + prior / noise) - last[2]).max()
            if max(change, abs(1 / noise - 1 / last[1]) / variance) <= self.tol:
                stop = "converged"
                break
        self.prior_precision_, self.noise_precision_ = float(prior), float(noise)
        precisions, level_precision = prior + noise * sizes, noise * n_rows
        plane = spectrum.ridge(prior / level_precision)
        fitted = noise * sizes / precisions * slopes
        misfit = (
            noise * (unexplained + sizes @ np.square(slopes - fitted)) + prior * fitted @ fitted
        )
        self.log_evidence_ = (
            float(
                np.log(prior / precisions).sum()
                + (n_rows - self.fit_intercept) * math.log(noise / (2 * math.pi))
                - self.fit_intercept * math.log(n_rows)
                - misfit
            )
            / 2
        )
        factor = np.zeros((1, len(precisions) + 1, len(precisions) + 1))
        factor[0, :-1, :-1] = spectrum.directions.T / np.sqrt(precisions)
        factor[0, -1, -1] = self.fit_intercept / math.sqrt(level_precision)
        self._keep(UncertainHyperplane(plane, factor, False), "identity", stop)


class BayesianLogisticRegression(_Bayesian, LinearClassifierBase):
    """Logistic regression whose posterior is taken as the Gaussian at its mode. Bishop (2006), 4.5.

    The prior is w ~ N(0, 1 / prior_precision), and None chooses it from the data. Probabilities
    are averaged over the posterior, so they are less sure far from the training rows.

    >>> model = BayesianLogisticRegression(1.0).fit([[0], [1], [2], [3]], [0, 0, 1, 1])
    >>> model.predict_proba([[3], [30]])[:, 1].round(2).tolist()
    [0.73, 0.89]
    """

    def __init__(
        self,
        prior_precision: float | None = None,
        *,
        fit_intercept: bool = True,
        class_weight: Any = None,
        max_iter: int = 100,
        tol: float = 1e-3,
        n_jobs: int | None = None,
    ) -> None:
        self.prior_precision = prior_precision
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.max_iter = max_iter
        self.tol = tol
        self.n_jobs = n_jobs

    @classmethod
    def pairings(cls) -> dict[str, list[str]]:
        return {"LogLoss + L2": ["Newton"]}

    def score_distribution(self, X: Any) -> tuple[Array, Array]:
        """Return the posterior mean and standard deviation of each row's logits."""
        return self._logits(X, are_deviations=False), self._logits(X, are_deviations=True)

    @blockwise
    def _logits(self, X: Any, are_deviations: bool) -> Array:
        rows, posterior = self._finite_rows(X), self.representation_
        found = (
            np.sqrt(posterior.variances(rows)) if are_deviations else posterior.mean.scores(rows)
        )
        return found[:, 0] if posterior.n_outputs == 1 else found

    def _fit(self, examples: Examples, start: Hyperplane | None = None) -> Any:
        self._check(examples, "prior_precision")
        examples = examples.centered()
        n_rows, n_outputs = examples.total_weight, examples.n_outputs
        means, squares = examples.spread
        typical = np.mean(squares - self.fit_intercept * means**2) or 1.0
        prior, last_mismatch = self.prior_precision or typical, None
        stop: Stop = "iterations"
        for self.n_iter_ in range(1, self.max_iter + 1):  # noqa: B020
            objective = LogLoss() + L2(prior / n_rows)
            fit = self._search(examples, [objective], Newton(tol=1e-8), start)
            problem = LinearProblem(examples, objective)
            start, self.prior_precision_ = fit.plane, float(prior)
            factor = _covariance_factor(problem, start) / math.sqrt(n_rows)
            n_slopes = max(1, n_outputs - 1) * np.count_nonzero(problem.multipliers[:-1])
            n_determined = max(n_slopes - prior * np.square(factor[:, :-1]).sum(), 0)
            length = np.square(start.coefficients).sum()
            # The evidence is stationary where these two agree.
            wanted, found = n_determined + _FAINT, prior * (length + _FAINT / typical)
            if self.prior_precision or fit.stop != "converged" or abs(wanted - found) <= self.tol:
                stop = fit.stop
                break
            mismatch, pace = math.log(wanted / found), 1.0
            if last_mismatch:  # the secant method, on the log of the precision
                step, before = last_mismatch
                pace = (
                    min(max(step / (before - mismatch or 1e-9), 0.5), 10)
                    if mismatch / before < 1
                    else 3
                )
            step = min(max(pace * mismatch, -3), 3)
            prior, last_mismatch = prior * math.exp(step), (step, mismatch)
        assert start is not None
        factor[:, -1] += (start.center - examples.center) @ factor[:, :-1]  # to the plane's centre
        self._keep(UncertainHyperplane(start, factor, True), "logit", stop)


def _covariance_factor(problem: LinearProblem, mode: Hyperplane) -> Array:
    """Return F (outputs, columns + 1, draws) such that F F' is the inverse Hessian at the mode."""
    hessian = problem.hessian(problem.parameters_of(mode))
    matrix = hessian.gauged(hessian.matrix())
    diagonal = matrix.reshape(-1)[:: len(matrix) + 1]
    diagonal += np.where(diagonal > 0, 1e-13 * diagonal, 1.0)
    inverse = linalg.lapack.dtrtri(linalg.cholesky(matrix, check_finite=False))[0]
    factor = inverse.reshape(problem.n_outputs, -1, len(matrix)) * problem.multipliers[:, None]
    # What all classes' scores share has no bearing on the probabilities.
    return np.ascontiguousarray(factor - factor.mean(axis=0) if problem.n_outputs > 1 else factor)
