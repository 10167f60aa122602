"""Stored rows and a metric: the search that every learner on neighbours shares."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from tercet.core.arrays import Indices, Matrix, Vector, expect_array, kernel_array
from tercet.core.errors import DataError
from tercet.core.pool import map_shards
from tercet.representations.base import expect_width
from tercet.representations.neighbors.distance import Distance, checked_distances
from tercet.representations.neighbors.found import (
    MOST_TREE_FEATURES,
    Found,
    offer_all,
    offer_listed,
    sort_heaps,
)
from tercet.representations.neighbors.scan import Scan
from tercet.representations.neighbors.sparse import SparseScan
from tercet.representations.neighbors.tree import Tree
from tercet.representations.sparse_rows import SparseRows

_SHARD_ROWS = 768
# A scan that would take this long is first raced against a tree, on this many of its queries.
_RACE_NANOSECONDS, _RACE_QUERIES = 50_000_000, 36


class Ragged(NamedTuple):
    """Query i has the distances and rows from starts[i] to starts[i + 1]."""

    distances: Vector
    rows: Indices
    starts: Indices


class _AllPairs:
    """Search under any metric, by measuring each query against each row."""

    def __init__(self, rows: Any, metric: Distance) -> None:
        self._rows, self._metric = rows, metric
        self.query_nanoseconds = 1000.0 + len(rows) * (1 + rows.shape[1])

    def search(self, queries: Matrix | SparseRows, found: Found) -> None:
        if self._metric.name == "precomputed" and isinstance(queries, SparseRows):
            checked_distances(queries.entries)
            offer_listed(*queries.arrays, found)
        else:
            offer_all(kernel_array(self._metric.distances(queries, self._rows)), found)


@dataclass(frozen=True, eq=False)
class NeighborSearch:
    """Finds exactly the rows that measuring every one of them in float64 would.

    Of rows at the same distance, the one stored first is the nearer. `by_tree` changes only the
    time taken, and None leaves it to the shape of the rows, or for many queries to a trial.
    A sparse matrix of precomputed distances offers only its stored entries, zeros included.

    >>> search = NeighborSearch.of(np.array([[0.0], [2.0], [2.0], [9.0]]))
    >>> [part.tolist() for part in search.nearest(np.array([[3.0]]), 2)]
    [[[1.0, 1.0]], [[1, 2]]]
    """

    rows: Matrix | SparseRows  # with no columns, if the distances are precomputed
    metric: Distance
    by_tree: bool | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.rows, SparseRows):
            expect_array("rows", self.rows, np.float64, None, None)
        if len(self.rows) == 0 or self.n_features == 0:
            raise DataError("A search needs at least one row and one feature.")
        self.metric.check_rows(self.rows)

    @classmethod
    def of(cls, X: Any, metric: Distance | None = None, by_tree: bool | None = None) -> Self:
        """Copy rows that are dense or sparse. The metric is Euclidean by default."""
        metric = metric or Distance()
        if metric.name == "precomputed":
            return cls(np.empty((X.shape[0], 0)), metric)
        is_dense = isinstance(X, np.ndarray)
        rows = np.array(X, np.float64, order="C") if is_dense else SparseRows.of(X)
        return cls(rows, metric, by_tree)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def n_features(self) -> int:
        return int(self.rows.shape[self.metric.name != "precomputed"])

    @property
    def stored(self) -> Any:
        """Return the rows as a query takes them: an array, or a SciPy matrix."""
        return self.rows.to_scipy() if isinstance(self.rows, SparseRows) else self.rows

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the index, which is laid out for this processor."""
        return {name: part for name, part in vars(self).items() if not name.startswith("_")}

    @cached_property
    def _index(self) -> Any:
        rows, power = self.metric.prepared(self.rows, is_query=False), self.metric.power
        if power is None:
            return _AllPairs(rows, self.metric)
        if isinstance(rows, SparseRows):
            return SparseScan(rows, power)
        n_rows, width = rows.shape
        by_tree = n_rows > 2 ** (width + 7) if self.by_tree is None else self.by_tree
        if power not in (1, 2) or (by_tree and width <= MOST_TREE_FEATURES):
            return Tree(rows, power)
        return Scan(rows, power)

    def _are_listed(self, queries: Any) -> bool:
        return self.metric.name == "precomputed" and not isinstance(queries, np.ndarray)

    def _search(self, queries: Any, found: Found, index: Any = None) -> None:
        is_dense = isinstance(queries, np.ndarray)
        if isinstance(self.rows, SparseRows) or self._are_listed(queries):
            queries = SparseRows.of(queries)
        else:
            queries = kernel_array(queries if is_dense else queries.toarray())
        (index or self._index).search(self.metric.prepared(queries, is_query=True), found)

    def _race_tree(self, queries: Any, count: int) -> None:
        """Change to a tree if it is quicker, as it is on rows that fill few of their dimensions."""
        scan, n_queries = self._index, queries.shape[0]
        is_open = n_queries >= 20 * _RACE_QUERIES and self.by_tree is None and type(scan) is Scan
        if not is_open or n_queries * scan.query_nanoseconds < _RACE_NANOSECONDS:
            return
        rows = self.metric.prepared(self.rows, is_query=False)
        if rows.shape[1] > MOST_TREE_FEATURES:
            return
        few = queries[:: n_queries // _RACE_QUERIES]

        def seconds(index: Any) -> float:
            start = time.perf_counter()
            self._search(few, Found.nothing(few.shape[0], count), index)
            return time.perf_counter() - start

        tree = Tree(rows, self.metric.power or 2)
        vars(self)["_index"] = min(scan, tree, key=lambda each: min(seconds(each), seconds(each)))

    def _by_shard(self, function: Callable[[Any, slice], Any], queries: Any) -> list[Any]:
        """Call the function with each shard of the queries, and its place among them."""
        nanoseconds = self._index.query_nanoseconds
        if queries.shape[0] <= 64 or queries.shape[0] * nanoseconds < 300_000:
            return [function(queries, slice(None))]
        most_rows = 2**21 // len(self) if self.metric.power is None else _SHARD_ROWS
        if self._are_listed(queries):
            nanoseconds, most_rows = 100 + 10 * queries.nnz / queries.shape[0], 8192
        return map_shards(
            lambda rows: function(queries[rows], rows), queries.shape[0], nanoseconds, most_rows
        )

    def nearest(self, queries: Any, count: int) -> tuple[Matrix, Indices]:
        """Return the distances and numbers of each query's `count` nearest rows, nearest first."""
        if not 1 <= count <= len(self):
            raise DataError(
                f"Expected 1 <= n_neighbors <= n_samples_fit, but n_neighbors = {count}, "
                f"n_samples_fit = {len(self)}."
            )

        def search(some: Any, _place: slice) -> tuple[Matrix, Indices]:
            found = Found.nothing(some.shape[0], count)
            self._search(some, found)
            if sort_heaps(found.keys, found.rows):
                return self.metric.distance_of(found.keys), found.rows
            if self._are_listed(some):
                raise DataError(
                    f"Each row of a sparse matrix of distances must store at least {count}, but "
                    "some store fewer. Build the graph with more neighbours."
                )
            raise DataError("Some distances are not numbers under this metric.")

        expect_width(queries, self.n_features)
        self._race_tree(queries, count)
        parts = self._by_shard(search, queries)
        if len(parts) == 1:
            return parts[0]  # type: ignore[no-any-return]
        distances, rows = map(np.vstack, zip(*parts, strict=True))
        return distances, rows

    def nearest_others(self, own_rows: Any, count: int) -> tuple[Matrix, Indices]:
        """Return `nearest` for the stored rows, of which none is its own neighbour."""
        distances, rows = self.nearest(own_rows, count + 1)
        copies = np.flatnonzero(rows[:, 0] != np.arange(len(rows)))  # any other is its own first
        is_other = rows[copies] != copies[:, None]
        is_other[is_other.all(axis=1), -1] = False  # earlier copies crowded the row out
        for part in distances, rows:
            part[copies, 1:] = part[copies][is_other].reshape(-1, count)
        return distances[:, 1:].copy(), rows[:, 1:].copy()

    def within(self, queries: Any, radius: float | Vector, nearest_first: bool = True) -> Ragged:
        """Return the rows no farther from each query than the radius, or than its own radius.

        They come nearest first, or else in the order that they are stored in.
        """
        expect_width(queries, self.n_features)
        radii = np.broadcast_to(radius, queries.shape[0])
        limits = self.metric.key_of(radii)[:, None] * (1 + 1e-12)

        def search(some: Any, place: slice) -> tuple[Vector, Indices, Indices]:
            count = some.shape[0]
            found = Found.nothing(count, 1, limits[place], 1 + min(len(self), 2048) * count)
            self._search(some, found)
            if (n_hits := found.n_hits[0]) > len(found.hit_keys):
                found = Found.nothing(count, 1, limits[place], n_hits)
                self._search(some, found)
            distances = self.metric.distance_of(found.hit_keys[:n_hits])
            rows, owners = found.hit_rows[:n_hits], found.hit_queries[:n_hits]
            if nearest_first:
                order = np.lexsort((rows, distances, owners))
            else:
                order = (owners.astype(np.int64) * len(self) + rows).argsort()
            order = order[distances[order] <= radii[place][owners[order]]]
            return distances[order], rows[order], np.bincount(owners[order], None, count)

        parts = self._by_shard(search, queries)
        distances, rows, counts = map(np.concatenate, zip(*parts, strict=True))
        return Ragged(distances, rows, np.append(0, counts.cumsum()))
