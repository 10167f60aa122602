"""Stored rows with their places in a map, among which a new row finds its own."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from tercet.core.arrays import Array, Matrix, expect_array
from tercet.objectives.neighbor_divergence import Affinities, Field, curve_order, neighbor_shares
from tercet.representations.base import expect_width
from tercet.representations.neighbors.search import NeighborSearch

_STEPS, _LONGEST_STEP, _ANGLE = 10, 2.0, 0.5
_BLOCK_ROWS = 2**15


@dataclass(frozen=True, eq=False)
class NeighborMap:
    """A row's place is where its own divergence is least, with the stored rows held still.

    That is the KL divergence of its similarities in the map from its affinities to its nearest
    stored rows. A row that equals a stored one gets the place of the first such.
    """

    search: NeighborSearch
    places: Array  # (rows, 1 to 3) float32
    perplexity: float

    holds_training_rows: ClassVar[bool] = True

    def __post_init__(self) -> None:
        expect_array("places", self.places, np.float32, len(self.search), None)
        if not (1 <= self.n_outputs <= 3 and np.all(np.abs(self.places) < 1e15)):
            raise ValueError("A place must be one to three finite numbers.")
        if not 0 < self.perplexity < np.inf:
            raise ValueError("The perplexity must be positive.")

    @property
    def n_features(self) -> int:
        return self.search.n_features

    @property
    def n_outputs(self) -> int:
        return int(self.places.shape[1])

    @property
    def n_parameters(self) -> int:
        return int(self.search.rows.size + self.places.size)

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def _map(self) -> tuple[Array, Field]:
        sources = as_points(self.places)
        return sources, Field(sources, _ANGLE)

    def scores(self, design: Any) -> Matrix:
        """Place rows that are dense, or sparse in CSR form."""
        expect_width(design, self.n_features)
        places = np.empty((design.shape[0], self.n_outputs))
        for start in range(0, len(places), _BLOCK_ROWS):
            block = slice(start, start + _BLOCK_ROWS)
            places[block] = self._place(design[block])[:, : self.n_outputs]
        return places

    def _place(self, design: Any) -> Array:
        sources, field = self._map
        count = min(len(self.search), int(3 * self.perplexity) + 1)
        distances, rows = self.search.nearest(design, count)
        shares = neighbor_shares(distances, self.perplexity)
        affinities = Affinities.of(np.full(len(rows), count), rows.ravel(), shares.ravel())
        # The nearest row may lie apart from the rest: start at the one with most of them around it.
        starts = [sources[rows[:, rank]] for rank in range(min(count, 5))]
        best = np.argmax([affinities.pull(start, sources)[1] for start in starts], axis=0)
        points = sources[rows[np.arange(len(rows)), best]]
        order = curve_order(points)
        for _ in range(_STEPS):
            pulls, stiffness = affinities.pull(points, sources)
            pushes, similarities = field.push(points, order, is_each_alone=True)
            # The pull's cost lies under a parabola of this stiffness: step to its minimum.
            steps = (pushes / similarities[:, None] - pulls) / stiffness[:, None]
            points += steps.clip(-_LONGEST_STEP, _LONGEST_STEP)
        return np.where(distances[:, :1] == 0, sources[rows[:, 0]], points)


def as_points(places: Array) -> Array:
    """Copy places as the forces take them. A line is a plane whose second axis stays 0."""
    points = np.zeros((len(places), max(2, places.shape[1])), np.float32)
    points[:, : places.shape[1]] = places
    return points
