"""Ridge regression that chooses its strength."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from tercet.core.arrays import Array, Matrix, Vector
from tercet.core.errors import DataError, ParameterError
from tercet.learners.linear.cross_validated import CrossValidated, first_best, grid_of
from tercet.learners.linear.editable import EditableRegressor
from tercet.learners.linear.examples import Examples, Training
from tercet.learners.linear.regressors import squared_error
from tercet.learners.linear.spectrum import Spectrum, left_out_residuals
from tercet.objectives import L2, Objective
from tercet.representations.hyperplane import Hyperplane
from tercet.tables.splits import Split

_MOST_GRAM_COLUMNS = 2000


class RidgeCV(CrossValidated, EditableRegressor):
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
        alphas = grid_of("alphas", self.alphas, "(0, inf)" if self.cv is None else "[0, inf)")
        spectrum = None
        if self.cv is None:
            scores, spectrum = self._leave_one_out(training, alphas)
        elif self.store_cv_results or self.alpha_per_target:
            raise ParameterError("store_cv_results and alpha_per_target need cv=None.")
        else:
            by_fold = np.array([self._fold(training, split, alphas) for split in splits()])
            # R^2 is NaN on a fold of one row, which must not make every strength tie.
            is_scored = ~np.isnan(by_fold).all(axis=1)
            scores = by_fold[is_scored if is_scored.any() else slice(None)].mean(axis=0)
        best = first_best(scores)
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
            parts: Any = [[at] for at in range(Y.shape[1])] if is_by_target else [slice(None)]
            scores = np.array(
                [
                    [self._score_of(predicted[:, part], Y[:, part], weights) for part in parts]
                    for predicted in np.moveaxis(results, 2, 0)
                ]
            )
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
