"""The graph's inputs, one for each raw column, and the feed for them."""

import numpy as np

from tercet.core.arrays import Array
from tercet.core.errors import listing
from tercet.deploy.export.graph import ML, ExportError, Graph, Tensor, joined
from tercet.tables.schema import UNSEEN, Column, NumberedColumns, Schema, Values

ROWS = "rows"
_MATRIX = "X"
_MEANINGS = {
    "number": "A number. NaN is missing.",
    "date": "Seconds since 1970-01-01 00:00, on the date's own clock. NaN is missing.",
    "category": "A category, spelt as in training. An empty string is missing.",
}


def input_names(schema: Schema) -> list[str]:
    return [_MATRIX] if isinstance(schema.columns, NumberedColumns) else schema.names


def add_inputs(graph: Graph, schema: Schema) -> Tensor:
    """Return the matrix of `Values`. An estimator that was fitted on an array takes just that."""
    if isinstance(schema.columns, NumberedColumns):
        return graph.input(_MATRIX, np.float64, [ROWS, len(schema.columns)])
    if texts := [column.name for column in schema.columns if column.kind == "text"]:
        raise ExportError(
            f"The model reads {listing(texts)} as free text, by hashes that ONNX cannot compute. "
            "Train with --ignore COLUMN or --type COLUMN=category, or use `tercet serve`."
        )
    return joined([_add_input(graph, column).with_axis(1) for column in schema.columns])


def _add_input(graph: Graph, column: Column) -> Tensor:
    is_category = column.kind == "category"
    cells = graph.input(
        column.name, object if is_category else float, [ROWS], _MEANINGS[column.kind]
    )
    if not is_category:
        return cells
    codes = {"": np.nan} | {level: code for code, level in enumerate(column.levels)}
    return graph.node(
        "LabelEncoder",
        [cells],
        np.float64,
        domain=ML,
        keys_tensor=np.array(list(codes), object),
        values_tensor=np.array(list(codes.values()), np.float64),
        default_tensor=np.array([UNSEEN]),
    )


def feed_of(values: Values) -> dict[str, Array]:
    """Return what onnxruntime takes for these rows."""
    if isinstance(values.schema.columns, NumberedColumns):
        return {_MATRIX: np.ascontiguousarray(values.matrix, np.float64)}
    feed = {}
    for column, cells in zip(values.schema.columns, values.matrix.T, strict=True):
        feed[column.name] = np.ascontiguousarray(cells, np.float64)
        if column.kind == "category":
            new = max(column.levels, key=len, default="") + "?"
            names = np.array([*column.levels, "", new], object)
            feed[column.name] = names[np.nan_to_num(cells, nan=-2).astype(np.int64)]
    return feed
