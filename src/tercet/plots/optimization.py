"""How a fit depends on its penalty, and how optimizers approach it."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from tercet.core.errors import ParameterError
from tercet.plots.canvas import GREY, axes_or_new, plain

_STRENGTHS = "alpha", "C", "objective__strength", "prior_precision"
_MOST_NAMED = 8


def plot_regularization_path(
    estimator: Any, X: Any, y: Any, values: ArrayLike | None = None, axes: Axes | None = None
) -> Axes:
    """Fit a copy of a linear model at each value of its penalty, and draw every coefficient.

    The penalty is its `alpha`, `C`, `objective__strength` or `prior_precision`. By default the
    values span six orders of magnitude around the estimator's own, less those that change nothing.
    """
    parameters = estimator.get_params()
    name = next((name for name in _STRENGTHS if name in parameters), None)
    if name is None:
        raise ParameterError(f"{estimator!r} has no penalty to vary: {', '.join(_STRENGTHS)}.")
    own = parameters[name] if 0 < (parameters[name] or 0) < np.inf else 1.0
    grid = own * np.logspace(-3, 3, 73) if values is None else np.sort(np.ravel(values))
    model = copy.deepcopy(estimator)
    path = np.array([model.set_params(**{name: at}).fit(X, y).coef_.ravel() for at in grid])
    moving = np.flatnonzero(np.abs(np.diff(path, axis=0)).max(axis=1) > 1e-3 * np.abs(path).max())
    if values is None and len(moving):
        shown = slice(max(moving[0] - 2, 0), moving[-1] + 4)
        grid, path = grid[shown], path[shown]
    n_columns = np.shape(model.coef_)[-1]
    terms = list(getattr(model, "feature_names_in_", []))
    terms = terms if len(terms) == n_columns else [f"x{at}" for at in range(n_columns)]
    if path.shape[1] > n_columns:
        outputs = getattr(model, "classes_", range(len(model.coef_)))
        terms = [f"{output}: {term}" for output in outputs for term in terms]
    order = np.argsort(-np.abs(path).max(axis=0), kind="stable")
    axes = axes_or_new(axes)
    axes.axhline(0, color=GREY, linewidth=0.6)
    if len(order) > _MOST_NAMED:
        axes.plot(grid, path[:, order[_MOST_NAMED:500]], color=GREY, linewidth=0.7, alpha=0.6)
    lines = axes.plot(grid, path[:, order[:_MOST_NAMED]])
    axes.legend(
        lines, [plain(terms[at]) for at in order[:_MOST_NAMED]], frameon=False, fontsize="small"
    )
    axes.set(xscale="log", xlabel=name.removeprefix("objective__"), ylabel="Coefficient")
    return axes


def plot_convergence(fits: Any, axes: Axes | None = None) -> Axes:
    """Draw how far the objective was above the least value found, after each iteration.

    `fits` is a fitted linear model or network, an optimizer's outcome, or a list or a dict by
    name of several that minimized the same objective.
    """
    if not isinstance(fits, Mapping):
        listed = fits if isinstance(fits, Sequence) else [fits]
        named = [(type(getattr(fit, "optimizer_", fit)).__name__, fit) for fit in listed]
    else:
        named = list(fits.items())
    histories = [_history(fit) for _, fit in named]
    least = min(np.nanmin(history) for history in histories)
    floor = 1e-15 * abs(least) or 1e-30  # the gap to the least is 0, which a log axis cannot show
    axes = axes_or_new(axes)
    lines = [
        axes.plot(
            np.arange(1, len(history) + 1),
            np.maximum(history - least, floor),
            marker="." if len(history) < 40 else None,
        )[0]
        for history in histories
    ]
    axes.legend(lines, [plain(name) for name, _ in named], frameon=False)
    axes.set(yscale="log", xlabel="Iteration", ylabel="Objective above the least found")
    if max(map(len, histories)) > 50:
        axes.set_xscale("log")
    return axes


def _history(fit: Any) -> np.ndarray[Any, Any]:
    for name in ("history_", "loss_curve_", "history"):
        if len(history := getattr(fit, name, ())):
            return np.asarray(history, np.float64)
    raise ParameterError(f"{fit!r} has no history of its objective. Fit it first.")
