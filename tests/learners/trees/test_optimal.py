"""Branch and bound against exhaustive search, and the beam against greedy growth."""

import math
from functools import cache
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import ConvergenceWarning

from tercet import DecisionTreeClassifier, DecisionTreeRegressor, ParameterError
from tercet.core.deadline import deadline
from tercet.objectives import ErrorRate, GainRatio, Gini, InformationGain, SquaredError
from tercet.optimizers import BeamSearch, BranchAndBound


def table(seed, n_rows=28):
    generator = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "a": generator.integers(7, size=n_rows).astype(float),
            "b": generator.choice([0, 1, 2, 3, np.nan], n_rows),
            "c": generator.choice(list("wxyz"), n_rows),
        }
    )
    return frame, generator.integers(3, size=n_rows), generator.choice([0.5, 1, 2], n_rows)


def least_by_exhaustion(frame, y, weights, criterion, depth, least_rows, alpha):
    lefts = [frame["a"] <= value for value in range(7)]
    lefts += [(frame["b"] <= at) | (frame["b"].isna() & gap) for at in range(4) for gap in (0, 1)]
    lefts += [frame["c"].isin(some) for size in (1, 2) for some in combinations("wxyz", size)]
    lefts = [frozenset(np.flatnonzero(left)) for left in lefts]

    @cache
    def least(rows, depth):
        at = list(rows)
        if isinstance(criterion, SquaredError):
            impurity = np.cov(y[at], aweights=weights[at], ddof=0)
        else:
            impurity = criterion.impurity(np.bincount(y[at], weights[at], y.max() + 1))
        costs = [impurity * weights[at].sum() / weights.sum() + alpha]
        for left in lefts if depth else ():
            if min(len(rows & left), len(rows - left)) >= least_rows:
                costs.append(least(rows & left, depth - 1) + least(rows - left, depth - 1))
        return min(costs)

    return least(frozenset(range(len(y))), depth)


CRITERIA = [
    ErrorRate(),
    ErrorRate([[0, 1, 4], [2, -1, 1], [1, 3, 0]]),
    Gini(),
    InformationGain(),
    SquaredError(),
]


@pytest.mark.parametrize("criterion", CRITERIA, ids=str)
@pytest.mark.parametrize(("least_rows", "alpha"), [(1, 0.0), (3, 0.0), (1, 0.03)])
@pytest.mark.parametrize(("depth", "seed"), [(1, 0), (2, 1), (2, 2), (3, 3)])
def test_branch_and_bound_equals_exhaustive_search(criterion, least_rows, alpha, depth, seed):
    frame, y, weights = table(seed, 28 if depth < 3 else 14)
    y = y % 2 if seed == 2 and criterion != CRITERIA[1] else y
    kind = DecisionTreeRegressor if criterion == SquaredError() else DecisionTreeClassifier
    tree = kind(max_depth=depth, min_samples_leaf=least_rows, ccp_alpha=alpha, random_state=0)
    tree.set_params(objective=criterion, optimizer=BranchAndBound(None)).fit(frame, y, weights)
    least = least_by_exhaustion(frame, y, weights, criterion, depth, least_rows, alpha)
    assert tree.is_optimal_
    assert (tree.objective_value_, tree.objective_bound_) == pytest.approx((least, least))
    assert tree.get_depth() <= depth
    assert tree.tree_.n_node_samples.min() >= least_rows
    assert "proved the least of any" in str(tree)
    if isinstance(criterion, ErrorRate):
        costs = criterion.cost_matrix(y.max() + 1)[y, tree.predict(frame)]
        assert np.average(costs, weights=weights) + alpha * tree.get_n_leaves() == pytest.approx(
            least
        )


def checkerboard():
    X = np.random.default_rng(0).normal(size=(300, 3))
    y = (X[:, 0] > 0) ^ (X[:, 1] > 0)
    X[:, 2] += 0.7 * y  # a lure for greedy growth
    return X, y


def test_search_finds_what_greedy_growth_misses():
    X, y = checkerboard()
    greedy, beam, best = (
        DecisionTreeClassifier(max_depth=2, optimizer=optimizer).fit(X, y)
        for optimizer in (None, BeamSearch(3), BranchAndBound())
    )
    assert best.score(X, y) == 1
    assert best.objective_value_ <= beam.objective_value_ < greedy.objective_value_
    assert not beam.is_optimal_


def test_a_beam_grows_regression_trees():
    X, y = checkerboard()
    greedy, beam = (
        DecisionTreeRegressor(max_leaf_nodes=5, optimizer=optimizer).fit(X, y).score(X, y)
        for optimizer in (None, BeamSearch(3))
    )
    assert beam > greedy


@pytest.mark.parametrize("optimizer", [BranchAndBound(None, 5), BranchAndBound(1e-9)], ids=str)
def test_a_search_that_is_cut_short_says_so_and_gives_its_bound(optimizer):
    X, y = np.random.default_rng(0).normal(size=(80, 3)), np.arange(80) % 2
    tree = DecisionTreeClassifier(max_depth=2, optimizer=BranchAndBound(None), random_state=0)
    least = tree.fit(X, y).objective_value_
    with pytest.warns(ConvergenceWarning, match="time_limit"):
        tree.set_params(optimizer=optimizer).fit(X, y)
    assert not tree.is_optimal_
    assert 0 <= tree.objective_bound_ <= least <= tree.objective_value_ < math.inf
    assert "not proved" in str(tree)
    with deadline(0):
        assert not tree.fit(X, y).is_optimal_


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "max_depth"),
        ({"max_depth": 2, "objective": GainRatio()}, "GreedySearch, BeamSearch"),
        ({"max_depth": 2, "max_features": 1}, "max_features"),
        ({"max_depth": 2, "objective": SquaredError()}, "'gini'"),
    ],
)
def test_what_cannot_be_proved_is_refused(options, message):
    with pytest.raises(ParameterError, match=message):
        DecisionTreeClassifier(optimizer=BranchAndBound(), **options).fit(*checkerboard())
    assert DecisionTreeClassifier.pairings()["GainRatio"] == ["GreedySearch", "BeamSearch"]
