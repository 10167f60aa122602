"""Sort eight lists at once, one in each lane, with no branch that depends on the data.

This is Batcher's (1968) bitonic network, in the form where every comparison puts the lesser key
first. Places past the end then act as infinity, so a list may have any length. Each pass holds
eight vectors in registers, and does three layers of the network on them.
"""

import numpy as np

from tercet.core.arrays import Vector
from tercet.core.kernel import inlined, subkernel
from tercet.core.lane_math import maximum, minimum
from tercet.core.simd import Lanes, load, splat, store
from tercet.learners.trees.state import LANES


@inlined
def _order(first: Lanes, second: Lanes) -> tuple[Lanes, Lanes]:
    return minimum(first, second), maximum(first, second)


@inlined
def _load_four(keys: Vector, at: int, step: int, end: int) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    return (
        load(keys, min(at, end), LANES),
        load(keys, min(at + step, end), LANES),
        load(keys, min(at + 2 * step, end), LANES),
        load(keys, min(at + 3 * step, end), LANES),
    )


@inlined
def _store_four(
    keys: Vector, at: int, step: int, end: int, a: Lanes, b: Lanes, c: Lanes, d: Lanes
) -> None:
    """Store four keys in order, given that they rise and then fall, or fall and then rise."""
    (a, c), (b, d) = _order(a, c), _order(b, d)
    (a, b), (c, d) = _order(a, b), _order(c, d)
    store(keys, min(at, end), a)
    store(keys, min(at + step, end), b)
    store(keys, min(at + 2 * step, end), c)
    store(keys, min(at + 3 * step, end), d)


@inlined
def _sorted_four(keys: Vector, at: int, end: int) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    a, b, c, d = _load_four(keys, at, LANES, end)
    (a, b), (c, d) = _order(a, b), _order(c, d)
    (a, c), (b, d) = _order(a, c), _order(b, d)
    b, c = _order(b, c)
    return a, b, c, d


@inlined
def _clean(keys: Vector, at: int, step: int, end: int) -> None:
    a, b, c, d = _load_four(keys, at, step, end)
    e, f, g, h = _load_four(keys, at + 4 * step, step, end)
    (a, e), (b, f), (c, g), (d, h) = _order(a, e), _order(b, f), _order(c, g), _order(d, h)
    _store_four(keys, at, step, end, a, b, c, d)
    _store_four(keys, at + 4 * step, step, end, e, f, g, h)


@subkernel
def sort_lanes(keys: Vector, count: int) -> None:
    """Sort the first `count` vectors of `keys`. The nine after them are overwritten."""
    end = (count + 7) // 8 * 8 * LANES
    for at in range(count * LANES, end + 1, LANES):
        store(keys, at, splat(np.inf, LANES))
    eight = 8 * LANES
    for block in range(0, end, eight):
        a, b, c, d = _sorted_four(keys, block, block + eight)
        e, f, g, h = _sorted_four(keys, block + 4 * LANES, block + eight)
        (a, h), (b, g), (c, f), (d, e) = _order(a, h), _order(b, g), _order(c, f), _order(d, e)
        _store_four(keys, block, LANES, block + eight, a, b, c, d)
        _store_four(keys, block + 4 * LANES, LANES, block + eight, e, f, g, h)
        # Merge two runs as soon as both are sorted, while they are still in the cache.
        size, done = 2 * eight, block + eight
        while size < 2 * end and (done & (size - 1) == 0 or done == end):
            start, step = block & -size, size >> 3
            if start + (size >> 1) < end:
                for offset in range(0, step, LANES):
                    low, high = start + offset, start + 5 * step - LANES - offset
                    a, b, c, d = _load_four(keys, low, step, end)
                    e, f, g, h = _load_four(keys, high, step, end)
                    (a, h), (b, g) = _order(a, h), _order(b, g)
                    (c, f), (d, e) = _order(c, f), _order(d, e)
                    _store_four(keys, low, step, end, a, b, c, d)
                    _store_four(keys, high, step, end, e, f, g, h)
                while step > eight:
                    for part in range(start, done, step):
                        for at in range(part, part + (step >> 3), LANES):
                            _clean(keys, at, step >> 3, end)
                    step >>= 3
                for at in range(start, done, eight):
                    _clean(keys, at, LANES, at + eight)
            size *= 2
