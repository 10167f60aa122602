"""A study's figures, each as an SVG image with its caption."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from tercet import metrics, plots
from tercet.core.deadline import time_is_up
from tercet.plots.canvas import axes_or_new, plain
from tercet.report import wording
from tercet.report.pictures import Drawing, Picture, picture, short_number
from tercet.workflow.diagnosis import Dependence, row_metric
from tercet.workflow.scoring import Predictions
from tercet.workflow.study import Study

_MOST_CLASSES, _MOST_CURVES = 30, 4


def pictures_of(study: Study) -> dict[str, list[Picture]]:
    """Draw the figures of each section. Past a deadline, only the first two are drawn."""
    sections: dict[str, Iterator[Drawing]] = {
        "errors": _errors(study),
        "dependences": map(_dependence, study.dependences),
        "curves": _curves(study),
    }
    pictures: dict[str, list[Picture]] = {name: [] for name in sections}
    for name, drawings in sections.items():
        for drawing in drawings:
            if len(pictures["errors"]) < 2 or not time_is_up():
                pictures[name].append(picture(*drawing))
    return pictures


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
    caption = "Test rows" if len(found.y) == study.verdict.n_rows else "A sample of the test rows"
    caption += f" of the {len(shown)} commonest classes." if len(shown) < len(counts) else "."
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
    plots.plot_residuals(found.y, found.decided, axes).xaxis.set_major_formatter(short_number)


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
            axes.xaxis.set_major_formatter(short_number)
            axes.grid(axis="y", color="#e3e6ea")
        else:
            points = np.array(points).astype("datetime64[s]") if found.kind == "date" else points
            axes.plot(points, np.transpose(found.means), marker=".")
            axes.set(xlabel=plain(found.column, 40), ylabel=found.measure)
            is_date = found.kind == "date"
            if not is_date:
                axes.xaxis.set_major_formatter(short_number)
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
