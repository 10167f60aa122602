"""Every number of rounds from the longest fit."""

from collections.abc import Sequence
from typing import Any

from sklearn.base import clone

from tercet.learners.tuning.sharing.base import Fitted, Sharing, is_count, stand_in


def _fit_all(models: Sequence[Any], X: Any, y: Any, sample_weight: Any) -> Fitted:
    longest = clone(max(models, key=lambda model: model.n_estimators)).fit(X, y, sample_weight)
    trees = longest.representation_
    for at, model in enumerate(models):
        n_trees = min(model.n_estimators * trees.n_trees // longest.n_iter_, trees.n_trees)
        yield at, stand_in(longest, representation_=trees.first(n_trees))


BOOSTER = Sharing(
    ("n_estimators",),
    _fit_all,
    lambda model: is_count(model.n_estimators) and model.early_stopping is False,
)
