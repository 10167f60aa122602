import io

import numpy as np
import pytest
from matplotlib.figure import Figure

from tercet import AgglomerativeClustering, ParameterError
from tercet.plots import plot_dendrogram


def leaves(axes):
    return [label.get_text() for label in axes.get_yticklabels()]


def test_a_deep_tree_is_cut_short_and_each_cluster_has_a_colour():
    X = np.random.default_rng(0).normal(size=(3000, 1)) + 50 * (np.arange(3000) % 3)[:, None]
    axes = plot_dendrogram(AgglomerativeClustering(3).fit(X), axes=Figure().subplots())
    assert sum(int(text.split()[0].replace(",", "")) for text in leaves(axes)) == 3000
    assert (len(leaves(axes)), len(axes.collections), len(axes.lines)) == (30, 4, 1)


def test_any_names_can_be_drawn_from_a_linkage_matrix():
    matrix, figure = AgglomerativeClustering().fit([[0], [1], [5]]).linkage_matrix_, Figure()
    axes = plot_dendrogram(matrix, ["a", "$x^$", "c"], axes=figure.subplots())
    figure.savefig(io.BytesIO(), format="svg")
    assert leaves(axes) == ["c", "a", r"\$x^\$"]
    with pytest.raises(ParameterError, match="2 labels"):
        plot_dendrogram(matrix, ["a", "b"])
