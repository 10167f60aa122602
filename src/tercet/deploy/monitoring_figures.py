"""The monitor's figures over time."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from tercet.plots.canvas import BLUE, GREY, ORANGE, axes_or_new
from tercet.report.pictures import Drawing, Picture, picture, short_number

_MOST_TARGETS = 2
_MEANS = {
    "regression": "mean value",
    "binary": "share of the positive class",
    "multiclass": "share of right answers",
}


def pictures_of(data: dict[str, Any], times: list[Any]) -> list[Picture]:
    """Draw a monitor's data, with each period at the time of its middle row."""
    return [picture(*drawing) for drawing in _drawings(data, times)]


def _drawings(data: dict[str, Any], times: list[Any]) -> Iterator[Drawing]:
    periods, chart = data["periods"], partial(_chart, times)
    for at, target in enumerate(data["targets"][:_MOST_TARGETS]):
        own = {key: [p["targets"][at][key] for p in periods] for key in periods[0]["targets"][at]}
        measured, *band = (
            [score and score[end] for score in own["measured"]] for end in ("value", "low", "high")
        )
        lines = {"estimated": own["estimate"], "measured": measured}
        tested = {"in its test": target["tested"]["value"]} if target["tested"] else {}
        caption = "A gap between the lines means that the same inputs now have other outcomes."
        caption = caption if any(own["measured"]) else "There are no labels to measure it by."
        yield f"{target['target']}: {target['title']}", caption, partial(chart, lines, tested, band)
        lines = {"predicted": own["mean_prediction"], "true": own["mean_truth"]}
        yield f"{target['target']}: {_MEANS[target['task']]}", "", partial(chart, lines, {}, None)
    lines, limit = {"drift": [each["drift"] for each in periods]}, data["limits"]["drift"]
    draw = partial(chart, lines, {"limit": limit}, None)
    yield "Drift of the inputs", "Weighted by importance, and without what chance explains.", draw


def _chart(
    times: list[Any], lines: dict[str, Any], levels: dict[str, Any], band: Any, axes: Axes
) -> None:
    """Draw lines in which None is a gap, dashed levels, and a band around the second line."""
    axes_or_new(axes).set_position((0.17, 0.12, 0.77, 0.77))
    for (label, points), color in zip(lines.items(), (BLUE, ORANGE), strict=False):
        if any(point is not None for point in points):
            axes.plot(times, np.array(points, float), marker=".", color=color, label=label)
    if band is not None:
        axes.fill_between(times, *np.array(band, float), color=ORANGE, alpha=0.15, linewidth=0)
    for label, level in levels.items():
        if level is not None:
            axes.axhline(level, color=GREY, linestyle="--", linewidth=1, label=label)
    if isinstance(times[0], float):
        axes.xaxis.set_major_formatter(short_number)
    axes.locator_params(axis="y", nbins=5)
    if axes.lines:
        axes.legend(loc="lower center", bbox_to_anchor=(0.45, 1), ncols=3, columnspacing=1)
