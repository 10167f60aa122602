"""Linear models that choose their penalty's strength. Their parameters are scikit-learn's."""

import copy
import numbers
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import is_classifier
from sklearn.metrics import check_scoring
from sklearn.model_selection import check_cv
from sklearn.utils import Tags

from tercet.core.arrays import Array, Indices, Matrix, Vector
from tercet.core.errors import DataError, ParameterError
from tercet.core.parameters import check_number
from tercet.core.pool import parallel_map
from tercet.learners.base import as_data_errors, checked_weights
from tercet.learners.blocks import is_sharded
from tercet.learners.linear import fitting
from tercet.learners.linear.base import LinearModel, LinearRegressorBase
from tercet.learners.linear.classifiers import LogisticBase, l1_ratio_of, penalized
from tercet.learners.linear.design import Design
from tercet.learners.linear.examples import Examples, Training
from tercet.learners.linear.fitting import Fit
from tercet.learners.linear.least_squares import MomentProblem, Moments
from tercet.learners.linear.regressors import squared_error
from tercet.learners.linear.row_losses import RowLoss
from tercet.learners.linear.spectrum import Spectrum, left_out_residuals
from tercet.objectives import L1, L2, LogLoss, Objective, SquaredError
from tercet.objectives.base import link_of
from tercet.optimizers import CoordinateDescent
from tercet.representations.hyperplane import Hyperplane
from tercet.tables.splits import Split

_MOST_GRAM_COLUMNS = 2000


class _CrossValidated(LinearModel):
    """`cv` is a number of folds, a scikit-learn splitter, or a list of (train, held-out) rows."""

    cv: Any

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Choose the strength and fit all rows with it. `groups` goes to the splitter."""
        if is_sharded(X):
            name = type(self).__name__
            raise ParameterError(
                f"{name} needs all the rows in one process, so it cannot fit shards. "
                f"{name.removesuffix('CV')} can."
            )
        with self._fitting():
            training = self._training(X, y, sample_weight)
            if isinstance(self, LinearRegressorBase):
                self._learn_layout(y, training.n_outputs)
            else:
                given = checked_weights(sample_weight, len(training.y))
                training = training._replace(scoring_weights=given)
            self._choose(training.without_weightless(), lambda: self._splits(training, groups))
        return self

    def _choose(self, training: Training, splits: Callable[[], list[Split]]) -> None:
        raise NotImplementedError

    def _splits(self, training: Training, groups: Any) -> list[Split]:
        """Split all the rows, and return positions among those of positive weight."""
        rows = np.arange(len(training.y))
        with as_data_errors():
            splitter = check_cv(self.cv, training.y, classifier=is_classifier(self))
            pairs = [
                (rows[a], rows[b]) for a, b in splitter.split(training.rows, training.y, groups)
            ]
        if training.weights is not None:
            has_weight = training.weights > 0
            places = has_weight.cumsum() - 1
            pairs = [(places[a[has_weight[a]]], places[b[has_weight[b]]]) for a, b in pairs]
        if not (splits := [Split(a, b) for a, b in pairs if len(a) and len(b)]):
            raise DataError("cv gives no split that has weighted rows on both sides.")
        return splits

    def _path(self, training: Training, objectives: Sequence[Objective]) -> list[Fit]:
        """Fit each objective, starting from the last one's solution."""
        examples, fits = Examples.of(training, self._intercept()).centered(), list[Fit]()
        for objective in objectives:
            start, optimizer = (
                fits[-1].plane if fits else None,
                self._optimizer(objective, examples),
            )
            fits.append(self._search(examples, [objective], optimizer, start))
        return fits

    def _scorer(self, scoring: Any, held_out: Training) -> Callable[[Hyperplane], float]:
        """Score planes as scikit-learn would score this estimator with them."""
        with as_data_errors():
            scorer, model = check_scoring(self, scoring), copy.copy(self)
        weights = {} if held_out.weights is None else {"sample_weight": held_out.weights}
        if is_classifier(self):
            model.link_, y = link_of(LogLoss()), model.classes_[held_out.y.astype(np.int64)]
        else:
            model.link_, y = (
                "identity",
                held_out.y if model.has_target_columns_ else held_out.y[:, 0],
            )

        def score(plane: Hyperplane) -> float:
            model.representation_ = plane
            return float(scorer(model, held_out.rows, y, **weights))

        return score


def _grid(name: str, values: Any, allowed: str) -> Vector:
    listed = np.ravel(np.array(values, object)).tolist()
    for value in listed or [values]:
        check_number(name, value, allowed)
    return np.array(listed, np.float64)


def _first_best(scores: Array) -> Any:
    """Find the best along the first axis. Scores that differ only by rounding are tied."""
    scores = np.nan_to_num(scores, nan=-np.inf)
    best = scores.max(axis=0)
    return np.argmax(scores >= best - 1e-12 * np.abs(best), axis=0)


class RidgeCV(_CrossValidated, LinearRegressorBase):
    """`Ridge` with the best of `alphas`: by default the one of least leave-one-out error.

    >>> RidgeCV([0.1, 10.0]).fit([[0], [1], [2], [3]], [0.0, 1.1, 1.9, 3.0]).alpha_
    0.1
    """

    alpha_: Any

    def __init__(
        self,
        alphas: Any = (0.1, 1.0, 10.0),
        *,
        fit_intercept: bool = True,
        scoring: Any = None,
        cv: Any = None,
        gcv_mode: str | None = None,
        store_cv_results: bool = False,
        alpha_per_target: bool = False,
    ) -> None:
        self.alphas = alphas
        self.fit_intercept = fit_intercept
        self.scoring = scoring
        self.cv = cv
        self.gcv_mode = gcv_mode
        self.store_cv_results = store_cv_results
        self.alpha_per_target = alpha_per_target

    @classmethod
    def pairings(cls) -> dict[str, list[str]]:
        return {"SquaredError + L2": ["Newton"]}

    def _objectives(self, total_weight: float, n_outputs: int) -> list[Objective]:
        return [squared_error(L2(alpha / total_weight)) for alpha in np.ravel(self.alpha_)]

    def _choose(self, training: Training, splits: Callable[[], list[Split]]) -> None:
        alphas = _grid("alphas", self.alphas, "(0, inf)" if self.cv is None else "[0, inf)")
        spectrum = None
        if self.cv is None:
            scores, spectrum = self._leave_one_out(training, alphas)
        elif self.store_cv_results or self.alpha_per_target:
            raise ParameterError("store_cv_results and alpha_per_target need cv=None.")
        else:
            scores = np.mean([self._fold(training, split, alphas) for split in splits()], axis=0)
        best = _first_best(scores)
        self.alpha_, self.best_score_ = alphas[best], scores.max(axis=0)
        if scores.ndim == 1:
            self.alpha_, self.best_score_ = float(self.alpha_), float(self.best_score_)
        if spectrum is None:
            self._fit(Examples.of(training, self._intercept()))
        else:
            self._adopt(spectrum.ridge(self.alpha_ / training.total_weight), "identity")

    def _fold(self, training: Training, split: Split, alphas: Vector) -> list[float]:
        train = training.part(split.train)
        strengths = alphas / train.total_weight
        if alphas.all() and train.rows.shape[1] <= min(len(train.y), _MOST_GRAM_COLUMNS):
            spectrum = Spectrum.of(Examples.of(train, self._intercept()))
            planes = list(map(spectrum.ridge, strengths))
        else:
            objectives = [squared_error(L2(strength)) for strength in strengths]
            planes = [fit.plane for fit in self._path(train, objectives)]
        return list(map(self._scorer(self.scoring, training.part(split.held_out)), planes))

    def _leave_one_out(self, training: Training, alphas: Vector) -> tuple[Array, Spectrum | None]:
        """Return a score for each alpha, or for each alpha and target."""
        Y, weights = training.y, training.weights
        if len(Y) < 2:
            raise DataError("Leave-one-out needs 2 rows or more, but got 1 sample.")
        examples, strengths = (
            Examples.of(training, self._intercept()),
            alphas / training.total_weight,
        )
        residuals, spectrum = left_out_residuals(examples, strengths)
        is_by_target = self.alpha_per_target and Y.shape[1] > 1
        if self.scoring is None:
            results = np.square(residuals, out=residuals)
            results = results if weights is None else results * weights[:, None, None]
            scores = -np.einsum("rta->at", results) / len(Y)
            scores = scores if is_by_target else scores.mean(axis=1)
        else:
            results = Y[:, :, None] - residuals
            scores = np.array(
                [
                    [
                        self._score_of(results[:, part, at], Y[:, part], weights)
                        for at in range(len(alphas))
                    ]
                    for part in (
                        [[at] for at in range(Y.shape[1])] if is_by_target else [slice(None)]
                    )
                ]
            ).T
            scores = scores if is_by_target else scores[:, 0]
        if self.store_cv_results:
            self.cv_results_ = results if self.has_target_columns_ else results[:, 0]
        return scores, spectrum

    def _score_of(self, predictions: Matrix, Y: Matrix, weights: Vector | None) -> float:
        """Score predictions, as the rows of a model that hands its rows back."""
        model, width = copy.copy(self), Y.shape[1]
        model._learn_columns(predictions)
        score = model._scorer(self.scoring, Training(predictions, Y, weights, width))
        return score(Hyperplane.of(np.eye(width), np.zeros(width)))


class LassoCV(_CrossValidated, LinearRegressorBase):
    """`Lasso` with the alpha of least cross-validated squared error.

    `alphas` is a list, or a count from the least alpha that leaves all coefficients at 0 down to
    `eps` times that.

    >>> X = np.random.default_rng(0).normal(size=(100, 3))
    >>> LassoCV().fit(X, 2 * X[:, 0]).coef_.round(2).tolist()
    [2.0, 0.0, 0.0]
    """

    def __init__(
        self,
        *,
        eps: float = 1e-3,
        alphas: Any = 100,
        fit_intercept: bool = True,
        precompute: Any = "auto",
        max_iter: int = 1000,
        tol: float = 1e-4,
        copy_X: bool = True,  # noqa: N803
        cv: Any = None,
        verbose: bool = False,
        n_jobs: int | None = None,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
    ) -> None:
        self.eps = eps
        self.alphas = alphas
        self.fit_intercept = fit_intercept
        self.precompute = precompute
        self.max_iter = max_iter
        self.tol = tol
        self.copy_X = copy_X
        self.cv = cv
        self.verbose = verbose
        self.n_jobs = n_jobs
        self.positive = positive
        self.random_state = random_state
        self.selection = selection

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = False
        return tags

    @classmethod
    def pairings(cls) -> dict[str, list[str]]:
        return {"SquaredError + L1": ["CoordinateDescent"]}

    def _has_columns(self, y: Any) -> bool:
        return False

    def _objectives(self, total_weight: float, n_outputs: int) -> list[Objective]:
        return [squared_error(L1(self.alpha_), self.positive)]

    def _optimizer(
        self, objective: Objective | None = None, examples: Examples | None = None
    ) -> CoordinateDescent:
        return CoordinateDescent(self.max_iter, self.tol)

    def _choose(self, training: Training, splits: Callable[[], list[Split]]) -> None:
        design, folds = Design.of(training.rows, training.weights, self.fit_intercept), splits()
        if fitting.is_narrow(design, 300) and design.n_columns <= 2 * design.n_rows:
            errors, whole = self._errors_from_moments(design, training.y, folds)
        else:
            self.alphas_, whole = (
                self._alphas(_covariances(design, training.y, self.fit_intercept)),
                None,
            )
            is_long = np.inf if design.sweep_nanoseconds(1) > 100_000 else 0
            errors = parallel_map(lambda split: self._errors(training, split), folds, is_long)
        self.mse_path_ = np.transpose(errors)
        self.alpha_ = float(self.alphas_[_first_best(-self.mse_path_.mean(axis=1))])
        if whole is None:
            self._fit(Examples.of(training, self._intercept()))
        else:
            fit = fitting.fit_moments(whole, self._objectives(1.0, 1)[0], self._optimizer(), None)
            self._record(fit, self._optimizer(), "identity")

    def _alphas(self, covariances: Vector) -> Vector:
        if not isinstance(self.alphas, numbers.Integral):
            return np.sort(_grid("alphas", self.alphas, "[0, inf)"))[::-1].copy()
        check_number("alphas", self.alphas, "[1, 1e6]", whole=True)
        check_number("eps", self.eps, "(0, 1]")
        highest = (covariances if self.positive else np.abs(covariances)).max()
        return max(highest, 1e-300) * self.eps ** np.linspace(0, 1, int(self.alphas))

    def _errors(self, training: Training, split: Split) -> Vector:
        objectives = [squared_error(L1(alpha), self.positive) for alpha in self.alphas_]
        fits, held = (
            self._path(training.part(split.train), objectives),
            training.part(split.held_out),
        )
        self._warn_unless_converged(fitting.worst_stop(fits), "Raise max_iter.")
        squares = [np.square(fit.plane.scores(held.rows) - held.y)[:, 0] for fit in fits]
        return np.asarray(np.average(squares, axis=1, weights=held.weights))

    def _errors_from_moments(
        self, design: Design, Y: Matrix, folds: list[Split]
    ) -> tuple[list[Vector], Moments]:
        """Where the folds part the rows, each row's products are taken once for all of them."""

        def moments_of(picks: Indices | None) -> Moments:
            return Moments.of(design, Y, self.fit_intercept, picks)

        def covers(parts: Sequence[Indices]) -> bool:
            return bool(np.all(np.bincount(np.concatenate(parts), minlength=len(Y)) == 1))

        held = [moments_of(split.held_out) for split in folds]
        if covers([split.held_out for split in folds]) and all(map(covers, folds)):
            whole = replace(held[0], gram=np.sum([part.gram for part in held], axis=0))
            train = [replace(whole, gram=whole.gram - part.gram) for part in held]
        else:
            whole, train = moments_of(None), [moments_of(split.train) for split in folds]
        width = design.n_columns
        self.alphas_ = self._alphas(whole.covariance[-1, :width])

        def errors(fold: int) -> Vector:
            problem, means, gram = (
                MomentProblem(train[fold], 0.0),
                train[fold].means,
                held[fold].gram,
            )
            slopes, stop = problem.lasso_path(self._optimizer(), self.alphas_, self.positive)
            self._warn_unless_converged(stop, "Raise tol.")
            residual = np.column_stack(
                [slopes, means[-1] - slopes @ means[:width], -np.ones(len(slopes))]
            )
            squares = np.einsum("ij,ij->i", residual @ gram, residual) / gram[width, width]
            return np.asarray(np.maximum(squares, 0))

        return parallel_map(errors, range(len(folds)), np.inf if width > 100 else 0), whole


def _covariances(design: Design, Y: Matrix, has_intercept: bool) -> Vector:
    y = Y[:, 0] - has_intercept * design.shares[: len(Y)] @ Y
    loss = RowLoss(SquaredError(), y, design.shares, 1)
    _ = design.spread  # which refuses NaN
    return -design.sweep(np.zeros((1, design.n_columns + 1)), loss)[1][0, :-1]


class LogisticRegressionCV(_CrossValidated, LogisticBase):
    """`LogisticRegression` with the best of `Cs` and `l1_ratios`, by accuracy or `scoring`.

    >>> X = np.arange(20.0)[:, None]
    >>> LogisticRegressionCV(Cs=[1e-3, 1], scoring="neg_log_loss").fit(X, X[:, 0] > 8).C_
    array([1.])
    """

    def __init__(
        self,
        *,
        Cs: Any = 10,
        l1_ratios: Any = (0.0,),
        fit_intercept: bool = True,
        cv: Any = None,
        dual: bool = False,
        penalty: str = "deprecated",
        scoring: Any = None,
        solver: str = "lbfgs",
        tol: float = 1e-4,
        max_iter: int = 100,
        class_weight: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        refit: bool = True,
        intercept_scaling: float = 1.0,
        random_state: Any = None,
        use_legacy_attributes: bool = True,
    ) -> None:
        self.Cs = Cs
        self.l1_ratios = l1_ratios
        self.fit_intercept = fit_intercept
        self.cv = cv
        self.dual = dual
        self.penalty = penalty
        self.scoring = scoring
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.class_weight = class_weight
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.refit = refit
        self.intercept_scaling = intercept_scaling
        self.random_state = random_state
        self.use_legacy_attributes = use_legacy_attributes

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the measure that chose C."""
        if self.scoring is None:
            return float(super().score(X, y, sample_weight))
        weights = {} if sample_weight is None else {"sample_weight": sample_weight}
        return float(check_scoring(self, self.scoring)(self, X, y, **weights))

    def _objectives(self, total_weight: float, n_outputs: int) -> list[Objective]:
        chosen = (float(np.ravel(value)[0]) for value in (self.C_, self.l1_ratio_))
        return [penalized(LogLoss(), next(chosen), next(chosen), total_weight)]

    def _choose(self, training: Training, splits: Callable[[], list[Split]]) -> None:
        if is_count := isinstance(self.Cs, numbers.Integral):
            check_number("Cs", self.Cs, "[1, 1e6]", whole=True)
        self.Cs_ = np.logspace(-4, 4, self.Cs) if is_count else _grid("Cs", self.Cs, "(0, inf]")
        given = _grid("l1_ratios", 0.0 if self.l1_ratios is None else self.l1_ratios, "[0, 1]")
        ratios = dict.fromkeys(l1_ratio_of(self.penalty, ratio) for ratio in given.tolist())
        self.l1_ratios_, folds = np.array(list(ratios)), splits()
        is_long = training.rows.size * training.n_outputs > 300_000
        found = parallel_map(
            lambda split: self._fold(training, split), folds, np.inf if is_long else 0
        )
        self._warn_unless_converged(
            fitting.worst_stop([fit for fits, _ in found for fit in fits]), "Raise max_iter."
        )
        scores = np.array([scores for _, scores in found])  # (folds, l1_ratios * Cs)
        paths = np.array([[_with_intercepts(fit.plane) for fit in fits] for fits, _ in found])
        best = _first_best(scores.mean(axis=0) if self.refit else scores.T) + np.zeros(
            len(folds), int
        )
        ratio_at, c_at = np.divmod(best, len(self.Cs_))
        self.C_: Any = float(self.Cs_[c_at[0]] if self.refit else self.Cs_[c_at].mean())
        self.l1_ratio_: Any = float(self.l1_ratios_[ratio_at[: 1 if self.refit else None]].mean())
        mean = paths[np.arange(len(folds)), best].mean(axis=0)
        self._adopt(Hyperplane.of(mean[:, :-1], mean[:, -1]), "logit")
        if self.refit:
            self._fit(Examples.of(training, self._intercept()), found[0][0][best[0]].plane)
        shape = len(folds), len(ratios), len(self.Cs_)
        paths = paths[..., : None if self.fit_intercept else -1]
        counts = np.reshape([[fit.n_iterations[0] for fit in fits] for fits, _ in found], shape)
        self._describe(scores.reshape(shape), paths.reshape(*shape, *paths.shape[2:]), counts)

    def _fold(self, training: Training, split: Split) -> tuple[list[Fit], list[float]]:
        train, held = training.part(split.train), training.part(split.held_out)
        held, fits = held._replace(weights=held.scoring_weights), []
        for ratio in self.l1_ratios_.tolist():
            objectives = [penalized(LogLoss(), c, ratio, train.total_weight) for c in self.Cs_]
            fits += self._path(train, objectives)
        if self.scoring not in (None, "accuracy", "neg_log_loss"):
            return fits, list(map(self._scorer(self.scoring, held), (fit.plane for fit in fits)))

        def score(plane: Hyperplane) -> float:
            scores = plane.scores(held.rows)
            scores = scores[:, 0] if plane.n_outputs == 1 else scores
            if self.scoring == "neg_log_loss":
                return -float(np.average(LogLoss().value(held.y, scores), weights=held.weights))
            guesses = scores > 0 if scores.ndim == 1 else scores.argmax(axis=1)
            return float(np.average(guesses == held.y, weights=held.weights))

        return fits, [score(fit.plane) for fit in fits]

    def _describe(self, scores: Array, paths: Array, counts: Array) -> None:
        """Set the attributes that are by (fold, l1_ratio, C), in either of scikit-learn's forms."""
        self.scores_: Any = scores
        self.coefs_paths_: Any = paths
        self.n_iter_ = counts
        if self.use_legacy_attributes:

            def by_c(array: Array) -> Array:
                return array[:, 0] if len(self.l1_ratios_) == 1 else array.swapaxes(1, 2)

            labels = self.classes_[-paths.shape[3] :].tolist()
            self.scores_ = dict.fromkeys(labels, by_c(scores))
            self.coefs_paths_ = {label: by_c(paths[:, :, :, at]) for at, label in enumerate(labels)}
            self.n_iter_ = by_c(counts)[None]
            self.C_, self.l1_ratio_ = (
                np.full(len(labels), self.C_),
                np.full(len(labels), self.l1_ratio_),
            )


def _with_intercepts(plane: Hyperplane) -> Matrix:
    return np.column_stack([plane.coefficients, plane.origin_intercepts])
