import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

from benchmarks.contributions import ensemble_of
from tercet import BoostedTreesClassifier, DataError
from tercet.core.pool import threads
from tercet.representations.contributions import contributions, sampled_contributions
from tercet.representations.hyperplane import Hyperplane
from tercet.representations.tree_kernels import CATEGORY_SET, MISSING_RIGHT
from tercet.representations.trees import TreeEnsemble


def shapley_values(worth, n_features):
    """Apply the definition: average a feature's gain over all sets of the others."""
    values = []
    for feature in range(n_features):
        others, total = [j for j in range(n_features) if j != feature], 0
        for size in range(n_features):
            for known in itertools.combinations(others, size):
                gain = worth({*known, feature}) - worth(set(known))
                total = total + gain / (n_features * math.comb(n_features - 1, size))
        values.append(total)
    return np.array(values)


def random_tree(random, n_splits, n_features, width=1, first_output=0, n_outputs=1, chain=False):
    children, openings = np.zeros((n_splits, 2), np.int32), []
    for split in range(n_splits):
        if split:
            children[openings.pop(-1 if chain else random.integers(len(openings)))] = split
        openings += [(split, 0), (split, 1)]
    for leaf, opening in enumerate(openings):
        children[opening] = ~leaf
    leaves = n_splits + 1
    return TreeEnsemble(
        n_features=n_features,
        base=random.normal(size=n_outputs),
        n_splits=np.array([n_splits]),
        first_output=np.array([first_output]),
        feature=random.integers(n_features, size=n_splits, dtype=np.int32),
        rule=random.integers(3, size=n_splits, dtype=np.uint8),
        threshold=random.integers(4, size=n_splits).astype(float),
        categories=random.integers(64, size=n_splits, dtype=np.uint64),
        children=children,
        values=random.normal(size=(leaves, width)) * (random.random((leaves, width)) < 0.7),
        cover=random.integers(4, size=leaves).astype(float),
    )


def expected_scores(tree, row, known):
    """Follow the row at splits on known features, and the training data at the others."""

    def descend(node):
        if node < 0:
            return tree.values[~node], tree.cover[~node]
        (left, left_cover), (right, right_cover) = map(descend, tree.children[node])
        cover, x = left_cover + right_cover, row[tree.feature[node]]
        if tree.feature[node] not in known:
            share = right_cover / cover if cover else 0.5
        elif tree.rule[node] == CATEGORY_SET:
            share = int(tree.categories[node]) >> (int(x) + 1 if 0 <= x < 63 else 0) & 1
        else:
            share = tree.rule[node] == MISSING_RIGHT if np.isnan(x) else x > tree.threshold[node]
        return share * right + (1 - share) * left, cover

    scores, first = tree.base.copy(), tree.first_output[0]
    scores[first : first + tree.values.shape[1]] += descend(0 if len(tree.feature) else -1)[0]
    return scores


@pytest.mark.parametrize("seed", range(6))
def test_trees_match_the_definition(seed):
    random = np.random.default_rng(seed)
    parts = [random_tree(random, size, 5, 2, size % 2, 3) for size in (0, 1, 6, 25)]
    rows = random.choice([np.nan, -1, 0, 1, 2, 3, 4, 70, np.inf, -np.inf], (4, 5))
    values, base = contributions(TreeEnsemble.sum_of(parts), rows, None)
    for row, found in zip(rows, values, strict=True):

        def worth(known, row=row):
            return sum(expected_scores(part, row, known) for part in parts)

        np.testing.assert_allclose(found, shapley_values(worth, 5), atol=1e-12)
        np.testing.assert_allclose(base, worth(set()), atol=1e-12)


@pytest.mark.parametrize("kind", [RandomForestRegressor, RandomForestClassifier])
def test_deep_forests_match_the_shap_package(kind):
    shap = pytest.importorskip("shap")
    random = np.random.default_rng(0)
    X = random.integers(50, size=(1500, 12)).astype(float)
    y = (X[:, 0] * X[:, 1] / 600 + random.normal(size=len(X))).round().clip(0, 3)
    X[random.random(X.shape) < 0.05] = np.nan
    forest = kind(5, random_state=0).fit(X, y)
    explainer = shap.TreeExplainer(forest)
    values, base = contributions(ensemble_of(forest), X[:40], None)
    np.testing.assert_allclose(
        values, explainer.shap_values(X[:40]).reshape(values.shape), atol=1e-9
    )
    np.testing.assert_allclose(base, explainer.expected_value, atol=1e-9)


def test_a_tree_300_deep_still_adds_up():
    random = np.random.default_rng(0)
    tree = random_tree(random, 300, 200, chain=True)
    tree = replace(tree, threshold=np.full(300, -2.5), rule=np.zeros(300, np.uint8))
    rows = random.normal(size=(50, 200))
    values, base = contributions(tree, rows, None)
    np.testing.assert_allclose(values.sum(axis=1) + base, tree.scores(rows), atol=1e-10)


def test_a_booster_adds_up_in_any_batch_and_on_any_threads():
    random = np.random.default_rng(0)
    X = random.normal(size=(600, 6))
    y = (X[:, :3] + random.normal(size=(600, 3))).argmax(axis=1)
    X[::7, 0], X[:, 5] = np.nan, 1
    trees = BoostedTreesClassifier(n_estimators=20).fit(X, y).representation_
    values, base = contributions(trees, X, None)
    np.testing.assert_allclose(values.sum(axis=1) + base, trees.scores(X), atol=1e-11)
    assert not values[:, 5].any()
    with threads(1):
        assert np.array_equal(contributions(trees, X[37:38], None)[0], values[37:38])
    assert contributions(trees, X[:0], None)[0].shape == (0, 6, 3)


def interventional(function, row, background):
    def worth(known):
        return function(np.where([j in known for j in range(len(row))], row, background)).mean(0)

    return shapley_values(worth, len(row))


def test_a_hyperplane_matches_the_definition_dense_or_sparse():
    random = np.random.default_rng(0)
    plane = Hyperplane.of(random.normal(size=(2, 4)), [1.0, 2.0], random.normal(size=4))
    rows, background = random.normal(size=(3, 4)), random.normal(size=(5, 4))
    values, base = contributions(plane, rows, background)
    np.testing.assert_allclose(values[0], interventional(plane.scores, rows[0], background))
    np.testing.assert_allclose(values.sum(axis=1) + base, plane.scores(rows))
    assert np.array_equal(contributions(plane, sparse.csr_array(rows), background)[0], values)


def pairs(x):
    return np.column_stack([x[:, 0] * x[:, 1] + x[:, 2] ** 2, x[:, 1] * abs(x[:, 3])])


def tangle(x):
    return np.maximum(x[:, :1] * x[:, 1:2] * x[:, 2:3], x[:, 3:4])


def test_sampling_is_exact_for_pairs_and_converges_for_the_rest():
    random = np.random.default_rng(0)
    rows, background = random.normal(size=(2, 5)), random.normal(size=(3, 5))
    values, _ = sampled_contributions(pairs, rows, background, n_orders=1)
    np.testing.assert_allclose(values[1], interventional(pairs, rows[1], background), atol=1e-12)
    values, _ = sampled_contributions(tangle, rows, background, n_orders=30_000)
    np.testing.assert_allclose(values[1], interventional(tangle, rows[1], background), atol=0.01)


@pytest.mark.parametrize(("n_rows", "n_features"), [(3000, 5), (3, 300)])
def test_sampling_adds_up_and_is_the_same_in_any_batch(n_rows, n_features):
    random = np.random.default_rng(0)
    rows, background = random.normal(size=(n_rows, n_features)), random.normal(size=(7, n_features))
    values, base = sampled_contributions(tangle, rows, background, 1)
    np.testing.assert_allclose(values.sum(axis=1) + base, tangle(rows), atol=1e-12)
    assert not values[:, 4:].any()
    assert np.array_equal(sampled_contributions(tangle, rows[-1:], background, 1)[0], values[-1:])
    assert not np.array_equal(sampled_contributions(tangle, rows, background, 2)[0], values)


def test_a_background_that_does_not_fit_is_refused():
    for background in (np.zeros((0, 5)), np.zeros((2, 4))):
        with pytest.raises(DataError):
            sampled_contributions(tangle, np.zeros((1, 5)), background)
