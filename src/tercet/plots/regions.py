"""Where a classifier says what, on the plane of two columns."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.lines import Line2D

from tercet.core.arrays import Array, Vector
from tercet.core.errors import DataError, ParameterError, suggestion
from tercet.plots.canvas import BLUE, GREY, ORANGE, axes_or_new, plain
from tercet.tables.frames import column_names, is_frame

_COLORS = np.array([to_rgb(BLUE), to_rgb(ORANGE), *colormaps["tab10"](np.arange(2, 10))[:, :3]])
_MARKERS = "os^Dv"
_MOST_CLASSES = 30
_MOST_POINTS = 2000


def plot_decision_regions(
    classifier: Any,
    X: Any,
    y: Any = None,
    *,
    columns: Sequence[int | str] = (0, 1),
    resolution: int = 300,
    axes: Axes | None = None,
) -> Axes:
    """Colour the plane of two number columns by a fitted classifier's prediction.

    X is an array or a frame. Its other columns are held at their medians, or else their commonest
    values. Up to 2,000 of its rows are drawn on top, in the colours of their classes if y is given.
    """
    if not hasattr(classifier, "classes_"):
        raise ParameterError(f"Decision regions need a fitted classifier, got {classifier!r}.")
    classes = np.asarray(classifier.classes_).tolist()
    if len(classes) > _MOST_CLASSES:
        raise DataError(f"At most {_MOST_CLASSES} classes can be told apart, not {len(classes)}.")
    if not 2 <= resolution <= 2000:
        raise ParameterError(f"resolution must be from 2 to 2000, got {resolution!r}.")
    names, values = _columns_of(X)
    chosen = _two_positions(columns, names)
    across, up = (_span(names[at], values[at], resolution) for at in chosen)
    grid = dict(zip(chosen, map(np.ravel, np.meshgrid(across, up)), strict=True))
    typical = list(map(_typical, values))

    def predict(cells: Array) -> Any:
        parts = [
            grid[at][cells] if at in grid else each.repeat(len(cells))
            for at, each in enumerate(typical)
        ]
        return classifier.predict(_like(X, parts))

    # The whole grid of a wide table would fill the memory.
    blocks = np.array_split(np.arange(resolution**2), 1 + resolution**2 * len(names) // 2**23)
    predicted = np.concatenate(list(map(predict, blocks)))
    regions = _positions(predicted, classes).reshape(resolution, -1)
    colors = _COLORS[np.arange(len(classes)) % len(_COLORS)]
    axes = axes_or_new(axes)
    extent = across[0], across[-1], up[0], up[-1]
    axes.imshow(0.78 + 0.22 * colors[regions], origin="lower", extent=extent, aspect="auto")
    for position in np.unique(regions)[:-1]:
        axes.contour(across, up, regions == position, [0.5], colors=GREY, linewidths=0.6)
    labels = None if y is None else _positions(y, classes)
    _draw_rows(axes, values[chosen[0]], values[chosen[1]], labels, classes, colors)
    axes.set(xlabel=plain(names[chosen[0]]), ylabel=plain(names[chosen[1]]))
    if len(names) > 2:
        axes.set_title("Other columns at their typical values", loc="left", fontsize="small")
    return axes


def _draw_rows(
    axes: Axes, across: Array, up: Array, labels: Array | None, classes: list[Any], colors: Array
) -> None:
    if labels is not None and len(labels) != len(across):
        raise DataError(f"X has {len(across):,} rows, but y has {len(labels):,}.")
    shown = np.random.default_rng(0).permutation(len(across))[:_MOST_POINTS]
    size = 22 if len(shown) < 500 else 9
    if labels is None:
        axes.scatter(across[shown], up[shown], size, GREY, linewidths=0)
    handles = []
    for position, color in enumerate(colors):
        marker = _MARKERS[(position + position // len(_COLORS)) % len(_MARKERS)]
        handles.append(Line2D([], [], color=color, marker=marker, ls=""))
        if labels is not None:
            own = shown[labels[shown] == position]
            axes.scatter(across[own], up[own], size, [color], marker=marker, edgecolors="w", lw=0.4)
    names, n_columns = [plain(label) for label in classes], 1 + len(classes) // 16
    axes.legend(
        handles, names, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, ncols=n_columns
    )


def _columns_of(X: Any) -> tuple[list[str], list[Array]]:
    if is_frame(X):
        return column_names(X), [X[name].to_numpy() for name in X.columns]
    cells = np.asarray(X)
    if cells.ndim != 2:
        raise DataError(f"X must be a frame or a dense 2D array, got shape {cells.shape}.")
    return [f"x{at}" for at in range(cells.shape[1])], list(cells.T)


def _like(X: Any, columns: list[Array]) -> Any:
    if not is_frame(X):
        return np.column_stack(columns)
    if isinstance(X, pl.DataFrame):
        return pl.DataFrame(
            [each.tolist() if each.dtype == object else each for each in columns],
            X.columns,
            orient="col",
        )
    return type(X)(dict(zip(X.columns, columns, strict=True)))


def _two_positions(columns: Sequence[int | str], names: list[str]) -> list[int]:
    for column in columns:
        if column not in names and column not in range(len(names)):
            raise ParameterError(f"There is no column {column!r}. {suggestion(str(column), names)}")
    positions = [names.index(each) if isinstance(each, str) else int(each) for each in columns]
    if len(positions) != 2 or positions[0] == positions[1]:
        raise ParameterError(f"columns must name two different columns, got {columns!r}.")
    return positions


def _span(name: str, column: Array, resolution: int) -> Vector:
    if column.dtype.kind not in "biuf" or not np.isfinite(column).any():
        raise DataError(f"The column {name!r} holds no numbers. Choose two that do, with columns=.")
    known = column[np.isfinite(column)].astype(np.float64)
    margin = 0.05 * np.ptp(known) or 0.5
    return np.linspace(known.min() - margin, known.max() + margin, resolution)


def _typical(column: Array) -> Array:
    """Return an array of one value: the median, or the commonest that is not missing."""
    if column.dtype.kind in "iuf":
        known = np.sort(column[np.isfinite(column)])
        return known[[len(known) // 2]] if len(known) else column[:1]
    known = ~np.isin(column.astype(str), ["None", "nan", "NaT", "<NA>"])
    _, first, counts = np.unique(column[known].astype(str), return_index=True, return_counts=True)
    return column[known][first[[counts.argmax()]]] if known.any() else column[:1]


def _positions(labels: Any, classes: list[Any]) -> Array:
    """Return each label's position among the classes."""
    distinct, places = np.unique(np.asarray(labels), return_inverse=True)
    if unknown := [label for label in distinct.tolist() if label not in classes]:
        raise DataError(f"The classifier does not know the class {unknown[0]!r}.")
    return np.array([classes.index(label) for label in distinct.tolist()])[places.ravel()]
