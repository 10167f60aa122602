"""A model's answers as named columns."""

from typing import Any

import numpy as np
import polars as pl

from tercet.core.arrays import Matrix
from tercet.model.model import Head, Model
from tercet.tables.schema import Values

_REASONS = 3


def labels_column(head: Head, positions: Any) -> pl.Series:
    """Return the labels at these positions, or for regression the numbers themselves."""
    if head.task.kind == "regression":
        return pl.Series(positions)
    return pl.Series(head.task.written or head.task.classes.tolist()).gather(
        positions.astype(np.int64)
    )


def answer_columns(model: Model, head: Head, expected: Matrix) -> dict[str, Any]:
    """Return the prediction, with each class's probability or the ends of the interval."""
    ending = _ending(model, head)
    if head.task.kind == "regression":
        columns = {"prediction": expected[:, 0]}
        if head.bands is not None:
            columns |= zip(("lower", "upper"), head.bands(expected[:, 0]).T, strict=True)
        return {name + ending: column for name, column in columns.items()}
    chances = zip(head.task.labels, expected.T, strict=True)
    return {
        f"prediction{ending}": labels_column(head, head.decision(head.task, expected)),
        **{f"probability{ending}_{label}": column for label, column in chances},
    }


def reason_columns(model: Model, head: Head, values: Values, cells: pl.DataFrame) -> dict[str, Any]:
    """Return each row's main reasons in words, and then every column's contribution."""
    parts, base = head.explained(values, model.profile.typical)
    names, ending, columns = model.schema.names, _ending(model, head), {}
    shown = [
        cells[name].cast(pl.String).str.slice(0, 40).fill_null("empty").to_list() for name in names
    ]
    for rank, ats in enumerate(np.argsort(-np.abs(parts), kind="stable").T[:_REASONS], 1):
        columns[f"reason{ending}_{rank}"] = pl.Series(
            [
                f"{names[at]} is {shown[at][row]} ({parts[row, at]:+.3g})"
                if parts[row, at]
                else None
                for row, at in enumerate(ats.tolist())
            ],
            dtype=pl.String,
        )
    shares = {
        f"contribution{ending}_{name}": part for name, part in zip(names, parts.T, strict=True)
    }
    return {**columns, f"score{ending}": base + parts.sum(axis=1), f"base{ending}": base, **shares}


def _ending(model: Model, head: Head) -> str:
    return f"_{head.task.target}" if len(model.heads) > 1 else ""


def beside(given: pl.DataFrame, answers: dict[str, Any], notes: list[str]) -> pl.DataFrame:
    """Add answer columns to the user's. One of theirs that has an answer's name is renamed."""
    for name in [name for name in given.columns if name in answers]:
        new_name = f"input_{name}"
        while new_name in answers or new_name in given.columns:
            new_name = f"input_{new_name}"
        given = given.rename({name: new_name})
        notes.append(f"The input's own column {name!r} is written as {new_name!r}.")
    return given.hstack(pl.DataFrame(answers))
