"""A hierarchy of clusters as a picture."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_hex

from tercet.core.errors import ParameterError, counted
from tercet.plots.canvas import BLUE, GREY, ORANGE, axes_or_new, plain

_INCHES_FOR_A_LEAF = 0.19
_MOST_LEAVES = 500


def plot_dendrogram(
    model: Any,
    labels: Sequence[object] | None = None,
    most_leaves: int = 30,
    axes: Axes | None = None,
) -> Axes:
    """Draw the top of a fitted `AgglomerativeClustering`, or of a SciPy linkage matrix.

    A leaf is a row, named by `labels`, or a branch with its number of rows. Each of a model's
    clusters has a colour, and a dashed line shows where its tree was cut.
    """
    from scipy.cluster import hierarchy

    matrix = getattr(model, "linkage_matrix_", model)
    if not (isinstance(matrix, np.ndarray) and hierarchy.is_valid_linkage(matrix)):
        raise ParameterError("plot_dendrogram needs a fitted hierarchy, or a linkage matrix.")
    n_rows, heights = len(matrix) + 1, matrix[:, 2]
    names = list(range(n_rows) if labels is None else labels)
    if len(names) != n_rows:
        raise ParameterError(f"There are {len(names):,} labels for {n_rows:,} rows.")
    if not 2 <= most_leaves <= _MOST_LEAVES:
        raise ParameterError(f"most_leaves must be from 2 to {_MOST_LEAVES}, got {most_leaves!r}.")
    n_clusters, n_leaves = getattr(model, "n_clusters_", 1), min(most_leaves, n_rows)
    is_new, axes = axes is None, axes_or_new(axes)
    if is_new:
        axes.figure.set_size_inches(6.4, 1.2 + n_leaves * _INCHES_FOR_A_LEAF)  # type: ignore[union-attr]

    def name(node: int) -> str:
        return (
            plain(names[node]) if node < n_rows else counted(int(matrix[node - n_rows, 3]), "row")
        )

    hierarchy.dendrogram(
        matrix,
        n_leaves,
        "lastp",
        orientation="right",
        leaf_label_func=name,
        leaf_font_size=9,
        leaf_rotation=0,
        link_color_func=_colours(matrix, n_clusters, n_leaves).__getitem__,
        ax=axes,
    )
    if 1 < n_clusters < n_rows:
        axes.axvline(heights[-n_clusters:][:2].mean(), color=GREY, linestyle="--", linewidth=1)
    axes.set_xlabel("Distance at which clusters merge")
    axes.spines["left"].set_visible(False)
    return axes


def _colours(matrix: Any, n_clusters: int, n_leaves: int) -> dict[int, str]:
    """Colour the nodes from the root down: grey above the cut, and then each cluster its own."""
    hues = [BLUE, ORANGE, *(to_hex(colormaps["tab10"](at)) for at in (2, 3, 4, 5, 6, 8, 9))]
    root, palette = 2 * len(matrix), itertools.cycle(hues)
    colours = {root: GREY if n_clusters > 1 else BLUE}
    for node in range(root, root - n_leaves + 1, -1):
        for child in map(int, matrix[node - len(matrix) - 1, :2]):
            is_cluster = child <= root - n_clusters + 1 < node
            colours[child] = next(palette) if is_cluster else colours[node]
    return colours
