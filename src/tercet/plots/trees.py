"""A decision tree as a picture."""

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps, colors
from matplotlib.axes import Axes

from tercet.core.errors import ParameterError
from tercet.plots.canvas import BLUE, GREY, ORANGE, axes_or_new
from tercet.representations.trees import TreeEnsemble
from tercet.tables.tree_text import Branch, branches, prediction_text, weight_text

_MOST_LEAVES = 128
_LINE_CHARACTERS, _MOST_LINES = 30, 3
_INCHES_FOR_A_LEVEL, _INCHES_FOR_A_LEAF = 2.4, 0.78
_FONT_POINTS = 9


def plot_tree(tree: Any, max_depth: int | None = 4, axes: Axes | None = None) -> Axes:
    """Draw a fitted tree from left to right, down to `max_depth`.

    Each box gives the condition that leads to it, its prediction and its training rows. Its colour
    shows the prediction, and the width of its line the share of the rows.
    """
    trees = getattr(tree, "representation_", None)
    if not isinstance(trees, TreeEnsemble) or trees.n_trees != 1:
        raise ParameterError(
            "plot_tree needs a fitted decision tree, such as one of a forest's estimators_."
        )
    nodes = list(branches(trees, tree.schema_, tree.encoding_, max_depth))
    names = getattr(tree, "classes_", None) if getattr(tree, "n_outputs_", 1) == 1 else None
    heights, parents = _layout(nodes)
    n_levels, n_ends = max(node.depth for node in nodes) + 1, len(nodes) // 2 + 1
    if n_ends > _MOST_LEAVES:
        raise ParameterError(
            f"{n_ends:,} leaves are too many to draw. Lower max_depth, or print the tree as text."
        )
    size = np.array([n_levels * _INCHES_FOR_A_LEVEL, n_ends * _INCHES_FOR_A_LEAF])
    is_new, axes, scale = axes is None, axes_or_new(axes), 1.0
    if is_new:
        axes.figure.set_size_inches(*size)  # type: ignore[union-attr]
    else:
        scale = min(1.0, *(np.array(axes.bbox.size) / axes.figure.dpi / size))
    for node, height, parent, fill in zip(
        nodes, heights, parents, _fills(nodes, names), strict=True
    ):
        if node.depth:
            xs = node.depth - np.array([1, 0.5, 0.5, 0])
            width = scale * (0.6 + 6 * node.weight / nodes[0].weight)
            axes.plot(xs, np.repeat([heights[parent], height], 2), color=GREY, linewidth=width)
        box = {"boxstyle": "round,pad=0.3", "facecolor": fill, "edgecolor": GREY, "linewidth": 0.6}
        label = _label(node, names, is_cut=node.depth == max_depth and node.n_leaves > 1)
        style: dict[str, Any] = {"ha": "center", "va": "center", "parse_math": False}
        axes.text(node.depth, height, label, fontsize=_FONT_POINTS * scale, bbox=box, **style)
    axes.set(xlim=(-0.5, n_levels - 0.5), ylim=(n_ends - 0.5, -0.5))
    axes.set_axis_off()
    return axes


def _layout(nodes: list[Branch]) -> tuple[list[float], list[int]]:
    """Give each end a row of its own, and put each split midway between its children."""
    heights, parents, path, n_ends = [0.0] * len(nodes), [], list[int](), 0
    for index, node in enumerate(nodes):
        parents.append(path[node.depth - 1] if node.depth else 0)
        path[node.depth :] = [index]
        if index + 1 == len(nodes) or nodes[index + 1].depth <= node.depth:
            heights[index], n_ends = n_ends, n_ends + 1
    for index in range(len(nodes) - 1, 0, -1):
        heights[parents[index]] += heights[index] / 2
    return heights, parents


def _label(node: Branch, class_names: Sequence[object] | None, is_cut: bool) -> str:
    lines = textwrap.wrap(
        node.condition,
        _LINE_CHARACTERS,
        max_lines=_MOST_LINES,
        placeholder=" …",
        break_on_hyphens=False,
    )
    outcome = (
        f"{prediction_text(node.value, class_names)}; {weight_text(node.weight)}{' …' * is_cut}"
    )
    return "\n".join([*lines, *textwrap.wrap(outcome, _LINE_CHARACTERS + 4, max_lines=2)])


def _fills(nodes: list[Branch], class_names: Sequence[object] | None) -> list[Any]:
    """A class has a hue, which is stronger the surer the node is. A number's grows with it."""
    values = np.array([node.value for node in nodes])
    if class_names is None:
        hues = [BLUE] * len(nodes)
        strengths = (values[:, 0] - values[:, 0].min()) / (np.ptp(values[:, 0]) or 1)
    else:
        palette = [BLUE, ORANGE, *colormaps["tab10"](range(2, 10))]
        hues = [palette[at % len(palette)] for at in values.argmax(axis=1)]
        strengths = (values.max(axis=1) * len(class_names) - 1) / max(len(class_names) - 1, 1)
    tints = 1 - np.array([colors.to_rgb(hue) for hue in hues])
    return list(1 - 0.5 * strengths.clip(0, 1)[:, None] * tints)
