"""One query for every number of neighbours and every weighting."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tercet.core.arrays import Indices, Matrix
from tercet.learners.tuning.sharing.base import Fitted, Sharing, is_count, stand_in
from tercet.representations.neighbors.search import NeighborSearch


class _WidestSearch:
    """Finds `most` neighbours once for each matrix of queries, and answers from those."""

    def __init__(self, search: NeighborSearch, most: int) -> None:
        self._search, self._most = search, most
        self._found: dict[int, tuple[Any, Matrix, Indices]] = {}

    def __len__(self) -> int:
        return len(self._search)

    def nearest(self, queries: Any, count: int) -> tuple[Matrix, Indices]:
        if count > len(self):
            return self._search.nearest(queries, count)
        if id(queries) not in self._found:  # holding the queries keeps their id from being reused
            found = self._search.nearest(queries, min(self._most, len(self)))
            self._found[id(queries)] = queries, *found
        _, distances, rows = self._found[id(queries)]
        return distances[:, :count], rows[:, :count]


def _fit_all(models: Sequence[Any], X: Any, y: Any, sample_weight: Any) -> Fitted:
    first = stand_in(models[0]).fit(X, y, sample_weight)
    search = _WidestSearch(first.representation_.search, max(each.n_neighbors for each in models))
    for at, model in enumerate(models):
        count, weighting = model.n_neighbors, model._weighting()
        stored = replace(
            first.representation_, search=search, n_neighbors=count, weighting=weighting
        )
        yield at, stand_in(first, representation_=stored, n_neighbors=count, weights=weighting)


NEIGHBORS = Sharing(("n_neighbors", "weights"), _fit_all, lambda model: is_count(model.n_neighbors))
