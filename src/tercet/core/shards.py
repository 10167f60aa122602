"""Sums over shards of rows, for sums that are too large to keep one for each small block."""

import functools
import itertools
import operator
from collections.abc import Callable

from tercet.core.pool import Result, parallel_map

_MOST_SHARDS = 32
_LEAST_SHARD_NANOSECONDS = 300_000


def even_shards(n_rows: int, nanoseconds: float, n_sums: int) -> list[slice]:
    """Cut the rows into few enough shards that their sums cost little beside the work.

    The count is a power of two, which threads share evenly, and it does not depend on them.
    """
    worthwhile = int(nanoseconds / max(_LEAST_SHARD_NANOSECONDS, 20 * n_sums))
    count = 1 << max(1, min(_MOST_SHARDS, worthwhile, n_rows)).bit_length() - 1
    edges = [n_rows * index // count for index in range(count + 1)]
    return list(itertools.starmap(slice, itertools.pairwise(edges)))


def sum_of_shards(
    function: Callable[[slice], Result], n_rows: int, nanoseconds: float, n_sums: int
) -> Result:
    """Add up a function's results for each shard, in order and in place."""
    parts = parallel_map(function, even_shards(n_rows, nanoseconds, n_sums), nanoseconds)
    return functools.reduce(operator.iadd, parts)
