import itertools

import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch, FancyBboxPatch

from tercet import BayesianNetwork, MarkovRandomField, ParameterError
from tercet.plots import plot_network


def drawn(model, evidence=None):
    axes = plot_network(model, evidence, Figure().subplots())
    axes.figure.draw_without_rendering()
    boxes = [patch.get_bbox() for patch in axes.patches if isinstance(patch, FancyBboxPatch)]
    assert not any(first.overlaps(second) for first, second in itertools.combinations(boxes, 2))
    assert sum(isinstance(patch, FancyArrowPatch) for patch in axes.patches) == len(model.edges_)
    return boxes, [text.get_text() for text in axes.texts]


@pytest.mark.parametrize("share", [0, 0.3])
def test_parents_stand_above_their_children(share):
    generator, names = np.random.default_rng(0), [f"$v_{at}" for at in range(12)]
    parents = {
        name: [n for n in names[:at] if generator.random() < share] for at, name in enumerate(names)
    }
    tables = {name: np.full([2] * (len(own) + 1), 0.5) for name, own in parents.items()}
    network = BayesianNetwork.from_tables(dict.fromkeys(names, "ab"), parents, tables)
    boxes, texts = drawn(network)
    assert texts == names
    assert all(boxes[names.index(a)].y1 < boxes[names.index(b)].y0 for a, b in network.edges_)


def test_a_field_shows_its_posteriors():
    field = MarkovRandomField.from_scores(
        [(0, 1), (2, 3)], np.zeros((5, 2)), np.log([[3, 1], [1, 3]])
    )
    assert drawn(field, {0: 1})[1][5:10] == ["1", "0", "25.0%", "1", "75.0%"]
    with pytest.raises(ParameterError, match="needs a fitted"):
        plot_network(BayesianNetwork())
