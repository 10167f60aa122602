"""Building an ONNX graph from formulas that read like NumPy's."""

import hashlib
import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import helper, numpy_helper

from tercet.core.errors import TercetError

ML = "ai.onnx.ml"
_OPSETS = {"": 21, ML: 5}
_IR_VERSION = 10

Operand: TypeAlias = "Tensor | ArrayLike"


class ExportError(TercetError):
    """A model, or a part of one, that ONNX cannot hold."""


def _operator(
    name: str, dtype: DTypeLike | None = None, is_reflected: bool = False
) -> Callable[["Tensor", Operand], "Tensor"]:
    def apply(self: "Tensor", other: Operand) -> "Tensor":
        pair = [self, self.graph.tensor(other, self.dtype)]
        return self.graph.node(name, pair[::-1] if is_reflected else pair, dtype or self.dtype)

    return apply


@dataclass(frozen=True, eq=False)
class Tensor:
    """A value in a graph. A number or an array beside it becomes a constant of its type."""

    graph: "Graph"
    name: str
    dtype: np.dtype[Any]

    __array_ufunc__ = None  # so that array * tensor comes here
    __add__ = __radd__ = _operator("Add")
    __mul__ = __rmul__ = _operator("Mul")
    __sub__ = _operator("Sub")
    __rsub__ = _operator("Sub", is_reflected=True)
    __truediv__ = _operator("Div")
    __matmul__ = _operator("MatMul")
    __lt__ = _operator("Less", bool)
    __le__ = _operator("LessOrEqual", bool)
    __gt__ = _operator("Greater", bool)
    __ge__ = _operator("GreaterOrEqual", bool)
    __and__ = _operator("And")
    equals = _operator("Equal", bool)
    at_least = _operator("Max")
    at_most = _operator("Min")

    def op(self, name: str, *others: Operand, **attributes: Any) -> "Tensor":
        """Apply an operator whose result has this tensor's type. Other constants are indices."""
        operands = [self, *(self.graph.tensor(other, np.int64) for other in others)]
        return self.graph.node(name, operands, self.dtype, **attributes)

    def to(self, dtype: DTypeLike) -> "Tensor":
        if np.dtype(dtype) == self.dtype:
            return self
        return self.graph.node("Cast", [self], dtype, to=_code_of(dtype))

    def is_nan(self) -> "Tensor":
        return self.graph.node("IsNaN", [self], bool)

    def where(self, chosen: Operand, other: Operand, dtype: DTypeLike = np.float64) -> "Tensor":
        """Choose by this mask. Two constants are given `dtype`."""
        dtype = next((each.dtype for each in (chosen, other) if isinstance(each, Tensor)), dtype)
        choices = [self.graph.tensor(each, dtype) for each in (chosen, other)]
        return self.graph.node("Where", [self, *choices], dtype)

    def columns(self, positions: ArrayLike) -> "Tensor":
        """Return self[:, positions], for positions of any shape."""
        return self.op("Gather", positions, axis=1)

    def span(self, start: int, stop: int, axis: int = 1) -> "Tensor":
        return self.op("Slice", [start], [stop], [axis])

    def look_up(self, table: ArrayLike) -> "Tensor":
        """Return table[self]."""
        return self.graph.constant(table).op("Gather", self.to(np.int64))

    def rows_of(self, *shape: int) -> "Tensor":
        """Give each row this shape."""
        return self.op("Reshape", [0, *shape])

    def with_axis(self, axis: int) -> "Tensor":
        return self.op("Unsqueeze", [axis])

    def sum(self, axis: int, keeps_axis: bool = False) -> "Tensor":
        return self.op("ReduceSum", [axis], keepdims=int(keeps_axis))

    def best(self, is_least: bool = False) -> "Tensor":
        """Return the position of each row's highest value, or lowest: the first in a tie."""
        name = "ArgMin" if is_least else "ArgMax"
        return self.graph.node(name, [self], np.int64, axis=1, keepdims=0)

    def least(self, count: int) -> tuple["Tensor", "Tensor"]:
        """Return each row's lowest values in order, and their positions: the first in a tie."""
        size = self.graph.constant(np.array([count]))
        values, places = self.graph.results("TopK", [self, size], [self.dtype, np.int64], largest=0)
        return values, places

    def n_rows(self) -> "Tensor":
        return self.graph.node("Shape", [self], np.int64, end=1)

    def for_each_row(self, row: ArrayLike) -> "Tensor":
        """Return a constant row, as many times as this tensor has rows."""
        shape = joined([self.n_rows(), self.graph.constant(np.array([1]))], axis=0)
        return self.graph.constant(np.atleast_2d(row)).op("Expand", shape)


def joined(parts: Sequence[Tensor], axis: int = 1) -> Tensor:
    return parts[0] if len(parts) == 1 else parts[0].op("Concat", *parts[1:], axis=axis)


def last_at_most(values: Tensor, table: ArrayLike, starts: ArrayLike, lengths: ArrayLike) -> Tensor:
    """Search, for each column, a sorted stretch of a table for its last entry <= the value.

    Return that entry's position in the table, or the stretch's start if there is none.
    """
    at = values.for_each_row(np.asarray(starts, np.int64))
    left = np.asarray(lengths, np.int64)
    while (half := left // 2).any():
        further = at + half
        at, left = (further.look_up(table) <= values).where(further, at), left - half
    return at


def in_blocks(rows: Tensor, width: int, cells: int, work: Callable[[Tensor], Tensor]) -> Tensor:
    """Apply work that takes `cells` of memory for each row to a few rows at a time."""
    n_rows, graph = rows.n_rows(), rows.graph
    size = n_rows.at_most([max(1, 2**18 // max(cells, 1))]).at_least([1])
    n_blocks = ((n_rows + size - 1) / size).at_least([1])
    zero, rest = graph.constant(np.array([0])), graph.constant(np.array([-1]))
    padded = rows.op("Pad", joined([zero, zero, n_blocks * size - n_rows, zero], axis=0))
    body = graph.inner()
    result = work(body.input(body.new_name(), rows.dtype, [None, None]))
    body.output(body.new_name(), result, [None, width])
    blocks = padded.op("Reshape", joined([n_blocks, size, rest], axis=0))
    results = graph.node("Scan", [blocks], result.dtype, body=body.proto(), num_scan_inputs=1)
    return results.op("Reshape", [-1, width]).op("Slice", zero, n_rows)


class Graph:
    """Collects nodes. Equal constants and equal nodes are kept once."""

    def __init__(self, prefix: str) -> None:
        """No name of an input or an output may start with `prefix`."""
        self._prefix, self._numbers = prefix, itertools.count()
        self._proto = onnx.GraphProto(name="tercet")
        self._made: dict[Hashable, list[Tensor]] = {}

    def new_name(self) -> str:
        return f"{self._prefix}{next(self._numbers)}"

    def inner(self) -> "Graph":
        return Graph(f"{self.new_name()}.")

    def input(self, name: str, dtype: DTypeLike, shape: Sequence[Any], about: str = "") -> Tensor:
        self._proto.input.append(helper.make_tensor_value_info(name, _code_of(dtype), shape, about))
        return Tensor(self, name, np.dtype(dtype))

    def output(self, name: str, value: Tensor, shape: Sequence[Any], about: str = "") -> None:
        self._proto.node.append(helper.make_node("Identity", [value.name], [name]))
        code = _code_of(value.dtype)
        self._proto.output.append(helper.make_tensor_value_info(name, code, shape, about))

    def tensor(self, value: Operand, dtype: DTypeLike) -> Tensor:
        return value if isinstance(value, Tensor) else self.constant(np.asarray(value, dtype))

    def constant(self, value: ArrayLike) -> Tensor:
        array = np.asarray(value)
        key = array.dtype, array.shape, hashlib.sha256(array.tobytes()).digest()
        if key not in self._made or array.dtype == object:
            self._made[key] = [Tensor(self, self.new_name(), array.dtype)]
            self._proto.initializer.append(numpy_helper.from_array(array, self._made[key][0].name))
        return self._made[key][0]

    def node(self, name: str, operands: Sequence[Tensor], dtype: DTypeLike, **more: Any) -> Tensor:
        return self.results(name, operands, [dtype], **more)[0]

    def results(
        self,
        name: str,
        operands: Sequence[Tensor],
        dtypes: Sequence[DTypeLike],
        domain: str = "",
        **attributes: Any,
    ) -> list[Tensor]:
        """Add a node. An attribute that is an int64 array is a list, and any other a tensor."""
        inputs = [operand.name for operand in operands]
        is_plain = all(isinstance(value, int) for value in attributes.values())
        key = (name, *inputs, *attributes.items()) if is_plain else object()
        if key not in self._made:
            self._made[key] = [Tensor(self, self.new_name(), np.dtype(dtype)) for dtype in dtypes]
            outputs = [result.name for result in self._made[key]]
            node = self._proto.node.add(op_type=name, input=inputs, output=outputs, domain=domain)
            node.attribute.extend(itertools.starmap(_attribute, attributes.items()))
        return self._made[key]

    def proto(self) -> onnx.GraphProto:
        return self._proto

    def model(self, version: str, metadata: Mapping[str, str]) -> onnx.ModelProto:
        model = helper.make_model(
            self._proto,
            ir_version=_IR_VERSION,
            opset_imports=list(itertools.starmap(helper.make_opsetid, _OPSETS.items())),
            producer_name="tercet",
            producer_version=version,
        )
        helper.set_model_props(model, dict(metadata))
        return model


def _code_of(dtype: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _attribute(name: str, value: Any) -> onnx.AttributeProto:
    if not isinstance(value, np.ndarray):
        return helper.make_attribute(name, value)
    if value.dtype != np.int64:
        return helper.make_attribute(name, numpy_helper.from_array(value))
    # The helper would look at the type of each of a forest's million numbers.
    return onnx.AttributeProto(name=name, type=onnx.AttributeProto.INTS, ints=value.tolist())
