from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tercet import DataError
from tercet.representations.tree_kernels import CATEGORY_SET, MISSING_RIGHT
from tercet.representations.tree_nodes import Nodes
from tercet.representations.tree_pieces import cut
from tercet.representations.trees import TreeEnsemble

N_FEATURES = 4


def random_trees(sizes, width=1, n_outputs=None, n_rules=3):
    generator, children = np.random.default_rng(0), []
    for size in sizes:
        links, free = np.zeros((size, 2), np.int32), [(0, 0), (0, 1)] if size else []
        for split in range(1, size):
            links[free.pop(generator.integers(len(free)))] = split
            free += [(split, 0), (split, 1)]
        for leaf, place in enumerate(free):
            links[place] = ~leaf
        children.append(links)
    splits, n_outputs = sum(sizes), n_outputs or width
    return TreeEnsemble(
        N_FEATURES,
        generator.normal(size=n_outputs),
        np.array(sizes),
        generator.integers(n_outputs - width + 1, size=len(sizes)),
        generator.integers(N_FEATURES, size=splits, dtype=np.int32),
        generator.integers(n_rules, size=splits, dtype=np.uint8),
        generator.choice([-np.inf, 0, 1, 2.5, 4, np.inf], splits),
        generator.integers(2**64, size=splits, dtype=np.uint64),
        np.concatenate(children),
        generator.normal(size=(splits + len(sizes), width)),
        generator.uniform(1, 9, splits + len(sizes)),
    )


def leaf_by_definition(tree, row):
    at = 0 if len(tree.feature) else ~0
    while at >= 0:
        value = row[tree.feature[at]]
        if tree.rule[at] == CATEGORY_SET:
            side = int(tree.categories[at]) >> (int(value) + 1 if 0 <= value < 63 else 0) & 1
        else:
            side = tree.rule[at] == MISSING_RIGHT if np.isnan(value) else value > tree.threshold[at]
        at = tree.children[at, int(side)]
    return ~at


@pytest.mark.parametrize("sizes", [[0, 5, 63, 1], [200, 0, 64], [2] * 600], ids=len)
@pytest.mark.parametrize(("width", "n_outputs"), [(1, 1), (1, 3), (2, 2), (11, 12)])
@pytest.mark.parametrize("is_plain", [True, False])
def test_every_path_gives_the_scores_of_the_definition(sizes, width, n_outputs, is_plain):
    trees = random_trees(sizes, width, n_outputs, n_rules=2 if is_plain else 3)
    cells = [-np.inf, -1, 0, 1, 2.5, 3, 62, 63, 1e300, np.inf] + [np.nan] * (not is_plain)
    rows = np.random.default_rng(1).choice(cells, (12 if len(sizes) > 9 else 150, N_FEATURES))
    scores, leaves = np.tile(trees.base, (len(rows), 1)), trees.leaves(rows)
    for index, first in enumerate(trees.first_output):
        tree = trees.between(index, index + 1)
        assert leaves[:, index].tolist() == [leaf_by_definition(tree, row) for row in rows]
        scores[:, first : first + width] += tree.values[leaves[:, index]]
    assert_array_equal(trees.scores(rows), scores)
    assert_array_equal(trees.scores(rows[:1]), scores[:1])
    assert_array_equal(trees.scores(np.asfortranarray(rows.repeat(90, axis=0)))[::90], scores)
    assert trees.scores(rows[:0]).shape == (0, n_outputs)


def test_trees_are_cut_into_small_pieces_unless_they_are_too_deep():
    trees = random_trees([200, 0, 64, 63, 500])
    pieces = cut(trees.n_splits, trees.children, 63)
    assert pieces.n_splits.max() == 63
    assert sorted(pieces.leaf[pieces.leaf >= 0]) == list(range(len(trees.values)))
    chain = np.c_[~np.arange(70), np.append(np.arange(1, 70), ~70)].astype(np.int32)
    assert cut(np.array([70]), chain, 63) is None


def test_parts_add_up_to_the_whole():
    trees, rows = random_trees([3, 0, 70]), np.random.default_rng(0).normal(size=(20, N_FEATURES))
    joined = TreeEnsemble.sum_of([trees.first(1), trees.between(1, 3)])
    assert_allclose(joined.scores(rows) - trees.base, trees.scores(rows))
    with pytest.raises(DataError, match="4 features"):
        trees.scores(rows[:, :3])


def with_first(array, value):
    changed = array.copy()
    changed.flat[0] = value
    return changed


DAMAGE = {
    "feature too high": ("feature", lambda array: with_first(array, N_FEATURES)),
    "negative feature": ("feature", lambda array: with_first(array, -1)),
    "unknown rule": ("rule", lambda array: with_first(array, 3)),
    "threshold not a number": ("threshold", lambda array: array * np.nan),
    "cycle": ("children", lambda array: with_first(array, 0)),
    "child in another tree": ("children", lambda array: with_first(array, 6)),
    "leaf out of range": ("children", lambda array: with_first(array, ~7)),
    "shared child": ("children", lambda array: with_first(array, array[0, 1])),
    "wrong type": ("children", lambda array: array.astype(np.int64)),
    "wrong order": ("children", np.asfortranarray),
    "too many splits": ("n_splits", lambda array: array + 1),
    "negative count": ("n_splits", lambda _: np.array([-1, 12])),
    "output too high": ("first_output", lambda array: array + 1),
    "too few values": ("values", lambda array: array[:-1]),
    "too wide": ("values", lambda array: array.repeat(2, axis=1)),
    "too little cover": ("cover", lambda array: array[:-1]),
    "no array": ("base", list),
}


@pytest.mark.parametrize("case", DAMAGE)
def test_damaged_arrays_are_refused(case):
    trees, (name, damage) = random_trees([6, 5]), DAMAGE[case]
    with pytest.raises(ValueError, match=r"must be|out of range|describe|not a number"):
        replace(trees, **{name: damage(getattr(trees, name))})


def test_nodes_sum_their_leaves():
    tree = random_trees([9], width=2)
    nodes = Nodes.of(tree)
    assert nodes.weighted_n_node_samples[0] == pytest.approx(tree.cover.sum())
    assert_allclose(nodes.value[0, :, 0], tree.base + np.average(tree.values, 0, tree.cover))
