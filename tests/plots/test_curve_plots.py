import io

import numpy as np
import pytest
from matplotlib.figure import Figure

from tercet import DataError
from tercet.plots import plot_learning_curve, plot_validation_curve


def test_folds_are_averaged_in_order_and_failed_ones_passed_over():
    held_out = [[0.6, 0.8], [0.5, np.nan], [0.7, 0.9]]
    axes = plot_learning_curve([20, 10, 30], [0.9, 1.0, 0.85], held_out, Figure().subplots())
    np.testing.assert_allclose(axes.lines[1].get_xydata(), [[10, 0.5], [20, 0.7], [30, 0.8]])
    assert (len(axes.collections), axes.get_xscale()) == (1, "linear")


def test_factors_get_a_logarithmic_axis():
    axes = plot_validation_curve([0.01, 0.1, 1, 10], np.ones(4), np.ones(4), Figure().subplots())
    assert axes.get_xscale() == "log"


def test_any_values_and_names_can_be_drawn():
    figure = Figure()
    axes = plot_validation_curve(
        [3, None, "$x^$"], np.ones(3), np.ones(3), figure.subplots(), parameter_name="$a_$"
    )
    figure.savefig(io.BytesIO(), format="svg")
    assert [label.get_text() for label in axes.get_xticklabels()][:2] == ["3", "None"]


def test_scores_of_another_length_are_refused():
    with pytest.raises(DataError, match="each of 2 points"):
        plot_learning_curve([1, 2], [1, 2, 3], [1, 2])
