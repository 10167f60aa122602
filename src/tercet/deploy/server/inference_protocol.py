"""The messages of the Open Inference Protocol (KServe v2), over REST.

Each column is an input tensor, and each part of the answer an output tensor.
"""

import json
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from starlette.exceptions import HTTPException

from tercet.core.arrays import Array
from tercet.core.errors import listing, suggestion
from tercet.deploy.outputs import Output, outputs_of
from tercet.deploy.server.messages import check_rows
from tercet.deploy.server.served import Served

ID_OUTPUT = "id"
_DATATYPES = {"b": "BOOL", "i": "INT64", "u": "UINT64", "f": "FP64"}


class Inference(NamedTuple):
    id: str | None
    records: list[dict[str, Any]]
    wanted: list[str]


def metadata(name: str, served: Served, has_ids: bool) -> dict[str, Any]:
    model = served.model
    inputs = [
        _tensor(column.name, "FP64" if column.kind == "number" else "BYTES", [-1])
        for column in model.schema.columns
    ]
    outputs = [_described(output, -1) for output in outputs_of(model)]
    return {
        "name": name,
        "versions": [served.version],
        "platform": "tercet",
        "inputs": inputs,
        "outputs": outputs + [_tensor(ID_OUTPUT, "BYTES", [-1])] * has_ids,
    }


def inference_in(content: Any, served: Served, has_ids: bool) -> Inference:
    if not (isinstance(content, dict) and _are_named(content.get("inputs")) and content["inputs"]):
        raise HTTPException(400, "'inputs' must be a list of tensors, each with a 'name'.")
    if not isinstance(content.get("id"), str | None):
        raise HTTPException(400, "'id' must be a string.")
    if not _are_named(asked := content.get("outputs") or []):
        raise HTTPException(400, "'outputs' must be a list of objects, each with a 'name'.")
    known = [output.name for output in outputs_of(served.model)] + [ID_OUTPUT] * has_ids
    wanted = list(dict.fromkeys(output["name"] for output in asked))
    if unknown := [name for name in wanted if name not in known]:
        raise HTTPException(400, f"There is no output {listing(unknown)}. {suggestion('', known)}")
    columns = _columns(content["inputs"], served.model.schema.names)
    records = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    return Inference(content.get("id"), records, wanted or known)


def response(
    name: str, served: Served, asked: Inference, arrays: list[list[Array]], ids: list[str] | None
) -> dict[str, Any]:
    n_rows, flat = len(asked.records), (array for parts in arrays for array in parts)
    tensors = {
        output.name: _described(output, n_rows) | {"data": array.ravel().tolist()}
        for output, array in zip(outputs_of(served.model), flat, strict=True)
    }
    if ids is not None:
        tensors[ID_OUTPUT] = _tensor(ID_OUTPUT, "BYTES", [n_rows]) | {"data": ids}
    return {
        "model_name": name,
        "model_version": served.version,
        **({} if asked.id is None else {"id": asked.id}),
        "outputs": [tensors[name] for name in asked.wanted if name in tensors],
    }


def _tensor(name: str, datatype: str, shape: list[int]) -> dict[str, Any]:
    return {"name": name, "datatype": datatype, "shape": shape}


def _described(output: Output, n_rows: int) -> dict[str, Any]:
    task = output.head.task
    if output.part == "probabilities":
        classes = {"classes": json.dumps(task.labels)}  # a parameter may not be a list
        return _tensor(output.name, "FP64", [n_rows, len(task.labels)]) | {"parameters": classes}
    letter = task.classes.dtype.kind if len(task.classes) else "f"
    return _tensor(output.name, _DATATYPES.get(letter, "BYTES"), [n_rows])


def _are_named(items: Any) -> bool:
    return isinstance(items, list) and all(
        isinstance(item, dict) and isinstance(item.get("name"), str) for item in items
    )


def _columns(tensors: list[dict[str, Any]], names: list[str]) -> dict[str, list[Any]]:
    """Take a tensor for each column, or a lone matrix with the columns in the model's order."""
    columns: dict[str, list[Any]] = {}
    for tensor in tensors:
        name, (n_rows, cells) = tensor["name"], _rows_and_cells(tensor)
        if len(tensors) == 1 and name not in names and len(cells) == n_rows * len(names):
            return {name: cells[at :: len(names)] for at, name in enumerate(names)}
        if name in columns:
            raise HTTPException(400, f"The input {listing([name])} is given twice.")
        if len(cells) != n_rows or n_rows != tensors[0]["shape"][0]:
            wanted = tensors[0]["shape"][0]
            raise HTTPException(
                400, f"The input {listing([name])} must have the shape [{wanted}] or [{wanted}, 1]."
            )
        columns[name] = cells
    return columns


def _rows_and_cells(tensor: Mapping[str, Any]) -> tuple[int, list[Any]]:
    """Return a tensor's first dimension, and its elements in row-major order."""
    name, shape, cells = listing([tensor["name"]]), tensor.get("shape"), tensor.get("data")
    is_shape = isinstance(shape, list) and all(type(size) is int and size >= 0 for size in shape)
    if not (is_shape and shape and len(shape) <= 2 and isinstance(cells, list)):
        raise HTTPException(
            400, f"The input {name} needs a 'shape' of one or two sizes, and its 'data' as a list."
        )
    check_rows(shape[0])
    if cells and all(isinstance(row, list) and [len(row)] == shape[1:] for row in cells):
        cells = [cell for row in cells for cell in row]
    if len(cells) != math.prod(shape):
        raise HTTPException(400, f"The 'data' of the input {name} does not fit its 'shape'.")
    return shape[0], cells
