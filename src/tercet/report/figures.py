"""A study's figures, each as an SVG image with its caption."""

import base64
import io
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tercet import metrics, plots
from tercet.core.deadline import time_is_up
from tercet.plots.canvas import BLUE, GREY, ORANGE, axes_or_new, plain
from tercet.report import wording
from tercet.workflow.diagnosis import Dependence, row_metric
from tercet.workflow.scoring import Predictions
from tercet.workflow.study import Study

_MOST_CLASSES, _MOST_CURVES = 30, 4
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "tercet",
    "date.converter": "concise",
    "font.size": 9.5,
    "axes.prop_cycle": f"cycler(color={[BLUE, ORANGE, '#2e8b57', '#8e44ad']})",
    "axes.edgecolor": GREY,
    "legend.frameon": False,
    "legend.fontsize": 8.5,
}

Drawing = tuple[str, str, Callable[[Axes], Any]]


class Picture(NamedTuple):
    title: str
    caption: str
    source: str


def pictures_of(study: Study) -> dict[str, list[Picture]]:
    """Draw the figures of each section. Past a deadline, only the first two are drawn."""
    sections: dict[str, Iterator[Drawing]] = {
        "errors": _errors(study),
        "dependences": map(_dependence, study.dependences),
        "curves": _curves(study),
    }
    pictures: dict[str, list[Picture]] = {name: [] for name in sections}
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        # The browser sets the text, in its own fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        for name, drawings in sections.items():
            for title, caption, draw in drawings:
                if len(pictures["errors"]) < 2 or not time_is_up():
                    pictures[name].append(Picture(title, caption, _svg(draw)))
    return pictures


def _svg(draw: Callable[[Axes], Any]) -> str:
    figure, content = Figure(figsize=(4.2, 3.0)), io.BytesIO()
    axes = figure.add_axes((0.17, 0.16, 0.8, 0.8))
    draw(axes)
    # A layout engine would double the time, so make room for long labels by their length.
    if isinstance(axes.yaxis.get_major_locator(), ticker.FixedLocator):
        left, bottom = (
            max(len(text.get_text()) for text in labels)
            for labels in (axes.get_yticklabels(), axes.get_xticklabels())
        )
        is_turned = axes.get_xticklabels()[0].get_rotation() > 0
        left_room, bottom_room = 0.1 + 0.0175 * left, 0.16 + 0.0135 * bottom * is_turned
        top = axes.get_position().y1
        axes.set_position((left_room, bottom_room, 0.97 - left_room, top - bottom_room))
    elif axes.get_yscale() == "linear":
        axes.yaxis.set_major_formatter(_short)
    figure.savefig(
        content, format="svg", metadata={"Date": None, "Creator": None}, transparent=True
    )
    return f"data:image/svg+xml;base64,{base64.b64encode(content.getvalue()).decode()}"


def _short(value: float, _: object) -> str:
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e4, "k")):
        if abs(value) >= size:
            return f"{value / (1e3 if suffix == 'k' else size):g}{suffix}"
    return f"{value:g}"


def _errors(study: Study) -> Iterator[Drawing]:
    if study.verdict is None:
        return
    found, task = study.verdict.predictions, study.goal.task
    weighted: dict[str, Any] = {"sample_weight": found.weights}
    if task.kind == "regression":
        yield "Residuals", "A good model leaves a level band.", partial(_residuals, found)
        return
    counts = metrics.confusion_matrix(
        found.y, found.decided, labels=range(len(task.labels)), **weighted
    )
    by_size = np.argsort(-counts.sum(axis=1), kind="stable")
    shown = np.sort(by_size[:_MOST_CLASSES])
    caption = "Test rows" + (
        f" of the {len(shown)} commonest classes." if len(shown) < len(counts) else "."
    )
    draw = partial(
        plots.plot_confusion_matrix, counts[np.ix_(shown, shown)], [task.labels[at] for at in shown]
    )
    yield "Confusion matrix", caption, draw
    errors = counts.sum(axis=1) - np.diag(counts)
    classes = (
        [task.positive] if task.kind == "binary" else np.argsort(-errors, kind="stable").tolist()
    )
    classes = [at for at in classes if 0 < np.sum(found.y == at) < len(found.y)][:_MOST_CURVES]
    caption = (
        f"For {task.labels[task.positive]!r}."
        if task.kind == "binary"
        else "Each of the most missed classes, against the rest."
    )
    for title, plot in (
        ("ROC curve", plots.plot_roc_curve),
        ("Precision and recall", plots.plot_precision_recall_curve),
    ):
        if classes:
            yield title, caption, partial(_by_class, plot, found, classes)
    events = found.positive_chances
    if task.kind == "multiclass":
        events = found.expected.argmax(axis=1) == found.y, found.expected.max(axis=1)
    caption = "Points near the diagonal mean that the probabilities can be taken at their word."
    yield "Calibration", caption, partial(plots.plot_calibration, *events, **weighted)


def _residuals(found: Predictions, axes: Axes) -> None:
    plots.plot_residuals(found.y, found.decided, axes).xaxis.set_major_formatter(_short)


def _by_class(plot: Any, found: Predictions, classes: list[int], axes: Axes) -> None:
    for at in classes:
        label = found.task.labels[at] if found.task.kind == "multiclass" else None
        plot(found.y == at, found.expected[:, at], axes, sample_weight=found.weights, label=label)
    if found.task.kind == "multiclass":
        axes.legend(
            axes.lines[1:], [plain(found.task.labels[at]) for at in classes], loc="lower center"
        )


def _dependence(found: Dependence) -> Drawing:
    def draw(axes: Axes) -> None:
        axes_or_new(axes)
        points: Any = found.values
        if found.kind == "category":
            for means in found.means:
                axes.plot(means, range(len(points)), "o")
            axes.set_yticks(range(len(points)), [plain(level, 22) for level in points])
            axes.set(ylim=(len(points) - 0.5, -0.5), xlabel=found.measure)
            axes.xaxis.set_major_formatter(_short)
            axes.grid(axis="y", color="#e3e6ea")
        else:
            points = np.array(points).astype("datetime64[s]") if found.kind == "date" else points
            axes.plot(points, np.transpose(found.means), marker=".")
            axes.set(xlabel=plain(found.column, 40), ylabel=found.measure)
            is_date = found.kind == "date"
            if not is_date:
                axes.xaxis.set_major_formatter(_short)
        if len(found.labels) > 1:
            axes.set_position((0.17, 0.16, 0.8, 0.69))
            names = [plain(label, 22) for label in found.labels]
            axes.legend(axes.lines, names, loc="lower center", bbox_to_anchor=(0.45, 0.98), ncols=2)

    return found.column, f"For {found.labels[0]!r}." if len(found.labels) == 1 else "", draw


def _curves(study: Study) -> Iterator[Drawing]:
    if study.curves is not None:
        name, (more_rows, larger_model) = row_metric(study.goal).title, wording.fit(study)
        learning, capacity = ((curve.sizes, curve.train, curve.held_out) for curve in study.curves)
        yield (
            "Learning curve",
            more_rows,
            partial(plots.plot_learning_curve, *learning, score_name=name),
        )
        names: dict[str, Any] = {"parameter_name": "Leaves in each tree", "score_name": name}
        yield (
            "Capacity curve",
            larger_model,
            partial(plots.plot_validation_curve, *capacity, **names),
        )
