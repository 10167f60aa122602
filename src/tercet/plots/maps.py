"""Rows as points on a plane."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib import colormaps, colors, patheffects
from matplotlib.axes import Axes

from tercet.plots.canvas import GREY, axes_or_new, plain

_PALETTE = [colors.to_hex(colormaps["tab20"](at)) for at in (*range(0, 20, 2), *range(1, 20, 2))]
_HALO = [patheffects.withStroke(linewidth=2.5, foreground="white")]


def cluster_color(number: int) -> str:
    """Return the colour of a map's first cluster for 1, and so on."""
    return _PALETTE[(number - 1) % len(_PALETTE)]


def plot_map(
    points: Any,
    labels: Any = None,
    axes: Axes | None = None,
    *,
    marked: Mapping[str, Any] | None = None,
) -> Axes:
    """Draw points in the plane, coloured and named by `labels`. Those `marked` get a ring."""
    axes, points = axes_or_new(axes), np.asarray(points)[:, :2]
    names, codes = np.unique(
        np.zeros(len(points)) if labels is None else labels, return_inverse=True
    )
    palette = colors.to_rgba_array([cluster_color(at + 1) for at in range(len(names))])
    size, alpha = np.clip(12_000 / len(points), 1.5, 18), 0.8 if len(points) < 2000 else 0.5
    axes.scatter(
        points[:, 0],
        points[:, 1],
        s=size,
        c=palette[codes],
        alpha=alpha,
        linewidths=0,
        rasterized=len(points) > 500,
    )
    for code, name in enumerate(names if 1 < len(names) <= 2 * len(_PALETTE) else ()):
        own = points[codes == code]
        x, y = own[np.abs(own - np.median(own, axis=0)).sum(axis=1).argmin()]
        axes.text(
            x,
            y,
            plain(name),
            ha="center",
            va="center",
            weight="bold",
            size=12,
            path_effects=_HALO,
        )
    for text, point in (marked or {}).items():
        axes.plot(
            *point, "o", color="black", markersize=6, markerfacecolor="none", markeredgewidth=0.7
        )
        axes.annotate(plain(text), point, (4, 3), textcoords="offset points", size=7, color=GREY)
    axes.margins(0.07)
    axes.set_axis_off()
    return axes
