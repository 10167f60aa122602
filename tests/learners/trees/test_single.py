import numpy as np
import pandas as pd
import pytest
import sklearn.tree
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import make_classification, make_friedman1
from sklearn.model_selection import KFold, cross_val_predict

from tercet import DecisionTreeClassifier, DecisionTreeRegressor, ParameterError
from tercet.objectives import ErrorRate


def numbers(n_rows=200, seed=0):
    X, y = make_friedman1(n_rows, 5, noise=2, random_state=seed)
    return X.astype(np.float32), y


def test_the_pruning_path_is_scikit_learns():
    ours, theirs = (
        kind(min_samples_leaf=3).cost_complexity_pruning_path(*numbers())
        for kind in (DecisionTreeRegressor, sklearn.tree.DecisionTreeRegressor)
    )
    assert_allclose(ours.ccp_alphas, theirs.ccp_alphas, atol=1e-10)
    assert_allclose(ours.impurities, theirs.impurities)


def test_cross_validation_chooses_the_alpha_that_refitting_would():
    (X, y), tree = numbers(), DecisionTreeRegressor(min_samples_leaf=5, random_state=0)
    path = tree.cost_complexity_pruning_path(X, y).ccp_alphas
    tried = np.sqrt(path[1:] * path[:-1])[::-1]
    errors = [
        np.sum((cross_val_predict(tree.set_params(ccp_alpha=alpha), X, y, cv=KFold(3)) - y) ** 2)
        for alpha in tried
    ]
    tree.set_params(ccp_alpha="cv", cv=KFold(3)).fit(X, y)
    assert tree.ccp_alpha_ == pytest.approx(tried[np.argmin(errors)])
    assert_array_equal(
        tree.predict(X), clone(tree).set_params(ccp_alpha=tree.ccp_alpha_).fit(X, y).predict(X)
    )


def test_reduced_error_pruning_leaves_the_subtree_of_least_validation_error():
    X, y = make_classification(600, 6, flip_y=0.3, random_state=0)
    tree = DecisionTreeClassifier(random_state=0).fit(X[:400], y[:400])
    nodes, passes = tree.tree_, tree.decision_path(X[400:]).toarray() > 0

    def best(node):
        as_leaf = np.sum(y[400:][passes[:, node]] != nodes.value[node].argmax()), 1
        if nodes.children_left[node] < 0:
            return as_leaf
        below = np.add(best(nodes.children_left[node]), best(nodes.children_right[node]))
        return min(as_leaf, tuple(below))

    tree.fit(X[:400], y[:400], X_val=X[400:], y_val=y[400:])
    assert (np.sum(tree.predict(X[400:]) != y[400:]), tree.get_n_leaves()) == best(0)


@pytest.mark.parametrize("options", [{"ccp_alpha": "cv"}, {"reduced_error_pruning": True}], ids=str)
def test_pruning_helps_on_noisy_labels(options):
    X, y = make_classification(3000, 6, flip_y=0.3, random_state=0)
    whole, pruned = (
        DecisionTreeClassifier(random_state=0, **each).fit(X[:1500], y[:1500])
        for each in ({}, options)
    )
    assert pruned.get_n_leaves() < whole.get_n_leaves() / 3
    assert pruned.score(X[1500:], y[1500:]) > whole.score(X[1500:], y[1500:]) + 0.04


def test_one_split_divides_any_set_of_levels_and_new_levels_follow_the_majority():
    frame = pd.DataFrame({"letter": list("abcdefg") * 3})
    tree = DecisionTreeClassifier(max_depth=1).fit(frame, frame["letter"].isin(list("adg")))
    new = pd.DataFrame({"letter": [*"abcdefg", "z", None]})
    assert tree.predict(new).tolist() == [level in list("adg") for level in new["letter"]]
    codes = np.arange(21)[:, None] % 7
    tree = DecisionTreeClassifier(max_depth=1, categorical_features=[0])
    assert tree.fit(codes, codes[:, 0] % 3 == 0).score(codes, codes[:, 0] % 3 == 0) == 1


def test_apply_and_decision_path_index_the_nodes():
    X, y = numbers()
    tree = DecisionTreeRegressor(max_depth=5).fit(X, y)
    assert_array_equal(tree.tree_.value[tree.apply(X), 0, 0], tree.predict(X))
    assert_array_equal(tree.decision_path(X).toarray().sum(axis=0), tree.tree_.n_node_samples)


def test_costs_decide_the_prediction():
    X, y = np.zeros((10, 1)), [0] * 8 + [1] * 2
    tree = DecisionTreeClassifier(objective=ErrorRate([[0, 1], [9, 0]])).fit(X, y)
    assert (tree.predict(X)[0], tree.predict_proba(X)[0].tolist()) == (1, [0.8, 0.2])


@pytest.mark.parametrize(
    "options",
    [
        {"criterion": "huber"},
        {"max_depth": 0},
        {"max_features": "all"},
        {"min_samples_split": 1},
        {"min_samples_leaf": 1.5},
        {"ccp_alpha": "auto"},
        {"splitter": "worst"},
        {"optimizer": "beam"},
    ],
    ids=str,
)
def test_bad_parameters_are_named(options):
    with pytest.raises(ParameterError, match=str(*options.values())):
        DecisionTreeRegressor(**options).fit(*numbers())
