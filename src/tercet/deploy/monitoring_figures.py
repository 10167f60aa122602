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
    "regression": ("Mean value", "predicted", "true"),
    "binary": ("Share of the positive class", "predicted", "true"),
    "multiclass": ("Share of right answers", "expected", "true"),
}


def pictures_of(data: dict[str, Any], times: list[Any]) -> list[Picture]:
    """Draw a monitor's data, with each period at the time of its middle row."""
    return [picture(*drawing) for drawing in _drawings(data, times)]


def _drawings(data: dict[str, Any], times: list[Any]) -> Iterator[Drawing]:
    def chart(lines: dict[str, Any], level: tuple[str, Any], band: Any, axes: Axes) -> None:
        axes_or_new(axes).set_position((0.17, 0.16, 0.8, 0.73))
        for (label, points), color in zip(lines.items(), (BLUE, ORANGE), strict=False):
            if not np.isnan(points := np.array(points, float)).all():
                axes.plot(times, points, marker=".", color=color, label=label)
        if band is not None:
            axes.fill_between(times, *np.array(band, float), color=ORANGE, alpha=0.15, linewidth=0)
        if level[1] is not None:
            axes.axhline(level[1], color=GREY, linestyle="--", linewidth=1, label=level[0])
        if isinstance(times[0], float):
            axes.xaxis.set_major_formatter(short_number)
        axes.locator_params(axis="y", nbins=5)
        if axes.lines:
            axes.legend(loc="lower center", bbox_to_anchor=(0.45, 1), ncols=3, columnspacing=1)

    periods = data["periods"]
    for at, target in enumerate(data["targets"][:_MOST_TARGETS]):
        own = {
            name: [each["targets"][at][name] for each in periods]
            for name in periods[0]["targets"][at]
        }
        scores = {
            end: [score and score[end] for score in own["measured"]]
            for end in ("value", "low", "high")
        }
        lines = {"estimated": own["estimate"], "measured": scores["value"]}
        tested = "in its test", target["tested"] and target["tested"]["value"]
        caption = "A gap between the two means that the same inputs now have other outcomes."
        yield (
            f"{target['target']}: {target['title']}",
            caption if any(own["measured"]) else "There are no labels to measure it by.",
            partial(chart, lines, tested, (scores["low"], scores["high"])),
        )
        title, *labels = _MEANS[target["task"]]
        lines = dict(zip(labels, (own["mean_prediction"], own["mean_truth"]), strict=True))
        yield f"{target['target']}: {title.lower()}", "", partial(chart, lines, ("", None), None)
    lines = {"drift": [each["drift"] for each in periods]}
    limit = "limit", data["limits"]["drift"]
    yield "Drift of the inputs", "Weighted by importance.", partial(chart, lines, limit, None)
