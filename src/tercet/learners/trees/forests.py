"""Random forests and extremely randomized trees."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tercet.learners.trees.base import TREE_PARAMETERS, TreeClassifier, TreeRegressor
from tercet.learners.trees.forest_base import Forest

_FOREST = f"""
    Missing values, text categories, dates, sparse matrices and weights need no preparation.

    Parameters
    ----------
    n_estimators : The number of trees. Under a deadline, those that were finished are kept.
{TREE_PARAMETERS}
    bootstrap : Give each tree rows drawn with replacement, with chances in line with their weights.
    max_samples : How many rows to draw: a count, or a share of the total weight.
    oob_score : Score each row by the trees that did not draw it: by accuracy or R^2, or by a
        function of the true and the predicted values.
    ccp_alpha : The price of a leaf in cost-complexity pruning.
    warm_start : Keep the trees of the last fit, and add trees up to `n_estimators`.
    n_jobs : The number of threads, by default one for each core. It never changes the model.
    verbose : Accepted for scikit-learn's sake. Nothing is printed.

    Attributes
    ----------
    estimators_, estimators_samples_ : The trees, as decision trees, and the rows that each drew.
    feature_importances_ : The mean, over the trees, of each column's share of their gain.
    oob_score_, and oob_decision_function_ or oob_prediction_ : With `oob_score`.
    """


class RandomForestClassifier(Forest, TreeClassifier):
    __doc__ = f"""Trees on bootstrap samples, each split the best of a few columns. Breiman (2001).

    >>> RandomForestClassifier(random_state=0).fit([[0], [8], [9]], [0, 1, 1]).predict([[9]])
    array([1])
{_FOREST}"""

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: Any = "gini",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = "sqrt",
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = True,
        oob_score: bool | Callable[[Any, Any], float] = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        warm_start: bool = False,
        class_weight: Any = None,
        ccp_alpha: float = 0.0,
        max_samples: float | None = None,
        monotonic_cst: Mapping[Any, int] | Sequence[int] | None = None,
        objective: Any = None,
        categorical_features: Sequence[int | str] | None = None,
    ) -> None:
        self._store_parameters(locals())


class RandomForestRegressor(Forest, TreeRegressor):
    __doc__ = f"""Trees on bootstrap samples, each split the best of a few columns. Breiman (2001).

    >>> forest = RandomForestRegressor(random_state=0).fit([[x] for x in range(99)], range(99))
    >>> forest.predict([[50]]).round()
    array([50.])
{_FOREST}"""

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: Any = "squared_error",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = 1.0,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = True,
        oob_score: bool | Callable[[Any, Any], float] = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        warm_start: bool = False,
        ccp_alpha: float = 0.0,
        max_samples: float | None = None,
        monotonic_cst: Mapping[Any, int] | Sequence[int] | None = None,
        objective: Any = None,
        categorical_features: Sequence[int | str] | None = None,
    ) -> None:
        self._store_parameters(locals())


class ExtraTreesClassifier(Forest, TreeClassifier):
    __doc__ = f"""Trees that choose among random cuts. Geurts, Ernst and Wehenkel (2006).

    >>> ExtraTreesClassifier(random_state=0).fit([[0], [1], [8], [9]], list("aabb")).predict([[9]])
    array(['b'], dtype='<U1')
{_FOREST}"""
    _splitter = "random"

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: Any = "gini",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = "sqrt",
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = False,
        oob_score: bool | Callable[[Any, Any], float] = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        warm_start: bool = False,
        class_weight: Any = None,
        ccp_alpha: float = 0.0,
        max_samples: float | None = None,
        monotonic_cst: Mapping[Any, int] | Sequence[int] | None = None,
        objective: Any = None,
        categorical_features: Sequence[int | str] | None = None,
    ) -> None:
        self._store_parameters(locals())


class ExtraTreesRegressor(Forest, TreeRegressor):
    __doc__ = f"""Trees that choose among random cuts. Geurts, Ernst and Wehenkel (2006).

    >>> forest = ExtraTreesRegressor(random_state=0).fit([[x] for x in range(99)], range(99))
    >>> forest.predict([[50]]).round()
    array([50.])
{_FOREST}"""
    _splitter = "random"

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: Any = "squared_error",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = 1.0,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = False,
        oob_score: bool | Callable[[Any, Any], float] = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        warm_start: bool = False,
        ccp_alpha: float = 0.0,
        max_samples: float | None = None,
        monotonic_cst: Mapping[Any, int] | Sequence[int] | None = None,
        objective: Any = None,
        categorical_features: Sequence[int | str] | None = None,
    ) -> None:
        self._store_parameters(locals())
