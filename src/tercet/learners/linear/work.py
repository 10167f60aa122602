"""How long a sum over rows takes, and its division among threads."""

import functools
from collections.abc import Callable

import numpy as np

from tercet.core.arrays import Array
from tercet.core.pool import Result, parallel_map
from tercet.learners.linear.dense_kernels import PANEL
from tercet.learners.linear.loss_kernels import GROUP

# Threads pay for themselves, with the Python around each kernel, from about this much work.
_SHARD_NANOSECONDS = 150_000


class Extent:
    """The size of some rows. Choices that rest on it alone are the same wherever the rows are."""

    n_rows: int
    n_columns: int
    n_entries: int
    is_dense: bool

    def sweep_nanoseconds(self, n_outputs: int) -> float:
        if self.is_dense:
            return self.n_rows * (n_outputs * (2 + 0.12 * self.n_columns) + 0.17 * self.n_columns)
        return self.n_entries * (1 + (n_outputs + 6) // 8) + self.n_rows * (10 + 4 * n_outputs)

    def gram_nanoseconds(self, n_rows: int, n_columns: int) -> float:
        if self.is_dense:
            return n_rows * (3 + (n_columns + PANEL) * (0.3 + 0.011 * n_columns))
        per_row = self.n_entries / self.n_rows
        return n_rows * (10 + per_row + min(per_row, n_columns) ** 2 / 2) + 2 * n_columns**2


def over_shards(
    function: Callable[[slice], Result], n_rows: int, nanoseconds: float, result_size: int
) -> list[Result]:
    """Apply a function to a few ranges of rows, fewer where each returns much to be added up."""
    worthwhile = nanoseconds / (_SHARD_NANOSECONDS + 4 * result_size)
    if worthwhile < 2:
        return [function(slice(0, n_rows))]
    # Shards are few and long, for the sake of those sums, unless one would outlast a Ctrl-C.
    count = min(2 if worthwhile < 16 else 2 ** int(np.log2(worthwhile / 4)), 64)
    count = min(count, max(2, 2**25 // result_size))
    size = -(-n_rows // (count * GROUP)) * GROUP
    shards = [slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size)]
    return parallel_map(function, shards)


def added(parts: list[Array]) -> Array:
    return functools.reduce(np.ndarray.__iadd__, parts)
