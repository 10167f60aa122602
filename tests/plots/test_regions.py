import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.figure import Figure

import tercet
from tercet.plots import plot_decision_regions


def new_axes():
    return Figure().subplots()


def test_the_boundary_is_drawn_where_the_classifier_puts_it():
    X, y = np.array([[0.0, 0], [0, 9], [4, 0], [4, 9]]), ["$left", "$left", "_right", "_right"]
    axes = plot_decision_regions(tercet.SVC(kernel="linear").fit(X, y), X, y, axes=new_axes())
    np.testing.assert_allclose(axes.collections[0].get_paths()[0].vertices[:, 0], 2, atol=0.02)
    assert [text.get_text() for text in axes.get_legend().get_texts()] == [r"\$left", "_right"]
    assert axes.collections[2].get_offsets()[:, 0].tolist() == [4, 4]


@pytest.mark.parametrize("library", [pd, pl], ids=["pandas", "polars"])
def test_other_columns_are_held_at_typical_values(library):
    generator = np.random.default_rng(0)
    kind, a, b = generator.choice(["usual"] * 3 + ["rare"], 900), *generator.random((2, 900))
    frame = library.DataFrame({"kind": kind.tolist(), "a": a, "b": b})
    model = tercet.BoostedTreesClassifier().fit(frame, (b > 0.5) == (kind == "usual"))
    axes = plot_decision_regions(model, frame, columns=["a", "b"], resolution=20, axes=new_axes())
    red, _, blue = axes.images[0].get_array()[[2, -3], 10].T
    assert (red > blue).tolist() == [False, True]
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("a", "b")
    with pytest.raises(tercet.DataError, match="'kind' holds no numbers"):
        plot_decision_regions(model, frame)
    with pytest.raises(tercet.ParameterError, match="no column 'c'"):
        plot_decision_regions(model, frame, columns=["a", "c"])


def test_a_regressor_is_refused():
    with pytest.raises(tercet.ParameterError, match="fitted classifier"):
        plot_decision_regions(tercet.SVR().fit(np.eye(2), [0, 1]), np.eye(2))
