"""What the linear models that choose their penalty's strength share."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import is_classifier
from sklearn.metrics import check_scoring
from sklearn.model_selection import check_cv
from sklearn.utils.metadata_routing import UNUSED

from tercet.core.arrays import Array, Vector
from tercet.core.errors import DataError
from tercet.core.parameters import check_number
from tercet.learners.base import as_data_errors, checked_weights
from tercet.learners.blocks import refuse_shards
from tercet.learners.linear.base import LinearModel, LinearRegressorBase
from tercet.learners.linear.examples import Examples, Training
from tercet.learners.linear.fitting import Fit
from tercet.learners.refitting import Routes, given, is_routing, refuse_unrouted
from tercet.objectives import Objective
from tercet.representations.hyperplane import Hyperplane
from tercet.tables.splits import Split


class CrossValidated(LinearModel):
    """`cv` is a number of folds, a scikit-learn splitter, or a list of (train, held-out) rows."""

    cv: Any
    __metadata_request__fit: ClassVar = {"groups": UNUSED}

    def get_metadata_routing(self) -> Any:
        """Return scikit-learn's router: the weights are for this fit, and the rest for `cv`."""
        return Routes(type(self).__name__, {}, self.cv).router().add_self_request(self)

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None, **params: Any
    ) -> Self:
        """Choose the strength and fit all rows with it. `groups` goes to the splitter."""
        name = type(self).__name__
        refuse_shards(X, name, f"{name.removesuffix('CV')} can.")
        asked = {"groups": groups}
        if is_routing():
            asked = Routes(name, {}, self.cv).follow(given(groups=groups, **params)).split
        else:
            refuse_unrouted(self, params)
        with self._fitting():
            training = self._training(X, y, sample_weight)
            if isinstance(self, LinearRegressorBase):
                self.has_target_columns_ = self._has_columns(y)
            else:
                weights = checked_weights(sample_weight, len(training.y))
                training = training._replace(scoring_weights=weights)
            self._choose(training.without_weightless(), lambda: self._splits(training, asked))
        return self

    def _choose(self, training: Training, splits: Callable[[], list[Split]]) -> None:
        raise NotImplementedError

    def _splits(self, training: Training, asked: dict[str, Any]) -> list[Split]:
        """Split all the rows, and return positions among those of positive weight."""
        rows = np.arange(len(training.y))
        with as_data_errors():
            splitter = check_cv(self.cv, training.y, classifier=is_classifier(self))
            pairs = [
                (rows[a], rows[b]) for a, b in splitter.split(training.rows, training.y, **asked)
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
            model.link_, y = "logit", model.classes_[held_out.y.astype(np.int64)]
        else:
            model.link_, y = "identity", held_out.y if held_out.n_outputs > 1 else held_out.y[:, 0]

        def score(plane: Hyperplane) -> float:
            model.representation_ = plane
            return float(scorer(model, held_out.rows, y, **weights))

        return score


def grid_of(name: str, values: Any, allowed: str) -> Vector:
    listed = np.ravel(np.array(values, object)).tolist()
    for value in listed or [values]:
        check_number(name, value, allowed)
    return np.array(listed, np.float64)


def first_best(scores: Array) -> Any:
    """Find the best along the first axis. Scores that differ only by rounding are tied."""
    scores = np.fmax(scores, -np.finfo(np.float64).max / 2)
    best = scores.max(axis=0)
    return np.argmax(scores >= best - 1e-12 * np.abs(best), axis=0)
