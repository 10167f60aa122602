"""The forces between the points of a map, sixteen points at a time.

In a map of two dimensions, points at distance d have the nearness w = 1 / (1 + d^2) and the
similarity q = w. In three, w = 1 / (1 + d^2 / 2) and q = w^1.5. Points are float32.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from tercet.core.arrays import Array, Indices, Vector
from tercet.core.kernel import inlined, kernel
from tercet.core.lane_math import total
from tercet.core.simd import (
    Lanes,
    bits_to_mask,
    convert,
    element_address,
    gather,
    instruction,
    lane,
    load,
    mask_to_bits,
    multiply_add,
    select,
    splat,
    square_root,
    store,
)

GROUP, FAN, RUN = 32, 4, 8
# A cell is a point, or FAN consecutive cells. A point is pushed by it as a whole if it is farther
# than the root of `reach` from the centre, and else by each of its parts.
CELL = np.dtype(
    [
        ("center", "f4", 3),
        ("mass", "f4"),
        ("reach", "f4"),
        ("spread", "f4"),
        ("radius", "f4"),
        ("first_part", "u4"),
    ]
)
# The kernel is smooth near 0, so a cell that is far smaller than 1 need never be opened.
_SMOOTH_WITHIN = 0.25
_WHOLE_GROUP = np.uint64(2**GROUP - 1)
_HALF = np.uint64(32)


@kernel
def hilbert_keys(grid: Array, n_bits: int, keys: Array) -> None:
    """Number the points of a grid (axes, points) along a Hilbert curve, after Skilling (2004).

    Each key goes into the high half of a word that holds the point's own number.
    """
    for start in range(0, len(keys), GROUP):
        key = splat(np.uint32(0), GROUP)
        for bit in range(n_bits - 1, -1, -1):
            lower, first = np.uint32((1 << bit) - 1), load(grid, start, GROUP)
            for axis in range(len(grid)):
                own = load(grid, axis * len(keys) + start, GROUP)
                digit = (own >> bit) & 1
                swapped = select(digit == 0, (first ^ own) & lower, 0)
                first ^= select(digit == 0, swapped, lower)
                store(grid, axis * len(keys) + start, own ^ swapped)
                key = (key << 1) | (digit ^ (key & 1))
            store(grid, start, first)
        store(keys, start, load(keys, start, GROUP) | (convert(key, np.uint64) << _HALF))


@kernel
def fill_cells(points: Array, order: Indices, starts: Indices, angle: float, cells: Array) -> None:
    """Fill cells of zeros, level by level. `starts` has each level's first cell, and the end."""
    for at in range(np.uint64(len(order))):
        cell, point = cells[at], np.uint64(order[at])
        cell.mass = 1
        for axis in range(points.shape[1]):
            cell.center[axis] = points[point, axis]
    # A square of side s has the spread s^2 / 6, and a cube s^2 / 4.
    squared_side_per_spread = 12 / points.shape[1]
    for level in range(1, len(starts) - 1):
        for index in range((starts[level] - starts[level - 1]) // FAN):
            cell, first = cells[np.uint64(starts[level] + index)], starts[level - 1] + index * FAN
            mass = x = y = z = spread = radius = np.float32(0)
            for at in range(np.uint64(first), np.uint64(first + FAN)):
                part = cells[at]
                mass, x = mass + part.mass, x + part.mass * part.center[0]
                y, z = y + part.mass * part.center[1], z + part.mass * part.center[2]
            x, y, z = x / mass, y / mass, z / mass
            for at in range(np.uint64(first), np.uint64(first + FAN)):
                part = cells[at]
                dx, dy, dz = part.center[0] - x, part.center[1] - y, part.center[2] - z
                squared = (dx * dx + dy * dy + dz * dz) * np.float32(part.mass > 0)
                spread += part.mass * (part.spread + squared)
                radius = max(radius, np.sqrt(squared) + part.radius)
            cell.center[0], cell.center[1], cell.center[2], cell.mass = x, y, z, mass
            cell.spread, cell.radius, cell.first_part = spread / mass, radius, first
            far = max(squared_side_per_spread * cell.spread / angle**2, radius * radius)
            cell.reach = far - _SMOOTH_WITHIN if angle > 0 else np.inf


@inlined
def _squared(dx: Lanes, dy: Lanes, dz: Lanes, is_solid: bool) -> Lanes:
    flat = multiply_add(dx, dx, dy * dy)
    return multiply_add(dz, dz, flat) if is_solid else flat


@inlined
def _nearness(squared: Lanes, is_solid: bool) -> Lanes:
    return 2.0 / (2.0 + squared) if is_solid else 1.0 / (1.0 + squared)


@inlined
def _push_group(
    cells: Array,
    x: Lanes,
    y: Lanes,
    z: Lanes,
    is_solid: bool,
    is_each_alone: bool,
    queue: Array,
) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """Walk down the cells breadth first, with no branch but the loop's own.

    An entry of the queue is a first part, above a bit for each point that opened its cell.
    """
    push_x = push_y = push_z = sums = splat(np.float32(0), GROUP)
    queue[0] = np.uint64(len(cells) - FAN) << _HALF | _WHOLE_GROUP
    head, tail = np.uint64(0), np.uint64(1)
    while head < tail:
        first, asking = queue[head] >> _HALF, queue[head] & _WHOLE_GROUP
        head += np.uint64(1)
        for part in range(FAN):
            cell = cells[first + np.uint64(part)]
            dx, dy, dz = x - cell.center[0], y - cell.center[1], z - cell.center[2]
            squared = _squared(dx, dy, dz, is_solid)
            too_near = mask_to_bits(squared < cell.reach)
            nearness = _nearness(squared, is_solid)
            similarity = nearness * square_root(nearness) if is_solid else nearness
            if is_each_alone:
                too_near &= asking
                similarity *= select(
                    bits_to_mask(asking & ~too_near, GROUP), splat(cell.mass, GROUP), 0
                )
            else:
                similarity *= cell.mass * np.float32(too_near == 0)
            queue[tail] = np.uint64(cell.first_part) << _HALF | too_near
            tail += np.uint64(too_near != 0)
            strength = similarity * nearness
            push_x, push_y = multiply_add(strength, dx, push_x), multiply_add(strength, dy, push_y)
            sums += similarity
            if is_solid:
                push_z = multiply_add(strength, dz, push_z)
    return push_x, push_y, push_z, sums


@kernel
def push(
    cells: Array,
    points: Array,
    order: Indices,
    is_each_alone: bool,
    queue: Array,
    pushes: Array,
    similarities: Array,
) -> None:
    """For the points in `order`, sum q w (point - source) and q over all the cells' sources.

    A group of points opens any cell that one of them is too near, unless each is to be alone.
    """
    is_solid = points.shape[1] == 3
    for start in range(0, len(order), GROUP):
        for at in range(GROUP):
            queue[at] = order[min(start + at, len(order) - 1)] * points.shape[1]
        places = load(queue, 0, GROUP)
        x, y = gather(points, places), gather(points, places + 1)
        z = gather(points, places + (points.shape[1] - 1))
        if is_solid or is_each_alone:
            found = _push_group(cells, x, y, z, is_solid, is_each_alone, queue)
        else:
            found = _push_group(cells, x, y, z, False, False, queue)
        for at in range(min(GROUP, len(order) - start)):
            point = np.uint64(order[start + at])
            pushes[point, 0], pushes[point, 1] = lane(found[0], at), lane(found[1], at)
            similarities[point] = lane(found[3], at)
            if is_solid:
                pushes[point, 2] = lane(found[2], at)


@instruction
def _gather_pairs(
    _: Any, points: Any, rows: Any, start: Any, width: Any, axis: Any, like: Any
) -> Any:
    """Return points[r, axis] and points[r, axis + 1] for the rows from `start` on, as two vectors.

    One load fetches both numbers of a row. `like` gives the vectors' type.
    """

    def emit(context: Any, builder: Any, *values: Any) -> Any:
        word, index = ir.IntType(64), ir.IntType(32)
        first_row = element_address(context, builder, rows, values[1], values[2])
        first_float = element_address(context, builder, points, values[0], values[4])
        pairs = ir.Constant(ir.VectorType(word, like.count), ir.Undefined)
        for at in map(index, range(like.count)):
            row = builder.zext(builder.load(builder.gep(first_row, [at])), word)
            address = builder.gep(first_float, [builder.mul(row, values[3])])
            pair = builder.load(builder.bitcast(address, word.as_pointer()), align=4)
            pairs = builder.insert_element(pairs, pair, at)
        mixed = builder.bitcast(pairs, ir.VectorType(ir.FloatType(), 2 * like.count))
        picks = ir.VectorType(index, like.count)
        halves = [
            builder.shuffle_vector(mixed, mixed, picks(list(range(half, 2 * like.count, 2))))
            for half in range(2)
        ]
        return context.make_tuple(builder, types.UniTuple(like, 2), halves)

    return types.UniTuple(like, 2), emit


@inlined
def _pull_row(
    affinities: Any, points: Array, sources: Array, row: Any, is_solid: bool, pulls: Array
) -> float:
    starts, columns, shares = affinities
    pull_x = pull_y = pull_z = sums = splat(np.float32(0), RUN)
    x, y, z = points[row, 0], points[row, 1], points[row, 2 if is_solid else 1]
    for at in range(starts[row], starts[row + np.uint64(1)], RUN):
        own = load(shares, at, RUN)
        other_x, other_y = _gather_pairs(sources, columns, at, 3 if is_solid else 2, 0, own)
        dx, dy = x - other_x, y - other_y
        dz = z - _gather_pairs(sources, columns, at, 3, 1, own)[1] if is_solid else dy
        strength = own * _nearness(_squared(dx, dy, dz, is_solid), is_solid)
        pull_x, pull_y = multiply_add(strength, dx, pull_x), multiply_add(strength, dy, pull_y)
        sums += strength
        if is_solid:
            pull_z = multiply_add(strength, dz, pull_z)
    pulls[row, 0], pulls[row, 1] = total(pull_x), total(pull_y)
    if is_solid:
        pulls[row, 2] = total(pull_z)
    return total(sums)


@kernel
def pull(
    affinities: Any,
    points: Array,
    sources: Array,
    start: int,
    stop: int,
    pulls: Array,
    stiffness: Array,
) -> None:
    """For a span of the points, sum p w (point - source) and p w over their neighbours."""
    for row in range(np.uint64(start), np.uint64(stop)):
        if points.shape[1] == 3:
            stiffness[row] = _pull_row(affinities, points, sources, row, True, pulls)
        else:
            stiffness[row] = _pull_row(affinities, points, sources, row, False, pulls)


@kernel
def log_ratios(affinities: Any, points: Array, start: int, stop: int, sums: Vector) -> None:
    """For a span of the points, sum p log(p / q) over their neighbours."""
    starts, columns, shares = affinities
    freedom = points.shape[1] - 1
    for row in range(start, stop):
        sums[row] = 0
        for at in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            squared = 0.0
            for axis in range(points.shape[1]):
                squared += (points[row, axis] - points[columns[at], axis]) ** 2
            farness = 1 + squared / freedom
            if shares[at] > 0:
                inverse = farness * math.sqrt(farness) if freedom == 2 else farness
                sums[row] += shares[at] * math.log(shares[at] * inverse)
