"""Training and held-out scores against the number of rows, or against a parameter."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter
from numpy.typing import ArrayLike

from tercet.core.arrays import Array
from tercet.core.errors import DataError
from tercet.plots.canvas import BLUE, ORANGE, axes_or_new, plain

_MOST_TICKS = 8


def plot_learning_curve(
    sizes: Sequence[int] | Array,
    training_scores: ArrayLike,
    held_out_scores: ArrayLike,
    axes: Axes | None = None,
    *,
    score_name: str = "Score",
) -> Axes:
    """Draw what `learning_curve` returns. Scores for each fold add a band of one deviation."""
    return plot_validation_curve(
        sizes,
        training_scores,
        held_out_scores,
        axes,
        parameter_name="Training rows",
        score_name=score_name,
    )


def plot_validation_curve(
    values: Sequence[Any] | Array,
    training_scores: ArrayLike,
    held_out_scores: ArrayLike,
    axes: Axes | None = None,
    *,
    parameter_name: str = "Parameter",
    score_name: str = "Score",
) -> Axes:
    """Draw what `validation_curve` returns. Values that grow by factors get a logarithmic axis."""
    curves = [np.asarray(scores, np.float64) for scores in (training_scores, held_out_scores)]
    if not len(values) or any(s.ndim not in (1, 2) or len(s) != len(values) for s in curves):
        raise DataError(
            f"Expected a score, or a row of scores, for each of {len(values)} points, "
            f"got shapes {curves[0].shape} and {curves[1].shape}."
        )
    axes = axes_or_new(axes)
    positions = _positions_on(axes, list(values))
    order = np.argsort(positions)
    styles = (("Training", ORANGE, "s--"), ("Held out", BLUE, "o-"))  # distinct in print too
    for scores, (label, color, style) in zip(curves, styles, strict=True):
        folds = np.ma.masked_invalid(scores.reshape(len(positions), -1)[order])
        mean, spread = folds.mean(axis=1), folds.std(axis=1)
        axes.plot(positions[order], mean, style, color=color, label=label, markersize=4)
        if folds.shape[1] > 1:
            low, high = mean - spread, mean + spread
            axes.fill_between(positions[order], low, high, color=color, alpha=0.15, linewidth=0)
    axes.set(xlabel=plain(parameter_name, 60), ylabel=plain(score_name, 60))
    axes.legend(frameon=False)
    return axes


def _positions_on(axes: Axes, values: list[Any]) -> Array:
    """Set up the horizontal axis, and return where each value stands on it."""
    if not all(
        isinstance(v, Real) and not isinstance(v, bool) and math.isfinite(v) for v in values
    ):
        axes.set_xticks(range(len(values)), [plain(value, 14) for value in values])
        return np.arange(len(values))
    positions = np.asarray(values, np.float64)
    low, middle, high = np.quantile(positions, [0, 0.5, 1])
    if low > 0 and high >= 8 * low and middle < 0.7 * (low + high) / 2:
        axes.set_xscale("log")
        axes.xaxis.set_minor_formatter(NullFormatter())
        if len(values) <= _MOST_TICKS:
            axes.set_xticks(positions)
            axes.set_xticks([], minor=True)
    else:
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=bool(np.all(positions % 1 == 0))))
    axes.xaxis.set_major_formatter(
        FuncFormatter(lambda x, _: f"{x:,.0f}" if 100 <= abs(x) < 1e9 else f"{x:.3g}")
    )
    return positions
