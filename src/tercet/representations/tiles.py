"""Instructions on tiles: `Lanes` of 64 float64 values that hold 8 rows by 8 columns of a matrix."""

from collections.abc import Iterable
from typing import Any

from llvmlite import ir
from numba import types

from tercet.core.simd import LanesType, call_llvm, element_address, instruction

_INT32, _INT64 = ir.IntType(32), ir.IntType(64)
_TILE, _EIGHT = LanesType(types.float64, 64), LanesType(types.float64, 8)


def _pick(builder: Any, positions: Iterable[int], first: Any, second: Any = None) -> Any:
    chosen = list(positions)
    mask = ir.VectorType(_INT32, len(chosen))(chosen)
    return builder.shuffle_vector(first, first if second is None else second, mask)


def _stacked(builder: Any, parts: list[Any]) -> Any:
    while len(parts) > 1:
        both = range(2 * parts[0].type.count)
        parts = [_pick(builder, both, *pair) for pair in zip(parts[::2], parts[1::2], strict=True)]
    return parts[0]


def _read_eights(
    context: Any, builder: Any, array_type: Any, array: Any, starts: list[Any], count: Any
) -> list[Any]:
    """Read 8 elements as float64 from each start. Those past the first `count` are 0, unread."""
    eight = ir.VectorType(context.get_value_type(array_type.dtype), 8)
    addresses = [element_address(context, builder, array_type, array, at) for at in starts]
    pointers = [builder.bitcast(address, eight.as_pointer()) for address in addresses]
    with builder.if_else(builder.icmp_signed(">=", count, _INT64(8)), likely=True) as (whole, part):
        with whole:
            plain = [builder.load(pointer, align=1) for pointer in pointers]
            plain_block = builder.block
        with part:
            positions = ir.VectorType(_INT64, 8)(list(range(8)))
            counts = _pick(builder, [0] * 8, builder.insert_element(positions, count, _INT32(0)))
            mask = builder.icmp_signed("<", positions, counts)
            name = f"llvm.masked.load.v8f{array_type.dtype.bitwidth}.p0"
            masked = [
                call_llvm(builder, name, eight, pointer, _INT32(1), mask, eight(None))
                for pointer in pointers
            ]
            masked_block = builder.block
    merged = [builder.phi(eight) for _ in starts]
    for phi, first, second in zip(merged, plain, masked, strict=True):
        phi.add_incoming(first, plain_block)
        phi.add_incoming(second, masked_block)
    if array_type.dtype == types.float64:
        return merged
    return [builder.fpext(values, context.get_value_type(_EIGHT)) for values in merged]


@instruction
def load_some(_: Any, array: Any, index: Any, count: Any) -> Any:
    """Read up to 8 of the `count` elements that follow a flat index, and fill up with zeros."""

    def emit(context: Any, builder: Any, values: Any, start: Any, left: Any) -> Any:
        return _read_eights(context, builder, array, values, [start], left)[0]

    return _EIGHT, emit


@instruction
def load_tile(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Read the tile with this corner. Past the edges are columns of 0, and the last row again."""

    def emit(context: Any, builder: Any, values: Any, top: Any, left: Any) -> Any:
        shape = context.make_array(matrix)(context, builder, values).shape
        last = builder.sub(builder.extract_value(shape, 0), _INT64(1))
        width = builder.extract_value(shape, 1)
        rows = [builder.add(top, _INT64(step)) for step in range(8)]
        rows = [call_llvm(builder, "llvm.smin.i64", _INT64, at, last) for at in rows]
        starts = [builder.add(builder.mul(at, width), left) for at in rows]
        parts = _read_eights(context, builder, matrix, values, starts, builder.sub(width, left))
        return _stacked(builder, parts)

    return _TILE, emit


@instruction
def as_each_row(_: Any, eight: Any) -> Any:
    """Return the tile whose rows all equal these 8 lanes."""
    return _TILE, lambda _, builder, values: _pick(builder, [at % 8 for at in range(64)], values)


@instruction
def as_each_column(_: Any, array: Any, index: Any) -> Any:
    """Return the tile whose columns all equal the 8 float64 elements from a flat index on."""

    def emit(context: Any, builder: Any, values: Any, start: Any) -> Any:
        # A scalar load that is spread at once is one instruction, where a shuffle is one more.
        empty, rows = context.get_value_type(_EIGHT)(ir.Undefined), []
        for step in map(_INT64, range(8)):
            address = element_address(context, builder, array, values, builder.add(start, step))
            first = builder.insert_element(empty, builder.load(address), _INT32(0))
            rows.append(_pick(builder, [0] * 8, first))
        return _stacked(builder, rows)

    return _TILE, emit


@instruction
def row_totals(_: Any, tile: Any) -> Any:
    def emit(_context: Any, builder: Any, values: Any) -> Any:
        for count in (64, 32, 16):
            evens, odds = (_pick(builder, range(first, count, 2), values) for first in (0, 1))
            values = builder.fadd(evens, odds)
        return values

    return _EIGHT, emit


@instruction
def column_totals(_: Any, tile: Any) -> Any:
    def emit(_context: Any, builder: Any, values: Any) -> Any:
        for half in (32, 16, 8):
            upper, lower = (_pick(builder, range(at, at + half), values) for at in (0, half))
            values = builder.fadd(upper, lower)
        return values

    return _EIGHT, emit


@instruction
def is_by_row(_: Any, matrix: Any) -> Any:
    """Say whether a matrix is in C order. The compiler knows, and drops the other branch."""
    return types.boolean, lambda *_: ir.IntType(1)(int(matrix.layout == "C"))
