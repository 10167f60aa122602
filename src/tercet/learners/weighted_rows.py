"""Rows with weights and no target, in parts that stay where they are, and draws from them."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from tercet.core.arrays import Array, Indices, Matrix, Vector, kernel_array
from tercet.core.errors import ParameterError
from tercet.core.sharded import Local, Result, Sharded
from tercet.learners.blocks import Block, Blocks
from tercet.representations.gaps import amid
from tercet.representations.hyperplane_kernels import dense_rows
from tercet.representations.posterior import without_repeats


class Part(NamedTuple):
    """Dense rows, or CSR rows that list no cell twice. `first_row` counts those before them."""

    X: Any
    weights: Vector
    first_row: int = 0
    given_type: str = "float64"


def float_name(X: Any) -> str:
    """Name the type of results for these rows. Sums are in float64 whatever it is."""
    return "float32" if X.dtype == np.float32 else "float64"


def in_row_order(X: Any) -> Any:
    """Return rows as the kernels take them. That is worth a copy if they are read many times."""
    if isinstance(X, np.ndarray):
        return dense_rows(X)
    return without_repeats(X).astype(np.float64, copy=False)


class WeightedRows:
    """An ordinary table is one part, which is also `whole`.

    >>> rows = WeightedRows.of(np.array([[5.0], [6.0], [7.0]]), np.array([1.0, 0.0, 3.0]))
    >>> rows.sample(np.array([0.9, 0.2, 0.3]))[0].ravel().tolist()
    [7.0, 5.0, 7.0]
    """

    def __init__(self, parts: Sharded[Part]) -> None:
        self.parts = parts
        sizes, totals, origins, examples = zip(*parts.map(_summary), strict=True)
        self.n_rows, self.totals, self.total = sum(sizes), totals, float(sum(totals))
        self.width, self.given_type, self.is_dense = examples[0]
        self.whole: Part | None = parts.map(Part._make)[0] if _is_one_table(parts) else None
        # Sums about an origin amid the rows lose no digits to an offset.
        known = [origin for origin, total in zip(origins, totals, strict=True) if total > 0]
        self.origin = (
            amid(np.array(known)) if len(known) > 1 else kernel_array([*known, *origins][0])
        )

    @classmethod
    def of(cls, X: Any, weights: Vector | None = None) -> Self:
        return cls(
            Local([Part(in_row_order(X), np.ones(X.shape[0]) if weights is None else weights)])
        )

    @classmethod
    def of_blocks(cls, blocks: Blocks, prepared: Callable[[Any], Any] = in_row_order) -> Self:
        return cls(blocks.shards.derive(_part, prepared))

    def expect_whole(self, what: str) -> Part:
        if self.whole is None:
            raise ParameterError(
                f"{what} needs all the rows in one place, and these are in shards."
            )
        return self.whole

    @cached_property
    def n_counted(self) -> float:
        """Return how many rows the weights stand for: their sum, or for mere shares Kish's size."""
        if self.total >= self.n_rows:
            return self.total
        return max(self.total, 1 / self.parts.sum(_squared_shares, self.total))

    def reweighed(self, function: Callable[..., Vector], *shared: Any) -> "WeightedRows":
        """Return the same rows, each part with the weights `function(part, *shared)`."""
        pairs = self.parts.beside(self.parts.derive(function, *shared))
        return WeightedRows(pairs.view(_with_weights))

    def sample(self, fractions: Vector) -> tuple[Any, Indices]:
        """Turn uniform fractions into rows, each as likely as its weight, with their numbers."""
        X, numbers = drawn(self.parts, self.totals, fractions, _by_weight)
        return X, numbers

    def distinct_points(self, count: int, generator: np.random.RandomState) -> Matrix:
        """Draw rows by weight, as `RandomState.choice` does. None repeats while others are left."""
        numbers, points = np.empty(0, np.int64), list[Matrix]()
        while len(numbers) < count:
            left = self.reweighed(_weights_without, numbers) if points else self
            if not left.total:
                break
            X, found = left.sample(generator.random_sample(count - len(numbers)))
            firsts = np.sort(np.unique(found, return_index=True)[1])
            numbers = np.append(numbers, found[firsts])
            points.append(points_at(X, firsts))
        return np.resize(np.concatenate(points), (count, self.width))


def sum_over_blocks(blocks: Blocks, function: Callable[..., Result], *shared: Any) -> Result:
    """Add up `function(part, *shared)` in one pass, which keeps nothing."""
    return blocks.shards.view(_part, in_row_order).sum(function, *shared)


def drawn(
    shards: Sharded[Any], totals: Any, fractions: Vector, pick: Callable[..., Any], *shared: Any
) -> tuple[Any, ...]:
    """Return what lies at these fractions of the way through all the shards' mass.

    `pick(shard, amounts, *shared)` gives arrays, with a row for each amount of that shard's total.
    The rows do not depend on how they are sharded, and only the shards that hold one are asked.
    """
    if len(totals) == 1:
        return tuple(shards.map(pick, fractions * totals[0], *shared)[0])
    edges = np.append(0, np.cumsum(totals))
    amounts = np.minimum(fractions * edges[-1], np.nextafter(edges[-1], 0))
    owners = edges.searchsorted(amounts, "right") - 1
    asked = np.unique(owners).tolist()
    each = [amounts[owners == at] - edges[at] for at in asked]
    found = shards.select(asked).map(pick, *shared, each=each)
    places = owners.argsort(kind="stable").argsort()
    return tuple(stacked(arrays)[places] for arrays in zip(*found, strict=True))


def stacked(parts: Any) -> Any:
    return sparse.vstack(parts, "csr") if sparse.issparse(parts[0]) else np.concatenate(parts)


def rows_reached(cumulative_weights: Vector, amounts: Array) -> Indices:
    """Return the row in which a running total of weights passes each amount."""
    most = np.nextafter(cumulative_weights[-1], 0)
    return np.asarray(cumulative_weights.searchsorted(np.minimum(amounts, most), "right"))


def points_at(X: Any, picks: Indices) -> Matrix:
    """Return some of a part's rows, as dense float64 points."""
    if isinstance(X, np.ndarray):
        return kernel_array(X.take(picks, axis=0))
    points = np.zeros((len(picks), X.shape[1]))
    for point, start, stop in zip(points, X.indptr[picks], X.indptr[picks + 1], strict=True):
        point[X.indices[start:stop]] = X.data[start:stop]
    return points


def _is_one_table(parts: Sharded[Part]) -> bool:
    return isinstance(parts, Local) and len(parts) == 1


def _part(block: Block, prepared: Callable[[Any], Any]) -> Part:
    X, weights = block.values.matrix, block.target.weights
    weights = np.ones(X.shape[0]) if weights is None else weights
    return Part(prepared(X), weights, block.first_row, float_name(X))


def _summary(part: Part) -> tuple[int, float, Vector, tuple[int, str, bool]]:
    X, weights = part.X, part.weights
    is_dense, total = isinstance(X, np.ndarray), float(weights.sum())
    step = len(weights) // 16 + 1
    if not (is_dense and total):
        origin = np.zeros(X.shape[1])
    elif weights[::step].all():
        origin = amid(X)
    else:
        used = np.flatnonzero(weights)
        origin = amid(X[used[:: len(used) // 16 + 1]])
    return len(weights), total, origin, (X.shape[1], part.given_type, is_dense)


def _squared_shares(part: Part, total: float) -> float:
    return float(np.square(part.weights / total).sum())


def _with_weights(pair: tuple[Part, Vector]) -> Part:
    return pair[0]._replace(weights=pair[1])


def _weights_without(part: Part, numbers: Indices) -> Vector:
    weights, own = part.weights.copy(), numbers - part.first_row
    weights[own[(own >= 0) & (own < len(weights))]] = 0
    return weights


def _by_weight(part: Part, amounts: Vector) -> tuple[Any, Indices]:
    picks = rows_reached(part.weights.cumsum(), amounts)
    return part.X[picks], part.first_row + picks
