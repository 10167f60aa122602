from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

from tercet import DecisionTreeClassifier, ParameterError, RandomForestRegressor
from tercet.plots import plot_tree


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def test_each_node_has_a_box_of_its_own_in_the_users_names():
    frame = pd.DataFrame({"$a_^b$": np.arange(40.0), "town": ["Łódź", "Rome"] * 20})
    y = np.where((frame["town"] == "Rome") & (frame["$a_^b$"] > 20), "buys", "leaves")
    tree = DecisionTreeClassifier().fit(frame, y)
    axes = plot_tree(tree)
    axes.figure.canvas.draw()
    labels = "\n".join(text.get_text() for text in axes.texts)
    assert len(axes.texts) == tree.tree_.node_count
    assert all(word in labels for word in ("$a_^b$ > ", "town is ", "buys (100%); 10 rows"))
    boxes = [text.get_window_extent() for text in axes.texts]
    assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))


def test_a_forest_is_drawn_one_tree_at_a_time():
    X = np.random.default_rng(0).normal(size=(400, 2))
    forest = RandomForestRegressor(2, random_state=0).fit(X, X[:, 0])
    assert len(plot_tree(forest.estimators_[0], 2, pyplot.subplots()[1]).texts) == 7
    with pytest.raises(ParameterError, match="estimators_"):
        plot_tree(forest)
    with pytest.raises(ParameterError, match="too many"):
        plot_tree(forest.estimators_[0], max_depth=None)
