"""Each row's neighbours among very many rows, nearly all of them, in near-linear time.

The rows are parted into cells by k-means. A cell's rows look only among those that have the cell
as one of their nearest.
"""

import numpy as np

from tercet.core.arrays import Indices, Matrix
from tercet.core.pool import parallel_map
from tercet.learners.clustering.lloyd import Assignment
from tercet.learners.weighted_rows import WeightedRows
from tercet.representations.centers import Centers
from tercet.representations.neighbors.search import NeighborSearch

_MOST_EXACT_ROWS, _MOST_EXACT_FEATURES = 50_000, 8
_CELL_ROWS, _NEAR_CELLS = 600, 20
_SAMPLED_PER_CELL, _LLOYD_STEPS = 100, 8


def near_rows(search: NeighborSearch, rows: Matrix, count: int) -> tuple[Matrix, Indices]:
    """Return `nearest_others`, or where that would take long, rows that are almost as near."""
    is_long = len(search) > _MOST_EXACT_ROWS and search.n_features > _MOST_EXACT_FEATURES
    if is_long and isinstance(rows, np.ndarray) and search.metric.power and count < _CELL_ROWS:
        return by_cells(search, count)
    return search.nearest_others(rows, count)


def by_cells(
    search: NeighborSearch, count: int, cell_rows: int = _CELL_ROWS
) -> tuple[Matrix, Indices]:
    rows, n_cells = search.stored, len(search) // cell_rows
    sample = rows[np.random.default_rng(0).permutation(len(rows))[: _SAMPLED_PER_CELL * n_cells]]
    cells_of_sample = Assignment(WeightedRows.of(sample), n_cells)
    centers = cells_of_sample.descend(Centers(sample[:n_cells]), _LLOYD_STEPS, 0).centers.points
    _, cells = NeighborSearch.of(centers, search.metric).nearest(rows, min(_NEAR_CELLS, n_cells))
    # Taken rank by rank, a cell's own rows come first among those near it.
    members = np.argsort(cells.T.ravel(), kind="stable") % len(rows)
    ends = np.bincount(cells.ravel(), minlength=n_cells).cumsum()
    n_own = np.bincount(cells[:, 0], minlength=n_cells)
    distances, neighbors = np.empty((len(rows), count)), np.empty((len(rows), count), np.int64)

    def search_cell(cell: int) -> None:
        near = members[ends[cell - 1] if cell else 0 : ends[cell]]
        own = near[: n_own[cell]]
        if len(near) <= count:
            near = np.append(own, np.setdiff1d(np.arange(len(rows)), own))
        among = NeighborSearch(rows[near], search.metric)
        distances[own], found = among.nearest_others(rows[own], count)
        neighbors[own] = near[found]

    parallel_map(search_cell, np.flatnonzero(n_own).tolist())
    return distances, neighbors
