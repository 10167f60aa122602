"""The Hoeffding tree as an estimator."""

from typing import Any, Self

import numpy as np

from tercet.core.arrays import Matrix, Vector, kernel_array
from tercet.core.errors import ParameterError, suggestion
from tercet.core.parameters import check_number
from tercet.learners.base import as_frame
from tercet.learners.online.growing_tree import FIRST_LEADS, GrowingTree, TreeSettings
from tercet.learners.online.inputs import dense_encoding
from tercet.learners.streaming import declare_classes, weights_with_classes
from tercet.learners.supervised import ProbabilisticClassifier
from tercet.objectives import Gini, InformationGain
from tercet.representations.bayes_tree import BayesTree
from tercet.representations.tree_kernels import MOST_CATEGORIES
from tercet.representations.trees import TreeEnsemble
from tercet.tables.frames import is_frame
from tercet.tables.levels import with_new_levels, without_levels
from tercet.tables.schema import Values

_CRITERIA = {"entropy": InformationGain(), "gini": Gini()}


class HoeffdingTreeClassifier(ProbabilisticClassifier):
    """A decision tree that sees each row once. Domingos and Hulten (2000).

    A leaf keeps statistics of its rows. It splits once its best column leads the next by more than
    R sqrt(log(1 / delta) / 2n), where R is the criterion's range and n the leaf's weight.

    Parameters
    ----------
    criterion : "entropy" or "gini", or `InformationGain()` or `Gini()`.
    grace_period : The weight that a leaf gathers between two attempts to split it.
    delta : The chance of choosing a column that more rows would not have chosen.
    tau : Once the bound is below this, a tie between columns no longer holds a split back.
    leaf_prediction : "majority", "naive_bayes" (Gama and others, 2003), or "adaptive": in each
        leaf, whichever of those has been right more often (Holmes and others, 2005).
    max_depth : 0 leaves one leaf, and so naive Bayes.
    max_size : In megabytes. A tree of this size splits no more, and its leaves go on learning.
    categorical_features : Columns of numbers that are categories, by name or position.
    class_weight : A dict of each class's weight, or in `fit` also "balanced".

    >>> X = np.random.default_rng(0).uniform(size=(2000, 2))
    >>> tree = HoeffdingTreeClassifier().partial_fit(X, X[:, 0] > 0.5, classes=[False, True])
    >>> tree.predict([[0.2, 0.9], [0.8, np.nan]]).tolist()
    [False, True]
    """

    _takes_missing = _takes_categories = True

    def __init__(
        self,
        *,
        criterion: Any = "entropy",
        grace_period: float = 200,
        delta: float = 1e-7,
        tau: float = 0.05,
        leaf_prediction: str = "adaptive",
        max_depth: int | None = None,
        max_size: float = 100.0,
        categorical_features: Any = None,
        class_weight: Any = None,
    ) -> None:
        self.criterion = criterion
        self.grace_period = grace_period
        self.delta = delta
        self.tau = tau
        self.leaf_prediction = leaf_prediction
        self.max_depth = max_depth
        self.max_size = max_size
        self.categorical_features = categorical_features
        self.class_weight = class_weight

    @classmethod
    def pairings(cls) -> dict[str, list[str]]:
        return {type(criterion).__name__: [] for criterion in _CRITERIA.values()}

    @property
    def representation_(self) -> TreeEnsemble | BayesTree:  # type: ignore[override]
        """Return a frozen copy of the tree as it is now."""
        return self.growth_.representation()

    def get_depth(self) -> int:
        """Return the most splits on the way to a leaf."""
        return self.growth_.depth

    def get_n_leaves(self) -> int:
        """Return the number of leaves."""
        return self.growth_.n_leaves

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Start anew, and take one pass over the rows in their order."""
        for name in ("growth_", "link_"):
            self.__dict__.pop(name, None)
        values = self._with_levels(X)
        target = self._learn_target(y, sample_weight, len(values))
        weights = np.ones(len(values)) if target.weights is None else target.weights
        self._learn(values, target.y, weights, may_stop=True)
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Learn from more rows, as one fit on all would. The first call lists all the `classes`."""
        self._test_then_train(X, y, classes, sample_weight)
        return self

    def _test_then_train(self, X: Any, y: Any, classes: Any, sample_weight: Any) -> Matrix:
        values = self._with_levels(X)
        declare_classes(self, classes)
        target = self._known_target(y, sample_weight, len(values))
        return self._learn(values, target.y, weights_with_classes(self, target))

    def _with_levels(self, X: Any) -> Values:
        """Read the rows, and number the categories as they come, however the rows are batched."""
        if "growth_" not in vars(self):
            chosen = () if self.categorical_features is None else self.categorical_features
            values = self._learn_columns(X, chosen)
            if isinstance(X, Values) or self.schema_.is_numeric:
                return values
            self.schema_ = without_levels(self.schema_)
        if isinstance(X, Values) or self.schema_.is_numeric:
            return self._values(X)
        by_name = is_frame(X) and hasattr(self, "feature_names_in_")
        frame = X if is_frame(X) else as_frame(X)
        values = with_new_levels(self._values(X), frame, MOST_CATEGORIES, by_name)
        self.schema_ = values.schema
        return values

    def _learn(self, values: Values, y: Vector, weights: Vector, may_stop: bool = False) -> Matrix:
        settings = self._settings()
        if "growth_" not in vars(self):
            self.encoding_, is_coded = dense_encoding(self.schema_)
            self.growth_: GrowingTree = GrowingTree.new(settings, is_coded, len(self.classes_))
            self.link_ = "probability"
        self.growth_.settle_for(settings)
        rows = self.encoding_(values.matrix) if self.encoding_ else kernel_array(values.matrix)
        return self.growth_.learn(rows, kernel_array(y), kernel_array(weights), may_stop)

    def _settings(self) -> TreeSettings:
        criterion = self.criterion
        criterion = _CRITERIA.get(criterion) if isinstance(criterion, str) else criterion
        if criterion not in _CRITERIA.values():
            raise ParameterError(
                f"A Hoeffding tree cannot use {self.criterion!r}. Its criteria are 'entropy' and "
                "'gini', by name or as InformationGain() and Gini()."
            )
        if self.leaf_prediction not in tuple(FIRST_LEADS):
            advice = suggestion(str(self.leaf_prediction), FIRST_LEADS)
            raise ParameterError(f"There is no leaf_prediction {self.leaf_prediction!r}. {advice}")
        check_number("grace_period", self.grace_period, "(0, inf)")
        check_number("delta", self.delta, "(0, 1)")
        check_number("tau", self.tau, "[0, inf)")
        check_number("max_size", self.max_size, "(0, inf)")
        if self.max_depth is not None:
            check_number("max_depth", self.max_depth, "[0, 1e9]", whole=True)
        limits = self.leaf_prediction, self.max_depth, self.max_size
        return TreeSettings(criterion == Gini(), self.grace_period, self.delta, self.tau, *limits)
