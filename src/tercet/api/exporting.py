"""`export`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tercet.core.arrays import Matrix
from tercet.core.errors import ParameterError
from tercet.core.extras import needing
from tercet.core.model_file import load, write_whole
from tercet.representations.base import expect_width
from tercet.tables.frames import values_of
from tercet.tables.options import ReadOptions
from tercet.tables.reading import load_matching, load_table
from tercet.tables.schema import NumberedColumns

if TYPE_CHECKING:
    from tercet.deploy.export.conversion import Exported
    from tercet.deploy.export.subjects import Subject


def export(
    model: Any, onnx: str | os.PathLike[str], *, check: Any = None, **reading: Any
) -> "Exported":
    """Write a trained model or a fitted estimator, or the one in a file, as an ONNX graph.

    The graph must first agree with the original in onnxruntime: on made-up rows, and on the table
    `check` if there is one. `reading` takes the options of `read_table`.
    """
    destination = Path(onnx).expanduser()
    _check_destination(destination, model, check)
    with needing("onnx"):
        from tercet.deploy.export.conversion import converted
        from tercet.deploy.export.subjects import subject_of

    subject = subject_of(load(model) if isinstance(model, str | os.PathLike) else model)
    rows = None if check is None else _rows_of(check, subject, ReadOptions(**reading))
    content, exported = converted(subject, rows)
    write_whole(destination, content, ParameterError)
    return exported


def _check_destination(path: Path, *inputs: Any) -> None:
    if path.is_dir():
        raise ParameterError(f"Cannot write {path}: it is a folder. Name a file, as in model.onnx.")
    if not path.parent.is_dir():
        raise ParameterError(f"Cannot write {path}: there is no folder {path.parent}.")
    given = [Path(each).expanduser() for each in inputs if isinstance(each, str | os.PathLike)]
    if path.suffix == ".tercet" or path.resolve() in map(Path.resolve, given):
        raise ParameterError(
            f"--onnx {path} would replace a model or an input. Choose another name."
        )


def _rows_of(table: Any, subject: "Subject", options: ReadOptions) -> Matrix:
    schema = subject.schema
    if isinstance(table, np.ndarray):
        rows = np.asarray(table, np.float64)
    elif isinstance(schema.columns, NumberedColumns):
        rows = np.asarray(load_table(table, options).frame.to_numpy(), np.float64)
    else:
        rows = values_of(
            load_matching(table, schema, subject.spelling, options).frame, schema
        ).matrix
    expect_width(rows, len(schema.columns))
    return rows
