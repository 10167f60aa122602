"""Path-dependent TreeSHAP (Lundberg and others, 2020), in one pass over each tree.

Take a leaf with value v. For each feature j on its path, let z be the share of the training data
that the splits on j let through, and o be 1 if they let the row through and 0 if not. A Shapley
weight is a beta integral, so with f_j(t) = z + (o - z) t, the leaf gives feature i

    v * integral from 0 to 1 of g_i(t) * product over j of f_j(t) dt,   where g = (o - z) / f.

With d features on the path this is a polynomial of degree d - 1, which Gauss-Legendre quadrature
integrates exactly from d / 2 points. The products are built going down the tree and summed coming
up, where each edge is credited with the change that it made to its feature's g (as in Linear
TreeShap; Yu and others, 2022). All factors are positive, so deep trees lose no digits.
"""

from typing import Any

import numpy as np

from tercet.core.arrays import Array, Indices, Mask, Matrix, Vector
from tercet.core.kernel import inlined, kernel
from tercet.core.simd import (
    bits_to_mask,
    load,
    mask_to_bits,
    multiply_add,
    select,
    splat,
    store,
)
from tercet.representations.tree_kernels import CATEGORY_SET, MISSING_RIGHT, category_bit

TILE_ROWS = 16

# What a split needs to know of its place in the tree. `shares` divides its cover between the two
# children. `earlier` is the depth just below the last split above it on the same feature, or 0,
# and `z` is the product of the shares that such splits let through.
PLACE = np.dtype(
    [
        ("shares", "f8", 2),
        ("z", "f8"),
        ("cover", "f8"),
        ("earlier", "i4"),
        ("parent", "i4"),
        ("side", "i4"),
        ("depth", "i4"),
        ("n_features", "i4"),
    ],
    align=True,
)
# One level of the walk. `passing` and `rightward` have a bit for each row of the tile.
LEVEL = np.dtype([("split", "i8"), ("side", "i8"), ("passing", "u8"), ("rightward", "u8")])

_ONE = np.uint64(1)


@kernel
def survey(
    trees: Array,
    nodes: Array,
    values: Matrix,
    cover: Vector,
    places: Array,
    is_live: Mask,
    leaf_shares: Vector,
    most_features: Indices,
) -> None:
    """Fill in each split's place, and whether it has a leaf that is not 0 below it."""
    for index in range(len(trees)):
        start, n_splits = trees[index].first_split, trees[index].n_splits
        first_leaf = start + index
        for split in range(start + n_splits - 1, start - 1, -1):
            place = places[split]
            for side in range(2):
                child = nodes[split].children[side]
                below, leaf = start + child, first_leaf + ~child
                place.shares[side] = places[below].cover if child > 0 else cover[leaf]
                for output in range(values.shape[1]):
                    live = is_live[below, output] if child > 0 else values[leaf, output] != 0
                    is_live[split, output] |= live
            place.cover = place.shares[0] + place.shares[1]
            for side in range(2):
                place.shares[side] = place.shares[side] / place.cover if place.cover > 0 else 0.5
        leaf_shares[first_leaf] = 1.0
        for split in range(start, start + n_splits):
            place = places[split]
            place.z = 1.0
            step, reaching = split, 1.0
            while step > start:
                side, step = places[step].side, places[step].parent
                reaching *= places[step].shares[side]
                if place.earlier == 0 and nodes[step].feature == nodes[split].feature:
                    place.earlier = places[step].depth + 1
                    place.z = places[step].z * places[step].shares[side]
            place.n_features += place.earlier == 0
            most_features[index] = max(most_features[index], place.n_features)
            for side in range(2):
                child = nodes[split].children[side]
                if child > 0:
                    lower = places[start + child]
                    lower.parent, lower.side, lower.depth = split, side, place.depth + 1
                    lower.n_features = place.n_features
                else:
                    leaf_shares[first_leaf + ~child] = reaching * place.shares[side]


@inlined
def _rightward(node: Any, threshold: float, tile: Matrix) -> np.uint64:
    if node.rule == CATEGORY_SET:
        bits = np.uint64(0)
        for row in range(TILE_ROWS):
            bit = (node.operand >> category_bit(tile[node.feature, row])) & _ONE
            bits |= bit << np.uint64(row)
        return bits
    column = load(tile, node.feature * TILE_ROWS, TILE_ROWS)
    missing = mask_to_bits(column != column) if node.rule == MISSING_RIGHT else np.uint64(0)
    return np.uint64(mask_to_bits(column > threshold) | missing)


@kernel
def add_tree_contributions(
    tile: Matrix,
    trees: Array,
    nodes: Array,
    thresholds: Vector,
    values: Matrix,
    places: Array,
    is_live: Mask,
    rules: Indices,
    points: Vector,
    weights: Vector,
    levels: Array,
    products: Array,
    sums: Array,
    totals: Array,
) -> None:
    """Add to totals[feature, output, row] for the rows in the columns of `tile`.

    Tree k integrates with the points and weights from rules[k, 0] up to rules[k, 1]. `levels`,
    `products` and `sums` are scratch space, with an entry for each depth.
    """
    stride = products.shape[1] * TILE_ROWS
    for index in range(len(trees)):
        tree, first_point = trees[index], rules[index, 0]
        start, n_points = tree.first_split, rules[index, 1] - first_point
        for output in range(values.shape[1] if tree.n_splits else 0):
            for point in range(n_points):
                store(products, point * TILE_ROWS, splat(1.0, TILE_ROWS))
            depth, levels[0].split, levels[0].side = 0, start, 0
            levels[0].passing = ~np.uint64(0)
            while True:
                level = levels[np.uint64(depth)]
                is_done = level.side == 2
                if is_done:
                    if depth == 0:
                        break
                    depth -= 1
                    level = levels[np.uint64(depth)]
                split, side = np.uint64(level.split), np.uint64(level.side)
                node, place, lower = nodes[split], places[split], levels[np.uint64(depth + 1)]
                child, here = node.children[side], depth * stride
                passed = levels[np.uint64(place.earlier)].passing
                value = 1.0
                if not is_done:
                    if side == 0:
                        level.rightward = _rightward(node, thresholds[split], tile)
                        for point in range(n_points):
                            store(sums, here + point * TILE_ROWS, splat(0.0, TILE_ROWS))
                    lower.passing = passed & (level.rightward if side else ~level.rightward)
                    if child < 0:
                        value = values[np.uint64(start + index + ~child), output]
                    if value == 0 or (child > 0 and not is_live[np.uint64(start + child), output]):
                        level.side += 1
                        continue
                # A row passes this edge, or is stopped here, or was stopped on this feature above.
                passes, came = (
                    bits_to_mask(lower.passing, TILE_ROWS),
                    bits_to_mask(passed, TILE_ROWS),
                )
                share, z_before = place.shares[side], place.z
                z = z_before * share
                if not is_done:
                    for point in range(n_points):
                        t, at = points[np.uint64(first_point + point)], here + point * TILE_ROWS
                        scale = value / (z_before + (1 - z_before) * t)
                        stopped = select(came, splat(z * (1 - t) * scale, TILE_ROWS), share * value)
                        factor = select(passes, (z + (1 - z) * t) * scale, stopped)
                        product = load(products, at, TILE_ROWS) * factor
                        store(products if child > 0 else sums, at + stride, product)
                    if child > 0:
                        depth, lower.split, lower.side = depth + 1, start + child, 0
                        continue
                if_passing, if_stopped = splat(0.0, TILE_ROWS), splat(0.0, TILE_ROWS)
                for point in range(n_points):
                    t, at = points[np.uint64(first_point + point)], here + point * TILE_ROWS
                    weight, f = weights[np.uint64(first_point + point)], z + (1 - z) * t
                    f_before = z_before + (1 - z_before) * t
                    # The changes in g, over one denominator.
                    scale = weight / (f_before * f * (1 - t))
                    below = load(sums, at + stride, TILE_ROWS)
                    if_passing = multiply_add(below, (z_before - z) * (1 - t) * scale, if_passing)
                    if_stopped = multiply_add(below, -f * scale, if_stopped)
                    store(sums, at, load(sums, at, TILE_ROWS) + below)
                at = (node.feature * totals.shape[1] + tree.first_output + output) * TILE_ROWS
                credit = select(passes, if_passing, select(came, if_stopped, 0.0))
                store(totals, at, load(totals, at, TILE_ROWS) + credit)
                level.side += 1
