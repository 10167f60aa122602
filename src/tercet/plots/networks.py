"""A Bayesian network or a random field as a picture."""

import itertools
import textwrap
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import FancyArrowPatch, FancyBboxPatch, Rectangle
from matplotlib.path import Path

from tercet.core.arrays import Matrix
from tercet.core.errors import ParameterError
from tercet.plots.canvas import BLUE, GREY, ORANGE, axes_or_new
from tercet.plots.graph_layout import by_distance, in_layers
from tercet.representations.graphical.inference import Inference
from tercet.representations.graphical.model import GraphicalModel

_MOST_NODES = 300
_MOST_BARS = 6
# In inches, at a font of 9 points.
_FONT_POINTS, _CHARACTER, _LINE, _MARGIN, _GAP = 9, 0.085, 0.17, 0.06, 0.5
_LINE_CHARACTERS = 22


def plot_network(network: Any, evidence: Any = None, axes: Axes | None = None) -> Axes:
    """Draw a network with its arrows pointing down, or a field with neighbours close together.

    With `evidence`, which may be {}, each box also shows its variable's posterior, and observed
    variables are orange.
    """
    model = getattr(network, "representation_", network)
    model = getattr(model, "network", model)
    if not isinstance(model, GraphicalModel):
        raise ParameterError("plot_network needs a fitted Bayesian network or random field.")
    if len(model.names) > _MOST_NODES:
        raise ParameterError(
            f"{len(model.names):,} nodes are too many. The limit is {_MOST_NODES}."
        )
    titles = [
        textwrap.wrap(str(name), _LINE_CHARACTERS, max_lines=2, placeholder="…") or [""]
        for name in model.names
    ]
    bars = _bars(model, evidence)
    widths = [
        max(*map(len, title), 16 * bool(own)) for title, own in zip(titles, bars, strict=True)
    ]
    heights = [len(title) + len(own) for title, own in zip(titles, bars, strict=True)]
    sizes = np.column_stack([widths, heights]) * [_CHARACTER, _LINE] + 2 * _MARGIN
    edges = [(model.position(first), model.position(second)) for first, second in model.edges]
    if model.is_directed:
        centers, routes = in_layers(edges, sizes, _GAP)
    else:
        centers = by_distance(edges, sizes, _GAP)
        routes = [centers[list(edge)] for edge in edges]
    corners = np.vstack([centers - sizes / 2, centers + sizes / 2, *routes])
    low, high = corners.min(axis=0) - 0.1, corners.max(axis=0) + 0.1
    is_new, axes, scale = axes is None, axes_or_new(axes), 1.0
    if is_new:
        axes.figure.set_size_inches(*(high - low + 0.1))  # type: ignore[union-attr]
    else:
        scale = min(np.array(axes.bbox.size) / axes.figure.dpi / (high - low))
    for route in routes:
        axes.add_patch(_edge(route, model.is_directed, scale))
    for center, size, title, own, state in zip(
        centers, sizes, titles, bars, model.evidence_of(evidence), strict=True
    ):
        _draw_node(axes, center, size, title, own, ORANGE if state >= 0 else BLUE, scale)
    axes.set(xlim=(low[0], high[0]), ylim=(high[1], low[1]), aspect="equal")
    axes.set_axis_off()
    return axes


def _bars(model: GraphicalModel, evidence: Any) -> list[list[tuple[str, float]]]:
    """List each variable's likeliest states, in their own order."""
    if evidence is None:
        return [[] for _ in model.names]
    bars = []
    for found in Inference().marginals(model, evidence).values():
        shown = np.sort(np.argsort(-found.probabilities, kind="stable")[:_MOST_BARS]).tolist()
        bars.append([(str(found.variables[0].states[at]), found.probabilities[at]) for at in shown])
    return bars


def _edge(route: Matrix, is_directed: bool, scale: float) -> FancyArrowPatch:
    """An arrow curves between layers, and runs straight through them."""
    points, codes = [route[0]], [Path.MOVETO]
    for start, end in itertools.pairwise(route):
        pull = np.array([0, (end[1] - start[1]) / 2 * is_directed])
        points += [
            start + pull,
            end - pull + (start - end) * [0.15, 0] * (end == route[-1]).all(),
            end,
        ]
        codes += [Path.CURVE4] * 3
    return FancyArrowPatch(
        path=Path(points, codes) if is_directed else Path(route),
        arrowstyle="-|>" if is_directed else "-",
        mutation_scale=11 * scale,
        linewidth=scale,
        color=GREY,
    )


def _draw_node(
    axes: Axes,
    center: Matrix,
    size: Matrix,
    title: list[str],
    bars: list[tuple[str, float]],
    color: str,
    scale: float,
) -> None:
    (left, top), (width, height) = center - size / 2 + _MARGIN, size - 2 * _MARGIN
    frame: dict[str, Any] = {
        "facecolor": "white",
        "edgecolor": color,
        "linewidth": scale,
        "zorder": 2,
    }
    axes.add_patch(FancyBboxPatch((left, top), width, height, f"round,pad={_MARGIN}", **frame))
    font: dict[str, Any] = {"fontsize": _FONT_POINTS * scale, "va": "center", "parse_math": False}
    middles = top + _LINE * (np.arange(len(title) + len(bars)) + 0.55)
    for middle, line in zip(middles, title, strict=False):
        axes.text(center[0], middle, line, ha="center", **font)
    font["fontsize"] *= 0.85
    for middle, (state, chance) in zip(middles[len(title) :], bars, strict=True):
        corner, tint = (left, middle - 0.48 * _LINE), (color, 0.3)
        axes.add_patch(Rectangle(corner, width * chance, 0.85 * _LINE, facecolor=tint, zorder=2))
        axes.text(left + 0.02, middle, state if len(state) < 14 else f"{state[:12]}…", **font)
        axes.text(left + width, middle, f"{chance:.1%}", ha="right", **font)
