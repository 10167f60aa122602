"""Turning chosen rows into a float32 panel, a tile at a time and inside the registers."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from tercet.core.arrays import Array, Indices, Vector
from tercet.core.kernel import inlined
from tercet.core.simd import call_llvm, convert, element_address, instruction, prefetch
from tercet.representations.tiles import (
    _TILE,
    _pick,
    _read_eights,
    _stacked,
    as_each_row,
    load_some,
)

_INT64 = ir.IntType(64)


def _steps(builder: Any, start: Any, last: Any) -> list[Any]:
    """Count 8 places from `start`. The `last` one stands in for any past it."""
    places = (builder.add(start, _INT64(step)) for step in range(8))
    return [call_llvm(builder, "llvm.smin.i64", _INT64, place, last) for place in places]


@instruction
def _load_chosen(_: Any, matrix: Any, chosen: Any, start: Any, last: Any, column: Any) -> Any:
    """Read the tile of the rows chosen[start : start + 8], as `load_tile` reads adjacent ones."""

    def emit(context: Any, builder: Any, *arguments: Any) -> Any:
        values, rows, top, bottom, left = arguments
        width = builder.extract_value(context.make_array(matrix)(context, builder, values).shape, 1)
        numbers = [
            builder.load(element_address(context, builder, chosen, rows, place))
            for place in _steps(builder, top, bottom)
        ]
        starts = [builder.add(builder.mul(number, width), left) for number in numbers]
        parts = _read_eights(context, builder, matrix, values, starts, builder.sub(width, left))
        return _stacked(builder, parts)

    return _TILE, emit


@instruction
def _store_columns(_: Any, array: Any, index: Any, stride: Any, count: Any, tile: Any) -> Any:
    """Write up to 8 of the `count` columns of a tile, `stride` apart from a flat index on."""

    def emit(context: Any, builder: Any, *arguments: Any) -> None:
        values, start, apart, left, lanes = arguments
        by_column = _pick(builder, [at % 8 * 8 + at // 8 for at in range(64)], lanes)
        places = _steps(builder, _INT64(0), builder.sub(left, _INT64(1)))
        for column in reversed(range(8)):  # so that the last real column overwrites those past it
            part = _pick(builder, range(8 * column, 8 * column + 8), by_column)
            at = builder.add(start, builder.mul(places[column], apart))
            address = element_address(context, builder, array, values, at)
            builder.store(part, builder.bitcast(address, part.type.as_pointer()), align=1)

    return types.void, emit


@inlined
def fill_panel(
    rows: Array, chosen: Indices, start: int, stop: int, origin: Vector, panels: Array, panel: int
) -> None:
    """Write the rows chosen[start:stop], less the origin. The last stands in for any past it."""
    width, n_lanes = rows.shape[1], panels.shape[2]
    for first in range(0, n_lanes, 8):
        for column in range(0, width, 8):
            for ahead in range(8):  # the next panel's rows
                row = chosen[np.uint64(min(start + n_lanes + first + ahead, stop - 1))]
                prefetch(rows, row * width + min(column + 7, width - 1))
                if column == 0:
                    prefetch(rows, row * width)
            tile = _load_chosen(rows, chosen, start + first, stop - 1, column)
            tile -= as_each_row(load_some(origin, column, width - column))
            at = (panel * width + column) * n_lanes + first
            _store_columns(panels, at, n_lanes, width - column, convert(tile, np.float32))
