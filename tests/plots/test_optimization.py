import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import tercet
from tercet.optimizers import ConjugateGradient, Newton
from tercet.plots import plot_convergence, plot_regularization_path

X = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 2)), columns=["$a$", "_b"])
y = 3 * X["$a$"] - X["_b"] + np.random.default_rng(1).normal(size=50)


def labels(axes):
    return [text.get_text() for text in axes.get_legend().get_texts()]


def test_the_path_shows_each_fit():
    axes = plot_regularization_path(tercet.Lasso(), X, y, [0.1, 2.0], Figure().subplots())
    expected = [tercet.Lasso(alpha).fit(X, y).coef_ for alpha in (0.1, 2.0)]
    assert_allclose([line.get_ydata() for line in axes.lines[1:]], np.transpose(expected))
    assert labels(axes) == [r"\$a\$", "_b"]
    with pytest.raises(tercet.ParameterError, match="no penalty"):
        plot_regularization_path(tercet.LinearRegression(), X, y)


def test_convergence_is_measured_from_the_best_fit():
    fits = [
        tercet.LinearClassifier(optimizer=own()).fit(X, y > 0)
        for own in (ConjugateGradient, Newton)
    ]
    axes = plot_convergence(fits, Figure().subplots())
    assert labels(axes) == ["ConjugateGradient", "Newton"]
    assert axes.lines[0].get_ydata()[0] == pytest.approx(fits[0].history_[0] - fits[1].history_[-1])
