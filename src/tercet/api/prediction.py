"""`predict` and `evaluate`. Neither imports scikit-learn."""

import os
from dataclasses import dataclass
from typing import Any

import polars as pl

from tercet.core.errors import ModelFileError
from tercet.core.model_file import load
from tercet.model.answers import answer_columns, reason_columns
from tercet.model.model import Model
from tercet.model.results import Score
from tercet.tables.frames import values_of
from tercet.tables.options import ReadOptions
from tercet.tables.reading import load_matching

ModelSource = Model | str | os.PathLike[str]


@dataclass(frozen=True, eq=False)
class Predicted:
    """The input's rows with the answers beside them, and what was new or unreadable in them."""

    frame: pl.DataFrame
    notes: list[str]


@dataclass(frozen=True)
class Evaluation:
    n_rows: int
    scores: dict[str, tuple[Score, ...]]  # by target
    multilabel: dict[str, float]
    notes: list[str]


def trained_model(source: ModelSource) -> Model:
    model = source if isinstance(source, Model) else load(source)
    if not isinstance(model, Model):
        raise ModelFileError(
            f"{source} holds a {type(model).__name__}, and not a model from `tercet train`. "
            "Open it in Python, with tercet.load."
        )
    return model


def predict(model: ModelSource, table: Any, *, explain: bool = False, **reading: Any) -> Predicted:
    """Answer for each row of a table, in order. `reading` takes the options of `read_table`."""
    model = trained_model(model)
    loaded = load_matching(table, model.schema, model.spelling, ReadOptions(**reading))
    values, answers = values_of(loaded.frame, model.schema), dict[str, Any]()
    for head in model.heads:
        answers |= answer_columns(model, head, head.blend.expected(values))
        answers |= reason_columns(model, head, values, loaded.frame) if explain else {}
    notes, given = loaded.notes + model.profile.novelties(values), loaded.original
    for name in [name for name in given.columns if name in answers]:
        new_name = f"input_{name}"
        while new_name in answers or new_name in given.columns:
            new_name = f"input_{new_name}"
        given = given.rename({name: new_name})
        notes.append(f"The input's own column {name!r} is written as {new_name!r}.")
    return Predicted(given.hstack(pl.DataFrame(answers)), notes)


def evaluate(
    model: ModelSource,
    table: Any,
    *,
    weight: str | None = None,
    group: str | None = None,
    **reading: Any,
) -> Evaluation:
    """Score a labelled table. With `group`, the intervals allow for rows that belong together."""
    from tercet.workflow.findings import Finding
    from tercet.workflow.labelled import read_labelled
    from tercet.workflow.scoring import (
        Predictions,
        blocks_of,
        metric_named,
        multilabel_scores,
        scores_of,
    )

    model, findings = trained_model(model), list[Finding]()
    tasks, options = [head.task for head in model.heads], ReadOptions(**reading)
    every = read_labelled(
        table, tasks, model.schema, model.spelling, options, weight, group, findings
    )
    values, blocks = every[0].values, blocks_of(len(every[0]), every[0].splitter)
    scores, found = {}, []
    for head, examples in zip(model.heads, every, strict=True):
        found.append(
            Predictions.of(head.task, examples.target, head.blend.expected(values), head.decision)
        )
        scores[head.task.target] = scores_of(found[-1], metric_named(head.metric), blocks)
    notes = [finding.message for finding in findings] + model.profile.novelties(values)
    return Evaluation(len(values), scores, multilabel_scores(found), notes)
