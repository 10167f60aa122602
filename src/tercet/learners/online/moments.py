"""Running means and squared deviations, eight columns at a time. Welford (1962)."""

from tercet.core.arrays import Array
from tercet.core.kernel import inlined
from tercet.core.simd import Lanes, load, select, store
from tercet.representations.bayes_tree import LANES


@inlined
def add_values(
    moments: Array, at: int, width: int, values: Lanes, weight: float
) -> tuple[Lanes, Lanes]:
    """Add what is not NaN to the weights, means and squares, which lie `width` apart from `at`.

    Return the new means and variances. A column that has had no value has the variance NaN.
    """
    is_known, before = values == values, load(moments, at, LANES)
    after = select(is_known, before + weight, before)
    means, inverse = load(moments, at + width, LANES), 1.0 / after
    deviations = values - means
    moves = deviations * (weight / after)
    means += select(is_known, moves, 0.0)
    squares = load(moments, at + 2 * width, LANES)
    squares += select(is_known, deviations * moves * before, 0.0)
    store(moments, at, after)
    store(moments, at + width, means)
    store(moments, at + 2 * width, squares)
    return means, squares * inverse
