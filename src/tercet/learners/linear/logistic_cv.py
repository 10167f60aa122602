"""Logistic regression that chooses its penalty."""

import numbers
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.metrics import check_scoring

from tercet.core.arrays import Array, Matrix, Vector
from tercet.core.parameters import check_number
from tercet.core.pool import parallel_map
from tercet.learners.linear import fitting
from tercet.learners.linear.classifiers import LogisticBase, l1_ratio_of, penalized
from tercet.learners.linear.cross_validated import CrossValidated, first_best, grid_of
from tercet.learners.linear.examples import Examples, Training
from tercet.learners.linear.fitting import Fit
from tercet.objectives import LogLoss, Objective
from tercet.representations.hyperplane import Hyperplane
from tercet.tables.splits import Split


class LogisticRegressionCV(CrossValidated, LogisticBase):
    """`LogisticRegression` with the best of `Cs` and `l1_ratios`, by accuracy or `scoring`.

    >>> X = np.arange(20.0)[:, None]
    >>> LogisticRegressionCV(Cs=[1e-3, 1], scoring="neg_log_loss").fit(X, X[:, 0] > 8).C_
    array([1.])
    """

    def __init__(
        self,
        *,
        Cs: Any = 10,
        l1_ratios: Any = None,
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
        self.Cs_ = np.logspace(-4, 4, self.Cs) if is_count else grid_of("Cs", self.Cs, "(0, inf]")
        given = (
            [None]
            if self.l1_ratios is None
            else grid_of("l1_ratios", self.l1_ratios, "[0, 1]").tolist()
        )
        ratios = dict.fromkeys(l1_ratio_of(self.penalty, ratio) for ratio in given)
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
        best = np.full(len(folds), first_best(scores.mean(axis=0) if self.refit else scores.T))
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
        if self.scoring not in (None, "accuracy", "neg_log_loss", "neg_brier_score"):
            return fits, list(map(self._scorer(self.scoring, held), (fit.plane for fit in fits)))
        by_row = (self._row_scores(fit.plane.scores(held.rows), held.y) for fit in fits)
        return fits, [float(np.average(scores, weights=held.weights)) for scores in by_row]

    def _row_scores(self, logits: Matrix, y: Vector) -> Array:
        """Unlike scikit-learn's scorers, these are defined on a fold that lacks a class."""
        own = logits[:, 0] if logits.shape[1] == 1 else logits
        if self.scoring == "neg_log_loss":
            return -LogLoss().value(y, own)
        if self.scoring == "neg_brier_score":
            errors = LogLoss().gradient(y, own).reshape(len(y), -1)
            return np.asarray(-np.square(errors).sum(axis=1))
        return np.asarray((own > 0 if own.ndim == 1 else own.argmax(axis=1)) == y)

    def _describe(self, scores: Array, paths: Array, counts: Array) -> None:
        """Set the attributes that are by (fold, l1_ratio, C), in either of scikit-learn's forms."""
        self.scores_: Any = scores
        self.coefs_paths_: Any = paths
        self.n_iter_ = counts
        if self.use_legacy_attributes:

            def by_c(array: Array) -> Array:
                return array[:, 0] if self.l1_ratios is None else array.swapaxes(1, 2)

            labels = self.classes_[-paths.shape[3] :].tolist()
            self.scores_ = dict.fromkeys(labels, by_c(scores))
            self.coefs_paths_ = {label: by_c(paths[:, :, :, at]) for at, label in enumerate(labels)}
            self.n_iter_ = by_c(counts)[None]
            self.C_ = np.full(len(labels), self.C_)
            self.l1_ratio_ = np.full(len(labels), self.l1_ratio_)


def _with_intercepts(plane: Hyperplane) -> Matrix:
    return np.column_stack([plane.coefficients, plane.origin_intercepts])
