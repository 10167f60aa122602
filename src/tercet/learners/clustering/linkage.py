"""The order in which clusters merge, as a SciPy linkage matrix, and the clusters of a cut."""

import heapq

import numpy as np

from tercet.core.arrays import Indices, Matrix, aligned_zeros, kernel_array
from tercet.core.errors import DataError
from tercet.core.kernel import kernel
from tercet.core.pool import map_shards, single_threaded_blas
from tercet.core.wide_lanes import padded
from tercet.learners.clustering.chain import Merges, merges_of_matrix, merges_of_points
from tercet.learners.clustering.rounds import joined_merges, root_of, single_merges, ward_merges
from tercet.learners.linear.dense_kernels import mirror
from tercet.representations.gaps import amid, distances_to, panels_of
from tercet.representations.neighbors.distance import Distance

MOST_MATRIX_ROWS = 30_000
# So few rows are quicker to link on their matrix, whatever the linkage.
_FEW_ROWS = 1000
# Wider rows are quicker to measure all at once, on all threads, than one by one as they are needed.
_NARROW = 32


def merges_of(rows: Matrix, linkage: str, metric: Distance) -> Merges:
    """Return the merges, lowest first."""
    if linkage in ("complete", "average") or len(rows) <= _FEW_ROWS:
        if len(rows) > MOST_MATRIX_ROWS:
            raise DataError(
                f"{linkage.title()} linkage holds all distances between rows, so it takes at most "
                f"{MOST_MATRIX_ROWS:,} rows, not {len(rows):,}. Use Ward's or single linkage, "
                "KMeans, or a sample."
            )
        if _is_euclidean(metric) and rows.shape[1] <= _NARROW:
            merges = merges_of_points(_prepared(rows, metric), linkage)
        else:
            merges = merges_of_matrix(_all_distances(rows, metric), linkage)
    elif metric.power == 2:
        pairs, squares = _euclidean_merges(_prepared(rows, metric), linkage)
        merges = Merges(pairs, metric.distance_of(squares))
    else:
        merges = _spanning_order(rows, metric)
    order = np.argsort(merges.heights, kind="stable")
    return Merges(merges.pairs[order], merges.heights[order])


def _is_euclidean(metric: Distance) -> bool:
    return metric.name in ("euclidean", "l2", "minkowski")


def _prepared(rows: Matrix, metric: Distance) -> Matrix:
    if metric.name == "cosine" and not rows.any(axis=1).all():
        raise DataError("A row of zeros has no direction, so it has no cosine distance.")
    if not max(rows.max(), -rows.min()) < 1e140:
        raise DataError("The distances between rows are too large for float64. Scale them down.")
    return kernel_array(metric.prepared(rows, is_query=False))


def measured(some: Matrix, rows: Matrix, metric: Distance) -> Matrix:
    """Return the distance of each of some rows from each of the rows."""
    if metric.power == 2:
        roots = distances_to(_prepared(some, metric), panels_of(_prepared(rows, metric)))
        return metric.distance_of(np.square(roots[:, : len(rows)]))
    distances = metric.distances(some, rows)
    if not np.isfinite(distances).all():
        raise DataError("Some distances are not numbers under this metric.")
    return distances


def _all_distances(rows: Matrix, metric: Distance) -> Matrix:
    count = len(rows)
    if metric.power == 2:
        points = _prepared(rows, metric)
        distances = distances_to(points, panels_of(points))

        def convert(shard: slice) -> None:
            distances[shard] = metric.distance_of(np.square(distances[shard]))

        if not _is_euclidean(metric):
            map_shards(convert, count, count, 64)
        return distances
    distances = aligned_zeros((count, padded(count, np.float64)), np.float64)

    def fill(shard: slice) -> None:
        later = measured(rows[shard], rows[shard.start :], metric)
        distances[shard, count - later.shape[1] : count] = later

    map_shards(fill, count, count * (1 if metric.name == "precomputed" else rows.shape[1]), 64)
    mirror(distances, distances)
    return distances


def _euclidean_merges(points: Matrix, linkage: str) -> Merges:
    """Merge equal rows first, so that only one of each is searched."""
    points = points - amid(points)
    with single_threaded_blas():
        order = np.argsort(points @ np.random.default_rng(0).random(points.shape[1]), kind="stable")
    is_copy = np.append(False, (points[order[1:]] == points[order[:-1]]).all(axis=1))
    copies = Merges(np.column_stack([np.roll(order, 1), order])[is_copy], np.zeros(is_copy.sum()))
    # In shuffled order a search meets a near row early, and is seldom interrupted after that.
    starts = np.flatnonzero(~is_copy)
    shuffle = np.random.default_rng(0).permutation(len(starts))
    rows, sizes = order[starts[shuffle]], np.diff(starts, append=len(order))[shuffle]
    if linkage == "ward":
        pairs, squares = ward_merges(points[rows], sizes.astype(np.float64))
    else:
        pairs, squares = single_merges(points[rows])
    return joined_merges([copies, Merges(rows[pairs], squares)])


def _spanning_order(rows: Matrix, metric: Distance) -> Merges:
    """Single linkage under any metric, one row of distances at a time. Prim (1957)."""
    is_given, count = metric.name == "precomputed", len(rows)
    waiting = rows if is_given else rows.copy()
    numbers, nearest = np.arange(count), np.full(count, np.inf)
    for left in range(count - 1, 0, -1):  # the row that joined last is in the place `left`
        newest = measured(rows[numbers[left], None], waiting[:left], metric)[0]
        np.minimum(
            nearest[:left], newest[numbers[:left]] if is_given else newest, out=nearest[:left]
        )
        places = [int(nearest[:left].argmin()), left - 1]
        for part in (numbers, nearest) if is_given else (numbers, nearest, waiting):
            part[places] = part[places[::-1]]
    return Merges(np.column_stack([numbers[1:], numbers[:-1]])[::-1], nearest[-2::-1])


def linkage_matrix(merges: Merges, n_rows: int) -> Matrix:
    """Number the clusters as they are made. A merge within one cluster is passed over."""
    matrix, parents = np.empty((n_rows - 1, 4)), np.arange(2 * n_rows - 1)
    _number(kernel_array(merges.pairs, np.int64), kernel_array(merges.heights), parents, matrix)
    return matrix


@kernel
def _number(pairs: Indices, heights: Matrix, parents: Indices, matrix: Matrix) -> None:
    n_rows, count = len(matrix) + 1, 0
    for merge in range(len(pairs)):
        one, other = root_of(parents, pairs[merge, 0]), root_of(parents, pairs[merge, 1])
        if one != other:
            matrix[count, 0], matrix[count, 1] = min(one, other), max(one, other)
            matrix[count, 2], matrix[count, 3] = heights[merge], 0
            for node in one, other:
                matrix[count, 3] += 1 if node < n_rows else matrix[node - n_rows, 3]
                parents[node] = n_rows + count
            count += 1


def cut(children: Indices, n_clusters: int) -> Indices:
    """Undo the last merges, and label the rows. The clusters are numbered as scikit-learn does."""
    n_rows = len(children) + 1
    newest_first = [2 - 2 * n_rows]
    for first, second in children[n_rows - n_clusters :][::-1].tolist():
        heapq.heappush(newest_first, -first)
        heapq.heappushpop(newest_first, -second)
    tops, made = np.arange(2 * n_rows - 1), n_rows + np.arange(n_rows - n_clusters)
    tops[children[: len(made)]] = made[:, None]
    for _ in range(n_rows.bit_length()):  # each pass doubles how far up the tree a row has looked
        tops = tops[tops]
    labels = np.empty_like(tops)
    labels[np.negative(newest_first)] = np.arange(n_clusters)
    return labels[tops[:n_rows]]
