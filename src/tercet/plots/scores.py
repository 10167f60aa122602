"""How predictions compare with the truth."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from tercet import metrics
from tercet.plots.canvas import BLUE, GREY, axes_or_new, plain

_MOST_NUMBERED_CLASSES = 12
_MOST_POINTS = 1000


def plot_confusion_matrix(
    counts: ArrayLike, labels: Sequence[object], axes: Axes | None = None
) -> Axes:
    """Draw `metrics.confusion_matrix`. A cell's shade is its share of its true class."""
    axes, counts = axes_or_new(axes), np.asarray(counts)
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1e-300)
    is_small = len(counts) <= _MOST_NUMBERED_CLASSES
    # Among many classes the errors are a small share each, so a root keeps them visible.
    shades = shares if is_small else np.sqrt(shares)
    axes.imshow(shades, cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="none")
    names, size = [plain(label, 18) for label in labels], "medium" if len(counts) < 7 else "x-small"
    turned: dict[str, Any] = {"rotation": 35, "ha": "right"} if sum(map(len, names)) > 32 else {}
    axes.set_xticks(range(len(names)), names, fontsize=size, **turned)
    axes.set_yticks(range(len(names)), names, fontsize=size)
    for (row, column), count in np.ndenumerate(counts if is_small else []):
        color = "white" if shares[row, column] > 0.55 else "black"
        axes.text(column, row, f"{count:,.0f}", ha="center", va="center", color=color, size=size)
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
    axes.set(xlabel="Predicted", ylabel="True")
    return axes


def plot_roc_curve(
    is_positive: ArrayLike,
    scores: ArrayLike,
    axes: Axes | None = None,
    *,
    sample_weight: ArrayLike | None = None,
    label: str | None = None,
) -> Axes:
    """Draw the true against the false positive rate. Guessing gives the diagonal."""
    axes = _unit_square(axes, "False positive rate", "True positive rate", (0, 1))
    false, true, _ = metrics.roc_curve(is_positive, scores, sample_weight=sample_weight)
    axes.plot(false, true, color=None if label else BLUE, label=label and plain(label))
    return axes


def plot_precision_recall_curve(
    is_positive: ArrayLike,
    scores: ArrayLike,
    axes: Axes | None = None,
    *,
    sample_weight: ArrayLike | None = None,
    label: str | None = None,
) -> Axes:
    """Draw precision against recall. Guessing gives the level line."""
    precision, recall, _ = metrics.precision_recall_curve(
        is_positive, scores, sample_weight=sample_weight
    )
    axes = _unit_square(axes, "Recall", "Precision", (precision[0],) * 2)
    style = {"color": None if label else BLUE, "label": label and plain(label)}
    axes.plot(recall, precision, drawstyle="steps-post", **style)  # type: ignore[arg-type]
    return axes


def plot_calibration(
    happened: ArrayLike,
    probabilities: ArrayLike,
    axes: Axes | None = None,
    *,
    sample_weight: ArrayLike | None = None,
) -> Axes:
    """Draw how often an event happened against its stated probability, with two standard errors."""
    axes = _unit_square(axes, "Predicted probability", "Share that came true", (0, 1))
    chances, outcomes = np.asarray(probabilities, float), np.asarray(happened, float)
    weights = np.ones(len(chances)) if sample_weight is None else np.asarray(sample_weight, float)
    n_bins = 10 if len(chances) >= 500 else 5
    bins = np.minimum(chances * n_bins, n_bins - 1).astype(np.int64)
    totals = np.bincount(bins, weights)
    stated, found = (
        np.bincount(bins, weights * part)[totals > 0] / totals[totals > 0]
        for part in (chances, outcomes)
    )
    errors = 2 * np.sqrt(stated * (1 - stated) / np.bincount(bins)[totals > 0])
    axes.errorbar(stated, found, errors, color=BLUE, marker="o", markersize=4, elinewidth=0.7)
    return axes


def plot_residuals(y_true: ArrayLike, y_pred: ArrayLike, axes: Axes | None = None) -> Axes:
    """Draw the errors of up to 1,000 evenly spaced rows against their predictions."""
    axes, truth, guess = axes_or_new(axes), np.asarray(y_true, float), np.asarray(y_pred, float)
    rows = slice(None, None, (len(truth) - 1) // _MOST_POINTS + 1)
    axes.axhline(0, color=GREY, linewidth=1, linestyle="--")
    axes.plot(guess[rows], (truth - guess)[rows], ".", color=BLUE, alpha=0.45, markeredgewidth=0)
    axes.set(xlabel="Predicted", ylabel="True less predicted")
    return axes


def _unit_square(axes: Axes | None, across: str, up: str, reference: tuple[float, ...]) -> Axes:
    axes = axes_or_new(axes)
    if not axes.lines:
        axes.plot((0, 1), reference, color=GREY, linewidth=1, linestyle="--")
    axes.set(xlabel=across, ylabel=up, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    return axes
